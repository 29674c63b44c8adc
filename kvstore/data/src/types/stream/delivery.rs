//! Delivers entries to the consumers of a group, and takes their acknowledgements.

use super::{Consumer, EntryId, Group, Pending, Stream};
use crate::limits::SEEN_GRAIN_MS;
use crate::prelude::*;
use crate::types::Sink;
use crate::types::collection::{Walk, edit};

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub group: &'a [u8],
    pub consumer: &'a [u8],
    pub most: u64,
    /// Whether what it gets counts as acknowledged at once.
    pub acknowledges: bool,
    /// Before any new entry, it gets those that have been pending for so long.
    pub claims_after_ms: Option<i64>,
    /// Whether it has been seen already, and is only looking again.
    pub is_waiting: bool,
}

/// How an entry is delivered.
#[derive(Clone, Copy)]
pub enum Delivery {
    New,
    Again,
    /// It is pending, and no longer in the stream.
    Gone,
    Claimed {
        idle_ms: i64,
        deliveries: u64,
    },
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Delivered {
    pub count: u64,
    /// Those of them that were claimed, each with its count of deliveries.
    pub claimed: Vec<(EntryId, u64)>,
    /// When there can next be one to claim.
    pub next_claim_ms: Option<i64>,
    pub is_new_consumer: bool,
}

/// Delivers the group's new entries, or again those after an id that are pending for the consumer. The group must exist.
///
/// `sink` is not told their number. It gets each one's value.
pub fn deliver(
    db: &mut Db,
    key: &[u8],
    reader: Reader,
    after: Option<EntryId>,
    sink: &mut impl Sink<(EntryId, Delivery)>,
) -> Result<Delivered> {
    edit(db, key, |db, stream: &mut Stream| {
        let mut group = stream.group(db, reader.group)?.ok_or(Error::damaged("a consumer group"))?;
        let (now, known) = (db.now(), group.consumer(db, stream, reader.consumer)?);
        let is_noted = known
            .as_ref()
            .is_some_and(|it| reader.is_waiting || (0..SEEN_GRAIN_MS).contains(&now.wrapping_sub(it.seen_ms)));
        let mut delivered = Delivered { is_new_consumer: known.is_none(), ..Delivered::default() };
        let mut consumer = known.map_or_else(|| group.meet(db, stream, reader.consumer).map(|met| met.0), Ok)?;
        let mut has_changed = delivered.is_new_consumer;
        sink.start(0);
        if let Some(least_idle_ms) = reader.claims_after_ms.filter(|_| after.is_none()) {
            has_changed |= group.start_timeline(db, stream)?;
            reader.claim(db, stream, (&mut group, &mut consumer), least_idle_ms, &mut delivered, sink)?;
        }
        let reader = Reader { most: reader.most - delivered.count, ..reader };
        delivered.count += match (after, after.unwrap_or(group.last).next()) {
            (_, None) => 0,
            (None, Some(first)) => reader.deliver(db, stream, &mut group, &mut consumer, first, sink)?,
            (Some(_), Some(first)) => reader.redeliver(db, stream, &mut group, &consumer, first, sink)?,
        };
        if delivered.count > 0 || !is_noted {
            consumer.seen_ms = now;
            consumer.save(db, stream)?;
        }
        if delivered.count > 0 || has_changed {
            group.save(db, stream)?;
        }
        Ok(delivered)
    })
}

impl Reader<'_> {
    #[cold]
    fn claim(
        &self,
        db: &mut Db,
        stream: &mut Stream,
        (group, consumer): (&mut Group, &mut Consumer),
        least_idle_ms: i64,
        delivered: &mut Delivered,
        sink: &mut impl Sink<(EntryId, Delivery)>,
    ) -> Result {
        let (mut walk, mut value, mut due, now) =
            (Walk::new(0..group.pending_count(), false), Vec::new(), Vec::new(), db.now());
        delivered.next_claim_ms = Some(now.saturating_add(least_idle_ms));
        while (due.len() as u64) < self.most
            && let Some((id, pending)) = group.next_in_time(db, stream, &mut walk)?
        {
            let idle_ms = now.saturating_sub(pending.delivered_ms).max(0);
            if idle_ms < least_idle_ms {
                delivered.next_claim_ms = Some(pending.delivered_ms.saturating_add(least_idle_ms));
                break;
            } else if stream.read(db, id, &mut value)? {
                sink.put(&value, (id, Delivery::Claimed { idle_ms, deliveries: pending.deliveries }));
                db.charge(3 * size_of::<(EntryId, Pending)>())?;
                due.push((id, pending));
            }
        }
        for (id, pending) in due {
            db.pace()?;
            let deliveries = Pending::one_more(pending.deliveries);
            group.assign(db, stream, (id, Some(pending.consumer)), consumer, (now, deliveries))?;
            delivered.claimed.push((id, deliveries));
            (delivered.count, consumer.active_ms) = (delivered.count + 1, now);
        }
        Ok(())
    }

    fn deliver(
        &self,
        db: &mut Db,
        stream: &mut Stream,
        group: &mut Group,
        consumer: &mut Consumer,
        first: EntryId,
        sink: &mut impl Sink<(EntryId, Delivery)>,
    ) -> Result<u64> {
        let (mut entries, mut count, now) = (stream.entries(db, first..=EntryId::MAX, false), 0, db.now());
        while count < self.most
            && let Some((id, value)) = entries.next(db, stream)?
        {
            sink.put(value, (id, Delivery::New));
            group.advance(stream, id);
            if !self.acknowledges {
                let previous = group.pending(db, stream, id)?.map(|pending| pending.consumer);
                group.assign(db, stream, (id, previous), consumer, (now, 1))?;
                consumer.active_ms = now;
            }
            count += 1;
        }
        Ok(count)
    }

    fn redeliver(
        &self,
        db: &mut Db,
        stream: &mut Stream,
        group: &mut Group,
        consumer: &Consumer,
        first: EntryId,
        sink: &mut impl Sink<(EntryId, Delivery)>,
    ) -> Result<u64> {
        let ranks = group.pending_ranks(db, stream, Some(consumer), first..=EntryId::MAX)?;
        let (count, mut value, now) = (self.most.min(ranks.end - ranks.start), Vec::new(), db.now());
        let mut walk = Walk::new(ranks.start..ranks.start + count, false);
        while let Some((id, pending)) = group.next_pending(db, stream, Some(consumer), &mut walk)? {
            if stream.read(db, id, &mut value)? {
                sink.put(&value, (id, Delivery::Again));
                let deliveries = Pending::one_more(pending.deliveries);
                group.put_pending(db, stream, id, Pending { delivered_ms: now, deliveries, ..pending })?;
            } else {
                sink.put(&[], (id, Delivery::Gone));
            }
        }
        Ok(count)
    }
}

/// Says how many of the entries were pending. The ids are looked at only if the group exists.
pub fn acknowledge(
    db: &mut Db,
    key: &[u8],
    group: &[u8],
    ids: impl Iterator<Item = Result<EntryId>> + Clone,
) -> Result<u64> {
    edit(db, key, |db, stream: &mut Stream| {
        let Some(mut group) = stream.group(db, group)? else { return Ok(0) };
        let (mut consumer, mut count) = (None, 0);
        for id in ids.clone() {
            count += u64::from(group.acknowledge(db, stream, id?, &mut consumer)?);
            db.pace()?;
        }
        consumer.map_or(Ok(()), |consumer| consumer.save(db, stream))?;
        if count > 0 {
            group.save(db, stream)?;
        }
        Ok(count)
    })
}
