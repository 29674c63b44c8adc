//! The gate and the key locks: reader-writer locks that may be held across a fault.
//!
//! - Locks are taken in the order of their numbers, so there is no deadlock.
//! - Waiters are served in the order they came. While `WAITING` is set, only `hand_over` grants a lock.
//! - With no waiter, taking or releasing a lock is one atomic operation.
//! - The gate is a lock for each core. Sharing it takes the caller's own, and having it alone takes them all.
//!
//! A key's lock depends on its name and not on its database, so `MOVE`, and `SELECT` in a transaction, need no more.

use crate::limits::KEY_LOCKS;
use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU32};
use pavo_api::cores::{self, CORES_MAX};
use pavo_api::sync::SpinLock;
use pavo_api::{FiberId, preemption, runtime};

const WRITER: u32 = 1 << 31;
const WAITING: u32 = 1 << 30;
/// Keeps each core's part of the gate on cache lines of its own.
const GATE_SPACING: usize = 128 / size_of::<u32>();

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LockId(u16);

impl LockId {
    /// Held while blocked clients are served or leave.
    pub const SERVING: Self = Self(0);
    /// Held while settings, users or rules change and are stored.
    pub const ADMIN: Self = Self(1);
    /// Shared by transactions that run outside the gate, and held alone for a rollback. It comes after the gate.
    pub const UPKEEP: Self = Self(Self::FIRST_KEY as u16 - 1);
    const FIRST_KEY: usize = (CORES_MAX + 1) * GATE_SPACING + 1;

    /// The gate is shared by commands, and held alone by those whose keys are not known.
    #[inline(always)]
    fn gate(core: usize) -> Self {
        Self(((core % CORES_MAX + 1) * GATE_SPACING) as u16)
    }

