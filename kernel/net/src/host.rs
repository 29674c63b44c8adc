//! One core's connections: gives them their frames and their turns to send, and runs their timers.
//!
//! A socket sends only when it is given a turn: after a write, when its fiber waits for more of a request, when the
//! peer acknowledges part of what is queued, or when it has had none for a tick. So a request's ACK rides on its
//! reply, and a busy connection's timers cost nothing, since each turn runs them.

use crate::address::{self, Assignment};
use crate::backlog::Ticket;
use crate::connection::Phase;
use crate::frame::{self, Kind, Tuple};
use crate::limits::{
    BACKLOG_MAX_CONNECTIONS, COARSE_TICK_MS, CROWD_MIN_CONNECTIONS, EPHEMERAL_PORTS, HALF_OPEN_MAX_CONNECTIONS,
    SMALLEST_BUFFERS_BYTES, TICK_MS, TRANSMIT_RETRY_US,
};
use crate::link::{Congested, Link};
use crate::shared::Shared;
use crate::table::{ConnectionTable, Id, NEVER};
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::{Ipv4Addr, SocketAddrV4};
use core::sync::atomic::Ordering;
use pavo_api::net::NetError;
use pavo_api::runtime;
use smoltcp::iface::{SocketHandle, SocketSet};
use smoltcp::socket::dhcpv4;
use smoltcp::socket::tcp::State;
use smoltcp::time::{Duration, Instant};

pub struct Host {
    pub core: usize,
    /// Its neighbour cache is too large to be moved about on a fiber's stack.
    pub link: Box<Link>,
    pub table: ConnectionTable,
    pub shared: Arc<Shared>,
    pub assignment: Option<Assignment>,
    /// Takes every frame that is no connection's, and holds the DHCP client.
    others: SocketSet<'static>,
    dhcp: Option<SocketHandle>,
    next_dhcp: Instant,
    next_tick: Instant,
    /// The time of the last poll.
    pub now: Instant,
    congested: bool,
    /// An ARP packet has come in this batch.
    met_neighbour: bool,
}

impl Host {
    pub fn new(core: usize, link: Box<Link>, shared: Arc<Shared>, now: Instant) -> Self {
        Self {
            core,
            link,
            table: ConnectionTable::new(shared.clone(), runtime().random_u64()),
            shared,
            assignment: None,
            others: SocketSet::new(Vec::new()),
            dhcp: None,
            next_dhcp: NEVER,
            next_tick: now,
            now,
            congested: false,
            met_neighbour: false,
        }
    }

    pub fn start_dhcp(&mut self) {
        (self.dhcp, self.next_dhcp) = (Some(self.others.add(address::dhcp_client())), self.now);
    }

    /// Time never goes back, though two cores may bring their readings of the clock out of order.
    #[inline]
    pub fn advance(&mut self, now: Instant) {
        self.now = self.now.max(now);
    }

    /// When there is next something to do, if no frame comes first.
    pub fn next_poll(&self) -> Option<Instant> {
        if !self.table.sending.is_empty() && !self.congested {
            return Some(Instant::ZERO);
        }
        let retry = if self.congested { self.now + Duration::from_micros(TRANSMIT_RETRY_US) } else { NEVER };
        Some(self.next_timer().min(retry)).filter(|&at| at != NEVER)
    }

    #[inline]
    pub fn address(&self) -> Option<Ipv4Addr> {
        self.assignment.map(|assignment| assignment.cidr.address())
    }

    pub fn assign(&mut self, assignment: Option<Assignment>) {
        address::assign(&mut self.link.interface, assignment);
        self.assignment = assignment;
        // A socket whose address is gone closes at its next turn.
        self.table.send_all_soon();
    }

    pub fn is_neighbour(&self, peer: Ipv4Addr) -> bool {
        self.assignment.is_some_and(|assignment| assignment.cidr.contains_addr(&peer))
    }

    /// A SYN brings a reference to its bucket, which passes to the new connection or is released.
    #[inline(never)]
    pub fn take(&mut self, kind: Kind, frame: &[u8]) {
        match kind {
            Kind::Segment { tuple, payload_bytes } => match self.table.find(tuple) {
                Some(id) => self.deliver(id, frame, payload_bytes),
                None => self.refuse(frame),
            },
            Kind::Opening { tuple } => {
                if !self.greet(tuple, frame) {
                    self.shared.steering.release(tuple);
                }
            }
            Kind::Neighbour => {
                self.deliver_to_others(frame);
                self.met_neighbour = true;
            }
            Kind::Other => self.deliver_to_others(frame),
            Kind::Unwanted => {}
        }
    }

    /// With no socket to take it, a segment is answered by a reset.
    fn refuse(&mut self, frame: &[u8]) {
        self.link.deliver(self.now, frame, &mut self.others);
    }

    fn deliver_to_others(&mut self, frame: &[u8]) {
        self.link.deliver(self.now, frame, &mut self.others);
        if self.dhcp.is_some() {
            self.next_dhcp = self.now;
        }
    }

    /// Gives a turn to each connection that may have been waiting for a neighbour's hardware address.
    #[inline]
    pub fn send_what_waited(&mut self) {
        if core::mem::take(&mut self.met_neighbour) && self.link.take_inquiry() {
            self.table.send_all_soon();
        }
    }

