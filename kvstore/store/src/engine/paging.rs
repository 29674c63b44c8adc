//! Reads and writes the pages of the segment table, outside the lock.

use super::Engine;
use crate::address::SegmentId;
use crate::blob::Blob;
use crate::error::Result;
use crate::space::{SegmentTable, StoredTable};
use crate::store::Store;

impl Engine {
    /// Says whether the page was away.
    pub(super) fn load_page(&mut self, store: &Store, page: usize) -> Result<bool> {
        let Some(blob) = store.state.lock().space.table.blob_if_away(page) else { return Ok(false) };
        let entries = SegmentTable::read(&store.mapping, &blob)?;
        store.state.lock().space.table.install(page, &entries);
        self.pace.pause();
        Ok(true)
    }

    /// They stay at hand until [`Self::tend_table`].
    pub(super) fn load_pages_for(&mut self, store: &Store, ids: &mut dyn Iterator<Item = SegmentId>) -> Result<()> {
        let mut last = None;
        for id in ids.filter(|&id| last.replace(id) != Some(id)) {
            let page = store.state.lock().space.table.page_of(id);
            self.load_page(store, page)?;
        }
        Ok(())
    }

    /// Likewise.
    pub(super) fn load_table(&mut self, store: &Store) -> Result<()> {
        let pages = store.state.lock().space.table.len();
        (0..pages).try_for_each(|page| self.load_page(store, page).map(drop))
    }

    /// Drops pages that are not needed, and loads those that the next segments will come from.
    pub(super) fn tend_table(&mut self, store: &Store, kept: usize) -> Result<()> {
        loop {
            let mut state = store.state.lock();
            let free = state.reserve.segments_at_hand();
            let Some(page) = state.space.table.tend(kept, free) else { return Ok(()) };
            drop(state);
            self.load_page(store, page)?;
            store.room.wake_all();
        }
    }

    /// Writes what has changed. It takes effect with the manifest that has the result.
    pub(super) fn write_table(&mut self, store: &Store) -> Result<StoredTable> {
        let refreshed = store.state.lock().space.table.next_to_refresh();
        if let Some(page) = refreshed {
            // If it cannot be read now, it loses nothing by staying where it is.
            let _ = self.load_page(store, page);
            store.state.lock().space.table.rewrite(page);
        }
        let next = |from| store.state.lock().space.table.next_to_write(from);
        let mut from = 0;
        while let Some(page) = next(from) {
            let was_away = self.load_page(store, page)?;
            let entries = store.state.lock().space.table.entries_of(page);
            let blob = if entries.0.is_empty() { Blob::default() } else { self.write_blob(store, &entries.encode())? };
            let table = &mut store.state.lock().space.table;
            table.set_written(page, &entries, blob);
            if was_away {
                table.evict(page);
            }
            from = page + 1;
        }
        loop {
            let stored = store.state.lock().space.table.stored();
            let (number, bytes) = match stored {
                Ok(stored) => return Ok(stored),
                Err(directory) => directory,
            };
            let blob = self.write_blob(store, &bytes)?;
            store.state.lock().space.table.set_directory(number, blob);
        }
    }
}
