//! Writes all the data as one dump, from a snapshot, in bounded memory and without holding up anybody.

use super::file::opcode;
use super::listpack::Form;
use super::save::{Writer, format_of};
use super::{CHECKSUM, WRITTEN_VERSION};
use crate::background::finisher::when_finished;
use crate::call::{unix_millis, unlocked};
use crate::client::{Client, Snapshot};
use crate::commands::function::stored_code;
use crate::layout::{deadlines_counter, keys_counter};
use crate::locks::Mode;
use crate::prelude::*;
use crate::repair::RepairReport;
use crate::replication::{Identity, OFFSET_COUNTER};
use crate::server::Shared;
use alloc::sync::Arc;
use core::cell::Cell;

/// Starts the name of a snapshot that lasts only as long as its dump takes.
const SNAPSHOT_PREFIX: &str = "pavo-dump-";
/// The values of so many keys are read side by side.
const KEYS_AHEAD: usize = 64;

/// Takes the next bytes, and the number of keys so far.
pub type Sink<'a> = &'a mut dyn FnMut(&[u8], u64) -> Result;

pub struct Export<'a> {
    server: &'a Arc<Shared>,
    /// A store that takes no writes needs none.
    snapshot: Option<Vec<u8>>,
    libraries: Vec<Vec<u8>>,
    created_millis: i64,
    stream_db: usize,
    /// Where in the replication stream the dump stands.
    pub offset: u64,
    pub keys: u64,
    /// The form that the reader is believed to take.
    pub listpack_form: Cell<Form>,
}

impl<'a> Export<'a> {
    /// Runs `body` on the data as it is now.
    pub fn with<T>(server: &'a Arc<Shared>, body: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let take = || Ok(server.store.create_temporary_snapshot(SNAPSHOT_PREFIX)?);
        // It fails only if the store takes no writes, and a restart finds no such snapshot.
        let release = |snapshot: Option<Vec<u8>>| _ = snapshot.map(|name| server.store.drop_temporary_snapshot(&name));
        // Libraries are not part of a snapshot, so it is taken again if they changed meanwhile.
        let (snapshot, libraries) = loop {
            let libraries = stored_code(server)?;
            let snapshot = server.store.write_failure().is_none().then(|| when_finished(server, take)).transpose()?;
            if stored_code(server).is_ok_and(|now| now == libraries) {
                break (snapshot, libraries);
            }
            release(snapshot);
        };
        let result = Self::begin(server, snapshot.clone(), libraries).and_then(|export| body(&export));
        release(snapshot);
        result
    }

    fn begin(server: &'a Arc<Shared>, snapshot: Option<Vec<u8>>, libraries: Vec<Vec<u8>>) -> Result<Self> {
        let mut export = Self {
            server,
            snapshot,
            libraries,
            created_millis: unix_millis(),
            stream_db: 0,
            offset: 0,
            keys: 0,
            listpack_form: Cell::default(),
        };
        let mut txn =
            export.snapshot.as_ref().map_or(Ok(server.store.begin()), |name| server.store.begin_snapshot(name))?;
        crate::replication::require_whole(&mut txn)?;
        export.offset = txn.counter(OFFSET_COUNTER) as u64;
        export.keys = (0..limits::DATABASES).map(|db| txn.counter(keys_counter(db)) as u64).sum();
        export.stream_db = Identity::load(&mut txn)?.map_or(0, |identity| identity.db);
        Ok(export)
    }

    /// Gives the same bytes each time. Keys that have expired are left for the reader to drop.
    pub fn write(&self, has_keys: bool, sink: Sink) -> Result {
        self.write_skipping(has_keys, None, sink)
    }

