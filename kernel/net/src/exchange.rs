//! Questions over UDP that wait for their answers, on any core.

use crate::limits::{ANSWER_MAX_BYTES, ANSWERS_MAX, EPHEMERAL_PORTS};
use alloc::vec::Vec;
use pavo_api::net::NetError;
use pavo_api::{FiberId, runtime};
use smoltcp::wire::IpAddress;

struct Exchange {
    port: u16,
    server: (IpAddress, u16),
    fiber: FiberId,
    answers: Vec<Vec<u8>>,
}

#[derive(Default)]
pub struct Exchanges(Vec<Exchange>);

impl Exchanges {
    /// Gives a port for the calling fiber, which one who would forge an answer has to guess.
    pub fn open(&mut self, server: (IpAddress, u16), random: usize) -> Result<u16, NetError> {
        let mut ports = EPHEMERAL_PORTS.skip(random % EPHEMERAL_PORTS.len()).chain(EPHEMERAL_PORTS);
        let port = ports.find(|&port| self.0.iter().all(|it| it.port != port)).ok_or(NetError::OutOfMemory)?;
        self.0.push(Exchange { port, server, fiber: runtime().current(), answers: Vec::new() });
        Ok(port)
    }

    pub fn close(&mut self, port: u16) {
        self.0.retain(|exchange| exchange.port != port);
    }

    pub fn take_answers(&mut self, port: u16) -> Vec<Vec<u8>> {
        self.0.iter_mut().find(|it| it.port == port).map(|it| core::mem::take(&mut it.answers)).unwrap_or_default()
    }

    pub fn deliver(&mut self, from: (IpAddress, u16), port: u16, data: &[u8]) {
        if let Some(exchange) = self.0.iter_mut().find(|it| (it.port, it.server) == (port, from))
            && exchange.answers.len() < ANSWERS_MAX
            && data.len() <= ANSWER_MAX_BYTES
        {
            exchange.answers.push(data.into());
            runtime().unpark(exchange.fiber);
        }
    }
}
