//! The log: every batch in order, and the home of every body too large for a leaf.
//!
//! ```text
//! block:  salt u64 | mark u64 | next segment u32 | used u16 | first record u16 | data
//! used:   bytes of data | 0x8000: the segment ends here | 0x4000: the first record starts a batch
//! ```
//!
//! Records run on from block to block, but never from one segment to the next. Each segment's salt is one more than
//! the last one's, and each boot starts from a random one, so a block from an earlier use of the segment is never
//! replayed. The salt's low 16 bits are the block's stamp. The mark is the LSN that was durable when the block was
//! sealed. The next segment is chosen in advance, so that recovery can look past a bad block.

mod body;
mod point;
pub(crate) mod record;
mod replay;
mod stranded;
mod tail;
mod unwritten;
mod witness;

use crate::address::{Geometry, Lsn, SegmentId};
use crate::codec::Reader;
pub(crate) use body::read_raw_body;
use pavo_api::block::{PAYLOAD_BYTES, Payload};
pub(crate) use point::{Counters, Point};
pub(crate) use replay::{Replayed, replay};
pub use stranded::{Salvage, Stranded};
pub(crate) use stranded::{Strays, highest_mark, salvage};
pub(crate) use tail::Tail;
pub(crate) use unwritten::Unwritten;
pub(crate) use witness::Witness;

pub(crate) const HEADER_BYTES: usize = 24;
pub(crate) const DATA_BYTES: usize = PAYLOAD_BYTES - HEADER_BYTES;
const ENDS_SEGMENT: u16 = 0x8000;
const STARTS_BATCH: u16 = 0x4000;
const NO_RECORD: u16 = u16::MAX;

pub(crate) fn segment_capacity(geometry: Geometry) -> usize {
    geometry.segment_pages() as usize * DATA_BYTES
}

/// A block boundary in the log. `page` may be one past the segment's last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Position {
    pub segment: SegmentId,
    pub next: SegmentId,
    pub salt: u64,
    pub page: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub salt: u64,
    pub mark: Lsn,
    pub next: SegmentId,
    pub used: usize,
    pub ends_segment: bool,
    /// Format 1 never says so.
    pub starts_batch: bool,
    /// Where in the data the first record that starts in this block does.
    pub first_record: Option<usize>,
}

impl Header {
    fn encode(&self, block: &mut [u8]) {
        block[..8].copy_from_slice(&self.salt.to_le_bytes());
        block[8..16].copy_from_slice(&self.mark.0.to_le_bytes());
        block[16..20].copy_from_slice(&self.next.0.to_le_bytes());
        let flag = |is_set: bool, flag: u16| if is_set { flag } else { 0 };
        let used = self.used as u16 | flag(self.ends_segment, ENDS_SEGMENT) | flag(self.starts_batch, STARTS_BATCH);
        block[20..22].copy_from_slice(&used.to_le_bytes());
        block[22..24].copy_from_slice(&self.first_record.map_or(NO_RECORD, |at| at as u16).to_le_bytes());
    }

    /// The header, and the data in use.
    pub fn decode(block: &Payload) -> Option<(Self, &[u8])> {
        let mut from = Reader(block);
        let (salt, mark, next, used) = (from.u64()?, Lsn(from.u64()?), SegmentId(from.u32()?), from.u16()?);
        let (ends_segment, starts_batch) = (used & ENDS_SEGMENT != 0, used & STARTS_BATCH != 0);
        let used = usize::from(used & !(ENDS_SEGMENT | STARTS_BATCH));
        let first_record = Some(usize::from(from.u16()?)).filter(|&at| at < used);
        Some((Self { salt, mark, next, used, ends_segment, starts_batch, first_record }, from.take(used)?))
    }
}
