//! Takes memory back from clients that are not using it, and closes those that have been idle for too long.

use super::background::{TICK, rest};
use crate::clients::Peer;
use crate::execute::Shared;
use crate::limits::STALLED_AFTER_MS;
use crate::prelude::*;
use alloc::sync::Arc;
use core::cmp::Reverse;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use pavo_api::memory::ACCOUNT_BASE_BYTES;
use pavo_api::{runtime, turn};

const SHRINK_AFTER: Duration = Duration::from_secs(2);
const RELIEF_PERIOD: Duration = Duration::from_millis(100);
const STALLED_AFTER: Duration = Duration::from_millis(STALLED_AFTER_MS);

/// The clients that wait for their sockets, and for how long they have moved no bytes.
fn idlers(server: &Shared) -> impl Iterator<Item = (Arc<Peer>, Duration)> {
    let (now, peers) = (runtime().now(), server.peers.all());
    peers.into_iter().inspect(|_| turn::spend(turn::STEP_WORK / 8)).filter(|peer| peer.is_waiting.load(Relaxed)).map(
        move |peer| {
            let idle = peer.idle(now);
            (peer, idle)
        },
    )
}

fn ask_to_shrink(peer: &Peer) {
    if peer.used_bytes() > ACCOUNT_BASE_BYTES && !peer.should_shrink.swap(true, Relaxed) {
        peer.wake();
    }
}

pub fn tend(server: &Shared) {
    let timeout = Duration::from_secs(server.setting(Id::Timeout) as u64);
    for (peer, idle) in idlers(server) {
        if (SHRINK_AFTER..SHRINK_AFTER + 2 * TICK).contains(&idle) {
            ask_to_shrink(&peer);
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

/// Runs while memory is tight.
pub fn relieve(server: &Arc<Shared>) {
    let budget = &server.peers.budget;
    loop {
        budget.pressure.wait(|| (budget.is_tight() || server.is_stopping()).then_some(()));
        idlers(server).for_each(|(peer, _)| ask_to_shrink(&peer));
        if let Some(bytes) = budget.shortfall(STALLED_AFTER) {
            close_stalled(server, bytes);
        }
        if !rest(server, RELIEF_PERIOD) {
            return;
        }
    }
}

/// Closes the stalled clients that hold the most, unless all of them together hold too little to help.
fn close_stalled(server: &Shared, shortfall_bytes: usize) {
    let is_stalled =
        |(peer, _): &(Arc<Peer>, Duration)| peer.is_stalled() && !peer.is_killed() && !peer.details.lock().no_evict;
    let held = |(peer, _): (Arc<Peer>, _)| Some((peer.used_bytes().checked_sub(ACCOUNT_BASE_BYTES + 1)?, peer));
    let mut stalled: Vec<_> = idlers(server).filter(is_stalled).filter_map(held).collect();
    if stalled.iter().map(|(bytes, _)| bytes).sum::<usize>() < shortfall_bytes {
        return;
    }
    stalled.sort_unstable_by_key(|&(bytes, _)| Reverse(bytes));
    // A request asks for its memory in steps, so the shortfall alone would last it only until the next.
    let mut wanted = shortfall_bytes + server.peers.budget.account_max_bytes() / 16;
    for (bytes, peer) in stalled {
        server.peers.evicted.fetch_add(1, Relaxed);
        peer.kill();
        let Some(left) = wanted.checked_sub(bytes) else { return };
        wanted = left;
    }
}
