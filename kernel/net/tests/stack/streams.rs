//! Clients that follow the protocol.

use crate::world::*;
use pavo_api::net::{Interest, NetError, Network, Stream};
use pavo_net::limits::{KEEP_ALIVE_MS, LINGER_MS, SILENCE_TIMEOUT_MS};
use pavo_net::nic::Offloads;
use smoltcp::socket::tcp::State;

test_on_any_machine! {
    bytes_survive_loss_damage_repeats_and_reordering,
    a_bulk_transfer_never_waits_for_a_timer,
    a_round_of_replies_carries_the_acks_and_takes_one_notification_a_core,
    part_of_a_request_is_acknowledged_at_once_and_an_unread_one_soon,
    a_waiter_is_unparked_only_when_it_can_go_on,
    a_burst_of_connections_is_answered_without_a_retry_and_fits_in_memory,
    past_its_share_of_memory_the_stack_refuses_and_then_recovers,
    a_short_heap_gives_small_buffers_and_an_empty_one_refuses,
    a_dropped_stream_delivers_its_last_words_to_a_client_that_is_still_sending,
    a_client_that_never_reads_keeps_its_connection_until_the_stream_is_dropped,
    an_idle_client_is_kept_and_a_vanished_one_is_not,
    a_port_has_one_listener_and_refuses_without_it,
    a_connection_outward_works_or_says_why_not,
}

pub fn read_some(stream: &mut dyn Stream) -> Result<Vec<u8>, NetError> {
    let mut buffer = vec![0; 4096];
    loop {
        match stream.read(&mut buffer) {
            Err(NetError::WouldBlock) => stream.wait(Interest::Read, None),
            result => return result.map(|bytes| buffer[..bytes].to_vec()),
        }
    }
}

/// Sends `bytes` through the server and back.
pub fn echo(client: Client, stream: &mut dyn Stream, bytes: usize) {
    let data: Vec<u8> = (0..bytes).map(|_| fastrand::u8(..)).collect();
    let (mut sent, mut pending, mut back) = (0, Vec::new(), Vec::new());
    let mut buffer = vec![0; 16 << 10];
    while back.len() < bytes {
        sent += client.send(&data[sent..]);
        if pending.is_empty() {
            match stream.read(&mut buffer) {
                Ok(read) => pending.extend(&buffer[..read]),
                Err(error) => assert_eq!(error, NetError::WouldBlock),
            }
        }
        match stream.write(&pending) {
            Ok(written) => drop(pending.drain(..written)),
            Err(error) => assert_eq!(error, NetError::WouldBlock),
        }
        stream.wait(if pending.is_empty() { Interest::Read } else { Interest::Write }, None);
        back.extend(client.receive());
    }
    assert!(back == data);
}

fn bytes_survive_loss_damage_repeats_and_reordering() {
    for seed in 0..24 {
        let offloads = [Offloads::None, Offloads::Checksum, Offloads::Segmentation][seed as usize % 3];
        // The smaller machine gives the smallest buffers to all but its first connection.
        let stack = start_with(seed, FIXED_ADDRESS, offloads, [MEMORY_BYTES, 1 << 20][seed as usize % 2]);
        let mut listener = stack.listen(PORT).unwrap();
        let _first = (Client::connect(PORT), listener.accept().unwrap());
        wire(|wire| wire.faults_per_mille = 10);
        let client = Client::connect(PORT);
        echo(client, &mut *listener.accept().unwrap(), 1 << 20);
    }
}

fn a_bulk_transfer_never_waits_for_a_timer() {
    for offloads in [Offloads::None, Offloads::Segmentation] {
        let mut listener = start_with(1, FIXED_ADDRESS, offloads, MEMORY_BYTES).listen(PORT).unwrap();
        let client = Client::connect(PORT);
        echo(client, &mut *listener.accept().unwrap(), 16 << 20);
        assert!(now_ms() < 200, "{} ms on the simulated clock", now_ms());
    }
}

