//! Client-side caching: telling clients when keys that they have read, or that have a prefix, change.
//!
//! A read is noted under its key's lock, so the writer that follows sees it. Keys are remembered by name, whatever
//! their database, and forgotten once invalidated. When the table is full, a key is invalidated to make room.

use crate::clients::{Client, Tracker, TrackingMode};
use crate::prelude::*;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::sync::SpinLock;
use pavo_api::{memory, turn};
use pavo_data::limits::KEY_MAX_BYTES;
use pavo_resp::{Aggregate, Protocol};
use pavo_store::Lsn;

const ENTRY_BYTES: usize = 96;

#[derive(Default)]
struct State {
    trackers: BTreeMap<u64, Arc<Tracker>>,
    /// Copied when it changes, so that it can be gone through with no lock.
    broadcast: Arc<Vec<Arc<Tracker>>>,
    /// The ids of the clients that have read each key. Some may have gone.
    readers: BTreeMap<Vec<u8>, Vec<u64>>,
    bytes: usize,
}

#[derive(Default)]
pub struct Tracking {
    any: AtomicBool,
    state: SpinLock<State>,
}

impl Tracker {
    /// `None` stands for every key.
    fn invalidate(&self, key: Option<&[u8]>, lsn: Lsn) {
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
        key.inspect(|_| message.array(1));
        message.bulk_or_null(key);
        target.post(&[message.bytes()], lsn);
    }
}

impl State {
    /// Those to tell, of a key that has been taken out of `readers`.
    fn forget(&mut self, key: &[u8], ids: &[u64]) -> Vec<Arc<Tracker>> {
        self.bytes -= ENTRY_BYTES + key.len() + size_of_val(ids);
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

    pub fn invalidate(&self, key: &[u8], writer: u64, lsn: Lsn) {
        let mut state = self.state.lock();
        let readers = state.readers.remove(key).map(|ids| state.forget(key, &ids)).unwrap_or_default();
        let broadcast = state.broadcast.clone();
        drop(state);
        let has_prefix = |tracker: &&Arc<Tracker>| {
            tracker.prefixes.iter().inspect(|prefix| turn::spend(16 + prefix.len())).any(|start| key.starts_with(start))
        };
        for tracker in readers.iter().chain(broadcast.iter().filter(has_prefix)) {
            if !tracker.skips_own_writes || tracker.peer.id != writer {
                tracker.invalidate(Some(key), lsn);
            }
        }
    }

    pub fn invalidate_all(&self, lsn: Lsn) {
        let mut state = self.state.lock();
        let (_readers, trackers): (_, Vec<_>) =
            (core::mem::take(&mut state.readers), state.trackers.values().cloned().collect());
        state.bytes = 0;
        drop(state);
        trackers.iter().for_each(|tracker| tracker.invalidate(None, lsn));
    }
}

/// Notes that a tracking client has looked up `key`.
#[cold]
pub fn note_read(tracking: &Tracking, client: &Client, key: &[u8]) {
    let is_wanted = |tracker: &Arc<Tracker>| match tracker.mode {
        TrackingMode::Reads => true,
        TrackingMode::OptIn => client.is_caching_flipped,
        TrackingMode::OptOut => !client.is_caching_flipped,
        TrackingMode::Broadcast => false,
    };
    if !client.tracker.as_ref().is_some_and(is_wanted) || key.len() > KEY_MAX_BYTES {
        return;
    }
    let mut guard = tracking.state.lock();
    while guard.bytes > limits::TRACKED_MAX_BYTES
        && let Some((old, ids)) = guard.readers.pop_first()
    {
        let readers = guard.forget(&old, &ids);
        drop(guard);
        readers.iter().for_each(|tracker| tracker.invalidate(Some(&old), Lsn(0)));
        guard = tracking.state.lock();
    }
    let state = &mut *guard;
    // The table has a limit of its own.
    let ids = memory::unmetered(|| state.readers.entry(key.into()).or_default());
    if !ids.contains(&client.peer.id) {
        state.bytes += size_of::<u64>() + if ids.is_empty() { ENTRY_BYTES + key.len() } else { 0 };
        ids.push(client.peer.id);
    }
}
