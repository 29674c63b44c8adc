//! The fiber of one link of the bus. Whatever goes wrong on it ends that link, and nothing else.

use super::admission;
use crate::execute::Shared;
use crate::notify::Topic;
use crate::prelude::*;
use crate::replication::{connect, socket::broken};
use crate::topology::Outbox;
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::net::SocketAddr;
use core::time::Duration;
use pavo_api::memory::Purpose;
use pavo_api::net::{Interest, Listener, NetError, Stream};
use pavo_api::{log, runtime, turn};
use pavo_cluster::LinkId;
use pavo_cluster::limits::NODES_MAX;
use pavo_cluster::message::{self, Body, Message, PREFIX_BYTES};
use pavo_store::Lsn;
use pavo_tls::{Asking, Gate};

const GATE: Gate = Gate { asking: Asking::Always, refusal: b"" };
const LINK_BYTES: usize = limits::CONNECTION_BYTES + pavo_tls::limits::CONNECTION_BYTES;
const LINKS_MAX: usize = 2 * NODES_MAX + 64;
const COMPLAINT_PERIOD: Duration = Duration::from_secs(5);

/// The message that is arriving: first its prefix, and then all of it.
#[derive(Default)]
struct Incoming {
    bytes: Vec<u8>,
    filled: usize,
}

struct Link<'a> {
    server: &'a Shared,
    id: LinkId,
    outbox: &'a Outbox,
    stream: Box<dyn Stream>,
    incoming: Incoming,
    /// Of the outbox's first message.
    sent: usize,
}

impl Link<'_> {
    /// Says whether all has gone.
    fn send(&mut self) -> Result<bool> {
        while let Some(message) = self.outbox.front() {
            match self.stream.write(&message[self.sent..]) {
                Ok(len) => self.sent += len,
                Err(NetError::WouldBlock) => return Ok(false),
                Err(error) => return Err(broken(error)),
            }
            if self.sent == message.len() {
                self.outbox.pop_front();
                turn::spend(core::mem::take(&mut self.sent));
            }
        }
        Ok(true)
    }

    fn resize(&mut self, len: usize) -> Result {
        let (account, bytes) = (&self.outbox.account, &mut self.incoming.bytes);
        if !account.take(len - bytes.len(), Purpose::Input) || bytes.try_reserve_exact(len - bytes.len()).is_err() {
            return Err(self.refuse(&format_args!("a message of {len} bytes, for which there is no memory")));
        }
        bytes.resize(len, 0);
        Ok(())
    }

    fn refuse(&self, what: &dyn core::fmt::Display) -> Error {
        complain(self.server, format_args!("the link with {} is dropped after {what}", self.stream.peer_address()));
        "ERR the link is dropped".into()
    }

    fn deliver(&self) -> Result {
        let message = Message::parse(&self.incoming.bytes).map_err(|error| self.refuse(&error))?;
        turn::spend(16 * turn::STEP_WORK);
        // If this node cannot store its state, it hears all the same.
        let is_heeded = self.server.with_cluster(|cluster, _| cluster.receive(self.id, &message)).unwrap_or(false);
        if let Body::Publish { is_sharded, channel, message } = message.body
            && is_heeded
        {
            self.server.channels.publish(
                if is_sharded { Topic::Shard } else { Topic::Channel },
                channel,
                message,
                Lsn(0),
            );
        }
        Ok(())
    }

    /// Reads once, and says whether anything came.
    fn receive(&mut self) -> Result<bool> {
        if self.incoming.bytes.is_empty() {
            self.resize(PREFIX_BYTES)?;
        }
        let Incoming { bytes, filled } = &mut self.incoming;
        match self.stream.read(&mut bytes[*filled..]) {
            Ok(0) => return Err("ERR the other side has closed the link".into()),
            Ok(len) => *filled += len,
            Err(NetError::WouldBlock) => return Ok(false),
            Err(error) => return Err(broken(error)),
        }
        match <&[u8; PREFIX_BYTES]>::try_from(&bytes[..]).map(message::length) {
            _ if *filled < bytes.len() => turn::step(),
            Ok(len) => len.map_err(|error| self.refuse(&error)).and_then(|len| self.resize(len))?,
            Err(_) => {
                self.deliver()?;
                self.outbox.account.give_back(core::mem::take(&mut self.incoming).bytes.len());
            }
        }
        Ok(true)
    }

    fn run(&mut self) -> Result {
        self.outbox.adopt_fiber();
        while !self.outbox.account.is_closed() {
            // Sending comes last, since a wait for a lock may use up the wake-up that came with a message.
            let (has_read, has_sent_all) = (self.receive()?, self.send()?);
            if !has_read && !self.outbox.account.is_closed() && (!has_sent_all || self.outbox.bytes() == 0) {
                self.stream.wait(if has_sent_all { Interest::Read } else { Interest::ReadOrWrite }, None);
            }
        }
        Ok(())
    }
}

