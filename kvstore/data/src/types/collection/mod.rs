//! What lists, hashes, sets, sorted sets and streams share: a metadata record, and the records under its id.

mod change;
pub(super) mod debris;
pub(super) mod node;
pub(super) mod records;
pub(super) mod removal;
pub(super) mod space;
pub(super) mod tree;
pub(super) mod walk;

use super::upkeep;
use crate::codec::fields::{Fields, damaged, put_numbers, put_slice};
use crate::codec::{HAS_DEBRIS, HAS_DUE, NEED_SHIFT, UNFINISHED};
use crate::prelude::*;
use arrayvec::ArrayVec;
use pavo_store::limits::HEAD_MAX_BYTES;
use removal::{Choice, Step};
use space::{Space, Tag};
pub use walk::Walk;

/// How many elements an operation has removed, and how many it has left. The key goes with the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Removed {
    pub count: u64,
    pub left: u64,
}

impl Removed {
    pub(super) fn of(count: u64, before: u64) -> Self {
        Self { count, left: before - count }
    }
}

/// A result that has replaced what a key held. An empty one deletes the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Replaced {
    pub len: u64,
    pub existed: bool,
}

/// What a collection keeps in the head of its metadata record, where reading it costs nothing more.
#[derive(Clone, Copy, Default)]
pub struct Summary {
    pub len: u64,
    /// Redis would have left its compact encoding by now. That shows in the order of some replies.
    pub expanded: bool,
    /// Each name has a record of its own. A list has shelves.
    pub indexed: bool,
    /// A set that has had a member that is no integer.
    pub is_mixed: bool,
    /// As [`Head::due`].
    pub due: Option<i64>,
    pub need: Need,
}

const EXPANDED: u8 = 1;
const INDEXED: u8 = 2;
const MIXED: u8 = 64;

/// ```text
/// flags | length | the next number of the [`Space`] | if it is unfinished: how many elements have yet to go
///       | if it has debris: how much | due time
/// ```
impl Summary {
    /// With the collection's records, and how many elements have yet to go.
    #[inline]
    pub(super) fn decode(head: &Head) -> Result<(Self, Space, u64)> {
        let mut fields = Fields(head.extra);
        let [flags, len, next_number] = fields.numbers()?;
        let [expanded, indexed, is_mixed] = [EXPANDED, INDEXED, MIXED].map(|flag| flags as u8 & flag != 0);
        let owed = if head.is_unfinished() { fields.number()? } else { 0 };
        let space = Space::new(head.id, next_number, if head.has_debris() { fields.number()? } else { 0 });
        Ok((Self { len, expanded, indexed, is_mixed, due: head.due(), need: head.need() }, space, owed))
    }

    pub(super) fn encode(self, next_number: u64, &Space { owed, debris, .. }: &Space) -> ArrayVec<u8, HEAD_MAX_BYTES> {
        let mut extra = ArrayVec::new();
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        let form = flag(self.expanded, EXPANDED) | flag(self.indexed, INDEXED) | flag(self.is_mixed, MIXED);
        let state = flag(owed > 0, UNFINISHED) | flag(debris > 0, HAS_DEBRIS) | flag(self.due.is_some(), HAS_DUE);
        // The top flag is also the bit that says that a number goes on, so the first byte has them all.
        put_numbers(&mut extra, [(form | state | (self.need as u8) << NEED_SHIFT).into(), self.len, next_number]);
        [owed, debris].into_iter().filter(|&count| count > 0).for_each(|count| put_numbers(&mut extra, [count]));
        self.due.inspect(|due| put_slice(&mut extra, &due.to_le_bytes()));
        extra
    }
}

pub trait Collection: Sized {
    const KIND: Kind;
    /// Of the record that an element's name leads to.
    const NAME_TAG: Tag = Tag::Name;

    /// An empty `body` with a default summary is a new collection.
    fn decode(space: Space, summary: Summary, body: Draft) -> Result<Self>;

