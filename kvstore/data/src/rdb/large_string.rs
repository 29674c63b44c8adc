//! Stores a string of any length a chunk at a time, expanding it on the way if it is compressed.

use super::input::{Input, Pull};
use super::lzf::{self, Compressed};
use super::read::{COMPRESSED, Length, Reader};
use crate::codec::atom::MALFORMED;
use crate::limits::CHUNK_BYTES;
use crate::prelude::*;
use crate::types::string;

/// So many more bytes of an input.
struct Limited<'i, 'p>(&'i mut Input<dyn Pull + 'p>, &'i mut usize);

impl Compressed for Limited<'_, '_> {
    fn next_bytes(&mut self, len: usize) -> Result<&[u8]> {
        *self.1 = self.1.checked_sub(len).ok_or(MALFORMED)?;
        self.0.bytes(len)
    }
}

struct Expander {
    compressed_left: usize,
    /// The window, then what has not been given out yet.
    bytes: Vec<u8>,
    given: usize,
}

impl Expander {
    fn next(&mut self, input: &mut Input<dyn Pull + '_>, len: usize) -> Result<Vec<u8>> {
        let old = self.given.saturating_sub(lzf::WINDOW_BYTES);
        self.bytes.drain(..old);
        self.given = self.given - old + len;
        lzf::expand(&mut Limited(input, &mut self.compressed_left), &mut self.bytes, self.given, usize::MAX)?;
        Ok(self.bytes[self.given - len..self.given].to_vec())
    }
}

pub fn load(db: &mut Db, key: &[u8], deadline: Option<i64>, input: &mut Input<dyn Pull + '_>) -> Result {
    let mut reader = Reader { source: &mut *input, expanded_max_bytes: 0 };
    let (len, mut expander) = match reader.length_or_special()? {
        Length::Plain(len) => (len, None),
        Length::Special(COMPRESSED) => {
            let expander = Expander { compressed_left: reader.length()? as usize, bytes: Vec::new(), given: 0 };
            (reader.length()?, Some(expander))
        }
        Length::Special(_) => return Err(MALFORMED),
    };
    string::check_len(db, len)?;
    // Space can be won back while the string goes to a staged value.
    db.txn.let_go();
    let mut starts = (0..len as usize).step_by(CHUNK_BYTES);
    let id = string::build(db, len as usize, |_| {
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
    string::put_chunked(db, key, id, len as usize, deadline)
}
