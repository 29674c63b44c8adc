//! Core 0's part in all that is not TCP: it finds the interface's addresses, makes them known, and answers for them.
//!
//! An address is used as soon as it is assigned. One of IPv6 is given up if another host then claims it (RFC 4429).

use crate::assignment::{Assignment, is_link_local};
use crate::dhcp::{Dhcp, Message};
use crate::frame::{self, Packet};
use crate::host::Host;
use crate::limits::{ANNOUNCE_AGAIN_MS, IPV6_MTU_MIN_BYTES, MTU_DEFAULT_BYTES, NEVER, SERVERS_MAX};
use crate::link::{self, Link, NEIGHBOUR_ADVERTISEMENT, NEIGHBOUR_SOLICITATION, group_mac, solicited_group};
use crate::nic::Mtu;
use crate::path::Hop;
use crate::settings::{Addressing, Settings};
use crate::slaac::{self, Slaac};
use alloc::vec::Vec;
use core::net::{Ipv4Addr, Ipv6Addr};
use pavo_api::log;
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, DHCP_CLIENT_PORT, DHCP_SERVER_PORT, ETHERNET_HEADER_LEN, EthernetAddress,
    IPV4_HEADER_LEN, IPV6_HEADER_LEN, IPV6_LINK_LOCAL_ALL_MLDV2_ROUTERS, IPV6_LINK_LOCAL_ALL_NODES,
    IPV6_LINK_LOCAL_ALL_ROUTERS, IpAddress, IpCidr, IpProtocol, UdpPacket,
};

const ECHO_REPLY: u8 = 0;
const ECHO_REQUEST: u8 = 8;
const ECHO_REQUEST_6: u8 = 128;
const ECHO_REPLY_6: u8 = 129;
const LISTENER_QUERY: u8 = 130;
const LISTENER_REPORT: u8 = 143;
const SOLICITED: u8 = 0x40;
const OVERRIDE: u8 = 0x20;

pub struct Control {
    settings: Settings,
    card_mtu: Mtu,
    link_local: Ipv6Addr,
    dhcp: Option<Dhcp>,
    slaac: Option<Slaac>,
    /// The addresses that have been announced once, and when they are again.
    fresh: Vec<(IpAddress, Instant)>,
    /// Those that another host has claimed.
    taken: Vec<IpAddress>,
    announced: Vec<IpAddress>,
    pub next_poll: Instant,
}

impl Control {
    pub fn new(settings: Settings, mac: EthernetAddress, card_mtu: Mtu) -> Self {
        Self {
            card_mtu,
            link_local: slaac::address_in(Ipv6Addr::from_bits(0xfe80 << 112), mac),
            dhcp: settings.uses_dhcp().then(|| Dhcp::new(mac)),
            slaac: (settings.ip6 != Addressing::Off).then(|| Slaac::new(mac)),
            settings,
            fresh: Vec::new(),
            taken: Vec::new(),
            announced: Vec::new(),
            next_poll: Instant::ZERO,
        }
    }

    /// The user's word comes before DHCP's and the routers', and theirs before the card's.
    pub fn assignment(&self) -> Assignment {
        let Settings { ip4, ip6, mtu, name_servers } = &self.settings;
        let lease = self.dhcp.as_ref().and_then(|dhcp| dhcp.lease.as_ref());
        let mut all = lease.map(|lease| lease.assignment.clone()).unwrap_or_default();
        let stated = mtu.or(Some(all.mtu).filter(|&mtu| mtu > 0)).or(self.card_mtu.advised);
        all.mtu = stated.unwrap_or(MTU_DEFAULT_BYTES).min(self.card_mtu.most);
        for addressing in [ip4, ip6] {
            if let Addressing::Static(cidr, gateway) = *addressing {
                all.add(cidr, gateway);
            }
        }
        if let Some(slaac) = &self.slaac {
            all.ipv6_mtu = slaac.mtu.unwrap_or(all.mtu).min(all.mtu).max(IPV6_MTU_MIN_BYTES);
            slaac.add_to(&mut all, *ip6 == Addressing::Automatic, !matches!(ip6, Addressing::Static(_, Some(_))));
            all.add(IpCidr::new(self.link_local.into(), 64), None);
        }
        all.addresses.retain(|address| !self.taken.contains(address));
        all.name_servers = name_servers.clone().unwrap_or(all.name_servers);
        all.name_servers.truncate(SERVERS_MAX);
        all
    }

