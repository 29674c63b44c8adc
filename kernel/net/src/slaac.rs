//! What IPv6 routers advertise (RFC 4861, 6.3.4), and the addresses that follow from it (RFC 4862, 5.5.3).

use crate::assignment::{Assignment, Route};
use crate::limits::{ADVERTISED_MAX_FACTS, IPV6_MTU_MIN_BYTES, NEVER, SERVERS_MAX, SOLICIT_FIRST_MS, SOLICIT_MAX_MS};
use alloc::vec::Vec;
use core::net::Ipv6Addr;
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{EthernetAddress, IpCidr};

const PREFIX_OPTION: u8 = 3;
const MTU_OPTION: u8 = 5;
const NAME_SERVERS_OPTION: u8 = 25;
const ON_LINK: u8 = 0x80;
const AUTONOMOUS: u8 = 0x40;
/// No advertisement cuts an address's life shorter than this, since anyone on the link can send one.
const PROTECTED_SECONDS: u32 = 2 * 3600;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fact {
    Router(Ipv6Addr),
    OnLink(Ipv6Addr, u8),
    Address(Ipv6Addr),
    /// New connections should use the address.
    Preferred(Ipv6Addr),
    NameServer(Ipv6Addr),
}

pub struct Slaac {
    mac: EthernetAddress,
    /// Each with the end of its life.
    facts: Vec<(Fact, Instant)>,
    pub mtu: Option<usize>,
    solicit_at: Instant,
    solicit_pause_ms: u64,
}

/// The host's address in a network of 64 bits, which is the same at each boot (RFC 4291, appendix A).
pub fn address_in(network: Ipv6Addr, EthernetAddress([a, b, c, d, e, f]): EthernetAddress) -> Ipv6Addr {
    let own = u64::from_be_bytes([a ^ 2, b, c, 0xff, 0xfe, d, e, f]);
    Ipv6Addr::from_bits(network.to_bits() >> 64 << 64 | u128::from(own))
}

/// The type and the data of each of neighbour discovery's options.
pub fn options(mut rest: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    core::iter::from_fn(move || {
        let &[kind, units @ 1..=255] = rest.first_chunk()? else { return None };
        let option = rest.split_off(..8 * usize::from(units))?;
        Some((kind, &option[2..]))
    })
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(core::array::from_fn(|byte| bytes[at + byte]))
}

impl Slaac {
    pub fn new(mac: EthernetAddress) -> Self {
        Self { mac, facts: Vec::new(), mtu: None, solicit_at: Instant::ZERO, solicit_pause_ms: SOLICIT_FIRST_MS }
    }

    fn note(&mut self, fact: Fact, seconds: u32, now: Instant) {
        let end = if seconds == u32::MAX { NEVER } else { now + Duration::from_secs(seconds.into()) };
        let has_room = self.facts.len() < ADVERTISED_MAX_FACTS;
        match self.facts.iter_mut().find(|known| known.0 == fact) {
            Some((Fact::Address(_), known)) if seconds <= PROTECTED_SECONDS && end < *known => {
                *known = (*known).min(now + Duration::from_secs(PROTECTED_SECONDS.into()));
            }
            Some((_, known)) => *known = end,
            None if has_room && seconds > 0 => self.facts.push((fact, end)),
            None => {}
        }
    }

    /// Takes a router's advertisement, from its type on.
    pub fn take(&mut self, router: Ipv6Addr, message: &[u8], now: Instant) {
        let Some((header, rest)) = message.split_first_chunk::<16>() else { return };
        self.note(Fact::Router(router), word(header, 4) & 0xffff, now);
        self.solicit_at = NEVER;
        for (kind, data) in options(rest) {
            match (kind, data.len()) {
                (PREFIX_OPTION, 30) => self.take_prefix(data, now),
                (MTU_OPTION, 6) => self.mtu = Some(word(data, 2) as usize).filter(|&mtu| mtu >= IPV6_MTU_MIN_BYTES),
                (NAME_SERVERS_OPTION, _) => {
                    let servers = data[6..].as_chunks().0.iter().map(|&octets| Ipv6Addr::from_octets(octets));
                    servers.take(SERVERS_MAX).for_each(|it| self.note(Fact::NameServer(it), word(data, 2), now));
                }
                _ => {}
            }
        }
    }

    fn take_prefix(&mut self, data: &[u8], now: Instant) {
        let (bits, flags, valid, preferred) = (data[0], data[1], word(data, 2), word(data, 6));
        let network = Ipv6Addr::from_octets(core::array::from_fn(|byte| data[14 + byte]));
        if bits > 128 || preferred > valid || network.is_unicast_link_local() || network.is_multicast() {
            return;
        }
        if flags & ON_LINK != 0 {
            self.note(Fact::OnLink(network, bits), valid, now);
        }
        if flags & AUTONOMOUS != 0 && bits == 64 {
            self.note(Fact::Address(address_in(network, self.mac)), valid, now);
            self.note(Fact::Preferred(address_in(network, self.mac)), preferred, now);
        }
    }

    pub fn next_poll(&self) -> Instant {
        self.facts.iter().map(|fact| fact.1).fold(self.solicit_at, Instant::min)
    }

    /// Forgets what has expired, and says whether to ask for routers now. It asks ever more rarely (RFC 7559).
    pub fn poll(&mut self, now: Instant) -> bool {
        self.facts.retain(|fact| fact.1 > now);
        let is_due = now >= self.solicit_at;
        if is_due {
            self.solicit_at = now + Duration::from_millis(self.solicit_pause_ms);
            self.solicit_pause_ms = SOLICIT_MAX_MS.min(2 * self.solicit_pause_ms);
        }
        is_due
    }

    /// A static address or gateway stands in place of the advertised ones.
    pub fn add_to(&self, assignment: &mut Assignment, with_addresses: bool, with_routers: bool) {
        let is_preferred = |address| self.facts.iter().any(|fact| fact.0 == Fact::Preferred(address));
        let mut deprecated = Vec::new();
        for (fact, _) in &self.facts {
            match *fact {
                Fact::Router(router) if with_routers => assignment.routes.push(Route::by_default(router.into())),
                Fact::OnLink(network, bits) => {
                    assignment.routes.push(Route { network: IpCidr::new(network.into(), bits), router: None });
                }
                Fact::Address(own) if with_addresses && is_preferred(own) => assignment.addresses.push(own.into()),
                Fact::Address(own) if with_addresses => deprecated.push(own.into()),
                Fact::NameServer(server) => assignment.name_servers.push(server.into()),
                _ => {}
            }
        }
        assignment.addresses.append(&mut deprecated);
    }
}
