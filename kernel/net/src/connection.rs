//! One TCP connection: its socket, and who waits for it.

use crate::frame::{Packet, Tuple};
use crate::limits::{CHALLENGE_PAUSE_MS, HANDSHAKE_TIMEOUT_MS, KEEP_ALIVE_MS, LINGER_MS, SILENCE_TIMEOUT_MS, Tier};
use crate::link::{HOP_LIMIT, Link};
use crate::path::{Path, Sequences};
use alloc::sync::Arc;
use alloc::vec::Vec;
use pavo_api::memory::{Budget, Standing};
use pavo_api::net::Interest;
use pavo_api::{FiberId, runtime};
use smoltcp::iface::{SocketHandle, SocketSet, SocketStorage};
use smoltcp::socket::tcp::{CongestionControl, Socket, SocketBuffer, State};
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{IpProtocol, TCP_HEADER_LEN, TcpPacket, TcpSeqNumber};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The handshake must end by this time.
    HalfOpen(Instant),
    /// In a listener's backlog, or owned by a stream. Only its owner lets it go.
    Held,
    /// Its stream was dropped, and it must close by this time.
    Closing(Instant),
}

pub struct Connection {
    pub sockets: SocketSet<'static>,
    handle: SocketHandle,
    pub tuple: Tuple,
    pub path: Path,
    next_challenge: Instant,
    pub phase: Phase,
    pub waiter: Option<(FiberId, Interest)>,
    /// Bytes read since the socket last had a turn to send, and so to announce the room they left.
    pub unacknowledged_bytes: usize,
    /// In the list of connections that send at the next poll.
    pub sending: bool,
    /// In the list of connections that the next tick looks at.
    pub watched: bool,
    /// Has had a turn to send, or joined that list, since the last tick.
    pub fresh: bool,
    memory: Standing,
}

fn buffer(bytes: usize) -> Option<SocketBuffer<'static>> {
    let mut storage = Vec::new();
    storage.try_reserve_exact(bytes).ok()?;
    storage.resize(bytes, 0);
    Some(SocketBuffer::new(storage))
}

#[inline]
pub fn is_opening(socket: &Socket<'_>) -> bool {
    matches!(socket.state(), State::SynSent | State::SynReceived)
}

impl Connection {
    /// A connection that is ready for its SYN, if there is memory for one.
    pub fn new(
        tuple: Tuple,
        path: impl FnOnce() -> Path,
        tier: &Tier,
        budget: &Arc<Budget>,
        now: Instant,
    ) -> Option<Self> {
        // Its slot is counted twice, for the room by which the table grows.
        let state_bytes = size_of::<SocketStorage>() + 2 * size_of::<Self>();
        let memory = budget.stand(tier.receive_bytes + tier.send_bytes + state_bytes).ok()?;
        let mut socket = Socket::new(buffer(tier.receive_bytes)?, buffer(tier.send_bytes)?);
        socket.set_nagle_enabled(false);
        // The engine delays an ACK by putting off the socket's turn to send.
        socket.set_ack_delay(None);
        socket.set_congestion_control(CongestionControl::Reno);
        socket.set_keep_alive(Some(Duration::from_millis(KEEP_ALIVE_MS)));
        socket.set_timeout(Some(Duration::from_millis(SILENCE_TIMEOUT_MS)));
        socket.listen(tuple.port).ok()?;
        let mut storage = Vec::new();
        storage.try_reserve_exact(1).ok()?;
        storage.push(SocketStorage::EMPTY);
        let mut sockets = SocketSet::new(storage);
        Some(Self {
            handle: sockets.add(socket),
            sockets,
            tuple,
            path: path(),
            next_challenge: now,
            phase: Phase::HalfOpen(now + Duration::from_millis(HANDSHAKE_TIMEOUT_MS)),
            waiter: None,
            unacknowledged_bytes: 0,
            sending: false,
            watched: false,
            fresh: false,
            memory,
        })
    }

