//! The stack's limits and timers.

use smoltcp::time::Instant;

pub(crate) const NEVER: Instant = Instant::from_micros_const(i64::MAX);

pub const MTU_DEFAULT_BYTES: usize = 1500;
pub const MTU_MIN_BYTES: usize = 576;
pub const IPV6_MTU_MIN_BYTES: usize = 1280;
pub const MTU_MAX_BYTES: usize = 9216;
/// Each core remembers so many peers' narrow paths, for so long (RFC 1191, 6.3).
pub const NARROW_PATHS_MAX: usize = 64;
pub const NARROW_PATH_MS: u64 = 600_000;

/// The largest frame that a device may be asked to cut into segments.
pub const LARGE_FRAME_MAX_BYTES: usize = 65535;
/// The largest frame that a device may have joined: an Ethernet header with a tag, and the largest IPv6 packet.
pub const RECEIVED_MAX_BYTES: usize = 18 + 40 + 65535;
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

/// Neighbours that hash to one set compete for its places.
pub const NEIGHBOUR_SETS: usize = 512;
pub const NEIGHBOUR_WAYS: usize = 4;
/// A neighbour that is in use is asked for again after this long, and then at each retry until it answers.
pub const NEIGHBOUR_FRESH_MS: u64 = 30_000;
pub const NEIGHBOUR_RETRY_MS: u64 = 1_000;
/// A router that has left so many questions unanswered gives way to the next.
pub const NEIGHBOUR_QUESTIONS_MAX: u8 = 3;
pub const ANNOUNCE_AGAIN_MS: u64 = 2_000;

/// Of routers, name servers and time servers.
pub const SERVERS_MAX: usize = 4;
/// The routes of a lease.
pub const ROUTES_MAX: usize = 64;
/// The routers, prefixes, addresses and servers that IPv6 routers have advertised, together.
pub const ADVERTISED_MAX_FACTS: usize = 48;
/// The pause between requests for an IPv6 router doubles from the first to the longest.
pub const SOLICIT_FIRST_MS: u64 = 1_000;
pub const SOLICIT_MAX_MS: u64 = 3_600_000;

/// How long a name server or a time server may take, and how often each name server is asked.
pub const ANSWER_WAIT_MS: u64 = 2_000;
pub const NAME_ROUNDS: usize = 2;
/// What may wait for one who has asked over UDP.
pub const ANSWERS_MAX: usize = 4;
pub const ANSWER_MAX_BYTES: usize = 4096;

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
/// The least time between a connection's answers to resets and SYNs that do not fit it.
pub const CHALLENGE_PAUSE_MS: u64 = 500;
/// The first requests are lost while a link comes up, so there is no back-off.
pub const DHCP_RETRY_MS: u64 = 2_000;
pub const DHCP_RENEW_RETRY_MAX_MS: u64 = 60_000;
/// An offer that has been requested so often in vain is given up.
pub const DHCP_REQUESTS_MAX: u8 = 5;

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
