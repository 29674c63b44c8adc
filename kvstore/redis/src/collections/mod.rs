//! Lists, hashes, sets, sorted sets and streams as records of the store. docs/data-layout.md draws each.
//!
//! A command opens a collection, works on it, and saves it. Nothing of it stays in memory between commands.

mod codec;
mod draw;
pub mod limits;
mod list;
mod node;
mod removal;
mod salvage;
mod sorted_set;
mod space;
pub mod stream;
mod table;
mod tree;
mod unfinished;
mod walk;

pub use list::{End, List, Matches};
pub use removal::{Choice, Removal, remove_arguments, remove_names};
pub use salvage::{Salvaged, readable, salvage};
pub use sorted_set::SortedSet;
pub use space::{Space, Stored, Tag};
pub use table::{Hash, Set, Table};
pub use unfinished::{continue_removal, is_unfinished};
pub use walk::Walk;

use crate::prelude::*;
use codec::{Fields, put_numbers};

/// What a collection keeps in the head of its metadata record, where reading it costs nothing more.
#[derive(Clone, Copy, Default)]
pub struct Summary {
    pub len: u64,
    /// Redis would have left its compact encoding by now. That shows in the order of some replies.
    pub expanded: bool,
    /// Each name has a record of its own.
    pub indexed: bool,
}

/// The flag of a collection that is in the middle of a [`Removal`].
const UNFINISHED: u8 = 4;

/// ```text
/// flags | length | the next number of the [`Space`] | if it is unfinished: how many elements have yet to go
/// ```
impl Summary {
    fn decode(entry: &Entry) -> Result<(Self, u64, u64)> {
        let mut fields = Fields(entry.extra());
        let [flags, len, next_number] = fields.numbers()?;
        let owed = if flags & u64::from(UNFINISHED) == 0 { 0 } else { fields.number()? };
        Ok((Self { len, expanded: flags & 1 != 0, indexed: flags & 2 != 0 }, next_number, owed))
    }

    fn encode(self, next_number: u64, owed: u64) -> Vec<u8> {
        let mut extra = Vec::with_capacity(16);
        let flags = u8::from(self.expanded) | u8::from(self.indexed) << 1 | if owed > 0 { UNFINISHED } else { 0 };
        put_numbers(&mut extra, [flags.into(), self.len, next_number]);
        if owed > 0 {
            put_numbers(&mut extra, [owed]);
        }
        extra
    }
}

pub trait Collection: Sized {
    const KIND: Kind;

    /// An empty `body` with a default summary is a new collection.
    fn decode(space: Space, summary: Summary, body: Vec<u8>) -> Result<Self>;

    fn take_body(&mut self) -> Vec<u8>;

    fn summary(&self) -> Summary;

    fn space(&mut self) -> &mut Space;

    /// Removes the next few elements of a choice, and no more than `most`. Says how many, which is 0 if there is none.
    fn remove_some(&mut self, c: &mut Call, choice: &mut Choice, most: u64) -> Result<u64>;

    /// If the key goes with its last element, gives it up, leaves its records to the sweeper, and says so. Nothing may
    /// be added afterwards.
    fn abandon(&mut self) -> bool;

    fn len(&self) -> u64 {
        self.summary().len
    }

    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the key is to exist.
    fn is_kept(&self) -> bool {
        !self.is_empty()
    }
}

pub fn empty<C: Collection>() -> Result<C> {
    C::decode(Space::new(None, 0), Summary::default(), Vec::new())
}

fn decode<C: Collection>(c: &mut Call, entry: Option<&Entry>) -> Result<C> {
    let Some(entry) = entry else { return empty() };
    let (summary, next_number, _) = Summary::decode(entry)?;
    C::decode(Space::new(entry.id, next_number), summary, c.body(&entry.record)?)
}

/// Opens a collection for reading. A missing key gives an empty one.
pub fn open<C: Collection>(c: &mut Call, key: &[u8]) -> Result<C> {
    c.find_as(key, C::KIND)?.map_or_else(empty, |entry| open_entry(c, &entry))
}

pub fn open_entry<C: Collection>(c: &mut Call, entry: &Entry) -> Result<C> {
    if is_unfinished(&entry.head()) {
        let entry = unfinished::finish_in_batch::<C>(c, entry)?;
        return decode(c, entry.as_ref());
    }
    decode(c, Some(entry))
}

/// Replies with a collection's length, from its head alone.
pub fn reply_len(c: &mut Call, key: &[u8], kind: Kind) -> Result {
    let head = c.find_as(key, kind)?.as_ref().map(Summary::decode).transpose()?;
    let len = head.map_or(Some(0), |(summary, _, owed)| summary.len.checked_sub(owed)).ok_or_else(codec::damaged)?;
    c.out.integer(len as i64);
    Ok(())
}

/// The name of the encoding that Redis would have.
pub fn encoding(entry: &Entry) -> &'static str {
    match (entry.kind, Summary::decode(entry).is_ok_and(|(summary, ..)| summary.expanded)) {
        (Kind::List, _) => "quicklist",
        (Kind::Stream, _) => "stream",
        (Kind::Set, false) => "intset",
        (Kind::SortedSet, true) => "skiplist",
        (_, true) => "hashtable",
        (_, false) => "listpack",
    }
}

