//! The limits of the data. docs/limits.md says what a client sees at each.

pub const DATABASES: usize = 16;
pub const KEY_MAX_BYTES: usize = 64 << 10;

/// A string that is written whole and is no longer than this is one record.
pub const WHOLE_STRING_MAX_BYTES: usize = 64 << 10;
/// The pieces of any other string, and so the most that changing one byte rewrites.
pub const CHUNK_BYTES: usize = 16 << 10;
pub const READ_AHEAD_CHUNKS: usize = 16;
/// A batch of a staged value, of the sweeper or of the reaper is committed at about this size.
pub const STEP_BYTES: usize = 256 << 10;
pub const STEP_RECORDS: usize = 256;

/// A repair lists this much of a name.
pub const REPORTED_NAME_MAX_BYTES: usize = 1024;

/// Keys whose records are asked for at once, by work on many of them.
pub const PREFETCH_GROUP_KEYS: usize = 128;

/// A longer buffer for keys or effects is not kept between batches.
pub const SCRATCH_KEPT_BYTES: usize = 256;

/// The longest field of a hash, member of a set or sorted set, and name of a group or consumer.
pub const NAME_MAX_BYTES: usize = 1 << 20;

/// Counts in a tree are 32 bits wide.
pub const TREE_MAX_ITEMS: u64 = u32::MAX as u64;

/// A hash or set stays inside its metadata record up to this.
pub const PACKED_MAX_BYTES: usize = 2048;

/// A tree's node splits past this. A change rewrites one node of each level, so nodes are small.
pub const NODE_MAX_BYTES: usize = 1024;

/// A longer key of a tree is stored outside its node.
pub const INLINE_KEY_MAX_BYTES: usize = 128;

/// How much of such a key an ordered tree keeps in the node.
pub const TREE_KEY_PREFIX_BYTES: usize = 48;

/// The root of a list's tree leaves the metadata record past this, since every few pushes write that record whole.
pub const LIST_ROOT_MAX_BYTES: usize = 64;

/// A list's metadata record leads straight to up to so many leaves at each end.
pub const SHELF_MAX_LEAVES: usize = 8;
/// So many of them stay when the rest pass to the tree.
pub const SHELF_KEPT_LEAVES: usize = 3;

/// A long element is cut into records of this size.
pub const ELEMENT_CHUNK_BYTES: usize = 64 << 10;

/// Nodes that one edit keeps in memory, so that it writes each only once.
pub const CACHED_NODES_MAX: usize = 1024;

/// A leaf that is only read is kept too, while there are fewer nodes than this.
pub const CACHED_WITH_LEAVES_MAX: usize = 8;

/// The names that an unfinished removal lists are stored, and removed, in groups of up to this.
pub const LISTED_GROUP_MAX_NAMES: usize = 64;
pub const LISTED_GROUP_MAX_BYTES: usize = 8 << 10;

/// A removal of a range, or a pop, deletes up to this many elements in its own batch. A larger one cuts them out as debris.
pub const UNCUT_MAX_ELEMENTS: u64 = 128;

/// A batch of the reclaimer ends at about so many writes, since commands on its key wait for it.
pub const RECLAIM_STEP_WRITES: u64 = 256;

/// A stream's run has a record of its own if it has at least this many entries.
pub const RECORDED_RUN_MIN_ENTRIES: u64 = 8;

/// Records asked for at once, ahead of their use.
pub const PREFETCH_MAX_RECORDS: usize = 32;

/// A smaller buffer is not asked for first.
pub const UNCHARGED_MAX_BYTES: usize = 16 << 10;

/// About what the heap spends on one item of a temporary collection, beside the item's bytes.
pub const ITEM_OVERHEAD_BYTES: usize = 80;

/// Random fields of a hash are exactly uniform up to this many, which are all read.
pub const UNIFORM_HASH_MAX_FIELDS: u64 = 512;

/// The latest deadline of a hash's field, in the year 4199. Redis takes no later one.
pub const FIELD_DEADLINE_MAX_MS: i64 = (1 << 46) - 1;

/// A consumer that finds nothing to read is noted as seen no more often than this, since each note is a write.
pub const SEEN_GRAIN_MS: i64 = 50;
/// A key's entry in the deadline index may lead its deadline by this share of the time that is left.
pub(crate) const LEAD_DIVISOR: i64 = 16;
/// The reaper may have to write the body of such a key again.
pub(crate) const LED_BODY_MAX_BYTES: usize = 1 << 10;
