//! A transaction: reads of the newest data, and writes that nobody else sees until they are committed together.

use crate::address::Lsn;
use crate::admission::{Growth, Tier};
use crate::batch::{Batch, Floor, Old, Savepoint, Write};
use crate::body::Held;
use crate::cursor::Cursor;
use crate::direction::Direction;
use crate::draft::Draft;
use crate::error::{Error, Result};
use crate::limits::{BODY_MAX_BYTES, COUNTERS, DRAFTED_MAX_WRITES, HEAD_MAX_BYTES, KEY_MAX_BYTES, VALUE_MAX_BYTES};
use crate::local::View;
use crate::log::{self, record::FRAMING_MAX_BYTES, record::NewValue};
use crate::manifest::Snapshot;
use crate::memtable::KeyHash;
use crate::store::Store;
use crate::tree::Gap;
use crate::value::{self, Body, HeadBuffer, Record};
use crate::version::Version;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering;
use pavo_api::volume::CacheAdvice;
use pavo_api::{memory, turn};

const REMEMBERED_KEY_MAX_BYTES: usize = 64;
/// That of a transaction that has let go of its view.
const NO_EDITION: u64 = u64::MAX;

/// The last key that was read, so that a write which follows need not look it up again.
struct Remembered {
    key: [u8; REMEMBERED_KEY_MAX_BYTES],
    key_len: usize,
    hash: KeyHash,
    old: Old,
    head: HeadBuffer,
}

/// Counts the work of one operation, which fails if its command has been refused memory.
#[inline(always)]
pub(crate) fn pace(bytes: usize) -> Result<()> {
    turn::spend(turn::STEP_WORK + bytes);
    Ok(memory::check()?)
}

/// Dropping it aborts it.
pub struct Txn<'s> {
    pub(crate) store: &'s Store,
    /// `None` once it has committed.
    view: Option<Arc<View>>,
    /// [`Version::spills`] when the transaction began.
    spills: u64,
    snapshot: Option<Arc<Snapshot>>,
    pub(crate) batch: Batch,
    remembered: Option<Remembered>,
    pub(crate) advice: Option<CacheAdvice>,
    pub(crate) seen: core::cell::Cell<Lsn>,
    /// It has read a body from the log, so its cursors expect more such reads.
    pub(crate) has_read_log: core::cell::Cell<bool>,
    growth: Growth,
    /// Its view never changes, and it cannot write.
    is_fixed: bool,
    writes_made: u64,
    overlooks_gaps: bool,
}

impl Store {
    /// Starts a transaction. While it is open, no segment that it might read is reused.
    #[inline]
    pub fn begin(&self) -> Txn<'_> {
        Txn::new(self, self.view(), None)
    }

    pub fn begin_snapshot(&self, name: &[u8]) -> Result<Txn<'_>> {
        let (snapshot, epoch) = {
            let state = self.state.lock();
            state.catalog.snapshot(name).map(|snapshot| (snapshot.clone(), snapshot.readers.clone()))?
        };
        Ok(Txn::new(self, Arc::new(View { epoch, version: snapshot.version() }), Some(snapshot)))
    }
}

impl<'s> Txn<'s> {
    #[inline(always)]
    fn view(&self) -> &View {
        self.view.as_ref().expect("the transaction has not committed")
    }

    #[inline]
    fn new(store: &'s Store, view: Arc<View>, snapshot: Option<Arc<Snapshot>>) -> Self {
        let (spills, batch, seen) = (view.version.spills, Batch::default(), core::cell::Cell::default());
        let is_fixed = snapshot.is_some();
        Self {
            is_fixed,
            store,
            view: Some(view),
            spills,
            snapshot,
            batch,
            remembered: None,
            advice: None,
            seen,
            has_read_log: false.into(),
            growth: Growth::Adds,
            writes_made: 0,
            overlooks_gaps: false,
        }
    }

    #[inline]
    pub(crate) fn version(&mut self) -> &Version {
        if self.store.edition.load(Ordering::Acquire) != self.view().version.edition && !self.is_fixed {
            self.catch_up();
        }
        &self.view().version
    }

