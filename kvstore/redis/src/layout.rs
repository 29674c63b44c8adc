//! How Redis's data lies in the store. Numbers in keys are big-endian, so that they sort.
//!
//! ```text
//! key                                      head                      body
//! 'd'                                                                16 keyspace ids and the next one, u32 LE
//! 'e' | id: u64 | ...                      up to the type            an element or a chunk of the value `id`
//! 'k' | keyspace: u32 | key                see `Head`                a small value
//! 'q' | number: u8                                                   briefly, part of the replication stream
//! 'r'                                                                see `replication::Identity`
//! 'r' | 'u'                                                          see `replication::steps`
//! 's' | sequence: u64                      'e' or 'k', then u64 LE   (a note that asks for a sweep)
//! 'u' | id: u64                            see `background::finisher`
//! 'x' | keyspace: u32 | deadline: u64 | key                          (the deadline index)
//! ```
//!
//! The store's counters 0 to 15 hold each database's keys, and 16 to 31 its keys with a deadline.
//! Counter 32 is the replication offset.

use crate::error::{Error, Result};
use crate::limits::DATABASES;
use alloc::vec::Vec;
use pavo_store::limits::HEAD_MAX_BYTES;
use pavo_store::{Record, Txn};

const SPACES_KEY: &[u8] = b"d";
pub const KEY_PREFIX_BYTES: usize = 5;
pub const ELEMENT_PREFIX_BYTES: usize = 9;

pub const fn keys_counter(db: usize) -> usize {
    db
}

pub const fn deadlines_counter(db: usize) -> usize {
    DATABASES + db
}

/// The keys of one database, until it is flushed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keyspace(pub u32);

impl Keyspace {
    #[inline]
    fn tagged(self, tag: u8) -> [u8; KEY_PREFIX_BYTES] {
        let [a, b, c, d] = self.0.to_be_bytes();
        [tag, a, b, c, d]
    }

    #[inline]
    pub fn prefix(self) -> [u8; KEY_PREFIX_BYTES] {
        self.tagged(b'k')
    }

    pub fn key(self, name: &[u8]) -> Vec<u8> {
        [&self.prefix(), name].concat()
    }

    pub fn deadlines_prefix(self) -> [u8; KEY_PREFIX_BYTES] {
        self.tagged(b'x')
    }

    pub fn deadline_key(self, deadline: i64, name: &[u8]) -> Vec<u8> {
        [&self.deadlines_prefix()[..], &deadline.to_be_bytes(), name].concat()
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

impl Spaces {
    pub fn load(txn: &mut Txn) -> Result<Self> {
        let Some(record) = txn.get(SPACES_KEY)? else {
            return Ok(Self { of: core::array::from_fn(|db| Keyspace(db as u32)), next: DATABASES as u32 });
        };
        let mut body = Vec::new();
        txn.read(&record, 0..record.body_len(), &mut body)?;
        let ids: &[[u8; 4]; DATABASES + 1] =
            body.as_chunks().0.try_into().map_err(|_| Error::damaged("the list of databases"))?;
        let id = |index: usize| u32::from_le_bytes(ids[index]);
        Ok(Self { of: core::array::from_fn(|db| Keyspace(id(db))), next: id(DATABASES) })
    }

    pub fn save(&self, txn: &mut Txn) -> Result {
        let body: Vec<u8> = self.of.iter().map(|space| space.0).chain([self.next]).flat_map(u32::to_le_bytes).collect();
        Ok(txn.put(SPACES_KEY, &[], &body)?)
    }

    /// Gives `db` an empty keyspace, and returns its old one.
    pub fn renew(&mut self, db: usize) -> Result<Keyspace> {
        let fresh = Keyspace(self.next);
        self.next = self.next.checked_add(1).ok_or("ERR this volume has used up its 2^32 flushes")?;
        Ok(core::mem::replace(&mut self.of[db], fresh))
    }
}

/// The key of one of the records that the value `id` owns.
pub fn element_key(id: u64, parts: &[&[u8]]) -> Vec<u8> {
    let mut key = Vec::with_capacity(ELEMENT_PREFIX_BYTES + parts.iter().map(|part| part.len()).sum::<usize>());
    key.push(b'e');
    key.extend_from_slice(&id.to_be_bytes());
    parts.iter().for_each(|part| key.extend_from_slice(part));
    key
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    String = 0,
    List = 1,
    Set = 2,
    SortedSet = 3,
    Hash = 4,
    Stream = 5,
}

impl Kind {
    const ALL: [Self; 6] = [Self::String, Self::List, Self::Set, Self::SortedSet, Self::Hash, Self::Stream];

    pub fn name(self) -> &'static str {
        ["string", "list", "set", "zset", "hash", "stream"][self as usize]
    }
}

const HAS_DEADLINE: u8 = 0x80;
const HAS_ID: u8 = 0x40;

/// What the index knows of a key.
///
/// ```text
/// | 0x80: has a deadline, 0x40: has an id, low bits: kind | deadline: i64 LE | id: u64 LE | extra |
/// ```
#[derive(Clone, Copy)]
pub struct Head<'a> {
    pub kind: Kind,
    /// Milliseconds since 1970, and positive. The key lives through that millisecond.
    pub deadline: Option<i64>,
    /// Owns every record whose key starts with [`element_key`] of it.
    pub id: Option<u64>,
    /// Up to 46 bytes, whose meaning depends on the kind.
    pub extra: &'a [u8],
}

impl<'a> Head<'a> {
    #[inline(always)]
    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        let decode = || {
            let (&flags, mut rest) = bytes.split_first()?;
            let mut field = |flag: u8| {
                if flags & flag == 0 {
                    return Some(None);
                }
                let (field, after) = rest.split_first_chunk()?;
                rest = after;
                Some(Some(u64::from_le_bytes(*field)))
            };
            let (deadline, id) = (field(HAS_DEADLINE)?.map(u64::cast_signed), field(HAS_ID)?);
            let kind = *Kind::ALL.get(usize::from(flags & !(HAS_DEADLINE | HAS_ID)))?;
            Some(Self { kind, deadline, id, extra: rest })
        };
        decode().ok_or(Error::damaged("a key's type"))
    }

    #[inline(always)]
    pub fn encode<'b>(&self, buffer: &'b mut [u8; HEAD_MAX_BYTES]) -> &'b [u8] {
        buffer[0] = self.kind as u8;
        let mut len = 1;
        for (flag, field) in [(HAS_DEADLINE, self.deadline.map(i64::cast_unsigned)), (HAS_ID, self.id)] {
            if let Some(field) = field {
                buffer[0] |= flag;
                buffer[len..len + 8].copy_from_slice(&field.to_le_bytes());
                len += 8;
            }
        }
        buffer[len..len + self.extra.len()].copy_from_slice(self.extra);
        &buffer[..len + self.extra.len()]
    }
}

/// A key that was found.
#[derive(Clone)]
pub struct Entry {
    pub kind: Kind,
    pub deadline: Option<i64>,
    pub id: Option<u64>,
    pub record: Record,
}

impl Entry {
    pub fn extra(&self) -> &[u8] {
        Head::decode(self.record.head()).map_or(&[], |head| head.extra)
    }

    pub fn head(&self) -> Head<'_> {
        Head { kind: self.kind, deadline: self.deadline, id: self.id, extra: self.extra() }
    }
}
