//! ARP, ping and DHCP.

use crate::packets::{ip, segment, syn, tcp};
use crate::streams::read_some;
use crate::world::*;
use pavo_api::net::{NetError, Network};
use pavo_net::Addressing;
use pavo_net::nic::Offloads;
use smoltcp::wire::{DhcpMessageType, DhcpPacket, DhcpRepr, IpProtocol, checksum};
use std::net::Ipv4Addr;

test_on_any_machine! {
    a_ping_is_answered,
    many_neighbours_are_answered_without_asking_for_each,
    a_distant_client_is_answered_through_the_gateway_once_that_is_found,
    dhcp_retries_then_gives_an_address_until_the_lease_ends,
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

/// Answers the next DHCP request with a lease of ten minutes.
fn serve_dhcp(expected: DhcpMessageType, answer: DhcpMessageType) {
    let request = loop {
        step();
        if let Some(frame) = wire(|wire| wire.to_client.pop_front()) {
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
        ..request
    };
    let mut datagram = vec![0; 8 + reply.buffer_len()];
    let length = datagram.len() as u16;
    datagram[..6].copy_from_slice([67, 68, length].map(u16::to_be_bytes).as_flattened());
    reply.emit(&mut DhcpPacket::new_unchecked(&mut datagram[8..])).unwrap();
    wire(|wire| wire.to_server.push_back(ip(CLIENT, IpProtocol::Udp, &datagram)));
}

fn dhcp_retries_then_gives_an_address_until_the_lease_ends() {
    let stack = start_with(1, Addressing::Dhcp, Offloads::None, MEMORY_BYTES);
    let mut listener = stack.listen(PORT).unwrap();
    run_for_ms(100);
    assert_eq!(stack.address(), None);
    wire(|wire| wire.unplugged = true);
    serve_dhcp(DhcpMessageType::Discover, DhcpMessageType::Offer);
    serve_dhcp(DhcpMessageType::Request, DhcpMessageType::Ack);
    step();
    assert!(stack.address() == Some(SERVER) && now_ms() < 2100);
    wire(|wire| wire.unplugged = false);
    let pairs: Vec<_> = (0..CORES.get()).map(|_| (Client::connect(PORT), listener.accept().unwrap())).collect();
    for (_, mut stream) in pairs {
        assert_eq!(stream.local_address(), (SERVER, PORT).into());
        assert_eq!(read_some(&mut *stream), Err(NetError::Reset));
    }
    assert!(stack.address().is_none() && (600_000..603_000).contains(&now_ms()));
}
