//! Counts that every command adds to. Each core has its own, and a reader adds them up.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use pavo_api::cores::PerCore;

/// Only one core adds to it, so that takes no atomic instruction.
#[derive(Default)]
pub struct Tally(AtomicU64);

impl Tally {
    #[inline(always)]
    pub fn add(&self, count: u64) {
        self.0.store(self.0.load(Relaxed).wrapping_add(count), Relaxed);
    }
}

/// A set of tallies for each core.
#[derive(Default)]
pub struct Tallies<T> {
    cores: PerCore<T>,
    /// Each total when it was last reset. Zeroing another core's tally would race with its additions.
    origin: T,
}

impl<T> Tallies<T> {
    #[inline(always)]
    pub fn local(&self) -> &T {
        self.cores.local()
    }

    fn sum(&self, pick: &dyn Fn(&T) -> &Tally) -> u64 {
        self.cores.iter().map(|core| pick(core).0.load(Relaxed)).fold(0, u64::wrapping_add)
    }

    pub fn total(&self, pick: impl Fn(&T) -> &Tally) -> u64 {
        let origin = pick(&self.origin).0.load(Acquire);
        self.sum(&pick).wrapping_sub(origin)
    }

    pub fn reset(&self, pick: impl Fn(&T) -> &Tally) {
        pick(&self.origin).0.store(self.sum(&pick), Release);
    }
}
