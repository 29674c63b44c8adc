//! Every limit of the store.

/// The format that is written, and the newest that can be read.
pub const FORMAT_VERSION: u32 = 2;
pub const KEY_MAX_BYTES: usize = (1 << 20) + (1 << 10);
pub const HEAD_MAX_BYTES: usize = 63;
pub const BODY_MAX_BYTES: usize = 128 << 10;
/// A body up to this size lives in the leaf, so it costs no second read and no collection.
pub const INLINE_MAX_BYTES: usize = 128;
/// About as many misses as a processor keeps under way.
pub const WARMED_MAX_KEYS: usize = 16;
pub const COUNTERS: usize = 64;
pub const SNAPSHOTS_MAX: usize = 32;
pub const NAME_MAX_BYTES: usize = 128;
/// All notes together, since each commit writes them.
pub const NOTE_MAX_BYTES: usize = 256 << 10;
pub const VOLUME_MIN_BYTES: u64 = VOLUME_MIN_SEGMENTS * SEGMENT_MAX_PAGES as u64 * 4096;

/// They are the first pages of the volume.
pub(crate) const SUPERBLOCK_COPIES: usize = 4;
pub(crate) const VOLUME_MIN_SEGMENTS: u64 = 32;
/// A volume of this size keeps the two copies of an index node, or of its metadata, in different segments.
pub(crate) const APART_MIN_SEGMENTS: u64 = 64;
pub(crate) const SEGMENT_MIN_PAGES: u32 = 8;
pub(crate) const SEGMENT_MAX_PAGES: u32 = 512;
/// A node holds this much of a key. With the largest filter, three such cells still fit.
pub(crate) const SHORT_KEY_MAX_BYTES: usize = 960;
/// What the index holds for a key. A slot in L0 gives its room in one byte, as a multiple of four.
pub(crate) const VALUE_MAX_BYTES: usize = 252;
/// A larger body is always written whole, since a patched one is read whole.
pub(crate) const PATCHED_BODY_MAX_BYTES: usize = 4096;
/// Only so many of a batch's first writes take patches from their drafts, since its size does not count those.
pub(crate) const DRAFTED_MAX_WRITES: usize = 16;
pub(crate) const FILTER_MAX_BYTES: usize = 256;
/// With so many runs, a spill goes into the top one whatever that costs.
pub(crate) const RUNS_MAX: usize = 32;
/// Writers wait while this many log blocks have yet to be handed to the volume.
pub(crate) const QUEUED_MAX_BLOCKS: usize = 512;
/// A writer that has waited this long for space is told that the volume is full.
pub(crate) const SPACE_WAIT_MAX_MS: u64 = 30_000;
/// The same for an ordinary write to a volume that is being emptied, where there may always be more to win.
pub(crate) const FULL_WAIT_MAX_MS: u64 = 1000;
/// Tidying starts once nothing has been written for this long.
pub(crate) const IDLE_AFTER_MS: u64 = 1000;
pub(crate) const RETRY_AFTER_MS: u64 = 1000;
pub(crate) const PROBLEMS_LISTED_MAX: usize = 1000;
/// A block counts as damaged once it has failed this often in a row.
pub(crate) const DAMAGE_ATTEMPTS: u32 = 8;
/// Each commit writes the gaps, and lookups search them. With this many, only a repair makes more.
pub(crate) const GAPS_MAX: usize = 4096;
/// The search for the rest of a broken log ends after this many other free segments in a row. The lowest are used first.
pub(crate) const STRAY_GAP_MAX_SEGMENTS: usize = 256;
/// The witness is flushed by itself once the log has been quiet for this long.
pub(crate) const WITNESS_FLUSH_AFTER_MS: u64 = 50;
/// The first scrub starts this long after a boot, and one that a failed read calls for this long after the last.
pub(crate) const SCRUB_PAUSE_MS: u64 = 60_000;
pub(crate) const SCRUB_PERIOD_MS: u64 = 24 * 3_600_000;
/// After a search for what keeps segments from being freed has gained nothing.
pub(crate) const RESCUE_PAUSE_MS: u64 = 10_000;