    /// The epoch stays, since records that were read earlier may still be used.
    #[cold]
    fn catch_up(&mut self) {
        if self.view().version.edition == NO_EDITION {
            self.view = Some(self.store.view());
            return;
        }
        self.view =
            Some(Arc::new(View { epoch: self.view().epoch.clone(), version: self.store.view().version.clone() }));
    }

    #[inline]
    pub(crate) fn saw(&self, lsn: Lsn) {
        self.seen.set(self.seen.get().max(lsn));
    }

    #[inline]
    fn lookup(&mut self, key: &[u8], hash: KeyHash, into: &mut Record) -> Result<Old> {
        let (store, advice) = (self.store, self.advice);
        match store.lookup(self.version(), key, hash, advice, into) {
            Ok(lsn) => self.saw(lsn),
            Err(Error::Lost(_)) if self.overlooks_gaps => *into = Record::TOMBSTONE,
            Err(error) => return Err(error),
        }
        Ok(Old::of(into, key, store.geometry))
    }

    #[cold]
    fn old_unless_lost(&mut self, key: &[u8], hash: KeyHash) -> Result<Option<Old>> {
        let store = self.store;
        Ok(store.lookup_old(self.version(), key, hash)?.map(|(old, lsn)| (self.saw(lsn), old).1))
    }

    /// For a key whose lookup has failed: whether that is because of damage, and so will last. Such a key can still be
    /// overwritten or deleted.
    #[cold]
    pub fn is_lost(&mut self, key: &[u8]) -> bool {
        self.old_unless_lost(key, self.store.hash(key)) == Ok(None)
    }

    /// As [`Self::get`], for a caller to whom a lost key is as good as a missing one.
    pub fn get_unless_lost(&mut self, key: &[u8]) -> Result<Option<Record>> {
        self.get(key).or_else(|error| if self.is_lost(key) { Ok(None) } else { Err(error) })
    }

    /// For a repair's transaction that looks up only keys which are newer than every gap.
    pub fn overlook_gaps(&mut self) {
        self.overlooks_gaps = true;
    }

    #[inline]
    pub fn get(&mut self, key: &[u8]) -> Result<Option<Record>> {
        pace(key.len())?;
        let hash = self.store.hash(key);
        if let Some(number) = self.batch.find(key, hash) {
            return Ok(Some(self.batch.writes[number].record(&self.batch.bytes)).filter(Record::is_live));
        }
        let mut record = Record::TOMBSTONE;
        let old = self.lookup(key, hash, &mut record)?;
        self.remembered = None;
        if key.len() <= REMEMBERED_KEY_MAX_BYTES {
            let remembered = Remembered {
                key: [0; REMEMBERED_KEY_MAX_BYTES],
                key_len: key.len(),
                hash,
                old,
                head: record.head_buffer(),
            };
            self.remembered.insert(remembered).key[..key.len()].copy_from_slice(key);
        }
        Ok(old.is_live.then_some(record))
    }

