//! What the server counts: commands, errors, latencies and slow commands.

mod command_log;
mod shortage;
mod tally;

use crate::clients::Client;
use crate::limits::*;
use crate::prelude::*;
use crate::settings::{Live, Settings};
use crate::table::{Row, table};
use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
pub use command_log::{CommandLogs, Excess};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use pavo_api::runtime;
use pavo_api::sync::SpinLock;
use pavo_data::db::unix_millis;
use shortage::Shortage;
use tally::{Tallies, Tally};

const ERROR_CODES_MAX: usize = 128;
/// Bucket `n` of a command holds times below 2^n units of 1024 ns.
const COMMAND_BUCKETS: usize = 24;
/// Requests have four buckets for each doubling of microseconds.
const REQUEST_BUCKETS: usize = 104;

#[derive(Default)]
pub(crate) struct CommandStats {
    buckets: [Tally; COMMAND_BUCKETS],
    nanos: Tally,
    pub rejected: Tally,
    pub failed: Tally,
}

impl CommandStats {
    #[inline]
    pub fn record(&self, nanos: u64, has_failed: bool) {
        let bucket = (u64::BITS - (nanos >> 10).leading_zeros()) as usize;
        self.buckets[bucket.min(COMMAND_BUCKETS - 1)].add(1);
        self.nanos.add(nanos);
        if has_failed {
            self.failed.add(1);
        }
    }
}

/// A command's [`CommandStats`], over all cores.
pub(crate) struct CommandTotals {
    buckets: [u64; COMMAND_BUCKETS],
    pub nanos: u64,
    pub rejected: u64,
    pub failed: u64,
}

impl CommandTotals {
    pub fn calls(&self) -> u64 {
        self.buckets.iter().sum()
    }

    /// Each bucket's upper bound in microseconds, and how many calls took no longer.
    pub fn cumulative(&self) -> impl Iterator<Item = (u64, u64)> {
        self.buckets.iter().enumerate().scan(0, |sum, (bucket, count)| {
            *sum += count;
            Some((1 << bucket, *sum))
        })
    }
}

pub struct Latency {
    /// Each bucket's upper bound in microseconds, and the requests since boot that fell in it.
    pub buckets: Vec<(u64, u64)>,
    pub sum_micros: u64,
}

fn request_bucket(micros: u64) -> usize {
    let shift = (micros | 4).ilog2() - 2;
    (4 * shift as usize + (micros >> shift) as usize).min(REQUEST_BUCKETS - 1)
}

fn request_bound_micros(bucket: usize) -> u64 {
    let bucket = bucket as u64;
    if bucket < 8 { bucket + 1 } else { (bucket % 4 + 5) << (bucket / 4 - 1) }
}

/// What is counted on the path of a command.
pub(crate) struct Traffic {
    commands: Box<[CommandStats]>,
    requests: [Tally; REQUEST_BUCKETS],
    request_micros: Tally,
    pub input_bytes: Tally,
    pub output_bytes: Tally,
    pub keyspace_hits: Tally,
    pub keyspace_misses: Tally,
    /// Commands that did not wait for the device and that did, and the same for their keys under each priority rule.
    pub cache: [Tally; 2],
    pub cache_by_rule: [[Tally; 2]; PRIORITY_RULES_MAX],
}

impl Default for Traffic {
    fn default() -> Self {
        Self {
            commands: table().rows.iter().map(|_| CommandStats::default()).collect(),
            requests: core::array::from_fn(|_| Tally::default()),
            request_micros: Tally::default(),
            input_bytes: Tally::default(),
            output_bytes: Tally::default(),
            keyspace_hits: Tally::default(),
            keyspace_misses: Tally::default(),
            cache: Default::default(),
            cache_by_rule: core::array::from_fn(|_| Default::default()),
        }
    }
}

impl Traffic {
    #[inline(always)]
    pub fn of(&self, row: &Row) -> &CommandStats {
        &self.commands[usize::from(row.index)]
    }

    #[inline]
    pub fn record_requests(&self, took: Duration, requests: u64) {
        let micros = took.as_secs() * 1_000_000 + u64::from(took.subsec_micros());
        self.requests[request_bucket(micros)].add(requests);
        self.request_micros.add(micros * requests);
    }
}

/// The worst time in each second that had one over the threshold, in milliseconds, oldest first.
#[derive(Clone, Default)]
pub(crate) struct Spikes {
    pub samples: VecDeque<(i64, u64)>,
    pub worst: u64,
}

pub(crate) struct Stats {
    pub traffic: Tallies<Traffic>,
    pub sockets: AtomicU64,
    pub connections: AtomicU64,
    pub rejected_connections: AtomicU64,
    pub expired_keys: AtomicU64,
    pub evicted_keys: AtomicU64,
    pub expired_fields: AtomicU64,
    pub commands_per_second: AtomicU64,
    pub last_save_unix_seconds: AtomicU64,
    pub saves_running: AtomicU64,
    /// When the rate of commands was last taken, and their number then.
    last_tick: SpinLock<(pavo_api::Instant, u64)>,
    pub errors: SpinLock<BTreeMap<String, u64>>,
    pub shortage: Shortage,
    /// A command that takes this long is of interest to the slow log or to `LATENCY`.
    pub slow_nanos: AtomicU64,
    pub logs: CommandLogs,
    pub spikes: SpinLock<BTreeMap<&'static str, Spikes>>,
}

