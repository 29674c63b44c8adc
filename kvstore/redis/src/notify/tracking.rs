//! Client-side caching: telling clients when keys that they have read, or that have a prefix, change.
//!
//! A read is noted under its key's lock, so the writer that follows sees it. Keys are remembered by name, whatever
//! their database, and forgotten once invalidated. When the table is full, a key is invalidated to make room.

use crate::clients::{Client, Tracker, TrackingMode};
use crate::prelude::*;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use core::slice;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::sync::SpinLock;
use pavo_api::{memory, turn};
use pavo_data::limits::KEY_MAX_BYTES;
use pavo_resp::{Aggregate, Protocol};
use pavo_store::Lsn;

const ENTRY_BYTES: usize = 96;
/// Of the names in one message.
const MESSAGE_BYTES: usize = 64 << 10;

#[derive(Default)]
struct State {
    trackers: BTreeMap<u64, Arc<Tracker>>,
    /// Copied when it changes, so that it can be gone through with no lock.
    broadcast: Arc<Vec<Arc<Tracker>>>,
    /// The ids of the clients that have read each key. Some may have gone.
    readers: BTreeMap<Vec<u8>, Vec<u64>>,
    /// How many ids that is in all.
    reads: usize,
    bytes: usize,
}

#[derive(Default)]
pub struct Tracking {
    any: AtomicBool,
    state: SpinLock<State>,
}

impl Tracker {
    fn hears_of(&self, writer: u64) -> bool {
        !self.skips_own_writes || self.peer.id != writer
    }

    /// No keys stands for all of them.
    fn invalidate(&self, keys: &[Vec<u8>], lsn: Lsn) {
        turn::step();
        let mut message = Reply::new(Arc::new(pavo_resp::Unlimited));
        let target = self.redirect.as_ref().filter(|target| !target.is_killed()).unwrap_or(&self.peer);
        message.protocol = target.protocol();
        let is_broken = self.redirect.as_ref().is_some_and(|redirect| !Arc::ptr_eq(redirect, target));
        match (message.protocol, &self.redirect) {
            (Protocol::Resp3, Some(gone)) if is_broken => {
                message.aggregate(Aggregate::Push, 2);
                message.bulk("tracking-redir-broken");
                message.integer(gone.id as i64);
                return target.post(&[message.bytes()], lsn);
            }
            (Protocol::Resp3, _) => {
                message.aggregate(Aggregate::Push, 2);
                message.bulk("invalidate");
            }
            (_, Some(_)) if !is_broken && target.details.lock().subscriptions != [0; 3] => {
                message.array(3);
                message.bulk("message");
                message.bulk("__redis__:invalidate");
            }
            // RESP2 has no way to tell a message from a reply.
            _ => return,
        }
        match keys.len() {
            0 => message.null(),
            len => message.array(len),
        }
        keys.iter().for_each(|key| message.bulk(key));
        target.post(&[message.bytes()], lsn);
    }
}

impl State {
    /// Those to tell, of a key that has been taken out of `readers`.
    fn forget(&mut self, key: &[u8], ids: &[u64]) -> Vec<Arc<Tracker>> {
        self.bytes -= ENTRY_BYTES + key.len() + size_of_val(ids);
        self.reads -= ids.len();
        let trackers = ids.iter().filter_map(|id| self.trackers.get(id));
        trackers.filter(|each| each.mode != TrackingMode::Broadcast).cloned().collect()
    }
}

impl Tracking {
    #[inline]
    pub fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    pub fn clients(&self) -> usize {
        self.state.lock().trackers.len()
    }

    pub fn set(&self, client: &mut Client, tracker: Option<Arc<Tracker>>) {
        let (id, state) = (client.peer.id, &mut *self.state.lock());
        state.trackers.remove(&id);
        state.trackers.extend(tracker.clone().map(|tracker| (id, tracker)));
        let broadcast = Arc::make_mut(&mut state.broadcast);
        broadcast.retain(|other| other.peer.id != id);
        broadcast.extend(tracker.clone().filter(|tracker| tracker.mode == TrackingMode::Broadcast));
        if state.trackers.is_empty() {
            *state = State::default();
        }
        self.any.store(!state.trackers.is_empty(), Relaxed);
        client.peer.details.lock().redirect =
            tracker.as_ref().map(|tracker| tracker.redirect.as_ref().map_or(0, |peer| peer.id));
        (client.tracker, client.is_caching_flipped) = (tracker, false);
    }

