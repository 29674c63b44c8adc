//! Deletes keys whose deadline has passed. Commands treat such keys as missing, so nothing depends on its pace.
//!
//! No deadline in a database's index is below `earliest`, except while the reaper works on that database. So a pass
//! starts after the tombstones that earlier passes left.

use super::{RETRY, rest};
use crate::call::{transact, unix_millis};
use crate::client::Client;
use crate::layout::split_deadline_key;
use crate::limits::{DATABASES, STEP_BYTES, STEP_RECORDS};
use crate::locks::{Mode, Plan};
use crate::prelude::*;
use crate::server::Shared;
use alloc::sync::Arc;
use core::sync::atomic::AtomicI64;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;
use pavo_api::runtime;
use pavo_api::sync::WaitQueue;

/// Between passes, so that keys that expire close together share a batch.
const PASS_GAP: Duration = Duration::from_millis(5);
/// The clock of deadlines may be set, so no sleep is trusted for longer.
const SLEEP_MAX_MS: i64 = 10_000;

#[derive(Default)]
pub struct Reaper {
    earliest: [AtomicI64; DATABASES],
    pub work: WaitQueue,
}

impl Reaper {
    #[inline]
    pub fn expect(&self, db: usize, deadline: i64) {
        if self.earliest[db].fetch_min(deadline, SeqCst) > deadline {
            self.work.wake_all();
        }
    }

    fn next(&self) -> i64 {
        self.earliest.iter().map(|earliest| earliest.load(SeqCst)).min().unwrap_or(i64::MAX)
    }
}

pub fn run(server: &Arc<Shared>) {
    let reaper = &server.reaper;
    let mut client = Client { ignores_pauses: false, ..Client::internal(server) };
    let mut out = Reply::new(client.peer.clone());
    let mut has_failed = false;
    loop {
        let mut gap = PASS_GAP;
        for db in 0..DATABASES {
            if reaper.earliest[db].load(SeqCst) >= unix_millis() {
                continue;
            }
            client.db = db;
            let from = reaper.earliest[db].swap(i64::MAX, SeqCst);
            if server.replication.is_replica() {
                continue;
            }
            if let Err(error) = pass(&mut Env { server, client: &mut client, out: &mut out }, from) {
                if !core::mem::replace(&mut has_failed, true) && !server.is_stopping() {
                    pavo_api::log!("expired keys could not be deleted, which will be tried again: {}", error.message());
                }
                reaper.expect(db, from);
                gap = RETRY;
            }
        }
        if !rest(server, gap) {
            return;
        }
        let next = reaper.next();
        let wait = next.saturating_add(1).saturating_sub(unix_millis()).clamp(0, SLEEP_MAX_MS);
        let until = (next != i64::MAX).then(|| runtime().now() + Duration::from_millis(wait as u64));
        reaper.work.wait_until(until, || (reaper.next() < next || server.is_stopping()).then_some(()));
    }
}

/// Deletes all that has expired in the selected database. A key that cannot be read does not hold up the others.
fn pass(env: &mut Env, from: i64) -> Result {
    let mut resume = Some((from, Vec::new()));
    let mut outcome = Ok(());
    while let Some((deadline, name)) = resume.take() {
        env.server.wait_out_pause(true);
        let mut due = Vec::new();
        transact(env, &mut Plan::new(Mode::Shared, Mode::Shared), |c| {
            resume = gather(c, deadline, &name, &mut due)?;
            c.prefetch(due.iter().map(Vec::as_slice), false);
            Ok(())
        })?;
        transact(env, &mut Plan::new(Mode::Shared, Mode::Alone), |c| {
            // It may have become a replica meanwhile, whose keys only the primary deletes.
            for key in due.iter().filter(|_| !c.server.replication.is_replica()) {
                if !c.locks.is_none_or(|locks| locks.try_add(key)) {
                    // To wait for a slow command would hold up the other keys, so this one is left for the next pass.
                    c.server.reaper.expect(c.client.db, deadline);
                } else if let Err(error) = c.nested(|c| reap(c, key)) {
                    outcome = Err(error);
                }
            }
            Ok(())
        })?;
        if env.server.waiters.has_ready() {
            crate::blocking::serve(env.server);
        }
        runtime().yield_now();
    }
    outcome
}

fn reap(c: &mut Call, key: &[u8]) -> Result {
    let found = c.record(key).or_else(|error| if c.txn.is_lost(&c.client.key) { Ok(None) } else { Err(error) })?;
    let Some(record) = found else { return Ok(()) };
    if c.has_passed(Head::decode(record.head())?.deadline) { c.remove(key).map(drop) } else { Ok(()) }
}

/// Lists a batch of expired keys, and returns where to go on if there are more.
fn gather(c: &mut Call, deadline: i64, name: &[u8], due: &mut Vec<Vec<u8>>) -> Result<Option<(i64, Vec<u8>)>> {
    let space = c.keyspace();
    let end = prefix_end(&space.deadlines_prefix());
    let mut cursor = c.txn.cursor(&space.deadline_key(deadline, name), Some(&end), Direction::Forward);
    let mut bytes = 0;
    while c.txn.next_past_damage(&mut cursor, &mut |_| {})?.is_some() {
        let (deadline, name) = split_deadline_key(cursor.key())?;
        if !c.has_passed(Some(deadline)) {
            c.server.reaper.expect(c.client.db, deadline);
            break;
        }
        if due.len() == STEP_RECORDS || bytes >= STEP_BYTES.min(c.server.store.batch_max_bytes() / 8) {
            return Ok(Some((deadline, name.into())));
        }
        bytes += name.len() + 64;
        due.push(name.into());
    }
    Ok(None)
}
