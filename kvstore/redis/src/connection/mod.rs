//! One client's fiber: read, run a pipeline, wait once for durability, write.
//!
//! It never waits on its socket while it holds a lock or a transaction, so a slow client delays only itself.

mod ahead;
mod session;
mod wire;

use crate::clients::{Charge, Client, Handover, Outcome, Peer, Splice, Uploaded};
use crate::execute::{Env, Shared, blocking, dispatch, permit, quorum, reply_error};
use crate::notify::Topic;
use crate::prelude::*;
use crate::replication::primary;
use crate::table::table;
use ahead::Ahead;
use alloc::boxed::Box;
use alloc::collections::BinaryHeap;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::net::{Interest, Stream};
use pavo_api::{Instant, memory, runtime, turn};
use pavo_data::codec::slot_of;
use pavo_data::db::Fingerprint;
use pavo_data::db::Upload;
use pavo_data::limits::{CHUNK_BYTES, READ_AHEAD_CHUNKS};
use pavo_resp::{Limits, Need, ProtocolError, Requests, Stop};
pub use session::Session;
use wire::{Closed, Flow, Received, WAIT_POLL, Wire, stall_deadline};

/// Reads in a row after which other connections get a turn.
const READS_PER_TURN: u32 = 16;
const SEND_STEP_BYTES: usize = 64 << 10;

pub struct Connection {
    server: Arc<Shared>,
    wire: Wire,
    out: Reply,
    pub client: Client,
    peer: Arc<Peer>,
    /// When the oldest request that has no reply yet was read, and how many have run since.
    arrived: Instant,
    unanswered: u64,
    is_uploading: bool,
    /// For the steps of that upload, each of which would otherwise go to the back of the line for memory.
    upload_memory: Option<Charge>,
    /// For each parsed request, last first: whether the prefetch went to the device for it.
    cold: Vec<bool>,
    /// Which keys made a request of several keys so, each with the number of requests from that one to the last.
    cold_keys: BinaryHeap<(usize, Fingerprint)>,
}

impl Connection {
    pub fn new(server: Arc<Shared>, stream: Box<dyn Stream>, client: Client) -> Self {
        let peer = client.peer.clone();
        server.peers.by_id.lock().insert(peer.id, peer.clone());
        let wire = Wire { stream, requests: Requests::new(peer.clone()), at_end: false };
        Self {
            server,
            wire,
            arrived: peer.created,
            out: Reply::new(peer.clone()),
            client,
            peer,
            unanswered: 0,
            is_uploading: false,
            upload_memory: None,
            cold: Vec::new(),
            cold_keys: BinaryHeap::new(),
        }
    }

    pub fn adopt_fiber(&self) {
        self.client.peer.fiber.store(runtime().current().0, core::sync::atomic::Ordering::SeqCst);
    }

    /// Serves the client until either side closes.
    pub fn serve(mut self) {
        self.adopt_fiber();
        let mut turns = 0u32;
        while self.wait_for_input().and_then(|()| self.turn()).is_ok() {
            turns = turns.wrapping_add(1);
            if turns.is_multiple_of(READS_PER_TURN) {
                runtime().yield_now();
            }
        }
    }

    #[inline]
    fn wait_for_input(&mut self) -> Flow {
        loop {
            let deadline = if self.is_uploading { stall_deadline(&self.server, &self.client)? } else { None };
            // A fault may have used up the wake-up that came with the mail.
            if !self.client.peer.has_mail() {
                self.wire.wait(&self.client, Interest::Read, deadline)?;
            }
            if !self.client.peer.should_shrink.load(Relaxed) {
                return Ok(());
            }
            self.shrink();
        }
    }

    #[cold]
    fn shrink(&mut self) {
        self.client.peer.should_shrink.store(false, Relaxed);
        self.leave_foreign_channels();
        // A request that is still arriving would have to queue again for each piece of the room that it gave up.
        if self.wire.requests.buffered_bytes() == 0 || self.peer.is_stalled() {
            self.wire.requests.shrink_to_fit();
        }
        self.out.shrink_to(0);
        (self.cold, self.cold_keys) = (Vec::new(), BinaryHeap::new());
        self.client.unsent.shrink();
    }

    /// Ends the subscriptions to shard channels whose slots have left, and says so.
    fn leave_foreign_channels(&mut self) {
        let Some(topology) = &self.server.cluster else { return };
        let names = self.client.subscriptions[Topic::Shard as usize].iter();
        let foreign: Vec<_> =
            names.filter(|name| !topology.routes.read().is_in_my_shard(slot_of(name))).cloned().collect();
        for name in foreign {
            self.server.channels.unsubscribe(&mut self.client, Topic::Shard, &name);
            let (left, kind) =
                (self.client.subscriptions[Topic::Shard as usize].len(), if self.out.is_resp3() { '>' } else { '*' });
            let head = format!("{kind}3\r\n$12\r\nsunsubscribe\r\n${}\r\n", name.len());
            self.peer.post(&[head.as_bytes(), &name, format!("\r\n:{left}\r\n").as_bytes()], pavo_store::Lsn(0));
        }
    }

