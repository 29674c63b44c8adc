//! What can be done with a key of any type.

use super::{collection, hash, stream, string};
use crate::codec::{ELEMENT_PREFIX_BYTES, KEY_PREFIX_BYTES};
use crate::prelude::*;

/// Gives a key's value, with all that it owns, to `new_key` of a database, in place of what that held.
pub fn rename(db: &mut Db, key: &[u8], entry: &Entry, database: usize, new_key: &[u8]) -> Result {
    let body = db.body(&entry.record)?;
    db.unlink(key, entry.head())?;
    db.in_database(database, |db| db.remove(new_key).and_then(|_| db.put(new_key, entry.head(), &body)))
}

/// Gives a copy of a value to `key` of a database, in place of what that held.
pub fn copy(db: &mut Db, entry: &Entry, database: usize, key: &[u8]) -> Result {
    let body = db.body(&entry.record)?;
    let id = entry.id.map(|id| copy_elements(db, id)).transpose()?;
    db.in_database(database, |db| db.remove(key).and_then(|_| db.put(key, Head { id, ..entry.head() }, &body)))
}

fn copy_elements(db: &mut Db, id: u64) -> Result<u64> {
    let mut staged = db.stage()?;
    let prefix = element_key(id, &[]);
    let mut cursor = db.txn.cursor(&prefix, Some(&prefix_end(&prefix)), Direction::Forward);
    while let Some(record) = db.txn.next(&mut cursor)? {
        db.pace()?;
        staged.put(
            &element_key(staged.id(), &[&cursor.key()[ELEMENT_PREFIX_BYTES..]]),
            record.head(),
            &db.body(&record)?,
        )?;
    }
    db.publish(staged)
}

/// Gives a key a deadline, or deletes it if that has come. Says whether the key is still there.
pub fn expire_at(db: &mut Db, key: &[u8], entry: &Entry, deadline: i64) -> Result<bool> {
    if db.has_come(deadline) {
        db.remove(key).map(|_| false)
    } else {
        db.set_deadline(key, entry, Some(deadline)).map(|()| true)
    }
}

/// Deletes the key if its deadline has passed, or else a step's worth of its parts that have expired. Says whether it has
/// more of those.
pub fn reap(db: &mut Db, key: &[u8]) -> Result<bool> {
    match db.reap(key)? {
        Some(Kind::Hash) => hash::reap(db, key),
        Some(Kind::Stream) => stream::producers::reap(db, key),
        _ => Ok(false),
    }
}

/// The name of the encoding that Redis would have.
pub fn encoding(entry: &Entry) -> &'static str {
    match (entry.kind, entry.record.inline_body().filter(|_| entry.id.is_none())) {
        (Kind::String, Some(text)) if parse_integer(text).is_some() => "int",
        (Kind::String, Some(text)) if text.len() <= 44 => "embstr",
        (Kind::String, _) => "raw",
        _ => collection::encoding(entry),
    }
}

/// A string's bytes, or a collection's elements.
pub fn len(entry: &Entry) -> Result<u64> {
    if entry.kind == Kind::String { Ok(string::len(entry) as u64) } else { collection::len_of(entry) }
}

/// The size of all of a key's records.
pub fn stored_bytes(db: &mut Db, key: &[u8], entry: &Entry) -> Result<u64> {
    let size = |key_bytes: usize, record: &Record| (key_bytes + record.head().len() + record.body_len()) as u64;
    let mut bytes = size(KEY_PREFIX_BYTES + key.len(), &entry.record);
    if let Some(id) = entry.id {
        let prefix = element_key(id, &[]);
        let mut cursor = db.txn.cursor(&prefix, Some(&prefix_end(&prefix)), Direction::Forward);
        while let Some(record) = db.txn.next(&mut cursor)? {
            db.pace()?;
            bytes += size(cursor.key().len(), &record);
        }
    }
    Ok(bytes)
}
