//! One connection, with a deadline on everything that the peer must do.

use super::{Refusal, Request, Response, Result};
use crate::limits::TRANSFER_TIMEOUT_MS;
use alloc::boxed::Box;
use alloc::format;
use alloc::vec::Vec;
use core::time::Duration;
use pavo_api::net::{Interest, NetError, Stream};
use pavo_api::runtime;

const READ_BYTES: usize = 2048;
const TIMEOUT: Duration = Duration::from_millis(TRANSFER_TIMEOUT_MS);
/// The pause before looking again at a request that has come in part, so that a trickle costs few parses.
const TRICKLE_PAUSE: Duration = Duration::from_millis(10);

pub struct Channel {
    stream: Box<dyn Stream>,
    input: Vec<u8>,
}

impl Channel {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self { stream, input: Vec::new() }
    }

    /// `None` when the peer has gone, or has been idle too long.
    pub fn receive(&mut self) -> Option<Result<Request>> {
        let deadline = runtime().now() + TIMEOUT;
        let mut buffer = [0; READ_BYTES];
        loop {
            if let Some(parsed) = Request::parse(&self.input).transpose() {
                return Some(parsed.map(|(request, bytes)| {
                    self.input.drain(..bytes);
                    request
                }));
            }
            if runtime().now() >= deadline {
                let late = Refusal::new(408, format!("a request must arrive within {} seconds", TIMEOUT.as_secs()));
                return (!self.input.is_empty()).then_some(Err(late));
            }
            match self.stream.read(&mut buffer) {
                Ok(bytes @ 1..) => self.input.extend_from_slice(&buffer[..bytes]),
                Err(NetError::WouldBlock) => {
                    self.stream.wait(Interest::Read, Some(deadline));
                    if !self.input.is_empty() {
                        runtime().sleep(TRICKLE_PAUSE);
                    }
                }
                Ok(0) | Err(_) => return None,
            }
        }
    }

    /// Gives whether the peer took it all.
    pub fn send(&mut self, response: &Response, head_only: bool, keep_alive: bool) -> bool {
        let head = response.head(keep_alive);
        let body = if head_only || !response.has_body() { &[][..] } else { &response.body };
        let Some(produce) = response.producer.as_ref().filter(|_| !head_only) else {
            return self.write(&[head.as_bytes(), body]);
        };
        // The head waits for the first piece, so that a failure to start is an ordinary refusal.
        let mut head = Some(head);
        let outcome = produce(&mut |piece| {
            piece.is_empty() || {
                let start = format!("{}{:x}\r\n", head.take().unwrap_or_default(), piece.len());
                self.write(&[start.as_bytes(), piece, b"\r\n"])
            }
        });
        match (outcome, head) {
            (Ok(()), head) => self.write(&[head.unwrap_or_default().as_bytes(), b"0\r\n\r\n"]),
            (Err(refusal), Some(_)) => self.send(&refusal.into(), false, keep_alive),
            // Without its last chunk, the peer can tell that a body was cut short.
            (Err(_), None) => false,
        }
    }

    fn write(&mut self, parts: &[&[u8]]) -> bool {
        let deadline = runtime().now() + TIMEOUT;
        for mut rest in parts.iter().copied() {
            while !rest.is_empty() {
                match self.stream.write(rest) {
                    Ok(bytes) => rest = &rest[bytes..],
                    Err(NetError::WouldBlock) if runtime().now() < deadline => {
                        self.stream.wait(Interest::Write, Some(deadline));
                    }
                    Err(_) => return false,
                }
            }
        }
        true
    }
}
