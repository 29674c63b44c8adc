//! What Pavo asks of an NVMe driver: the built-in one, or SPDK's.

use crate::pci::Function;
use crate::platform::PAGE_BYTES;
use core::task::Poll;
use core::time::Duration;
use pavo_api::DeviceError;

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
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Identify {
    Namespace = 0,
    Controller = 1,
    ActiveNamespaces = 2,
}

/// A completion's status field, without the phase tag (4.6.1).
#[derive(Clone, Copy)]
pub struct Status(pub u16);

impl Status {
    /// The status code type and the status code.
    const CODE: u16 = 0x7ff;
    const DO_NOT_RETRY: u16 = 1 << 14;

    #[inline]
    pub fn result(self) -> Result<(), DeviceError> {
        match self.0 & Self::CODE {
            0 => Ok(()),
            code => Err(DeviceError::Status(code)),
        }
    }

    /// Whether the command failed, and may succeed if it is submitted again.
    #[inline]
    pub fn is_transient(self) -> bool {
        self.0 & Self::CODE != 0 && self.0 & Self::DO_NOT_RETRY == 0
    }
}

/// A submission queue and its completion queue. No method switches fibers.
pub trait IoQueue: Send + 'static {
    /// How many commands may be in flight.
    fn capacity(&self) -> u16;

    /// Queues a command, which the device need not see before [`Self::ring`].
    fn push(&mut self, entry: &Entry);

    fn ring(&mut self);

    /// Rings again, in case the controller missed a doorbell.
    fn remind(&mut self);

    /// A completed command's id and status. Callers go on until it gives `None`.
    fn pop(&mut self) -> Option<(u16, Status)>;
}

/// A started controller. No method switches fibers, and only those for Identify are called while one of its
/// queues is in use.
pub trait Controller: Send + 'static {
    const DRIVER: &'static str;
    /// It has one for each core, or as many as it can give. Queue `n` wakes core `n`.
    type Queue: IoQueue;

    fn function(&self) -> Function;

    /// How long stopping or restarting may take.
    fn ready_timeout(&self) -> Duration;

    /// Call with no other Identify in flight.
    fn begin_identify(&mut self, what: Identify, namespace: u32);

    /// Gives its status once it has completed. Until then it repeats the admin queue's doorbells at each tick.
    fn poll_identify(&mut self) -> Poll<Status>;

    /// What the last Identify returned. Panics while one is in flight.
    fn identity(&self) -> &[u8; PAGE_BYTES];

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_error_without_do_not_retry_is_transient() {
        let (write_fault, more, do_not_retry) = (0x280, 0x2000, 0x4000);
        assert!(Status(write_fault).is_transient() && Status(write_fault | more).is_transient());
        assert!(!Status(write_fault | do_not_retry).is_transient() && !Status(0).is_transient());
        assert_eq!(Status(write_fault | more | do_not_retry).result(), Err(DeviceError::Status(write_fault)));
        assert_eq!(Status(more).result(), Ok(()));
    }
}
