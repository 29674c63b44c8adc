//! A receive ring and a transmit ring. A descriptor is an address and a second word, which differs among the models.

use super::{ICR, ICR_RECEIVED, IMS, STATUS};
use crate::arena::Arena;
use crate::dma::Dma;
use crate::doorbell::Doorbell;
use crate::loss::Channel;
use crate::mmio::Registers;
use crate::start::StartError;
use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::{Ordering, fence};
use pavo_net::nic::{Frame, Offload, Receiver, Transmitter};

pub const MTU_MAX_BYTES: usize = 9000;
pub const FRAME_MAX_BYTES: usize = 14 + MTU_MAX_BYTES;
const RING_DESCRIPTORS: usize = 512;
const DESCRIPTOR_BYTES: usize = 16;
/// What RCTL.BSIZE means when it is 0.
pub const RECEIVE_BUFFER_BYTES: usize = 2048;
/// Writing the tail is costly, so buffers go back this many at a time.
const REFILL_MIN_BUFFERS: usize = 32;
const TRANSMIT_ARENA_BYTES: usize = 256 << 10;

// Offsets from a ring's first register: RDBAL or TDBAL, and so on.
const BAL: usize = 0x00;
const BAH: usize = 0x04;
const LEN: usize = 0x08;
const HEAD: usize = 0x10;
const TAIL: usize = 0x18;

// Bits of a received descriptor's status.
const RX_DD: u64 = 1;
const RX_EOP: u64 = 1 << 1;
const RX_L4CS: u64 = 1 << 5;
// Bits of a transmit descriptor's second word.
const TX_EOP: u64 = 1 << 24;
const TX_IFCS: u64 = 1 << 25;
const TX_RS: u64 = 1 << 27;
const TX_DD: u64 = 1 << 32;

/// Where a model has things in a descriptor's second word.
#[derive(Clone, Copy)]
pub struct Format {
    pub status_shift: u32,
    pub length_shift: u32,
    pub frame_errors: u64,
    pub checksum_doubts: u64,
    /// The model's own bits for sending a frame of so many bytes.
    pub sending: fn(u64) -> u64,
}

/// Descriptors are named by a count that never wraps.
struct Ring {
    registers: Registers,
    tail: Doorbell<u32>,
    descriptors: Dma,
    /// The bit with which the device gives a descriptor back.
    done: u64,
}

impl Ring {
    fn new(registers: Registers, first_register: usize, channel: Channel, done: u64) -> Result<Self, StartError> {
        let bytes = RING_DESCRIPTORS * DESCRIPTOR_BYTES;
        let descriptors = Dma::new(bytes)?;
        let base = descriptors.physical(0).0;
        for (offset, value) in [(BAL, base), (BAH, base >> 32), (LEN, bytes as u64), (HEAD, 0), (TAIL, 0)] {
            registers.write(first_register + offset, value as u32);
        }
        let tail = registers.part(first_register + TAIL, 4).ok_or(StartError::Unsupported("lacks its registers"))?;
        Ok(Self { registers, tail: Doorbell::new(tail, channel), descriptors, done })
    }

    /// A descriptor's second word, once the device has finished with it.
    fn finished(&self, count: usize) -> Option<u64> {
        let place = self.descriptors.at::<u64>(count % RING_DESCRIPTORS * DESCRIPTOR_BYTES + 8);
        // SAFETY: the place is inside the ring, and aligned.
        let word = unsafe { place.read_volatile() };
        fence(Ordering::Acquire);
        (word & self.done != 0).then_some(word)
    }

    fn set(&mut self, count: usize, words: [u64; 2]) {
        // SAFETY: the place is inside the ring, aligned, and not between the device's head and tail.
        unsafe { self.descriptors.at(count % RING_DESCRIPTORS * DESCRIPTOR_BYTES).write_volatile(words) }
    }

    fn set_tail(&mut self, count: usize) {
        fence(Ordering::Release);
        self.tail.ring((count % RING_DESCRIPTORS) as u32);
    }
}

pub struct ReceiveRing {
    ring: Ring,
    format: Format,
    buffers: Dma,
    taken: usize,
    returned: usize,
    /// A frame of several buffers, as far as it has come.
    gathered: Vec<u8>,
    is_gathering: bool,
}

impl ReceiveRing {
    pub fn new(registers: Registers, first_register: usize, format: Format) -> Result<Self, StartError> {
        let ring = Ring::new(registers, first_register, Channel::NetRx, RX_DD << format.status_shift)?;
        let (buffers, gathered) =
            (Dma::new(RING_DESCRIPTORS * RECEIVE_BUFFER_BYTES)?, Vec::with_capacity(FRAME_MAX_BYTES));
        Ok(Self { ring, format, buffers, taken: 0, returned: 0, gathered, is_gathering: false })
    }

