//! The stack as the scheduler and as fibers see it.

use crate::address::Addressing;
use crate::connection::is_opening;
use crate::engine::{Backlog, Engine, Host};
use crate::limits::UNACKNOWLEDGED_MAX_BYTES;
use crate::nic::Nic;
use crate::table::Id;
use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::net::{Ipv4Addr, SocketAddr};
use pavo_api::net::{Interest, Listener, NetError, Network, Stream};
use pavo_api::sync::SpinLock;
use pavo_api::{Instant, runtime};
use smoltcp::socket::tcp::RecvError;

/// One interface and its connections. Clones share them.
#[derive(Clone)]
pub struct Stack(Arc<SpinLock<Engine>>);

#[inline]
fn smoltcp_time(at: Instant) -> smoltcp::time::Instant {
    smoltcp::time::Instant::from_micros((at.0 / 1000) as i64)
}

impl Stack {
    /// `memory_bytes` is the machine's memory, of which connections may hold a share.
    pub fn new(nic: Nic, addressing: Addressing, memory_bytes: u64) -> Self {
        Self(Arc::new(SpinLock::new(Engine::new(nic, addressing, memory_bytes, smoltcp_time(runtime().now())))))
    }

    /// Sends what fibers have written, takes what has arrived, and unparks the fibers concerned. Gives whether any
    /// frame moved. Never switches fibers.
    pub fn poll(&self, now: Instant) -> bool {
        self.0.lock().poll(smoltcp_time(now))
    }

    /// Makes the next frame raise an interrupt, until the next poll. Gives the time at which to poll without one,
    /// which is in the past if work is waiting.
    pub fn prepare_halt(&self) -> Option<Instant> {
        self.0.lock().prepare_halt().map(|at| Instant((at.total_micros() as u64).saturating_mul(1000)))
    }

    /// `None` while DHCP has given no lease.
    pub fn address(&self) -> Option<Ipv4Addr> {
        self.0.lock().host.address()
    }

    /// Whether peers have acknowledged every byte written to them.
    pub fn is_drained(&self) -> bool {
        let table = &mut self.0.lock().host.table;
        table.sending.is_empty() && table.connections().all(|each| each.is_over() || each.socket().send_queue() == 0)
    }

    /// The memory that connections hold.
    pub fn held_bytes(&self) -> u64 {
        self.0.lock().host.table.held_bytes
    }
}

impl Network for Stack {
    fn listen(&self, port: u16) -> Result<Box<dyn Listener>, NetError> {
        let host = &mut self.0.lock().host;
        if port == 0 || host.backlog(port).is_some() {
            return Err(NetError::PortInUse(port));
        }
        host.backlogs.try_reserve(1).map_err(|_| NetError::OutOfMemory)?;
        host.backlogs.push(Backlog { port, connections: VecDeque::new(), waiter: None });
        Ok(Box::new(TcpListener { stack: self.clone(), port }))
    }

    fn connect(&self, to: SocketAddr, deadline: Instant) -> Result<Box<dyn Stream>, NetError> {
        let SocketAddr::V4(to) = to else { return Err(NetError::Unreachable) };
        let random = runtime().random_u64() as usize;
        let mut stream = {
            let host = &mut self.0.lock().host;
            let id = host.connect(*to.ip(), to.port(), random)?;
            TcpStream::new(self, host, id)
        };
        loop {
            stream.wait(Interest::Write, Some(deadline));
            let is_late = runtime().now() >= deadline;
            let mut engine = self.0.lock();
            let socket = engine.host.table.get(stream.id).socket();
            if socket.may_send() {
                // The handshake's last ACK.
                engine.host.table.send_soon(stream.id);
                return Ok(Box::new(stream));
            } else if is_late {
                return Err(NetError::TimedOut);
            } else if !is_opening(socket) {
                return Err(NetError::Refused);
            }
        }
    }
}

struct TcpListener {
    stack: Stack,
    port: u16,
}

impl Listener for TcpListener {
    fn accept(&mut self) -> Result<Box<dyn Stream>, NetError> {
        loop {
            let mut engine = self.stack.0.lock();
            let host = &mut engine.host;
            let backlog = host.backlog(self.port).expect("a listener has a backlog");
            if let Some(id) = backlog.connections.pop_front() {
                return Ok(Box::new(TcpStream::new(&self.stack, host, id)));
            }
            backlog.waiter = Some(runtime().current());
            drop(engine);
            runtime().park(None);
        }
    }
}

impl Drop for TcpListener {
    fn drop(&mut self) {
        let now = smoltcp_time(runtime().now());
        let host = &mut self.stack.0.lock().host;
        while let Some(id) = host.backlog(self.port).and_then(|backlog| backlog.connections.pop_front()) {
            host.release(id, now);
        }
        host.backlogs.retain(|backlog| backlog.port != self.port);
    }
}

struct TcpStream {
    stack: Stack,
    id: Id,
    local: SocketAddr,
    peer: SocketAddr,
}

impl TcpStream {
    fn new(stack: &Stack, host: &mut Host, id: Id) -> Self {
        let tuple = host.table.get(id).tuple;
        let local = (host.address().unwrap_or(Ipv4Addr::UNSPECIFIED), tuple.port).into();
        Self { stack: stack.clone(), id, local, peer: (tuple.peer, tuple.peer_port).into() }
    }
}

impl Stream for TcpStream {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, NetError> {
        let table = &mut self.stack.0.lock().host.table;
        let connection = table.get(self.id);
        let socket = connection.socket();
        if !socket.can_recv() && socket.may_recv() {
            return Err(NetError::WouldBlock);
        }
        match socket.recv_slice(buffer) {
            Ok(bytes) => {
                connection.unacknowledged_bytes += bytes;
                if connection.unacknowledged_bytes >= UNACKNOWLEDGED_MAX_BYTES {
                    table.send_soon(self.id);
                }
                Ok(bytes)
            }
            Err(RecvError::Finished) => Ok(0),
            Err(RecvError::InvalidState) => Err(NetError::Reset),
        }
    }

    fn write(&mut self, bytes: &[u8]) -> Result<usize, NetError> {
        let table = &mut self.stack.0.lock().host.table;
        match table.get(self.id).socket().send_slice(bytes) {
            Ok(0) if !bytes.is_empty() => Err(NetError::WouldBlock),
            Ok(queued) => {
                table.send_soon(self.id);
                Ok(queued)
            }
            Err(_) => Err(NetError::Reset),
        }
    }

    fn wait(&mut self, interest: Interest, deadline: Option<Instant>) {
        let runtime = runtime();
        let fiber = runtime.current();
        {
            let table = &mut self.stack.0.lock().host.table;
            let connection = table.get(self.id);
            if connection.is_ready(interest) {
                return;
            }
            connection.waiter = Some((fiber, interest));
            // No reply is coming for the ACK to ride on, and a client that uses Nagle's algorithm waits for it.
            if connection.unacknowledged_bytes > 0 {
                table.send_soon(self.id);
            }
        }
        runtime.park(deadline);
    }

    fn local_address(&self) -> SocketAddr {
        self.local
    }

    fn peer_address(&self) -> SocketAddr {
        self.peer
    }
}

impl Drop for TcpStream {
    fn drop(&mut self) {
        let now = smoltcp_time(runtime().now());
        self.stack.0.lock().host.release(self.id, now);
    }
}
