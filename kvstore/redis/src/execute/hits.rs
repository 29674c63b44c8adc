//! Counts hits and misses of the cache. A miss is a wait for the device, by a fault or by a prefetch.
//!
//! - The totals count each command on data once. A transaction or a script counts as the commands that it runs.
//! - A priority rule counts each key of such a command that it covers.
//! - `Client::cold_keys` has the keys whose wait has yet to be counted. They last no longer than their request, or than the
//!   transaction that queued it.

use super::{Batch, Shared};
use crate::clients::Client;
use crate::prelude::*;
use core::mem::{replace, take};
use pavo_api::turn;
use pavo_data::db::Fingerprint;

/// Follows a request. `faults` is its fiber's total.
#[inline(always)]
pub(super) fn count(server: &Shared, client: &mut Client, (row, args): (&Row, Args), faults: u64) {
    let has_waited = (replace(&mut client.faults, faults) != faults) | take(&mut client.was_cold);
    if row.has_one_key & row.has(ON_DATA) {
        let traffic = server.stats.traffic.local();
        traffic.cache[usize::from(has_waited)].add(1);
        if let Some(owner) = client.rule.take() {
            traffic.cache_by_rule[usize::from(owner)][usize::from(has_waited)].add(1);
        }
    } else {
        client.rule = None;
        count_keys(server, client, row, args, has_waited);
    }
    if !client.cold_keys.is_empty() {
        forget(client);
    }
}

#[cold]
fn forget(client: &mut Client) {
    client.cold_keys.clear();
}

impl Batch<'_> {
    /// Follows a command of a transaction or a script.
    pub(super) fn count_nested(&mut self, row: &Row, args: Args) {
        if self.client.counts_hits() {
            let faults = self.collect_cold_keys();
            let has_waited = replace(&mut self.client.faults, faults) != faults;
            count_keys(self.server, self.client, row, args, has_waited);
        }
    }

    /// Gives the fiber's total of faults.
    #[inline(never)]
    pub(super) fn collect_cold_keys(&mut self) -> u64 {
        let faults = self.server.store.mapping().fiber_faults();
        self.db.take_cold_keys(faults).into_iter().for_each(|key| self.client.note_cold(key));
        faults
    }
}

#[inline(never)]
fn count_keys(server: &Shared, client: &mut Client, row: &Row, args: Args, mut has_waited: bool) {
    if !row.has(ON_DATA) || row.has(SCRIPT) {
        return;
    }
    let (rules, cold) = (&server.data.priorities, &mut client.cold_keys);
    if rules.any() || !cold.is_empty() {
        // A command that came no further than its first key has blamed none.
        let mut is_first_cold = has_waited && cold.is_empty();
        row.each_key(args, |index| {
            let key = &args[index];
            turn::spend(key.len() + turn::STEP_WORK / 8);
            let is_miss = take(&mut is_first_cold) || !cold.is_empty() && cold.remove(&Fingerprint::of(key));
            has_waited |= is_miss;
            if let Some(rule) = rules.advice_for(key) {
                server.stats.traffic.local().cache_by_rule[usize::from(rule.owner)][usize::from(is_miss)].add(1);
            }
        });
    }
    server.stats.traffic.local().cache[usize::from(has_waited)].add(1);
}
