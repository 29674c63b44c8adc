//! L0: the newest version of each recently written key, in memory.
//!
//! A write or a lookup is one probe of a hash table. Keys are put in order only when a cursor asks, and then a slice
//! at a time. Keys that come in order, as a stream's do, are the exception: it is cheapest to place them at once, and
//! their first reader then waits for nothing. A spill sorts all the keys at once, unless most are in order.
//!
//! - A key has one entry, which is either in the order or waiting for it.
//! - `tombstones` counts the entries whose value is one.

mod arena;
mod index;
mod order;
mod sort;

use crate::address::Lsn;
use crate::codec::compare;
use crate::direction::Direction;
use crate::limits::SHORT_KEY_MAX_BYTES;
use crate::pairs::Pairs;
use crate::value::{self, Record};
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use arena::Arena;
pub(crate) use arena::EntryId;
use core::ops::{Bound, Range};
use index::Index;
use order::Order;
pub(crate) use order::Place;
use pavo_api::block::BLOCK_BYTES;
use pavo_api::cores::Padded;
use pavo_api::sync::ReadMostly;
use pavo_api::{memory, runtime, warm_to_write};

const SORT_SLICE_ENTRIES: usize = 128;
const LIST_SLICE_SLOTS: usize = 4096;
const WARM_AHEAD_ENTRIES: usize = 12;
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
#[repr(C)]
pub(crate) struct Entries {
    arena: Arena,
    len: usize,
    order: Order,
    unordered: VecDeque<EntryId>,
    /// The newest entry, and how many before it came in order.
    newest: Option<(EntryId, usize)>,
    tombstones: usize,
    shadowing: usize,
    long_keys: usize,
    /// Apart from what an insertion writes, so that it stays in every core's cache.
    index: Padded<Index>,
}

impl Entries {
    #[inline]
    fn find(&self, key: &[u8], hash: KeyHash) -> Option<EntryId> {
        self.index.find(hash, |id| {
            self.arena.warm(id);
            self.arena.key(id) == key
        })
    }

    pub fn contains(&self, key: &[u8], hash: KeyHash) -> bool {
        self.find(key, hash).is_some()
    }

    /// Loads the key's value, which may be a tombstone, and gives the batch that wrote it.
    #[inline(always)]
    pub fn get(&self, key: &[u8], hash: KeyHash, into: &mut Record) -> Option<Lsn> {
        let (value, lsn) = self.arena.value(self.find(key, hash)?);
        into.set(value);
        Some(lsn)
    }

    /// `shadows` says whether a live version exists outside this table. It counts only if the key is new here.
    pub fn insert(&mut self, key: &[u8], hash: KeyHash, record: &Record, shadows: bool, lsn: Lsn) {
        if let Some(id) = self.find(key, hash) {
            let (old, _) = self.arena.value(id);
            match (value::is_tombstone(old), record.is_live()) {
                (true, true) => self.tombstones -= 1,
                (false, false) => self.tombstones += 1,
                _ => {}
            }
            let shadows = value::shadows(old);
            return value::set_shadows(self.arena.set_value(id, record.encoded(), lsn), shadows);
        }
        let (id, stored) = self.arena.add(key, record.encoded(), lsn);
        value::set_shadows(stored, shadows);
        self.index.0.insert(hash, id, self.len);
        self.len += 1;
        self.tombstones += usize::from(!record.is_live());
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
        debug_assert!(self.tombstones <= self.len);
    }

    #[inline]
    pub fn size(&self) -> Size {
        let entries = self.len;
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
        hashes.iter().flatten().for_each(|&hash| table.index.warm(hash));
        for slot in hashes {
            if let Some(id) = slot.and_then(|hash| table.index.find(hash, |_| true)) {
                table.arena.warm(id);
                *slot = None;
            }
        }
    }

