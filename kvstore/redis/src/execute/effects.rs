//! What a batch does besides writing. Effects are noted while it runs, and happen only once it has committed, before
//! its locks are released. So others learn of changes in the order in which they were made.

use super::{Call, Shared};
use crate::clients::{Client, Waiter};
use crate::history::Argument;
use crate::notify::{Topic, note_read};
use crate::prelude::*;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::turn;
use pavo_data::db::{Event, Interest, What};

pub enum Effect {
    Expired,
    Evicted,
    FieldsExpired(u64),
    DatabasesChanged,
    /// A key changed, for `WATCH`.
    Touched(usize, Vec<u8>),
    /// A key changed, for blocked clients.
    Signalled(usize, Vec<u8>),
    /// A key changed, for clients that cache it.
    Invalidated(Vec<u8>),
    Message(Topic, Vec<u8>, Vec<u8>),
    /// The same, for the other nodes of a cluster.
    Broadcast(Topic, Vec<u8>, Vec<u8>),
    Blocked(Arc<Waiter>),
}

impl Call<'_, '_> {
    /// Tells subscribers, watchers and blocked clients that `key` has changed.
    #[inline]
    pub fn changed(&mut self, class: u32, name: &str, key: &[u8]) {
        self.absorb_events();
        self.touch(key);
        self.notify(class, name, key);
    }

    /// As [`Self::changed`], without the notification.
    #[inline]
    pub fn touch(&mut self, key: &[u8]) {
        if self.server.watchers.any() {
            self.touch_if_watched(key);
        }
        self.signal(key);
    }

    #[cold]
    fn touch_if_watched(&mut self, key: &[u8]) {
        if self.server.watchers.has(self.db.selected(), key) {
            self.pending.effects.push(Effect::Touched(self.db.selected(), key.into()));
        }
    }

    #[inline]
    pub fn signal(&mut self, key: &[u8]) {
        if self.server.tracking.any() {
            self.pending.effects.push(Effect::Invalidated(key.into()));
        }
        if self.server.waiters.any() && self.server.waiters.has(self.db.selected(), key) {
            self.pending.effects.push(Effect::Signalled(self.db.selected(), key.into()));
        }
    }

    #[inline]
    pub fn notify(&mut self, class: u32, name: &str, key: &[u8]) {
        let wanted = self.server.setting(Id::NotifyKeyspaceEvents) as u32;
        if wanted & class != 0 {
            self.absorb_events();
            self.queue_notifications(wanted, name, key);
        }
    }

    #[cold]
    fn queue_notifications(&mut self, wanted: u32, name: &str, key: &[u8]) {
        let db = Digits::new(self.db.selected() as i64);
        let forms = [
            (event::KEYSPACE, b"__keyspace@", key, name.as_bytes()),
            (event::KEYEVENT, b"__keyevent@", name.as_bytes(), key),
        ];
        for (form, prefix, subject, message) in forms {
            if wanted & form != 0 {
                turn::spend(turn::STEP_WORK + key.len());
                let channel = [prefix, &*db, b"__:", subject].concat();
                if self.server.channels.receivers(Topic::Channel, &channel) > 0 {
                    self.pending.effects.push(Effect::Message(Topic::Channel, channel, message.into()));
                }
            }
        }
    }

    /// Sends a message once the batch has committed.
    pub fn publish(&mut self, topic: Topic, channel: &[u8], message: &[u8]) {
        self.absorb_events();
        self.pending.effects.push(Effect::Message(topic, channel.into(), message.into()));
    }

    pub fn broadcast(&mut self, topic: Topic, channel: &[u8], message: &[u8]) {
        self.pending.effects.push(Effect::Broadcast(topic, channel.into(), message.into()));
    }

    pub fn changed_in(&mut self, database: usize, class: u32, name: &str, key: &[u8]) {
        self.in_database(database, |call| call.changed(class, name, key));
    }

    fn in_database(&mut self, database: usize, body: impl FnOnce(&mut Self)) {
        let selected = self.db.selected();
        self.db.select(database);
        body(self);
        self.db.select(selected);
    }

    /// Has the data record the events that anybody would hear of.
    #[inline(always)]
    pub fn watch_for(&mut self, counts_lookups: bool) {
        let (wanted, hits) = (self.server.setting(Id::NotifyKeyspaceEvents) as u32, self.client.tracker.is_some());
        let (misses, creations) = (hits || wanted & event::KEY_MISS != 0, wanted & event::NEW_KEY != 0);
        self.db.interest = Interest { lookups: if counts_lookups { u32::MAX } else { 0 }, hits, misses, creations };
    }

    /// Has a write's next so many lookups count as hits and misses of the keyspace, since Redis makes them for reading.
    /// They are not tracked. It does nothing in a read, all of whose lookups count.
    #[inline(never)]
    pub fn count_next(&mut self, lookups: usize) {
        if self.db.interest.lookups == 0 && !self.client.is_quiet {
            let misses = self.server.setting(Id::NotifyKeyspaceEvents) as u32 & event::KEY_MISS != 0;
            let lookups = lookups.try_into().unwrap_or(u32::MAX);
            self.db.interest = Interest { lookups, hits: false, misses, ..self.db.interest };
        }
    }

    /// Takes back the command's hits and misses so far.
    pub fn forget_lookups(&mut self) {
        self.absorb_events();
        (self.db.hits, self.db.misses) = (0, 0);
    }

