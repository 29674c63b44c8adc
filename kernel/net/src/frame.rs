//! The first look at a received frame: which connection is it for?

use crate::assignment::Assignment;
use crate::nic::Frame;
use smoltcp::wire::{
    ETHERNET_HEADER_LEN, EthernetAddress, EthernetFrame, EthernetProtocol, IPV6_HEADER_LEN, IpAddress, IpProtocol,
    Ipv4Packet, Ipv6Packet, TcpPacket, UdpPacket, checksum,
};

const ICMP_HEADER_BYTES: usize = 8;

/// Names a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuple {
    pub peer: IpAddress,
    pub local: IpAddress,
    pub peer_port: u16,
    pub port: u16,
}

/// The secret keeps a peer from choosing addresses or ports that collide.
#[inline]
pub fn hash(address: IpAddress, ports: u32, secret: u64) -> u64 {
    let mix = |bits: u64| {
        let product = u128::from(bits ^ secret) * u128::from(secret.rotate_left(32) ^ 0x9e37_79b9_7f4a_7c15);
        (product >> 64) as u64 ^ product as u64
    };
    mix(u64::from(ports)
        ^ match address {
            IpAddress::Ipv4(address) => u64::from(address.to_bits()) << 32,
            IpAddress::Ipv6(address) => mix(mix((address.to_bits() >> 64) as u64) ^ address.to_bits() as u64),
        })
}

impl Tuple {
    #[inline]
    pub fn hash(&self, secret: u64) -> u64 {
        hash(self.peer, u32::from(self.peer_port) << 16 | u32::from(self.port), secret)
    }
}

/// What a frame says about one connection.
#[derive(Clone, Copy)]
pub enum News {
    Segment {
        has_payload: bool,
    },
    Reset {
        sequence: i32,
    },
    /// A router could not pass on the segment that starts there.
    TooBig {
        sequence: i32,
        mtu: u16,
    },
}

/// All but [`Kind::Unwanted`] have good checksums.
#[derive(Clone, Copy)]
pub enum Kind {
    Connection(Tuple, News),
    /// A SYN that asks for a new connection.
    Opening(Tuple),
    /// ARP, ICMP or UDP, which core 0 deals with.
    Control,
    Unwanted,
}

/// An IP packet of either version.
pub struct Packet<'a> {
    pub source: IpAddress,
    pub destination: IpAddress,
    pub protocol: IpProtocol,
    pub hop_limit: u8,
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    /// `None` for a fragment.
    #[inline(always)]
    pub fn of(frame: &'a [u8]) -> Option<Self> {
        let ethernet = EthernetFrame::new_checked(frame).ok()?;
        match ethernet.ethertype() {
            EthernetProtocol::Ipv4 => {
                let ip = Ipv4Packet::new_checked(ethernet.payload()).ok()?;
                let (source, destination) = (ip.src_addr().into(), ip.dst_addr().into());
                let (protocol, hop_limit, payload) = (ip.next_header(), ip.hop_limit(), ip.payload());
                (!ip.more_frags() && ip.frag_offset() == 0).then_some(Self {
                    source,
                    destination,
                    protocol,
                    hop_limit,
                    payload,
                })
            }
            EthernetProtocol::Ipv6 => {
                let ip = Ipv6Packet::new_checked(ethernet.payload()).ok()?;
                let (protocol, payload) = match (ip.next_header(), ip.payload()) {
                    // A query for multicast listeners has such options.
                    (IpProtocol::HopByHop, options @ &[next, len, ..]) if next == IpProtocol::Icmpv6.into() => {
                        (IpProtocol::Icmpv6, options.get(8 + 8 * usize::from(len)..)?)
                    }
                    plain => plain,
                };
                let (source, destination) = (ip.src_addr().into(), ip.dst_addr().into());
                Some(Self { source, destination, protocol, hop_limit: ip.hop_limit(), payload })
            }
            _ => None,
        }
    }

    /// What the payload's checksum field must add up to all ones with.
    pub fn sum(&self) -> u16 {
        let header = match self.protocol {
            IpProtocol::Icmp => 0,
            protocol => checksum::pseudo_header(&self.source, &self.destination, protocol, self.payload.len() as u32),
        };
        checksum::combine(&[header, checksum::data(self.payload)])
    }

    /// For ICMP's "fragmentation needed" (RFC 1191) and "packet too big" (RFC 8201), which quote what was sent.
    fn too_big(&self) -> Option<Kind> {
        let (&[kind, code, _, _, high @ .., mtu_high, mtu_low], quoted) =
            self.payload.split_first_chunk::<ICMP_HEADER_BYTES>()?;
        let (local, peer, protocol, header_bytes): (IpAddress, IpAddress, _, _) = match (self.protocol, kind, code) {
            (IpProtocol::Icmp, 3, 4) if quoted.len() >= 20 => {
                let ip = Ipv4Packet::new_unchecked(quoted);
                (ip.src_addr().into(), ip.dst_addr().into(), ip.next_header(), ip.header_len().into())
            }
            (IpProtocol::Icmpv6, 2, _) if quoted.len() >= IPV6_HEADER_LEN && high == [0, 0] => {
                let ip = Ipv6Packet::new_unchecked(quoted);
                (ip.src_addr().into(), ip.dst_addr().into(), ip.next_header(), IPV6_HEADER_LEN)
            }
            _ => return None,
        };
        let tcp = TcpPacket::new_unchecked(quoted.get(header_bytes..)?.first_chunk::<8>()?);
        let tuple = Tuple { peer, local, peer_port: tcp.dst_port(), port: tcp.src_port() };
        let news = News::TooBig { sequence: tcp.seq_number().0, mtu: u16::from_be_bytes([mtu_high, mtu_low]) };
        (protocol == IpProtocol::Tcp).then_some(Kind::Connection(tuple, news))
    }
}

