//! The server's own fibers. Each ends at shutdown.

use super::{evictor, idlers, reaper};
use crate::execute::Shared;
use crate::locks::{LockId, Mode, Plan};
use crate::prelude::*;
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;
use pavo_api::runtime::OutOfMemory;
use pavo_api::sync::WaitQueue;
use pavo_api::{log, runtime};

pub const TICK: Duration = Duration::from_secs(1);
/// After an error, so that a lasting one costs little.
pub const RETRY: Duration = Duration::from_secs(1);
/// Between passes of the sweeper, the reclaimer and the reaper, so that work that comes close together shares a batch.
pub const PASS_GAP: Duration = Duration::from_millis(5);
const EVERY_SECOND: i64 = 1;

pub fn start(server: &Arc<Shared>) -> core::result::Result<(), OutOfMemory> {
    let spawn = |name, body: fn(&Arc<Shared>)| {
        let server = server.clone();
        runtime().spawn(name, Box::new(move || body(&server))).map(drop)
    };
    start_finisher(server)?;
    spawn("redis-reaper", reaper::run)?;
    spawn("redis-evictor", evictor::run)?;
    spawn("redis-sweeper", sweep)?;
    spawn("redis-reclaimer", reclaim)?;
    spawn("redis-relief", idlers::relieve)?;
    crate::replication::start(server)?;
    spawn("redis-ticker", tick)
}

/// Sleeps, and says whether the server still runs.
pub fn rest(server: &Shared, span: Duration) -> bool {
    server.changes.wait_until(Some(runtime().now() + span), || server.is_stopping().then_some(())).is_none()
}

fn tick(server: &Arc<Shared>) {
    while rest(server, TICK) {
        server.stats.tick();
        idlers::tend(server);
        if server.is_limited() {
            server.eviction.ask();
        }
        if server.setting(Id::AppendFsync) == EVERY_SECOND {
            // A failure makes the store read-only, which the next writer hears of.
            let _ = server.store.wait_durable(server.store.last_lsn());
        }
    }
}

/// Runs `pass`, which waits for work and does it, again and again.
fn keep_freeing(server: &Shared, failure: &str, pass: &dyn Fn() -> Result) {
    let mut has_failed = false;
    loop {
        let result = pass();
        if let Err(error) = &result
            && !core::mem::replace(&mut has_failed, true)
            && !server.is_stopping()
        {
            log!("{failure}, which will be tried again: {}", error.message());
        }
        if !rest(server, if result.is_ok() { PASS_GAP } else { RETRY }) {
            return;
        }
    }
}

fn sweep(server: &Arc<Shared>) {
    let sweeper = &server.data.sweeper;
    keep_freeing(server, "deleted values could not be swept", &|| {
        sweeper.work.wait(|| (!sweeper.is_idle() || server.is_stopping()).then_some(()));
        server.data.sweep(|| server.locks.hold(LockId::UPKEEP, Mode::Shared))
    });
}

fn reclaim(server: &Arc<Shared>) {
    let reclaimer = &server.data.reclaimer;
    keep_freeing(server, "removed elements could not be reclaimed", &|| {
        reclaimer.work.wait(|| (!reclaimer.is_idle() || server.is_stopping()).then_some(()));
        server.data.reclaim(&|key, work| {
            let mut plan = Plan::new(Mode::Shared, Mode::Alone);
            key.inspect(|key| plan.add(key));
            let _locks = server.locks.enter(&mut plan, true);
            work();
        })
    });
}

/// Starts the fiber for the removals that are left over. When this returns, it has the locks of those from the last boot.
fn start_finisher(server: &Arc<Shared>) -> core::result::Result<(), OutOfMemory> {
    let begun = Arc::new((AtomicBool::new(server.data.left_over().is_empty()), WaitQueue::new()));
    let (server, signal) = (server.clone(), begun.clone());
    let body = move || {
        loop {
            finish_left_over(&server, || {
                signal.0.store(true, SeqCst);
                signal.1.wake_all();
            });
            if !rest(&server, RETRY) {
                return;
            }
        }
    };
    runtime().spawn("redis-finisher", Box::new(body))?;
    begun.1.wait(|| begun.0.load(SeqCst).then_some(()));
    Ok(())
}

fn finish_left_over(server: &Shared, once_locked: impl FnOnce()) {
    let left_over = server.data.left_over();
    if !left_over.is_empty() {
        let mut plan = Plan::new(Mode::Shared, Mode::Alone);
        left_over.iter().for_each(|(_, key)| plan.add(key));
        let _locks = server.locks.enter(&mut plan, true);
        let removals: Vec<_> = left_over.into_iter().map(|removal| server.data.take_up(removal)).collect();
        once_locked();
        removals.into_iter().for_each(|removal| removal.try_again());
    }
}
