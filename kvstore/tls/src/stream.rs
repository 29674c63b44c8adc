//! One connection. Its handshake goes on inside its reads, writes and waits.
//!
//! - Every whole record that has been read has been decrypted. So only `plain` can hold input that the socket does not show.
//! - A write succeeds only once its whole record is in the socket. Until then it is `owed`, and the caller offers it again.
//! - What it holds beyond [`crate::limits::CONNECTION_BYTES`] is charged before it is taken, and given back when it waits.
//! - A failure is final.

use crate::failures::{self, Failures};
use crate::limits::*;
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::SocketAddr;
use pavo_api::memory::{Account, Purpose};
use pavo_api::net::{Interest, NetError, Stream};
use pavo_api::{Instant, runtime, turn};
use rustls::client::{ClientConnectionData, UnbufferedClientConnection};
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{ConnectionState, EncodeError, EncodeTlsData, UnbufferedStatus};

/// Whose account pays for a connection's buffers.
pub type Payer = Arc<dyn AsRef<Account> + Send + Sync>;

/// What rustls's two kinds of connection have in common.
pub trait Side: Send {
    type Data;

    fn process<'c, 'i>(&'c mut self, input: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data>;

    /// Whether the handshake goes on, and whether there are records of its own to send.
    fn state(&self) -> (bool, bool);
}

macro_rules! side {
    ($connection:ty, $data:ty) => {
        impl Side for $connection {
            type Data = $data;

            fn process<'c, 'i>(&'c mut self, input: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, $data> {
                self.process_tls_records(input)
            }

            fn state(&self) -> (bool, bool) {
                (self.is_handshaking(), self.wants_write())
            }
        }
    };
}
side!(UnbufferedServerConnection, ServerConnectionData);
side!(UnbufferedClientConnection, ClientConnectionData);

pub struct Handshake {
    pub deadline: Instant,
    /// The bytes of this side's chain.
    pub chain_bytes: usize,
    /// Of a server: where a failure is counted, and what a client that speaks no TLS is told.
    pub welcome: Option<(Arc<Failures>, &'static [u8])>,
}

/// What [`TlsStream::pump`] is to do once it has decrypted all that it can.
#[derive(Clone, Copy)]
enum Then<'a> {
    Nothing,
    Encrypt(&'a [u8]),
    Close,
}

pub struct TlsStream<S: Side> {
    socket: Box<dyn Stream>,
    side: S,
    payer: Payer,
    charged_bytes: usize,
    /// `None` once it is done.
    handshake: Option<Handshake>,
    handshake_input_bytes: usize,
    /// The first `filled` bytes are the start of a record, or of a handshake's message.
    incoming: Vec<u8>,
    filled: usize,
    /// Decrypted, and not yet read.
    plain: Vec<u8>,
    /// The bytes from `sent` on are not yet in the socket.
    outgoing: Vec<u8>,
    sent: usize,
    owed: usize,
    at_end: bool,
    failure: Option<NetError>,
}

fn append<Data>(outgoing: &mut Vec<u8>, mut records: EncodeTlsData<'_, Data>) {
    if let Err(EncodeError::InsufficientSize(needed)) = records.encode(&mut []) {
        let start = outgoing.len();
        outgoing.resize(start + needed.required_size, 0);
        records.encode(&mut outgoing[start..]).expect("there is room");
    }
}

impl<S: Side> TlsStream<S> {
    pub fn new(socket: Box<dyn Stream>, side: S, payer: Payer, handshake: Handshake) -> Self {
        Self {
            socket,
            side,
            payer,
            charged_bytes: 0,
            handshake: Some(handshake),
            handshake_input_bytes: 0,
            incoming: alloc::vec![0; SMALL_BUFFER_BYTES],
            filled: 0,
            plain: Vec::new(),
            outgoing: Vec::new(),
            sent: 0,
            owed: 0,
            at_end: false,
            failure: None,
        }
    }

