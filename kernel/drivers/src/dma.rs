//! Memory that a driver shares with its device.

use crate::platform::{PAGE_BYTES, PhysAddr, platform};
use core::ptr::NonNull;
use pavo_api::runtime::OutOfMemory;

/// Page-aligned, physically contiguous, and zeroed at first. Its owner stops the device before dropping it.
pub struct Dma {
    start: NonNull<u8>,
    physical: PhysAddr,
    pages: usize,
}

// SAFETY: it owns its pages and gives out only raw pointers to them.
unsafe impl Send for Dma {}
// SAFETY: as above.
unsafe impl Sync for Dma {}

impl Dma {
    pub fn new(bytes: usize) -> Result<Self, OutOfMemory> {
        let pages = bytes.div_ceil(PAGE_BYTES).max(1);
        let (start, physical) = platform().allocate_dma(pages).ok_or(OutOfMemory)?;
        Ok(Self { start, physical, pages })
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.pages * PAGE_BYTES
    }

    /// The place of a `T` at a byte offset, which must be inside.
    #[inline]
    pub fn at<T>(&self, offset: usize) -> NonNull<T> {
        assert!(offset + size_of::<T>() <= self.size());
        // SAFETY: the offset is inside the allocation.
        unsafe { self.start.add(offset).cast() }
    }

    #[inline]
    pub fn physical(&self, offset: usize) -> PhysAddr {
        PhysAddr(self.physical.0 + offset as u64)
    }
}

impl Drop for Dma {
    fn drop(&mut self) {
        // SAFETY: the run came from `allocate_dma`, and the owner has stopped the device.
        unsafe { platform().free_dma(self.physical, self.pages) }
    }
}
