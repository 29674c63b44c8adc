//! A queue pair's two doorbells (NVMe 1.4, 3.1.24 and 3.1.25).
//!
//! A controller may take a doorbell that repeats its last value for an error, and stop the queue (5.2.1, Invalid
//! Doorbell Write Value). QEMU's does not, so only its doorbells are repeated. With any other, a lost doorbell is made
//! good by the next one, or else by the reset that follows a timeout.

use crate::disk::TICK;
use crate::doorbell::Doorbell;
use crate::loss::Channel;
use crate::mmio::Registers;
use crate::pci::Function;
use pavo_api::{Instant, runtime};

/// Where the doorbells start among a controller's registers.
pub const DOORBELLS: usize = 0x1000;

/// QEMU's controller has the second id under `use-intel-id=on`.
pub fn is_qemus(function: &Function) -> bool {
    matches!((function.vendor, function.device), (0x1b36, _) | (0x8086, 0x5845))
}

/// The bytes from one doorbell to the next: CAP.DSTRD (3.1.1).
pub fn stride(registers: Registers) -> usize {
    4 << (registers.read::<u32>(4) & 15)
}

pub struct Doorbells {
    tail: Doorbell<u32>,
    head: Doorbell<u32>,
    may_repeat: bool,
    next_reminder: Instant,
}

impl Doorbells {
    /// `None` unless the controller's registers reach as far as those of queue `id`.
    pub fn new(function: &Function, registers: Registers, id: usize) -> Option<Self> {
        let (stride, channel) = (stride(registers), if id == 0 { Channel::NvmeAdmin } else { Channel::NvmeIo });
        let doorbell = |index: usize| Some(Doorbell::new(registers.part(DOORBELLS + index * stride, 4)?, channel));
        let (tail, head) = (doorbell(2 * id)?, doorbell(2 * id + 1)?);
        Some(Self { tail, head, may_repeat: is_qemus(function), next_reminder: Instant(0) })
    }

    #[inline]
    pub fn set_submission_tail(&mut self, tail: u32) {
        self.tail.ring(tail);
    }

    #[inline]
    pub fn set_completion_head(&mut self, head: u32) {
        self.head.ring(head);
    }

    /// Repeats both: the controller may have missed commands, or the room for their completions.
    pub fn remind(&mut self) {
        if self.may_repeat {
            self.head.repeat();
            self.tail.repeat();
        }
    }

    /// For a caller that has no tick of its own.
    pub fn remind_each_tick(&mut self) {
        let now = runtime().now();
        if now >= self.next_reminder {
            self.next_reminder = now + TICK;
            self.remind();
        }
    }

    /// Call when the controller has been reset.
    pub fn forget(&mut self) {
        self.tail.forget();
        self.head.forget();
    }
}
