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

impl Tuple {
    /// The secret keeps a peer from choosing ports that collide.
    #[inline]
    pub fn hash(self, secret: u64) -> u64 {
        let bits = u64::from(self.peer.to_bits()) << 32 | u64::from(self.peer_port) << 16 | u64::from(self.port);
        let product = u128::from(bits ^ secret) * u128::from(secret.rotate_left(32) ^ 0x9e37_79b9_7f4a_7c15);
        (product >> 64) as u64 ^ product as u64
    }
}

pub const ARP_FRAME_BYTES: usize = 42;

#[derive(Clone, Copy)]
pub enum Kind {
    /// A TCP segment for this host, with a good checksum.
    Segment {
        tuple: Tuple,
        payload_bytes: usize,
    },
    /// The same, but a SYN that asks for a new connection.
    Opening {
        tuple: Tuple,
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
            let tuple = Tuple { peer, peer_port: tcp.src_port(), port: tcp.dst_port() };
            if tcp.syn() && !tcp.ack() && !tcp.rst() {
                Kind::Opening { tuple }
            } else {
                Kind::Segment { tuple, payload_bytes: tcp.payload().len() }
            }
        })
    };
    inspect().unwrap_or(Kind::Unwanted)
}

/// An ARP frame, turned into a reply if it is a request. `None` if it is too short for Ethernet and IPv4.
pub fn as_arp_reply(frame: &[u8]) -> Option<[u8; ARP_FRAME_BYTES]> {
    let mut ethernet = EthernetFrame::new_unchecked(*frame.first_chunk()?);
    let mut arp = ArpPacket::new_unchecked(ethernet.payload_mut());
    if arp.operation() == ArpOperation::Request {
        arp.set_operation(ArpOperation::Reply);
    }
    Some(ethernet.into_inner())
}

/// The ARP reply that the sender of an IPv4 frame would give.
pub fn introduction(frame: &[u8]) -> [u8; ARP_FRAME_BYTES] {
    let ethernet = EthernetFrame::new_unchecked(frame);
    let ip = Ipv4Packet::new_unchecked(ethernet.payload());
    let mut bytes = [0; ARP_FRAME_BYTES];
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
