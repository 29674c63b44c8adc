//! The server's own fibers. Each ends at shutdown.

pub mod finisher;
mod reaper;
mod sweeper;

pub use finisher::Finisher;
pub use reaper::Reaper;
pub use sweeper::Sweeper;

use crate::limits::CLIENT_BASE_BYTES;
use crate::server::Shared;
use crate::settings::Id;
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use pavo_api::runtime;
use pavo_api::runtime::OutOfMemory;

const TICK: Duration = Duration::from_secs(1);
/// After an error, so that a lasting one costs little.
const RETRY: Duration = Duration::from_secs(1);
const SHRINK_AFTER: Duration = Duration::from_secs(2);
const EVERY_SECOND: i64 = 1;

pub fn start(server: &Arc<Shared>) -> Result<(), OutOfMemory> {
    let spawn = |name, body: fn(&Arc<Shared>)| {
        let server = server.clone();
        runtime().spawn(name, Box::new(move || body(&server))).map(drop)
    };
    finisher::start(server)?;
    spawn("redis-reaper", reaper::run)?;
    spawn("redis-sweeper", sweeper::run)?;
    crate::replication::start(server)?;
    spawn("redis-ticker", tick)
}

/// Sleeps, and says whether the server still runs.
fn rest(server: &Shared, span: Duration) -> bool {
    server.changes.wait_until(Some(runtime().now() + span), || server.is_stopping().then_some(())).is_none()
}

fn tick(server: &Arc<Shared>) {
    while rest(server, TICK) {
        server.stats.tick();
        tend_idle_clients(server);
        if server.setting(Id::AppendFsync) == EVERY_SECOND {
            // A failure makes the store read-only, which the next writer hears of.
            let _ = server.store.wait_durable(server.store.last_lsn());
        }
    }
}

fn tend_idle_clients(server: &Shared) {
    let now = runtime().now();
    let timeout = Duration::from_secs(server.setting(Id::Timeout) as u64);
    for peer in server.peers.by_id.lock().values().filter(|peer| peer.is_waiting.load(Relaxed)) {
        let idle = peer.idle(now);
        let has_just_gone_idle = (SHRINK_AFTER..SHRINK_AFTER + 2 * TICK).contains(&idle);
        if has_just_gone_idle && peer.used_bytes() > CLIENT_BASE_BYTES / 16 {
            peer.should_shrink.store(true, Relaxed);
            peer.wake();
        }
        if !timeout.is_zero() && idle > timeout {
            let details = peer.details.lock();
            if details.blocked.is_none()
                && details.subscriptions == [0; 3]
                && !details.is_monitor
                && !details.is_replica
            {
                peer.kill();
            }
        }
    }
}
