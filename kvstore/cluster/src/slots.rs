//! Sets of slots.

use crate::limits::SLOTS;
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::fmt;
use core::ops::RangeInclusive;

/// Below [`SLOTS`].
pub type Slot = u16;

const WORDS: usize = SLOTS / 64;

#[derive(Clone, PartialEq, Eq)]
pub struct Slots {
    words: Box<[u64; WORDS]>,
    len: usize,
}

impl Default for Slots {
    fn default() -> Self {
        Self { words: Box::new([0; _]), len: 0 }
    }
}

impl Slots {
    /// On the bus: a bit for each slot, the lowest first.
    pub const BYTES: usize = SLOTS / 8;

    fn from_words(word: impl Fn(usize) -> u64) -> Self {
        let mut slots = Self::default();
        slots.words.iter_mut().enumerate().for_each(|(index, place)| *place = word(index));
        slots.len = slots.words.iter().filter(|&&word| word != 0).map(|word| word.count_ones() as usize).sum();
        slots
    }

    pub(crate) fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        Self::from_words(|index| u64::from_le_bytes(bytes.as_chunks().0[index]))
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        self.words.iter().for_each(|word| out.extend_from_slice(&word.to_le_bytes()));
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn has(&self, slot: Slot) -> bool {
        self.words[usize::from(slot) / 64] >> (slot % 64) & 1 != 0
    }

    /// Says whether that changed it.
    pub fn set(&mut self, slot: Slot, is_in: bool) -> bool {
        let changes = self.has(slot) != is_in;
        if changes {
            self.words[usize::from(slot) / 64] ^= 1 << (slot % 64);
            self.len = if is_in { self.len + 1 } else { self.len - 1 };
        }
        changes
    }

    pub fn with(&self, other: &Self) -> Self {
        Self::from_words(|index| self.words[index] | other.words[index])
    }

    pub fn without(&self, other: &Self) -> Self {
        Self::from_words(|index| self.words[index] & !other.words[index])
    }

    pub fn within(&self, other: &Self) -> Self {
        Self::from_words(|index| self.words[index] & other.words[index])
    }

    pub fn meets(&self, other: &Self) -> bool {
        !self.is_empty() && self.words.iter().zip(other.words.iter()).any(|(one, other)| one & other != 0)
    }

    /// The first slot from `start` on that is in the set, or that is not.
    fn find(&self, start: usize, is_in: bool) -> Option<usize> {
        (start / 64..WORDS).find_map(|index| {
            let word = if is_in { self.words[index] } else { !self.words[index] };
            let word = if index == start / 64 { word & u64::MAX << (start % 64) } else { word };
            (word != 0).then(|| 64 * index + word.trailing_zeros() as usize)
        })
    }

    pub fn ranges(&self) -> impl Iterator<Item = RangeInclusive<Slot>> {
        let mut end = 0;
        core::iter::from_fn(move || {
            let start = self.find(end, true)?;
            end = self.find(start, false).unwrap_or(SLOTS);
            Some(start as Slot..=(end - 1) as Slot)
        })
    }
}

impl FromIterator<Slot> for Slots {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> Self {
        let mut set = Self::default();
        slots.into_iter().for_each(|slot| _ = set.set(slot, true));
        set
    }
}

impl fmt::Debug for Slots {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_list().entries(self.ranges()).finish()
    }
}
