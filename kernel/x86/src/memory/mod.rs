//! Memory. One pool of frames feeds the page cache, the heap, the stacks and the page tables.
//!
//! The cache takes whatever is free, down to a reserve. The others take frames back from it when they need them.
//! Locks nest in this order: the heap's, a cache shard's, the window's, the pool's.

mod blocks;
pub(crate) mod frames;
pub(crate) mod heap;
pub(crate) mod paging;
mod splice;
pub(crate) mod stacks;
pub(crate) mod tlb;
pub(crate) mod window;

use crate::boot_info::{BootFile, MemoryMap};
use crate::cpu::symbol;
use crate::limits::RESERVE_FRAMES;
use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::runtime::OutOfMemory;
pub use splice::splice;
pub use window::{WindowMemory, mount};

/// The lower half of the address space maps memory and devices at their physical addresses. This is the upper half.
pub(crate) mod layout {
    pub const WINDOW: usize = 0xffff_8000_0000_0000;
    pub const WINDOW_BYTES: usize = 1 << 46;
    pub const HEAP: usize = 0xffff_c000_0000_0000;
    pub const STACKS: usize = 0xffff_f000_0000_0000;
    pub const SPLICES: usize = 0xffff_ff80_0000_0000;
}

pub(crate) const PAGE_BYTES: usize = 4096;

static TOTAL_BYTES: AtomicU64 = AtomicU64::new(0);

pub(crate) fn total_bytes() -> u64 {
    TOTAL_BYTES.load(Relaxed)
}

/// Notes the size of memory, and gives the part of it that the pool may have.
pub(crate) fn measure(usable: &MemoryMap) -> MemoryMap {
    TOTAL_BYTES.store(usable.bytes(), Relaxed);
    let mut free = usable.clone();
    free.remove(0..1 << 20);
    free.remove(symbol!(pavo_text_start) as u64..symbol!(pavo_image_end) as u64);
    free
}

/// Takes over from the loader's page tables. What the loader left in memory is gone afterwards.
pub(crate) fn start(free: &MemoryMap) {
    frames::start(free);
    paging::start(free);
}

/// Gives the top of a stack that is all mapped, above unmapped pages, and lasts for good.
pub(crate) fn allocate_stack(bytes: usize) -> Option<usize> {
    Some(blocks::allocate_guarded(bytes, RESERVE_FRAMES)? + bytes)
}

/// The size of the page that holds a mapped byte.
pub fn page_bytes(byte: *const u8) -> usize {
    paging::page_bytes(byte as usize)
}

/// `None` if it was too long to be kept.
pub fn boot_file(file: &'static BootFile) -> Option<&'static [u8]> {
    let place = file.place.clone()?;
    if place.is_empty() {
        return Some(&[]);
    }
    paging::map_physical(place.clone(), paging::Access::Data).ok()?;
    // SAFETY: the loader put the file there, and the pool was never given those pages.
    Some(unsafe { core::slice::from_raw_parts(place.start as *const u8, (place.end - place.start) as usize) })
}

/// Maps persistent memory, which the pool never holds.
///
/// # Safety
/// The firmware must describe the range as persistent memory.
pub unsafe fn map_persistent(range: Range<u64>) -> Result<NonNull<u8>, OutOfMemory> {
    paging::map_physical(range.clone(), paging::Access::Data)?;
    NonNull::new(range.start as *mut u8).ok_or(OutOfMemory)
}
