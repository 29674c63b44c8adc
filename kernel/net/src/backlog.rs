//! The listening ports, each with the connections from every core that wait to be accepted.

use crate::table::Id;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::net::SocketAddr;
use pavo_api::FiberId;
use pavo_api::net::NetError;

/// All that a stream needs to know of its connection, so that accepting takes no engine's lock.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub core: usize,
    pub id: Id,
    pub local: SocketAddr,
    pub peer: SocketAddr,
}

pub struct Backlog {
    port: u16,
    pub connections: VecDeque<Ticket>,
    pub waiter: Option<FiberId>,
}

#[derive(Default)]
pub struct Backlogs(Vec<Backlog>);

impl Backlogs {
    pub fn find(&mut self, port: u16) -> Option<&mut Backlog> {
        self.0.iter_mut().find(|backlog| backlog.port == port)
    }

    pub fn open(&mut self, port: u16) -> Result<(), NetError> {
        if port == 0 || self.find(port).is_some() {
            return Err(NetError::PortInUse(port));
        }
        self.0.try_reserve(1).map_err(|_| NetError::OutOfMemory)?;
        self.0.push(Backlog { port, connections: VecDeque::new(), waiter: None });
        Ok(())
    }

    /// Gives the connections that were never accepted.
    pub fn close(&mut self, port: u16) -> VecDeque<Ticket> {
        let position = self.0.iter().position(|backlog| backlog.port == port);
        self.0.swap_remove(position.expect("a listener has a backlog")).connections
    }

    /// Gives `false` if nobody listens on the connection's port, or there is no memory.
    pub fn offer(&mut self, ticket: Ticket) -> bool {
        let Some(backlog) = self.find(ticket.local.port()) else { return false };
        if backlog.connections.try_reserve(1).is_err() {
            return false;
        }
        backlog.connections.push_back(ticket);
        if let Some(fiber) = backlog.waiter.take() {
            pavo_api::runtime().unpark(fiber);
        }
        true
    }
}
