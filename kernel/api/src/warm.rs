//! A hint to the processor's cache, so that misses which do not depend on one another overlap.

use core::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};

const LINE_BYTES: usize = 64;

/// Starts loading `len` bytes from `from` on, whether or not they are within what `start` points to. It never faults or waits.
#[inline(always)]
pub fn warm<T: ?Sized>(start: *const T, from: usize, len: usize) {
    for at in (0..len).step_by(LINE_BYTES) {
        // SAFETY: every x86-64 has the instruction, and it takes any address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(start.cast::<i8>().wrapping_add(from + at)) }
    }
}

/// As [`warm`], for bytes that another core has written and this one is about to.
#[inline(always)]
pub fn warm_to_write<T: ?Sized>(start: *const T, len: usize) {
    for at in (0..len).step_by(LINE_BYTES) {
        // SAFETY: it takes any address, and an x86-64 that lacks it does nothing.
        unsafe {
            core::arch::asm!("prefetchw [{}]", in(reg) start.addr() + at, options(nostack, readonly, preserves_flags))
        }
    }
}
