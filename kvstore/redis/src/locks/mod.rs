//! The global lock and the key locks: reader-writer locks that may be held across a fault.
//!
//! - Work shares the global lock and then takes its keys' locks, or has the global lock alone and needs no more.
//! - A fiber waits for locks only in the order of their ranks, and for those of keys in the order of their ids. So there
//!   is no deadlock. Any other lock it may only try.
//!
//! A key's lock depends on its name and not on its database, so `MOVE`, and `SELECT` in a transaction, need no more.

mod global;
mod named;
mod plan;
mod ranks;
mod waiter;

use crate::limits::STREAK_MAX_COMMANDS;
use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use core::cell::RefCell;
use global::{GlobalLock, Side};
use named::Named;
pub use named::{LockId, Mode};
use pavo_api::turn;
pub use plan::Plan;
use ranks::{Rank, Ranks};
use waiter::{Patience, Refusals};

/// What taking or releasing one of many locks costs, in the units of [`turn::spend`].
const LOCK_WORK: usize = 256;

pub struct Locks {
    global: GlobalLock,
    named: Named,
    refusals: Refusals,
    ranks: Ranks,
}

impl Locks {
    pub fn new() -> Self {
        Self {
            global: GlobalLock::default(),
            named: Named::new(),
            refusals: Refusals::default(),
            ranks: Ranks::default(),
        }
    }

    /// While any caller has this on, those that are not patient fail instead of waiting. It is for a script that has
    /// held its locks for too long.
    pub fn set_refusing(&self, refusing: bool) {
        self.refusals.count(refusing);
        if refusing {
            self.global.refuse_waiters();
            self.named.refuse_waiters();
        }
    }

    /// Starts loading a key's lock into the processor's cache.
    #[inline]
    pub fn warm(&self, key: &[u8]) {
        self.named.warm(LockId::of_key(key));
    }

    pub fn hold(&self, lock: LockId, mode: Mode) -> Guard<'_> {
        self.hold_unless_refused(lock, mode, true).expect("one who is patient is not refused")
    }

    pub fn hold_unless_refused(&self, lock: LockId, mode: Mode, patient: bool) -> Option<Guard<'_>> {
        self.ranks.check(lock.rank());
        self.named.acquire(lock, mode, self.refusals.patience(patient)).then(|| {
            self.ranks.take(lock.rank());
            Guard { locks: self, lock, mode }
        })
    }

    /// Waits for a moment when no command runs, and keeps new ones out.
    pub fn hold_global(&self) -> GateGuard<'_> {
        self.ranks.take(Rank::GlobalLock);
        self.close_global(self.refusals.patience(true));
        GateGuard(self)
    }

    #[inline(never)]
    fn close_global(&self, patience: Patience) -> bool {
        if !self.named.acquire(LockId::CLOSING, Mode::Alone, patience) {
            return false;
        }
        let is_closed = self.global.close(patience);
        if !is_closed {
            self.open_global();
        }
        is_closed
    }

    #[inline(never)]
    fn open_global(&self) {
        self.global.open();
        self.named.release(LockId::CLOSING, Mode::Alone);
    }

    /// Takes what `plan` needs. Unless it is `patient`, it may be refused: see [`Self::set_refusing`].
    #[inline(always)]
    pub fn enter<'a>(&'a self, plan: &'a mut Plan, patient: bool) -> Option<Entered<'a>> {
        let (patience, mode, is_brief) = (self.refusals.patience(patient), plan.keys, plan.is_brief);
        self.ranks.take(Rank::GlobalLock);
        let (side, keys) = match plan.global {
            Mode::Alone => (self.close_global(patience).then_some(None), &[][..]),
            Mode::Shared => {
                let keys = plan.in_order();
                (self.global.share(is_brief && keys.len() <= 1, patience).map(Some), keys)
            }
        };
        let Some(side) = side else {
            self.ranks.give_up(Rank::GlobalLock);
            return None;
        };
        let mut entered = Entered { locks: self, side, mode, planned: &[], added: RefCell::new(None) };
        for (index, &lock) in keys.iter().enumerate() {
            if index > 0 {
                turn::spend(LOCK_WORK);
            }
            if !self.named.acquire(lock, mode, patience) {
                return None;
            }
            entered.planned = &keys[..=index];
        }
        Some(entered)
    }
}

