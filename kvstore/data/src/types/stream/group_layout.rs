//! Consumer groups. Pending entries are in counted trees, so acknowledged ones cost a reader nothing.
//!
//! ```text
//! Group | name                          ->  its number, last id | entries read + 1 | consumers | tree of pending
//!                                           | if it has a timeline: released entries | turns | the timeline's tree
//! ConsumerName | group's number | name  ->  the consumer's number
//! Consumer | number                     ->  last seen | length, name | tree of pending ids | last active + 1
//! pending    key: the entry's id; value: consumer's number | delivered at | deliveries | with a timeline: its turn
//! ```
//!
//! A consumer of format 1 has no time of its last activity, and counts as active when it was last seen.

use super::timeline::Timeline;
use super::{EntryId, Stream};
use crate::codec::fields::{Fields, damaged, put_bytes, put_number, put_numbers};
use crate::prelude::*;
use crate::types::collection::space::{Space, Stored, Tag};
use crate::types::collection::tree::Tree;
use crate::types::collection::{Walk, check_name, keep};
use core::ops::{Range, RangeInclusive};

#[derive(Clone, Copy)]
pub struct Pending {
    pub consumer: u64,
    pub delivered_ms: i64,
    pub deliveries: u64,
}

impl Pending {
    /// Stands for the consumer of an entry that has been released.
    pub const NOBODY: u64 = 0;

    pub fn is_released(self) -> bool {
        self.consumer == Self::NOBODY
    }

    /// The count after one more delivery. It stops at the number that marks an entry as hopeless.
    pub(super) fn one_more(deliveries: u64) -> u64 {
        deliveries.saturating_add(1).min(i64::MAX as u64)
    }

    pub(super) fn decode(value: &[u8]) -> Result<Self> {
        let [consumer, delivered_ms, deliveries] = Fields(value).numbers()?;
        Ok(Self { consumer, delivered_ms: delivered_ms as i64, deliveries })
    }
}

pub struct Consumer {
    pub number: u64,
    pub name: Vec<u8>,
    pub seen_ms: i64,
    /// When it last got an entry, or -1.
    pub active_ms: i64,
    pending: Tree,
}

impl Consumer {
    pub fn pending_count(&self) -> u64 {
        self.pending.len()
    }

    pub fn load(db: &mut Db, stream: &Stream, number: u64) -> Result<Self> {
        let stored = stream.space.find(db, Tag::Consumer, &number.to_be_bytes())?.ok_or_else(damaged)?;
        let mut value = Vec::new();
        stream.space.read(db, &stored, &mut value)?;
        let mut fields = Fields(&value);
        let (seen_ms, name) = (fields.number()? as i64, fields.bytes()?.to_vec());
        let pending = Tree::decode(&mut fields)?;
        let active_ms = if fields.0.is_empty() { seen_ms } else { (fields.number()? as i64).wrapping_sub(1) };
        Ok(Self { number, name, seen_ms, active_ms, pending })
    }

    pub fn save(&self, db: &mut Db, stream: &mut Stream) -> Result {
        let mut value = Vec::new();
        put_number(&mut value, self.seen_ms as u64);
        put_bytes(&mut value, &self.name);
        self.pending.encode(&mut value);
        put_number(&mut value, self.active_ms.wrapping_add(1) as u64);
        overwrite(db, &mut stream.space, Tag::Consumer, &self.number.to_be_bytes(), 0, &value)
    }
}

fn overwrite(db: &mut Db, space: &mut Space, tag: Tag, rest: &[u8], ordinal: u64, value: &[u8]) -> Result {
    if let Some(old) = space.find(db, tag, rest)? {
        space.release(db, &old)?;
    }
    space.write(db, tag, rest, ordinal, value)
}

/// A change to a group, or to a consumer, lasts only if it is saved.
pub struct Group {
    pub(super) number: u64,
    pub name: Vec<u8>,
    pub last: EntryId,
    pub entries_read: Option<u64>,
    pub consumers: u64,
    pub(super) pending: Tree,
    pub(super) timeline: Option<Timeline>,
}

