//! Accepts clients, and gives each a fiber.

use crate::clients::Client;
use crate::connection::Connection;
use crate::execute::Shared;
use crate::prelude::*;
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use pavo_api::net::{Listener, Stream};
use pavo_api::sync::SpinLock;
use pavo_api::{cores, runtime, turn};
use pavo_tls::{Asking, Gate};

const GATE: Gate = Gate { asking: Asking::AsSet, refusal: b"-ERR this port needs TLS\r\n" };

pub fn accept(server: &Arc<Shared>, mut listener: Box<dyn Listener>, is_tls: bool) {
    while !server.is_stopping() {
        turn::spend(16 * turn::STEP_WORK);
        match listener.accept() {
            Ok(stream) => welcome(server, stream, is_tls),
            Err(_) => runtime().sleep(Duration::from_millis(10)),
        }
    }
}

fn serve(server: &Arc<Shared>, stream: Box<dyn Stream>, is_tls: bool) {
    let client = Client { is_tls, ..server.new_client(Some((stream.peer_address(), stream.local_address()))) };
    if let Some(stream) = if is_tls { server.tls.accept(stream, GATE, client.peer.clone()) } else { Some(stream) } {
        Connection::new(server.clone(), stream, client).serve();
    }
}

fn welcome(server: &Arc<Shared>, stream: Box<dyn Stream>, is_tls: bool) {
    let tls_bytes = if is_tls { pavo_tls::limits::CONNECTION_BYTES } else { 0 };
    let memory = server.peers.budget.wait_to_stand(limits::CONNECTION_BYTES + tls_bytes);
    let (best, has_memory) = (stream.core(), memory.is_ok());
    // The stream is shared, so that it is still here to be told if no fiber can be had.
    let slot = Arc::new(SpinLock::new(Some((stream, memory))));
    let (shared, handed) = (server.clone(), slot.clone());
    let body = move || {
        let Some((stream, _memory)) = handed.lock().take() else { return };
        serve(&shared, stream, is_tls);
        shared.stats.sockets.fetch_sub(1, Relaxed);
    };
    let starts_on = |core| runtime().spawn_on(core, "redis-client", Box::new(body.clone())).is_ok();
    let refusal: &[u8] = if server.stats.sockets.fetch_add(1, Relaxed) >= server.setting(Id::MaxClients) as u64 {
        b"-ERR max number of clients reached\r\n"
    } else if !has_memory || !(best..cores::count()).chain(0..best).any(starts_on) {
        b"-ERR no memory for another client\r\n"
    } else {
        server.stats.connections.fetch_add(1, Relaxed);
        return;
    };
    server.stats.sockets.fetch_sub(1, Relaxed);
    server.stats.rejected_connections.fetch_add(1, Relaxed);
    let stream = slot.lock().take();
    // The client is turned away whether or not it hears why. Over TLS that would take a handshake.
    if let Some((mut stream, _)) = stream.filter(|_| !is_tls) {
        let _ = stream.write(refusal);
    }
}
