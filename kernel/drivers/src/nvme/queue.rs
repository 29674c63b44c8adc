//! A submission queue and its completion queue (NVMe 1.4, 4.1).

use super::controller::{Entry, IoQueue, result_of};
use crate::dma::Dma;
use crate::mmio::Registers;
use core::sync::atomic::{Ordering, fence};
use pavo_api::DeviceError;
use pavo_api::runtime::OutOfMemory;

const DOORBELLS: usize = 0x1000;
const COMPLETION_BYTES: usize = 16;

pub struct Queue {
    pub submissions: Dma,
    pub completions: Dma,
    pub entries: u16,
    registers: Registers,
    doorbell: usize,
    doorbell_stride: usize,
    tail: u16,
    head: u16,
    phase: bool,
    /// Completions taken since the controller was last told.
    unacknowledged: u16,
    /// How many may go unacknowledged.
    pub slack: u16,
}

impl Queue {
    pub fn new(registers: Registers, id: usize, doorbell_stride: usize, entries: u16) -> Result<Self, OutOfMemory> {
        Ok(Self {
            submissions: Dma::new(usize::from(entries) * size_of::<Entry>())?,
            completions: Dma::new(usize::from(entries) * COMPLETION_BYTES)?,
            entries,
            registers,
            doorbell: DOORBELLS + 2 * id * doorbell_stride,
            doorbell_stride,
            tail: 0,
            head: 0,
            phase: true,
            unacknowledged: 0,
            slack: 0,
        })
    }

    /// Call while the controller is disabled.
    pub fn clear(&mut self) {
        // SAFETY: the range is the queue's own, and the controller is not using it.
        unsafe { self.completions.at::<u8>(0).write_bytes(0, self.completions.size()) };
        (self.tail, self.head, self.phase, self.unacknowledged) = (0, 0, true, 0);
    }

    /// Whether the controller's registers reach as far as this queue's doorbells.
    pub fn has_doorbells(registers: Registers, id: usize, doorbell_stride: usize) -> bool {
        registers.part(DOORBELLS, 2 * (id + 1) * doorbell_stride).is_some()
    }

    /// What the command that completed last returned in its first word.
    pub fn last_result(&self) -> u32 {
        let last = self.head.checked_sub(1).unwrap_or(self.entries - 1);
        // SAFETY: the place is in the queue.
        unsafe { self.completions.at::<u32>(usize::from(last) * COMPLETION_BYTES).read_volatile() }
    }

    #[inline]
    pub fn acknowledge(&mut self) {
        self.registers.write(self.doorbell + self.doorbell_stride, u32::from(self.head));
        self.unacknowledged = 0;
    }
}

impl IoQueue for Queue {
    #[inline]
    fn capacity(&self) -> u16 {
        self.entries - 1
    }

    #[inline]
    fn push(&mut self, entry: &Entry) {
        // SAFETY: the controller does not read past the tail that it was told.
        unsafe { self.submissions.at::<Entry>(usize::from(self.tail) * size_of::<Entry>()).write(*entry) };
        self.tail = if self.tail + 1 == self.entries { 0 } else { self.tail + 1 };
    }

    #[inline]
    fn ring(&mut self) {
        fence(Ordering::Release);
        self.registers.write(self.doorbell, u32::from(self.tail));
    }

    /// A completed command's id and result (4.6).
    #[inline]
    fn pop(&mut self) -> Option<(u16, Result<(), DeviceError>)> {
        let place = self.completions.at::<u32>(usize::from(self.head) * COMPLETION_BYTES + 12);
        // SAFETY: the place is in the queue, and the controller writes this word last.
        let word = unsafe { place.read_volatile() };
        if (word >> 16 & 1 != 0) != self.phase {
            if self.unacknowledged > self.slack {
                self.acknowledge();
            }
            return None;
        }
        fence(Ordering::Acquire);
        self.head += 1;
        if self.head == self.entries {
            (self.head, self.phase) = (0, !self.phase);
        }
        self.unacknowledged += 1;
        Some((word as u16, result_of((word >> 17 & 0x7ff) as u16)))
    }
}
