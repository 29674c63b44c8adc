//! Makes the levels durable, and frees what they no longer need.

use super::{Engine, level_of};
use crate::address::Lsn;
use crate::admission::Tier;
use crate::blob::Blob;
use crate::class::LEVELS;
use crate::error::{Error, Result};
use crate::log;
use crate::manifest::{Catalog, Manifest};
use crate::memtable::Memtable;
use crate::space::Usage;
use crate::store::Store;
use crate::superblock::Superblock;
use alloc::sync::Arc;
use core::sync::atomic::Ordering;
use pavo_api::sync::ReadMostly;

impl Engine {
    pub(super) fn write_blob(&mut self, store: &Store, bytes: &[u8]) -> Result<Blob> {
        Blob::write(&store.mapping, bytes, |copy| {
            let stream = if self.meta_streams[1].can_keep_apart(store) { copy } else { 0 };
            self.meta_streams[stream].take(store, Usage::Meta, Tier::Commit, 1)
        })
    }

    pub(super) fn commit(&mut self, store: &Store) -> Result<()> {
        let catalog = store.state.lock().catalog.clone();
        self.commit_with(store, catalog, |_| {})
    }

    /// Commits with a new catalog, which takes effect, along with `then`, only once it is durable.
    pub(super) fn commit_with(
        &mut self,
        store: &Store,
        catalog: Arc<Catalog>,
        then: impl FnOnce(&mut crate::space::Space),
    ) -> Result<()> {
        let l0_bytes = store.state.lock().reserve.l0_bytes;
        // A run that is being filled by a compaction has a level that it has yet to reach.
        let highest = level_of(self.roots.sum(|root| root.pages), l0_bytes);
        for level in (1..=LEVELS).filter(|&level| self.compactions.is_empty() || level > highest) {
            if self.roots.iter().all(|root| level_of(root.pages, l0_bytes) != level)
                && (level > 1 || self.roots.is_empty())
            {
                self.streams[level].close(store);
            }
        }
        store.state.lock().ended.clone().map_or(Ok(()), Err)?;
        let table = self.write_table(store)?;
        let manifest = {
            let state = store.state.lock();
            state.ended.clone().map_or(Ok(()), Err)?;
            assert!(!self.is_mid_spill || state.frozen.is_some(), "the levels hold part of a table that is gone");
            Manifest {
                base: self.base.clone(),
                durable: state.tail.mark,
                next_id: store.next_id.load(Ordering::Relaxed),
                is_mid_spill: self.is_mid_spill,
                roots: self.roots.clone(),
                gaps: self.gaps.clone(),
                table,
                catalog: catalog.clone(),
            }
        };
        let manifest = self.write_blob(store, &manifest.encode())?;
        let superblock = Superblock { generation: self.superblock.generation + 1, manifest, ..self.superblock.clone() };
        store.mapping.sync().map_err(Error::ReadOnly)?;
        superblock.publish(&store.mapping, 0).map_err(Error::ReadOnly)?;
        (self.superblock, self.is_dirty, self.pages_freed_since_commit) = (superblock, false, 0);
        self.has_unwritten = false;

        let mut state = store.state.lock();
        let blobs = catalog.snapshots.iter().map(|snapshot| &snapshot.table).chain([&self.superblock.manifest]);
        let meta = state.space.meta_segments(blobs);
        state.space.set_meta(meta);
        state.catalog = catalog;
        then(&mut state.space);
        state.space.retire_dead();
        store.forget_views(&state);
        state.totals.commits += 1;
        // While writes are held back, the only frozen table there can be is the recovered one.
        state.is_accepting |= state.frozen.is_none();
        store.kick(&mut state);
        drop(state);
        store.room.wake_all();
        Ok(())
    }

    /// Deallocates and frees the retired segments that no reader can reach, and gets the next ones ready.
    pub(super) fn free_retired(&mut self, store: &Store) {
        let segments = store.state.lock().space.take_unreachable();
        for run in segments.chunk_by(|a, b| a.0 + 1 == b.0) {
            let pages = run.len() as u64 * u64::from(store.geometry.segment_pages());
            // If the device refuses, the old bytes stay. Stamps and salts see to it that they are never used.
            let _ = store.mapping.discard(store.geometry.page(run[0], 0), pages);
            let mut state = store.state.lock();
            run.iter().for_each(|&segment| state.space.release(segment));
            state.totals.freed_segments += run.len() as u64;
            (state.full_from, state.starved) = (None, None);
            drop(state);
            store.room.wake_all();
        }
        if let Err(error) = self.tend_table(store, store.options.table_pages_kept) {
            store.state.lock().totals.last_error = Some(error);
        }
    }

    /// After a failed write, takes the batches that did not become durable out of L0. Their writers were told that
    /// they failed, and readers of their keys would otherwise get errors until a restart.
    pub(super) fn wind_back(&mut self, store: &Store) -> Result<()> {
        let durable = store.durable_lsn();
        if store.last_lsn() == durable {
            return Ok(());
        }
        let replayed = log::replay(&store.mapping, store.geometry, &self.base, durable, store.seed)?;
        if replayed.end.lsn < durable {
            return Err(Error::Damaged { page: replayed.stopped_at(store.geometry), what: "the log ends too soon" });
        }
        let table = Arc::new(Memtable(ReadMostly::new(replayed.table)));
        let mut state = store.state.lock();
        (state.counters, state.counters_lsn, state.frozen) = (replayed.end.counters, Lsn(0), None);
        let _old = store.revise(&mut state, |version| (version.active, version.frozen) = (table, None));
        drop(state);
        Ok(())
    }
}
