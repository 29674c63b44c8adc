//! One core's connections: found by tuple or by id, with the lists of those that need attention.
//!
//! 1. An id is in `sending` or `watched` exactly when its connection's flag says so, and at most once.
//! 2. Every list has room for every slot, so only [`ConnectionTable::open`] allocates, and it may fail.
//! 3. A connection that has timers is watched, or has the earliest of them in `alarms`.
//! 4. The machine's totals count each connection, which holds a steering reference until it is removed.

use crate::connection::{Connection, Phase};
use crate::frame::Tuple;
use crate::limits::{HEAP_SHARE, NEVER, TIERS};
use crate::path::Path;
use crate::shared::Shared;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use hashbrown::HashTable;
use pavo_api::runtime;
use smoltcp::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Id(u32);

pub struct ConnectionTable {
    slots: Vec<Option<Connection>>,
    /// Apart from the slots, so that a pass over them is short.
    alarms: Vec<Instant>,
    /// No alarm is earlier than this.
    pub next_alarm: Instant,
    free: Vec<Id>,
    index: HashTable<Id>,
    secret: u64,
    /// Oldest first.
    pub half_open: VecDeque<Id>,
    pub sending: VecDeque<Id>,
    pub watched: VecDeque<Id>,
    shared: Arc<Shared>,
}

fn unlist(list: &mut VecDeque<Id>, id: Id) {
    if let Some(position) = list.iter().position(|&listed| listed == id) {
        list.remove(position);
    }
}

#[inline]
fn tuple_of(slots: &[Option<Connection>], id: Id) -> Tuple {
    slots[id.0 as usize].as_ref().expect("an indexed connection exists").tuple
}

impl ConnectionTable {
    pub fn new(shared: Arc<Shared>, secret: u64) -> Self {
        Self {
            slots: Vec::new(),
            alarms: Vec::new(),
            next_alarm: NEVER,
            free: Vec::new(),
            index: HashTable::new(),
            secret,
            half_open: VecDeque::new(),
            sending: VecDeque::new(),
            watched: VecDeque::new(),
            shared,
        }
    }

    #[inline]
    pub fn find(&self, tuple: Tuple) -> Option<Id> {
        self.index.find(tuple.hash(self.secret), |&id| tuple_of(&self.slots, id) == tuple).copied()
    }

    #[inline]
    pub fn get(&mut self, id: Id) -> &mut Connection {
        self.slots[id.0 as usize].as_mut().expect("a listed or held connection exists")
    }

    pub fn connections(&mut self) -> impl Iterator<Item = &mut Connection> {
        self.slots.iter_mut().flatten()
    }

    fn add_slot(&mut self) -> Option<()> {
        let slots = self.slots.len() + 1;
        self.slots.try_reserve(1).ok()?;
        self.alarms.try_reserve(1).ok()?;
        self.free.try_reserve(slots).ok()?;
        for list in [&mut self.half_open, &mut self.sending, &mut self.watched] {
            list.try_reserve(slots - list.len()).ok()?;
        }
        self.free.push(Id(self.slots.len() as u32));
        self.slots.push(None);
        self.alarms.push(NEVER);
        Some(())
    }

    /// Makes a half-open connection with the largest buffers that its tier, the budget and the heap allow. It takes
    /// over the caller's reference to the tuple's bucket.
    pub fn open(&mut self, tuple: Tuple, mut path: impl FnMut() -> Path, now: Instant) -> Option<Id> {
        // A poll cannot wait for memory, so the heap would serve it from the kernel's reserve.
        let available_bytes = runtime().stats().heap_available_bytes;
        let held_bytes = self.shared.held_bytes.load(Relaxed);
        let mut tiers = TIERS.iter().filter(|tier| {
            held_bytes < self.shared.budget.machine_bytes() / tier.memory_share
                && (tier.receive_bytes + tier.send_bytes) as u64 * HEAP_SHARE <= available_bytes
        });
        let connection = tiers.find_map(|tier| Connection::new(tuple, &mut path, tier, &self.shared.budget, now))?;
        if self.free.is_empty() {
            self.add_slot()?;
        }
        let secret = self.secret;
        let rehash = |&id: &Id| tuple_of(&self.slots, id).hash(secret);
        self.index.try_reserve(1, rehash).ok()?;
        let id = self.free.pop()?;
        self.index.insert_unique(tuple.hash(secret), id, rehash);
        self.shared.held_bytes.fetch_add(connection.memory_bytes(), Relaxed);
        self.shared.half_open.fetch_add(1, Relaxed);
        self.slots[id.0 as usize] = Some(connection);
        self.half_open.push_back(id);
        Some(id)
    }

    pub fn establish(&mut self, id: Id) {
        self.get(id).phase = Phase::Held;
        unlist(&mut self.half_open, id);
        self.shared.half_open.fetch_sub(1, Relaxed);
    }

    /// Frees a connection's tuple for another, while its owner may still read from it.
    pub fn unindex(&mut self, id: Id) {
        let tuple = self.get(id).tuple;
        if let Ok(entry) = self.index.find_entry(tuple.hash(self.secret), |&indexed| indexed == id) {
            entry.remove();
        }
    }

    pub fn remove(&mut self, id: Id) {
        self.unindex(id);
        let connection = self.slots[id.0 as usize].take().expect("a connection is removed once");
        if matches!(connection.phase, Phase::HalfOpen(_)) {
            unlist(&mut self.half_open, id);
            self.shared.half_open.fetch_sub(1, Relaxed);
        }
        if connection.sending {
            unlist(&mut self.sending, id);
        }
        if connection.watched {
            unlist(&mut self.watched, id);
        }
        self.shared.held_bytes.fetch_sub(connection.memory_bytes(), Relaxed);
        self.shared.steering.release(connection.tuple);
        self.alarms[id.0 as usize] = NEVER;
        self.free.push(id);
    }

    /// Gives a connection a turn to send at the next poll.
    #[inline]
    pub fn send_soon(&mut self, id: Id) {
        if !core::mem::replace(&mut self.get(id).sending, true) {
            self.sending.push_back(id);
        }
    }

    pub fn send_all_soon(&mut self) {
        for slot in 0..self.slots.len() {
            if self.slots[slot].is_some() {
                self.send_soon(Id(slot as u32));
            }
        }
    }

    /// Notes that a connection's timers may have changed.
    #[inline]
    pub fn watch(&mut self, id: Id) {
        let connection = self.get(id);
        if !connection.watched {
            (connection.watched, connection.fresh) = (true, true);
            self.watched.push_back(id);
        }
    }

    pub fn set_alarm(&mut self, id: Id, at: Instant) {
        self.alarms[id.0 as usize] = at;
        self.next_alarm = self.next_alarm.min(at);
    }

    /// Gives a turn to send to each connection whose alarm is due.
    pub fn ring_alarms(&mut self, now: Instant) {
        self.next_alarm = NEVER;
        for slot in 0..self.alarms.len() {
            if self.alarms[slot] <= now {
                self.alarms[slot] = NEVER;
                self.send_soon(Id(slot as u32));
            }
            self.next_alarm = self.next_alarm.min(self.alarms[slot]);
        }
    }
}
