//! What a driver may ask of the machine.

use core::ptr::NonNull;
use pci_types::PciAddress;

pub const PAGE_BYTES: usize = 4096;

/// An address as a device sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PhysAddr(pub u64);

/// The write with which a device raises an interrupt.
#[derive(Clone, Copy, Debug)]
pub struct InterruptMessage {
    pub address: u64,
    pub data: u32,
}

/// No method switches fibers.
///
/// # Safety
/// The addresses that the methods give must be what each says they are.
pub unsafe trait Platform: Sync {
    /// Zeroed pages that are contiguous in physical memory. Long runs are scarce once the cache has filled, so
    /// drivers take theirs at boot.
    fn allocate_dma(&self, pages: usize) -> Option<(NonNull<u8>, PhysAddr)>;

    /// # Safety
    /// The run must come from [`Self::allocate_dma`], and no device may still use it.
    unsafe fn free_dma(&self, start: PhysAddr, pages: usize);

    /// Where a mapped byte is. Outside DMA memory the next page may be anywhere.
    fn physical_address(&self, byte: *const u8) -> Option<PhysAddr>;

    /// Maps device registers, uncached, for good. Mapping a range again gives the same address.
    fn map_registers(&self, start: PhysAddr, bytes: usize) -> Option<NonNull<u8>>;

    /// Reads an aligned word of a function's configuration space. An absent function gives all ones.
    fn read_config(&self, function: PciAddress, offset: u16) -> u32;

    /// # Safety
    /// The write must not make the function reach memory that is not its own.
    unsafe fn write_config(&self, function: PciAddress, offset: u16, value: u32);

    /// The interrupt that ends a core's halt. One that comes while the core works ends its next halt.
    fn wake_message(&self, core: usize) -> InterruptMessage;
}

static INSTALLED: spin::Once<&'static dyn Platform> = spin::Once::new();

pub fn install(platform: &'static dyn Platform) {
    INSTALLED.call_once(|| platform);
}

pub fn platform() -> &'static dyn Platform {
    *INSTALLED.get().expect("no platform is installed")
}
