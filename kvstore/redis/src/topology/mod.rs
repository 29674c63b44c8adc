//! This node's part in a cluster, as all fibers share it: the state machine, the routes that follow from it, and what waits to
//! be sent on its links.

mod config;
mod outbox;
mod routes;

use crate::prelude::*;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
pub use config::{bus_port, config, is_listed};
use core::net::SocketAddr;
use core::sync::atomic::{AtomicBool, AtomicU64};
pub use outbox::Outbox;
use pavo_api::Instant;
use pavo_api::sync::{ReadMostly, SpinLock, WaitQueue};
use pavo_cluster::{Cluster, LinkId};
pub use routes::{Endpoint, Place, Routes};

pub const NOTE: &str = "cluster";
pub const DISABLED: Error = Error::text("ERR This instance has cluster support disabled");

pub struct Topology {
    /// It changes only under `LockId::CLUSTER`.
    pub state: SpinLock<Cluster>,
    /// They follow the state once that is on flash.
    pub routes: ReadMostly<Routes>,
    pub outboxes: SpinLock<BTreeMap<LinkId, Arc<Outbox>>>,
    /// Links that wait for a fiber.
    pub to_open: SpinLock<Vec<(LinkId, SocketAddr, Arc<Outbox>)>>,
    /// Writes are held for a failover, and those that were running have ended.
    pub holds_writes: AtomicBool,
    /// The state machine has yet to be told of a change.
    pub has_new_settings: AtomicBool,
    /// The state could not be stored, so this node says nothing.
    pub is_mute: AtomicBool,
    /// Links that were closed because their peers took too little.
    pub overruns: AtomicU64,
    /// When the log may next hear of a link that was refused.
    pub silent_until: SpinLock<Instant>,
    pub news: WaitQueue,
}

impl Topology {
    pub fn new(state: Cluster) -> Self {
        Self {
            routes: ReadMostly::new(Routes::new(&state)),
            state: SpinLock::new(state),
            outboxes: SpinLock::default(),
            to_open: SpinLock::default(),
            holds_writes: AtomicBool::new(false),
            has_new_settings: AtomicBool::new(false),
            is_mute: AtomicBool::new(false),
            overruns: AtomicU64::new(0),
            silent_until: SpinLock::default(),
            news: WaitQueue::new(),
        }
    }
}
