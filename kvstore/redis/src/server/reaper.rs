//! Deletes keys and fields whose deadline has passed, and tells subscribers and replicas.

use super::background::{PASS_GAP, RETRY, rest};
use crate::clients::Client;
use crate::execute::{Env, Shared, blocking, transact};
use crate::locks::{Mode, Plan};
use crate::prelude::*;
use alloc::sync::Arc;
use core::time::Duration;
use pavo_api::runtime;
use pavo_data::db::{Due, unix_millis};
use pavo_data::limits::{DATABASES, STEP_BYTES};
use pavo_data::types::keys::reap;

/// The clock of deadlines may be set, so no sleep is trusted for longer.
const SLEEP_MAX_MS: i64 = 10_000;

pub fn run(server: &Arc<Shared>) {
    let deadlines = &server.data.deadlines;
    let mut client = Client { ignores_pauses: false, ..server.internal_client() };
    let mut out = Reply::new(client.peer.clone());
    let mut has_failed = false;
    loop {
        let (mut gap, mut has_more) = (PASS_GAP, false);
        for db in 0..DATABASES {
            let Some(from) = deadlines.take(db) else { continue };
            client.db = db;
            if server.replication.is_replica() {
                continue;
            }
            if let Err(error) = pass(&mut Env { server, client: &mut client, out: &mut out }, from, &mut has_more) {
                if !core::mem::replace(&mut has_failed, true) && !server.is_stopping() {
                    pavo_api::log!("expired keys could not be deleted, which will be tried again: {}", error.message());
                }
                deadlines.expect(db, from);
                gap = RETRY;
            }
        }
        if has_more && gap == PASS_GAP && !server.is_stopping() {
            continue;
        } else if !rest(server, gap) {
            return;
        }
        let next = deadlines.next();
        let wait = next.saturating_add(1).saturating_sub(unix_millis()).clamp(0, SLEEP_MAX_MS);
        let until = (next != i64::MAX).then(|| runtime().now() + Duration::from_millis(wait as u64));
        deadlines.work.wait_until(until, || (deadlines.next() < next || server.is_stopping()).then_some(()));
    }
}

/// Deletes the keys of the selected database that have expired, and a step's worth of each one's fields. If that leaves
/// any, it sets `has_more`. A key that cannot be read does not hold up the others.
fn pass(env: &mut Env, from: i64, has_more: &mut bool) -> Result {
    let (mut due, mut outcome) = (Due { keys: Vec::new(), resume: Some((from, Vec::new())) }, Ok(()));
    while let Some((deadline, name)) = due.resume.take() {
        env.server.wait_out_pause(true);
        transact(env, &mut Plan::new(Mode::Shared, Mode::Shared), |c| {
            c.db.due(deadline, &name).map(|found| due = found)
        })?;
        let mut keys = due.keys.iter();
        while keys.len() > 0 {
            transact(env, &mut Plan::new(Mode::Shared, Mode::Alone), |c| {
                let most_bytes = STEP_BYTES.min(c.server.store.batch_max_bytes() / 8);
                while c.db.txn.bytes() < most_bytes
                    && let Some(key) = keys.next()
                {
                    let mut is_left = false;
                    if c.server.replication.is_replica() {
                        // It has become one meanwhile, and only the primary deletes its keys.
                    } else if !c.locks.is_none_or(|locks| locks.try_add(key)) {
                        // To wait for a slow command would hold up the other keys.
                        is_left = true;
                    } else if let Err(error) = c.nested(|c| reap(&mut c.db, key).map(|more| is_left = more)) {
                        outcome = Err(error);
                    } else {
                        *has_more |= is_left;
                    }
                    if is_left {
                        c.server.data.deadlines.expect(c.client.db, deadline);
                    }
                }
                Ok(())
            })?;
            if env.server.waiters.has_ready() {
                blocking::serve(env.server);
            }
            runtime().yield_now();
        }
    }
    outcome
}
