//! One core's connections: gives them their frames and their turns to send, and runs their timers.
//!
//! A socket sends only when it is given a turn: after a write, when its fiber waits for more of a request, when the
//! peer acknowledges part of what is queued, or when it has had none for a tick. So a request's ACK rides on its
//! reply, and a busy connection's timers cost nothing, since each turn runs them.

use crate::assignment::{Assignment, is_ipv4};
use crate::backlog::Ticket;
use crate::connection::{Phase, is_opening};
use crate::frame::{self, Kind, News, Tuple};
use crate::limits::{
    BACKLOG_MAX_CONNECTIONS, COARSE_TICK_MS, CROWD_MIN_CONNECTIONS, EPHEMERAL_PORTS, HALF_OPEN_MAX_CONNECTIONS,
    MTU_DEFAULT_BYTES, NEVER, SMALLEST_BUFFERS_BYTES, TICK_MS, TRANSMIT_RETRY_US,
};
use crate::link::Link;
use crate::path::{Congested, Path};
use crate::routing::NarrowPaths;
use crate::shared::Shared;
use crate::table::{ConnectionTable, Id};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::SocketAddr;
use core::sync::atomic::Ordering;
use pavo_api::net::NetError;
use pavo_api::runtime;
use smoltcp::iface::SocketSet;
use smoltcp::socket::tcp::State;
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::IpAddress;

pub struct Host {
    pub core: usize,
    pub link: Link,
    pub table: ConnectionTable,
    pub shared: Arc<Shared>,
    /// The network as this core last saw it.
    pub assignment: Arc<Assignment>,
    pub edition: u64,
    pub narrow_paths: NarrowPaths,
    /// A connection may be waiting for a neighbour's hardware address.
    pub awaits_neighbour: bool,
    /// They take the segments that are no connection's, of IPv6 and of IPv4.
    nowhere: [Path; 2],
    next_tick: Instant,
    /// The time of the last poll.
    pub now: Instant,
    congested: bool,
}

impl Host {
    pub fn new(core: usize, mut link: Link, shared: Arc<Shared>, now: Instant) -> Self {
        Self {
            core,
            nowhere: [false, true].map(|is_ipv4| Path::new(&mut link, is_ipv4, MTU_DEFAULT_BYTES, now)),
            link,
            table: ConnectionTable::new(shared.clone(), runtime().random_u64()),
            edition: shared.edition(),
            assignment: shared.assignment(),
            shared,
            narrow_paths: NarrowPaths::default(),
            awaits_neighbour: false,
            next_tick: now,
            now,
            congested: false,
        }
    }

    /// Time never goes back, though two cores may bring their readings of the clock out of order.
    #[inline]
    pub fn advance(&mut self, now: Instant) {
        self.now = self.now.max(now);
        self.follow_network();
    }

    /// When there is next something to do, if no frame comes first.
    pub fn next_poll(&self) -> Option<Instant> {
        if (!self.table.sending.is_empty() || self.link.has_queued()) && !self.congested
            || self.edition != self.shared.edition()
        {
            return Some(Instant::ZERO);
        }
        let retry = if self.congested { self.now + Duration::from_micros(TRANSMIT_RETRY_US) } else { NEVER };
        Some(self.next_timer().min(retry)).filter(|&at| at != NEVER)
    }

    /// A SYN brings a reference to its bucket, which passes to the new connection or is released.
    #[inline(never)]
    pub fn take(&mut self, kind: Kind, frame: &[u8]) {
        match kind {
            Kind::Connection(tuple, news) => match (self.table.find(tuple), news) {
                // Text after a FIN is ignored (RFC 9293, 3.10.7.4), where smoltcp would take it. QEMU's user network
                // sends some when the host's connection is reset, and leaves out the byte in the FIN's place.
                (Some(id), News::Segment { has_payload: true }) if self.table.get(id).has_heard_fin() => {
                    self.table.get(id).challenge(&mut self.link, self.now);
                }
                (Some(id), News::Segment { has_payload }) => self.deliver(id, frame, has_payload),
                (Some(id), News::Reset { sequence }) => {
                    if self.table.get(id).judge_reset(&mut self.link, self.now, sequence) {
                        self.deliver(id, frame, false);
                    }
                }
                (Some(id), News::TooBig { sequence, mtu }) => self.narrow(id, sequence, mtu.into()),
                (None, News::Segment { .. }) => self.refuse(tuple, frame),
                (None, _) => {}
            },
            Kind::Opening(tuple) => {
                if !self.greet(tuple, frame) {
                    self.shared.steering.release(tuple);
                }
            }
            Kind::Control | Kind::Unwanted => {}
        }
    }

