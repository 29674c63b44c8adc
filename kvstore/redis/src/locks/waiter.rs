//! A fiber that waits for a lock, and whether it may be turned away.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU32};
use pavo_api::{FiberId, runtime};

const PENDING: u8 = 0;
const REFUSED: u8 = u8::MAX;

/// How many callers want those that are not patient turned away.
///
/// One counts itself before it visits the queues, and a waiter reads the count under its queue's spin lock. So the
/// waiter either sees the count or is found.
#[derive(Default)]
pub struct Refusals(AtomicU32);

impl Refusals {
    pub fn count(&self, is_on: bool) {
        if is_on {
            self.0.fetch_add(1, Relaxed)
        } else {
            self.0.fetch_sub(1, Relaxed)
        };
    }

    #[inline(always)]
    pub fn patience(&self, patient: bool) -> Patience<'_> {
        Patience((!patient).then_some(self))
    }
}

#[derive(Clone, Copy)]
pub struct Patience<'a>(Option<&'a Refusals>);

impl Patience<'_> {
    #[inline(always)]
    pub fn is_endless(self) -> bool {
        self.0.is_none()
    }

    pub fn has_run_out(self) -> bool {
        self.0.is_some_and(|refusals| refusals.0.load(Relaxed) > 0)
    }
}

/// `W` says what it waits for.
pub struct Waiter<W> {
    pub request: W,
    fiber: FiberId,
    is_patient: bool,
    answer: AtomicU8,
}

pub type Queue<W> = VecDeque<Arc<Waiter<W>>>;

impl<W> Waiter<W> {
    pub fn new(request: W, patience: Patience) -> Arc<Self> {
        let (fiber, is_patient) = (runtime().current(), patience.is_endless());
        Arc::new(Self { request, fiber, is_patient, answer: AtomicU8::new(PENDING) })
    }

    fn answer(&self, answer: u8) {
        self.answer.store(answer, Release);
        runtime().unpark(self.fiber);
    }

    /// The lock must already count the waiter among its holders. [`Self::wait`] returns `ticket`.
    pub fn grant(&self, ticket: u8) {
        self.answer(ticket + 1);
    }

    /// `None` if it was refused.
    pub fn wait(&self) -> Option<u8> {
        loop {
            match self.answer.load(Acquire) {
                PENDING => runtime().park(None),
                REFUSED => return None,
                answer => return Some(answer - 1),
            }
        }
    }
}

pub fn refuse_impatient<W>(queue: &mut Queue<W>) {
    queue.iter().filter(|waiter| !waiter.is_patient).for_each(|waiter| waiter.answer(REFUSED));
    queue.retain(|waiter| waiter.is_patient);
}
