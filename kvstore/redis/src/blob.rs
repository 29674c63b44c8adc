//! How a string is stored.
//!
//! A small string is the body of its key's record. A large one has an id, its length (u64 LE) as the head's extra,
//! and chunks under `id | index: u32`. A chunk that is missing or short reads as zeros up to the string's length.

use crate::client::Nesting;
use crate::limits::{BUFFERED_REPLY_MAX_BYTES, CHUNK_BYTES, READ_AHEAD_CHUNKS, WHOLE_STRING_MAX_BYTES};
use crate::output::{Piece, Splice};
use crate::peer::Charge;
use crate::prelude::*;
use core::ops::Range;

pub fn chunk_key(id: u64, index: usize) -> Vec<u8> {
    element_key(id, &[&(index as u32).to_be_bytes()])
}

pub fn len(entry: &Entry) -> usize {
    match entry.extra().first_chunk() {
        Some(len) => u64::from_le_bytes(*len) as usize,
        None => entry.record.body_len(),
    }
}

/// A primary has applied a limit of its own, so it is held only to what the numbers of chunks can count.
pub fn len_max(c: &Call) -> u64 {
    if c.client.follows_primary {
        (CHUNK_BYTES as u64) << u32::BITS
    } else {
        c.server.setting(Id::ProtoMaxBulkLen) as u64
    }
}

pub fn check_len(c: &Call, len: u64) -> Result {
    if len > len_max(c) {
        return Err("ERR string exceeds maximum allowed size (proto-max-bulk-len)".into());
    }
    Ok(())
}

/// Calls `visit` with each stretch of `range` in order: a part of a record's body, or a number of zeros.
fn walk(
    c: &mut Call,
    entry: &Entry,
    range: Range<usize>,
    read_ahead: bool,
    mut visit: impl FnMut(&mut Call, Option<&Record>, Range<usize>) -> Result,
) -> Result {
    let Some(id) = entry.id.filter(|_| !range.is_empty()) else {
        return if range.is_empty() { Ok(()) } else { visit(c, Some(&entry.record), range) };
    };
    let indexes = range.start / CHUNK_BYTES..range.end.div_ceil(CHUNK_BYTES);
    let mut at = range.start;
    let mut group = Vec::new();
    for first in indexes.clone().step_by(READ_AHEAD_CHUNKS) {
        for index in first..indexes.end.min(first + READ_AHEAD_CHUNKS) {
            c.pace()?;
            group.extend(c.txn.get(&chunk_key(id, index))?.map(|record| (index * CHUNK_BYTES, record)));
        }
        if read_ahead && indexes.len() > 1 {
            group.iter().take(c.server.chunks_ahead()).for_each(|(_, record)| c.txn.prefetch_body(record));
        }
        for (start, record) in group.drain(..) {
            let stored = start.max(range.start)..(start + record.body_len().min(CHUNK_BYTES)).min(range.end);
            if !stored.is_empty() {
                if stored.start > at {
                    visit(c, None, 0..stored.start - at)?;
                }
                visit(c, Some(&record), stored.start - start..stored.end - start)?;
                at = stored.end;
            }
        }
    }
    if at < range.end { visit(c, None, 0..range.end - at) } else { Ok(()) }
}

/// Appends `range`, which lies within the string, to `bytes`.
pub fn read(c: &mut Call, entry: &Entry, range: Range<usize>, bytes: &mut Vec<u8>) -> Result {
    c.charge(range.len().saturating_sub(bytes.capacity() - bytes.len()))?;
    bytes.try_reserve(range.len()).map_err(|_| Error::Memory)?;
    walk(c, entry, range, true, |c, record, part| {
        match record {
            Some(record) => c.txn.read(record, part, bytes)?,
            None => bytes.resize(bytes.len() + part.len(), 0),
        }
        Ok(())
    })
}

/// The whole string, charged to the client.
pub fn read_all(c: &mut Call, entry: &Entry) -> Result<Vec<u8>> {
    let mut bytes = c.buffer(len(entry))?;
    read(c, entry, 0..len(entry), &mut bytes)?;
    Ok(bytes)
}

/// What makes up `range`, to be read once the call has ended.
pub fn pieces(c: &mut Call, entry: &Entry, range: Range<usize>) -> Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    walk(c, entry, range, false, |c, record, part| {
        pieces.push(Piece { body: record.map(|record| c.txn.hold(record)), part });
        Ok(())
    })?;
    Ok(pieces)
}

/// Replies with `range`, which lies within the string.
pub fn reply(c: &mut Call, entry: &Entry, range: Range<usize>) -> Result {
    c.out.bulk_header(range.len());
    let is_small = c.out.bytes().len() + range.len() <= BUFFERED_REPLY_MAX_BYTES || entry.id.is_none();
    if is_small || c.client.nesting == Nesting::Script {
        c.out.room(range.len() + 2);
        walk(c, entry, range, true, |c, record, part| {
            Ok(c.out.raw_with(part.len(), |bytes| match record {
                Some(record) => c.txn.read(record, part, bytes),
                None => {
                    bytes.resize(bytes.len() + part.len(), 0);
                    Ok(())
                }
            })?)
        })?;
    } else {
        let memory = Charge::new(&c.client.peer, (range.len() / CHUNK_BYTES + 2) * 2 * size_of::<Piece>())?;
        let pieces = pieces(c, entry, range)?;
        c.client.backlog.splices.push(Splice { at: c.out.bytes().len(), pieces, _memory: memory });
    }
    c.out.raw(b"\r\n");
    Ok(())
}

