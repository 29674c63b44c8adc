//! Frames made by hand.

use crate::world::{CLIENT_MAC, PORT, SERVER, SERVER_MAC};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{IpProtocol, Ipv4Packet, Ipv4Repr, TcpControl, TcpPacket, TcpRepr, TcpSeqNumber};
use std::net::Ipv4Addr;

pub fn ip(source: Ipv4Addr, protocol: IpProtocol, payload: &[u8]) -> Vec<u8> {
    let mut frame = [&SERVER_MAC[..], &CLIENT_MAC, &[8, 0], &[0; 20], payload].concat();
    let repr = Ipv4Repr {
        src_addr: source,
        dst_addr: SERVER,
        next_header: protocol,
        payload_len: payload.len(),
        hop_limit: 9,
    };
    repr.emit(&mut Ipv4Packet::new_unchecked(&mut frame[14..]), &ChecksumCapabilities::default());
    frame
}

pub fn syn(port: u16) -> TcpRepr<'static> {
    TcpRepr {
        src_port: port,
        dst_port: PORT,
        control: TcpControl::Syn,
        seq_number: TcpSeqNumber(0),
        ack_number: None,
        window_len: 1000,
        window_scale: Some(7),
        max_seg_size: Some(1460),
        sack_permitted: true,
        sack_ranges: [None; 3],
        timestamp: None,
        payload: &[],
    }
}

pub fn tcp(source: Ipv4Addr, repr: &TcpRepr<'_>) -> Vec<u8> {
    let mut segment = vec![0; repr.buffer_len()];
    let mut packet = TcpPacket::new_unchecked(&mut segment[..]);
    repr.emit(&mut packet, &source.into(), &SERVER.into(), &ChecksumCapabilities::default());
    ip(source, IpProtocol::Tcp, &segment)
}

/// The TCP segment in a frame that the server sent.
pub fn segment(frame: &[u8]) -> Option<TcpPacket<&[u8]>> {
    (frame[12..14] == [8, 0] && frame[23] == 6).then(|| TcpPacket::new_unchecked(&frame[34..]))
}
