//! virtio-net (5.1).
//!
//! Each frame follows a `virtio_net_hdr`. A legacy device has its last field only if it merges buffers.
//!
//! ```text
//! flags: u8, gso_type: u8, hdr_len: u16, gso_size: u16, csum_start: u16, csum_offset: u16, num_buffers: u16
//! ```

use super::queue::{DESC_F_NEXT, DESC_F_WRITE, Virtqueue};
use super::transport::{F_ANY_LAYOUT, F_VERSION_1, NO_VECTOR, Transport};
use crate::arena::Arena;
use crate::dma::Dma;
use crate::loss::Channel;
use crate::pci::Function;
use crate::start::{StartError, await_device};
use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use pavo_api::cores;
use pavo_net::limits::{LARGE_FRAME_MAX_BYTES, MTU_MAX_BYTES, MTU_MIN_BYTES, RECEIVED_MAX_BYTES};
use pavo_net::nic::{Frame, Mtu, Nic, Offload, Offloads, QueuePair, Receiver, Transmitter};

const RECEIVE_BUFFER_BYTES: usize = 2048;
const TRANSMIT_ARENA_BYTES: usize = 256 << 10;
const HEADER_BYTES: usize = 12;
/// What fits in one buffer, behind the two headers.
const UNMERGED_MTU_MAX_BYTES: usize = RECEIVE_BUFFER_BYTES - HEADER_BYTES - 18;
const MERGED_MAX_BYTES: usize = HEADER_BYTES + RECEIVED_MAX_BYTES;

const F_CSUM: u64 = 1 << 0;
const F_GUEST_CSUM: u64 = 1 << 1;
const F_MTU: u64 = 1 << 3;
const F_MAC: u64 = 1 << 5;
const F_GUEST_TSO4: u64 = 1 << 7;
const F_GUEST_TSO6: u64 = 1 << 8;
const F_HOST_TSO4: u64 = 1 << 11;
const F_MRG_RXBUF: u64 = 1 << 15;
const F_STATUS: u64 = 1 << 16;
const F_CTRL_VQ: u64 = 1 << 17;
const F_MQ: u64 = 1 << 22;

// virtio_net_config (5.1.4) and the control queue (5.1.6.5)
const STATUS: usize = 6;
const MAX_VIRTQUEUE_PAIRS: usize = 8;
const MTU: usize = 10;
const S_LINK_UP: u16 = 1;
const CTRL_MQ: u8 = 4;
const CTRL_MQ_VQ_PAIRS_SET: u8 = 0;
const CTRL_OK: u8 = 0;

const HDR_F_NEEDS_CSUM: u8 = 1;
const HDR_F_DATA_VALID: u8 = 2;
const HDR_GSO_TCPV4: u8 = 1;

fn choose_features(offered: u64) -> u64 {
    let mut chosen = offered & (F_CSUM | F_GUEST_CSUM | F_MAC | F_MRG_RXBUF | F_STATUS | F_ANY_LAYOUT);
    let merged_sums = F_GUEST_CSUM | F_MRG_RXBUF;
    for (features, needs) in [(F_HOST_TSO4, F_CSUM), (F_GUEST_TSO4 | F_GUEST_TSO6, merged_sums), (F_MTU, F_MRG_RXBUF)] {
        if chosen & needs == needs {
            chosen |= features;
        }
    }
    if cores::count() > 1 && !offered & (F_CTRL_VQ | F_MQ) == 0 {
        chosen |= F_CTRL_VQ | F_MQ;
    }
    chosen
}

pub fn start(function: &Function) -> Result<Nic, StartError> {
    Transport::start(function, choose_features, start_queues)
}

