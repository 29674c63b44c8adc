//! A random order of a set's slots, which takes two numbers to store and no lookup to follow.
//!
//! A Feistel network permutes the numbers of so many bits. It is applied again and again until it gives one of the slots.
//! So when the last slot is dropped, only the rank that led to it changes: to the slot that the last rank led to.

use crate::codec::fields::{Fields, damaged, put_numbers};
use crate::prelude::*;
use pavo_api::turn;

/// Stored sets depend on these, and on the mixing.
const ROUNDS: u64 = 6;
/// Narrower halves would mix poorly.
const MIN_BITS: u64 = 8;

#[derive(Clone, Copy, Default)]
pub struct Shuffle {
    seed: u64,
    bits: u64,
}

impl Shuffle {
    /// It serves for up to `slots`.
    pub fn new(seed: u64, slots: u64) -> Self {
        Self { seed, bits: u64::from(slots.next_power_of_two().ilog2()).max(MIN_BITS) }
    }

    pub fn decode(fields: &mut Fields, slots: u64) -> Result<Self> {
        let [seed, bits] = fields.numbers()?;
        (bits < 64 && slots <= 1 << bits).then_some(Self { seed, bits }).ok_or_else(damaged)
    }

    pub fn encode(self, out: &mut Vec<u8>) {
        put_numbers(out, [self.seed, self.bits]);
    }

    /// Changes one half of the bits by the other, and so undoes itself.
    #[inline]
    fn round(self, number: u64, round: u64) -> u64 {
        let low = (1 << (self.bits / 2)) - 1;
        let half = if round.is_multiple_of(2) { low } else { ((1 << self.bits) - 1) ^ low };
        let mixed = ((number & !half) << 3 | round).wrapping_add(self.seed).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 32).wrapping_mul(0x94d0_49bb_1331_11eb);
        number ^ (mixed ^ mixed >> 32) & half
    }

    #[inline]
    fn walk(mut number: u64, slots: u64, permute: impl Fn(u64) -> u64) -> u64 {
        if number >= slots {
            return number;
        }
        loop {
            number = permute(number);
            if number < slots {
                return number;
            }
            turn::spend(32);
        }
    }

    pub fn slot_at(self, rank: u64, slots: u64) -> u64 {
        Self::walk(rank, slots, |number| (0..ROUNDS).fold(number, |number, round| self.round(number, round)))
    }

    pub fn rank_of(self, slot: u64, slots: u64) -> u64 {
        Self::walk(slot, slots, |number| (0..ROUNDS).rfold(number, |number, round| self.round(number, round)))
    }
}
