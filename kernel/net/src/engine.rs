//! Moves frames between the device and the connections, and runs their timers.
//!
//! A socket sends only when it is given a turn: after a write, when its fiber waits for more of a request, when the
//! peer acknowledges part of what is queued, or when it has had none for a tick. So a request's ACK rides on its
//! reply, and a busy connection's timers cost nothing, since each turn runs them.

use crate::address::{self, Addressing, Assignment};
use crate::connection::Phase;
use crate::frame::{self, Kind, Tuple};
use crate::limits::{
    BACKLOG_MAX_CONNECTIONS, COARSE_TICK_MS, EPHEMERAL_PORTS, HALF_OPEN_MAX_CONNECTIONS, LINGER_MS, POLL_MAX_FRAMES,
    TICK_MS, TRANSMIT_RETRY_US,
};
use crate::link::{Congested, Link};
use crate::nic::{Nic, Receiver};
use crate::table::{Id, NEVER, Table};
use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::net::Ipv4Addr;
use pavo_api::net::NetError;
use pavo_api::{FiberId, runtime};
use smoltcp::iface::{SocketHandle, SocketSet};
use smoltcp::socket::dhcpv4;
use smoltcp::socket::tcp::State;
use smoltcp::time::{Duration, Instant};

/// A listening port.
pub struct Backlog {
    pub port: u16,
    pub connections: VecDeque<Id>,
    pub waiter: Option<FiberId>,
}

/// The device's receiving half, and all that its frames act on.
pub struct Engine {
    receiver: Box<dyn Receiver>,
    armed: bool,
    pub host: Host,
}

pub struct Host {
    link: Link,
    pub table: Table,
    pub backlogs: Vec<Backlog>,
    assignment: Option<Assignment>,
    /// Takes every frame that is no connection's, and holds the DHCP client.
    others: SocketSet<'static>,
    dhcp: Option<SocketHandle>,
    next_dhcp: Instant,
    next_tick: Instant,
    /// The time of the last poll.
    now: Instant,
    congested: bool,
}

impl Engine {
    pub fn new(nic: Nic, addressing: Addressing, memory_bytes: u64, now: Instant) -> Self {
        let mut host = Host {
            link: Link::new(nic.mac, nic.offloads, nic.transmitter, runtime().random_u64(), now),
            table: Table::new(memory_bytes, runtime().random_u64()),
            backlogs: Vec::new(),
            assignment: None,
            others: SocketSet::new(Vec::new()),
            dhcp: None,
            next_dhcp: NEVER,
            next_tick: now,
            now,
            congested: false,
        };
        match addressing {
            Addressing::Static(assignment) => host.assign(Some(assignment)),
            Addressing::Dhcp => (host.dhcp, host.next_dhcp) = (Some(host.others.add(address::dhcp_client())), now),
        }
        Self { receiver: nic.receiver, armed: false, host }
    }

    pub fn poll(&mut self, now: Instant) -> bool {
        let host = &mut self.host;
        host.now = now;
        if core::mem::take(&mut self.armed) {
            self.receiver.disarm();
        }
        // Replies go first, so that the device works on them while the next requests are taken.
        let mut worked = host.send();
        let (mut frames, mut met_neighbour) = (0, false);
        while frames < POLL_MAX_FRAMES
            && let Some(frame) = self.receiver.receive()
        {
            frames += 1;
            match frame::classify(&frame, host.address()) {
                Kind::Segment { tuple, opens, payload_bytes } => match host.table.find(tuple) {
                    Some(id) => host.deliver(id, frame.bytes, payload_bytes),
                    None => host.greet(tuple, opens, frame.bytes),
                },
                Kind::Neighbour => {
                    host.deliver_to_others(frame.bytes);
                    met_neighbour = true;
                }
                Kind::Other => host.deliver_to_others(frame.bytes),
                Kind::Unwanted => {}
            }
        }
        if frames > 0 {
            self.receiver.refill();
            worked = true;
        }
        if met_neighbour {
            host.send_what_waited();
        }
        if now >= host.next_timer() {
            host.run_timers();
        }
        worked | host.send()
    }

    /// When to poll again, if no frame comes first.
    pub fn prepare_halt(&mut self) -> Option<Instant> {
        self.armed = true;
        let host = &self.host;
        if !self.receiver.arm() || (!host.table.sending.is_empty() && !host.congested) {
            return Some(Instant::ZERO);
        }
        let retry = if host.congested { host.now + Duration::from_micros(TRANSMIT_RETRY_US) } else { NEVER };
        Some(host.next_timer().min(retry)).filter(|&at| at != NEVER)
    }
}

