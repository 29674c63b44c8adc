//! The first look at a received frame: which connection is it for?

use crate::nic::Frame;
use core::net::Ipv4Addr;
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, EthernetAddress, EthernetFrame, EthernetProtocol, EthernetRepr, IpProtocol,
    Ipv4Packet, TcpPacket,
};

/// Names a connection. The interface has one address, so that is left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuple {
    pub peer: Ipv4Addr,
    pub peer_port: u16,
    pub port: u16,
}

pub enum Kind {
    /// A TCP segment for this host, with a good checksum.
    Segment {
        tuple: Tuple,
        opens: bool,
        payload_bytes: usize,
    },
    /// An ARP packet aimed at this host, which may name a neighbour that connections wait for.
    Neighbour,
    /// Left to smoltcp: DHCP and ping.
    Other,
    Unwanted,
}

#[inline]
pub fn classify(frame: &Frame<'_>, address: Option<Ipv4Addr>) -> Kind {
    let inspect = || {
        let ethernet = EthernetFrame::new_checked(frame.bytes).ok()?;
        match ethernet.ethertype() {
            EthernetProtocol::Ipv4 => {}
            EthernetProtocol::Arp => {
                let arp = ArpPacket::new_checked(ethernet.payload()).ok()?;
                return (arp.target_protocol_addr() == address?.octets()).then_some(Kind::Neighbour);
            }
            _ => return None,
        }
        let ip = Ipv4Packet::new_checked(ethernet.payload()).ok()?;
        if ip.more_frags() || ip.frag_offset() != 0 {
            return None;
        }
        if ip.next_header() != IpProtocol::Tcp {
            return Some(Kind::Other);
        }
        let tcp = TcpPacket::new_checked(ip.payload()).ok()?;
        let (peer, local) = (ip.src_addr(), ip.dst_addr());
        (Some(local) == address && (frame.verified || tcp.verify_checksum(&peer.into(), &local.into()))).then(|| {
            Kind::Segment {
                tuple: Tuple { peer, peer_port: tcp.src_port(), port: tcp.dst_port() },
                opens: tcp.syn() && !tcp.ack() && !tcp.rst(),
                payload_bytes: tcp.payload().len(),
            }
        })
    };
    inspect().unwrap_or(Kind::Unwanted)
}

/// The ARP reply that the sender of an IPv4 frame would give.
pub fn introduction(frame: &[u8]) -> [u8; 42] {
    let ethernet = EthernetFrame::new_unchecked(frame);
    let ip = Ipv4Packet::new_unchecked(ethernet.payload());
    let mut bytes = [0; 42];
    let mut reply = EthernetFrame::new_unchecked(&mut bytes[..]);
    let (src_addr, dst_addr): (EthernetAddress, _) = (ethernet.src_addr(), ethernet.dst_addr());
    EthernetRepr { src_addr, dst_addr, ethertype: EthernetProtocol::Arp }.emit(&mut reply);
    let arp = ArpRepr::EthernetIpv4 {
        operation: ArpOperation::Reply,
        source_hardware_addr: src_addr,
        source_protocol_addr: ip.src_addr(),
        target_hardware_addr: dst_addr,
        target_protocol_addr: ip.dst_addr(),
    };
    arp.emit(&mut ArpPacket::new_unchecked(reply.payload_mut()));
    bytes
}
