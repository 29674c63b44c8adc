//! Keys and databases. Every change to a key's record goes through here, which keeps these true in each batch:
//!
//! - A database's counters are its number of records, and of records with a deadline.
//! - The deadline index has exactly one entry for each record with a deadline or a due time, at the sooner of the two,
//!   less its lead.
//! - The index of needs has exactly one for each record with a need, and the index of debris for each that has some.
//! - An id belongs to one key, to one staged value, or to one note for the sweeper.
//!
//! Damage can leave counters too high, and stray entries and ids, until a repair.

use super::{Db, Effect, Event, What};
use crate::codec::{
    DEBRIS, Entry, Garbage, Head, Keyspace, Kind, Listing, Need, Spaces, deadlines_counter, keys_counter, prefix_end,
};
use crate::error::{Error, Result, WRONG_TYPE};
use crate::limits;
use alloc::boxed::Box;
use alloc::format;
use pavo_api::{memory, turn};
use pavo_store::limits::HEAD_MAX_BYTES;
use pavo_store::{Direction, Draft, Record};

impl Db<'_> {
    #[inline]
    pub fn keyspace(&self) -> Keyspace {
        match &self.spaces {
            None => self.dataset.keyspace(self.selected),
            Some(spaces) => spaces.of[self.selected],
        }
    }

    /// Leaves the store's key for `key` in the scratch buffer.
    #[inline(always)]
    fn aim(&mut self, key: &[u8]) {
        if self.dataset.priorities.any() {
            self.apply_priority(key);
        }
        self.scratch.key.clear();
        self.keyspace().write_key(key, &mut self.scratch.key);
    }

    #[cold]
    pub(crate) fn report(&mut self, what: What, key: &[u8]) {
        turn::spend(key.len());
        self.events.push(Event { what, database: self.selected, key: key.into() });
    }

    /// The key's record, expired or not.
    #[inline(always)]
    pub fn record(&mut self, key: &[u8]) -> Result<Option<Record>> {
        Ok(self.look_up(key)?)
    }

    /// As [`Self::record`], with the store's error, since to convert that copies the record.
    #[inline(always)]
    pub(crate) fn look_up(&mut self, key: &[u8]) -> core::result::Result<Option<Record>, pavo_store::Error> {
        if key.len() > limits::KEY_MAX_BYTES {
            return Ok(None);
        }
        self.aim(key);
        self.txn.get(&self.scratch.key)
    }

    /// As [`Self::record`], decoded.
    pub fn entry(&mut self, key: &[u8]) -> Result<Option<Entry>> {
        self.record(key)?.map(Entry::decode).transpose()
    }

    #[inline(always)]
    pub(crate) fn count_lookup(&mut self, key: &[u8], is_found: bool) {
        let Some(left) = self.interest.lookups.checked_sub(1) else { return };
        self.interest.lookups = left;
        match is_found {
            true if self.interest.hits => self.report(What::Hit, key),
            false if self.interest.misses => self.report(What::Missed, key),
            true => self.hits += 1,
            false => self.misses += 1,
        }
    }

    /// The key, unless it is missing or expired.
    pub fn find(&mut self, key: &[u8]) -> Result<Option<Entry>> {
        let mut found = None;
        if let Some(record) = self.record(key)? {
            let Head { kind, deadline, id, .. } = Head::decode(record.head())?;
            if !self.has_passed(deadline) {
                found = Some(Entry { kind, deadline, id, record });
            } else {
                self.report(What::FoundExpired, key);
            }
        }
        self.count_lookup(key, found.is_some());
        Ok(found)
    }

    #[inline]
    pub fn find_as(&mut self, key: &[u8], kind: Kind) -> Result<Option<Entry>> {
        match self.find(key) {
            Ok(Some(entry)) if entry.kind != kind => Err(WRONG_TYPE),
            found => found,
        }
    }

    /// Creates or replaces a key. If it had another id, what that owns is swept.
    #[inline]
    pub fn put(&mut self, key: &[u8], head: Head, body: &[u8]) -> Result {
        check_key(key)?;
        self.aim(key);
        let mut buffer = [0; _];
        let old = match self.txn.old_head(&self.scratch.key, &mut buffer) {
            Ok(Some(head)) => Some(Head::decode(head)?),
            Ok(None) => None,
            // It is counted as new. What it owned waits for a repair.
            Err(_) if self.txn.is_lost(&self.scratch.key) => None,
            Err(error) => return Err(error.into()),
        };
        let head = Head { lead: old.map_or(0, |old| self.lead_after(&old, &head, body.len())), ..head };
        self.txn.put(&self.scratch.key, head.encode(&mut [0; HEAD_MAX_BYTES]), body)?;
        let (old_deadline, old_id) = old.map_or((None, None), |old| (old.deadline, old.id));
        let has_expired = self.has_passed(old_deadline);
        if old.is_none() {
            self.txn.add(keys_counter(self.selected), 1);
        } else if has_expired {
            self.report(What::Expired, key);
        }
        if self.interest.creations && (old.is_none() || has_expired) {
            self.report(What::Created, key);
        }
        if let Some(id) = head.id.filter(|_| head.is_unfinished()) {
            self.note_unfinished(key, id)?;
        }
        let (old_listing, listing) = (old.map(|old| old.listing()).unwrap_or_default(), head.listing());
        if old_listing != listing {
            self.relist(key, old_listing, listing)?;
        }
        match old_id {
            Some(id) if old_id != head.id => self.discard(Garbage::Value(id)),
            _ => Ok(()),
        }
    }

    /// The body of a key that was found, for [`Self::put_draft`].
    #[inline]
    pub fn draft(&mut self, key: &[u8], record: &Record) -> Result<Draft> {
        self.aim(key);
        Ok(self.txn.draft(&self.scratch.key, record)?)
    }

    /// As [`Self::put`], for a key that still holds `old`.
    #[inline]
    pub fn put_draft(&mut self, key: &[u8], old: &Head, head: Head, body: &Draft) -> Result {
        if old.id != head.id || head.is_unfinished() || old.listing() != head.listing() {
            return self.put(key, head, body);
        }
        self.aim(key);
        Ok(self.txn.put_draft(&self.scratch.key, head.encode(&mut [0; HEAD_MAX_BYTES]), body)?)
    }

    /// Deletes a key, and says whether it was alive.
    pub fn remove(&mut self, key: &[u8]) -> Result<bool> {
        let record = match self.record(key) {
            Ok(Some(record)) => record,
            Ok(None) => return Ok(false),
            // It may never have been counted, so the count stays.
            Err(error) if error.is_damage() && self.txn.is_lost(&self.scratch.key) => {
                return Ok(self.txn.delete(&self.scratch.key)?);
            }
            Err(error) => return Err(error),
        };
        let head = Head::decode(record.head())?;
        self.unlink(key, head)?;
        head.id.map_or(Ok(()), |id| self.discard(Garbage::Value(id)))?;
        let has_expired = self.has_passed(head.deadline);
        if has_expired {
            self.report(What::Expired, key);
        }
        Ok(!has_expired)
    }

    /// Deletes the record of a key that exists. The caller takes over its id.
    pub fn unlink(&mut self, key: &[u8], head: Head) -> Result {
        self.aim(key);
        self.txn.delete(&self.scratch.key)?;
        self.txn.add(keys_counter(self.selected), -1);
        let (listing, none) = (head.listing(), Listing::default());
        if listing == none { Ok(()) } else { self.relist(key, listing, none) }
    }

    fn relist(&mut self, key: &[u8], old: Listing, new: Listing) -> Result {
        let (space, database) = (self.keyspace(), self.selected);
        if let Some(feature) = new.need.feature().filter(|_| new.need != old.need) {
            memory::unmetered(|| self.store().use_feature(feature))?;
        }
        if new.has_debris && !old.has_debris {
            memory::unmetered(|| self.store().use_feature(DEBRIS))?;
            self.scratch.effects.push(Effect::Debris(1 << database));
        }
        let entries = space.index_keys(old, key).into_iter().zip(space.index_keys(new, key));
        for (old, new) in entries.filter(|(old, new)| old != new) {
            old.map(|old| self.txn.delete(&old)).transpose()?;
            new.map(|new| self.txn.put(&new, &[], &[])).transpose()?;
        }
        self.scratch.effects.extend(new.due.map(|due| Effect::Deadline(database, due)));
        self.txn.add(deadlines_counter(database), i64::from(new.has_deadline) - i64::from(old.has_deadline));
        Ok(())
    }

    /// Whether any key of the selected database may have this need. Damage counts as one that has.
    pub fn has_need(&mut self, need: Need) -> Result<bool> {
        let prefix = self.keyspace().need_key(need, &[]);
        let (mut cursor, mut has_gap) =
            (self.txn.cursor(&prefix, Some(&prefix_end(&prefix)), Direction::Forward), false);
        Ok(self.txn.next_past_damage(&mut cursor, &mut |_| has_gap = true)?.is_some() || has_gap)
    }

    pub fn new_id(&self) -> u64 {
        self.store().unique_id()
    }

    pub(crate) fn discard(&mut self, garbage: Garbage) -> Result {
        let sequence = self.new_id();
        self.txn.put(&Garbage::note_key(sequence), &garbage.encode(), &[])?;
        self.scratch.effects.push(Effect::Sweep(sequence));
        Ok(())
    }

    /// Changes which keyspace each database names. No other batch may be running.
    fn change_spaces<T>(&mut self, change: impl FnOnce(&mut Spaces) -> Result<T>) -> Result<T> {
        let mut spaces = Box::new(Spaces::load(&mut self.txn)?);
        let result = change(&mut spaces)?;
        spaces.save(&mut self.txn)?;
        self.scratch.effects.retain(|effect| !matches!(effect, Effect::Spaces(_)));
        self.scratch.effects.push(Effect::Spaces(spaces.clone()));
        self.spaces = Some(spaces);
        Ok(result)
    }

    /// It counts keys that have expired and are not yet deleted.
    pub fn key_count(&self, database: usize) -> i64 {
        self.txn.counter(keys_counter(database))
    }

    pub fn flush(&mut self, database: usize) -> Result {
        if self.key_count(database) == 0 {
            return Ok(());
        }
        let old = self.change_spaces(|spaces| spaces.renew(database))?;
        for counter in [keys_counter(database), deadlines_counter(database)] {
            self.txn.add(counter, -self.txn.counter(counter));
        }
        self.discard(Garbage::Keyspace(old))
    }

    /// Makes the databases, which are empty, keep their keys by slot for good. No other batch may be running.
    pub fn order_by_slot(&mut self) -> Result {
        memory::unmetered(|| self.store().use_feature(crate::codec::SLOTS))?;
        self.change_spaces(|spaces| {
            spaces.give_slots();
            (0..limits::DATABASES).try_for_each(|database| spaces.renew(database).map(drop))
        })
    }

    pub fn swap(&mut self, one: usize, other: usize) -> Result {
        self.change_spaces(|spaces| {
            spaces.of.swap(one, other);
            Ok(())
        })?;
        for counter in [keys_counter, deadlines_counter] {
            let difference = self.txn.counter(counter(other)) - self.txn.counter(counter(one));
            self.txn.add(counter(one), difference);
            self.txn.add(counter(other), -difference);
        }
        self.scratch.effects.extend([Effect::Deadline(one, 0), Effect::Deadline(other, 0)]);
        self.scratch.effects.push(Effect::Debris(1 << one | 1 << other));
        Ok(())
    }
}

#[inline]
pub fn check_key(key: &[u8]) -> Result {
    #[cold]
    fn too_long(len: usize) -> Error {
        format!("ERR the key has {len} bytes, and the limit is {}", limits::KEY_MAX_BYTES).into()
    }
    if key.len() > limits::KEY_MAX_BYTES { Err(too_long(key.len())) } else { Ok(()) }
}
