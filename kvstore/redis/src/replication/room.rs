//! Room for a full sync. The old data is served for as long as the new fits beside it, and is given up when it does not.

use super::kept;
use super::socket::{POLL, Socket};
use super::threat::Threat;
use crate::execute::{Env, Shared, blocking, unlocked};
use crate::locks::{LockId, Mode};
use crate::prelude::*;
use core::time::Duration;
use pavo_api::{log, runtime};
use pavo_data::codec::keys_counter;
use pavo_data::db::identity::mark_not_whole;
use pavo_data::limits::DATABASES;

/// What a sync wants to have free before each batch. The store counts a batch at up to four times its size.
const AHEAD_BYTES: u64 = 4 << 20;
const SIGN_OF_LIFE_EVERY: Duration = Duration::from_secs(1);
/// A sweeper that cannot read a value stays busy, and writes nothing.
const STALLED_AFTER: Duration = Duration::from_secs(10);

/// Refuses a dump that is known to be longer than the volume, before anything is given up for it.
pub fn require_possible(server: &Shared, dump_bytes: Option<i64>) -> Result {
    let volume_bytes = server.store.stats().volume_size_bytes;
    match dump_bytes {
        Some(bytes) if bytes > volume_bytes as i64 => {
            Err(format!("ERR the primary's dump has {bytes} bytes, and the whole volume only {volume_bytes}").into())
        }
        _ => Ok(()),
    }
}

/// Says whether the collector could win so much.
fn win(server: &Shared, bytes: u64) -> Result<bool> {
    let _upkeep = server.locks.hold(LockId::UPKEEP, Mode::Shared);
    match server.store.begin().make_room(bytes) {
        Err(pavo_store::Error::Full) => Ok(false),
        result => Ok(result.map(|()| true)?),
    }
}

/// Waits until `is_enough` holds, or until the sweeper has done what it can. Says whether it holds.
fn wait_for_sweeper(socket: &mut Socket, is_enough: impl Fn() -> Result<bool>) -> Result<bool> {
    let server = socket.server;
    let (mut lsn, mut last_progress, mut last_sign) = (server.store.last_lsn(), runtime().now(), runtime().now());
    loop {
        let was_idle = server.data.sweeper.is_idle();
        if is_enough()? {
            return Ok(true);
        }
        let now = runtime().now();
        if core::mem::replace(&mut lsn, server.store.last_lsn()) != lsn {
            last_progress = now;
        }
        if was_idle || now.since(last_progress) > STALLED_AFTER {
            return Ok(false);
        }
        if now.since(last_sign) >= SIGN_OF_LIFE_EVERY {
            last_sign = now;
            socket.send(b"\n")?;
        }
        socket.require_wanted()?;
        runtime().sleep(POLL);
    }
}

/// Waits until the next batch has room, and says whether it has. The sync goes on while the old data is swept.
pub fn make(socket: &mut Socket, threat: &Threat) -> Result<bool> {
    let server = socket.server;
    let has_room = || win(server, AHEAD_BYTES);
    while !wait_for_sweeper(socket, has_room)? {
        if !kept::give_way(server) && !give_up_data(socket, threat)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The old data is not given up in the middle of a value. If a large one has found no room, this gives the next sync all that
/// there is. It returns the error to report.
pub fn make_after(socket: &mut Socket, threat: &Threat, error: Error) -> Error {
    if matches!(error, Error::Store(pavo_store::Error::Full) | Error::NoRoomToStage(_)) {
        if !threat.may_give_up() {
            return threat.refusal(&error);
        }
        // Whatever fails here, the next sync meets again and reports.
        let _ = give_up_data(socket, threat)
            .and_then(|_| wait_for_sweeper(socket, || Ok(false)))
            .and_then(|_| win(socket.server, socket.server.store.stats().volume_size_bytes));
    }
    error
}

/// Says whether there was any that could go.
fn give_up_data(socket: &Socket, threat: &Threat) -> Result<bool> {
    if !threat.may_give_up() {
        return Ok(false);
    }
    let server = socket.server;
    let global = server.locks.hold_global();
    socket.require_wanted()?;
    let (mut client, mut keys) = (server.internal_client(), 0);
    let mut out = Reply::new(client.peer.clone());
    unlocked(&mut Env { server, client: &mut client, out: &mut out }, Mode::Alone, |c| {
        keys = (0..DATABASES).map(|db| c.db.txn.counter(keys_counter(db))).sum();
        (0..DATABASES).try_for_each(|db| c.call().flush(db))?;
        if keys > 0 { mark_not_whole(&mut c.db.txn, None) } else { Ok(()) }
    })?;
    if keys > 0 {
        server.replication.reload(&server.store)?;
        server.store.wait_durable(client.seen)?;
        log!(
            "the primary's data does not fit beside this replica's, so its {keys} keys are given up; \
             clients get LOADING until a full sync has ended"
        );
        threat.note_unkept(server, "there is no room");
    }
    drop(global);
    blocking::serve(server);
    Ok(keys > 0)
}
