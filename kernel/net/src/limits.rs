//! The stack's limits and timers.

/// The largest frame on the wire, without its CRC.
pub const FRAME_MAX_BYTES: usize = 1514;
/// The largest frame that a device may be asked to cut into segments.
pub const LARGE_FRAME_MAX_BYTES: usize = 65535;
/// The largest frame that a device may have joined: an Ethernet header with a tag, and the largest IP packet.
pub const RECEIVED_MAX_BYTES: usize = 18 + 65535;
/// How many frames one poll takes, so that a flood cannot keep fibers from running.
pub const POLL_MAX_FRAMES: usize = 256;

/// What may wait for a core other than core 0. Past either limit, core 0 processes the frames itself.
/// As much may wait for core 0 from each other queue, which is then left alone.
pub const INBOX_MAX_FRAMES: usize = 512;
pub const INBOX_MAX_BYTES: usize = 128 << 10;
/// What one of several cores builds before it takes the transmitter's lock. There is room for a largest frame more.
pub const OUTBOX_MAX_FRAMES: usize = 64;
pub const OUTBOX_MAX_BYTES: usize = (32 << 10) + LARGE_FRAME_MAX_BYTES;
/// A power of two. Connections whose tuples hash to one bucket share a core.
pub const STEERING_BUCKETS: usize = 16384;
/// How long other cores are not told again of the same neighbour.
pub const INTRODUCTION_REPEAT_MS: u64 = 1_000;

/// Handshakes in progress on all cores. Past this, a new one ends the oldest of a core that has more than its share.
pub const HALF_OPEN_MAX_CONNECTIONS: usize = 2048;
/// Connections that wait to be accepted. Past this, a port ignores new ones, and their clients try again.
pub const BACKLOG_MAX_CONNECTIONS: usize = 4096;
/// The same holds from this many on, with the handshakes, while requests hold the memory that they need.
pub const CROWD_MIN_CONNECTIONS: usize = 16;

/// The ports from which connections are made (RFC 6335).
pub const EPHEMERAL_PORTS: core::ops::RangeInclusive<u16> = 49152..=65535;

/// How often the timers of connections in use are looked at. An ACK waits at most two ticks for a reply to ride on.
pub const TICK_MS: u64 = 10;
/// Distant timers are rounded up to this, so that one pass over the table serves many.
pub const COARSE_TICK_MS: u64 = 100;
/// How soon to look again at a device whose transmit queue is full, or at strays that core 0 has not taken.
pub const TRANSMIT_RETRY_US: u64 = 200;
pub const HANDSHAKE_TIMEOUT_MS: u64 = 10_000;
/// How long a dropped stream may take to deliver what was written and to close. Then it is reset.
pub const LINGER_MS: u64 = 10_000;
pub const KEEP_ALIVE_MS: u64 = 60_000;
/// A peer that answers neither data nor probes for this long is reset.
pub const SILENCE_TIMEOUT_MS: u64 = 200_000;
pub const DHCP_RETRY_MS: u64 = 2_000;

/// A fiber that has read this much is not left to acknowledge it with its reply: the sender may be waiting.
pub const UNACKNOWLEDGED_MAX_BYTES: usize = 2048;

/// A new connection takes at most one part in this many of what the heap has left.
pub const HEAP_SHARE: u64 = 16;

/// The buffers that a new connection gets while all connections hold less than `1 / memory_share` of memory.
pub struct Tier {
    pub memory_share: u64,
    pub receive_bytes: usize,
    pub send_bytes: usize,
}

/// A smoltcp socket cannot be resized, so the first connections get buffers for speed, and a crowd gets buffers that
/// fit. Past the last tier a new connection is refused.
///
/// No receive buffer needs window scaling. With it, smoltcp scales the window of its SYN too, and panics if the peer
/// fills that.
pub const TIERS: [Tier; 4] = [
    Tier { memory_share: 64, receive_bytes: 65535, send_bytes: 128 << 10 },
    Tier { memory_share: 20, receive_bytes: 32 << 10, send_bytes: 32 << 10 },
    Tier { memory_share: 14, receive_bytes: 8 << 10, send_bytes: 8 << 10 },
    Tier { memory_share: 3, receive_bytes: 4 << 10, send_bytes: 4 << 10 },
];
pub const SMALLEST_BUFFERS_BYTES: usize = TIERS[3].receive_bytes + TIERS[3].send_bytes;
