//! A transaction's writes, before they are committed.
//!
//! A write that a later one replaces stays, for the records that point into it and the savepoints that go back to it,
//! until [`Batch::drop_replaced`]. It takes memory until then, but does not count towards the batch's limit.
//!
//! - Until the commit, a key has one write that is not void: its last.
//! - Until they are packed, the writes lie one after another in `bytes`, and `replaced_bytes` is the size of the void ones.
//! - Buffers change hands only while they are empty.

use crate::address::Geometry;
use crate::direction::Direction;
use crate::limits::INLINE_MAX_BYTES;
use crate::log::record::{FRAMING_MAX_BYTES, Form, NewValue};
use crate::memtable::KeyHash;
use crate::packing::Packer;
use crate::tree;
use crate::value::{Body, Pointer, Record};
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::mem::swap;
use core::ops::Bound;
use pavo_api::runtime::OutOfMemory;
use pavo_api::volume::CacheAdvice;
use pavo_api::{memory, turn};

/// Up to this many writes are searched one by one.
const UNINDEXED_MAX_WRITES: usize = 128;
/// Spare buffers are charged to nobody.
const SPARE_MAX_BYTES: usize = 48 << 10;
/// A batch drops its replaced writes, and its buffers grow by less than double, only past this.
const SMALL_MAX_BYTES: usize = 128 << 10;

/// What the store held for a key when the transaction looked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Old {
    pub is_live: bool,
    pub pointer: Option<Pointer>,
    pub charged_bytes: u32,
    pub hunks_len: u8,
}

impl Old {
    /// For a key in a damaged block. If it had a body in the log, that stays counted until its segment is rescued.
    pub const LOST: Self = Self { is_live: true, pointer: None, charged_bytes: 0, hunks_len: 0 };

    #[inline]
    pub fn of(record: &Record, key: &[u8], geometry: Geometry) -> Self {
        let charged_bytes = record.charge(key, geometry).map_or(0, |charge| charge.bytes);
        Self {
            is_live: record.is_live(),
            pointer: record.pointer(),
            charged_bytes,
            hunks_len: record.hunks().len() as u8,
        }
    }

    /// A base keeps its space until it is replaced, so a body that has shrunk by a quarter is written whole.
    #[inline]
    pub fn may_be_base_of(self, body_len: usize) -> bool {
        body_len > INLINE_MAX_BYTES && self.pointer.is_some_and(|base| body_len >= (base.len - base.len / 4) as usize)
    }
}

/// Its key, head and body follow one another in [`Batch::bytes`].
#[derive(Clone, Copy)]
pub(crate) struct Write {
    start: usize,
    key_len: u32,
    /// The lengths of the head and the body, or `None` for a delete.
    value: Option<(u8, u32)>,
    /// The earlier write of the same key that this one replaces.
    replaces: Option<u32>,
    /// Replaced by a later write, or overtaken. It is not committed.
    pub is_void: bool,
    /// Its draft has said whether it can be a patch.
    pub is_drafted: bool,
    pub form: Form,
    pub hash: KeyHash,
    pub old: Old,
    pub advice: Option<CacheAdvice>,
}

/// A way to commit a write, as long as its key still holds `old`.
#[derive(Clone)]
pub(crate) struct Patch {
    pub write: usize,
    pub old: Old,
    /// That of the old value.
    pub check: u32,
    pub record: Record,
}

/// A moment in a transaction that it can go back to.
#[derive(Clone, Debug)]
pub struct Savepoint {
    writes: usize,
    changes: Vec<(u8, i64)>,
}

/// The writes that a savepoint keeps. The default is none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Floor(usize);

impl Savepoint {
    pub fn floor(&self) -> Floor {
        Floor(self.writes)
    }
}

