//! Replication with Redis, Valkey and other Pavos, by Redis's protocol.
//!
//! - The stream's offset is one of the store's counters, and each batch adds the bytes that it stands for. So after a
//!   power cut, and in a snapshot, the offset belongs to exactly the data that is there.
//! - While the volume has an [`Identity`], every write is part of the stream. Without one, writes cost nothing extra.
//! - The role, and whether there is a stream, change only while the gate is held alone.
//! - Clients see only data that the primary once had. When there is none such, they get `LOADING`, also after a restart.

mod apply;
mod feed;
mod group;
mod history;
mod identity;
pub mod kept;
mod payload;
pub mod primary;
mod replay;
mod replica;
mod rewrite;
mod room;
mod socket;
mod steps;
mod threat;
mod translate;

pub use feed::{Feed, READ_ONLY, announce, run};
pub use identity::{Identity, require_whole};
pub use primary::{Handover, Introduction, Replica};

use crate::call::transact;
use crate::client::Client;
use crate::locks::{Mode, Plan};
use crate::prelude::*;
use crate::server::Shared;
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use core::sync::atomic::Ordering::{Acquire, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};
use history::History;
use pavo_api::net::Network;
use pavo_api::runtime::OutOfMemory;
use pavo_api::sync::{SpinLock, WaitQueue};
use pavo_api::{Instant, runtime};

pub const OFFSET_COUNTER: usize = 2 * limits::DATABASES;
const PRIMARY_NOTE: &str = "replicaof";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Connecting,
    Syncing,
    Following,
}

/// A replica's connection to its primary.
#[derive(Clone)]
pub struct Link {
    pub host: String,
    pub port: u16,
    pub phase: Phase,
    pub last_heard: Option<Instant>,
    pub down_since: Option<Instant>,
    pub synced_bytes: u64,
    pub error: Option<String>,
    /// The stream has a command that failed here. The link counts as down until it has got further.
    is_stuck: bool,
}

#[derive(Default)]
pub struct State {
    /// Present while there is a stream.
    pub identity: Option<Identity>,
    /// The volume still has an earlier identity. Until a batch has stored this one, each tries to.
    is_unsaved: bool,
    /// The volume is marked as not whole.
    lacks_data: bool,
    pub history: History,
    /// How often the history has been replaced.
    restarts: u64,
    pub replicas: Vec<Arc<Replica>>,
    /// Present on a replica.
    pub link: Option<Link>,
    /// Rises whenever the link is given up, so that work for an earlier one can tell.
    generation: u64,
    had_replica_at: Instant,
}

#[derive(Default)]
pub struct Replication {
    pub state: SpinLock<State>,
    /// Whether this is a replica, has a stream or lacks data, so that commands need [`run`].
    is_involved: AtomicBool,
    lacks_data: AtomicBool,
    is_replica: AtomicBool,
    network: SpinLock<Option<Arc<dyn Network>>>,
    /// Woken when the role changes, when the history needs tending, and at shutdown.
    pub news: WaitQueue,
    pub acknowledged: WaitQueue,
    pub full_syncs: AtomicU64,
    pub partial_syncs: AtomicU64,
    pub refused_partial_syncs: AtomicU64,
    /// Keys that syncs with another history have replaced, with no snapshot to keep them.
    unkept_keys: AtomicU64,
}

/// Reads `HOST PORT`, or `no one`.
pub fn parse_primary(host: &[u8], port: &[u8]) -> Result<Option<(String, u16)>> {
    if host.eq_ignore_ascii_case(b"no") && port.eq_ignore_ascii_case(b"one") {
        return Ok(None);
    }
    let port = parse_integer(port).and_then(|port| u16::try_from(port).ok()).ok_or("ERR Invalid master port")?;
    let host = lossy(host).into_owned();
    address_of(&host).ok_or_else(|| format!("ERR '{host}' is not an IPv4 address, and Pavo looks up no names"))?;
    Ok(Some((host, port)))
}

fn address_of(host: &str) -> Option<Ipv4Addr> {
    if host.eq_ignore_ascii_case("localhost") { Some(Ipv4Addr::LOCALHOST) } else { host.parse().ok() }
}

fn parse_setting(text: &[u8]) -> Result<Option<(String, u16)>> {
    match text.split(|&byte| byte == b' ').filter(|word| !word.is_empty()).collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [host, port] => parse_primary(host, port),
        _ => Err("ERR replicaof must be an address and a port, with a space between them".into()),
    }
}

impl State {
    /// Replicas must connect again, since the stream's name or its past has changed.
    fn drop_replicas(&mut self) {
        self.replicas.iter().for_each(|replica| replica.peer.kill());
    }

    /// Gives the old history. Dropping that takes the store's lock, which comes before ours.
    #[must_use]
    fn restart_history(&mut self, identity: Option<Identity>, offset: u64) -> History {
        self.drop_replicas();
        (self.identity, self.is_unsaved, self.lacks_data) = (identity, false, false);
        self.restarts += 1;
        core::mem::replace(&mut self.history, History::starting_at(offset))
    }

    /// What is written from here on may differ from what others know under the old name.
    fn branch(&mut self) {
        self.drop_replicas();
        self.identity = self.identity.as_ref().map(|old| old.branched(None, self.history.end()));
        (self.is_unsaved, self.had_replica_at) = (true, runtime().now());
    }
}

impl Replication {
    #[inline(always)]
    pub fn is_involved(&self) -> bool {
        self.is_involved.load(Acquire)
    }

    pub fn is_replica(&self) -> bool {
        self.is_replica.load(Acquire)
    }

