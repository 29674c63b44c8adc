//! What the server counts: commands, errors, latencies and slow commands.

use crate::client::Client;
use crate::limits::*;
use crate::prelude::*;
use crate::server::Shared;
use crate::settings::Settings;
use crate::table::{Row, table};
use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use pavo_api::runtime;
use pavo_api::sync::SpinLock;

const ERROR_CODES_MAX: usize = 128;
/// Bucket `n` of a command holds times below 2^n units of 1024 ns.
const COMMAND_BUCKETS: usize = 24;
/// Requests have four buckets for each doubling of microseconds.
const REQUEST_BUCKETS: usize = 104;

#[derive(Default)]
pub(crate) struct CommandStats {
    pub buckets: [AtomicU64; COMMAND_BUCKETS],
    pub nanos: AtomicU64,
    pub rejected: AtomicU64,
    pub failed: AtomicU64,
}

impl CommandStats {
    #[inline]
    pub fn record(&self, nanos: u64, has_failed: bool) {
        let bucket = (u64::BITS - (nanos >> 10).leading_zeros()) as usize;
        self.buckets[bucket.min(COMMAND_BUCKETS - 1)].fetch_add(1, Relaxed);
        self.nanos.fetch_add(nanos, Relaxed);
        if has_failed {
            self.failed.fetch_add(1, Relaxed);
        }
    }

    pub fn calls(&self) -> u64 {
        self.buckets.iter().map(|count| count.load(Relaxed)).sum()
    }

    /// Each bucket's upper bound in microseconds, and how many calls took no longer.
    pub fn cumulative(&self) -> impl Iterator<Item = (u64, u64)> {
        self.buckets.iter().enumerate().scan(0, |sum, (bucket, count)| {
            *sum += count.load(Relaxed);
            Some((1 << bucket, *sum))
        })
    }
}

pub struct Latency {
    /// Each bucket's upper bound in microseconds, and the requests since boot that fell in it.
    pub buckets: Vec<(u64, u64)>,
    pub sum_micros: u64,
}

pub(crate) struct Histogram {
    counts: [AtomicU64; REQUEST_BUCKETS],
    sum_micros: AtomicU64,
}

impl Histogram {
    #[inline]
    pub fn record(&self, took: Duration, requests: u64) {
        let micros = took.as_secs() * 1_000_000 + u64::from(took.subsec_micros());
        let shift = (micros | 4).ilog2() - 2;
        self.counts[(4 * shift as usize + (micros >> shift) as usize).min(REQUEST_BUCKETS - 1)]
            .fetch_add(requests, Relaxed);
        self.sum_micros.fetch_add(micros * requests, Relaxed);
    }

    pub fn read(&self) -> Latency {
        let bound = |bucket: u64| if bucket < 8 { bucket + 1 } else { (bucket % 4 + 5) << (bucket / 4 - 1) };
        let buckets = (0..).zip(&self.counts).map(|(bucket, count)| (bound(bucket), count.load(Relaxed))).collect();
        Latency { buckets, sum_micros: self.sum_micros.load(Relaxed) }
    }
}

#[derive(Clone)]
pub(crate) struct SlowCommand {
    pub id: u64,
    pub unix_seconds: i64,
    pub micros: u64,
    pub words: Vec<Vec<u8>>,
    pub address: String,
    pub name: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct SlowLog {
    /// Newest first.
    pub entries: VecDeque<SlowCommand>,
    next_id: u64,
}

/// The worst time in each second that had one over the threshold, in milliseconds, oldest first.
#[derive(Clone, Default)]
pub(crate) struct Spikes {
    pub samples: VecDeque<(i64, u64)>,
    pub worst: u64,
}

pub(crate) struct Stats {
    commands: Box<[CommandStats]>,
    pub request_latency: Histogram,
    pub sockets: AtomicU64,
    pub connections: AtomicU64,
    pub rejected_connections: AtomicU64,
    pub input_bytes: AtomicU64,
    pub output_bytes: AtomicU64,
    pub keyspace_hits: AtomicU64,
    pub keyspace_misses: AtomicU64,
    pub expired_keys: AtomicU64,
    pub commands_per_second: AtomicU64,
    pub last_save_unix_seconds: AtomicU64,
    pub saves_running: AtomicU64,
    /// When the rate of commands was last taken, and their number then.
    last_tick: SpinLock<(pavo_api::Instant, u64)>,
    pub errors: SpinLock<BTreeMap<String, u64>>,
    /// A command that takes this long is of interest to the slow log or to `LATENCY`.
    pub slow_nanos: AtomicU64,
    pub slow_log: SpinLock<SlowLog>,
    pub spikes: SpinLock<BTreeMap<&'static str, Spikes>>,
}

impl Stats {
    pub fn new() -> Self {
        let zero = || AtomicU64::new(0);
        Self {
            commands: table().rows.iter().map(|_| CommandStats::default()).collect(),
            request_latency: Histogram { counts: core::array::from_fn(|_| zero()), sum_micros: zero() },
            sockets: zero(),
            connections: zero(),
            rejected_connections: zero(),
            input_bytes: zero(),
            output_bytes: zero(),
            keyspace_hits: zero(),
            keyspace_misses: zero(),
            expired_keys: zero(),
            commands_per_second: zero(),
            last_save_unix_seconds: AtomicU64::new(runtime().unix_micros() / 1_000_000),
            saves_running: zero(),
            last_tick: SpinLock::default(),
            errors: SpinLock::default(),
            slow_nanos: AtomicU64::new(u64::MAX),
            slow_log: SpinLock::default(),
            spikes: SpinLock::default(),
        }
    }

