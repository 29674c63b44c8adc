//! A machine with one fiber on each core, and a thread of loom's for each.

use loom::sync::Notify;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FiberId(usize);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Instant(Duration);

impl std::ops::Add<Duration> for Instant {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0 + span)
    }
}

loom::thread_local!(static CORE: Cell<usize> = Cell::new(0));
thread_local!(static UNPARKS: RefCell<Rc<[Notify]>> = RefCell::default());

thread_local!(static NOW: Cell<Duration> = Cell::default());
thread_local!(static TIMEOUTS_LEFT: Cell<u32> = Cell::default());

/// The next `count` parks that have a deadline end at it at once. Otherwise time stands still.
pub fn time_out(count: u32) {
    TIMEOUTS_LEFT.set(count);
}

pub fn current() -> usize {
    CORE.with(Cell::get)
}

pub fn count() -> usize {
    UNPARKS.with_borrow(|unparks| unparks.len())
}

pub struct Runtime;

pub fn runtime() -> Runtime {
    Runtime
}

impl Runtime {
    pub fn current(&self) -> FiberId {
        FiberId(current())
    }

    /// As with a real park, an earlier unpark ends it, and it may end for no reason.
    pub fn park(&self, deadline: Option<Instant>) {
        if let (Some(deadline), Some(left)) = (deadline, TIMEOUTS_LEFT.get().checked_sub(1)) {
            TIMEOUTS_LEFT.set(left);
            return NOW.set(deadline.0);
        }
        UNPARKS.with_borrow(Rc::clone)[current()].wait();
    }

    pub fn unpark(&self, fiber: FiberId) {
        UNPARKS.with_borrow(Rc::clone)[fiber.0].notify();
    }

    pub fn now(&self) -> Instant {
        Instant(NOW.get())
    }

    pub fn random_u64(&self) -> u64 {
        0
    }
}

/// Runs each of `fibers` on its own core, and then `finish`, in every order with at most so many preemptions.
///
/// A fiber that is never woken fails the model as a deadlock.
pub fn explore<T: 'static, const CORES: usize>(
    preemptions: usize,
    make: fn() -> T,
    fibers: [fn(&T); CORES],
    finish: fn(&T),
) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(move || {
        pavo_loom::stock_up();
        time_out(0);
        UNPARKS.set(fibers.iter().map(|_| Notify::new()).collect());
        let shared = Rc::new(make());
        let start = |core: usize| {
            let shared = shared.clone();
            loom::thread::spawn(move || {
                CORE.with(|current| current.set(core));
                fibers[core](&shared);
            })
        };
        let others: Vec<_> = (1..CORES).map(start).collect();
        fibers[0](&shared);
        others.into_iter().for_each(|thread| thread.join().unwrap());
        finish(&shared);
    });
}

/// Plain memory. Loom fails the model if a write to it is not ordered with every other access.
#[derive(Default)]
pub struct Data(loom::cell::Cell<u32>);

impl Data {
    pub fn get(&self) -> u32 {
        self.0.get()
    }

    pub fn increment(&self) {
        self.0.set(self.0.get() + 1);
    }
}
