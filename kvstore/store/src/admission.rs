//! Who may write now, who waits, and who is refused.
//!
//! Free segments are kept in layers. Each kind of work may use the free space down to its own floor, and whatever
//! could win space back for it has a lower one. So a full volume can be emptied. [`Tier`] lists them from the bottom.

use crate::address::Geometry;
use crate::batch::Batch;
use crate::error::Error;
use crate::options::Options;
use crate::space::{Survey, Usage};
use crate::store::State;
use pavo_api::block::BLOCK_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tier {
    Commit,
    /// Its floor leaves room for the new log that a boot starts.
    LevelCollector,
    Spill,
    /// A batch that frees space and leaves nothing in the log, so a spill wins back all that it took.
    Delete,
    LogCollector,
    /// A batch that frees space on balance, but only with the collector's help.
    Shrink,
    /// A batch that changes what is stored, and may add a little. However much is added, those below keep their room.
    Amend,
    Write,
}

/// What a batch may do to the size of the data. The less it may add, the fuller the volume that takes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Growth {
    /// It frees space on balance.
    Frees,
    /// It moves what is stored, or keeps account of it, on the way to freeing it.
    Amends,
    #[default]
    Adds,
}

impl Tier {
    const ALL: [Self; 8] = [
        Self::Commit,
        Self::LevelCollector,
        Self::Spill,
        Self::Delete,
        Self::LogCollector,
        Self::Shrink,
        Self::Amend,
        Self::Write,
    ];

    /// A batch of deletes alone frees space, whatever was expected of it.
    #[inline]
    pub fn of(batch: &Batch, growth: Growth) -> Self {
        let mut writes = batch.writes.iter().filter(|write| !write.is_void);
        match growth {
            Growth::Frees if writes.any(|write| write.has_logged_body()) => Self::Shrink,
            Growth::Amends if writes.any(|write| !write.is_delete()) => Self::Amend,
            Growth::Adds if writes.any(|write| !write.is_delete()) => Self::Write,
            _ => Self::Delete,
        }
    }
}

pub(crate) enum Verdict {
    /// Go ahead, but first leave the background fiber this share of the time, in thousandths.
    Admit {
        pause_permille: u32,
    },
    /// Wait for the flusher, a spill, or the end of recovery.
    Busy,
    NoSpace,
    Refuse(Error),
}

const PAUSE_MAX_PERMILLE: u64 = 900;
const SMALL_BATCH_MAX_BYTES: u64 = 16 << 10;
const LARGE_FILL_MAX_PERMILLE: u64 = 875;
/// What amendments may add to each record: about a deadline and its entry in an index.
const AMENDMENT_BYTES: u64 = 64;

/// Writers leave the background fiber so many of the segments that can be allocated at once. It loads more between steps.
const ENGINE_SEGMENTS: u64 = 16;

/// The floors and limits that follow from the volume's size and contents.
pub(crate) struct Reserve {
    segment_bytes: u64,
    total: u64,
    wanted_l0_bytes: usize,
    wanted_span_bytes: u64,
    pub l0_bytes: usize,
    span_blocks: u64,
    /// The most segments that one batch takes in the log.
    batch: u64,
    /// Segments for one commit.
    commit: u64,
    /// Segments that the levels may yet take without gaining an entry.
    slack: u64,
    /// Segments for what amendments add.
    margin: u64,
}

impl Reserve {
    pub fn new(geometry: Geometry, total: u64, options: &Options) -> Self {
        let mut reserve = Self {
            segment_bytes: geometry.segment_bytes(),
            total,
            wanted_l0_bytes: 0,
            wanted_span_bytes: options.log_span_bytes,
            l0_bytes: 0,
            span_blocks: 0,
            batch: 2 + 2 * options.batch_max_bytes as u64 / geometry.segment_bytes(),
            commit: 1,
            slack: 0,
            margin: 0,
        };
        reserve.set_l0_bytes(options.l0_bytes);
        reserve
    }

    pub fn set_l0_bytes(&mut self, bytes: usize) {
        let volume_bytes = self.total * self.segment_bytes;
        self.wanted_l0_bytes = bytes;
        self.l0_bytes = bytes.min((volume_bytes / 32).min(1 << 30) as usize).max(BLOCK_BYTES);
        self.span_blocks = self.wanted_span_bytes.min(volume_bytes / 8).div_ceil(BLOCK_BYTES as u64);
    }

    /// `growth` is what the levels may need besides garbage that is spread too thinly to collect, in segments.
    pub fn update(&mut self, total: u64, commit_pages: u64, growth: u64, records: u64, survey: &Survey) {
        self.total = total;
        self.set_l0_bytes(self.wanted_l0_bytes);
        self.commit = 1 + (2 * commit_pages * BLOCK_BYTES as u64) / self.segment_bytes;
        let (leaves, index) = (survey.of(Usage::Leaves), survey.of(Usage::Index));
        let at_worst = leaves.live_bytes * 6 / 5 + index.live_bytes * 2;
        self.slack = growth + (at_worst / self.segment_bytes).saturating_sub(leaves.segments + index.segments);
        self.margin = records.saturating_mul(AMENDMENT_BYTES).div_ceil(self.segment_bytes).min(total / 16);
        assert!(Tier::ALL.map(|tier| self.floor(tier)).is_sorted_by(|lower, higher| lower < higher));
    }

    /// How many free segments are kept ready to be allocated.
    pub fn segments_at_hand(&self) -> u64 {
        2 * (self.batch + self.commit + ENGINE_SEGMENTS)
    }

