//! Blocked clients.
//!
//! - A client joins its keys' lists while it still holds their locks, so it misses no change.
//! - Whoever changed a key reruns the blocked commands, oldest first, before its own next command. So a blocked client
//!   that is slow to read its socket delays nobody, and other clients do not wait for the reruns.
//! - Serving and leaving both hold `LockId::SERVING`, so nothing is popped for a client that has timed out.

use super::batch::plan_of;
use super::effects::Effect;
use super::{Call, Env, Shared, transact};
use crate::clients::{BlockRequest, Charge, Nesting, Outcome, Waiter};
use crate::locks::{LockId, Mode};
use crate::prelude::*;
use crate::table::table;
use alloc::sync::Arc;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::time::Duration;
use pavo_api::sync::SpinLock;
use pavo_api::{memory, runtime};

pub const ROLE_CHANGED: Error =
    Error::text("UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)");

impl Call<'_, '_> {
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
        let keys = OwnedArgs::new(keys);
        self.client.blocking.request = Some(BlockRequest { kind, keys, timeout, command, next_look: None });
        Ok(())
    }

    /// Follows [`Self::block`]. The command is also run again after this time.
    pub fn look_again_after(&mut self, time: Duration) {
        self.client.blocking.request.iter_mut().for_each(|request| request.next_look = Some(runtime().now() + time));
    }

    /// The key whose change this rerun is for.
    pub fn woken_by(&self) -> Option<Vec<u8>> {
        self.client.blocking.woken_by.clone()
    }

    /// Ends every wait, once this command has let go of the global lock, which it holds alone.
    pub fn dismiss_waiters(&mut self) {
        for peer in self.server.peers.all() {
            peer.details.lock().blocked.iter().for_each(|waiter| waiter.is_dismissed.store(true, Release));
        }
        self.server.waiters.signal_all();
        self.client.blocking.has_signalled = true;
    }

    /// Follows the first run of a command that may block.
    pub fn join_waiters(&mut self, row: &'static Row, args: Args) -> Result {
        let Some(BlockRequest { kind, keys, timeout, command, next_look }) = self.client.blocking.request.take() else {
            return Ok(());
        };
        let peer = self.client.peer.clone();
        let memory = Charge::new(&peer, 3 * OwnedArgs::size_of(args) + 192 * args.len())?;
        self.pending.effects.push(Effect::Blocked(Arc::new(Waiter {
            peer,
            db: self.client.db,
            is_tls: self.client.is_tls,
            kind,
            keys,
            row,
            command: command.map_or_else(|| OwnedArgs::copy_of(args), Ok)?,
            deadline: timeout.map(|timeout| runtime().now() + timeout),
            next_look: SpinLock::new(next_look),
            outcome: SpinLock::new(None),
            is_dismissed: AtomicBool::new(false),
            _memory: memory,
        })));
        Ok(())
    }
}

/// Ends a wait with `outcome`, unless it has ended already. The caller holds no lock.
pub fn release(server: &Shared, waiter: &Arc<Waiter>, outcome: Outcome) -> bool {
    let _serving = server.locks.hold(LockId::SERVING, Mode::Alone);
    server.waiters.finish(waiter, outcome)
}

/// Takes a waiter's outcome, once any rerun that is under way has ended. The caller holds no lock.
pub fn settled(server: &Shared, waiter: &Waiter) -> Option<Outcome> {
    let _serving = server.locks.hold(LockId::SERVING, Mode::Alone);
    waiter.outcome.lock().take()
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

/// Runs a waiter's command again for each of its keys, when the time for that has come. The caller holds no lock.
#[cold]
pub fn look_again(server: &Arc<Shared>, waiter: &Arc<Waiter>) {
    let _serving = server.locks.hold(LockId::SERVING, Mode::Alone);
    *waiter.next_look.lock() = None;
    for key in waiter.keys.args().from(0).take_while(|_| waiter.outcome.lock().is_none()) {
        if let Some(outcome) = memory::metered(&waiter.peer.account, || rerun(server, waiter, key)) {
            server.waiters.finish(waiter, outcome);
        }
    }
}

fn rerun(server: &Arc<Shared>, waiter: &Waiter, key: &[u8]) -> Option<Outcome> {
    let mut client = server.internal_client();
    (client.db, client.reads_replica, client.is_tls) =
        (waiter.db, waiter.peer.details.lock().reads_replica, waiter.is_tls);
    client.blocking.woken_by = Some(key.into());
    let mut out = Reply::new(waiter.peer.clone());
    out.protocol = waiter.peer.protocol();
    let args = waiter.command.args();
    let row = table().find(args).unwrap_or(waiter.row);
    let mut is_served = false;
    let result = transact(&mut Env { server, client: &mut client, out: &mut out }, &mut plan_of(row, args), |batch| {
        if server.cluster.is_some() && !batch.route_waiter((row, args), key)? {
            return Ok(());
        }
        if waiter.is_dismissed.load(Acquire) {
            return Err(ROLE_CHANGED);
        }
        if waiter.kind == Kind::Stream || batch.db.find(key)?.is_some_and(|entry| entry.kind == waiter.kind) {
            batch.run(row, args)?;
            is_served = batch.client.blocking.request.is_none();
        }
        Ok(())
    });
    if let Some(time) = client.blocking.request.and_then(|request| request.next_look) {
        let mut next_look = waiter.next_look.lock();
        if next_look.is_none_or(|planned| time < planned) {
            *next_look = Some(time);
            waiter.peer.wake();
        }
    }
    match result {
        Ok(()) => is_served.then_some(Outcome::Served(out, client.seen, client.offset)),
        Err(error) if waiter.is_dismissed.load(Acquire) && !error.message().starts_with("MOVED ") => {
            Some(Outcome::Dismissed)
        }
        Err(error) => {
            server.stats.of(waiter.row).failed.add(1);
            Some(Outcome::Failed(error))
        }
    }
}
