//! The way to one peer, and smoltcp's view of it: an IP interface that has no link layer and only that peer.
//!
//! smoltcp takes a segment's size and a first sequence number from its interface. With one for each connection, each has
//! its own MTU, and a first sequence number that tells nothing of any other's (RFC 6528).

use crate::limits::LARGE_FRAME_MAX_BYTES;
use crate::link::Link;
use crate::nic::{Offload, Offloads};
use alloc::vec;
use core::num::NonZeroUsize;
use pavo_api::runtime;
use smoltcp::iface::{Config, Interface, PollResult, SocketSet};
use smoltcp::phy::{self, Checksum, DeviceCapabilities, Medium, PacketMeta};
use smoltcp::time::Instant;
use smoltcp::wire::{
    ETHERNET_HEADER_LEN, EthernetAddress, EthernetProtocol, HardwareAddress, IPV4_HEADER_LEN, IPV6_HEADER_LEN,
    IpProtocol, Ipv4Packet, Ipv6Packet, TcpPacket, checksum,
};

/// The neighbour that takes a peer's packets.
#[derive(Clone, Copy)]
pub struct Hop {
    pub mac: Option<EthernetAddress>,
    /// It is looked up again from this time on, or when the network's edition has changed.
    pub good_until: Instant,
    pub edition: u64,
}

impl Hop {
    pub const UNKNOWN: Self = Self { mac: None, good_until: Instant::ZERO, edition: 0 };
}

/// A connection's next sequence numbers, which smoltcp does not show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Sequences {
    pub sending: i32,
    pub receiving: i32,
}

pub struct Path {
    pub interface: Interface,
    pub hop: Hop,
    pub mtu: usize,
    /// `None` until a SYN has been sent.
    pub next: Option<Sequences>,
    is_ipv4: bool,
}

/// The transmit queue filled before a socket had sent all that it could.
pub struct Congested;

impl Path {
    pub fn new(link: &mut Link, is_ipv4: bool, mtu: usize, now: Instant) -> Self {
        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = runtime().random_u64();
        let output = Output { link, to: None, next: &mut None, is_ipv4, is_last: false };
        let mut interface = Interface::new(config, &mut Port { packet: None, mtu, output }, now);
        // A frame's address has been checked before it comes here.
        interface.set_any_ip(true);
        Self { interface, hop: Hop::UNKNOWN, mtu, next: None, is_ipv4 }
    }

    /// What is sent from now on, or sent again, fits in `mtu`.
    pub fn narrow(&mut self, link: &mut Link, mtu: usize, now: Instant) {
        if mtu < self.mtu {
            (self.interface, self.mtu) = (Self::new(link, self.is_ipv4, mtu, now).interface, mtu);
        }
    }

    /// Hands a frame's segment to `sockets`. Its checksum must have been verified already.
    #[inline]
    pub fn deliver(&mut self, link: &mut Link, now: Instant, frame: &[u8], sockets: &mut SocketSet<'_>) {
        let to = self.hop.mac.or_else(|| Some(crate::frame::sender(frame)));
        let output = Output { link, to, next: &mut self.next, is_ipv4: self.is_ipv4, is_last: false };
        let port = &mut Port { packet: Some(&frame[ETHERNET_HEADER_LEN..]), mtu: self.mtu, output };
        self.interface.poll_ingress_single(now, port, sockets);
    }

    /// Runs the timers of `sockets`, and queues all that they have to send if the hop is known.
    #[inline]
    pub fn transmit(&mut self, link: &mut Link, now: Instant, sockets: &mut SocketSet<'_>) -> Result<(), Congested> {
        let output = Output { link, to: self.hop.mac, next: &mut self.next, is_ipv4: self.is_ipv4, is_last: false };
        let port = &mut Port { packet: None, mtu: self.mtu, output };
        // Room is checked first because smoltcp forgets a fast retransmission that it could not send.
        while port.output.link.transmitter.has_room() {
            if self.interface.poll_egress(now, port, sockets) == PollResult::None || port.output.is_last {
                return Ok(());
            }
        }
        Err(Congested)
    }
}

struct Output<'a> {
    link: &'a mut Link,
    to: Option<EthernetAddress>,
    next: &'a mut Option<Sequences>,
    is_ipv4: bool,
    /// The last frame ended with its socket's last byte, or had none. A peer can bring smoltcp to send such empty ones
    /// without end.
    is_last: bool,
}

