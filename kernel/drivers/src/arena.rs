//! Memory for frames on their way out. They lie end to end, so small ones share pages and a large one is contiguous.

use crate::dma::Dma;
use crate::platform::PhysAddr;
use pavo_api::runtime::OutOfMemory;

const ALIGNMENT_BYTES: usize = 64;

/// Frames are released in the order in which they were placed.
pub struct Arena {
    memory: Dma,
    /// A frame starts below this power of two, and may run on past it.
    span_bytes: usize,
    frame_max_bytes: usize,
    /// Positions count bytes ever placed. The device may be reading those from `released` to `placed`.
    placed: usize,
    released: usize,
}

impl Arena {
    pub fn new(span_bytes: usize, frame_max_bytes: usize) -> Result<Self, OutOfMemory> {
        assert!(span_bytes.is_power_of_two());
        let frame_max_bytes = frame_max_bytes.next_multiple_of(ALIGNMENT_BYTES);
        Ok(Self {
            memory: Dma::new(span_bytes + frame_max_bytes)?,
            span_bytes,
            frame_max_bytes,
            placed: 0,
            released: 0,
        })
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.placed - self.released + self.frame_max_bytes <= self.span_bytes
    }

    /// The bytes of the next frame.
    #[inline]
    pub fn next(&mut self, bytes: usize) -> &mut [u8] {
        assert!(bytes <= self.frame_max_bytes && self.has_room());
        let start = self.memory.at::<u8>(self.placed & (self.span_bytes - 1));
        // SAFETY: the memory reaches a largest frame past the span, and the device has finished with this part.
        unsafe { core::slice::from_raw_parts_mut(start.as_ptr(), bytes) }
    }

    /// Hands the next frame over. Gives its address, and the position with which to release it.
    #[inline]
    pub fn place(&mut self, bytes: usize) -> (PhysAddr, usize) {
        let address = self.memory.physical(self.placed & (self.span_bytes - 1));
        self.placed += bytes.next_multiple_of(ALIGNMENT_BYTES);
        (address, self.placed)
    }

    #[inline]
    pub fn release(&mut self, position: usize) {
        self.released = position;
    }
}
