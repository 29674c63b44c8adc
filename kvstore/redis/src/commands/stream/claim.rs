//! Moving pending entries from one consumer to another.

use super::{counted, no_such_key_or_group, parse_id, parse_start, reply_entry, reply_id};
use crate::collections::stream::{Consumer, EntryId, Group, Pending, Stream};
use crate::collections::{Walk, edit};
use crate::prelude::*;
use pavo_api::turn;

/// `XAUTOCLAIM` looks at this many pending entries for each that it is asked for.
const ATTEMPTS_PER_ENTRY: i64 = 10;

#[derive(Clone, Copy)]
struct Terms {
    least_idle_ms: i64,
    delivered_ms: i64,
    deliveries: Option<u64>,
    force: bool,
    only_ids: bool,
}

enum Outcome {
    Claimed,
    /// The entry is no longer in the stream, and now no longer pending either.
    Dropped,
    Left,
}

struct Claimant<'a> {
    name: &'a [u8],
    group: Group,
    /// It is looked up, or started, at the first claim.
    consumer: Option<Consumer>,
    /// Whether `consumer` is the claimant, and not just the owner of an entry that was dropped.
    is_met: bool,
    is_new: bool,
    value: Vec<u8>,
}

impl<'a> Claimant<'a> {
    fn open(c: &mut Call, a: Args<'a>, stream: &Stream) -> Result<Self> {
        let group = stream.group(c, &a[2])?.ok_or_else(|| no_such_key_or_group(&a[1], &a[2], ""))?;
        Ok(Self { name: a.at(3), group, consumer: None, is_met: false, is_new: false, value: Vec::new() })
    }

    /// Adds an entry that it claims to the reply.
    fn claim(
        &mut self,
        c: &mut Call,
        stream: &mut Stream,
        id: EntryId,
        pending: Option<Pending>,
        terms: Terms,
    ) -> Result<Outcome> {
        c.pace()?;
        if !stream.contains(c, id)? {
            let dropped = self.group.acknowledge(c, stream, id, &mut self.consumer)?;
            return Ok(if dropped { Outcome::Dropped } else { Outcome::Left });
        }
        let now = c.now();
        let is_due = |pending: Pending| terms.least_idle_ms <= now.saturating_sub(pending.delivered_ms).max(0);
        if !pending.map_or(terms.force, is_due) {
            return Ok(Outcome::Left);
        }
        let mut consumer = match self.consumer.take() {
            Some(consumer) if self.is_met => consumer,
            other => {
                other.map_or(Ok(()), |other| other.save(c, stream))?;
                let (consumer, is_new) = self.group.meet(c, stream, self.name)?;
                (self.is_met, self.is_new) = (true, is_new);
                consumer
            }
        };
        let counted = pending.map_or(1, |pending| pending.deliveries).wrapping_add((!terms.only_ids).into());
        let delivery = (terms.delivered_ms, terms.deliveries.unwrap_or(counted));
        self.group.assign(c, stream, (id, pending.map(|pending| pending.consumer)), &mut consumer, delivery)?;
        self.consumer = Some(consumer);
        if terms.only_ids {
            reply_id(c.out, id);
        } else if stream.read(c, id, &mut self.value)? {
            reply_entry(c.out, id, &self.value);
        }
        Ok(Outcome::Claimed)
    }

    /// Says whether the consumer is new.
    fn save(self, c: &mut Call, stream: &mut Stream, group_changed: bool) -> Result<bool> {
        if let Some(consumer) = &self.consumer {
            consumer.save(c, stream)?;
        }
        if group_changed || self.consumer.is_some() {
            self.group.save(c, stream)?;
        }
        Ok(self.is_new)
    }
}

fn announce(c: &mut Call, key: &[u8], is_new: bool) {
    if is_new {
        c.notify(event::STREAM, "xgroup-createconsumer", key);
    }
}

