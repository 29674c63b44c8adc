//! The DHCP client (RFC 2131), as a state machine. smoltcp's knows one router and no other route, and needs its own ARP.

use crate::assignment::{Assignment, Route, is_host_in};
use crate::limits::{
    DHCP_RENEW_RETRY_MAX_MS, DHCP_REQUESTS_MAX, DHCP_RETRY_MS, MTU_MIN_BYTES, NEVER, ROUTES_MAX, SERVERS_MAX,
};
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::net::Ipv4Addr;
use pavo_api::runtime;
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{DhcpMessageType, DhcpPacket, DhcpRepr, EthernetAddress, IpAddress, IpCidr};

// Options (RFC 2132 and RFC 3442).
const SUBNET_MASK: u8 = 1;
const ROUTERS: u8 = 3;
const NAME_SERVERS: u8 = 6;
const DOMAIN: u8 = 15;
const MTU: u8 = 26;
const TIME_SERVERS: u8 = 42;
const CLASSLESS_ROUTES: u8 = 121;
/// The routes must be asked for before the routers.
const WANTED: [u8; 7] = [SUBNET_MASK, CLASSLESS_ROUTES, ROUTERS, NAME_SERVERS, DOMAIN, MTU, TIME_SERVERS];

/// Some servers and relays drop a message that is shorter than BOOTP's.
const MESSAGE_MIN_BYTES: usize = 300;
const MESSAGE_MAX_BYTES: u16 = 1200;

pub struct Lease {
    /// Its MTU is 0 unless the server named one.
    pub assignment: Assignment,
    address: Ipv4Addr,
    server: Ipv4Addr,
    /// From then on any server is asked.
    rebind_at: Instant,
    expires_at: Instant,
}

struct Offer {
    address: Ipv4Addr,
    server: Ipv4Addr,
    requests: u8,
}

pub struct Dhcp {
    mac: EthernetAddress,
    transaction: u32,
    offer: Option<Offer>,
    pub lease: Option<Lease>,
    send_at: Instant,
}

pub struct Message {
    pub from: Ipv4Addr,
    /// `None` for a broadcast.
    pub to: Option<Ipv4Addr>,
    pub bytes: Vec<u8>,
}

fn addresses(bytes: &[u8]) -> impl Iterator<Item = IpAddress> {
    let all = bytes.as_chunks().0.iter().map(|&octets| Ipv4Addr::from_octets(octets).into());
    all.filter(IpAddress::is_unicast).take(SERVERS_MAX)
}

/// `None` if the option is malformed or empty.
fn classless_routes(mut rest: &[u8]) -> Option<Vec<Route>> {
    let mut routes = Vec::new();
    while let Some((&prefix, after)) = rest.split_first() {
        let (significant, after) = after.split_at_checked(usize::from(prefix).div_ceil(8)).filter(|_| prefix <= 32)?;
        let network = Ipv4Addr::from_octets(core::array::from_fn(|at| significant.get(at).copied().unwrap_or(0)));
        let (router, after) = after.split_at_checked(4)?;
        routes.push(Route { network: IpCidr::new(network.into(), prefix), router: addresses(router).next() });
        rest = after;
    }
    routes.truncate(ROUTES_MAX);
    Some(routes).filter(|routes| !routes.is_empty())
}

/// `None` if the server has leased an address that no host can have.
fn assignment_of(packet: &DhcpPacket<&[u8]>, reply: &DhcpRepr<'_>) -> Option<Assignment> {
    // A long option comes in parts (RFC 3396).
    let option =
        |kind| packet.options().filter(|it| it.kind == kind).flat_map(|it| it.data).copied().collect::<Vec<_>>();
    let prefix = IpAddress::from(reply.subnet_mask?).prefix_len()?;
    let cidr = Some(IpCidr::new(reply.your_ip.into(), prefix)).filter(|cidr| is_host_in(*cidr, cidr.address()))?;
    let mtu = option(MTU).first_chunk().map_or(0, |&bytes| usize::from(u16::from_be_bytes(bytes)));
    let domain = String::from_utf8(option(DOMAIN)).ok();
    let mut assignment = Assignment {
        mtu: if mtu >= MTU_MIN_BYTES { mtu } else { 0 },
        name_servers: addresses(&option(NAME_SERVERS)).collect(),
        domain: domain.and_then(|text| Some(text.split([' ', '\0']).next().filter(|it| !it.is_empty())?.into())),
        time_servers: addresses(&option(TIME_SERVERS)).collect(),
        ..Assignment::default()
    };
    // The routes replace the routers.
    let routes = classless_routes(&option(CLASSLESS_ROUTES));
    assignment.add(cidr, addresses(&option(ROUTERS)).filter(|_| routes.is_none()));
    assignment.routes.extend(routes.into_iter().flatten());
    Some(assignment)
}

