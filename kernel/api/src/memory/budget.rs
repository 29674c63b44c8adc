//! How much is granted, and to whom more may be.
//!
//! 1. `granted` is every connection's standing part and every account's pooled part. Only [`Budget::overdraw`] and
//!    [`Budget::set_aside`] leave it past `total`.
//! 2. Each [`Class`] must leave a floor of its own free. So small requests get by large ones, and requests that have
//!    arrived get by those that are arriving. Each must also leave a margin of the heap free in fact, since the store,
//!    the stacks of those who wait, and the gaps between blocks take more at some times than at others.
//! 3. Whoever frees memory while anyone is in line serves the line.

use super::limits::*;
use super::line::{Class, Line, Request, Size, Ticket};
use crate::runtime::{OutOfMemory, runtime};
use crate::sync::{SpinLock, WaitQueue};
use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};
use core::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct BudgetStats {
    pub total_bytes: usize,
    pub standing_bytes: usize,
    pub pooled_bytes: usize,
    /// Requests in line now.
    pub waiting: usize,
    pub waits: u64,
    pub refusals: u64,
    /// Long blocks that commands took after a refusal. Each is a place that should have called `afford`.
    pub long_overdrafts: u64,
}

pub struct Budget {
    machine_bytes: u64,
    total: AtomicUsize,
    standing: AtomicUsize,
    granted: AtomicUsize,
    /// A bit for each class that has anyone in line. It changes under the line's lock.
    waiting: AtomicU8,
    line: SpinLock<Line>,
    pub(super) refusals: AtomicU64,
    pub(super) long_overdrafts: AtomicU64,
    /// Woken when a line forms, and when a connection opens while the budget is tight.
    pub pressure: WaitQueue,
}

/// What a connection holds for as long as it lasts.
pub struct Standing {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Standing {
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Standing {
    fn drop(&mut self) {
        self.budget.standing.fetch_sub(self.bytes, Relaxed);
        self.budget.release(self.bytes);
    }
}

fn standing_part(total: usize) -> usize {
    total / WORKING_DIVISOR * (WORKING_DIVISOR - 1)
}

fn heap_has(bytes: usize, margin_bytes: u64) -> bool {
    runtime().stats().heap_available_bytes >= bytes as u64 + margin_bytes
}

impl Budget {
    pub fn new(machine_bytes: u64) -> Self {
        Self {
            machine_bytes,
            total: AtomicUsize::new(Self::total_for(machine_bytes)),
            standing: AtomicUsize::new(0),
            granted: AtomicUsize::new(0),
            waiting: AtomicU8::new(0),
            line: SpinLock::default(),
            refusals: AtomicU64::new(0),
            long_overdrafts: AtomicU64::new(0),
            pressure: WaitQueue::new(),
        }
    }

    fn total_for(machine_bytes: u64) -> usize {
        (machine_bytes.saturating_sub(SYSTEM_BYTES).max(machine_bytes / 2) / 100 * BUDGET_PERCENT) as usize
    }

    /// What all connections together may hold on such a machine.
    pub fn standing_max_bytes(machine_bytes: u64) -> usize {
        standing_part(Self::total_for(machine_bytes))
    }

    fn total(&self) -> usize {
        self.total.load(Relaxed)
    }

    /// Keeps so many bytes from clients, in place of those of an earlier call. They keep a quarter in any case.
    pub fn set_aside(&self, bytes: usize) {
        let whole = Self::total_for(self.machine_bytes);
        self.total.store(whole.saturating_sub(bytes).max(whole / 4), Relaxed);
        self.release(0);
    }

    pub fn machine_bytes(&self) -> u64 {
        self.machine_bytes
    }

    pub fn account_max_bytes(&self) -> usize {
        (self.machine_bytes / ACCOUNT_MAX_DIVISOR) as usize
    }

