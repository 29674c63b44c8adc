//! Writes that need replicas: `replica-acks` and `min-replicas-to-write`.
//!
//! - With `replica-acks`, a primary sends a reply only once so many replicas have on flash all that the command wrote or saw.
//! - A write that finds too few replicas is refused before it runs. One whose replicas then fail it has run, and says so.
//! - A change of role ends every wait with an error, since offsets after it belong to another history.

use super::{Batch, Env, Shared, on_own_behalf};
use crate::clients::{Client, Nesting};
use crate::history::{Argument, Replica, State};
use crate::locks::Mode;
use crate::prelude::*;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::time::Duration;
use pavo_api::{Instant, runtime};
use pavo_store::Lsn;

const TOO_FEW: Error = Error::text("NOREPLICAS Not enough good replicas to write.");
/// A replica acknowledges at least so often.
const ACK_PERIOD: Duration = Duration::from_secs(1);
/// A Pavo replica with `replica-acks` confirms unasked. Any other is asked after so long.
const ASK_AFTER: Duration = Duration::from_millis(20);

/// One for each machine, since a link that has been made anew may still be listed beside its successor.
fn machines(state: &State) -> impl Iterator<Item = &Replica> {
    let is_replaced = |index: usize, old: &Replica| {
        old.port != 0 && state.replicas[index + 1..].iter().any(|new| (&new.ip, new.port) == (&old.ip, old.port))
    };
    state.replicas.iter().enumerate().filter(move |(index, it)| !is_replaced(*index, it)).map(|(_, replica)| &**replica)
}

impl Shared {
    fn acks_timeout(&self) -> Duration {
        Duration::from_millis(self.setting(Id::ReplicaAcksTimeout) as u64)
    }

    fn replicas_heard_within(&self, span: Duration) -> i64 {
        let now = runtime().now();
        let is_good =
            |it: &&Replica| it.is_online.load(SeqCst) && now.since(Instant(it.last_heard.load(Relaxed))) < span;
        machines(&self.replication.state.lock()).filter(is_good).count() as i64
    }

    /// Those that count for `min-replicas-to-write`, if that is in force.
    pub fn good_replicas(&self) -> Option<i64> {
        let lag = self.setting(Id::MinReplicasMaxLag) as u64;
        (lag > 0 && self.setting(Id::MinReplicasToWrite) > 0)
            .then(|| self.replicas_heard_within(Duration::from_secs(lag + 1)))
    }

    fn has_replicas_to_confirm(&self) -> bool {
        let needed = self.setting(Id::ReplicaAcks);
        needed == 0
            || self.replication.is_replica()
            || self.replicas_heard_within(self.acks_timeout() + ACK_PERIOD) >= needed
    }

    pub fn require_replicas(&self) -> Result {
        match self.good_replicas() {
            _ if self.replication.is_replica() => Ok(()),
            Some(good) if good < self.setting(Id::MinReplicasToWrite) => Err(TOO_FEW),
            _ if self.has_replicas_to_confirm() => Ok(()),
            _ => {
                let needed = self.setting(Id::ReplicaAcks);
                Err(format!(
                    "NOREPLICAS Not enough good replicas to write: replica-acks is {needed}. Nothing was changed."
                )
                .into())
            }
        }
    }

    /// How far the commands of a term are known to be confirmed.
    pub fn confirmed_lsn(&self, term: u64) -> Lsn {
        let state = self.replication.state.lock();
        Lsn(if state.generation == term { self.replication.confirmed.load(SeqCst) } else { 0 })
    }

