//! Moves entries down: from L0 into level 1 (a spill), and from a level into the next (a compaction).
//!
//! Both sweep the keys once, in order, a step at a time. After each step the levels are whole and readers use them.

use super::Engine;
use super::stream::LevelPages;
use crate::address::Link;
use crate::admission::Tier;
use crate::class::LEVELS;
use crate::direction::Direction;
use crate::error::{Error, Result};
use crate::limits::GAPS_MAX;
use crate::pairs::Pairs;
use crate::space::Part;
use crate::store::Store;
use crate::tree::{self, Edit, Ledger, Rewrite, Root, Roots, Walker};
use crate::value::{self, Charge};
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::ops::Bound;
use pavo_api::PageNo;
use pavo_api::block::BLOCK_BYTES;

/// Each level may grow to this many times the one above.
const GROWTH: u64 = 8;
const COMPACTION_READ_AHEAD_PAGES: usize = 32;
/// A compaction that skips entries looks at this many for each page of its budget.
const SCAN_ENTRIES_PER_PAGE: u64 = 200;

#[derive(Default)]
pub(super) struct Spill {
    last_key: Option<Vec<u8>>,
    entries: usize,
    weight: usize,
}

pub(super) struct Compaction {
    next_key: Vec<u8>,
    /// Whether to move only the entries that hide older ones, which is what frees space.
    shadowing_only: bool,
    first_root: Root,
}

impl Compaction {
    pub fn new(shadowing_only: bool, first_root: Root) -> Self {
        Self { next_key: Vec::new(), shadowing_only, first_root }
    }
}

/// New roots, and what they cost, before anyone can see them.
pub(super) struct Revision {
    pub roots: Roots,
    /// As in [`Rewrite`].
    pub mended: BTreeSet<Link>,
    pub is_repair: bool,
    ledger: Ledger,
}

impl Engine {
    pub(super) fn root(&self, level: usize) -> &Root {
        &self.roots[level - 1]
    }

    /// The pages that a level may have before it is compacted.
    ///
    /// A spill rewrites much of level 1 and a compaction much of level 2, so the two together cost least when level 1
    /// is near the geometric mean of a spill and level 2.
    pub(super) fn budget_pages(&self, level: usize, l0_bytes: usize) -> u64 {
        let l0_pages = (l0_bytes / BLOCK_BYTES) as u64;
        let spill = self.spill_pages.unwrap_or(l0_pages).max(l0_pages / 64).max(1);
        match level {
            1 => (2 * spill * self.root(2).pages).isqrt().clamp(spill * GROWTH / 2, spill * GROWTH),
            LEVELS => u64::MAX / 4,
            _ => spill * GROWTH.pow(level as u32),
        }
    }

    pub(super) fn begin_revision(&self) -> Revision {
        Revision { roots: self.roots, mended: BTreeSet::new(), is_repair: false, ledger: Ledger::default() }
    }

    fn step_pages(store: &Store) -> u64 {
        u64::from(store.geometry.segment_pages() / 2)
    }

    /// How much to move into `level` at once, out of `source_pages`, so that a step writes about its budget.
    fn step_bytes(&self, store: &Store, source_pages: u64, level: usize) -> usize {
        let budget = Self::step_pages(store) * BLOCK_BYTES as u64;
        (budget * (source_pages + 1) / (source_pages + 1 + self.root(level).pages)).max(budget / 32) as usize
    }

    /// Applies the first `count` edits to a level of the revision, and says how many fitted in the step.
    pub(super) fn rewrite(
        &mut self,
        store: &Store,
        revision: &mut Revision,
        (level, edit): (usize, Edit),
        (edits, count): (&Pairs, usize),
    ) -> Result<usize> {
        let tier = if edit == Edit::Touch { Tier::LevelCollector } else { Tier::Spill };
        let pages = &mut LevelPages { store, streams: &mut self.streams, pace: &mut self.pace, level, tier };
        let budget_pages = if matches!(edit, Edit::Put { .. }) { Self::step_pages(store) } else { u64::MAX };
        let job = Rewrite {
            mapping: &store.mapping,
            pages,
            ledger: &mut revision.ledger,
            level,
            edit,
            edits,
            budget_pages,
            mended: &revision.mended,
            gaps: &self.gaps,
            gaps_max: if revision.is_repair { usize::MAX } else { GAPS_MAX },
            family_bytes: store.options.family_bytes,
        };
        self.has_unwritten = true;
        self.level_victims_left += if edit == Edit::Touch { 0 } else { 2 };
        let applied;
        (revision.roots[level - 1], applied) = job.apply(revision.roots[level - 1], count)?;
        Ok(applied)
    }

