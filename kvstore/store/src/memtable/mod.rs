//! L0: the newest version of each recently written key, in memory.
//!
//! A write or a lookup is one probe of a hash table. Keys are put in order only when a cursor or a spill asks, and
//! then a slice at a time. Keys that come in order, as a stream's do, are the exception: it is cheapest to place them at
//! once, and their first reader then waits for nothing.
//!
//! - A key has one entry, which is either in the order or waiting for it.
//! - `tombstones` counts the entries whose value is one.

mod arena;
mod order;

use crate::address::Lsn;
use crate::codec::compare;
use crate::direction::Direction;
use crate::limits::SHORT_KEY_MAX_BYTES;
use crate::pairs::Pairs;
use crate::value::{self, Record};
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use arena::{Arena, EntryId};
use core::ops::Bound;
use hashbrown::HashTable;
use order::Order;
pub(crate) use order::Place;
use pavo_api::block::BLOCK_BYTES;
use pavo_api::sync::ReadMostly;
use pavo_api::{memory, runtime};

const SORT_SLICE_ENTRIES: usize = 128;
/// New keys are taken to come in order once so many in a row have each followed the last.
const ASCENDING_MIN_KEYS: usize = 4;
/// An entry's share of the hash table and of the order.
const INDEX_BYTES: usize = 24;

/// A key's hash under this boot's secret seed, so that clients cannot choose keys that collide.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct KeyHash(u32);

