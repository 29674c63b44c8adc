//! Moves the entries of some runs into the next deeper one. It sweeps the keys once, in order, a step at a time.
//!
//! A step takes whichever runs are then between the two depths, so compactions may overlap. After each step the runs are
//! whole, and readers use them. A restart forgets what was under way.

use super::Engine;
use super::revision::Revision;
use crate::codec::compare;
use crate::direction::Direction;
use crate::error::{Error, Result};
use crate::pairs::Pairs;
use crate::store::Store;
use crate::tree::{self, Depth, Edit, Root, Walker};
use crate::value;
use alloc::vec::Vec;
use pavo_api::PageNo;

const READ_AHEAD_PAGES: usize = 32;
/// A compaction that skips entries looks at this many for each page of its budget.
const SCAN_ENTRIES_PER_PAGE: u64 = 200;
/// For each page that is spilled, each compaction writes so many. It then ends before as much again has piled up.
const PAGES_PER_SPILLED: i64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Scope {
    pub top: Depth,
    /// If it is the top too, that run is the deepest, and is rid of entries that seem to shadow.
    pub target: Depth,
    /// Whether to move only the entries that hide older ones, which is what frees space.
    pub shadowing_only: bool,
}

pub(super) struct Compaction {
    pub scope: Scope,
    /// Pages that it must write before the next step of a spill.
    pub debt_pages: i64,
    /// The pages of its sources and of its target when it began. Ahead of it, their entries are still in that ratio.
    sizes: (u64, u64),
    next_key: Vec<u8>,
    has_moved: bool,
}

impl Compaction {
    pub fn fall_behind(&mut self, spilled_pages: u64) {
        self.debt_pages += PAGES_PER_SPILLED * spilled_pages as i64;
    }
}

struct Source {
    depth: Depth,
    walker: Walker,
    /// The keys that are to leave it.
    taken: Pairs,
    last_leaf: Option<PageNo>,
}

/// What one step moves.
#[derive(Default)]
struct Load {
    sources: Vec<Source>,
    edits: Pairs,
    /// The key after those that it has looked at.
    rest: Option<Vec<u8>>,
}

/// With the run in which it happened.
type Failure = (Depth, Error);

impl Engine {
    /// Does a step of this compaction, which may be its first.
    pub(super) fn compaction_step(&mut self, store: &Store, scope: Scope) -> Result<()> {
        Self::require_room(store)?;
        let runs = self.roots.between(scope.top, scope.target).to_vec();
        let (sources, target) = match runs.split_last() {
            Some((last, [])) if scope.top == scope.target => (&runs[..], last.depth),
            Some((last, above)) => (above, last.depth),
            None => (&runs[..], scope.target),
        };
        let at = self.compactions.iter().position(|it| it.scope == scope).unwrap_or_else(|| {
            let sizes = (sources.iter().map(|run| run.pages).sum(), self.roots.at(target).pages);
            self.compactions.push(Compaction { scope, debt_pages: 0, sizes, next_key: Vec::new(), has_moved: false });
            self.compactions.len() - 1
        });
        let (mut revision, from) = (self.begin_revision(store), self.compactions[at].next_key.clone());
        let (source_pages, target_pages) = self.compactions[at].sizes;
        let step_bytes = revision.step_bytes(source_pages, target_pages);
        revision.final_pages = if scope.shadowing_only { 0 } else { runs.iter().map(|run| run.pages).sum() };
        let load = self.gather(store, &revision, (sources, target, scope.shadowing_only), &from, step_bytes);
        let rest = match load.and_then(|load| self.move_down(store, &mut revision, load, target)) {
            Ok(rest) => rest,
            Err((depth, error)) => return self.unblock(store, depth, &from, error),
        };
        let (has_moved, budget_pages) = (*revision.roots != *self.roots, revision.budget_pages as i64);
        let work_pages = (revision.written_pages() as i64).max(budget_pages / 2);
        if has_moved {
            self.adopt(store, revision)?;
        }
        let compaction = &mut self.compactions[at];
        compaction.has_moved |= has_moved;
        compaction.debt_pages = (compaction.debt_pages - work_pages).max(-budget_pages);
        if let Some(key) = rest {
            compaction.next_key = key;
            return Ok(());
        }
        self.immovable.retain(|(root, _)| self.roots.contains(root));
        if !self.compactions.remove(at).has_moved {
            self.immovable.extend(sources.iter().map(|&root| (root, scope.shadowing_only)));
            return Ok(());
        }
        store.state.lock().totals.compactions += 1;
        self.allow_level_victims();
        self.commit(store)
    }