impl Dhcp {
    pub fn new(mac: EthernetAddress) -> Self {
        Self { mac, transaction: runtime().random_u64() as u32, offer: None, lease: None, send_at: Instant::ZERO }
    }

    pub fn next_poll(&self) -> Instant {
        self.send_at.min(self.lease.as_ref().map_or(NEVER, |lease| lease.expires_at))
    }

    pub fn poll(&mut self, now: Instant) -> Option<Message> {
        let has_expired = self.lease.take_if(|lease| now >= lease.expires_at).is_some();
        if now < self.send_at && !has_expired {
            return None;
        }
        self.offer.take_if(|offer| offer.requests == DHCP_REQUESTS_MAX);
        let mut pause = Duration::from_millis(DHCP_RETRY_MS);
        if let Some(offer) = &mut self.offer {
            offer.requests += 1;
        } else if let Some(lease) = &self.lease {
            pause = ((lease.expires_at - now) / 8).clamp(pause, Duration::from_millis(DHCP_RENEW_RETRY_MAX_MS));
        }
        self.send_at = now + pause;
        let (lease, offer) = (self.lease.as_ref(), self.offer.as_ref());
        let (from, none) = (lease.map_or(Ipv4Addr::UNSPECIFIED, |lease| lease.address), Ipv4Addr::UNSPECIFIED);
        let request = DhcpRepr {
            message_type: if lease.is_some() || offer.is_some() {
                DhcpMessageType::Request
            } else {
                DhcpMessageType::Discover
            },
            transaction_id: self.transaction,
            secs: 0,
            client_hardware_address: self.mac,
            client_ip: from,
            your_ip: none,
            server_ip: none,
            router: None,
            subnet_mask: None,
            relay_agent_ip: none,
            broadcast: false,
            requested_ip: offer.map(|offer| offer.address),
            client_identifier: Some(self.mac),
            server_identifier: offer.map(|offer| offer.server),
            parameter_request_list: Some(&WANTED),
            dns_servers: None,
            max_size: Some(MESSAGE_MAX_BYTES),
            lease_duration: None,
            renew_duration: None,
            rebind_duration: None,
            additional_options: &[],
        };
        let mut bytes = vec![0; request.buffer_len().max(MESSAGE_MIN_BYTES)];
        request.emit(&mut DhcpPacket::new_unchecked(&mut bytes[..])).expect("there is room for the options");
        Some(Message { from, to: lease.filter(|lease| now < lease.rebind_at).map(|lease| lease.server), bytes })
    }

    /// Says whether the message was for this client.
    pub fn take(&mut self, bytes: &[u8], now: Instant) -> Option<()> {
        let packet = DhcpPacket::new_checked(bytes).ok()?;
        let reply = DhcpRepr::parse(&packet).ok()?;
        let is_ours = reply.transaction_id == self.transaction && reply.client_hardware_address == self.mac;
        let (address, server) = (reply.your_ip, reply.server_identifier.filter(|_| is_ours)?);
        let is_asked = self.lease.is_some() || self.offer.as_ref().is_some_and(|offer| offer.server == server);
        match reply.message_type {
            DhcpMessageType::Offer if self.offer.is_none() && self.lease.is_none() => {
                (self.offer, self.send_at) = (Some(Offer { address, server, requests: 0 }), now);
                return Some(());
            }
            DhcpMessageType::Ack if is_asked => {
                let seconds = reply.lease_duration.unwrap_or(120);
                let after = |given: Option<u32>, eighths: u64| {
                    let given = given.filter(|&given| given < seconds).map(|given| 1000 * u64::from(given));
                    now + Duration::from_millis(given.unwrap_or(125 * eighths * u64::from(seconds)).max(DHCP_RETRY_MS))
                };
                let (assignment, rebind_at) = (assignment_of(&packet, &reply)?, after(reply.rebind_duration, 7));
                self.lease = Some(Lease { assignment, address, server, rebind_at, expires_at: after(None, 8) });
                self.send_at = after(reply.renew_duration, 4);
            }
            DhcpMessageType::Nak if is_asked => {
                (self.lease, self.send_at) = (None, now + Duration::from_millis(DHCP_RETRY_MS));
            }
            _ => return None,
        }
        (self.offer, self.transaction) = (None, runtime().random_u64() as u32);
        Some(())
    }
}
