//! What callers ask of the levels: checkpoints, features, notes and snapshots. Each is durable when it returns.
//!
//! - A snapshot has whole batches, so it is never taken during a spill.
//! - Each has a slot of its own, and a slot that is free pins no segment.

use super::Engine;
use crate::address::Lsn;
use crate::admission::Tier;
use crate::error::{Error, Result};
use crate::limits::{NAME_MAX_BYTES, NOTE_MAX_BYTES, SNAPSHOTS_MAX};
use crate::log::Point;
use crate::manifest::{Catalog, Snapshot};
use crate::recent::Recent;
use crate::space::SegmentTable;
use crate::store::{State, Store};
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use pavo_api::block::BLOCK_BYTES;
use pavo_api::runtime;

fn check_name(name: &[u8]) -> Result<()> {
    if (1..=NAME_MAX_BYTES).contains(&name.len()) { Ok(()) } else { Err(Error::BadName) }
}

impl Engine {
    /// Puts every batch so far into the levels, and commits.
    pub(super) fn checkpoint(&mut self, store: &Store) -> Result<()> {
        let spills = {
            let state = store.state.lock();
            state.version.spills + u64::from(state.frozen.is_some()) + u64::from(state.active.batches > 0)
        };
        let is_done = |state: &State| state.version.spills >= spills && state.is_accepting;
        while !is_done(&store.state.lock()) {
            let mut state = store.state.lock();
            state.ended.clone().map_or(Ok(()), Err)?;
            if state.frozen.is_none() {
                store.freeze(&mut state);
            }
            let is_tight = state.is_tight();
            drop(state);
            if is_tight && self.is_dirty {
                self.commit(store)?;
            }
            self.free_retired(store);
            self.spill_step(store)?;
        }
        Ok(())
    }

    /// Metadata that is to last must not use up the space that commits need.
    fn require_room_for(store: &Store, bytes: usize) -> Result<()> {
        let state = store.state.lock();
        let needed = (4 * (bytes + BLOCK_BYTES)) as u64 / store.geometry.segment_bytes();
        if state.space.free() > state.reserve.floor(Tier::Spill) + needed { Ok(()) } else { Err(Error::Full) }
    }

    pub(super) fn create_snapshot(&mut self, store: &Store, name: &[u8], is_temporary: bool) -> Result<()> {
        let mut catalog = Catalog::clone(&store.catalog());
        if catalog.snapshot(name).is_ok() {
            return Err(Error::SnapshotExists);
        }
        let is_free = |slot: &u8| catalog.snapshots.iter().all(|snapshot| snapshot.slot != *slot);
        let slot = (0..SNAPSHOTS_MAX as u8).find(is_free).ok_or(Error::TooManySnapshots)?;
        self.checkpoint(store)?;
        assert!(!self.is_mid_spill, "a snapshot would have part of a batch");
        self.load_table(store)?;
        let table = store.state.lock().space.whole_table();
        let bytes = table.encode();
        Self::require_room_for(store, bytes.len())?;
        catalog.snapshots.push(Arc::new(Snapshot {
            name: name.to_vec(),
            slot,
            created_unix_micros: runtime().unix_micros(),
            point: self.base.clone(),
            roots: self.roots.clone(),
            gaps: self.gaps.clone(),
            known_problems: 0,
            table: self.write_blob(store, &bytes)?,
            is_temporary,
            readers: Arc::default(),
        }));
        self.commit_with(store, Arc::new(catalog), |space| {
            debug_assert!(!space.has_pins(slot), "the free slot {slot} pins segments");
            space.pin(slot, &table);
        })
    }

    /// Commits `catalog` without the snapshot.
    pub(super) fn drop_snapshot(&mut self, store: &Store, mut catalog: Catalog, name: &[u8]) -> Result<()> {
        let (slot, readers) = catalog.snapshot(name).map(|snapshot| (snapshot.slot, snapshot.readers.clone()))?;
        catalog.snapshots.retain(|snapshot| snapshot.slot != slot);
        self.commit_with(store, Arc::new(catalog), |space| space.unpin(slot, readers))?;
        self.allow_level_victims();
        self.free_retired(store);
        store.state.lock().full_from = None;
        Ok(())
    }

    pub(super) fn roll_back(&mut self, store: &Store, name: &[u8]) -> Result<()> {
        let snapshot = store.catalog().snapshot(name)?.clone();
        let table = snapshot.read_table(&store.mapping)?;
        self.load_table(store)?;
        let last = {
            let mut state = store.state.lock();
            state.ended.clone().map_or(Ok(()), Err)?;
            if state.space.free() < state.reserve.floor(Tier::LevelCollector) - 2 {
                return Err(Error::Full);
            }
            state.is_accepting = false;
            state.last_lsn
        };
        // The log goes on after the batches that are given up, so it must have no hole before that point.
        store.wait_durable(last)?;
        self.return_to(store, &snapshot, &table);
        self.commit(store)
    }

