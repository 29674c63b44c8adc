//! Intel's 82574 Gigabit Ethernet controller, with legacy descriptors. Names and sections are its datasheet's.
//!
//! ```text
//! receive (7.1.3)     address: u64, length: u16, checksum: u16, status: u8, errors: u8, vlan: u16
//! transmit (7.2.10)   address: u64, length: u16, cso: u8, cmd: u8, status: u8, css: u8, vlan: u16
//! ```

use super::arena::Arena;
use super::{NicError, await_device};
use crate::dma::Dma;
use crate::doorbell::Doorbell;
use crate::loss::Channel;
use crate::mmio::Registers;
use crate::pci::Function;
use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::{Ordering, fence};
use core::time::Duration;
use pavo_net::limits::FRAME_MAX_BYTES;
use pavo_net::nic::{Frame, Nic, Offload, Offloads, QueuePair, Receiver, Transmitter};

const RING_DESCRIPTORS: usize = 512;
const DESCRIPTOR_BYTES: usize = 16;
/// What RCTL.BSIZE means when it is 0.
const RECEIVE_BUFFER_BYTES: usize = 2048;
/// Writing the tail is costly, so buffers go back this many at a time.
const REFILL_MIN_BUFFERS: usize = 32;
const TRANSMIT_ARENA_BYTES: usize = 256 << 10;
/// How long the device needs after a reset before it may be touched.
const RESET_SETTLE_MS: u64 = 10;

// Registers (10.2)
const CTRL: usize = 0x0000;
const STATUS: usize = 0x0008;
const CTRL_EXT: usize = 0x0018;
const MDIC: usize = 0x0020;
const ICR: usize = 0x00c0;
const IMS: usize = 0x00d0;
const IMC: usize = 0x00d8;
const RCTL: usize = 0x0100;
const TCTL: usize = 0x0400;
const TIPG: usize = 0x0410;
const RECEIVE_RING: usize = 0x2800;
const TRANSMIT_RING: usize = 0x3800;
const TXDCTL: usize = 0x3828;
const RXCSUM: usize = 0x5000;
const RFCTL: usize = 0x5008;
const MTA: usize = 0x5200;
const MTA_WORDS: usize = 128;
const RAL: usize = 0x5400;
const RAH: usize = 0x5404;
const GCR: usize = 0x5b00;
const REGISTERS_BYTES: usize = 0x6000;

// Offsets from a ring's first register: RDBAL or TDBAL, and so on.
const BAL: usize = 0x00;
const BAH: usize = 0x04;
const LEN: usize = 0x08;
const HEAD: usize = 0x10;
const TAIL: usize = 0x18;

const CTRL_GIO_MASTER_DISABLE: u32 = 1 << 2;
const CTRL_SLU: u32 = 1 << 6;
const CTRL_FRCSPD: u32 = 1 << 11;
const CTRL_FRCDPLX: u32 = 1 << 12;
const CTRL_RST: u32 = 1 << 26;
const STATUS_GIO_MASTER_ENABLE: u32 = 1 << 19;
const CTRL_EXT_DRV_LOAD: u32 = 1 << 28;
const MDIC_PHY_CONTROL: u32 = 1 << 21;
const MDIC_WRITE: u32 = 1 << 26;
const MDIC_READY: u32 = 1 << 28;
/// Powered up, with auto-negotiation enabled and restarted.
const PHY_NEGOTIATE: u32 = 0x1340;
const ICR_RXT0: u32 = 1 << 7;
const RCTL_EN: u32 = 1 << 1;
const RCTL_BAM: u32 = 1 << 15;
const RCTL_SECRC: u32 = 1 << 26;
const TCTL_EN: u32 = 1 << 1;
const TCTL_PSP: u32 = 1 << 3;
/// The collision threshold and distance for full duplex (4.6.6).
const TCTL_CT_COLD: u32 = 0x0f << 4 | 0x3f << 12;
const TIPG_COPPER: u32 = 8 | 2 << 10 | 10 << 20;
/// Write back each descriptor as it is finished. Bit 22 must be set.
const TXDCTL_EACH: u32 = 1 << 24 | 1 << 22 | 1 << 16;
const RXCSUM_TUOFLD: u32 = 1 << 9;
const RFCTL_EXSTEN: u32 = 1 << 15;
const RAH_AV: u32 = 1 << 31;
const GCR_REQUIRED: u32 = 1 << 22;

