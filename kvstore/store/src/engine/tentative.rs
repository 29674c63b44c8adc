//! A change of any number of batches and notes that a restart finds whole or not at all. An import is one.
//!
//! - It starts with a snapshot whose name is empty, as no other's can be. Dropping that is the commit that keeps it.
//! - Until then every manifest has the change's notes as they were before it.
//! - Whoever opens a volume that has such a snapshot rolls back to it: in memory alone, if the volume takes no writes.

use crate::error::{Error, OpenError, Result};
use crate::manifest::{Catalog, Manifest};
use crate::store::Store;
use crate::superblock::Copies;
use alloc::sync::Arc;
use alloc::vec::Vec;
use pavo_api::{Mapping, log};

const BEFORE: &[u8] = b"";

/// Whether a volume that is not open has a change that opening it will undo. It writes nothing.
pub fn has_tentative_change(mapping: &Mapping) -> Result<bool, OpenError> {
    Ok(Manifest::read(mapping, &Copies::read(mapping).newest()?)?.catalog.snapshot(BEFORE).is_ok())
}

impl Store {
    /// Every batch from here on is part of the change, and so are the notes with these names. Until it is kept, no batch
    /// is safe from a restart, though it is durable. So the caller lets nobody else write or take a snapshot.
    pub fn begin_tentative(&self, notes: &[&str]) -> Result<()> {
        self.with_engine(|engine| {
            engine.create_snapshot(self, BEFORE, false)?;
            let mut catalog = Catalog::clone(&self.catalog());
            catalog.notes_before = notes.iter().map(|&name| (name.into(), catalog.notes.get(name).cloned())).collect();
            self.state.lock().catalog = Arc::new(catalog);
            Ok(())
        })
    }

    pub fn keep_tentative(&self) -> Result<()> {
        self.wait_durable(self.last_lsn())?;
        self.with_engine(|engine| {
            engine.drop_snapshot(self, Catalog { notes_before: Vec::new(), ..Catalog::clone(&self.catalog()) }, BEFORE)
        })
    }

    /// No transaction may be open. If it fails, the next start does it.
    pub fn undo_tentative(&self) -> Result<()> {
        self.with_engine(|engine| {
            engine.roll_back(self, BEFORE)?;
            let old = self.catalog();
            let notes = old.lasting_notes().into_iter().map(|(name, value)| (name.clone(), value.clone())).collect();
            engine.drop_snapshot(self, Catalog { notes, notes_before: Vec::new(), ..Catalog::clone(&old) }, BEFORE)
        })
    }

    /// The last step of recovery.
    pub(crate) fn undo_interrupted(&self) -> Result<()> {
        let Ok(before) = self.catalog().snapshot(BEFORE).cloned() else { return Ok(()) };
        log!(
            "an import, or another change that must be whole, was interrupted; the volume has the data from before it"
        );
        match self.undo_tentative() {
            Err(Error::ReadOnly(_)) => self.with_engine(|engine| {
                engine.load_table(self)?;
                engine.return_to(self, &before, &before.read_table(&self.mapping)?);
                let mut catalog = Catalog::clone(&self.catalog());
                catalog.snapshots.retain(|snapshot| snapshot.slot != before.slot);
                self.state.lock().catalog = Arc::new(catalog);
                Ok(())
            }),
            result => result,
        }
    }
}