    #[inline]
    pub fn of_key(key: &[u8]) -> Self {
        let mix = |hash: u64, word: u64| (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let last = match key.last_chunk() {
            Some(last) => u64::from_le_bytes(*last),
            None => key.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        let hash = key.as_chunks().0.iter().fold(0, |hash, word| mix(hash, u64::from_le_bytes(*word)));
        Self((Self::FIRST_KEY + (mix(hash, last) >> (64 - KEY_LOCKS.ilog2())) as usize) as u16)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Mode {
    Shared = 1,
    Alone = WRITER,
}

impl Mode {
    #[inline]
    fn fits(self, state: u32) -> bool {
        if self == Self::Shared { state & (WRITER | WAITING) == 0 } else { state == 0 }
    }
}

const PENDING: u8 = 0;
const GRANTED: u8 = 1;
const REFUSED: u8 = 2;

struct Waiter {
    fiber: FiberId,
    mode: Mode,
    patient: bool,
    answer: AtomicU8,
}

impl Waiter {
    fn answer(&self, answer: u8) {
        self.answer.store(answer, Release);
        runtime().unpark(self.fiber);
    }
}

#[derive(Default)]
struct Queues {
    of: BTreeMap<LockId, VecDeque<Arc<Waiter>>>,
    refusing: bool,
}

pub struct Locks {
    states: Box<[AtomicU32; LockId::FIRST_KEY + KEY_LOCKS]>,
    queues: SpinLock<Queues>,
}

impl Locks {
    pub fn new() -> Self {
        let states: Box<[_]> = (0..LockId::FIRST_KEY + KEY_LOCKS).map(|_| AtomicU32::new(0)).collect();
        Self { states: states.try_into().expect("there is one for each lock"), queues: SpinLock::default() }
    }

    #[inline]
    fn state(&self, lock: LockId) -> &AtomicU32 {
        &self.states[usize::from(lock.0)]
    }

    #[inline(always)]
    fn acquire(&self, lock: LockId, mode: Mode, patient: bool) -> bool {
        let state = self.state(lock);
        let seen = state.load(Relaxed);
        preemption::point();
        mode.fits(seen) && state.compare_exchange(seen, seen + mode as u32, Acquire, Relaxed).is_ok()
            || self.wait(lock, mode, patient)
    }

    #[cold]
    fn wait(&self, lock: LockId, mode: Mode, patient: bool) -> bool {
        // A reader that only lost a race with another need not queue.
        let taken = |seen| mode.fits(seen).then(|| seen + mode as u32);
        if self.state(lock).fetch_update(Acquire, Relaxed, taken).is_ok() {
            return true;
        }
        let waiter = Arc::new(Waiter { fiber: runtime().current(), mode, patient, answer: AtomicU8::new(PENDING) });
        {
            let mut queues = self.queues.lock();
            if queues.refusing && !patient {
                return false;
            }
            self.state(lock).fetch_or(WAITING, AcqRel);
            queues.of.entry(lock).or_default().push_back(waiter.clone());
        }
        self.hand_over(lock);
        loop {
            match waiter.answer.load(Acquire) {
                PENDING => runtime().park(None),
                answer => return answer == GRANTED,
            }
        }
    }

    #[inline(always)]
    fn release(&self, lock: LockId, mode: Mode) {
        if self.state(lock).fetch_sub(mode as u32, AcqRel) == WAITING | mode as u32 {
            self.hand_over(lock);
        }
        preemption::point();
    }

    #[cold]
    fn hand_over(&self, lock: LockId) {
        let state = self.state(lock);
        let mut queues = self.queues.lock();
        let Some(queue) = queues.of.get_mut(&lock) else { return };
        while let Some(waiter) = queue.pop_front_if(|waiter| waiter.mode.fits(state.load(Acquire) & !WAITING)) {
            state.fetch_add(waiter.mode as u32, AcqRel);
            waiter.answer(GRANTED);
        }
        if queue.is_empty() {
            queues.of.remove(&lock);
            state.fetch_and(!WAITING, AcqRel);
        }
    }

    /// While on, [`Self::enter`] fails instead of waiting. It is for a script that holds the gate for too long.
    pub fn set_refusing(&self, refusing: bool) {
        let mut queues = self.queues.lock();
        queues.refusing = refusing;
        for queue in queues.of.values_mut().filter(|_| refusing) {
            queue.iter().filter(|waiter| !waiter.patient).for_each(|waiter| waiter.answer(REFUSED));
            queue.retain(|waiter| waiter.patient);
        }
    }

    pub fn hold(&self, lock: LockId, mode: Mode) -> Guard<'_> {
        self.acquire(lock, mode, true);
        Guard { locks: self, lock, mode }
    }

    /// Waits for every running command to end, and keeps new ones out.
    pub fn hold_gate(&self) -> GateGuard<'_> {
        self.close_gate(true);
        GateGuard(self)
    }

    #[inline(never)]
    fn close_gate(&self, patient: bool) -> bool {
        let refused = (0..cores::count()).find(|&core| !self.acquire(LockId::gate(core), Mode::Alone, patient));
        refused.inspect(|&taken| self.open_gate(taken)).is_none()
    }

    /// The first core's part goes last, so that the next to want them all does not overtake the other cores' readers.
    #[inline(never)]
    fn open_gate(&self, taken: usize) {
        (0..taken).rev().for_each(|core| self.release(LockId::gate(core), Mode::Alone));
    }

    /// Takes what `plan` needs. Unless it is `patient`, it may be refused: see [`Self::set_refusing`].
    #[inline(always)]
    pub fn enter<'a>(&'a self, plan: &'a mut Plan, patient: bool) -> Option<Entered<'a>> {
        if plan.gate == Mode::Alone {
            return self.close_gate(patient).then(|| Entered { locks: self, plan });
        } else if !self.acquire(LockId::gate(cores::current()), Mode::Shared, patient) {
            return None;
        }
        if !plan.rest.is_empty() {
            plan.rest.extend(plan.first.take());
            plan.rest.sort_unstable();
            plan.rest.dedup();
            plan.rest.iter().for_each(|&lock| _ = self.acquire(lock, plan.keys, true));
        } else if let Some(lock) = plan.first {
            self.acquire(lock, plan.keys, true);
        }
        Some(Entered { locks: self, plan })
    }
}

pub struct Guard<'a> {
    locks: &'a Locks,
    lock: LockId,
    mode: Mode,
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        self.locks.release(self.lock, self.mode);
    }
}

pub struct GateGuard<'a>(&'a Locks);

impl Drop for GateGuard<'_> {
    fn drop(&mut self) {
        self.0.open_gate(cores::count());
    }
}

/// The locks that some work needs. One key takes no allocation.
pub struct Plan {
    pub gate: Mode,
    pub keys: Mode,
    first: Option<LockId>,
    rest: Vec<LockId>,
}

impl Plan {
    #[inline]
    pub fn new(gate: Mode, keys: Mode) -> Self {
        Self { gate, keys, first: None, rest: Vec::new() }
    }

    #[inline]
    pub fn add(&mut self, key: &[u8]) {
        if let Some(earlier) = self.first.replace(LockId::of_key(key)) {
            self.add_more(earlier);
        }
    }

    fn add_more(&mut self, lock: LockId) {
        if self.rest.len() == 2 * KEY_LOCKS {
            self.rest.sort_unstable();
            self.rest.dedup();
        }
        self.rest.push(lock);
    }
}

pub struct Entered<'a> {
    locks: &'a Locks,
    plan: &'a Plan,
}

impl Drop for Entered<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.plan.gate == Mode::Alone {
            return self.locks.open_gate(cores::count());
        }
        match self.plan.first {
            Some(lock) => self.locks.release(lock, self.plan.keys),
            None => self.plan.rest.iter().for_each(|&lock| self.locks.release(lock, self.plan.keys)),
        }
        self.locks.release(LockId::gate(cores::current()), Mode::Shared);
    }
}