    /// Never waits.
    pub fn stand(self: &Arc<Self>, bytes: usize) -> Result<Standing, OutOfMemory> {
        if self.is_tight() {
            self.pressure.wake_all();
        }
        if self.grant(bytes, self.reserve() / 4) { self.make_standing(bytes) } else { Err(OutOfMemory) }
    }

    /// As [`Self::stand`], but waits in line for what requests hold. It leaves room for [`Self::stand`]'s callers.
    pub fn wait_to_stand(self: &Arc<Self>, bytes: usize) -> Result<Standing, OutOfMemory> {
        let wait = || {
            let (ticket, fiber, since) = (self.new_ticket(), runtime().current(), runtime().now());
            let request = Request { class: Class::Connection, ticket, fiber, bytes, held_bytes: 0, since };
            let is_granted = self.wait_for(request, || runtime().now().since(since) < WAIT_MAX);
            self.retire(ticket);
            is_granted
        };
        let is_granted = self.grant_to(Class::Connection, bytes) || self.has_place_for(bytes) && wait();
        if is_granted { self.make_standing(bytes) } else { Err(OutOfMemory) }
    }

    /// For bytes that have been granted.
    fn make_standing(self: &Arc<Self>, bytes: usize) -> Result<Standing, OutOfMemory> {
        let standing = Standing { budget: self.clone(), bytes };
        let is_within = self.standing.fetch_add(bytes, Relaxed) + bytes <= standing_part(self.total());
        is_within.then_some(standing).ok_or(OutOfMemory)
    }

    fn has_place_for(&self, bytes: usize) -> bool {
        self.standing.load(Relaxed) + bytes <= standing_part(self.total())
    }

    /// Whether a connection of so many bytes lacks only memory that requests hold, and so could be had later.
    pub fn must_wait_for(&self, bytes: usize) -> bool {
        let class = Class::Connection;
        self.has_place_for(bytes) && (self.lacking(class, bytes) > 0 || self.has_line() && !self.fits(class, bytes))
    }

    /// Whether buffers that are kept only for speed should be given up.
    #[inline]
    pub fn is_tight(&self) -> bool {
        self.has_line() || self.free() < self.floor(Class::LargeInput)
    }

    #[inline]
    pub fn has_line(&self) -> bool {
        self.waiting.load(SeqCst) != 0
    }

    /// If the line has stood still for that long: how much it would take to get it going.
    pub fn shortfall(&self, after: Duration) -> Option<usize> {
        let now = runtime().now();
        let line = self.line.lock();
        let stuck = line.foremost().filter(|request| now.since(request.since) >= after);
        stuck.map(|request| self.lacking(request.class, request.bytes).max(1)).max()
    }

    pub fn stats(&self) -> BudgetStats {
        let (standing_bytes, line) = (self.standing.load(Relaxed), self.line.lock());
        BudgetStats {
            total_bytes: self.total(),
            standing_bytes,
            pooled_bytes: self.pooled(),
            waiting: line.len(),
            waits: line.joined,
            refusals: self.refusals.load(Relaxed),
            long_overdrafts: self.long_overdrafts.load(Relaxed),
        }
    }

    fn free(&self) -> usize {
        self.total().saturating_sub(self.granted.load(SeqCst))
    }

    pub(super) fn pooled(&self) -> usize {
        self.granted.load(SeqCst).saturating_sub(self.standing.load(Relaxed))
    }

    /// The floors shrink with what connections leave, and the highest has room for one account at its limit.
    fn floor(&self, class: Class) -> usize {
        let unit = (self.total().saturating_sub(self.standing.load(Relaxed)) / 8).min(self.account_max_bytes() / 4);
        let half_units = match class {
            Class::SmallWork => 2,
            Class::Connection => 3,
            Class::SmallInput => 4,
            Class::LargeWork => 8,
            Class::LargeInput => 10,
        };
        self.reserve() + half_units * unit / 2
    }

    fn reserve(&self) -> usize {
        self.total() / RESERVE_DIVISOR
    }