    pub(super) fn put_into(&self, level: usize) -> (usize, Edit) {
        (level, Edit::Put { is_deepest: self.roots[level..].iter().all(|root| root.link.is_none()) })
    }

    pub(super) fn adopt(&mut self, store: &Store, Revision { roots, ledger, .. }: Revision) -> Result<()> {
        let charge = |&(page, count): &(PageNo, u32)| Charge {
            segment: store.geometry.segment_of(page),
            bytes: count.saturating_mul(BLOCK_BYTES as u32),
        };
        let mut state = store.state.lock();
        // A step may free what it has written.
        ledger.written.iter().for_each(|extent| state.space.add_live(Part::Levels, charge(extent)));
        if let Err(error) = state.space.take_dead(Part::Levels, ledger.freed.iter().map(charge)) {
            state.space.take_dead(Part::Levels, ledger.written.iter().map(charge))?;
            return Err(error);
        }
        (self.roots, self.is_dirty) = (roots, true);
        state.totals.level_written_pages += ledger.written.iter().map(|&(_, count)| u64::from(count)).sum::<u64>();
        store.revise(&mut state, |version| {
            version.roots = roots;
            version.gaps.extend(ledger.gaps.iter().cloned());
        });
        drop(state);
        if !ledger.gaps.is_empty() {
            self.losses += ledger.gaps.len() as u64;
            self.gaps.extend(ledger.gaps);
            self.note_gaps(store);
        }
        for (page, count) in ledger.freed {
            self.pages_freed_since_commit += u64::from(count);
            (0..count).for_each(|index| store.mapping.release(page.plus(index.into())));
        }
        Ok(())
    }

    /// Refuses a step that would probably run out of space halfway and leave only garbage.
    fn require_room(store: &Store) -> Result<()> {
        let state = store.state.lock();
        if state.space.free() > state.reserve.floor(Tier::Spill) { Ok(()) } else { Err(Error::Full) }
    }

    /// Does a step of spilling the frozen table, and after the last commits.
    pub(super) fn spill_step(&mut self, store: &Store) -> Result<()> {
        let (table, last_lsn) = {
            let state = store.state.lock();
            let (Some(table), Some(frozen)) = (&state.version.frozen, &state.frozen) else { return Ok(()) };
            (table.clone(), frozen.end.lsn)
        };
        if self.spill.is_none() {
            table.sort(|| self.pace.pause());
            // So that whatever a reader finds in a level is durable.
            store.wait_durable(last_lsn)?;
        }
        let (size, mut edits) = (table.0.read().size(), Pairs::default());
        let bytes = self.step_bytes(store, (size.bytes / BLOCK_BYTES) as u64, 1);
        let after = self.spill.get_or_insert_default().last_key.as_deref();
        table.copy_out(after.map_or(Bound::Unbounded, Bound::Excluded), bytes, &mut edits);
        if edits.is_empty() {
            assert_eq!(
                self.spill.as_ref().map(|spill| spill.entries),
                Some(size.entries),
                "a spill has missed entries"
            );
            return self.finish_spill(store);
        }
        Self::require_room(store)?;
        let mut revision = self.begin_revision();
        let applied = match self.rewrite(store, &mut revision, self.put_into(1), (&edits, edits.len())) {
            Ok(applied) => applied,
            Err(error) => return self.unblock(store, 1, edits.key(0), error),
        };
        self.adopt(store, revision)?;
        self.is_mid_spill = true;
        let spill = self.spill.get_or_insert_default();
        spill.last_key = Some(edits.key(applied - 1).to_vec());
        spill.entries += applied;
        spill.weight += edits.iter().take(applied).map(|(key, value)| tree::weight(key, value)).sum::<usize>();
        let mut state = store.state.lock();
        state.spill_error = None;
        if let Some(frozen) = &mut state.frozen {
            frozen.spilled_permille = (spill.entries * 1000 / size.entries) as u32;
        }
        Ok(())
    }

