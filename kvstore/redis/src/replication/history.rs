//! The recent part of the stream, shared by all replicas.
//!
//! The last `repl-backlog-size` bytes are kept for partial syncs. What is older is kept only for a replica that has yet
//! to take it, and is moved to the volume, so memory is bounded however long a full sync takes.

use super::{Identity, on_own_behalf};
use crate::locks::{LockId, Mode};
use crate::prelude::*;
use crate::server::Shared;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use pavo_api::{log, runtime, turn};
use pavo_store::{Held, Lsn};

pub const PART_MAX_BYTES: usize = 64 << 10;
/// Parts go to the volume this many at a time, so that they lie together.
pub const SHELVED_TOGETHER: usize = 16;
const SHELF_KEY: u8 = b'q';
const TICK: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub enum Part {
    Bytes(Vec<u8>),
    /// Some of a body on the volume, or as many zeros.
    Stored(Option<Arc<Held>>, Range<usize>),
}

impl Part {
    pub fn held(body: Held) -> Self {
        let len = body.len();
        Self::Stored(Some(Arc::new(body)), 0..len)
    }

    pub fn in_memory(&self) -> Option<&[u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Stored(_, range) => range.len(),
        }
    }

    fn memory_bytes(&self) -> usize {
        size_of::<(u64, Self)>() + self.in_memory().map_or(0, <[u8]>::len)
    }

    pub fn into_bytes(self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match self {
            Self::Bytes(own) => bytes = own,
            Self::Stored(Some(held), range) => held.read(range, &mut bytes)?,
            Self::Stored(None, range) => bytes.resize(range.len(), 0),
        }
        Ok(bytes)
    }
}

pub fn append(parts: &mut Vec<Part>, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        turn::spend(bytes.len().min(PART_MAX_BYTES) + 16);
        match parts.last_mut() {
            Some(Part::Bytes(last)) if last.len() < PART_MAX_BYTES => {
                let (now, later) = bytes.split_at(bytes.len().min(PART_MAX_BYTES - last.len()));
                last.extend_from_slice(now);
                bytes = later;
            }
            _ => parts.push(Part::Bytes(Vec::with_capacity((bytes.len() + 240).min(PART_MAX_BYTES)))),
        }
    }
}

/// Each fiber that moves parts to the volume has keys of its own for them.
#[derive(Clone, Copy)]
pub enum Shelf {
    History,
    Link,
}

impl Shelf {
    /// Stores up to [`SHELVED_TOGETHER`] parts. A record that has been deleted keeps its space for as long as it is held,
    /// so a restart has nothing to tidy.
    pub fn store<'a>(self, server: &Shared, parts: impl Iterator<Item = &'a [u8]>) -> Result<Vec<Part>> {
        let _upkeep = server.locks.hold(LockId::UPKEEP, Mode::Shared);
        let (mut txn, mut keys) = (server.store.begin(), Vec::new());
        for (number, bytes) in parts.enumerate() {
            keys.push([SHELF_KEY, (self as usize * SHELVED_TOGETHER + number) as u8]);
            txn.put(&keys[number], &[], bytes)?;
        }
        txn.commit()?;
        let (mut txn, mut stored) = (server.store.begin(), Vec::new());
        for key in &keys {
            let record = txn.get(key)?.ok_or(Error::damaged("a part of the replication stream"))?;
            stored.push(Part::held(txn.hold(&record)));
            txn.delete(key)?;
        }
        txn.commit()?;
        Ok(stored)
    }
}

#[derive(Default)]
pub struct History {
    /// Each with the offset of its first byte.
    parts: VecDeque<(u64, Part)>,
    end: u64,
    memory_bytes: usize,
    /// No part before this is still in memory.
    shelved_end: u64,
    /// The batch that added the last part.
    pub lsn: Lsn,
}

impl History {
    pub fn starting_at(offset: u64) -> Self {
        Self { end: offset, ..Self::default() }
    }

