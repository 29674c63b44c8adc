//! Where a body lies in the log's blocks.

use super::{DATA_BYTES, HEADER_BYTES};
use crate::address::Link;
use crate::class;
use crate::error::{Error, Result};
use crate::hunks;
use crate::raw::read_linked_run;
use crate::value::Pointer;
use alloc::vec::Vec;
use core::ops::Range;
use pavo_api::Mapping;
use pavo_api::block::BLOCK_BYTES;

impl Pointer {
    #[cold]
    pub(crate) fn misfit(self) -> Error {
        self.link.damaged("the value that starts there does not fit its patch")
    }

    /// The first block and the number of blocks that a part of the body lies in.
    pub(crate) fn blocks(self, range: &Range<usize>) -> (Link, u64) {
        let (start, end) = (usize::from(self.offset) + range.start, usize::from(self.offset) + range.end);
        (self.link.plus((start / DATA_BYTES) as u64), (end.div_ceil(DATA_BYTES) - start / DATA_BYTES) as u64)
    }
}

/// Replaces `out` with a body that is durable, read past the cache, patched but not unpacked. Says how many blocks it lies in.
pub(crate) fn read_raw_body(mapping: &Mapping, pointer: Pointer, hunks: &[u8], out: &mut Vec<u8>) -> Result<u64> {
    let (first, count) = pointer.blocks(&(0..pointer.len as usize));
    let (blocks, mut offset) = (read_linked_run(mapping, first, count, class::LOG)?, usize::from(pointer.offset));
    out.clear();
    for block in blocks.chunks(BLOCK_BYTES) {
        let data = &block[HEADER_BYTES..][core::mem::take(&mut offset) % DATA_BYTES..DATA_BYTES];
        out.extend_from_slice(&data[..data.len().min(pointer.len as usize - out.len())]);
    }
    hunks::apply(hunks, out, 0).map(|()| count).ok_or_else(|| pointer.misfit())
}
