//! How much memory and log the store may use, and what it must know of its caller's data.

use crate::limits::SEGMENT_MAX_PAGES;

/// From a key's first byte, the length of the prefix that names its family: 3 to 9 bytes, or 0 for none.
pub type FamilyBytes = fn(u8) -> usize;

#[derive(Clone, Debug)]
pub struct Options {
    /// L0 is spilled at this size, or at a 32nd of the volume. Two such tables can exist at once.
    pub l0_bytes: usize,
    /// L0 is also spilled once it covers this much log, or an eighth of the volume. A restart replays at most twice
    /// that.
    pub log_span_bytes: u64,
    pub batch_max_bytes: usize,
    /// Whether to open a volume whose log is damaged, giving up the batches from the damage on.
    pub truncate_damaged_log: bool,
    /// A power of two from 8 to 512, fixed when the volume is formatted. A record must fit in a segment, so anything
    /// but 512 is for tests.
    pub segment_pages: u32,
    /// The features that the caller knows. A volume that uses any other is refused.
    pub features: &'static [&'static str],
    /// A family is keys that are scanned together. Damage to a leaf then spares the families that were not in it.
    pub family_bytes: FamilyBytes,
}

impl Options {
    pub fn for_memory(bytes: u64) -> Self {
        let share = usize::try_from(bytes / 16).unwrap_or(usize::MAX);
        Self {
            l0_bytes: share.clamp(4 << 20, 32 << 20),
            log_span_bytes: 64 << 20,
            batch_max_bytes: share.clamp(4 << 20, 256 << 20),
            truncate_damaged_log: false,
            segment_pages: SEGMENT_MAX_PAGES,
            features: &[],
            family_bytes: |_| 0,
        }
    }
}
