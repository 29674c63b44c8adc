//! The system's allocator, counted, so that limits which depend on free memory act as they do in the kernel.
//!
//! A command pays for a block at its next check rather than beforehand, since a fiber that waited in here could not be
//! unwound.

use pavo_api::memory;
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static USED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Unless this is the global allocator, the heap always looks empty.
pub struct CountingHeap;

pub fn used_bytes() -> u64 {
    USED_BYTES.load(Relaxed) as u64
}

#[inline]
fn count(taken_bytes: usize, freed_bytes: usize) {
    USED_BYTES.fetch_add(taken_bytes.wrapping_sub(freed_bytes), Relaxed);
    memory::note(taken_bytes);
    memory::freed(freed_bytes);
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for CountingHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the same.
        let block = unsafe { System.alloc(layout) };
        count(if block.is_null() { 0 } else { layout.size() }, 0);
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(0, layout.size());
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        let moved = unsafe { System.realloc(block, layout, size) };
        if !moved.is_null() {
            count(size, layout.size());
        }
        moved
    }
}