#[derive(Default)]
pub(crate) struct Batch {
    pub bytes: Vec<u8>,
    pub writes: Vec<Write>,
    /// The last write of each key, among the first `indexed` writes.
    index: BTreeMap<Box<[u8]>, u32>,
    indexed: usize,
    /// A bit for the hash of each key that has been written.
    written: [u64; 4],
    /// The size of the writes that have been replaced.
    replaced_bytes: usize,
    /// Its size after it last dropped them.
    kept_bytes: usize,
    pub changes: Vec<(u8, i64)>,
    /// In the order of their writes. Drafts bring their own, and others are found at the commit.
    pub patches: Vec<Patch>,
    /// Fails rather than waits for space.
    pub is_impatient: bool,
}

impl Write {
    #[inline]
    pub fn key<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.start..][..self.key_len as usize]
    }

    #[inline]
    pub fn value<'a>(&self, bytes: &'a [u8]) -> NewValue<'a> {
        let (head_len, body_len) = self.value.map(|(head, body)| (usize::from(head), body as usize))?;
        Some(bytes[self.start + self.key_len as usize..][..head_len + body_len].split_at(head_len))
    }

    #[inline]
    fn len(&self) -> usize {
        self.key_len as usize + self.value.map_or(0, |(head, body)| usize::from(head) + body as usize)
    }

    /// What it adds to the size of its batch.
    #[inline]
    pub fn size(&self) -> usize {
        self.len() + size_of::<Self>()
    }

    pub fn is_first_of_key(&self) -> bool {
        self.replaces.is_none()
    }

    pub fn is_delete(&self) -> bool {
        self.value.is_none()
    }

    pub fn has_logged_body(&self) -> bool {
        self.value.is_some_and(|(_, body_len)| body_len as usize > INLINE_MAX_BYTES)
    }

    /// A delete of a key that only this batch created comes to nothing.
    #[inline]
    pub fn has_effect(&self) -> bool {
        !self.is_void && (self.value.is_some() || self.old.is_live)
    }

    pub fn record(&self, bytes: &[u8]) -> Record {
        match self.value(bytes) {
            None => Record::TOMBSTONE,
            Some((head, body)) if body.len() <= INLINE_MAX_BYTES => Record::new(head, Body::Inline(body)),
            Some((head, body)) => {
                let at = self.start + self.key_len as usize + head.len();
                Record::new(head, Body::Pending { at, len: body.len() })
            }
        }
    }
}

#[cold]
fn grow<T>(items: &mut Vec<T>, more: usize) -> Result<(), OutOfMemory> {
    let old = items.capacity();
    let new = (items.len() + more).max(old + if old * size_of::<T>() < SMALL_MAX_BYTES { old } else { old / 4 });
    memory::afford((new - old) * size_of::<T>())?;
    items.try_reserve_exact(new - items.len()).map_err(|_| OutOfMemory)
}

impl Batch {
    /// Takes over the buffers of `spare`, before the first write.
    #[inline]
    pub fn borrow_buffers(&mut self, spare: &mut Self) {
        debug_assert!(self.writes.is_empty() && spare.writes.is_empty());
        swap(&mut self.bytes, &mut spare.bytes);
        swap(&mut self.writes, &mut spare.writes);
        swap(&mut self.patches, &mut spare.patches);
        if self.changes.is_empty() {
            swap(&mut self.changes, &mut spare.changes);
        }
    }

    /// Leaves the buffers to the next batch, unless they have grown large.
    #[inline]
    pub fn return_buffers(&mut self, spare: &mut Self) {
        if self.bytes.capacity() + self.writes.capacity() * size_of::<Write>() <= SPARE_MAX_BYTES {
            self.bytes.clear();
            self.writes.clear();
            self.patches.clear();
            self.changes.clear();
            self.borrow_buffers(spare);
        }
    }

    fn whole_size(&self) -> usize {
        self.bytes.len() + self.writes.len() * size_of::<Write>()
    }

    /// The memory that the writes which are not replaced take, near enough.
    #[inline]
    pub fn size(&self) -> usize {
        self.whole_size() - self.replaced_bytes
    }

