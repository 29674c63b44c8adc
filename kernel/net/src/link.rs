//! smoltcp's view of the device: the transmitter, and at most one frame that has been chosen for it.

use crate::limits::{FRAME_MAX_BYTES, LARGE_FRAME_MAX_BYTES};
use crate::nic::{Offload, Offloads, Transmitter};
use alloc::boxed::Box;
use alloc::vec;
use core::num::NonZeroUsize;
use smoltcp::iface::{Config, Interface, PollResult, SocketSet};
use smoltcp::phy::{self, Checksum, DeviceCapabilities, PacketMeta};
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetAddress, EthernetFrame, EthernetProtocol, IpProtocol, Ipv4Packet, TcpPacket, checksum};

pub struct Link {
    pub interface: Interface,
    output: Output,
}

struct Output {
    transmitter: Box<dyn Transmitter>,
    offloads: Offloads,
    /// Frames are queued that the device has not been told of.
    queued: bool,
    /// The last frame ended with its socket's last byte.
    pushed: bool,
    /// An ARP request has been sent.
    inquired: bool,
}

/// The transmit queue filled before a socket had sent all that it could.
pub struct Congested;

impl Link {
    pub fn new(mac: [u8; 6], offloads: Offloads, transmitter: Box<dyn Transmitter>, seed: u64, now: Instant) -> Self {
        let mut output = Output { transmitter, offloads, queued: false, pushed: false, inquired: false };
        let mut config = Config::new(EthernetAddress(mac).into());
        config.random_seed = seed;
        Self { interface: Interface::new(config, &mut Port { frame: None, output: &mut output }, now), output }
    }

    /// Hands one frame to `sockets`. A TCP checksum must have been verified already.
    #[inline]
    pub fn deliver(&mut self, now: Instant, frame: &[u8], sockets: &mut SocketSet<'_>) {
        self.interface.poll_ingress_single(now, &mut Port { frame: Some(frame), output: &mut self.output }, sockets);
    }

    /// Runs the timers of `sockets`, and queues all that they have to send.
    #[inline]
    pub fn transmit(&mut self, now: Instant, sockets: &mut SocketSet<'_>) -> Result<(), Congested> {
        // Room is checked first because smoltcp forgets a fast retransmission that it could not send.
        while self.output.transmitter.has_room() {
            self.output.pushed = false;
            let sent = self.interface.poll_egress(now, &mut Port { frame: None, output: &mut self.output }, sockets);
            if sent == PollResult::None || self.output.pushed {
                return Ok(());
            }
        }
        Err(Congested)
    }

    /// Whether a neighbour's address has been asked for since the last call.
    pub fn take_inquiry(&mut self) -> bool {
        core::mem::take(&mut self.output.inquired)
    }

    #[inline]
    pub fn has_queued(&self) -> bool {
        self.output.queued
    }

    pub fn remind(&mut self) {
        self.output.transmitter.remind();
    }

    /// Tells the device of queued frames, and gives whether there were some and it took them all.
    #[inline]
    pub fn flush(&mut self) -> bool {
        let left = self.output.queued && self.output.transmitter.flush();
        self.output.queued &= !left;
        left
    }
}

struct Port<'a> {
    frame: Option<&'a [u8]>,
    output: &'a mut Output,
}

struct Incoming<'a>(&'a [u8]);

struct Outgoing<'a> {
    output: &'a mut Output,
    /// Whether the transmitter is known to have room.
    checked: bool,
    segment_bytes: u16,
}

impl phy::Device for Port<'_> {
    type RxToken<'a>
        = Incoming<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Outgoing<'a>
    where
        Self: 'a;

    #[inline]
    fn receive(&mut self, _: Instant) -> Option<(Incoming<'_>, Outgoing<'_>)> {
        Some((Incoming(self.frame.take()?), Outgoing { output: self.output, checked: false, segment_bytes: 0 }))
    }

    #[inline]
    fn transmit(&mut self, _: Instant) -> Option<Outgoing<'_>> {
        Some(Outgoing { output: self.output, checked: true, segment_bytes: 0 })
    }

    #[inline]
    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = FRAME_MAX_BYTES;
        // Whether a TCP checksum is needed differs from frame to frame, which smoltcp cannot express.
        capabilities.checksum.tcp = Checksum::None;
        if self.output.offloads == Offloads::Segmentation {
            capabilities.segmentation.tcpv4 = NonZeroUsize::new(LARGE_FRAME_MAX_BYTES);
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

impl phy::TxToken for Outgoing<'_> {
    #[inline]
    fn set_meta(&mut self, meta: PacketMeta) {
        self.segment_bytes = meta.segmentation_offload_size.map_or(0, u16::from);
    }

    #[inline]
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, bytes: usize, build: F) -> R {
        let output = self.output;
        let mut lost;
        let room = self.checked || output.transmitter.has_room();
        let frame = if room {
            output.transmitter.buffer(bytes)
        } else {
            // An answer that finds the queue full is lost, as it might be on the wire.
            lost = vec![0; bytes];
            &mut lost[..]
        };
        let result = build(frame);
        let mut offload = None;
        let mut ethernet = EthernetFrame::new_unchecked(frame);
        let is_ip = ethernet.ethertype() == EthernetProtocol::Ipv4;
        output.inquired |= !is_ip && ethernet.dst_addr().is_broadcast();
        let mut ip = Ipv4Packet::new_unchecked(ethernet.payload_mut());
        if is_ip && ip.next_header() == IpProtocol::Tcp {
            let (source, destination) = (ip.src_addr(), ip.dst_addr());
            let mut tcp = TcpPacket::new_unchecked(ip.payload_mut());
            output.pushed = tcp.psh();
            if output.offloads == Offloads::None {
                tcp.fill_checksum(&source.into(), &destination.into());
            } else {
                let length = (bytes - Offload::TCP_START) as u32;
                tcp.set_checksum(checksum::pseudo_header_v4(&source, &destination, IpProtocol::Tcp, length));
                let header_bytes = Offload::TCP_START as u16 + u16::from(tcp.header_len());
                offload = Some(Offload { header_bytes, segment_bytes: self.segment_bytes });
            }
        }
        if room {
            output.transmitter.send(offload);
            output.queued = true;
        }
        result
    }
}