    /// Waits until all up to `lsn` is confirmed. `term` is that of the commands that wrote or saw it.
    pub fn wait_confirmed(self: &Arc<Self>, lsn: Lsn, term: u64) -> Result {
        let (replication, started) = (&self.replication, runtime().now());
        let end = replication.state.lock().history.end();
        let outcome = || {
            let (needed, state) = (self.setting(Id::ReplicaAcks) as usize, replication.state.lock());
            if lsn.0 <= replication.confirmed.load(SeqCst) && state.generation == term {
                Some(Ok(()))
            } else if state.generation != term || state.link.is_some() {
                Some(Err("NOREPLICAS This is no longer the primary, so the command may or may not have lasted.".into()))
            } else if state.identity.is_none()
                || machines(&state).filter(|it| it.flushed.load(SeqCst) > end).count() >= needed
            {
                replication.confirmed.fetch_max(lsn.0, SeqCst);
                Some(Ok(()))
            } else {
                self.is_stopping().then(|| Err(pavo_store::Error::Closed.into()))
            }
        };
        let deadline = started + self.acks_timeout();
        let patient = replication.acknowledged.wait_until(Some(deadline.min(started + ASK_AFTER)), outcome);
        let asked = || {
            if replication.asked_until.load(SeqCst) < end && !self.are_writes_held() {
                replication.asked_until.fetch_max(replication.state.lock().history.end(), SeqCst);
                let words = [&b"REPLCONF"[..], b"GETACK", b"*"].map(Argument::Bytes);
                let _ = on_own_behalf(self, Mode::Shared, |c| c.call().feed(&words));
            }
            replication.acknowledged.wait_until(Some(deadline), outcome)
        };
        patient.or_else(asked).unwrap_or_else(|| {
            let (needed, millis) = (self.setting(Id::ReplicaAcks), self.acks_timeout().as_millis());
            Err(format!(
                "NOREPLICAS Fewer than {needed} replicas confirmed within {millis} ms what the command wrote or read, \
                 so that may or may not survive a failover."
            )
            .into())
        })
    }
}

/// The command itself, or those of the transaction that it runs.
fn rows<'a>(client: &'a Client, row: &'a Row) -> impl Iterator<Item = &'a Row> {
    let queued = client.queue.iter().filter(|_| row.has(RUNS_QUEUE)).flat_map(|queue| &queue.commands);
    queued.map(|it| it.row).chain(Some(row).filter(|row| !row.has(RUNS_QUEUE)))
}

/// Whether its reply may show data. That of a change of role must not wait for the role that it ends.
pub fn shows_data(env: &Env, row: &Row) -> bool {
    let shows = |row: &Row| row.has(READ | WRITE | SCRIPT) || row.has(ON_DATA) && !row.has(ADMIN);
    env.server.setting(Id::ReplicaAcks) > 0 && rows(env.client, row).any(shows)
}

/// Before a command is queued or takes its locks. A script is refused only once it tries to write.
pub fn admit(env: &mut Env, row: &Row) -> Result {
    let (server, client) = (env.server, &mut *env.client);
    let flags = rows(client, row).fold(0, |flags, it| flags | it.flags);
    let may_write = flags & WRITE != 0 || flags & SCRIPT != 0 && flags & MAY_WRITE != 0;
    if may_write && !server.has_replicas_to_confirm() {
        // A pipeline waits once, not for each of its writes.
        let deadline = Instant(client.peer.last_active.load(Relaxed)) + server.acks_timeout();
        let is_over = || (server.has_replicas_to_confirm() || server.is_stopping()).then_some(());
        server.replication.acknowledged.wait_until(Some(deadline), is_over);
        client.clock = runtime().now();
    }
    if flags & WRITE != 0 { server.require_replicas() } else { Ok(()) }
}

/// The term in which a command that starts now would have to be confirmed, if it would.
pub fn term(server: &Shared) -> Option<u64> {
    let state = (server.setting(Id::ReplicaAcks) > 0).then(|| server.replication.state.lock())?;
    state.link.is_none().then_some(state.generation)
}

/// Follows a command that [`shows_data`], and began in `term`.
pub fn guard(env: &mut Env, row: &Row, began: Option<u64>, has_succeeded: bool) {
    // One that began on a replica may have run on a primary.
    if let Some(term) = began.or_else(|| term(env.server)) {
        if has_succeeded && row.has(READ | WRITE | SCRIPT | RUNS_QUEUE) {
            env.client.seen = env.client.seen.max(env.server.store.untraced_lsn());
        }
        env.client.unsent.term.get_or_insert(term);
    }
}

impl Batch<'_> {
    /// Comes before each command on data.
    pub(super) fn mind_replicas(&self, row: &Row) -> Result {
        let is_first_write = row.has(WRITE) && self.client.nesting == Nesting::Script && self.db.growth.is_none();
        if is_first_write { self.server.require_replicas() } else { Ok(()) }
    }
}
