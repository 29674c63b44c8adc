//! How Redis's data lies in the store. Numbers in keys are big-endian, so that they sort.
//!
//! ```text
//! key                                      head                      body
//! 'd'                                                                format 1 only: counters 47 to 63, as u32 LE
//! 'e' | id: u64 | ...                      up to the type            an element or a chunk of the value `id`
//! 'k' | keyspace: u32 | key                see `Head`                a small value
//! 'k' | keyspace: u32 | slot: u16 | key    the same, in a keyspace whose top bit is set
//! 'q' | number: u8                                                   briefly, part of the replication stream
//! 'r'                                                                see `db::identity`
//! 'r' | 'u'                                                          see `db::undo`
//! 's' | sequence: u64                      'e' or 'k', then u64 LE   (a note that asks for a sweep)
//! 'u' | id: u64                            see `db::removals`
//! 'x' | keyspace: u32 | deadline: u64 | key                          (the deadline index)
//! 'y' | keyspace: u32 | 0 | key                                      (the keys that have debris)
//! 'y' | keyspace: u32 | need: u8 | key                               (the keys that need a newer dump)
//! ```
//!
//! The store's counters 0 to 15 hold each database's keys, and 16 to 31 its keys with a deadline.
//! Counter 32 is the replication offset. 47 to 62 hold each database's keyspace and 63 the next one, or all are 0.

use super::{Need, slot_of};
use crate::error::{Error, Result};
use crate::limits::DATABASES;
use alloc::vec::Vec;
use arrayvec::ArrayVec;
use core::ops::Range;
use pavo_store::Txn;
use pavo_store::limits::COUNTERS;

/// What a volume may name as in use. Whatever an earlier release would misread needs a name here.
pub const FEATURES: &[&str] =
    &[UNFINISHED_REMOVALS, "field-deadlines", "stream-producers", "released-entries", DEBRIS, SLOTS];
pub const UNFINISHED_REMOVALS: &str = "unfinished-removals";
/// It also covers the records of a stream's runs, by which a trim finds what is to become debris.
pub const DEBRIS: &str = "debris";
/// Keyspaces whose keys are in the order of their slots.
pub const SLOTS: &str = "slots";

impl Need {
    pub fn feature(self) -> Option<&'static str> {
        (self != Self::Nothing).then(|| FEATURES[self as usize])
    }
}

const FORMAT_1_SPACES_KEY: &[u8] = b"d";
/// Counters are in every manifest and in the log, so no damaged leaf can take them along.
const SPACES_COUNTERS: Range<usize> = COUNTERS - DATABASES - 1..COUNTERS;
pub const KEY_PREFIX_BYTES: usize = 5;
pub const ELEMENT_PREFIX_BYTES: usize = 9;

/// A value's records are scanned together, and so are a keyspace's.
pub fn family_bytes(tag: u8) -> usize {
    match tag {
        b'e' => ELEMENT_PREFIX_BYTES,
        b'k' | b'x' => KEY_PREFIX_BYTES,
        _ => 0,
    }
}

pub const fn keys_counter(database: usize) -> usize {
    database
}

pub const fn deadlines_counter(database: usize) -> usize {
    DATABASES + database
}

pub const OFFSET_COUNTER: usize = 2 * DATABASES;

pub type KeyPrefix = ArrayVec<u8, { KEY_PREFIX_BYTES + size_of::<u16>() }>;

/// The keys of one database, until it is flushed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keyspace(pub u32);

impl Keyspace {
    const HAS_SLOTS: u32 = 1 << 31;

    /// Whether its keys are in the order of their slots, and only within a slot in that of their names.
    #[inline]
    pub fn has_slots(self) -> bool {
        self.0 & Self::HAS_SLOTS != 0
    }

    #[inline]
    fn tagged(self, tag: u8) -> [u8; KEY_PREFIX_BYTES] {
        let [a, b, db, d] = self.0.to_be_bytes();
        [tag, a, b, db, d]
    }

    #[inline]
    pub fn prefix(self) -> [u8; KEY_PREFIX_BYTES] {
        self.tagged(b'k')
    }

    pub fn slot_prefix(self, slot: u16) -> KeyPrefix {
        self.prefix().into_iter().chain(slot.to_be_bytes()).collect()
    }