impl Host {
    #[inline]
    pub fn address(&self) -> Option<Ipv4Addr> {
        self.assignment.map(|assignment| assignment.cidr.address())
    }

    fn assign(&mut self, assignment: Option<Assignment>) {
        address::assign(&mut self.link.interface, assignment);
        self.assignment = assignment;
        // A socket whose address is gone closes at its next turn.
        self.table.send_all_soon();
    }

    pub fn backlog(&mut self, port: u16) -> Option<&mut Backlog> {
        self.backlogs.iter_mut().find(|backlog| backlog.port == port)
    }

    fn deliver_to_others(&mut self, frame: &[u8]) {
        self.link.deliver(self.now, frame, &mut self.others);
        if self.dhcp.is_some() {
            self.next_dhcp = self.now;
        }
    }

    /// Gives a turn to each connection that may have been waiting for a neighbour's hardware address.
    fn send_what_waited(&mut self) {
        if self.link.take_inquiry() {
            self.table.send_all_soon();
        }
    }

    /// Takes a segment that belongs to no connection.
    fn greet(&mut self, tuple: Tuple, opens: bool, frame: &[u8]) {
        let waiting = self.backlog(tuple.port).filter(|_| opens).map(|backlog| backlog.connections.len());
        if waiting.is_some_and(|waiting| waiting >= BACKLOG_MAX_CONNECTIONS) {
            return;
        }
        let Some(id) = waiting.and_then(|_| self.open(tuple)) else {
            // With no socket to take it, the segment is answered by a reset.
            return self.link.deliver(self.now, frame, &mut self.others);
        };
        // smoltcp asks for one neighbour a second, too slowly for many hosts that reconnect after a restart.
        if self.assignment.is_some_and(|it| it.cidr.contains_addr(&tuple.peer)) {
            self.link.deliver(self.now, &frame::introduction(frame), &mut self.others);
        }
        self.deliver(id, frame, 0);
    }

    /// Starts a handshake, on a connection that the caller holds. `random` picks the port.
    pub fn connect(&mut self, peer: Ipv4Addr, peer_port: u16, random: usize) -> Result<Id, NetError> {
        if peer_port == 0 || !self.assignment.is_some_and(|assignment| assignment.reaches(peer)) {
            return Err(NetError::Unreachable);
        }
        let ports = EPHEMERAL_PORTS.skip(random % EPHEMERAL_PORTS.len()).chain(EPHEMERAL_PORTS);
        let tuple = ports.map(|port| Tuple { peer, peer_port, port }).find(|&tuple| self.table.find(tuple).is_none());
        let id = tuple.and_then(|tuple| self.open(tuple)).ok_or(NetError::OutOfMemory)?;
        self.table.establish(id);
        let connection = self.table.get(id);
        let port = connection.tuple.port;
        let socket = connection.socket();
        // A new connection listens.
        socket.close();
        socket.connect(self.link.interface.context(), (peer, peer_port), port).expect("both ends have addresses");
        self.table.send_soon(id);
        Ok(id)
    }

    /// Under a flood of SYNs the oldest handshake gives way, so a client that answers promptly still gets in.
    fn open(&mut self, tuple: Tuple) -> Option<Id> {
        loop {
            if self.table.half_open.len() < HALF_OPEN_MAX_CONNECTIONS
                && let Some(id) = self.table.open(tuple, self.now)
            {
                return Some(id);
            }
            let oldest = *self.table.half_open.front()?;
            self.table.remove(oldest);
        }
    }

    #[inline]
    fn deliver(&mut self, id: Id, frame: &[u8], payload_bytes: usize) {
        let connection = self.table.get(id);
        self.link.deliver(self.now, frame, &mut connection.sockets);
        connection.wake_if_ready();
        let phase = connection.phase;
        let socket = connection.socket();
        let (state, unsent) = (socket.state(), socket.send_queue() > 0);
        if phase == Phase::Held && state == State::Established {
            // A segment with data wakes a fiber, whose reply or next wait gives the socket its turn.
            if unsent && payload_bytes == 0 {
                self.table.send_soon(id);
            }
            return self.table.watch(id);
        }
        match phase {
            Phase::HalfOpen(_) if matches!(state, State::Established | State::CloseWait) => self.admit(id),
            Phase::HalfOpen(_) if state != State::SynReceived => return self.table.remove(id),
            Phase::Closing(_) => connection.discard_input(),
            _ => {}
        }
        if state == State::Closed {
            self.table.unindex(id);
        }
        self.table.send_soon(id);
    }

