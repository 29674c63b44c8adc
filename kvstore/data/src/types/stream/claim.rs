//! Moves pending entries from one consumer to another.
//!
//! A sink is not told their number, and gets each one's value and id. The result is `None` if there is no such group.

use super::{Consumer, EntryId, Group, Pending, Stream};
use crate::prelude::*;
use crate::types::Sink;
use crate::types::collection::{Walk, edit};

/// [`claim_idle`] looks at this many pending entries for each that it is asked for.
const ATTEMPTS_PER_ENTRY: u64 = 10;

#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub group: &'a [u8],
    pub consumer: &'a [u8],
    pub least_idle_ms: i64,
    pub delivered_ms: i64,
    /// In place of one more than before.
    pub deliveries: Option<u64>,
    /// Whether an entry that is not pending is claimed too.
    pub force: bool,
    /// No value is read, and no delivery counted.
    pub only_ids: bool,
}

#[derive(Default)]
pub struct Claimed {
    pub count: u64,
    /// Entries that were pending, and are no longer in the stream.
    pub dropped: Vec<EntryId>,
    pub is_new_consumer: bool,
}

enum Outcome {
    Claimed,
    /// The entry is no longer in the stream, and now no longer pending either.
    Dropped,
    Left,
}

struct Claimant<'a> {
    terms: Terms<'a>,
    group: Group,
    /// Always there. It is an option because [`Group::acknowledge`] takes one.
    consumer: Option<Consumer>,
    claimed: Claimed,
    value: Vec<u8>,
}

impl<'a> Claimant<'a> {
    fn open(db: &mut Db, stream: &mut Stream, terms: Terms<'a>) -> Result<Option<Self>> {
        let Some(mut group) = stream.group(db, terms.group)? else { return Ok(None) };
        let (consumer, is_new_consumer) = group.meet(db, stream, terms.consumer)?;
        let claimed = Claimed { is_new_consumer, ..Claimed::default() };
        Ok(Some(Self { terms, group, consumer: Some(consumer), claimed, value: Vec::new() }))
    }

    fn claim(
        &mut self,
        db: &mut Db,
        stream: &mut Stream,
        id: EntryId,
        pending: Option<Pending>,
        sink: &mut impl Sink<EntryId>,
    ) -> Result<Outcome> {
        let terms = self.terms;
        db.pace()?;
        if !stream.contains(db, id)? {
            if !self.group.acknowledge(db, stream, id, &mut self.consumer)? {
                return Ok(Outcome::Left);
            }
            db.charge(2 * size_of::<EntryId>())?;
            self.claimed.dropped.push(id);
            return Ok(Outcome::Dropped);
        }
        let now = db.now();
        let is_due =
            |it: Pending| it.is_released() || terms.least_idle_ms <= now.saturating_sub(it.delivered_ms).max(0);
        if !pending.map_or(terms.force, is_due) {
            return Ok(Outcome::Left);
        }
        let consumer = self.consumer.as_mut().expect("it was met at the start");
        let before = pending.map_or(1, |pending| pending.deliveries);
        let counted = if terms.only_ids { before } else { Pending::one_more(before) };
        let delivery = (terms.delivered_ms, terms.deliveries.unwrap_or(counted));
        self.group.assign(db, stream, (id, pending.map(|pending| pending.consumer)), consumer, delivery)?;
        consumer.active_ms = now;
        if terms.only_ids {
            sink.put(&[], id);
        } else if stream.read(db, id, &mut self.value)? {
            sink.put(&self.value, id);
        }
        self.claimed.count += 1;
        Ok(Outcome::Claimed)
    }

    fn save(self, db: &mut Db, stream: &mut Stream) -> Result<Claimed> {
        self.consumer.map_or(Ok(()), |consumer| consumer.save(db, stream))?;
        self.group.save(db, stream).map(|()| self.claimed)
    }
}

/// Claims these entries, and moves the group on to `last` if it is behind that.
pub fn claim(
    db: &mut Db,
    key: &[u8],
    terms: Terms,
    (ids, last): (&[EntryId], EntryId),
    sink: &mut impl Sink<EntryId>,
) -> Result<Option<Claimed>> {
    edit(db, key, |db, stream: &mut Stream| {
        let Some(mut claimant) = Claimant::open(db, stream, terms)? else { return Ok(None) };
        let advances = last > claimant.group.last;
        if advances && db.follows_primary() && terms.deliveries == Some(1) && ids == [last] {
            // This is all that Redis 7.0 says of a delivery, though it has counted the entry as read.
            claimant.group.advance(stream, last);
        }
        claimant.group.last = claimant.group.last.max(last);
        sink.start(0);
        for &id in ids {
            let pending = claimant.group.pending(db, stream, id)?;
            claimant.claim(db, stream, id, pending, sink)?;
        }
        claimant.save(db, stream).map(Some)
    })
}

/// Claims or drops up to `most` pending entries from `start` on. Also gives the next one that it would have looked at.
pub fn claim_idle(
    db: &mut Db,
    key: &[u8],
    terms: Terms,
    (start, most): (EntryId, u64),
    sink: &mut impl Sink<EntryId>,
) -> Result<Option<(Claimed, Option<EntryId>)>> {
    edit(db, key, |db, stream: &mut Stream| {
        let Some(mut claimant) = Claimant::open(db, stream, terms)? else { return Ok(None) };
        let mut rank = claimant.group.pending_ranks(db, stream, None, start..=EntryId::MAX)?.start;
        let at = |db: &mut Db, stream: &mut Stream, group: &Group, rank: u64| {
            group.next_pending(db, stream, None, &mut Walk::new(rank..group.pending_count().min(rank + 1), false))
        };
        sink.start(0);
        let mut attempts = most.saturating_mul(ATTEMPTS_PER_ENTRY);
        while attempts > 0
            && claimant.claimed.count + (claimant.claimed.dropped.len() as u64) < most
            && let Some((id, pending)) = at(db, stream, &claimant.group, rank)?
        {
            rank += u64::from(!matches!(claimant.claim(db, stream, id, Some(pending), sink)?, Outcome::Dropped));
            attempts -= 1;
        }
        let next = at(db, stream, &claimant.group, rank)?.map(|(id, _)| id);
        claimant.save(db, stream).map(|claimed| Some((claimed, next)))
    })
}

#[derive(Clone, Copy)]
pub struct Release {
    /// The count of deliveries that an entry gets, from the one that it has.
    pub recount: fn(u64) -> u64,
    /// In place of that.
    pub deliveries: Option<u64>,
    /// Whether an entry that is not pending is released too.
    pub force: bool,
}

/// Leaves these entries pending for nobody, so that any consumer can claim them at once. Gives each that it has released,
/// with its count of deliveries. The group must exist.
#[cold]
pub fn release(db: &mut Db, key: &[u8], group: &[u8], ids: &[EntryId], terms: Release) -> Result<Vec<(EntryId, u64)>> {
    edit(db, key, |db, stream: &mut Stream| {
        let mut group = stream.group(db, group)?.ok_or(Error::damaged("a consumer group"))?;
        let mut released = db.buffer(ids.len())?;
        for &id in ids {
            db.pace()?;
            let pending = group.pending(db, stream, id)?;
            if pending.is_some() || terms.force && stream.contains(db, id)? {
                let deliveries = terms.deliveries.unwrap_or((terms.recount)(pending.map_or(0, |it| it.deliveries)));
                group.release(db, stream, (id, pending.map(|it| it.consumer)), deliveries)?;
                released.push((id, deliveries));
            }
        }
        if released.is_empty() { Ok(released) } else { group.save(db, stream).map(|()| released) }
    })
}
