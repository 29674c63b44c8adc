//! What an import needs besides the dump's keys, for a tool that has the volume to itself.

use super::Obstacle;
use super::file::{File, blame};
use super::input::{Input, Pull};
use super::load::LONG_NAME;
use super::read::{Reader, kind_of};
use crate::db::identity::Identity;
use crate::db::libraries;
use crate::prelude::*;
use alloc::sync::Arc;

/// Reads a dump without storing it, and says how many keys it would bring.
pub fn verify_dump(input: &mut Input<dyn Pull + '_>) -> Result<(File, u64)> {
    let (mut file, mut keys) = (File::open(input)?, 0);
    while let Some(key) = file.next_key(input)? {
        let (kind, mut is_too_long) = (kind_of(key.format)?, false);
        let mut reader = Reader { expanded_max_bytes: input.piece_max_bytes, source: &mut *input };
        let read = reader.value(key.format, &mut |element| {
            is_too_long |= element.is_too_long(kind);
            Ok(())
        });
        read.map_err(|error| blame(&key.name, key.database, error))?;
        if is_too_long {
            input.source.meet(Obstacle::new(LONG_NAME, key.database as u64, &key.name))?;
        }
        keys += u64::from(!is_too_long);
    }
    Ok((file, keys))
}

/// Wins back what it can of so many bytes. It belongs before an import, whose snapshot keeps the garbage that it finds.
/// The import meets any error again, and reports it.
pub fn make_room(dataset: &Arc<Dataset>, bytes: u64) {
    let store = &dataset.store;
    dataset.left_over().into_iter().for_each(|removal| dataset.take_up(removal).try_again());
    // The store judges its space only when no spill is due.
    let collect = || _ = store.checkpoint().and_then(|()| store.begin().make_room(bytes));
    collect();
    if store.stats().volume_available_bytes < bytes {
        let _ = dataset.sweep(|| ());
        let _ = dataset.reclaim(&|_, work| work());
        collect();
    }
}

/// Lets `change` alter the keys and the libraries. After an error or a power cut, the volume has all of that or none.
pub fn tentatively<T>(dataset: &Arc<Dataset>, change: impl FnOnce() -> Result<T>) -> Result<T> {
    let store = &dataset.store;
    dataset.when_finished(|| match store.begin_tentative(&[libraries::NOTE]) {
        Err(error @ pavo_store::Error::TooManySnapshots) => {
            Err(format!("ERR {error}, and an import needs one more while it runs; drop one").into())
        }
        result => Ok(result?),
    })?;
    let run = || {
        let value = change()?;
        dataset.write(0, Role::Follower, |db| Identity::forget(&mut db.txn))?;
        store.wait_durable(store.last_lsn())?;
        Ok(value)
    };
    // What cannot be undone now is undone by whoever opens the volume next.
    let value = run().inspect_err(|_: &Error| _ = undo(dataset))?;
    store.keep_tentative()?;
    Ok(value)
}

fn undo(dataset: &Dataset) -> Result {
    dataset.store.undo_tentative()?;
    dataset.note_rollback();
    dataset.reload()
}
