//! Listeners and streams, which a fiber on any core may use.

use crate::backlog::Ticket;
use crate::connection::is_opening;
use crate::engine::{Engine, EngineLock};
use crate::limits::UNACKNOWLEDGED_MAX_BYTES;
use crate::stack::{Stack, smoltcp_time};
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::net::SocketAddr;
use pavo_api::net::{Interest, Listener, NetError, Stream};
use pavo_api::sync::SpinGuard;
use pavo_api::{Instant, cores, runtime};
use smoltcp::socket::tcp::RecvError;

pub struct TcpListener {
    stack: Stack,
    port: u16,
}

impl TcpListener {
    pub fn open(stack: &Stack, port: u16) -> Result<Self, NetError> {
        stack.shared.backlogs.lock().open(port)?;
        Ok(Self { stack: stack.clone(), port })
    }
}

impl Listener for TcpListener {
    fn accept(&mut self) -> Result<Box<dyn Stream>, NetError> {
        loop {
            let mut backlogs = self.stack.shared.backlogs.lock();
            let backlog = backlogs.find(self.port).expect("a listener has a backlog");
            let ticket = backlog.connections.pop_front();
            backlog.waiter = ticket.is_none().then(|| runtime().current());
            drop(backlogs);
            match ticket {
                Some(ticket) => return Ok(Box::new(TcpStream::new(&self.stack, ticket))),
                None => runtime().park(None),
            }
        }
    }
}

impl Drop for TcpListener {
    fn drop(&mut self) {
        let unaccepted = self.stack.shared.backlogs.lock().close(self.port);
        for ticket in unaccepted {
            drop(TcpStream::new(&self.stack, ticket));
        }
    }
}

pub struct TcpStream {
    engine: Arc<EngineLock>,
    ticket: Ticket,
}

impl TcpStream {
    fn new(stack: &Stack, ticket: Ticket) -> Self {
        Self { engine: stack.engines[ticket.core].clone(), ticket }
    }

    pub fn connect(stack: &Stack, to: SocketAddr, deadline: Instant) -> Result<Self, NetError> {
        let random = runtime().random_u64() as usize;
        let ticket = stack.engines[cores::current()].lock().host.connect(to.ip().into(), to.port(), random)?;
        let mut stream = Self::new(stack, ticket);
        loop {
            stream.wait(Interest::Write, Some(deadline));
            let is_late = runtime().now() >= deadline;
            let mut engine = stream.engine.lock();
            let socket = engine.host.table.get(ticket.id).socket();
            if socket.may_send() {
                // The handshake's last ACK.
                stream.send_soon(engine);
                return Ok(stream);
            } else if is_late {
                return Err(NetError::TimedOut);
            } else if !is_opening(socket) {
                return Err(NetError::Refused);
            }
        }
    }

    /// Gives the connection a turn to send, and unlocks its engine.
    #[inline(always)]
    fn send_soon(&self, mut engine: SpinGuard<'_, Engine>) {
        // Whoever put the first connection in the list has seen to it that the core will poll.
        let must_wake = self.ticket.core != cores::current() && engine.host.table.sending.is_empty();
        engine.host.table.send_soon(self.ticket.id);
        drop(engine);
        if must_wake {
            runtime().wake_core(self.ticket.core);
        }
    }
}

impl Stream for TcpStream {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, NetError> {
        let mut engine = self.engine.lock();
        let connection = engine.host.table.get(self.ticket.id);
        let socket = connection.socket();
        if !socket.can_recv() && socket.may_recv() {
            return Err(NetError::WouldBlock);
        }
        match socket.recv_slice(buffer) {
            Ok(bytes) => {
                connection.unacknowledged_bytes += bytes;
                if connection.unacknowledged_bytes >= UNACKNOWLEDGED_MAX_BYTES {
                    self.send_soon(engine);
                }
                Ok(bytes)
            }
            Err(RecvError::Finished) => Ok(0),
            Err(RecvError::InvalidState) => Err(NetError::Reset),
        }
    }

    fn write(&mut self, bytes: &[u8]) -> Result<usize, NetError> {
        let mut engine = self.engine.lock();
        match engine.host.table.get(self.ticket.id).socket().send_slice(bytes) {
            Ok(0) if !bytes.is_empty() => Err(NetError::WouldBlock),
            Ok(queued) => {
                self.send_soon(engine);
                Ok(queued)
            }
            Err(_) => Err(NetError::Reset),
        }
    }

    fn wait(&mut self, interest: Interest, deadline: Option<Instant>) {
        let runtime = runtime();
        let fiber = runtime.current();
        {
            let mut engine = self.engine.lock();
            let connection = engine.host.table.get(self.ticket.id);
            if connection.is_ready(interest) {
                return;
            }
            connection.waiter = Some((fiber, interest));
            // No reply is coming for the ACK to ride on, and a client that uses Nagle's algorithm waits for it.
            if connection.unacknowledged_bytes > 0 {
                self.send_soon(engine);
            }
        }
        runtime.park(deadline);
    }

    fn local_address(&self) -> SocketAddr {
        self.ticket.local
    }

    fn peer_address(&self) -> SocketAddr {
        self.ticket.peer
    }

    fn core(&self) -> usize {
        self.ticket.core
    }
}

impl Drop for TcpStream {
    fn drop(&mut self) {
        let now = smoltcp_time(runtime().now());
        let mut engine = self.engine.lock();
        engine.host.table.get(self.ticket.id).release(now);
        self.send_soon(engine);
    }
}
