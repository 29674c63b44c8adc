//! The host's allocator, metered as the kernel's is.

use crate::world::world;
use pavo_api::memory::{self, Mishap};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::Duration;

const DELAY_MAX_MICROS: u64 = 2000;

thread_local!(static MAY_WAIT: Cell<bool> = const { Cell::new(false) });

/// Without mishaps a command pays for its blocks at its next check, so no fiber is ever unwound from in here.
pub fn allow_mishaps(are_allowed: bool) {
    MAY_WAIT.set(are_allowed);
    memory::set_mishaps(are_allowed.then_some(draw));
}

fn draw() -> Option<Mishap> {
    world(|world| {
        if world.chance(world.faults.allocation_refusal) {
            return Some(Mishap::Refusal);
        }
        let is_delayed = world.chance(world.faults.allocation_delay);
        is_delayed.then(|| Mishap::Delay(Duration::from_micros(world.rng.u64(..DELAY_MAX_MICROS))))
    })
}

fn charge(more_bytes: usize, block_bytes: usize) {
    if MAY_WAIT.get() && !std::thread::panicking() {
        memory::allocating(more_bytes, block_bytes);
    } else {
        memory::note(more_bytes);
    }
}

struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        charge(layout.size(), layout.size());
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        charge(layout.size(), layout.size());
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        memory::freed(layout.size());
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        charge(size.saturating_sub(layout.size()), size);
        memory::freed(layout.size().saturating_sub(size));
        // SAFETY: as above.
        unsafe { System.realloc(block, layout, size) }
    }
}
