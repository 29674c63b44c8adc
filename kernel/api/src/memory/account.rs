//! What one client holds. Any fiber may charge it.
//!
//! `pooled`, which it holds of the budget, is always what it uses beyond [`ACCOUNT_BASE_BYTES`].

use super::budget::Budget;
use super::limits::{ACCOUNT_BASE_BYTES, DOUBLED_MIN_BYTES, SENIOR_WAIT_MAX, SMALL_MAX_BYTES, WAIT_MAX};
use super::line::{Class, Request, Ticket};
use super::meter;
use crate::runtime::{Instant, runtime};
use crate::sync::SpinLock;
use alloc::sync::Arc;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::time::Duration;

/// What memory is wanted for, which decides whether to wait for it and who goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A command that is running. It waits.
    Work,
    /// A request that is arriving. It waits.
    Input,
    /// Something that another fiber hands over. It never waits.
    Delivery,
    /// A buffer that only adds speed. It is granted while there is plenty.
    Speed,
}

#[derive(Default)]
struct Balance {
    used: usize,
    waits: Option<Waits>,
}

/// An account's place in line, which it keeps until it uses no more than it did when it first waited.
#[derive(Clone, Copy)]
struct Waits {
    ticket: Ticket,
    used: usize,
    /// Its waits so far, since it last went for a while without one, and when the last ended.
    waited: Duration,
    served: Instant,
}

pub struct Account {
    budget: Arc<Budget>,
    balance: SpinLock<Balance>,
    is_closed: AtomicBool,
}

fn pooled(used: usize) -> usize {
    used.saturating_sub(ACCOUNT_BASE_BYTES)
}

fn class(purpose: Purpose, used: usize) -> Class {
    match (purpose, used <= SMALL_MAX_BYTES) {
        (Purpose::Work | Purpose::Delivery, true) => Class::SmallWork,
        (Purpose::Input, true) | (Purpose::Delivery, false) => Class::SmallInput,
        (Purpose::Work, false) => Class::LargeWork,
        (Purpose::Input, false) | (Purpose::Speed, _) => Class::LargeInput,
    }
}

impl AsRef<Self> for Account {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl Account {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self { budget, balance: SpinLock::default(), is_closed: AtomicBool::new(false) }
    }

    pub fn used_bytes(&self) -> usize {
        self.balance.lock().used
    }

    /// Ends its waits, as their fibers next wake.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    /// Charges for memory that the caller is about to allocate, until [`Self::give_back`].
    #[must_use]
    pub fn take(&self, bytes: usize, purpose: Purpose) -> bool {
        let is_granted = meter::unmetered(|| self.charge(bytes, purpose));
        if is_granted {
            // The allocator is about to charge for it again.
            meter::freed(bytes);
        }
        is_granted
    }

    pub fn give_back(&self, bytes: usize) {
        meter::note(bytes);
        self.refund(bytes);
    }

    /// For a client that has gone. What is given back afterwards is ignored.
    pub fn give_back_all(&self) {
        self.refund(usize::MAX);
    }

    pub(super) fn charge(&self, bytes: usize, purpose: Purpose) -> bool {
        let may_wait = matches!(purpose, Purpose::Work | Purpose::Input);
        if may_wait && meter::is_refused_on_purpose() {
            return false;
        }
        let mut balance = self.balance.lock();
        let wanted = balance.used.saturating_add(bytes);
        let (more, class) = (pooled(wanted) - pooled(balance.used), class(purpose, wanted));
        let is_allowed = wanted <= self.budget.account_max_bytes();
        let is_granted = is_allowed
            && match purpose {
                _ if more == 0 => true,
                Purpose::Work | Purpose::Input => self.budget.grant_at_once(class, more),
                Purpose::Delivery => self.budget.grant_to(class, more),
                Purpose::Speed => !self.budget.has_line() && self.budget.grant_to(class, more),
            };
        if is_granted {
            balance.used = wanted;
            return true;
        }
        drop(balance);
        let is_granted = is_allowed && may_wait && self.wait(bytes, purpose);
        if !is_granted && purpose != Purpose::Speed {
            self.budget.refusals.fetch_add(1, Relaxed);
        }
        is_granted
    }

    /// Waits for the budget, whatever the account's own limit.
    #[cold]
    fn wait(&self, bytes: usize, purpose: Purpose) -> bool {
        let (fiber, since) = (runtime().current(), runtime().now());
        let mut balance = self.balance.lock();
        let used = balance.used;
        let first = || Waits { ticket: self.budget.new_ticket(), used, waited: Duration::ZERO, served: since };
        let Waits { ticket, waited, served, .. } = *balance.waits.get_or_insert_with(first);
        drop(balance);
        let earlier = if since.since(served) > SENIOR_WAIT_MAX { Duration::ZERO } else { waited };
        let waited = || earlier + runtime().now().since(since);
        let class = class(purpose, used + bytes);
        let request = Request { class, ticket, fiber, bytes, held_bytes: pooled(used), since };
        let is_granted = self.budget.wait_for(request, || !self.is_closed() && waited() < WAIT_MAX);
        let (waited, served) = (if is_granted { waited() } else { Duration::ZERO }, runtime().now());
        if let Some(waits) = &mut self.balance.lock().waits {
            (waits.waited, waits.served) = (waited, served);
        }
        if is_granted {
            self.budget.release(bytes - self.add(bytes));
        } else {
            self.refund(0);
        }
        is_granted
    }

    /// For a block that must be had, by a command that has been refused and is about to end. A long one waits its
    /// turn first, so that the machine has to find room for only one at a time.
    pub(super) fn overdraw(&self, bytes: usize) {
        if bytes >= DOUBLED_MIN_BYTES {
            self.budget.long_overdrafts.fetch_add(1, Relaxed);
            if self.wait(bytes, Purpose::Work) {
                return;
            }
        }
        self.budget.overdraw(bytes);
        self.budget.release(bytes - self.add(bytes));
    }

    /// Says how many of the bytes come from the budget.
    fn add(&self, bytes: usize) -> usize {
        let mut balance = self.balance.lock();
        balance.used += bytes;
        pooled(balance.used) - pooled(balance.used - bytes)
    }

    pub(super) fn refund(&self, bytes: usize) {
        let mut balance = self.balance.lock();
        let (before, left) = (balance.used, balance.used.saturating_sub(bytes));
        balance.used = left;
        let waits = balance.waits.take_if(|waits| left <= waits.used);
        drop(balance);
        if let freed @ 1.. = pooled(before) - pooled(left) {
            self.budget.release(freed);
        }
        if let Some(waits) = waits {
            self.budget.retire(waits.ticket);
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.give_back_all();
    }
}
