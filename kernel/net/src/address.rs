//! The interface's address: given, or leased by DHCP.

use crate::limits::DHCP_RETRY_MS;
use alloc::string::{String, ToString};
use core::net::Ipv4Addr;
use smoltcp::iface::Interface;
use smoltcp::socket::dhcpv4;
use smoltcp::time::Duration;
use smoltcp::wire::Ipv4Cidr;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    #[error("ip={0} is not a host's IPv4 address with a prefix, such as 192.168.1.20/24")]
    Address(String),
    #[error("gateway={0} is not the IPv4 address of another host in the network that ip= gives")]
    Gateway(String),
    #[error("gateway= needs ip=; DHCP names its own gateway")]
    GatewayAlone,
}

/// An address and a gateway that have been checked against each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub(crate) cidr: Ipv4Cidr,
    gateway: Option<Ipv4Addr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addressing {
    Dhcp,
    Static(Assignment),
}

fn is_host_in(network: Ipv4Cidr, address: Ipv4Addr) -> bool {
    let special = address.is_unspecified() || address.is_multicast() || address.is_broadcast() || address.is_loopback();
    // Networks of one or two addresses reserve none (RFC 3021).
    let reserved = network.broadcast().is_some_and(|last| address == last || address == network.network().address());
    network.contains_addr(&address) && !special && !reserved
}

impl Addressing {
    /// Reads the values of `ip=` and `gateway=`.
    pub fn parse(ip: Option<&str>, gateway: Option<&str>) -> Result<Self, AddressError> {
        let Some(ip) = ip.filter(|&ip| ip != "dhcp") else {
            return gateway.map_or(Ok(Self::Dhcp), |_| Err(AddressError::GatewayAlone));
        };
        let parse_cidr = || {
            let (address, prefix) = ip.split_once('/')?;
            let prefix = prefix.parse().ok().filter(|prefix| (1..=32).contains(prefix))?;
            Some(Ipv4Cidr::new(address.parse().ok()?, prefix)).filter(|cidr| is_host_in(*cidr, cidr.address()))
        };
        let cidr = parse_cidr().ok_or_else(|| AddressError::Address(ip.to_string()))?;
        let parse_gateway = |text: &str| {
            let gateway = text.parse().ok().filter(|&gateway| is_host_in(cidr, gateway) && gateway != cidr.address());
            gateway.ok_or_else(|| AddressError::Gateway(text.to_string()))
        };
        Ok(Self::Static(Assignment { cidr, gateway: gateway.map(parse_gateway).transpose()? }))
    }
}

impl Assignment {
    /// Whether `peer` is another host that frames can be sent towards. There is no loopback.
    pub(crate) fn reaches(&self, peer: Ipv4Addr) -> bool {
        let everywhere = Ipv4Cidr::new(Ipv4Addr::UNSPECIFIED, 0);
        if self.cidr.contains_addr(&peer) {
            is_host_in(self.cidr, peer) && peer != self.cidr.address()
        } else {
            is_host_in(everywhere, peer) && self.gateway.is_some()
        }
    }

    /// `None` if the server leased an address that no host can have.
    pub(crate) fn leased(lease: &dhcpv4::Config<'_>) -> Option<Self> {
        let cidr = lease.address;
        let gateway = lease.router.filter(|router| !router.is_unspecified() && !router.is_multicast());
        is_host_in(cidr, cidr.address()).then_some(Self { cidr, gateway })
    }
}

pub(crate) fn assign(interface: &mut Interface, assignment: Option<Assignment>) {
    interface.update_ip_addrs(|addresses| {
        addresses.clear();
        addresses.extend(assignment.map(|assignment| assignment.cidr.into()));
    });
    interface.routes_mut().remove_default_ipv4_route();
    if let Some(gateway) = assignment.and_then(|assignment| assignment.gateway) {
        interface.routes_mut().add_default_ipv4_route(gateway).expect("the routing table is empty");
    }
}

pub(crate) fn dhcp_client() -> dhcpv4::Socket<'static> {
    let mut client = dhcpv4::Socket::new();
    let mut retries = client.get_retry_config();
    // The first requests are lost while a link comes up.
    retries.discover_timeout = Duration::from_millis(DHCP_RETRY_MS);
    retries.initial_request_timeout = Duration::from_millis(DHCP_RETRY_MS);
    client.set_retry_config(retries);
    client
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_usable_addresses_are_accepted() {
        assert_eq!(Addressing::parse(None, None), Ok(Addressing::Dhcp));
        assert_eq!(Addressing::parse(None, Some("10.0.0.1")), Err(AddressError::GatewayAlone));
        assert!(Addressing::parse(Some("10.0.0.2/24"), Some("10.0.0.1")).is_ok());
        assert!(Addressing::parse(Some("10.0.0.0/31"), Some("10.0.0.1")).is_ok());
        for ip in ["", "10.0.0.2", "10.0.0.2/33", "10.0.0.2/0", "10.0.0.255/24", "10.0.0.0/24", "224.0.0.1/8", "::1/8"]
        {
            assert_eq!(Addressing::parse(Some(ip), None), Err(AddressError::Address(ip.into())));
        }
        for gateway in ["", "router", "10.0.1.1", "10.0.0.2", "10.0.0.255"] {
            assert_eq!(
                Addressing::parse(Some("10.0.0.2/24"), Some(gateway)),
                Err(AddressError::Gateway(gateway.into()))
            );
        }
    }
}
