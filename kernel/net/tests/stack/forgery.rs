//! What one who cannot see a connection can do to it (RFC 5927, 5961 and 6528).

use crate::packets::{ip, segment, syn, tcp};
use crate::streams::read_some;
use crate::world::*;
use pavo_api::net::{Listener, NetError, Stream};
use smoltcp::wire::{IpProtocol, TcpControl, TcpRepr, TcpSeqNumber, checksum};

test_on_any_machine! {
    only_an_exact_reset_ends_a_connection,
    a_reset_right_behind_data_is_exact,
    a_syn_on_an_open_connection_is_challenged,
    bytes_after_a_fin_are_no_part_of_the_stream,
    only_a_report_that_quotes_a_segment_in_flight_narrows_the_path,
}

const PEER_PORT: u16 = 5000;

fn sent_after(frames: impl IntoIterator<Item = Vec<u8>>, wait_ms: u64) -> Vec<Vec<u8>> {
    wire(|wire| wire.to_server.extend(frames));
    run_for_ms(wait_ms);
    wire(|wire| wire.to_client.drain(..).filter(|frame| segment(frame).is_some()).collect())
}

fn from_peer(control: TcpControl, sequence: i32, ack: TcpSeqNumber, payload: &[u8]) -> Vec<u8> {
    let plain = TcpRepr { max_seg_size: None, window_scale: None, sack_permitted: false, ..syn(PEER_PORT) };
    tcp(CLIENT, &TcpRepr { control, seq_number: TcpSeqNumber(sequence), ack_number: Some(ack), payload, ..plain })
}

/// The peer's next sequence number is 1. Gives the server's.
fn open(listener: &mut dyn Listener) -> (Box<dyn Stream>, TcpSeqNumber) {
    wire(|wire| wire.unplugged = true);
    let next = segment(&sent_after([tcp(CLIENT, &syn(PEER_PORT))], 5)[0]).unwrap().seq_number() + 1;
    sent_after([from_peer(TcpControl::None, 1, next, &[])], 5);
    (listener.accept().unwrap(), next)
}

fn numbers(frames: &[Vec<u8>]) -> Vec<(TcpSeqNumber, i32)> {
    frames.iter().filter_map(|frame| segment(frame)).map(|it| (it.seq_number(), it.ack_number().0)).collect()
}

fn only_an_exact_reset_ends_a_connection() {
    let (_stack, mut listener) = start();
    let (mut stream, next) = open(&mut *listener);
    let reset = |sequence| from_peer(TcpControl::Rst, sequence, next, &[]);
    assert_eq!(numbers(&sent_after([reset(1 << 20), reset(-5)], 5)), []);
    assert_eq!(numbers(&sent_after((2..200).map(reset), 5)), [(next, 1)]);
    assert_eq!(stream.read(&mut [0]), Err(NetError::WouldBlock));
    sent_after([reset(1)], 5);
    assert_eq!(stream.read(&mut [0]), Err(NetError::Reset));
}

fn a_reset_right_behind_data_is_exact() {
    let (_stack, mut listener) = start();
    let (mut stream, next) = open(&mut *listener);
    sent_after([from_peer(TcpControl::Psh, 1, next, b"last"), from_peer(TcpControl::Rst, 5, next, &[])], 1);
    assert_eq!(stream.write(b"reply"), Err(NetError::Reset));
}

fn bytes_after_a_fin_are_no_part_of_the_stream() {
    let (_stack, mut listener) = start();
    let (mut stream, next) = open(&mut *listener);
    let last = || from_peer(TcpControl::Fin, 1, next, b"last");
    sent_after([last(), from_peer(TcpControl::Psh, 6, next, b"more")], 600);
    assert_eq!(read_some(&mut *stream).unwrap(), b"last");
    assert_eq!(stream.read(&mut [0]), Ok(0));
    // A peer that has missed the ACK of its FIN gets another.
    assert_eq!(numbers(&sent_after([last()], 5)), [(next, 6)]);
}

fn a_syn_on_an_open_connection_is_challenged() {
    let (_stack, mut listener) = start();
    let (mut stream, next) = open(&mut *listener);
    let again = tcp(CLIENT, &TcpRepr { seq_number: TcpSeqNumber(777), ..syn(PEER_PORT) });
    assert_eq!(numbers(&sent_after([again], 5)), [(next, 1)]);
    sent_after([from_peer(TcpControl::Psh, 1, next, b"ping")], 1);
    assert_eq!(read_some(&mut *stream).unwrap(), b"ping");
}

fn only_a_report_that_quotes_a_segment_in_flight_narrows_the_path() {
    let (_stack, mut listener) = start();
    let (mut stream, _) = open(&mut *listener);
    assert_eq!(stream.write(&[7; 1400]), Ok(1400));
    let lost = sent_after([], 5).remove(0);
    let longest_after_report = |sequence_change: u8, wait_ms| {
        let mut report = [&[3, 4, 0, 0, 0, 0][..], &1000_u16.to_be_bytes(), &lost[14..42]].concat();
        report[8 + 20 + 4] ^= sequence_change;
        let sum = !checksum::data(&report);
        report[2..4].copy_from_slice(&sum.to_be_bytes());
        sent_after([ip(CLIENT, IpProtocol::Icmp, &report)], wait_ms).iter().map(|frame| frame.len() - 14).max()
    };
    assert_eq!(longest_after_report(1, 1500), Some(1440));
    assert_eq!(longest_after_report(0, 3000), Some(1000));
}

/// smoltcp draws them from a generator that a few of its outputs give away, so no two may come from one seed.
#[test]
fn each_first_sequence_number_has_fresh_entropy() {
    let first_numbers = |second_seed| {
        let _server = start();
        wire(|wire| wire.unplugged = true);
        [(1, 7), (2, second_seed)].map(|(port, seed)| {
            fastrand::seed(seed);
            numbers(&sent_after([tcp(CLIENT, &syn(port))], 5))[0].0
        })
    };
    let (one, other) = (first_numbers(8), first_numbers(9));
    assert!(one[0] == other[0] && one[1] != other[1]);
}
