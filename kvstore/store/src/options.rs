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
    /// How many segments a page of the segment table has, if it is new: a power of two up to 512. Fewer is for tests.
    pub table_page_segments: u32,
    /// How many of those pages stay in memory, besides those that are being worked on.
    pub table_pages_kept: usize,
    /// The features that the caller knows. A volume that uses any other is refused.
    pub features: &'static [&'static str],
    /// A family is keys that are scanned together. Damage to a leaf then spares the families that were not in it.
    pub family_bytes: FamilyBytes,
    /// From a key and its head, whether its body may be compressed. One that is often edited is better left alone: a
    /// small change to it is then logged as a patch.
    pub is_compressible: fn(&[u8], &[u8]) -> bool,
}

impl Options {
    pub fn for_memory(bytes: u64) -> Self {
        let share = usize::try_from(bytes / 16).unwrap_or(usize::MAX);
        let l0_bytes = share.clamp(4 << 20, 512 << 20);
        Self {
            l0_bytes,
            log_span_bytes: (2 * l0_bytes as u64).max(64 << 20),
            batch_max_bytes: share.clamp(4 << 20, 256 << 20),
            truncate_damaged_log: false,
            segment_pages: SEGMENT_MAX_PAGES,
            table_page_segments: 512,
            table_pages_kept: (share >> 19).clamp(16, 1 << 14),
            features: &[],
            family_bytes: |_| 0,
            is_compressible: |_, _| true,
        }
    }
}
