//! The ids that producers gave their recent messages, by which a stream knows one that is sent again.
//!
//! ```text
//! seconds | most | producers | added | repeated | tree
//! 0 | entry id | producer | message          oldest first, to forget them by age
//! 1 | producer | entry id | message          oldest first for each producer, to forget them by number
//! 2 | producer | message  ->  entry id
//! ```
//!
//! A producer is its name behind its length, as u64 BE. The tree has all three keys for each message.

use super::{EntryId, Stream};
use crate::codec::fields::{Fields, damaged, put_numbers};
use crate::prelude::*;
use crate::types::collection::space::Space;
use crate::types::collection::tree::Tree;
use crate::types::collection::{Walk, check_name, edit, keep};
use core::ops::Range;
use xxhash_rust::xxh3::Xxh3Default;

type Visit<'v> = dyn FnMut(&mut Db, Message, EntryId, Option<u64>) -> Result + 'v;

const BY_AGE: u8 = 0;
const BY_PRODUCER: u8 = 1;
const BY_MESSAGE: u8 = 2;
/// Old ids are forgotten together, this often.
const DUE_GRAIN_MS: i64 = 1000;

/// For how long a producer's ids are kept, and how many.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Window {
    pub seconds: u64,
    pub most: u64,
}

impl Window {
    /// What Redis gives a stream whose dump does not say.
    pub const USUAL: Self = Self { seconds: 100, most: 100 };
    pub const WIDEST: Self = Self { seconds: 86_400, most: 10_000 };

    /// The first moment at which the message that became this entry is forgotten.
    fn end_of(self, id: EntryId) -> i64 {
        id.millis().saturating_add(self.seconds * 1000).min(i64::MAX as u64 / 2) as i64
    }
}

#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub producer: &'a [u8],
    pub id: &'a [u8],
}

impl<'a> Message<'a> {
    fn keys(self, entry: EntryId) -> [Vec<u8>; 3] {
        let (len, entry) = ((self.producer.len() as u64).to_be_bytes(), entry.key());
        let parts: [[&[u8]; 5]; 3] = [
            [&[BY_AGE], &entry, &len, self.producer, self.id],
            [&[BY_PRODUCER], &len, self.producer, &entry, self.id],
            [&[BY_MESSAGE], &len, self.producer, &[], self.id],
        ];
        parts.map(|parts| parts.concat())
    }

    /// From a key of the first two kinds.
    fn of_key(key: &'a [u8]) -> Option<(Self, EntryId)> {
        let (&kind, mut rest) = key.split_first()?;
        let mut take = |len| rest.split_off(..len);
        let leading = if kind == BY_AGE { take(16) } else { None };
        let len = u64::from_be_bytes(take(8)?.try_into().ok()?);
        let (producer, entry) = (take(len as usize)?, leading.or_else(|| take(16))?);
        Some((Self { producer, id: rest }, EntryId::from_key(entry).ok()?))
    }
}

/// The id of a message that is known by its fields and values, in any order. It is the one that Redis gives.
#[cold]
pub fn id_of_contents<'p>(mut parts: impl Iterator<Item = &'p [u8]>) -> [u8; 16] {
    let (mut sums, mut parities) = ([0_u64; 2], [0_u64; 2]);
    while let (Some(field), Some(value)) = (parts.next(), parts.next()) {
        let mut hasher = Xxh3Default::new();
        for piece in
            [field, &(field.len() as u64).to_le_bytes(), value].iter().flat_map(|it| it.chunks(limits::CHUNK_BYTES))
        {
            pavo_api::turn::spend(piece.len());
            hasher.update(piece);
        }
        let hash = hasher.digest128();
        for (index, half) in [hash as u64, (hash >> 64) as u64].into_iter().enumerate() {
            (sums[index], parities[index]) = (sums[index].wrapping_add(half), parities[index] ^ half);
        }
    }
    let [low, high] = [0, 1].map(|index| u128::from(sums[index] ^ parities[1 - index].rotate_left(1)));
    (high << 64 | low).to_le_bytes()
}

pub struct Producers {
    pub window: Window,
    /// Those that have an id kept.
    pub count: u64,
    pub added: u64,
    pub repeated: u64,
    pub(super) due: Option<i64>,
    tree: Tree,
}

