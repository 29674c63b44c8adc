//! Loads a dump of any size into keyspaces that no database names yet.
//!
//! Each has a note that asks for it to be swept, which the sweeper passes over while the import lives. So an import
//! that fails, or is cut off, changes nothing that anybody can see.

use super::file::{File, Key, blame, opcode};
use super::input::{Input, Pull};
use super::read::{Length, Reader};
use super::save::Writer;
use super::{CHECKSUM, WRITTEN_VERSION, format, large_string, load};
use crate::call::{transact, unlocked};
use crate::client::Client;
use crate::draft::DraftId;
use crate::effects::Effect;
use crate::layout::{Garbage, Keyspace, Spaces, deadlines_counter, keys_counter};
use crate::limits::{DATABASES, STEP_BYTES};
use crate::locks::{Mode, Plan};
use crate::prelude::*;
use crate::replication::Identity;
use crate::server::Shared;
use crate::table::table;
use alloc::boxed::Box;
use alloc::sync::Arc;

/// A value up to this size is read whole, and may join a batch with others.
const SMALL_VALUE_MAX_BYTES: usize = 128 << 10;

pub struct Import<'a> {
    server: &'a Arc<Shared>,
    client: Client,
    out: Reply,
    spaces: Box<Spaces>,
    notes: Vec<DraftId>,
    /// What the store's counters would be.
    counts: [i64; 2 * DATABASES],
    pub libraries: Vec<Vec<u8>>,
    pub keys: u64,
    pub stream_db: usize,
    /// As [`File::starts_log`].
    pub starts_log: bool,
}

fn load_value(c: &mut Call, key: &Key, input: &mut Input<dyn Pull + '_>) -> Result {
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
        Some(source) => load::load(c, &key.name, key.deadline, key.format, &mut Reader { source, expanded_max_bytes }),
        None if key.format == format::STRING => large_string::load(c, &key.name, key.deadline, input),
        None => {
            load::load_once(c, &key.name, key.deadline, key.format, &mut Reader { source: input, expanded_max_bytes })
        }
    }
}

fn loader(server: &Arc<Shared>) -> Client {
    let mut client = Client::internal(server);
    (client.follows_primary, client.is_loading, client.is_quiet) = (true, true, true);
    client
}

/// `FUNCTION RESTORE`, of which no replica hears. The caller holds the gate alone.
pub fn restore_libraries(server: &Arc<Shared>, libraries: &[Vec<u8>], policy: &[u8]) -> Result {
    let mut client = loader(server);
    let mut out = Reply::new(client.peer.clone());
    unlocked(&mut Env { server, client: &mut client, out: &mut out }, Mode::Alone, |c| {
        let mut payload = Writer::default();
        for code in libraries {
            payload.raw(c, &[&[opcode::LIBRARY]])?;
            payload.string(c, &[code])?;
        }
        payload.raw(c, &[&WRITTEN_VERSION.to_le_bytes()])?;
        payload.raw(c, &[&CHECKSUM.checksum(&payload.bytes).to_le_bytes()])?;
        let args = OwnedArgs::new([b"FUNCTION", &b"RESTORE"[..], &payload.bytes, policy]);
        table().find(args.args()).expect("it is one of ours").run_handler(c, args.args())
    })
}

