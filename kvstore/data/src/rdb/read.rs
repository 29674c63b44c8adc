//! Reading a value of any encoding, one element at a time. No count in the input is trusted with memory.

use super::format::*;
use super::{lzf, older};
use crate::codec::atom::{Atom, MALFORMED, signed, take};
use crate::codec::listpack::Items;
use crate::prelude::*;
use crate::types::stream::EntryId;
use crate::types::stream::producers::{Message, Window};
use alloc::borrow::Cow;

/// Where the bytes come from.
pub trait Source<'a> {
    fn take(&mut self, len: usize) -> Result<Cow<'a, [u8]>>;
}

impl<'a> Source<'a> for &'a [u8] {
    fn take(&mut self, len: usize) -> Result<Cow<'a, [u8]>> {
        take(self, len).map(Cow::Borrowed)
    }
}

pub enum Element<'a> {
    /// A string, an element of a list, or a member of a set.
    Bytes(&'a [u8]),
    Scored(&'a [u8], f64),
    Field {
        name: &'a [u8],
        value: &'a [u8],
        deadline_ms: Option<u64>,
    },
    /// The next entry is the first of a node.
    Node,
    /// With its fields and values in turn.
    Entry(EntryId, &'a [Cow<'a, [u8]>]),
    /// Follows a stream's entries, and comes before its groups.
    StreamEnd {
        /// With the number of entries that were ever added. The oldest format's is not always right.
        len_and_added: Option<(u64, u64)>,
        last: EntryId,
        max_deleted: EntryId,
    },
    /// Its pending entries follow, and then its consumers. The oldest format has no count of entries read.
    Group {
        name: &'a [u8],
        last: EntryId,
        entries_read: Option<i64>,
    },
    Pending {
        id: EntryId,
        delivered_ms: i64,
        deliveries: u64,
    },
    /// The pending entries that it owns follow.
    Consumer {
        name: &'a [u8],
        seen_ms: i64,
        active_ms: i64,
    },
    Owned(EntryId),
    /// A pending entry that no consumer owns.
    Released(EntryId),
    /// Follows the groups, and comes before the messages.
    Window(Window),
    Message(Message<'a>, EntryId),
    /// How many messages have been added, and how many were repeats.
    Tally(u64, u64),
}

impl Element<'_> {
    /// Whether it has a name that is over Pavo's limit.
    pub fn is_too_long(&self, kind: Kind) -> bool {
        let longest = match *self {
            Self::Bytes(name) if kind == Kind::Set => name.len(),
            Self::Scored(name, _)
            | Self::Field { name, .. }
            | Self::Group { name, .. }
            | Self::Consumer { name, .. } => name.len(),
            Self::Message(message, _) => message.producer.len().max(message.id.len()),
            _ => 0,
        };
        longest > limits::NAME_MAX_BYTES
    }
}

pub type Visit<'v> = &'v mut dyn FnMut(Element) -> Result;

pub fn kind_of(format: u8) -> Result<Kind> {
    Ok(match format {
        STRING => Kind::String,
        LIST | LIST_ZIPLIST | LIST_QUICKLIST | LIST_QUICKLIST_2 => Kind::List,
        SET | SET_INTSET | SET_LISTPACK => Kind::Set,
        ZSET | ZSET_2 | ZSET_ZIPLIST | ZSET_LISTPACK => Kind::SortedSet,
        HASH | HASH_ZIPMAP | HASH_ZIPLIST | HASH_LISTPACK | HASH_METADATA_PRE_GA..=HASH_LISTPACK_EX | VALKEY_HASH => {
            Kind::Hash
        }
        STREAM | STREAM_2 | STREAM_3 | STREAM_4 | STREAM_5 => Kind::Stream,
        ARRAY => return Err("ERR Bad data format: the value is an array, and Pavo has none".into()),
        MODULE | MODULE_2 => return Err("ERR Bad data format: the value belongs to a module, and Pavo has none".into()),
        _ => return Err(MALFORMED),
    })
}

#[derive(Clone)]
pub struct Reader<S> {
    pub source: S,
    /// The most that one compressed string, or the parts of one stream entry, may take in memory.
    pub expanded_max_bytes: usize,
}

pub(super) const COMPRESSED: u8 = 3;

pub(super) enum Length {
    Plain(u64),
    /// A string in one of the special forms follows.
    Special(u8),
}