    #[inline(never)]
    pub fn poll(&mut self, host: &mut Host) {
        let now = host.now;
        let message = self.dhcp.as_mut().and_then(|dhcp| dhcp.poll(now));
        let must_solicit = self.slaac.as_mut().is_some_and(|slaac| slaac.poll(now));
        host.assign(self.assignment());
        self.announce(host);
        if let Some(Message { from, to, bytes }) = message {
            // A server whose hardware address is not known yet hears a broadcast too.
            let mac = to.and_then(|server| host.find_hop(from.into(), server.into(), Hop::UNKNOWN).mac);
            let to = mac.and(to).unwrap_or(Ipv4Addr::BROADCAST);
            let ends = [(from.into(), DHCP_CLIENT_PORT), (to.into(), DHCP_SERVER_PORT)];
            host.link.send_datagram(mac.unwrap_or(EthernetAddress::BROADCAST), ends, &bytes);
        }
        if must_solicit {
            let (routers, message) = (IPV6_LINK_LOCAL_ALL_ROUTERS, [link::ROUTER_SOLICITATION, 0, 0, 0, 0, 0, 0, 0]);
            host.link.send_discovery(group_mac(routers), [self.link_local, routers], &[&message]);
        }
        let timers = [self.dhcp.as_ref().map(Dhcp::next_poll), self.slaac.as_ref().map(Slaac::next_poll)];
        self.next_poll = timers.into_iter().flatten().chain(self.fresh.iter().map(|it| it.1)).fold(NEVER, Instant::min);
    }

    /// So that neighbours and switches forget whoever had an address before (RFC 5227, 2.3; RFC 4861, 7.2.6).
    fn announce(&mut self, host: &mut Host) {
        let Host { link, assignment, now, .. } = host;
        self.fresh.retain(|&(address, _)| assignment.has(address));
        for (address, _) in self.fresh.extract_if(.., |fresh| fresh.1 <= *now) {
            match address {
                IpAddress::Ipv4(_) => link.ask(address, address),
                IpAddress::Ipv6(own) => advertise(link, own, None),
            }
        }
        for &address in assignment.addresses.iter().filter(|address| !self.announced.contains(address)) {
            match address {
                IpAddress::Ipv4(_) => link.ask(address, address),
                IpAddress::Ipv6(_) => {
                    self.report_groups(link, &[address]);
                    link.ask(Ipv6Addr::UNSPECIFIED.into(), address);
                }
            }
            self.fresh.push((address, *now + Duration::from_millis(ANNOUNCE_AGAIN_MS)));
        }
        self.announced.clone_from(&assignment.addresses);
    }

    /// A switch that snoops passes on questions about an address only after this (RFC 3810, 5.2).
    fn report_groups(&self, link: &mut Link, addresses: &[IpAddress]) {
        const ROUTER_ALERT: [u8; 8] = [58, 0, 5, 2, 0, 0, 1, 0];
        const CHANGE_TO_EXCLUDE_NONE: [u8; 4] = [4, 0, 0, 0];
        for address in addresses {
            let &IpAddress::Ipv6(address) = address else { continue };
            let (header, routers) = ([LISTENER_REPORT, 0, 0, 0, 0, 0, 0, 1], IPV6_LINK_LOCAL_ALL_MLDV2_ROUTERS);
            let payload =
                &[&ROUTER_ALERT[..], &header, &CHANGE_TO_EXCLUDE_NONE, &solicited_group(address).octets()].concat();
            let (source, destination) = (self.link_local.into(), routers.into());
            link.send(
                group_mac(routers),
                Packet { source, destination, protocol: IpProtocol::HopByHop, hop_limit: 1, payload },
            );
        }
    }

    #[inline(never)]
    pub fn take(&mut self, host: &mut Host, frame: &[u8]) {
        let Some(packet) = Packet::of(frame) else { return take_arp(host, frame) };
        let sender = frame::sender(frame);
        match (packet.protocol, packet.payload) {
            (IpProtocol::Udp, _) => self.take_datagram(host, &packet),
            (IpProtocol::Icmp, [ECHO_REQUEST, 0, _, _, _, _, _, _, ..]) => echo(host, sender, &packet, ECHO_REPLY),
            (IpProtocol::Icmpv6, [ECHO_REQUEST_6, 0, _, _, _, _, _, _, ..]) => {
                echo(host, sender, &packet, ECHO_REPLY_6)
            }
            (IpProtocol::Icmpv6, [LISTENER_QUERY, ..]) => {
                self.report_groups(&mut host.link, &host.assignment.addresses)
            }
            (IpProtocol::Icmpv6, [_, 0, ..]) if packet.hop_limit == link::NEIGHBOUR_HOP_LIMIT => {
                self.take_discovery(host, sender, &packet);
            }
            _ => {}
        }
    }

