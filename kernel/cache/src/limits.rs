//! The cache's limits. Each is for one shard, so for one core.

/// The cache never shrinks below this, whatever it is asked.
pub const CACHE_MIN_PAGES: u32 = 16;

/// Commands in flight. Every [`crate::Tag`] is below this.
pub const COMMANDS_MAX: usize = 256;

/// The longest read or write.
pub const TRANSFER_MAX_PAGES: usize = 64;

/// Write-backs in flight, so that reads find room in the device's queue.
pub const WRITES_MAX: usize = 32;

/// Flushes in flight. Syncs that become ready meanwhile share the next one.
pub const FLUSHES_MAX: u32 = 2;

/// Unwritten pages may fill a quarter of the cache, up to this. A sync may have to wait for all of them.
pub const UNWRITTEN_MAX_PAGES: u32 = 2048;

/// Pages that were just read may fill a quarter of the cache whatever their priority, up to this.
pub const ARRIVALS_MAX_PAGES: u32 = 4096;

/// Pages evicted for one shootdown, which costs every busy core its TLB. A small cache evicts a 64th of itself.
pub const EVICTION_BATCH_MAX_PAGES: u32 = 512;

/// Fibers parked in the cache. Any more take turns by yielding.
pub const WAITERS_MAX: usize = 16384;

/// Pages that zeros stand in for at one moment. A core has one at most.
pub const STAND_INS_MAX: usize = 64;

/// How often a fiber looks again for a frame, while the heap or other cores have them all.
pub const FRAME_RETRY_MS: u64 = 10;

/// How long a reclaim waits for a shard's lock.
pub const RECLAIM_LOCK_WAIT_MS: u64 = 100;

/// Pages that a reclaim takes from one shard before it compares the shards again.
pub const RECLAIM_STEP_PAGES: u32 = 512;

/// How often a fiber that has asked for the device's size looks for the answer, and for how long. A later answer is
/// taken when it next asks.
pub const SIZE_POLL_US: u64 = 250;
pub const SIZE_WAIT_MAX_MS: u64 = 100;
