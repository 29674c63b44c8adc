//! What changes with several cores.

use crate::packets::{ip, segment, syn, tcp};
use crate::streams::{echo, read_some};
use crate::world::*;
use pavo_api::net::{Listener, Network, Stream};
use pavo_api::{Instant, cores, runtime};
use pavo_net::limits::{HALF_OPEN_MAX_CONNECTIONS, INBOX_MAX_BYTES, INBOX_MAX_FRAMES};
use pavo_net::nic::Offloads;
use smoltcp::socket::tcp::State;
use smoltcp::wire::{IpProtocol, TcpControl, TcpRepr, TcpSeqNumber, checksum};
use std::net::Ipv4Addr;

test_on_cores! {
    [two_cores = 2, four_cores = 4, two_queues = 2 / 2, too_few_queues = 4 / 3]:
    a_few_connections_land_on_different_cores_whatever_their_ports,
    new_connections_go_where_others_have_left,
    a_stream_works_from_every_core,
    a_core_that_does_not_poll_holds_up_no_other,
    a_connection_outward_belongs_to_the_core_that_made_it,
    an_arp_request_and_a_ping_get_one_answer_and_every_core_learns_the_sender,
    frames_that_a_full_card_turned_away_leave_later,
}

test_on_cores! {
    [two_cores = 2, four_cores = 4]:
    a_halted_core_is_woken_once_for_a_batch_and_not_by_its_own_fibers,
    a_full_inbox_loses_and_reorders_nothing,
    the_limit_on_handshakes_is_the_whole_machines,
}

type Pair = (Client, Box<dyn Stream>);

/// A connection on each core, in the cores' order.
pub fn one_on_each(listener: &mut dyn Listener) -> Vec<Pair> {
    let mut pairs: Vec<_> = (0..cores::count()).map(|_| (Client::connect(PORT), listener.accept().unwrap())).collect();
    pairs.sort_by_key(|(_, stream)| stream.core());
    assert!(pairs.iter().map(|(_, stream)| stream.core()).eq(0..cores::count()));
    run_for_ms(100);
    pairs
}

fn a_few_connections_land_on_different_cores_whatever_their_ports() {
    for seed in 0..60 {
        let mut listener = start_with(seed, FIXED_ADDRESS, Offloads::None, MEMORY_BYTES).listen(PORT).unwrap();
        for index in 0..cores::count() as u16 {
            Client::connect_from([40_000 + index, 40_000 + 2 * index, fastrand::u16(1024..)][seed as usize % 3], PORT);
        }
        let streams: Vec<_> = (0..cores::count()).map(|_| listener.accept().unwrap()).collect();
        let used = streams.iter().fold(0, |used, stream| used | 1 << stream.core());
        assert_eq!(used, (1 << cores::count()) - 1, "seed {seed}");
    }
}

fn new_connections_go_where_others_have_left() {
    let (_stack, mut listener) = start();
    let mut pairs: Vec<_> = (0..5).flat_map(|_| one_on_each(&mut *listener)).collect();
    for (client, _) in pairs.extract_if(.., |(_, stream)| stream.core() == 1) {
        client.with(|socket| socket.close());
    }
    // Refused ones must not count either.
    (0..7).for_each(|_| _ = Client::connect(PORT + 1));
    run_for_ms(100);
    for _ in 0..5 {
        pairs.push((Client::connect(PORT), listener.accept().unwrap()));
        assert_eq!(pairs.last().unwrap().1.core(), 1);
    }
}

fn a_stream_works_from_every_core() {
    let (stack, mut listener) = start();
    for core in 0..cores::count() {
        move_to_core(core);
        for (client, mut stream) in one_on_each(&mut *listener) {
            let start_ms = now_ms();
            stream.write(b"unasked").unwrap();
            step();
            assert_eq!(client.receive(), b"unasked");
            echo(client, &mut *stream, 1 << 20);
            assert!(now_ms() - start_ms < 50, "it waited for a timer");
            run_for_ms(100);
            drop(stream);
            step();
            assert_eq!(client.state(), State::CloseWait);
            client.with(|socket| socket.close());
        }
        run_for_ms(100);
        assert_eq!(stack.held_bytes(), 0);
    }
}

