//! Which keys a batch has waited for the device for.
//!
//! A prefetch says so itself. A fault is blamed on the key that was last looked up, and only while there are priority
//! rules, since nothing else needs to tell one command's keys apart.

use super::Db;
use alloc::vec::Vec;

/// Stands for a key of any database. Two keys that share one can only blur a statistic.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fingerprint(u64);

impl Fingerprint {
    #[inline(never)]
    pub fn of(key: &[u8]) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(key))
    }
}

#[derive(Default)]
pub struct Waits {
    /// The fiber's total when they were last blamed. The caller sets it as the batch begins.
    pub faults: u64,
    has_key: bool,
    /// Whether [`Db::take_cold_keys`] may have anything, which it has not for a batch of one key.
    pub is_worth_asking: bool,
    cold: Vec<Fingerprint>,
}

impl Db<'_> {
    fn last_key(&self) -> Option<&[u8]> {
        self.waits.has_key.then(|| self.keyspace().name_in(&self.scratch.key))
    }

    fn blame(&mut self, faults: u64) {
        if core::mem::replace(&mut self.waits.faults, faults) != faults {
            self.waits.cold.extend(self.last_key().map(Fingerprint::of));
        }
    }

    /// Comes before `key` takes the last one's place in the scratch buffer.
    #[inline]
    pub(super) fn turn_to(&mut self, key: &[u8]) {
        if self.last_key().is_some_and(|last| last != key) {
            self.waits.is_worth_asking = true;
            self.blame(self.store().mapping().fiber_faults());
        }
        self.waits.has_key = true;
    }

    /// Those since the last call. `faults` is the fiber's total.
    pub fn take_cold_keys(&mut self, faults: u64) -> Vec<Fingerprint> {
        self.blame(faults);
        core::mem::take(&mut self.waits.cold)
    }

    /// Brings in the records of several keys side by side.
    pub fn prefetch<'k>(&mut self, keys: impl Iterator<Item = &'k [u8]>, bodies: bool) {
        if !self.is_in_snapshot && self.store().wants_prefetch() {
            let mapping = self.store().mapping();
            self.blame(mapping.fiber_faults());
            self.dataset.prefetch(self.selected, keys, bodies, &mut |key| self.waits.cold.push(key));
            (self.waits.faults, self.waits.is_worth_asking) = (mapping.fiber_faults(), true);
        }
    }
}
