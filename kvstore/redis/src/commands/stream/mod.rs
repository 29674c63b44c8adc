//! Commands on streams.

mod claim;
mod group;
mod info;
mod pending;
mod read;
mod write;

use super::outcomes::reply_len;
use super::prelude::*;
use core::ops::RangeInclusive;
use pavo_data::types::stream::{EntryId, Stream, entry_parts};

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data(("xadd", "5.0.0", -5), WRITE | FAST, UPDATES, write::xadd,
        "key [NOMKSTREAM] [MAXLEN|MINID [=|~] threshold [LIMIT count]] *|id field value [field value ...]",
        "Adds an entry, and may trim the stream.").stated(),
    Command::data(("xtrim", "5.0.0", -4), WRITE | FREES, DELETES, write::xtrim,
        "key MAXLEN|MINID [=|~] threshold [LIMIT count]", "Removes the oldest entries.").stated(),
    Command::data(("xdel", "5.0.0", -3), WRITE | FAST | FREES, DELETES, write::xdel,
        "key id [id ...]", "Removes entries.").cut(|_| Cut::items(2, 1)),
    Command::data(("xsetid", "5.0.0", -3), WRITE | FAST, UPDATES, write::xsetid,
        "key id [ENTRIESADDED count] [MAXDELETEDID id]", "Sets a stream's last id."),
    Command::data(("xlen", "5.0.0", 2), READ | FAST | HEAD_ONLY, PEEKS, |c, a| reply_len(c, &a[1], Kind::Stream),
        "key", "Counts a stream's entries."),
    Command::data(("xrange", "5.0.0", -4), READ, READS, |c, a| read::range(c, a, false),
        "key start end [COUNT count]", "Gets the entries between two ids."),
    Command::data(("xrevrange", "5.0.0", -4), READ, READS, |c, a| read::range(c, a, true),
        "key end start [COUNT count]", "Gets the entries between two ids, newest first."),
    Command::data(("xread", "5.0.0", -4), READ | BLOCKING, &[half_after("STREAMS", 1, RO | ACCESS)],
        |c, a| read::read(c, a, false), "[COUNT count] [BLOCK milliseconds] STREAMS key [key ...] id [id ...]",
        "Gets the entries after some ids, or waits for them.").located_by(read::locate),
    Command::data(("xreadgroup", "5.0.0", -7), WRITE | AMENDS | BLOCKING,
        &[half_after("STREAMS", 4, RO | ACCESS).needing(BOTH_RIGHTS)], |c, a| read::read(c, a, true),
        "GROUP group consumer [COUNT count] [BLOCK milliseconds] [NOACK] STREAMS key [key ...] id [id ...]",
        "Delivers a group's new entries to a consumer, or those that are pending for it.").stated()
        .located_by(read::locate),
    Command::data(("xack", "5.0.0", -4), WRITE | FAST | FREES, UPDATES, group::xack,
        "key group id [id ...]", "Marks entries as no longer pending.").cut(|_| Cut::items(3, 1)),
    Command::data(("xpending", "5.0.0", -3), READ, READS, pending::xpending,
        "key group [[IDLE milliseconds] start end count [consumer]]", "Sums up or lists a group's pending entries."),
    Command::data(("xclaim", "5.0.0", -6), WRITE | AMENDS | FAST, &[key(1, RW | UPDATE).needing(BOTH_RIGHTS)],
        claim::xclaim,
        "key group consumer min-idle-time id [id ...] [IDLE milliseconds] [TIME milliseconds] [RETRYCOUNT count] \
         [FORCE] [JUSTID] [LASTID id]", "Gives pending entries to another consumer.").stated(),
    Command::data(("xautoclaim", "6.2.0", -6), WRITE | AMENDS | FAST, &[key(1, RW | DELETE).needing(BOTH_RIGHTS)],
        claim::xautoclaim, "key group consumer min-idle-time start [COUNT count] [JUSTID]",
        "Finds idle pending entries and claims them.").stated(),
    Command::data(("xgroup|create", "5.0.0", -5), WRITE, &[key(2, RW | INSERT)], group::create,
        "key group id|$ [MKSTREAM] [ENTRIESREAD count]", "Starts a consumer group."),
    Command::data(("xgroup|setid", "5.0.0", -5), WRITE | AMENDS, &[key(2, RW | UPDATE)], group::set_id,
        "key group id|$ [ENTRIESREAD count]", "Sets the last id that a group has delivered."),
    Command::data(("xgroup|destroy", "5.0.0", 4), WRITE | FREES, &[key(2, RW | DELETE)], group::destroy,
        "key group", "Removes a group."),
    Command::data(("xgroup|createconsumer", "6.2.0", 5), WRITE, &[key(2, RW | INSERT)], group::create_consumer,
        "key group consumer", "Adds a consumer to a group."),
    Command::data(("xgroup|delconsumer", "5.0.0", 5), WRITE | FREES, &[key(2, RW | DELETE)], group::delete_consumer,
        "key group consumer", "Removes a consumer, and what is pending for it."),
    Command::data(("xinfo|stream", "5.0.0", -3), READ, &[key(2, RO | ACCESS)], info::stream,
        "key [FULL [COUNT count]]", "Describes a stream."),
    Command::data(("xinfo|groups", "5.0.0", 3), READ, &[key(2, RO | ACCESS)], info::groups,
        "key", "Describes a stream's groups."),
    Command::data(("xinfo|consumers", "5.0.0", 4), READ, &[key(2, RO | ACCESS)], info::consumers,
        "key group", "Describes a group's consumers."),
];

