//! The sweeper deletes what deleted values and flushed databases own, as the notes on the volume ask.
//!
//! Nothing can name those records any more, so the sweeper needs no key lock, and no writer that waits for space can hold it up.
//! A note is deleted in the batch that deletes the last of its records. What damage hides is left to a repair.

use super::Dataset;
use crate::codec::{Garbage, Head, element_key, prefix_end};
use crate::error::Result;
use crate::limits::{STEP_BYTES, STEP_RECORDS};
use alloc::collections::BTreeSet;
use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU64};
use pavo_api::runtime;
use pavo_api::sync::{SpinLock, WaitQueue};
use pavo_store::{Direction, Growth, Txn};

#[derive(Default)]
pub struct Sweeper {
    /// No note that the sweeper has yet to see is below this.
    earliest: AtomicU64,
    is_working: AtomicBool,
    /// Notes to pass over, because their staged values may still be published.
    pub(crate) staged: SpinLock<BTreeSet<u64>>,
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

impl Dataset {
    /// Sweeps all that has been asked for so far. Each batch runs under what `exclude_rollbacks` gives.
    pub fn sweep<G>(&self, exclude_rollbacks: impl Fn() -> G) -> Result {
        self.sweeper.is_working.store(true, SeqCst);
        let from = self.sweeper.earliest.swap(u64::MAX, SeqCst);
        let result = pass(self, from, exclude_rollbacks).inspect_err(|_| self.sweeper.expect(from));
        self.sweeper.is_working.store(false, SeqCst);
        result
    }
}

/// A note whose records cannot be read does not hold up the others.
fn pass<G>(dataset: &Dataset, from: u64, exclude_rollbacks: impl Fn() -> G) -> Result {
    let rollbacks = dataset.rollbacks();
    let mut position = Position { sequence: from, after: Vec::new() };
    let mut outcome = Ok(());
    loop {
        runtime().yield_now();
        let _guard = exclude_rollbacks();
        if dataset.is_stopping() || dataset.rollbacks() != rollbacks {
            return outcome;
        }
        let mut txn = dataset.store.begin();
        txn.set_growth(Growth::Frees);
        let has_more = step(dataset, &mut txn, &mut position, &mut outcome)?;
        txn.commit()?;
        if !has_more {
            return outcome;
        }
    }
}

fn step(dataset: &Dataset, txn: &mut Txn, position: &mut Position, outcome: &mut Result) -> Result<bool> {
    let mut budget = STEP_RECORDS;
    let mut notes = txn.cursor(&Garbage::note_key(position.sequence), Some(Garbage::NOTES_END), Direction::Forward);
    let mut has_worked = false;
    while txn.next_past_damage(&mut notes, &mut |_| {})?.is_some() {
        let sequence = Garbage::sequence_of(notes.key())?;
        if sequence != position.sequence {
            *position = Position { sequence, after: Vec::new() };
        }
        if dataset.sweeper.staged.lock().contains(&sequence) {
            continue;
        }
        // Its staged value may have been published since the cursor saw it.
        let Some(note) = txn.get(notes.key())? else { continue };
        let swept =
            Garbage::decode(note.head()).and_then(|garbage| sweep(dataset, txn, garbage, position, &mut budget));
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
    dataset: &Dataset,
    txn: &mut Txn,
    garbage: Garbage,
    position: &mut Position,
    budget: &mut usize,
) -> Result<bool> {
    let prefixes = match garbage {
        Garbage::Value(id) => vec![element_key(id, &[])],
        Garbage::Keyspace(space) => {
            [space.prefix(), space.deadlines_prefix(), space.needs_prefix()].map(Vec::from).into()
        }
    };
    let most_bytes = STEP_BYTES.min(dataset.store.batch_max_bytes() / 4);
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
                let note = Garbage::note_key(dataset.store.unique_id());
                txn.put(&note, &Garbage::Value(id).encode(), &[]).inspect_err(|_| txn.restore(savepoint))?;
            }
            position.after.clear();
            position.after.extend_from_slice(cursor.key());
        }
    }
    Ok(true)
}