// Bits in a descriptor's second word.
const DD: u64 = 1 << 32;
const RX_EOP: u64 = 1 << 33;
const RX_IXSM: u64 = 1 << 34;
const RX_TCPCS: u64 = 1 << 37;
const RX_TCPE: u64 = 1 << 45;
/// CE, SE, SEQ, CXE and RXE.
const RX_FRAME_ERRORS: u64 = 0x97 << 40;
const TX_EOP: u64 = 1 << 24;
const TX_IFCS: u64 = 1 << 25;
const TX_RS: u64 = 1 << 27;

fn update(registers: Registers, offset: usize, set: u32, clear: u32) {
    registers.write(offset, registers.read::<u32>(offset) & !clear | set);
}

/// Stops whatever the firmware left running, and brings the link up (4.6).
fn reset(registers: Registers) -> Result<(), NicError> {
    registers.write(IMC, u32::MAX);
    registers.write(RCTL, 0_u32);
    registers.write(TCTL, TCTL_PSP);
    update(registers, CTRL, CTRL_GIO_MASTER_DISABLE, 0);
    // The reset goes ahead even if requests stay pending: it is the only cure for that.
    let _ = await_device(|| registers.read::<u32>(STATUS) & STATUS_GIO_MASTER_ENABLE == 0);
    update(registers, CTRL, CTRL_RST, 0);
    pavo_api::runtime().sleep(Duration::from_millis(RESET_SETTLE_MS));
    await_device(|| registers.read::<u32>(CTRL) & CTRL_RST == 0 && registers.read::<u32>(RAH) & RAH_AV != 0)?;
    registers.write(IMC, u32::MAX);
    update(registers, GCR, GCR_REQUIRED, 0);
    update(registers, CTRL_EXT, CTRL_EXT_DRV_LOAD, 0);
    update(registers, CTRL, CTRL_SLU, CTRL_FRCSPD | CTRL_FRCDPLX | CTRL_GIO_MASTER_DISABLE);
    registers.write(MDIC, MDIC_WRITE | MDIC_PHY_CONTROL | PHY_NEGOTIATE);
    await_device(|| registers.read::<u32>(MDIC) & MDIC_READY != 0)
}

pub fn start(function: &Function) -> Result<Nic, NicError> {
    let registers = function.map_bar(0)?.part(0, REGISTERS_BYTES).ok_or(NicError::Lacks("its registers"))?;
    function.enable();
    reset(registers)?;
    function.wake_on_msi()?;
    let address = (u64::from(registers.read::<u32>(RAH)) << 32 | u64::from(registers.read::<u32>(RAL))).to_le_bytes();
    let mac = core::array::from_fn(|byte| address[byte]);
    if mac[0] & 1 != 0 {
        return Err(NicError::Lacks("a MAC address"));
    }
    (0..MTA_WORDS).for_each(|word| registers.write(MTA + 4 * word, 0_u32));

    let buffers = Dma::new(RING_DESCRIPTORS * RECEIVE_BUFFER_BYTES)?;
    let mut receiver = ReceiveRing {
        ring: Ring::new(registers, RECEIVE_RING, Channel::NetRx)?,
        buffers,
        taken: 0,
        returned: 0,
        in_long_frame: false,
    };
    let transmitter = TransmitRing {
        ring: Ring::new(registers, TRANSMIT_RING, Channel::NetTx)?,
        arena: Arena::new(TRANSMIT_ARENA_BYTES, FRAME_MAX_BYTES)?,
        arena_positions: vec![0; RING_DESCRIPTORS],
        next: 0,
        oldest: 0,
        building_bytes: 0,
    };
    (0..RING_DESCRIPTORS).for_each(|count| receiver.prepare(count));
    update(registers, RFCTL, 0, RFCTL_EXSTEN);
    update(registers, RXCSUM, RXCSUM_TUOFLD, 0);
    registers.write(RCTL, RCTL_EN | RCTL_BAM | RCTL_SECRC);
    receiver.ring.set_tail(RING_DESCRIPTORS - 1);
    registers.write(TXDCTL, TXDCTL_EACH);
    registers.write(TIPG, TIPG_COPPER);
    registers.write(TCTL, TCTL_EN | TCTL_PSP | TCTL_CT_COLD);
    let (receiver, transmitter) = (Box::new(receiver), Box::new(transmitter));
    Ok(Nic { name: "e1000e", mac, offloads: Offloads::None, queues: alloc::vec![QueuePair { receiver, transmitter }] })
}

