//! What can still be read of a damaged stream: entries, groups, consumers and pending entries.

use super::group::{Consumer, Group, Pending};
use super::{EntryId, Stream, entry_parts};
use crate::collections::salvage::{Salvage, readable, readable_records};
use crate::collections::space::Tag;
use crate::prelude::*;
use alloc::collections::BTreeMap;

impl Stream {
    /// Says whether the group is whole.
    fn copy_group(&mut self, c: &mut Call, old: &Group, into: &mut Self) -> Result<bool> {
        let (mut group, mut consumers) = (into.new_group(c, &old.name, old.last, old.entries_read)?, BTreeMap::new());
        let prefix = old.number.to_be_bytes();
        let mut names =
            self.space.records_with_prefix(Tag::ConsumerName, &prefix, &[], Direction::Forward).past_damage();
        while let Some((key, stored)) = names.next(c, &self.space)? {
            let (mut consumer, _) = group.meet(c, into, &key[prefix.len()..])?;
            consumer.seen_ms =
                readable(Consumer::load(c, self, stored.ordinal))?.map_or(consumer.seen_ms, |it| it.seen_ms);
            consumers.insert(stored.ordinal, consumer);
        }
        old.pending.each_readable(c, &mut self.space, &mut |c, key, value| {
            let Pending { consumer, delivered_ms, deliveries } = Pending::decode(value)?;
            let Some(owner) = consumers.get_mut(&consumer) else { return Ok(()) };
            group.assign(c, into, (EntryId::from_key(key)?, None), owner, (delivered_ms, deliveries))
        })?;
        consumers.values().try_for_each(|consumer| consumer.save(c, into))?;
        group.save(c, into)?;
        Ok((group.consumers, group.pending_count()) == (old.consumers, old.pending_count()))
    }
}

impl Salvage for Stream {
    const IS_ALL_IN_RECORDS: bool = false;

    fn copy_readable(&mut self, c: &mut Call, into: &mut Self) -> Result<Option<String>> {
        let (mut entries, mut value) = (self.records(EntryId::MIN..=EntryId::MAX, false).past_damage(), Vec::new());
        while let Some((key, stored)) = entries.next(c, &self.space)? {
            if readable(self.space.read(c, &stored, &mut value))?.is_some() {
                into.append(c, EntryId::from_key(key)?, entry_parts(&value))?;
            }
        }
        into.create();
        // A group's lag cannot be told across missing entries.
        into.max_deleted = if into.len < self.len { self.last } else { self.max_deleted };
        (into.last, into.added) = (self.last, self.added);

        let (mut groups, mut whole) = (readable_records(&self.space, Tag::Group), 0);
        while let Some((name, stored)) = groups.next(c, &self.space)? {
            if let Some(old) = readable(self.decode_group(c, name, &stored))? {
                whole += u64::from(self.copy_group(c, &old, into)?);
            }
        }
        let harmed = self.groups.saturating_sub(whole);
        Ok((harmed > 0).then(|| format!("all or part of {harmed} of its {} groups", self.groups)))
    }
}
