//! Who is blocked on which keys, and which of those have changed.

use super::watch::KeyLists;
use crate::clients::{Blocking, Outcome, Waiter};
use crate::prelude::*;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};
use pavo_api::sync::SpinLock;
use pavo_data::limits::DATABASES;

#[derive(Default)]
pub struct Waiters {
    pub lists: KeyLists<Waiter>,
    ready: SpinLock<VecDeque<(usize, Vec<u8>)>>,
    /// True from a signal until everyone it was for has been served.
    has_ready: AtomicBool,
}

impl Waiters {
    #[inline]
    pub fn any(&self) -> bool {
        self.lists.any()
    }

    pub fn has(&self, db: usize, key: &[u8]) -> bool {
        self.lists.has(db, key)
    }

    #[inline]
    pub fn has_ready(&self) -> bool {
        self.has_ready.load(Acquire)
    }

    pub fn add(&self, blocking: &mut Blocking, waiter: Arc<Waiter>) {
        waiter.keys.args().from(0).for_each(|key| _ = self.lists.join(waiter.db, key, &waiter));
        waiter.peer.details.lock().blocked = Some(waiter.clone());
        blocking.waiter = Some(waiter);
    }

    pub fn signal(&self, db: usize, key: Vec<u8>) {
        let mut ready = self.ready.lock();
        if ready.back().is_none_or(|last| (last.0, &last.1) != (db, &key)) {
            ready.push_back((db, key));
        }
        self.has_ready.store(true, Release);
    }

    pub fn signal_all(&self) {
        for db in 0..DATABASES {
            self.lists.keys(db).for_each(|key| self.signal(db, key));
        }
    }

    pub fn next_ready(&self) -> Option<(usize, Vec<u8>)> {
        let mut ready = self.ready.lock();
        let next = ready.pop_front();
        self.has_ready.store(next.is_some(), Release);
        next
    }

    /// The caller holds `LockId::SERVING`. Says whether the waiter was still waiting.
    pub fn finish(&self, waiter: &Arc<Waiter>, outcome: Outcome) -> bool {
        if waiter.peer.details.lock().blocked.take_if(|current| Arc::ptr_eq(current, waiter)).is_none() {
            return false;
        }
        waiter.keys.args().from(0).for_each(|key| self.lists.leave(waiter.db, key, waiter));
        *waiter.outcome.lock() = Some(outcome);
        waiter.peer.wake();
        true
    }
}