    /// Starts taking from the other cores what any insertion writes.
    #[inline]
    pub fn warm_to_write(&self) {
        let (locks, entries) = self.0.addresses();
        locks.for_each(|lock| warm_to_write(lock, 1));
        warm_to_write(entries, core::mem::offset_of!(Entries, long_keys) + 1);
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
        table.order.warm_from(&table.arena, place, direction);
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

    /// Shows `visit` the values at these distances from `place`, as far as they are at hand. Says how many they were.
    pub fn peek(&self, place: Place, direction: Direction, by: Range<usize>, mut visit: impl FnMut(&[u8])) -> usize {
        let table = self.0.read();
        by.map_while(|by| table.order.ahead(place, direction, by)).map(|id| visit(table.arena.value(id).0)).count()
    }

    #[inline]
    fn load(table: &Entries, place: Place, key: &mut Vec<u8>, record: &mut Record) -> Lsn {
        let (value, lsn) = table.arena.value(place.id);
        record.set(value);
        key.clear();
        key.extend_from_slice(table.arena.key(place.id));
        lsn
    }

    /// The number of entries, and the starts of up to so many keys, from a place in the hash table on.
    pub fn draw(&self, count: usize, place: usize) -> (usize, Vec<Vec<u8>>) {
        let table = self.0.read();
        let slots = table.index.slots();
        let entries = (0..slots).filter_map(|step| table.index.get(place.wrapping_add(step) % slots));
        let keys = entries.take(count).map(|(_, id)| table.arena.key(id));
        (table.len, keys.map(|key| key[..key.len().min(SHORT_KEY_MAX_BYTES)].into()).collect())
    }

    /// Shows `visit` every entry, a slice at a time and in about the order of the hashes. The table must no longer change.
    pub fn list(&self, pause: &mut dyn FnMut(), mut visit: impl FnMut(&[(KeyHash, EntryId)])) {
        let (slots, mut slice) = (self.0.read().index.slots(), Vec::new());
        for start in (0..slots).step_by(LIST_SLICE_SLOTS) {
            let table = self.0.read();
            slice.extend((start..slots.min(start + LIST_SLICE_SLOTS)).filter_map(|at| table.index.get(at)));
            drop(table);
            visit(&slice);
            slice.clear();
            pause();
        }
    }

    /// Every entry, in order. The table must no longer change.
    pub fn sorted(&self, pause: &mut dyn FnMut()) -> Vec<EntryId> {
        let (entries, unordered) = {
            let table = self.0.read();
            (table.len, table.unordered.len())
        };
        let (mut ids, mut items) = (Vec::new(), Vec::new());
        if unordered > entries / 8 && items.try_reserve_exact(entries).is_ok() {
            self.list(pause, |slice| items.extend(slice.iter().map(|&(_, id)| sort::item_of(id))));
            return sort::sorted(self, items, pause);
        }
        self.sort(&mut *pause);
        ids.reserve_exact(entries);
        for at in 0.. {
            if self.0.read().order.run(at).map(|run| ids.extend(run)).is_none() {
                break;
            }
            pause();
        }
        ids
    }

    /// So many of the sorted keys, evenly spread, each with the key that comes `apart` entries later.
    pub fn sample(&self, sorted: &[EntryId], count: usize, apart: usize) -> Pairs {
        let (table, mut pairs, count) = (self.0.read(), Pairs::default(), count.min(sorted.len()));
        let start = |at: usize| {
            let key = table.arena.key(sorted[at.min(sorted.len() - 1)]);
            &key[..key.len().min(SHORT_KEY_MAX_BYTES)]
        };
        for at in (0..count).map(|number| number * sorted.len() / count) {
            pairs.push(start(at), start(at + apart));
        }
        pairs
    }

    /// Copies the first of these entries, until they weigh `bytes`.
    pub fn copy_out(&self, ids: &[EntryId], bytes: usize, into: &mut Pairs) {
        let (arena, mut weight) = (&self.0.read().arena, 0);
        for (at, &id) in ids.iter().enumerate() {
            if weight >= bytes {
                break;
            }
            ids.get(at + WARM_AHEAD_ENTRIES).inspect(|&&later| arena.warm(later));
            let (key, value) = (arena.key(id), arena.value(id).0);
            weight += crate::tree::weight(key, value);
            into.push(key, value);
        }
    }
}