    #[inline]
    pub fn socket(&mut self) -> &mut Socket<'static> {
        self.sockets.get_mut(self.handle)
    }

    /// Turns a new connection, which listens, into one that opens outward.
    pub fn connect(&mut self) {
        let (socket, Tuple { peer, local, peer_port, port }) =
            (self.sockets.get_mut::<Socket>(self.handle), self.tuple);
        socket.close();
        socket
            .connect(self.path.interface.context(), (peer, peer_port), (local, port))
            .expect("both ends have addresses");
    }

    #[inline]
    pub fn deliver(&mut self, link: &mut Link, now: Instant, frame: &[u8]) {
        let (before, queued) = (self.path.next, self.socket().recv_queue());
        self.path.deliver(link, now, frame, &mut self.sockets);
        let arrived = self.socket().recv_queue().saturating_sub(queued);
        // An answer that has left at once has counted them.
        if self.path.next == before
            && let Some(next) = &mut self.path.next
        {
            next.receiving = next.receiving.wrapping_add(arrived as i32);
        }
    }

    #[inline]
    pub fn has_heard_fin(&mut self) -> bool {
        matches!(self.socket().state(), State::CloseWait | State::LastAck | State::Closing)
    }

    /// Whether a reset is to be believed. smoltcp would take one from anywhere in the window (RFC 5961, 3.2).
    pub fn judge_reset(&mut self, link: &mut Link, now: Instant, sequence: i32) -> bool {
        let (state, Some(next)) = (self.socket().state(), self.path.next) else { return false };
        match sequence.wrapping_sub(next.receiving) {
            _ if state == State::SynSent => return true,
            0 => return true,
            // The peer's FIN may not have been counted yet.
            1 if self.has_heard_fin() => return true,
            1..=0xffff => self.challenge(link, now),
            _ => {}
        }
        false
    }

    /// Sends an ACK. A peer that really has lost the connection answers it with a reset that fits.
    pub fn challenge(&mut self, link: &mut Link, now: Instant) {
        let (Some(to), Some(Sequences { sending, receiving })) = (self.path.hop.mac, self.path.next) else { return };
        if now < self.next_challenge {
            return;
        }
        self.next_challenge = now + Duration::from_millis(CHALLENGE_PAUSE_MS);
        let (mut tcp, Tuple { peer, local, peer_port, port }) =
            (TcpPacket::new_unchecked([0; TCP_HEADER_LEN]), self.tuple);
        tcp.set_src_port(port);
        tcp.set_dst_port(peer_port);
        tcp.set_seq_number(TcpSeqNumber(sending));
        tcp.set_ack_number(TcpSeqNumber(receiving));
        tcp.set_header_len(TCP_HEADER_LEN as u8);
        tcp.set_ack(true);
        tcp.set_window_len((self.socket().recv_capacity() - self.socket().recv_queue()) as u16);
        let payload = &tcp.into_inner();
        link.send(
            to,
            Packet { source: local, destination: peer, protocol: IpProtocol::Tcp, hop_limit: HOP_LIMIT, payload },
        );
    }

    /// Whether that byte may have been sent and is not yet acknowledged, as a true report of a lost segment says (RFC 5927).
    pub fn is_in_flight(&mut self, sequence: i32) -> bool {
        let queued = self.socket().send_queue() as i32;
        self.path.next.is_some_and(|next| (1..=queued + 1).contains(&next.sending.wrapping_sub(sequence)))
    }

    pub fn memory_bytes(&self) -> u64 {
        self.memory.bytes() as u64
    }

    /// Whether nothing more will cross the wire. TIME-WAIT is not sat out, since it would hold the buffers.
    pub fn is_over(&mut self) -> bool {
        matches!(self.socket().state(), State::Closed | State::Listen | State::TimeWait)
    }

    #[inline]
    pub fn is_ready(&mut self, interest: Interest) -> bool {
        let socket = self.socket();
        let readable = || socket.can_recv() || !(socket.may_recv() || is_opening(socket));
        let writable = || socket.can_send() || !(socket.may_send() || is_opening(socket));
        match interest {
            Interest::Read => readable(),
            Interest::Write => writable(),
            Interest::ReadOrWrite => readable() || writable(),
        }
    }

    #[inline]
    pub fn wake_if_ready(&mut self) {
        if let Some((fiber, interest)) = self.waiter
            && self.is_ready(interest)
        {
            self.waiter = None;
            runtime().unpark(fiber);
        }
    }

    /// Lets go of a held connection, which closes by itself from its next turn to send.
    pub fn release(&mut self, now: Instant) {
        self.phase = Phase::Closing(now + Duration::from_millis(LINGER_MS));
        self.waiter = None;
        self.discard_input();
        self.socket().close();
    }

    /// Drops what has arrived, so that a peer that is still sending gets to read the last reply.
    pub fn discard_input(&mut self) {
        while self.socket().recv(|bytes| (bytes.len(), bytes.len())).is_ok_and(|bytes| bytes > 0) {}
    }
}