    /// What comes before a name in its key.
    #[inline]
    pub fn prefix_of(self, name: &[u8]) -> KeyPrefix {
        if self.has_slots() { self.slot_prefix(slot_of(name)) } else { self.prefix().into_iter().collect() }
    }

    #[inline(always)]
    pub fn write_key(self, name: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(&self.prefix());
        if self.has_slots() {
            out.extend_from_slice(&slot_of(name).to_be_bytes());
        }
        out.extend_from_slice(name);
    }

    pub fn key(self, name: &[u8]) -> Vec<u8> {
        [&self.prefix_of(name), name].concat()
    }

    /// The name in one of its keys. A bound may be too short to have one.
    pub fn name_in(self, key: &[u8]) -> &[u8] {
        key.get(KEY_PREFIX_BYTES + if self.has_slots() { size_of::<u16>() } else { 0 }..).unwrap_or_default()
    }

    pub fn deadlines_prefix(self) -> [u8; KEY_PREFIX_BYTES] {
        self.tagged(b'x')
    }

    pub fn deadline_key(self, deadline: i64, name: &[u8]) -> Vec<u8> {
        [&self.deadlines_prefix()[..], &deadline.to_be_bytes(), name].concat()
    }

    pub fn needs_prefix(self) -> [u8; KEY_PREFIX_BYTES] {
        self.tagged(b'y')
    }

    pub fn need_key(self, need: Need, name: &[u8]) -> Vec<u8> {
        [&self.needs_prefix()[..], &[need as u8], name].concat()
    }

    /// That index has the place of the need that is never listed.
    pub fn debris_key(self, name: &[u8]) -> Vec<u8> {
        self.need_key(Need::Nothing, name)
    }

    /// A key's entries in the three indexes.
    pub fn index_keys(self, listing: super::Listing, name: &[u8]) -> [Option<Vec<u8>>; 3] {
        let need = (listing.need != Need::Nothing).then(|| self.need_key(listing.need, name));
        [listing.due.map(|due| self.deadline_key(due, name)), need, listing.has_debris.then(|| self.debris_key(name))]
    }
}

/// The deadline and the name in a key of the deadline index.
pub fn split_deadline_key(key: &[u8]) -> Result<(i64, &[u8])> {
    let parts = key.get(KEY_PREFIX_BYTES..).and_then(<[u8]>::split_first_chunk);
    parts.map(|(deadline, name)| (i64::from_be_bytes(*deadline), name)).ok_or(Error::damaged("a deadline"))
}

/// Which keyspace each database number names.
#[derive(Clone, Copy)]
pub struct Spaces {
    pub of: [Keyspace; DATABASES],
    next: u32,
}

impl Default for Spaces {
    fn default() -> Self {
        Self { of: core::array::from_fn(|database| Keyspace(database as u32)), next: DATABASES as u32 }
    }
}

impl Spaces {
    fn from_numbers(number: impl Fn(usize) -> u32) -> Self {
        Self { of: core::array::from_fn(|database| Keyspace(number(database))), next: number(DATABASES) }
    }

    fn are_counters(txn: &Txn) -> bool {
        txn.counter(SPACES_COUNTERS.end - 1) != 0
    }

    pub fn load(txn: &mut Txn) -> Result<Self> {
        if Self::are_counters(txn) {
            return Ok(Self::from_numbers(|index| txn.counter(SPACES_COUNTERS.start + index) as u32));
        }
        let Some(record) = txn.get(FORMAT_1_SPACES_KEY)? else { return Ok(Self::default()) };
        let ids: Option<&[[u8; 4]; DATABASES + 1]> =
            record.inline_body().and_then(|it| it.as_chunks().0.try_into().ok());
        let ids = ids.ok_or(Error::damaged("the list of databases"))?;
        Ok(Self::from_numbers(|index| u32::from_le_bytes(ids[index])))
    }

    pub fn are_lost(txn: &mut Txn) -> bool {
        !Self::are_counters(txn) && txn.is_lost(FORMAT_1_SPACES_KEY)
    }

    /// Whether [`Self::save`] would move them out of format 1's record.
    pub fn are_a_record(txn: &mut Txn) -> bool {
        !Self::are_counters(txn) && matches!(txn.get(FORMAT_1_SPACES_KEY), Ok(Some(_)))
    }