    pub fn lacks_data(&self) -> bool {
        self.lacks_data.load(Acquire)
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        self.is_replica.store(state.link.is_some(), Release);
        self.lacks_data.store(state.lacks_data, Release);
        self.is_involved.store(state.link.is_some() || state.identity.is_some() || state.lacks_data, Release);
        drop(state);
        self.news.wake_all();
        result
    }

    /// Takes up the identity and the offset that the volume has, at the start and after a rollback.
    pub fn reload(&self, server: &Shared) -> Result {
        let mut txn = server.store.begin();
        let identity = Identity::load(&mut txn)
            .inspect_err(|error| {
                pavo_api::log!("the replication id is lost, so the next sync is full: {}", error.cause())
            })
            .unwrap_or(None);
        let (offset, lacks_data) = (txn.counter(OFFSET_COUNTER) as u64, require_whole(&mut txn).is_err());
        self.change(|state| {
            let old = state.restart_history(identity, offset);
            state.lacks_data = lacks_data;
            if state.link.is_none() {
                state.branch();
            }
            old
        });
        Ok(())
    }

    /// Gives up the link, which is then made again. Says whether it was up.
    pub fn break_link(&self) -> bool {
        self.change(|state| {
            state.generation += 1;
            state.link.as_ref().is_some_and(|link| link.phase != Phase::Connecting)
        })
    }

    fn set_link(&self, server: &Shared, primary: Option<(String, u16)>) {
        let text = primary.as_ref().map_or(String::new(), |(host, port)| format!("{host} {port}"));
        server.settings.lock().set("replicaof", text.as_bytes()).expect("the setting takes any text");
        let link = primary.map(|(host, port)| {
            let phase = Phase::Connecting;
            Link {
                host,
                port,
                phase,
                last_heard: None,
                down_since: None,
                synced_bytes: 0,
                error: None,
                is_stuck: false,
            }
        });
        self.change(|state| (state.link, state.generation) = (link, state.generation + 1));
    }
}

/// Becomes a replica of `primary`, or with `None` a primary. The call holds the gate alone.
pub fn set_primary(c: &mut Call, primary: Option<(String, u16)>) -> Result {
    let (server, replication) = (c.server, &c.server.replication);
    if c.client.feed.is_some() {
        return Err("ERR REPLICAOF cannot follow a write in one transaction".into());
    }
    let stored = Identity::load(&mut c.txn)?;
    if primary.is_none() && replication.lacks_data() {
        let mut txn = server.store.begin();
        Identity::forget(&mut txn)?;
        server.store.wait_durable(txn.commit()?)?;
        replication.change(|state| state.lacks_data = false);
        pavo_api::log!("the full sync is no longer awaited, so this primary lacks the data that it would have brought");
    }
    let text = primary.as_ref().map(|(host, port)| format!("{host} {port}"));
    server.store.set_note(PRIMARY_NOTE, text.as_deref().map(str::as_bytes))?;
    pavo_api::log!("{}", text.map_or("now a primary".into(), |text| format!("now a replica of {text}")));
    replication.change(|state| match primary {
        None => state.branch(),
        // Nothing has been written under the new name, and others may know the old one.
        Some(_) if state.is_unsaved => {
            state.drop_replicas();
            (state.identity, state.is_unsaved) = (stored, false);
        }
        Some(_) => {}
    });
    if primary.is_some() {
        c.dismiss_waiters();
    }
    replication.set_link(server, primary);
    (0..limits::DATABASES).for_each(|db| server.reaper.expect(db, 0));
    Ok(())
}

/// Restores the role, and undoes a transaction that was cut off. `replicaof` on the command line wins over the stored
/// role. Call before [`Shared::reload`].
pub fn restore(server: &Shared, network: Option<Arc<dyn Network>>, is_overridden: bool) -> Result {
    let given = is_overridden.then(|| server.settings.lock().text(Id::ReplicaOf).to_vec());
    let stored = || {
        parse_setting(&server.store.note(PRIMARY_NOTE).unwrap_or_default())
            .inspect_err(|error| pavo_api::log!("the stored replicaof is ignored: {}", error.cause()))
            .unwrap_or(None)
    };
    let primary = given.map_or_else(|| Ok(stored()), |text| parse_setting(&text))?;
    *server.replication.network.lock() = network;
    server.replication.set_link(server, primary);
    steps::recover(server);
    Ok(())
}

pub fn start(server: &Arc<Shared>) -> core::result::Result<(), OutOfMemory> {
    let spawn = |name, body: fn(&Arc<Shared>)| {
        let server = server.clone();
        runtime().spawn(name, Box::new(move || body(&server))).map(drop)
    };
    spawn("redis-replica", replica::run)?;
    spawn("redis-history", history::tend)
}

/// Runs one batch as the server's own client.
pub(crate) fn on_own_behalf(server: &Arc<Shared>, gate: Mode, body: impl FnOnce(&mut Call) -> Result) -> Result {
    let mut client = Client::internal(server);
    let mut out = Reply::new(client.peer.clone());
    transact(&mut Env { server, client: &mut client, out: &mut out }, &mut Plan::new(gate, Mode::Alone), body)
}

/// Under `pavo run`: the address at which the guest finds the host's 127.0.0.1, and its own port there.
fn host_forward(server: &Shared) -> Option<SocketAddrV4> {
    str::from_utf8(server.settings.lock().text(Id::HostForward)).ok()?.parse().ok()
}

/// A peer's address as others on the host know it.
fn outside_ip(server: &Shared, peer: SocketAddr) -> String {
    match host_forward(server) {
        Some(host) if peer.ip() == *host.ip() => Ipv4Addr::LOCALHOST.to_string(),
        _ => peer.ip().to_string(),
    }
}
