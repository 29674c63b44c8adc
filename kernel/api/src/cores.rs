//! Which core is running, and state that each core has its own copy of.
//!
//! In the kernel the core's number is the 32-bit word at `gs:4`.

use crate::runtime::runtime;
use alloc::boxed::Box;
use core::ops::{Deref, Index};

pub const CORES_MAX: usize = 64;

#[cfg(not(pavo_kernel))]
std::thread_local!(static CURRENT: core::cell::Cell<usize> = const { core::cell::Cell::new(0) });

/// The calling core's number, below [`count`]. A fiber stays on its core.
#[inline(always)]
pub fn current() -> usize {
    #[cfg(pavo_kernel)]
    {
        let core: usize;
        // SAFETY: the kernel points GS at this core's block before any other code runs.
        unsafe { core::arch::asm!("mov {0:e}, gs:[4]", out(reg) core, options(nostack, pure, nomem, preserves_flags)) }
        core
    }
    #[cfg(not(pavo_kernel))]
    CURRENT.get()
}

/// For a system whose thread stands in for one core after another.
#[cfg(not(pavo_kernel))]
pub fn set_current(core: usize) {
    CURRENT.set(core);
}

/// It does not change once the first fiber runs.
pub fn count() -> usize {
    runtime().cores()
}

/// Keeps a value off the cache lines of its neighbours. A CPU fetches lines in pairs.
#[derive(Debug, Default)]
#[repr(align(128))]
pub struct Padded<T>(pub T);

impl<T> Deref for Padded<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// A value for each core. Any core may reach any of them, but is quick only with its own.
pub struct PerCore<T>(Box<[Padded<T>]>);

impl<T> PerCore<T> {
    pub fn new(make: impl FnMut(usize) -> T) -> Self {
        Self((0..count()).map(make).map(Padded).collect())
    }

    #[inline(always)]
    pub fn local(&self) -> &T {
        &self.0[current()]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &T> + DoubleEndedIterator + Clone {
        self.0.iter().map(|value| &value.0)
    }
}

impl<T: Default> Default for PerCore<T> {
    fn default() -> Self {
        Self::new(|_| T::default())
    }
}

impl<T> Index<usize> for PerCore<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, core: usize) -> &T {
        &self.0[core]
    }
}
