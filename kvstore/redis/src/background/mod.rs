//! The server's own fibers. Each ends at shutdown.

pub mod finisher;
mod idlers;
mod reaper;
mod sweeper;

pub use finisher::Finisher;
pub use reaper::Reaper;
pub use sweeper::Sweeper;

use crate::server::Shared;
use crate::settings::Id;
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::time::Duration;
use pavo_api::runtime;
use pavo_api::runtime::OutOfMemory;

const TICK: Duration = Duration::from_secs(1);
/// After an error, so that a lasting one costs little.
const RETRY: Duration = Duration::from_secs(1);
const EVERY_SECOND: i64 = 1;

pub fn start(server: &Arc<Shared>) -> Result<(), OutOfMemory> {
    let spawn = |name, body: fn(&Arc<Shared>)| {
        let server = server.clone();
        runtime().spawn(name, Box::new(move || body(&server))).map(drop)
    };
    finisher::start(server)?;
    spawn("redis-reaper", reaper::run)?;
    spawn("redis-sweeper", sweeper::run)?;
    spawn("redis-relief", idlers::relieve)?;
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
        idlers::tend(server);
        if server.setting(Id::AppendFsync) == EVERY_SECOND {
            // A failure makes the store read-only, which the next writer hears of.
            let _ = server.store.wait_durable(server.store.last_lsn());
        }
    }
}
