//! The cache's limits. Each is for one shard, so for one core.

/// The cache never shrinks below this, whatever it is asked.
pub const CACHE_MIN_PAGES: u32 = 16;

/// Commands in flight.
pub const COMMANDS_MAX: usize = 256;

/// The cache leaves this one to a device that is built on another.
pub const SPARE_TAG: crate::Tag = crate::Tag(COMMANDS_MAX as u16);
pub const TAGS_MAX: usize = COMMANDS_MAX + 1;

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

/// With several shards a batch is that many times as long, up to this.
pub const EVICTION_BATCH_MAX_SCALE: u32 = 4;

/// Page tables of all levels take one part in this many of the whole cache's size. That is a little under 5%, so that
/// the heap can grow somewhat before the cache hears of it.
pub const PAGE_TABLES_DIVISOR: u32 = 21;

/// The tables that mapping one page may make.
pub const PAGE_TABLES_PER_PAGE_MAX: u32 = 3;

/// However small the cache is, a page is mapped while there are fewer tables than this.
pub const PAGE_TABLES_MIN: u32 = PAGE_TABLES_PER_PAGE_MAX + 1;

/// One step of shedding page tables passes an eighth of their share, up to this, and unmaps up to this many pages.
pub const SHED_STEP_MAX_TABLES: u32 = 256;
pub const SHED_STEP_MAX_PAGES: usize = 512;

/// If this many steps have made no room, the next ones take tables that are in use too.
pub const SHED_SPARING_STEPS: u32 = 16;

/// A fault yields after this many steps.
pub const SHED_FAULT_STEPS_MAX: u32 = SHED_SPARING_STEPS + 4;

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