    /// The keys that are remembered, the reads of them, and the prefixes.
    pub fn totals(&self) -> [usize; 3] {
        let state = self.state.lock();
        [state.readers.len(), state.reads, state.broadcast.iter().map(|tracker| tracker.prefixes.len()).sum()]
    }

    /// Tells those who have read a key that it has changed.
    pub fn tell_readers(&self, key: &Vec<u8>, writer: u64, lsn: Lsn) {
        let mut state = self.state.lock();
        let readers = state.readers.remove(key).map(|ids| state.forget(key, &ids)).unwrap_or_default();
        drop(state);
        for tracker in readers.iter().filter(|tracker| tracker.hears_of(writer)) {
            tracker.invalidate(slice::from_ref(key), lsn);
        }
    }

    /// Tells those who track prefixes of all the keys that a batch has changed, in few messages.
    #[cold]
    pub fn broadcast(&self, keys: Vec<Vec<u8>>, writer: u64, lsn: Lsn) {
        let trackers = self.state.lock().broadcast.clone();
        if trackers.is_empty() {
            return;
        }
        let mut sorted = BTreeSet::new();
        for key in keys {
            turn::spend(turn::STEP_WORK + key.len());
            sorted.insert(key);
        }
        let keys: Vec<_> = sorted.into_iter().collect();
        for tracker in trackers.iter().filter(|tracker| tracker.hears_of(writer)) {
            for prefix in &tracker.prefixes {
                turn::spend(16 + prefix.len());
                let rest = &keys[keys.partition_point(|key| key < prefix)..];
                let mut rest = &rest[..rest.partition_point(|key| key.starts_with(prefix))];
                while !rest.is_empty() {
                    let mut bytes = 0;
                    let fitting = rest.iter().take_while(|key| {
                        bytes += key.len() + 8;
                        bytes <= MESSAGE_BYTES
                    });
                    let (message, later) = rest.split_at(fitting.count().max(1));
                    tracker.invalidate(message, lsn);
                    rest = later;
                }
            }
        }
    }

    /// Invalidates keys until the table is within its limits. A `keys_max` of 0 is none.
    #[cold]
    pub fn shrink_to(&self, keys_max: usize) {
        let mut state = self.state.lock();
        while (state.bytes > limits::TRACKED_MAX_BYTES || (1..state.readers.len()).contains(&keys_max))
            && let Some((old, ids)) = state.readers.pop_first()
        {
            let readers = state.forget(&old, &ids);
            drop(state);
            turn::step();
            readers.iter().for_each(|tracker| tracker.invalidate(slice::from_ref(&old), Lsn(0)));
            state = self.state.lock();
        }
    }

    pub fn invalidate_all(&self, lsn: Lsn) {
        let mut state = self.state.lock();
        let (_readers, trackers): (_, Vec<_>) =
            (core::mem::take(&mut state.readers), state.trackers.values().cloned().collect());
        (state.bytes, state.reads) = (0, 0);
        drop(state);
        trackers.iter().for_each(|tracker| tracker.invalidate(&[], lsn));
    }
}

/// Notes that a tracking client has looked up `key`.
#[cold]
pub fn note_read(tracking: &Tracking, client: &Client, key: &[u8], keys_max: usize) {
    let is_wanted = |tracker: &Arc<Tracker>| match tracker.mode {
        TrackingMode::Reads => true,
        TrackingMode::OptIn => client.is_caching_flipped,
        TrackingMode::OptOut => !client.is_caching_flipped,
        TrackingMode::Broadcast => false,
    };
    if !client.tracker.as_ref().is_some_and(is_wanted) || key.len() > KEY_MAX_BYTES {
        return;
    }
    tracking.shrink_to(keys_max);
    let state = &mut *tracking.state.lock();
    // The table has a limit of its own.
    let ids = memory::unmetered(|| state.readers.entry(key.into()).or_default());
    if !ids.contains(&client.peer.id) {
        state.bytes += size_of::<u64>() + if ids.is_empty() { ENTRY_BYTES + key.len() } else { 0 };
        state.reads += 1;
        ids.push(client.peer.id);
    }
}
