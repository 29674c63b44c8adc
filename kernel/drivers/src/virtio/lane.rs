//! One of a disk's queues, and the requests in flight on it.
//!
//! A request has a *slot*: a fixed run of descriptors, and room for its header, parameters and response. With indirect
//! descriptors the run is in the slot's own memory, so the queue is as deep as it is long.
//!
//! ```text
//! header | parameters | frames to write | response | frames or parameters to read      as the device sees it
//! ```

use super::queue::{DESC_F_INDIRECT, DESC_F_NEXT, DESC_F_WRITE, DESCRIPTOR_BYTES, Virtqueue, describe};
use crate::disk::frame_address;
use crate::dma::Dma;
use crate::platform::{PAGE_BYTES, PhysAddr};
use alloc::vec;
use alloc::vec::Vec;
use core::ptr::NonNull;
use pavo_api::runtime::OutOfMemory;
use pavo_cache::limits::{TAGS_MAX, TRANSFER_MAX_PAGES};
use pavo_cache::{Frame, Tag};

pub const HEADER_MAX_BYTES: usize = 96;
pub const RESPONSE_MAX_BYTES: usize = 112;
pub const PARAMETERS_BYTES: usize = 64;
const RESPONSE: usize = HEADER_MAX_BYTES;
const PARAMETERS: usize = RESPONSE + RESPONSE_MAX_BYTES;
const TABLE: usize = PARAMETERS + PARAMETERS_BYTES;
/// Without indirect descriptors, depth is worth more than long transfers.
const DIRECT_MAX_PAGES: usize = 6;

