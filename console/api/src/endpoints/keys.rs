//! Browsing keys in order, and looking at one.

use super::Call;
use crate::http::{Refusal, Result};
use crate::limits::{ELEMENT_SHOWN_BYTES, ELEMENTS_SHOWN, KEY_SHOWN_BYTES, PAGE_KEYS, STRING_SHOWN_BYTES};
use crate::redis::{Parts, Redis};
use crate::text::escape;
use alloc::string::{String, ToString};
use alloc::vec;
use alloc::vec::Vec;
use pavo_redis::Value as Reply;
use serde_json::{Value, json};

/// Keys may be a MiB long, and this many of them fit in a reply.
const FETCH_KEYS: usize = 3;

/// `mark` and then the first key after all that start with `prefix`, if there can be one.
fn bound_past(mark: u8, prefix: &[u8]) -> Option<Vec<u8>> {
    let last = prefix.iter().rposition(|&byte| byte != 0xff)?;
    Some([&[mark], &prefix[..last], &[prefix[last] + 1]].concat())
}

/// Where the keys after `key` begin. One that was cut short stands for all that start like it.
fn bound_after(key: &[u8]) -> Option<Vec<u8>> {
    if key.len() < KEY_SHOWN_BYTES { Some([b"(", key].concat()) } else { bound_past(b'[', key) }
}

/// One more than a page of keys, if there are so many, each cut to the length that is shown.
fn page(redis: &mut Redis, prefix: &[u8], after: Option<&[u8]>) -> Result<Vec<Vec<u8>>> {
    let upper = bound_past(b'(', prefix).unwrap_or_else(|| b"+".into());
    let mut lower = after.filter(|&after| after >= prefix).map_or_else(|| Some([b"[", prefix].concat()), bound_after);
    let mut keys: Vec<Vec<u8>> = Vec::new();
    while let Some(from) = lower.filter(|_| keys.len() <= PAGE_KEYS) {
        let reply = redis.call(&[b"PAVO.RANGE", &from, &upper, b"LIMIT", FETCH_KEYS.to_string().as_bytes()])?;
        keys.extend(reply.items().iter().map(|key| key.bytes().iter().take(KEY_SHOWN_BYTES).copied().collect()));
        keys.dedup();
        lower = keys.last().filter(|_| reply.items().len() == FETCH_KEYS).and_then(|last| bound_after(last));
    }
    Ok(keys)
}

struct Summary {
    kind: String,
    length: u64,
    ttl_ms: Option<i64>,
}

impl Summary {
    /// `None` if there is no such key.
    fn fetch(redis: &mut Redis, key: &[u8]) -> Result<Option<Self>> {
        let kind = String::from_utf8_lossy(redis.call(&[b"TYPE", key])?.bytes()).into_owned();
        let measure: &[u8] = match &*kind {
            "string" => b"STRLEN",
            "hash" => b"HLEN",
            "list" => b"LLEN",
            "set" => b"SCARD",
            "zset" => b"ZCARD",
            "stream" => b"XLEN",
            _ => return Ok(None),
        };
        // If the key has changed its type meanwhile, its length shows as 0.
        let replies = redis.pipeline(&[vec![measure, key], vec![b"PTTL", key]]);
        let length = replies[0].integer().unwrap_or(0) as u64;
        Ok(Some(Self { kind, length, ttl_ms: replies[1].integer().filter(|&ttl| ttl >= 0) }))
    }

    fn describe(&self, key: &[u8], cut: bool) -> Value {
        json!({ "key": escape(key), "cut": cut, "type": self.kind, "length": self.length, "ttl_ms": self.ttl_ms })
    }
}

