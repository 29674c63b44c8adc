//! A submission queue and its completion queue (NVMe 1.4, 4.1).

use super::controller::{Entry, IoQueue, Status};
use super::doorbells::Doorbells;
use crate::dma::Dma;
use core::sync::atomic::{Ordering, fence};
use pavo_api::runtime::OutOfMemory;

const COMPLETION_BYTES: usize = 16;

pub struct Queue {
    pub submissions: Dma,
    pub completions: Dma,
    pub entries: u16,
    pub doorbells: Doorbells,
    tail: u16,
    head: u16,
    phase: bool,
    /// Completions taken since the controller was last told.
    unacknowledged: u16,
    /// How many may go unacknowledged.
    pub slack: u16,
}

impl Queue {
    pub fn new(doorbells: Doorbells, entries: u16) -> Result<Self, OutOfMemory> {
        Ok(Self {
            submissions: Dma::new(usize::from(entries) * size_of::<Entry>())?,
            completions: Dma::new(usize::from(entries) * COMPLETION_BYTES)?,
            entries,
            doorbells,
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
        self.doorbells.forget();
    }

    /// What the command that completed last returned in its first word.
    pub fn last_result(&self) -> u32 {
        let last = self.head.checked_sub(1).unwrap_or(self.entries - 1);
        // SAFETY: the place is in the queue.
        unsafe { self.completions.at::<u32>(usize::from(last) * COMPLETION_BYTES).read_volatile() }
    }

    #[inline]
    pub fn acknowledge(&mut self) {
        self.doorbells.set_completion_head(self.head.into());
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
        self.doorbells.set_submission_tail(self.tail.into());
    }

    fn remind(&mut self) {
        self.doorbells.remind();
    }

    /// A completed command's id and status (4.6).
    #[inline(always)]
    fn pop(&mut self) -> Option<(u16, Status)> {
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
        Some((word as u16, Status((word >> 17) as u16)))
    }
}
