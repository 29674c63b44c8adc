//! A spin lock whose readers on different cores share no cache line.

use crate::cores::PerCore;
use crate::sync::RawSpinLock;
use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use lock_api::RawMutex;

/// Each core has a lock. A reader takes its own core's, and a writer takes them all, in order.
///
/// Either hold is a no-yield section, and neither may be nested in another of the same lock.
pub struct ReadMostly<T> {
    locks: PerCore<RawSpinLock<T>>,
    value: UnsafeCell<T>,
}

// SAFETY: the locks let several cores share the value, or one have it alone.
unsafe impl<T: Send + Sync> Sync for ReadMostly<T> {}

/// A hold ends on the core on which it began.
type NotSend = PhantomData<*const ()>;

pub struct ReadGuard<'a, T>(&'a RawSpinLock<T>, &'a UnsafeCell<T>, NotSend);

pub struct WriteGuard<'a, T>(&'a ReadMostly<T>, NotSend);

impl<T> ReadMostly<T> {
    pub fn new(value: T) -> Self {
        Self { locks: PerCore::new(|_| RawSpinLock::INIT), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub fn read(&self) -> ReadGuard<'_, T> {
        let own = self.locks.local();
        own.lock();
        ReadGuard(own, &self.value, PhantomData)
    }

    /// Where the locks and the value are, for a writer to warm them.
    #[inline(always)]
    pub fn addresses(&self) -> (impl Iterator<Item = *const RawSpinLock<T>>, *const T) {
        (self.locks.iter().map(core::ptr::from_ref), self.value.get())
    }

    #[inline(always)]
    pub fn lock(&self) -> WriteGuard<'_, T> {
        self.locks.iter().for_each(RawSpinLock::lock);
        WriteGuard(self, PhantomData)
    }
}

impl<T: Default> Default for ReadMostly<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> Deref for ReadGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: a writer would need the lock that this guard holds.
        unsafe { &*self.1.get() }
    }
}

impl<T> Drop for ReadGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: this guard holds it.
        unsafe { self.0.unlock() }
    }
}

impl<T> Deref for WriteGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this guard holds every lock.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for WriteGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard holds every lock.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for WriteGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: this guard holds every lock.
        self.0.locks.iter().rev().for_each(|lock| unsafe { lock.unlock() });
    }
}