impl KeyHash {
    #[inline]
    pub fn new(key: &[u8], seed: u64) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64_with_seed(key, seed) as u32)
    }

    /// One of so many, by its high bits.
    #[inline]
    pub fn pick(self, count: usize) -> usize {
        (self.0 as usize * count) >> 32
    }

    /// Its high bits depend on all of the hash's, and its low ones on the low ones.
    #[inline]
    pub fn mixed(self) -> u64 {
        u64::from(self.0).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    fn spread(self) -> u64 {
        u64::from(self.0) << 32 | u64::from(self.0)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size {
    pub entries: usize,
    pub tombstones: usize,
    /// Entries that hide an older one.
    pub shadowing: usize,
    /// Bounds both the memory used and the space that the entries will take in a level.
    pub bytes: usize,
}

impl Size {
    /// About what the entries will take in leaves.
    pub fn leaf_bytes(&self) -> usize {
        self.bytes.saturating_sub(self.entries * (INDEX_BYTES + 12))
    }
}

/// A memtable without its lock.
#[derive(Default)]
pub(crate) struct Entries {
    arena: Arena,
    index: HashTable<(KeyHash, EntryId)>,
    order: Order,
    unordered: VecDeque<EntryId>,
    /// The newest entry, and how many before it came in order.
    newest: Option<(EntryId, usize)>,
    tombstones: usize,
    shadowing: usize,
    long_keys: usize,
}

impl Entries {
    #[inline]
    fn find(&self, key: &[u8], hash: KeyHash) -> Option<EntryId> {
        let same = |&(other, id): &(KeyHash, EntryId)| other == hash && self.arena.key(id) == key;
        self.index.find(hash.spread(), same).map(|&(_, id)| id)
    }

    pub fn contains(&self, key: &[u8], hash: KeyHash) -> bool {
        self.find(key, hash).is_some()
    }

    /// Loads the key's value, which may be a tombstone, and gives the batch that wrote it.
    #[inline(always)]
    pub fn get(&self, key: &[u8], hash: KeyHash, into: &mut Record) -> Option<Lsn> {
        let (value, lsn) = self.arena.value(self.find(key, hash)?);
        into.load(value).expect("L0 holds well-formed values");
        Some(lsn)
    }

    /// `shadows` says whether a live version exists outside this table. It counts only if the key is new here.
    pub fn insert(&mut self, key: &[u8], hash: KeyHash, record: &Record, shadows: bool, lsn: Lsn) {
        self.tombstones += usize::from(!record.is_live());
        let (id, shadows) = match self.find(key, hash) {
            Some(id) => {
                let (old, _) = self.arena.value(id);
                self.tombstones -= usize::from(value::is_tombstone(old));
                (id, value::shadows(old))
            }
            None => {
                let id = self.arena.add(key, record.encoded().len());
                self.index.insert_unique(hash.spread(), (hash, id), |(hash, _)| hash.spread());
                let last = self.newest.filter(|&(last, _)| compare(self.arena.key(last), key).is_lt());
                let ascending = last.map_or(0, |(_, ascending)| ascending + 1);
                self.newest = Some((id, ascending));
                if ascending < ASCENDING_MIN_KEYS {
                    self.unordered.push_back(id);
                } else {
                    self.order.insert(&self.arena, id);
                }
                self.long_keys += usize::from(key.len() > SHORT_KEY_MAX_BYTES);
                self.shadowing += usize::from(shadows);
                (id, shadows)
            }
        };
        value::set_shadows(self.arena.set_value(id, record.encoded(), lsn), shadows);
        debug_assert!(self.tombstones <= self.index.len());
    }

    pub fn size(&self) -> Size {
        let entries = self.index.len();
        let bytes = self.arena.bytes() + entries * INDEX_BYTES + self.long_keys * BLOCK_BYTES;
        Size { entries, tombstones: self.tombstones, shadowing: self.shadowing, bytes }
    }

    /// Orders up to `limit` more entries, and says how many are left.
    fn sort_some(&mut self, limit: usize) -> usize {
        let slice = ..limit.min(self.unordered.len());
        self.unordered.range(slice).for_each(|&id| self.arena.warm_key(id));
        for id in self.unordered.drain(slice) {
            self.order.insert(&self.arena, id);
        }
        self.unordered.len()
    }
}

#[derive(Default)]
pub(crate) struct Memtable(pub ReadMostly<Entries>);

impl Memtable {
    /// Starts loading the entries that have these hashes, and takes those hashes out.
    pub fn warm(&self, hashes: &mut [Option<KeyHash>]) {
        let table = self.0.read();
        for slot in hashes {
            if let Some(&(_, id)) = slot.and_then(|hash| table.index.find(hash.spread(), |it| it.0 == hash)) {
                table.arena.warm(id);
                *slot = None;
            }
        }
    }

    /// Puts in order every key that is in the table now, calling `pause` between slices.
    pub fn sort(&self, mut pause: impl FnMut()) {
        if self.0.read().unordered.is_empty() {
            return;
        }
        let mut left = self.0.lock().sort_some(SORT_SLICE_ENTRIES);
        while left > 0 {
            pause();
            left = left.saturating_sub(SORT_SLICE_ENTRIES).min(self.0.lock().sort_some(SORT_SLICE_ENTRIES));
        }
    }

    /// The first entry within `bound`, going in `direction`. Its key replaces `key`.
    pub fn seek(
        &self,
        bound: Bound<&[u8]>,
        direction: Direction,
        key: &mut Vec<u8>,
        record: &mut Record,
    ) -> Option<(Place, Lsn)> {
        memory::unmetered(|| self.sort(|| runtime().yield_now()));
        let table = self.0.read();
        let place = table.order.seek(&table.arena, bound, direction)?;
        Some((place, Self::load(&table, place, key, record)))
    }

    /// The entry that follows `key`, which was found at `place`.
    pub fn step(
        &self,
        place: Place,
        direction: Direction,
        key: &mut Vec<u8>,
        record: &mut Record,
    ) -> Option<(Place, Lsn)> {
        let table = self.0.read();
        let place = if table.order.holds(place) {
            table.order.step(&table.arena, place, direction)
        } else {
            table.order.seek(&table.arena, Bound::Excluded(key), direction)
        }?;
        Some((place, Self::load(&table, place, key, record)))
    }

    fn load(table: &Entries, place: Place, key: &mut Vec<u8>, record: &mut Record) -> Lsn {
        let (value, lsn) = table.arena.value(place.id);
        record.load(value).expect("L0 holds well-formed values");
        key.clear();
        key.extend_from_slice(table.arena.key(place.id));
        lsn
    }

    /// The number of entries, and the starts of up to so many keys, from a place in the hash table on.
    pub fn draw(&self, count: usize, place: usize) -> (usize, Vec<Vec<u8>>) {
        let table = self.0.read();
        let buckets = table.index.num_buckets();
        let entries = (0..buckets).filter_map(|step| table.index.get_bucket(place.wrapping_add(step) % buckets));
        let keys = entries.take(count).map(|&(_, id)| table.arena.key(id));
        (table.index.len(), keys.map(|key| key[..key.len().min(SHORT_KEY_MAX_BYTES)].into()).collect())
    }

    /// So many keys at random, each with the key that comes `apart` entries later. The table must be sorted.
    pub fn sample(&self, count: usize, apart: usize) -> Pairs {
        let (table, mut pairs) = (self.0.read(), Pairs::default());
        let Entries { arena, order, index, .. } = &*table;
        for key in index.iter().map(|&(_, id)| arena.key(id)).filter(|key| key.len() <= SHORT_KEY_MAX_BYTES).take(count)
        {
            let first = order.seek(arena, Bound::Included(key), Direction::Forward);
            let places = core::iter::successors(first, |&place| order.step(arena, place, Direction::Forward));
            let later = places.take(apart + 1).last().map_or(key, |place| arena.key(place.id));
            pairs.push(key, &later[..later.len().min(SHORT_KEY_MAX_BYTES)]);
        }
        pairs
    }

    /// Copies the entries from `start` on, in order, until they weigh `bytes`. The table must be sorted.
    pub fn copy_out(&self, start: Bound<&[u8]>, bytes: usize, into: &mut Pairs) {
        let table = self.0.read();
        assert!(table.unordered.is_empty(), "a table is sorted before it is copied out");
        debug_assert_eq!(table.order.len(), table.index.len());
        let mut next = table.order.seek(&table.arena, start, Direction::Forward);
        let mut weight = 0;
        while let Some(place) = next.filter(|_| weight < bytes) {
            let (key, value) = (table.arena.key(place.id), table.arena.value(place.id).0);
            weight += crate::tree::weight(key, value);
            into.push(key, value);
            next = table.order.step(&table.arena, place, Direction::Forward);
        }
    }
}
