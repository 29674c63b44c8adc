//! `probe=fault-rate`: how fast random loads fault when every fault also evicts a page.
//!
//! The blocks stay on the device, so a later run need not write them again.

use crate::probe::{Scattered, in_parallel};
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use core::time::Duration;
use pavo_api::block::{self, BLOCK_BYTES};
use pavo_api::{Class, DeviceError, Mapping, log, runtime};
use pavo_x86::profile;

pub const SPANS: &str = "milliseconds, from 1 to 3600000";
const SPAN_DEFAULT: Duration = Duration::from_secs(3);
const READERS_PER_CORE: u64 = 64;
/// The cache is filled by reads of this many pages.
const RUN_PAGES: u64 = 32;
/// A reader looks at the clock once in this many loads.
const LOADS_PER_LOOK: u32 = 4;

pub fn parse_span(text: &str) -> Option<Duration> {
    text.parse().ok().filter(|ms| (1..=3_600_000).contains(ms)).map(Duration::from_millis)
}

/// The last block is written only once the others are durable, so it stands for them all.
fn fill(blocks: &Scattered) -> Result<(), DeviceError> {
    let last = blocks.count - 1;
    let (page, mut found) = (blocks.page(last), [0; BLOCK_BYTES]);
    blocks.volume.read_raw(page, &mut found)?;
    let mut as_sealed_now = found;
    block::seal(&mut as_sealed_now, page, Class(0));
    if found == as_sealed_now && found.starts_with(&page.0.to_le_bytes()) {
        return Ok(());
    }
    [0..last, last..blocks.count].into_iter().try_for_each(|part| blocks.put(part).and_then(|()| blocks.volume.sync()))
}

fn load(blocks: &Scattered, index: u64) {
    let page = blocks.page(index);
    assert_eq!(
        blocks.volume.read(page, |payload| payload.starts_with(&page.0.to_le_bytes())),
        Ok(true),
        "block {page}"
    );
}

fn read_in_order(blocks: &Scattered, pages: u64) {
    let (blocks, readers) = (blocks.clone(), 4 * runtime().cores() as u64);
    in_parallel(readers, move |reader| {
        for first in (reader..pages / RUN_PAGES).step_by(readers as usize).map(|run| run * RUN_PAGES) {
            blocks.volume.prefetch(blocks.page(first), RUN_PAGES);
            (first..first + RUN_PAGES).for_each(|index| load(&blocks, index));
        }
    });
}

fn read_at_random(blocks: &Scattered, span: Duration) {
    let (blocks, deadline) = (blocks.clone(), runtime().now() + span);
    in_parallel(READERS_PER_CORE * runtime().cores() as u64, move |_| {
        let mut state = runtime().random_u64();
        while runtime().now() < deadline {
            for _ in 0..LOADS_PER_LOOK {
                // Knuth's MMIX generator, whose high bits are the random ones.
                state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
                load(&blocks, ((u128::from(state) * u128::from(blocks.count)) >> 64) as u64);
            }
        }
    });
}

pub fn measure(volume: Arc<Mapping>, span: Option<Duration>) -> Result<(), String> {
    let span = span.unwrap_or(SPAN_DEFAULT);
    let memory_pages = runtime().stats().memory_bytes / BLOCK_BYTES as u64;
    let blocks = Scattered::place(volume.clone(), u64::MAX)?;
    if blocks.count < 2 * memory_pages {
        return Err("this probe needs a device of at least twice the memory".into());
    }
    fill(&blocks).map_err(|error| format!("{error}"))?;
    read_in_order(&blocks, memory_pages + memory_pages / 4);
    read_at_random(&blocks, span / 3);
    profile::report();

    let (before, busy, start) = (volume.stats(), runtime().stats().busy, runtime().now());
    read_at_random(&blocks, span);
    let (elapsed, busy, after) = (runtime().now().since(start), runtime().stats().busy - busy, volume.stats());
    profile::report();
    let faults = u128::from(after.faults_major - before.faults_major).max(1);
    log!(
        "probe fault-rate passed: cores={} faults={faults} evicted={} faults_per_second={} busy_ns_per_fault={}",
        runtime().cores(),
        after.pages_evicted - before.pages_evicted,
        faults * 1_000_000_000 / elapsed.as_nanos(),
        busy.as_nanos() / faults,
    );
    Ok(())
}
