//! Keeps track of the removals that were too large for their batches.
//!
//! ```text
//! key               head               body
//! 'u' | id: u64     keyspace: u32 LE   the name of the key
//! ```
//!
//! - Whichever batch gives a key an unfinished collection also writes this note. The last step deletes it.
//! - Whoever has committed that batch does the steps before anybody else can touch the key. Those that a power cut or an
//!   error keeps it from are *left over*, and are done in the background.
//! - No snapshot has an unfinished collection, since its readers could not finish it.

use super::{Dataset, Db, Effect};
use crate::codec::{Keyspace, UNFINISHED_REMOVALS, element_id};
use crate::error::{Error, Result};
use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;
use pavo_api::memory;
use pavo_api::sync::{SpinLock, WaitQueue};
use pavo_store::Direction;

const NOTE_TAG: u8 = b'u';
const BEHIND: Error = Error::text(
    "ERR a large removal has yet to be finished, so no snapshot can be taken; if the volume is full, make room first",
);

const BAD_NOTE: Error = Error::damaged("the note of a removal");

#[derive(Default)]
pub struct Removals {
    state: SpinLock<State>,
    changes: WaitQueue,
}

#[derive(Default)]
struct State {
    /// How many [`Unfinished`] there are.
    under_way: usize,
    /// While a snapshot is being taken, no batch leaves its first removal unfinished.
    snapshots: usize,
    /// Ids and keys.
    left_over: BTreeSet<(u64, Vec<u8>)>,
}

/// A key whose removal somebody who has the key to itself is to finish.
pub struct Unfinished {
    pub(crate) dataset: Arc<Dataset>,
    pub(crate) id: u64,
    pub(crate) key: Vec<u8>,
}

impl Unfinished {
    pub(crate) fn set_left_over(&self, is_left_over: bool) {
        let (removal, mut state) = ((self.id, self.key.clone()), self.dataset.removals.state.lock());
        if is_left_over {
            state.left_over.insert(removal);
        } else {
            state.left_over.remove(&removal);
        }
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        self.dataset.removals.state.lock().under_way -= 1;
        self.dataset.removals.changes.wake_all();
    }
}

fn note_key(id: u64) -> Vec<u8> {
    [&[NOTE_TAG][..], &id.to_be_bytes()].concat()
}

impl Db<'_> {
    /// For a batch that gives `key` the unfinished collection `id`.
    #[cold]
    pub(crate) fn note_unfinished(&mut self, key: &[u8], id: u64) -> Result {
        memory::unmetered(|| self.store().use_feature(UNFINISHED_REMOVALS))?;
        self.txn.put(&note_key(id), &self.keyspace().0.to_le_bytes(), key)?;
        // A snapshot waits for this batch's first, so the others must not wait for the snapshot.
        let (is_first, removals) = (!self.has_unfinished(), &self.dataset.removals);
        removals.changes.wait(|| {
            let mut state = removals.state.lock();
            (state.snapshots == 0 || !is_first).then(|| state.under_way += 1)
        });
        let unfinished = Unfinished { dataset: self.dataset.clone(), id, key: key.into() };
        self.scratch.effects.push(Effect::Unfinished(Box::new(unfinished)));
        Ok(())
    }

    /// Where the unfinished collection `id` was last put.
    pub(crate) fn key_of_unfinished(&mut self, id: u64) -> Result<Option<(Keyspace, Vec<u8>)>> {
        let Some(note) = self.txn.get(&note_key(id))? else { return Ok(None) };
        let keyspace = note.head().try_into().map_err(|_| BAD_NOTE)?;
        Ok(Some((Keyspace(u32::from_le_bytes(keyspace)), self.body(&note)?)))
    }

    pub(crate) fn forget_unfinished(&mut self, id: u64) -> Result {
        Ok(self.txn.delete(&note_key(id)).map(drop)?)
    }
}

impl Dataset {
    /// Runs `take`, which takes a snapshot, once the removals that are under way have been finished.
    pub fn when_finished<T>(&self, take: impl FnOnce() -> Result<T>) -> Result<T> {
        let removals = &self.removals;
        removals.state.lock().snapshots += 1;
        let is_behind = removals.changes.wait(|| {
            let state = removals.state.lock();
            (state.under_way == 0).then(|| !state.left_over.is_empty())
        });
        let result = if is_behind { Err(BEHIND) } else { take() };
        removals.state.lock().snapshots -= 1;
        removals.changes.wake_all();
        result
    }

    /// Lists what the last boot has left over.
    pub(crate) fn find_left_over(&self) -> Result {
        let mut txn = self.store.begin();
        let mut notes = txn.cursor(&[NOTE_TAG], Some(&[NOTE_TAG + 1]), Direction::Forward);
        while let Some(note) = txn.next_past_damage(&mut notes, &mut |_| {})? {
            let (id, mut key) = (element_id(notes.key()).ok_or(BAD_NOTE)?, Vec::new());
            txn.read(&note, 0..note.body_len(), &mut key)?;
            self.removals.state.lock().left_over.insert((id, key));
        }
        Ok(())
    }

    /// The ids and the keys.
    pub fn left_over(&self) -> Vec<(u64, Vec<u8>)> {
        self.removals.state.lock().left_over.iter().cloned().collect()
    }

    /// For one that is left over, once the caller has its key to itself.
    pub fn take_up(self: &Arc<Self>, (id, key): (u64, Vec<u8>)) -> Unfinished {
        self.removals.state.lock().under_way += 1;
        Unfinished { dataset: self.clone(), id, key }
    }
}
