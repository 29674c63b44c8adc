//! Counts what an allocator hands out, so that limits which depend on free memory act as they do in the kernel.
//!
//! A command pays for a block at its next check rather than beforehand, since a fiber that waited in here could not be
//! unwound.

use pavo_api::memory;
use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

/// A thread adds its changes to the total only when they come to this much.
const UNCOUNTED_MAX_BYTES: usize = 64 << 10;

static USED_BYTES: AtomicIsize = AtomicIsize::new(0);
thread_local!(static UNCOUNTED_BYTES: Cell<isize> = const { Cell::new(0) });

/// Unless this is the global allocator, the heap always looks empty.
pub struct CountingHeap<A>(pub A);

pub fn used_bytes() -> u64 {
    (USED_BYTES.load(Relaxed) + UNCOUNTED_BYTES.get()).max(0) as u64
}

#[inline]
fn count(taken_bytes: usize, freed_bytes: usize) {
    UNCOUNTED_BYTES.set(UNCOUNTED_BYTES.get() + taken_bytes as isize - freed_bytes as isize);
    if UNCOUNTED_BYTES.get().unsigned_abs() > UNCOUNTED_MAX_BYTES {
        USED_BYTES.fetch_add(UNCOUNTED_BYTES.take(), Relaxed);
    }
    memory::note(taken_bytes);
    memory::freed(freed_bytes);
}

// SAFETY: every call goes to the other allocator unchanged.
unsafe impl<A: GlobalAlloc> GlobalAlloc for CountingHeap<A> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the same.
        let block = unsafe { self.0.alloc(layout) };
        count(if block.is_null() { 0 } else { layout.size() }, 0);
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(0, layout.size());
        // SAFETY: as above.
        unsafe { self.0.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        let moved = unsafe { self.0.realloc(block, layout, size) };
        if !moved.is_null() {
            count(size, layout.size());
        }
        moved
    }
}
