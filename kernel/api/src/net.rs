//! TCP, and the names of hosts.
//!
//! Reads and writes never wait. A fiber waits in [`Stream::wait`], which an unpark also ends, so one fiber can serve
//! its socket and take messages from others.

use crate::runtime::Instant;
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NetError {
    #[error("the socket is not ready")]
    WouldBlock,
    #[error("the connection was reset")]
    Reset,
    #[error("port {0} is in use")]
    PortInUse(u16),
    #[error("no memory for another socket")]
    OutOfMemory,
    #[error("the connection was refused")]
    Refused,
    #[error("the host did not answer in time")]
    TimedOut,
    #[error("there is no route to the host")]
    Unreachable,
    #[error("no host has that name")]
    UnknownName,
    #[error("no name server is known; set dns=ADDRESS")]
    NoNameServer,
    #[error("no name server gave an answer")]
    NameServer,
    #[error("TLS failed: {0}")]
    Tls(&'static str),
}

/// Digits and dots alone are a mistyped address, and so no name.
pub fn is_host_name(text: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let name = text.strip_suffix('.').unwrap_or(text);
    name.len() <= 253 && name.split('.').all(is_label) && name.contains(|it: char| it != '.' && !it.is_ascii_digit())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    Read,
    Write,
    ReadOrWrite,
}

/// One connection. Dropping it sends what was written, for a bounded time, and then closes.
pub trait Stream: Send {
    /// `Ok(0)` means that the peer has sent all it will.
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, NetError>;

    /// Queues some of `bytes`, at least one, to be sent without delay. After `WouldBlock`, the next write must begin
    /// with the same bytes: TLS may have sent a part of them.
    fn write(&mut self, bytes: &[u8]) -> Result<usize, NetError>;

    /// Parks until the socket is ready or broken, the fiber is unparked, or the deadline passes. Like a park, it may
    /// end for no reason.
    fn wait(&mut self, interest: Interest, deadline: Option<Instant>);

    fn local_address(&self) -> SocketAddr;

    fn peer_address(&self) -> SocketAddr;

    /// The core that handles its packets, and so the best one for its fiber. Any other may use it too.
    fn core(&self) -> usize {
        0
    }
}

pub trait Listener: Send {
    /// Waits for the next connection. After an error it can be called again.
    fn accept(&mut self) -> Result<Box<dyn Stream>, NetError>;
}

pub trait Network: Send + Sync {
    fn listen(&self, port: u16) -> Result<Box<dyn Listener>, NetError>;

    /// Waits for the handshake.
    fn connect(&self, to: SocketAddr, deadline: Instant) -> Result<Box<dyn Stream>, NetError>;

    /// Looks a name up anew, and gives at least one address.
    fn resolve(&self, name: &str, deadline: Instant) -> Result<Vec<IpAddr>, NetError>;
}