    /// The part of a rollback that is in memory. `table` is the snapshot's, and the whole of the current one is at hand.
    pub(super) fn return_to(&mut self, store: &Store, snapshot: &Snapshot, table: &SegmentTable) {
        let mut guard = store.state.lock();
        let state = &mut *guard;
        self.base = Point { counters: snapshot.point.counters.clone(), ..state.point() };
        (self.roots, self.is_mid_spill, self.is_dirty) = (snapshot.roots.clone(), false, true);
        (self.spill, self.compactions) = Default::default();
        (self.gaps, self.losses) = (snapshot.gaps.clone(), self.losses + 1);
        self.scrub.start_over();
        (state.counters, state.counters_lsn) = (self.base.counters.clone(), Lsn(0));
        (state.frozen, state.spill_error, state.full_from) = (None, None, None);
        state.restart_active();
        state.space.restore(table);
        state.tail.trim_window(self.base.position, &mut state.space);
        let old = store.revise(state, |version| {
            (version.active, version.frozen, version.roots) = (Arc::default(), None, snapshot.roots.clone());
            (version.gaps, version.spills) = (snapshot.gaps.clone(), version.spills + 1);
            version.recent = Recent::default();
        });
        drop(guard);
        drop(old);
        self.note_gaps(store);
        self.allow_level_victims();
    }
}

impl Store {
    pub(super) fn catalog(&self) -> Arc<Catalog> {
        self.state.lock().catalog.clone()
    }

    pub(super) fn with_engine<T>(&self, work: impl FnOnce(&mut Engine) -> Result<T>) -> Result<T> {
        let mut engine = self.engine.lock();
        let result = work(&mut engine);
        if let Err(error @ Error::ReadOnly(_)) = &result {
            self.end(error.clone());
        }
        result
    }

    /// Spills L0 and commits, so that a restart has nothing to replay.
    pub fn checkpoint(&self) -> Result<()> {
        self.with_engine(|engine| engine.checkpoint(self))
    }

    /// Makes every batch durable and stops the store's fibers. Reads still work afterwards.
    pub fn close(&self) -> Result<()> {
        self.with_engine(|engine| {
            // If L0 cannot be spilled, the log has it all.
            if let Err(error @ Error::ReadOnly(_)) = engine.checkpoint(self) {
                return Err(error);
            }
            engine.free_retired(self);
            self.state.lock().is_accepting = false;
            self.wait_durable(self.last_lsn())?;
            self.end(Error::Closed);
            Ok(())
        })
    }

    /// Call before writing what only a caller that knows this feature can read. The volume names it from then on.
    pub fn use_feature(&self, name: &'static str) -> Result<()> {
        let is_used = || self.state.lock().features.iter().any(|used| used == name);
        if is_used() {
            return Ok(());
        }
        self.with_engine(|engine| {
            if !is_used() {
                engine.superblock.features.push(name.into());
                engine.commit(self).inspect_err(|_| _ = engine.superblock.features.pop())?;
                self.state.lock().features.push(name.into());
            }
            Ok(())
        })
    }

    /// Stores or removes a small value that is outside the keys, and so outside snapshots and rollbacks.
    pub fn set_note(&self, name: &str, value: Option<&[u8]>) -> Result<()> {
        self.set_notes(&[(name, value)])
    }

    /// As [`Self::set_note`], for several in one commit.
    pub fn set_notes(&self, changes: &[(&str, Option<&[u8]>)]) -> Result<()> {
        changes.iter().try_for_each(|(name, _)| check_name(name.as_bytes()))?;
        self.with_engine(|engine| {
            let (mut catalog, mut grows) = (Catalog::clone(&self.catalog()), false);
            for &(name, value) in changes {
                let old = match value {
                    Some(value) => catalog.notes.insert(name.into(), value.to_vec()),
                    None => catalog.notes.remove(name),
                };
                grows |= value.map(<[u8]>::len) > old.map(|old| old.len());
            }
            let bytes: usize = catalog.notes.iter().map(|(name, value)| name.len() + value.len()).sum();
            if bytes > NOTE_MAX_BYTES {
                return Err(Error::ValueTooLong(bytes));
            }
            if grows {
                Engine::require_room_for(self, bytes)?;
            }
            engine.commit_with(self, Arc::new(catalog), |_| {})
        })
    }

    /// Keeps the data as it is at some moment during this call. Nothing is copied.
    pub fn create_snapshot(&self, name: &[u8]) -> Result<()> {
        check_name(name)?;
        self.with_engine(|engine| engine.create_snapshot(self, name, false))
    }

    /// Takes a snapshot that no restart finds, and that only [`Self::drop_temporary_snapshot`] drops. Gives its name,
    /// which is `prefix` and a number.
    pub fn create_temporary_snapshot(&self, prefix: &str) -> Result<Vec<u8>> {
        loop {
            let name = format!("{prefix}{}", self.unique_id()).into_bytes();
            check_name(&name)?;
            match self.with_engine(|engine| engine.create_snapshot(self, &name, true)) {
                Err(Error::SnapshotExists) => {}
                result => return result.map(|()| name),
            }
        }
    }

    pub fn drop_snapshot(&self, name: &[u8]) -> Result<()> {
        self.drop_if(name, false)
    }

    pub fn drop_temporary_snapshot(&self, name: &[u8]) -> Result<()> {
        self.drop_if(name, true)
    }

    fn drop_if(&self, name: &[u8], is_temporary: bool) -> Result<()> {
        check_name(name).map_err(|_| Error::NoSuchSnapshot)?;
        self.with_engine(|engine| {
            let catalog = Catalog::clone(&self.catalog());
            match catalog.snapshot(name)?.is_temporary {
                found if found == is_temporary => engine.drop_snapshot(self, catalog, name),
                true => Err(Error::SnapshotIsTemporary),
                false => Err(Error::NoSuchSnapshot),
            }
        })
    }

    /// Makes the keys and counters what they were in the snapshot, which stays, as do all others. No transaction may
    /// be open.
    pub fn rollback(&self, name: &[u8]) -> Result<()> {
        check_name(name).map_err(|_| Error::NoSuchSnapshot)?;
        self.with_engine(|engine| engine.roll_back(self, name))
    }
}