fn a_halted_core_is_woken_once_for_a_batch_and_not_by_its_own_fibers() {
    let (_stack, mut listener) = start();
    let mut pairs: Vec<_> = (0..5).flat_map(|_| one_on_each(&mut *listener)).collect();
    let others = cores::count() - 1;
    WAKES.set(0);
    pairs.iter().for_each(|(client, _)| assert_eq!(client.send(b"ping"), 4));
    run_for_ms(100);
    assert_eq!(WAKES.replace(0), others);
    pairs.iter_mut().for_each(|(_, stream)| assert_eq!(stream.write(b"far"), Ok(3)));
    assert_eq!(WAKES.get(), others);
    run_for_ms(100);
    WAKES.set(0);
    for (_, stream) in &mut pairs {
        move_to_core(stream.core());
        assert_eq!(stream.write(b"near"), Ok(4));
    }
    assert_eq!(WAKES.get(), 0);
    step();
    pairs.iter().for_each(|(client, _)| assert_eq!(client.receive(), b"farnear"));
}

/// The segments are made by hand, so none is ever sent again.
fn a_full_inbox_loses_and_reorders_nothing() {
    for (segment_bytes, segments) in [(1, 3 * INBOX_MAX_FRAMES + 7), (1400, 5 * INBOX_MAX_BYTES / 2 / 1400)] {
        let (_stack, mut listener) = start();
        let _on_core_0 = (Client::connect(PORT), listener.accept().unwrap());
        let push = |repr: &TcpRepr<'_>| wire(|wire| wire.to_server.push_back(tcp(CLIENT, repr)));
        wire(|wire| wire.unplugged = true);
        push(&syn(5000));
        step();
        let answer = wire(|wire| wire.to_client.pop_back()).unwrap();
        let ack_number = Some(segment(&answer).unwrap().seq_number() + 1);
        let plain = TcpRepr { control: TcpControl::None, seq_number: TcpSeqNumber(1), ack_number, ..syn(5000) };
        let plain = TcpRepr { max_seg_size: None, window_scale: None, sack_permitted: false, ..plain };
        push(&plain);
        let mut stream = listener.accept().unwrap();
        assert_eq!(stream.core(), 1);

        // Each segment comes eight times, so that the inbox overflows while the window does not.
        let data: Vec<u8> = (0..segment_bytes * segments / 8).map(|_| fastrand::u8(..)).collect();
        BUSY_CORE.set(Some(1));
        for (index, payload) in data.chunks(segment_bytes).enumerate() {
            let repr = TcpRepr { seq_number: plain.seq_number + index * segment_bytes, payload, ..plain };
            (0..8).for_each(|_| push(&repr));
        }
        run_for_ms(2);
        assert!(wire(|wire| wire.to_server.is_empty()));
        let mut received = vec![0; data.len()];
        let early = stream.read(&mut received).unwrap();
        assert!(early > data.len() / 2 && early < data.len());
        BUSY_CORE.set(None);
        step();
        assert_eq!(stream.read(&mut received[early..]), Ok(data.len() - early));
        assert!(received == data);
    }
}

fn a_core_that_does_not_poll_holds_up_no_other() {
    let (_stack, mut listener) = start();
    let mut pairs = one_on_each(&mut *listener);
    let (stalled, mut stalled_stream) = pairs.remove(1);
    stalled.with(|socket| socket.set_nagle_enabled(false));
    BUSY_CORE.set(Some(1));
    let start_ms = now_ms();
    for _ in 0..2 * INBOX_MAX_FRAMES {
        stalled.send(b"x");
        pairs.iter_mut().for_each(|(client, stream)| echo(*client, &mut **stream, 10));
    }
    assert!(now_ms() - start_ms < 4 * INBOX_MAX_FRAMES as u64 * pairs.len() as u64);
    BUSY_CORE.set(None);
    run_for_ms(5);
    assert_eq!(read_some(&mut *stalled_stream).unwrap(), [b'x'; 2 * INBOX_MAX_FRAMES]);
}

