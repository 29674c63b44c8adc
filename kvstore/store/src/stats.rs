//! Figures for `INFO` and the console.

use crate::address::Lsn;
use crate::admission::Tier;
use crate::class::LEVELS;
use crate::engine::{ScrubStatus, level_of};
use crate::error::Error;
use crate::space::Usage;
use crate::store::Store;
use alloc::vec::Vec;
use core::sync::atomic::Ordering;
use pavo_api::DeviceError;
use pavo_api::block::BLOCK_BYTES;

/// The runs of about one size, together.
#[derive(Clone, Copy, Debug, Default)]
pub struct LevelStats {
    pub runs: u64,
    pub bytes: u64,
    pub entries: u64,
    pub tombstones: u64,
    pub height: u8,
}

/// Sizes are current. Counts are since boot.
#[derive(Clone, Debug, Default)]
pub struct StoreStats {
    pub volume_size_bytes: u64,
    /// Segments that are not free.
    pub volume_used_bytes: u64,
    /// What ordinary writes can use before the collector has to win more.
    pub volume_available_bytes: u64,
    pub live_bytes: u64,
    pub garbage_bytes: u64,
    pub log_bytes: u64,
    pub log_live_bytes: u64,
    pub l0_bytes: u64,
    pub l0_limit_bytes: u64,
    pub l0_entries: u64,
    /// Level 1 first.
    pub levels: [LevelStats; LEVELS],
    pub last_lsn: Lsn,
    pub durable_lsn: Lsn,
    pub batches: u64,
    /// Keys, heads and bodies written by transactions.
    pub user_bytes: u64,
    /// The same, written again by the collector.
    pub moved_bytes: u64,
    pub level_written_bytes: u64,
    pub spills: u64,
    /// Compactions, each of which moved the entries of some runs into a deeper one.
    pub compactions: u64,
    pub commits: u64,
    pub collected_segments: u64,
    pub freed_segments: u64,
    pub replayed_batches: u64,
    pub snapshots: u64,
    /// False once all background work for the writes so far is done, which takes a second without writes.
    pub background_busy: bool,
    pub full: bool,
    pub read_only: Option<DeviceError>,
    /// The last thing that kept background work from being done.
    pub last_error: Option<Error>,
    /// The known ones that are in use, up to a thousand.
    pub damaged_blocks: u64,
    /// Damaged blocks that were written again from their other copy.
    pub healed_blocks: u64,
    pub scrub: ScrubStatus,
}

#[derive(Clone, Debug)]
pub struct SnapshotInfo {
    pub name: Vec<u8>,
    pub lsn: Lsn,
    pub created_unix_micros: u64,
    /// Segments that the snapshot needs and the live data does not.
    pub held_bytes: u64,
    pub is_temporary: bool,
}

/// About so many segments hold little data at any time: the superblock's, the manifest's, and those being filled.
const OPEN_SEGMENTS: u64 = 7;

#[derive(Clone, Copy, Debug)]
pub struct Fill {
    /// What the live records take in the log and in the runs, or will take. It is within a few percent, and falls at once
    /// with each delete.
    pub data_bytes: u64,
    /// How much data leaves the collector enough garbage to keep up with steady writes cheaply. While the volume is full
    /// and no snapshot is to blame, it is less than there is.
    pub comfortable_bytes: u64,
    /// About how much data fits, beside what the volume keeps back for its own work.
    pub capacity_bytes: u64,
}

impl Store {
    pub fn fill(&self) -> Fill {
        let state = self.state.lock();
        let [mut bytes, mut entries, mut tombstones, mut shadowing] = [0; 4];
        let mut add = |more: [u64; 4]| {
            [bytes, entries, tombstones, shadowing] =
                [bytes + more[0], entries + more[1], tombstones + more[2], shadowing + more[3]]
        };
        for root in state.version.roots.iter() {
            add([root.pages * BLOCK_BYTES as u64, root.entries, root.tombstones, root.shadowing]);
        }
        let frozen = state.frozen.as_ref().map(|frozen| (frozen.size, 1000 - u64::from(frozen.spilled_permille)));
        for (size, permille) in frozen.into_iter().chain([(state.active.size, 1000)]) {
            add([size.leaf_bytes(), size.entries, size.tombstones, size.shadowing]
                .map(|it| it as u64 * permille / 1000));
        }
        // A tombstone takes about a third as much as another entry.
        let (live, weight) =
            (entries.saturating_sub(tombstones + shadowing), entries.saturating_sub(tombstones * 2 / 3));
        let data_bytes =
            state.space.survey().of(Usage::Log).live_bytes + (bytes as f64 * live as f64 / weight.max(1) as f64) as u64;
        let usable = state.space.total().saturating_sub(state.reserve.floor(Tier::Write) + OPEN_SEGMENTS);
        let capacity_bytes = usable * self.geometry.segment_bytes();
        let mut comfortable_bytes = capacity_bytes / 5 * 4;
        if state.full_from.is_some() && state.catalog.snapshots.is_empty() {
            comfortable_bytes = comfortable_bytes.min(data_bytes / 8 * 7);
        }
        Fill { data_bytes, comfortable_bytes, capacity_bytes }
    }

