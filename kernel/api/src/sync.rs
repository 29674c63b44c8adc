//! A lock for short sections, and a queue for fibers that wait.

use crate::no_yield;
use crate::runtime::{FiberId, Instant, runtime};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering};

/// Holding one is a no-yield section: no parking, and no access to the volume.
pub type SpinLock<T> = lock_api::Mutex<RawSpinLock, T>;
pub type SpinGuard<'a, T> = lock_api::MutexGuard<'a, RawSpinLock, T>;

pub struct RawSpinLock(AtomicBool);

impl RawSpinLock {
    #[cold]
    fn wait_until_free(&self) {
        while self.0.load(Ordering::Relaxed) {
            #[cfg(pavo_kernel)]
            core::hint::spin_loop();
            // Linux may have preempted the holder.
            #[cfg(not(pavo_kernel))]
            std::thread::yield_now();
        }
    }
}

// SAFETY: the swap lets one caller at a time see `false`, and acquire and release order the data with it.
unsafe impl lock_api::RawMutex for RawSpinLock {
    const INIT: Self = Self(AtomicBool::new(false));
    type GuardMarker = lock_api::GuardNoSend;

    #[inline]
    fn lock(&self) {
        while !self.try_lock() {
            self.wait_until_free();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        let taken = !self.0.swap(true, Ordering::Acquire);
        if taken {
            no_yield::add(1);
        }
        taken
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.0.store(false, Ordering::Release);
        no_yield::add(-1);
    }
}

/// Fibers that wait for a condition. Whoever changes the condition calls [`Self::wake_all`] afterwards.
#[derive(Default)]
pub struct WaitQueue(SpinLock<Vec<FiberId>>);

impl WaitQueue {
    pub const fn new() -> Self {
        Self(SpinLock::new(Vec::new()))
    }

    /// Parks until `ready` gives a value. `ready` must not switch fibers.
    pub fn wait<T>(&self, ready: impl FnMut() -> Option<T>) -> T {
        self.wait_until(None, ready).expect("a wait with no deadline ends with a value")
    }

    /// As [`Self::wait`], but gives `None` once the deadline has passed.
    pub fn wait_until<T>(&self, deadline: Option<Instant>, mut ready: impl FnMut() -> Option<T>) -> Option<T> {
        if let Some(value) = ready() {
            return Some(value);
        }
        let runtime = runtime();
        let me = runtime.current();
        loop {
            // Joining before the check means that a change after the check finds this fiber in the queue.
            self.0.lock().push(me);
            let mut value = ready();
            if value.is_none() {
                runtime.park(deadline);
                value = ready();
            }
            self.0.lock().retain(|&fiber| fiber != me);
            if value.is_some() || deadline.is_some_and(|deadline| runtime.now() >= deadline) {
                return value;
            }
        }
    }

    /// Never switches fibers.
    pub fn wake_all(&self) {
        let mut waiting = self.0.lock();
        for fiber in waiting.drain(..) {
            runtime().unpark(fiber);
        }
    }
}
