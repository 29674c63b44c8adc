//! Puts a whole value, or a `DUMP` payload that a client has restored, into words that every replica can read, whatever its version.

use super::feed::Word::{Bytes, Number};
use super::rewrite::{restate_string, say};
use crate::collections::open_entry;
use crate::collections::stream::{EntryId, Stream, entry_parts};
use crate::commands::dump::{seal, verify, version_of};
use crate::prelude::*;
use crate::rdb::read::{Element, Reader};
use crate::rdb::save::{Writer, format_of};
use crate::rdb::{MALFORMED, WRITTEN_VERSION, listpack, stream};

fn is_newer(payload: &[u8]) -> bool {
    version_of(payload) > Some(WRITTEN_VERSION)
}

/// For `FUNCTION RESTORE`.
pub fn restate_libraries(c: &mut Call, a: Args) -> Result {
    if !is_newer(&a[2]) {
        return say(c, a.from(0));
    }
    let mut libraries = Writer::default();
    libraries.raw(c, &[verify(&a[2]).unwrap_or_default()])?;
    let payload = seal(c, libraries)?;
    say(c, [&a[0], &a[1], &payload].into_iter().chain(a.from(3)))
}

fn restore(c: &mut Call, key: &[u8], entry: &Entry, payload: &[u8]) -> Result {
    let deadline = Number(entry.deadline.unwrap_or(0));
    c.feed(&[Bytes(b"RESTORE"), Bytes(key), deadline, Bytes(payload), Bytes(b"REPLACE"), Bytes(b"ABSTTL")])
}

/// For `RESTORE`, which has made `entry` from `given`.
pub fn restate_value(c: &mut Call, key: &[u8], entry: &Entry, given: &[u8]) -> Result {
    let is_readable = !is_newer(given)
        && match entry.kind {
            Kind::String => true,
            Kind::Stream => !open_entry(c, entry).and_then(|stream| has_two_forms(c, &stream))?,
            _ => !has_item_of_two_forms(c, given)?,
        };
    if is_readable { restore(c, key, entry, given) } else { restate_whole(c, key, entry) }
}

/// Says all that a key holds.
pub fn restate_whole(c: &mut Call, key: &[u8], entry: &Entry) -> Result {
    if entry.kind == Kind::String {
        return restate_string(c, key);
    }
    let mut own = Writer::default();
    own.raw(c, &[&[format_of(entry.kind)]])?;
    if entry.kind == Kind::Stream {
        let mut stream: Stream = open_entry(c, entry)?;
        if has_two_forms(c, &stream)? {
            stream::write_without_entries(c, &mut stream, &mut own)?;
            seal(c, own).and_then(|payload| restore(c, key, entry, &payload))?;
            return add_entries(c, key, &stream);
        }
    }
    own.value(c, entry)?;
    seal(c, own).and_then(|payload| restore(c, key, entry, &payload))
}

/// For a list, a set, a sorted set or a hash, which Pavo writes without listpacks.
fn has_item_of_two_forms(c: &mut Call, payload: &[u8]) -> Result<bool> {
    let (&format, source) = payload.split_first().ok_or(MALFORMED)?;
    let mut has_any = false;
    // It has been read once within the limit.
    Reader { source, expanded_max_bytes: usize::MAX }.value(format, &mut |element| {
        has_any |= match element {
            Element::Bytes(name) | Element::Scored(name, _) => listpack::has_two_forms(name),
            Element::Field { name, value, .. } => listpack::has_two_forms(name) || listpack::has_two_forms(value),
            _ => false,
        };
        c.pace()
    })?;
    Ok(has_any)
}

fn has_two_forms(c: &mut Call, stream: &Stream) -> Result<bool> {
    let mut entries = stream.entries(c, EntryId::MIN..=EntryId::MAX, false);
    while let Some((_, value)) = entries.next(c, stream)? {
        if entry_parts(value).any(listpack::has_two_forms) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn add_entries(c: &mut Call, key: &[u8], stream: &Stream) -> Result {
    let mut entries = stream.entries(c, EntryId::MIN..=EntryId::MAX, false);
    while let Some((id, value)) = entries.next(c, stream)? {
        say(c, [&b"XADD"[..], key, &id.text()].into_iter().chain(entry_parts(value)))?;
    }
    let (last, max_deleted) = (stream.last.text(), stream.max_deleted.min(stream.last).text());
    let added = Digits::new(stream.added as i64);
    say(c, [&b"XSETID"[..], key, &last, b"ENTRIESADDED", &added, b"MAXDELETEDID", &max_deleted])
}