impl Stream {
    pub(super) fn decode_group(&self, db: &mut Db, name: &[u8], stored: &Stored) -> Result<Group> {
        let mut value = Vec::new();
        self.space.read(db, stored, &mut value)?;
        let mut fields = Fields(&value);
        let (last, [read, consumers]) = (EntryId::from_halves(fields.numbers()?), fields.numbers()?);
        let (number, pending) = (stored.ordinal, Tree::decode(&mut fields)?);
        let timeline = (!fields.0.is_empty()).then(|| Timeline::decode(&mut fields)).transpose()?;
        Ok(Group { number, name: name.to_vec(), last, entries_read: read.checked_sub(1), consumers, pending, timeline })
    }

    pub fn group(&self, db: &mut Db, name: &[u8]) -> Result<Option<Group>> {
        self.space.find(db, Tag::Group, name)?.map(|stored| self.decode_group(db, name, &stored)).transpose()
    }

    /// In the order of their names.
    pub fn all_groups(&self, db: &mut Db) -> Result<Vec<Group>> {
        let (mut records, mut groups) = (self.space.records(Tag::Group, &[], None, Direction::Forward), Vec::new());
        while let Some((name, stored)) = records.next(db, &self.space)? {
            db.charge(size_of::<Group>() + name.len() + stored.len())?;
            groups.push(self.decode_group(db, name, &stored)?);
        }
        Ok(groups)
    }

    /// Starts a group whose name is not taken.
    pub fn new_group(&mut self, db: &mut Db, name: &[u8], last: EntryId, entries_read: Option<u64>) -> Result<Group> {
        check_name(name)?;
        self.create();
        self.groups += 1;
        let number = self.space.new_number(db);
        Ok(Group {
            number,
            name: name.to_vec(),
            last,
            entries_read,
            consumers: 0,
            pending: Tree::default(),
            timeline: None,
        })
    }
}

impl Group {
    pub fn save(&self, db: &mut Db, stream: &mut Stream) -> Result {
        let mut value = Vec::new();
        put_numbers(&mut value, self.last.halves());
        put_numbers(&mut value, [self.entries_read.map_or(0, |read| read.saturating_add(1)), self.consumers]);
        self.pending.encode(&mut value);
        self.timeline.as_ref().inspect(|timeline| timeline.encode(&mut value));
        stream.space.write(db, Tag::Group, &self.name, self.number, &value)
    }

    pub fn destroy(mut self, db: &mut Db, stream: &mut Stream) -> Result {
        for number in self.consumer_numbers(db, stream)? {
            db.pace()?;
            let consumer = Consumer::load(db, stream, number)?;
            self.forget_consumer(db, stream, consumer)?;
        }
        self.pending.clear(db, &mut stream.space)?;
        self.timeline.take().map_or(Ok(()), |timeline| timeline.destroy(db, stream))?;
        stream.create();
        stream.groups -= 1;
        stream.space.delete(db, Tag::Group, &self.name)
    }

    /// How many entries have yet to be delivered, if that can be told.
    pub fn lag(&self, stream: &Stream) -> Option<i64> {
        if stream.len == 0 || self.last.max(stream.max_deleted) < stream.first {
            return Some(stream.len as i64);
        }
        let read = self.entries_read.filter(|_| stream.added > 0 && !stream.has_gap_from(self.last));
        read.or_else(|| stream.added_up_to(self.last)).map(|read| stream.added.wrapping_sub(read) as i64)
    }

    /// Moves the group on to an entry that is being delivered.
    pub fn advance(&mut self, stream: &Stream, id: EntryId) {
        // Entries that went before they were delivered count as read, so the count holds only if there are none.
        let skips_none = self.last >= stream.first && !stream.has_gap_from(self.last);
        let counted = self.entries_read.filter(|_| skips_none).map(|read| read + 1);
        (self.entries_read, self.last) = (counted.or_else(|| stream.added_up_to(id)), id);
    }

