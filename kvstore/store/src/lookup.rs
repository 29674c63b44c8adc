//! Finds a key's newest version, or brings in the pages for many keys at once.

use crate::address::Lsn;
use crate::batch::Old;
use crate::error::Result;
use crate::insist::insist;
use crate::memtable::KeyHash;
use crate::store::Store;
use crate::tree::Depth;
use crate::tree::search::{Found, Reach};
use crate::value::Record;
use crate::version::Version;
use alloc::vec::Vec;
use core::sync::atomic::Ordering;
use pavo_api::volume::CacheAdvice;

/// After a miss, prefetching stays on until this many lookups in a row have hit.
const COLD_LOOKUPS: u32 = 1024;
/// Enough for an index node and a leaf in each of three runs.
const PREFETCH_ROUNDS: usize = 6;

impl Store {
    #[inline]
    pub(crate) fn hash(&self, key: &[u8]) -> KeyHash {
        KeyHash::new(key, self.seed)
    }

    /// Loads the key's value into `into`, which must be a tombstone and stays one if there is no value. Gives the
    /// batch that must be durable before anyone is told. The levels hold only durable ones.
    #[inline]
    pub(crate) fn lookup(
        &self,
        version: &Version,
        key: &[u8],
        hash: KeyHash,
        advice: Option<CacheAdvice>,
        into: &mut Record,
    ) -> Result<Lsn> {
        match version.get_in_l0(key, hash, into) {
            Some(lsn) => Ok(lsn),
            None => self.lookup_in_levels(version, key, hash, advice, into).map(|()| Lsn(0)),
        }
    }

    /// What a write of the key replaces, or `None` if damage hides that.
    #[cold]
    pub(crate) fn lookup_old(&self, version: &Version, key: &[u8], hash: KeyHash) -> Result<Option<(Old, Lsn)>> {
        let mut record = Record::TOMBSTONE;
        let found = insist(&self.mapping, || self.lookup(version, key, hash, None, &mut record))?;
        Ok(found.ok().map(|lsn| (Old::of(&record, key, self.geometry), lsn)))
    }

    fn lookup_in_levels(
        &self,
        version: &Version,
        key: &[u8],
        hash: KeyHash,
        advice: Option<CacheAdvice>,
        into: &mut Record,
    ) -> Result<()> {
        let faults = self.mapping.fiber_faults();
        let found = self.search(version, Reach::All, key, hash, into);
        let found = found.inspect_err(|error| self.note_error(error))?;
        self.note_faults(faults);
        self.cores.local().count_searches(1);
        match (found, advice) {
            (Found::In(place), Some(advice)) => self.mapping.advise(place.leaf.page(), advice),
            (Found::In(_), None) => {}
            _ => *into = Record::TOMBSTONE,
        }
        Ok(())
    }

    /// Searches no more of the runs than what is in memory leaves open.
    pub(crate) fn search(
        &self,
        version: &Version,
        reach: Reach,
        key: &[u8],
        hash: KeyHash,
        into: &mut Record,
    ) -> Result<Found> {
        let places = &self.cores.local().places;
        if let Some(place) = places.get(version.edition, hash)
            && (reach == Reach::All || self.mapping.is_resident(place.leaf.page()))
            && place.load(&self.mapping, key, into) == Ok(true)
        {
            return Ok(Found::In(place));
        }
        let depths = (version.recent.depth_of(hash), Depth::BOTTOM);
        let found = version.find_in_levels(&self.mapping, reach, depths, key, into)?;
        if let Found::In(place) = found {
            places.set(version.edition, hash, place);
        }
        Ok(found)
    }

    #[inline]
    pub(crate) fn note_faults(&self, before: u64) {
        self.note_miss(self.mapping.fiber_faults() != before);
    }

    #[inline]
    pub(crate) fn note_miss(&self, missed: bool) {
        let coldness = &self.cores.local().coldness;
        match coldness.load(Ordering::Relaxed) {
            _ if missed => coldness.store(COLD_LOOKUPS, Ordering::Relaxed),
            0 => {}
            left => coldness.store(left - 1, Ordering::Relaxed),
        }
    }

    /// False while this core's lookups have been finding their pages cached, when [`Self::prefetch`] would only double the work.
    #[inline]
    pub fn wants_prefetch(&self) -> bool {
        self.cores.local().coldness.load(Ordering::Relaxed) > 0
    }

    /// Reads the keys' leaves side by side, and starts on their bodies. Errors are left for the lookups to meet.
    pub fn prefetch(&self, keys: &[&[u8]], bodies: bool) {
        self.prefetch_noting(keys, bodies, &mut |_| {});
    }

    /// As [`Self::prefetch`], and tells `on_miss` the index of each key that needed the device, once or more.
    pub fn prefetch_noting(&self, keys: &[&[u8]], bodies: bool, on_miss: &mut dyn FnMut(usize)) {
        let version = &self.view().version;
        let (mut keys, mut pages, mut record) =
            (keys.iter().enumerate().collect::<Vec<_>>(), Vec::new(), Record::TOMBSTONE);
        for _ in 0..PREFETCH_ROUNDS {
            keys.retain(|&(index, key)| {
                let hash = self.hash(key);
                if version.get_in_l0(key, hash, &mut record).is_some() {
                    self.note_miss(false);
                } else {
                    match self.search(version, Reach::Cached, key, hash, &mut record) {
                        Ok(Found::In(_)) => {}
                        Ok(Found::Needs(node)) => {
                            self.mapping.prefetch(node.page(), 1);
                            pages.push(node.page());
                            on_miss(index);
                            return true;
                        }
                        Ok(Found::Nothing) | Err(_) => return false,
                    }
                }
                if let Some(pointer) = record.pointer().filter(|_| bodies)
                    && self.prefetch_range(pointer, 0..pointer.body_len())
                {
                    on_miss(index);
                }
                false
            });
            if pages.is_empty() {
                return;
            }
            self.note_miss(true);
            if pages.drain(..).any(|page| self.mapping.read(page, |payload| payload[0]).is_err()) {
                return;
            }
        }
    }
}