    /// Call once, when the device receives.
    pub fn give_all(&mut self) {
        (0..RING_DESCRIPTORS).for_each(|count| self.prepare(count));
        self.ring.set_tail(RING_DESCRIPTORS - 1);
    }

    fn prepare(&mut self, count: usize) {
        self.ring.set(count, [self.buffers.physical(count % RING_DESCRIPTORS * RECEIVE_BUFFER_BYTES).0, 0]);
    }
}

impl Receiver for ReceiveRing {
    /// A part of a frame, or a broken one, comes out empty.
    fn receive(&mut self) -> Option<Frame<'_>> {
        let (word, Format { status_shift, length_shift, frame_errors, checksum_doubts, .. }) =
            (self.ring.finished(self.taken)?, self.format);
        let start = self.buffers.at::<u8>(self.taken % RING_DESCRIPTORS * RECEIVE_BUFFER_BYTES);
        self.prepare(self.taken);
        self.taken += 1;
        let (status, length) =
            (word >> status_shift, usize::from((word >> length_shift) as u16).min(RECEIVE_BUFFER_BYTES));
        // SAFETY: the bytes are inside one buffer, which the device gets back only in `refill`.
        let mut bytes = unsafe { core::slice::from_raw_parts(start.as_ptr(), length) };
        let was_gathering = core::mem::replace(&mut self.is_gathering, status & RX_EOP == 0);
        if was_gathering || self.is_gathering {
            self.gathered.truncate(if was_gathering { FRAME_MAX_BYTES } else { 0 });
            // A frame that is too long is then shorter than its IP header says.
            self.gathered.extend_from_slice(&bytes[..length.min(FRAME_MAX_BYTES - self.gathered.len())]);
            bytes = &self.gathered;
        }
        let bytes = if self.is_gathering || word & frame_errors != 0 { &[] } else { bytes };
        Some(Frame { bytes, verified: status & RX_L4CS != 0 && word & checksum_doubts == 0 })
    }

    fn refill(&mut self) {
        if self.taken - self.returned >= REFILL_MIN_BUFFERS {
            self.returned = self.taken;
            self.ring.set_tail(self.taken + RING_DESCRIPTORS - 1);
        }
    }

    fn remind(&mut self) {
        self.ring.tail.repeat();
    }

    fn arm(&mut self) -> bool {
        if self.ring.finished(self.taken).is_some() {
            return false;
        }
        self.ring.registers.write(ICR, u32::MAX);
        self.ring.registers.write(IMS, ICR_RECEIVED);
        // The read waits for the writes, so a frame that the ring does not show yet will raise the interrupt.
        self.ring.registers.read::<u32>(STATUS);
        self.ring.finished(self.taken).is_none()
    }

    /// The cause stays set until `arm` clears it, and while it does the device sends no further message.
    fn disarm(&mut self) {}
}

pub struct TransmitRing {
    ring: Ring,
    format: Format,
    arena: Arena,
    arena_positions: Vec<usize>,
    next: usize,
    oldest: usize,
    building_bytes: usize,
}

impl TransmitRing {
    pub fn new(registers: Registers, first_register: usize, format: Format) -> Result<Self, StartError> {
        let (ring, arena) = (
            Ring::new(registers, first_register, Channel::NetTx, TX_DD)?,
            Arena::new(TRANSMIT_ARENA_BYTES, FRAME_MAX_BYTES)?,
        );
        Ok(Self {
            ring,
            format,
            arena,
            arena_positions: vec![0; RING_DESCRIPTORS],
            next: 0,
            oldest: 0,
            building_bytes: 0,
        })
    }

    #[inline]
    fn collect(&mut self) {
        while self.oldest != self.next && self.ring.finished(self.oldest).is_some() {
            self.arena.release(self.arena_positions[self.oldest % RING_DESCRIPTORS]);
            self.oldest += 1;
        }
    }
}

impl Transmitter for TransmitRing {
    fn has_room(&mut self) -> bool {
        self.collect();
        // A tail that met the head would mean an empty ring.
        self.next - self.oldest < RING_DESCRIPTORS - 1 && self.arena.has_room()
    }

    fn buffer(&mut self, bytes: usize) -> &mut [u8] {
        self.building_bytes = bytes;
        self.arena.next(bytes)
    }

    fn send(&mut self, _: Option<Offload>) {
        let (address, position) = self.arena.place(self.building_bytes);
        self.arena_positions[self.next % RING_DESCRIPTORS] = position;
        let bytes = self.building_bytes as u64;
        self.ring.set(self.next, [address.0, bytes | (self.format.sending)(bytes) | TX_EOP | TX_IFCS | TX_RS]);
        self.next += 1;
    }

    fn flush(&mut self) -> bool {
        self.ring.set_tail(self.next);
        true
    }

    fn remind(&mut self) {
        self.collect();
        if self.oldest != self.next {
            self.ring.tail.repeat();
        }
    }
}
