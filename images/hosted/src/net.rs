//! TCP through Linux's sockets.

use crate::reactor::Watched;
use mio::net::{TcpListener, TcpStream};
use pavo_api::net::{Interest, Listener, NetError, Network, Stream};
use pavo_api::{Instant, runtime};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

/// With no descriptor to spare, an accept fails at once for as long as a connection waits.
const ACCEPT_RETRY_MS: u64 = 10;
const LOOKUP_POLL_MS: u64 = 1;

/// Listens at one address.
pub struct HostNetwork(pub IpAddr);

impl Network for HostNetwork {
    fn listen(&self, port: u16) -> Result<Box<dyn Listener>, NetError> {
        let listener = TcpListener::bind(SocketAddr::new(self.0, port)).map_err(|_| NetError::PortInUse(port))?;
        Ok(Box::new(Watched::new(listener).map_err(|_| NetError::OutOfMemory)?))
    }

    fn connect(&self, peer: SocketAddr, deadline: Instant) -> Result<Box<dyn Stream>, NetError> {
        let failure = |error: io::Error| match error.kind() {
            ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset => NetError::Refused,
            ErrorKind::TimedOut => NetError::TimedOut,
            _ => NetError::Unreachable,
        };
        let mut socket = TcpStream::connect(peer).and_then(Watched::new).map_err(failure)?;
        let handshake = |socket: &mut TcpStream| {
            socket.take_error()?.map_or(Ok(()), Err)?;
            socket.peer_addr().map_err(|_| ErrorKind::WouldBlock)?;
            socket.set_nodelay(true)?;
            socket.local_addr()
        };
        loop {
            match socket.attempt(Interest::Write, handshake) {
                Ok(local) => return Ok(Box::new(Connection { socket, local, peer, has_read: false })),
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(failure(error)),
                Err(_) if runtime().now() >= deadline => return Err(NetError::TimedOut),
                Err(_) => socket.wait(Interest::Write, Some(deadline)),
            }
        }
    }

    /// The system's resolver blocks, so it gets a thread.
    fn resolve(&self, name: &str, deadline: Instant) -> Result<Vec<IpAddr>, NetError> {
        let name = (name.to_owned(), 0);
        let lookup = std::thread::spawn(move || name.to_socket_addrs());
        while !lookup.is_finished() {
            if runtime().now() >= deadline {
                return Err(NetError::NameServer);
            }
            runtime().sleep(Duration::from_millis(LOOKUP_POLL_MS));
        }
        let found = lookup.join().expect("a lookup does not panic").map_err(|_| NetError::UnknownName)?;
        Ok(found.map(|address| address.ip()).collect())
    }
}

impl Listener for Watched<TcpListener> {
    fn accept(&mut self) -> Result<Box<dyn Stream>, NetError> {
        loop {
            let accepted = self.attempt(Interest::Read, |listener| listener.accept()).and_then(|(socket, peer)| {
                socket.set_nodelay(true)?;
                Ok(Connection { local: socket.local_addr()?, peer, socket: Watched::new(socket)?, has_read: false })
            });
            match accepted.map_err(|error| error.kind()) {
                Ok(connection) => return Ok(Box::new(connection)),
                Err(ErrorKind::WouldBlock) => self.wait(Interest::Read, None),
                Err(ErrorKind::ConnectionAborted | ErrorKind::Interrupted) => {}
                Err(_) => {
                    runtime().sleep(Duration::from_millis(ACCEPT_RETRY_MS));
                    return Err(NetError::OutOfMemory);
                }
            }
        }
    }
}

struct Connection {
    socket: Watched<TcpStream>,
    local: SocketAddr,
    peer: SocketAddr,
    /// Since it last wrote.
    has_read: bool,
}

fn net_error(error: io::Error) -> NetError {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::Interrupted => NetError::WouldBlock,
        _ => NetError::Reset,
    }
}

impl Stream for Connection {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, NetError> {
        let len = self.socket.attempt(Interest::Read, |socket| socket.read(buffer)).map_err(net_error)?;
        if (1..buffer.len()).contains(&len) {
            self.socket.note_drained();
            self.has_read = true;
        }
        Ok(len)
    }

    /// A reply waits for the others of its round, as in the kernel. A client that gets them together sleeps less often,
    /// and waking it is the writer's cost.
    fn write(&mut self, bytes: &[u8]) -> Result<usize, NetError> {
        if std::mem::take(&mut self.has_read) && pavo_fibers::ready_count() > 0 {
            return Err(NetError::WouldBlock);
        }
        self.socket.attempt(Interest::Write, |socket| socket.write(bytes)).map_err(net_error)
    }

    fn wait(&mut self, interest: Interest, deadline: Option<Instant>) {
        self.socket.wait(interest, deadline);
    }

    fn local_address(&self) -> SocketAddr {
        self.local
    }

    fn peer_address(&self) -> SocketAddr {
        self.peer
    }
}
