//! Moves parts of the stream to the volume, so that memory does not grow with a replica's lag or a transaction's size.

use super::announce;
use crate::execute::{Shared, on_own_behalf, trim_history};
use crate::history::{OFFLOADED_TOGETHER, Part};
use crate::locks::{LockId, Mode};
use crate::prelude::*;
use alloc::sync::Arc;
use core::time::Duration;
use pavo_api::runtime;
use pavo_data::db::identity::Identity;

const OFFLOAD_KEY: u8 = b'q';
const TICK: Duration = Duration::from_secs(1);

/// Each fiber that moves parts to the volume has keys of its own for them.
#[derive(Clone, Copy)]
pub enum Offloader {
    History,
    Link,
}

impl Offloader {
    /// Stores up to [`OFFLOADED_TOGETHER`] parts. A record that has been deleted keeps its space for as long as it is held,
    /// so a restart has nothing to tidy.
    pub fn store<'a>(self, server: &Shared, parts: impl Iterator<Item = &'a [u8]>) -> Result<Vec<Part>> {
        let _upkeep = server.locks.hold(LockId::UPKEEP, Mode::Shared);
        let (mut txn, mut keys) = (server.store.begin(), Vec::new());
        for (number, bytes) in parts.enumerate() {
            keys.push([OFFLOAD_KEY, (self as usize * OFFLOADED_TOGETHER + number) as u8]);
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

/// Moves the oldest parts that are in memory to the volume, and says whether there were any.
fn offload(server: &Shared) -> Result<bool> {
    let restarts = server.replication.state.lock().restarts;
    let parts: Vec<_> = {
        let history = &server.replication.state.lock().history;
        let older = history.parts.range(history.index_of(history.offloaded_end)..history.parts.len().max(1) - 1);
        older.filter(|(_, part)| matches!(part, Part::Bytes(_))).take(OFFLOADED_TOGETHER).cloned().collect()
    };
    let stored = Offloader::History.store(server, parts.iter().filter_map(|(_, part)| part.in_memory()))?;
    for ((offset, _), stored) in parts.iter().zip(stored) {
        let mut state = server.replication.state.lock();
        if state.restarts != restarts {
            break;
        }
        let history = &mut state.history;
        let index = history.index_of(*offset);
        let is_same = |(start, part): &&mut (u64, Part)| start == offset && part.len() == stored.len();
        if let Some((_, part)) =
            history.parts.get_mut(index).filter(is_same).filter(|_| history.offloaded_end <= *offset)
        {
            history.memory_bytes -= part.memory_bytes() - stored.memory_bytes();
            history.offloaded_end = offset + stored.len() as u64;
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
        if !state.replicas.is_empty()
            || state.link.is_some()
            || state.identity.is_none()
            || server.setting(Id::ReplicaAcks) > 0
        {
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
        trim_history(server);
        if !is_stuck && is_heavy() {
            // If it fails, the replicas that need this memory are dropped when it has grown further.
            is_stuck = !offload(server).unwrap_or(false);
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
            announce(server, &[b"PING"]);
        }
        // It is tried again at the next tick.
        let _ = expire(server);
    }
}