    pub fn stats(&self) -> StoreStats {
        let state = self.state.lock();
        let (survey, totals, segment) = (state.space.survey(), &state.totals, self.geometry.segment_bytes());
        let (segments, live_bytes) =
            survey.tallies.iter().fold((0, 0), |sum, it| (sum.0 + it.segments, sum.1 + it.live_bytes));
        let tables = [Some(&state.version.active), state.version.frozen.as_ref()];
        let sizes = tables.map(|table| table.map(|table| table.0.read().size()).unwrap_or_default());
        let mut levels = [LevelStats::default(); LEVELS];
        for root in state.version.roots.iter() {
            let level = &mut levels[level_of(root.pages, state.reserve.l0_bytes) - 1];
            (level.runs, level.bytes) = (level.runs + 1, level.bytes + root.pages * BLOCK_BYTES as u64);
            (level.entries, level.tombstones) = (level.entries + root.entries, level.tombstones + root.tombstones);
            level.height = level.height.max(root.height + 1);
        }
        StoreStats {
            volume_size_bytes: state.space.total() * segment,
            volume_used_bytes: (state.space.total() - state.space.free()) * segment,
            volume_available_bytes: state.headroom(Tier::Write).max(0) as u64,
            live_bytes,
            garbage_bytes: (segments * segment).saturating_sub(live_bytes),
            log_bytes: survey.of(Usage::Log).segments * segment,
            log_live_bytes: survey.of(Usage::Log).live_bytes,
            l0_bytes: (sizes[0].bytes + sizes[1].bytes) as u64,
            l0_limit_bytes: state.reserve.l0_bytes as u64,
            l0_entries: (sizes[0].entries + sizes[1].entries) as u64,
            levels,
            last_lsn: state.last_lsn,
            durable_lsn: state.tail.mark,
            batches: totals.batches,
            user_bytes: totals.user_bytes,
            moved_bytes: totals.moved_bytes,
            level_written_bytes: totals.level_written_pages * BLOCK_BYTES as u64,
            spills: totals.spills,
            compactions: totals.compactions,
            commits: totals.commits,
            collected_segments: totals.collected_segments,
            freed_segments: totals.freed_segments,
            replayed_batches: totals.replayed_batches,
            snapshots: state.catalog.snapshots.len() as u64,
            background_busy: state.ended.is_none()
                && (state.is_busy || state.is_kicked || totals.tidy_at_batches != Some(totals.batches)),
            full: state.full_from.is_some(),
            read_only: if let Some(Error::ReadOnly(cause)) = state.ended { Some(cause) } else { None },
            last_error: totals.last_error.clone(),
            damaged_blocks: state.findings.len() as u64,
            healed_blocks: state.findings.healed_blocks,
            scrub: state.scrub,
        }
    }

    /// As [`StoreStats::read_only`], and cheap enough for every command.
    #[inline]
    pub fn write_failure(&self) -> Option<DeviceError> {
        if !self.has_ended.load(Ordering::Acquire) {
            return None;
        }
        if let Some(Error::ReadOnly(cause)) = self.state.lock().ended { Some(cause) } else { None }
    }

    /// Oldest first.
    pub fn snapshots(&self) -> Vec<SnapshotInfo> {
        let state = self.state.lock();
        let describe = |snapshot: &crate::manifest::Snapshot| SnapshotInfo {
            name: snapshot.name.clone(),
            lsn: snapshot.point.lsn,
            created_unix_micros: snapshot.created_unix_micros,
            held_bytes: state.space.held_bytes(snapshot.slot),
            is_temporary: snapshot.is_temporary,
        };
        let named = state.catalog.snapshots.iter().filter(|snapshot| !snapshot.name.is_empty());
        named.map(|snapshot| describe(snapshot)).collect()
    }
}
