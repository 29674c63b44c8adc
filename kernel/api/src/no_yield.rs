//! Sections in which a fiber must keep its core.
//!
//! Switching fibers or faulting on the volume inside one is a bug, and each system panics on it.
//! In the kernel the count is the 32-bit word at `gs:0`.

use core::marker::PhantomData;

#[cfg(pavo_kernel)]
mod count {
    use core::arch::asm;

    #[inline(always)]
    pub fn add(delta: i32) {
        // SAFETY: the kernel points GS at this core's block before any other code runs.
        unsafe {
            match delta {
                1 => asm!("inc dword ptr gs:[0]", options(nostack)),
                -1 => asm!("dec dword ptr gs:[0]", options(nostack)),
                _ => asm!("add dword ptr gs:[0], {0:e}", in(reg) delta, options(nostack)),
            }
        }
    }

    #[inline(always)]
    pub fn get() -> i32 {
        let depth;
        // SAFETY: as in `add`.
        unsafe { asm!("mov {0:e}, dword ptr gs:[0]", out(reg) depth, options(nostack, readonly, preserves_flags)) }
        depth
    }
}

#[cfg(not(pavo_kernel))]
mod count {
    use core::cell::Cell;

    std::thread_local!(static DEPTH: Cell<i32> = const { Cell::new(0) });

    #[inline]
    pub fn add(delta: i32) {
        DEPTH.set(DEPTH.get() + delta);
    }

    #[inline]
    pub fn get() -> i32 {
        DEPTH.get()
    }
}

pub(crate) use count::add;

#[inline]
pub fn may_yield() -> bool {
    count::get() == 0
}

/// Panics if the caller is inside a no-yield section. `what` names the thing that would switch.
#[inline]
#[track_caller]
pub fn assert_may_yield(what: &str) {
    #[cold]
    #[inline(never)]
    #[track_caller]
    fn fail(what: &str) -> ! {
        panic!("{what} inside a no-yield section");
    }
    if !may_yield() {
        fail(what);
    }
}

/// A no-yield section that lasts until this is dropped.
pub struct NoYield(PhantomData<*const ()>);

impl NoYield {
    #[inline]
    pub fn enter() -> Self {
        add(1);
        Self(PhantomData)
    }
}

impl Drop for NoYield {
    #[inline]
    fn drop(&mut self) {
        add(-1);
    }
}
