//! virtio-net over PCI (Virtio 1.2, 4.1 and 5.1).
//!
//! Each frame follows a `virtio_net_hdr`:
//!
//! ```text
//! flags: u8, gso_type: u8, hdr_len: u16, gso_size: u16, csum_start: u16, csum_offset: u16, num_buffers: u16
//! ```

use super::arena::Arena;
use super::virtqueue::{DESC_F_NEXT, DESC_F_WRITE, Virtqueue};
use super::{NicError, await_device};
use crate::dma::Dma;
use crate::doorbell::Doorbell;
use crate::loss::Channel;
use crate::mmio::Registers;
use crate::pci::Function;
use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use pavo_api::cores;
use pavo_net::limits::{LARGE_FRAME_MAX_BYTES, RECEIVED_MAX_BYTES};
use pavo_net::nic::{Frame, Nic, Offload, Offloads, QueuePair, Receiver, Transmitter};

const QUEUE_MAX_BUFFERS: u16 = 1024;
const RECEIVE_BUFFER_BYTES: usize = 2048;
const TRANSMIT_ARENA_BYTES: usize = 256 << 10;
const HEADER_BYTES: usize = 12;
const MERGED_MAX_BYTES: usize = HEADER_BYTES + RECEIVED_MAX_BYTES;

const PCI_CAP_VENDOR: u8 = 9;
const CAP_COMMON_CFG: u8 = 1;
const CAP_NOTIFY_CFG: u8 = 2;
const CAP_DEVICE_CFG: u8 = 4;

// virtio_pci_common_cfg (4.1.4.3)
const DEVICE_FEATURE_SELECT: usize = 0;
const DEVICE_FEATURE: usize = 4;
const DRIVER_FEATURE_SELECT: usize = 8;
const DRIVER_FEATURE: usize = 12;
const DEVICE_STATUS: usize = 20;
const QUEUE_SELECT: usize = 22;
const QUEUE_SIZE: usize = 24;
const QUEUE_MSIX_VECTOR: usize = 26;
const QUEUE_ENABLE: usize = 28;
const QUEUE_NOTIFY_OFF: usize = 30;
const QUEUE_DESC: usize = 32;
const COMMON_CFG_BYTES: usize = 56;
const NO_VECTOR: u16 = 0xffff;

const ACKNOWLEDGE: u8 = 1;
const DRIVER: u8 = 2;
const DRIVER_OK: u8 = 4;
const FEATURES_OK: u8 = 8;

const F_CSUM: u64 = 1 << 0;
const F_GUEST_CSUM: u64 = 1 << 1;
const F_MAC: u64 = 1 << 5;
const F_GUEST_TSO4: u64 = 1 << 7;
const F_HOST_TSO4: u64 = 1 << 11;
const F_MRG_RXBUF: u64 = 1 << 15;
const F_CTRL_VQ: u64 = 1 << 17;
const F_MQ: u64 = 1 << 22;
const F_EVENT_IDX: u64 = 1 << 29;
const F_VERSION_1: u64 = 1 << 32;
const F_ACCESS_PLATFORM: u64 = 1 << 33;

// virtio_net_config (5.1.4) and the control queue (5.1.6.5)
const MAX_VIRTQUEUE_PAIRS: usize = 8;
const CTRL_MQ: u8 = 4;
const CTRL_MQ_VQ_PAIRS_SET: u8 = 0;
const CTRL_OK: u8 = 0;

const HDR_F_NEEDS_CSUM: u8 = 1;
const HDR_F_DATA_VALID: u8 = 2;
const HDR_GSO_TCPV4: u8 = 1;

struct Transport {
    common: Registers,
    notify: Registers,
    notify_multiplier: usize,
    features: u64,
}

/// The first structure of a type that is in a memory BAR, and where its capability is (4.1.4).
fn structure(function: &Function, cfg_type: u8, bytes_min: usize) -> Result<(Registers, u16), NicError> {
    let locate = |(id, at): (u8, u16)| {
        (id == PCI_CAP_VENDOR && (function.read_config(at) >> 24) as u8 == cfg_type).then_some(())?;
        let [bar, offset, bytes] = [4, 8, 12].map(|field| function.read_config(at + field));
        let registers = function.map_bar(bar as u8).ok()?.part(offset as usize, bytes as usize)?;
        (registers.size() >= bytes_min).then_some((registers, at))
    };
    function.capabilities().find_map(locate).ok_or(NicError::Lacks("the Virtio 1 registers"))
}

