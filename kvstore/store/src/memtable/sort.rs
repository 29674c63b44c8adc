//! Sorts all the keys of a table that no longer changes, in steps.
//!
//! Keys are scattered over the arena, so each look at one misses the processor's cache. What is sorted is numbers made
//! from a few bytes of each key. Only keys that tie are looked at again, for their next bytes.
//!
//! ```text
//! item, from its high end:  11 bytes of the key | how many bytes are left of it from there, at most 12 | the entry u32
//! ```

use super::Memtable;
use super::arena::EntryId;
use crate::codec::{padded, shared_len};
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

const WORD_BYTES: usize = 11;
/// Keys that all have so many more bytes in common are read again from after those.
const SKIPPED_MIN_BYTES: usize = 6;
const SKIPPED_MAX_BYTES: usize = 256;
/// So many items are handled between two pauses.
const STEP_ITEMS: usize = 2048;
const WARM_AHEAD_ITEMS: usize = 12;

struct Sorter<'a> {
    table: &'a Memtable,
    pause: &'a mut dyn FnMut(),
    items_since_pause: usize,
}

#[inline]
pub(super) fn item_of(id: EntryId) -> u128 {
    id.0.into()
}

#[inline]
fn id_of(item: u128) -> EntryId {
    EntryId(item as u32)
}

/// The items come from [`item_of`], and their keys all differ.
pub(super) fn sorted(table: &Memtable, mut items: Vec<u128>, pause: &mut dyn FnMut()) -> Vec<EntryId> {
    let mut sorter = Sorter { table, pause, items_since_pause: 0 };
    // Each has items whose keys are the same in their first so many bytes.
    let mut ties = vec![(0..items.len(), 0)];
    while let Some((Range { mut start, end }, mut depth)) = ties.pop() {
        let tied = &mut items[start..end];
        while let shared @ SKIPPED_MIN_BYTES.. = sorter.load(tied, depth) {
            depth += shared;
        }
        sorter.sort(tied);
        for same in tied.chunk_by(|a, b| a >> 32 == b >> 32) {
            ties.extend((same.len() > 1).then_some((start..start + same.len(), depth + WORD_BYTES)));
            start += same.len();
            sorter.count(1);
        }
    }
    let mut ids = Vec::with_capacity(items.len());
    for step in items.chunks(STEP_ITEMS) {
        ids.extend(step.iter().copied().map(id_of));
        sorter.count(step.len());
    }
    ids
}

impl Sorter<'_> {
    #[inline]
    fn count(&mut self, items: usize) {
        self.items_since_pause += items;
        if self.items_since_pause >= STEP_ITEMS {
            self.items_since_pause = 0;
            (self.pause)();
        }
    }

    /// Gives each item its key's bytes from `depth` on. Says how many of those all the keys have in common.
    fn load(&mut self, items: &mut [u128], depth: usize) -> usize {
        let [first, _, ..] = *items else { return 0 };
        let mut shared = SKIPPED_MAX_BYTES;
        for step in items.chunks_mut(STEP_ITEMS) {
            let table = self.table.0.read();
            let warm = |&item: &u128| table.arena.warm_key_at(id_of(item), depth);
            step.iter().take(WARM_AHEAD_ITEMS).for_each(warm);
            let first = &table.arena.key(id_of(first))[depth..];
            for at in 0..step.len() {
                step.get(at + WARM_AHEAD_ITEMS).map(warm);
                let id = id_of(step[at]);
                let rest = &table.arena.key(id)[depth..];
                shared = shared_len(&first[..shared.min(first.len())], rest);
                let word = u128::from_be_bytes(padded(rest)) >> 40 << 8 | rest.len().min(WORD_BYTES + 1) as u128;
                step[at] = word << 32 | item_of(id);
            }
            drop(table);
            self.count(step.len());
        }
        shared
    }

    /// Each split halves the span of the values, so no choice of keys makes more than 128 of them in a row.
    fn sort(&mut self, mut items: &mut [u128]) {
        let mut later = Vec::new();
        loop {
            while items.len() > STEP_ITEMS {
                let low = self.split(items);
                later.extend(items.split_off_mut(low..));
            }
            items.sort_unstable();
            self.count(items.len());
            let Some(next) = later.pop() else { return };
            items = next;
        }
    }

    /// Moves the lower values to the front, and says how many they are: some, and not all.
    fn split(&mut self, items: &mut [u128]) -> usize {
        let (mut least, mut most) = (u128::MAX, 0);
        for step in items.chunks(STEP_ITEMS) {
            (least, most) = step.iter().fold((least, most), |(least, most), &item| (least.min(item), most.max(item)));
            self.count(step.len());
        }
        let (middle, mut low) = (least.midpoint(most), 0);
        for start in (0..items.len()).step_by(STEP_ITEMS) {
            for at in start..items.len().min(start + STEP_ITEMS) {
                let is_low = items[at] <= middle;
                items.swap(low, at);
                low += usize::from(is_low);
            }
            self.count(STEP_ITEMS);
        }
        low
    }
}

#[cfg(test)]
mod tests {
    use super::super::{KeyHash, order::tests::key};
    use super::*;
    use crate::address::Lsn;
    use crate::pairs::Pairs;
    use crate::value::Record;
    use alloc::collections::BTreeSet;
    use pavo_sim::{Config, Cut, Sim};

    #[test]
    fn a_table_sorts_as_a_set_does_however_much_of_it_is_in_order_already() {
        let check = |prefix_len: usize, count: u64, ordered: u64| {
            let (table, mut model) = (Memtable::default(), BTreeSet::new());
            for number in 0..count {
                let key = [vec![9; prefix_len], key(number)].concat();
                table.0.lock().insert(&key, KeyHash::new(&key, 0), &Record::TOMBSTONE, false, Lsn(1));
                model.insert(key);
                if number + 1 == ordered {
                    table.sort(|| {});
                }
            }
            let mut found = Pairs::default();
            table.copy_out(&table.sorted(&mut || {}), usize::MAX, &mut found);
            assert!(found.iter().map(|(key, _)| key).eq(&model), "{prefix_len} {count} {ordered}");
        };
        Sim::new(0, Config::default()).boot(Cut::Never, |_| {
            for (count, ordered) in [(0, 0), (1, 0), (2, 0), (50, 0), (30_000, 0), (30_000, 9000), (30_000, 29_000)] {
                [0, 5, 700].into_iter().for_each(|prefix_len| check(prefix_len, count, ordered));
            }
        });
    }
}
