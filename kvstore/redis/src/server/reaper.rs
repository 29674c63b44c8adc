//! Deletes keys whose deadline has passed, and tells subscribers and replicas.

use super::background::{PASS_GAP, RETRY, rest};
use crate::clients::Client;
use crate::execute::{Env, Shared, blocking, transact};
use crate::locks::{Mode, Plan};
use crate::prelude::*;
use alloc::sync::Arc;
use core::time::Duration;
use pavo_api::runtime;
use pavo_data::db::{Due, unix_millis};
use pavo_data::limits::DATABASES;

/// The clock of deadlines may be set, so no sleep is trusted for longer.
const SLEEP_MAX_MS: i64 = 10_000;

pub fn run(server: &Arc<Shared>) {
    let deadlines = &server.data.deadlines;
    let mut client = Client { ignores_pauses: false, ..server.internal_client() };
    let mut out = Reply::new(client.peer.clone());
    let mut has_failed = false;
    loop {
        let mut gap = PASS_GAP;
        for db in 0..DATABASES {
            let Some(from) = deadlines.take(db) else { continue };
            client.db = db;
            if server.replication.is_replica() {
                continue;
            }
            if let Err(error) = pass(&mut Env { server, client: &mut client, out: &mut out }, from) {
                if !core::mem::replace(&mut has_failed, true) && !server.is_stopping() {
                    pavo_api::log!("expired keys could not be deleted, which will be tried again: {}", error.message());
                }
                deadlines.expect(db, from);
                gap = RETRY;
            }
        }
        if !rest(server, gap) {
            return;
        }
        let next = deadlines.next();
        let wait = next.saturating_add(1).saturating_sub(unix_millis()).clamp(0, SLEEP_MAX_MS);
        let until = (next != i64::MAX).then(|| runtime().now() + Duration::from_millis(wait as u64));
        deadlines.work.wait_until(until, || (deadlines.next() < next || server.is_stopping()).then_some(()));
    }
}

/// Deletes all that has expired in the selected database. A key that cannot be read does not hold up the others.
fn pass(env: &mut Env, from: i64) -> Result {
    let mut resume = Some((from, Vec::new()));
    let mut outcome = Ok(());
    while let Some((deadline, name)) = resume.take() {
        env.server.wait_out_pause(true);
        let mut due = Due::default();
        transact(env, &mut Plan::new(Mode::Shared, Mode::Shared), |c| {
            c.db.due(deadline, &name).map(|found| due = found)
        })?;
        resume = due.resume;
        transact(env, &mut Plan::new(Mode::Shared, Mode::Alone), |c| {
            // It may have become a replica meanwhile, whose keys only the primary deletes.
            for key in due.keys.iter().filter(|_| !c.server.replication.is_replica()) {
                if !c.locks.is_none_or(|locks| locks.try_add(key)) {
                    // To wait for a slow command would hold up the other keys, so this one is left for the next pass.
                    c.server.data.deadlines.expect(c.client.db, deadline);
                } else if let Err(error) = c.nested(|c| c.db.reap(key)) {
                    outcome = Err(error);
                }
            }
            Ok(())
        })?;
        if env.server.waiters.has_ready() {
            blocking::serve(env.server);
        }
        runtime().yield_now();
    }
    outcome
}