fn choose_features(offered: u64) -> u64 {
    let mut chosen =
        offered & (F_CSUM | F_GUEST_CSUM | F_MAC | F_MRG_RXBUF | F_EVENT_IDX | F_VERSION_1 | F_ACCESS_PLATFORM);
    for (feature, needs) in [(F_HOST_TSO4, F_CSUM), (F_GUEST_TSO4, F_GUEST_CSUM | F_MRG_RXBUF)] {
        if chosen & needs == needs {
            chosen |= offered & feature;
        }
    }
    if cores::count() > 1 && !offered & (F_CTRL_VQ | F_MQ) == 0 {
        chosen |= F_CTRL_VQ | F_MQ;
    }
    chosen
}

impl Transport {
    /// Resets the device and agrees on features (3.1.1).
    fn negotiate(function: &Function) -> Result<Self, NicError> {
        let (common, _) = structure(function, CAP_COMMON_CFG, COMMON_CFG_BYTES)?;
        let (notify, notify_capability) = structure(function, CAP_NOTIFY_CFG, 2)?;
        function.enable();
        common.write(DEVICE_STATUS, 0_u8);
        await_device(|| common.read::<u8>(DEVICE_STATUS) == 0)?;
        common.write(DEVICE_STATUS, ACKNOWLEDGE);
        common.write(DEVICE_STATUS, ACKNOWLEDGE | DRIVER);
        let [low, high] = [0_u32, 1].map(|half| {
            common.write(DEVICE_FEATURE_SELECT, half);
            u64::from(common.read::<u32>(DEVICE_FEATURE))
        });
        let features = choose_features(high << 32 | low);
        for half in [0_u32, 1] {
            common.write(DRIVER_FEATURE_SELECT, half);
            common.write(DRIVER_FEATURE, (features >> (32 * half)) as u32);
        }
        common.write(DEVICE_STATUS, ACKNOWLEDGE | DRIVER | FEATURES_OK);
        if common.read::<u8>(DEVICE_STATUS) & FEATURES_OK == 0 || !features & (F_VERSION_1 | F_MAC) != 0 {
            return Err(NicError::Lacks("Virtio 1 or a MAC address"));
        }
        Ok(Self { common, notify, notify_multiplier: function.read_config(notify_capability + 16) as usize, features })
    }

    fn queue(&self, number: u16, vector: u16, channel: Channel) -> Result<Virtqueue, NicError> {
        let common = self.common;
        common.write(QUEUE_SELECT, number);
        let size = common.read::<u16>(QUEUE_SIZE).min(QUEUE_MAX_BUFFERS);
        let doorbell = self.notify.part(usize::from(common.read::<u16>(QUEUE_NOTIFY_OFF)) * self.notify_multiplier, 2);
        let doorbell = doorbell.filter(|_| size.is_power_of_two()).ok_or(NicError::Lacks("a usable queue"))?;
        let queue = Virtqueue::new(number, size, Doorbell::new(doorbell, channel), self.features & F_EVENT_IDX != 0)?;
        common.write(QUEUE_SIZE, size);
        common.write(QUEUE_MSIX_VECTOR, vector);
        if common.read::<u16>(QUEUE_MSIX_VECTOR) != vector {
            return Err(NicError::Lacks("an MSI-X vector"));
        }
        for (area, address) in queue.areas().into_iter().enumerate() {
            common.write(QUEUE_DESC + 8 * area, address.0 as u32);
            common.write(QUEUE_DESC + 8 * area + 4, (address.0 >> 32) as u32);
        }
        common.write(QUEUE_ENABLE, 1_u16);
        Ok(queue)
    }
}