    #[inline]
    pub fn of(&self, row: &Row) -> &CommandStats {
        &self.commands[usize::from(row.index)]
    }

    pub fn total_commands(&self) -> u64 {
        self.commands.iter().filter(|command| command.nanos.load(Relaxed) != 0).map(CommandStats::calls).sum()
    }

    pub fn tick(&self) {
        let (now, total) = (runtime().now(), self.total_commands());
        let (then, before) = core::mem::replace(&mut *self.last_tick.lock(), (now, total));
        let millis = (now.since(then).as_millis() as u64).max(1);
        self.commands_per_second.store(total.saturating_sub(before) * 1000 / millis, Relaxed);
    }

    pub fn reset(&self) {
        let of_commands =
            self.commands.iter().flat_map(|of| of.buckets.iter().chain([&of.nanos, &of.rejected, &of.failed]));
        let traffic = [&self.connections, &self.rejected_connections, &self.input_bytes, &self.output_bytes];
        let keys = [&self.keyspace_hits, &self.keyspace_misses, &self.expired_keys];
        of_commands.chain(traffic).chain(keys).for_each(|counter| counter.store(0, Relaxed));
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
        self.slow_log.lock().entries.truncate(settings.number(Id::SlowlogMaxLen) as usize);
    }

    #[cold]
    pub fn note_slow(&self, server: &Shared, client: &Client, row: &Row, args: Args, nanos: u64) {
        let (unix_seconds, micros, millis) = (crate::call::unix_millis() / 1000, nanos / 1000, nanos / 1_000_000);
        if (1..=millis as i64).contains(&server.setting(Id::LatencyMonitorThreshold)) {
            let mut spikes = self.spikes.lock();
            let spikes = spikes.entry(if row.has(FAST) { "fast-command" } else { "command" }).or_default();
            let earlier = spikes.samples.pop_back_if(|last| last.0 == unix_seconds).map_or(0, |last| last.1);
            if spikes.samples.len() == LATENCY_SAMPLES_MAX {
                spikes.samples.pop_front();
            }
            spikes.samples.push_back((unix_seconds, millis.max(earlier)));
            spikes.worst = spikes.worst.max(millis);
        }
        if (0..=micros as i64).contains(&server.setting(Id::SlowlogLogSlowerThan)) {
            let address = client.peer.addresses.map(|(address, _)| address.to_string()).unwrap_or_default();
            let (name, words) = (client.peer.details.lock().name.clone(), abridge(row, args));
            let mut log = self.slow_log.lock();
            let id = log.next_id;
            log.next_id += 1;
            log.entries.push_front(SlowCommand { id, unix_seconds, micros, words, address, name });
            log.entries.truncate(server.setting(Id::SlowlogMaxLen) as usize);
        }
    }
}

/// An argument as logs and monitors may show it.
pub(crate) fn shown<'a>(row: &Row, args: Args<'a>, index: usize) -> &'a [u8] {
    let is_secret = match row.name {
        "config|set" => index % 2 == 1 && index > 2 && args.is(index - 1, "requirepass"),
        "hello" => (1..=2).any(|back| index > back && args.is(index - back, "auth")),
        name => row.has(SECRET) && index > usize::from(name.contains('|')),
    };
    if is_secret { b"(redacted)" } else { args.at(index) }
}

fn abridge(row: &Row, args: Args) -> Vec<Vec<u8>> {
    let kept = if args.len() > SLOWLOG_ARGUMENTS_MAX { SLOWLOG_ARGUMENTS_MAX - 1 } else { args.len() };
    let shorten = |word: &[u8]| match word.split_at_checked(SLOWLOG_ARGUMENT_MAX_BYTES) {
        Some((start, rest @ [_, ..])) => [start, format!("... ({} more bytes)", rest.len()).as_bytes()].concat(),
        _ => word.into(),
    };
    let rest = (kept < args.len()).then(|| format!("... ({} more arguments)", args.len() - kept).into_bytes());
    (0..kept).map(|index| shorten(shown(row, args, index))).chain(rest).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_falls_in_the_first_bucket_whose_bound_is_above_it() {
        for micros in (0..300).chain([1023, 1024, 99_999, 60_000_000]) {
            let histogram =
                Histogram { counts: core::array::from_fn(|_| AtomicU64::new(0)), sum_micros: AtomicU64::new(0) };
            histogram.record(Duration::from_micros(micros), 3);
            assert_eq!(histogram.read().buckets.iter().find(|bucket| bucket.0 > micros).unwrap().1, 3, "{micros}");
        }
    }
}
