//! Writes all the data as one dump, from a snapshot, in bounded memory and without holding up anybody.

use super::file::opcode;
use super::save::Writer;
use super::{CHECKSUM, Dialect};
use crate::codec::{OFFSET_COUNTER, deadlines_counter, keys_counter};
use crate::db::identity::{Identity, require_whole};
use crate::db::{libraries, unix_millis};
use crate::prelude::*;
use crate::repair::RepairReport;
use alloc::sync::Arc;
use core::cell::Cell;

/// Starts the name of a snapshot that lasts only as long as its dump takes.
const SNAPSHOT_PREFIX: &str = "pavo-dump-";
/// The values of so many keys are read side by side.
const KEYS_AHEAD: usize = 64;

/// Takes the next bytes, and the number of keys so far.
pub type Sink<'a> = &'a mut dyn FnMut(&[u8], u64) -> Result;

pub struct Export<'a> {
    dataset: &'a Arc<Dataset>,
    /// A store that takes no writes needs none.
    snapshot: Option<Vec<u8>>,
    libraries: Vec<Vec<u8>>,
    created_millis: i64,
    stream_db: usize,
    /// Where in the replication stream the dump stands.
    pub offset: u64,
    pub keys: u64,
    pub dialect: Cell<Dialect>,
}

impl<'a> Export<'a> {
    /// Runs `body` on the data as it is now. The snapshot is taken under what `while_taking` gives.
    pub fn with<T, G>(
        dataset: &'a Arc<Dataset>,
        while_taking: impl Fn() -> G,
        body: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let take = || Ok(dataset.store.create_temporary_snapshot(SNAPSHOT_PREFIX)?);
        // It fails only if the store takes no writes, and a restart finds no such snapshot.
        let release = |snapshot: Option<Vec<u8>>| _ = snapshot.map(|name| dataset.store.drop_temporary_snapshot(&name));
        // Libraries are not part of a snapshot, so it is taken again if they changed meanwhile.
        let (snapshot, libraries) = loop {
            let libraries = libraries::load(&dataset.store)?;
            let snapshot = dataset
                .store
                .write_failure()
                .is_none()
                .then(|| {
                    let _guard = while_taking();
                    dataset.when_finished(take)
                })
                .transpose()?;
            if libraries::load(&dataset.store).is_ok_and(|now| now == libraries) {
                break (snapshot, libraries);
            }
            release(snapshot);
        };
        let result = Self::begin(dataset, snapshot.clone(), libraries).and_then(|export| body(&export));
        release(snapshot);
        result
    }

    fn begin(dataset: &'a Arc<Dataset>, snapshot: Option<Vec<u8>>, libraries: Vec<Vec<u8>>) -> Result<Self> {
        let mut export = Self {
            dataset,
            snapshot,
            libraries,
            created_millis: unix_millis(),
            stream_db: 0,
            offset: 0,
            keys: 0,
            dialect: Cell::new(Dialect::configured(dataset)),
        };
        let mut txn =
            export.snapshot.as_ref().map_or(Ok(dataset.store.begin()), |name| dataset.store.begin_snapshot(name))?;
        require_whole(&mut txn)?;
        export.offset = txn.counter(OFFSET_COUNTER) as u64;
        export.keys = (0..limits::DATABASES).map(|database| txn.counter(keys_counter(database)) as u64).sum();
        export.stream_db = Identity::load(&mut txn)?.map_or(0, |identity| identity.database);
        Ok(export)
    }

    /// Gives the same bytes each time. Keys that have expired are left for the reader to drop.
    pub fn write(&self, has_keys: bool, sink: Sink) -> Result {
        self.write_skipping(has_keys, None, sink)
    }

    /// With `skipped`, damaged keys are listed there and left out.
    pub fn write_skipping(&self, has_keys: bool, mut skipped: Option<&mut RepairReport>, sink: Sink) -> Result {
        let (mut digest, done) = (CHECKSUM.digest(), Cell::new(0));
        let mut summed = |bytes: &[u8]| {
            digest.update(bytes);
            sink(bytes, done.get())
        };
        self.dataset.read(0, Role::Follower, |db| {
            self.snapshot.as_ref().map_or(Ok(()), |name| db.read_snapshot(name, 0))?;
            let mut dialect = self.dialect.get();
            for (database, need) in (0..limits::DATABASES).flat_map(|database| Need::ALL.map(|need| (database, need))) {
                if has_keys && need != Need::Nothing && db.in_database(database, |db| db.has_need(need))? {
                    dialect = dialect.meeting(need);
                }
            }
            let writer = &mut Writer::to(&mut summed).speaking(dialect);
            self.header(db, writer)?;
            for database in (0..limits::DATABASES).filter(|_| has_keys) {
                db.in_database(database, |db| write_database(db, writer, &done, skipped.as_deref_mut()))?;
            }
            writer.raw(db, &[&[opcode::END]])?;
            writer.flush()
        })?;
        sink(&digest.finalize().to_le_bytes(), done.get())
    }

