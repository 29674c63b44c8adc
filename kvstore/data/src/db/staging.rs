//! Staging: values too large for one batch are built under an id that no key names yet.
//!
//! A staged value's first batch leaves a note that asks for its id to be swept, and the batch that publishes it deletes the
//! note. The sweeper passes over the note while a [`StagedId`] lives. So after an error or a power cut, it is swept.

use super::{Dataset, Db, Effect, Role};
use crate::codec::{Garbage, element_key};
use crate::error::{Error, Result};
use crate::limits;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;
use pavo_api::runtime;
use pavo_store::{Held, Txn};

const ROLLED_BACK: Error = Error::text("ERR the volume was rolled back while the value arrived");

const SWEEP_WAIT_MAX_MS: u64 = 2000;

/// The key of one chunk of a large string.
pub fn chunk_key(id: u64, index: usize) -> Vec<u8> {
    element_key(id, &[&(index as u32).to_be_bytes()])
}

pub struct StagedId {
    dataset: Arc<Dataset>,
    pub id: u64,
    rollbacks: u64,
    has_note: bool,
}

impl StagedId {
    pub fn new(dataset: &Arc<Dataset>) -> Self {
        let id = dataset.store.unique_id();
        dataset.sweeper.staged.lock().insert(id);
        Self { dataset: dataset.clone(), id, rollbacks: dataset.rollbacks(), has_note: false }
    }

    pub fn check(&self) -> Result {
        if self.rollbacks == self.dataset.rollbacks() { Ok(()) } else { Err(ROLLED_BACK) }
    }

    fn begin<'a>(&mut self, dataset: &'a Dataset) -> Result<Txn<'a>> {
        self.check()?;
        let mut txn = dataset.store.begin();
        if !core::mem::replace(&mut self.has_note, true) {
            txn.put(&Garbage::note_key(self.id), &Garbage::Value(self.id).encode(), &[])?;
        }
        Ok(txn)
    }
}

impl Drop for StagedId {
    fn drop(&mut self) {
        self.dataset.sweeper.staged.lock().remove(&self.id);
        self.dataset.sweeper.expect(self.id);
    }
}

/// A value that is built beside a batch, which then publishes it. After an error it is good only for dropping.
pub struct Staged<'a> {
    dataset: &'a Dataset,
    // Dropped before the id, so that nothing is written once the sweeper may start.
    txn: Option<Txn<'a>>,
    id: StagedId,
    /// What it has tried to commit.
    bytes: u64,
    may_start_over: bool,
    is_repair: bool,
}

impl<'a> Staged<'a> {
    pub fn id(&self) -> u64 {
        self.id.id
    }

    /// The current batch. A cursor on it does not outlive [`Self::step`].
    pub fn txn(&mut self) -> Result<&mut Txn<'a>> {
        let txn = match self.txn.take() {
            Some(txn) => txn,
            None => self.id.begin(self.dataset)?,
        };
        let txn = self.txn.insert(txn);
        if self.is_repair {
            txn.overlook_gaps();
        }
        Ok(txn)
    }

    pub fn put(&mut self, key: &[u8], head: &[u8], body: &[u8]) -> Result {
        self.txn()?.put(key, head, body)?;
        self.step()
    }

    /// Commits the current batch if it has grown large.
    pub fn step(&mut self) -> Result {
        if let Some(txn) = self.txn.take_if(|txn| txn.bytes() >= limits::STEP_BYTES) {
            self.commit(txn)?;
            runtime().yield_now();
        }
        Ok(())
    }

    fn commit(&mut self, mut txn: Txn) -> Result {
        if self.may_start_over {
            txn.never_wait_for_space();
        }
        self.bytes += txn.bytes() as u64;
        match txn.commit() {
            Err(pavo_store::Error::Full) => Err(Error::NoRoomToStage(self.bytes)),
            result => Ok(result.map(drop)?),
        }
    }
}

impl<'a> Db<'a> {
    pub fn stage(&self) -> Result<Staged<'a>> {
        if self.is_in_snapshot {
            return Err(pavo_store::Error::SnapshotIsReadOnly.into());
        }
        let (dataset, may_start_over, is_repair) = (self.dataset, self.may_start_over, self.role == Role::Repair);
        Ok(Staged { dataset, txn: None, id: StagedId::new(dataset), bytes: 0, may_start_over, is_repair })
    }

    /// Returns the staged value's id, which the caller must give to a key in this batch.
    pub fn publish(&mut self, mut staged: Staged) -> Result<u64> {
        staged.txn.take().map(|txn| staged.commit(txn)).transpose()?;
        self.adopt(staged.id)
    }

    /// For work that is to start over after [`Error::NoRoomToStage`]. Says whether so many bytes have been found.
    pub fn make_room(&mut self, bytes: u64) -> bool {
        let deadline = runtime().now() + Duration::from_millis(SWEEP_WAIT_MAX_MS);
        while !self.dataset.sweeper.is_idle() && runtime().now() < deadline {
            runtime().sleep(Duration::from_millis(1));
        }
        self.txn.make_room(bytes).is_ok()
    }

    pub fn adopt(&mut self, staged: StagedId) -> Result<u64> {
        let id = staged.id;
        staged.check()?;
        self.txn.delete(&Garbage::note_key(id))?;
        self.scratch.effects.push(Effect::Published(staged));
        Ok(id)
    }

    /// Gives the id and the length of the string, which the caller must give to a key in this batch.
    pub(crate) fn adopt_upload(&mut self, upload: &mut Upload) -> Result<(u64, usize)> {
        // Work that starts over for lack of room has lost the string.
        let staged = core::mem::replace(&mut upload.staged, Err(pavo_store::Error::Full.into()))?;
        Ok((self.adopt(staged)?, upload.len))
    }
}

/// A string that goes to the volume as it arrives. No rollback may run during one of its methods.
pub struct Upload {
    pub len: usize,
    /// After an error the rest is thrown away, and whoever would adopt it gets the error.
    staged: Result<StagedId>,
}

impl Upload {
    pub fn new(dataset: &Arc<Dataset>, permission: Result) -> Self {
        Self { len: 0, staged: permission.map(|()| StagedId::new(dataset)) }
    }

    /// The chunks from byte `start` on. They stay readable whatever becomes of the string.
    pub fn hold_from(&self, dataset: &Dataset, start: usize) -> Result<Vec<Held>> {
        let staged = self.staged.as_ref().map_err(Error::clone)?;
        let mut txn = dataset.store.begin();
        let hold = |index| {
            let record = txn.get(&chunk_key(staged.id, index))?.ok_or(ROLLED_BACK)?;
            Ok(txn.hold(&record))
        };
        (start / limits::CHUNK_BYTES..self.len.div_ceil(limits::CHUNK_BYTES)).map(hold).collect()
    }

    /// Takes whole chunks, or the end of the string.
    pub fn write(&mut self, dataset: &Dataset, bytes: &[u8]) {
        let first = self.len / limits::CHUNK_BYTES;
        self.len += bytes.len();
        let Ok(staged) = &mut self.staged else { return };
        let written = (first..).zip(bytes.chunks(limits::CHUNK_BYTES)).try_for_each(|(index, chunk)| {
            let mut txn = staged.begin(dataset)?;
            txn.put(&chunk_key(staged.id, index), &[], chunk)?;
            txn.commit().map(drop).map_err(Error::from)
        });
        if let Err(error) = written {
            self.staged = Err(error);
        }
    }
}
