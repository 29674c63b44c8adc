//! Blocked clients.
//!
//! - A client joins its keys' lists while it still holds their locks, so it misses no change.
//! - Whoever changed a key reruns the blocked commands, oldest first, before its own next command. So a blocked client
//!   that is slow to read its socket delays nobody, and other clients do not wait for the reruns.
//! - Serving and leaving both hold `LockId::SERVING`, so nothing is popped for a client that has timed out.

use crate::call::transact;
use crate::client::{Client, Nesting};
use crate::effects::Effect;
use crate::locks::{LockId, Mode};
use crate::peer::{Charge, Peer};
use crate::prelude::*;
use crate::server::Shared;
use crate::table::{Row, table};
use crate::watch::KeyLists;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::time::Duration;
use pavo_api::sync::SpinLock;
use pavo_api::{Instant, memory, runtime};
use pavo_store::Lsn;

pub const ROLE_CHANGED: Error =
    Error::text("UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)");

pub enum Outcome {
    /// With the replication offset after what it wrote.
    Served(Reply, Lsn, u64),
    TimedOut,
    Failed(Error),
    /// The server has been given a primary. The client gets [`ROLE_CHANGED`], and is closed.
    Dismissed,
}

pub struct Waiter {
    peer: Arc<Peer>,
    db: usize,
    kind: Kind,
    keys: OwnedArgs,
    row: &'static Row,
    command: OwnedArgs,
    pub deadline: Option<Instant>,
    pub outcome: SpinLock<Option<Outcome>>,
    is_dismissed: AtomicBool,
    _memory: Charge,
}

/// A client's part in blocking.
#[derive(Default)]
pub struct Blocking {
    /// What the running command asked for, until it is joined with the command itself.
    wish: Option<Wish>,
    /// Set while a blocked command is rerun.
    woken_by: Option<Vec<u8>>,
    pub waiter: Option<Arc<Waiter>>,
    /// The last command has changed a key that others wait for.
    pub has_signalled: bool,
}

struct Wish {
    kind: Kind,
    keys: OwnedArgs,
    timeout: Option<Duration>,
    command: Option<OwnedArgs>,
}

impl Call<'_> {
    pub fn may_block(&self) -> bool {
        self.client.nesting == Nesting::None && self.client.snapshot.is_none()
    }

    /// Makes the client wait instead of getting a reply. The command, or `command` in its place, is run again each
    /// time one of `keys` changes and holds a value of `kind`; for streams, each time one changes.
    pub fn block<'k>(
        &mut self,
        kind: Kind,
        keys: impl IntoIterator<Item = &'k [u8]>,
        timeout: Option<Duration>,
        command: Option<OwnedArgs>,
    ) -> Result {
        self.client.blocking.wish = Some(Wish { kind, keys: OwnedArgs::new(keys), timeout, command });
        Ok(())
    }

    /// The key whose change this rerun is for.
    pub fn woken_by(&self) -> Option<Vec<u8>> {
        self.client.blocking.woken_by.clone()
    }

    /// Ends every wait, once this command has let go of the gate, which it holds alone.
    pub(crate) fn dismiss_waiters(&mut self) {
        for peer in self.server.peers.all() {
            peer.details.lock().blocked.iter().for_each(|waiter| waiter.is_dismissed.store(true, Release));
        }
        self.server.waiters.signal_all();
        self.client.blocking.has_signalled = true;
    }

    /// Follows the first run of a command that may block.
    pub(crate) fn grant_wish(&mut self, row: &'static Row, args: Args) -> Result {
        let Some(Wish { kind, keys, timeout, command }) = self.client.blocking.wish.take() else { return Ok(()) };
        let peer = self.client.peer.clone();
        let memory = Charge::new(&peer, 3 * OwnedArgs::size_of(args) + 192 * args.len())?;
        self.client.effects.push(Effect::Blocked(Arc::new(Waiter {
            peer,
            db: self.client.db,
            kind,
            keys,
            row,
            command: command.map_or_else(|| OwnedArgs::copy_of(args), Ok)?,
            deadline: timeout.map(|timeout| runtime().now() + timeout),
            outcome: SpinLock::new(None),
            is_dismissed: AtomicBool::new(false),
            _memory: memory,
        })));
        Ok(())
    }
}

#[derive(Default)]
pub struct Waiters {
    lists: KeyLists<Waiter>,
    ready: SpinLock<VecDeque<(usize, Vec<u8>)>>,
    /// True from a signal until everyone it was for has been served.
    has_ready: AtomicBool,
}