    /// For the side that speaks first.
    pub fn shake_hands(&mut self) -> Result<(), NetError> {
        self.pump(&mut [], Then::Nothing).map_err(|error| self.fail(error))?;
        while self.handshake.is_some() {
            self.wait(Interest::Read, None);
            match self.receive(&mut []) {
                Ok(_) | Err(NetError::WouldBlock) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Makes the charge fit buffers of these sizes. Input counts twice, since it becomes `plain`.
    fn settle(&mut self, incoming_bytes: usize, outgoing_bytes: usize, purpose: Purpose) -> bool {
        let handshake = self.handshake.as_ref().filter(|_| self.filled + self.handshake_input_bytes > 0);
        let wanted = 2 * incoming_bytes.saturating_sub(SMALL_BUFFER_BYTES)
            + outgoing_bytes.saturating_sub(SMALL_BUFFER_BYTES)
            + self.handshake_input_bytes.saturating_sub(CHAIN_BYTES)
            + handshake.map_or(0, |it| HANDSHAKE_BYTES + 2 * (it.chain_bytes + self.handshake_input_bytes));
        let account = (*self.payer).as_ref();
        if wanted < self.charged_bytes {
            account.give_back(self.charged_bytes - wanted);
        } else if wanted > self.charged_bytes && !account.take(wanted - self.charged_bytes, purpose) {
            return false;
        }
        self.charged_bytes = wanted;
        true
    }

    #[cold]
    fn shrink(&mut self) {
        if self.filled == 0 && self.plain.is_empty() && self.incoming.len() > SMALL_BUFFER_BYTES {
            (self.incoming, self.plain) = (alloc::vec![0; SMALL_BUFFER_BYTES], Vec::new());
        }
        if self.outgoing.is_empty() && self.outgoing.capacity() > SMALL_BUFFER_BYTES {
            self.outgoing = Vec::new();
        }
        self.settle(self.incoming.len(), self.outgoing.capacity(), Purpose::Speed);
    }

    #[cold]
    fn fail(&mut self, error: NetError) -> NetError {
        let welcome = self.handshake.take().and_then(|handshake| handshake.welcome);
        // One that has sent nothing and left only wanted to know that the port is open.
        if let Some((failures, refusal)) = welcome.filter(|_| self.handshake_input_bytes > 0 || !self.at_end) {
            failures.note(self.socket.peer_address(), error);
            if error == failures::NOT_TLS {
                (self.outgoing, self.sent) = (refusal.into(), 0);
            }
        }
        // The peer is told why, if its socket has room.
        let _ = self.flush().or_else(|_| self.flush());
        *self.failure.insert(error)
    }

    fn flush(&mut self) -> Result<(), NetError> {
        while self.sent < self.outgoing.len() {
            self.sent += self.socket.write(&self.outgoing[self.sent..])?;
        }
        self.outgoing.clear();
        self.sent = 0;
        Ok(())
    }

    /// Decrypts each whole record, into `sink` as far as that goes, and says how far.
    fn pump(&mut self, sink: &mut [u8], then: Then<'_>) -> Result<usize, NetError> {
        let (mut len, mut failure) = (0, None);
        loop {
            let input = if failure.is_none() { &mut self.incoming[..self.filled] } else { &mut [][..] };
            let UnbufferedStatus { discard, state } = self.side.process(input);
            let mut is_done = false;
            match state {
                Ok(ConnectionState::ReadTraffic(mut records)) => {
                    while let Some(Ok(record)) = records.next_record() {
                        let (now, later) = record.payload.split_at(record.payload.len().min(sink.len() - len));
                        sink[len..][..now.len()].copy_from_slice(now);
                        len += now.len();
                        self.plain.reserve_exact(later.len());
                        self.plain.extend_from_slice(later);
                    }
                    is_done = discard == self.filled && self.handshake.is_none() && matches!(then, Then::Nothing);
                }
                Ok(ConnectionState::EncodeTlsData(records)) => append(&mut self.outgoing, records),
                Ok(ConnectionState::TransmitTlsData(records)) => records.done(),
                Ok(ConnectionState::PeerClosed) => self.at_end = true,
                Ok(ConnectionState::WriteTraffic(mut writer)) => {
                    is_done = true;
                    if !matches!(then, Then::Nothing) {
                        let (start, bytes) = (self.outgoing.len(), if let Then::Encrypt(it) = then { it } else { &[] });
                        self.outgoing.reserve_exact(bytes.len() + RECORD_SPARE_BYTES);
                        self.outgoing.resize(start + bytes.len() + RECORD_SPARE_BYTES, 0);
                        let room = &mut self.outgoing[start..];
                        let written = match then {
                            Then::Close => writer.queue_close_notify(room),
                            _ => writer.encrypt(bytes, room),
                        };
                        self.outgoing.truncate(start + written.as_ref().unwrap_or(&0));
                        written.or(Err(NetError::Tls("the connection's keys are used up")))?;
                        self.owed = bytes.len();
                    }
                }
                Ok(_) => is_done = true,
                Err(error) => failure = failure.or(Some(failures::cause(&error))),
            }
            if let Some(failure) = failure {
                // Until its alert has been taken out.
                if self.side.state().1 {
                    continue;
                }
                return Err(failure);
            }
            self.incoming.copy_within(discard..self.filled, 0);
            self.filled -= discard;
            if is_done {
                return Ok(len);
            }
        }
    }

    #[cold]
    fn grow(&mut self) -> Result<(), NetError> {
        let is_first = self.incoming.len() < RECORD_MAX_BYTES;
        let bytes = if is_first { RECORD_MAX_BYTES } else { HANDSHAKE_INPUT_MAX_BYTES };
        if bytes == self.incoming.len() {
            return Err(failures::TOO_LONG);
        }
        self.settle(bytes, self.outgoing.capacity(), Purpose::Input).then_some(()).ok_or(NetError::OutOfMemory)?;
        self.incoming.reserve_exact(bytes - self.incoming.len());
        self.incoming.resize(bytes, 0);
        Ok(())
    }

    #[cold]
    fn go_on_shaking(&mut self, received: usize, sink: &mut [u8]) -> Result<usize, NetError> {
        self.handshake_input_bytes += received;
        if received == 0 || self.handshake_input_bytes > HANDSHAKE_INPUT_MAX_BYTES {
            return Err(if received == 0 { failures::ABANDONED } else { failures::TOO_LONG });
        }
        if !self.settle(self.incoming.len(), self.outgoing.capacity(), Purpose::Input) {
            return Err(NetError::OutOfMemory);
        }
        // A signature takes longer than a turn.
        turn::spend(turn::TURN_WORK);
        let len = self.pump(sink, Then::Nothing)?;
        self.handshake.take_if(|_| !self.side.state().0);
        Ok(len)
    }

    /// Reads the socket once, and says how much that put in `sink`, and whether more is likely to wait.
    fn receive(&mut self, sink: &mut [u8]) -> Result<(usize, bool), NetError> {
        self.failure.map_or(Ok(()), Err)?;
        let mut attempt = || {
            if self.handshake.as_ref().is_some_and(|handshake| runtime().now() >= handshake.deadline) {
                return Err(failures::SLOW);
            }
            if self.filled == self.incoming.len() {
                self.grow()?;
            }
            let received = self.socket.read(&mut self.incoming[self.filled..])?;
            self.filled += received;
            self.at_end |= received == 0;
            let is_full = self.filled == self.incoming.len();
            let len = match self.handshake {
                Some(_) => self.go_on_shaking(received, sink)?,
                None => self.pump(sink, Then::Nothing)?,
            };
            let chain_bytes = self.handshake.as_ref().map_or(0, |handshake| handshake.chain_bytes);
            if self.outgoing.len() > UNSENT_MAX_BYTES + chain_bytes {
                self.flush().or(Err(NetError::Reset))?;
            }
            Ok((len, is_full))
        };
        attempt().map_err(|error| if error == NetError::WouldBlock { error } else { self.fail(error) })
    }
}

impl<S: Side> Stream for TlsStream<S> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, NetError> {
        let mut len = self.plain.len().min(buffer.len());
        buffer[..len].copy_from_slice(&self.plain[..len]);
        self.plain.drain(..len);
        let mut may_have_more = true;
        while len < buffer.len() && may_have_more && !self.at_end {
            match self.receive(&mut buffer[len..]) {
                Ok((more, is_full)) => (len, may_have_more) = (len + more, is_full),
                Err(error) if len == 0 => return Err(error),
                Err(_) => break,
            }
        }
        if len > 0 || self.at_end { Ok(len) } else { Err(NetError::WouldBlock) }
    }

    fn write(&mut self, bytes: &[u8]) -> Result<usize, NetError> {
        assert!(bytes.len() >= self.owed, "a write that had to wait is made again");
        if self.handshake.is_some() {
            self.receive(&mut [])?;
        }
        self.failure.map_or(Ok(()), Err)?;
        if self.owed == 0 && !bytes.is_empty() {
            self.flush()?;
            let mut len = bytes.len().min(RECORD_PLAIN_MAX_BYTES);
            let room = self.outgoing.capacity().max(SMALL_BUFFER_BYTES);
            if len + RECORD_SPARE_BYTES > room
                && !self.settle(self.incoming.len(), len + RECORD_SPARE_BYTES, Purpose::Speed)
            {
                len = room - RECORD_SPARE_BYTES;
            }
            self.pump(&mut [], Then::Encrypt(&bytes[..len])).map_err(|error| self.fail(error))?;
            if self.owed == 0 {
                return Err(if self.at_end { NetError::Reset } else { NetError::WouldBlock });
            }
        }
        self.flush()?;
        Ok(core::mem::take(&mut self.owed))
    }

    fn wait(&mut self, mut interest: Interest, mut deadline: Option<Instant>) {
        let wants_input = interest != Interest::Write;
        if self.failure.is_some() || wants_input && (self.at_end || !self.plain.is_empty()) {
            return;
        }
        if let Some(handshake) = &self.handshake {
            (interest, deadline) =
                (Interest::Read, Some(deadline.unwrap_or(handshake.deadline).min(handshake.deadline)));
        }
        if interest == Interest::Read && self.flush() == Err(NetError::WouldBlock) {
            interest = Interest::ReadOrWrite;
        }
        if self.charged_bytes > 0 {
            self.shrink();
        }
        self.socket.wait(interest, deadline);
    }

    fn local_address(&self) -> SocketAddr {
        self.socket.local_address()
    }

    fn peer_address(&self) -> SocketAddr {
        self.socket.peer_address()
    }

    fn core(&self) -> usize {
        self.socket.core()
    }
}

impl<S: Side> Drop for TlsStream<S> {
    fn drop(&mut self) {
        if self.failure.is_none() && self.handshake.is_none() {
            // A peer that has no room for this learns of the end from the socket.
            let _ = self.pump(&mut [], Then::Close).and_then(|_| self.flush());
        }
        (*self.payer).as_ref().give_back(self.charged_bytes);
    }
}
