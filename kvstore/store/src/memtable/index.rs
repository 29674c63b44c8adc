//! Finds L0's entries by hash: open addressing, with linear probing.
//!
//! A slot has the hash beside the entry, so a probe reads one cache line, whose address the hash alone gives. An insertion
//! after a miss writes the same line. A table with separate control bytes takes two misses for either.
//!
//! - At least a quarter of the slots are empty, so every probe ends.
//! - The slots are in about the order of their hashes, so growing is one sweep.

use super::KeyHash;
use super::arena::EntryId;
use alloc::vec;
use alloc::vec::Vec;
use pavo_api::warm;

const SLOTS_MIN: usize = 16;

/// A slot is the hash, then the complement of the entry. No entry is all ones, so zero is an empty slot.
#[derive(Default)]
pub(super) struct Index(Vec<u64>);

#[inline]
fn parts(slot: u64) -> (KeyHash, EntryId) {
    (KeyHash((slot >> 32) as u32), EntryId(!slot as u32))
}

impl Index {
    pub fn slots(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn get(&self, at: usize) -> Option<(KeyHash, EntryId)> {
        self.0.get(at).filter(|&&slot| slot != 0).map(|&slot| parts(slot))
    }

    #[inline]
    pub fn warm(&self, hash: KeyHash) {
        warm(self.0.as_ptr(), hash.pick(self.0.len()) * size_of::<u64>(), 1);
    }

    #[inline(always)]
    pub fn find(&self, hash: KeyHash, is_wanted: impl Fn(EntryId) -> bool) -> Option<EntryId> {
        let mut at = hash.pick(self.0.len());
        loop {
            let (other, id) = self.get(at)?;
            if other == hash && is_wanted(id) {
                return Some(id);
            }
            at = (at + 1) & (self.0.len() - 1);
        }
    }

    /// Adds an entry to the `count` that there are.
    #[inline]
    pub fn insert(&mut self, hash: KeyHash, id: EntryId, count: usize) {
        debug_assert!(id.0 != u32::MAX);
        if 4 * count >= 3 * self.0.len() {
            self.grow();
        }
        self.place(u64::from(hash.0) << 32 | u64::from(!id.0));
    }

    #[inline]
    fn place(&mut self, slot: u64) {
        let mut at = parts(slot).0.pick(self.0.len());
        while self.0[at] != 0 {
            at = (at + 1) & (self.0.len() - 1);
        }
        self.0[at] = slot;
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![0; SLOTS_MIN.max(2 * self.0.len())];
        for slot in core::mem::replace(&mut self.0, larger).into_iter().filter(|&slot| slot != 0) {
            self.place(slot);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_found_through_growth_collisions_and_the_end_of_the_table() {
        let hash =
            |number: u32| KeyHash([0, u32::MAX, number.wrapping_mul(0x9e37_79b9)][(number % 16).min(2) as usize]);
        let mut index = Index::default();
        for number in 0..3000 {
            assert_eq!(index.find(hash(number), |id| id.0 == number), None);
            index.insert(hash(number), EntryId(number), number as usize);
        }
        assert!((0..3000).all(|number| index.find(hash(number), |id| id.0 == number).is_some()));
        assert_eq!((0..index.slots()).filter_map(|at| index.get(at)).count(), 3000);
    }
}
