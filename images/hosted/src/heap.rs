//! The system's allocator, counted, so that limits which depend on free memory act as they do in the kernel.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static USED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Unless this is the global allocator, the heap always looks empty.
pub struct CountingHeap;

pub fn used_bytes() -> u64 {
    USED_BYTES.load(Relaxed) as u64
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for CountingHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the same.
        let block = unsafe { System.alloc(layout) };
        USED_BYTES.fetch_add(if block.is_null() { 0 } else { layout.size() }, Relaxed);
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        USED_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        let moved = unsafe { System.realloc(block, layout, size) };
        USED_BYTES.fetch_add(if moved.is_null() { 0 } else { size.wrapping_sub(layout.size()) }, Relaxed);
        moved
    }
}