    fn consumer_key(&self, name: &[u8]) -> Vec<u8> {
        [&self.number.to_be_bytes(), name].concat()
    }

    pub fn consumer(&self, db: &mut Db, stream: &Stream, name: &[u8]) -> Result<Option<Consumer>> {
        if check_name(name).is_err() {
            return Ok(None);
        }
        let stored = stream.space.find(db, Tag::ConsumerName, &self.consumer_key(name))?;
        stored.map(|stored| Consumer::load(db, stream, stored.ordinal)).transpose()
    }

    /// Finds a consumer or starts one, marks it as seen, and says whether it is new.
    pub fn meet(&mut self, db: &mut Db, stream: &mut Stream, name: &[u8]) -> Result<(Consumer, bool)> {
        if let Some(consumer) = self.consumer(db, stream, name)? {
            return Ok((Consumer { seen_ms: db.now(), ..consumer }, false));
        }
        check_name(name)?;
        let number = stream.space.new_number(db);
        stream.space.write(db, Tag::ConsumerName, &self.consumer_key(name), number, &[])?;
        self.consumers += 1;
        Ok((
            Consumer { number, name: keep(db, name)?, seen_ms: db.now(), active_ms: -1, pending: Tree::default() },
            true,
        ))
    }

    /// In the order of their names.
    pub fn consumer_numbers(&self, db: &mut Db, stream: &Stream) -> Result<Vec<u64>> {
        let prefix = self.number.to_be_bytes();
        let mut records = stream.space.records_with_prefix(Tag::ConsumerName, &prefix, &[], Direction::Forward);
        let mut numbers = Vec::new();
        db.charge(self.consumers as usize * 16)?;
        while let Some((_, stored)) = records.next(db, &stream.space)? {
            numbers.push(stored.ordinal);
        }
        Ok(numbers)
    }

    /// What was pending for it is no longer pending.
    pub fn remove_consumer(&mut self, db: &mut Db, stream: &mut Stream, consumer: Consumer) -> Result {
        let mut walk = Walk::new(0..consumer.pending.len(), false);
        while let Some((key, _)) = walk.next(db, &mut (&consumer.pending, &mut stream.space))? {
            self.take_pending(db, stream, EntryId::from_key(key)?)?;
        }
        self.forget_consumer(db, stream, consumer)
    }

    fn forget_consumer(&mut self, db: &mut Db, stream: &mut Stream, mut consumer: Consumer) -> Result {
        let (space, key) = (&mut stream.space, consumer.number.to_be_bytes());
        consumer.pending.clear(db, space)?;
        let stored = space.find(db, Tag::Consumer, &key)?.ok_or_else(damaged)?;
        space.remove(db, Tag::Consumer, &key, &stored)?;
        self.consumers -= 1;
        space.delete(db, Tag::ConsumerName, &self.consumer_key(&consumer.name))
    }

    pub fn pending_count(&self) -> u64 {
        self.pending.len()
    }

    pub fn pending(&self, db: &mut Db, stream: &mut Stream, id: EntryId) -> Result<Option<Pending>> {
        self.pending.get(db, &mut stream.space, &id.key())?.as_deref().map(Pending::decode).transpose()
    }

    /// The ranks of the group's pending entries in a range, or of one consumer's.
    pub fn pending_ranks(
        &self,
        db: &mut Db,
        stream: &mut Stream,
        consumer: Option<&Consumer>,
        ids: RangeInclusive<EntryId>,
    ) -> Result<Range<u64>> {
        let tree = consumer.map_or(&self.pending, |consumer| &consumer.pending);
        let start = tree.rank(db, &mut stream.space, &ids.start().key())?;
        let end = ids.end().next().map_or(Ok(tree.len()), |end| tree.rank(db, &mut stream.space, &end.key()))?;
        Ok(start..end.max(start))
    }

