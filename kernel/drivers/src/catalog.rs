//! Which driver a PCI function has.

use crate::disk::Disk;
use crate::pci::Function;
use crate::start::StartError;
use crate::{intel, virtio};
use alloc::boxed::Box;
use pavo_net::Nic;

const INTEL: u16 = 0x8086;
const VIRTIO: u16 = 0x1af4;

/// Each may sleep. One that fails has taken DMA away from its function again.
#[derive(Clone, Copy)]
pub enum Driver {
    Card(&'static str, fn(&Function) -> Result<Nic, StartError>),
    Disk(fn(&Function) -> Result<Box<dyn Disk>, StartError>),
    /// The image chooses between two.
    Nvme,
}

pub fn driver_of(function: &Function) -> Option<Driver> {
    Some(match (function.vendor, function.device) {
        (VIRTIO, 0x1000 | 0x1041) => Driver::Card("virtio", virtio::start_net),
        (VIRTIO, 0x1001 | 0x1042) => Driver::Disk(virtio::start_block),
        (VIRTIO, 0x1004 | 0x1048) => Driver::Disk(virtio::start_scsi),
        (INTEL, 0x10d3 | 0x10f6) => Driver::Card("e1000e", intel::start_e1000e),
        // The 82576, 82580, I350, I210 and I211, for copper.
        (INTEL, 0x10c9 | 0x10e8 | 0x1526 | 0x150e | 0x1521 | 0x1533 | 0x157b | 0x1539) => {
            Driver::Card("igb", intel::start_igb)
        }
        _ if (function.class, function.subclass, function.interface) == (1, 8, 2) => Driver::Nvme,
        _ => return None,
    })
}

/// Whether it is a card or holds a disk, and has no driver.
pub fn is_missed(function: &Function) -> bool {
    driver_of(function).is_none()
        && match (function.class, function.subclass, function.interface) {
            // Nearly every chipset has such a controller.
            (1, 6, 1) => has_sata_device(function).unwrap_or(true),
            (class, ..) => matches!(class, 1 | 2),
        }
}

/// By each implemented port's PxSSTS (AHCI 1.3.1, 3.3.10).
fn has_sata_device(function: &Function) -> Option<bool> {
    const PORTS_IMPLEMENTED: usize = 0x0c;
    let registers = function.map_bar(5).ok()?;
    let ports: u32 = registers.part(PORTS_IMPLEMENTED, 4)?.read(0);
    let status = |port: usize| registers.part(0x128 + 0x80 * port, 4).map_or(0, |it| it.read::<u32>(0));
    Some((0..32).any(|port| ports >> port & 1 != 0 && status(port) & 15 != 0))
}