    /// What the foremost of a class must leave free.
    fn lowest_floor(&self, class: Class) -> usize {
        match class {
            Class::SmallWork | Class::SmallInput => 0,
            Class::Connection => self.reserve() / 2,
            Class::LargeWork | Class::LargeInput => self.reserve(),
        }
    }

    /// How much must be freed before the foremost of a class can have `bytes`.
    pub(super) fn lacking(&self, class: Class, bytes: usize) -> usize {
        (self.granted.load(SeqCst) + bytes + self.lowest_floor(class)).saturating_sub(self.total())
    }

    /// What a class must leave of the heap.
    fn margin(&self, class: Class) -> u64 {
        self.machine_bytes / if class.size() == Size::Large { LARGE_MARGIN_DIVISOR } else { SMALL_MARGIN_DIVISOR }
    }

    fn fits(&self, class: Class, bytes: usize) -> bool {
        self.free() >= bytes + self.floor(class) && heap_has(bytes, self.margin(class))
    }

    fn grant(&self, bytes: usize, floor: usize) -> bool {
        let within = |granted: usize| Some(granted + bytes).filter(|granted| granted + floor <= self.total());
        self.granted.fetch_update(SeqCst, SeqCst, within).is_ok()
    }

    pub(super) fn grant_to(&self, class: Class, bytes: usize) -> bool {
        heap_has(bytes, self.margin(class)) && self.grant(bytes, self.floor(class))
    }

    /// A small request needs no margin then: it is the only one, and the heap keeps a reserve for short blocks.
    pub(super) fn grant_to_foremost(&self, class: Class, bytes: usize) -> bool {
        let floor = self.lowest_floor(class);
        (floor == 0 || heap_has(bytes, self.margin(class) / 2)) && self.grant(bytes, floor)
    }

    /// Grants `bytes` if that takes them from nobody who is in line.
    pub(super) fn grant_at_once(&self, class: Class, bytes: usize) -> bool {
        self.waiting.load(SeqCst) & class.bit() == 0 && self.grant_to(class, bytes)
    }

    pub(super) fn overdraw(&self, bytes: usize) {
        self.granted.fetch_add(bytes, SeqCst);
    }

    pub(super) fn release(&self, bytes: usize) {
        self.granted.fetch_sub(bytes, SeqCst);
        if self.has_line() {
            self.with_line(|_| {});
        }
    }

    pub(super) fn new_ticket(&self) -> Ticket {
        self.line.lock().new_ticket()
    }

    pub(super) fn retire(&self, ticket: Ticket) {
        self.with_line(|line| line.retire(ticket));
    }

    /// Changes the line, then serves it.
    fn with_line<R>(&self, change: impl FnOnce(&mut Line) -> R) -> R {
        let now = runtime().now();
        let mut line = self.line.lock();
        let result = change(&mut line);
        // Before the line looks at what is free, so that whoever frees more afterwards sees that there is a line.
        self.waiting.store(line.classes(), SeqCst);
        line.serve(self, now);
        self.waiting.store(line.classes(), SeqCst);
        result
    }

    /// Waits in line until the bytes are granted, or refused, or no longer `is_wanted`.
    pub(super) fn wait_for(&self, request: Request, is_wanted: impl Fn() -> bool) -> bool {
        let runtime = runtime();
        let (place, len) = self.with_line(|line| (line.join(request), line.len()));
        if len == 1 {
            self.pressure.wake_all();
        }
        let mut has_parked = false;
        let is_granted = loop {
            let (is_wanted, now) = (is_wanted(), runtime.now());
            let asked = self.with_line(|line| {
                line.review(self, now);
                line.take_answer(place, is_wanted).ok_or(line.len())
            });
            match asked {
                Ok(is_granted) => break is_granted,
                // The more there are in line, the less often each one reviews it.
                Err(len) => runtime.park(Some(now + REVIEW_PERIOD * len.min(40) as u32)),
            }
            has_parked = true;
        };
        if has_parked {
            // The parks may have used up a wake-up that was meant for the caller.
            runtime.unpark(request.fiber);
        }
        is_granted
    }
}
