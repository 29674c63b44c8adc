//! What the stack needs from a network device. No method may switch fibers.

use alloc::boxed::Box;
use alloc::vec::Vec;

pub struct Nic {
    /// The driver's name.
    pub name: &'static str,
    pub mac: [u8; 6],
    pub offloads: Offloads,
    pub mtu: Mtu,
    pub has_link: Box<dyn Fn() -> bool + Send>,
    /// Must be called before a card that will not be used is dropped.
    pub stop: Box<dyn Fn() + Send>,
    /// At least one, and no more than there are cores. Pair `n` wakes core `n`. Any frame may come to any pair, but a
    /// connection's are expected where it last sent one.
    pub queues: Vec<QueuePair>,
}

#[derive(Clone, Copy)]
pub struct Mtu {
    /// What a hypervisor says that its network takes.
    pub advised: Option<usize>,
    pub most: usize,
}

/// The two directions are apart because a frame is answered while it is still borrowed.
pub struct QueuePair {
    pub receiver: Box<dyn Receiver>,
    pub transmitter: Box<dyn Transmitter>,
}

/// What the device can do to a TCP segment that it sends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Offloads {
    #[default]
    None,
    Checksum,
    /// Checksums, and over IPv4 frames of up to [`crate::limits::LARGE_FRAME_MAX_BYTES`].
    Segmentation,
}

pub struct Frame<'a> {
    pub bytes: &'a [u8],
    /// The device vouches for the TCP or UDP checksum, which may then be unfinished.
    pub verified: bool,
}

pub trait Receiver: Send {
    /// The next frame. When there is none, this reads only memory.
    fn receive(&mut self) -> Option<Frame<'_>>;

    /// Gives the buffers of all frames received so far back to the device.
    fn refill(&mut self);

    /// Tells the device again that it has buffers. Nothing shows whether it is waiting to hear that.
    fn remind(&mut self);

    /// Asks for an interrupt at the next frame. Gives `false` if one is already waiting.
    fn arm(&mut self) -> bool;

    fn disarm(&mut self);
}

/// Work left to the device on a TCP segment, whose checksum field holds the sum of its pseudo-header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offload {
    /// Where the TCP header and the payload start in the frame.
    pub tcp_start: u16,
    pub header_bytes: u16,
    /// The payload of each segment that the frame is to be cut into, or 0 to leave it whole.
    pub segment_bytes: u16,
}

impl Offload {
    /// Where the checksum is in the TCP header.
    pub const CHECKSUM_OFFSET: usize = 16;
}

pub trait Transmitter: Send {
    /// Whether a frame of the largest size can be queued.
    fn has_room(&mut self) -> bool;

    /// The place to build the next frame. [`Self::has_room`] must have said yes since the last one.
    fn buffer(&mut self, bytes: usize) -> &mut [u8];

    /// Queues the frame that was just built.
    fn send(&mut self, offload: Option<Offload>);

    /// Tells the device of the queued frames. Gives `false` if some must wait for another flush.
    fn flush(&mut self) -> bool;

    /// Tells the device again of the flushed frames that it has not sent, if there are any.
    fn remind(&mut self);
}