/// Descriptors are named by a count that never wraps.
struct Ring {
    registers: Registers,
    tail: Doorbell<u32>,
    descriptors: Dma,
}

impl Ring {
    fn new(registers: Registers, first_register: usize, channel: Channel) -> Result<Self, NicError> {
        let bytes = RING_DESCRIPTORS * DESCRIPTOR_BYTES;
        let descriptors = Dma::new(bytes)?;
        let base = descriptors.physical(0).0;
        for (offset, value) in [(BAL, base), (BAH, base >> 32), (LEN, bytes as u64), (HEAD, 0), (TAIL, 0)] {
            registers.write(first_register + offset, value as u32);
        }
        let tail = registers.part(first_register + TAIL, 4).ok_or(NicError::Lacks("its registers"))?;
        Ok(Self { registers, tail: Doorbell::new(tail, channel), descriptors })
    }

    /// A descriptor's second word, once the device has finished with it.
    fn finished(&self, count: usize) -> Option<u64> {
        let place = self.descriptors.at::<u64>(count % RING_DESCRIPTORS * DESCRIPTOR_BYTES + 8);
        // SAFETY: the place is inside the ring, and aligned.
        let word = unsafe { place.read_volatile() };
        fence(Ordering::Acquire);
        (word & DD != 0).then_some(word)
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

struct ReceiveRing {
    ring: Ring,
    buffers: Dma,
    taken: usize,
    returned: usize,
    /// The last buffer did not end its frame, which is then too long to be of use.
    in_long_frame: bool,
}

impl ReceiveRing {
    fn prepare(&mut self, count: usize) {
        self.ring.set(count, [self.buffers.physical(count % RING_DESCRIPTORS * RECEIVE_BUFFER_BYTES).0, 0]);
    }
}

impl Receiver for ReceiveRing {
    fn receive(&mut self) -> Option<Frame<'_>> {
        let word = self.ring.finished(self.taken)?;
        let start = self.buffers.at::<u8>(self.taken % RING_DESCRIPTORS * RECEIVE_BUFFER_BYTES);
        self.prepare(self.taken);
        self.taken += 1;
        let continued = core::mem::replace(&mut self.in_long_frame, word & RX_EOP == 0);
        let usable = !continued && word & (RX_EOP | RX_FRAME_ERRORS) == RX_EOP;
        let length = if usable { usize::from(word as u16).min(RECEIVE_BUFFER_BYTES) } else { 0 };
        // SAFETY: the bytes are inside one buffer, which the device gets back only in `refill`.
        let bytes = unsafe { core::slice::from_raw_parts(start.as_ptr(), length) };
        Some(Frame { bytes, verified: word & (RX_IXSM | RX_TCPCS | RX_TCPE) == RX_TCPCS })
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
        self.ring.registers.write(IMS, ICR_RXT0);
        // The read waits for the writes, so a frame that the ring does not show yet will raise the interrupt.
        self.ring.registers.read::<u32>(STATUS);
        self.ring.finished(self.taken).is_none()
    }

    /// The cause stays set until `arm` clears it, and while it does the device sends no further message.
    fn disarm(&mut self) {}
}

struct TransmitRing {
    ring: Ring,
    arena: Arena,
    arena_positions: Vec<usize>,
    next: usize,
    oldest: usize,
    building_bytes: usize,
}

impl TransmitRing {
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
        self.ring.set(self.next, [address.0, self.building_bytes as u64 | TX_EOP | TX_IFCS | TX_RS]);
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
