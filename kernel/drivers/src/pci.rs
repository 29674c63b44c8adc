//! PCI functions: finding them, mapping their BARs, and routing their interrupts.
//!
//! The firmware has numbered the buses and placed the BARs, and both are left as they are.

use crate::loss::Channel;
use crate::mmio::{Region, Registers};
use crate::platform::{PhysAddr, platform};
use alloc::vec::Vec;
use core::fmt;
use core::ops::RangeInclusive;
pub use pci_types::PciAddress;
use pci_types::{Bar, ConfigRegionAccess, EndpointHeader, HeaderType, PciHeader};

const COMMAND: u16 = 0x04;
const IO_SPACE: u32 = 1;
const MEMORY_SPACE: u32 = 1 << 1;
const BUS_MASTER: u32 = 1 << 2;
const INTX_DISABLE: u32 = 1 << 10;
const HAS_CAPABILITIES: u32 = 1 << 20;
const FIRST_BAR: u16 = 0x10;
const CAPABILITIES_POINTER: u16 = 0x34;
const CAPABILITIES_MAX: usize = 48;
const MSI: u8 = 0x05;
const MSIX: u8 = 0x11;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PciError {
    #[error("BAR {0} is not a memory range that the firmware has placed")]
    NoBar(u8),
    #[error("no memory to map BAR {0}")]
    OutOfMemory(u8),
    #[error("the device has no such message-signalled interrupt")]
    NoInterrupt,
}

struct Config;

impl ConfigRegionAccess for Config {
    unsafe fn read(&self, address: PciAddress, offset: u16) -> u32 {
        platform().read_config(address, offset)
    }

    unsafe fn write(&self, address: PciAddress, offset: u16, value: u32) {
        // SAFETY: the caller's promise is passed on.
        unsafe { platform().write_config(address, offset, value) }
    }
}

/// An endpoint. Bridges between buses are not listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function {
    pub address: PciAddress,
    pub vendor: u16,
    pub device: u16,
    pub class: u8,
    pub subclass: u8,
    pub interface: u8,
}

/// Every endpoint on a segment's buses. Trying each bus also finds those under a second host bridge.
///
/// A bridge passes on its devices' DMA and interrupts only as a bus master, and firmware may not have made it one.
pub fn scan(segment: u16, buses: RangeInclusive<u8>) -> Vec<Function> {
    let mut found = Vec::new();
    for (bus, slot) in buses.flat_map(|bus| (0..32).map(move |slot| (bus, slot))) {
        for number in 0..8 {
            let address = PciAddress::new(segment, bus, slot, number);
            let header = PciHeader::new(address);
            let (vendor, device) = header.id(Config);
            let present = vendor != 0xffff && vendor != 0;
            if present {
                let (_, class, subclass, interface) = header.revision_and_class(Config);
                let function = Function { address, vendor, device, class, subclass, interface };
                match header.header_type(Config) {
                    HeaderType::Endpoint => found.push(function),
                    HeaderType::PciPciBridge => _ = function.update_command(BUS_MASTER, 0),
                    _ => {}
                }
            }
            if number == 0 && !(present && header.has_multiple_functions(Config)) {
                break;
            }
        }
    }
    found
}

impl Function {
    /// A part of the chipset, such as a host or ISA bridge.
    pub fn is_bridge(&self) -> bool {
        self.class == 0x06
    }

    /// Its address as `lspci` shows it.
    pub fn place(&self) -> alloc::string::String {
        let full = alloc::format!("{}", self.address);
        full.strip_prefix("0000:").unwrap_or(&full).into()
    }

    pub fn read_config(&self, offset: u16) -> u32 {
        platform().read_config(self.address, offset)
    }

    /// # Safety
    /// The write must not make the function reach memory that is not its own.
    pub unsafe fn write_config(&self, offset: u16, value: u32) {
        // SAFETY: the caller's promise is passed on.
        unsafe { platform().write_config(self.address, offset, value) }
    }

    /// Returns the command register as it was.
    fn update_command(&self, set: u32, clear: u32) -> u32 {
        let before = self.read_config(COMMAND) & 0xffff;
        // SAFETY: a function reaches only the memory that its driver names to it.
        unsafe { self.write_config(COMMAND, before & !clear | set) };
        before
    }

    /// Lets the function answer at its BARs and use DMA, and silences its legacy interrupt line.
    pub fn enable(&self) {
        self.update_command(MEMORY_SPACE | BUS_MASTER | INTX_DISABLE, 0);
    }

    /// Takes DMA away from the function.
    pub fn stop_dma(&self) {
        self.update_command(0, BUS_MASTER);
    }

    /// Where a memory BAR is, and its size. The function does not answer meanwhile, so call this before it has work.
    pub fn bar_range(&self, index: u8) -> Result<(PhysAddr, usize), PciError> {
        let header = EndpointHeader::from_header(PciHeader::new(self.address), Config);
        let command = self.update_command(0, MEMORY_SPACE);
        let bar = header.and_then(|header| header.bar(index, Config));
        self.update_command(command, 0);
        match bar {
            Some(Bar::Memory32 { address: address @ 1.., size, .. }) => Ok((PhysAddr(address.into()), size as usize)),
            Some(Bar::Memory64 { address: address @ 1.., size, .. }) => Ok((PhysAddr(address), size as usize)),
            _ => Err(PciError::NoBar(index)),
        }
    }