    /// The head of the value that a write of this key would replace. As for that write, a key that has just been read is not
    /// looked up again.
    #[inline]
    pub fn old_head<'b>(&mut self, key: &[u8], buffer: &'b mut HeadBuffer) -> Result<Option<&'b [u8]>> {
        match self.remembered.as_ref().filter(|last| last.key[..last.key_len] == *key) {
            Some(last) if self.batch.find(key, last.hash).is_some() => {}
            Some(last) => return Ok(last.old.is_live.then(|| value::keep_head(&last.head, buffer))),
            None => {}
        }
        Ok(self.get(key)?.as_ref().map(|record| value::keep_head(&record.head_buffer(), buffer)))
    }

    /// Appends a part of the body to `out`, or leaves `out` as it was. The record must come from this transaction.
    #[inline]
    pub fn read(&self, record: &Record, range: Range<usize>, out: &mut Vec<u8>) -> Result<()> {
        turn::spend(range.len());
        match record.body() {
            Body::Inline(bytes) => out.extend_from_slice(&bytes[range]),
            Body::Pending { at, len } => out.extend_from_slice(&self.batch.bytes[at..at + len][range]),
            Body::Logged(pointer, hunks) => {
                self.has_read_log.set(true);
                self.store.read_body(pointer, hunks, range, self.advice, out)?;
            }
            Body::Lost { page, .. } => {
                self.store.note_error(&Error::Lost(page));
                return Err(Error::Lost(page));
            }
        }
        Ok(())
    }

    /// The whole of it, with spare room that saves a small insertion from moving it.
    pub fn body(&self, record: &Record) -> Result<Vec<u8>> {
        let len @ 1.. = record.body_len() else { return Ok(Vec::new()) };
        let mut bytes = Vec::with_capacity(len + VALUE_MAX_BYTES);
        self.read(record, 0..len, &mut bytes).map(|()| bytes)
    }

    /// Reads the body of a record that this transaction has found under `key`, for [`Self::put_draft`].
    pub fn draft(&self, key: &[u8], record: &Record) -> Result<Draft> {
        let (bytes, old) = (self.body(record)?, Old::of(record, key, self.store.geometry));
        Ok(Draft::of(record, bytes, old, self.store.room_for_hunks(key, record.head(), &old)))
    }

    pub fn prefetch_body(&self, record: &Record) {
        if let Some(pointer) = record.pointer() {
            self.store.prefetch_range(pointer, 0..pointer.body_len());
        }
    }

    pub fn hold(&self, record: &Record) -> Held {
        match record.body() {
            Body::Inline(bytes) => Held::copy_of(bytes),
            Body::Pending { at, len } => Held::copy_of(&self.batch.bytes[at..at + len]),
            Body::Logged(pointer, _) => Held::in_log(self.store, pointer, record, self.advice),
            Body::Lost { page, len } => Held::lost(page, len),
        }
    }

    #[inline]
    pub fn put(&mut self, key: &[u8], head: &[u8], body: &[u8]) -> Result<()> {
        self.put_over(key, head, body, None)
    }

    /// As [`Self::put`], for a key that has no value unless this transaction has written it. It is not looked up.
    pub fn put_new(&mut self, key: &[u8], head: &[u8], body: &[u8]) -> Result<()> {
        debug_assert!(self.batch.find(key, self.store.hash(key)).is_some() || !matches!(self.get(key), Ok(Some(_))));
        let is_certain = self.version().gaps.is_empty();
        self.put_over(key, head, body, is_certain.then(Old::default))
    }

    /// As [`Self::put`]. A draft that was read from this key spares the lookup, and the search for a patch.
    pub fn put_draft(&mut self, key: &[u8], head: &[u8], body: &Draft) -> Result<()> {
        self.put_over(key, head, body, body.old)?;
        let number = self.batch.writes.len() - 1;
        let write = &mut self.batch.writes[number];
        if body.old.is_some() && write.is_first_of_key() && number < DRAFTED_MAX_WRITES {
            write.is_drafted = true;
            body.add_patch(head, number, &mut self.batch.patches);
        }
        Ok(())
    }

    #[inline]
    fn put_over(&mut self, key: &[u8], head: &[u8], body: &[u8], old: Option<Old>) -> Result<()> {
        if head.len() > HEAD_MAX_BYTES || body.len() > BODY_MAX_BYTES {
            return Err(Error::ValueTooLong(head.len() + body.len()));
        }
        self.write(key, Some((head, body)), old).map(|_| ())
    }

    /// Says whether the key was there, or is lost.
    pub fn delete(&mut self, key: &[u8]) -> Result<bool> {
        self.write(key, None, None)
    }

    /// `old` is what the store holds for the key, if the caller knows.
    fn write(&mut self, key: &[u8], value: NewValue<'_>, old: Option<Old>) -> Result<bool> {
        let value_len = value.map_or(0, |(head, body)| head.len() + body.len());
        let room = log::segment_capacity(self.store.geometry) - FRAMING_MAX_BYTES;
        if self.is_fixed {
            return Err(Error::SnapshotIsReadOnly);
        } else if key.len() > KEY_MAX_BYTES.min(room) {
            return Err(Error::KeyTooLong(key.len()));
        } else if key.len() + value_len > room {
            return Err(Error::ValueTooLong(value_len));
        }
        pace(key.len() + value_len)?;
        let known = self.remembered.as_ref().filter(|last| last.key[..last.key_len] == *key);
        let (hash, known) = known.map_or_else(|| (self.store.hash(key), old), |last| (last.hash, Some(last.old)));
        let replaces = self.batch.find(key, hash);
        let size = self.batch.size() - replaces.map_or(0, |number| self.batch.writes[number].size());
        if size + key.len() + value_len > self.store.options.batch_max_bytes {
            return Err(Error::BatchTooLarge(self.store.options.batch_max_bytes));
        }
        let (old, was_live) = match (replaces.map(|number| &self.batch.writes[number]), known) {
            (Some(earlier), _) => (earlier.old, !earlier.is_delete()),
            (None, Some(old)) => (old, old.is_live),
            (None, None) => {
                let found = self.lookup(key, hash, &mut { Record::TOMBSTONE });
                let old = found.or_else(|_| self.old_unless_lost(key, hash).map(|old| old.unwrap_or(Old::LOST)))?;
                (old, old.is_live)
            }
        };
        if was_live || value.is_some() {
            if self.batch.writes.capacity() == 0 {
                self.batch.borrow_buffers(&mut self.store.cores.local().spare_batch.lock());
            }
            self.batch.reserve(key.len() + value_len)?;
            self.batch.push(key, hash, value, old, replaces).advice = self.advice;
            self.writes_made += 1;
        }
        Ok(was_live)
    }

    /// Changes a counter together with the batch. Changes commute, so they need no lock.
    pub fn add(&mut self, counter: usize, change: i64) {
        assert!(counter < COUNTERS);
        self.batch.add(counter as u8, change);
        self.writes_made += u64::from(change != 0);
    }

    /// Takes this batch's change of a counter out of it.
    pub fn take_change(&mut self, counter: usize) -> i64 {
        let own = self.batch.changes.iter_mut().find(|(other, _)| usize::from(*other) == counter);
        own.map_or(0, |(_, change)| core::mem::take(change))
    }

    pub fn counter(&self, counter: usize) -> i64 {
        if let Some(snapshot) = &self.snapshot {
            return snapshot.point.counters.0[counter];
        }
        let own = self.batch.changes.iter().find(|(other, _)| usize::from(*other) == counter);
        let state = self.store.state.lock();
        self.saw(state.counters_lsn);
        state.counters.0[counter].wrapping_add(own.map_or(0, |&(_, change)| change))
    }

    /// The keys from `lower` up to but not including `upper`. Use it with [`Self::next`] of this transaction alone.
    pub fn cursor(&self, lower: &[u8], upper: Option<&[u8]>, direction: Direction) -> Cursor {
        Cursor::new(lower, upper, direction)
    }

    /// Moves to the next live key, which [`Cursor::key`] then gives. It sees this transaction's writes, and all that
    /// others had committed before its first call.
    pub fn next(&mut self, cursor: &mut Cursor) -> Result<Option<Record>> {
        Ok(self.advance(cursor)?.then(|| cursor.record().clone()))
    }

    /// As [`Self::next`], but it leaves the record in the cursor, and says whether there is one.
    #[inline]
    pub fn advance(&mut self, cursor: &mut Cursor) -> Result<bool> {
        cursor.advance(self, None)
    }

    /// As [`Self::next`], but where that would fail because of damage, it tells `on_gap` and goes on with the keys that
    /// are certain.
    pub fn next_past_damage(&mut self, cursor: &mut Cursor, on_gap: &mut dyn FnMut(&Gap)) -> Result<Option<Record>> {
        Ok(cursor.advance(self, Some(on_gap))?.then(|| cursor.record().clone()))
    }

    /// Sets the cache priority of the leaf and log pages that the following reads and writes go through.
    pub fn set_advice(&mut self, advice: Option<CacheAdvice>) {
        self.advice = advice;
    }

    /// Says how little the batch adds, so that a full volume takes it. One of deletes alone need not say so.
    pub fn set_growth(&mut self, growth: Growth) {
        self.growth = growth;
    }

    /// Says that the commit must fail rather than wait for space. That is for a caller with another transaction open,
    /// whose wait would keep the space from being freed, for every writer. It can then use [`Self::make_room`].
    pub fn never_wait_for_space(&mut self) {
        self.batch.is_impatient = true;
    }

    pub fn savepoint(&self) -> Savepoint {
        self.batch.savepoint()
    }

    /// Undoes the writes since the savepoint. Records that they gave must not be read afterwards.
    pub fn restore(&mut self, savepoint: Savepoint) {
        self.batch.restore(savepoint);
    }

    /// Frees the memory of writes that later ones have replaced. No record from before may be read afterwards, and no
    /// savepoint restored but the one whose floor this is, and older ones.
    #[inline]
    pub fn drop_replaced(&mut self, floor: Floor) {
        self.batch.drop_replaced(floor);
    }

    /// Lets go of the segments that this keeps from being freed, until it next reads. Records and cursors from before must
    /// not be used afterwards.
    #[cold]
    pub fn let_go(&mut self) {
        assert!(!self.is_fixed);
        let version = Version { edition: NO_EDITION, ..Version::default() };
        (self.view, self.remembered) = (Some(Arc::new(View { epoch: Arc::default(), version })), None);
    }

    /// Lets go of the segments that this keeps from being freed, and waits for room for so many bytes. Records and
    /// cursors from before must not be used afterwards.
    #[cold]
    pub fn make_room(&mut self, bytes: u64) -> Result<()> {
        assert!(self.snapshot.is_none());
        self.view = Some(Arc::new(View { epoch: Arc::default(), version: Version::default() }));
        let result = self.store.make_room(bytes);
        self.view = Some(self.store.view());
        result
    }

    /// From here on it reads the store as it is at one moment during this call, and cannot write. That costs a spill of
    /// L0, and holds up nobody. Records and cursors from before must not be used afterwards. Says whether it could.
    #[cold]
    pub fn fix_view(&mut self) -> Result<bool> {
        assert!(self.batch.writes.is_empty());
        if !self.is_fixed {
            self.view = Some(Arc::new(View { epoch: Arc::default(), version: Version::default() }));
            let fixed = memory::unmetered(|| self.store.fixed_view());
            self.is_fixed = fixed.is_some();
            let (view, table_bytes) = fixed.unwrap_or_else(|| (self.store.view(), 0));
            (self.view, self.remembered) = (Some(view), None);
            // The table stays in memory after its spill.
            memory::afford(table_bytes)?;
            memory::note(table_bytes);
        }
        Ok(self.is_fixed)
    }

    /// The size of the batch, which [`Store::batch_max_bytes`] limits.
    pub fn bytes(&self) -> usize {
        self.batch.size()
    }

    /// Counts every write and change of a counter, also those that were replaced or undone.
    pub fn writes_made(&self) -> u64 {
        self.writes_made
    }

    /// The last batch whose writes this transaction has read, if that may not be durable yet.
    pub fn seen(&self) -> Lsn {
        self.seen.get()
    }

    fn shrink_bodies(&mut self) {
        self.version();
        let view = self.view.as_ref().expect("the transaction has not committed");
        self.store.find_patches(&view.version, &mut self.batch);
        self.store.pack(&mut self.batch);
    }

    /// Applies the batch, and gives the LSN that must be durable before anyone hears of this transaction. It may wait
    /// for room, but not for the batch to reach the device.
    #[inline]
    pub fn commit(mut self) -> Result<Lsn> {
        self.commit_then(&mut |_| {})
    }

    /// As [`Self::commit`]. If the batch is applied, `then` runs before the next one can be. It runs under the store's
    /// spin lock, so it must not use the store or drop a [`Held`].
    ///
    /// The transaction must not be used again. It is borrowed, because it is large enough that a move would show.
    #[inline]
    pub fn commit_then(&mut self, then: &mut dyn FnMut(Lsn)) -> Result<Lsn> {
        self.batch.changes.retain(|&(_, change)| change != 0);
        if self.batch.changes.is_empty() && !self.batch.writes.iter().any(|write| write.has_effect()) {
            return Ok(self.seen.get());
        }
        if self.snapshot.is_some() {
            return Err(Error::SnapshotIsReadOnly);
        }
        memory::check()?;
        let tier = Tier::of(&self.batch, self.growth);
        if self.batch.writes.iter().any(Write::has_logged_body) {
            memory::unmetered(|| self.shrink_bodies());
        }
        // A writer that waits for space must not be what keeps it from being freed.
        self.view = None;
        // The log and L0 have limits of their own.
        let result = memory::unmetered(|| self.store.write(&mut self.batch, tier, self.spills, then));
        self.batch.return_buffers(&mut self.store.cores.local().spare_batch.lock());
        result
    }
}
