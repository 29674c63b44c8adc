//! A lock for short sections, and a queue for fibers that wait.

use crate::runtime::{FiberId, Instant, runtime};
use crate::{cores, lock_order, no_yield, preemption};
use alloc::vec::Vec;
use core::marker::PhantomData;
use core::sync::atomic::{AtomicU8, Ordering};

pub use crate::read_mostly::ReadMostly;

/// Holding one is a no-yield section: no parking, and no access to the volume.
pub type SpinLock<T> = lock_api::Mutex<RawSpinLock<T>, T>;
pub type SpinGuard<'a, T> = lock_api::MutexGuard<'a, RawSpinLock<T>, T>;

/// Waits for another core without switching fibers.
#[cold]
pub fn spin_until(mut is_done: impl FnMut() -> bool) {
    let mut spins = 0u32;
    while !is_done() {
        spins = spins.wrapping_add(1);
        pause(spins);
    }
}

#[cfg(pavo_kernel)]
#[inline(never)]
fn pause(spins: u32) {
    use crate::processor::{Processor, processor};
    // An emulator takes its global lock for each pause. Either way a core relaxes after some tens of microseconds.
    let (per_pause, per_relax) = if processor() == Processor::Emulated { (1024, 16_384) } else { (1, 1024) };
    if spins & (per_relax - 1) == 0 {
        runtime().relax();
    } else if spins & (per_pause - 1) == 0 {
        core::hint::spin_loop();
    }
}

#[cfg(not(pavo_kernel))]
fn pause(spins: u32) {
    preemption::give_way(spins);
}

/// Zero, or one more than the number of the core that holds it. `T` is its class: see `lock_order`.
pub struct RawSpinLock<T>(AtomicU8, PhantomData<fn() -> T>);

#[inline(always)]
fn holder() -> u8 {
    cores::current() as u8 + 1
}

/// For code that may have interrupted a holder of the lock, and must then not wait for it.
#[inline]
pub fn is_held_here<T>(lock: &SpinLock<T>) -> bool {
    // SAFETY: the raw lock is only looked at.
    unsafe { lock.raw() }.0.load(Ordering::Relaxed) == holder()
}

/// Runs `body` without the lock. A simulated power cut may unwind it, but only where the guard can be put right.
#[inline(always)]
pub fn unlocked<T, R>(guard: &mut SpinGuard<'_, T>, body: impl FnOnce() -> R) -> R {
    use lock_api::RawMutex;
    struct Relock<'a, T>(&'a RawSpinLock<T>);
    impl<T> Drop for Relock<'_, T> {
        #[inline(always)]
        fn drop(&mut self) {
            preemption::without(|| self.0.lock());
        }
    }
    // SAFETY: the guard holds the lock, and is borrowed until it does again.
    let _relock = unsafe {
        let raw = SpinGuard::mutex(guard).raw();
        preemption::without(|| raw.unlock());
        Relock(raw)
    };
    preemption::point();
    let result = body();
    preemption::point();
    result
}

impl<T> RawSpinLock<T> {
    #[cold]
    #[inline(never)]
    fn contend(&self) {
        use lock_api::RawMutex;
        spin_until(|| !self.is_locked() && self.try_lock());
    }
}

// SAFETY: the exchange lets one caller at a time see zero, and acquire and release order the data with it.
unsafe impl<T> lock_api::RawMutex for RawSpinLock<T> {
    const INIT: Self = Self(AtomicU8::new(0), PhantomData);
    type GuardMarker = lock_api::GuardNoSend;

    #[inline]
    fn lock(&self) {
        lock_order::wanted(self);
        if !self.try_lock() {
            self.contend();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        preemption::point();
        let taken = self.0.compare_exchange(0, holder(), Ordering::Acquire, Ordering::Relaxed).is_ok();
        if taken {
            no_yield::add(1);
            lock_order::taken(self);
        }
        taken
    }

    #[inline]
    unsafe fn unlock(&self) {
        lock_order::released(self);
        self.0.store(0, Ordering::Release);
        no_yield::add(-1);
        preemption::point();
    }

    #[inline]
    fn is_locked(&self) -> bool {
        self.0.load(Ordering::Relaxed) != 0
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
