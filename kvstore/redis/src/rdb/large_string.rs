//! Stores a string of any length a chunk at a time, expanding it on the way if it is compressed.

use super::MALFORMED;
use super::input::{Input, Pull};
use super::read::{COMPRESSED, Length, Reader};
use crate::limits::CHUNK_BYTES;
use crate::prelude::*;

/// How far back LZF can refer.
const WINDOW_BYTES: usize = 8192;

struct Expander {
    compressed_left: usize,
    /// The window, then what has not been given out yet.
    bytes: Vec<u8>,
    given: usize,
}

impl Expander {
    fn take<'a>(&mut self, input: &'a mut Input<dyn Pull + '_>, len: usize) -> Result<&'a [u8]> {
        self.compressed_left = self.compressed_left.checked_sub(len).ok_or(MALFORMED)?;
        input.bytes(len)
    }

    fn next(&mut self, input: &mut Input<dyn Pull + '_>, len: usize) -> Result<Vec<u8>> {
        let old = self.given.saturating_sub(WINDOW_BYTES);
        self.bytes.drain(..old);
        self.given -= old;
        while self.bytes.len() - self.given < len {
            let control = usize::from(self.take(input, 1)?[0]);
            if control < 32 {
                let literal = self.take(input, control + 1)?;
                self.bytes.extend_from_slice(literal);
                continue;
            }
            let more = if control >> 5 == 7 { usize::from(self.take(input, 1)?[0]) } else { 0 };
            let distance = ((control & 31) << 8 | usize::from(self.take(input, 1)?[0])) + 1;
            let from = self.bytes.len().checked_sub(distance).ok_or(MALFORMED)?;
            // The source may run on into the copy, so each round can take twice as much as the last.
            let end = self.bytes.len() + (control >> 5) + more + 2;
            while self.bytes.len() < end {
                let len = (end - self.bytes.len()).min(self.bytes.len() - from);
                self.bytes.extend_from_within(from..from + len);
            }
        }
        self.given += len;
        Ok(self.bytes[self.given - len..self.given].to_vec())
    }
}

pub fn load(c: &mut Call, key: &[u8], deadline: Option<i64>, input: &mut Input<dyn Pull + '_>) -> Result {
    let mut reader = Reader { source: &mut *input, expanded_max_bytes: 0 };
    let (len, mut expander) = match reader.length_or_special()? {
        Length::Plain(len) => (len, None),
        Length::Special(COMPRESSED) => {
            let expander = Expander { compressed_left: reader.length()? as usize, bytes: Vec::new(), given: 0 };
            (reader.length()?, Some(expander))
        }
        Length::Special(_) => return Err(MALFORMED),
    };
    blob::check_len(c, len)?;
    // Space can be won back while the string goes to a draft.
    c.txn.let_go();
    let mut starts = (0..len as usize).step_by(CHUNK_BYTES);
    let id = blob::build(c, len as usize, |_| {
        let Some(start) = starts.next() else { return Ok(None) };
        let chunk_len = CHUNK_BYTES.min(len as usize - start);
        let chunk = match &mut expander {
            Some(expander) => expander.next(input, chunk_len)?,
            None => input.bytes(chunk_len)?.to_vec(),
        };
        Ok(Some((start / CHUNK_BYTES, chunk)))
    })?;
    if expander.is_some_and(|expander| expander.compressed_left != 0 || expander.given != expander.bytes.len()) {
        return Err(MALFORMED);
    }
    blob::put_chunked(c, key, id, len as usize, deadline)
}
