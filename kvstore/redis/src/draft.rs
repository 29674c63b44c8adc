//! Values too large for one batch, built under an id that no key names yet.
//!
//! A draft's first batch leaves a note that asks for its id to be swept, and the batch that publishes it deletes the
//! note. The sweeper passes over the note while a [`DraftId`] lives. So after an error or a power cut, it is swept.

use crate::effects::Effect;
use crate::layout::Garbage;
use crate::locks::{LockId, Mode};
use crate::prelude::*;
use crate::server::Shared;
use crate::table::Row;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Acquire;
use core::time::Duration;
use pavo_api::runtime;
use pavo_store::{Held, Txn};

const ROLLED_BACK: Error = Error::text("ERR the volume was rolled back while the value arrived");

const SWEEP_WAIT_MAX_MS: u64 = 2000;

pub struct DraftId {
    server: Arc<Shared>,
    pub id: u64,
    rollbacks: u64,
    has_note: bool,
}

impl DraftId {
    pub fn new(server: &Arc<Shared>) -> Self {
        let id = server.store.unique_id();
        server.sweeper.drafts.lock().insert(id);
        Self { server: server.clone(), id, rollbacks: server.rollbacks.load(Acquire), has_note: false }
    }

    pub fn check(&self) -> Result {
        if self.rollbacks == self.server.rollbacks.load(Acquire) { Ok(()) } else { Err(ROLLED_BACK) }
    }

    fn begin<'a>(&mut self, server: &'a Shared) -> Result<Txn<'a>> {
        self.check()?;
        let mut txn = server.store.begin();
        if !core::mem::replace(&mut self.has_note, true) {
            txn.put(&Garbage::note_key(self.id), &Garbage::Value(self.id).encode(), &[])?;
        }
        Ok(txn)
    }
}

impl Drop for DraftId {
    fn drop(&mut self) {
        self.server.sweeper.drafts.lock().remove(&self.id);
        self.server.sweeper.expect(self.id);
    }
}

/// A value that a command builds while it holds its locks. After an error it is good only for dropping.
pub struct Draft<'a> {
    server: &'a Shared,
    // Dropped before the id, so that nothing is written once the sweeper may start.
    txn: Option<Txn<'a>>,
    id: DraftId,
    /// What it has tried to commit.
    bytes: u64,
    /// Whether its command can start over, which is better than to wait for space.
    is_repeatable: bool,
    is_repair: bool,
}

impl<'a> Draft<'a> {
    pub fn id(&self) -> u64 {
        self.id.id
    }

    /// The current batch. A cursor on it does not outlive [`Self::step`].
    pub fn txn(&mut self) -> Result<&mut Txn<'a>> {
        let txn = match self.txn.take() {
            Some(txn) => txn,
            None => self.id.begin(self.server)?,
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
        if self.is_repeatable {
            txn.never_wait_for_space();
        }
        self.bytes += txn.bytes() as u64;
        match txn.commit() {
            Err(pavo_store::Error::Full) => Err(Error::NoRoomForDraft(self.bytes)),
            result => Ok(result.map(drop)?),
        }
    }
}

impl<'a> Call<'a> {
    pub fn draft(&self) -> Result<Draft<'a>> {
        if self.client.snapshot.is_some() {
            return Err(pavo_store::Error::SnapshotIsReadOnly.into());
        }
        let is_repeatable = !self.client.is_internal && self.client.uploads.is_empty();
        let (id, is_repair) = (DraftId::new(self.server), self.client.is_repairing);
        Ok(Draft { server: self.server, txn: None, id, bytes: 0, is_repeatable, is_repair })
    }

    /// Returns the draft's id, which the caller must give to a key in this batch.
    pub fn publish(&mut self, mut draft: Draft) -> Result<u64> {
        draft.txn.take().map(|txn| draft.commit(txn)).transpose()?;
        self.adopt(draft.id)
    }

    /// Runs a command as [`Self::nested`] does. If its draft has no room, it starts over with twice as much, or for the
    /// last time with all that there is.
    pub(crate) fn with_room(&mut self, row: &Row, args: Args) -> Result {
        let (mut may_repeat, mut wanted) = (true, 0);
        loop {
            match self.nested(|call| row.run(call, args)) {
                Err(Error::NoRoomForDraft(bytes)) if may_repeat => {
                    let deadline = runtime().now() + Duration::from_millis(SWEEP_WAIT_MAX_MS);
                    while !self.server.sweeper.is_idle() && runtime().now() < deadline {
                        runtime().sleep(Duration::from_millis(1));
                    }
                    wanted = 2 * bytes.max(wanted);
                    may_repeat = self.txn.make_room(wanted).is_ok();
                }
                result => return result,
            }
        }
    }

    pub fn adopt(&mut self, draft: DraftId) -> Result<u64> {
        let id = draft.id;
        draft.check()?;
        self.txn.delete(&Garbage::note_key(id))?;
        self.client.effects.push(Effect::Published(draft));
        Ok(id)
    }

    /// The id and length of the string that argument `index` was, if it went to the volume as it arrived.
    pub fn take_upload(&mut self, index: usize) -> Result<Option<(u64, usize)>> {
        let Some(upload) = self.client.uploads.iter_mut().find(|upload| upload.index == index) else {
            return Ok(None);
        };
        // A command that starts over for lack of room has lost the string.
        let (draft, len) = (core::mem::replace(&mut upload.draft, Err(pavo_store::Error::Full.into())), upload.len);
        Ok(Some((self.adopt(draft?)?, len)))
    }
}

/// A string that goes to the volume as it arrives, before its command has any lock.
pub struct Upload {
    index: usize,
    len: usize,
    /// After an error the rest is thrown away, and the command gets the error.
    draft: Result<DraftId>,
}

impl Upload {
    pub fn new(server: &Arc<Shared>, index: usize, permission: Result) -> Self {
        Self { index, len: 0, draft: permission.map(|()| DraftId::new(server)) }
    }

    /// The chunks from byte `start` on. They stay readable whatever becomes of the string.
    pub fn hold_from(&self, server: &Shared, start: usize) -> Result<Vec<Held>> {
        let draft = self.draft.as_ref().map_err(Error::clone)?;
        let _upkeep = server.locks.hold(LockId::UPKEEP, Mode::Shared);
        let mut txn = server.store.begin();
        let hold = |index| {
            let record = txn.get(&blob::chunk_key(draft.id, index))?.ok_or(ROLLED_BACK)?;
            Ok(txn.hold(&record))
        };
        (start / limits::CHUNK_BYTES..self.len.div_ceil(limits::CHUNK_BYTES)).map(hold).collect()
    }

    /// The same string, as the argument at `index`.
    pub fn at(mut self, index: usize) -> Self {
        self.index = index;
        self
    }

    /// Takes whole chunks, or the end of the string.
    pub fn write(&mut self, server: &Shared, bytes: &[u8]) {
        let first = self.len / limits::CHUNK_BYTES;
        self.len += bytes.len();
        let Ok(draft) = &mut self.draft else { return };
        let _upkeep = server.locks.hold(LockId::UPKEEP, Mode::Shared);
        let written = (first..).zip(bytes.chunks(limits::CHUNK_BYTES)).try_for_each(|(index, chunk)| {
            let mut txn = draft.begin(server)?;
            txn.put(&blob::chunk_key(draft.id, index), &[], chunk)?;
            txn.commit().map(drop).map_err(Error::from)
        });
        if let Err(error) = written {
            self.draft = Err(error);
        }
    }
}
