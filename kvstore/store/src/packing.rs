//! Compresses the bodies that stay in the log.
//!
//! ```text
//! packed body:  its plain length u32 | an LZ4 block
//! ```

use alloc::vec::Vec;
use core::ops::Range;
use lz4_flex::block::{CompressTable, compress_into_with_table, decompress_into, get_maximum_output_size};

const LENGTH_BYTES: usize = 4;
/// Each read of a packed body pays for unpacking all of it, so one is packed only if that saves this share.
const SAVED_MIN_DIVISOR: usize = 8;
/// While bodies will not shrink, up to so many are passed over between two tries.
const SKIPS_MAX: u32 = 16;

/// `None` if it is too short to be a packed body.
pub(crate) fn plain_len(packed: &[u8]) -> Option<u32> {
    packed.first_chunk().copied().map(u32::from_le_bytes)
}

/// Appends a part of the plain body to `out`, or leaves `out` as it was.
pub(crate) fn unpack(packed: &[u8], len: usize, part: Range<usize>, out: &mut Vec<u8>) -> Option<()> {
    let (block, start) = (packed.get(LENGTH_BYTES..)?, out.len());
    if part.len() < len {
        let mut whole = Vec::new();
        return unpack(packed, len, 0..len, &mut whole).map(|()| out.extend_from_slice(&whole[part]));
    }
    out.resize(start + len, 0);
    let is_whole = decompress_into(block, &mut out[start..]).is_ok_and(|made| made == len);
    out.truncate(if is_whole { start + len } else { start });
    is_whole.then_some(())
}

#[derive(Default)]
pub(crate) struct Packer {
    table: CompressTable,
    buffer: Vec<u8>,
    failures: u32,
    skips_left: u32,
}

impl Packer {
    /// If it is worth it, puts the packed body at the start of the plain one, and gives its length.
    pub fn pack(&mut self, body: &mut [u8]) -> Option<usize> {
        if self.skips_left > 0 {
            self.skips_left -= 1;
            return None;
        }
        self.buffer.resize(self.buffer.len().max(get_maximum_output_size(body.len())), 0);
        let len = compress_into_with_table(body, &mut self.buffer, &mut self.table).ok()?;
        if LENGTH_BYTES + len > body.len() - body.len() / SAVED_MIN_DIVISOR {
            self.failures = (self.failures + 1).min(2 * SKIPS_MAX);
            self.skips_left = self.failures / 2;
            return None;
        }
        self.failures = 0;
        let plain_len = (body.len() as u32).to_le_bytes();
        body[..LENGTH_BYTES].copy_from_slice(&plain_len);
        body[LENGTH_BYTES..][..len].copy_from_slice(&self.buffer[..len]);
        Some(LENGTH_BYTES + len)
    }
}
