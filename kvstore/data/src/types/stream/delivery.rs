//! Delivers entries to the consumers of a group, and takes their acknowledgements.

use super::{Consumer, EntryId, Group, Pending, Stream};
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivered {
    pub count: u64,
    pub is_new_consumer: bool,
}

/// Delivers the group's new entries, or again those after an id that are pending for the consumer. Gives `None` if there
/// is nothing new. The group must exist.
///
/// `sink` is not told their number. It gets each one's value and id, and whether the entry is still in the stream.
pub fn deliver(
    db: &mut Db,
    key: &[u8],
    reader: Reader,
    after: Option<EntryId>,
    sink: &mut impl Sink<(EntryId, bool)>,
) -> Result<Option<Delivered>> {
    edit(db, key, |db, stream: &mut Stream| {
        let mut group = stream.group(db, reader.group)?.ok_or(Error::damaged("a consumer group"))?;
        let Some(first) = after.unwrap_or(group.last).next() else { return Ok(None) };
        if after.is_none() && stream.edge(db, first..=EntryId::MAX, false)?.is_none() {
            return Ok(None);
        }
        let (mut consumer, is_new_consumer) = group.meet(db, stream, reader.consumer)?;
        sink.start(0);
        let count = match after {
            None => reader.deliver(db, stream, &mut group, &mut consumer, first, sink)?,
            Some(_) => reader.redeliver(db, stream, &mut group, &consumer, first, sink)?,
        };
        consumer.save(db, stream)?;
        group.save(db, stream).map(|()| Some(Delivered { count, is_new_consumer }))
    })
}

impl Reader<'_> {
    fn deliver(
        &self,
        db: &mut Db,
        stream: &mut Stream,
        group: &mut Group,
        consumer: &mut Consumer,
        first: EntryId,
        sink: &mut impl Sink<(EntryId, bool)>,
    ) -> Result<u64> {
        let (mut entries, mut count, now) = (stream.entries(db, first..=EntryId::MAX, false), 0, db.now());
        while count < self.most
            && let Some((id, value)) = entries.next(db, stream)?
        {
            sink.put(value, (id, true));
            group.advance(stream, id);
            if !self.acknowledges {
                let previous = group.pending(db, stream, id)?.map(|pending| pending.consumer);
                group.assign(db, stream, (id, previous), consumer, (now, 1))?;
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
        sink: &mut impl Sink<(EntryId, bool)>,
    ) -> Result<u64> {
        let ranks = group.pending_ranks(db, stream, Some(consumer), first..=EntryId::MAX)?;
        let (count, mut value, now) = (self.most.min(ranks.end - ranks.start), Vec::new(), db.now());
        let mut walk = Walk::new(ranks.start..ranks.start + count, false);
        while let Some((id, pending)) = group.next_pending(db, stream, Some(consumer), &mut walk)? {
            if stream.read(db, id, &mut value)? {
                sink.put(&value, (id, true));
                let deliveries = pending.deliveries.wrapping_add(1);
                group.put_pending(db, stream, id, Pending { delivered_ms: now, deliveries, ..pending })?;
            } else {
                sink.put(&[], (id, false));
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
        if let Some(consumer) = consumer {
            consumer.save(db, stream)?;
            group.save(db, stream)?;
        }
        Ok(count)
    })
}
