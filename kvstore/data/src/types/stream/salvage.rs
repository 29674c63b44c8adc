//! What can still be read of a damaged stream: entries, groups, consumers and pending entries.

use super::producers::Producers;
use super::{Consumer, EntryId, Group, Pending, Stream, entry_parts};
use crate::prelude::*;
use crate::types::collection::space::Tag;
use crate::types::salvage::{Salvage, readable, readable_records};
use alloc::collections::BTreeMap;

impl Stream {
    /// Says whether the group is whole.
    fn copy_group(&mut self, db: &mut Db, old: &Group, into: &mut Self) -> Result<bool> {
        let (mut group, mut consumers) = (into.new_group(db, &old.name, old.last, old.entries_read)?, BTreeMap::new());
        let prefix = old.number.to_be_bytes();
        let mut names =
            self.space.records_with_prefix(Tag::ConsumerName, &prefix, &[], Direction::Forward).past_damage();
        while let Some((key, stored)) = names.next(db, &self.space)? {
            let (mut consumer, _) = group.meet(db, into, &key[prefix.len()..])?;
            if let Some(old) = readable(Consumer::load(db, self, stored.ordinal))? {
                (consumer.seen_ms, consumer.active_ms) = (old.seen_ms, old.active_ms);
            }
            consumers.insert(stored.ordinal, consumer);
        }
        old.pending.each_readable(db, &mut self.space, &mut |db, key, value| {
            let Pending { consumer, delivered_ms, deliveries } = Pending::decode(value)?;
            if consumer == Pending::NOBODY {
                return group.release(db, into, (EntryId::from_key(key)?, None), deliveries);
            }
            let Some(owner) = consumers.get_mut(&consumer) else { return Ok(()) };
            group.assign(db, into, (EntryId::from_key(key)?, None), owner, (delivered_ms, deliveries))
        })?;
        consumers.values().try_for_each(|consumer| consumer.save(db, into))?;
        group.save(db, into)?;
        Ok((group.consumers, group.pending_count()) == (old.consumers, old.pending_count()))
    }
}

impl Salvage for Stream {
    const IS_ALL_IN_RECORDS: bool = false;

    fn copy_readable(&mut self, db: &mut Db, into: &mut Self) -> Result<Option<String>> {
        let (mut entries, mut value) = (self.records(EntryId::MIN..=EntryId::MAX, false).past_damage(), Vec::new());
        while let Some((key, stored)) = entries.next(db, &self.space)? {
            if readable(self.space.read(db, &stored, &mut value))?.is_some() {
                into.append(db, EntryId::from_key(key)?, entry_parts(&value))?;
            }
        }
        into.create();
        // A group's lag cannot be told across missing entries.
        into.max_deleted = if into.len < self.len { self.last } else { self.max_deleted };
        (into.last, into.added) = (self.last, self.added);
        into.producers = self.producers.as_ref().map(|old| Producers::new(old.window));

        let (mut groups, mut whole) = (readable_records(&self.space, Tag::Group), 0);
        while let Some((name, stored)) = groups.next(db, &self.space)? {
            if let Some(old) = readable(self.decode_group(db, name, &stored))? {
                whole += u64::from(self.copy_group(db, &old, into)?);
            }
        }
        let harmed = self.groups.saturating_sub(whole);
        let groups = (harmed > 0).then(|| format!("all or part of {harmed} of its {} groups", self.groups));
        let ids =
            self.producers.as_ref().filter(|it| it.messages() > 0).map(|_| "the ids of its producers' messages".into());
        Ok(groups.into_iter().chain(ids).reduce(|groups, ids| format!("{groups}, and {ids}")))
    }
}