fn a_connection_outward_belongs_to_the_core_that_made_it() {
    let (stack, _listener) = start();
    for core in (0..cores::count()).rev() {
        move_to_core(core);
        let peer = Client::listen(7000);
        let deadline = Instant((now_ms() + 5) * 1_000_000);
        let mut stream = stack.connect((CLIENT, 7000).into(), deadline).unwrap();
        assert_eq!(stream.core(), core);
        echo(peer, &mut *stream, 100_000);
    }
}

fn an_arp_request_and_a_ping_get_one_answer_and_every_core_learns_the_sender() {
    let request = [&[0xff; 6][..], &CLIENT_MAC, b"\x08\x06\0\x01\x08\0\x06\x04\0\x01", &CLIENT_MAC, &CLIENT.octets()];
    let request = [&request.concat()[..], &[0; 6], &SERVER.octets()].concat();
    let mut ping = *b"\x08\0\0\0\0\x01\0\x02pavo";
    let sum = !checksum::data(&ping);
    ping[2..4].copy_from_slice(&sum.to_be_bytes());
    let to_closed_port = tcp(CLIENT, &TcpRepr { dst_port: PORT + 1, ..syn(5000) });
    for first in [request, to_closed_port] {
        let (stack, _listener) = start();
        wire(|wire| wire.unplugged = true);
        for frame in [first, ip(CLIENT, IpProtocol::Icmp, &ping)] {
            wire(|wire| wire.to_server.push_back(frame));
            run_for_ms(2);
            assert_eq!(wire(|wire| wire.to_client.drain(..).count()), 1);
        }
        for core in 0..cores::count() {
            move_to_core(core);
            assert!(stack.connect((CLIENT, 7000).into(), runtime().now()).is_err());
            let sent = wire(|wire| std::mem::take(&mut wire.to_client));
            assert!(sent.iter().all(|frame| segment(frame).is_some()), "core {core} asked for the address");
            assert!(sent.iter().any(|frame| segment(frame).unwrap().syn()));
        }
    }
}

fn frames_that_a_full_card_turned_away_leave_later() {
    let (stack, mut listener) = start();
    let mut pairs = one_on_each(&mut *listener);
    wire(|wire| wire.card_is_full = true);
    pairs.iter_mut().for_each(|(_, stream)| assert_eq!(stream.write(b"late"), Ok(4)));
    run_for_ms(50);
    assert!(!stack.is_drained() && pairs.iter().all(|(client, _)| client.receive().is_empty()));
    wire(|wire| wire.card_is_full = false);
    run_for_ms(2);
    pairs.iter().for_each(|(client, _)| assert_eq!(client.receive(), b"late"));
}

fn the_limit_on_handshakes_is_the_whole_machines() {
    let (stack, mut listener) = start();
    // Every connection then has the smallest buffers, so that memory counts them.
    HEAP_BYTES.set(200 << 10);
    // The last core starts with many connections, so the others get more than their share of the flood.
    let mut pairs: Vec<_> = (0..100).flat_map(|_| one_on_each(&mut *listener)).collect();
    for (client, _) in pairs.extract_if(.., |(_, stream)| stream.core() < cores::count() - 1) {
        client.with(|socket| socket.abort());
    }
    run_for_ms(100);
    let established_bytes = stack.held_bytes();
    wire(|wire| wire.unplugged = true);
    let flood = |ports: std::ops::Range<u16>| {
        for port in ports {
            wire(|wire| wire.to_server.push_back(tcp(Ipv4Addr::new(10, 0, 0, 9), &syn(port))));
        }
        run_for_ms(5);
        stack.held_bytes() - established_bytes
    };
    let each_bytes = flood(1..2);
    let limit = HALF_OPEN_MAX_CONNECTIONS as u16;
    assert_eq!(flood(2..limit + 1) / each_bytes, u64::from(limit));
    for port in limit + 1..limit + 200 {
        assert!((flood(port..port + 1) / each_bytes).abs_diff(limit.into()) <= 1);
    }
    assert_eq!(flood(2 * limit..4 * limit) / each_bytes, u64::from(limit));
}