    /// As [`Self::write_skipping`], and says how many keys it has written. `sink` takes the next bytes, the number of keys
    /// so far and that of all; it stops the dump by returning false.
    pub fn write_counting(
        &self,
        skipped: Option<&mut RepairReport>,
        sink: &mut dyn FnMut(&[u8], u64, u64) -> bool,
    ) -> Result<u64> {
        let mut keys = 0;
        self.write_skipping(true, skipped, &mut |bytes, done| {
            keys = done;
            sink(bytes, done, self.keys).then_some(()).ok_or(Error::text("ERR the dump was stopped"))
        })?;
        Ok(keys)
    }

    fn header(&self, db: &mut Db, writer: &mut Writer) -> Result {
        writer.raw(db, &[writer.dialect.signature().as_bytes()])?;
        let properties = [
            ("redis-ver", super::REDIS_VERSION.into()),
            ("redis-bits", "64".into()),
            ("ctime", (self.created_millis / 1000).to_string()),
            ("repl-stream-db", self.stream_db.to_string()),
        ];
        for (name, value) in properties {
            writer.raw(db, &[&[opcode::PROPERTY]])?;
            [name, &value].iter().try_for_each(|text| writer.string(db, &[text.as_bytes()]))?;
        }
        for code in &self.libraries {
            writer.raw(db, &[&[opcode::LIBRARY]])?;
            writer.string(db, &[code])?;
        }
        Ok(())
    }
}

fn write_database(
    db: &mut Db,
    writer: &mut Writer,
    done: &Cell<u64>,
    mut skipped: Option<&mut RepairReport>,
) -> Result {
    let (database, space, prefix) = (db.selected(), db.keyspace(), db.keyspace().prefix());
    let counts = [keys_counter(database), deadlines_counter(database)].map(|counter| db.txn.counter(counter) as u64);
    // What was salvaged from a damaged log has not been counted.
    if counts[0] == 0 && skipped.is_none() {
        return Ok(());
    }
    writer.raw(db, &[&[opcode::DATABASE, database as u8, opcode::SIZE_HINT]])?;
    writer.lengths(db, counts)?;
    let (mut cursor, mut ahead) = (db.txn.cursor(&prefix, Some(&prefix_end(&prefix)), Direction::Forward), Vec::new());
    let mut nowhere = |_: &[u8]| Ok(());
    let mut trial = skipped.is_some().then(|| Writer::to(&mut nowhere).speaking(writer.dialect));
    loop {
        while ahead.len() < KEYS_AHEAD
            && let Some(record) = match &mut skipped {
                Some(skipped) => db.txn.next_past_damage(&mut cursor, &mut |gap| skipped.gap(database, space, gap))?,
                None => db.txn.next(&mut cursor)?,
            }
        {
            db.txn.prefetch_body(&record);
            ahead.push((space.name_in(cursor.key()).to_vec(), record));
        }
        if ahead.is_empty() {
            return Ok(());
        }
        for (name, record) in ahead.drain(..) {
            // What has gone to the sink cannot be taken back, so the value is read once without it.
            if let Some((skipped, trial)) = skipped.as_mut().zip(trial.as_mut())
                && let Err(error) = db.nested(|db| trial.value(db, &Entry::decode(record.clone())?))
                && error.is_damage()
            {
                skipped.key(
                    database,
                    &name,
                    format_args!("left out, because {}", error.cause().trim_start_matches("IOERR ")),
                );
                continue;
            }
            db.nested(|db| key(db, writer, &name, record))?;
            db.pace()?;
            done.set(done.get() + 1);
        }
    }
}

fn key(db: &mut Db, writer: &mut Writer, name: &[u8], record: Record) -> Result {
    let entry = Entry::decode(record)?;
    if writer.dialect.meeting(entry.head().need()).version != writer.dialect.version {
        return Err(super::file::blame(
            name,
            db.selected(),
            Error::damaged("the index of keys that need a newer dump"),
        ));
    }
    if let Some(deadline) = entry.deadline {
        writer.raw(db, &[&[opcode::DEADLINE_MS], &deadline.to_le_bytes()])?;
    }
    writer.raw(db, &[&[writer.dialect.format_of(&entry)]])?;
    writer.string(db, &[name])?;
    writer.value(db, &entry).map_err(|error| match error {
        Error::Store(_) | Error::Damaged(_) => super::file::blame(name, db.selected(), error),
        other => other,
    })
}
