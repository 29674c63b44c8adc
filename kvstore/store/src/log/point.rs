//! Where a replay starts or ends.

use super::Position;
use crate::address::Lsn;
use crate::limits::COUNTERS;

#[derive(Clone, Debug)]
pub(crate) struct Counters(pub [i64; COUNTERS]);

impl Default for Counters {
    fn default() -> Self {
        Self([0; COUNTERS])
    }
}

impl Counters {
    pub fn apply(&mut self, changes: &[(u8, i64)]) {
        for &(counter, change) in changes {
            self.0[usize::from(counter)] = self.0[usize::from(counter)].wrapping_add(change);
        }
    }
}

/// A moment between two batches: the last LSN, the counters, and where the next batch goes in the log.
#[derive(Clone, Debug, Default)]
pub(crate) struct Point {
    pub lsn: Lsn,
    pub counters: Counters,
    pub position: Position,
}
