//! Commands on streams.

mod claim;
mod group;
mod info;
mod pending;
mod producers;
mod read;
mod remove;
mod write;

use super::outcomes::reply_len;
use super::prelude::*;
use core::ops::RangeInclusive;
use pavo_data::types::stream::{EntryId, Stream, entry_parts};

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data(("xadd", "5.0.0", -5), WRITE | FAST, UPDATES, write::xadd,
        "key [NOMKSTREAM] [KEEPREF|DELREF|ACKED] [IDMP producer message|IDMPAUTO producer] \
         [MAXLEN|MINID [=|~] threshold [LIMIT count]] *|id field value [field value ...]",
        "Adds an entry, and may trim the stream.").stated(),
    Command::data(("xtrim", "5.0.0", -4), WRITE | FREES, DELETES, write::xtrim,
        "key MAXLEN|MINID [=|~] threshold [LIMIT count] [KEEPREF|DELREF|ACKED]", "Removes the oldest entries.").stated(),
    Command::data(("xdel", "5.0.0", -3), WRITE | FAST | FREES, DELETES, remove::xdel,
        "key id [id ...]", "Removes entries.").cut(|_| Cut::items(2, 1)),
    Command::data(("xdelex", "8.2.0", -5), WRITE | FAST | FREES, DELETES, |c, a| remove::with_references(c, a, None),
        "key [KEEPREF|DELREF|ACKED] IDS numids id [id ...]", "Removes entries, with regard to the groups.").stated(),
    Command::data(("xackdel", "8.2.0", -6), WRITE | FAST | FREES, &[key(1, RW | UPDATE | DELETE)],
        |c, a| remove::with_references(c, a, a.get(2)), "key group [KEEPREF|DELREF|ACKED] IDS numids id [id ...]",
        "Acknowledges entries and removes them.").stated(),
    Command::data(("xcfgset", "8.6.0", -2), WRITE | AMENDS | FAST, UPDATES, producers::xcfgset,
        "key [IDMP-DURATION seconds] [IDMP-MAXSIZE count]", "Sets for how long a stream knows a message again.").stated(),
    Command::data(("xidmprecord", "8.6.2", 5), WRITE | FAST, UPDATES, producers::xidmprecord,
        "key producer message id", "Notes which message an entry came from.").stated(),
    Command::data(("xsetid", "5.0.0", -3), WRITE | FAST, UPDATES, write::xsetid,
        "key id [ENTRIESADDED count] [MAXDELETEDID id]", "Sets a stream's last id."),
    Command::data(("xlen", "5.0.0", 2), READ | FAST | HEAD_ONLY, PEEKS, |c, a| reply_len(c, &a[1], Kind::Stream),
        "key", "Counts a stream's entries."),
    Command::data(("xrange", "5.0.0", -4), READ, READS, |c, a| read::range(c, a, false),
        "key start end [COUNT count]", "Gets the entries between two ids."),
    Command::data(("xrevrange", "5.0.0", -4), READ, READS, |c, a| read::range(c, a, true),
        "key end start [COUNT count]", "Gets the entries between two ids, newest first."),
    Command::data(("xread", "5.0.0", -4), READ | BLOCKING, &[half_after("STREAMS", 1, RO | ACCESS)],
        |c, a| read::read(c, a, false), "[COUNT count] [BLOCK milliseconds] STREAMS key [key ...] id|$|+ [id ...]",
        "Gets the entries after some ids, or waits for them.").located_by(read::locate),
    Command::data(("xreadgroup", "5.0.0", -7), WRITE | AMENDS | BLOCKING,
        &[half_after("STREAMS", 4, RO | ACCESS).needing(BOTH_RIGHTS)], |c, a| read::read(c, a, true),
        "GROUP group consumer [COUNT count] [BLOCK milliseconds] [CLAIM min-idle-time] [NOACK] STREAMS key [key ...] \
         id [id ...]",
        "Delivers a group's new entries to a consumer, or those that are pending for it.").stated()
        .located_by(read::locate),
    Command::data(("xack", "5.0.0", -4), WRITE | FAST | FREES, UPDATES, group::xack,
        "key group id [id ...]", "Marks entries as no longer pending.").cut(|_| Cut::items(3, 1)),
    Command::data(("xnack", "8.8.0", -7), WRITE | AMENDS | FAST, UPDATES, claim::xnack,
        "key group SILENT|FAIL|FATAL IDS numids id [id ...] [RETRYCOUNT count] [FORCE]",
        "Hands pending entries back, so that any consumer can claim them at once.").stated(),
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

#[cold]
fn parse_ids<'a>(db: &mut Db, words: impl Names<'a>) -> Result<Vec<EntryId>> {
    let mut ids = db.buffer(words.len())?;
    words.into_iter().try_for_each(|id| db.pace().and(parse_id(id, 0)).map(|id| ids.push(id)))?;
    Ok(ids)
}

/// Tells replicas a command that ends in ids, if there are any.
#[cold]
fn propagate_ids(c: &mut Call, start: &[&[u8]], ids: &[EntryId]) -> Result {
    if ids.is_empty() || !c.propagates() {
        return Ok(());
    }
    let mut words = OwnedArgs::new(start);
    ids.iter().try_for_each(|id| c.db.pace().map(|()| words.push_affordably(&id.text())))?;
    c.propagate_words(words.args().from(0))
}

/// Tells replicas that an entry is pending for a consumer, since a time and with a count of deliveries.
#[cold]
fn propagate_claim(
    c: &mut Call,
    [key, group, consumer]: [&[u8]; 3],
    id: EntryId,
    time: i64,
    deliveries: u64,
) -> Result {
    let (id, time, deliveries) = (id.text(), Digits::new(time), Digits::new(deliveries as i64));
    let options: [&[u8]; 6] = [b"TIME", &time, b"RETRYCOUNT", &deliveries, b"FORCE", b"JUSTID"];
    c.propagate_words([b"XCLAIM", key, group, consumer, b"0", &id].into_iter().chain(options))
}

/// Tells subscribers and replicas.
fn announce_consumer(c: &mut Call, [key, group, consumer]: [&[u8]; 3]) -> Result {
    c.notify(event::STREAM, "xgroup-createconsumer", key);
    c.propagate_words([b"XGROUP", b"CREATECONSUMER".as_slice(), key, group, consumer])
}

fn reply_id(out: &mut Reply, id: EntryId) {
    out.bulk(id.text());
}

fn reply_entry(out: &mut Reply, id: EntryId, value: &[u8]) {
    out.array(2);
    reply_id_and_parts(out, id, value);
}

fn reply_id_and_parts(out: &mut Reply, id: EntryId, value: &[u8]) {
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