    /// Answers all that has arrived.
    #[inline]
    pub fn turn(&mut self) -> Flow {
        let mut reads = 0;
        loop {
            let more = match self.wire.receive(&self.server, Need::Request)? {
                Received::Bytes { filled } => {
                    self.client.clock = runtime().now();
                    self.client.peer.last_active.store(self.client.clock.0, Relaxed);
                    if self.unanswered == 0 {
                        self.arrived = self.client.clock;
                    }
                    self.run_buffered()?;
                    filled
                }
                Received::Nothing => false,
                Received::NoRoom => return self.refuse(ProtocolError::Memory),
            };
            reads += 1;
            if more && reads < READS_PER_TURN {
                continue;
            }
            // Requests can arrive while the replies go out.
            loop {
                let buffered = self.wire.requests.buffered_bytes();
                if buffered == 0 {
                    self.wire.requests.shrink_to_usual();
                }
                self.flush()?;
                if self.wire.requests.buffered_bytes() == buffered {
                    break;
                }
                self.run_buffered()?;
            }
            if self.server.peers.budget.is_tight() && self.wire.requests.buffered_bytes() == 0 {
                self.shrink();
            }
            return if self.wire.at_end { Err(Closed) } else { Ok(()) };
        }
    }

    /// Runs every whole request in the buffer.
    #[inline]
    fn run_buffered(&mut self) -> Flow {
        loop {
            let is_authenticated = self.client.is_authenticated;
            let stop = self.wire.requests.parse(&Limits {
                bulk_max_bytes: self.server.setting(Id::ProtoMaxBulkLen) as usize,
                large_bytes: limits::BUFFERED_VALUE_MAX_BYTES,
                // What follows an AUTH is held to the limits of the client that it makes.
                requests_max: if is_authenticated { limits::PIPELINE_MAX_REQUESTS } else { 1 },
                authenticated: is_authenticated,
            });
            let may_have_read = self.run_parsed()?;
            match stop {
                Stop::NeedsBytes if !may_have_read => return Ok(()),
                Stop::NeedsBytes => {}
                Stop::Enough => runtime().yield_now(),
                Stop::LargeBody(_) => self.place_large_body(),
                Stop::Diverting if self.metered(Self::upload) => {}
                Stop::Diverting => return Ok(()),
                Stop::Failed(error) => return self.refuse(error),
            }
        }
    }

    /// Says whether it waited on the socket, which may have brought more input.
    #[inline]
    fn run_parsed(&mut self) -> Flow<bool> {
        if self.wire.requests.waiting().len() > 1 && self.server.store.wants_prefetch() {
            self.metered(Self::prefetch);
        }
        if self.client.peer.has_mail() {
            // A reply is then proof that no earlier invalidation is still to come.
            self.client.unsent.collect_mail(&self.client.peer, &mut self.out);
        }
        let (mut waited, mut ahead) = (false, Ahead::default());
        while let Some(request) = self.wire.requests.front() {
            if self.client.peer.is_killed() {
                return Err(Closed);
            }
            if !self.out.room(limits::OUTPUT_SPARE_BYTES) {
                self.out.truncate(self.out.bytes().len());
                if self.out.bytes().is_empty() {
                    return Err(Closed);
                }
                self.flush()?;
                waited = true;
                continue;
            }
            if ahead.rows().is_empty() {
                self.look_ahead(&mut ahead);
            }
            self.client.was_cold = self.cold.last() == Some(&true);
            if self.client.was_cold {
                while let Some(&(_, key)) = self.cold_keys.peek().filter(|(left, _)| *left >= self.cold.len()) {
                    self.cold_keys.pop();
                    self.client.note_cold(key);
                }
            }
            let (env, requests) =
                (&mut Env { server: &self.server, client: &mut self.client, out: &mut self.out }, &self.wire.requests);
            let streak = if ahead.may_be_streak() { ahead.run_streak(env, &self.peer, requests) } else { None };
            if streak.is_none() {
                memory::metered(&self.peer.account, || dispatch(env, ahead.rows()[0], Args(request)));
            }
            for _ in 0..streak.unwrap_or(1) {
                self.wire.requests.pop_front();
                self.cold.pop();
                ahead.pop_front();
                self.unanswered += 1;
            }
            let client = &self.client;
            if client.blocking.waiter.is_some()
                || client.handover.is_some()
                || client.is_closing
                || !client.unsent.splices.is_empty()
                || self.out.bytes().len() >= limits::OUTPUT_FLUSH_BYTES
            {
                self.flush()?;
                self.wait_while_blocked()?;
                self.take_over()?;
                self.client.clock = runtime().now();
                self.arrived = self.client.clock;
                waited = true;
            } else if self.wire.requests.front().is_some() && turn::prefer_to_end() {
                self.client.clock = runtime().now();
            }
        }
        Ok(waited)
    }