pub fn list(call: &mut Call<'_>) -> Result<Value> {
    let [prefix, after] = ["prefix", "after"].map(|name| call.has(name).then(|| call.bytes(name)).transpose());
    call.redis.select(call.number("db")?)?;
    let keys = page(&mut call.redis, &prefix?.unwrap_or_default(), after?.as_deref())?;
    let mut rows = Vec::new();
    for key in keys.iter().take(PAGE_KEYS) {
        if key.len() >= KEY_SHOWN_BYTES {
            rows.push(json!({ "key": escape(key), "cut": true }));
        } else if let Some(summary) = Summary::fetch(&mut call.redis, key)? {
            rows.push(summary.describe(key, false));
        }
    }
    Ok(json!({ "keys": rows, "next": (keys.len() > PAGE_KEYS).then(|| escape(&keys[PAGE_KEYS - 1])) }))
}

/// The first elements of a collection: the names of the columns, and the rows.
fn elements(redis: &mut Redis, kind: &str, key: &[u8]) -> Result<(&'static [&'static str], Vec<Vec<Reply>>)> {
    let (count, last) = (ELEMENTS_SHOWN.to_string(), (ELEMENTS_SHOWN - 1).to_string());
    let (count, last) = (count.as_bytes(), last.as_bytes());
    let (columns, command): (&[&str], &[&[u8]]) = match kind {
        "hash" => (&["Field", "Value"], &[b"HSCAN", key, b"0", b"COUNT", count]),
        "set" => (&["Member"], &[b"SSCAN", key, b"0", b"COUNT", count]),
        "list" => (&["Element"], &[b"LRANGE", key, b"0", last]),
        "zset" => (&["Member", "Score"], &[b"ZRANGE", key, b"0", last, b"WITHSCORES"]),
        _ => (&["Id", "Fields"], &[b"XRANGE", key, b"-", b"+", b"COUNT", count]),
    };
    let reply = redis.call(command)?;
    let rows = match (kind, reply.items()) {
        ("stream", entries) => entries.iter().map(|entry| entry.items().to_vec()).collect(),
        ("hash" | "set", [_cursor, cells]) => cells.items().chunks(columns.len()).map(Vec::from).collect(),
        (_, cells) => cells.chunks(columns.len()).map(Vec::from).collect(),
    };
    Ok((columns, rows))
}

pub fn show(call: &mut Call<'_>) -> Result<Value> {
    let key = call.bytes("key")?;
    call.redis.select(call.number("db")?)?;
    let redis = &mut call.redis;
    let summary = Summary::fetch(redis, &key)?.ok_or_else(|| Refusal::new(404, "there is no such key"))?;
    let mut answer = summary.describe(&key, false);
    answer["bytes"] = redis.call(&[b"MEMORY", b"USAGE", &key])?.integer().into();
    let (columns, rows, partial): (&[&str], Value, bool) = if summary.kind == "string" {
        let start = redis.call(&[b"GETRANGE", &key, b"0", (STRING_SHOWN_BYTES - 1).to_string().as_bytes()])?;
        (&["Value"], json!([[escape(start.bytes())]]), summary.length > STRING_SHOWN_BYTES as u64)
    } else {
        let (columns, rows) = match elements(redis, &summary.kind, &key) {
            Err(_) if redis.is_overwhelmed() => (&[][..], Vec::new()),
            found => found?,
        };
        let mut partial = summary.length > rows.len().min(ELEMENTS_SHOWN) as u64;
        let mut cell = |cell: &Reply| {
            let joined = cell.items().iter().map(Parts::bytes).collect::<Vec<_>>().join(&b' ');
            let bytes = if joined.is_empty() { cell.bytes() } else { &joined };
            partial |= bytes.len() > ELEMENT_SHOWN_BYTES;
            escape(&bytes[..bytes.len().min(ELEMENT_SHOWN_BYTES)])
        };
        let rows = rows.iter().take(ELEMENTS_SHOWN).map(|row| row.iter().map(&mut cell).collect::<Value>()).collect();
        (columns, rows, partial)
    };
    (answer["columns"], answer["rows"], answer["partial"]) = (columns.into(), rows, partial.into());
    Ok(answer)
}