    /// Follows a command.
    #[inline(always)]
    pub(super) fn count_lookups(&mut self) {
        self.absorb_events();
        self.db.interest.lookups = 0;
        if self.db.hits | self.db.misses != 0 {
            let traffic = self.server.stats.traffic.local();
            traffic.keyspace_hits.add(self.client.traces.new_of(core::mem::take(&mut self.db.hits)));
            traffic.keyspace_misses.add(self.client.traces.new_of(core::mem::take(&mut self.db.misses)));
        }
    }

    /// Turns the data's events into effects. It comes before any other effect, so that they stay in order.
    #[inline(always)]
    pub(super) fn absorb_events(&mut self) {
        if !self.db.events.is_empty() {
            self.absorb_all();
        }
    }

    #[cold]
    fn absorb_all(&mut self) {
        for Event { what, database, key } in core::mem::take(&mut self.db.events) {
            turn::spend(turn::STEP_WORK / 8);
            self.in_database(database, |call| call.absorb(what, &key));
        }
    }

    fn absorb(&mut self, what: What, key: &[u8]) {
        match what {
            What::Hit => self.db.hits += 1,
            What::Missed => {
                self.db.misses += 1;
                self.notify(event::KEY_MISS, "keymiss", key);
            }
            What::Created => self.notify(event::NEW_KEY, "new", key),
            What::FoundExpired => {}
            What::FieldsExpired(count, ref names) => {
                self.pending.effects.push(Effect::FieldsExpired(count));
                self.changed(event::HASH, "hexpired", key);
                if names.is_none() {
                    self.notify(event::GENERIC, "del", key);
                }
            }
            What::Evicted => {
                self.pending.effects.push(Effect::Evicted);
                self.changed(event::EVICTED, "evicted", key);
            }
            What::Expired => {
                self.pending.effects.push(Effect::Expired);
                self.notify(event::EXPIRED, "expired", key);
                self.signal(key);
            }
        }
        match what {
            What::Hit | What::Missed => {
                note_read(
                    &self.server.tracking,
                    self.client,
                    key,
                    self.server.setting(Id::TrackingTableMaxKeys) as usize,
                );
            }
            // A replica goes by its primary's word, not by the clock. If this is refused memory, so is the commit.
            What::FoundExpired | What::Expired | What::Evicted | What::FieldsExpired(_, None) => {
                _ = self.feed(&[Argument::Bytes(b"DEL"), Argument::Bytes(key)]);
            }
            What::FieldsExpired(_, Some(names)) => {
                let words = [&b"HDEL"[..], key].into_iter().chain(names.iter().map(Vec::as_slice));
                _ = self.feed(&words.map(Argument::Bytes).collect::<Vec<_>>());
            }
            What::Created => {}
        }
    }

    /// The global lock must be held alone.
    pub fn flush(&mut self, database: usize) -> Result {
        if self.db.key_count(database) == 0 {
            if self.server.tracking.any() {
                // Clients may have cached that keys are missing.
                self.databases_changed();
            }
            return Ok(());
        }
        self.touch_watched(database, &[database]);
        self.db.flush(database).map(|()| self.databases_changed())
    }

    /// The global lock must be held alone.
    pub fn swap(&mut self, one: usize, other: usize) -> Result {
        self.touch_watched(one, &[one, other]);
        self.touch_watched(other, &[one, other]);
        self.db.swap(one, other).map(|()| self.databases_changed())
    }

    /// For a batch after which any key may hold anything.
    pub fn databases_changed(&mut self) {
        assert!(self.is_alone(), "databases change only under the global lock");
        self.absorb_events();
        self.pending.effects.retain(|effect| !matches!(effect, Effect::DatabasesChanged));
        self.pending.effects.push(Effect::DatabasesChanged);
    }

    /// Marks the watchers of each key of a database that is alive in one of `places`.
    fn touch_watched(&mut self, database: usize, places: &[usize]) {
        for key in self.server.watchers.keys(database) {
            if places.iter().any(|&place| !matches!(self.db.in_database(place, |db| db.find(&key)), Ok(None))) {
                self.pending.effects.push(Effect::Touched(database, key));
            }
        }
    }
}

/// Carries out the effects of a batch that has committed.
pub fn apply(server: &Shared, client: &mut Client, effects: Vec<Effect>) {
    let mut invalidated = Vec::new();
    for effect in effects {
        turn::spend(turn::STEP_WORK / 8);
        match effect {
            Effect::Expired => _ = server.stats.expired_keys.fetch_add(1, Relaxed),
            Effect::Evicted => _ = server.stats.evicted_keys.fetch_add(1, Relaxed),
            Effect::FieldsExpired(count) => _ = server.stats.expired_fields.fetch_add(count, Relaxed),
            Effect::DatabasesChanged => {
                server.waiters.signal_all();
                client.blocking.has_signalled = true;
                server.tracking.invalidate_all(client.seen);
            }
            Effect::Touched(db, key) => server.watchers.touch(db, &key),
            Effect::Signalled(db, key) => {
                server.waiters.signal(db, key);
                client.blocking.has_signalled = true;
            }
            Effect::Invalidated(key) => {
                server.tracking.tell_readers(&key, client.peer.id, client.seen);
                invalidated.push(key);
            }
            Effect::Message(topic, channel, message) => {
                server.channels.publish(topic, &channel, &message, client.seen);
            }
            Effect::Broadcast(topic, channel, message) => server.broadcast(topic, &channel, &message),
            Effect::Blocked(waiter) => server.waiters.add(&mut client.blocking, waiter),
        }
    }
    if !invalidated.is_empty() {
        server.tracking.broadcast(invalidated, client.peer.id, client.seen);
    }
}
