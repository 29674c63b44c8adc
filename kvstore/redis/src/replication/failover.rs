//! `FAILOVER`: a primary holds its writes, waits until a replica has them all, and becomes that one's replica. Its first
//! `PSYNC` tells the other to become the primary. So there are never two that take writes.
//!
//! A failover starts, switches and is called off only while the global lock is held alone.

use super::{parse_address, set_primary};
use crate::execute::{Batch, Shared, blocking, on_own_behalf};
use crate::history::{Failover, Replica, State};
use crate::locks::Mode;
use crate::prelude::*;
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;
use pavo_api::{Instant, log, runtime};

/// How soon the wait notices that it has been called off.
const POLL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Terms {
    pub target: Option<(String, i64)>,
    pub deadline: Option<Instant>,
    /// Whether to switch at the deadline, with whatever the target has.
    pub forces: bool,
}

impl Terms {
    fn fits(&self, replica: &Replica) -> bool {
        self.target
            .as_ref()
            .is_none_or(|(host, port)| host.eq_ignore_ascii_case(&replica.ip) && *port == replica.port.into())
    }

    /// A replica that may be the target and has the whole stream.
    fn find(&self, state: &State) -> Option<(String, i64)> {
        let has_all = |it: &Replica| it.is_online.load(SeqCst) && it.acknowledged.load(SeqCst) >= state.history.end();
        state.replicas.iter().find(|it| self.fits(it) && has_all(it)).map(|it| (it.ip.clone(), it.port.into()))
    }
}

#[cold]
pub fn start(c: &mut Batch, terms: Terms) -> Result {
    let (server, mut state) = (c.server.clone(), c.server.replication.state.lock());
    let target = state.replicas.iter().find(|replica| terms.fits(replica));
    match target.map(|target| target.is_online.load(SeqCst)) {
        _ if state.failover.is_some() => Err("ERR FAILOVER already in progress."),
        _ if state.link.is_some() => Err("ERR FAILOVER is not valid when server is a replica."),
        _ if state.replicas.is_empty() => Err("ERR FAILOVER requires connected replicas."),
        _ if terms.forces && (terms.deadline.is_none() || terms.target.is_none()) => {
            Err("ERR FAILOVER with force option requires both a timeout and target HOST and IP.")
        }
        None => Err("ERR FAILOVER target HOST and PORT is not a replica."),
        Some(false) if terms.target.is_some() => Err("ERR FAILOVER target replica is not online."),
        _ => Ok(()),
    }?;
    let waiting = Failover::Waiting(runtime().now().0);
    state.failover = Some(waiting);
    drop(state);
    server.hold_writes(true);
    log!("a failover has begun, so writes wait");
    let spawned = runtime().spawn("redis-failover", Box::new(move || run(&server, &terms, waiting)));
    spawned.map(drop).map_err(|_| Error::Memory).inspect_err(|_| end(c.server, "there is no memory for it"))
}

fn run(server: &Arc<Shared>, terms: &Terms, waiting: Failover) {
    let replication = &server.replication;
    let is_wanted = || replication.state.lock().failover == Some(waiting);
    // These are part of writes that have been acknowledged.
    blocking::serve(server);
    while is_wanted() && !server.is_stopping() {
        let found = || terms.find(&replication.state.lock());
        // To ask for an acknowledgement would lengthen the stream, so this waits for a regular one.
        while found().is_none()
            && is_wanted()
            && !server.is_stopping()
            && terms.deadline.is_none_or(|it| runtime().now() < it)
        {
            replication.acknowledged.wait_until(Some(runtime().now() + POLL), found);
        }
        let _ = on_own_behalf(server, Mode::Alone, |c| {
            let is_late = terms.deadline.is_some_and(|deadline| runtime().now() >= deadline);
            match found().or(terms.target.clone().filter(|_| is_late && terms.forces)) {
                _ if !is_wanted() => {}
                Some(target) => switch(c, target).unwrap_or_else(|error| end(server, &error.cause())),
                None if is_late => end(server, "no replica caught up in time"),
                None => {}
            }
            Ok(())
        });
    }
    blocking::serve(server);
}

fn switch(c: &mut Batch, (host, port): (String, i64)) -> Result {
    let target = parse_address(host.as_bytes(), &Digits::new(port))?;
    c.server.replication.state.lock().failover = Some(Failover::Switching);
    set_primary(c, Some(target))
}

/// Lets writes go on, or be refused.
pub fn end(server: &Shared, cause: &str) {
    if server.replication.state.lock().failover.take().is_some() {
        server.hold_writes(false);
        log!("the failover has ended: {cause}");
    }
}

/// Makes this server the primary again.
pub fn call_off(c: &mut Batch, cause: &str) -> Result {
    let failover = c.server.replication.state.lock().failover.ok_or("ERR No failover in progress.")?;
    if failover == Failover::Switching {
        set_primary(c, None)?;
    }
    end(c.server, cause);
    Ok(())
}

/// For a `PSYNC` that asks this replica to take its primary's place.
#[cold]
pub fn take_over(server: &Arc<Shared>, id: &[u8]) -> Result {
    on_own_behalf(server, Mode::Alone, |c| {
        let state = server.replication.state.lock();
        if state.link.is_none() {
            return Err("ERR PSYNC FAILOVER can't be sent to a master.".into());
        } else if state.identity.as_ref().is_none_or(|identity| !identity.id.as_bytes().eq_ignore_ascii_case(id)) {
            return Err("ERR PSYNC FAILOVER replid must match my replid.".into());
        }
        drop(state);
        set_primary(c, None)
    })
}
