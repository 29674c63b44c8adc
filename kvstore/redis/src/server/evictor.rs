//! Deletes keys while the data is near its limit, and tells subscribers and replicas.

use super::background::{PASS_GAP, RETRY, rest};
use crate::clients::Client;
use crate::execute::{Env, Eviction, Shared, blocking, transact};
use crate::locks::{Mode, Plan};
use crate::prelude::*;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::time::Duration;
use pavo_api::{Instant, runtime};
use pavo_data::db::{Hand, Policy, Victim};
use pavo_data::limits::STEP_BYTES;

/// A choice of victims, and what it has left to the next, is good for this long.
const CHOICE_LASTS: Duration = Duration::from_secs(1);
/// The sweeper may be busy with much else.
const SWEEP_WAIT_MAX: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Choice {
    policy: Option<Policy>,
    until: Instant,
    hand: Hand,
    victims: Vec<Victim>,
}

/// The policy and the bytes to free, if there are any. Only a primary deletes keys.
fn task(server: &Shared) -> Option<(Policy, u64)> {
    let policy = server.data.policy().filter(|_| !server.replication.is_replica() && !server.is_stopping())?;
    let (excess, limit) = server.data.excess_bytes()?;
    u64::try_from(excess + Eviction::lead_bytes(limit) - 1).ok().map(|bytes| (policy, bytes))
}

pub fn run(server: &Arc<Shared>) {
    let (eviction, mut choice, mut has_failed) = (&server.eviction, Choice::default(), false);
    let mut client = Client { ignores_pauses: false, ..server.internal_client() };
    let mut out = Reply::new(client.peer.clone());
    while !server.is_stopping() {
        eviction.work.wait(|| (eviction.is_wanted.swap(false, SeqCst) || server.is_stopping()).then_some(()));
        let mut outcome = Ok(true);
        while let Some((policy, bytes)) = task(server).filter(|_| matches!(outcome, Ok(true))) {
            outcome = step(&mut Env { server, client: &mut client, out: &mut out }, &mut choice, policy, bytes);
            eviction.progress.wake_all();
            runtime().yield_now();
        }
        let is_stuck =
            !matches!(outcome, Ok(true)) || server.data.policy().is_none() || server.replication.is_replica();
        eviction.dead_ends.fetch_add(is_stuck.into(), SeqCst);
        eviction.progress.wake_all();
        if let Err(error) = outcome {
            if !core::mem::replace(&mut has_failed, true) && !server.is_stopping() {
                pavo_api::log!("keys could not be evicted, which will be tried again: {}", error.message());
            }
            rest(server, RETRY);
        }
    }
}

/// Evicts a batch of keys, which free about so many bytes. Says whether there are any that the policy allows.
fn step(env: &mut Env, choice: &mut Choice, policy: Policy, bytes: u64) -> Result<bool> {
    let (server, now) = (env.server, runtime().now());
    if choice.policy != Some(policy) || now >= choice.until {
        *choice = Choice { policy: Some(policy), until: now + CHOICE_LASTS, ..Choice::default() };
    }
    if choice.victims.is_empty() {
        transact(env, &mut Plan::new(Mode::Shared, Mode::Shared), |c| {
            c.db.choose_victims(policy, &mut choice.hand).map(|found| choice.victims = found)
        })?;
    }
    let Some(first) = choice.victims.last() else { return Ok(false) };
    let (mut needs_sweep, before) = (false, server.stats.evicted_keys.load(Relaxed));
    env.client.db = first.database;
    transact(env, &mut Plan::new(Mode::Shared, Mode::Alone), |c| {
        let (most_bytes, mut freed) = (STEP_BYTES.min(c.server.store.batch_max_bytes() / 8), 0);
        while freed <= bytes
            && c.db.txn.bytes() < most_bytes
            && !c.server.replication.is_replica()
            && let Some(victim) = choice.victims.pop()
        {
            c.select(victim.database);
            // To wait for a slow command would hold up every writer. A damaged key is left to a repair.
            if c.locks.is_none_or(|locks| locks.try_add(&victim.key)) {
                let _ = c.nested(|c| {
                    let (stored, has_more) = c.db.evict(policy, &victim)?;
                    (freed, needs_sweep) = (freed + stored, needs_sweep | has_more);
                    Ok(())
                });
            }
        }
        Ok(())
    })?;
    if server.waiters.has_ready() {
        blocking::serve(server);
    }
    // Until then the data seems as large as before, and more would go than must.
    let patience = runtime().now() + SWEEP_WAIT_MAX;
    while needs_sweep && !server.data.sweeper.is_idle() && runtime().now() < patience && rest(server, PASS_GAP / 5) {
        server.eviction.progress.wake_all();
    }
    if choice.victims.is_empty() && server.stats.evicted_keys.load(Relaxed) == before {
        rest(server, PASS_GAP);
    }
    Ok(true)
}
