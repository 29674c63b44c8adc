//! One step's changes to the runs, which readers see all at once.

use super::stream::LevelPages;
use super::{Engine, level_of};
use crate::address::Link;
use crate::admission::Tier;
use crate::error::{Error, Result};
use crate::limits::GAPS_MAX;
use crate::pairs::Pairs;
use crate::space::Part;
use crate::store::Store;
use crate::tree::{Depth, Edit, Ledger, Rewrite, Roots};
use crate::value::Charge;
use alloc::collections::BTreeSet;
use pavo_api::PageNo;
use pavo_api::block::BLOCK_BYTES;

/// New roots, and what they cost, before anyone can see them.
pub(super) struct Revision {
    pub roots: Roots,
    /// As in [`Rewrite`].
    pub mended: BTreeSet<Link>,
    pub is_repair: bool,
    /// About how many pages it may write.
    pub budget_pages: u64,
    /// The size that the run which gets entries will come to, if that is known.
    pub final_pages: u64,
    ledger: Ledger,
}

impl Revision {
    /// How much to move into a run at once, out of `source_pages`, so that the step writes about its budget.
    pub fn step_bytes(&self, source_pages: u64, target_pages: u64) -> usize {
        let budget = self.budget_pages * BLOCK_BYTES as u64;
        (budget * (source_pages + 1) / (source_pages + 1 + target_pages)).max(budget / 32) as usize
    }

    pub fn written_pages(&self) -> u64 {
        self.ledger.written.iter().map(|&(_, count)| u64::from(count)).sum()
    }
}

impl Engine {
    /// Each step writes the ways to where it begins and ends again, so steps are longer where memory and space allow.
    pub(super) fn begin_revision(&self, store: &Store) -> Revision {
        let (state, least) = (store.state.lock(), u64::from(store.geometry.segment_pages() / 2));
        let most = if state.has_room_to_spare() { 4 * least } else { least };
        Revision {
            roots: self.roots.clone(),
            mended: BTreeSet::new(),
            is_repair: false,
            budget_pages: (state.reserve.l0_bytes as u64 / 4 / BLOCK_BYTES as u64).clamp(least, most),
            final_pages: 0,
            ledger: Ledger::default(),
        }
    }

    /// Applies the first `count` edits to a run of the revision, and says how many fitted in the step.
    pub(super) fn rewrite(
        &mut self,
        store: &Store,
        revision: &mut Revision,
        (depth, edit): (Depth, Edit),
        (edits, count): (&Pairs, usize),
    ) -> Result<usize> {
        let root = revision.roots.at(depth);
        let tier = if edit == Edit::Touch { Tier::LevelCollector } else { Tier::Spill };
        let final_pages = root.pages.max(if edit == Edit::Put { revision.final_pages } else { 0 });
        let level = level_of(final_pages, store.state.lock().reserve.l0_bytes);
        let job = Rewrite {
            mapping: &store.mapping,
            pages: &mut LevelPages { store, streams: &mut self.streams, pace: &mut self.pace, level, tier },
            ledger: &mut revision.ledger,
            level,
            is_deepest: revision.roots.last().is_none_or(|last| last.depth <= depth),
            edit,
            edits,
            budget_pages: if edit == Edit::Put { revision.budget_pages } else { u64::MAX },
            mended: &revision.mended,
            gaps: &self.gaps,
            gaps_max: if revision.is_repair { usize::MAX } else { GAPS_MAX },
            family_bytes: store.options.family_bytes,
        };
        self.has_unwritten = true;
        self.level_victims_left += if edit == Edit::Put { 2 } else { 0 };
        let (root, applied) = job.apply(root, count)?;
        revision.roots.set(root);
        Ok(applied)
    }

    pub(super) fn adopt(&mut self, store: &Store, revision: Revision) -> Result<()> {
        let (written_pages, Revision { roots, ledger, .. }) = (revision.written_pages(), revision);
        let charge = |&(page, count): &(PageNo, u32)| Charge {
            segment: store.geometry.segment_of(page),
            bytes: count.saturating_mul(BLOCK_BYTES as u32),
        };
        self.load_pages_for(store, &mut ledger.freed.iter().map(|extent| charge(extent).segment))?;
        let mut state = store.state.lock();
        // A step may free what it has written.
        ledger.written.iter().for_each(|extent| state.space.add_live(Part::Levels, charge(extent)));
        if let Err(error) = state.space.take_dead(Part::Levels, ledger.freed.iter().map(charge)) {
            state.space.take_dead(Part::Levels, ledger.written.iter().map(charge))?;
            return Err(error);
        }
        (self.roots, self.is_dirty) = (roots.clone(), true);
        state.totals.level_written_pages += written_pages;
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
    pub(super) fn require_room(store: &Store) -> Result<()> {
        let state = store.state.lock();
        if state.space.free() > state.reserve.floor(Tier::Spill) { Ok(()) } else { Err(Error::Full) }
    }
}