    /// Gives the key to go on from.
    fn move_down(
        &mut self,
        store: &Store,
        revision: &mut Revision,
        load: Load,
        target: Depth,
    ) -> Result<Option<Vec<u8>>, Failure> {
        let Load { sources, edits, rest } = load;
        if edits.is_empty() {
            return Ok(rest);
        }
        let applied = self
            .rewrite(store, revision, (target, Edit::Put), (&edits, edits.len()))
            .map_err(|error| (target, error))?;
        let rest = (applied < edits.len()).then(|| edits.key(applied).to_vec()).or(rest);
        drop(edits);
        for Source { depth, taken, .. } in sources.into_iter().filter(|source| source.depth != target) {
            let is_left = |&index: &usize| rest.as_deref().is_some_and(|rest| taken.key(index) >= rest);
            let count = taken.len() - (0..taken.len()).rev().take_while(is_left).count();
            if count > 0 {
                self.rewrite(store, revision, (depth, Edit::Remove), (&taken, count))
                    .map_err(|error| (depth, error))?;
            }
        }
        Ok(rest)
    }

    fn gather(
        &mut self,
        store: &Store,
        revision: &Revision,
        (runs, target, shadowing_only): (&[Root], Depth, bool),
        from: &[u8],
        mut bytes_left: usize,
    ) -> Result<Load, Failure> {
        let (mapping, mut load) = (&*store.mapping, Load::default());
        for root in runs {
            let mut walker = Walker::new(root, Direction::Forward, READ_AHEAD_PAGES);
            walker.start(mapping, root, Some(from)).map_err(|error| (root.depth, error))?;
            load.sources.push(Source { depth: root.depth, walker, taken: Pairs::default(), last_leaf: None });
        }
        let Load { sources, edits, rest } = &mut load;
        // The sources that have not run out, in order of key and then of depth, the first last.
        let mut queue = Vec::with_capacity(sources.len());
        (0..sources.len()).for_each(|number| enqueue(&mut queue, sources, number));
        // Entries that are spread out cost a leaf each to remove.
        let (mut leaves, mut holders) = (0, Vec::new());
        for scanned in 0.. {
            let Some(&newest) = queue.last() else { break };
            let Source { depth, ref walker, .. } = sources[newest];
            let (key, value) = (walker.key(), walker.value());
            let leaves_max = revision.budget_pages + sources.len() as u64;
            if bytes_left == 0 || leaves > leaves_max || scanned > revision.budget_pages * SCAN_ENTRIES_PER_PAGE {
                *rest = Some(key.to_vec());
                break;
            }
            holders.clear();
            holders.extend(queue.pop());
            while let Some(older) = queue.pop_if(|other| sources[*other].walker.key() == key) {
                holders.push(older);
            }
            let is_in_way = |gap: Depth| depth <= gap && (gap < target || depth == target);
            let is_over_gap = self.gaps.iter().any(|gap| is_in_way(gap.depth) && gap.covers(key));
            let moves = !is_over_gap && (!shadowing_only || value::shadows(value));
            if moves {
                bytes_left = bytes_left.saturating_sub(tree::weight(key, value));
                let oldest = &sources[holders[holders.len() - 1]].walker;
                value::set_shadows(edits.push(key, value), value::shadows(oldest.value()));
            }
            for &number in &holders {
                let Source { depth, walker, taken, last_leaf } = &mut sources[number];
                if moves {
                    taken.push(walker.key(), &[]);
                    leaves += u64::from(core::mem::replace(last_leaf, walker.leaf()) != walker.leaf());
                }
                walker.advance(mapping).map_err(|error| (*depth, error))?;
                enqueue(&mut queue, sources, number);
            }
            if scanned % 256 == 255 {
                self.pace.pause();
            }
        }
        Ok(load)
    }
}

#[inline]
fn enqueue(queue: &mut Vec<usize>, sources: &[Source], number: usize) {
    if sources[number].walker.leaf().is_some() {
        let key = sources[number].walker.key();
        let is_later = |&other: &usize| compare(sources[other].walker.key(), key).then(other.cmp(&number)).is_gt();
        queue.insert(queue.partition_point(is_later), number);
    }
}
