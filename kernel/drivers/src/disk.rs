//! What the image needs of a storage device, beyond what the page cache does.

use crate::pci::PciError;
use crate::platform::{PAGE_BYTES, PhysAddr};
use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::task::Poll;
use pavo_api::DeviceError;
use pavo_api::runtime::OutOfMemory;
use pavo_cache::{Command, Completion, Device, DeviceInfo, Frame, QueueFull, Tag};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DiskError {
    #[error(transparent)]
    Pci(#[from] PciError),
    #[error(transparent)]
    Memory(#[from] OutOfMemory),
    #[error(transparent)]
    Device(#[from] DeviceError),
    #[error("the device {0}")]
    Unsupported(&'static str),
    #[error("its blocks have {data} bytes and {metadata} of metadata; Pavo needs 512 to 4096 and none")]
    BlockFormat { data: u64, metadata: u16 },
}

/// A device with one or more namespaces, of which the selected one is the [`Device`].
pub trait Disk: Device {
    fn namespaces(&mut self) -> Result<Vec<u32>, DiskError>;

    /// Call with no command in flight.
    fn select(&mut self, namespace: u32) -> Result<(), DiskError>;

    /// The selected namespace through each of the device's queues, of which this is the first. Queue `n` wakes core `n`.
    fn queues(&self) -> Vec<Box<dyn Disk>>;

    /// Prepares the device to lose power. Later commands fail, on every queue.
    fn shut_down(&mut self);
}

/// A frame's number is its physical address in pages.
#[inline]
pub fn frame_address(frame: Frame) -> PhysAddr {
    PhysAddr(u64::from(frame.0) * PAGE_BYTES as u64)
}

/// What `volume=` and `format=` call a namespace: its controller's serial number, and its own unless that is 1.
pub fn namespace_name(serial: &[u8], namespace: u32) -> String {
    let printable = serial.iter().map(|&byte| if byte.is_ascii_graphic() { char::from(byte) } else { ' ' });
    let serial = printable.collect::<String>().trim().replace(' ', "_");
    if namespace == 1 { serial } else { format!("{serial}/{namespace}") }
}

impl Device for Box<dyn Disk> {
    fn info(&self) -> DeviceInfo {
        (**self).info()
    }

    fn pages(&mut self) -> u64 {
        (**self).pages()
    }

    fn poll_size(&mut self) -> Poll<()> {
        (**self).poll_size()
    }

    #[inline]
    fn submit(&mut self, tag: Tag, command: Command<'_>) -> Result<(), QueueFull> {
        (**self).submit(tag, command)
    }

    #[inline]
    fn ring(&mut self) {
        (**self).ring();
    }

    #[inline]
    fn complete(&mut self) -> Option<Completion> {
        (**self).complete()
    }

    fn resets(&self) -> u64 {
        (**self).resets()
    }
}
