//! Browsing keys in order, and looking at one. Each read needs the rights of the command that would give the same.

use super::Call;
use super::page::Page;
use crate::http::{Refusal, Result};
use crate::limits::{ELEMENT_SHOWN_BYTES, ELEMENTS_SHOWN, KEY_SHOWN_BYTES, REPLY_MAX_BYTES, STRING_SHOWN_BYTES};
use crate::redis::Redis;
use crate::text::escape;
use alloc::string::String;
use alloc::vec::Vec;
use pavo_data::codec::Kind;
use pavo_data::number::format_double;
use pavo_data::types::sample::Scan;
use pavo_data::types::sorted_set::{self, Query, Span};
use pavo_data::types::stream::{EntryId, Stream, entry_parts};
use pavo_data::types::{Sink, collection, keys, list, string};
use pavo_data::{Db, Error};
use serde_json::{Value, json};

struct Summary {
    kind: Kind,
    length: u64,
    ttl_ms: Option<i64>,
}

impl Summary {
    /// `None` if there is no such key.
    fn fetch(redis: &mut Redis, key: &[u8]) -> Result<Option<Self>> {
        redis.read_as(&[b"TYPE", key], |db, _| {
            let Some(entry) = db.find(key)? else { return Ok(None) };
            let ttl_ms = entry.deadline.map(|deadline| (deadline - db.now()).max(0));
            Ok(Some(Self { kind: entry.kind, length: keys::len(&entry)?, ttl_ms }))
        })
    }

    fn describe(&self, key: &[u8]) -> Value {
        let kind = self.kind.name();
        json!({ "key": escape(key), "cut": false, "type": kind, "length": self.length, "ttl_ms": self.ttl_ms })
    }
}

pub fn list(call: &mut Call<'_>) -> Result<Value> {
    let [prefix, after] = ["prefix", "after"].map(|name| call.has(name).then(|| call.bytes(name)).transpose());
    call.redis.select(call.number("db")?)?;
    let Page { keys, next } = Page::read(&mut call.redis, &prefix?.unwrap_or_default(), after?.as_deref())?;
    let mut rows = Vec::new();
    for key in &keys {
        if key.len() >= KEY_SHOWN_BYTES {
            rows.push(json!({ "key": escape(key), "cut": true }));
        } else if let Some(summary) = Summary::fetch(&mut call.redis, key)? {
            rows.push(summary.describe(key));
        }
    }
    Ok(json!({ "keys": rows, "next": next.as_deref().map(escape) }))
}

/// The first elements of a value, as they are shown.
#[derive(Default)]
struct Rows {
    rows: Vec<Vec<String>>,
    /// Before the cells were cut.
    bytes: usize,
    is_cut: bool,
}

impl Rows {
    fn add(&mut self, cells: &[&[u8]]) {
        if self.rows.len() < ELEMENTS_SHOWN {
            self.bytes += cells.iter().map(|cell| cell.len()).sum::<usize>();
            self.is_cut |= cells.iter().any(|cell| cell.len() > ELEMENT_SHOWN_BYTES);
            self.rows.push(cells.iter().map(|cell| escape(&cell[..cell.len().min(ELEMENT_SHOWN_BYTES)])).collect());
        } else {
            self.is_cut = true;
        }
    }
}

impl Sink for Rows {
    fn start(&mut self, _: u64) {}

    fn put(&mut self, element: &[u8], (): ()) {
        self.add(&[element]);
    }
}

impl Sink<f64> for Rows {
    fn start(&mut self, _: u64) {}

    fn put(&mut self, member: &[u8], score: f64) {
        self.add(&[member, format_double(score).as_bytes()]);
    }
}

fn read_rows(db: &mut Db, key: &[u8], kind: Kind, rows: &mut Rows) -> pavo_data::Result {
    let (Some(entry), last) = (db.find_as(key, kind)?, ELEMENTS_SHOWN as i64 - 1) else { return Ok(()) };
    match kind {
        Kind::String => {
            let (mut start, len) = (Vec::new(), string::len(&entry));
            string::read(db, &entry, 0..len.min(STRING_SHOWN_BYTES), &mut start)?;
            (rows.rows, rows.is_cut) = ([[escape(&start)].into()].into(), len > STRING_SHOWN_BYTES);
        }
        Kind::Hash | Kind::Set => {
            let scanned = Scan { from: &[], prefix: &[], matches: &|_| true, count: ELEMENTS_SHOWN, with_values: true }
                .run(db, &entry)?;
            for cells in scanned.found.chunks(if kind == Kind::Hash { 2 } else { 1 }) {
                rows.add(&Vec::from_iter(cells.iter().map(Vec::as_slice)));
            }
        }
        Kind::List => list::range(db, key, 0, last, rows)?,
        Kind::SortedSet => {
            sorted_set::range(
                db,
                key,
                Query { span: Span::Ranks(0, last), reverse: false, skip: 0, most: u64::MAX },
                rows,
            )?;
        }
        Kind::Stream => {
            let stream: Stream = collection::open_entry(db, &entry)?;
            stream.each_entry(db, (EntryId::MIN..=EntryId::MAX, false), ELEMENTS_SHOWN as u64, |id, value| {
                let parts = entry_parts(value).map(|part| &part[..part.len().min(ELEMENT_SHOWN_BYTES + 1)]);
                let mut parts = parts.take(2 * (ELEMENTS_SHOWN + 1));
                while let Some((field, value)) = parts.next().zip(parts.next()) {
                    rows.add(&[&id.text(), field, value]);
                }
            })?;
        }
    }
    Ok(())
}

pub fn show(call: &mut Call<'_>) -> Result<Value> {
    let key = call.bytes("key")?;
    call.redis.select(call.number("db")?)?;
    let redis = &mut call.redis;
    let summary = Summary::fetch(redis, &key)?.ok_or_else(|| Refusal::new(404, "there is no such key"))?;
    let mut answer = summary.describe(&key);
    let measure = |db: &mut Db| db.find(&key)?.map(|entry| keys::stored_bytes(db, &key, &entry)).transpose();
    answer["bytes"] = redis.read_as(&[b"MEMORY", b"USAGE", &key], |db, _| measure(db))?.into();
    let (columns, command): (&[&str], &[&[u8]]) = match summary.kind {
        Kind::String => (&["Value"], &[b"GETRANGE", &key, b"0", b"0"]),
        Kind::Hash => (&["Field", "Value"], &[b"HSCAN", &key, b"0"]),
        Kind::Set => (&["Member"], &[b"SSCAN", &key, b"0"]),
        Kind::List => (&["Element"], &[b"LRANGE", &key, b"0", b"0"]),
        Kind::SortedSet => (&["Member", "Score"], &[b"ZRANGE", &key, b"0", b"0"]),
        Kind::Stream => (&["Id", "Field", "Value"], &[b"XRANGE", &key, b"-", b"+"]),
    };
    let mut shown = Rows::default();
    let fits = redis.read_as(command, |db, _| match read_rows(db, &key, summary.kind, &mut shown) {
        Err(Error::Memory) => Ok(false),
        result => result.map(|()| shown.bytes <= REPLY_MAX_BYTES),
    })?;
    let (columns, rows) = if fits { (columns, shown.rows) } else { (&[][..], Vec::new()) };
    let partial = shown.is_cut || summary.kind != Kind::String && summary.length > rows.len() as u64;
    (answer["columns"], answer["rows"], answer["partial"]) = (columns.into(), rows.into(), partial.into());
    Ok(answer)
}
