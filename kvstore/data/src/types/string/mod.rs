//! Strings, and what is kept in them: counters, bitmaps and HyperLogLogs.

pub mod bitfield;
pub mod bitmap;
pub mod bounded;
pub mod hyperloglog;
mod layout;
pub mod lcs;

use crate::prelude::*;
use core::ops::Range;
pub use layout::*;
use xxhash_rust::xxh3::Xxh3Default;

/// No integer is longer, and no floating-point number that can be added to.
const NUMBER_MAX_BYTES: usize = 5 << 10;

/// What a key holds, as [`get`] shows it.
pub enum Value<'v> {
    Missing,
    /// The string is this record's body.
    Whole(&'v Record),
    Chunked(&'v Entry),
}

/// It shows `visit` the record where the store left it, since this is what most users do most.
#[inline(always)]
pub fn get<T>(db: &mut Db, key: &[u8], visit: impl FnOnce(&mut Db, Value) -> Result<T>) -> Result<T> {
    let found = db.look_up(key);
    if let Ok(Some(record)) = &found
        && let Head { kind: Kind::String, id: None, deadline, .. } = Head::decode(record.head())?
        && !db.has_passed(deadline)
    {
        db.count_lookup(key, true);
        return visit(db, Value::Whole(record));
    }
    let entry = if found?.is_some() {
        db.find_as(key, Kind::String)?
    } else {
        db.count_lookup(key, false);
        None
    };
    visit(db, Value::of(entry.as_ref()))
}

impl<'v> Value<'v> {
    #[inline]
    pub fn of(string: Option<&'v Entry>) -> Self {
        match string {
            None => Self::Missing,
            Some(entry) if entry.id.is_none() => Self::Whole(&entry.record),
            Some(entry) => Self::Chunked(entry),
        }
    }
}

/// Gives the new length.
pub fn append(db: &mut Db, key: &[u8], bytes: &[u8]) -> Result<usize> {
    let old = db.find_as(key, Kind::String)?;
    let offset = old.as_ref().map_or(0, len);
    check_len(db, (offset + bytes.len()) as u64)?;
    write(db, key, old.as_ref(), offset, bytes).map(|()| offset + bytes.len())
}

/// Gives the new length. With no bytes, nothing is written.
pub fn overwrite(db: &mut Db, key: &[u8], offset: usize, bytes: &[u8]) -> Result<usize> {
    let old = db.find_as(key, Kind::String)?;
    let old_len = old.as_ref().map_or(0, len);
    if bytes.is_empty() {
        return Ok(old_len);
    }
    check_len(db, (offset + bytes.len()) as u64)?;
    write(db, key, old.as_ref(), offset, bytes).map(|()| old_len.max(offset + bytes.len()))
}

/// The part of `len` items between two inclusive indexes, which count from the end if they are negative.
pub fn clamp_range(start: i64, end: i64, len: u64) -> Range<u64> {
    let place = |index: i64| if index < 0 { len.saturating_add_signed(index) } else { index as u64 };
    let range = place(start)..len.min(place(end).saturating_add(1));
    if range.is_empty() { 0..0 } else { range }
}

fn integer_of(string: &Record) -> Result<i64> {
    // Every integer is short enough to be in the index.
    string.inline_body().and_then(parse_integer).ok_or(NOT_INTEGER)
}

fn float_text_of(db: &mut Db, string: Option<&Entry>) -> Result<Vec<u8>> {
    match string {
        Some(entry) if len(entry) > NUMBER_MAX_BYTES => Err(NOT_FLOAT),
        Some(entry) => read_all(db, entry),
        None => Ok(b"0".into()),
    }
}

pub fn add_integer(db: &mut Db, key: &[u8], amount: i64) -> Result<i64> {
    let (old, deadline) = get(db, key, |_, value| match value {
        Value::Missing => Ok((0, None)),
        Value::Whole(record) => Ok((integer_of(record)?, Head::decode(record.head())?.deadline)),
        Value::Chunked(entry) => Ok((integer_of(&entry.record)?, entry.deadline)),
    })?;
    let sum = old.checked_add(amount).ok_or("ERR increment or decrement would overflow")?;
    put(db, key, &Digits::new(sum), deadline).map(|()| sum)
}

/// Gives the sum as it is stored.
pub fn add_float(db: &mut Db, key: &[u8], amount: &[u8]) -> Result<String> {
    let old = db.find_as(key, Kind::String)?;
    let sum = number::add_long_doubles(&float_text_of(db, old.as_ref())?, amount)?;
    put(db, key, sum.as_bytes(), old.and_then(|old| old.deadline)).map(|()| sum)
}

/// Shows `visit` the string in pieces, each with where it starts, for as long as it says to go on.
fn all_pieces(db: &mut Db, string: &Entry, visit: &mut dyn FnMut(usize, &[u8]) -> bool) -> Result<bool> {
    const PIECE_BYTES: usize = 4 * limits::CHUNK_BYTES;
    let mut piece = Vec::new();
    for start in (0..len(string)).step_by(PIECE_BYTES) {
        piece.clear();
        read(db, string, start..len(string).min(start + PIECE_BYTES), &mut piece)?;
        pavo_api::turn::spend(piece.len());
        if !visit(start, &piece) {
            return Ok(false);
        }
    }
    Ok(true)
}

pub fn equals(db: &mut Db, string: &Entry, bytes: &[u8]) -> Result<bool> {
    Ok(len(string) == bytes.len() && all_pieces(db, string, &mut |start, piece| bytes[start..].starts_with(piece))?)
}

/// Its 64-bit XXH3, in hexadecimal.
#[cold]
pub fn digest(db: &mut Db, string: &Entry) -> Result<String> {
    let mut hasher = Xxh3Default::new();
    all_pieces(db, string, &mut |_, piece| {
        hasher.update(piece);
        true
    })?;
    Ok(format!("{:016x}", hasher.digest()))
}
