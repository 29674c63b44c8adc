//! Where things are on the volume.

use crate::error::{Error, Result};
use crate::limits::{SEGMENT_MAX_PAGES, SEGMENT_MIN_PAGES};
use pavo_api::block::{BLOCK_BYTES, Payload};
use pavo_api::{Mapping, PageNo};

/// A batch's number. The first is 1, and none is used twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lsn(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SegmentId(pub u32);

/// The size of a segment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Geometry {
    shift: u32,
}

impl Geometry {
    pub fn new(segment_pages: u32) -> Option<Self> {
        let valid = segment_pages.is_power_of_two() && (SEGMENT_MIN_PAGES..=SEGMENT_MAX_PAGES).contains(&segment_pages);
        valid.then(|| Self { shift: segment_pages.trailing_zeros() })
    }

    pub fn segment_pages(self) -> u32 {
        1 << self.shift
    }

    pub fn segment_bytes(self) -> u64 {
        (BLOCK_BYTES as u64) << self.shift
    }

    pub fn segment_of(self, page: PageNo) -> SegmentId {
        SegmentId((page.0 >> self.shift) as u32)
    }

    pub fn page(self, segment: SegmentId, index: u32) -> PageNo {
        PageNo((u64::from(segment.0) << self.shift) + u64::from(index))
    }

    pub fn whole_segments(self, pages: u64) -> u32 {
        u32::try_from(pages >> self.shift).unwrap_or(u32::MAX)
    }
}

/// A page number in the low 48 bits, and in the high 16 the stamp that the page must start with.
///
/// A segment gets a new stamp each time it is used. So a block left from an earlier use, which has a good checksum,
/// is still not taken for the one that was meant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Link(pub u64);

pub(crate) const STAMP_BYTES: usize = 2;

pub(crate) fn stamp_of(payload: &Payload) -> u16 {
    u16::from_le_bytes([payload[0], payload[1]])
}

impl Link {
    pub fn new(page: PageNo, stamp: u16) -> Self {
        Self(page.0 | u64::from(stamp) << 48)
    }

    pub fn page(self) -> PageNo {
        PageNo(self.0 & ((1 << 48) - 1))
    }

    pub fn stamp(self) -> u16 {
        (self.0 >> 48) as u16
    }

    pub fn plus(self, pages: u64) -> Self {
        Self(self.0 + pages)
    }

    pub fn damaged(self, what: &'static str) -> Error {
        Error::Damaged { page: self.page(), what }
    }

    /// As [`Mapping::read`]. `look` gives `None` for contents that make no sense.
    #[inline(always)]
    pub fn read<R>(self, mapping: &Mapping, mut look: impl FnMut(&Payload) -> Option<R>) -> Result<R> {
        let stamp = self.stamp();
        let found =
            mapping.read(self.page(), |payload| if stamp_of(payload) == stamp { look(payload) } else { None })?;
        found.ok_or_else(|| self.damaged("it is not the block that was written there"))
    }
}