    /// That of the metadata record, brought up to date.
    fn body(&mut self) -> &Draft;

    fn summary(&self) -> Summary;

    fn space(&mut self) -> &mut Space;

    /// Removes the next few elements of a choice. Says how many, which is 0 if there is none.
    fn remove_some(&mut self, db: &mut Db, choice: &mut Choice) -> Result<u64>;

    /// Deletes debris, of which there is some, until none is left or the step is over. No element changes.
    fn reclaim(&mut self, db: &mut Db, step: Step) -> Result;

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
    C::decode(Space::new(None, 0, 0), Summary::default(), Draft::default())
}

/// A metadata record, with its head decoded.
#[derive(Clone, Copy)]
pub(super) struct Found<'r> {
    head: Head<'r>,
    record: &'r Record,
}

impl<'r> From<&'r Entry> for Found<'r> {
    fn from(entry: &'r Entry) -> Self {
        Self { head: entry.head(), record: &entry.record }
    }
}

/// Shows `visit` a collection's record where the store left it, since every command starts here. A removal that was
/// unfinished has been finished.
#[inline(always)]
fn find<C: Collection, T>(
    db: &mut Db,
    key: &[u8],
    visit: impl FnOnce(&mut Db, Option<&Found>) -> Result<T>,
) -> Result<T> {
    #[cold]
    fn find_unusual<C: Collection>(db: &mut Db, key: &[u8]) -> Result<Option<Entry>> {
        match db.find_as(key, C::KIND)? {
            Some(entry) if entry.head().is_unfinished() => upkeep::finish_in_batch::<C>(db, &entry),
            entry => Ok(entry),
        }
    }
    let (record, entry) = (db.look_up(key), &mut None);
    let mut found = match &record {
        Ok(Some(record)) => Some(Found { head: Head::decode(record.head())?, record }),
        Ok(None) => None,
        Err(error) => return Err(error.clone().into()),
    };
    if found
        .is_some_and(|Found { head, .. }| head.kind != C::KIND || head.is_unfinished() || db.has_passed(head.deadline))
    {
        *entry = find_unusual::<C>(db, key)?;
        found = entry.as_ref().map(Found::from);
    } else {
        db.count_lookup(key, found.is_some());
    }
    visit(db, found.as_ref())
}

#[inline]
pub(super) fn decode<C: Collection>(db: &mut Db, found: Option<&Found>) -> Result<C> {
    let Some(Found { head, record }) = found else { return empty() };
    let (summary, space, _) = Summary::decode(head)?;
    C::decode(space, summary, db.txn.body(record)?.into())
}

/// Opens a collection for reading. A missing key gives an empty one.
#[inline(never)]
pub fn open<C: Collection>(db: &mut Db, key: &[u8]) -> Result<C> {
    find::<C, _>(db, key, decode)
}

pub fn open_entry<C: Collection>(db: &mut Db, entry: &Entry) -> Result<C> {
    let finished = entry.head().is_unfinished().then(|| upkeep::finish_in_batch::<C>(db, entry)).transpose()?;
    decode(db, finished.as_ref().map_or(Some(entry), Option::as_ref).map(Found::from).as_ref())
}

/// A collection's length, from its head alone.
pub fn len(db: &mut Db, key: &[u8], kind: Kind) -> Result<u64> {
    db.find_as(key, kind)?.map_or(Ok(0), |entry| len_of(&entry))
}

pub fn len_of(entry: &Entry) -> Result<u64> {
    let (summary, _, owed) = Summary::decode(&entry.head())?;
    summary.len.checked_sub(owed).ok_or_else(damaged)
}

