//! The order in which a fiber may wait for locks. A debug build checks it, and any other keeps nothing.

#[cfg(debug_assertions)]
use {
    alloc::vec::Vec,
    pavo_api::{FiberId, no_yield::NoYield, runtime},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Serving,
    /// The global lock, and the keys that are locked with it.
    GlobalLock,
    Snapshots,
    Libraries,
    LargeScript,
    Admin,
    Upkeep,
    Cluster,
}

#[derive(Default)]
pub struct Ranks {
    /// Not one of our spin locks, which would add to the orders that the simulator and loom explore.
    #[cfg(debug_assertions)]
    held: spin::Mutex<Vec<(FiberId, Rank)>>,
}

#[cfg(debug_assertions)]
impl Ranks {
    fn with_held(&self, body: impl FnOnce(&mut Vec<(FiberId, Rank)>, FiberId)) {
        let _section = NoYield::enter();
        body(&mut self.held.lock(), runtime().current());
    }

    /// Panics unless this fiber holds only locks of lower ranks.
    pub fn check(&self, rank: Rank) {
        self.with_held(|held, me| {
            if let Some((_, other)) = held.iter().find(|&&(fiber, other)| fiber == me && other >= rank) {
                panic!("a lock of rank {rank:?} is wanted while one of rank {other:?} is held");
            }
        });
    }

    pub fn take(&self, rank: Rank) {
        self.check(rank);
        self.with_held(|held, me| held.push((me, rank)));
    }

    pub fn give_up(&self, rank: Rank) {
        self.with_held(|held, me| held.retain(|&entry| entry != (me, rank)));
    }
}

#[cfg(not(debug_assertions))]
impl Ranks {
    #[inline(always)]
    pub fn check(&self, _: Rank) {}

    #[inline(always)]
    pub fn take(&self, _: Rank) {}

    #[inline(always)]
    pub fn give_up(&self, _: Rank) {}
}
