//! The limits of TLS. docs/tls.md states them.

use core::time::Duration;

/// Twice a distribution's whole bundle of authorities.
pub const FILE_MAX_BYTES: usize = 512 << 10;
/// From the moment that a connection is accepted.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// What a connection holds for TLS while it waits: its keys, a short chain of its peer's, and small buffers.
pub const CONNECTION_BYTES: usize = 4 * SMALL_BUFFER_BYTES + CHAIN_BYTES;
pub const SMALL_BUFFER_BYTES: usize = 2 << 10;
/// What a peer sends in its handshake beyond this stays charged.
pub const CHAIN_BYTES: usize = 4 << 10;
/// Charged from a handshake's first byte to its last, besides the buffers and twice the own chain.
pub const HANDSHAKE_BYTES: usize = 16 << 10;
/// All that a peer may send in a handshake.
pub const HANDSHAKE_INPUT_MAX_BYTES: usize = 64 << 10;

/// RFC 8446, 5.1 and 5.2; RFC 5246, 6.2.3.
pub const RECORD_PLAIN_MAX_BYTES: usize = 16 << 10;
pub const RECORD_MAX_BYTES: usize = 5 + RECORD_PLAIN_MAX_BYTES + 2048;
/// What encrypting adds to a record, with room for a change of keys before it.
pub const RECORD_SPARE_BYTES: usize = 96;
/// What may wait to be sent, beyond a handshake's own chain.
pub const UNSENT_MAX_BYTES: usize = 2 * RECORD_MAX_BYTES;

/// Sessions that can be resumed take at most this share of the machine's memory.
pub const SESSIONS_MEMORY_DIVISOR: u64 = 512;
/// At most one failure is logged in this time.
pub const FAILURE_LOG_PERIOD: Duration = Duration::from_secs(5);
