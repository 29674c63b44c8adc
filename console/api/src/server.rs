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
use core::sync::atomic::Ordering;
use core::time::Duration;
use pavo_api::memory::{self, Account, Standing};
use pavo_api::net::{Listener, NetError, Network, Stream};
use pavo_api::runtime;
use pavo_redis::settings::Id;
use pavo_redis::{Server, tls_limits};

const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const NEEDS_HTTPS: &[u8] =
    b"HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\nThe console needs https://\n";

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
            let (core, has_tls) = (stream.core(), self.server.console_has_tls());
            let standing = match self.admit(has_tls) {
                Ok(standing) => standing,
                // To say why would take a handshake.
                Err(_) if has_tls => continue,
                Err(refusal) => {
                    Channel::new(stream).send(&refusal.into(), false, false);
                    continue;
                }
            };
            self.connections.fetch_add(1, Ordering::Relaxed);
            let console = self.clone();
            let body = move || {
                console.serve(stream, has_tls);
                drop(standing);
                console.connections.fetch_sub(1, Ordering::Relaxed);
            };
            if runtime().spawn_on(core, "console", Box::new(body)).is_err() {
                self.connections.fetch_sub(1, Ordering::Relaxed);
            }
        }
    }

    fn admit(&self, has_tls: bool) -> http::Result<Standing> {
        if self.connections.load(Ordering::Relaxed) >= CONNECTIONS_MAX {
            return Err(Refusal::new(503, format!("the console is limited to {CONNECTIONS_MAX} connections")));
        }
        let bytes = CONNECTION_BYTES + if has_tls { tls_limits::CONNECTION_BYTES } else { 0 };
        runtime().budget().stand(bytes).map_err(|_| Refusal::new(503, "there is no memory for another connection"))
    }

    fn serve(&self, stream: Box<dyn Stream>, has_tls: bool) {
        let (peer, account) = (stream.peer_address(), Arc::new(Account::new(runtime().budget())));
        let stream = if has_tls { self.server.secure(stream, account.clone(), NEEDS_HTTPS) } else { Some(stream) };
        let Some(mut channel) = stream.map(Channel::new) else { return };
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