    /// How many segments this kind of work must leave free.
    pub fn floor(&self, tier: Tier) -> u64 {
        // Garbage may fall evenly on the whole log. Once there is this much, some segment is worth collecting.
        let spread = 1 + self.total / 64;
        match tier {
            Tier::Commit => 0,
            Tier::LevelCollector => self.commit + 2,
            Tier::Spill => self.commit + 4,
            Tier::Delete => self.commit + 7,
            Tier::LogCollector => self.commit + 9 + self.slack,
            Tier::Shrink => self.commit + 11 + self.slack,
            Tier::Amend => self.commit + 11 + self.slack + spread,
            Tier::Write => self.commit + 11 + self.slack + 2 * spread + self.margin,
        }
    }

    /// The collector starts when ordinary writes have fewer bytes than this left.
    pub fn band_bytes(&self) -> i64 {
        ((self.total / 8).clamp(4, 2048) * self.segment_bytes) as i64
    }
}

impl State {
    /// The bytes that this kind of work may still write, allowing for the spill of what is in L0.
    #[inline]
    pub fn headroom(&self, tier: Tier) -> i64 {
        let in_l0 = self.active.size.bytes + self.frozen.as_ref().map_or(0, |frozen| frozen.size.bytes);
        let segments = self.space.free() as i64 - self.reserve.floor(tier) as i64;
        segments * self.reserve.segment_bytes as i64 - 2 * in_l0 as i64
    }

    fn is_full_for(&self, tier: Tier) -> bool {
        self.full_from.is_some_and(|lowest| lowest <= tier)
    }

    /// Whether work that can wait may use space.
    pub fn has_room_to_spare(&self) -> bool {
        self.headroom(Tier::Write) >= self.reserve.band_bytes()
    }

    pub fn is_tight(&self) -> bool {
        self.space.free() <= self.reserve.floor(Tier::Delete) + 1
    }

    /// How full the active L0 table is, in thousandths.
    fn fill_permille(&self) -> u64 {
        let by_log = (self.tail.sealed - self.active.first_block) * 1000 / self.reserve.span_blocks;
        by_log.max(self.active.size.bytes as u64 * 1000 / self.reserve.l0_bytes as u64)
    }

    #[inline]
    pub fn is_active_full(&self) -> bool {
        self.active.size.bytes >= self.reserve.l0_bytes
            || self.tail.sealed - self.active.first_block >= self.reserve.span_blocks
    }

    /// Large batches leave the end of the active table to small ones, which then need not wait for a spill that they did
    /// little to cause.
    #[inline]
    fn awaits_spill(&self, cost_bytes: u64) -> bool {
        let own_permille = || (cost_bytes * 1000 / self.reserve.l0_bytes as u64).min(500);
        self.is_active_full()
            || cost_bytes > SMALL_BATCH_MAX_BYTES && self.fill_permille() + own_permille() > LARGE_FILL_MAX_PERMILLE
    }

    /// `cost_bytes` is the most that the batch can take, in the log and then in a level.
    #[inline]
    pub fn judge(&self, tier: Tier, cost_bytes: u64) -> Verdict {
        if let Some(reason) = &self.ended {
            return Verdict::Refuse(reason.clone());
        }
        let headroom = self.headroom(tier) - cost_bytes as i64;
        // The last quarter is for small batches, which would otherwise queue behind every large one.
        let quarters = if cost_bytes > SMALL_BATCH_MAX_BYTES { 3 } else { 4 };
        let is_flooded = self.tail.queued.len() >= crate::limits::QUEUED_MAX_BLOCKS / 4 * quarters;
        if tier == Tier::LogCollector {
            // It runs in the fiber that spills and frees, so it cannot wait for either.
            return match (
                headroom < 0 || self.space.awaits_table(2 + cost_bytes / self.reserve.segment_bytes),
                is_flooded,
            ) {
                (true, _) => Verdict::Refuse(Error::Full),
                (_, true) => Verdict::Busy,
                _ => Verdict::Admit { pause_permille: 0 },
            };
        }
        if !self.is_accepting || self.frozen.is_some() && self.awaits_spill(cost_bytes) {
            return match &self.spill_error {
                None => Verdict::Busy,
                Some(Error::Full) if !self.is_full_for(tier) => Verdict::NoSpace,
                Some(error) => Verdict::Refuse(error.clone()),
            };
        }
        match (headroom < 0, is_flooded || self.space.awaits_table(self.reserve.segments_at_hand() / 2)) {
            (true, _) if self.is_full_for(tier) => Verdict::Refuse(Error::Full),
            (true, _) => Verdict::NoSpace,
            (_, true) => Verdict::Busy,
            _ => Verdict::Admit { pause_permille: self.pause_permille(headroom as u64) },
        }
    }

    /// Rises from nothing as the next L0 table fills ahead of the spill, or as space runs out ahead of the collector.
    #[inline]
    fn pause_permille(&self, headroom: u64) -> u32 {
        let behind = |frozen: &crate::store::Frozen| {
            self.fill_permille().saturating_sub(250 + u64::from(frozen.spilled_permille) / 2) * 2
        };
        let mut pause = self.frozen.as_ref().filter(|_| self.spill_error.is_none()).map_or(0, behind);
        if self.is_reclaiming {
            pause = pause.max(1000_u64.saturating_sub(headroom * 3000 / self.reserve.band_bytes() as u64));
        }
        pause.min(PAUSE_MAX_PERMILLE) as u32
    }
}
