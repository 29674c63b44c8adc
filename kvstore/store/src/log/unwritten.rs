//! Tells, without a lock, that a log block has been handed to the volume.
//!
//! Blocks are handed over in order, and each segment's stamp is one more than the last one's. So every block that is
//! still in memory comes after a known one, by a bounded number of stamps.

use super::{Position, segment_capacity};
use crate::address::{Geometry, Link};
use crate::limits::QUEUED_MAX_BLOCKS;
use core::sync::atomic::{AtomicU64, Ordering};

pub(crate) struct Unwritten {
    /// The link that follows the last block handed over. Its page may be one past the segment's last.
    first: AtomicU64,
    /// How many segments the tail can be ahead of that.
    lead_max: u16,
}

impl Unwritten {
    pub fn new(geometry: Geometry, start: Position, batch_max_bytes: usize) -> Self {
        // A batch is admitted only while few blocks are queued. Any two segments in a row are half full between them.
        let queued = 2 * QUEUED_MAX_BLOCKS / geometry.segment_pages() as usize;
        let lead_max = queued + 2 * (batch_max_bytes / segment_capacity(geometry)) + 8;
        let first = Link::new(geometry.page(start.segment, start.page), start.salt as u16);
        Self { first: AtomicU64::new(first.0), lead_max: u16::try_from(lead_max).unwrap_or(u16::MAX) }
    }

    /// Call once the volume has the block.
    pub fn pass(&self, written: Link) {
        self.first.store(written.plus(1).0, Ordering::Release);
    }

    /// It may also say so of an old block whose stamp happens to be close.
    #[inline(always)]
    pub fn may_include(&self, link: Link) -> bool {
        let first = Link(self.first.load(Ordering::Acquire));
        match link.stamp().wrapping_sub(first.stamp()) {
            0 => link.0 >= first.0 || self.lead_max == u16::MAX,
            lead => lead <= self.lead_max,
        }
    }
}
