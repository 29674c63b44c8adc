//! How a string is stored.
//!
//! A small string is the body of its key's record. A large one has an id, its length (u64 LE) as the head's extra,
//! and chunks under `id | index: u32`. A chunk that is missing or short reads as zeros up to the string's length.

use crate::db::{Upload, chunk_key};
use crate::limits::{CHUNK_BYTES, READ_AHEAD_CHUNKS, WHOLE_STRING_MAX_BYTES};
use crate::prelude::*;
use core::ops::Range;
use pavo_store::Held;

/// Part of a record's body, or as many zeros. It stays readable after its batch has ended.
pub struct Piece {
    pub body: Option<Held>,
    pub part: Range<usize>,
}

pub fn len(entry: &Entry) -> usize {
    match entry.extra().first_chunk() {
        Some(len) => u64::from_le_bytes(*len) as usize,
        None => entry.record.body_len(),
    }
}

/// A primary has applied a limit of its own, so it is held only to what the numbers of chunks can count.
pub fn len_max(db: &Db) -> u64 {
    if db.follows_primary() { (CHUNK_BYTES as u64) << u32::BITS } else { db.setting(Setting::ProtoMaxBulkLen) as u64 }
}

pub fn check_len(db: &Db, len: u64) -> Result {
    if len > len_max(db) {
        return Err("ERR string exceeds maximum allowed size (proto-max-bulk-len)".into());
    }
    Ok(())
}

/// Calls `visit` with each stretch of `range` in order: a part of a record's body, or a number of zeros.
pub fn walk(
    db: &mut Db,
    entry: &Entry,
    range: Range<usize>,
    read_ahead: bool,
    mut visit: impl FnMut(&mut Db, Option<&Record>, Range<usize>) -> Result,
) -> Result {
    let Some(id) = entry.id.filter(|_| !range.is_empty()) else {
        return if range.is_empty() { Ok(()) } else { visit(db, Some(&entry.record), range) };
    };
    let indexes = range.start / CHUNK_BYTES..range.end.div_ceil(CHUNK_BYTES);
    let mut at = range.start;
    let mut group = Vec::new();
    for first in indexes.clone().step_by(READ_AHEAD_CHUNKS) {
        for index in first..indexes.end.min(first + READ_AHEAD_CHUNKS) {
            db.pace()?;
            group.extend(db.txn.get(&chunk_key(id, index))?.map(|record| (index * CHUNK_BYTES, record)));
        }
        if read_ahead && indexes.len() > 1 {
            group.iter().take(db.dataset.chunks_ahead()).for_each(|(_, record)| db.txn.prefetch_body(record));
        }
        for (start, record) in group.drain(..) {
            let stored = start.max(range.start)..(start + record.body_len().min(CHUNK_BYTES)).min(range.end);
            if !stored.is_empty() {
                if stored.start > at {
                    visit(db, None, 0..stored.start - at)?;
                }
                visit(db, Some(&record), stored.start - start..stored.end - start)?;
                at = stored.end;
            }
        }
    }
    if at < range.end { visit(db, None, 0..range.end - at) } else { Ok(()) }
}

/// Appends `range`, which lies within the string, to `bytes`.
pub fn read(db: &mut Db, entry: &Entry, range: Range<usize>, bytes: &mut Vec<u8>) -> Result {
    db.charge(range.len().saturating_sub(bytes.capacity() - bytes.len()))?;
    bytes.try_reserve(range.len()).map_err(|_| Error::Memory)?;
    walk(db, entry, range, true, |db, record, part| {
        match record {
            Some(record) => db.txn.read(record, part, bytes)?,
            None => bytes.resize(bytes.len() + part.len(), 0),
        }
        Ok(())
    })
}

/// The whole string, if there is memory for it.
pub fn read_all(db: &mut Db, entry: &Entry) -> Result<Vec<u8>> {
    let mut bytes = db.buffer(len(entry))?;
    read(db, entry, 0..len(entry), &mut bytes)?;
    Ok(bytes)
}

/// What makes up `range`, to be read once the batch has ended.
pub fn pieces(db: &mut Db, entry: &Entry, range: Range<usize>) -> Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    walk(db, entry, range, false, |db, record, part| {
        pieces.push(Piece { body: record.map(|record| db.txn.hold(record)), part });
        Ok(())
    })?;
    Ok(pieces)
}

/// Makes `key` name the string whose chunks are under `id`.
pub fn put_chunked(db: &mut Db, key: &[u8], id: u64, len: usize, deadline: Option<i64>) -> Result {
    db.put(key, Head { kind: Kind::String, deadline, id: Some(id), lead: 0, extra: &(len as u64).to_le_bytes() }, &[])
}

