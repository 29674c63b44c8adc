//! The stack as the schedulers see it, and as the maker of listeners and streams.

use crate::address::Addressing;
use crate::engine::{self, EngineLock};
use crate::nic::Nic;
use crate::shared::Shared;
use crate::socket::{TcpListener, TcpStream};
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::net::{Ipv4Addr, SocketAddr};
use core::sync::atomic::Ordering;
use pavo_api::net::{Listener, NetError, Network, Stream};
use pavo_api::{Instant, cores, runtime};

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
    pub fn new(nic: Nic, addressing: Addressing) -> Self {
        let shared = Arc::new(Shared::new(cores::count(), runtime().budget()));
        Self { engines: engine::start(nic, addressing, &shared, smoltcp_time(runtime().now())).into(), shared }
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

    /// `None` while DHCP has given no lease.
    pub fn address(&self) -> Option<Ipv4Addr> {
        self.engines[0].lock().host.address()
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
        let SocketAddr::V4(to) = to else { return Err(NetError::Unreachable) };
        Ok(Box::new(TcpStream::connect(self, to, deadline)?))
    }
}
