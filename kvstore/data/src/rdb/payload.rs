//! One value, or the libraries, as a payload.
//!
//! ```text
//! payload   format (1) | value | RDB version (2) | CRC-64 of all before it (8)
//! ```

use super::file::opcode;
use super::load::load;
use super::read::Reader;
use super::save::Writer;
use super::{CHECKSUM, Dialect, MALFORMED, NEWEST_VERSION, VALKEY_VERSION, format};
use crate::prelude::*;

/// One compressed string of a payload may expand to this share of the machine's memory.
const EXPANDED_MEMORY_DIVISOR: u64 = 16;

fn checksum(bytes: &[u8]) -> u64 {
    let mut digest = CHECKSUM.digest();
    for part in bytes.chunks(limits::CHUNK_BYTES) {
        pavo_api::turn::spend(4 * part.len());
        digest.update(part);
    }
    digest.finalize()
}

/// Ends a payload with its version and its checksum.
pub fn seal(db: &mut Db, mut payload: Writer) -> Result<Vec<u8>> {
    payload.raw(db, &[&payload.dialect.version.to_le_bytes()])?;
    payload.raw(db, &[&checksum(&payload.bytes).to_le_bytes()])?;
    Ok(payload.bytes)
}

pub fn version_of(payload: &[u8]) -> Option<u16> {
    payload.split_last_chunk::<8>()?.0.last_chunk().copied().map(u16::from_le_bytes)
}

/// The format byte and the value.
pub fn verify(payload: &[u8]) -> Option<&[u8]> {
    let (covered, checksum) = payload.split_last_chunk()?;
    let is_known = matches!(version_of(payload)?, 0..=NEWEST_VERSION | VALKEY_VERSION);
    (is_known && u64::from_le_bytes(*checksum) == self::checksum(covered)).then(|| &covered[..covered.len() - 2])
}

/// In the version of the dialect, which need not meet the value's need.
pub fn of_value(db: &mut Db, entry: &Entry, dialect: Dialect) -> Result<Vec<u8>> {
    let mut payload = Writer::default().speaking(dialect);
    payload.raw(db, &[&[dialect.format_of(entry)]])?;
    payload.value(db, entry)?;
    seal(db, payload)
}

/// As [`of_value`], in pieces. They are the same each time.
#[cold]
pub fn send(db: &mut Db, entry: &Entry, dialect: Dialect, sink: &mut dyn FnMut(&[u8]) -> Result) -> Result {
    let mut digest = CHECKSUM.digest();
    let mut summed = |bytes: &[u8]| {
        digest.update(bytes);
        sink(bytes)
    };
    let mut payload = Writer::to(&mut summed).speaking(dialect);
    payload.raw(db, &[&[dialect.format_of(entry)]])?;
    payload.value(db, entry)?;
    payload.raw(db, &[&dialect.version.to_le_bytes()])?;
    payload.flush()?;
    sink(&digest.finalize().to_le_bytes())
}

pub fn of_libraries<'c>(db: &mut Db, libraries: impl Iterator<Item = &'c [u8]>) -> Result<Vec<u8>> {
    let mut payload = Writer::default();
    for code in libraries {
        payload.raw(db, &[&[opcode::LIBRARY]])?;
        payload.string(db, &[code])?;
    }
    seal(db, payload)
}

/// What became of a key that was restored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restored {
    Stored,
    /// Its deadline has come. Says whether that has deleted a key.
    Expired(bool),
}

/// Replaces `key` with the value in a payload.
pub fn restore(db: &mut Db, key: &[u8], deadline: Option<i64>, payload: &[u8]) -> Result<Restored> {
    let value = verify(payload).ok_or("ERR DUMP payload version or checksum are wrong")?;
    let (&byte, source) = value.split_first().ok_or(MALFORMED)?;
    let format = format::of(byte, version_of(payload).ok_or(MALFORMED)?);
    let expanded_max_bytes = (pavo_api::runtime().stats().memory_bytes / EXPANDED_MEMORY_DIVISOR) as usize;
    let mut reader = Reader { source, expanded_max_bytes };
    if deadline.is_some_and(|deadline| db.has_come(deadline)) {
        reader.value(format, &mut |_| db.pace())?;
        return db.remove(key).map(Restored::Expired);
    }
    load(db, key, deadline, format, &mut reader).map(|()| Restored::Stored)
}
