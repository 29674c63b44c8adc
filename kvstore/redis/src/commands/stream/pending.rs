//! `XPENDING`.

use super::{no_such_key_or_group, parse_end, parse_start, reply_id};
use crate::commands::prelude::*;
use pavo_data::types::collection::{Walk, open};
use pavo_data::types::stream::{Consumer, EntryId, Group, Pending, Stream};

fn open_group(c: &mut Call, a: Args) -> Result<(Stream, Group)> {
    let stream: Stream = open(c.db, &a[1])?;
    let group = stream.group(c.db, &a[2])?.ok_or_else(|| no_such_key_or_group(&a[1], &a[2], ""))?;
    Ok((stream, group))
}

pub fn xpending(c: &mut Call, a: Args) -> Result {
    if a.len() == 3 {
        return sum_up_pending(c, a);
    }
    if !(6..=9).contains(&a.len()) {
        return Err(SYNTAX);
    }
    let mut options = a.options(3);
    let least_idle_ms = if options.take("idle") { options.int()? } else { 0 };
    let (start, end, most) = (options.value()?, options.value()?, options.int()?.max(0) as u64);
    let ids = parse_start(start)?..=parse_end(end)?;
    let ((mut stream, group), now) = (open_group(c, a)?, c.db.now());
    let only = options.peek().map(|name| group.consumer(c.db, &stream, name)).transpose()?;
    let listing = counted(c.out, |out| {
        let only = match &only {
            Some(None) => return Ok(0),
            only => only.as_ref().and_then(Option::as_ref),
        };
        let mut walk = Walk::new(group.pending_ranks(c.db, &mut stream, only, ids)?, false);
        let (mut count, mut names) = (0, ConsumerNames::default());
        while count < most
            && let Some((id, pending)) = group.next_pending(c.db, &mut stream, only, &mut walk)?
        {
            let idle_ms = now.saturating_sub(pending.delivered_ms).max(0);
            if idle_ms >= least_idle_ms || pending.is_released() {
                out.array(4);
                reply_id(out, id);
                out.bulk(names.of(c.db, &stream, pending.consumer)?);
                out.integer(if pending.is_released() { -1 } else { idle_ms });
                out.integer(pending.deliveries as i64);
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
    pub fn of(&mut self, db: &mut Db, stream: &Stream, number: u64) -> Result<&[u8]> {
        if number == Pending::NOBODY {
            return Ok(&[]);
        }
        let known = self.0.take().filter(|consumer| consumer.number == number);
        let consumer = known.map_or_else(|| Consumer::load(db, stream, number), Ok)?;
        Ok(&self.0.insert(consumer).name)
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
        let edge = group.next_pending(c.db, &mut stream, None, &mut Walk::new(rank..rank + 1, false))?;
        reply_id(c.out, edge.map_or(EntryId::MIN, |(id, _)| id));
    }
    let listing = counted(c.out, |out| {
        let mut busy = 0;
        for number in group.consumer_numbers(c.db, &stream)? {
            let consumer = Consumer::load(c.db, &stream, number)?;
            if consumer.pending_count() > 0 {
                out.array(2);
                out.bulk(&consumer.name);
                out.bulk(&*Digits::new(consumer.pending_count() as i64));
                busy += 1;
            }
            c.db.pace()?;
        }
        Ok(busy)
    });
    listing.map(drop)
}