fn a_round_of_replies_carries_the_acks_and_takes_one_notification_a_core() {
    let (_stack, mut listener) = start();
    let mut pairs: Vec<_> = (0..20).map(|_| (Client::connect(PORT), listener.accept().unwrap())).collect();
    run_for_ms(100);
    let before = wire(|wire| (wire.sent_frames, wire.flushes));
    for _ in 0..500 {
        pairs.iter().for_each(|(client, _)| assert_eq!(client.send(b"ping"), 4));
        for (_, stream) in &mut pairs {
            assert_eq!(read_some(&mut **stream).unwrap(), b"ping");
            assert_eq!(stream.write(b"pong"), Ok(4));
        }
        step();
        pairs.iter().for_each(|(client, _)| assert_eq!(client.receive(), b"pong"));
    }
    assert_eq!(wire(|wire| (wire.sent_frames - before.0, wire.flushes - before.1)), (20 * 500, 500 * CORES.get()));
}

fn part_of_a_request_is_acknowledged_at_once_and_an_unread_one_soon() {
    let (_stack, mut listener) = start();
    let (client, mut stream) = (Client::connect(PORT), listener.accept().unwrap());
    client.send(b"half");
    read_some(&mut *stream).unwrap();
    stream.wait(Interest::Read, None);
    assert_eq!(client.with(|socket| socket.send_queue()), 0);
    client.send(b"rest");
    run_for_ms(30);
    assert_eq!(client.with(|socket| socket.send_queue()), 0);
}

fn a_waiter_is_unparked_only_when_it_can_go_on() {
    let (_stack, mut listener) = start();
    let (client, mut stream) = (Client::connect(PORT), listener.accept().unwrap());
    stream.write(b"hello").unwrap();
    UNPARKS.set(0);
    stream.wait(Interest::Read, None);
    run_for_ms(100);
    assert_eq!(UNPARKS.get(), 0);
    client.with(|socket| socket.abort());
    run_for_ms(5);
    assert_eq!(UNPARKS.get(), 1);
    assert_eq!(stream.read(&mut [0]), Err(NetError::Reset));
    assert_eq!(stream.write(b"x"), Err(NetError::Reset));
}

fn a_burst_of_connections_is_answered_without_a_retry_and_fits_in_memory() {
    let (stack, mut listener) = start();
    let clients: Vec<_> = (0..1500).map(|_| Client::connect(PORT)).collect();
    let mut streams: Vec<_> = clients.iter().map(|_| listener.accept().unwrap()).collect();
    streams.iter_mut().for_each(|stream| assert_eq!(stream.write(b"hi"), Ok(2)));
    run_for_ms(20);
    assert!(clients.iter().all(|client| client.receive() == b"hi"));
    assert!(now_ms() < STARTED_MS + 500 && stack.held_bytes() < MEMORY_BYTES / 5);
    clients.iter().for_each(|client| client.with(|socket| socket.close()));
    streams.iter_mut().for_each(|stream| assert_eq!(read_some(&mut **stream), Ok(vec![])));
    drop(streams);
    run_for_ms(50);
    assert_eq!(stack.held_bytes(), 0);
    // The alarm for a keep-alive may ring once after its connection has gone.
    run_for_ms(KEEP_ALIVE_MS + 1000);
    for core in 0..CORES.get() {
        move_to_core(core);
        assert_eq!(stack.prepare_halt(), None);
    }
}

fn past_its_share_of_memory_the_stack_refuses_and_then_recovers() {
    let stack = start_with(1, FIXED_ADDRESS, Offloads::None, 2 << 20);
    let mut listener = stack.listen(PORT).unwrap();
    let mut held = Vec::new();
    loop {
        let client = Client::connect(PORT);
        run_for_ms(5);
        match client.state() {
            State::Established => held.push((client, listener.accept().unwrap())),
            state => break assert_eq!(state, State::Closed),
        }
    }
    assert!(stack.held_bytes() < 1 << 20);
    let (client, mut stream) = held.pop().unwrap();
    echo(client, &mut *stream, 100_000);
    client.with(|socket| socket.abort());
    drop(stream);
    run_for_ms(5);
    echo(Client::connect(PORT), &mut *listener.accept().unwrap(), 100_000);
}

