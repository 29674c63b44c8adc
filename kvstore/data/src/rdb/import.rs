//! Loads a dump of any size into keyspaces that no database names yet.
//!
//! Each has a note that asks for it to be swept, which the sweeper passes over while the import lives. So an import
//! that fails, or is cut off, changes nothing that anybody can see.

use super::file::{File, Key, blame};
use super::input::{Input, Pull};
use super::read::{Length, Reader};
use super::{Obstacle, format, large_string, load};
use crate::codec::{Garbage, Keyspace, Spaces, deadlines_counter, keys_counter};
use crate::db::{Effect, StagedId};
use crate::limits::{DATABASES, STEP_BYTES};
use crate::prelude::*;
use alloc::boxed::Box;
use alloc::sync::Arc;

/// A value up to this size is read whole, and may join a batch with others.
const SMALL_VALUE_MAX_BYTES: usize = 128 << 10;

pub struct Import<'a> {
    dataset: &'a Arc<Dataset>,
    spaces: Box<Spaces>,
    notes: Vec<StagedId>,
    /// What the store's counters would be.
    counts: [i64; 2 * DATABASES],
    pub libraries: Vec<Vec<u8>>,
    pub keys: u64,
    pub stream_db: usize,
    /// As [`File::starts_log`].
    pub starts_log: bool,
}

fn load_value(db: &mut Db, key: &Key, input: &mut Input<dyn Pull + '_>, is_too_long: &mut bool) -> Result {
    let expanded_max_bytes = input.piece_max_bytes;
    let pass_over = |input: &mut Input<dyn Pull + '_>| {
        let mut reader = Reader { source: input, expanded_max_bytes: SMALL_VALUE_MAX_BYTES };
        if key.format != format::STRING {
            return reader.value(key.format, &mut |_| Ok(()));
        }
        // Most values are strings, so they are not expanded twice.
        let (stored, expanded) = match reader.length_or_special()? {
            Length::Plain(len) => (len, len),
            Length::Special(super::read::COMPRESSED) => (reader.length()?, reader.length()?),
            Length::Special(width) => (1 << width.min(3), 0),
        };
        if expanded > SMALL_VALUE_MAX_BYTES as u64 {
            Err(Error::Memory)
        } else {
            reader.source.bytes(stored as usize).map(drop)
        }
    };
    match input.try_within(SMALL_VALUE_MAX_BYTES, pass_over)? {
        Some(source) => load::load(db, &key.name, key.deadline, key.format, &mut Reader { source, expanded_max_bytes }),
        None if key.format == format::STRING => large_string::load(db, &key.name, key.deadline, input),
        None => {
            let reader = &mut Reader { source: input, expanded_max_bytes };
            load::load_once(db, &key.name, key.deadline, key.format, reader, is_too_long)
        }
    }
}

impl<'a> Import<'a> {
    /// Reads a dump to the end of its checksum. The first batch changes the list of databases, so it runs under what
    /// `run_alone` gives. Nobody else can reach what the others write.
    pub fn read<G>(
        dataset: &'a Arc<Dataset>,
        input: &mut Input<dyn Pull + '_>,
        run_alone: impl FnOnce() -> G,
    ) -> Result<Self> {
        let mut file = File::open(input)?;
        let guard = run_alone();
        let mut import = Self::begin(dataset)?;
        drop(guard);
        let mut has_more = true;
        while has_more {
            input.source.between_batches()?;
            let end = input.position() + STEP_BYTES as u64;
            import.step(|db, keys| {
                while db.txn.bytes() < STEP_BYTES.min(dataset.store.batch_max_bytes() / 8) && input.position() < end {
                    let Some(key) = file.next_key(input)? else {
                        has_more = false;
                        break;
                    };
                    db.select(key.database);
                    let mut is_too_long = false;
                    match db.nested(|db| load_value(db, &key, input, &mut is_too_long)) {
                        Ok(()) => *keys += 1,
                        _ if is_too_long => {
                            input.source.meet(Obstacle::new(load::LONG_NAME, key.database as u64, &key.name))?;
                        }
                        Err(error) => return Err(blame(&key.name, key.database, error)),
                    }
                    db.pace()?;
                }
                Ok(())
            })?;
        }
        if import.counts[..DATABASES].iter().sum::<i64>() != import.keys as i64 {
            return Err("ERR it has a key twice, so it is damaged".into());
        }
        (import.libraries, import.stream_db, import.starts_log) = (file.libraries, file.stream_db, file.starts_log);
        Ok(import)
    }