pub(super) fn encoding(entry: &Entry) -> &'static str {
    let summary = Summary::decode(&entry.head()).map(|(summary, ..)| summary).unwrap_or_default();
    match (entry.kind, summary.expanded) {
        (Kind::List, _) if entry.id.is_some() => "quicklist",
        (Kind::Stream, _) => "stream",
        (Kind::Set, false) if !summary.is_mixed => "intset",
        (Kind::Hash, false) if summary.due.is_some() => "listpackex",
        (Kind::SortedSet, true) => "skiplist",
        (Kind::Set | Kind::Hash, true) => "hashtable",
        _ => "listpack",
    }
}

/// Changes a collection, which starts empty if its key is missing, and saves it.
///
/// If the change outgrows a batch, it is undone and run again on a staged copy. So `change` must have no other
/// effect, but on a [`super::Sink`] that it starts.
pub fn edit<C: Collection, T>(db: &mut Db, key: &[u8], change: impl FnMut(&mut Db, &mut C) -> Result<T>) -> Result<T> {
    #[inline(never)]
    fn run<C: Collection>(db: &mut Db, key: &[u8], change: Change<C>) -> Result {
        find::<C, _>(db, key, |db, found| rewrite(db, key, found, found.and_then(|it| it.head.deadline), change))
    }
    returning(change, |change| run(db, key, change))
}

/// All changes to one type share the code that runs them.
pub(super) type Change<'c, C> = &'c mut dyn FnMut(&mut Db, &mut C) -> Result;

/// Lets `run` call `change`, and gives what that last returned.
fn returning<C, T>(
    mut change: impl FnMut(&mut Db, &mut C) -> Result<T>,
    run: impl FnOnce(Change<C>) -> Result,
) -> Result<T> {
    let mut value = None;
    run(&mut |db, collection| change(db, collection).map(|new| value = Some(new)))?;
    Ok(value.expect("the change has run"))
}

/// As [`edit`], but starts from nothing and replaces whatever the key holds. `fill` may read the old value.
pub fn replace<C: Collection, T>(
    db: &mut Db,
    key: &[u8],
    deadline: Option<i64>,
    mut fill: impl FnMut(&mut Db, &mut C) -> Result<T>,
) -> Result<T> {
    let change = |db: &mut Db, collection: &mut C| {
        collection.space().changed = true;
        fill(db, collection)
    };
    returning(change, |change| rewrite(db, key, None, deadline, change))
}

/// As [`replace`], for a result that is known to be large. `fill` runs only once.
pub fn replace_once<C: Collection>(
    db: &mut Db,
    key: &[u8],
    deadline: Option<i64>,
    fill: impl FnOnce(&mut Db, &mut C) -> Result,
) -> Result {
    let mut collection: C = empty()?;
    collection.space().start_writing(db, true)?;
    let result = fill(db, &mut collection).and_then(|()| save(db, key, None, deadline, &mut collection));
    db.rebuild = None;
    result
}

/// As [`replace`], for the result of an operation on other keys.
pub fn store<C: Collection>(
    db: &mut Db,
    key: &[u8],
    mut fill: impl FnMut(&mut Db, &mut C) -> Result,
) -> Result<Replaced> {
    // A destination is not read, so it is neither a hit nor a miss.
    let lookups = core::mem::take(&mut db.interest.lookups);
    let existed = db.find(key)?.is_some();
    db.interest.lookups = lookups;
    let len = replace(db, key, None, |db, collection: &mut C| fill(db, collection).map(|()| collection.len()))?;
    Ok(Replaced { len, existed })
}

#[inline(never)]
pub(super) fn rewrite<C: Collection>(
    db: &mut Db,
    key: &[u8],
    found: Option<&Found>,
    deadline: Option<i64>,
    change: Change<C>,
) -> Result {
    let (savepoint, mut is_staged) = (db.txn.savepoint(), false);
    loop {
        let mut opened = match found {
            Some(Found { head, record }) => {
                let (summary, space, _) = Summary::decode(head)?;
                C::decode(space, summary, db.draft(key, record)?)
            }
            None => empty(),
        };
        let Ok(collection) = &mut opened else { return opened.map(drop) };
        let result = collection.space().start_writing(db, is_staged).and_then(|()| {
            let before = collection.len();
            change(db, collection)?;
            if collection.space().debris > 0 {
                make_way(db, collection, before)?;
            }
            save(db, key, found.map(|found| &found.head), deadline, collection)
        });
        if is_staged {
            db.rebuild = None;
        }
        if result.is_ok() || is_staged || !collection.space().has_outgrown_batch() {
            return result;
        }
        db.txn.restore(savepoint.clone());
        is_staged = true;
    }
}

