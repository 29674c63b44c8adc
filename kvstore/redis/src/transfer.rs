//! Whole dumps in and out, for the host command and the console.

use crate::prelude::*;
use crate::rdb::export::Export;
use crate::rdb::file::{File, blame};
use crate::rdb::import::Import;
use crate::rdb::input::{Input, Pull};
use crate::rdb::load::{FIELD_DEADLINE, RELEASED};
use crate::rdb::read::{Element, Reader};
use crate::replication::Identity;
use crate::server::Server;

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
        while let Some(key) = file.next_key(input)? {
            let mut reader = Reader { expanded_max_bytes: input.piece_max_bytes, source: &mut *input };
            let judged = reader.value(key.format, &mut |element| match element {
                Element::Field { deadline_ms: Some(_), .. } => Err(FIELD_DEADLINE),
                Element::Released => Err(RELEASED),
                _ => Ok(()),
            });
            keys += judged.map(|()| 1).map_err(|error| blame(&key.name, key.db, error))?;
        }
        require_end(input).map(|()| keys)
    };
    run().map_err(|error: Error| error.cause())
}

fn require_end(input: &mut Input<Reading>) -> Result {
    if input.is_at_end()? { Ok(()) } else { Err("ERR more follows its checksum, so it is not a plain dump".into()) }
}

impl Server {
    /// Adds a dump's keys to the data, and says how many it had. Nothing changes unless all of it can be read and
    /// stored. No client may be running.
    pub fn import(&self, read: &mut dyn FnMut(&mut [u8]) -> Outcome<usize>) -> Outcome<u64> {
        let mut input = Input::new(Reading(read));
        let mut run = || {
            let import = Import::read(&self.0, &mut input)?;
            let keys = import.keys;
            require_end(&mut input)?;
            if import.is_into_empty_volume() {
                import.replace_all(|c| Identity::forget(&mut c.txn), || {})?;
            } else {
                import.add_to_data()?;
            }
            self.0.replication.reload(&self.0).map(|()| keys)
        };
        run().map_err(|error: Error| error.cause())
    }

    /// Writes a dump of the data as it is now, and says how many keys it has. `sink` takes the next bytes, the number of
    /// keys so far and that of all; it stops the dump by returning false.
    pub fn export(&self, sink: &mut dyn FnMut(&[u8], u64, u64) -> bool) -> Outcome<u64> {
        let exported = Export::with(&self.0, |export| {
            let stopped = || Error::text("ERR the dump was stopped");
            export.write(true, &mut |bytes, done| sink(bytes, done, export.keys).then_some(()).ok_or_else(stopped))?;
            Ok(export.keys)
        });
        exported.map_err(|error| error.cause())
    }
}
