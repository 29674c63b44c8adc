//! Managing consumer groups, and what is pending in them.

use super::{counted, no_such_group, no_such_key_or_group, parse_end, parse_id, parse_open_id, parse_start};
use super::{reply_id, subcommand_syntax};
use crate::collections::stream::{Consumer, EntryId, Group, Stream};
use crate::collections::{Walk, edit, open};
use crate::prelude::*;
use pavo_api::turn;

const NO_KEY: Error = Error::text(
    "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use the MKSTREAM option \
     to create an empty stream automatically.",
);

/// Gives `ENTRIESREAD`, and whether there is `MKSTREAM`.
fn parse_options(a: Args, creates: bool) -> Result<(Option<u64>, bool)> {
    let (mut index, mut read, mut may_create) = (5, -1, false);
    while index < a.len() {
        turn::step();
        match &*a.word(index) {
            "mkstream" if creates => (may_create, index) = (true, index + 1),
            "entriesread" if index + 1 < a.len() => (read, index) = (a.int(index + 1)?, index + 2),
            _ => return Err(subcommand_syntax(a)),
        }
        if read < -1 {
            return Err("ERR value for ENTRIESREAD must be positive or -1".into());
        }
    }
    Ok((read.try_into().ok(), may_create))
}

pub fn create(c: &mut Call, a: Args) -> Result {
    let (entries_read, may_create) = parse_options(a, true)?;
    edit(c, &a[2], |c, stream: &mut Stream| {
        if !stream.exists && !may_create {
            return Err(NO_KEY);
        }
        if a.len() > 8 {
            return Err(subcommand_syntax(a));
        }
        let last = if &a[4] == b"$" { stream.last } else { parse_id(&a[4], 0)? };
        if stream.group(c, &a[3])?.is_some() {
            return Err("BUSYGROUP Consumer Group name already exists".into());
        }
        stream.new_group(c, &a[3], last, entries_read)?.save(c, stream)
    })?;
    c.changed(event::STREAM, "xgroup-create", &a[2]);
    c.out.ok();
    Ok(())
}

/// Changes the group that a subcommand names, and saves it.
fn edit_group<T>(
    c: &mut Call,
    a: Args,
    mut change: impl FnMut(&mut Call, &mut Stream, &mut Group) -> Result<T>,
) -> Result<T> {
    edit(c, &a[2], |c, stream: &mut Stream| {
        let mut group =
            stream.group(c, &a[3])?.ok_or_else(|| if stream.exists { no_such_group(&a[2], &a[3]) } else { NO_KEY })?;
        let value = change(c, stream, &mut group)?;
        group.save(c, stream).map(|()| value)
    })
}

pub fn set_id(c: &mut Call, a: Args) -> Result {
    let (entries_read, _) = parse_options(a, false)?;
    edit_group(c, a, |_, stream, group| {
        if a.len() > 7 {
            return Err(subcommand_syntax(a));
        }
        (group.last, group.entries_read) =
            (if &a[4] == b"$" { stream.last } else { parse_open_id(&a[4], 0)? }, entries_read);
        Ok(())
    })?;
    c.notify(event::STREAM, "xgroup-setid", &a[2]);
    c.out.ok();
    Ok(())
}

pub fn destroy(c: &mut Call, a: Args) -> Result {
    let existed = edit(c, &a[2], |c, stream: &mut Stream| match stream.group(c, &a[3])? {
        Some(group) => group.destroy(c, stream).map(|()| true),
        None => stream.exists.then_some(false).ok_or(NO_KEY),
    })?;
    if existed {
        c.signal(&a[2]);
        c.notify(event::STREAM, "xgroup-destroy", &a[2]);
    }
    c.out.integer(existed.into());
    Ok(())
}

pub fn create_consumer(c: &mut Call, a: Args) -> Result {
    let is_new = edit_group(c, a, |c, stream, group| match group.meet(c, stream, &a[4])? {
        (consumer, true) => consumer.save(c, stream).map(|()| true),
        (_, false) => Ok(false),
    })?;
    if is_new {
        c.notify(event::STREAM, "xgroup-createconsumer", &a[2]);
    }
    c.out.integer(is_new.into());
    Ok(())
}

