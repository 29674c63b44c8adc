//! Moves the frozen table into a run. It sweeps the keys once, in order, a step at a time.

use super::Engine;
use crate::error::Result;
use crate::limits::RUNS_MAX;
use crate::memtable::{EntryId, Memtable};
use crate::pairs::Pairs;
use crate::store::Store;
use crate::tree::{Depth, Edit, Root, search};
use alloc::vec::Vec;
use pavo_api::block::BLOCK_BYTES;

/// Keys are in clusters if nearly all of so many would share a leaf with the key that comes so many entries later.
const SAMPLES: usize = 32;
const SAMPLES_APART: usize = 64;

pub(super) struct Spill {
    pub depth: Depth,
    /// The size of that run before the spill.
    target_pages: u64,
    /// The table's entries, and how many of them have been moved.
    sorted: Vec<EntryId>,
    entries: usize,
}

fn is_clustered(store: &Store, table: &Memtable, sorted: &[EntryId], root: &Root) -> bool {
    let (samples, leaf) =
        (table.sample(sorted, SAMPLES, SAMPLES_APART), |key| search::leaf_for(&store.mapping, root, key).ok());
    let near = samples.iter().filter(|&(key, later)| leaf(key).is_some_and(|first| Some(first) == leaf(later)));
    near.count() >= SAMPLES - SAMPLES / 16
}

impl Engine {
    /// The top run, if few of its leaves would be written again for nothing. Otherwise a new one.
    fn spill_depth(&self, store: &Store, table: &Memtable, sorted: &[EntryId]) -> Depth {
        let depths = self.roots.iter().map(|root| root.depth).chain(self.gaps.iter().map(|gap| gap.depth));
        let (highest, size) = (depths.min().unwrap_or(Depth::BOTTOM), table.0.read().size());
        let Some(top) = self.roots.first().filter(|top| top.depth == highest) else { return highest.above() };
        let [pages, l0_pages] = [size.bytes, store.state.lock().reserve.l0_bytes].map(|it| (it / BLOCK_BYTES) as u64);
        let is_cheap = || {
            top.pages.min(size.entries as u64) <= (pages / 2).max(l0_pages / 8).max(1)
                || top.pages <= 2 * pages && 2 * size.shadowing >= size.entries
                || is_clustered(store, table, sorted, top)
        };
        if self.roots.len() == RUNS_MAX || !self.is_busy(top) && is_cheap() { highest } else { highest.above() }
    }

    fn prepare_filter(&mut self, store: &Store, table: &Memtable) {
        let (old, l0_bytes) = {
            let state = store.state.lock();
            (state.version.recent.clone(), state.reserve.l0_bytes)
        };
        let keys = table.0.read().size().entries;
        let recent = old.for_spill(keys, &self.roots, l0_bytes, &mut || self.pace.pause());
        table.list(&mut || self.pace.pause(), |slice| recent.add(slice.iter().map(|&(hash, _)| hash)));
        let _old = store.revise(&mut store.state.lock(), |version| version.recent = recent);
    }

    /// Does a step of spilling the frozen table, and after the last commits.
    pub(super) fn spill_step(&mut self, store: &Store) -> Result<()> {
        let (table, last_lsn) = {
            let state = store.state.lock();
            let (Some(table), Some(frozen)) = (&state.version.frozen, &state.frozen) else { return Ok(()) };
            (table.clone(), frozen.end.lsn)
        };
        if self.spill.is_none() {
            let sorted = table.sorted(&mut || self.pace.pause());
            // So that whatever a reader finds in a run is durable.
            store.wait_durable(last_lsn)?;
            let depth = self.spill_depth(store, &table, &sorted);
            self.prepare_filter(store, &table);
            self.spill = Some(Spill { depth, target_pages: self.roots.at(depth).pages, sorted, entries: 0 });
        }
        let (mut revision, mut edits, size) = (self.begin_revision(store), Pairs::default(), table.0.read().size());
        let Spill { depth, target_pages, ref sorted, entries } = *self.spill.as_ref().expect("it has begun");
        let bytes = revision.step_bytes((size.bytes / BLOCK_BYTES) as u64, target_pages);
        table.copy_out(&sorted[entries..], bytes, &mut edits);
        if edits.is_empty() {
            assert_eq!(entries, size.entries, "a spill has missed entries");
            return self.finish_spill(store, entries);
        }
        Self::require_room(store)?;
        let applied = match self.rewrite(store, &mut revision, (depth, Edit::Put), (&edits, edits.len())) {
            Ok(applied) => applied,
            Err(error) => return self.unblock(store, depth, edits.key(0), error),
        };
        let written_pages = revision.written_pages();
        self.adopt(store, revision)?;
        self.compactions.iter_mut().for_each(|compaction| compaction.fall_behind(written_pages));
        self.is_mid_spill = true;
        self.spill.as_mut().expect("it has begun").entries += applied;
        let mut state = store.state.lock();
        state.spill_error = None;
        if let Some(frozen) = &mut state.frozen {
            frozen.spilled_permille = ((entries + applied) * 1000 / size.entries) as u32;
        }
        Ok(())
    }

    fn finish_spill(&mut self, store: &Store, entries: usize) -> Result<()> {
        self.spill = None;
        let mut guard = store.state.lock();
        let state = &mut *guard;
        let frozen = state.frozen.take().expect("it was being spilled");
        assert!(frozen.end.lsn <= state.tail.mark, "batches that are not durable were spilled");
        state.space.table.fold(1 - state.active.parity);
        state.tail.trim_window(frozen.end.position, &mut state.space);
        state.totals.spills += u64::from(entries > 0);
        state.spill_error = None;
        let old = store.revise(state, |version| (version.frozen, version.spills) = (None, version.spills + 1));
        drop(guard);
        drop(old);
        store.room.wake_all();
        (self.base, self.is_mid_spill, self.is_dirty) = (frozen.end, false, true);
        self.allow_level_victims();
        self.commit(store)
    }
}