/// Gives the terms and `LASTID`.
fn parse_claim(c: &mut Call, a: Args, mut index: usize) -> Result<(Terms, EntryId)> {
    let now = c.now();
    let least_idle_ms = a.int_or(4, "ERR Invalid min-idle-time argument for XCLAIM")?;
    let mut terms = Terms { least_idle_ms, delivered_ms: now, deliveries: None, force: false, only_ids: false };
    let mut last = EntryId::MIN;
    while index < a.len() {
        turn::step();
        let (word, has_operand) = (a.word(index), index + 1 < a.len());
        let number =
            || a.int(index + 1).map_err(|_| format!("ERR Invalid {} option argument for XCLAIM", word.to_uppercase()));
        match &*word {
            "force" => terms.force = true,
            "justid" => terms.only_ids = true,
            "idle" if has_operand => terms.delivered_ms = now.wrapping_sub(number()?),
            "time" if has_operand => terms.delivered_ms = number()?,
            "retrycount" if has_operand => terms.deliveries = number()?.try_into().ok(),
            "lastid" if has_operand => last = parse_id(&a[index + 1], 0)?,
            _ => return Err(format!("ERR Unrecognized XCLAIM option '{}'", lossy(&a[index])).into()),
        }
        index += if matches!(&*word, "force" | "justid") { 1 } else { 2 };
    }
    // A primary's clock may be ahead of this one.
    if terms.delivered_ms < 0 || terms.delivered_ms > now && !c.client.follows_primary {
        terms.delivered_ms = now;
    }
    Ok((terms, last))
}

pub fn xclaim(c: &mut Call, a: Args) -> Result {
    let ids = a.from(5).inspect(|_| turn::step()).map_while(|id| parse_id(id, 0).ok());
    let is_new = edit(c, &a[1], |c, stream: &mut Stream| {
        let mut claimant = Claimant::open(c, a, stream)?;
        let (terms, last) = parse_claim(c, a, 5 + ids.clone().count())?;
        let advances = last > claimant.group.last;
        if advances && c.client.follows_primary && terms.deliveries == Some(1) && ids.clone().eq([last]) {
            // This is all that Redis 7.0 says of a delivery, though it has counted the entry as read.
            claimant.group.advance(stream, last);
        }
        claimant.group.last = claimant.group.last.max(last);
        counted(c, |c| {
            ids.clone().try_fold(0, |count, id| {
                let pending = claimant.group.pending(c, stream, id)?;
                Ok(count + u64::from(matches!(claimant.claim(c, stream, id, pending, terms)?, Outcome::Claimed)))
            })
        })?;
        claimant.save(c, stream, advances)
    })?;
    announce(c, &a[1], is_new);
    Ok(())
}

pub fn xautoclaim(c: &mut Call, a: Args) -> Result {
    const BAD_COUNT: &str = "ERR COUNT must be > 0";
    let least_idle_ms = a.int_or(4, "ERR Invalid min-idle-time argument for XAUTOCLAIM")?;
    let mut terms = Terms { least_idle_ms, delivered_ms: c.now(), deliveries: None, force: false, only_ids: false };
    let (start, mut most, mut index) = (parse_start(&a[5])?, 100, 6);
    while index < a.len() {
        c.pace()?;
        match &*a.word(index) {
            "count" => (most, index) = (a.int_or(index + 1, BAD_COUNT)?, index + 2),
            "justid" => (terms.only_ids, index) = (true, index + 1),
            _ => return Err(SYNTAX),
        }
        if !(1..=i64::MAX / 16).contains(&most) {
            return Err(BAD_COUNT.into());
        }
    }
    let is_new = edit(c, &a[1], |c, stream: &mut Stream| {
        let mut claimant = Claimant::open(c, a, stream)?;
        let mut rank = claimant.group.pending_ranks(c, stream, None, start..=EntryId::MAX)?.start;
        let at = |c: &mut Call, stream: &mut Stream, group: &Group, rank: u64| {
            group.next_pending(c, stream, None, &mut Walk::new(rank..group.pending_count().min(rank + 1), false))
        };
        let (reply_start, mut dropped) = (c.out.bytes().len(), Vec::new());
        counted(c, |c| {
            let (mut claimed, mut attempts) = (0, most * ATTEMPTS_PER_ENTRY);
            while attempts > 0
                && claimed + (dropped.len() as u64) < most as u64
                && let Some((id, pending)) = at(c, stream, &claimant.group, rank)?
            {
                match claimant.claim(c, stream, id, Some(pending), terms)? {
                    Outcome::Claimed => (claimed, rank) = (claimed + 1, rank + 1),
                    Outcome::Dropped => c.charge(2 * size_of::<EntryId>()).map(|()| dropped.push(id))?,
                    Outcome::Left => rank += 1,
                }
                attempts -= 1;
            }
            Ok(claimed)
        })?;
        let next = at(c, stream, &claimant.group, rank)?.map_or(EntryId::MIN, |(id, _)| id);
        c.out.insert(reply_start, |out| {
            out.array(3);
            reply_id(out, next);
        });
        c.out.array(dropped.len());
        dropped.into_iter().try_for_each(|id| c.pace().map(|()| reply_id(c.out, id)))?;
        claimant.save(c, stream, false)
    })?;
    announce(c, &a[1], is_new);
    Ok(())
}
