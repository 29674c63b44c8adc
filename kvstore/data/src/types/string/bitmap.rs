//! Strings as arrays of bits, in which bit 0 is the highest of the first byte. Large ones are read a window at a time.

use crate::limits::CHUNK_BYTES;
use crate::prelude::*;
use crate::types::collection::Names;
use crate::types::string;
use core::ops::{ControlFlow, Range};

const WINDOW_BYTES: usize = 8 * CHUNK_BYTES;

/// The bytes of `range`, with zeros where the string has none.
pub(super) fn read_padded(db: &mut Db, entry: Option<&Entry>, range: Range<usize>) -> Result<Vec<u8>> {
    pavo_api::turn::spend(range.len());
    let mut bytes = Vec::with_capacity(range.len());
    if let Some(entry) = entry {
        string::read(db, entry, range.start.min(string::len(entry))..range.end.min(string::len(entry)), &mut bytes)?;
    }
    bytes.resize(range.len(), 0);
    Ok(bytes)
}

/// Gives the old bit, and whether the string has changed.
pub fn set(db: &mut Db, key: &[u8], bit: usize, is_on: bool) -> Result<(bool, bool)> {
    let entry = db.find_as(key, Kind::String)?;
    let (at, mask) = (bit / 8, 0x80 >> (bit % 8));
    let old = read_padded(db, entry.as_ref(), at..at + 1)?[0];
    let new = if is_on { old | mask } else { old & !mask };
    let changes = new != old || at >= entry.as_ref().map_or(0, string::len);
    if changes {
        string::write(db, key, entry.as_ref(), at, &[new])?;
    }
    Ok((old & mask != 0, changes))
}

pub fn get(db: &mut Db, key: &[u8], bit: usize) -> Result<bool> {
    let entry = db.find_as(key, Kind::String)?;
    Ok(read_padded(db, entry.as_ref(), bit / 8..bit / 8 + 1)?[0] & 0x80 >> (bit % 8) != 0)
}

/// Shows `visit` the bytes that hold `bits`, XORed with `flip` and then cleared outside `bits`, and where they start.
fn each_window(
    db: &mut Db,
    entry: &Entry,
    bits: Range<usize>,
    flip: u8,
    mut visit: impl FnMut(usize, &[u8]) -> ControlFlow<()>,
) -> Result {
    let bytes = bits.start / 8..bits.end.div_ceil(8);
    for start in bytes.clone().step_by(WINDOW_BYTES) {
        let end = bytes.end.min(start + WINDOW_BYTES);
        let mut window = read_padded(db, Some(entry), start..end)?;
        window.iter_mut().for_each(|byte| *byte ^= flip);
        if start == bytes.start {
            window[0] &= 0xff >> (bits.start % 8);
        }
        if end == bytes.end {
            window[end - start - 1] &= 0xff << (8 * end - bits.end);
        }
        if visit(start, &window).is_break() {
            break;
        }
    }
    Ok(())
}

/// How many of these bits, which lie within the string, are set.
pub fn count(db: &mut Db, entry: &Entry, bits: Range<usize>) -> Result<u64> {
    let mut count = 0;
    each_window(db, entry, bits, 0, |_, window| {
        let (words, rest) = window.as_chunks();
        let words = words.iter().map(|word| u64::from_ne_bytes(*word)).chain(rest.iter().map(|&byte| byte.into()));
        count += words.map(|word| u64::from(word.count_ones())).sum::<u64>();
        ControlFlow::Continue(())
    })?;
    Ok(count)
}

/// The first of these bits, which lie within the string, that has a value.
pub fn position(db: &mut Db, entry: &Entry, bits: Range<usize>, is_on: bool) -> Result<Option<usize>> {
    let mut found = None;
    each_window(db, entry, bits, if is_on { 0 } else { 0xff }, |start, window| {
        let Some(index) = window.iter().position(|&byte| byte != 0) else { return ControlFlow::Continue(()) };
        found = Some(8 * (start + index) + window[index].leading_zeros() as usize);
        ControlFlow::Break(())
    })?;
    Ok(found)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    And,
    Or,
    Xor,
    Not,
    /// The bits of the first string that no other has.
    OnlyFirst,
    /// The bits of the others that the first lacks.
    OnlyOthers,
    /// The bits of the first that some other has.
    FirstAndOthers,
    /// The bits that just one has.
    One,
}

fn combine(db: &mut Db, operation: Operation, sources: &[Option<Entry>], range: Range<usize>) -> Result<Vec<u8>> {
    let mut result = vec![if matches!(operation, Operation::And | Operation::Not) { 0xff } else { 0 }; range.len()];
    let mut seen = vec![0; if operation == Operation::One { range.len() } else { 0 }];
    for (index, source) in sources.iter().enumerate().rev() {
        db.pace()?;
        let pairs = result.iter_mut().zip(read_padded(db, source.as_ref(), range.clone())?);
        match (operation, index) {
            (Operation::And, _) | (Operation::FirstAndOthers, 0) => pairs.for_each(|(result, byte)| *result &= byte),
            (Operation::Xor | Operation::Not, _) => pairs.for_each(|(result, byte)| *result ^= byte),
            (Operation::OnlyFirst, 0) => pairs.for_each(|(result, byte)| *result = byte & !*result),
            (Operation::OnlyOthers, 0) => pairs.for_each(|(result, byte)| *result &= !byte),
            (Operation::One, _) => pairs.zip(&mut seen).for_each(|((result, byte), seen)| {
                (*result, *seen) = (*result & !byte | byte & !*seen, *seen | byte);
            }),
            _ => pairs.for_each(|(result, byte)| *result |= byte),
        }
    }
    Ok(result)
}

/// Gives the length of the result. An empty one is not stored, and leaves `key` as it is.
pub fn store<'k>(db: &mut Db, key: &[u8], operation: Operation, keys: impl Names<'k>) -> Result<usize> {
    let mut sources = db.buffer(keys.len())?;
    for key in keys {
        sources.push(db.find_as(key, Kind::String)?);
    }
    let len = sources.iter().flatten().map(string::len).max().unwrap_or(0);
    if len > limits::WHOLE_STRING_MAX_BYTES {
        let mut starts = (0..len).step_by(CHUNK_BYTES);
        let id = string::build(db, len, |db| {
            let Some(start) = starts.next() else { return Ok(None) };
            let mut chunk = combine(db, operation, &sources, start..len.min(start + CHUNK_BYTES))?;
            string::trim_zeros(&mut chunk);
            Ok(Some((start / CHUNK_BYTES, chunk)))
        })?;
        string::put_chunked(db, key, id, len, None)?;
    } else if len > 0 {
        let result = combine(db, operation, &sources, 0..len)?;
        string::put(db, key, &result, None)?;
    }
    Ok(len)
}