fn a_short_heap_gives_small_buffers_and_an_empty_one_refuses() {
    let (stack, mut listener) = start();
    HEAP_BYTES.set(200 << 10);
    let (client, mut stream) = (Client::connect(PORT), listener.accept().unwrap());
    assert!(stack.held_bytes() < 10 << 10);
    HEAP_BYTES.set(0);
    let refused = Client::connect(PORT);
    echo(client, &mut *stream, 100_000);
    assert_eq!(refused.state(), State::Closed);
}

fn a_dropped_stream_delivers_its_last_words_to_a_client_that_is_still_sending() {
    let (stack, mut listener) = start();
    let (client, mut stream) = (Client::connect(PORT), listener.accept().unwrap());
    stream.write(b"-ERR too long").unwrap();
    assert!(!stack.is_drained());
    drop(stream);
    let mut sent = 0;
    while sent < 1 << 20 {
        sent += client.send(&[0; 8192]);
        step();
    }
    assert_eq!((client.receive(), client.state()), (b"-ERR too long".to_vec(), State::CloseWait));
    assert!(stack.is_drained());
    client.with(|socket| socket.close());
    run_for_ms(50);
    assert_eq!((client.state(), stack.held_bytes()), (State::Closed, 0));
}

fn a_client_that_never_reads_keeps_its_connection_until_the_stream_is_dropped() {
    let (stack, mut listener) = start();
    let (client, mut stream) = (Client::connect(PORT), listener.accept().unwrap());
    for _ in 0..100 {
        let _ = stream.write(&[0; 8192]);
        run_for_ms(20);
    }
    run_for_ms(2 * SILENCE_TIMEOUT_MS);
    assert_eq!(stream.write(b"x"), Err(NetError::WouldBlock));
    drop(stream);
    run_for_ms(LINGER_MS + 200);
    assert_eq!(stack.held_bytes(), 0);
    assert!(client.receive().len() <= 32 << 10);
}

fn an_idle_client_is_kept_and_a_vanished_one_is_not() {
    let (_stack, mut listener) = start();
    let (client, mut stream) = (Client::connect(PORT), listener.accept().unwrap());
    run_for_ms(3 * SILENCE_TIMEOUT_MS);
    echo(client, &mut *stream, 10);
    wire(|wire| wire.unplugged = true);
    UNPARKS.set(0);
    stream.wait(Interest::Read, None);
    run_for_ms(SILENCE_TIMEOUT_MS + 1000);
    assert_eq!((stream.read(&mut [0]), UNPARKS.get()), (Err(NetError::Reset), 1));
}

fn a_port_has_one_listener_and_refuses_without_it() {
    let (stack, listener) = start();
    assert_eq!(stack.listen(PORT).err(), Some(NetError::PortInUse(PORT)));
    let waiting = Client::connect(PORT);
    run_for_ms(5);
    drop(listener);
    let late = Client::connect(PORT);
    run_for_ms(5);
    assert_eq!((waiting.state(), late.state()), (State::CloseWait, State::Closed));
    assert!(stack.listen(PORT).is_ok());
}

fn a_connection_outward_works_or_says_why_not() {
    let (stack, _listener) = start();
    let connect = |to: &str| stack.connect(to.parse().unwrap(), pavo_api::Instant((now_ms() + 5000) * 1_000_000));
    let peer = Client::listen(7000);
    let mut stream = connect("10.0.0.1:7000").unwrap();
    step();
    assert!(peer.state() == State::Established && now_ms() < STARTED_MS + 5);
    wire(|wire| wire.faults_per_mille = 10);
    echo(peer, &mut *stream, 1 << 20);
    wire(|wire| wire.faults_per_mille = 0);
    let held_bytes = stack.held_bytes();

    assert_eq!(connect("10.0.0.1:7001").err(), Some(NetError::Refused));
    for silent in ["10.0.0.9:7000", "198.51.100.1:7000"] {
        assert_eq!(connect(silent).err(), Some(NetError::TimedOut));
    }
    for nowhere in ["10.0.0.2:6379", "127.0.0.1:1", "10.0.0.255:1", "0.0.0.0:1", "224.0.0.1:1", "10.0.0.1:0", "[::1]:1"]
    {
        assert_eq!(connect(nowhere).err(), Some(NetError::Unreachable), "{nowhere}");
    }
    run_for_ms(LINGER_MS + 200);
    assert_eq!(stack.held_bytes(), held_bytes);
}
