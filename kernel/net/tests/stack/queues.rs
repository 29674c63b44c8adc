//! What changes when each core has its own pair of the card's queues.

use crate::cores::one_on_each;
use crate::packets::{syn, tcp};
use crate::streams::{echo, read_some};
use crate::world::*;
use pavo_api::cores;
use pavo_net::limits::INBOX_MAX_FRAMES;
use smoltcp::wire::TcpRepr;

test_on_cores! {
    [two_cores = 2 / 2, four_cores = 4 / 4]:
    a_connection_needs_no_other_core,
    a_segment_in_the_wrong_queue_reaches_its_connection,
    no_stray_is_lost_while_core_0_is_busy,
}

fn a_connection_needs_no_other_core() {
    let (_stack, mut listener) = start();
    let mut pairs = one_on_each(&mut *listener);
    for (client, stream) in &mut pairs[1..] {
        move_to_core(stream.core());
        BUSY_CORE.set(Some(0));
        WAKES.set(0);
        let start_ms = now_ms();
        echo(*client, &mut **stream, 1 << 20);
        assert!(now_ms() - start_ms < 50, "it waited for a timer");
        assert_eq!(WAKES.get(), 0);
    }
}

fn a_segment_in_the_wrong_queue_reaches_its_connection() {
    let (_stack, mut listener) = start();
    let mut pairs = one_on_each(&mut *listener);
    for queue in 0..cores::count() {
        wire(|wire| wire.flows.values_mut().for_each(|flow| *flow = queue));
        pairs.iter().for_each(|(client, _)| assert_eq!(client.send(b"ping"), 4));
        let start_ms = now_ms();
        pairs.iter_mut().for_each(|(_, stream)| assert_eq!(read_some(&mut **stream).unwrap(), b"ping"));
        assert!(now_ms() - start_ms < 5, "it waited for a timer");
        run_for_ms(100);
    }
}

/// Each SYN is for a closed port, so each gets one reset.
fn no_stray_is_lost_while_core_0_is_busy() {
    let (_stack, _listener) = start();
    let strays = 3 * INBOX_MAX_FRAMES;
    let frame = tcp(CLIENT, &TcpRepr { dst_port: PORT + 1, ..syn(5000) });
    BUSY_CORE.set(Some(0));
    wire(|wire| {
        wire.unplugged = true;
        wire.transmit_queue_is_long = true;
        wire.flows.insert(5000, 1);
        wire.to_server.extend(std::iter::repeat_n(frame, strays));
    });
    run_for_ms(5);
    assert_eq!(wire(|wire| (wire.to_server.len(), wire.to_client.len())), (strays - INBOX_MAX_FRAMES, 0));
    BUSY_CORE.set(None);
    run_for_ms(5);
    assert_eq!(wire(|wire| (wire.to_server.len(), wire.to_client.len())), (0, strays));
}
