//! The locks that some work needs, gathered before it starts.

use super::named::{LockId, Mode};
use alloc::vec::Vec;
use pavo_api::{memory, turn};

/// More ids than this are not sorted in one go.
const SORTED_AT_ONCE: usize = 1024;
/// What a step of sorting costs for each id, in the units of [`turn::spend`].
const SORT_WORK: usize = 16;
/// What a lock takes here and in the table of held ones.
const HELD_BYTES: usize = 40;

/// One key takes no allocation.
pub struct Plan {
    pub global: Mode,
    pub keys: Mode,
    /// Whether the work ends soon whatever its key holds, so that it may overtake one who waits to be alone.
    pub is_brief: bool,
    last: Option<LockId>,
    earlier: Vec<LockId>,
}

impl Plan {
    #[inline]
    pub fn new(global: Mode, keys: Mode) -> Self {
        Self { global, keys, is_brief: false, last: None, earlier: Vec::new() }
    }

    #[inline]
    pub fn add(&mut self, key: &[u8]) {
        if let Some(earlier) = self.last.replace(LockId::of_key(key)) {
            // A command that is refused fails before it touches any key, so it needs no more locks.
            if self.earlier.len() < self.earlier.capacity() || memory::afford(self.earlier.len() * HELD_BYTES).is_ok() {
                self.earlier.push(earlier);
            }
            turn::spend(key.len() + SORT_WORK);
        }
    }

    /// Each lock once, in the order in which to take them.
    #[inline(always)]
    pub(super) fn in_order(&mut self) -> &[LockId] {
        if self.earlier.is_empty() {
            return self.last.as_slice();
        }
        self.earlier.extend(self.last.take());
        sort(&mut self.earlier, 1 << 63);
        self.earlier.dedup();
        &self.earlier
    }
}

/// Sorts ids that are equal above `bit`, taking turns with other fibers.
fn sort(ids: &mut [LockId], bit: u64) {
    if ids.len() <= SORTED_AT_ONCE {
        ids.sort_unstable();
        turn::spend(ids.len() * SORT_WORK * SORTED_AT_ONCE.ilog2() as usize);
    } else if bit != 0 {
        let mut low = 0;
        for index in 0..ids.len() {
            turn::spend(SORT_WORK);
            if ids[index].0 & bit == 0 {
                ids.swap(low, index);
                low += 1;
            }
        }
        let (low, high) = ids.split_at_mut(low);
        sort(low, bit >> 1);
        sort(high, bit >> 1);
    }
}
