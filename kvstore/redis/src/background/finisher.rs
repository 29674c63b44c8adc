//! Finishes the removals that were too large for their commands' batches.
//!
//! ```text
//! key               head               body
//! 'u' | id: u64     keyspace: u32 LE   the name of the key
//! ```
//!
//! - Whichever batch gives a key an unfinished collection also writes this note. The last step deletes it.
//! - Steps run under the key's lock. A command does them once its batch has committed, before it lets go of its locks.
//!   Those that a power cut or an error has left over are done by a fiber, which has their locks before any client can.
//! - No snapshot has an unfinished collection, since its readers could not finish it.

use super::{RETRY, rest};
use crate::call::unlocked;
use crate::client::Client;
use crate::collections;
use crate::effects::Effect;
use crate::layout::{Keyspace, UNFINISHED_REMOVALS};
use crate::locks::{LockId, Mode, Plan};
use crate::prelude::*;
use crate::server::Shared;
use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use pavo_api::sync::{SpinLock, WaitQueue};
use pavo_api::{log, memory, turn};

const NOTE_TAG: u8 = b'u';
const BEHIND: Error = Error::text(
    "ERR a large removal has yet to be finished, so no snapshot can be taken; if the volume is full, make room first",
);

#[derive(Default)]
pub struct Finisher {
    state: SpinLock<State>,
    changes: WaitQueue,
}

#[derive(Default)]
struct State {
    /// How many [`Unfinished`] there are.
    under_way: usize,
    /// While a snapshot is being taken, no batch leaves its first removal unfinished.
    snapshots: usize,
    /// Ids and keys for the fiber.
    left_over: BTreeSet<(u64, Vec<u8>)>,
    /// Whether the fiber has ever had their locks.
    has_begun: bool,
}

/// A key whose removal somebody who holds its lock is to finish.
pub struct Unfinished {
    server: Arc<Shared>,
    id: u64,
    key: Vec<u8>,
}

fn note_key(id: u64) -> Vec<u8> {
    [&[NOTE_TAG][..], &id.to_be_bytes()].concat()
}

impl Call<'_> {
    /// For a batch that gives `key` the unfinished collection `id`.
    #[cold]
    pub(crate) fn note_unfinished(&mut self, key: &[u8], id: u64) -> Result {
        memory::unmetered(|| self.server.store.use_feature(UNFINISHED_REMOVALS))?;
        self.txn.put(&note_key(id), &self.keyspace().0.to_le_bytes(), key)?;
        // A snapshot waits for this batch's first, so the others must not wait for the snapshot.
        let is_first = !self.client.effects.iter().rev().any(|effect| matches!(effect, Effect::Unfinished(_)));
        let finisher = &self.server.finisher;
        finisher.changes.wait(|| {
            let mut state = finisher.state.lock();
            (state.snapshots == 0 || !is_first).then(|| state.under_way += 1)
        });
        let unfinished = Unfinished { server: self.server.clone(), id, key: key.into() };
        self.client.effects.push(Effect::Unfinished(Box::new(unfinished)));
        Ok(())
    }

    /// Where the unfinished collection `id` was last put.
    pub(crate) fn key_of_unfinished(&mut self, id: u64) -> Result<Option<(Keyspace, Vec<u8>)>> {
        let Some(note) = self.txn.get(&note_key(id))? else { return Ok(None) };
        let keyspace = note.head().try_into().map_err(|_| Error::damaged("the note of a removal"))?;
        Ok(Some((Keyspace(u32::from_le_bytes(keyspace)), self.body(&note)?)))
    }
}

impl Unfinished {
    /// The command has succeeded whatever happens here.
    #[cold]
    pub fn finish(self) {
        if let Err(error) = finish(&self.server, self.id, &self.key) {
            if !self.server.is_stopping() {
                log!("a large removal could not be finished, which will be tried again: {}", error.message());
            }
            let left_over = (self.id, self.key.clone());
            self.server.finisher.state.lock().left_over.insert(left_over);
        }
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        self.server.finisher.state.lock().under_way -= 1;
        self.server.finisher.changes.wake_all();
    }
}

