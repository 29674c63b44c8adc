//! A device's memory-mapped registers.

use crate::platform::{PhysAddr, platform};
use core::ptr::NonNull;

/// Each access is one volatile load or store, checked against the range's size.
#[derive(Clone, Copy)]
pub struct Registers {
    start: NonNull<u8>,
    bytes: usize,
}

// SAFETY: the mapping is permanent and the same on every core.
unsafe impl Send for Registers {}
// SAFETY: as above.
unsafe impl Sync for Registers {}

/// The integers that a register can hold.
pub trait Width: Copy {}
impl Width for u8 {}
impl Width for u16 {}
impl Width for u32 {}
impl Width for u64 {}

impl Registers {
    /// # Safety
    /// The range must belong to a device that the caller drives.
    pub unsafe fn map(start: PhysAddr, bytes: usize) -> Option<Self> {
        Some(Self { start: platform().map_registers(start, bytes)?, bytes })
    }

    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    pub fn size(&self) -> usize {
        self.bytes
    }

    /// A part of the range, if it is inside.
    pub fn part(&self, offset: usize, bytes: usize) -> Option<Self> {
        // SAFETY: the offset is inside the mapping.
        (offset.checked_add(bytes)? <= self.bytes).then(|| Self { start: unsafe { self.start.add(offset) }, bytes })
    }

    #[inline]
    fn place<T>(&self, offset: usize) -> NonNull<T> {
        assert!(offset + size_of::<T>() <= self.bytes && offset.is_multiple_of(size_of::<T>()));
        // SAFETY: the offset is inside the mapping.
        unsafe { self.start.add(offset).cast() }
    }

    #[inline]
    pub fn read<T: Width>(&self, offset: usize) -> T {
        // SAFETY: the place is mapped and aligned.
        unsafe { self.place(offset).read_volatile() }
    }

    #[inline]
    pub fn write<T: Width>(&self, offset: usize, value: T) {
        // SAFETY: the place is mapped and aligned, and whoever mapped it drives the device.
        unsafe { self.place(offset).write_volatile(value) }
    }
}
