//! What the image needs of a storage device, beyond what the page cache does.

use crate::platform::{PAGE_BYTES, PhysAddr};
pub use crate::start::StartError;
use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::task::Poll;
use core::time::Duration;
use pavo_api::{DeviceError, runtime};
use pavo_cache::{Command, Completion, Device, DeviceInfo, Frame, QueueFull, Tag};

/// How often a queue with commands in flight repeats its doorbells and looks for commands to retry.
pub const TICK: Duration = Duration::from_millis(10);

/// How often a command is submitted again after a transient error. An I/O command first waits 1, 2, 4 and 8 ticks.
pub const RETRIES_MAX: u8 = 4;

pub const DEALLOCATE_MAX_PAGES: u64 = 1 << 18;

/// A device with one or more namespaces or units, of which the selected one is the [`Device`].
pub trait Disk: Device {
    fn namespaces(&mut self) -> Result<Vec<u32>, StartError>;

    /// Call with no command in flight.
    fn select(&mut self, namespace: u32) -> Result<(), StartError>;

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

/// The log2 of the blocks in a page, if Pavo can use blocks of this format.
pub(crate) fn block_shift(data: u64, metadata: u16) -> Result<u32, StartError> {
    let usable = matches!(data, 512 | 1024 | 2048 | 4096) && metadata == 0;
    usable.then(|| (PAGE_BYTES as u64 / data).ilog2()).ok_or(StartError::BlockFormat { data, metadata })
}

/// A serial number as `volume=` and `format=` take it.
pub(crate) fn printable(serial: &[u8]) -> String {
    let characters = serial.iter().map(|&byte| if byte.is_ascii_graphic() { char::from(byte) } else { ' ' });
    characters.collect::<String>().trim().replace(' ', "_")
}

/// A namespace is called by its controller's serial number, and its own number unless that is 1.
pub fn namespace_name(serial: &[u8], namespace: u32) -> String {
    if namespace == 1 { printable(serial) } else { format!("{}/{namespace}", printable(serial)) }
}

/// Holds the core, so it is only for the boot and the shutdown.
pub fn spin_until<T>(timeout: Duration, mut poll: impl FnMut() -> Poll<T>) -> Result<T, DeviceError> {
    let deadline = runtime().now() + timeout;
    loop {
        let late = runtime().now() > deadline;
        if let Poll::Ready(value) = poll() {
            return Ok(value);
        } else if late {
            return Err(DeviceError::Timeout);
        }
        core::hint::spin_loop();
    }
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