    fn take_datagram(&mut self, host: &mut Host, packet: &Packet<'_>) {
        let udp = UdpPacket::new_unchecked(packet.payload);
        if (udp.src_port(), udp.dst_port()) == (DHCP_SERVER_PORT, DHCP_CLIENT_PORT) {
            if self.dhcp.as_mut().and_then(|dhcp| dhcp.take(udp.payload(), host.now)).is_some() {
                self.next_poll = host.now;
            }
        } else if host.assignment.has(packet.destination) {
            host.shared.exchanges.lock().deliver((packet.source, udp.src_port()), udp.dst_port(), udp.payload());
        }
    }

    /// RFC 4861, 7.2.
    fn take_discovery(&mut self, host: &mut Host, sender: EthernetAddress, packet: &Packet<'_>) -> Option<()> {
        let (IpAddress::Ipv6(source), slaac) = (packet.source, self.slaac.as_mut()?) else { return None };
        if packet.payload[0] == link::ROUTER_ADVERTISEMENT && is_link_local(packet.source) {
            slaac.take(source, packet.payload, host.now);
            self.next_poll = host.now;
            return Some(());
        }
        let (&[kind, _, _, _, flags, _, _, _, ref target @ ..], options) = packet.payload.split_first_chunk::<24>()?;
        let (target, is_own) =
            (Ipv6Addr::from_octets(*target), host.assignment.has(Ipv6Addr::from_octets(*target).into()));
        let named =
            slaac::options(options).find(|it| [link::SOURCE_MAC_OPTION, link::TARGET_MAC_OPTION].contains(&it.0));
        let mac = named.and_then(|(_, data)| data.first_chunk().copied()).map_or(sender, EthernetAddress);
        match kind {
            _ if !mac.is_unicast() => {}
            NEIGHBOUR_SOLICITATION if is_own && source.is_unspecified() => advertise(&mut host.link, target, None),
            NEIGHBOUR_SOLICITATION if is_own && packet.source.is_unicast() => {
                host.note_neighbour(|known, now| known.learn(packet.source, mac, now));
                advertise(&mut host.link, target, Some((source, mac)));
            }
            NEIGHBOUR_ADVERTISEMENT if is_own && self.fresh.iter().any(|fresh| fresh.0 == target.into()) => {
                log!("the host at {mac} has the address {target}, so it is not used");
                self.taken.truncate(SERVERS_MAX);
                self.taken.push(target.into());
                self.next_poll = host.now;
            }
            NEIGHBOUR_ADVERTISEMENT if flags & (SOLICITED | OVERRIDE) != 0 => {
                host.note_neighbour(|known, now| known.overhear(target.into(), mac, now));
            }
            _ => {}
        }
        Some(())
    }
}

/// Says that this host has an address, to one who asked or else to all.
fn advertise(link: &mut Link, own: Ipv6Addr, asker: Option<(Ipv6Addr, EthernetAddress)>) {
    let (to, mac) = asker.unwrap_or((IPV6_LINK_LOCAL_ALL_NODES, group_mac(IPV6_LINK_LOCAL_ALL_NODES)));
    let header = [NEIGHBOUR_ADVERTISEMENT, 0, 0, 0, asker.map_or(0, |_| SOLICITED) | OVERRIDE, 0, 0, 0];
    link.send_discovery(mac, [own, to], &[&header, &own.octets()]);
}

fn take_arp(host: &mut Host, frame: &[u8]) {
    let arp = ArpPacket::new_checked(&frame[ETHERNET_HEADER_LEN..]).and_then(|packet| ArpRepr::parse(&packet));
    let Ok(ArpRepr::EthernetIpv4 {
        operation,
        source_hardware_addr: mac,
        source_protocol_addr: source,
        target_protocol_addr: target,
        ..
    }) = arp
    else {
        return;
    };
    let is_for_us = host.assignment.has(target.into());
    if !mac.is_unicast() {
        return;
    } else if is_for_us && !source.is_unspecified() {
        host.note_neighbour(|known, now| known.learn(source.into(), mac, now));
    } else {
        host.note_neighbour(|known, now| known.overhear(source.into(), mac, now));
    }
    if is_for_us && operation == ArpOperation::Request {
        host.link.send_arp(target, source, Some(mac));
    }
}

fn echo(host: &mut Host, sender: EthernetAddress, request: &Packet<'_>, reply_type: u8) {
    let (source, destination) = (request.destination, request.source);
    let header_bytes = if reply_type == ECHO_REPLY { IPV4_HEADER_LEN } else { IPV6_HEADER_LEN };
    if host.assignment.has(source)
        && destination.is_unicast()
        && request.payload.len() + header_bytes <= host.assignment.mtu_to(source)
    {
        let payload = &[&[reply_type], &request.payload[1..]].concat();
        host.link.send(sender, Packet { source, destination, hop_limit: link::HOP_LIMIT, payload, ..*request });
    }
}
