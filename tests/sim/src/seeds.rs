//! Running many seeds side by side.

use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

/// Calls `run` for each seed, on every core, and stops at a failure. `PAVO_SEED=N` runs that seed alone, and
/// `PAVO_SEED=N..` goes on from it.
pub fn for_seeds(mut seeds: Range<u64>, run: impl Fn(u64) + Sync) {
    if let Ok(text) = std::env::var("PAVO_SEED") {
        seeds.start = text.trim_end_matches("..").parse().expect("PAVO_SEED is a number");
        if !text.ends_with("..") {
            return run(seeds.start);
        }
    }
    let (next, failed) = (AtomicU64::new(seeds.start), AtomicU64::new(u64::MAX));
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let seed = next.fetch_add(1, Relaxed)
                    && seed < seeds.end
                    && failed.load(Relaxed) == u64::MAX
                {
                    if panic::catch_unwind(AssertUnwindSafe(|| run(seed))).is_err() {
                        failed.fetch_min(seed, Relaxed);
                    }
                }
            });
        }
    });
    let seed = failed.into_inner();
    assert!(seed == u64::MAX, "seed {seed} failed; run it alone with PAVO_SEED={seed}");
}
