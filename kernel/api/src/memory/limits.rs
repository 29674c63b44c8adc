//! How the budget is sized and shared. docs/limits.md says what a client sees of it.

use core::time::Duration;

/// Clients get [`BUDGET_PERCENT`] of what is left after this. The rest is for the kernel, the store and the cache.
pub const SYSTEM_BYTES: u64 = 24 << 20;
pub const BUDGET_PERCENT: u64 = 70;
/// One account may hold this share of the machine's memory.
pub const ACCOUNT_MAX_DIVISOR: u64 = 4;
/// Connections leave this share of the budget for their commands.
pub const WORKING_DIVISOR: usize = 8;
/// Large requests leave this share of the budget, so that small ones and new connections can pass one at a time.
pub const RESERVE_DIVISOR: usize = 32;
/// A request also needs this share of the machine's memory to be free in fact.
pub const LARGE_MARGIN_DIVISOR: u64 = 8;
pub const SMALL_MARGIN_DIVISOR: u64 = 32;

/// What an account may hold without asking. Its connection's standing part pays for it.
pub const ACCOUNT_BASE_BYTES: usize = 4 << 10;
/// The stack of a fiber that waits for its socket.
pub const STACK_BASE_BYTES: usize = 8 << 10;
/// An account that holds no more than this goes before larger ones.
pub const SMALL_MAX_BYTES: usize = 128 << 10;

/// What a command may allocate before it asks.
pub const METER_BASE_BYTES: usize = 4 << 10;
pub const METER_STEP_BYTES: usize = 16 << 10;
/// A block this long that nobody announced is charged twice, because its vector may double after a refusal.
pub const DOUBLED_MIN_BYTES: usize = 128 << 10;

/// Of the oldest so many in each large class, one that holds more than this becomes the senior before those that do not.
pub const HOLDERS_SEARCHED: usize = 256;
pub const HOLDER_MIN_BYTES: usize = 2 * SMALL_MAX_BYTES;
/// The senior gives up its place if it has asked for nothing in this long.
pub const SENIORITY_LAPSE: Duration = Duration::from_secs(1);
/// While requests wait, a connection may go below its floor only once it has waited this long. So one client gets in
/// soon, and a crowd slowly.
pub const CONNECTION_GAP: Duration = Duration::from_millis(100);
/// The senior is refused once it has waited this long, and any command once all its waits add up to that.
pub const SENIOR_WAIT_MAX: Duration = Duration::from_secs(10);
pub const WAIT_MAX: Duration = Duration::from_secs(60);
/// About how often the line is looked over while anyone is in it.
pub const REVIEW_PERIOD: Duration = Duration::from_millis(50);
