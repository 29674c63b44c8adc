//! The console's fibers: one that accepts, one for each connection, and one that keeps the history.

use crate::console::{Console, SystemLog};
use crate::history::Reading;
use crate::http::{Channel, Refusal};
use crate::info::Info;
use crate::limits::{CONNECTION_BYTES, CONNECTIONS_MAX};
use crate::{endpoints, http};
use alloc::boxed::Box;
use alloc::format;
use alloc::sync::Arc;
use core::net::SocketAddr;
use core::sync::atomic::Ordering;
use core::time::Duration;
use pavo_api::memory::{self, Account};
use pavo_api::net::{Listener, NetError, Network};
use pavo_api::runtime;
use pavo_redis::Server;
use pavo_redis::settings::Id;

const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Starts the console on the port that `console-port` names. Gives that port, or `None` if the console is off.
pub fn start(server: Server, network: &dyn Network, log: SystemLog) -> Result<Option<u16>, NetError> {
    let Ok(port @ 1..) = u16::try_from(server.settings().number(Id::ConsolePort)) else { return Ok(None) };
    let listener = network.listen(port)?;
    let (access, history, connections) = Default::default();
    let console = Arc::new(Console { server, access, history, log, connections });
    let historian = console.clone();
    runtime().spawn("console history", Box::new(move || historian.keep_history())).or(Err(NetError::OutOfMemory))?;
    runtime().spawn("console listener", Box::new(move || console.accept(listener))).or(Err(NetError::OutOfMemory))?;
    Ok(Some(port))
}

impl Console {
    fn accept(self: Arc<Self>, mut listener: Box<dyn Listener>) {
        loop {
            let Ok(stream) = listener.accept() else {
                runtime().sleep(ACCEPT_RETRY);
                continue;
            };
            let (core, peer, mut channel) = (stream.core(), stream.peer_address(), Channel::new(stream));
            if self.connections.load(Ordering::Relaxed) >= CONNECTIONS_MAX {
                let refusal = Refusal::new(503, format!("the console is limited to {CONNECTIONS_MAX} connections"));
                channel.send(&refusal.into(), false, false);
                continue;
            }
            let Ok(standing) = runtime().budget().stand(CONNECTION_BYTES) else {
                channel.send(&Refusal::new(503, "there is no memory for another connection").into(), false, false);
                continue;
            };
            self.connections.fetch_add(1, Ordering::Relaxed);
            let console = self.clone();
            let body = move || {
                console.serve(channel, peer);
                drop(standing);
                console.connections.fetch_sub(1, Ordering::Relaxed);
            };
            if runtime().spawn_on(core, "console", Box::new(body)).is_err() {
                self.connections.fetch_sub(1, Ordering::Relaxed);
            }
        }
    }

    fn serve(&self, mut channel: Channel, peer: SocketAddr) {
        let account = Account::new(runtime().budget());
        while let Some(received) = channel.receive() {
            let goes_on = memory::metered(&account, || {
                let (answer, head_only, keep_alive) = match received {
                    Ok(request) => {
                        (endpoints::answer(self, &request, peer), request.method == "HEAD", request.keep_alive)
                    }
                    Err(refusal) => (Err(refusal), false, false),
                };
                channel.send(&answer.unwrap_or_else(http::Response::from), head_only, keep_alive) && keep_alive
            });
            if !goes_on {
                return;
            }
            // A client that pipelines requests must not keep the core from Redis's clients.
            runtime().yield_now();
        }
    }

    fn keep_history(&self) {
        loop {
            let info = Info::fetch(&self.server, Reading::SECTIONS);
            let reading = Reading::new(runtime().now(), &info, self.server.latency().buckets);
            let unix_seconds = runtime().unix_micros() / 1_000_000;
            self.history.lock().record(unix_seconds, reading);
            // Aiming for the middle of the next second keeps one sample in each, however late this one was.
            runtime().sleep(Duration::from_micros(1_500_000 - runtime().unix_micros() % 1_000_000));
        }
    }
}