pub fn start(function: &Function) -> Result<Nic, NicError> {
    let (config, _) = structure(function, CAP_DEVICE_CFG, 6)?;
    let transport = Transport::negotiate(function)?;
    let offered = match config.part(MAX_VIRTQUEUE_PAIRS, 2) {
        Some(field) if transport.features & F_MQ != 0 => field.read::<u16>(0).clamp(1, 0x7fff),
        _ => 1,
    };
    function.wake_on_msix(0)?;
    let has_vector = |&core: &u16| function.wake_core_on_msix(core, core.into()).is_ok();
    let pairs = 1 + (1..offered.min(cores::count() as u16)).take_while(has_vector).count() as u16;
    let pair = |number: u16| {
        let is_mergeable = transport.features & F_MRG_RXBUF != 0;
        let receiver = ReceiveQueue::new(transport.queue(2 * number, number, Channel::NetRx)?, is_mergeable)?;
        // Sent frames are collected when their room is needed, so they raise no interrupt.
        let transmitter = TransmitQueue::new(transport.queue(2 * number + 1, NO_VECTOR, Channel::NetTx)?)?;
        Ok(QueuePair { receiver: Box::new(receiver), transmitter: Box::new(transmitter) })
    };
    let mut queues = (0..pairs).map(pair).collect::<Result<Vec<_>, NicError>>()?;
    let control = (pairs > 1).then(|| transport.queue(2 * offered, NO_VECTOR, Channel::NetTx)).transpose()?;
    transport.common.write(DEVICE_STATUS, ACKNOWLEDGE | DRIVER | FEATURES_OK | DRIVER_OK);
    queues.iter_mut().for_each(|pair| pair.receiver.refill());
    if let Some(control) = control {
        // The device keeps the queue's address, so its memory must stay.
        enable_pairs(Box::leak(Box::new(control)), pairs).inspect_err(|_| function.stop_dma())?;
    }
    let offloads = match transport.features {
        features if features & F_HOST_TSO4 != 0 => Offloads::Segmentation,
        features if features & F_CSUM != 0 => Offloads::Checksum,
        _ => Offloads::None,
    };
    let mac = core::array::from_fn(|byte| config.read(byte));
    Ok(Nic { name: "virtio-net", mac, offloads, queues })
}

/// From then on the device steers a connection's frames to the pair on which it last sent one (5.1.6.5.6).
fn enable_pairs(control: &mut Virtqueue, pairs: u16) -> Result<(), NicError> {
    const ACK: usize = 4;
    let (command, [low, high]) = (Dma::new(ACK + 1)?, pairs.to_le_bytes());
    // SAFETY: the memory is new, and the device does not know of it yet.
    unsafe { command.at(0).write([CTRL_MQ, CTRL_MQ_VQ_PAIRS_SET, low, high, !CTRL_OK]) };
    control.describe(0, command.physical(0), ACK, DESC_F_NEXT);
    control.describe(1, command.physical(ACK), 1, DESC_F_WRITE);
    control.offer(0);
    control.publish();
    await_device(|| {
        control.notify();
        control.take().is_some()
    })?;
    // SAFETY: the device has finished with the memory.
    let is_done = unsafe { command.at::<u8>(ACK).read_volatile() } == CTRL_OK;
    is_done.then_some(()).ok_or(NicError::Lacks("the queues that it offers"))
}

/// Descriptor `n` always names buffer `n`. A buffer is offered again as it is taken, but published only in `refill`,
/// when no frame is borrowed.
struct ReceiveQueue {
    queue: Virtqueue,
    buffers: Dma,
    mergeable: bool,
    /// Holds a frame whose buffers are not next to each other.
    gathered: Vec<u8>,
}

impl ReceiveQueue {
    fn new(mut queue: Virtqueue, mergeable: bool) -> Result<Self, NicError> {
        let buffers = Dma::new(usize::from(queue.size) * RECEIVE_BUFFER_BYTES)?;
        for id in 0..usize::from(queue.size) {
            queue.describe(id, buffers.physical(id * RECEIVE_BUFFER_BYTES), RECEIVE_BUFFER_BYTES, DESC_F_WRITE);
            queue.offer(id);
        }
        Ok(Self { queue, buffers, mergeable, gathered: Vec::with_capacity(MERGED_MAX_BYTES) })
    }

    /// The offset and the length of the next filled buffer.
    #[inline]
    fn take(&mut self) -> Option<(usize, usize)> {
        let (id, bytes) = self.queue.take()?;
        self.queue.offer(id);
        Some((id * RECEIVE_BUFFER_BYTES, bytes.min(RECEIVE_BUFFER_BYTES)))
    }

    /// Joins a frame that fills several buffers (5.1.6.4), in place if it can. A broken one comes out empty.
    fn merge(&mut self, start: usize, mut bytes: usize, buffers: u16) -> &[u8] {
        self.gathered.clear();
        let mut whole = true;
        for _ in 1..buffers {
            let Some((offset, more)) = self.take() else { return &[] };
            whole &= bytes + more <= MERGED_MAX_BYTES;
            if whole && (offset != start + bytes || !self.gathered.is_empty()) {
                if self.gathered.is_empty() {
                    self.gathered.extend_from_slice(filled(&self.buffers, start, bytes));
                }
                self.gathered.extend_from_slice(filled(&self.buffers, offset, more));
            }
            bytes += more;
        }
        match whole {
            false => &[],
            true if self.gathered.is_empty() => filled(&self.buffers, start, bytes),
            true => &self.gathered,
        }
    }
}

