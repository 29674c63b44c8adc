//! The cursors of `SCAN` and its relatives.
//!
//! A cursor is a number that names a place to resume, in a bounded table. When the table is full, cursors that have
//! been used go first, so a fast scan does not push out a slow one's. An unknown cursor is an error, never a restart.

use crate::limits::{CURSORS_MAX, CURSORS_MAX_BYTES};
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use pavo_api::runtime;
use pavo_api::sync::SpinLock;

struct Places {
    unused: BTreeMap<u64, Vec<u8>>,
    used: BTreeMap<u64, Vec<u8>>,
    bytes: usize,
    next: u64,
}

pub struct Cursors(SpinLock<Places>);

impl Cursors {
    pub fn new() -> Self {
        // A random start keeps a cursor from before a restart from meaning anything. Clients that hold cursors in
        // doubles need them below 2^53.
        let next = (runtime().random_u64() >> 12) + 1;
        Self(SpinLock::new(Places { unused: BTreeMap::new(), used: BTreeMap::new(), bytes: 0, next }))
    }

    pub fn save(&self, place: &[u8]) -> u64 {
        let places = &mut *self.0.lock();
        places.bytes += place.len();
        while places.bytes > CURSORS_MAX_BYTES || places.unused.len() + places.used.len() >= CURSORS_MAX {
            let Some((_, dropped)) = places.used.pop_first().or_else(|| places.unused.pop_first()) else { break };
            places.bytes -= dropped.len();
        }
        places.next += 1;
        places.unused.insert(places.next, place.into());
        places.next
    }

    pub fn place(&self, cursor: u64) -> Option<Vec<u8>> {
        let places = &mut *self.0.lock();
        places.used.extend(places.unused.remove_entry(&cursor));
        places.used.get(&cursor).cloned()
    }
}
