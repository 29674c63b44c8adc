//! Keeps track of the collections that have debris: records of elements that have been removed.
//!
//! Each is listed in an index of its database, which follows the key as its other listings do. Memory has only which
//! databases are worth a look.

use super::Db;
use crate::codec::prefix_end;
use crate::error::Result;
use crate::limits::DATABASES;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU32};
use pavo_api::sync::WaitQueue;
use pavo_store::Direction;

#[derive(Default)]
pub struct Reclaimer {
    /// A bit for each database whose index may list a key.
    pub(crate) wanted: AtomicU32,
    pub(crate) is_working: AtomicBool,
    pub work: WaitQueue,
}

impl Reclaimer {
    pub(crate) const ALL_DATABASES: u32 = (1 << DATABASES) - 1;

    pub(crate) fn expect(&self, databases: u32) {
        if self.wanted.fetch_or(databases, SeqCst) == 0 {
            self.work.wake_all();
        }
    }

    pub fn is_idle(&self) -> bool {
        self.wanted.load(SeqCst) == 0 && !self.is_working.load(SeqCst)
    }
}

impl Db<'_> {
    /// The first key from `lower` on that the selected database lists as having debris.
    pub(crate) fn next_with_debris(&mut self, lower: &[u8]) -> Result<Option<Vec<u8>>> {
        let (space, prefix) = (self.keyspace(), self.keyspace().debris_key(&[]));
        let mut cursor = self.txn.cursor(&space.debris_key(lower), Some(&prefix_end(&prefix)), Direction::Forward);
        Ok(self.txn.next_past_damage(&mut cursor, &mut |_| {})?.map(|_| cursor.key()[prefix.len()..].to_vec()))
    }
}
