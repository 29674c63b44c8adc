//! Brings what several lookups will read into the processor's cache, a stage at a time for all of them. Their misses then
//! overlap, where each lookup by itself would wait for one after another.

use crate::limits::WARMED_MAX_KEYS;
use crate::log::{DATA_BYTES, HEADER_BYTES};
use crate::memtable::KeyHash;
use crate::store::Store;
use crate::tree::Depth;
use crate::tree::node::Child;
use crate::tree::search::{Found, Place, Reach};
use crate::value::Record;
use crate::version::Version;

const KEY_MAX_BYTES: usize = 128;
/// A leaf's header and its first offsets.
const LEAF_BYTES: usize = 128;
const BODY_MAX_BYTES: usize = 512;

/// A key in two parts.
pub type Parts<'a> = (&'a [u8], &'a [u8]);

/// `None` for a long key.
#[inline(always)]
fn join<'b>((prefix, name): Parts<'_>, buffer: &'b mut [u8; KEY_MAX_BYTES]) -> Option<&'b [u8]> {
    let key = buffer.get_mut(..prefix.len() + name.len())?;
    key[..prefix.len()].copy_from_slice(prefix);
    key[prefix.len()..].copy_from_slice(name);
    Some(key)
}

impl Store {
    /// Shows `look` the head of a short key, if that needs no device. It may not be durable, so it is only a hint.
    pub fn peek<T>(&self, key: Parts<'_>, look: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        let (buffer, mut record, version) = (&mut [0; _], Record::TOMBSTONE, &self.view().version);
        let key = join(key, buffer)?;
        let hash = self.hash(key);
        let is_found = version.get_in_l0(key, hash, &mut record).is_some()
            || matches!(self.search(version, Reach::Cached, key, hash, &mut record), Ok(Found::In(_)));
        if is_found && record.is_live() { look(record.head()) } else { None }
    }

    /// For the first [`WARMED_MAX_KEYS`] keys. It reads nothing from the device, and skips long keys.
    #[inline]
    pub fn warm<'k>(&self, keys: &mut impl Iterator<Item = Parts<'k>>) {
        let (mut parts, mut left, mut count) = ([Parts::default(); WARMED_MAX_KEYS], [None; WARMED_MAX_KEYS], 0);
        let buffer = &mut [0; _];
        for key in keys.take(WARMED_MAX_KEYS) {
            (parts[count], left[count], count) = (key, join(key, buffer).map(|key| self.hash(key)), count + 1);
        }
        self.warm_hashed(&parts[..count], &mut left[..count]);
    }

    fn warm_hashed(&self, keys: &[Parts<'_>], left: &mut [Option<KeyHash>]) {
        let version = &self.view().version;
        for table in [Some(&version.active), version.frozen.as_ref()].into_iter().flatten() {
            table.warm(left);
        }
        // Where pages are missing, a prefetch does the rest.
        if left.iter().any(Option::is_some) && !version.roots.is_empty() && !self.wants_prefetch() {
            self.warm_runs(version, keys, left);
        }
    }

    /// Finds each key's place, as far as its first likely leaf has it.
    fn warm_runs(&self, version: &Version, keys: &[Parts<'_>], hashes: &[Option<KeyHash>]) {
        let (mapping, places, mut record) = (&*self.mapping, &self.cores.local().places, Record::TOMBSTONE);
        let mut tops = [Depth::BOTTOM; WARMED_MAX_KEYS];
        for (top, hash) in tops.iter_mut().zip(hashes) {
            *top = hash.map_or(Depth::BOTTOM, |hash| version.recent.depth_of(hash));
        }
        let (mut leaves, buffer) = ([None; WARMED_MAX_KEYS], &mut [0; _]);
        for (index, &top) in tops.iter().enumerate().filter(|(_, top)| **top < Depth::BOTTOM) {
            let (Some(hash), Some(key)) = (hashes[index], join(keys[index], buffer)) else { continue };
            if let Some(place) = places.get(version.edition, hash) {
                mapping.warm(place.leaf.page(), 0, LEAF_BYTES);
            } else if let Ok(Found::Needs(leaf)) =
                version.find_in_levels(mapping, Reach::Index, (top, Depth::BOTTOM), key, &mut record)
            {
                mapping.warm(leaf.page(), 0, LEAF_BYTES);
                leaves[index] = Some((leaf, hash));
            }
        }
        for (&key, (leaf, hash)) in keys.iter().zip(leaves).filter_map(|(key, leaf)| Some((key, leaf?))) {
            let key = join(key, buffer).filter(|_| mapping.is_resident(leaf.page()));
            let Some(place) = key.and_then(|key| {
                Place::find(mapping, Child { link: leaf, ..Child::default() }, key, &mut record).ok()?
            }) else {
                continue;
            };
            places.set(version.edition, hash, place);
            if let Some(body) = record.pointer() {
                let offset = usize::from(body.offset);
                let len = (body.len as usize).min(BODY_MAX_BYTES).min(DATA_BYTES.saturating_sub(offset));
                mapping.warm(body.link.page(), 0, 1);
                mapping.warm(body.link.page(), HEADER_BYTES + offset, len);
            }
        }
    }
}
