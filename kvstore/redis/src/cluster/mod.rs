//! The fibers of a node of Redis Cluster. The protocol itself is `pavo-cluster`'s.

mod admission;
mod keeper;
mod link;

use crate::execute::membership::clocks;
use crate::execute::{Shared, on_own_behalf};
use crate::locks::Mode;
use crate::prelude::*;
use crate::settings::Settings;
use crate::topology::{NOTE, Topology, config};
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::time::Duration;
pub use keeper::primary;
use pavo_api::net::Listener;
use pavo_api::runtime::OutOfMemory;
use pavo_api::{log, runtime};
use pavo_cluster::limits::TICK_MS;
use pavo_cluster::{Cluster, Name};
use pavo_data::db::identity::random_hex;
use pavo_data::limits::DATABASES;
use pavo_store::Store;

pub fn new_name() -> Name {
    Name::parse(random_hex(Name::BYTES).as_bytes()).expect("digits make a name")
}

/// The state that the volume has, or that of a new node.
pub fn restore(store: &Store, settings: &Settings) -> Box<Topology> {
    let seed = runtime().random_u64();
    let stored = store.note(NOTE).map(|state| Cluster::restore(&state, config(settings), clocks(), seed));
    let stored = stored.and_then(|it| it.inspect_err(|error| log!("{error}, so this node starts as a new one")).ok());
    Box::new(Topology::new(stored.unwrap_or_else(|| Cluster::new(new_name(), config(settings), clocks(), seed))))
}

/// Makes an empty volume keep its keys by slot.
pub fn prepare(server: &Arc<Shared>) -> Result {
    on_own_behalf(server, Mode::Alone, |c| {
        if c.db.keyspace().has_slots() {
            if (1..DATABASES).any(|database| c.db.key_count(database) > 0) {
                log!("a cluster has only database 0, so the keys of the others are out of reach");
            }
            Ok(())
        } else if (0..DATABASES).any(|database| c.db.key_count(database) > 0) || !server.store.snapshots().is_empty() {
            Err("cluster-enabled needs keys in the order of their slots, and these keys or snapshots are in that of \
                 their names. Nothing was changed. Boot an empty volume once with cluster-enabled, stop it, and fill it \
                 with: pavo export OLD - | pavo import - NEW"
                .into())
        } else {
            c.db.order_by_slot()
        }
    })
}

pub fn start(server: &Arc<Shared>, listener: Option<Box<dyn Listener>>) -> core::result::Result<(), OutOfMemory> {
    if let Ok(name) = server.with_cluster(|cluster, _| cluster.my().name) {
        log!("cluster: this is node {name}");
    }
    let spawn = |name, body: fn(&Arc<Shared>)| {
        let server = server.clone();
        runtime().spawn(name, Box::new(move || body(&server))).map(drop)
    };
    spawn("cluster-keeper", keeper::keep)?;
    spawn("cluster-emptier", keeper::empty_lost_slots)?;
    spawn("cluster-ticker", tick)?;
    let server = server.clone();
    listener
        .map(|it| runtime().spawn("cluster-listener", Box::new(move || link::accept(&server, it))))
        .transpose()
        .map(drop)
}

fn tick(server: &Arc<Shared>) {
    let Ok(topology) = server.topology() else { return };
    while !server.is_stopping() {
        // A state that cannot be stored has been logged, and is tried again here.
        let _ = server.with_cluster(|cluster, _| cluster.tick());
        let to_open = core::mem::take(&mut *topology.to_open.lock());
        to_open.into_iter().for_each(|(id, address, outbox)| link::open(server, id, address, outbox));
        runtime().sleep(Duration::from_millis(TICK_MS));
    }
    topology.outboxes.lock().values().for_each(|outbox| outbox.close());
    topology.news.wake_all();
}
