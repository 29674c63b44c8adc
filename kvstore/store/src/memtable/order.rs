//! L0's entries in key order: a list of short sorted runs, none of them empty.
//!
//! Keys are scattered over the arena, so each look at one misses the processor's cache. A search goes by numbers made
//! from a few bytes of each key, and looks at keys only where those tie.
//!
//! Every run but the first keeps its first entry for good. So all that can ever be in a run between two others starts
//! with the bytes that its first key and the next run's have in common.

use super::arena::{Arena, EntryId};
use crate::codec::{compare, padded, shared_len};
use crate::direction::Direction;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Bound;
use pavo_api::warm;

const RUN_MAX_ENTRIES: usize = 256;
const WARM_AHEAD_ENTRIES: usize = 8;

/// Where an entry was when it was found. Later insertions may move it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    run: usize,
    index: usize,
    pub(super) id: EntryId,
}

#[derive(Clone, Copy)]
struct Slot {
    /// The bytes of the key that follow the run's shared ones.
    hint: u32,
    id: EntryId,
}

struct Run {
    shared_len: usize,
    slots: Vec<Slot>,
}

#[derive(Default)]
pub(super) struct Order {
    runs: Vec<Run>,
    /// The first bytes of each run but the first.
    fences: Vec<u128>,
    /// The run and the index of the last insertion, where the next of some keys in order is tried first.
    finger: (usize, usize),
}

#[inline]
fn hint(key: &[u8], shared_len: usize) -> u32 {
    u32::from_be_bytes(padded(&key[shared_len..]))
}

#[inline]
fn fence(key: &[u8]) -> u128 {
    u128::from_be_bytes(padded(key))
}

/// How many items come before one whose number is `wanted`. `is_before` is asked, by index, only of those that tie.
#[inline]
fn count_before<T, N: Ord>(
    items: &[T],
    number: impl Fn(&T) -> N,
    wanted: N,
    is_before: impl Fn(usize) -> bool,
) -> usize {
    let mut low = items.partition_point(|item| number(item) < wanted);
    if items.get(low).is_some_and(|item| number(item) == wanted) {
        let mut high = low + items[low..].partition_point(|item| number(item) == wanted);
        while low < high {
            let middle = low.midpoint(high);
            if is_before(middle) { low = middle + 1 } else { high = middle }
        }
    }
    low
}

impl Order {
    /// The run that `key` belongs in, and how many of its keys are below it, or equal too if `is_past`.
    #[inline]
    fn boundary(&self, arena: &Arena, key: &[u8], is_past: bool) -> Option<(usize, usize)> {
        let order = |slot: Slot| compare(arena.key(slot.id), key);
        let at = count_before(&self.fences, |&fence| fence, fence(key), |at| order(self.runs[at + 1].slots[0]).is_le());
        let Run { shared_len, slots } = self.runs.get(at)?;
        warm(slots.as_ptr(), 0, size_of_val(&slots[..]));
        let is_before = |index: usize| if is_past { order(slots[index]).is_le() } else { order(slots[index]).is_lt() };
        Some((at, count_before(slots, |slot| slot.hint, hint(key, *shared_len), is_before)))
    }

    /// The entries of a run, by its number.
    pub fn run(&self, at: usize) -> Option<impl Iterator<Item = EntryId>> {
        Some(self.runs.get(at)?.slots.iter().map(|slot| slot.id))
    }

    /// The place after the last insertion, if the key belongs there.
    #[inline]
    fn after_finger(&self, arena: &Arena, key: &[u8]) -> Option<(usize, usize)> {
        let (at, index) = self.finger;
        let is_before = |place: Place| compare(arena.key(place.id), key).is_lt();
        (is_before(self.place(at, index)?) && !self.at_or_after(at, index + 1).is_some_and(is_before))
            .then_some((at, index + 1))
    }

    pub fn insert(&mut self, arena: &Arena, id: EntryId) {
        let key = arena.key(id);
        let Some((at, index)) = self.after_finger(arena, key).or_else(|| self.boundary(arena, key, false)) else {
            return self.runs.push(Run { shared_len: 0, slots: vec![Slot { hint: hint(key, 0), id }] });
        };
        let run = &mut self.runs[at];
        debug_assert!(at == 0 || index > 0, "a run would lose its first entry");
        debug_assert!(run.slots.get(index).is_none_or(|next| key < arena.key(next.id)), "the keys are out of order");
        run.slots.insert(index, Slot { hint: hint(key, run.shared_len), id });
        self.finger = (at, index);
        if run.slots.len() == RUN_MAX_ENTRIES {
            self.finger = index.checked_sub(RUN_MAX_ENTRIES / 2).map_or(self.finger, |index| (at + 1, index));
            let upper = Run { shared_len: run.shared_len, slots: run.slots.split_off(RUN_MAX_ENTRIES / 2) };
            self.fences.insert(at, fence(arena.key(upper.slots[0].id)));
            self.runs.insert(at + 1, upper);
            self.sharpen_hints(arena, at);
            self.sharpen_hints(arena, at + 1);
        }
    }

