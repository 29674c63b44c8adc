//! A client's socket: reading into its requests, writing its replies, and noticing that it has stalled.

use crate::clients::Client;
use crate::execute::Shared;
use crate::settings::Id;
use alloc::boxed::Box;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use pavo_api::net::{Interest, NetError, Stream};
use pavo_api::{Instant, runtime, turn};
use pavo_resp::{Need, Requests};

pub const WAIT_POLL: Duration = Duration::from_millis(100);

/// The connection has ended.
pub struct Closed;

pub type Flow<T = ()> = core::result::Result<T, Closed>;

/// The socket, and the input that has come from it.
pub struct Wire {
    pub stream: Box<dyn Stream>,
    pub requests: Requests,
    /// The peer has sent all it will.
    pub at_end: bool,
}

pub enum Received {
    /// Whether they filled the buffer, so that more are likely to wait.
    Bytes {
        filled: bool,
    },
    Nothing,
    NoRoom,
}

impl Wire {
    #[inline]
    pub fn receive(&mut self, server: &Shared, need: Need) -> Flow<Received> {
        let space = self.requests.space(need);
        let room = space.len();
        if room == 0 {
            return Ok(Received::NoRoom);
        }
        match self.stream.read(space) {
            Ok(0) => self.at_end = true,
            Ok(len) => {
                self.requests.filled(len);
                turn::spend(len);
                server.stats.traffic.local().input_bytes.add(len as u64);
                return Ok(Received::Bytes { filled: len == room });
            }
            Err(NetError::WouldBlock) => {}
            Err(_) => return Err(Closed),
        }
        Ok(Received::Nothing)
    }

    #[inline]
    pub fn wait(&mut self, client: &Client, interest: Interest, deadline: Option<Instant>) -> Flow {
        if !client.peer.is_killed() {
            client.peer.is_waiting.store(true, Relaxed);
            self.stream.wait(interest, deadline);
            client.peer.is_waiting.store(false, Relaxed);
        }
        if client.peer.is_killed() { Err(Closed) } else { Ok(()) }
    }

    #[inline]
    pub fn send(&mut self, server: &Shared, client: &Client, mut bytes: &[u8]) -> Flow {
        server.stats.traffic.local().output_bytes.add(bytes.len() as u64);
        let mut is_slow = false;
        while !bytes.is_empty() {
            match self.stream.write(bytes) {
                Ok(len) => {
                    bytes = &bytes[len..];
                    turn::spend(len);
                    if is_slow {
                        client.peer.last_active.store(runtime().now().0, Relaxed);
                    }
                }
                Err(NetError::WouldBlock) => {
                    if !core::mem::replace(&mut is_slow, true) {
                        client.peer.last_active.store(runtime().now().0, Relaxed);
                    }
                    self.wait_for_room(server, client)?;
                }
                Err(_) => return Err(Closed),
            }
        }
        Ok(())
    }

    /// Goes on reading meanwhile, because many clients send a whole pipeline before they read any reply.
    #[cold]
    fn wait_for_room(&mut self, server: &Shared, client: &Client) -> Flow {
        let deadline = stall_deadline(server, client)?;
        let may_read = !self.at_end && client.is_authenticated && !client.is_closing;
        // It waits for memory only once the client seems to be one of those.
        let need = if client.peer.idle(runtime().now()) < WAIT_POLL { Need::Speed } else { Need::Request };
        match if may_read { self.receive(server, need)? } else { Received::NoRoom } {
            Received::Bytes { .. } => {
                client.peer.last_active.store(runtime().now().0, Relaxed);
                Ok(())
            }
            Received::Nothing if !self.at_end => self.wait(client, Interest::ReadOrWrite, deadline),
            Received::NoRoom if may_read => self.wait(client, Interest::Write, Some(runtime().now() + WAIT_POLL)),
            _ => self.wait(client, Interest::Write, deadline),
        }
    }
}

/// When a client that moves no bytes is to be closed. It fails if that time has come.
pub fn stall_deadline(server: &Shared, client: &Client) -> Flow<Option<Instant>> {
    let seconds = server.setting(Id::StallTimeout) as u64;
    let deadline = Instant(client.peer.last_active.load(Relaxed)) + Duration::from_secs(seconds);
    match seconds {
        0 => Ok(None),
        _ if runtime().now() < deadline => Ok(Some(deadline)),
        _ => {
            server.peers.evicted.fetch_add(1, Relaxed);
            Err(Closed)
        }
    }
}
