//! Puts a command that has run into words that have the same effect on a replica: with no clock, no chance, no waiting
//! and no arithmetic on floats. What the command did is read off its reply, or off the key.

use super::feed::Word::{self, Bytes, Number};
use super::payload;
use crate::collections::open;
use crate::collections::stream::Stream;
use crate::prelude::*;
use crate::table::{Row, table};
use pavo_resp::{Token, Value};

/// Few enough that a replica need not hold a huge command.
const MEMBERS_PER_COMMAND: usize = 1024;

/// Every string in a reply, in order.
fn strings(mut reply: &[u8]) -> impl Iterator<Item = &[u8]> {
    core::iter::from_fn(move || Token::take(&mut reply)).filter_map(|token| match token {
        Token::Bulk(bytes) | Token::Double(bytes) => Some(bytes),
        _ => None,
    })
}

fn items(value: &Value) -> &[Value] {
    if let Value::Array(items) = value { items } else { &[] }
}

/// The ids in a list of a stream's entries, or of ids.
fn ids(entries: &Value) -> impl Iterator<Item = &[u8]> {
    items(entries).iter().filter_map(|entry| match items(entry).first().unwrap_or(entry) {
        Value::Bulk(id) => Some(&id[..]),
        _ => None,
    })
}

/// Runs a read of a key that the call has locked.
fn ask(c: &mut Call, words: &[&[u8]]) -> Result<Value> {
    let (args, start) = (OwnedArgs::new(words), c.out.bytes().len());
    table().find(args.args()).expect("it is one of ours").run_handler(c, args.args())?;
    let value = Value::take(&mut &c.out.bytes()[start..]).ok_or(Error::Memory);
    c.out.truncate(start);
    value
}

/// The key as the command has left it, even if its deadline has passed.
fn entry_of(c: &mut Call, key: &[u8]) -> Result<Option<Entry>> {
    let Some(record) = c.record(key)? else { return Ok(None) };
    let Head { kind, deadline, id, .. } = Head::decode(record.head())?;
    Ok(Some(Entry { kind, deadline, id, record }))
}

pub fn say<'a>(c: &mut Call, words: impl IntoIterator<Item = &'a [u8]>) -> Result {
    c.feed(&words.into_iter().map(Bytes).collect::<Vec<_>>())
}

/// Says what a key is now, in the words that `describe` gives, or that it is gone.
fn restate(c: &mut Call, key: &[u8], describe: impl FnOnce(&mut Call, &Entry) -> Result) -> Result {
    match entry_of(c, key)? {
        Some(entry) => describe(c, &entry),
        None => say(c, [b"DEL", key]),
    }
}

pub fn restate_string(c: &mut Call, key: &[u8]) -> Result {
    restate(c, key, |c, entry| {
        let deadline = Number(entry.deadline.unwrap_or(0));
        let words = [Bytes(b"SET"), Bytes(key), Word::Value(entry), Bytes(b"PXAT"), deadline];
        c.feed(&words[..if entry.deadline.is_some() { 5 } else { 3 }])
    })
}

fn restate_result(c: &mut Call, key: &[u8]) -> Result {
    restate(c, key, |c, entry| payload::restate_whole(c, key, entry))
}

fn restate_length(c: &mut Call, key: &[u8]) -> Result {
    let Value::Integer(len) = ask(c, &[b"XLEN", key])? else { return Err(Error::Memory) };
    c.feed(&[Bytes(b"XTRIM"), Bytes(key), Bytes(b"MAXLEN"), Number(len)])
}

/// `has_uploads` says that some of the arguments went to the volume and are not in `a`.
pub fn feed(c: &mut Call, row: &Row, a: Args, reply_start: usize, has_uploads: bool) -> Result {
    match row.name {
        "set" | "setex" | "psetex" | "setnx" | "getset" | "incrbyfloat" => restate_string(c, &a[1]),
        "mset" | "msetnx" if has_uploads => a.from(1).step_by(2).try_for_each(|key| restate_string(c, key)),
        "expire" | "pexpire" | "expireat" | "pexpireat" | "getex" => {
            restate(c, &a[1], |c, entry| match entry.deadline {
                Some(deadline) => c.feed(&[Bytes(b"PEXPIREAT"), Bytes(&a[1]), Number(deadline)]),
                None => say(c, [b"PERSIST", &a[1]]),
            })
        }
        "restore" => restate(c, &a[1], |c, entry| payload::restate_value(c, &a[1], entry, &a[3])),
        // Servers break ties, and round distances, each in its own way.
        "geosearchstore" => restate_result(c, &a[1]),
        "georadius" | "georadiusbymember" | "sort" => {
            let mut destination = 1;
            row.keys.each(a, row.flags, |index| destination = index);
            restate_result(c, &a[destination])
        }
        "function|restore" => payload::restate_libraries(c, a),
        "brpoplpush" => say(c, [b"RPOPLPUSH", &a[1], &a[2]]),
        "blmove" => say(c, [b"LMOVE", &a[1], &a[2], &a[3], &a[4]]),
        "xtrim" => restate_length(c, &a[1]),
        "xreadgroup" => read_group(c, a),
        "hincrbyfloat" | "spop" | "blpop" | "brpop" | "bzpopmin" | "bzpopmax" | "blmpop" | "bzmpop" | "xadd"
        | "xclaim" | "xautoclaim" => {
            let mut reply = c.buffer(c.out.bytes().len() - reply_start)?;
            reply.extend_from_slice(&c.out.bytes()[reply_start..]);
            by_reply(c, row.name, a, &reply)
        }
        _ if has_uploads => restate_string(c, &a[1]),
        _ => say(c, a.from(0)),
    }
}

