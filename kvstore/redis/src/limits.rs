//! The limits of the Redis layer. docs/limits.md says what a client sees at each.

use pavo_api::memory::{ACCOUNT_BASE_BYTES, Budget, STACK_BASE_BYTES};

/// A longer value of a `SET` goes to the volume as it arrives.
pub const BUFFERED_VALUE_MAX_BYTES: usize = 256 << 10;
/// What such an upload holds for storing its chunks, beside the buffer that they arrive in.
pub const UPLOAD_WORK_BYTES: usize = 64 << 10;
/// A payload of `RESTORE` that is more than this share of the machine's memory is read from the volume in pieces.
pub const PAYLOAD_MEMORY_DIVISOR: u64 = 16;
/// A longer string is sent from the volume, a chunk at a time.
pub const BUFFERED_REPLY_MAX_BYTES: usize = 1 << 20;

/// Requests that are parsed, prefetched and run before other connections get a turn.
pub const PIPELINE_MAX_REQUESTS: usize = 256;
/// The writes of a pipeline that share a batch: how many, how large each may be, and the batch or replies that end them.
pub const STREAK_MAX_COMMANDS: usize = 16;
pub const STREAK_REQUEST_MAX_BYTES: usize = 2 << 10;
pub const STREAK_MAX_BYTES: usize = 16 << 10;
/// Replies are sent once this much waits, even in the middle of a pipeline.
pub const OUTPUT_FLUSH_BYTES: usize = 256 << 10;
pub const OUTPUT_KEPT_BYTES: usize = 64 << 10;

/// Replies keep this much room ahead of each command, so that it can be told of an error.
pub const OUTPUT_SPARE_BYTES: usize = 128;

/// What a connection holds besides its socket: its stack, that stack's page tables, its account's base, and its state.
pub const CONNECTION_BYTES: usize = STACK_BASE_BYTES + (2 << 10) + ACCOUNT_BASE_BYTES + (3 << 10);
/// When requests have waited this long for memory, clients that have moved no bytes for as long are closed.
pub const STALLED_AFTER_MS: u64 = 1000;
/// Messages that a subscriber or a monitor has not taken.
pub const MAILBOX_MAX_BYTES: usize = 32 << 20;
pub const CLIENT_NAME_MAX_BYTES: usize = 1 << 10;
/// The name of a client's library, and likewise its version.
pub const CLIENT_LIBRARY_MAX_BYTES: usize = 256;

/// One script's interpreter may take this share of the machine's memory.
pub const SCRIPT_MEMORY_DIVISOR: usize = 8;
/// What each running script may grow by whatever the others do.
pub const SCRIPT_OWN_BYTES: usize = 128 << 10;
/// Beyond that, all running scripts but one may grow by this share together.
pub const SCRIPTS_SHARE_DIVISOR: usize = 16;
/// What is kept between scripts may take this share: sources, libraries and interpreters...
pub const SCRIPTS_KEPT_DIVISOR: usize = 16;
/// ...of which the sources of `EVAL` take this share of the machine's memory.
pub const SCRIPT_SOURCES_DIVISOR: usize = 32;
/// A script may lock one undeclared key for so many bytes of memory. With more it runs alone.
pub const UNDECLARED_KEYS_DIVISOR: usize = 1024;
/// The names and descriptions of all functions, with what each needs besides.
pub const FUNCTIONS_MAX_BYTES: usize = 3 << 19;

/// The names of the keys that clients cache.
pub const TRACKED_MAX_BYTES: usize = 4 << 20;
pub const TRACKED_PREFIXES_MAX: usize = 256;

/// Of the table of locks that are held. Keys that share a bucket do not share a lock.
pub const LOCK_BUCKETS: usize = 4096;
/// How long work that wants to run alone first keeps new commands out while it waits for the running ones.
pub const GLOBAL_FIRST_WAIT_MS: u64 = 100;
pub const CURSORS_MAX: usize = 16 << 10;
pub const CURSORS_MAX_BYTES: usize = 2 << 20;
/// The most records that one step of a scan examines.
pub const SCAN_COUNT_MAX: usize = 1 << 20;

/// What `PAVO.TLS` stores for one role.
pub const TLS_TEXT_MAX_BYTES: usize = 32 << 10;

pub const PRIORITY_RULES_MAX: usize = 64;
pub const PRIORITY_PREFIX_MAX_BYTES: usize = 256;
pub const SLOWLOG_ARGUMENTS_MAX: usize = 32;
pub const SLOWLOG_ARGUMENT_MAX_BYTES: usize = 128;
pub const LATENCY_SAMPLES_MAX: usize = 160;

/// As many clients as the budget has room for. A socket takes 9 KiB, and the first ones a 16th of memory more.
pub fn default_clients_max(memory_bytes: i64) -> i64 {
    let bytes = Budget::standing_max_bytes(memory_bytes as u64) as i64 - memory_bytes / 16;
    (bytes / (CONNECTION_BYTES + (9 << 10)) as i64).clamp(1, 10_000)
}
