//! What commands do about `maxmemory`. Before one that adds data takes its locks, it waits for the evictor if that has fallen
//! behind, and is refused if nothing can be evicted.

use super::{Batch, Env};
use crate::prelude::*;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64};
use core::time::Duration;
use pavo_api::runtime;
use pavo_api::sync::WaitQueue;

pub const OVER_LIMIT: Error = Error::text("OOM command not allowed when used memory > 'maxmemory'.");
/// The evictor keeps this share of the limit free, so that writers seldom wait for it.
const LEAD_DIVISOR: u64 = 64;
const LEAD_MAX_BYTES: u64 = 256 << 20;
/// Keys that are locked cannot be evicted, and may stay so.
const WAIT_MAX: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Eviction {
    pub is_wanted: AtomicBool,
    pub work: WaitQueue,
    /// How often the evictor has found nothing that it may take.
    pub dead_ends: AtomicU64,
    pub progress: WaitQueue,
}

impl Eviction {
    pub fn lead_bytes(limit: u64) -> i64 {
        (limit / LEAD_DIVISOR).min(LEAD_MAX_BYTES) as i64
    }

    pub fn ask(&self) {
        if !self.is_wanted.load(Relaxed) && !self.is_wanted.swap(true, SeqCst) {
            self.work.wake_all();
        }
    }
}

fn adds(row: &Row) -> bool {
    row.has(WRITE) && !row.has(FREES | AMENDS)
}

/// Fails for a command that adds data while there is too much. A script fails only once it tries.
pub fn make_room(env: &mut Env, row: &Row) -> Result {
    let (server, eviction, client) = (env.server, &env.server.eviction, &mut *env.client);
    let queued =
        || client.queue.iter().filter(|_| row.has(RUNS_QUEUE)).flat_map(|queue| &queue.commands).map(|it| it.row);
    let (is_adding, has_script) =
        (adds(row) || queued().any(adds), row.has(SCRIPT) || queued().any(|it| it.has(SCRIPT)));
    client.is_over_limit = false;
    if !is_adding && !has_script || client.follows_primary || server.replication.is_replica() {
        return Ok(());
    }
    let Some((mut excess, limit)) = server.data.excess_bytes() else { return Ok(()) };
    if server.data.policy().is_some() && excess > -Eviction::lead_bytes(limit) / 2 {
        let dead_ends = eviction.dead_ends.load(SeqCst);
        eviction.ask();
        if excess > 0 {
            let is_settled = || {
                excess = server.data.excess_bytes().map_or(0, |(excess, _)| excess);
                eviction.ask();
                (excess <= 0 || eviction.dead_ends.load(SeqCst) != dead_ends || server.is_stopping()).then_some(())
            };
            eviction.progress.wait_until(Some(runtime().now() + WAIT_MAX), is_settled);
            client.clock = runtime().now();
        }
    }
    // Short of `maxmemory`, it is for the volume to say whether it has room.
    client.is_over_limit = excess > 0 && (1..excess + limit as i64).contains(&server.setting(Id::MaxMemory));
    if client.is_over_limit && is_adding { Err(OVER_LIMIT) } else { Ok(()) }
}

impl Batch<'_> {
    /// Comes before each command on data, while there is a limit or a policy.
    #[inline(never)]
    pub(super) fn mind_limit(&mut self, row: &Row, args: Args) -> Result {
        if self.client.is_over_limit && adds(row) && self.db.growth.is_none() {
            return Err(OVER_LIMIT);
        }
        let is_use = row.has(TOUCHES) || !row.has(NO_TOUCH | SCRIPT) && !self.client.no_touch;
        if is_use && self.client.snapshot.is_none() {
            let (space, now) = (self.db.keyspace(), runtime().now());
            row.each_key(args, |index| self.server.data.touch(space, &args[index], now));
        }
        Ok(())
    }
}
