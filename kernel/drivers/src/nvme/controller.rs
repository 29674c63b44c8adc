//! What Pavo asks of an NVMe driver: the built-in one, or SPDK's.

use crate::pci::Function;
use crate::platform::PAGE_BYTES;
use core::task::Poll;
use core::time::Duration;
use pavo_api::DeviceError;

/// How long an admin command may take.
pub const ADMIN_TIMEOUT: Duration = Duration::from_secs(10);

/// A submission queue entry (NVMe 1.4, 4.2).
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Entry {
    pub opcode: u8,
    pub flags: u8,
    pub id: u16,
    pub namespace: u32,
    pub unused: [u64; 2],
    pub prp: [u64; 2],
    /// Command dwords 10 to 15.
    pub dwords: [u32; 6],
}

/// What Identify returns (5.15.1).
#[derive(Clone, Copy)]
pub enum Identify {
    Namespace = 0,
    Controller = 1,
    ActiveNamespaces = 2,
}

/// The result for a completion's status code type and status code (4.6.1).
#[inline]
pub fn result_of(status: u16) -> Result<(), DeviceError> {
    if status == 0 { Ok(()) } else { Err(DeviceError::Status(status)) }
}

/// A submission queue and its completion queue. No method switches fibers.
pub trait IoQueue: Send + 'static {
    /// How many commands may be in flight.
    fn capacity(&self) -> u16;

    /// Queues a command, which the device need not see before [`Self::ring`].
    fn push(&mut self, entry: &Entry);

    fn ring(&mut self);

    /// A completed command's id and result. Callers go on until it gives `None`.
    fn pop(&mut self) -> Option<(u16, Result<(), DeviceError>)>;
}

/// A started controller. No method switches fibers, and none is called while one of its queues is in use.
pub trait Controller: Send + 'static {
    const DRIVER: &'static str;
    /// It has one for each core, or as many as it can give. Queue `n` wakes core `n`.
    type Queue: IoQueue;

    fn function(&self) -> Function;

    /// How long stopping or restarting may take.
    fn ready_timeout(&self) -> Duration;

    fn identify(&mut self, what: Identify, namespace: u32) -> Result<&[u8; PAGE_BYTES], DeviceError>;

    /// Whether the controller reports a fatal error, or is no longer there.
    fn has_failed(&self) -> bool;

    /// Begins a reset. The commands in flight will not complete.
    fn stop(&mut self);

    /// Whether the controller can no longer reach those commands' memory.
    fn has_stopped(&mut self) -> bool;

    /// Call once it has stopped.
    fn restart(&mut self);

    /// Once it is ready, the queues are empty and work again.
    fn poll_restart<'a>(&mut self, queues: impl Iterator<Item = &'a mut Self::Queue>) -> Poll<Result<(), DeviceError>>;

    /// Prepares the device to lose power. No command may follow.
    fn shut_down(&mut self) -> Result<(), DeviceError>;
}