    pub fn save(&self, txn: &mut Txn) -> Result {
        if !Self::are_counters(txn) {
            txn.delete(FORMAT_1_SPACES_KEY)?;
        }
        for (counter, number) in SPACES_COUNTERS.zip(self.of.iter().map(|space| space.0).chain([self.next])) {
            txn.add(counter, i64::from(number) - txn.counter(counter));
        }
        Ok(())
    }

    /// Sees to it that a keyspace is never handed out, and says whether it would have been.
    pub fn pass(&mut self, space: Keyspace) -> bool {
        let next = self.next.max(space.0.saturating_add(1));
        core::mem::replace(&mut self.next, next) != next
    }

    /// Makes every keyspace that is handed out from now on one with slots.
    pub fn give_slots(&mut self) {
        self.next |= Keyspace::HAS_SLOTS;
    }

    /// Gives `database` an empty keyspace, and returns its old one.
    pub fn renew(&mut self, database: usize) -> Result<Keyspace> {
        let fresh = Keyspace(self.next);
        let is_alike = |next: &u32| Keyspace(*next).has_slots() == fresh.has_slots();
        self.next = self.next.checked_add(1).filter(is_alike).ok_or("ERR this volume has used up its 2^31 flushes")?;
        Ok(core::mem::replace(&mut self.of[database], fresh))
    }
}

/// How the keys of the records that the value `id` owns start.
#[inline]
pub fn element_prefix(id: u64) -> [u8; ELEMENT_PREFIX_BYTES] {
    tagged_number(b'e', id.to_be_bytes())
}

/// The key of one of the records that the value `id` owns.
pub fn element_key(id: u64, parts: &[&[u8]]) -> Vec<u8> {
    let mut key = Vec::with_capacity(ELEMENT_PREFIX_BYTES + parts.iter().map(|part| part.len()).sum::<usize>());
    key.extend_from_slice(&element_prefix(id));
    parts.iter().for_each(|part| key.extend_from_slice(part));
    key
}

/// The id that follows a key's tag.
pub fn element_id(key: &[u8]) -> Option<u64> {
    key.get(1..)?.first_chunk().copied().map(u64::from_be_bytes)
}

/// The first key after all that start with `prefix`, which starts with a tag.
pub fn prefix_end(prefix: &[u8]) -> Vec<u8> {
    let last = prefix.iter().rposition(|&byte| byte != 0xff).expect("no tag is 0xff");
    let mut end = prefix[..=last].to_vec();
    end[last] += 1;
    end
}

/// What a note asks the sweeper to delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Garbage {
    Value(u64),
    Keyspace(Keyspace),
}

impl Garbage {
    pub const NOTES_END: &[u8] = b"t";

    pub fn note_key(sequence: u64) -> [u8; 9] {
        tagged_number(b's', sequence.to_be_bytes())
    }

    pub fn sequence_of(note_key: &[u8]) -> Result<u64> {
        note_key.last_chunk().map(|bytes| u64::from_be_bytes(*bytes)).ok_or(Error::damaged("a sweep note"))
    }

    pub fn encode(self) -> [u8; 9] {
        match self {
            Self::Value(id) => tagged_number(b'e', id.to_le_bytes()),
            Self::Keyspace(space) => tagged_number(b'k', u64::from(space.0).to_le_bytes()),
        }
    }

    pub fn decode(head: &[u8]) -> Result<Self> {
        match (head.first(), head.last_chunk().map(|bytes| u64::from_le_bytes(*bytes))) {
            (Some(b'e'), Some(id)) => Ok(Self::Value(id)),
            (Some(b'k'), Some(id)) => Ok(Self::Keyspace(Keyspace(id as u32))),
            _ => Err(Error::damaged("a sweep note")),
        }
    }
}

fn tagged_number(tag: u8, number: [u8; 8]) -> [u8; 9] {
    let mut bytes = [tag; 9];
    bytes[1..].copy_from_slice(&number);
    bytes
}

/// The first name after all that start with `prefix`, if there is one.
pub fn after_prefix(prefix: &[u8]) -> Option<Vec<u8>> {
    prefix.iter().any(|&byte| byte != 0xff).then(|| prefix_end(prefix))
}