impl Stats {
    pub fn new() -> Self {
        let zero = || AtomicU64::new(0);
        Self {
            traffic: Tallies::default(),
            sockets: zero(),
            connections: zero(),
            rejected_connections: zero(),
            expired_keys: zero(),
            evicted_keys: zero(),
            expired_fields: zero(),
            commands_per_second: zero(),
            last_save_unix_seconds: AtomicU64::new(runtime().unix_micros() / 1_000_000),
            saves_running: zero(),
            last_tick: SpinLock::default(),
            errors: SpinLock::default(),
            shortage: Shortage::default(),
            slow_nanos: AtomicU64::new(u64::MAX),
            logs: CommandLogs::default(),
            spikes: SpinLock::default(),
        }
    }

    /// This core's.
    #[inline]
    pub fn of(&self, row: &Row) -> &CommandStats {
        self.traffic.local().of(row)
    }

    pub fn totals(&self, row: &Row) -> CommandTotals {
        CommandTotals {
            buckets: core::array::from_fn(|bucket| self.traffic.total(|core| &core.of(row).buckets[bucket])),
            nanos: self.traffic.total(|core| &core.of(row).nanos),
            rejected: self.traffic.total(|core| &core.of(row).rejected),
            failed: self.traffic.total(|core| &core.of(row).failed),
        }
    }

    pub fn total_commands(&self) -> u64 {
        let used = table().rows.iter().filter(|row| self.traffic.total(|core| &core.of(row).nanos) != 0);
        used.map(|row| self.totals(row).calls()).sum()
    }

    pub fn request_latency(&self) -> Latency {
        let bucket = |bucket| (request_bound_micros(bucket), self.traffic.total(|core| &core.requests[bucket]));
        let sum_micros = self.traffic.total(|core| &core.request_micros);
        Latency { buckets: (0..REQUEST_BUCKETS).map(bucket).collect(), sum_micros }
    }

    pub fn tick(&self) {
        let (now, total) = (runtime().now(), self.total_commands());
        let (then, before) = core::mem::replace(&mut *self.last_tick.lock(), (now, total));
        let millis = (now.since(then).as_millis() as u64).max(1);
        self.commands_per_second.store(total.saturating_sub(before) * 1000 / millis, Relaxed);
    }

    pub fn reset(&self) {
        let traffic = &self.traffic;
        for row in &table().rows {
            (0..COMMAND_BUCKETS).for_each(|bucket| traffic.reset(|core| &core.of(row).buckets[bucket]));
            traffic.reset(|core| &core.of(row).nanos);
            traffic.reset(|core| &core.of(row).rejected);
            traffic.reset(|core| &core.of(row).failed);
        }
        traffic.reset(|core| &core.input_bytes);
        traffic.reset(|core| &core.output_bytes);
        traffic.reset(|core| &core.keyspace_hits);
        traffic.reset(|core| &core.keyspace_misses);
        for counter in [
            &self.connections,
            &self.rejected_connections,
            &self.expired_keys,
            &self.evicted_keys,
            &self.expired_fields,
        ] {
            counter.store(0, Relaxed);
        }
        self.errors.lock().clear();
    }

    pub fn count_error(&self, message: &str) {
        let is_code =
            |word: &&str| word.len() <= 32 && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let code = message.split_once(' ').map(|(code, _)| code).filter(is_code).unwrap_or("ERR");
        let mut errors = self.errors.lock();
        // Scripts choose their own codes.
        let code = if errors.len() < ERROR_CODES_MAX || errors.contains_key(code) { code } else { "ERR" };
        *errors.entry(code.into()).or_default() += 1;
    }

    pub fn set_thresholds(&self, settings: &Settings) {
        let slow = u64::try_from(settings.number(Id::SlowlogLogSlowerThan)).map_or(u64::MAX, |micros| micros * 1000);
        let spike = Some(settings.number(Id::LatencyMonitorThreshold) as u64 * 1_000_000).filter(|&nanos| nanos > 0);
        self.slow_nanos.store(slow.min(spike.unwrap_or(u64::MAX)), Relaxed);
        self.logs.configure(settings);
    }

    #[cold]
    pub fn note_slow(&self, settings: &Live, client: &Client, row: &Row, args: Args, nanos: u64) {
        let (unix_seconds, micros, millis) = (unix_millis() / 1000, nanos / 1000, nanos / 1_000_000);
        if (1..=millis as i64).contains(&settings.number(Id::LatencyMonitorThreshold)) {
            let mut spikes = self.spikes.lock();
            let spikes = spikes.entry(if row.has(FAST) { "fast-command" } else { "command" }).or_default();
            let earlier = spikes.samples.pop_back_if(|last| last.0 == unix_seconds).map_or(0, |last| last.1);
            if spikes.samples.len() == LATENCY_SAMPLES_MAX {
                spikes.samples.pop_front();
            }
            spikes.samples.push_back((unix_seconds, millis.max(earlier)));
            spikes.worst = spikes.worst.max(millis);
        }
        self.logs.note(Excess::Time, micros, settings, client, row, args);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_falls_in_the_first_bucket_whose_bound_is_above_it() {
        for micros in (0..300).chain([1023, 1024, 99_999, 60_000_000]) {
            let first = (0..REQUEST_BUCKETS).find(|&bucket| request_bound_micros(bucket) > micros);
            assert_eq!(first, Some(request_bucket(micros)), "{micros}");
        }
    }
}