fn by_reply(c: &mut Call, name: &str, a: Args, reply: &[u8]) -> Result {
    let mut rest = strings(reply);
    match (name, rest.next()) {
        ("xclaim" | "xautoclaim", _) => claim(c, a, name == "xclaim", &Value::take(&mut &*reply).ok_or(Error::Memory)?),
        (_, None) => Ok(()),
        ("hincrbyfloat", Some(sum)) => say(c, [b"HSET", &a[1], &a[2], sum]),
        ("spop", _) => {
            let mut members = strings(reply).peekable();
            while members.peek().is_some() {
                say(c, [b"SREM", &a[1]].into_iter().chain(members.by_ref().take(MEMBERS_PER_COMMAND)))?;
            }
            Ok(())
        }
        ("xadd", Some(id)) => {
            let (first_field, trims) = crate::commands::stream::shape_of_add(c, a)?;
            say(c, [b"XADD", &a[1], id].into_iter().chain(a.from(first_field)))?;
            if trims { restate_length(c, &a[1]) } else { Ok(()) }
        }
        ("blmpop" | "bzmpop", Some(key)) => {
            let (pop, strings_each): (&[u8], _) = match &*a.word(3 + a.int(2)? as usize) {
                "left" => (b"LPOP", 1),
                "right" => (b"RPOP", 1),
                "min" => (b"ZPOPMIN", 2),
                _ => (b"ZPOPMAX", 2),
            };
            c.feed(&[Bytes(pop), Bytes(key), Number((rest.count() / strings_each) as i64)])
        }
        (_, Some(key)) => say(c, [&name.as_bytes()[1..].to_ascii_uppercase()[..], key]),
    }
}

/// A replica in the same state delivers the same entries, so only the waiting is left out.
fn read_group(c: &mut Call, a: Args) -> Result {
    let woken_max = Digits::new(crate::commands::stream::WOKEN_MAX_ENTRIES as i64);
    let (mut words, mut index, woken_by) = (vec![a.at(0)], 1, c.woken_by());
    while !a.is(index, "streams") {
        let len = match &*a.word(index) {
            "group" => 3,
            "noack" => 1,
            _ => 2,
        };
        if !a.is(index, "block") {
            words.extend(a.from(index).take(len));
        }
        index += len;
    }
    if woken_by.is_some() && !words.iter().skip(4).any(|word| word.eq_ignore_ascii_case(b"count")) {
        words.extend([&b"COUNT"[..], &woken_max]);
    }
    let streams = (a.len() - index - 1) / 2;
    let pairs = a.from(index + 1).zip(a.from(index + 1 + streams));
    let mut served = pairs.filter(|(key, _)| woken_by.as_deref().is_none_or(|woken_by| woken_by == *key));
    let (keys, ids): (Vec<_>, Vec<_>) = served.by_ref().take(if woken_by.is_some() { 1 } else { streams }).unzip();
    say(c, words.into_iter().chain([a.at(index)]).chain(keys).chain(ids))
}

/// Names the entries that were claimed, and those that were found deleted, with no idle time to judge.
fn claim(c: &mut Call, a: Args, is_explicit: bool, reply: &Value) -> Result {
    // No entry has this id. It keeps the command well formed when only `LASTID` has an effect.
    let mut words: Vec<&[u8]> = vec![b"XCLAIM", a.at(1), a.at(2), a.at(3), b"0", b"0-0"];
    if is_explicit {
        let is_id = |word: &&[u8]| word.first().is_some_and(u8::is_ascii_digit);
        words.extend(ids(reply));
        for id in a.from(5).take_while(is_id) {
            let whole = [id, if id.contains(&b'-') { b"" } else { b"-0" }].concat();
            if items(&ask(c, &[b"XRANGE", &a[1], &whole, &whole])?).is_empty() {
                words.push(id);
            }
        }
        words.extend(a.from(5).skip_while(is_id));
    } else {
        words.extend(items(reply).iter().skip(1).flat_map(ids));
        words.extend(a.from(6).find(|word| word.eq_ignore_ascii_case(b"justid")));
    }
    say(c, words)?;
    // From Redis 7.2 on, that starts the consumer even if it claims nothing.
    let stream: Stream = open(c, &a[1])?;
    match stream.group(c, &a[2])? {
        Some(group) if group.consumer(c, &stream, &a[3])?.is_none() => {
            say(c, [b"XGROUP", &b"DELCONSUMER"[..], &a[1], &a[2], &a[3]])
        }
        _ => Ok(()),
    }
}