const INVALID_ID: Error = Error::text("ERR Invalid stream ID specified as stream command argument");

fn parse_half(text: &[u8]) -> Result<u64> {
    str::from_utf8(text.trim_ascii_start()).ok().and_then(|text| text.parse().ok()).ok_or(INVALID_ID)
}

/// `millis-sequence`, or `millis` alone with the given sequence.
fn parse_id(text: &[u8], sequence: u64) -> Result<EntryId> {
    const TEXT_MAX_BYTES: usize = 127;
    match text.iter().position(|&byte| byte == b'-') {
        _ if text.len() > TEXT_MAX_BYTES => Err(INVALID_ID),
        Some(dash) => Ok(EntryId::new(parse_half(&text[..dash])?, parse_half(&text[dash + 1..])?)),
        None => Ok(EntryId::new(parse_half(text)?, sequence)),
    }
}

/// An id, `-` or `+`.
fn parse_open_id(text: &[u8], sequence: u64) -> Result<EntryId> {
    match text {
        b"-" => Ok(EntryId::MIN),
        b"+" => Ok(EntryId::MAX),
        _ => parse_id(text, sequence),
    }
}

fn parse_start(text: &[u8]) -> Result<EntryId> {
    match text {
        [b'(', id @ ..] => parse_id(id, 0)?.next().ok_or("ERR invalid start ID for the interval".into()),
        _ => parse_open_id(text, 0),
    }
}

fn parse_end(text: &[u8]) -> Result<EntryId> {
    match text {
        [b'(', id @ ..] => parse_id(id, u64::MAX)?.previous().ok_or("ERR invalid end ID for the interval".into()),
        _ => parse_open_id(text, u64::MAX),
    }
}

fn reply_id(out: &mut Reply, id: EntryId) {
    out.bulk(id.text());
}

fn reply_entry(out: &mut Reply, id: EntryId, value: &[u8]) {
    out.array(2);
    reply_id(out, id);
    out.array(entry_parts(value).count());
    entry_parts(value).for_each(|part| out.bulk(part));
}

/// Replies with up to `most` entries, and says how many.
fn reply_entries(c: &mut Call, stream: &Stream, ids: RangeInclusive<EntryId>, reverse: bool, most: u64) -> Result<u64> {
    counted(c.out, |out| stream.each_entry(c.db, (ids, reverse), most, |id, value| reply_entry(out, id, value)))
}

fn no_such_key_or_group(key: &[u8], group: &[u8], context: &str) -> Error {
    format!("NOGROUP No such key '{}' or consumer group '{}'{context}", lossy(key), lossy(group)).into()
}

fn no_such_group(key: &[u8], group: &[u8]) -> Error {
    format!("NOGROUP No such consumer group '{}' for key name '{}'", lossy(group), lossy(key)).into()
}

fn subcommand_syntax(a: Args) -> Error {
    let (name, container) = (lossy(a.at(1)), lossy(a.at(0)).to_uppercase());
    format!("ERR unknown subcommand or wrong number of arguments for '{name}'. Try {container} HELP.").into()
}
