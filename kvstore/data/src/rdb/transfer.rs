//! Whole dumps in, for a tool that has the volume to itself.

use super::file::{File, PART_OF_LOG, blame};
use super::import::Import;
use super::input::{Input, Pull};
use super::load::{FIELD_DEADLINE, RELEASED};
use super::read::{Element, Reader};
use crate::db::libraries;
use crate::prelude::*;
use alloc::sync::Arc;

/// Given the libraries that are stored and those of a dump, checks them and says which to store.
pub type MergeLibraries = fn(Vec<Vec<u8>>, Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>>;

type Outcome<T> = core::result::Result<T, String>;

struct Reading<'a>(&'a mut dyn FnMut(&mut [u8]) -> Outcome<usize>);

impl Pull for Reading<'_> {
    fn pull(&mut self, buffer: &mut [u8]) -> Result<usize> {
        self.0(buffer).map_err(|cause| format!("ERR {cause}").into())
    }
}

/// Reads a dump without storing it, and says how many keys it has.
pub fn verify_dump(read: &mut dyn FnMut(&mut [u8]) -> Outcome<usize>) -> Outcome<u64> {
    let input = &mut Input::new(Reading(read));
    let mut run = || {
        let (mut file, mut keys) = (File::open(input)?, 0);
        while let Some(key) = file.next_key(input)?.filter(|_| !file.starts_log) {
            let mut reader = Reader { expanded_max_bytes: input.piece_max_bytes, source: &mut *input };
            let judged = reader.value(key.format, &mut |element| match element {
                Element::Field { deadline_ms: Some(_), .. } => Err(FIELD_DEADLINE),
                Element::Released => Err(RELEASED),
                _ => Ok(()),
            });
            keys += judged.map(|()| 1).map_err(|error| blame(&key.name, key.database, error))?;
        }
        require_whole(input, file.starts_log).map(|()| keys)
    };
    run().map_err(|error: Error| error.cause())
}

/// Refuses a dump that is only a part of the data.
fn require_whole(input: &mut Input<Reading>, starts_log: bool) -> Result {
    match input.position() {
        _ if starts_log => Err(PART_OF_LOG),
        _ if input.is_at_end()? => Ok(()),
        end => {
            Err(format!("ERR more follows its end at byte {end}, as in an append-only file, and would be lost").into())
        }
    }
}

fn add_dump(dataset: &Arc<Dataset>, input: &mut Input<Reading>, merge: MergeLibraries) -> Result<u64> {
    let mut import = Import::read(dataset, input, || ())?;
    let (keys, store) = (import.keys, &dataset.store);
    require_whole(input, import.starts_log)?;
    let merged = merge(libraries::load(store)?, core::mem::take(&mut import.libraries))?;
    libraries::save(store, merged.iter().map(Vec::as_slice))?;
    import.add_to_data()?;
    store.wait_durable(store.last_lsn())?;
    Ok(keys)
}

fn undo_import(dataset: &Dataset) -> Result {
    dataset.store.undo_tentative()?;
    dataset.note_rollback();
    dataset.reload()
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
        collect();
    }
}

/// Adds a dump's keys and libraries to the data, and says how many keys it had. After an error or a power cut, the volume
/// has all of that or none.
pub fn import(
    dataset: &Arc<Dataset>,
    read: &mut dyn FnMut(&mut [u8]) -> Outcome<usize>,
    merge: MergeLibraries,
) -> Outcome<u64> {
    let mut run = || {
        dataset.when_finished(|| match dataset.store.begin_tentative(&[libraries::NOTE]) {
            Err(error @ pavo_store::Error::TooManySnapshots) => {
                Err(format!("ERR {error}, and an import needs one more while it runs; drop one").into())
            }
            result => Ok(result?),
        })?;
        // What cannot be undone now is undone by whoever opens the volume next.
        let keys =
            add_dump(dataset, &mut Input::new(Reading(read)), merge).inspect_err(|_| _ = undo_import(dataset))?;
        dataset.store.keep_tentative()?;
        Ok(keys)
    };
    run().map_err(|error: Error| error.cause())
}
