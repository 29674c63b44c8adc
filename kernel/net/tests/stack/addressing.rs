//! ARP, ping, DHCP and IPv6's discovery.

use crate::packets::{ip, segment, syn, tcp};
use crate::streams::read_some;
use crate::world::*;
use pavo_api::net::{NetError, Network};
use pavo_net::nic::Offloads;
use smoltcp::wire::{
    DhcpMessageType, DhcpOption, DhcpPacket, DhcpRepr, IpProtocol, TcpControl, TcpRepr, TcpSeqNumber, checksum,
};
use std::net::{Ipv4Addr, Ipv6Addr};

test_on_any_machine! {
    a_ping_is_answered,
    many_neighbours_are_answered_without_asking_for_each,
    a_distant_client_is_answered_through_the_gateway_once_that_is_found,
    dhcp_retries_then_gives_an_address_until_the_lease_ends,
    a_reply_with_an_unfinished_checksum_counts_if_the_card_vouches_for_it,
    probes_reach_each_of_many_idle_neighbours_at_once,
    no_advertisement_or_lease_panics,
}

fn a_ping_is_answered() {
    let (_stack, mut listener) = start();
    let _introduced = (Client::connect(PORT), listener.accept().unwrap());
    let mut request = *b"\x08\0\0\0\0\x01\0\x02pavo";
    let sum = !checksum::data(&request);
    request[2..4].copy_from_slice(&sum.to_be_bytes());
    wire(|wire| (wire.unplugged, wire.to_server) = (true, [ip(CLIENT, IpProtocol::Icmp, &request)].into()));
    step();
    let reply = wire(|wire| wire.to_client.pop_back()).unwrap();
    assert_eq!((reply[23], reply[34], &reply[38..]), (1, 0, &request[4..]));
}

fn many_neighbours_are_answered_without_asking_for_each() {
    let _server = start();
    wire(|wire| wire.unplugged = true);
    for host in 10..200 {
        wire(|wire| wire.to_server.push_back(tcp(Ipv4Addr::new(10, 0, 0, host), &syn(5000))));
    }
    run_for_ms(5);
    let answers = wire(|wire| wire.to_client.iter().filter_map(|frame| segment(frame)).filter(|it| it.syn()).count());
    assert_eq!(answers, 190);
}

fn a_distant_client_is_answered_through_the_gateway_once_that_is_found() {
    let _server = start();
    wire(|wire| wire.to_server.push_back(tcp(Ipv4Addr::new(198, 51, 100, 1), &syn(5000))));
    step();
    wire(|wire| wire.unplugged = true);
    run_for_ms(2);
    let answer = wire(|wire| wire.to_client.pop_back()).unwrap();
    assert!(answer[..6] == CLIENT_MAC && segment(&answer).unwrap().syn());
}

fn serve_dhcp(expected: DhcpMessageType, answer: DhcpMessageType) {
    serve_dhcp_with(expected, answer, &[]);
}

