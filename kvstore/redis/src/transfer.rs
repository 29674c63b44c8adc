//! Whole dumps in and out, for the host command and the console.

use crate::background::finisher::when_finished;
use crate::locks::{LockId, Mode};
use crate::prelude::*;
use crate::rdb::export::Export;
use crate::rdb::file::{File, PART_OF_LOG, blame};
use crate::rdb::import::Import;
use crate::rdb::input::{Input, Pull};
use crate::rdb::load::{FIELD_DEADLINE, RELEASED};
use crate::rdb::read::{Element, Reader};
use crate::repair::RepairReport;
use crate::replication::Identity;
use crate::scripting::libraries;
use crate::server::{Server, Shared};
use alloc::sync::Arc;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;
use pavo_api::runtime;

const SWEEP_WAIT: Duration = Duration::from_secs(2);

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
            keys += judged.map(|()| 1).map_err(|error| blame(&key.name, key.db, error))?;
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

fn add_dump(server: &Arc<Shared>, input: &mut Input<Reading>) -> Result<u64> {
    let import = Import::read(server, input)?;
    let keys = import.keys;
    require_whole(input, import.starts_log)?;
    if import.is_into_empty_volume() {
        import.replace_all(|c| Identity::forget(&mut c.txn), || {})?;
    } else {
        import.add_to_data()?;
    }
    Ok(keys)
}

fn undo_import(server: &Shared) -> Result {
    let _locks = (server.locks.hold_gate(), server.locks.hold(LockId::UPKEEP, Mode::Alone));
    server.store.undo_tentative()?;
    server.rollbacks.fetch_add(1, SeqCst);
    let _stale = server.scripts.shelf.lock().take();
    server.reload()
}

impl Server {
    /// Wins back what it can of so many bytes. It belongs before an import, whose snapshot keeps the garbage that it finds.
    pub fn make_room(&self, bytes: u64) {
        let (server, mut lsn) = (&self.0, None);
        loop {
            let was_idle = server.sweeper.is_idle();
            // A sweeper that cannot read a value stays busy, and writes nothing.
            let is_stalled = lsn.replace(server.store.last_lsn()) == lsn;
            // The store judges its space only when no spill is due. The import meets any error again, and reports it.
            let _ = server.store.checkpoint().and_then(|()| server.store.begin().make_room(bytes));
            if server.store.stats().volume_available_bytes >= bytes || was_idle || is_stalled {
                return;
            }
            let deadline = runtime().now() + SWEEP_WAIT;
            while !server.sweeper.is_idle() && runtime().now() < deadline {
                runtime().sleep(SWEEP_WAIT / 100);
            }
        }
    }

    /// Adds a dump's keys and functions to the data, and says how many keys it had. After an error or a power cut,
    /// the volume has all of that or none. No client may be running.
    pub fn import(&self, read: &mut dyn FnMut(&mut [u8]) -> Outcome<usize>) -> Outcome<u64> {
        let server = &self.0;
        let mut run = || {
            when_finished(server, || match server.store.begin_tentative(&[libraries::NOTE]) {
                Err(error @ pavo_store::Error::TooManySnapshots) => {
                    Err(format!("ERR {error}, and an import needs one more while it runs; drop one").into())
                }
                result => Ok(result?),
            })?;
            // What cannot be undone now is undone by whoever opens the volume next.
            let keys = add_dump(server, &mut Input::new(Reading(read))).inspect_err(|_| _ = undo_import(server))?;
            server.store.keep_tentative()?;
            server.replication.reload(server).map(|()| keys)
        };
        run().map_err(|error: Error| error.cause())
    }

    /// Writes a dump of the data as it is now, and says how many keys it has. `sink` takes the next bytes, the number of
    /// keys so far and that of all; it stops the dump by returning false.
    pub fn export(&self, sink: &mut dyn FnMut(&[u8], u64, u64) -> bool) -> Outcome<u64> {
        self.export_skipping(None, sink)
    }

    /// With `skipped`, a key that is damaged in any part is left out and listed there.
    pub fn export_skipping(
        &self,
        skipped: Option<&mut RepairReport>,
        sink: &mut dyn FnMut(&[u8], u64, u64) -> bool,
    ) -> Outcome<u64> {
        let exported = Export::with(&self.0, |export| {
            let (stopped, mut keys) = (|| Error::text("ERR the dump was stopped"), 0);
            export.write_skipping(true, skipped, &mut |bytes, done| {
                keys = done;
                sink(bytes, done, export.keys).then_some(()).ok_or_else(stopped)
            })?;
            Ok(keys)
        });
        exported.map_err(|error| error.cause())
    }
}
