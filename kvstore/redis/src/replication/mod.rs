//! Replication with Redis, Valkey and other Pavos, by Redis's protocol.

pub mod apply;
pub mod failover;
mod group;
pub mod kept;
mod obstacles;
mod offload;
pub mod primary;
mod replay;
mod replica;
mod room;
pub mod socket;
mod steps;
mod threat;

use crate::execute::{Batch, Shared, on_own_behalf};
use crate::history::{Argument, Link, Phase};
use crate::locks::Mode;
use crate::prelude::*;
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use core::time::Duration;
use pavo_api::net::{NetError, Network, Stream, is_host_name};
use pavo_api::runtime;
use pavo_api::runtime::OutOfMemory;
use pavo_cluster::Name;
use pavo_data::db::identity::Identity;

const PRIMARY_NOTE: &str = "replicaof";

/// Reads `HOST PORT`, or `no one`.
pub fn parse_primary(host: &[u8], port: &[u8]) -> Result<Option<(String, u16)>> {
    if host.eq_ignore_ascii_case(b"no") && port.eq_ignore_ascii_case(b"one") {
        return Ok(None);
    }
    parse_integer(port).and_then(|port| u16::try_from(port).ok()).ok_or("ERR Invalid master port")?;
    parse_address(host, port).map(Some)
}

pub fn parse_address(host: &[u8], port: &[u8]) -> Result<(String, u16)> {
    let port = parse_integer(port).and_then(|port| u16::try_from(port).ok()).ok_or("ERR Invalid port")?;
    let host = lossy(host).into_owned();
    if address_of(&host).is_none() && !is_host_name(&host) {
        return Err(format!("ERR '{host}' is neither an IP address nor a host name").into());
    }
    Ok((host, port))
}

/// A name is looked up at each call, and its addresses are tried in turn. The setting `tls` says whether to use TLS.
pub fn connect(server: &Shared, (host, port): (&str, u16), tls: Id, patience: Duration) -> Result<Box<dyn Stream>> {
    let network = server.replication.network.lock().clone().ok_or("ERR this server has no network")?;
    let deadline = runtime().now() + patience;
    let addresses = match address_of(host) {
        Some(ip) => alloc::vec![ip],
        None => network.resolve(host, deadline).map_err(|error| format!("ERR cannot look up {host}: {error}"))?,
    };
    let mut outcome = Err(NetError::Unreachable);
    for (tried, &ip) in addresses.iter().enumerate() {
        let (now, forward) = (runtime().now(), host_forward(server).filter(|_| ip.is_loopback()));
        let share = deadline.since(now) / (addresses.len() - tried) as u32;
        outcome = outcome
            .or_else(|_| network.connect((forward.map_or(ip, |host| (*host.ip()).into()), port).into(), now + share));
    }
    if server.setting(tls) != 0 {
        outcome = outcome.and_then(|socket| server.tls.connect(socket, host, runtime().now() + patience));
    }
    outcome.map_err(socket::broken)
}

fn address_of(host: &str) -> Option<IpAddr> {
    if host.eq_ignore_ascii_case("localhost") { Some(Ipv4Addr::LOCALHOST.into()) } else { host.parse().ok() }
}

fn parse_setting(text: &[u8]) -> Result<Option<(String, u16)>> {
    match text.split(|&byte| byte == b' ').filter(|word| !word.is_empty()).collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [host, port] => parse_primary(host, port),
        _ => Err("ERR replicaof must be an address and a port, with a space between them".into()),
    }
}

fn set_link(server: &Shared, primary: Option<(String, u16)>, node: Option<Name>) {
    let text = primary.as_ref().map_or(String::new(), |(host, port)| format!("{host} {port}"));
    server.settings.lock().set("replicaof", text.as_bytes()).expect("the setting takes any text");
    let link = primary.map(|(host, port)| {
        let phase = Phase::Connecting;
        Link {
            host,
            port,
            node,
            phase,
            last_heard: None,
            last_followed: runtime().now(),
            down_since: None,
            synced_bytes: 0,
            error: None,
            is_stuck: false,
            obstacle: None,
        }
    });
    server.replication.change(|state| (state.link, state.generation) = (link, state.generation + 1));
}

/// Becomes a replica of `primary`, or with `None` a primary. The call holds the global lock alone.
pub fn set_primary(c: &mut Batch, primary: Option<(String, u16)>) -> Result {
    set_primary_node(c, primary, None)
}

/// As [`set_primary`], in a cluster. Only that node is followed, whoever else comes to have its address.
pub fn set_primary_node(c: &mut Batch, primary: Option<(String, u16)>, node: Option<Name>) -> Result {
    let (server, replication) = (c.server, &c.server.replication);
    if c.pending.feed.is_some() {
        return Err("ERR REPLICAOF cannot follow a write in one transaction".into());
    }
    let stored = Identity::load(&mut c.db.txn)?;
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
        c.call().dismiss_waiters();
    } else if server.setting(Id::ReplicaAcks) == 1 {
        // What it has from its primary, one replica has had.
        replication.confirmed.fetch_max(server.store.last_lsn().0, core::sync::atomic::Ordering::SeqCst);
    }
    set_link(server, primary, node);
    server.data.deadlines.expect_any();
    Ok(())
}

/// Restores the role. `replicaof` on the command line wins over the stored one. Call it before [`Shared::reload`].
pub fn restore(server: &Shared, network: Option<Arc<dyn Network>>, is_overridden: bool) -> Result {
    let given = is_overridden.then(|| server.settings.lock().text(Id::ReplicaOf).to_vec());
    let stored = || {
        parse_setting(&server.store.note(PRIMARY_NOTE).unwrap_or_default())
            .inspect_err(|error| pavo_api::log!("the stored replicaof is ignored: {}", error.cause()))
            .unwrap_or(None)
    };
    let primary = given.map_or_else(|| Ok(stored()), |text| parse_setting(&text))?;
    *server.replication.network.lock() = network;
    set_link(server, primary, None);
    Ok(())
}

/// Follows [`restore`], in a cluster, where the role is the node's.
pub fn restore_as_node(server: &Shared, primary: Option<(Name, (String, u16))>) {
    let (node, address) = primary.unzip();
    set_link(server, address, node);
}

pub fn start(server: &Arc<Shared>) -> core::result::Result<(), OutOfMemory> {
    let spawn = |name, body: fn(&Arc<Shared>)| {
        let server = server.clone();
        runtime().spawn(name, Box::new(move || body(&server))).map(drop)
    };
    spawn("redis-replica", replica::run)?;
    spawn("redis-history", offload::tend)
}

fn host_forward(server: &Shared) -> Option<SocketAddrV4> {
    server.settings.lock().host_forward()
}

/// A peer's address as others on the host know it.
fn outside_ip(server: &Shared, peer: SocketAddr) -> String {
    match host_forward(server) {
        Some(host) if peer.ip() == *host.ip() => Ipv4Addr::LOCALHOST.to_string(),
        _ => peer.ip().to_string(),
    }
}

/// Adds a command that changes no data to the stream. If the volume takes no writes, it is left out, and so
/// it is during a failover, whose replica waits for the stream's end.
pub fn announce(server: &Arc<Shared>, words: &[&[u8]]) {
    if server.are_writes_held() {
        return;
    }
    let words: Vec<_> = words.iter().map(|word| Argument::Bytes(word)).collect();
    let _ = on_own_behalf(server, Mode::Shared, |c| c.call().feed(&words));
}
