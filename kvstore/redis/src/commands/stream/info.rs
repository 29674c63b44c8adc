//! `XINFO`.

use super::pending::ConsumerNames;
use super::{no_such_group, reply_entries, reply_entry, reply_id, subcommand_syntax};
use crate::commands::prelude::*;
use pavo_data::types::collection::{Collection, Walk, open};
use pavo_data::types::stream::{Consumer, EntryId, Group, Stream};

const FULL_DEFAULT_ENTRIES: u64 = 10;

fn open_existing(c: &mut Call, key: &[u8]) -> Result<Stream> {
    Some(open::<Stream>(c.db, key)?).filter(|stream| stream.exists).ok_or(NO_SUCH_KEY)
}

fn number(out: &mut Reply, name: &str, value: impl Into<Option<u64>>) {
    out.bulk(name);
    match value.into() {
        Some(value) => out.integer(value as i64),
        None => out.null(),
    }
}

fn text(out: &mut Reply, name: &str, value: &[u8]) {
    out.bulk(name);
    out.bulk(value);
}

fn progress(out: &mut Reply, stream: &Stream, group: &Group) {
    text(out, "last-delivered-id", &group.last.text());
    number(out, "entries-read", group.entries_read);
    number(out, "lag", group.lag(stream).map(|lag| lag as u64));
}

#[cold]
pub fn stream(c: &mut Call, a: Args) -> Result {
    let mut stream = open_existing(c, &a[2])?;
    let mut options = a.options(3);
    let mut full = options.take("full").then_some(FULL_DEFAULT_ENTRIES);
    if full.is_some() && options.left() == 2 && options.take("count") {
        full = match options.int()? {
            ..0 => full,
            0 => Some(u64::MAX),
            most => Some(most as u64),
        };
    }
    options.end().map_err(|_| subcommand_syntax(a))?;
    let runs = stream.runs(c.db)?;
    c.out.map(if full.is_some() { 9 } else { 10 } + if stream.producers.is_some() { 6 } else { 0 });
    number(c.out, "length", stream.len());
    number(c.out, "radix-tree-keys", runs);
    number(c.out, "radix-tree-nodes", runs + 1);
    text(c.out, "last-generated-id", &stream.last.text());
    text(c.out, "max-deleted-entry-id", &stream.max_deleted.text());
    number(c.out, "entries-added", stream.added);
    text(c.out, "recorded-first-entry-id", &stream.first.text());
    if let Some(it) = &stream.producers {
        let names = ["idmp-duration", "idmp-maxsize", "pids-tracked", "iids-tracked", "iids-added", "iids-duplicates"];
        let values = [it.window.seconds, it.window.most, it.count, it.messages(), it.added, it.repeated];
        names.into_iter().zip(values).for_each(|(name, value)| number(c.out, name, value));
    }
    let Some(most) = full else {
        number(c.out, "groups", stream.groups);
        for (name, reverse) in [("first-entry", false), ("last-entry", true)] {
            c.out.bulk(name);
            match stream.entries(c.db, EntryId::MIN..=EntryId::MAX, reverse).next(c.db, &stream)? {
                Some((id, value)) => reply_entry(c.out, id, value),
                None => c.out.null(),
            }
        }
        return Ok(());
    };
    c.out.bulk("entries");
    reply_entries(c, &stream, EntryId::MIN..=EntryId::MAX, false, most)?;
    c.out.bulk("groups");
    c.out.array(stream.groups as usize);
    for group in stream.all_groups(c.db)? {
        c.db.pace()?;
        c.out.map(7 + usize::from(group.released_count() > 0));
        text(c.out, "name", &group.name);
        progress(c.out, &stream, &group);
        pending(c, &mut stream, &group, None, most)?;
        c.out.bulk("consumers");
        c.out.array(group.consumers as usize);
        for consumer in group.consumer_numbers(c.db, &stream)? {
            let consumer = Consumer::load(c.db, &stream, consumer)?;
            c.out.map(5);
            text(c.out, "name", &consumer.name);
            number(c.out, "seen-time", consumer.seen_ms as u64);
            number(c.out, "active-time", consumer.active_ms as u64);
            pending(c, &mut stream, &group, Some(&consumer), most)?;
        }
    }
    Ok(())
}

fn pending(c: &mut Call, stream: &mut Stream, group: &Group, consumer: Option<&Consumer>, most: u64) -> Result {
    let count = consumer.map_or(group.pending_count(), Consumer::pending_count);
    number(c.out, "pel-count", count);
    if consumer.is_none() && group.released_count() > 0 {
        number(c.out, "nacked-count", group.released_count());
    }
    c.out.bulk("pending");
    c.out.array(count.min(most) as usize);
    let (mut walk, mut names) = (Walk::new(0..count.min(most), false), ConsumerNames::default());
    while let Some((id, pending)) = group.next_pending(c.db, stream, consumer, &mut walk)? {
        c.out.array(if consumer.is_some() { 3 } else { 4 });
        reply_id(c.out, id);
        if consumer.is_none() {
            c.out.bulk(names.of(c.db, stream, pending.consumer)?);
        }
        c.out.integer(pending.delivered_ms);
        c.out.integer(pending.deliveries as i64);
    }
    Ok(())
}

pub fn groups(c: &mut Call, a: Args) -> Result {
    let stream = open_existing(c, &a[2])?;
    c.out.array(stream.groups as usize);
    for group in stream.all_groups(c.db)? {
        c.db.pace()?;
        c.out.map(6);
        text(c.out, "name", &group.name);
        number(c.out, "consumers", group.consumers);
        number(c.out, "pending", group.pending_count());
        progress(c.out, &stream, &group);
    }
    Ok(())
}

pub fn consumers(c: &mut Call, a: Args) -> Result {
    let (stream, now) = (open_existing(c, &a[2])?, c.db.now());
    let group = stream.group(c.db, &a[3])?.ok_or_else(|| no_such_group(&a[2], &a[3]))?;
    c.out.array(group.consumers as usize);
    for consumer in group.consumer_numbers(c.db, &stream)? {
        let consumer = Consumer::load(c.db, &stream, consumer)?;
        c.out.map(4);
        text(c.out, "name", &consumer.name);
        number(c.out, "pending", consumer.pending_count());
        number(c.out, "idle", now.saturating_sub(consumer.seen_ms).max(0) as u64);
        let inactive_ms = if consumer.active_ms < 0 { -1 } else { now.saturating_sub(consumer.active_ms).max(0) };
        number(c.out, "inactive", inactive_ms as u64);
        c.db.pace()?;
    }
    Ok(())
}
