//! When to look at each fiber again: a binary heap with at most one entry for a fiber, which never allocates.
//!
//! An entry only ever moves earlier. A fiber that keeps putting off its deadline thus costs nothing until the old
//! one comes, when the scheduler sets the entry again.

use alloc::vec;
use alloc::vec::Vec;
use pavo_api::Instant;

const ABSENT: u32 = u32::MAX;

pub struct Timers {
    heap: Vec<(Instant, u32)>,
    positions: Vec<u32>,
}

impl Timers {
    pub const EMPTY: Self = Self { heap: Vec::new(), positions: Vec::new() };

    pub fn new(slots: usize) -> Self {
        Self { heap: Vec::with_capacity(slots), positions: vec![ABSENT; slots] }
    }

    #[inline]
    pub fn next(&self) -> Option<Instant> {
        self.heap.first().map(|entry| entry.0)
    }

    /// Makes sure that `slot` comes up at `deadline` or before.
    #[inline]
    pub fn set(&mut self, slot: u32, deadline: Instant) {
        let mut at = self.positions[slot as usize] as usize;
        match self.heap.get(at) {
            Some(entry) if entry.0 <= deadline => return,
            Some(_) => {}
            None => {
                at = self.heap.len();
                self.heap.push((deadline, slot));
            }
        }
        while at > 0 && self.heap[(at - 1) / 2].0 > deadline {
            self.place(at, self.heap[(at - 1) / 2]);
            at = (at - 1) / 2;
        }
        self.place(at, (deadline, slot));
    }

    #[inline]
    pub fn take_due(&mut self, now: Instant) -> Option<u32> {
        let &(_, slot) = self.heap.first().filter(|entry| entry.0 <= now)?;
        self.positions[slot as usize] = ABSENT;
        let last = self.heap.pop()?;
        if !self.heap.is_empty() {
            let mut at = 0;
            while let Some(child) = (2 * at + 1..self.heap.len()).take(2).min_by_key(|&child| self.heap[child].0)
                && self.heap[child].0 < last.0
            {
                self.place(at, self.heap[child]);
                at = child;
            }
            self.place(at, last);
        }
        Some(slot)
    }

    fn place(&mut self, at: usize, entry: (Instant, u32)) {
        self.heap[at] = entry;
        self.positions[entry.1 as usize] = at as u32;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand_chacha::ChaCha8Rng;
    use rand_chacha::rand_core::{Rng, SeedableRng};

    #[test]
    fn agrees_with_a_plain_table() {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        let (mut timers, mut model) = (Timers::new(50), [None::<Instant>; 50]);
        for now in (0..100_000).map(Instant) {
            let (slot, deadline) = (random.next_u32() % 50, Instant(now.0 + random.next_u64() % 200));
            timers.set(slot, deadline);
            model[slot as usize] = Some(model[slot as usize].map_or(deadline, |old| old.min(deadline)));
            while let Some(due) = timers.take_due(now) {
                assert_eq!(model[due as usize].take(), Some(now));
            }
            assert_eq!(timers.next(), model.iter().flatten().min().copied());
        }
    }
}