    pub fn start(&self) -> u64 {
        self.parts.front().map_or(self.end, |(offset, _)| *offset)
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn push(&mut self, part: Part) {
        let offset = self.end;
        self.end += part.len() as u64;
        match (self.parts.back_mut(), &part) {
            (Some((_, Part::Bytes(last))), Part::Bytes(bytes)) if last.len() + bytes.len() <= PART_MAX_BYTES => {
                last.extend_from_slice(bytes);
                self.memory_bytes += bytes.len();
            }
            _ => {
                self.memory_bytes += part.memory_bytes();
                self.parts.push_back((offset, part));
            }
        }
    }

    /// Gives up a part that ends by `offset`. Dropping it takes the store's lock, which comes before ours.
    fn pop_before(&mut self, offset: u64) -> Option<Part> {
        let (_, part) = self.parts.pop_front_if(|(start, part)| *start + part.len() as u64 <= offset)?;
        self.memory_bytes -= part.memory_bytes();
        Some(part)
    }

    fn index_of(&self, offset: u64) -> usize {
        self.parts.partition_point(|(start, part)| start + part.len() as u64 <= offset)
    }

    /// The bytes from `offset` to the end of their part, if they are still here and there are any.
    pub fn part_at(&self, offset: u64) -> Option<Part> {
        let (start, part) = self.parts.get(self.index_of(offset))?;
        let skipped = offset.checked_sub(*start)? as usize;
        Some(match part {
            Part::Bytes(bytes) => Part::Bytes(bytes[skipped..].to_vec()),
            Part::Stored(held, range) => Part::Stored(held.clone(), range.start + skipped..range.end),
        })
    }

    /// Whether more than the backlog and a little is in memory.
    pub fn is_heavy(&self, backlog_bytes: usize) -> bool {
        self.memory_bytes > backlog_bytes + SHELVED_TOGETHER * PART_MAX_BYTES
    }
}

/// Drops replicas that are too far behind, and the parts that nobody needs.
pub fn trim(server: &Shared) {
    let (backlog, lag_max) = (server.setting(Id::ReplBacklogSize) as u64, server.setting(Id::ReplicaMaxLag) as u64);
    let mut state = server.replication.state.lock();
    let end = state.history.end;
    // Writers that outrun the move to the volume must not take all memory.
    let is_overrun = state.history.memory_bytes as u64 > 2 * backlog + server.peers.budget.account_max_bytes() as u64;
    let mut needed = end.saturating_sub(backlog);
    for replica in state.replicas.iter().filter(|replica| !replica.peer.is_killed()) {
        let lag = end.saturating_sub(replica.sent.load(Relaxed));
        if lag > lag_max || is_overrun && lag > backlog {
            log!("replica {}:{} is {lag} bytes behind, and is dropped", replica.ip, replica.port);
            server.peers.evicted.fetch_add(1, Relaxed);
            replica.peer.kill();
        } else {
            needed = needed.min(end - lag);
        }
    }
    let unneeded: Vec<_> = core::iter::from_fn(|| state.history.pop_before(needed)).collect();
    if state.history.is_heavy(backlog as usize) {
        server.replication.news.wake_all();
    }
    drop((state, unneeded));
}

/// Moves the oldest parts that are in memory to the volume, and says whether there were any.
fn shelve(server: &Shared) -> Result<bool> {
    let restarts = server.replication.state.lock().restarts;
    let parts: Vec<_> = {
        let history = &server.replication.state.lock().history;
        let older = history.parts.range(history.index_of(history.shelved_end)..history.parts.len().max(1) - 1);
        older.filter(|(_, part)| matches!(part, Part::Bytes(_))).take(SHELVED_TOGETHER).cloned().collect()
    };
    let stored = Shelf::History.store(server, parts.iter().filter_map(|(_, part)| part.in_memory()))?;
    for ((offset, _), stored) in parts.iter().zip(stored) {
        let mut state = server.replication.state.lock();
        if state.restarts != restarts {
            break;
        }
        let history = &mut state.history;
        let index = history.index_of(*offset);
        let is_same = |(start, part): &&mut (u64, Part)| start == offset && part.len() == stored.len();
        if let Some((_, part)) = history.parts.get_mut(index).filter(is_same).filter(|_| history.shelved_end <= *offset)
        {
            history.memory_bytes -= part.memory_bytes() - stored.memory_bytes();
            history.shelved_end = offset + stored.len() as u64;
            *part = stored;
        }
    }
    Ok(!parts.is_empty())
}

/// Stops the stream once no replica has come for `repl-backlog-ttl`, so that writes no longer pay for it.
fn expire(server: &Arc<Shared>) -> Result {
    let ttl = Duration::from_secs(server.setting(Id::ReplBacklogTtl) as u64);
    let is_due = || {
        let (mut state, now) = (server.replication.state.lock(), runtime().now());
        if !state.replicas.is_empty() || state.link.is_some() || state.identity.is_none() {
            state.had_replica_at = now;
        }
        !ttl.is_zero() && now.since(state.had_replica_at) > ttl
    };
    if !is_due() {
        return Ok(());
    }
    on_own_behalf(server, Mode::Alone, |c| {
        if is_due() {
            let mut txn = server.store.begin();
            Identity::forget(&mut txn)?;
            txn.commit()?;
            c.server.replication.change(|state| state.restart_history(None, state.history.end));
        }
        Ok(())
    })
}

/// The fiber that bounds the history's memory, and keeps idle links alive.
pub fn tend(server: &Arc<Shared>) {
    let replication = &server.replication;
    let is_heavy = || replication.state.lock().history.is_heavy(server.setting(Id::ReplBacklogSize) as usize);
    let (mut next_tick, mut last_ping, mut is_stuck) = (runtime().now() + TICK, runtime().now(), false);
    while !server.is_stopping() {
        replication.news.wait_until(Some(next_tick), || (!is_stuck && is_heavy()).then_some(()));
        trim(server);
        if !is_stuck && is_heavy() {
            // If it fails, the replicas that need this memory are dropped when it has grown further.
            is_stuck = !shelve(server).unwrap_or(false);
            runtime().yield_now();
        }
        let now = runtime().now();
        if now < next_tick {
            continue;
        }
        (next_tick, is_stuck) = (now + TICK, false);
        let period = Duration::from_secs(server.setting(Id::ReplPingPeriod) as u64);
        if now.since(last_ping) >= period && !replication.state.lock().replicas.is_empty() {
            last_ping = now;
            super::feed::announce(server, &[b"PING"]);
        }
        // It is tried again at the next tick.
        let _ = expire(server);
    }
}
