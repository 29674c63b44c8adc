//! What replicas are sent of a command. Its row says whether that is the command itself, or what its function states.

use super::{Batch, Call, Shared};
use crate::clients::{Client, Nesting};
use crate::history::{Argument, Feed};
use crate::prelude::*;
use crate::table::{Propagation, Row};
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::{log, memory};
use pavo_data::db::identity::NOT_WHOLE;
use pavo_store::{Lsn, Txn};

pub const READ_ONLY: Error = Error::text("READONLY You can't write against a read only replica.");

impl Batch<'_> {
    /// Runs a command that reads or may write, on a replica or while there is a stream.
    #[inline(never)]
    pub(super) fn run_replicated(&mut self, row: &Row, args: Args) -> Result {
        let (replication, is_live) = (&self.server.replication, self.client.snapshot.is_none());
        if replication.is_replica() && row.has(WRITE) && !self.client.follows_primary {
            return Err(self.refusal_of_write());
        }
        if replication.lacks_data() && row.has(READ | WRITE) && is_live {
            return Err(NOT_WHOLE);
        }
        if !row.has(WRITE | MAY_WRITE) || row.has(SCRIPT) || replication.is_replica() || !is_live {
            return self.run_function(row, args);
        }
        (self.pending.writes_before, self.pending.is_stated) = (Some(self.db.txn.writes_made()), false);
        let result = self.run_function(row, args).and_then(|()| match row.propagation {
            Propagation::Verbatim if self.pending.is_stated || !self.call().has_written() => Ok(()),
            Propagation::Verbatim | Propagation::Always => self.call().propagate_words(args.from(0)),
            Propagation::Stated => Ok(()),
        });
        self.pending.writes_before = None;
        result
    }

    #[cold]
    fn refusal_of_write(&self) -> Error {
        let takes_redirects = self.client.peer.details.lock().takes_redirects && self.client.nesting == Nesting::None;
        match self.server.replication.state.lock().link.as_ref().filter(|_| takes_redirects) {
            Some(link) => format!("REDIRECT {}:{}", link.host, link.port).into(),
            None => READ_ONLY,
        }
    }
}

impl Call<'_, '_> {
    /// Whether there is anybody to tell of the running command.
    #[inline(always)]
    pub fn propagates(&self) -> bool {
        self.pending.writes_before.is_some()
    }

    /// For a command that [propagates](Self::propagates).
    pub fn has_written(&self) -> bool {
        self.pending.writes_before != Some(self.db.txn.writes_made())
    }

    /// States a command for replicas. It must have the same effect there: with no clock, no chance, no waiting and no
    /// arithmetic on floats.
    #[inline]
    pub fn propagate(&mut self, command: &[Argument]) -> Result {
        if !self.propagates() {
            return Ok(());
        }
        self.absorb_events();
        self.pending.is_stated = true;
        self.feed(command)
    }

    /// Whether replicas may be told of released entries and of producers. Ask only with something of the kind to tell.
    pub fn may_tell_of_newest_streams(&self) -> bool {
        self.propagates() && self.server.replication.may_tell_of_newest_streams()
    }

    #[inline]
    pub fn propagate_words<'w>(&mut self, words: impl IntoIterator<Item = &'w [u8]>) -> Result {
        if self.propagates() {
            self.propagate(&words.into_iter().map(Argument::Bytes).collect::<Vec<_>>())
        } else {
            Ok(())
        }
    }

    /// Adds a command to the stream, if this server is the source of one.
    pub fn feed(&mut self, command: &[Argument]) -> Result {
        let replication = &self.server.replication;
        if !self.pending.is_writing || !replication.is_involved() || replication.is_replica() {
            return Ok(());
        }
        self.pending.feed.get_or_insert_default().add(self.db, command)
    }
}

pub(super) fn commit(server: &Shared, client: &mut Client, feed: Feed, txn: &mut Txn) -> Result<Lsn> {
    // A feed that was refused memory lacks a command.
    memory::check()?;
    if feed.is_empty() {
        return Ok(txn.commit_then(&mut |_| {})?);
    }
    let lsn;
    (lsn, client.offset) = feed.commit(&server.replication, txn)?;
    trim_history(server);
    Ok(lsn)
}

/// Drops replicas that are too far behind, and the parts that nobody needs.
pub fn trim_history(server: &Shared) {
    let (backlog, lag_max) = (server.setting(Id::ReplBacklogSize) as u64, server.setting(Id::ReplicaMaxLag) as u64);
    let mut state = server.replication.state.lock();
    let end = state.history.end;
    // Writers that outrun the move to the volume must not take all memory.
    let is_overrun = state.history.memory_bytes as u64 > 2 * backlog + server.peers.budget.account_max_bytes() as u64;
    let mut needed = end.saturating_sub(backlog);
    for replica in state.replicas.iter().filter(|replica| !replica.peer.is_killed()) {
        let lag = end.saturating_sub(replica.sent.load(Relaxed));
        if lag > lag_max || is_overrun && lag > backlog {
            log!("replica {}:{} is {lag} bytes behind, and is dropped", replica.ip, replica.port);
            server.peers.evicted.fetch_add(1, Relaxed);
            replica.peer.kill();
        } else {
            needed = needed.min(end - lag);
        }
    }
    let unneeded: Vec<_> = core::iter::from_fn(|| state.history.pop_before(needed)).collect();
    if state.history.is_heavy(backlog as usize) {
        server.replication.news.wake_all();
    }
    drop((state, unneeded));
}
