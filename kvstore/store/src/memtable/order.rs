//! L0's entries in key order: a list of short sorted runs, none of them empty.

use super::arena::{Arena, EntryId};
use crate::codec::compare;
use crate::cursor::Direction;
use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Ordering;
use core::ops::Bound;

const RUN_MAX_ENTRIES: usize = 128;

/// Where an entry was when it was found. Later insertions may move it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    run: usize,
    index: usize,
    pub(super) id: EntryId,
}

#[derive(Default)]
pub(super) struct Order {
    runs: Vec<Vec<EntryId>>,
}

impl Order {
    /// The run and index of the first entry that is not `before`. If all are, the end of the last run.
    fn boundary(&self, before: impl Fn(EntryId) -> bool) -> Option<(usize, usize)> {
        let (_, others) = self.runs.split_last()?;
        let run = others.partition_point(|run| before(run[run.len() - 1]));
        Some((run, self.runs[run].partition_point(|&id| before(id))))
    }

    pub fn insert(&mut self, arena: &Arena, id: EntryId) {
        let key = arena.key(id);
        let Some((at, index)) = self.boundary(|other| compare(arena.key(other), key).is_lt()) else {
            return self.runs.push(vec![id]);
        };
        let run = &mut self.runs[at];
        run.insert(index, id);
        if run.len() == RUN_MAX_ENTRIES {
            let upper = run.split_off(RUN_MAX_ENTRIES / 2);
            self.runs.insert(at + 1, upper);
        }
    }

    fn place(&self, run: usize, index: usize) -> Option<Place> {
        Some(Place { run, index, id: *self.runs.get(run)?.get(index)? })
    }

    fn before(&self, run: usize, index: usize) -> Option<Place> {
        match index.checked_sub(1) {
            Some(index) => self.place(run, index),
            None => self.place(run.checked_sub(1)?, self.runs[run - 1].len() - 1),
        }
    }

    pub fn seek(&self, arena: &Arena, bound: Bound<&[u8]>, direction: Direction) -> Option<Place> {
        let forward = direction == Direction::Forward;
        let (run, index) = self.boundary(|id| match bound {
            Bound::Unbounded => !forward,
            Bound::Included(key) | Bound::Excluded(key) => match compare(arena.key(id), key) {
                Ordering::Equal => matches!(bound, Bound::Excluded(_)) == forward,
                order => order.is_lt(),
            },
        })?;
        if forward { self.place(run, index) } else { self.before(run, index) }
    }

    pub fn holds(&self, place: Place) -> bool {
        self.place(place.run, place.index).is_some_and(|now| now.id == place.id)
    }

    pub fn step(&self, place: Place, direction: Direction) -> Option<Place> {
        match direction {
            Direction::Forward => self.place(place.run, place.index + 1).or_else(|| self.place(place.run + 1, 0)),
            Direction::Backward => self.before(place.run, place.index),
        }
    }
}