/// At most one line in a period, since others choose how often there is cause.
fn complain(server: &Shared, line: core::fmt::Arguments) {
    let (Ok(topology), now) = (server.topology(), runtime().now()) else { return };
    let mut silent_until = topology.silent_until.lock();
    if now >= *silent_until {
        *silent_until = now + COMPLAINT_PERIOD;
        drop(silent_until);
        log!("cluster: {line}");
    }
}

fn end(server: &Shared, id: LinkId) {
    drop(server.topology().map(|topology| topology.outboxes.lock().remove(&id)));
    let _ = server.with_cluster(|cluster, _| cluster.closed(id));
}

/// Gives the link a fiber, which first makes its stream.
fn spawn(
    server: &Arc<Shared>,
    (id, outbox): (LinkId, Arc<Outbox>),
    make: impl FnOnce(&Shared, &Arc<Outbox>) -> Option<Box<dyn Stream>> + Send + 'static,
) {
    let (shared, memory) = (server.clone(), server.peers.budget.stand(LINK_BYTES));
    let has_memory = memory.is_ok();
    let body = move || {
        if let Some(stream) = make(&shared, &outbox) {
            let _ = Link { server: &shared, id, outbox: &outbox, stream, incoming: Incoming::default(), sent: 0 }.run();
        }
        end(&shared, id);
        drop(memory);
    };
    if !has_memory || runtime().spawn("cluster-link", Box::new(body)).is_err() {
        end(server, id);
    }
}

pub fn open(server: &Arc<Shared>, id: LinkId, to: SocketAddr, outbox: Arc<Outbox>) {
    spawn(server, (id, outbox), move |server, _| {
        let patience = Duration::from_millis(server.setting(Id::ClusterNodeTimeout) as u64);
        let stream = connect(server, (&to.ip().to_string(), to.port()), Id::TlsCluster, patience);
        let complaint = stream.as_ref().err().map(Error::cause).filter(|cause| cause.starts_with("TLS"));
        complaint.inspect(|cause| complain(server, format_args!("no link to {to}: {cause}")));
        stream.ok()
    });
}

pub fn accept(server: &Arc<Shared>, mut listener: Box<dyn Listener>) {
    let Ok(topology) = server.topology() else { return };
    while !server.is_stopping() {
        turn::spend(16 * turn::STEP_WORK);
        let Ok(stream) = listener.accept() else {
            runtime().sleep(Duration::from_millis(10));
            continue;
        };
        let seen = stream.peer_address();
        let (peer, local) = admission::ends(server, seen, stream.local_address());
        if !admission::admits(server, topology, seen.ip(), peer) {
            let remedy = "it is no known node; add it to cluster-peers, or use tls-cluster";
            complain(server, format_args!("protected mode keeps {} off the bus: {remedy}", seen.ip()));
        } else if topology.outboxes.lock().len() < LINKS_MAX
            && let Ok(id) = server.with_cluster(|cluster, _| cluster.accepted(peer, local))
        {
            let outbox = Outbox::new();
            topology.outboxes.lock().insert(id, outbox.clone());
            spawn(server, (id, outbox), |server, outbox| match server.setting(Id::TlsCluster) {
                0 => Some(stream),
                _ => server.tls.accept(stream, GATE, outbox.clone()),
            });
        }
    }
}