/// Answers the next DHCP request with a lease of ten minutes.
fn serve_dhcp_with(expected: DhcpMessageType, answer: DhcpMessageType, additional_options: &[DhcpOption<'_>]) {
    let request = loop {
        step();
        if let Some(frame) = wire(|wire| wire.to_client.pop_front()).filter(|frame| frame[12..14] == [8, 0]) {
            break frame;
        }
    };
    let packet = DhcpPacket::new_checked(&request[42..]).unwrap();
    let request = DhcpRepr::parse(&packet).unwrap();
    assert_eq!(request.message_type, expected);
    let reply = DhcpRepr {
        message_type: answer,
        your_ip: SERVER,
        server_identifier: Some(CLIENT),
        subnet_mask: Some(Ipv4Addr::new(255, 255, 255, 0)),
        lease_duration: Some(600),
        additional_options,
        ..request
    };
    let mut datagram = vec![0; 8 + reply.buffer_len()];
    let length = datagram.len() as u16;
    datagram[..6].copy_from_slice([67, 68, length].map(u16::to_be_bytes).as_flattened());
    datagram[6] = u8::from(wire(|wire| wire.vouches));
    reply.emit(&mut DhcpPacket::new_unchecked(&mut datagram[8..])).unwrap();
    wire(|wire| wire.to_server.push_back(ip(CLIENT, IpProtocol::Udp, &datagram)));
}

fn dhcp_retries_then_gives_an_address_until_the_lease_ends() {
    let stack = start_with(1, "ip6=no", Offloads::None, MEMORY_BYTES);
    let mut listener = stack.listen(PORT).unwrap();
    run_for_ms(100);
    assert_eq!(stack.addresses().len(), 0);
    wire(|wire| wire.unplugged = true);
    serve_dhcp(DhcpMessageType::Discover, DhcpMessageType::Offer);
    serve_dhcp(DhcpMessageType::Request, DhcpMessageType::Ack);
    step();
    assert!(stack.addresses() == [SERVER] && now_ms() < 2100);
    wire(|wire| wire.unplugged = false);
    let pairs: Vec<_> = (0..CORES.get()).map(|_| (Client::connect(PORT), listener.accept().unwrap())).collect();
    for (_, mut stream) in pairs {
        assert_eq!(stream.local_address(), (SERVER, PORT).into());
        assert_eq!(read_some(&mut *stream), Err(NetError::Reset));
    }
    assert!(stack.addresses().is_empty() && (600_000..603_000).contains(&now_ms()));
}

fn a_reply_with_an_unfinished_checksum_counts_if_the_card_vouches_for_it() {
    for vouches in [true, false] {
        let stack = start_with(1, "ip6=no", Offloads::None, MEMORY_BYTES);
        wire(|wire| (wire.unplugged, wire.vouches) = (true, true));
        serve_dhcp(DhcpMessageType::Discover, DhcpMessageType::Offer);
        serve_dhcp(DhcpMessageType::Request, DhcpMessageType::Ack);
        wire(|wire| wire.vouches = vouches);
        run_for_ms(5);
        assert_eq!(stack.addresses().len(), usize::from(vouches));
    }
}

/// By then every one of them is due to be asked for again.
fn probes_reach_each_of_many_idle_neighbours_at_once() {
    let (_stack, mut listener) = start();
    wire(|wire| wire.unplugged = true);
    let open = |host| {
        let host = Ipv4Addr::new(10, 0, 0, host);
        wire(|wire| wire.to_server.push_back(tcp(host, &syn(5000))));
        run_for_ms(3);
        let next = wire(|wire| segment(&wire.to_client.pop_back().unwrap()).unwrap().seq_number() + 1);
        let ack =
            TcpRepr { control: TcpControl::None, seq_number: TcpSeqNumber(1), ack_number: Some(next), ..syn(5000) };
        wire(|wire| wire.to_server.push_back(tcp(host, &ack)));
        listener.accept().unwrap()
    };
    let _streams: Vec<_> = (10..250).map(open).collect();
    wire(|wire| wire.to_client.clear());
    run_for_ms(pavo_net::limits::KEEP_ALIVE_MS + 1000);
    assert_eq!(wire(|wire| wire.to_client.iter().filter_map(|frame| segment(frame)).count()), 240);
}

/// Random options after good headers, in every message that configures the interface.
fn no_advertisement_or_lease_panics() {
    let stack = start_with(1, "", Offloads::None, MEMORY_BYTES);
    wire(|wire| (wire.unplugged, wire.vouches) = (true, true));
    let noise =
        |len| (0..len).map(|_| [0, 1, 4, 64, 0xc0, 0xff, fastrand::u8(..)][fastrand::usize(..7)]).collect::<Vec<_>>();
    let (router, all) = (Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1), Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1));
    for _ in 0..3000 {
        let kind = [130, 134, 134, 135, 136, 2][fastrand::usize(..6)];
        let mut message = [vec![kind, 0, 0, 0], noise(if kind == 134 { 12 } else { fastrand::usize(..60) })].concat();
        for (kind, units) in [(3, 4), (5, 1), (25, fastrand::u8(..6)), (fastrand::u8(..6), fastrand::u8(..3))] {
            message.extend([vec![kind, units], noise((8 * usize::from(units)).saturating_sub(2))].concat());
        }
        let header_sum = checksum::pseudo_header_v6(&router, &all, IpProtocol::Icmpv6, message.len() as u32);
        let sum = !checksum::combine(&[header_sum, checksum::data(&message)]);
        message[2..4].copy_from_slice(&sum.to_be_bytes());
        let header = [0x86, 0xdd, 0x60, 0, 0, 0, 0, message.len() as u8, 58, 255];
        let frame = [&SERVER_MAC[..], &CLIENT_MAC, &header, &router.octets(), &all.octets(), &message].concat();
        wire(|wire| wire.to_server.push_back(frame));
        step();
    }
    assert!((1..=pavo_net::limits::ADVERTISED_MAX_FACTS).contains(&stack.addresses().len()));
    for seed in 0..300 {
        let stack = start_with(seed, "ip6=no", Offloads::None, MEMORY_BYTES);
        wire(|wire| (wire.unplugged, wire.vouches) = (true, true));
        let options =
            [3, 6, 15, 26, 42, 121, 121].map(|kind| (kind, noise(4 * fastrand::usize(..4) + usize::from(kind == 121))));
        let options = options.each_ref().map(|(kind, data)| DhcpOption { kind: *kind, data });
        serve_dhcp(DhcpMessageType::Discover, DhcpMessageType::Offer);
        serve_dhcp_with(DhcpMessageType::Request, DhcpMessageType::Ack, &options);
        run_for_ms(5);
        assert_eq!(stack.addresses(), [SERVER]);
        let _ =
            stack.connect((Ipv4Addr::from_octets(noise(4).try_into().unwrap()), 1).into(), pavo_api::runtime().now());
    }
}
