//! The host command's limits.

use crate::size::Size;
use std::time::Duration;

pub const MEMORY_MIN: Size = Size(64 << 20);
pub const VOLUME_MIN: Size = Size(pavo_store::limits::VOLUME_MIN_BYTES);
pub const VOLUME_DEFAULT: Size = Size(4 << 30);
/// The memory that `pavo check` tells the store it has.
pub const CHECK_MEMORY: Size = Size(1 << 30);
/// The same for `pavo import` and `pavo export`. An eighth of it is the longest string that is verified.
pub const TRANSFER_MEMORY: Size = Size(8 << 30);

/// A killed QEMU holds its volume until its last I/O ends, so a restart waits this long for the lock.
pub const LOCK_WAIT: Duration = Duration::from_secs(2);
/// How long the guest may take to close its store before QEMU is killed.
pub const SHUTDOWN_WAIT: Duration = Duration::from_secs(120);
/// A request to shut down is repeated, since one that arrives before the guest has set up its UART is lost.
pub const SHUTDOWN_REPEAT: Duration = Duration::from_millis(500);

/// How often the length of the volume's file is looked at.
pub const GROWTH_POLL: Duration = Duration::from_secs(1);

/// How often the files of TLS are read.
pub const FILE_WATCH_PERIOD: Duration = Duration::from_secs(1);

/// Connections that may wait to be accepted. Linux lowers this to `net.core.somaxconn`.
pub const BACKLOG_CONNECTIONS: i32 = 65_535;
/// What the front listener holds of one connection, in each direction.
pub const RELAY_BUFFER_BYTES: usize = 64 << 10;
/// How long a connection to QEMU may take before it is tried afresh.
pub const CONNECT_RETRY: Duration = Duration::from_millis(1);
/// The pause after a failed `accept`, which mostly means that descriptors have run out.
pub const ACCEPT_RETRY: Duration = Duration::from_millis(50);
/// Once the guest has hung up, how long its last words may take to reach the client.
pub const LINGER: Duration = Duration::from_secs(2);
/// Replies to a client that has gone are read and dropped up to this much.
pub const ORPHAN_DISCARD_BYTES: u64 = 4 << 20;
/// After that, how long the guest may take to give the connection up.
pub const ORPHAN_WAIT: Duration = Duration::from_secs(600);