impl Producers {
    pub fn new(window: Window) -> Self {
        Self { window, count: 0, added: 0, repeated: 0, due: None, tree: Tree::default() }
    }

    pub(super) fn decode(fields: &mut Fields, due: Option<i64>) -> Result<Self> {
        let [seconds, most, count, added, repeated] = fields.numbers()?;
        Ok(Self { window: Window { seconds, most }, count, added, repeated, due, tree: Tree::decode(fields)? })
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        put_numbers(out, [self.window.seconds, self.window.most, self.count, self.added, self.repeated]);
        self.tree.encode(out);
    }

    pub fn messages(&self) -> u64 {
        self.tree.len() / 3
    }

    /// Whether a stream without them would answer a producer otherwise.
    pub(super) fn matter(&self) -> bool {
        self.messages() > 0 || self.window != Window::USUAL
    }

    /// Of a producer's keys of the second kind.
    fn ranks_of(&self, db: &mut Db, space: &mut Space, producer: &[u8]) -> Result<Range<u64>> {
        let prefix = [&[BY_PRODUCER][..], &(producer.len() as u64).to_be_bytes(), producer].concat();
        Ok(self.tree.rank(db, space, &prefix)?..self.tree.rank(db, space, &prefix_end(&prefix))?)
    }

    fn key_at(&self, db: &mut Db, space: &mut Space, rank: u64) -> Result<Vec<u8>> {
        keep_key(db, &mut Walk::new(rank..rank + 1, false), (&self.tree, space))?.ok_or_else(damaged)
    }

    fn find(&self, db: &mut Db, space: &mut Space, message: Message) -> Result<Option<EntryId>> {
        let [.., key] = message.keys(EntryId::MIN);
        self.tree.get(db, space, &key)?.as_deref().map(EntryId::from_key).transpose()
    }

    fn forget(&mut self, db: &mut Db, space: &mut Space, (message, entry): (Message, EntryId)) -> Result {
        message
            .keys(entry)
            .iter()
            .try_for_each(|key| self.tree.remove(db, space, key)?.map(drop).ok_or_else(damaged))?;
        self.count -= u64::from(self.ranks_of(db, space, message.producer)?.is_empty());
        Ok(())
    }

    /// Forgets up to `most` ids that are too old, and sets the due time by the next.
    fn forget_old(&mut self, db: &mut Db, space: &mut Space, most: usize) -> Result {
        for done in 0.. {
            let key = (self.messages() > 0).then(|| self.key_at(db, space, 0)).transpose()?;
            let oldest = key.as_deref().map(|key| Message::of_key(key).ok_or_else(damaged)).transpose()?;
            let end = oldest.map(|(_, entry)| self.window.end_of(entry));
            match oldest.filter(|_| done < most && end <= Some(db.now())) {
                Some(oldest) => self.forget(db, space, oldest)?,
                None => {
                    (self.due, space.changed) = (end.map(|end| end - end % DUE_GRAIN_MS + DUE_GRAIN_MS), true);
                    break;
                }
            }
        }
        Ok(())
    }
}

fn keep_key(db: &mut Db, walk: &mut Walk, mut source: (&Tree, &mut Space)) -> Result<Option<Vec<u8>>> {
    walk.next(db, &mut source)?.map(|(key, _)| keep(db, key)).transpose()
}

impl Stream {
    pub fn window(&self, db: &Db) -> Window {
        let [seconds, most] = [Setting::StreamIdmpDuration, Setting::StreamIdmpMaxsize].map(|it| db.setting(it) as u64);
        self.producers.as_ref().map_or(Window { seconds, most }, |producers| producers.window)
    }

    /// The entry that a message has become, if that is still known.
    #[cold]
    pub fn entry_of(&mut self, db: &mut Db, message: Message) -> Result<Option<EntryId>> {
        let Some(producers) = &self.producers else { return Ok(None) };
        Ok(producers.find(db, &mut self.space, message)?.filter(|&entry| producers.window.end_of(entry) > db.now()))
    }