    /// Puts a connection whose handshake has ended in its listener's backlog.
    fn admit(&mut self, id: Id) {
        self.table.establish(id);
        let port = self.table.get(id).tuple.port;
        if let Some(backlog) = self.backlog(port)
            && backlog.connections.try_reserve(1).is_ok()
        {
            backlog.connections.push_back(id);
            if let Some(fiber) = backlog.waiter.take() {
                runtime().unpark(fiber);
            }
        } else {
            self.release(id, self.now);
        }
    }

    /// Lets go of a held connection, which then closes by itself.
    pub fn release(&mut self, id: Id, now: Instant) {
        let connection = self.table.get(id);
        connection.phase = Phase::Closing(now + Duration::from_millis(LINGER_MS));
        connection.waiter = None;
        connection.discard_input();
        connection.socket().close();
        self.table.send_soon(id);
    }

    /// Gives each connection that asked for it a turn, and gives whether any frame left.
    #[inline]
    fn send(&mut self) -> bool {
        self.congested = false;
        while let Some(id) = self.table.sending.pop_front() {
            self.table.get(id).sending = false;
            if let Err(Congested) = self.turn(id) {
                self.table.send_soon(id);
                self.congested = true;
                break;
            }
        }
        self.link.flush()
    }

    fn turn(&mut self, id: Id) -> Result<(), Congested> {
        let connection = self.table.get(id);
        if let Phase::HalfOpen(deadline) | Phase::Closing(deadline) = connection.phase
            && self.now >= deadline
        {
            connection.socket().abort();
        }
        self.link.transmit(self.now, &mut connection.sockets)?;
        connection.unacknowledged_bytes = 0;
        if !connection.is_over() {
            connection.fresh = true;
            self.table.watch(id);
        } else if connection.phase == Phase::Held {
            connection.wake_if_ready();
            self.table.unindex(id);
        } else {
            self.table.remove(id);
        }
        Ok(())
    }

    #[inline]
    fn next_timer(&self) -> Instant {
        let tick = if self.table.watched.is_empty() { NEVER } else { self.next_tick };
        tick.min(self.table.next_alarm).min(self.next_dhcp)
    }

    #[inline(never)]
    fn run_timers(&mut self) {
        if self.now >= self.next_tick {
            self.next_tick = self.now + Duration::from_millis(TICK_MS);
            self.tick();
        }
        if self.now >= self.table.next_alarm {
            self.table.ring_alarms(self.now);
        }
        if let Some(handle) = self.dhcp.filter(|_| self.now >= self.next_dhcp) {
            self.run_dhcp(handle);
        }
    }

    /// Sets an alarm for each watched connection that has gone quiet.
    fn tick(&mut self) {
        for _ in 0..self.table.watched.len() {
            let Some(id) = self.table.watched.pop_front() else { break };
            let connection = self.table.get(id);
            if core::mem::take(&mut connection.fresh) {
                self.table.watched.push_back(id);
                continue;
            }
            connection.watched = false;
            let timer = self.link.interface.poll_at(self.now, &connection.sockets).unwrap_or(NEVER);
            let at = match connection.phase {
                Phase::HalfOpen(deadline) | Phase::Closing(deadline) => timer.min(deadline),
                Phase::Held => timer,
            };
            if at <= self.now {
                self.table.send_soon(id);
            } else if at != NEVER {
                let coarse = (at.total_micros() as u64).next_multiple_of(COARSE_TICK_MS * 1000);
                self.table.set_alarm(id, Instant::from_micros(coarse as i64));
            }
        }
    }

    fn run_dhcp(&mut self, handle: SocketHandle) {
        // A congested client is still due, and is tried again after a tick.
        let _ = self.link.transmit(self.now, &mut self.others);
        match self.others.get_mut::<dhcpv4::Socket>(handle).poll() {
            Some(dhcpv4::Event::Configured(lease)) => {
                let assignment = Assignment::leased(&lease);
                self.assign(assignment);
            }
            Some(dhcpv4::Event::Deconfigured) => self.assign(None),
            None => {}
        }
        let due = self.link.interface.poll_at(self.now, &self.others).unwrap_or(NEVER);
        self.next_dhcp = due.max(self.now + Duration::from_millis(TICK_MS));
    }
}
