//! Applies a group that is too large for one batch, and keeps it all or nothing.
//!
//! - It has the gate alone throughout, and no snapshot is taken meanwhile. So nobody sees a part of it.
//! - A snapshot comes first. The first batch marks the data as not whole and names that snapshot. The last puts the
//!   identity back in the mark's place, and adds the whole group to the offset.
//! - Whoever finds the mark, after an error or a power cut, rolls back to the snapshot. The primary then sends the group
//!   again.
//!
//! ```text
//! "ru"    body: the name of that snapshot, from before it is taken until it has been dropped
//! ```

use super::apply::{conclude, run_order};
use super::group::Group;
use super::identity::{mark_not_whole, not_whole_mark};
use super::replay::Orders;
use super::replica::Primary;
use crate::background::finisher::create_snapshot;
use crate::call::unlocked;
use crate::effects::Effect;
use crate::locks::{LockId, Mode};
use crate::prelude::*;
use crate::server::Shared;
use core::sync::atomic::Ordering::SeqCst;
use pavo_api::{log, memory, runtime};
use pavo_store::Growth;

const SNAPSHOT_KEY: &[u8] = b"ru";

pub fn apply(env: &mut Env, primary: &mut Primary, group: &mut Group) -> Result {
    let server = env.server;
    let _gate = server.locks.hold_gate();
    primary.socket.require_wanted()?;
    let snapshot = take_snapshot(server)?;
    let _no_snapshots = server.locks.hold(LockId::SNAPSHOTS, Mode::Alone);
    let result = run_batches(env, primary, group, &snapshot);
    if result.is_err() {
        let _upkeep = server.locks.hold(LockId::UPKEEP, Mode::Alone);
        undo(server);
        server.rollbacks.fetch_add(1, SeqCst);
        if let Err(error) = server.reload() {
            // Database numbers would name the wrong keys from here on.
            log!("stopping, because the databases cannot be read after a rollback: {}", error.cause());
            server.request_shutdown();
        }
    }
    // If it stays, the next start or the next large group drops it.
    let _ = drop_snapshot(server);
    result
}

fn take_snapshot(server: &Shared) -> Result<Vec<u8>> {
    drop_snapshot(server)?;
    loop {
        let name = format!("pavo-undo-{}", server.store.unique_id()).into_bytes();
        if server.store.snapshots().iter().all(|snapshot| snapshot.name != name) {
            let mut txn = server.store.begin();
            txn.set_growth(Growth::Frees);
            txn.put(SNAPSHOT_KEY, &[], &name)?;
            txn.commit()?;
            return create_snapshot(server, &name).map(|()| name);
        }
    }
}

fn drop_snapshot(server: &Shared) -> Result {
    let Some(record) = server.store.begin().get_unless_lost(SNAPSHOT_KEY)? else { return Ok(()) };
    // The snapshot must outlast the mark.
    server.store.wait_durable(server.store.last_lsn())?;
    match server.store.drop_snapshot(record.inline_body().unwrap_or_default()) {
        Ok(()) | Err(pavo_store::Error::NoSuchSnapshot) => {}
        Err(error) => return Err(error.into()),
    }
    let mut txn = server.store.begin();
    txn.delete(SNAPSHOT_KEY)?;
    Ok(txn.commit().map(drop)?)
}

fn run_batches(env: &mut Env, primary: &mut Primary, group: &mut Group, snapshot: &[u8]) -> Result {
    let (server, peer) = (env.server, env.client.peer.clone());
    unlocked(env, Mode::Alone, |c| mark_not_whole(&mut c.txn, Some(snapshot)))?;
    let mut orders = Orders::new(server, &group.parts, core::mem::take(&mut group.uploads), true);
    let mut has_more = true;
    while has_more {
        memory::metered(&peer.account, || {
            unlocked(env, Mode::Alone, |c| run_some(c, &mut orders).map(|more| has_more = more))
        })?;
        if server.is_stopping() {
            return Err(pavo_store::Error::Closed.into());
        }
        // The whole group is here, so it is finished even if the link has broken.
        let _ = primary.keep_alive();
        runtime().yield_now();
    }
    unlocked(env, Mode::Alone, |c| conclude(c, core::mem::take(&mut group.parts), true))
}

/// Says whether there may be more.
fn run_some(c: &mut Call, orders: &mut Orders) -> Result<bool> {
    for _ in 0..limits::STEP_RECORDS {
        let Some(mut order) = orders.next()? else { return Ok(false) };
        if let Some(payload) = order.payload {
            let head = order.args.args();
            match orders.restore(c, head, payload).map_err(|error| super::apply::blame(head, error))? {
                Some(deadline) => order.args = deadline,
                None => break,
            }
        }
        run_order(c, &mut order)?;
        // A large removal is finished between batches, in little memory.
        let is_unfinished = c.client.effects.iter().any(|effect| matches!(effect, Effect::Unfinished(_)));
        if is_unfinished || c.txn.bytes() >= limits::STEP_BYTES.min(c.server.store.batch_max_bytes() / 8) {
            break;
        }
    }
    Ok(true)
}

/// Tidies up after a power cut.
pub fn recover(server: &Shared) {
    undo(server);
    // It fails only if the store takes no writes, and then the space is of no use.
    let _ = drop_snapshot(server);
}

/// Takes back a group that has been applied in part, if there is one. If that fails, the data stays marked as not whole.
fn undo(server: &Shared) {
    let mark = not_whole_mark(&mut server.store.begin());
    let Some(snapshot) = mark.ok().flatten().filter(|name| !name.is_empty()) else { return };
    match server.store.rollback(&snapshot) {
        Ok(()) => log!("a large transaction of the primary was not applied to its end, and has been undone"),
        Err(error) => log!("a part of a large transaction cannot be undone, so the data awaits a full sync: {error}"),
    }
}
