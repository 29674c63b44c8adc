//! Expands LZF, a few bytes at a time.
//!
//! ```text
//! 000nnnnn | n + 1 bytes                     a literal
//! nnnddddd | if n is 7: more | dddddddd      n + more + 2 bytes, copied from d + 1 bytes back
//! ```

use super::MALFORMED;
use crate::prelude::*;

/// How far back a copy can start.
pub const WINDOW_BYTES: usize = 8192;

/// Compressed bytes, which fail past their end.
pub trait Compressed {
    fn next_bytes(&mut self, len: usize) -> Result<&[u8]>;
}

impl Compressed for &[u8] {
    fn next_bytes(&mut self, len: usize) -> Result<&[u8]> {
        self.split_off(..len).ok_or(MALFORMED)
    }
}

/// Adds to `out`, which has the window, until it has at least `least` bytes. It fails rather than pass `most`.
pub fn expand(source: &mut impl Compressed, out: &mut Vec<u8>, least: usize, most: usize) -> Result {
    while out.len() < least {
        let control = usize::from(source.next_bytes(1)?[0]);
        let count = match control >> 5 {
            0 => control + 1,
            7 => 9 + usize::from(source.next_bytes(1)?[0]),
            short => short + 2,
        };
        pavo_api::turn::spend(4 * count);
        let end = Some(out.len() + count).filter(|&end| end <= most).ok_or(MALFORMED)?;
        if control < 32 {
            out.extend_from_slice(source.next_bytes(count)?);
            continue;
        }
        let distance = ((control & 31) << 8 | usize::from(source.next_bytes(1)?[0])) + 1;
        let from = out.len().checked_sub(distance).ok_or(MALFORMED)?;
        // The source may run on into the copy, so each round can take twice as much as the last.
        while out.len() < end {
            out.extend_from_within(from..from + (end - out.len()).min(out.len() - from));
        }
    }
    Ok(())
}