fn start_queues(transport: Transport) -> Result<Nic, StartError> {
    if !transport.has(F_MAC) || !(transport.has(F_VERSION_1) || transport.has(F_ANY_LAYOUT)) {
        return Err(StartError::Unsupported("lacks a MAC address, or wants each header in a buffer of its own"));
    }
    let is_mergeable = transport.has(F_MRG_RXBUF);
    let header_bytes = if is_mergeable || transport.has(F_VERSION_1) { HEADER_BYTES } else { HEADER_BYTES - 2 };
    let offered = transport.field::<u16>(MAX_VIRTQUEUE_PAIRS, F_MQ).unwrap_or(1).clamp(1, 0x7fff);
    let pairs = transport.route_vectors(offered);
    let pair = |number: u16| {
        let receiver =
            ReceiveQueue::new(transport.queue(2 * number, number, Channel::NetRx)?, is_mergeable, header_bytes)?;
        // Sent frames are collected when their room is needed, so they raise no interrupt.
        let transmitter =
            TransmitQueue::new(transport.queue(2 * number + 1, NO_VECTOR, Channel::NetTx)?, header_bytes)?;
        Ok(QueuePair { receiver: Box::new(receiver), transmitter: Box::new(transmitter) })
    };
    let mut queues = (0..pairs).map(pair).collect::<Result<Vec<_>, StartError>>()?;
    let control = (pairs > 1).then(|| transport.queue(2 * offered, NO_VECTOR, Channel::NetTx)).transpose()?;
    transport.go_live();
    queues.iter_mut().for_each(|pair| pair.receiver.refill());
    if let Some(control) = control {
        // The device keeps the queue's address, so its memory must stay.
        enable_pairs(Box::leak(Box::new(control)), pairs).inspect_err(|_| transport.stop())?;
    }
    let advised = transport.field::<u16>(MTU, F_MTU).map(usize::from).filter(|&mtu| mtu >= MTU_MIN_BYTES);
    let most = if is_mergeable { MTU_MAX_BYTES } else { UNMERGED_MTU_MAX_BYTES };
    Ok(Nic {
        name: "virtio-net",
        mac: core::array::from_fn(|byte| transport.field(byte, F_MAC).unwrap_or(0)),
        offloads: match (transport.has(F_HOST_TSO4), transport.has(F_CSUM)) {
            (true, _) => Offloads::Segmentation,
            (false, true) => Offloads::Checksum,
            (false, false) => Offloads::None,
        },
        mtu: Mtu { advised, most: advised.map_or(most, |advised| advised.min(most)) },
        has_link: Box::new(move || {
            transport.field::<u16>(STATUS, F_STATUS).is_none_or(|status| status & S_LINK_UP != 0)
        }),
        stop: Box::new(move || transport.stop()),
        queues,
    })
}

/// From then on the device steers a connection's frames to the pair on which it last sent one (5.1.6.5.6).
fn enable_pairs(control: &mut Virtqueue, pairs: u16) -> Result<(), StartError> {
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
    is_done.then_some(()).ok_or(StartError::Unsupported("refuses the queues that it offers"))
}

/// Descriptor `n` always names buffer `n`. A buffer is offered again as it is taken, but published only in `refill`,
/// when no frame is borrowed.
struct ReceiveQueue {
    queue: Virtqueue,
    buffers: Dma,
    mergeable: bool,
    header_bytes: usize,
    /// Holds a frame whose buffers are not next to each other.
    gathered: Vec<u8>,
}

impl ReceiveQueue {
    fn new(mut queue: Virtqueue, mergeable: bool, header_bytes: usize) -> Result<Self, StartError> {
        let buffers = Dma::new(usize::from(queue.size) * RECEIVE_BUFFER_BYTES)?;
        for id in 0..usize::from(queue.size) {
            queue.describe(id, buffers.physical(id * RECEIVE_BUFFER_BYTES), RECEIVE_BUFFER_BYTES, DESC_F_WRITE);
            queue.offer(id);
        }
        Ok(Self { queue, buffers, mergeable, header_bytes, gathered: Vec::with_capacity(MERGED_MAX_BYTES) })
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
        let (header, header_bytes) = (filled(&self.buffers, offset, HEADER_BYTES), self.header_bytes);
        let verified = header[0] & (HDR_F_NEEDS_CSUM | HDR_F_DATA_VALID) != 0;
        let packet = match u16::from_le_bytes([header[10], header[11]]) {
            buffers @ 2.. if self.mergeable => self.merge(offset, bytes, buffers),
            _ => filled(&self.buffers, offset, bytes),
        };
        Some(Frame { bytes: packet.get(header_bytes..).unwrap_or_default(), verified })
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
    header_bytes: usize,
}

impl TransmitQueue {
    fn new(queue: Virtqueue, header_bytes: usize) -> Result<Self, StartError> {
        let arena = Arena::new(TRANSMIT_ARENA_BYTES, HEADER_BYTES + LARGE_FRAME_MAX_BYTES)?;
        Ok(Self {
            sent: vec![Sent::default(); queue.size.into()],
            queue,
            arena,
            next: 0,
            oldest: 0,
            building_bytes: 0,
            header_bytes,
        })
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
        self.building_bytes = self.header_bytes + bytes;
        &mut self.arena.next(self.building_bytes)[self.header_bytes..]
    }

    fn send(&mut self, offload: Option<Offload>) {
        let mut header = [0; HEADER_BYTES];
        if let Some(Offload { tcp_start, header_bytes, segment_bytes }) = offload {
            header[0] = HDR_F_NEEDS_CSUM;
            header[1] = if segment_bytes == 0 { 0 } else { HDR_GSO_TCPV4 };
            header[2..4].copy_from_slice(&header_bytes.to_le_bytes());
            header[4..6].copy_from_slice(&segment_bytes.to_le_bytes());
            header[6] = tcp_start as u8;
            header[8] = Offload::CHECKSUM_OFFSET as u8;
        }
        self.arena.next(self.header_bytes).copy_from_slice(&header[..self.header_bytes]);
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
