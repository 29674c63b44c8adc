//! What a batch does besides writing. Effects are noted while it runs, and happen only once it has committed, before
//! its locks are released. So others learn of changes in the order in which they were made.

use crate::background::finisher::Unfinished;
use crate::blocking::Waiter;
use crate::client::Client;
use crate::draft::DraftId;
use crate::layout::Spaces;
use crate::prelude::*;
use crate::pubsub::Topic;
use crate::server::Shared;
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::turn;

/// The classes of `notify-keyspace-events`.
pub mod event {
    pub const GENERIC: u32 = 1 << 0;
    pub const STRING: u32 = 1 << 1;
    pub const LIST: u32 = 1 << 2;
    pub const SET: u32 = 1 << 3;
    pub const HASH: u32 = 1 << 4;
    pub const ZSET: u32 = 1 << 5;
    pub const EXPIRED: u32 = 1 << 6;
    pub const STREAM: u32 = 1 << 8;
    pub const NEW_KEY: u32 = 1 << 10;
    pub const KEYSPACE: u32 = 1 << 11;
    pub const KEYEVENT: u32 = 1 << 12;
    pub const KEY_MISS: u32 = 1 << 13;
    /// The letter of each bit, lowest first.
    pub const LETTERS: &[u8] = b"g$lshzxetdnKEm";
    /// What `A` stands for.
    pub const ALL: u32 = NEW_KEY - 1;
}

pub enum Effect {
    /// A database has a key with this deadline.
    Deadline(usize, i64),
    Expired,
    /// There is a note for the sweeper with this sequence number.
    Sweep(u64),
    Spaces(Box<Spaces>),
    /// Keeps the sweeper off a draft until its publication is settled.
    Published(#[expect(dead_code, reason = "it is held for its drop")] DraftId),
    /// A key changed, for `WATCH`.
    Touched(usize, Vec<u8>),
    /// A key changed, for blocked clients.
    Signalled(usize, Vec<u8>),
    /// A key changed, for clients that cache it.
    Invalidated(Vec<u8>),
    Message(Topic, Vec<u8>, Vec<u8>),
    Blocked(Arc<Waiter>),
    /// It is finished after all other effects.
    Unfinished(Box<Unfinished>),
}

impl Call<'_> {
    /// Tells subscribers, watchers and blocked clients that `key` has changed.
    #[inline]
    pub fn changed(&mut self, class: u32, name: &str, key: &[u8]) {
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
        if self.server.watchers.has(self.client.db, key) {
            self.client.effects.push(Effect::Touched(self.client.db, key.into()));
        }
    }

    #[inline]
    pub(crate) fn signal(&mut self, key: &[u8]) {
        if self.server.tracking.any() {
            self.client.effects.push(Effect::Invalidated(key.into()));
        }
        if self.server.waiters.any() && self.server.waiters.has(self.client.db, key) {
            self.client.effects.push(Effect::Signalled(self.client.db, key.into()));
        }
    }

    #[inline]
    pub fn notify(&mut self, class: u32, name: &str, key: &[u8]) {
        let wanted = self.server.setting(Id::NotifyKeyspaceEvents) as u32;
        if wanted & class != 0 {
            self.queue_notifications(wanted, name, key);
        }
    }

    #[cold]
    fn queue_notifications(&mut self, wanted: u32, name: &str, key: &[u8]) {
        let db = Digits::new(self.client.db as i64);
        let forms = [
            (event::KEYSPACE, b"__keyspace@", key, name.as_bytes()),
            (event::KEYEVENT, b"__keyevent@", name.as_bytes(), key),
        ];
        for (form, prefix, subject, message) in forms {
            if wanted & form != 0 {
                turn::spend(turn::STEP_WORK + key.len());
                let channel = [prefix, &*db, b"__:", subject].concat();
                if self.server.channels.receivers(Topic::Channel, &channel) > 0 {
                    self.client.effects.push(Effect::Message(Topic::Channel, channel, message.into()));
                }
            }
        }
    }
}

/// Carries out a batch's effects if it committed, and drops them if not.
pub fn settle(server: &Shared, client: &mut Client, committed: bool) {
    let mut unfinished = Vec::new();
    for effect in client.effects.drain(..).filter(|_| committed) {
        turn::spend(turn::STEP_WORK / 8);
        match effect {
            Effect::Deadline(db, deadline) => server.reaper.expect(db, deadline),
            Effect::Expired => _ = server.stats.expired_keys.fetch_add(1, Relaxed),
            Effect::Sweep(sequence) => server.sweeper.expect(sequence),
            Effect::Spaces(spaces) => {
                server.set_spaces(&spaces, client.seen);
                server.waiters.signal_all();
                client.blocking.has_signalled = true;
                server.tracking.invalidate_all(client.seen);
            }
            Effect::Published(_) => {}
            Effect::Touched(db, key) => server.watchers.touch(db, &key),
            Effect::Signalled(db, key) => {
                server.waiters.signal(db, key);
                client.blocking.has_signalled = true;
            }
            Effect::Invalidated(key) => server.tracking.invalidate(&key, client.peer.id, client.seen),
            Effect::Message(topic, channel, message) => {
                server.channels.publish(topic, &channel, &message, client.seen);
            }
            Effect::Blocked(waiter) => server.waiters.add(&mut client.blocking, waiter),
            Effect::Unfinished(removal) => unfinished.push(*removal),
        }
    }
    unfinished.into_iter().for_each(Unfinished::finish);
    client.effects.shrink_to(limits::SCRATCH_KEPT_BYTES / size_of::<Effect>());
}
