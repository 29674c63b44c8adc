//! When and how often keys have been used, in a sketch whose size does not depend on their number. A restart forgets it.
//!
//! A key has two slots, which it shares with others. So the sketch may think too well of a key, and never too badly.
//!
//! ```text
//! by recency:    hundredths of a second since the sketch began, plus 1
//! by frequency:  minutes since then u24 | a count u8, which grows ever more slowly, and falls by 1 each minute
//! ```

use crate::codec::Keyspace;
use alloc::boxed::Box;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::{Instant, runtime};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The sketch takes this share of the machine's memory.
const MEMORY_DIVISOR: u64 = 64;
const SLOTS_MAX: u64 = 1 << 24;
const TICK_NANOS: u64 = 10_000_000;
const TICKS_PER_SECOND: u32 = 100;
/// The count of a key that has been used once, and how fast the chance of a further step falls. Both are Redis's defaults.
const FIRST_COUNT: u32 = 5;
const LOG_FACTOR: u64 = 10;

pub struct Recency {
    slots: Box<[AtomicU32]>,
    began: Instant,
    seed: u64,
}

impl Default for Recency {
    #[cold]
    fn default() -> Self {
        let slots = (runtime().stats().memory_bytes / MEMORY_DIVISOR / 4).clamp(1 << 12, SLOTS_MAX);
        let slots = (0..slots).map(|_| AtomicU32::new(0)).collect();
        Self { slots, began: runtime().now(), seed: runtime().random_u64() }
    }
}

impl Recency {
    #[inline]
    fn slots(&self, space: Keyspace, key: &[u8]) -> [&AtomicU32; 2] {
        let hash = xxh3_64_with_seed(key, self.seed ^ u64::from(space.0));
        [hash >> 32, hash & 0xffff_ffff].map(|half| &self.slots[((half * self.slots.len() as u64) >> 32) as usize])
    }

    #[inline]
    fn ticks(&self, now: Instant) -> u32 {
        (now.0.saturating_sub(self.began.0) / TICK_NANOS + 1) as u32
    }

    fn minutes(&self, now: Instant) -> u32 {
        self.ticks(now) / (60 * TICKS_PER_SECOND)
    }

    fn count_in(&self, slot: &AtomicU32, now: Instant) -> u32 {
        let word = slot.load(Relaxed);
        (word & 0xff).saturating_sub(self.minutes(now).saturating_sub(word >> 8))
    }

    /// For a change between recency and frequency.
    pub fn clear(&self) {
        for some in self.slots.chunks(4096) {
            pavo_api::turn::spend(4 * some.len());
            some.iter().for_each(|slot| slot.store(0, Relaxed));
        }
    }

    #[inline]
    pub fn note_time(&self, space: Keyspace, key: &[u8], now: Instant) {
        let ticks = self.ticks(now);
        // A hot key's slots then stay in every core's cache.
        for slot in self.slots(space, key).into_iter().filter(|slot| slot.load(Relaxed) != ticks) {
            slot.store(ticks, Relaxed);
        }
    }

    pub fn note_use(&self, space: Keyspace, key: &[u8], now: Instant) {
        let count = self.frequency(space, key, now);
        let is_lucky = || xxh3_64_with_seed(key, now.0).is_multiple_of(u64::from(count - FIRST_COUNT) * LOG_FACTOR + 1);
        let count = if count < FIRST_COUNT { FIRST_COUNT } else { (count + u32::from(is_lucky())).min(0xff) };
        for slot in self.slots(space, key).into_iter().filter(|slot| self.count_in(slot, now) <= count) {
            slot.store(self.minutes(now) << 8 | count, Relaxed);
        }
    }

    pub fn idle_ticks(&self, space: Keyspace, key: &[u8], now: Instant) -> u32 {
        // A slot may have a time after `now`.
        let idle = |slot: &AtomicU32| self.ticks(now).wrapping_sub(slot.load(Relaxed)).cast_signed();
        self.slots(space, key).map(idle).into_iter().fold(0, i32::max).cast_unsigned()
    }

    pub fn idle_seconds(&self, space: Keyspace, key: &[u8], now: Instant) -> u32 {
        self.idle_ticks(space, key, now) / TICKS_PER_SECOND
    }

    pub fn frequency(&self, space: Keyspace, key: &[u8], now: Instant) -> u32 {
        self.slots(space, key).map(|slot| self.count_in(slot, now)).into_iter().fold(0xff, u32::min)
    }
}