/// Sets `key` to a string that has been uploaded, whatever it held.
pub fn put_upload(db: &mut Db, key: &[u8], upload: &mut Upload, deadline: Option<i64>) -> Result {
    let (id, len) = db.adopt_upload(upload)?;
    put_chunked(db, key, id, len, deadline)
}

/// Sets `key` to a string, whatever it held.
#[inline]
pub fn put(db: &mut Db, key: &[u8], bytes: &[u8], deadline: Option<i64>) -> Result {
    if bytes.len() <= WHOLE_STRING_MAX_BYTES {
        db.put(key, Head { kind: Kind::String, deadline, id: None, lead: 0, extra: &[] }, bytes)
    } else {
        rewrite(db, key, None, 0, bytes, deadline)
    }
}

/// Overwrites part of `key`'s string, which is `old` or missing. It grows as needed, and a gap is zeros.
pub fn write(db: &mut Db, key: &[u8], old: Option<&Entry>, offset: usize, bytes: &[u8]) -> Result {
    let (old_len, deadline) = old.map_or((0, None), |old| (len(old), old.deadline));
    let end = offset + bytes.len();
    match old.and_then(|old| old.id) {
        Some(id) if fits_batch(db, bytes.len()) => {
            for index in offset / CHUNK_BYTES..end.div_ceil(CHUNK_BYTES) {
                let chunk = merged_chunk(db, old, index, offset, bytes)?;
                db.txn.put(&chunk_key(id, index), &[], &chunk)?;
            }
            if end > old_len { put_chunked(db, key, id, end, deadline) } else { Ok(()) }
        }
        None if end.max(old_len) <= CHUNK_BYTES => {
            let mut whole = merged_chunk(db, old, 0, offset, bytes)?;
            whole.resize(end.max(old_len), 0);
            put(db, key, &whole, deadline)
        }
        _ => rewrite(db, key, old, offset, bytes, deadline),
    }
}

fn fits_batch(db: &Db, bytes: usize) -> bool {
    bytes <= limits::STEP_BYTES || db.txn.bytes() + bytes <= db.store().batch_max_bytes() / 2
}

/// Chunk `index` of `old` once `bytes` are written at `offset`.
fn merged_chunk(db: &mut Db, old: Option<&Entry>, index: usize, offset: usize, bytes: &[u8]) -> Result<Vec<u8>> {
    let start = index * CHUNK_BYTES;
    let new = offset.max(start)..(offset + bytes.len()).min(start + CHUNK_BYTES);
    let mut chunk = Vec::new();
    if let Some(old) = old.filter(|old| len(old) > start && new.len() < CHUNK_BYTES) {
        read(db, old, start..len(old).min(start + CHUNK_BYTES), &mut chunk)?;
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
fn rewrite(db: &mut Db, key: &[u8], old: Option<&Entry>, offset: usize, bytes: &[u8], deadline: Option<i64>) -> Result {
    let (old_len, end) = (old.map_or(0, len), offset + bytes.len());
    let kept = old_len.div_ceil(CHUNK_BYTES);
    let mut indexes = (0..kept).chain((offset / CHUNK_BYTES).max(kept)..end.div_ceil(CHUNK_BYTES));
    let id = build(db, old_len + bytes.len(), |db| {
        indexes.next().map(|index| Ok((index, merged_chunk(db, old, index, offset, bytes)?))).transpose()
    })?;
    put_chunked(db, key, id, end.max(old_len), deadline)
}

/// Stores the numbered chunks that `next` gives, about `bytes` in all, and returns their id.
pub fn build(
    db: &mut Db,
    bytes: usize,
    mut next: impl FnMut(&mut Db) -> Result<Option<(usize, Vec<u8>)>>,
) -> Result<u64> {
    let is_small = bytes <= limits::STEP_BYTES && db.txn.bytes() <= db.store().batch_max_bytes() / 4;
    let mut staged = (!is_small).then(|| db.stage()).transpose()?;
    let id = staged.as_ref().map_or_else(|| db.new_id(), |staged| staged.id());
    while let Some((index, chunk)) = next(db)? {
        db.pace()?;
        match &mut staged {
            _ if chunk.is_empty() => {}
            Some(staged) => staged.put(&chunk_key(id, index), &[], &chunk)?,
            None => db.txn.put(&chunk_key(id, index), &[], &chunk)?,
        }
    }
    staged.map_or(Ok(id), |staged| db.publish(staged))
}