impl Waiters {
    #[inline]
    pub fn any(&self) -> bool {
        self.lists.any()
    }

    pub fn has(&self, db: usize, key: &[u8]) -> bool {
        self.lists.has(db, key)
    }

    #[inline]
    pub fn has_ready(&self) -> bool {
        self.has_ready.load(Acquire)
    }

    pub fn add(&self, blocking: &mut Blocking, waiter: Arc<Waiter>) {
        waiter.keys.args().from(0).for_each(|key| _ = self.lists.join(waiter.db, key, &waiter));
        waiter.peer.details.lock().blocked = Some(waiter.clone());
        blocking.waiter = Some(waiter);
    }

    pub fn signal(&self, db: usize, key: Vec<u8>) {
        let mut ready = self.ready.lock();
        if ready.back().is_none_or(|last| (last.0, &last.1) != (db, &key)) {
            ready.push_back((db, key));
        }
        self.has_ready.store(true, Release);
    }

    pub fn signal_all(&self) {
        for db in 0..limits::DATABASES {
            self.lists.keys(db).for_each(|key| self.signal(db, key));
        }
    }

    fn next_ready(&self) -> Option<(usize, Vec<u8>)> {
        let mut ready = self.ready.lock();
        let next = ready.pop_front();
        self.has_ready.store(next.is_some(), Release);
        next
    }

    /// The caller holds `LockId::SERVING`. Says whether the waiter was still waiting.
    fn finish(&self, waiter: &Arc<Waiter>, outcome: Outcome) -> bool {
        if waiter.peer.details.lock().blocked.take_if(|current| Arc::ptr_eq(current, waiter)).is_none() {
            return false;
        }
        waiter.keys.args().from(0).for_each(|key| self.lists.leave(waiter.db, key, waiter));
        *waiter.outcome.lock() = Some(outcome);
        waiter.peer.wake();
        true
    }
}

/// Ends a wait with `outcome`, unless it has ended already. The caller holds no lock.
pub fn release(server: &Shared, waiter: &Arc<Waiter>, outcome: Outcome) -> bool {
    let _serving = server.locks.hold(LockId::SERVING, Mode::Alone);
    server.waiters.finish(waiter, outcome)
}

/// Serves the clients whose keys have changed. The caller holds no lock.
#[cold]
pub fn serve(server: &Arc<Shared>) {
    let _serving = server.locks.hold(LockId::SERVING, Mode::Alone);
    while let Some((db, key)) = server.waiters.next_ready() {
        // Once the key has nothing for one kind of waiter, it has nothing for the rest of that kind.
        let mut exhausted = Vec::new();
        for waiter in server.waiters.lists.of(db, &key) {
            if exhausted.contains(&waiter.kind) && !waiter.is_dismissed.load(Acquire) || waiter.peer.is_killed() {
                continue;
            }
            match memory::metered(&waiter.peer.account, || rerun(server, &waiter, &key)) {
                Some(outcome) => _ = server.waiters.finish(&waiter, outcome),
                None if waiter.kind == Kind::Stream => {}
                None => exhausted.push(waiter.kind),
            }
        }
    }
}

fn rerun(server: &Arc<Shared>, waiter: &Waiter, key: &[u8]) -> Option<Outcome> {
    let mut client = Client::internal(server);
    client.db = waiter.db;
    client.blocking.woken_by = Some(key.into());
    let mut out = Reply::new(waiter.peer.clone());
    out.protocol = waiter.peer.protocol();
    let args = waiter.command.args();
    let row = table().find(args).unwrap_or(waiter.row);
    let mut is_served = false;
    let result = transact(&mut Env { server, client: &mut client, out: &mut out }, &mut row.plan(args), |call| {
        if waiter.is_dismissed.load(Acquire) {
            return Err(ROLE_CHANGED);
        }
        if waiter.kind == Kind::Stream || call.find(key)?.is_some_and(|entry| entry.kind == waiter.kind) {
            row.run(call, args)?;
            is_served = call.client.blocking.wish.is_none();
        }
        Ok(())
    });
    match result {
        Ok(()) => is_served.then_some(Outcome::Served(out, client.seen, client.offset)),
        Err(_) if waiter.is_dismissed.load(Acquire) => Some(Outcome::Dismissed),
        Err(error) => {
            server.stats.of(waiter.row).failed.add(1);
            Some(Outcome::Failed(error))
        }
    }
}
