//! Keeps a primary's transaction all or nothing when it is too large for one batch.
//!
//! - A snapshot comes first. The first batch [marks the data as not whole](super::identity::mark_not_whole) and names
//!   that snapshot. The last puts the identity back in the mark's place.
//! - Whoever finds the mark, after an error or a power cut, rolls back to the snapshot.
//!
//! ```text
//! "ru"    body: the name of that snapshot, from before it is taken until it has been dropped
//! ```

use super::Dataset;
use super::identity::not_whole_mark;
use crate::error::Result;
use alloc::format;
use alloc::vec::Vec;
use pavo_api::log;
use pavo_store::Growth;

const SNAPSHOT_KEY: &[u8] = b"ru";

pub fn take_snapshot(dataset: &Dataset) -> Result<Vec<u8>> {
    drop_snapshot(dataset)?;
    loop {
        let name = format!("pavo-undo-{}", dataset.store.unique_id()).into_bytes();
        if dataset.store.snapshots().iter().all(|snapshot| snapshot.name != name) {
            let mut txn = dataset.store.begin();
            txn.set_growth(Growth::Frees);
            txn.put(SNAPSHOT_KEY, &[], &name)?;
            txn.commit()?;
            return dataset.when_finished(|| Ok(dataset.store.create_snapshot(&name)?)).map(|()| name);
        }
    }
}

pub fn drop_snapshot(dataset: &Dataset) -> Result {
    let Some(record) = dataset.store.begin().get_unless_lost(SNAPSHOT_KEY)? else { return Ok(()) };
    // The snapshot must outlast the mark.
    dataset.store.wait_durable(dataset.store.last_lsn())?;
    match dataset.store.drop_snapshot(record.inline_body().unwrap_or_default()) {
        Ok(()) | Err(pavo_store::Error::NoSuchSnapshot) => {}
        Err(error) => return Err(error.into()),
    }
    let mut txn = dataset.store.begin();
    txn.delete(SNAPSHOT_KEY)?;
    Ok(txn.commit().map(drop)?)
}

/// Tidies up after a power cut.
pub(crate) fn recover(dataset: &Dataset) {
    undo(dataset);
    // It fails only if the store takes no writes, and then the space is of no use.
    let _ = drop_snapshot(dataset);
}

/// Takes back a transaction that has been applied in part, if there is one. If that fails, the data stays marked as not whole.
pub fn undo(dataset: &Dataset) {
    let mark = not_whole_mark(&mut dataset.store.begin());
    let Some(snapshot) = mark.ok().flatten().filter(|name| !name.is_empty()) else { return };
    match dataset.store.rollback(&snapshot) {
        Ok(()) => log!("a large transaction of the primary was not applied to its end, and has been undone"),
        Err(error) => log!("a part of a large transaction cannot be undone, so the data awaits a full sync: {error}"),
    }
}