pub fn sender(frame: &[u8]) -> EthernetAddress {
    EthernetFrame::new_unchecked(frame).src_addr()
}

#[inline]
pub fn classify(frame: &Frame<'_>, mac: EthernetAddress, assignment: &Assignment) -> Kind {
    let inspect = || {
        let ethernet = EthernetFrame::new_checked(frame.bytes).ok()?;
        let is_direct = ethernet.dst_addr() == mac;
        if !ethernet.src_addr().is_unicast() || !is_direct && ethernet.dst_addr().is_unicast() {
            return None;
        }
        let packet = Packet::of(frame.bytes).filter(|packet| packet.protocol == IpProtocol::Tcp);
        let Some(packet) = packet else { return classify_control(frame, ethernet.src_addr() == mac) };
        let tcp = TcpPacket::new_checked(packet.payload).ok()?;
        (is_direct && assignment.has(packet.destination) && (frame.verified || packet.sum() == !0)).then(|| {
            let (peer, local) = (packet.source, packet.destination);
            let tuple = Tuple { peer, local, peer_port: tcp.src_port(), port: tcp.dst_port() };
            if tcp.rst() {
                Kind::Connection(tuple, News::Reset { sequence: tcp.seq_number().0 })
            } else if tcp.syn() && !tcp.ack() {
                Kind::Opening(tuple)
            } else {
                Kind::Connection(tuple, News::Segment { has_payload: !tcp.payload().is_empty() })
            }
        })
    };
    inspect().unwrap_or(Kind::Unwanted)
}

/// `is_own` says that a switch has sent one of this host's frames back.
#[inline(never)]
fn classify_control(frame: &Frame<'_>, is_own: bool) -> Option<Kind> {
    match EthernetFrame::new_unchecked(frame.bytes).ethertype() {
        _ if is_own => return None,
        EthernetProtocol::Arp => return Some(Kind::Control),
        _ => {}
    }
    let packet = Packet::of(frame.bytes)?;
    let is_ipv4 = crate::assignment::is_ipv4(packet.source);
    if is_ipv4 && !Ipv4Packet::new_unchecked(&frame.bytes[ETHERNET_HEADER_LEN..]).verify_checksum() {
        return None;
    }
    match (packet.protocol, is_ipv4) {
        (IpProtocol::Udp, _) => {
            let is_unsummed = UdpPacket::new_checked(packet.payload).ok()?.checksum() == 0 && is_ipv4;
            (frame.verified || is_unsummed || packet.sum() == !0).then_some(Kind::Control)
        }
        (IpProtocol::Icmp, true) | (IpProtocol::Icmpv6, false) => {
            (packet.sum() == !0).then(|| packet.too_big().unwrap_or(Kind::Control))
        }
        _ => None,
    }
}