    /// Makes room for a write of so many bytes.
    #[inline]
    pub fn reserve(&mut self, bytes: usize) -> Result<(), OutOfMemory> {
        if self.bytes.capacity() - self.bytes.len() < bytes {
            grow(&mut self.bytes, bytes)?;
        }
        if self.writes.capacity() == self.writes.len() { grow(&mut self.writes, 4) } else { Ok(()) }
    }

    /// The most space that it can take. The log can lose as much as a record at each segment's end, and leaves can be
    /// half empty.
    #[inline]
    pub fn cost_bytes(&self) -> u64 {
        let cost = |write: &Write| {
            let (head, body) = write.value(&self.bytes).unwrap_or_default();
            let key = write.key(&self.bytes);
            let logged = key.len() + head.len() + body.len() + FRAMING_MAX_BYTES;
            logged + tree::weight(key, head) + body.len().min(INLINE_MAX_BYTES)
        };
        2 * self.writes.iter().filter(|write| write.has_effect()).map(cost).sum::<usize>() as u64
    }

    /// Compresses the bodies that `is_wanted` by their keys and heads. After this the batch can only be committed.
    pub fn pack(&mut self, packer: &mut Packer, is_wanted: fn(&[u8], &[u8]) -> bool) {
        for write in self.writes.iter_mut().filter(|write| !write.is_void && write.has_logged_body()) {
            let (key, rest) = self.bytes[write.start..][..write.len()].split_at_mut(write.key_len as usize);
            let (head, body) = rest.split_at_mut(write.value.map_or(0, |(head, _)| head.into()));
            if is_wanted(key, head) {
                turn::spend(4 * body.len());
                if let Some(len) = packer.pack(body) {
                    (write.value, write.form) = (Some((head.len() as u8, len as u32)), Form::Packed);
                }
            }
        }
    }

    /// Marks the writes whose patches still apply, and drops the other patches.
    pub fn keep_patches(&mut self, is_wanted: bool) {
        self.patches.retain(|patch| is_wanted && self.writes[patch.write].old == patch.old);
        self.patches.iter().for_each(|patch| self.writes[patch.write].form = Form::Patch);
    }

    fn update_index(&mut self) {
        for (number, write) in self.writes.iter().enumerate().skip(self.indexed) {
            self.index.insert(write.key(&self.bytes).into(), number as u32);
        }
        self.indexed = self.writes.len();
    }

    /// The number of the key's last write.
    #[inline]
    pub fn find(&mut self, key: &[u8], hash: KeyHash) -> Option<usize> {
        let bit = hash.pick(256);
        if self.written[bit / 64] >> (bit % 64) & 1 == 0 {
            return None;
        } else if self.writes.len() <= UNINDEXED_MAX_WRITES {
            return self.writes.iter().rposition(|write| write.hash == hash && write.key(&self.bytes) == key);
        }
        self.update_index();
        self.index.get(key).map(|&number| number as usize)
    }

    /// The last write of the first key within `bound`, going in `direction`.
    pub fn seek(&mut self, bound: Bound<&[u8]>, direction: Direction) -> Option<Write> {
        self.update_index();
        let (_, &number) = match direction {
            Direction::Forward => self.index.range::<[u8], _>((bound, Bound::Unbounded)).next(),
            Direction::Backward => self.index.range::<[u8], _>((Bound::Unbounded, bound)).next_back(),
        }?;
        Some(self.writes[number as usize])
    }