    /// Takes a step of a walk over [`Self::pending_ranks`].
    pub fn next_pending(
        &self,
        db: &mut Db,
        stream: &mut Stream,
        consumer: Option<&Consumer>,
        walk: &mut Walk,
    ) -> Result<Option<(EntryId, Pending)>> {
        let tree = consumer.map_or(&self.pending, |consumer| &consumer.pending);
        let Some((key, value)) = walk.next(db, &mut (tree, &mut stream.space))? else { return Ok(None) };
        let id = EntryId::from_key(key)?;
        let pending = if consumer.is_some() { self.pending(db, stream, id)? } else { Some(Pending::decode(value)?) };
        Ok(Some((id, pending.ok_or_else(damaged)?)))
    }

    /// Records a delivery, and touches no consumer.
    pub fn put_pending(&mut self, db: &mut Db, stream: &mut Stream, id: EntryId, pending: Pending) -> Result {
        let mut value = Vec::with_capacity(30);
        put_numbers(&mut value, [pending.consumer, pending.delivered_ms as u64, pending.deliveries]);
        if let Some(timeline) = &mut self.timeline {
            let old = self.pending.get(db, &mut stream.space, &id.key())?;
            timeline.replace(db, stream, id, old.as_deref(), Some(&mut value))?;
        }
        self.pending.put(db, &mut stream.space, &id.key(), &value)
    }

    /// Touches no consumer.
    fn take_pending(&mut self, db: &mut Db, stream: &mut Stream, id: EntryId) -> Result<Option<Pending>> {
        let old = self.pending.remove(db, &mut stream.space, &id.key())?;
        self.timeline.as_mut().map_or(Ok(()), |timeline| timeline.replace(db, stream, id, old.as_deref(), None))?;
        old.as_deref().map(Pending::decode).transpose()
    }

    /// Makes an entry pending for nobody, and takes it from the consumer numbered `previous`, if there is one.
    pub fn release(
        &mut self,
        db: &mut Db,
        stream: &mut Stream,
        (id, previous): (EntryId, Option<u64>),
        deliveries: u64,
    ) -> Result {
        self.start_timeline(db, stream)?;
        previous.map_or(Ok(()), |previous| take_from(db, stream, previous, id))?;
        self.put_pending(db, stream, id, Pending { consumer: Pending::NOBODY, delivered_ms: 0, deliveries })
    }

    /// Makes an entry pending for `owner`, and takes it from the consumer numbered `previous`, if there is one.
    pub fn assign(
        &mut self,
        db: &mut Db,
        stream: &mut Stream,
        (id, previous): (EntryId, Option<u64>),
        owner: &mut Consumer,
        (delivered_ms, deliveries): (i64, u64),
    ) -> Result {
        if previous != Some(owner.number) {
            previous.map_or(Ok(()), |previous| take_from(db, stream, previous, id))?;
            owner.pending.put(db, &mut stream.space, &id.key(), &[])?;
        }
        self.put_pending(db, stream, id, Pending { consumer: owner.number, delivered_ms, deliveries })
    }

    /// Says whether the entry was pending. `open` is a consumer that the caller has loaded and will save.
    pub fn acknowledge(
        &mut self,
        db: &mut Db,
        stream: &mut Stream,
        id: EntryId,
        open: &mut Option<Consumer>,
    ) -> Result<bool> {
        let Some(Pending { consumer: number, .. }) = self.take_pending(db, stream, id)? else { return Ok(false) };
        if number == Pending::NOBODY {
            return Ok(true);
        }
        if open.is_none() {
            *open = Some(Consumer::load(db, stream, number)?);
        }
        match open {
            Some(open) if open.number == number => drop(open.pending.remove(db, &mut stream.space, &id.key())?),
            _ => take_from(db, stream, number, id)?,
        }
        Ok(true)
    }
}

fn take_from(db: &mut Db, stream: &mut Stream, number: u64, id: EntryId) -> Result {
    if number == Pending::NOBODY {
        return Ok(());
    }
    let mut consumer = Consumer::load(db, stream, number)?;
    consumer.pending.remove(db, &mut stream.space, &id.key())?;
    consumer.save(db, stream)
}