impl<'a> Import<'a> {
    /// Reads a dump to the end of its checksum.
    pub fn read(server: &'a Arc<Shared>, input: &mut Input<dyn Pull + '_>) -> Result<Self> {
        let mut file = File::open(input)?;
        let mut import = Self::begin(server)?;
        let mut has_more = true;
        while has_more {
            input.source.between_batches()?;
            let end = input.position() + STEP_BYTES as u64;
            import.step(|c, keys| {
                while c.txn.bytes() < STEP_BYTES.min(server.store.batch_max_bytes() / 8) && input.position() < end {
                    let Some(key) = file.next_key(input)? else {
                        has_more = false;
                        break;
                    };
                    c.client.db = key.db;
                    c.nested(|c| load_value(c, &key, input)).map_err(|error| blame(&key.name, key.db, error))?;
                    c.pace()?;
                    *keys += 1;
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

    fn begin(server: &'a Arc<Shared>) -> Result<Self> {
        let mut client = loader(server);
        let (mut out, mut staged) = (Reply::new(client.peer.clone()), None);
        let notes: Vec<_> = (0..DATABASES).map(|_| DraftId::new(server)).collect();
        let env = &mut Env { server, client: &mut client, out: &mut out };
        transact(env, &mut Plan::new(Mode::Alone, Mode::Alone), |c| {
            let mut spaces = Spaces::load(&mut c.txn)?;
            let live = spaces.of;
            for (db, note) in notes.iter().enumerate() {
                spaces.renew(db)?;
                c.txn.put(&Garbage::note_key(note.id), &Garbage::Keyspace(spaces.of[db]).encode(), &[])?;
            }
            staged = Some(Box::new(spaces));
            spaces.of = live;
            spaces.save(&mut c.txn)
        })?;
        let (spaces, counts) = (staged.expect("the batch has run"), [0; 2 * DATABASES]);
        Ok(Self {
            server,
            client,
            out,
            spaces,
            notes,
            counts,
            libraries: Vec::new(),
            keys: 0,
            stream_db: 0,
            starts_log: false,
        })
    }

    /// One batch in the new keyspaces. Nobody else can reach those, so it takes no lock while it waits for input.
    fn step(&mut self, body: impl FnOnce(&mut Call, &mut u64) -> Result) -> Result {
        let env = &mut Env { server: self.server, client: &mut self.client, out: &mut self.out };
        unlocked(env, Mode::Alone, |c| {
            (c.client.spaces, c.growth) = (Some(self.spaces.clone()), Some(pavo_store::Growth::Adds));
            body(c, &mut self.keys)?;
            self.counts.iter_mut().enumerate().for_each(|(counter, count)| *count += c.txn.take_change(counter));
            c.client.effects.retain(|effect| matches!(effect, Effect::Sweep(_) | Effect::Published(_)));
            self.notes[0].check()
        })?;
        pavo_api::runtime().yield_now();
        Ok(())
    }

    /// Runs one batch on the live data. The caller holds the gate alone.
    fn alone(&mut self, body: impl FnOnce(&mut Call) -> Result) -> Result {
        unlocked(&mut Env { server: self.server, client: &mut self.client, out: &mut self.out }, Mode::Alone, body)
    }

    fn restore_libraries(&mut self, policy: &[u8]) -> Result {
        restore_libraries(self.server, &core::mem::take(&mut self.libraries), policy)
    }

    /// Puts the dump in place of all the data, by one batch. Both closures run while nothing else does.
    pub fn replace_all(mut self, with_it: impl Fn(&mut Call) -> Result, afterwards: impl FnOnce()) -> Result {
        let server = self.server;
        let gate = server.locks.hold_gate();
        // The libraries are stored apart, so this first makes sure that the batch will not be refused.
        self.alone(|c| with_it(c).and(Err(Error::NeedsGate))).or_else(|error| match error {
            Error::NeedsGate => Ok(()),
            other => Err(other),
        })?;
        self.restore_libraries(b"FLUSH")?;
        let (staged, counts, notes) = (self.spaces.of, self.counts, core::mem::take(&mut self.notes));
        self.alone(|c| {
            with_it(c)?;
            let mut spaces = Box::new(Spaces::load(&mut c.txn)?);
            for old in core::mem::replace(&mut spaces.of, staged) {
                c.discard(Garbage::Keyspace(old))?;
            }
            spaces.save(&mut c.txn)?;
            c.client.effects.push(Effect::Spaces(spaces));
            counts.iter().enumerate().for_each(|(counter, count)| c.txn.add(counter, count - c.txn.counter(counter)));
            notes.into_iter().try_for_each(|note| c.adopt(note).map(drop))
        })?;
        server.watchers.touch_all();
        (0..DATABASES).for_each(|db| server.reaper.expect(db, 0));
        afterwards();
        drop(gate);
        Ok(server.store.wait_durable(server.store.last_lsn())?)
    }

    /// Adds the dump's keys to those that there are, replacing any of the same name. It takes many batches, so it
    /// belongs in a tentative change.
    pub fn add_to_data(mut self) -> Result {
        let server = self.server;
        let _gate = server.locks.hold_gate();
        self.restore_libraries(b"REPLACE")?;
        self.alone(|c| Identity::forget(&mut c.txn))?;
        for (db, space) in self.spaces.of.into_iter().enumerate() {
            let mut from = Some(space.prefix().to_vec());
            self.client.db = db;
            while let Some(start) = from.take() {
                self.alone(|c| move_keys(c, space, &start).map(|next| from = next))?;
            }
        }
        Ok(server.store.wait_durable(server.store.last_lsn())?)
    }

    pub fn is_into_empty_volume(&self) -> bool {
        let txn = self.server.store.begin();
        (0..DATABASES).all(|db| txn.counter(keys_counter(db)) + txn.counter(deadlines_counter(db)) == 0)
            && crate::commands::function::stored_code(self.server).is_ok_and(|libraries| libraries.is_empty())
    }
}

/// Moves a batch of keys into the selected database, and says where to go on. Their elements stay where they are.
fn move_keys(c: &mut Call, space: Keyspace, start: &[u8]) -> Result<Option<Vec<u8>>> {
    let mut cursor = c.txn.cursor(start, Some(&prefix_end(&space.prefix())), Direction::Forward);
    c.growth = Some(pavo_store::Growth::Adds);
    while let Some(record) = c.txn.next(&mut cursor)? {
        if c.txn.bytes() >= STEP_BYTES {
            return Ok(Some(cursor.key().into()));
        }
        let body = c.body(&record)?;
        c.put(&cursor.key()[space.prefix().len()..], Head::decode(record.head())?, &body)?;
        c.txn.delete(cursor.key())?;
    }
    Ok(None)
}
