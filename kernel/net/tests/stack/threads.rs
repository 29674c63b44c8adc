//! Cores that really run side by side, each on a thread.

use crate::world::*;
use pavo_api::Instant;
use pavo_api::net::{NetError, Stream};
use pavo_net::Stack;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

const CORE_COUNT: usize = 4;
const PATIENCE: Duration = Duration::from_secs(60);

/// One core's scheduler, with an echoing fiber for each stream that it is sent.
fn serve(core: usize, stack: &Stack, streams: Receiver<Box<dyn Stream>>, stop: &AtomicBool) {
    become_core(core, CORE_COUNT);
    let mut served: Vec<(Box<dyn Stream>, Vec<u8>)> = Vec::new();
    let mut buffer = [0; 4096];
    while !stop.load(Ordering::Relaxed) {
        served.extend(streams.try_iter().map(|stream| (stream, Vec::new())));
        served.retain_mut(|(stream, pending)| {
            match stream.read(&mut buffer) {
                Ok(0) => return false,
                Ok(read) => pending.extend(&buffer[..read]),
                Err(error) => assert_eq!(error, NetError::WouldBlock),
            }
            pending.drain(..stream.write(pending).unwrap_or(0));
            true
        });
        stack.poll(Instant(0));
        std::thread::yield_now();
    }
}

/// The clock stands still, so a frame that was lost would never be sent again.
#[test]
fn connections_open_echo_and_close_on_all_cores_at_once() {
    CORES.set(CORE_COUNT);
    let (stack, mut listener) = start();
    ON_THREADS.set(true);
    let stop = Arc::new(AtomicBool::new(false));
    let (mut senders, mut threads) = (Vec::new(), Vec::new());
    for core in 1..CORE_COUNT {
        let ((sender, streams), stack, stop) = (channel(), stack.clone(), stop.clone());
        senders.push(sender);
        threads.push(std::thread::spawn(move || serve(core, &stack, streams, &stop)));
    }
    let started = std::time::Instant::now();
    let run_until = |is_done: &mut dyn FnMut() -> bool| {
        while !is_done() {
            assert!(started.elapsed() < PATIENCE, "stuck");
            step();
        }
    };
    let data: Vec<u8> = (0..100_000).map(|_| fastrand::u8(..)).collect();
    for _ in 0..10 {
        let mut clients: Vec<_> = (0..8).map(|_| (Client::connect(PORT), 0, Vec::new())).collect();
        clients.iter().for_each(|(client, ..)| client.with(|socket| socket.set_ack_delay(None)));
        run_until(&mut || clients.iter().all(|(client, ..)| client.with(|socket| socket.may_send())));
        for _ in &clients {
            fastrand::choice(&senders).unwrap().send(listener.accept().unwrap()).unwrap();
        }
        run_until(&mut || {
            for (client, sent, back) in &mut clients {
                *sent += client.send(&data[*sent..]);
                back.extend(client.receive());
            }
            clients.iter().all(|(.., back)| back.len() == data.len())
        });
        assert!(clients.iter().all(|(.., back)| *back == data));
        clients.iter().for_each(|(client, ..)| client.with(|socket| socket.close()));
        run_until(&mut || stack.held_bytes() == 0);
    }
    stop.store(true, Ordering::Relaxed);
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}