/// Changes a collection, which starts empty if its key is missing, and saves it.
///
/// If the change outgrows a batch, it is undone with its reply and run again on an unpublished copy. So `change` must
/// have no other effect.
pub fn edit<C: Collection, T>(
    c: &mut Call,
    key: &[u8],
    change: impl FnMut(&mut Call, &mut C) -> Result<T>,
) -> Result<T> {
    let mut entry = c.find_as(key, C::KIND)?;
    if let Some(found) = entry.take_if(|entry| is_unfinished(&entry.head())) {
        entry = unfinished::finish_in_batch::<C>(c, &found)?;
    }
    rewrite(c, key, entry.as_ref(), entry.as_ref().and_then(|entry| entry.deadline), change)
}

/// As [`edit`], but starts from nothing and replaces whatever the key holds. `fill` may read the old value.
pub fn replace<C: Collection, T>(
    c: &mut Call,
    key: &[u8],
    deadline: Option<i64>,
    mut fill: impl FnMut(&mut Call, &mut C) -> Result<T>,
) -> Result<T> {
    rewrite(c, key, None, deadline, |c, collection: &mut C| {
        collection.space().changed = true;
        fill(c, collection)
    })
}

/// As [`replace`], for a result that is known to be large. `fill` runs only once.
pub fn replace_once<C: Collection>(
    c: &mut Call,
    key: &[u8],
    deadline: Option<i64>,
    fill: impl FnOnce(&mut Call, &mut C) -> Result,
) -> Result {
    let mut collection: C = empty()?;
    collection.space().start_writing(c, true)?;
    let result = fill(c, &mut collection).and_then(|()| save(c, key, deadline, &mut collection));
    c.rebuild = None;
    result
}

/// Stores a command's result at `key`, announces it, and replies with its length.
pub fn store<C: Collection>(
    c: &mut Call,
    key: &[u8],
    (class, name): (u32, &'static str),
    mut fill: impl FnMut(&mut Call, &mut C) -> Result,
) -> Result {
    let existed = c.find(key)?.is_some();
    let len = replace(c, key, None, |c, collection: &mut C| fill(c, collection).map(|()| collection.len()))?;
    if len > 0 {
        c.changed(class, name, key);
    } else if existed {
        c.changed(event::GENERIC, "del", key);
    }
    c.out.integer(len as i64);
    Ok(())
}

/// Announces a removal that has left `left` elements.
pub fn announce(c: &mut Call, class: u32, name: &'static str, key: &[u8], left: u64) {
    c.changed(class, name, key);
    if left == 0 {
        c.changed(event::GENERIC, "del", key);
    }
}

fn rewrite<C: Collection, T>(
    c: &mut Call,
    key: &[u8],
    entry: Option<&Entry>,
    deadline: Option<i64>,
    mut change: impl FnMut(&mut Call, &mut C) -> Result<T>,
) -> Result<T> {
    let (savepoint, reply_len) = (c.txn.savepoint(), c.out.bytes().len());
    let mut attempt = |c: &mut Call, collection: &mut C, in_draft| {
        collection.space().start_writing(c, in_draft)?;
        let value = change(c, collection)?;
        save(c, key, deadline, collection).map(|()| value)
    };
    let mut collection: C = decode(c, entry)?;
    let result = attempt(c, &mut collection, false);
    if result.is_ok() || !collection.space().has_outgrown_batch() {
        return result;
    }
    c.txn.restore(savepoint);
    c.out.truncate(reply_len);
    collection = decode(c, entry)?;
    let result = attempt(c, &mut collection, true);
    c.rebuild = None;
    result
}

fn save<C: Collection>(c: &mut Call, key: &[u8], deadline: Option<i64>, collection: &mut C) -> Result {
    if !collection.is_kept() {
        return if collection.space().changed { c.remove(key).map(drop) } else { Ok(()) };
    }
    let (id, next_number) = collection.space().finish_writing(c)?;
    if collection.space().changed {
        let extra = collection.summary().encode(next_number, collection.space().owed);
        c.put(key, Head { kind: C::KIND, deadline, id, extra: &extra }, &collection.take_body())?;
    }
    Ok(())
}

/// Makes room for `len` bytes in an emptied buffer, at the client's expense if it is large.
pub fn prepare(c: &mut Call, buffer: &mut Vec<u8>, len: usize) -> Result {
    buffer.clear();
    grow(c, buffer, len)
}

/// Makes room for `more` bytes, at the client's expense if the buffer is large.
pub fn grow(c: &mut Call, buffer: &mut Vec<u8>, more: usize) -> Result {
    if buffer.capacity() - buffer.len() < more && buffer.len() + more > limits::UNCHARGED_MAX_BYTES {
        let more = more.max(buffer.len() / 4);
        c.charge(buffer.len() + more - buffer.capacity())?;
        buffer.try_reserve_exact(more).map_err(|_| Error::Memory)?;
    }
    Ok(())
}

/// Copies an item of a temporary collection, at the client's expense.
pub fn keep(c: &mut Call, bytes: &[u8]) -> Result<Vec<u8>> {
    c.charge(bytes.len() + limits::ITEM_OVERHEAD_BYTES)?;
    Ok(bytes.to_vec())
}

pub fn check_name(name: &[u8]) -> Result {
    match name.len() {
        ..=limits::NAME_MAX_BYTES => Ok(()),
        len => Err(format!("ERR a field, member or name of {len} bytes is over the limit of 1 MiB").into()),
    }
}

/// The ranks that Redis's inclusive `start` and `stop` select, where a negative one counts from the end.
pub fn select_ranks(start: i64, stop: i64, len: u64) -> core::ops::Range<u64> {
    let from_start = |index: i64| if index < 0 { index + len as i64 } else { index };
    let (start, stop) = (from_start(start).max(0), from_start(stop).min(len as i64 - 1));
    if start > stop { 0..0 } else { start as u64..stop as u64 + 1 }
}
