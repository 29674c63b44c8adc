//! Deletes what deleted values and flushed databases own, as the notes on the volume ask.
//!
//! Nothing can name those records any more, so it takes no key lock, and no writer that waits for space can hold it up.
//! A note is deleted in the batch that deletes the last of its records. What damage hides is left to a repair.

use super::{RETRY, rest};
use crate::layout::Garbage;
use crate::limits::{STEP_BYTES, STEP_RECORDS};
use crate::locks::{LockId, Mode};
use crate::prelude::*;
use crate::server::Shared;
use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU64};
use core::time::Duration;
use pavo_api::runtime;
use pavo_api::sync::{SpinLock, WaitQueue};
use pavo_store::{Growth, Txn};

const PASS_GAP: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Sweeper {
    /// No note that the sweeper has yet to see is below this.
    earliest: AtomicU64,
    is_working: AtomicBool,
    /// Notes to pass over, because their drafts may still be published.
    pub drafts: SpinLock<BTreeSet<u64>>,
    pub work: WaitQueue,
}

impl Sweeper {
    pub fn expect(&self, sequence: u64) {
        if self.earliest.fetch_min(sequence, SeqCst) == u64::MAX {
            self.work.wake_all();
        }
    }

    pub fn is_idle(&self) -> bool {
        self.earliest.load(SeqCst) == u64::MAX && !self.is_working.load(SeqCst)
    }
}

/// The note being worked on, and the last record of it that was deleted.
struct Position {
    sequence: u64,
    after: Vec<u8>,
}

pub fn run(server: &Arc<Shared>) {
    let sweeper = &server.sweeper;
    let mut has_failed = false;
    loop {
        sweeper.work.wait(|| (!sweeper.is_idle() || server.is_stopping()).then_some(()));
        sweeper.is_working.store(true, SeqCst);
        let from = sweeper.earliest.swap(u64::MAX, SeqCst);
        let result = pass(server, from);
        if let Err(error) = &result {
            if !core::mem::replace(&mut has_failed, true) && !server.is_stopping() {
                pavo_api::log!("deleted values could not be swept, which will be tried again: {}", error.message());
            }
            sweeper.expect(from);
        }
        sweeper.is_working.store(false, SeqCst);
        if !rest(server, if result.is_ok() { PASS_GAP } else { RETRY }) {
            return;
        }
    }
}

/// A note whose records cannot be read does not hold up the others.
fn pass(server: &Shared, from: u64) -> Result {
    let rollbacks = server.rollbacks.load(SeqCst);
    let mut position = Position { sequence: from, after: Vec::new() };
    let mut outcome = Ok(());
    loop {
        runtime().yield_now();
        let _upkeep = server.locks.hold(LockId::UPKEEP, Mode::Shared);
        if server.is_stopping() || server.rollbacks.load(SeqCst) != rollbacks {
            return outcome;
        }
        let mut txn = server.store.begin();
        txn.set_growth(Growth::Frees);
        let has_more = step(server, &mut txn, &mut position, &mut outcome)?;
        txn.commit()?;
        if !has_more {
            return outcome;
        }
    }
}

fn step(server: &Shared, txn: &mut Txn, position: &mut Position, outcome: &mut Result) -> Result<bool> {
    let mut budget = STEP_RECORDS;
    let mut notes = txn.cursor(&Garbage::note_key(position.sequence), Some(Garbage::NOTES_END), Direction::Forward);
    let mut has_worked = false;
    while txn.next_past_damage(&mut notes, &mut |_| {})?.is_some() {
        let sequence = Garbage::sequence_of(notes.key())?;
        if sequence != position.sequence {
            *position = Position { sequence, after: Vec::new() };
        }
        if server.sweeper.drafts.lock().contains(&sequence) {
            continue;
        }
        // Its draft may have been published since the cursor saw it.
        let Some(note) = txn.get(notes.key())? else { continue };
        let swept = Garbage::decode(note.head()).and_then(|garbage| sweep(server, txn, garbage, position, &mut budget));
        match swept {
            Ok(false) => return Ok(true),
            Ok(true) => _ = txn.delete(notes.key())?,
            Err(error) => *outcome = Err(error),
        }
        has_worked = true;
    }
    // Sweeping a keyspace leaves notes, which this cursor may have passed over.
    position.sequence += u64::from(has_worked);
    position.after.clear();
    Ok(has_worked)
}

/// Says whether it deleted all of `garbage` within the budget.
fn sweep(
    server: &Shared,
    txn: &mut Txn,
    garbage: Garbage,
    position: &mut Position,
    budget: &mut usize,
) -> Result<bool> {
    let prefixes = match garbage {
        Garbage::Value(id) => vec![element_key(id, &[])],
        Garbage::Keyspace(space) => vec![space.prefix().into(), space.deadlines_prefix().into()],
    };
    let most_bytes = STEP_BYTES.min(server.store.batch_max_bytes() / 4);
    for (index, prefix) in prefixes.iter().enumerate() {
        let holds_keys = index == 0 && matches!(garbage, Garbage::Keyspace(_));
        let end = prefix_end(prefix);
        let mut cursor = txn.cursor(prefix.max(&position.after).min(&end), Some(&end), Direction::Forward);
        loop {
            if *budget == 0 || txn.bytes() >= most_bytes {
                return Ok(false);
            }
            *budget -= 1;
            let Some(record) = txn.next_past_damage(&mut cursor, &mut |_| {})? else { break };
            let savepoint = txn.savepoint();
            let id = if holds_keys { Head::decode(record.head())?.id } else { None };
            txn.delete(cursor.key())?;
            if let Some(id) = id {
                let note = Garbage::note_key(server.store.unique_id());
                txn.put(&note, &Garbage::Value(id).encode(), &[]).inspect_err(|_| txn.restore(savepoint))?;
            }
            position.after.clear();
            position.after.extend_from_slice(cursor.key());
        }
    }
    Ok(true)
}
