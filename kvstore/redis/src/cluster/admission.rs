//! Who may speak on the bus. It has no password, and whoever is heeded there can take every slot.

use crate::execute::Shared;
use crate::prelude::*;
use crate::topology::{Topology, is_listed};
use core::net::{IpAddr, Ipv4Addr, SocketAddr};

/// The two ends of an accepted link, as other nodes know them. One is `None` if forwarding hides it.
pub fn ends(server: &Shared, peer: SocketAddr, local: SocketAddr) -> (Option<IpAddr>, Option<IpAddr>) {
    let settings = server.settings.lock();
    if settings.host_forward().is_none_or(|host| peer.ip() != *host.ip()) {
        return (Some(peer.ip().to_canonical()), Some(local.ip().to_canonical()));
    }
    // A node that gives no other address is reached only from its own host.
    let announced = lossy(settings.text(Id::ClusterAnnounceIp)).parse::<IpAddr>();
    let host = announced.map_or(true, |ip| ip.is_loopback()).then_some(Ipv4Addr::LOCALHOST.into());
    (host, host)
}

/// `seen` is the address that the socket has, and `peer` what [`ends`] made of it.
pub fn admits(server: &Shared, topology: &Topology, seen: IpAddr, peer: Option<IpAddr>) -> bool {
    let is_guarded_otherwise = server.setting(Id::TlsCluster) != 0 || server.setting(Id::ProtectedMode) == 0;
    // Through a forwarded port, anybody would seem to be a node of this host.
    let peer = peer.filter(|&ip| ip == seen.to_canonical());
    is_guarded_otherwise
        || peer.is_some_and(|ip| {
            ip.is_loopback()
                || is_listed(&server.settings.lock(), ip)
                || topology.state.lock().nodes().any(|node| node.address.ip == Some(ip))
        })
}
