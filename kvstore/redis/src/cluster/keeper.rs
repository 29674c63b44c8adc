//! Makes the server follow the state machine: its role, the holding of writes, its clients, and the keys of lost slots.
//!
//! These wait for the global lock or for keys, so they have fibers of their own, and the bus never waits for them.

use crate::execute::{Env, Shared, blocking, on_own_behalf, transact};
use crate::history::Argument::Bytes;
use crate::locks::{Mode, Plan};
use crate::prelude::*;
use crate::replication::set_primary_node;
use crate::topology::Topology;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::time::Duration;
use pavo_api::{log, runtime};
use pavo_cluster::{Name, Slot, Slots};

const RETRY: Duration = Duration::from_secs(1);
const KEYS_PER_BATCH: usize = 128;

/// Whom this node is to follow, and where. The address is empty while it is unknown.
pub fn primary(server: &Shared) -> Option<(Name, (String, u16))> {
    let is_other = server.setting(Id::TlsReplication) != server.setting(Id::TlsCluster);
    let routes = server.cluster.as_ref()?.routes.read();
    routes.primary.as_ref().map(|(name, endpoint)| (*name, (endpoint.ip(), endpoint.port(is_other))))
}

fn has_right_role(server: &Shared) -> bool {
    match (primary(server), &server.replication.state.lock().link) {
        // While the address is unknown, the last one is the best there is. Each connection checks who answers there.
        (Some((name, (host, port))), Some(link)) => {
            link.node == Some(name) && (host.is_empty() || (&link.host, link.port) == (&host, port))
        }
        (wanted, link) => wanted.is_none() && link.is_none(),
    }
}

fn take_role(server: &Arc<Shared>) -> Result {
    on_own_behalf(server, Mode::Alone, |c| {
        let (node, address) = primary(server).unzip();
        if has_right_role(server) { Ok(()) } else { set_primary_node(c, address, node) }
    })
}

fn hold_writes(server: &Arc<Shared>, topology: &Topology, are_held: bool) {
    if are_held {
        server.hold_writes(true);
        // These are part of writes that have been acknowledged.
        blocking::serve(server);
        drop(server.locks.hold_global());
    }
    topology.holds_writes.store(are_held, SeqCst);
    server.hold_writes(are_held);
}

/// Those that wait for a key or a channel that is no longer here are told so.
fn review_clients(server: &Arc<Shared>) {
    server.waiters.signal_all();
    blocking::serve(server);
    for peer in server.peers.all().iter().filter(|peer| peer.details.lock().subscriptions[2] > 0) {
        peer.should_shrink.store(true, Relaxed);
        peer.wake();
    }
}

pub fn keep(server: &Arc<Shared>) {
    let Ok(topology) = server.topology() else { return };
    let mut reviewed = 0;
    while !server.is_stopping() {
        let (must_hold, changes) = (topology.state.lock().holds_writes(), topology.routes.read().changes);
        let outcome = if has_right_role(server) { Ok(()) } else { take_role(server) };
        if let Err(error) = &outcome {
            log!("cluster: this node cannot take its role, and will try again: {}", error.cause());
        }
        if must_hold != topology.holds_writes.load(SeqCst) {
            hold_writes(server, topology, must_hold);
        }
        if core::mem::replace(&mut reviewed, changes) != changes {
            review_clients(server);
        }
        let has_news =
            || topology.state.lock().holds_writes() != must_hold || topology.routes.read().changes != changes;
        topology.news.wait_until(Some(runtime().now() + RETRY), || has_news().then_some(()));
    }
}

fn empty(env: &mut Env, slot: Slot) -> Result {
    let (server, mut from) = (env.server, Some(Vec::new()));
    // The stored state counts, and a slot can be given back.
    let is_lost = || {
        let topology = server.topology()?;
        Ok::<_, Error>(topology.state.lock().lost_slots().has(slot) && !topology.routes.read().is_in_my_shard(slot))
    };
    while let Some(start) = from.take() {
        let mut keys = Vec::new();
        transact(env, &mut Plan::new(Mode::Shared, Mode::Shared), |c| {
            c.db.each_in_slot(slot, &start, &mut |key| {
                keys.push(key.to_vec());
                keys.len() < KEYS_PER_BATCH
            })
        })?;
        let mut plan = Plan::new(Mode::Shared, Mode::Alone);
        keys.iter().for_each(|key| plan.add(key));
        transact(env, &mut plan, |c| {
            if !is_lost()? || server.replication.is_replica() {
                return Err("ERR the slot is no longer lost".into());
            }
            for key in &keys {
                c.db.remove(key)?;
                c.call().touch(key);
                c.call().feed(&[Bytes(b"DEL"), Bytes(key)])?;
            }
            Ok(())
        })?;
        from = keys.last().cloned().filter(|_| keys.len() == KEYS_PER_BATCH);
        runtime().yield_now();
    }
    Ok(())
}

/// A slot that another primary has taken keeps none of its keys here.
pub fn empty_lost_slots(server: &Arc<Shared>) {
    let Ok(topology) = server.topology() else { return };
    let mut client = crate::clients::Client { ignores_pauses: false, ..server.internal_client() };
    let mut out = Reply::new(client.peer.clone());
    let lost =
        || Some(topology.state.lock().lost_slots().clone()).filter(|lost| !lost.is_empty() || server.is_stopping());
    while !server.is_stopping() {
        let lost = topology.news.wait(lost);
        let env = &mut Env { server, client: &mut client, out: &mut out };
        let emptied: Slots =
            lost.ranges().flatten().filter(|&slot| !server.is_stopping() && empty(env, slot).is_ok()).collect();
        if server.with_cluster(|cluster, _| cluster.note_emptied(&emptied)).is_err() || emptied != lost {
            runtime().sleep(RETRY);
        }
    }
}
