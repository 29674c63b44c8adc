//! A split virtqueue (2.7), laid out as a legacy device needs it. A chain is descriptors that follow each other.
//!
//! ```text
//! descriptors   size × { addr: u64, len: u32, flags: u16, next: u16 }
//! available     flags: u16, idx: u16, size × u16, used_event: u16
//! used          flags: u16, idx: u16, size × { id: u32, len: u32 }, avail_event: u16
//! ```

use crate::dma::Dma;
use crate::doorbell::Doorbell;
use crate::platform::PhysAddr;
use core::sync::atomic::{Ordering, fence};
use pavo_api::runtime::OutOfMemory;

pub const DESC_F_NEXT: u16 = 1;
pub const DESC_F_WRITE: u16 = 2;
pub const DESC_F_INDIRECT: u16 = 4;
const AVAIL_F_NO_INTERRUPT: u16 = 1;
const USED_F_NO_NOTIFY: u16 = 1;
pub const DESCRIPTOR_BYTES: usize = 16;
pub const ALIGN_BYTES: usize = 4096;

/// Fills in a descriptor that the device does not have, in the table that starts at `table`.
#[inline]
pub fn describe(memory: &Dma, table: usize, id: usize, address: PhysAddr, bytes: usize, flags: u16) {
    let words = [address.0, bytes as u64 | u64::from(flags) << 32 | (id as u64 + 1) << 48];
    // SAFETY: the place is inside the memory, and tables are aligned.
    unsafe { memory.at(table + DESCRIPTOR_BYTES * id).write_volatile(words) }
}

pub struct Virtqueue {
    /// It starts with the descriptors.
    pub memory: Dma,
    /// A power of two.
    pub size: u16,
    available: usize,
    used: usize,
    doorbell: Doorbell<u16>,
    number: u16,
    event_idx: bool,
    /// Counts of the buffers offered, of those the device has been shown, and of those taken back.
    offered: u16,
    published: u16,
    taken: u16,
}

impl Virtqueue {
    pub fn new(number: u16, size: u16, doorbell: Doorbell<u16>, event_idx: bool) -> Result<Self, OutOfMemory> {
        let slots = usize::from(size);
        let available = DESCRIPTOR_BYTES * slots;
        let used = (available + 6 + 2 * slots).next_multiple_of(ALIGN_BYTES);
        let memory = Dma::new(used + 6 + 8 * slots)?;
        let mut queue =
            Self { memory, size, available, used, doorbell, number, event_idx, offered: 0, published: 0, taken: 0 };
        queue.disarm();
        Ok(queue)
    }

    /// The descriptor table, the available ring and the used ring.
    pub fn areas(&self) -> [PhysAddr; 3] {
        [0, self.available, self.used].map(|offset| self.memory.physical(offset))
    }

    #[inline]
    fn load<T>(&self, offset: usize) -> T {
        // SAFETY: the place is inside the queue's memory, and the layout aligns it.
        unsafe { self.memory.at::<T>(offset).read_volatile() }
    }

    #[inline]
    fn store<T>(&mut self, offset: usize, value: T) {
        // SAFETY: as in `load`.
        unsafe { self.memory.at::<T>(offset).write_volatile(value) }
    }

    #[inline]
    pub fn slot(&self, count: u16) -> usize {
        usize::from(count & (self.size - 1))
    }

    #[inline]
    pub fn describe(&mut self, id: usize, address: PhysAddr, bytes: usize, flags: u16) {
        describe(&self.memory, 0, id, address, bytes, flags);
    }

    /// The device sees the buffer after the next [`Self::publish`].
    #[inline]
    pub fn offer(&mut self, id: usize) {
        self.store(self.available + 4 + 2 * self.slot(self.offered), id as u16);
        self.offered = self.offered.wrapping_add(1);
    }

    /// Shows the device the offered buffers, and notifies it unless it is looking anyway (2.7.10).
    #[inline]
    pub fn publish(&mut self) {
        let (old, new) = (self.published, self.offered);
        self.published = new;
        fence(Ordering::Release);
        self.store(self.available + 2, new);
        fence(Ordering::SeqCst);
        let wanted = if self.event_idx {
            let event: u16 = self.load(self.used + 4 + 8 * usize::from(self.size));
            new.wrapping_sub(event).wrapping_sub(1) < new.wrapping_sub(old)
        } else {
            self.load::<u16>(self.used) & USED_F_NO_NOTIFY == 0
        };
        if wanted {
            self.notify();
        }
    }

    /// A device that has missed the one notification it asked for never asks again, so this does not ask it.
    #[inline]
    pub fn notify(&mut self) {
        self.doorbell.ring(self.number);
    }

    #[inline]
    fn has_used(&self) -> bool {
        self.load::<u16>(self.used + 2) != self.taken
    }

    /// The next buffer that the device has finished with, and how many bytes it wrote there.
    #[inline]
    pub fn take(&mut self) -> Option<(usize, usize)> {
        if !self.has_used() {
            return None;
        }
        fence(Ordering::Acquire);
        let element = self.used + 4 + 8 * self.slot(self.taken);
        self.taken = self.taken.wrapping_add(1);
        Some((self.slot(self.load::<u32>(element) as u16), self.load::<u32>(element + 4) as usize))
    }

    /// Asks for an interrupt at the next used buffer (2.7.7). Gives `false` if there is one already.
    #[inline]
    pub fn arm(&mut self) -> bool {
        if self.event_idx {
            self.store(self.available + 4 + 2 * usize::from(self.size), self.taken);
        } else {
            self.store(self.available, 0_u16);
        }
        fence(Ordering::SeqCst);
        !self.has_used()
    }

    #[inline]
    pub fn disarm(&mut self) {
        if self.event_idx {
            // An event that has passed comes again only when the index wraps.
            self.store(self.available + 4 + 2 * usize::from(self.size), self.taken.wrapping_sub(1));
        } else {
            self.store(self.available, AVAIL_F_NO_INTERRUPT);
        }
    }
}
