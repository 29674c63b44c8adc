//! The stack as the schedulers see it, and as the maker of listeners and streams.

use crate::assignment::is_link_local;
use crate::control::Control;
use crate::engine::{self, EngineLock};
use crate::limits::TICK_MS;
use crate::nic::Nic;
use crate::path::Hop;
use crate::settings::Settings;
use crate::shared::Shared;
use crate::socket::{TcpListener, TcpStream};
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};
use core::sync::atomic::Ordering;
use core::time::Duration;
use pavo_api::net::{Listener, NetError, Network, Stream};
use pavo_api::{Instant, cores, runtime};
use smoltcp::wire::{EthernetAddress, IpAddress};

/// One interface and its connections. Clones share them.
#[derive(Clone)]
pub struct Stack {
    pub(crate) engines: Arc<[Arc<EngineLock>]>,
    pub(crate) shared: Arc<Shared>,
}

#[inline]
pub fn smoltcp_time(at: Instant) -> smoltcp::time::Instant {
    smoltcp::time::Instant::from_micros((at.0 / 1000) as i64)
}

impl Stack {
    pub fn new(nic: Nic, settings: Settings) -> Self {
        let control = Control::new(settings, EthernetAddress(nic.mac), nic.mtu);
        let shared = Arc::new(Shared::new(cores::count(), runtime().budget(), control.assignment()));
        Self { engines: engine::start(nic, control, &shared, smoltcp_time(runtime().now())).into(), shared }
    }

    /// For the calling core's connections: sends what fibers have written, takes what has arrived, and unparks the
    /// fibers concerned. Gives whether any frame moved. Never switches fibers.
    pub fn poll(&self, now: Instant) -> bool {
        self.engines[cores::current()].lock().poll(smoltcp_time(now))
    }

    /// Makes the calling core's next frame end its halt. Gives the time at which to poll without one, which is in the
    /// past if work is waiting. Each core must also poll now and then unasked, in case a notification was lost.
    pub fn prepare_halt(&self) -> Option<Instant> {
        let due = self.engines[cores::current()].lock().prepare_halt();
        due.map(|at| Instant((at.total_micros() as u64).saturating_mul(1000)))
    }

    /// Those that reach beyond the link, with IPv4's first.
    pub fn addresses(&self) -> Vec<IpAddr> {
        self.shared.assignment().addresses.iter().filter(|&&own| !is_link_local(own)).map(|&own| own.into()).collect()
    }

    /// Those that DHCP has named.
    pub fn time_servers(&self) -> Vec<IpAddr> {
        self.shared.assignment().time_servers.iter().map(|&server| server.into()).collect()
    }

    /// Sends a datagram once, and waits for an answer that `read` accepts. That is also told how long it took.
    pub(crate) fn exchange<T>(
        &self,
        server: (IpAddress, u16),
        question: &[u8],
        deadline: Instant,
        read: &mut dyn FnMut(&[u8], Duration) -> Option<T>,
    ) -> Result<T, NetError> {
        let (runtime, exchanges) = (runtime(), &self.shared.exchanges);
        let local = self.shared.assignment().source_for(server.0).ok_or(NetError::Unreachable)?;
        let (random, mut sent_at) = (runtime.random_u64() as usize, None);
        let port = exchanges.lock().open(server, random)?;
        let outcome = loop {
            let now = runtime.now();
            let answers = exchanges.lock().take_answers(port);
            if let Some(found) = answers.iter().find_map(|answer| read(answer, now.since(sent_at?))) {
                break Ok(found);
            } else if now >= deadline {
                break Err(sent_at.map_or(NetError::Unreachable, |_| NetError::TimedOut));
            } else if sent_at.is_none() {
                let host = &mut self.engines[cores::current()].lock().host;
                host.advance(smoltcp_time(now));
                if let Some(mac) = host.find_hop(local, server.0, Hop::UNKNOWN).mac {
                    host.link.send_datagram(mac, [(local, port), server], question);
                    sent_at = Some(now);
                }
            }
            runtime.park(Some(sent_at.map_or(now + Duration::from_millis(TICK_MS), |_| deadline)));
        };
        exchanges.lock().close(port);
        outcome
    }

    /// Whether peers have acknowledged every byte written to them.
    pub fn is_drained(&self) -> bool {
        self.engines.iter().all(|engine| engine.lock().host.is_drained())
    }

    /// The memory that connections hold.
    pub fn held_bytes(&self) -> u64 {
        self.shared.held_bytes.load(Ordering::Relaxed)
    }
}

impl Network for Stack {
    fn listen(&self, port: u16) -> Result<Box<dyn Listener>, NetError> {
        Ok(Box::new(TcpListener::open(self, port)?))
    }

    /// The connection belongs to the calling core.
    fn connect(&self, to: SocketAddr, deadline: Instant) -> Result<Box<dyn Stream>, NetError> {
        Ok(Box::new(TcpStream::connect(self, to, deadline)?))
    }

    fn resolve(&self, name: &str, deadline: Instant) -> Result<Vec<IpAddr>, NetError> {
        self.look_up(name, deadline)
    }
}