impl<'a, S: Source<'a>> Reader<S> {
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        (*self.source.take(N)?).try_into().map_err(|_| MALFORMED)
    }

    pub(super) fn length_or_special(&mut self) -> Result<Length> {
        Ok(Length::Plain(match self.array()? {
            [first @ ..0x40] => first.into(),
            [first @ ..0x80] => u64::from(first & 0x3f) << 8 | u64::from(self.array::<1>()?[0]),
            [0x80] => u32::from_be_bytes(self.array()?).into(),
            [0x81] => u64::from_be_bytes(self.array()?),
            [first @ 0xc0..=0xff] => return Ok(Length::Special(first & 0x3f)),
            _ => return Err(MALFORMED),
        }))
    }

    pub fn length(&mut self) -> Result<u64> {
        if let Length::Plain(length) = self.length_or_special()? { Ok(length) } else { Err(MALFORMED) }
    }

    pub fn millis(&mut self) -> Result<i64> {
        self.array().map(i64::from_le_bytes)
    }

    pub fn string(&mut self) -> Result<Cow<'a, [u8]>> {
        match self.length_or_special()? {
            Length::Plain(len) => self.source.take(len as usize),
            Length::Special(width @ ..COMPRESSED) => {
                Ok(Digits::new(signed(&mut &*self.source.take(1 << width)?, 1 << width)?).to_vec().into())
            }
            Length::Special(COMPRESSED) => {
                let (compressed_len, len) = (self.length()? as usize, self.length()? as usize);
                let (compressed, mut expanded) = (self.source.take(compressed_len)?, Vec::new());
                // Three bytes of LZF give 264 at most.
                if len / 88 > compressed_len {
                    return Err(MALFORMED);
                }
                if len > self.expanded_max_bytes
                    || pavo_api::memory::afford(len).is_err()
                    || expanded.try_reserve_exact(len).is_err()
                {
                    return Err(Error::Memory);
                }
                let mut rest = &*compressed;
                lzf::expand(&mut rest, &mut expanded, len, len)?;
                rest.is_empty().then(|| expanded.into()).ok_or(MALFORMED)
            }
            Length::Special(_) => Err(MALFORMED),
        }
    }

    fn text_score(&mut self) -> Result<f64> {
        match self.array()? {
            [253] => Ok(f64::NAN),
            [254] => Ok(f64::INFINITY),
            [255] => Ok(f64::NEG_INFINITY),
            [len] => number::parse_double(&self.source.take(len.into())?).ok_or(MALFORMED),
        }
    }

    /// Reads a count, and then does `each` so many times.
    pub fn repeat(&mut self, mut each: impl FnMut(&mut Self) -> Result) -> Result {
        (0..self.length()?).try_for_each(|_| each(self))
    }

    /// Reads the value that follows a `format` byte.
    pub fn value(&mut self, format: u8, visit: Visit) -> Result {
        const PLAIN_NODE: u64 = 1;
        const PACKED_NODE: u64 = 2;
        let kind = kind_of(format)?;
        match format {
            STRING => visit(Element::Bytes(&self.string()?)),
            LIST | SET => self.repeat(|this| visit(Element::Bytes(&this.string()?))),
            ZSET => self.repeat(|this| visit(Element::Scored(&this.string()?, this.text_score()?))),
            ZSET_2 => self.repeat(|this| visit(Element::Scored(&this.string()?, f64::from_le_bytes(this.array()?)))),
            HASH | HASH_METADATA_PRE_GA | HASH_METADATA => {
                // Deadlines are kept as one more than their distance from the earliest.
                let base = if format == HASH_METADATA { (self.millis()? as u64).wrapping_sub(1) } else { 0 };
                self.repeat(|this| {
                    let stored = if format == HASH { 0 } else { this.length()? };
                    let deadline_ms = (stored != 0).then(|| base.wrapping_add(stored));
                    visit(Element::Field { name: &this.string()?, value: &this.string()?, deadline_ms })
                })
            }
            VALKEY_HASH => self.repeat(|this| {
                let (name, value, deadline_ms) = (this.string()?, this.string()?, this.millis()?.try_into().ok());
                visit(Element::Field { name: &name, value: &value, deadline_ms })
            }),
            SET_INTSET => unpack(older::intset(&self.string()?)?, kind, false, visit),
            HASH_ZIPMAP => unpack(older::zipmap(&self.string()?)?, kind, false, visit),
            LIST_ZIPLIST | ZSET_ZIPLIST | HASH_ZIPLIST => unpack(older::ziplist(&self.string()?)?, kind, false, visit),
            SET_LISTPACK | ZSET_LISTPACK | HASH_LISTPACK => unpack(Items::new(&self.string()?)?, kind, false, visit),
            HASH_LISTPACK_EX_PRE_GA | HASH_LISTPACK_EX => {
                if format == HASH_LISTPACK_EX {
                    self.millis()?;
                }
                unpack(Items::new(&self.string()?)?, kind, true, visit)
            }
            LIST_QUICKLIST => self.repeat(|this| this.value(LIST_ZIPLIST, visit)),
            LIST_QUICKLIST_2 => self.repeat(|this| match this.length()? {
                PLAIN_NODE => this.value(STRING, visit),
                PACKED_NODE => unpack(Items::new(&this.string()?)?, kind, false, visit),
                _ => Err(MALFORMED),
            }),
            _ => self.stream(format, visit),
        }
    }
}

fn unpack<'a>(
    mut atoms: impl Iterator<Item = Result<Atom<'a>>>,
    kind: Kind,
    has_deadlines: bool,
    visit: Visit,
) -> Result {
    while let Some(first) = atoms.next().transpose()? {
        let mut next = || atoms.next().unwrap_or(Err(MALFORMED));
        first.with_text(|name| match kind {
            Kind::SortedSet => visit(Element::Scored(name, next()?.with_text(number::parse_double).ok_or(MALFORMED)?)),
            Kind::Hash => next()?.with_text(|value| {
                let deadline = if has_deadlines { next()?.integer()? as u64 } else { 0 };
                visit(Element::Field { name, value, deadline_ms: (deadline != 0).then_some(deadline) })
            }),
            _ => visit(Element::Bytes(name)),
        })?;
    }
    Ok(())
}
