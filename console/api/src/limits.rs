//! The console's limits. docs/console.md states them.

/// One more is told 503 and closed.
pub const CONNECTIONS_MAX: usize = 64;
/// What each takes of the budget, for its stack and a request.
pub const CONNECTION_BYTES: usize = (16 << 10) + HEAD_MAX_BYTES + BODY_MAX_BYTES;
/// The request line and the headers.
pub const HEAD_MAX_BYTES: usize = 16 << 10;
pub const HEADERS_MAX: usize = 64;
pub const BODY_MAX_BYTES: usize = 16 << 10;
/// For a whole request to arrive, from when the connection is ready for it; and for a whole response to be taken.
pub const TRANSFER_TIMEOUT_MS: u64 = 10_000;

/// Past this, a login ends the oldest.
pub const LOGINS_MAX: usize = 64;
pub const LOGIN_LIFETIME_SECONDS: u64 = 12 * 3600;
/// Wrong passwords that an address may try at once. After that its wait doubles from a second.
pub const FREE_ATTEMPTS: u32 = 3;
pub const ATTEMPT_WAIT_MAX_SECONDS: u64 = 30;
/// Addresses beyond these share one allowance.
pub const THROTTLED_ADDRESSES_MAX: usize = 256;
pub const ATTEMPT_MEMORY_SECONDS: u64 = 600;

/// At one sample a second.
pub const HISTORY_SAMPLES: usize = 15 * 60;
/// With less of the volume left for writes, the console warns.
pub const ROOM_MIN_PERCENT: u64 = 10;

/// What one exchange with the Redis layer may return.
pub const REPLY_MAX_BYTES: usize = 4 << 20;
pub const PAGE_KEYS: usize = 50;
/// What one page looks through on a cluster's volume, whose keys are not in the order of their names.
pub const PAGE_SEARCHED_KEYS: usize = 20_000;
/// A key of this length or more is listed cut short.
pub const KEY_SHOWN_BYTES: usize = 1024;
pub const STRING_SHOWN_BYTES: usize = 16 << 10;
pub const ELEMENTS_SHOWN: usize = 100;
pub const ELEMENT_SHOWN_BYTES: usize = 256;
pub const PAGE_CLIENTS: usize = 200;
/// All that the slow log keeps by default.
pub const SLOW_COMMANDS_SHOWN: usize = 128;