    /// With no keys.
    pub fn begin(dataset: &'a Arc<Dataset>) -> Result<Self> {
        let notes: Vec<_> = (0..DATABASES).map(|_| StagedId::new(dataset)).collect();
        let spaces = dataset.write(0, Role::Follower, |db| {
            let mut spaces = Spaces::load(&mut db.txn)?;
            let live = spaces.of;
            for (database, note) in notes.iter().enumerate() {
                spaces.renew(database)?;
                db.txn.put(&Garbage::note_key(note.id), &Garbage::Keyspace(spaces.of[database]).encode(), &[])?;
            }
            let staged = Box::new(spaces);
            spaces.of = live;
            spaces.save(&mut db.txn).map(|()| staged)
        })?;
        let counts = [0; 2 * DATABASES];
        Ok(Self { dataset, spaces, notes, counts, libraries: Vec::new(), keys: 0, stream_db: 0, starts_log: false })
    }

    /// Takes all the keys out of sight, and leaves the databases empty. If it is dropped they are lost, so it belongs in a
    /// tentative change. No other batch may be running.
    pub fn set_aside(dataset: &'a Arc<Dataset>) -> Result<Self> {
        let mut aside = Self::begin(dataset)?;
        dataset.write(0, Role::Follower, |db| {
            let mut spaces = Box::new(Spaces::load(&mut db.txn)?);
            core::mem::swap(&mut spaces.of, &mut aside.spaces.of);
            for (note, space) in aside.notes.iter().zip(aside.spaces.of) {
                db.txn.put(&Garbage::note_key(note.id), &Garbage::Keyspace(space).encode(), &[])?;
            }
            for (counter, count) in aside.counts.iter_mut().enumerate() {
                *count = db.txn.counter(counter);
                db.txn.add(counter, -*count);
            }
            spaces.save(&mut db.txn).map(|()| db.scratch.effects.push(Effect::Spaces(spaces)))
        })?;
        aside.keys = aside.counts[..DATABASES].iter().sum::<i64>() as u64;
        Ok(aside)
    }

    /// One batch in the new keyspaces.
    fn step(&mut self, body: impl FnOnce(&mut Db, &mut u64) -> Result) -> Result {
        self.dataset.write(0, Role::Follower, |db| {
            (db.spaces, db.growth) = (Some(self.spaces.clone()), Some(pavo_store::Growth::Adds));
            body(db, &mut self.keys)?;
            self.counts.iter_mut().enumerate().for_each(|(counter, count)| *count += db.txn.take_change(counter));
            db.scratch.effects.retain(|effect| matches!(effect, Effect::Sweep(_) | Effect::Published(_)));
            self.notes[0].check()
        })?;
        pavo_api::runtime().yield_now();
        Ok(())
    }

    /// Makes a batch put the dump's keys in place of all others. No other batch may be running.
    pub fn replace_all(self, db: &mut Db) -> Result {
        let mut spaces = Box::new(Spaces::load(&mut db.txn)?);
        for old in core::mem::replace(&mut spaces.of, self.spaces.of) {
            db.discard(Garbage::Keyspace(old))?;
        }
        spaces.save(&mut db.txn)?;
        db.scratch.effects.push(Effect::Spaces(spaces));
        db.scratch.effects.extend((0..DATABASES).map(|database| Effect::Deadline(database, 0)));
        self.counts
            .iter()
            .enumerate()
            .for_each(|(counter, count)| db.txn.add(counter, count - db.txn.counter(counter)));
        self.notes.into_iter().try_for_each(|note| db.adopt(note).map(drop))
    }

    /// Adds the dump's keys to those that there are, replacing any of the same name. It may take many batches, so it
    /// belongs in a tentative change.
    pub fn add_to_data(self) -> Result {
        let dataset = self.dataset;
        let is_empty = dataset.write(0, Role::Follower, |db| {
            Ok((0..DATABASES)
                .all(|number| db.txn.counter(keys_counter(number)) + db.txn.counter(deadlines_counter(number)) == 0))
        })?;
        if is_empty {
            return dataset.write(0, Role::Follower, |db| self.replace_all(db));
        }
        for (database, space) in self.spaces.of.into_iter().enumerate() {
            let mut from = Some(space.prefix().to_vec());
            while let Some(start) = from {
                from = dataset.write(database, Role::Follower, |db| move_keys(db, space, &start))?;
            }
        }
        Ok(())
    }
}

/// Moves a batch of keys into the selected database, and says where to go on. Their elements stay where they are.
fn move_keys(db: &mut Db, space: Keyspace, start: &[u8]) -> Result<Option<Vec<u8>>> {
    let mut cursor = db.txn.cursor(start, Some(&prefix_end(&space.prefix())), Direction::Forward);
    db.growth = Some(pavo_store::Growth::Adds);
    while let Some(record) = db.txn.next(&mut cursor)? {
        if db.txn.bytes() >= STEP_BYTES {
            return Ok(Some(cursor.key().into()));
        }
        let body = db.body(&record)?;
        db.put(space.name_in(cursor.key()), Head::decode(record.head())?, &body)?;
        db.txn.delete(cursor.key())?;
    }
    Ok(None)
}
