//! Tells replicas what a key is now, in words that each reads the same, whatever its version and its clock.

use super::field_expiry::restate_deadline;
use super::prelude::*;
use crate::history::Argument::Value;
use pavo_data::codec::{Need, listpack};
use pavo_data::rdb::payload::{seal, verify, version_of};
use pavo_data::rdb::read::{Element, Reader};
use pavo_data::rdb::save::Writer;
use pavo_data::rdb::{Dialect, MALFORMED, PLAIN_VERSION, stream};
use pavo_data::types::collection::open_entry;
use pavo_data::types::dictionary::Hash;
use pavo_data::types::stream::{EntryId, Stream, entry_parts};

/// If the command has written and there are replicas, says what `describe` makes of the key, or that it is gone.
#[inline(always)]
fn restate(c: &mut Call, key: &[u8], describe: impl FnOnce(&mut Call, &Entry) -> Result) -> Result {
    if !c.propagates() || !c.has_written() {
        return Ok(());
    }
    match c.db.entry(key)? {
        Some(entry) => describe(c, &entry),
        None => c.propagate(&[Bytes(b"DEL"), Bytes(key)]),
    }
}

/// For a value that depends on the clock or on floating-point sums, or whose ties each server breaks in its own way.
#[inline(always)]
pub fn value(c: &mut Call, key: &[u8]) -> Result {
    restate(c, key, |c, entry| whole(c, key, entry))
}

/// For a key that has been made from a payload.
pub fn restored(c: &mut Call, key: &[u8], given: &[u8]) -> Result {
    restate(c, key, |c, entry| payload_or_whole(c, key, entry, given))
}

fn is_newer(payload: &[u8]) -> bool {
    version_of(payload) > Some(PLAIN_VERSION)
}

/// For `FUNCTION RESTORE`.
pub fn libraries(c: &mut Call, a: Args) -> Result {
    if !c.propagates() || !is_newer(&a[2]) {
        return c.propagate_words(a.from(0));
    }
    let mut libraries = Writer::default();
    libraries.raw(c.db, &[verify(&a[2]).unwrap_or_default()])?;
    let payload = seal(c.db, libraries)?;
    c.propagate_words([&a[0], &a[1], &payload].into_iter().chain(a.from(3)))
}

fn restore(c: &mut Call, key: &[u8], entry: &Entry, payload: &[u8]) -> Result {
    let deadline = Number(entry.deadline.unwrap_or(0));
    c.propagate(&[Bytes(b"RESTORE"), Bytes(key), deadline, Bytes(payload), Bytes(b"REPLACE"), Bytes(b"ABSTTL")])
}

fn payload_or_whole(c: &mut Call, key: &[u8], entry: &Entry, given: &[u8]) -> Result {
    let is_readable = !is_newer(given)
        && entry.head().need() == Need::Nothing
        && match entry.kind {
            Kind::String => true,
            Kind::Stream => !open_entry(c.db, entry).and_then(|stream| has_two_forms(c.db, &stream))?,
            _ => !has_item_of_two_forms(c.db, given)?,
        };
    if is_readable { restore(c, key, entry, given) } else { whole(c, key, entry) }
}

/// Says all that a key holds.
fn whole(c: &mut Call, key: &[u8], entry: &Entry) -> Result {
    if entry.kind == Kind::String {
        let words = [Bytes(b"SET"), Bytes(key), Value(entry), Bytes(b"PXAT"), Number(entry.deadline.unwrap_or(0))];
        return c.propagate(&words[..if entry.deadline.is_some() { 5 } else { 3 }]);
    }
    collection(c, key, entry)
}

#[cold]
fn collection(c: &mut Call, key: &[u8], entry: &Entry) -> Result {
    let need = entry.head().need();
    let is_newest = entry.kind == Kind::Stream && need != Need::Nothing && c.may_tell_of_newest_streams();
    let dialect = if is_newest { Dialect::of_family(false).meeting(need) } else { Dialect::default() };
    let (mut own, format) = (Writer::default().speaking(dialect), dialect.format_of(entry));
    own.raw(c.db, &[&[format]])?;
    if entry.kind == Kind::Stream {
        let mut stream: Stream = open_entry(c.db, entry)?;
        if has_two_forms(c.db, &stream)? {
            stream::write_without_entries(c.db, &mut stream, format, &mut own)?;
            seal(c.db, own).and_then(|payload| restore(c, key, entry, &payload))?;
            return add_entries(c, key, &stream);
        }
    }
    own.value(c.db, entry)?;
    seal(c.db, own).and_then(|payload| restore(c, key, entry, &payload))?;
    if need == Need::FieldDeadlines {
        let hash: Hash = open_entry(c.db, entry)?;
        let mut fields = hash.names(c.db, false)?.with_expired();
        while let Some(field) = fields.next_field(c.db, &hash)? {
            field.deadline.map_or(Ok(()), |_| restate_deadline(c, key, &[field.name], field.deadline))?;
        }
    }
    Ok(())
}

/// For a list, a set, a sorted set or a hash, which Pavo writes without listpacks.
fn has_item_of_two_forms(db: &mut Db, payload: &[u8]) -> Result<bool> {
    let (&format, source) = payload.split_first().ok_or(MALFORMED)?;
    let mut has_any = false;
    // It has been read once within the limit.
    Reader { source, expanded_max_bytes: usize::MAX }.value(format, &mut |element| {
        has_any |= match element {
            Element::Bytes(name) | Element::Scored(name, _) => listpack::has_two_forms(name),
            Element::Field { name, value, .. } => listpack::has_two_forms(name) || listpack::has_two_forms(value),
            _ => false,
        };
        db.pace()
    })?;
    Ok(has_any)
}

fn has_two_forms(db: &mut Db, stream: &Stream) -> Result<bool> {
    let mut entries = stream.entries(db, EntryId::MIN..=EntryId::MAX, false);
    while let Some((_, value)) = entries.next(db, stream)? {
        if entry_parts(value).any(listpack::has_two_forms) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn add_entries(c: &mut Call, key: &[u8], stream: &Stream) -> Result {
    let mut entries = stream.entries(c.db, EntryId::MIN..=EntryId::MAX, false);
    while let Some((id, value)) = entries.next(c.db, stream)? {
        c.propagate_words([&b"XADD"[..], key, &id.text()].into_iter().chain(entry_parts(value)))?;
    }
    let (last, max_deleted) = (stream.last.text(), stream.max_deleted.min(stream.last).text());
    let added = Digits::new(stream.added as i64);
    c.propagate_words([&b"XSETID"[..], key, &last, b"ENTRIESADDED", &added, b"MAXDELETEDID", &max_deleted])
}
