//! What the index knows of a key: its kind, its deadline, and the id of the records that it owns.

use crate::error::{Error, Result};
use pavo_store::Record;
use pavo_store::limits::HEAD_MAX_BYTES;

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
const HAS_LEAD: u8 = 0x20;
/// In the first byte of a collection's extra: it is in the middle of a large removal.
pub const UNFINISHED: u8 = 4;
/// In the same byte: the extra ends with a [due time](Head::due), as i64 LE.
pub const HAS_DUE: u8 = 8;
/// In the same byte: it has debris, which are records of elements that have been removed.
pub const HAS_DEBRIS: u8 = 0x80;
/// Where the two bits of its [`Need`] are in that byte.
pub const NEED_SHIFT: u8 = 4;

/// What a value holds that Redis 7.0's dumps cannot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Need {
    #[default]
    Nothing,
    FieldDeadlines,
    Producers,
    /// And perhaps producers.
    ReleasedEntries,
}

impl Need {
    pub const ALL: [Self; 4] = [Self::Nothing, Self::FieldDeadlines, Self::Producers, Self::ReleasedEntries];
}

/// What a database's counters and indexes say of a key.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Listing {
    pub has_deadline: bool,
    /// When the reaper must next look at it.
    pub due: Option<i64>,
    pub need: Need,
    pub has_debris: bool,
}

/// ```text
/// | 0x80: has a deadline, 0x40: an id, 0x20: a lead, low bits: kind | deadline: i64 LE | id: u64 LE | lead: u64 LE | extra |
/// ```
#[derive(Clone, Copy)]
pub struct Head<'a> {
    pub kind: Kind,
    /// Milliseconds since 1970, and positive. The key lives through that millisecond.
    pub deadline: Option<i64>,
    /// Owns every record whose key starts with [`super::element_key`] of it.
    pub id: Option<u64>,
    /// By how many milliseconds a string's entry in the deadline index comes before its deadline. A write works it out.
    pub lead: u32,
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
            let lead = field(HAS_LEAD)?.unwrap_or(0) as u32;
            let kind = *Kind::ALL.get(usize::from(flags & !(HAS_DEADLINE | HAS_ID | HAS_LEAD)))?;
            Some(Self { kind, deadline, id, lead, extra: rest })
        };
        decode().ok_or(Error::damaged("a key's type"))
    }

    #[inline]
    fn collection_flags(&self) -> u8 {
        self.extra.first().copied().filter(|_| self.kind != Kind::String).unwrap_or(0)
    }

    #[inline]
    pub fn is_unfinished(&self) -> bool {
        self.collection_flags() & UNFINISHED != 0
    }

    #[inline]
    pub fn has_debris(&self) -> bool {
        self.collection_flags() & HAS_DEBRIS != 0
    }

    /// No part of the value expires before this. `None` if none ever does.
    #[inline]
    pub fn due(&self) -> Option<i64> {
        self.extra.last_chunk().filter(|_| self.collection_flags() & HAS_DUE != 0).copied().map(i64::from_le_bytes)
    }

    #[inline]
    pub fn need(&self) -> Need {
        Need::ALL[usize::from(self.collection_flags() >> NEED_SHIFT & 3)]
    }

    #[inline]
    pub fn listing(&self) -> Listing {
        let due = match (self.deadline.map(|deadline| deadline.saturating_sub(self.lead.into())), self.due()) {
            (Some(deadline), Some(due)) => Some(deadline.min(due)),
            (deadline, due) => deadline.or(due),
        };
        Listing { has_deadline: self.deadline.is_some(), due, need: self.need(), has_debris: self.has_debris() }
    }

    #[inline(always)]
    pub fn encode<'b>(&self, buffer: &'b mut [u8; HEAD_MAX_BYTES]) -> &'b [u8] {
        buffer[0] = self.kind as u8;
        let (mut len, lead) = (1, Some(self.lead.into()).filter(|&lead| lead > 0));
        for (flag, field) in
            [(HAS_DEADLINE, self.deadline.map(i64::cast_unsigned)), (HAS_ID, self.id), (HAS_LEAD, lead)]
        {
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
    pub fn decode(record: Record) -> Result<Self> {
        let Head { kind, deadline, id, .. } = Head::decode(record.head())?;
        Ok(Self { kind, deadline, id, record })
    }

    pub fn extra(&self) -> &[u8] {
        Head::decode(self.record.head()).map_or(&[], |head| head.extra)
    }

    pub fn head(&self) -> Head<'_> {
        let (lead, extra) = Head::decode(self.record.head()).map_or((0, &[][..]), |head| (head.lead, head.extra));
        Head { kind: self.kind, deadline: self.deadline, id: self.id, lead, extra }
    }
}