    /// Takes a SYN, and gives whether it opened a connection.
    #[inline(never)]
    fn greet(&mut self, tuple: Tuple, frame: &[u8]) -> bool {
        if let Some(id) = self.table.find(tuple) {
            self.deliver(id, frame, 0);
            return false;
        }
        // smoltcp asks for one neighbour a second, too slowly for many hosts that reconnect after a restart.
        if self.is_neighbour(tuple.peer) {
            self.link.deliver(self.now, &frame::introduction(frame), &mut self.others);
        }
        let waiting = self.shared.backlogs.lock().find(tuple.port).map(|backlog| backlog.connections.len());
        let is_crowd =
            |waiting: usize| waiting + self.shared.half_open.load(Ordering::Relaxed) >= CROWD_MIN_CONNECTIONS;
        if waiting.is_some_and(|waiting| waiting >= BACKLOG_MAX_CONNECTIONS || is_crowd(waiting) && self.lacks_memory())
        {
            return false;
        }
        let opened = waiting.and_then(|_| self.open(tuple));
        match opened {
            Some(id) => self.deliver(id, frame, 0),
            // The client sends its SYN again.
            None if waiting.is_some() && self.lacks_memory() => {}
            None => self.refuse(frame),
        }
        opened.is_some()
    }

    fn lacks_memory(&self) -> bool {
        self.shared.budget.must_wait_for(2 * SMALLEST_BUFFERS_BYTES)
    }

    /// Starts a handshake, on a connection that the caller holds. `random` picks the port.
    pub fn connect(&mut self, peer: Ipv4Addr, peer_port: u16, random: usize) -> Result<Ticket, NetError> {
        if peer_port == 0 || !self.assignment.is_some_and(|assignment| assignment.reaches(peer)) {
            return Err(NetError::Unreachable);
        }
        let ports = EPHEMERAL_PORTS.skip(random % EPHEMERAL_PORTS.len()).chain(EPHEMERAL_PORTS);
        let is_ours =
            |&tuple: &Tuple| self.table.find(tuple).is_none() && self.shared.steering.acquire_on(tuple, self.core);
        let tuple = ports.map(|port| Tuple { peer, peer_port, port }).find(is_ours).ok_or(NetError::OutOfMemory)?;
        let Some(id) = self.open(tuple) else {
            self.shared.steering.release(tuple);
            return Err(NetError::OutOfMemory);
        };
        self.table.establish(id);
        let connection = self.table.get(id);
        let port = connection.tuple.port;
        let socket = connection.socket();
        // A new connection listens.
        socket.close();
        socket.connect(self.link.interface.context(), (peer, peer_port), port).expect("both ends have addresses");
        self.table.send_soon(id);
        Ok(self.ticket(id))
    }

    fn ticket(&mut self, id: Id) -> Ticket {
        let tuple = self.table.get(id).tuple;
        let local = SocketAddrV4::new(self.address().unwrap_or(Ipv4Addr::UNSPECIFIED), tuple.port);
        Ticket { core: self.core, id, local, peer: SocketAddrV4::new(tuple.peer, tuple.peer_port) }
    }

    /// Under a flood of SYNs the oldest handshake gives way, so a client that answers promptly still gets in.
    fn open(&mut self, tuple: Tuple) -> Option<Id> {
        self.shed_handshakes(1);
        loop {
            if let Some(id) = self.table.open(tuple, self.now) {
                return Some(id);
            }
            let oldest = *self.table.half_open.front()?;
            self.table.remove(oldest);
        }
    }

    /// Ends this core's oldest handshakes until the machine has room for `more`. A core keeps its share of the limit,
    /// or a flood on the others would leave each of its handshakes to be ended by the next.
    pub fn shed_handshakes(&mut self, more: usize) {
        while self.shared.half_open.load(Ordering::Relaxed) + more > HALF_OPEN_MAX_CONNECTIONS
            && self.table.half_open.len() + more > HALF_OPEN_MAX_CONNECTIONS / self.shared.cores
        {
            self.table.remove(self.table.half_open[0]);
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
        let ticket = self.ticket(id);
        if !self.shared.backlogs.lock().offer(ticket) {
            self.table.get(id).release(self.now);
        }
    }

    /// Whether peers have acknowledged every byte written to them, and the device has every frame.
    pub fn is_drained(&mut self) -> bool {
        self.table.sending.is_empty()
            && !self.link.has_queued()
            && self.table.connections().all(|each| each.is_over() || each.socket().send_queue() == 0)
    }

    /// Gives each connection that asked for it a turn, and gives whether any frame left.
    #[inline]
    pub fn send(&mut self) -> bool {
        self.congested = false;
        (!self.table.sending.is_empty() || self.link.has_queued()) && self.give_turns()
    }

    fn give_turns(&mut self) -> bool {
        while let Some(id) = self.table.sending.pop_front() {
            self.table.get(id).sending = false;
            if let Err(Congested) = self.turn(id) {
                self.table.send_soon(id);
                self.congested = true;
                break;
            }
        }
        let left = self.link.flush();
        self.congested |= self.link.has_queued();
        left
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
    pub fn next_timer(&self) -> Instant {
        let tick = if self.table.watched.is_empty() { NEVER } else { self.next_tick };
        tick.min(self.table.next_alarm).min(self.next_dhcp)
    }

    #[inline(never)]
    pub fn run_timers(&mut self) {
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
