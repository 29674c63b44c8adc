//! Keys and databases. Every change to a key's record goes through here, which keeps these true in each batch:
//!
//! - A database's counters are its number of records, and of records with a deadline.
//! - The deadline index has exactly one entry for each record with a deadline.
//! - An id belongs to one key, to one draft, or to one note for the sweeper.
//!
//! Damage can leave counters too high, and stray entries and ids, until a repair.

use crate::client::Client;
use crate::effects::Effect;
use crate::layout::{Garbage, Keyspace, Spaces, deadlines_counter, keys_counter};
use crate::prelude::*;
use crate::server::Shared;
use alloc::boxed::Box;
use pavo_store::limits::HEAD_MAX_BYTES;

const PREFETCH_GROUP_KEYS: usize = 128;

impl Call<'_> {
    #[inline]
    pub fn keyspace(&self) -> Keyspace {
        match &self.client.spaces {
            None => self.server.keyspace(self.client.db),
            Some(spaces) => spaces.of[self.client.db],
        }
    }

    /// Leaves the store's key for `key` in `self.client.key`.
    #[inline(always)]
    fn aim(&mut self, key: &[u8]) {
        let prefix = self.keyspace().prefix();
        self.client.key.clear();
        self.client.key.extend_from_slice(&prefix);
        self.client.key.extend_from_slice(key);
        if self.server.priorities.has_rules() {
            self.claim_for(key);
        }
    }

    /// The key's record, expired or not.
    #[inline(always)]
    pub(crate) fn record(&mut self, key: &[u8]) -> Result<Option<Record>> {
        if key.len() > limits::KEY_MAX_BYTES {
            return Ok(None);
        }
        self.aim(key);
        Ok(self.txn.get(&self.client.key)?)
    }

    #[inline(always)]
    pub fn has_passed(&mut self, deadline: Option<i64>) -> bool {
        deadline.is_some_and(|deadline| self.now() > deadline && !self.client.follows_primary)
    }

    /// Whether a key that is given this deadline is deleted instead. A primary says itself when its keys go.
    pub fn has_come(&mut self, deadline: i64) -> bool {
        deadline <= if self.client.follows_primary { 0 } else { self.now() }
    }

    /// Counts a read's lookup.
    #[inline(always)]
    pub(crate) fn count_lookup(&mut self, key: &[u8], found: bool) {
        if self.client.tracker.is_some() {
            crate::tracking::note_read(self.server, self.client, key);
        }
        let count = self.client.traces.is_new().into();
        if found {
            self.server.stats.traffic.local().keyspace_hits.add(count);
        } else {
            self.server.stats.traffic.local().keyspace_misses.add(count);
            self.notify(event::KEY_MISS, "keymiss", key);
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
                self.feed_expiry(key)?;
            }
        }
        if self.is_reading {
            self.count_lookup(key, found.is_some());
        }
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
        let found = self.txn.get(&self.client.key);
        let old = match &found {
            Ok(Some(record)) => Some(Head::decode(record.head())?),
            Ok(None) => None,
            // It is counted as new. What it owned waits for a repair.
            Err(_) if self.txn.is_lost(&self.client.key) => None,
            Err(error) => return Err(error.clone().into()),
        };
        self.txn.put(&self.client.key, head.encode(&mut [0; HEAD_MAX_BYTES]), body)?;
        let (old_deadline, old_id) = old.map_or((None, None), |old| (old.deadline, old.id));
        if old.is_none() {
            self.txn.add(keys_counter(self.client.db), 1);
            self.notify(event::NEW_KEY, "new", key);
        } else if self.has_passed(old_deadline) {
            self.expired(key)?;
            self.notify(event::NEW_KEY, "new", key);
        }
        if let Some(id) = head.id.filter(|_| crate::collections::is_unfinished(&head)) {
            self.note_unfinished(key, id)?;
        }
        if old_deadline != head.deadline {
            self.move_deadline(key, old_deadline, head.deadline)?;
        }
        match old_id {
            Some(id) if old_id != head.id => self.discard(Garbage::Value(id)),
            _ => Ok(()),
        }
    }

    /// Deletes a key, and says whether it was alive.
    pub fn remove(&mut self, key: &[u8]) -> Result<bool> {
        let record = match self.record(key) {
            Ok(Some(record)) => record,
            Ok(None) => return Ok(false),
            // It may never have been counted, so the count stays.
            Err(error) if error.is_damage() && self.txn.is_lost(&self.client.key) => {
                return Ok(self.txn.delete(&self.client.key)?);
            }
            Err(error) => return Err(error),
        };
        let head = Head::decode(record.head())?;
        self.unlink(key, head.deadline)?;
        head.id.map_or(Ok(()), |id| self.discard(Garbage::Value(id)))?;
        let has_expired = self.has_passed(head.deadline);
        if has_expired {
            self.expired(key)?;
        }
        Ok(!has_expired)
    }

    /// Deletes the record of a key that exists. The caller takes over its id.
    pub fn unlink(&mut self, key: &[u8], deadline: Option<i64>) -> Result {
        self.aim(key);
        self.txn.delete(&self.client.key)?;
        self.txn.add(keys_counter(self.client.db), -1);
        if deadline.is_some() { self.move_deadline(key, deadline, None) } else { Ok(()) }
    }

    /// Gives a key that was found a deadline that has not passed, or none.
    pub fn set_deadline(&mut self, key: &[u8], entry: &Entry, deadline: Option<i64>) -> Result {
        let body = self.body(&entry.record)?;
        self.put(key, Head { deadline, ..entry.head() }, &body)
    }

    fn move_deadline(&mut self, key: &[u8], old: Option<i64>, new: Option<i64>) -> Result {
        let (space, db) = (self.keyspace(), self.client.db);
        if let Some(old) = old {
            self.txn.delete(&space.deadline_key(old, key))?;
        }
        if let Some(new) = new {
            self.txn.put(&space.deadline_key(new, key), &[], &[])?;
            self.client.effects.push(Effect::Deadline(db, new));
        }
        self.txn.add(deadlines_counter(db), i64::from(new.is_some()) - i64::from(old.is_some()));
        Ok(())
    }

    #[cold]
    fn expired(&mut self, key: &[u8]) -> Result {
        self.client.effects.push(Effect::Expired);
        self.notify(event::EXPIRED, "expired", key);
        self.signal(key);
        self.feed_expiry(key)
    }

    pub fn new_id(&self) -> u64 {
        self.server.store.unique_id()
    }

    pub(crate) fn discard(&mut self, garbage: Garbage) -> Result {
        let sequence = self.new_id();
        self.txn.put(&Garbage::note_key(sequence), &garbage.encode(), &[])?;
        self.client.effects.push(Effect::Sweep(sequence));
        Ok(())
    }

    /// Runs `body` as if `db` were selected.
    pub fn in_db<T>(&mut self, db: usize, body: impl FnOnce(&mut Self) -> T) -> T {
        let selected = core::mem::replace(&mut self.client.db, db);
        let result = body(self);
        self.client.db = selected;
        result
    }

    /// Changes which keyspace each database names. The gate must be held alone.
    fn change_spaces<T>(&mut self, change: impl FnOnce(&mut Spaces) -> Result<T>) -> Result<T> {
        assert!(self.is_alone(), "databases change only under the gate");
        let mut spaces = Box::new(Spaces::load(&mut self.txn)?);
        let result = change(&mut spaces)?;
        spaces.save(&mut self.txn)?;
        self.client.effects.retain(|effect| !matches!(effect, Effect::Spaces(_)));
        self.client.effects.push(Effect::Spaces(spaces.clone()));
        self.client.spaces = Some(spaces);
        Ok(result)
    }

    pub fn flush(&mut self, db: usize) -> Result {
        if self.txn.counter(keys_counter(db)) == 0 {
            return Ok(());
        }
        self.touch_watched(db, &[db])?;
        let old = self.change_spaces(|spaces| spaces.renew(db))?;
        for counter in [keys_counter(db), deadlines_counter(db)] {
            self.txn.add(counter, -self.txn.counter(counter));
        }
        self.discard(Garbage::Keyspace(old))
    }

    pub fn swap(&mut self, one: usize, other: usize) -> Result {
        self.touch_watched(one, &[one, other])?;
        self.touch_watched(other, &[one, other])?;
        self.change_spaces(|spaces| {
            spaces.of.swap(one, other);
            Ok(())
        })?;
        for counter in [keys_counter, deadlines_counter] {
            let difference = self.txn.counter(counter(other)) - self.txn.counter(counter(one));
            self.txn.add(counter(one), difference);
            self.txn.add(counter(other), -difference);
        }
        self.client.effects.extend([Effect::Deadline(one, 0), Effect::Deadline(other, 0)]);
        Ok(())
    }

    /// Marks the watchers of each key of `db` that is alive in one of `places`.
    fn touch_watched(&mut self, db: usize, places: &[usize]) -> Result {
        let server = self.server;
        for key in server.watchers.keys(db) {
            for &place in places {
                if !matches!(self.in_db(place, |call| call.find(&key)), Ok(None)) {
                    self.client.effects.push(Effect::Touched(db, key));
                    break;
                }
            }
        }
        Ok(())
    }

    /// Brings in the records of several keys side by side.
    pub fn prefetch<'k>(&mut self, keys: impl Iterator<Item = &'k [u8]>, bodies: bool) {
        prefetch(self.server, self.client, keys, bodies);
    }

    /// For a loop over every `step`th argument from 1 on, now at `index`: keeps the prefetch ahead of it.
    #[inline]
    pub fn prefetch_from(&mut self, a: Args, index: usize, step: usize, bodies: bool) {
        if index + step < a.len() && (index / step - usize::from(step == 1)).is_multiple_of(PREFETCH_GROUP_KEYS) {
            self.prefetch(a.from(index).step_by(step).take(PREFETCH_GROUP_KEYS), bodies);
        }
    }

    /// Makes the reply wait for every batch so far, because it depends on them without having read a record.
    pub fn saw_everything(&mut self) {
        if self.client.snapshot.is_none() {
            self.client.seen = self.client.seen.max(self.server.store.last_lsn());
        }
    }

    pub fn may_read_all_keys(&self) -> bool {
        self.client.follows_primary || self.client.user.rules().allow_reading(None)
    }

    /// For a write that returns what `key` holds only with some options.
    pub fn require_reading(&self, key: &[u8]) -> Result {
        if self.client.user.is_unrestricted()
            || self.client.follows_primary
            || self.client.user.rules().allow_reading(Some(key))
        {
            return Ok(());
        }
        Err("NOPERM this user has no permissions to access one of the keys used as arguments".into())
    }
}

/// It needs no lock, and does nothing while the store has been hitting.
pub fn prefetch<'k>(server: &Shared, client: &mut Client, keys: impl Iterator<Item = &'k [u8]>, bodies: bool) {
    if client.snapshot.is_none() && server.store.wants_prefetch() {
        let space = server.keyspace(client.db);
        let keys = keys.filter(|key| key.len() <= limits::KEY_MAX_BYTES).take(server.setting(Id::ReadAhead) as usize);
        let mut bytes = 0;
        let fits = |key: &&[u8]| {
            bytes += key.len();
            bytes <= limits::STEP_BYTES
        };
        let keys: Vec<_> = keys.take_while(fits).map(|key| space.key(key)).collect();
        let keys: Vec<_> = keys.iter().map(Vec::as_slice).collect();
        server.store.prefetch_noting(&keys, bodies, &mut |_| client.was_cold = true);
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