    #[inline]
    pub fn push(
        &mut self,
        key: &[u8],
        hash: KeyHash,
        value: NewValue<'_>,
        old: Old,
        replaces: Option<usize>,
    ) -> &mut Write {
        let (head, body) = value.unwrap_or_default();
        let (start, bit) = (self.bytes.len(), hash.pick(256));
        self.written[bit / 64] |= 1 << (bit % 64);
        self.bytes.reserve(key.len() + head.len() + body.len());
        debug_assert_eq!(start, self.writes.last().map_or(0, |last| last.start + last.len()));
        for part in [key, head, body] {
            self.bytes.extend_from_slice(part);
        }
        if let Some(number) = replaces {
            debug_assert!(!self.writes[number].is_void && self.writes[number].key(&self.bytes) == key);
            self.writes[number].is_void = true;
            self.replaced_bytes += self.writes[number].size();
        }
        self.writes.push(Write {
            start,
            key_len: key.len() as u32,
            value: value.map(|_| (head.len() as u8, body.len() as u32)),
            replaces: replaces.map(|number| number as u32),
            is_void: false,
            is_drafted: false,
            form: Form::Plain,
            hash,
            old,
            advice: None,
        });
        self.writes.last_mut().expect("it was just pushed")
    }

    pub fn add(&mut self, counter: u8, change: i64) {
        match self.changes.iter_mut().find(|(other, _)| *other == counter) {
            Some((_, sum)) => *sum = sum.wrapping_add(change),
            None => self.changes.push((counter, change)),
        }
    }

    pub fn savepoint(&self) -> Savepoint {
        Savepoint { writes: self.writes.len(), changes: self.changes.clone() }
    }

    pub fn restore(&mut self, savepoint: Savepoint) {
        self.changes = savepoint.changes;
        self.patches.retain(|patch| patch.write < savepoint.writes);
        while self.writes.len() > savepoint.writes {
            let write = self.writes.pop().expect("there are more than before");
            let key = write.key(&self.bytes);
            if let Some(number) = write.replaces {
                self.writes[number as usize].is_void = false;
                self.replaced_bytes -= self.writes[number as usize].size();
            }
            if self.writes.len() < self.indexed {
                self.indexed = self.writes.len();
                match write.replaces {
                    Some(number) => self.index.insert(key.into(), number),
                    None => self.index.remove(key),
                };
            }
            self.bytes.truncate(write.start);
            turn::spend(turn::STEP_WORK + write.key_len as usize);
        }
    }

    /// Drops the replaced writes above `floor`, if enough has been added since the last time to pay for that.
    #[inline]
    pub fn drop_replaced(&mut self, floor: Floor) {
        let size = self.whole_size();
        if self.replaced_bytes > size / 4 && size > SMALL_MAX_BYTES + self.kept_bytes / 2 * 3 {
            self.drop_replaced_now(floor.0);
        }
    }

    #[cold]
    fn drop_replaced_now(&mut self, floor: usize) {
        debug_assert_eq!(
            self.writes.iter().filter(|it| it.is_void).map(Write::size).sum::<usize>(),
            self.replaced_bytes
        );
        self.update_index();
        self.patches.retain(|patch| patch.write < floor);
        let (mut kept, mut end) = (floor, self.writes.get(floor).map_or(self.bytes.len(), |first| first.start));
        // A write that stays takes over the link, from the first of those that it replaces, to one below the floor.
        for number in floor..self.writes.len() {
            let replaced = self.writes[number].replaces.filter(|&replaced| replaced as usize >= floor);
            if let Some(replaced) = replaced {
                self.writes[number].replaces = self.writes[replaced as usize].replaces;
            }
        }
        for number in floor..self.writes.len() {
            let write = self.writes[number];
            turn::spend(turn::STEP_WORK + write.len());
            if write.is_void {
                self.replaced_bytes -= write.size();
                continue;
            }
            *self.index.get_mut(write.key(&self.bytes)).expect("every write is indexed") = kept as u32;
            self.bytes.copy_within(write.start..write.start + write.len(), end);
            self.writes[kept] = Write { start: end, is_drafted: false, ..write };
            (kept, end) = (kept + 1, end + write.len());
        }
        self.writes.truncate(kept);
        self.bytes.truncate(end);
        (self.indexed, self.kept_bytes) = (kept, self.whole_size());
    }
}