    /// With no socket to take it, a segment is answered by a reset.
    #[inline(never)]
    fn refuse(&mut self, tuple: Tuple, frame: &[u8]) {
        let path = &mut self.nowhere[usize::from(is_ipv4(tuple.peer))];
        path.deliver(&mut self.link, self.now, frame, &mut SocketSet::new(Vec::new()));
    }

    /// Takes a SYN, and gives whether it opened a connection.
    #[inline(never)]
    fn greet(&mut self, tuple: Tuple, frame: &[u8]) -> bool {
        if let Some(id) = self.table.find(tuple) {
            let connection = self.table.get(id);
            if is_opening(connection.socket()) {
                self.deliver(id, frame, false);
            } else {
                // The peer may have restarted (RFC 5961, 4.2).
                connection.challenge(&mut self.link, self.now);
            }
            return false;
        }
        if self.assignment.is_neighbour(tuple.peer) {
            self.note_neighbour(|known, now| known.meet(tuple.peer, frame::sender(frame), now));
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
            Some(id) => self.deliver(id, frame, false),
            // The client sends its SYN again.
            None if waiting.is_some() && self.lacks_memory() => {}
            None => self.refuse(tuple, frame),
        }
        opened.is_some()
    }

    fn lacks_memory(&self) -> bool {
        self.shared.budget.must_wait_for(2 * SMALLEST_BUFFERS_BYTES)
    }

    /// Starts a handshake, on a connection that the caller holds. `random` picks the port.
    pub fn connect(&mut self, peer: IpAddress, peer_port: u16, random: usize) -> Result<Ticket, NetError> {
        self.follow_network();
        let has_route = peer_port != 0 && self.assignment.hops(peer).next().is_some();
        let local = self.assignment.source_for(peer).filter(|_| has_route).ok_or(NetError::Unreachable)?;
        let ports = EPHEMERAL_PORTS.skip(random % EPHEMERAL_PORTS.len()).chain(EPHEMERAL_PORTS);
        let is_ours =
            |&tuple: &Tuple| self.table.find(tuple).is_none() && self.shared.steering.acquire_on(tuple, self.core);
        let tuple =
            ports.map(|port| Tuple { peer, local, peer_port, port }).find(is_ours).ok_or(NetError::OutOfMemory)?;
        let Some(id) = self.open(tuple) else {
            self.shared.steering.release(tuple);
            return Err(NetError::OutOfMemory);
        };
        self.table.establish(id);
        self.table.get(id).connect();
        self.table.send_soon(id);
        Ok(self.ticket(id))
    }

    fn ticket(&mut self, id: Id) -> Ticket {
        let Tuple { peer, local, peer_port, port } = self.table.get(id).tuple;
        Ticket {
            core: self.core,
            id,
            local: SocketAddr::new(local.into(), port),
            peer: SocketAddr::new(peer.into(), peer_port),
        }
    }

    /// Under a flood of SYNs the oldest handshake gives way, so a client that answers promptly still gets in.
    fn open(&mut self, tuple: Tuple) -> Option<Id> {
        self.shed_handshakes(1);
        let mtu = self.narrow_paths.mtu_to(tuple.peer, self.now).min(self.assignment.mtu_to(tuple.peer));
        loop {
            let path = || Path::new(&mut self.link, is_ipv4(tuple.peer), mtu, self.now);
            if let Some(id) = self.table.open(tuple, path, self.now) {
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
    fn deliver(&mut self, id: Id, frame: &[u8], has_payload: bool) {
        let connection = self.table.get(id);
        connection.deliver(&mut self.link, self.now, frame);
        connection.wake_if_ready();
        let phase = connection.phase;
        let socket = connection.socket();
        let (state, unsent) = (socket.state(), socket.send_queue() > 0);
        if phase == Phase::Held && state == State::Established {
            // A segment with data wakes a fiber, whose reply or next wait gives the socket its turn.
            if unsent && !has_payload {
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
        let hop = self.table.get(id).path.hop;
        if self.now >= hop.good_until || hop.edition != self.edition {
            self.renew_path(id);
        }
        let connection = self.table.get(id);
        if let Phase::HalfOpen(deadline) | Phase::Closing(deadline) = connection.phase
            && self.now >= deadline
        {
            connection.socket().abort();
        }
        connection.path.transmit(&mut self.link, self.now, &mut connection.sockets)?;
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
        tick.min(self.table.next_alarm)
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
            let Path { interface, hop, .. } = &mut connection.path;
            let timer = interface.poll_at(self.now, &connection.sockets).unwrap_or(NEVER);
            let timer = if hop.mac.is_none() { timer.max(hop.good_until) } else { timer };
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
}
