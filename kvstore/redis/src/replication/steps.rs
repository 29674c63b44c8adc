//! Applies a group that is too large for one batch, and keeps it all or nothing.
//!
//! - It has the global lock alone throughout, and no snapshot is taken meanwhile. So nobody sees a part of it.
//! - After an error or a power cut, [`undo`] takes it back. The primary then sends the group again.
//! - The last batch adds the whole group to the offset.

use super::apply::{conclude, run_order};
use super::group::Group;
use super::replay::Orders;
use super::replica::Primary;
use crate::execute::{Batch, Env, unlocked};
use crate::locks::{LockId, Mode};
use crate::prelude::*;
use pavo_api::{log, memory, runtime};
use pavo_data::db::identity::mark_not_whole;
use pavo_data::db::undo;
use pavo_data::limits::{STEP_BYTES, STEP_RECORDS};

pub fn apply(env: &mut Env, primary: &mut Primary, group: &mut Group) -> Result {
    let server = env.server;
    let _global = server.locks.hold_global();
    primary.socket.require_wanted()?;
    let snapshot = undo::take_snapshot(&server.data)?;
    let _no_snapshots = server.locks.hold(LockId::SNAPSHOTS, Mode::Alone);
    let result = run_batches(env, primary, group, &snapshot);
    if result.is_err() {
        let _upkeep = server.locks.hold(LockId::UPKEEP, Mode::Alone);
        undo::undo(&server.data);
        if let Err(error) = server.after_rollback() {
            // Database numbers would name the wrong keys from here on.
            log!("stopping, because the databases cannot be read after a rollback: {}", error.cause());
            server.request_shutdown();
        }
    }
    // If it stays, the next start or the next large group drops it.
    let _ = undo::drop_snapshot(&server.data);
    result
}

fn run_batches(env: &mut Env, primary: &mut Primary, group: &mut Group, snapshot: &[u8]) -> Result {
    let (server, peer) = (env.server, env.client.peer.clone());
    unlocked(env, Mode::Alone, |c| mark_not_whole(&mut c.db.txn, Some(snapshot)))?;
    let mut orders = Orders::new(server, &group.parts, core::mem::take(&mut group.uploads), true);
    let mut has_more = true;
    while has_more {
        memory::metered(&peer.account, || {
            unlocked(env, Mode::Alone, |c| run_some(c, primary, &mut orders).map(|more| has_more = more))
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
fn run_some(c: &mut Batch, primary: &Primary, orders: &mut Orders) -> Result<bool> {
    for _ in 0..STEP_RECORDS {
        let Some(mut order) = orders.next()? else { return Ok(false) };
        if let Some(payload) = order.payload {
            let head = order.args.args();
            match orders
                .restore(c, head, payload)
                .map_err(|error| super::apply::blame(primary, head, c.client.db, error))?
            {
                Some(deadline) => order.args = deadline,
                None => break,
            }
        }
        run_order(c, primary, &mut order)?;
        // A large removal is finished between batches, in little memory.
        if c.db.has_unfinished() || c.db.txn.bytes() >= STEP_BYTES.min(c.server.store.batch_max_bytes() / 8) {
            break;
        }
    }
    Ok(true)
}