pub struct Guard<'a> {
    locks: &'a Locks,
    lock: LockId,
    mode: Mode,
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        self.locks.named.release(self.lock, self.mode);
        self.locks.ranks.give_up(self.lock.rank());
    }
}

/// The locks of a few more keys, for a writer that holds one.
pub struct Several<'a> {
    locks: &'a Locks,
    /// The first is the writer's own.
    held: [LockId; STREAK_MAX_COMMANDS],
    len: usize,
}

impl<'a> Several<'a> {
    pub fn beside(locks: &'a Locks, key: &[u8]) -> Self {
        Self { locks, held: [LockId::of_key(key); _], len: 1 }
    }

    /// Takes a key's lock, unless that needs a wait. The caller must be sharing the global lock.
    pub fn try_add(&mut self, key: &[u8]) -> bool {
        let lock = LockId::of_key(key);
        if lock == self.held[0] {
            return true;
        } else if self.len == self.held.len() || !self.locks.named.try_acquire(lock, Mode::Alone) {
            return self.held[..self.len].contains(&lock);
        }
        (self.held[self.len], self.len) = (lock, self.len + 1);
        true
    }
}

impl Drop for Several<'_> {
    fn drop(&mut self) {
        self.held[1..self.len].iter().for_each(|&lock| self.locks.named.release(lock, Mode::Alone));
    }
}

pub struct GateGuard<'a>(&'a Locks);

impl Drop for GateGuard<'_> {
    fn drop(&mut self) {
        self.0.open_global();
        self.0.ranks.give_up(Rank::GlobalLock);
    }
}

/// The locks of one batch.
pub struct Entered<'a> {
    locks: &'a Locks,
    /// `None` if it has the global lock alone.
    side: Option<Side>,
    mode: Mode,
    planned: &'a [LockId],
    #[expect(clippy::box_collection, reason = "it is nearly always absent, and then costs one word")]
    added: RefCell<Option<Box<BTreeSet<LockId>>>>,
}

impl Entered<'_> {
    pub fn is_alone(&self) -> bool {
        self.side.is_none()
    }

    fn add(&self, lock: LockId, acquire: impl FnOnce() -> bool) -> bool {
        if self.is_alone() || self.planned.binary_search(&lock).is_ok() {
            return true;
        }
        let mut added = self.added.borrow_mut();
        let added = added.get_or_insert_default();
        added.contains(&lock) || acquire() && added.insert(lock)
    }

    /// Takes the lock of a key that the plan may have left out, unless that needs a wait.
    pub fn try_add(&self, key: &[u8]) -> bool {
        let lock = LockId::of_key(key);
        self.add(lock, || self.locks.named.try_acquire(lock, self.mode))
    }

    pub fn added_count(&self) -> usize {
        self.added.borrow().as_ref().map_or(0, |added| added.len())
    }

    /// Waits for [`LockId::LIBRARIES`], which comes after every key's. Only a batch that writes may.
    pub fn add_libraries(&self, patient: bool) -> bool {
        assert_eq!(self.mode, Mode::Alone, "only a batch that writes changes libraries");
        let (Locks { named, refusals, ranks, .. }, lock) = (self.locks, LockId::LIBRARIES);
        self.add(lock, || {
            ranks.check(lock.rank());
            named.acquire(lock, Mode::Alone, refusals.patience(patient))
        })
    }

    #[inline(never)]
    fn release_many(&mut self) {
        for &lock in self.planned.iter().chain(self.added.get_mut().iter().flat_map(|added| added.iter())) {
            self.locks.named.release(lock, self.mode);
            turn::spend(LOCK_WORK);
        }
    }
}

impl Drop for Entered<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        match (self.planned, self.added.get_mut()) {
            (&[lock], None) => self.locks.named.release(lock, self.mode),
            _ => self.release_many(),
        }
        match self.side {
            Some(side) => self.locks.global.leave(side),
            None => self.locks.open_global(),
        }
        self.locks.ranks.give_up(Rank::GlobalLock);
    }
}