/// Bytes of buffers that have been taken and not yet published again.
#[inline]
fn filled(buffers: &Dma, offset: usize, bytes: usize) -> &[u8] {
    assert!(offset + bytes <= buffers.size());
    // SAFETY: the range is inside, and publishing needs the borrow to have ended.
    unsafe { core::slice::from_raw_parts(buffers.at::<u8>(offset).as_ptr(), bytes) }
}

impl Receiver for ReceiveQueue {
    fn receive(&mut self) -> Option<Frame<'_>> {
        let (offset, bytes) = self.take()?;
        let header = filled(&self.buffers, offset, HEADER_BYTES);
        let verified = header[0] & (HDR_F_NEEDS_CSUM | HDR_F_DATA_VALID) != 0;
        let packet = match u16::from_le_bytes([header[10], header[11]]) {
            buffers @ 2.. if self.mergeable => self.merge(offset, bytes, buffers),
            _ => filled(&self.buffers, offset, bytes),
        };
        Some(Frame { bytes: packet.get(HEADER_BYTES..).unwrap_or_default(), verified })
    }

    fn refill(&mut self) {
        self.queue.publish();
    }

    fn remind(&mut self) {
        self.queue.notify();
    }

    fn arm(&mut self) -> bool {
        self.queue.arm()
    }

    fn disarm(&mut self) {
        self.queue.disarm();
    }
}

#[derive(Clone, Copy, Default)]
struct Sent {
    arena_position: usize,
    finished: bool,
}

/// Descriptors are used in turn. The device may finish them in any order, and they are reused in theirs.
struct TransmitQueue {
    queue: Virtqueue,
    arena: Arena,
    sent: Vec<Sent>,
    next: u16,
    oldest: u16,
    /// The size of the frame being built, with its header.
    building_bytes: usize,
}

impl TransmitQueue {
    fn new(queue: Virtqueue) -> Result<Self, NicError> {
        let arena = Arena::new(TRANSMIT_ARENA_BYTES, HEADER_BYTES + LARGE_FRAME_MAX_BYTES)?;
        Ok(Self { sent: vec![Sent::default(); queue.size.into()], queue, arena, next: 0, oldest: 0, building_bytes: 0 })
    }

    #[inline]
    fn is_free(&self) -> bool {
        self.next.wrapping_sub(self.oldest) < self.queue.size && self.arena.has_room()
    }

    #[inline(never)]
    fn collect(&mut self) {
        while let Some((id, _)) = self.queue.take() {
            self.sent[id].finished = true;
        }
        while self.oldest != self.next
            && let Sent { arena_position, finished: true } = self.sent[self.queue.slot(self.oldest)]
        {
            self.arena.release(arena_position);
            self.oldest = self.oldest.wrapping_add(1);
        }
    }
}

impl Transmitter for TransmitQueue {
    fn has_room(&mut self) -> bool {
        self.is_free() || {
            self.collect();
            self.is_free()
        }
    }

    fn buffer(&mut self, bytes: usize) -> &mut [u8] {
        self.building_bytes = HEADER_BYTES + bytes;
        &mut self.arena.next(self.building_bytes)[HEADER_BYTES..]
    }

    fn send(&mut self, offload: Option<Offload>) {
        let mut header = [0; HEADER_BYTES];
        if let Some(Offload { header_bytes, segment_bytes }) = offload {
            header[0] = HDR_F_NEEDS_CSUM;
            header[1] = if segment_bytes == 0 { 0 } else { HDR_GSO_TCPV4 };
            header[2..4].copy_from_slice(&header_bytes.to_le_bytes());
            header[4..6].copy_from_slice(&segment_bytes.to_le_bytes());
            header[6] = Offload::TCP_START as u8;
            header[8] = Offload::CHECKSUM_OFFSET as u8;
        }
        self.arena.next(HEADER_BYTES).copy_from_slice(&header);
        let (address, arena_position) = self.arena.place(self.building_bytes);
        let id = self.queue.slot(self.next);
        self.sent[id] = Sent { arena_position, finished: false };
        self.queue.describe(id, address, self.building_bytes, 0);
        self.queue.offer(id);
        self.next = self.next.wrapping_add(1);
    }

    fn flush(&mut self) -> bool {
        self.queue.publish();
        true
    }

    fn remind(&mut self) {
        self.collect();
        if self.oldest != self.next {
            self.queue.notify();
        }
    }
}