pub fn delete_consumer(c: &mut Call, a: Args) -> Result {
    let pending = edit_group(c, a, |c, stream, group| {
        let Some(consumer) = group.consumer(c, stream, &a[4])? else { return Ok(None) };
        let pending = consumer.pending_count();
        group.remove_consumer(c, stream, consumer).map(|()| Some(pending))
    })?;
    if pending.is_some() {
        c.notify(event::STREAM, "xgroup-delconsumer", &a[2]);
    }
    c.out.integer(pending.unwrap_or(0) as i64);
    Ok(())
}

pub fn xack(c: &mut Call, a: Args) -> Result {
    let count = edit(c, &a[1], |c, stream: &mut Stream| {
        let Some(mut group) = stream.group(c, &a[2])? else { return Ok(0) };
        let (mut consumer, mut count) = (None, 0);
        for id in a.from(3) {
            count += i64::from(group.acknowledge(c, stream, parse_id(id, 0)?, &mut consumer)?);
            c.pace()?;
        }
        if let Some(consumer) = consumer {
            consumer.save(c, stream)?;
            group.save(c, stream)?;
        }
        Ok(count)
    })?;
    c.out.integer(count);
    Ok(())
}

fn open_group(c: &mut Call, a: Args) -> Result<(Stream, Group)> {
    let stream: Stream = open(c, &a[1])?;
    let group = stream.group(c, &a[2])?.ok_or_else(|| no_such_key_or_group(&a[1], &a[2], ""))?;
    Ok((stream, group))
}

pub fn xpending(c: &mut Call, a: Args) -> Result {
    if a.len() == 3 {
        return sum_up_pending(c, a);
    }
    if !(6..=9).contains(&a.len()) {
        return Err(SYNTAX);
    }
    let (least_idle_ms, first) = if a.is(3, "idle") { (a.int(4)?, 5) } else { (0, 3) };
    let most = a.int(first + 2)?.max(0) as u64;
    let ids = parse_start(&a[first])?..=parse_end(&a[first + 1])?;
    let ((mut stream, group), now) = (open_group(c, a)?, c.now());
    let only = a.get(first + 3).map(|name| group.consumer(c, &stream, name)).transpose()?;
    let listing = counted(c, |c| {
        let only = match &only {
            Some(None) => return Ok(0),
            only => only.as_ref().and_then(Option::as_ref),
        };
        let mut walk = Walk::new(group.pending_ranks(c, &mut stream, only, ids)?, false);
        let (mut count, mut names) = (0, ConsumerNames::default());
        while count < most
            && let Some((id, pending)) = group.next_pending(c, &mut stream, only, &mut walk)?
        {
            let idle_ms = now.saturating_sub(pending.delivered_ms).max(0);
            if idle_ms >= least_idle_ms {
                c.out.array(4);
                reply_id(c.out, id);
                names.reply(c, &stream, pending.consumer)?;
                c.out.integer(idle_ms);
                c.out.integer(pending.deliveries as i64);
                count += 1;
            }
        }
        Ok(count)
    });
    listing.map(drop)
}

/// Remembers the last consumer, since neighbouring entries mostly have the same.
#[derive(Default)]
pub struct ConsumerNames(Option<Consumer>);

impl ConsumerNames {
    pub fn reply(&mut self, c: &mut Call, stream: &Stream, number: u64) -> Result {
        let known = self.0.take().filter(|consumer| consumer.number == number);
        let consumer = known.map_or_else(|| Consumer::load(c, stream, number), Ok)?;
        c.out.bulk(&self.0.insert(consumer).name);
        Ok(())
    }
}

fn sum_up_pending(c: &mut Call, a: Args) -> Result {
    let (mut stream, group) = open_group(c, a)?;
    let count = group.pending_count();
    c.out.array(4);
    c.out.integer(count as i64);
    if count == 0 {
        c.out.null();
        c.out.null();
        c.out.null_array();
        return Ok(());
    }
    for rank in [0, count - 1] {
        let edge = group.next_pending(c, &mut stream, None, &mut Walk::new(rank..rank + 1, false))?;
        reply_id(c.out, edge.map_or(EntryId::MIN, |(id, _)| id));
    }
    let listing = counted(c, |c| {
        let mut busy = 0;
        for number in group.consumer_numbers(c, &stream)? {
            let consumer = Consumer::load(c, &stream, number)?;
            if consumer.pending_count() > 0 {
                c.out.array(2);
                c.out.bulk(&consumer.name);
                c.out.bulk(&*Digits::new(consumer.pending_count() as i64));
                busy += 1;
            }
            c.pace()?;
        }
        Ok(busy)
    });
    listing.map(drop)
}
