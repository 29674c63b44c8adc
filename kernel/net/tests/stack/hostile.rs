//! Peers that do not follow the protocol.

use crate::packets::{segment, syn, tcp};
use crate::streams::read_some;
use crate::world::*;
use pavo_net::limits::{HANDSHAKE_TIMEOUT_MS, LINGER_MS};
use smoltcp::wire::{TcpControl, TcpRepr, TcpSeqNumber};
use std::net::Ipv4Addr;

test_on_any_machine! {
    a_flood_of_syns_keeps_nobody_out_and_leaves_nothing_behind,
    no_segment_panics_or_leaks,
    mangled_frames_do_no_harm,
}

fn a_flood_of_syns_keeps_nobody_out_and_leaves_nothing_behind() {
    let (stack, mut listener) = start();
    let flood = |count: u32| {
        for _ in 0..count {
            let frame = tcp(Ipv4Addr::from_bits(0xc633_6400 | fastrand::u32(..256)), &syn(fastrand::u16(1..)));
            wire(|wire| wire.to_server.push_back(frame));
        }
        run_for_ms(2);
    };
    flood(10_000);
    let client = Client::connect(PORT);
    flood(1000);
    let mut stream = listener.accept().unwrap();
    client.send(b"ping");
    flood(10_000);
    assert_eq!(read_some(&mut *stream).unwrap(), b"ping");
    assert!(stack.held_bytes() < MEMORY_BYTES / 3);
    drop(stream);
    run_for_ms(HANDSHAKE_TIMEOUT_MS.max(LINGER_MS) + 1000);
    assert_eq!(stack.held_bytes(), 0);
}

/// Segments near the edges of both windows, with any flags, while the server reads, writes and closes at random.
fn no_segment_panics_or_leaks() {
    let (stack, mut listener) = start();
    wire(|wire| wire.unplugged = true);
    let push = |repr: &TcpRepr<'_>| wire(|wire| wire.to_server.push_back(tcp(CLIENT, repr)));
    let payload = [7; 60_000];
    let near = |base: TcpSeqNumber| {
        let offset = match fastrand::u8(..12) {
            0 => fastrand::i32(..),
            1 => i32::MIN.wrapping_add(fastrand::i32(-70_000..70_000)),
            2 => fastrand::i32(-70_000..140_000),
            3 | 4 => fastrand::i32(-2..3),
            _ => 0,
        };
        TcpSeqNumber(base.0.wrapping_add(offset))
    };
    for port in 1..3000 {
        let (mut seq, mut ack) = (TcpSeqNumber(1), TcpSeqNumber(0));
        let follow = |seq: &mut TcpSeqNumber, ack: &mut TcpSeqNumber| {
            step();
            for frame in wire(|wire| std::mem::take(&mut wire.to_client)) {
                if let Some(sent) = segment(&frame).filter(|sent| sent.dst_port() == port && sent.ack()) {
                    (*seq, *ack) = (sent.ack_number(), sent.seq_number() + sent.segment_len());
                }
            }
        };
        push(&TcpRepr { max_seg_size: Some(fastrand::u16(..2000)), window_scale: Some(fastrand::u8(..)), ..syn(port) });
        while ack == TcpSeqNumber(0) {
            follow(&mut seq, &mut ack);
        }
        let plain = TcpRepr { control: TcpControl::None, max_seg_size: None, window_scale: None, ..syn(port) };
        let plain = TcpRepr { sack_permitted: false, ..plain };
        push(&TcpRepr { seq_number: seq, ack_number: Some(ack), ..plain });
        let mut stream = Some(listener.accept().unwrap());
        for _ in 0..60 {
            let control = match fastrand::u8(..60) {
                0 => TcpControl::Rst,
                1 | 2 => TcpControl::Fin,
                3 => TcpControl::Syn,
                _ => TcpControl::None,
            };
            let bytes = [0, 0, 1, fastrand::usize(..1460), fastrand::usize(..60_000)][fastrand::usize(..5)];
            let (seq_number, ack_number) = (near(seq), Some(near(ack)));
            let window_len = [0, 1, 1000, u16::MAX][fastrand::usize(..4)];
            for _ in 0..[1, 1, 1, 4][fastrand::usize(..4)] {
                push(&TcpRepr { control, seq_number, ack_number, window_len, payload: &payload[..bytes], ..plain });
            }
            match (fastrand::u8(..40), &mut stream) {
                (0, _) => stream = None,
                (1..8, Some(stream)) => drop(stream.read(&mut vec![0; fastrand::usize(1..70_000)])),
                (8..16, Some(stream)) => drop(stream.write(&payload[..fastrand::usize(1..5000)])),
                (16, _) if port % 16 == 0 => run_for_ms(1200),
                _ => {}
            }
            if fastrand::bool() {
                follow(&mut seq, &mut ack);
            }
        }
        follow(&mut seq, &mut ack);
    }
    drop(listener);
    run_for_ms(LINGER_MS + 1000);
    assert_eq!(stack.held_bytes(), 0);
}

fn mangled_frames_do_no_harm() {
    let (_stack, mut listener) = start();
    let (client, mut stream) = (Client::connect(PORT), listener.accept().unwrap());
    for _ in 0..100_000 {
        let mut frame = tcp(Ipv4Addr::from_bits(fastrand::u32(..) | 1 << 31), &syn(fastrand::u16(..)));
        for _ in 0..fastrand::u8(..4) {
            *fastrand::choice(&mut frame).unwrap() = [0, 1, 6, 17, 255, fastrand::u8(..)][fastrand::usize(..6)];
        }
        frame.truncate(fastrand::usize(..200));
        wire(|wire| wire.to_server.push_back(frame));
    }
    client.send(b"ping");
    assert_eq!(read_some(&mut *stream).unwrap(), b"ping");
}