/// Makes `key` name the string whose chunks are under `id`.
pub fn put_chunked(c: &mut Call, key: &[u8], id: u64, len: usize, deadline: Option<i64>) -> Result {
    c.put(key, Head { kind: Kind::String, deadline, id: Some(id), extra: &(len as u64).to_le_bytes() }, &[])
}

/// Sets `key` to a string, whatever it held.
#[inline]
pub fn put(c: &mut Call, key: &[u8], bytes: &[u8], deadline: Option<i64>) -> Result {
    if bytes.len() <= WHOLE_STRING_MAX_BYTES {
        c.put(key, Head { kind: Kind::String, deadline, id: None, extra: &[] }, bytes)
    } else {
        rewrite(c, key, None, 0, bytes, deadline)
    }
}

/// Overwrites part of `key`'s string, which is `old` or missing. It grows as needed, and a gap is zeros.
pub fn write(c: &mut Call, key: &[u8], old: Option<&Entry>, offset: usize, bytes: &[u8]) -> Result {
    let (old_len, deadline) = old.map_or((0, None), |old| (len(old), old.deadline));
    let end = offset + bytes.len();
    match old.and_then(|old| old.id) {
        Some(id) if fits_batch(c, bytes.len()) => {
            for index in offset / CHUNK_BYTES..end.div_ceil(CHUNK_BYTES) {
                let chunk = merged_chunk(c, old, index, offset, bytes)?;
                c.txn.put(&chunk_key(id, index), &[], &chunk)?;
            }
            if end > old_len { put_chunked(c, key, id, end, deadline) } else { Ok(()) }
        }
        None if end.max(old_len) <= CHUNK_BYTES => {
            let mut whole = merged_chunk(c, old, 0, offset, bytes)?;
            whole.resize(end.max(old_len), 0);
            put(c, key, &whole, deadline)
        }
        _ => rewrite(c, key, old, offset, bytes, deadline),
    }
}

fn fits_batch(c: &Call, bytes: usize) -> bool {
    bytes <= limits::STEP_BYTES || c.txn.bytes() + bytes <= c.server.store.batch_max_bytes() / 2
}

/// Chunk `index` of `old` once `bytes` are written at `offset`.
fn merged_chunk(c: &mut Call, old: Option<&Entry>, index: usize, offset: usize, bytes: &[u8]) -> Result<Vec<u8>> {
    let start = index * CHUNK_BYTES;
    let new = offset.max(start)..(offset + bytes.len()).min(start + CHUNK_BYTES);
    let mut chunk = Vec::new();
    if let Some(old) = old.filter(|old| len(old) > start && new.len() < CHUNK_BYTES) {
        read(c, old, start..len(old).min(start + CHUNK_BYTES), &mut chunk)?;
    }
    if !new.is_empty() {
        chunk.resize(chunk.len().max(new.end - start), 0);
        chunk[new.start - start..new.end - start].copy_from_slice(&bytes[new.start - offset..new.end - offset]);
    }
    trim_zeros(&mut chunk);
    Ok(chunk)
}

pub fn trim_zeros(chunk: &mut Vec<u8>) {
    chunk.truncate(chunk.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
}

/// Builds the result of a write under a new id.
#[cold]
fn rewrite(
    c: &mut Call,
    key: &[u8],
    old: Option<&Entry>,
    offset: usize,
    bytes: &[u8],
    deadline: Option<i64>,
) -> Result {
    let (old_len, end) = (old.map_or(0, len), offset + bytes.len());
    let kept = old_len.div_ceil(CHUNK_BYTES);
    let mut indexes = (0..kept).chain((offset / CHUNK_BYTES).max(kept)..end.div_ceil(CHUNK_BYTES));
    let id = build(c, old_len + bytes.len(), |c| {
        indexes.next().map(|index| Ok((index, merged_chunk(c, old, index, offset, bytes)?))).transpose()
    })?;
    put_chunked(c, key, id, end.max(old_len), deadline)
}

/// Stores the numbered chunks that `next` gives, about `bytes` in all, and returns their id.
pub fn build(
    c: &mut Call,
    bytes: usize,
    mut next: impl FnMut(&mut Call) -> Result<Option<(usize, Vec<u8>)>>,
) -> Result<u64> {
    let is_small = bytes <= limits::STEP_BYTES && c.txn.bytes() <= c.server.store.batch_max_bytes() / 4;
    let mut draft = (!is_small).then(|| c.draft()).transpose()?;
    let id = draft.as_ref().map_or_else(|| c.new_id(), |draft| draft.id());
    while let Some((index, chunk)) = next(c)? {
        c.pace()?;
        match &mut draft {
            _ if chunk.is_empty() => {}
            Some(draft) => draft.put(&chunk_key(id, index), &[], &chunk)?,
            None => c.txn.put(&chunk_key(id, index), &[], &chunk)?,
        }
    }
    draft.map_or(Ok(id), |draft| c.publish(draft))
}