    pub fn map_bar(&self, index: u8) -> Result<Registers, PciError> {
        let (start, bytes) = self.bar_range(index)?;
        // SAFETY: the range is this function's.
        unsafe { Registers::map(start, bytes) }.ok_or(PciError::OutOfMemory(index))
    }

    /// The ports of an I/O BAR, at which the function then answers. As [`Self::bar_range`], it comes before any work.
    pub fn port_bar(&self, index: u8) -> Option<Region> {
        let offset = FIRST_BAR + 4 * u16::from(index);
        let bar = Some(self.read_config(offset)).filter(|bar| bar & 1 != 0 && (4..0x1_0000).contains(bar))?;
        self.update_command(0, IO_SPACE);
        // SAFETY: the function does not answer while its BAR is sized, and afterwards the ports are its own.
        unsafe {
            self.write_config(offset, u32::MAX);
            let bytes = (self.read_config(offset) as u16 & !3).wrapping_neg();
            self.write_config(offset, bar);
            self.update_command(IO_SPACE, 0);
            Some(Region::ports(bar as u16 & !3, bytes))
        }
    }

    /// The id and the offset of each capability.
    pub fn capabilities(&self) -> impl Iterator<Item = (u8, u16)> {
        let listed = self.read_config(COMMAND) & HAS_CAPABILITIES != 0;
        let mut next = if listed { self.read_config(CAPABILITIES_POINTER) & 0xfc } else { 0 };
        (0..CAPABILITIES_MAX).map_while(move |_| {
            let offset = (next != 0).then_some(next as u16)?;
            let header = self.read_config(offset);
            next = header >> 8 & 0xfc;
            Some((header as u8, offset))
        })
    }

    fn capability(&self, id: u8) -> Result<u16, PciError> {
        self.capabilities().find(|found| found.0 == id).map(|found| found.1).ok_or(PciError::NoInterrupt)
    }

    /// Turns MSI-X on and makes one table entry wake the first core (PCI 3.0, 6.8.2). Call after [`Self::enable`].
    pub fn wake_on_msix(&self, entry: u16) -> Result<(), PciError> {
        self.wake_core_on_msix(entry, 0)
    }

    pub fn wake_core_on_msix(&self, entry: u16, core: usize) -> Result<(), PciError> {
        const ENABLE: u32 = 1 << 31;
        const FUNCTION_MASK: u32 = 1 << 30;
        const MASKED: u32 = 1;
        let capability = self.capability(MSIX)?;
        let (control, table) = (self.read_config(capability), self.read_config(capability + 4));
        let offset = (table & !7) as usize + usize::from(entry) * 16;
        let slot = self.map_bar(table as u8 & 7)?.part(offset, 16);
        let slot = slot.filter(|_| u32::from(entry) <= control >> 16 & 0x7ff).ok_or(PciError::NoInterrupt)?;
        let message = platform().wake_message(core);
        // SAFETY: each entry is masked or holds the platform's own message.
        unsafe { self.write_config(capability, control & !FUNCTION_MASK | ENABLE) };
        slot.write(0, message.address as u32);
        slot.write(4, (message.address >> 32) as u32);
        slot.write(8, message.data);
        slot.write(12, slot.read::<u32>(12) & !MASKED | if Channel::Interrupts.is_lossy() { MASKED } else { 0 });
        Ok(())
    }

    /// For a function without MSI-X: makes its one MSI vector wake the first core (PCI 3.0, 6.8.1).
    pub fn wake_on_msi(&self) -> Result<(), PciError> {
        const ENABLE: u32 = 1 << 16;
        const VECTORS_ENABLED: u32 = 7 << 20;
        const WIDE: u32 = 1 << 23;
        let capability = self.capability(MSI)?;
        let (control, message) = (self.read_config(capability), platform().wake_message(0));
        let enable = if Channel::Interrupts.is_lossy() { 0 } else { ENABLE };
        // SAFETY: the message is the platform's own.
        unsafe {
            self.write_config(capability + 4, message.address as u32);
            if control & WIDE != 0 {
                self.write_config(capability + 8, (message.address >> 32) as u32);
            }
            self.write_config(capability + if control & WIDE != 0 { 12 } else { 8 }, message.data);
            self.write_config(capability, control & !(VECTORS_ENABLED | ENABLE) | enable);
        }
        Ok(())
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match (self.class, self.subclass) {
            (0x01, 0x08) => "NVMe controller",
            (0x01, 0x06) => "SATA controller",
            (0x01, _) => "storage controller",
            (0x02, _) => "network controller",
            (0x03, _) => "display controller",
            (0x0c, 0x03) => "USB controller",
            _ => "device",
        };
        write!(f, "{} {:04x}:{:04x} {kind}", self.address, self.vendor, self.device)
    }
}
