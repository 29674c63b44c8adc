//! One core's way out: it makes Ethernet frames, and queues them on its transmitter.

use crate::assignment::is_ipv4;
use crate::frame::Packet;
use crate::nic::{Offload, Offloads, Transmitter};
use alloc::boxed::Box;
use core::net::{Ipv4Addr, Ipv6Addr};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, ETHERNET_HEADER_LEN, EthernetAddress, EthernetFrame, EthernetProtocol,
    EthernetRepr, IpAddress, IpProtocol, IpRepr,
};

pub const HOP_LIMIT: u8 = 64;
/// Shows that no router has passed a packet on (RFC 4861, 3.1).
pub const NEIGHBOUR_HOP_LIMIT: u8 = 255;

// Neighbour discovery's messages and options (RFC 4861, 4).
pub const ROUTER_SOLICITATION: u8 = 133;
pub const ROUTER_ADVERTISEMENT: u8 = 134;
pub const NEIGHBOUR_SOLICITATION: u8 = 135;
pub const NEIGHBOUR_ADVERTISEMENT: u8 = 136;
pub const SOURCE_MAC_OPTION: u8 = 1;
pub const TARGET_MAC_OPTION: u8 = 2;

pub struct Link {
    pub mac: EthernetAddress,
    pub offloads: Offloads,
    pub transmitter: Box<dyn Transmitter>,
    /// Frames are queued that the device has not been told of.
    queued: bool,
}

/// The group that hears questions about an address (RFC 4291, 2.7.1).
pub fn solicited_group(address: Ipv6Addr) -> Ipv6Addr {
    Ipv6Addr::from_bits(0xff02 << 112 | 0x1_ff00_0000 | address.to_bits() & 0xff_ffff)
}

pub fn group_mac(group: Ipv6Addr) -> EthernetAddress {
    let [.., a, b, c, d] = group.octets();
    EthernetAddress([0x33, 0x33, a, b, c, d])
}

impl Link {
    pub fn new(mac: [u8; 6], offloads: Offloads, transmitter: Box<dyn Transmitter>) -> Self {
        Self { mac: EthernetAddress(mac), offloads, transmitter, queued: false }
    }

    /// The place for the next frame's payload. The transmitter must have room.
    #[inline]
    pub fn begin(&mut self, to: EthernetAddress, ethertype: EthernetProtocol, payload_bytes: usize) -> &mut [u8] {
        let frame = self.transmitter.buffer(ETHERNET_HEADER_LEN + payload_bytes);
        EthernetRepr { src_addr: self.mac, dst_addr: to, ethertype }
            .emit(&mut EthernetFrame::new_unchecked(&mut *frame));
        &mut frame[ETHERNET_HEADER_LEN..]
    }

    #[inline]
    pub fn finish(&mut self, offload: Option<Offload>) {
        self.transmitter.send(offload);
        self.queued = true;
    }

    /// Fills in the payload's checksum. Like all below, it is lost if the queue is full, as it might be on the wire.
    pub fn send(&mut self, to: EthernetAddress, packet: Packet<'_>) {
        if !self.transmitter.has_room() {
            return;
        }
        let header =
            IpRepr::new(packet.source, packet.destination, packet.protocol, packet.payload.len(), packet.hop_limit);
        let ethertype = if is_ipv4(packet.source) { EthernetProtocol::Ipv4 } else { EthernetProtocol::Ipv6 };
        let bytes = self.begin(to, ethertype, header.buffer_len());
        header.emit(&mut *bytes, &ChecksumCapabilities::default());
        let payload = &mut bytes[header.header_len()..];
        payload.copy_from_slice(packet.payload);
        let (protocol, payload, at) = match packet.protocol {
            IpProtocol::HopByHop => (IpProtocol::Icmpv6, &mut payload[8..], 2),
            IpProtocol::Tcp => (IpProtocol::Tcp, payload, 16),
            IpProtocol::Udp => (IpProtocol::Udp, payload, 6),
            icmp => (icmp, payload, 2),
        };
        payload[at..at + 2].fill(0);
        let sum = !Packet { protocol, payload, ..packet }.sum();
        // To UDP, zero means that there is none.
        let sum = if sum == 0 && protocol == IpProtocol::Udp { !0 } else { sum };
        payload[at..at + 2].copy_from_slice(&sum.to_be_bytes());
        self.finish(None);
    }

    pub fn send_datagram(&mut self, to: EthernetAddress, ends: [(IpAddress, u16); 2], data: &[u8]) {
        let [(source, source_port), (destination, port)] = ends;
        let header = [source_port, port, 8 + data.len() as u16, 0].map(u16::to_be_bytes);
        let payload = &[header.as_flattened(), data].concat();
        self.send(to, Packet { source, destination, protocol: IpProtocol::Udp, hop_limit: HOP_LIMIT, payload });
    }

    /// A reply if the target's hardware address is given, and else a request to all.
    pub fn send_arp(&mut self, own: Ipv4Addr, target: Ipv4Addr, target_mac: Option<EthernetAddress>) {
        let arp = ArpRepr::EthernetIpv4 {
            operation: target_mac.map_or(ArpOperation::Request, |_| ArpOperation::Reply),
            source_hardware_addr: self.mac,
            source_protocol_addr: own,
            target_hardware_addr: target_mac.unwrap_or_default(),
            target_protocol_addr: target,
        };
        if self.transmitter.has_room() {
            let to = target_mac.unwrap_or(EthernetAddress::BROADCAST);
            arp.emit(&mut ArpPacket::new_unchecked(self.begin(to, EthernetProtocol::Arp, arp.buffer_len())));
            self.finish(None);
        }
    }

    /// A message of neighbour discovery. It ends with this host's hardware address, unless it has no source.
    pub fn send_discovery(&mut self, to: EthernetAddress, [source, destination]: [Ipv6Addr; 2], message: &[&[u8]]) {
        let mut payload = message.concat();
        if !source.is_unspecified() {
            let option = if payload[0] == NEIGHBOUR_ADVERTISEMENT { TARGET_MAC_OPTION } else { SOURCE_MAC_OPTION };
            payload.extend([option, 1].into_iter().chain(self.mac.0));
        }
        let (source, destination, protocol) = (source.into(), destination.into(), IpProtocol::Icmpv6);
        self.send(to, Packet { source, destination, protocol, hop_limit: NEIGHBOUR_HOP_LIMIT, payload: &payload });
    }

    /// Asks who has `target`.
    pub fn ask(&mut self, own: IpAddress, target: IpAddress) {
        match (own, target) {
            (IpAddress::Ipv4(own), IpAddress::Ipv4(target)) => self.send_arp(own, target, None),
            (IpAddress::Ipv6(own), IpAddress::Ipv6(target)) => {
                let (group, header) = (solicited_group(target), [NEIGHBOUR_SOLICITATION, 0, 0, 0, 0, 0, 0, 0]);
                self.send_discovery(group_mac(group), [own, group], &[&header, &target.octets()]);
            }
            _ => unreachable!("a route keeps to one version of IP"),
        }
    }

    #[inline]
    pub fn has_queued(&self) -> bool {
        self.queued
    }

    /// Tells the device of queued frames, and gives whether there were some and it took them all.
    #[inline]
    pub fn flush(&mut self) -> bool {
        let left = self.queued && self.transmitter.flush();
        self.queued &= !left;
        left
    }
}