    /// Charges the client for what `work` allocates.
    fn metered<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        let peer = self.peer.clone();
        memory::metered(&peer.account, || work(self))
    }

    #[cold]
    fn place_large_body(&mut self) {
        let partial = Args(self.wire.requests.partial());
        match table().find(partial).filter(|row| row.uploads(partial.len()) || row.payload == partial.len()) {
            Some(row) => {
                let permission = permit(&self.server, &self.client, row, partial)
                    .and_then(|()| Charge::new(&self.peer, limits::UPLOAD_WORK_BYTES))
                    .map(|memory| self.upload_memory = Some(memory));
                self.client
                    .uploads
                    .push(Uploaded { index: partial.len(), upload: Upload::new(&self.server.data, permission) });
                self.wire.requests.divert_body();
                self.is_uploading = true;
            }
            None => self.wire.requests.keep_body(),
        }
    }

    /// Stores the whole chunks that have come, and says whether that ended the argument.
    fn upload(&mut self) -> bool {
        let (body, is_last) = self.wire.requests.body();
        let len = if is_last { body.len() } else { body.len() - body.len() % CHUNK_BYTES };
        if len > 0 {
            if self.upload_memory.is_some() {
                // The step may allocate that much without asking.
                memory::freed(limits::UPLOAD_WORK_BYTES);
            }
            let uploaded = self.client.uploads.last_mut().expect("a diverted body has an upload");
            self.server.write_upload(&mut uploaded.upload, &body[..len]);
            self.wire.requests.consume_body(len);
            self.client.peer.last_active.store(runtime().now().0, Relaxed);
        }
        self.is_uploading = !is_last;
        self.upload_memory.take_if(|_| is_last);
        is_last
    }

    #[cold]
    fn refuse(&mut self, error: ProtocolError) -> Flow {
        self.wire.requests = Requests::new(self.peer.clone());
        self.out.error(format!("ERR {error}"));
        self.client.is_closing = true;
        self.flush()
    }

    /// Sends all output, once it may be sent.
    #[inline]
    fn flush(&mut self) -> Flow {
        if self.client.peer.has_mail() {
            self.client.unsent.collect_mail(&self.client.peer, &mut self.out);
        }
        let server = &self.server;
        let confirm = |lsn, term| server.wait_confirmed(lsn, term).map_err(|error| (server.confirmed_lsn(term), error));
        self.client.unsent.release((&server.store, server.syncs_always()), &mut self.out, confirm);
        if self.out.overflowed() {
            return Err(Closed);
        }
        if self.unanswered > 0 && !self.client.is_quiet {
            self.server.stats.traffic.local().record_requests(runtime().now().since(self.arrived), self.unanswered);
        }
        self.unanswered = 0;
        let mut sent = 0;
        if !self.client.unsent.splices.is_empty() {
            for splice in core::mem::take(&mut self.client.unsent.splices) {
                self.wire.send(&self.server, &self.client, &self.out.bytes()[sent..splice.at])?;
                sent = splice.at;
                self.metered(|this| this.send_splice(splice))?;
            }
        }
        self.wire.send(&self.server, &self.client, &self.out.bytes()[sent..])?;
        self.out.truncate(0);
        self.out.shrink_to(limits::OUTPUT_KEPT_BYTES);
        if self.client.is_closing { Err(Closed) } else { Ok(()) }
    }

    /// The length has been sent, so a piece that cannot be read can only end the connection.
    #[cold]
    fn send_splice(&mut self, splice: Splice) -> Flow {
        let mut buffer = Vec::new();
        let ahead = self.server.data.chunks_ahead();
        for (index, piece) in splice.pieces.iter().enumerate() {
            if index.is_multiple_of(READ_AHEAD_CHUNKS) {
                splice.pieces[index..]
                    .iter()
                    .take(2 * ahead)
                    .flat_map(|piece| &piece.body)
                    .for_each(|body| body.prefetch());
                runtime().yield_now();
            }
            for start in piece.part.clone().step_by(SEND_STEP_BYTES) {
                let part = start..piece.part.end.min(start + SEND_STEP_BYTES);
                buffer.clear();
                match &piece.body {
                    Some(body) => body.read(part, &mut buffer).map_err(|error| {
                        pavo_api::log!(
                            "closing client {} in the middle of a large value: {error}",
                            self.client.peer.id
                        );
                        Closed
                    })?,
                    None => buffer.resize(part.len(), 0),
                }
                self.wire.send(&self.server, &self.client, &buffer)?;
            }
        }
        Ok(())
    }

    /// Does what the last command left to the connection.
    #[cold]
    fn take_over(&mut self) -> Flow {
        let wait = match self.client.handover.take().map(|handover| *handover) {
            None => return Ok(()),
            Some(Handover::Wait(wait)) => wait,
            Some(Handover::Sync { id, offset }) => {
                self.metered(|this| {
                    primary::serve(&this.server, &this.client, &mut *this.wire.stream, id.as_deref(), offset)
                });
                return Err(Closed);
            }
        };
        primary::ask_for_acknowledgements(&self.server);
        let (server, offset, deadline) = (&self.server, self.client.offset, wait.deadline);
        let enough = || Some(primary::count_caught_up(server, offset, &wait)).filter(|&count| count >= wait.replicas);
        while deadline.is_none_or(|deadline| runtime().now() < deadline) && !server.replication.is_replica() {
            // Now and then it reads, which is how a client that has gone is noticed.
            let look_again = (runtime().now() + WAIT_POLL).min(deadline.unwrap_or(Instant(u64::MAX)));
            if server.replication.acknowledged.wait_until(Some(look_again), enough).is_some() {
                break;
            }
            if matches!(self.wire.receive(server, Need::Request)?, Received::NoRoom)
                || self.wire.at_end
                || self.client.peer.is_killed()
            {
                return Err(Closed);
            }
        }
        if server.replication.is_replica() {
            return self.dismiss();
        }
        wait.reply(&mut self.out, primary::count_caught_up(server, offset, &wait));
        Ok(())
    }

    /// If the last command blocked, waits for its outcome and adds that to the output.
    fn wait_while_blocked(&mut self) -> Flow {
        let Some(waiter) = self.client.blocking.waiter.clone() else { return Ok(()) };
        let outcome = loop {
            if self.client.peer.has_mail() {
                // What its own command invalidates comes after the reply.
                if let Some(outcome) =
                    self.client.tracker.as_ref().and_then(|_| blocking::settled(&self.server, &waiter))
                {
                    break outcome;
                }
                self.flush()?;
            }
            // Reading is how a client that has gone is noticed.
            let received = self.wire.receive(&self.server, Need::Request)?;
            if let Some(outcome) = waiter.outcome.lock().take() {
                break outcome;
            }
            let next_look = *waiter.next_look.lock();
            match received {
                _ if waiter.deadline.is_some_and(|deadline| runtime().now() >= deadline) => {
                    blocking::release(&self.server, &waiter, Outcome::TimedOut);
                }
                Received::Bytes { .. } => {}
                Received::Nothing if !self.wire.at_end && next_look.is_some_and(|time| runtime().now() >= time) => {
                    blocking::look_again(&self.server, &waiter);
                }
                Received::Nothing if !self.wire.at_end => {
                    self.wire.wait(&self.client, Interest::Read, waiter.deadline.into_iter().chain(next_look).min())?;
                }
                _ => return Err(Closed),
            }
        };
        self.client.blocking.waiter = None;
        if let Some(took) = self.client.blocking.slow_nanos.take() {
            self.server.stats.note_slow(&self.server.live, &self.client, waiter.row, waiter.command.args(), took);
        }
        self.client.peer.last_active.store(runtime().now().0, Relaxed);
        match outcome {
            // The output has been flushed. A copy could be refused memory, and lose what was popped.
            Outcome::Served(reply, lsn, offset) => {
                (self.out, self.client.offset) = (reply, self.client.offset.max(offset));
                // Whoever has stopped being a primary since cannot vouch for what it served.
                let must_confirm = self.server.setting(Id::ReplicaAcks) > 0 && waiter.row.has(WRITE);
                self.client.unsent.term = quorum::term(&self.server).or(must_confirm.then_some(u64::MAX));
                self.client.unsent.hold(0..self.out.bytes().len(), lsn, true);
            }
            Outcome::TimedOut => self.out.null_array(),
            Outcome::Failed(error) => reply_error(&self.server, &mut self.out, &error),
            Outcome::Dismissed => return self.dismiss(),
        }
        Ok(())
    }

    #[cold]
    fn dismiss(&mut self) -> Flow {
        reply_error(&self.server, &mut self.out, &blocking::ROLE_CHANGED);
        self.client.is_closing = true;
        self.flush()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.client.peer.kill();
        if let Some(waiter) = self.client.blocking.waiter.take() {
            blocking::release(&self.server, &waiter, Outcome::TimedOut);
        }
        self.server.detach(&mut self.client);
        self.server.peers.by_id.lock().remove(&self.client.peer.id);
        self.client.peer.release_memory();
    }
}
