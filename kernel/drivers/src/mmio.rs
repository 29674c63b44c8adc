//! A device's registers: mapped into memory, or for an old device at I/O ports.

use crate::platform::{PhysAddr, platform};
use core::ptr::NonNull;
use x86_64::instructions::port::{PortRead, PortWrite};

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

/// Those that a port can hold too.
pub trait PortWidth: Width + PortRead + PortWrite {}
impl<T: Width + PortRead + PortWrite> PortWidth for T {}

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

/// Registers of either kind.
#[derive(Clone, Copy)]
pub struct Region(Space);

#[derive(Clone, Copy)]
enum Space {
    Memory(Registers),
    Ports { first: u16, bytes: u16 },
}

impl From<Registers> for Region {
    fn from(registers: Registers) -> Self {
        Self(Space::Memory(registers))
    }
}

impl Region {
    /// # Safety
    /// The ports must belong to a device that the caller drives.
    pub unsafe fn ports(first: u16, bytes: u16) -> Self {
        Self(Space::Ports { first, bytes })
    }

    pub fn size(&self) -> usize {
        match self.0 {
            Space::Memory(registers) => registers.size(),
            Space::Ports { bytes, .. } => bytes.into(),
        }
    }

    pub fn part(&self, offset: usize, bytes: usize) -> Option<Self> {
        match self.0 {
            Space::Memory(registers) => registers.part(offset, bytes).map(Self::from),
            Space::Ports { first, .. } => (offset + bytes <= self.size())
                .then(|| Self(Space::Ports { first: first + offset as u16, bytes: bytes as u16 })),
        }
    }

    fn port<T>(&self, first: u16, offset: usize) -> u16 {
        assert!(offset + size_of::<T>() <= self.size());
        first + offset as u16
    }

    pub fn read<T: PortWidth>(&self, offset: usize) -> T {
        match self.0 {
            Space::Memory(registers) => registers.read(offset),
            // SAFETY: the port is the device's.
            Space::Ports { first, .. } => unsafe { T::read_from_port(self.port::<T>(first, offset)) },
        }
    }

    #[inline]
    pub fn write<T: PortWidth>(&self, offset: usize, value: T) {
        match self.0 {
            Space::Memory(registers) => registers.write(offset, value),
            // SAFETY: as in `read`.
            Space::Ports { first, .. } => unsafe { T::write_to_port(self.port::<T>(first, offset), value) },
        }
    }
}