/// New elements pay for more debris than they take room, so clients that outrun the reclaimer cannot pile it up. A set's
/// have taken the place of some.
#[cold]
fn make_way<C: Collection>(db: &mut Db, collection: &mut C, len_before: u64) -> Result {
    let added = collection.len().saturating_sub(len_before);
    if added == 0 || C::KIND == Kind::Set {
        return Ok(());
    }
    let step = Step::of_writes(db, collection.space(), 2 * added + 1);
    collection.reclaim(db, step)
}

/// `old` is what the collection was read from.
fn save<C: Collection>(
    db: &mut Db,
    key: &[u8],
    old: Option<&Head>,
    deadline: Option<i64>,
    collection: &mut C,
) -> Result {
    if !collection.is_kept() {
        return if collection.space().changed { db.remove(key).map(drop) } else { Ok(()) };
    }
    let (id, next_number) = collection.space().finish_writing(db)?;
    if collection.space().changed {
        let extra = collection.summary().encode(next_number, collection.space());
        let head = Head { kind: C::KIND, deadline, id, lead: 0, extra: &extra };
        match old {
            Some(old) => db.put_draft(key, old, head, collection.body())?,
            None => db.put(key, head, collection.body())?,
        }
    }
    Ok(())
}

/// Makes room for `len` bytes in an emptied buffer, asking first if it is large.
pub fn prepare(db: &mut Db, buffer: &mut Vec<u8>, len: usize) -> Result {
    buffer.clear();
    grow(db, buffer, len)
}

/// Makes room for `more` bytes, asking first if the buffer is large.
pub fn grow(db: &mut Db, buffer: &mut Vec<u8>, more: usize) -> Result {
    if buffer.capacity() - buffer.len() < more && buffer.len() + more > limits::UNCHARGED_MAX_BYTES {
        let more = more.max(buffer.len() / 4);
        db.charge(buffer.len() + more - buffer.capacity())?;
        buffer.try_reserve_exact(more).map_err(|_| Error::Memory)?;
    }
    Ok(())
}

/// Copies an item of a temporary collection, if there is memory for it.
pub fn keep(db: &mut Db, bytes: &[u8]) -> Result<Vec<u8>> {
    db.charge(bytes.len() + limits::ITEM_OVERHEAD_BYTES)?;
    Ok(bytes.to_vec())
}

/// Several keys, fields, members or elements.
pub trait Names<'n>: ExactSizeIterator<Item = &'n [u8]> + Clone {}

impl<'n, I: ExactSizeIterator<Item = &'n [u8]> + Clone> Names<'n> for I {}

/// Shows `visit` each name, with the prefetch of their records ahead of it.
#[inline]
pub(super) fn each_name<'n, C: Collection>(
    db: &mut Db,
    collection: &mut C,
    mut names: impl Names<'n>,
    mut visit: impl FnMut(&mut Db, &mut C, &'n [u8]) -> Result,
) -> Result {
    for done in 0..names.len() {
        collection.space().prefetch_names(db, C::NAME_TAG, done, &names);
        names.next().map_or(Ok(()), |name| visit(db, collection, name))?;
        db.pace()?;
    }
    Ok(())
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

/// The rank that an index names, where a negative one counts from the end.
pub fn rank_of(index: i64, len: u64) -> Option<u64> {
    u64::try_from(if index < 0 { index + len as i64 } else { index }).ok().filter(|&rank| rank < len)
}