struct Port<'a> {
    packet: Option<&'a [u8]>,
    mtu: usize,
    output: Output<'a>,
}

struct Incoming<'a>(&'a [u8]);

struct Outgoing<'a, 'b> {
    output: &'a mut Output<'b>,
    /// Whether the transmitter is known to have room.
    checked: bool,
    segment_bytes: u16,
}

impl<'b> phy::Device for Port<'b> {
    type RxToken<'a>
        = Incoming<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Outgoing<'a, 'b>
    where
        Self: 'a;

    #[inline]
    fn receive(&mut self, _: Instant) -> Option<(Incoming<'_>, Outgoing<'_, 'b>)> {
        Some((Incoming(self.packet.take()?), Outgoing { output: &mut self.output, checked: false, segment_bytes: 0 }))
    }

    #[inline]
    fn transmit(&mut self, _: Instant) -> Option<Outgoing<'_, 'b>> {
        self.output.to.map(|_| Outgoing { output: &mut self.output, checked: true, segment_bytes: 0 })
    }

    #[inline]
    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        (capabilities.medium, capabilities.max_transmission_unit) = (Medium::Ip, self.mtu);
        // Whether a TCP checksum is needed differs from frame to frame, which smoltcp cannot express.
        capabilities.checksum.tcp = Checksum::None;
        // smoltcp drops an IPv6 packet that is longer than the MTU, even one that the device would cut.
        if self.output.link.offloads == Offloads::Segmentation {
            capabilities.segmentation.tcpv4 = NonZeroUsize::new(LARGE_FRAME_MAX_BYTES - ETHERNET_HEADER_LEN);
        }
        capabilities
    }
}

impl phy::RxToken for Incoming<'_> {
    #[inline]
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, parse: F) -> R {
        parse(self.0)
    }
}

impl phy::TxToken for Outgoing<'_, '_> {
    #[inline]
    fn set_meta(&mut self, meta: PacketMeta) {
        self.segment_bytes = meta.segmentation_offload_size.map_or(0, u16::from);
    }

    #[inline]
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, bytes: usize, build: F) -> R {
        let Output { link, to, next, is_ipv4, is_last } = self.output;
        let (ethertype, ip_bytes) = if *is_ipv4 {
            (EthernetProtocol::Ipv4, IPV4_HEADER_LEN)
        } else {
            (EthernetProtocol::Ipv6, IPV6_HEADER_LEN)
        };
        let (is_offloaded, mut lost) = (link.offloads != Offloads::None, vec![]);
        let to = to.filter(|_| self.checked || link.transmitter.has_room());
        let packet = match to {
            Some(to) => link.begin(to, ethertype, bytes),
            // An answer that finds the queue full is lost, as it might be on the wire.
            None => {
                lost.resize(bytes, 0);
                &mut lost[..]
            }
        };
        let result = build(packet);
        let len = (bytes - ip_bytes) as u32;
        let header_sum = if *is_ipv4 {
            let ip = Ipv4Packet::new_unchecked(&*packet);
            checksum::pseudo_header_v4(&ip.src_addr(), &ip.dst_addr(), IpProtocol::Tcp, len)
        } else {
            let ip = Ipv6Packet::new_unchecked(&*packet);
            checksum::pseudo_header_v6(&ip.src_addr(), &ip.dst_addr(), IpProtocol::Tcp, len)
        };
        let mut tcp = TcpPacket::new_unchecked(&mut packet[ip_bytes..]);
        tcp.set_checksum(header_sum);
        if !is_offloaded {
            tcp.set_checksum(!checksum::data(tcp.as_ref()));
        }
        *is_last = tcp.psh() || len == u32::from(tcp.header_len());
        if !tcp.rst() {
            let end = tcp.seq_number().0.wrapping_add(tcp.segment_len() as i32);
            let sending = next.map(|next| next.sending).filter(|sending| sending.wrapping_sub(end) > 0).unwrap_or(end);
            **next = Some(Sequences { sending, receiving: tcp.ack_number().0 });
        }
        let tcp_start = (ETHERNET_HEADER_LEN + ip_bytes) as u16;
        let header_bytes = tcp_start + u16::from(tcp.header_len());
        if to.is_some() {
            link.finish(is_offloaded.then_some(Offload { tcp_start, header_bytes, segment_bytes: self.segment_bytes }));
        }
        result
    }
}
