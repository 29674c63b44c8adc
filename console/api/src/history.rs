//! The last 15 minutes, so that charts are full when the page opens.

use crate::info::Info;
use crate::limits::HISTORY_SAMPLES;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use pavo_api::Instant;
use serde_json::{Map, Value};

const SERIES: [&str; 9] = [
    "operations",
    "latency_p50_us",
    "latency_p99_us",
    "latency_p999_us",
    "hit_rate",
    "faults",
    "read_bytes",
    "written_bytes",
    "queue_depth",
];

/// Counts since boot, at one moment.
#[derive(Default)]
pub struct Reading {
    at: Instant,
    commands: u64,
    hits: u64,
    misses: u64,
    faults: u64,
    read_bytes: u64,
    written_bytes: u64,
    queue_depth: u64,
    /// Each bucket's upper bound in microseconds, and its count.
    latency: Vec<(u64, u64)>,
}

impl Reading {
    /// The sections of `INFO` that [`Self::new`] reads.
    pub const SECTIONS: &[&[u8]] = &[b"stats", b"pavo"];

    pub fn new(at: Instant, info: &Info, latency: Vec<(u64, u64)>) -> Self {
        Self {
            at,
            commands: info.number("total_commands_processed"),
            hits: info.number("cache_hits"),
            misses: info.number("cache_misses"),
            faults: info.number("page_faults_major"),
            read_bytes: info.number("device_read_bytes"),
            written_bytes: info.number("device_written_bytes"),
            queue_depth: info.number("device_queue_depth"),
            latency,
        }
    }
}

/// The latency that `share` of the commands between two readings stayed under, interpolated within its bucket.
fn percentile(before: &Reading, after: &Reading, share: f64) -> Option<f64> {
    let counts = || after.latency.iter().zip(&before.latency).map(|(new, old)| (new.0, new.1.saturating_sub(old.1)));
    let mut rank = counts().map(|(_, count)| count).sum::<u64>() as f64 * share;
    let mut lower = 0;
    for (upper, count) in counts() {
        if count > 0 && rank <= count as f64 {
            return Some(lower as f64 + (upper - lower) as f64 * rank / count as f64);
        }
        (rank, lower) = (rank - count as f64, upper);
    }
    None
}

struct Sample {
    unix_seconds: u64,
    /// In the order of [`SERIES`], in thousandths.
    values: [Option<u64>; SERIES.len()],
}

#[derive(Default)]
pub struct History {
    samples: VecDeque<Sample>,
    last: Option<Reading>,
}

impl History {
    pub fn record(&mut self, unix_seconds: u64, now: Reading) {
        let Some(before) = self.last.take() else { return self.last = Some(now) };
        let seconds = now.at.since(before.at).as_secs_f64().max(0.001);
        // `CONFIG RESETSTAT` makes counts fall.
        let gain = |count: fn(&Reading) -> u64| count(&now).saturating_sub(count(&before)) as f64;
        let rate = |count| Some(gain(count) / seconds);
        let (hits, misses) = (gain(|it| it.hits), gain(|it| it.misses));
        let values = [
            rate(|it| it.commands),
            percentile(&before, &now, 0.5),
            percentile(&before, &now, 0.99),
            percentile(&before, &now, 0.999),
            (hits + misses > 0.0).then(|| hits / (hits + misses)),
            rate(|it| it.faults),
            rate(|it| it.read_bytes),
            rate(|it| it.written_bytes),
            Some(now.queue_depth as f64),
        ];
        if self.samples.len() == HISTORY_SAMPLES {
            self.samples.pop_front();
        }
        // Times name samples, so no two may share one.
        let unix_seconds = unix_seconds.max(self.samples.back().map_or(0, |last| last.unix_seconds + 1));
        self.samples.push_back(Sample { unix_seconds, values: values.map(|value| Some((value? * 1000.0) as u64)) });
        self.last = Some(now);
    }

    /// The samples later than `unix_seconds`, as one array for each series.
    pub fn after(&self, unix_seconds: u64) -> Value {
        let samples = self.samples.range(self.samples.partition_point(|sample| sample.unix_seconds <= unix_seconds)..);
        let number = |thousandths: u64| match thousandths {
            100_000.. => Value::from(thousandths / 1000),
            _ => Value::from(thousandths as f64 / 1000.0),
        };
        let mut columns = Map::new();
        columns.insert("time".into(), samples.clone().map(|sample| sample.unix_seconds).collect());
        for (index, name) in SERIES.into_iter().enumerate() {
            columns.insert(name.into(), samples.clone().map(|sample| sample.values[index].map(number)).collect());
        }
        columns.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::vec;
    use serde_json::json;

    fn reading(second: u64, commands: u64) -> Reading {
        let latency = vec![(100, commands * 9 / 10), (200, 0), (1200, commands / 10)];
        let (hits, misses) = (commands * 3 / 4, commands / 4);
        Reading { at: Instant(second * 1_000_000_000), commands, hits, misses, latency, ..Reading::default() }
    }

    #[test]
    fn samples_describe_their_interval_and_an_idle_one_has_no_ratios() {
        let mut history = History::default();
        for (second, commands) in [(0, 5000), (2, 6000), (3, 6000), (4, 0)] {
            history.record(100 + second, reading(second, commands));
        }
        let all = history.after(0);
        assert_eq!((&all["time"], &all["operations"]), (&json!([102, 103, 104]), &json!([500, 0.0, 0.0])));
        assert_eq!(all["hit_rate"], json!([0.75, null, null]));
        assert_eq!((&all["latency_p50_us"][0], &all["latency_p99_us"]), (&json!(55.555), &json!([1100, null, null])));
        assert_eq!(history.after(103)["time"], json!([104]));
    }

    #[test]
    fn only_the_last_fifteen_minutes_are_kept() {
        let mut history = History::default();
        (0..=1000).for_each(|second| history.record(second, reading(second, 0)));
        assert_eq!(history.after(0)["time"], (101..=1000).collect::<Value>());
    }
}
