//! Which runs are compacted, and when.
//!
//! Runs pile up until several neighbours are of about one size, and those are then merged. So an entry is written once for
//! each level, and no run is written again merely to take in a much smaller one. Garbage, a lack of space, and readers
//! who keep passing many runs each bring a compaction sooner.

use super::Engine;
use super::compaction::Scope;
use crate::class::LEVELS;
use crate::limits::RUNS_MAX;
use crate::store::Store;
use crate::tree::{Depth, Root};
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::block::BLOCK_BYTES;

/// So many runs of one size are merged, or fewer where space is short.
const PEERS: usize = 6;
const PEERS_IF_SHORT: usize = 3;
/// Runs count as of one size up to this ratio.
const PEER_RATIO: u64 = 3;
const RUNS_TOLERATED: usize = RUNS_MAX * 2 / 3;
/// All runs are merged once this share of their entries hides another.
const SHADOWING_MAX: (u64, u64) = (2, 5);
const SHADOWING_MAX_IF_SHORT: (u64, u64) = (1, 8);
/// Fewer tombstones than this cost a scan less than it would cost to remove them. The same goes for hidden entries.
pub(super) const TOMBSTONES_TOLERATED: u64 = 64;
/// Compacting a page, with the wear, is worth sparing so many searches of a run.
const SEARCHES_PER_PAGE: u64 = 128;
/// What a write is thought to have looked up. Writers gain nothing from fewer runs, since they soon make more.
const SEARCHES_PER_WRITE: u64 = 8;

/// The level of a run of this size.
pub(crate) fn level_of(pages: u64, l0_bytes: usize) -> usize {
    let spills = pages / (2 * l0_bytes / BLOCK_BYTES).max(1) as u64;
    spills.checked_ilog(PEERS as u64).map_or(1, |power| LEVELS.min(2 + power as usize))
}

/// How much readers have searched the runs, beyond what compactions have been done for.
#[derive(Default)]
pub(super) struct Reads {
    searches: u32,
    writes: u64,
    credit: u64,
}

impl Reads {
    pub fn update(&mut self, store: &Store, writes: u64, runs: usize) {
        let searches = store.cores.iter().fold(0_u32, |sum, core| sum.wrapping_add(core.searches.load(Relaxed)));
        let credit = if runs > 1 { self.credit + u64::from(searches.wrapping_sub(self.searches)) } else { 0 };
        *self = Self { searches, writes, credit: credit.saturating_sub(SEARCHES_PER_WRITE * (writes - self.writes)) };
    }
}

fn pages_of(runs: &[Root]) -> u64 {
    runs.iter().map(|run| run.pages).sum()
}

/// After so many searches, merging these runs would have paid.
fn price_of(runs: &[Root]) -> u64 {
    SEARCHES_PER_PAGE * pages_of(runs) / (runs.len() as u64 - 1).max(1)
}

impl Engine {
    pub(super) fn is_busy(&self, root: &Root) -> bool {
        self.spill.as_ref().is_some_and(|spill| spill.depth == root.depth)
            || self.compactions.iter().any(|it| (it.scope.top..=it.scope.target).contains(&root.depth))
    }

    /// Neighbours that nothing is working on.
    fn free_runs(&self) -> impl DoubleEndedIterator<Item = &[Root]> {
        self.roots.split(|root| self.is_busy(root))
    }

    fn can_move(&self, root: &Root, shadowing_only: bool) -> bool {
        !self.immovable.contains(&(*root, shadowing_only))
    }

    /// What a gap covers cannot pass it, so the runs above a gap are first merged by themselves.
    fn whole_merge(&self, runs: &[Root]) -> Option<Scope> {
        let second = runs.get(1)?.depth;
        let gap = self.gaps.iter().map(|gap| gap.depth).filter(|&depth| depth >= second).min().unwrap_or(Depth::BOTTOM);
        let (target, sources) = runs[..runs.partition_point(|run| run.depth <= gap)].split_last()?;
        let scope = Scope { top: runs[0].depth, target: target.depth, shadowing_only: false };
        sources.iter().any(|run| self.can_move(run, false)).then_some(scope)
    }

    /// The cheapest merge that the number of runs, or their garbage, calls for.
    pub(super) fn due_merge(&self, is_short: bool) -> Option<Scope> {
        let mut due: Vec<&[Root]> = Vec::new();
        for runs in self.free_runs() {
            for (at, largest) in runs.iter().enumerate() {
                let is_larger = |run: &Root| run.pages > largest.pages;
                let start = runs[..at].iter().rposition(is_larger).map_or(0, |before| before + 1);
                let near = runs[start..].split(is_larger).next().unwrap_or_default();
                let peers = near.iter().filter(|run| run.pages * PEER_RATIO >= largest.pages).count();
                due.extend((peers >= if is_short { PEERS_IF_SHORT } else { PEERS }).then_some(near));
            }
            due.extend(runs.windows(2).filter(|_| self.roots.len() > RUNS_TOLERATED));
        }
        let deepest = self.free_runs().next_back().unwrap_or_default();
        let (shadowing, entries) = deepest.iter().fold((0, 0), |sum, run| (sum.0 + run.shadowing, sum.1 + run.entries));
        let (most, of) = if is_short { SHADOWING_MAX_IF_SHORT } else { SHADOWING_MAX };
        due.extend((shadowing >= TOMBSTONES_TOLERATED && shadowing * of >= entries * most).then_some(deepest));
        due.sort_by_key(|runs| pages_of(runs));
        due.into_iter().find_map(|runs| self.whole_merge(runs))
    }

    /// The largest merge of the top runs that readers have paid for.
    pub(super) fn merge_for_readers(&self) -> Option<Scope> {
        let runs = self.free_runs().next()?;
        let tops = (2..=runs.len()).rev().map(|count| &runs[..count]);
        tops.filter(|runs| price_of(runs) <= self.reads.credit).find_map(|runs| self.whole_merge(runs))
    }

    pub(super) fn charge_readers(&mut self, scope: Scope) {
        self.reads.credit = self.reads.credit.saturating_sub(price_of(self.roots.between(scope.top, scope.target)));
    }

    /// For each run that `wants` it, from the top down: a move of its entries that shadow into the next run.
    pub(super) fn moves_of_shadowing(&self, wants: impl Fn(&Root) -> bool) -> impl DoubleEndedIterator<Item = Scope> {
        let is_spilled_to = |run: &Root| self.spill.as_ref().is_some_and(|spill| spill.depth == run.depth);
        let runs = self.roots.iter().enumerate();
        runs.filter(move |(_, run)| wants(run) && !is_spilled_to(run) && self.can_move(run, true)).map(|(at, run)| {
            Scope { top: run.depth, target: self.roots.get(at + 1).unwrap_or(run).depth, shadowing_only: true }
        })
    }
}