    /// Once a run has been split, its keys may have more in common.
    fn sharpen_hints(&mut self, arena: &Arena, at: usize) {
        let ([run, next, ..], 1..) = (&mut self.runs[at..], at) else { return };
        let shared_len = shared_len(arena.key(run.slots[0].id), arena.key(next.slots[0].id));
        if core::mem::replace(&mut run.shared_len, shared_len) != shared_len {
            run.slots.iter().for_each(|slot| arena.warm_key(slot.id));
            run.slots.iter_mut().for_each(|slot| slot.hint = hint(arena.key(slot.id), shared_len));
        }
    }

    #[inline]
    fn place(&self, run: usize, index: usize) -> Option<Place> {
        Some(Place { run, index, id: self.runs.get(run)?.slots.get(index)?.id })
    }

    #[inline]
    fn at_or_after(&self, run: usize, index: usize) -> Option<Place> {
        self.place(run, index).or_else(|| self.place(run + 1, 0))
    }

    #[inline]
    fn before(&self, run: usize, index: usize) -> Option<Place> {
        match index.checked_sub(1) {
            Some(index) => self.place(run, index),
            None => self.place(run.checked_sub(1)?, self.runs[run - 1].slots.len() - 1),
        }
    }

    pub fn seek(&self, arena: &Arena, bound: Bound<&[u8]>, direction: Direction) -> Option<Place> {
        let forward = direction == Direction::Forward;
        let (run, index) = match bound {
            Bound::Unbounded if forward => (0, 0),
            Bound::Unbounded => (self.runs.len(), 0),
            Bound::Included(key) => self.boundary(arena, key, !forward)?,
            Bound::Excluded(key) => self.boundary(arena, key, forward)?,
        };
        if forward { self.at_or_after(run, index) } else { self.before(run, index) }
    }

    #[inline]
    pub fn holds(&self, place: Place) -> bool {
        self.place(place.run, place.index).is_some_and(|now| now.id == place.id)
    }

    /// The entry so many steps on, if it is in the same run.
    #[inline]
    pub fn ahead(&self, place: Place, direction: Direction, by: usize) -> Option<EntryId> {
        let index = if direction == Direction::Forward { place.index + by } else { place.index.wrapping_sub(by) };
        self.place(place.run, index).map(|place| place.id)
    }

    /// Warms the entries that the first steps from here will reach.
    pub fn warm_from(&self, arena: &Arena, place: Place, direction: Direction) {
        (0..WARM_AHEAD_ENTRIES).map_while(|by| self.ahead(place, direction, by)).for_each(|id| arena.warm(id));
    }

    /// It also warms an entry that a few more steps will reach.
    #[inline]
    pub fn step(&self, arena: &Arena, place: Place, direction: Direction) -> Option<Place> {
        let next = match direction {
            Direction::Forward => self.at_or_after(place.run, place.index + 1),
            Direction::Backward => self.before(place.run, place.index),
        };
        match next {
            Some(next) if next.run != place.run => self.warm_from(arena, next, direction),
            _ => self.ahead(place, direction, WARM_AHEAD_ENTRIES).into_iter().for_each(|id| arena.warm(id)),
        }
        next
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::address::Lsn;
    use alloc::collections::BTreeSet;
    use xxhash_rust::xxh3::xxh3_64;

    /// With zeros, and long stretches in common, so that fences and hints tie in every way.
    pub fn key(number: u64) -> Vec<u8> {
        let bits = xxh3_64(&number.to_le_bytes());
        let mut key = vec![7; [0, 3, 14, 40][bits as usize % 4]];
        key.extend((0..(bits >> 2) % 13).map(|digit| [0, 0, 1, 255][(bits >> (8 + 2 * digit)) as usize % 4]));
        key
    }

    #[test]
    fn seeks_and_steps_agree_with_a_sorted_set() {
        let (mut arena, mut order, mut model) = (Arena::default(), Order::default(), BTreeSet::new());
        for number in 0..20_000 {
            let key = key(number);
            for bound in [Bound::Included(&key[..]), Bound::Excluded(&key[..]), Bound::Unbounded] {
                let found = |direction| {
                    let first = order.seek(&arena, bound, direction);
                    let second = first.and_then(|first| order.step(&arena, first, direction));
                    [first, second].into_iter().flatten().map(|place| arena.key(place.id))
                };
                let after = model.range::<[u8], _>((bound, Bound::Unbounded)).map(Vec::as_slice);
                let before = model.range::<[u8], _>((Bound::Unbounded, bound)).map(Vec::as_slice);
                assert!(found(Direction::Forward).eq(after.take(2)), "{bound:?}");
                assert!(found(Direction::Backward).eq(before.rev().take(2)), "{bound:?}");
            }
            if model.insert(key.clone()) {
                let (id, _) = arena.add(&key, &[], Lsn(0));
                order.insert(&arena, id);
            }
        }
        assert!(order.runs.len() > 20);
    }
}