    fn finish_spill(&mut self, store: &Store) -> Result<()> {
        let spill = self.spill.take().unwrap_or_default();
        let mut guard = store.state.lock();
        let state = &mut *guard;
        let frozen = state.frozen.take().expect("it was being spilled");
        assert!(frozen.end.lsn <= state.tail.mark, "batches that are not durable were spilled");
        state.space.fold(1 - state.active.parity);
        state.tail.trim_window(frozen.end.position, &mut state.space);
        state.totals.spills += u64::from(spill.entries > 0);
        state.spill_error = None;
        let old = store.revise(state, |version| (version.frozen, version.spills) = (None, version.spills + 1));
        drop(guard);
        drop(old);
        store.room.wake_all();
        if !frozen.is_untypical {
            let pages = (spill.weight / BLOCK_BYTES) as u64;
            self.spill_pages = Some(self.spill_pages.map_or(pages, |typical| typical.midpoint(pages)));
        }
        (self.base, self.is_mid_spill, self.is_dirty) = (frozen.end, false, true);
        self.allow_level_victims();
        self.commit(store)
    }

    /// Does a step of the compaction that is under way out of `level`.
    pub(super) fn compaction_step(&mut self, store: &Store, level: usize) -> Result<()> {
        assert!(level < LEVELS, "there is no level below {level}");
        Self::require_room(store)?;
        let from = self.compactions[level - 1].as_ref().expect("a compaction is under way").next_key.clone();
        let (edits, rest) = match self.read_for_compaction(store, level) {
            Ok(found) => found,
            Err(error) => return self.unblock(store, level, &from, error),
        };
        let mut applied = 0;
        if !edits.is_empty() {
            let mut revision = self.begin_revision();
            applied = match self.rewrite(store, &mut revision, self.put_into(level + 1), (&edits, edits.len())) {
                Ok(applied) => applied,
                Err(error) => return self.unblock(store, level + 1, &from, error),
            };
            if let Err(error) = self.rewrite(store, &mut revision, (level, Edit::Remove), (&edits, applied)) {
                return self.unblock(store, level, &from, error);
            }
            self.adopt(store, revision)?;
        }
        let compaction = self.compactions[level - 1].take().expect("a compaction is under way");
        if let Some(next_key) = if applied < edits.len() { Some(edits.key(applied).to_vec()) } else { rest } {
            self.compactions[level - 1] = Some(Compaction { next_key, ..compaction });
            return Ok(());
        }
        self.compacted[level - 1][usize::from(compaction.shadowing_only)] = compaction.first_root;
        store.state.lock().totals.compactions += 1;
        self.allow_level_victims();
        self.commit(store)
    }

    /// The next entries to move, and the key after them.
    fn read_for_compaction(&mut self, store: &Store, level: usize) -> Result<(Pairs, Option<Vec<u8>>)> {
        let (root, mapping) = (*self.root(level), &*store.mapping);
        let mut bytes_left = self.step_bytes(store, root.pages, level + 1);
        let compaction = self.compactions[level - 1].as_ref().expect("a compaction is under way");
        let mut walker = Walker::new(&root, Direction::Forward, COMPACTION_READ_AHEAD_PAGES);
        walker.start(mapping, &root, Some(&compaction.next_key))?;
        let mut edits = Pairs::default();
        // Entries that are spread out cost a leaf each to remove.
        let (mut leaves, mut last_leaf) = (0, None);
        for scanned in 0.. {
            let Some(leaf) = walker.leaf() else { break };
            let (key, value, step_pages) = (walker.key(), walker.value(), Self::step_pages(store));
            if bytes_left == 0 || leaves > step_pages || scanned > step_pages * SCAN_ENTRIES_PER_PAGE {
                return Ok((edits, Some(key.to_vec())));
            }
            let is_over_gap = self.gaps.iter().any(|gap| gap.level == level && gap.covers(key));
            if !is_over_gap && (!compaction.shadowing_only || value::shadows(value)) {
                bytes_left = bytes_left.saturating_sub(tree::weight(key, value));
                leaves += u64::from(last_leaf.replace(leaf) != Some(leaf));
                edits.push(key, value);
            }
            if scanned % 256 == 255 {
                self.pace.pause();
            }
            walker.advance(mapping)?;
        }
        Ok((edits, None))
    }
}