    /// With `skipped`, damaged keys are listed there and left out.
    pub fn write_skipping(&self, has_keys: bool, mut skipped: Option<&mut RepairReport>, sink: Sink) -> Result {
        let (server, mut client) = (self.server, Client::internal(self.server));
        client.snapshot = self.snapshot.clone().map(|name| Snapshot { name, created_millis: 0 });
        (client.follows_primary, client.is_quiet) = (true, true);
        let (mut out, mut digest, done) = (Reply::new(client.peer.clone()), CHECKSUM.digest(), Cell::new(0));
        let mut summed = |bytes: &[u8]| {
            digest.update(bytes);
            sink(bytes, done.get())
        };
        unlocked(&mut Env { server, client: &mut client, out: &mut out }, Mode::Shared, |c| {
            let writer = &mut Writer::to(&mut summed);
            writer.listpack_form = self.listpack_form.get();
            self.header(c, writer)?;
            for db in (0..limits::DATABASES).filter(|_| has_keys) {
                c.in_db(db, |c| database(c, writer, &done, skipped.as_deref_mut()))?;
            }
            writer.raw(c, &[&[opcode::END]])?;
            writer.flush()
        })?;
        sink(&digest.finalize().to_le_bytes(), done.get())
    }

    fn header(&self, c: &mut Call, writer: &mut Writer) -> Result {
        writer.raw(c, &[format!("REDIS{WRITTEN_VERSION:04}").as_bytes()])?;
        let properties = [
            ("redis-ver", "7.0.15".into()),
            ("redis-bits", "64".into()),
            ("ctime", (self.created_millis / 1000).to_string()),
            ("repl-stream-db", self.stream_db.to_string()),
        ];
        for (name, value) in properties {
            writer.raw(c, &[&[opcode::PROPERTY]])?;
            [name, &value].iter().try_for_each(|text| writer.string(c, &[text.as_bytes()]))?;
        }
        for code in &self.libraries {
            writer.raw(c, &[&[opcode::LIBRARY]])?;
            writer.string(c, &[code])?;
        }
        Ok(())
    }
}

fn database(c: &mut Call, writer: &mut Writer, done: &Cell<u64>, mut skipped: Option<&mut RepairReport>) -> Result {
    let (db, prefix) = (c.client.db, c.keyspace().prefix());
    let counts = [keys_counter(db), deadlines_counter(db)].map(|counter| c.txn.counter(counter) as u64);
    // What was salvaged from a damaged log has not been counted.
    if counts[0] == 0 && skipped.is_none() {
        return Ok(());
    }
    writer.raw(c, &[&[opcode::DATABASE, db as u8, opcode::SIZE_HINT]])?;
    writer.lengths(c, counts)?;
    let (mut cursor, mut ahead) = (c.txn.cursor(&prefix, Some(&prefix_end(&prefix)), Direction::Forward), Vec::new());
    let mut nowhere = |_: &[u8]| Ok(());
    let mut trial = skipped.is_some().then(|| Writer::to(&mut nowhere));
    loop {
        while ahead.len() < KEYS_AHEAD
            && let Some(record) = match &mut skipped {
                Some(skipped) => c.txn.next_past_damage(&mut cursor, &mut |gap| skipped.gap(db, &prefix, gap))?,
                None => c.txn.next(&mut cursor)?,
            }
        {
            c.txn.prefetch_body(&record);
            ahead.push((cursor.key()[prefix.len()..].to_vec(), record));
        }
        if ahead.is_empty() {
            return Ok(());
        }
        for (name, record) in ahead.drain(..) {
            // What has gone to the sink cannot be taken back, so the value is read once without it.
            if let Some((skipped, trial)) = skipped.as_mut().zip(trial.as_mut())
                && let Err(error) = c.nested(|c| trial.value(c, &Entry::decode(record.clone())?))
                && error.is_damage()
            {
                skipped.key(
                    db,
                    &name,
                    format_args!("left out, because {}", error.cause().trim_start_matches("IOERR ")),
                );
                continue;
            }
            c.nested(|c| key(c, writer, &name, record))?;
            c.pace()?;
            done.set(done.get() + 1);
        }
    }
}

fn key(c: &mut Call, writer: &mut Writer, name: &[u8], record: Record) -> Result {
    let Head { kind, deadline, id, .. } = Head::decode(record.head())?;
    if let Some(deadline) = deadline {
        writer.raw(c, &[&[opcode::DEADLINE_MS], &deadline.to_le_bytes()])?;
    }
    writer.raw(c, &[&[format_of(kind)]])?;
    writer.string(c, &[name])?;
    writer.value(c, &Entry { kind, deadline, id, record }).map_err(|error| match error {
        Error::Store(_) | Error::Damaged(_) => super::file::blame(name, c.client.db, error),
        other => other,
    })
}
