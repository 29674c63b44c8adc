//! The interface's addresses, routes and servers at one moment, whoever supplied them.

use alloc::string::String;
use alloc::vec::Vec;
use smoltcp::wire::{IpAddress, IpCidr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub network: IpCidr,
    /// `None` if the network is on the link. A router always is.
    pub router: Option<IpAddress>,
}

/// Each list has its best first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assignment {
    pub addresses: Vec<IpAddress>,
    pub routes: Vec<Route>,
    pub mtu: usize,
    pub ipv6_mtu: usize,
    pub name_servers: Vec<IpAddress>,
    /// It completes a name that has no dot.
    pub domain: Option<String>,
    pub time_servers: Vec<IpAddress>,
}

#[inline]
pub fn is_ipv4(address: IpAddress) -> bool {
    matches!(address, IpAddress::Ipv4(_))
}

pub fn is_link_local(address: IpAddress) -> bool {
    matches!(address, IpAddress::Ipv6(address) if address.is_unicast_link_local())
}

pub fn is_host_in(network: IpCidr, address: IpAddress) -> bool {
    let is_reserved = match (network, address) {
        // Networks of one or two addresses reserve none (RFC 3021).
        (IpCidr::Ipv4(network), IpAddress::Ipv4(address)) => {
            network.broadcast().is_some_and(|last| address == last || address == network.network().address())
        }
        _ => false,
    };
    let is_loopback = core::net::IpAddr::from(address).is_loopback();
    network.contains_addr(&address) && address.is_unicast() && !is_loopback && !is_reserved
}

impl Route {
    pub fn by_default(router: IpAddress) -> Self {
        Self { network: IpCidr::new(router, 0), router: Some(router) }
    }
}

impl Assignment {
    /// Adds an address with its network, and the routers for all else.
    pub fn add(&mut self, cidr: IpCidr, routers: impl IntoIterator<Item = IpAddress>) {
        self.addresses.push(cidr.address());
        self.routes.push(Route { network: cidr, router: None });
        self.routes.extend(routers.into_iter().map(Route::by_default));
    }

    #[inline]
    pub fn has(&self, address: IpAddress) -> bool {
        self.addresses.contains(&address)
    }

    pub fn mtu_to(&self, peer: IpAddress) -> usize {
        if is_ipv4(peer) { self.mtu } else { self.ipv6_mtu }
    }

    /// The neighbours that can take a packet for `peer`, by the routes of the longest prefix. There is no loopback.
    pub fn hops(&self, peer: IpAddress) -> impl Iterator<Item = IpAddress> {
        let matching = self.routes.iter().filter(move |route| route.network.contains_addr(&peer) && !self.has(peer));
        let longest = matching.clone().map(|route| route.network.prefix_len()).max();
        let best = matching.filter(move |route| Some(route.network.prefix_len()) == longest);
        best.filter_map(move |route| match route.router {
            Some(router) => is_host_in(IpCidr::new(peer, 0), peer).then_some(router),
            None => is_host_in(route.network, peer).then_some(peer),
        })
    }

    pub fn is_neighbour(&self, peer: IpAddress) -> bool {
        self.hops(peer).next() == Some(peer)
    }

    /// The address from which to speak to `peer`: one of its version and scope, and in its network if there is one.
    pub fn source_for(&self, peer: IpAddress) -> Option<IpAddress> {
        let is_alike = |own: &IpAddress| is_ipv4(*own) == is_ipv4(peer) && is_link_local(*own) == is_link_local(peer);
        let network = IpCidr::new(peer, if is_ipv4(peer) { 0 } else { 64 });
        self.addresses.iter().copied().filter(is_alike).min_by_key(|own| !network.contains_addr(own))
    }
}