fn finish(server: &Arc<Shared>, id: u64, key: &[u8]) -> Result {
    let mut client = Client::internal(server);
    let mut out = Reply::new(client.peer.clone());
    let mut has_more = true;
    while has_more {
        if server.is_stopping() {
            return Err(pavo_store::Error::Closed.into());
        }
        let env = &mut Env { server, client: &mut client, out: &mut out };
        unlocked(env, Mode::Alone, |c| step(c, id, key).map(|more| has_more = more))?;
        turn::prefer_to_end();
    }
    Ok(())
}

/// Says whether another step is needed.
fn step(c: &mut Call, id: u64, key: &[u8]) -> Result<bool> {
    // If the key has been renamed, whoever did that finishes it.
    let Some((keyspace, _)) = c.key_of_unfinished(id)?.filter(|(_, name)| name == key) else { return Ok(false) };
    // The key may also have been flushed, deleted, replaced or finished.
    if let Some(db) = (0..limits::DATABASES).find(|&db| c.server.keyspace(db) == keyspace) {
        c.client.db = db;
        if collections::continue_removal(c, key, id)? {
            return Ok(true);
        }
    }
    c.txn.delete(&note_key(id))?;
    Ok(false)
}

/// Takes a snapshot, once the removals that are under way have been finished.
pub fn create_snapshot(server: &Shared, name: &[u8]) -> Result {
    when_finished(server, || Ok(server.store.create_snapshot(name)?))
}

/// Runs `take`, which takes a snapshot, while no removal is unfinished.
pub fn when_finished<T>(server: &Shared, take: impl FnOnce() -> Result<T>) -> Result<T> {
    let (finisher, _is_whole) = (&server.finisher, server.locks.hold(LockId::SNAPSHOTS, Mode::Shared));
    finisher.state.lock().snapshots += 1;
    let is_behind = finisher.changes.wait(|| {
        let state = finisher.state.lock();
        (state.under_way == 0).then(|| !state.left_over.is_empty())
    });
    let result = if is_behind { Err(BEHIND) } else { take() };
    finisher.state.lock().snapshots -= 1;
    finisher.changes.wake_all();
    result
}

/// Finds what the last boot left over, and starts the fiber. When this returns, that has the keys' locks.
pub fn start(server: &Arc<Shared>) -> core::result::Result<(), pavo_api::runtime::OutOfMemory> {
    let finisher = &server.finisher;
    if let Err(error) = find_left_over(server) {
        log!("unfinished removals could not be listed, and are left to those who open them: {}", error.message());
    }
    let shared = server.clone();
    pavo_api::runtime().spawn("redis-finisher", Box::new(move || run(&shared)))?;
    finisher.changes.wait(|| {
        let state = finisher.state.lock();
        (state.left_over.is_empty() || state.has_begun).then_some(())
    });
    Ok(())
}

fn find_left_over(server: &Shared) -> Result {
    let mut txn = server.store.begin();
    let mut notes = txn.cursor(&[NOTE_TAG], Some(&[NOTE_TAG + 1]), Direction::Forward);
    while let Some(note) = txn.next_past_damage(&mut notes, &mut |_| {})? {
        let (id, mut key) =
            (notes.key()[1..].try_into().map_err(|_| Error::damaged("the note of a removal"))?, Vec::new());
        txn.read(&note, 0..note.body_len(), &mut key)?;
        server.finisher.state.lock().left_over.insert((u64::from_be_bytes(id), key));
    }
    Ok(())
}

fn run(server: &Arc<Shared>) {
    let finisher = &server.finisher;
    loop {
        let keys: Vec<_> = finisher.state.lock().left_over.iter().cloned().collect();
        if !keys.is_empty() {
            let mut plan = Plan::new(Mode::Shared, Mode::Alone);
            keys.iter().for_each(|(_, key)| plan.add(key));
            let _locks = server.locks.enter(&mut plan, true);
            let mut state = finisher.state.lock();
            (state.under_way, state.has_begun) = (state.under_way + 1, true);
            drop(state);
            finisher.changes.wake_all();
            for left_over in &keys {
                if finish(server, left_over.0, &left_over.1).is_ok() {
                    finisher.state.lock().left_over.remove(left_over);
                }
            }
            finisher.state.lock().under_way -= 1;
            finisher.changes.wake_all();
        }
        if !rest(server, RETRY) {
            return;
        }
    }
}