#[derive(Clone, Copy)]
pub enum Data<'a> {
    None,
    Read(&'a [Frame]),
    Write(&'a [Frame]),
    /// So many bytes, which [`Lane::parameters`] then has.
    Fetch(usize),
}

/// A request, in the terms of one kind of device.
pub struct Request<'a> {
    /// With any parameters that are sent, which start at `header_bytes`.
    pub header: &'a [u8],
    pub header_bytes: usize,
    pub data: Data<'a>,
    pub response_bytes: usize,
    /// Whether the response comes after the data that is read, or before it.
    pub is_response_last: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Slot {
    /// `None` for the driver's own request.
    pub tag: Option<Tag>,
    pub is_busy: bool,
    pub is_flush: bool,
    pub retries: u8,
    /// Unless this is 0, the device does not have the request, and gets it again after this many ticks.
    pub pause_ticks: u8,
}

pub struct Lane {
    pub queue: Virtqueue,
    pub slots: Vec<Slot>,
    pub transfer_max_pages: usize,
    is_indirect: bool,
    memory: Dma,
    slot_bytes: usize,
    free: Vec<u16>,
}

impl Lane {
    /// `segments` is how many pieces of data the device takes in one request.
    pub fn new(queue: Virtqueue, is_indirect: bool, segments: usize) -> Result<Self, OutOfMemory> {
        let size = usize::from(queue.size);
        // No chain may be longer than the queue, even an indirect one.
        let most = if is_indirect { TRANSFER_MAX_PAGES } else { DIRECT_MAX_PAGES };
        let transfer_max_pages = most.min(segments).min(size.saturating_sub(2)).max(1);
        let run = transfer_max_pages + 2;
        let (slots, table_bytes) = if is_indirect { (size, run * DESCRIPTOR_BYTES) } else { (size / run, 0) };
        let (slots, slot_bytes) = (slots.min(TAGS_MAX), TABLE + table_bytes);
        let (memory, free) = (Dma::new(slots * slot_bytes)?, (0..slots as u16).rev().collect());
        Ok(Self {
            queue,
            slots: vec![Slot::default(); slots],
            transfer_max_pages,
            is_indirect,
            memory,
            slot_bytes,
            free,
        })
    }

    #[inline]
    pub fn in_flight(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    /// The descriptors that each slot has in the queue's own table.
    #[inline]
    fn stride(&self) -> usize {
        if self.is_indirect { 1 } else { self.transfer_max_pages + 2 }
    }

    #[inline]
    fn bytes<const LEN: usize>(&self, slot: usize, offset: usize) -> NonNull<[u8; LEN]> {
        self.memory.at(slot * self.slot_bytes + offset)
    }

    /// Gives the request's slot, or `None` if there is no room. The device sees it once the queue is published.
    #[inline]
    pub fn push(&mut self, request: &Request<'_>) -> Option<usize> {
        let slot = usize::from(self.free.pop()?);
        let start = slot * self.slot_bytes;
        // SAFETY: the slot was free, so the device is not using its memory.
        unsafe {
            self.bytes::<HEADER_MAX_BYTES>(slot, 0).as_mut()[..request.header.len()].copy_from_slice(request.header)
        };
        let first = if self.is_indirect { 0 } else { slot * self.stride() };
        let (table, at) = if self.is_indirect { (&self.memory, start + TABLE) } else { (&self.queue.memory, 0) };
        let (mut next, mut last) = (first, (PhysAddr(0), 0, 0));
        let mut add = |address: PhysAddr, bytes: usize, flags: u16| {
            describe(table, at, next, address, bytes, flags | DESC_F_NEXT);
            (next, last) = (next + 1, (address, bytes, flags));
        };
        let own = |offset: usize| self.memory.physical(start + offset);
        add(own(0), request.header_bytes, 0);
        if let parameters @ 1.. = request.header.len() - request.header_bytes {
            add(own(request.header_bytes), parameters, 0);
        }
        if let Data::Write(frames) = request.data {
            frames.iter().for_each(|&frame| add(frame_address(frame), PAGE_BYTES, 0));
        }
        if !request.is_response_last {
            add(own(RESPONSE), request.response_bytes, DESC_F_WRITE);
        }
        match request.data {
            Data::Read(frames) => frames.iter().for_each(|&frame| add(frame_address(frame), PAGE_BYTES, DESC_F_WRITE)),
            Data::Fetch(bytes) => {
                // SAFETY: as above.
                unsafe { self.bytes(slot, PARAMETERS).write([0; PARAMETERS_BYTES]) };
                add(own(PARAMETERS), bytes, DESC_F_WRITE);
            }
            Data::None | Data::Write(_) => {}
        }
        if request.is_response_last {
            add(own(RESPONSE), request.response_bytes, DESC_F_WRITE);
        }
        describe(table, at, next - 1, last.0, last.1, last.2);
        if self.is_indirect {
            describe(&self.queue.memory, 0, slot, own(TABLE), next * DESCRIPTOR_BYTES, DESC_F_INDIRECT);
        }
        self.slots[slot] = Slot { is_busy: true, ..Slot::default() };
        self.offer(slot);
        Some(slot)
    }

    /// For a busy slot that the device does not have. Its request is as it was left.
    #[inline]
    pub fn offer(&mut self, slot: usize) {
        // SAFETY: the device does not have the slot. A response that it fails to write must not pass for success.
        unsafe { self.bytes(slot, RESPONSE).write([0xff; 16]) };
        self.queue.offer(slot * self.stride());
    }

    /// A slot that the device has finished with. It stays busy until it is released.
    #[inline]
    pub fn take(&mut self) -> Option<usize> {
        loop {
            let head = self.queue.take()?.0;
            let slot = if self.is_indirect { head } else { head / self.stride() };
            if self.slots.get(slot).is_some_and(|it| it.is_busy && it.pause_ticks == 0) {
                return Some(slot);
            }
        }
    }

    #[inline]
    pub fn release(&mut self, slot: usize) {
        self.slots[slot].is_busy = false;
        self.free.push(slot as u16);
    }

    /// For a slot that has been taken.
    #[inline]
    pub fn response(&self, slot: usize) -> &[u8; RESPONSE_MAX_BYTES] {
        // SAFETY: the device has finished with the slot, and gets it again only through a mutable borrow.
        unsafe { self.bytes(slot, RESPONSE).as_ref() }
    }

    pub fn parameters(&self, slot: usize) -> [u8; PARAMETERS_BYTES] {
        // SAFETY: as in `response`.
        unsafe { self.bytes(slot, PARAMETERS).read() }
    }
}