    pub(super) fn count_repeat(&mut self) {
        if let Some(producers) = &mut self.producers {
            (producers.repeated, self.space.changed) = (producers.repeated.wrapping_add(1), true);
        }
    }

    #[cold]
    pub fn remember(&mut self, db: &mut Db, message: Message, entry: EntryId) -> Result {
        check_name(message.producer).and(check_name(message.id))?;
        let window = self.window(db);
        let (producers, space) = (self.producers.get_or_insert_with(|| Producers::new(window)), &mut self.space);
        if let Some(old) = producers.find(db, space, message)? {
            producers.forget(db, space, (message, old))?;
        }
        for key in message.keys(entry) {
            producers.tree.put(db, space, &key, &entry.key()[..if key[0] == BY_MESSAGE { 16 } else { 0 }])?;
        }
        let ranks = producers.ranks_of(db, space, message.producer)?;
        (producers.count, producers.added) =
            (producers.count + u64::from(ranks.end - ranks.start == 1), producers.added.wrapping_add(1));
        if ranks.end - ranks.start > window.most {
            let key = producers.key_at(db, space, ranks.start)?;
            producers.forget(db, space, Message::of_key(&key).ok_or_else(damaged)?)?;
        }
        // A replica has no reaper, so each new id takes more than one old one along.
        producers.forget_old(db, space, 2)
    }

    /// Shows `visit` each message that is kept: by producer, oldest first. The first of a producer comes with their number.
    #[cold]
    pub fn each_message(&mut self, db: &mut Db, visit: &mut Visit) -> Result {
        let Some(producers) = &self.producers else { return Ok(()) };
        let (first, mut end) = (producers.messages(), 0);
        let mut walk = Walk::new(first..2 * first, false);
        for rank in first..2 * first {
            let key = keep_key(db, &mut walk, (&producers.tree, &mut self.space))?.ok_or_else(damaged)?;
            let (message, entry) = Message::of_key(&key).ok_or_else(damaged)?;
            let is_first = rank >= end;
            if is_first {
                end = producers.ranks_of(db, &mut self.space, message.producer)?.end;
            }
            visit(db, message, entry, is_first.then_some(end - rank))?;
        }
        Ok(())
    }
}

/// Changes the parts of the window that are given. If it differs then, all ids are forgotten, and this says so.
#[cold]
pub fn configure(db: &mut Db, key: &[u8], seconds: Option<u64>, most: Option<u64>) -> Result<bool> {
    edit(db, key, |db, stream: &mut Stream| {
        let old = stream.window(db);
        let window = Window { seconds: seconds.unwrap_or(old.seconds), most: most.unwrap_or(old.most) };
        if window == old || !stream.exists {
            return Ok(false);
        }
        stream.create();
        let producers = stream.producers.get_or_insert_with(|| Producers::new(window));
        (producers.window, producers.count, producers.due) = (window, 0, None);
        producers.tree.clear(db, &mut stream.space).map(|()| true)
    })
}

/// Notes that an entry which is there came from this message. Says whether that was news.
#[cold]
pub fn record(db: &mut Db, key: &[u8], message: Message, entry: EntryId) -> Result<bool> {
    edit(db, key, |db, stream: &mut Stream| match stream.entry_of(db, message)? {
        _ if !stream.exists => Err(NO_SUCH_KEY),
        known if db.follows_primary() && known != Some(entry) => stream.remember(db, message, entry).map(|()| true),
        _ if !db.follows_primary() && !stream.contains(db, entry)? => Err("ERR No such message in stream".into()),
        None => stream.remember(db, message, entry).map(|()| true),
        Some(known) if known == entry => Ok(false),
        Some(_) => Err("ERR IID already exists for this producer with a different stream ID".into()),
    })
}

/// Forgets some of the ids that are too old, and says whether there are more.
#[cold]
pub(in crate::types) fn reap(db: &mut Db, key: &[u8]) -> Result<bool> {
    edit(db, key, |db, stream: &mut Stream| {
        let Some(producers) = &mut stream.producers else { return Ok(false) };
        producers.forget_old(db, &mut stream.space, limits::PREFETCH_MAX_RECORDS)?;
        Ok(db.has_passed(producers.due))
    })
}
