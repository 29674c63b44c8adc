//! The log's records. A batch is its writes, then an end record; its LSN is one more than the last batch's.
//!
//! ```text
//! put:     1 | dead bytes, and if not 0 their segment | key length | head length | body length | key | head | body
//! delete:  2 | dead bytes, and if not 0 their segment | key length | key
//! lost:    4 | as a put, whose body is the damaged block u64 and the length u32 of a body that is given up
//! packed:  5 | as a put, whose body is [packed](crate::packing) and stays in the log whatever its length
//! patched: 6 | sparse key | sparse head | length | what the [patched](crate::patching) value has after its head
//! patch:   7 | sparse key | sparse head | length | the check u32 of the key's last value in this replay, more hunks
//! end:     3 | the next unique id, or 0 if unchanged | count | count * (counter, signed change)
//! ```
//!
//! Every number is a varint, and *sparse* is [`Writer::sparse`]. *Dead* names the log record that this write makes
//! garbage, so that recovery restores the count of live bytes without looking anything up.

use super::{DATA_BYTES, Header};
use crate::address::{Link, SegmentId};
use crate::codec::{Reader, Writer};
use crate::limits::{BODY_MAX_BYTES, COUNTERS, HEAD_MAX_BYTES, INLINE_MAX_BYTES, KEY_MAX_BYTES, SHORT_KEY_MAX_BYTES};
use crate::packing;
use crate::value::{Body, Charge, Pointer, Record};
use alloc::vec::Vec;
use core::num::NonZeroU32;
use pavo_api::PageNo;

const PUT: u8 = 1;
const DELETE: u8 = 2;
const END: u8 = 3;
const LOST: u8 = 4;
const PACKED: u8 = 5;
const PATCHED: u8 = 6;
const PATCH: u8 = 7;
/// The most that a write takes besides its key, head and body.
pub(crate) const FRAMING_MAX_BYTES: usize = 20;

/// What the body of a put is.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Form {
    Plain = PUT,
    Packed = PACKED,
    /// It says that the old one is given up. Only the engine writes these.
    Loss = LOST,
    /// Only the change is logged, and the old body stays.
    Patch = PATCH,
}

impl Form {
    /// For a body that is written again as it lies in the log.
    pub fn of(pointer: Pointer) -> Self {
        if pointer.plain_len.is_some() { Self::Packed } else { Self::Plain }
    }

    #[inline]
    pub fn plain_len(self, body: &[u8]) -> Option<NonZeroU32> {
        (self == Self::Packed).then(|| packing::plain_len(body).and_then(NonZeroU32::new)).flatten()
    }
}

/// A head and a body, or `None` for a delete.
pub(crate) type NewValue<'a> = Option<(&'a [u8], &'a [u8])>;

/// The body of a write that gives up a body.
pub(crate) fn encode_loss(page: PageNo, len: u32) -> Vec<u8> {
    [&page.0.to_le_bytes()[..], &len.to_le_bytes()].concat()
}

pub(crate) fn decode_loss(body: &[u8]) -> Option<Body<'_>> {
    let mut from = Reader(body);
    Some(Body::Lost { page: PageNo(from.u64()?), len: from.u32()? })
}

pub(crate) fn encode_write(out: &mut Vec<u8>, key: &[u8], value: NewValue<'_>, form: Form, dead: Option<Charge>) {
    out.u8(value.map_or(DELETE, |_| form as u8));
    out.varint(dead.map_or(0, |dead| dead.bytes.into()));
    if let Some(dead) = dead {
        out.varint(dead.segment.0.into());
    }
    out.length(key.len());
    if let Some((head, body)) = value {
        out.length(head.len());
        out.length(body.len());
    }
}

/// The whole record. With `follows`, the check of the key's last value and the length of its hunks, those are left out.
pub(crate) fn encode_patch(out: &mut Vec<u8>, key: &[u8], record: &Record, follows: Option<(u32, usize)>) {
    let (kind, check, rest): (_, &[u8], _) = match follows {
        Some((check, known)) => (PATCH, &check.to_le_bytes(), &record.hunks()[known..]),
        None => (PATCHED, &[], record.rest()),
    };
    out.u8(kind);
    out.sparse(key);
    out.sparse(record.head());
    out.length(check.len() + rest.len());
    out.bytes(check);
    out.bytes(rest);
}

/// A patch as the log has it.
pub(crate) struct LoggedPatch<'a> {
    pub key: &'a [u8],
    pub head: &'a [u8],
    body: &'a [u8],
    follows: bool,
}

impl LoggedPatch<'_> {
    /// The key's new value. `None` if it is malformed, or follows another value than `last`.
    pub fn value(&self, last: &Record) -> Option<Record> {
        if !self.follows {
            return Record::patched_from_parts(self.head, &[self.body]);
        }
        let mut from = Reader(self.body);
        (from.u32()? == last.check()).then(|| last.patched(self.head, from.0))?
    }
}

pub(crate) fn encode_end(out: &mut Vec<u8>, next_id: u64, changes: &[(u8, i64)]) {
    out.u8(END);
    out.varint(next_id);
    out.length(changes.len());
    for &(counter, change) in changes {
        out.u8(counter);
        out.signed(change);
    }
}

pub(crate) enum Logged<'a> {
    Write { key: &'a [u8], record: &'a Record, body: &'a [u8], dead: Option<Charge> },
    Patch(LoggedPatch<'a>),
    End { next_id: u64, changes: &'a [(u8, i64)] },
}

/// The bytes are not records.
pub(crate) struct Malformed;

/// Turns the blocks of one segment back into records.
#[derive(Default)]
pub(crate) struct Assembler {
    /// The start of a record that is not yet whole.
    partial: Vec<u8>,
    changes: Vec<(u8, i64)>,
    /// A patch's key and head.
    names: Vec<u8>,
}

impl Assembler {
    /// Forgets a partial record, after a block that could not be read.
    pub fn reset(&mut self) {
        self.partial.clear();
    }

    /// Calls `visit` with each record that ends in this block.
    pub fn feed(
        &mut self,
        page: PageNo,
        header: &Header,
        data: &[u8],
        mut visit: impl FnMut(Logged<'_>),
    ) -> Result<(), Malformed> {
        let skipped = if self.partial.is_empty() { header.first_record.unwrap_or(data.len()) } else { 0 };
        self.partial.extend_from_slice(&data[skipped..]);
        // Blocks that a record runs on from are full, so a distance from the end of the data gives an address.
        let end = page.0 as usize * DATA_BYTES + data.len();
        let pointer = |from_end: usize, len: usize| Pointer {
            link: Link::new(PageNo(((end - from_end) / DATA_BYTES) as u64), header.salt as u16),
            offset: ((end - from_end) % DATA_BYTES) as u16,
            len: len as u32,
            plain_len: None,
        };
        let mut rest = Reader(&self.partial);
        let result = loop {
            let mut from = rest;
            match parse(&mut from, (&mut self.changes, &mut self.names), pointer, &mut visit) {
                Some(Ok(())) => rest = from,
                Some(Err(Malformed)) => break Err(Malformed),
                None => break Ok(()),
            }
        };
        let left = if result.is_ok() { rest.0.len() } else { 0 };
        self.partial.drain(..self.partial.len() - left);
        result
    }
}

/// `None` means that the record is not yet whole.
fn parse(
    from: &mut Reader<'_>,
    (changes, names): (&mut Vec<(u8, i64)>, &mut Vec<u8>),
    pointer: impl Fn(usize, usize) -> Pointer,
    visit: &mut impl FnMut(Logged<'_>),
) -> Option<Result<(), Malformed>> {
    let kind = from.u8()?;
    if kind == END {
        let (next_id, count) = (from.varint()?, from.length()?);
        changes.clear();
        for _ in 0..count.min(COUNTERS) {
            changes.push((from.u8()?, from.signed()?));
        }
        if count > COUNTERS || changes.iter().any(|&(counter, _)| usize::from(counter) >= COUNTERS) {
            return Some(Err(Malformed));
        }
        visit(Logged::End { next_id, changes });
        return Some(Ok(()));
    }
    if matches!(kind, PATCHED | PATCH) {
        names.clear();
        let key_len = from.sparse(names).map(|()| names.len())?;
        let ((key, head), body) = (from.sparse(names).map(|()| names.split_at(key_len))?, from.string()?);
        if key.len() > SHORT_KEY_MAX_BYTES || head.len() > HEAD_MAX_BYTES {
            return Some(Err(Malformed));
        }
        visit(Logged::Patch(LoggedPatch { key, head, body, follows: kind == PATCH }));
        return Some(Ok(()));
    }
    let dead = match from.varint()? as u32 {
        0 => None,
        bytes => Some(Charge { bytes, segment: SegmentId(from.varint()? as u32) }),
    };
    let key_len = from.length()?;
    let (head_len, body_len) = if kind == DELETE { (0, 0) } else { (from.length()?, from.length()?) };
    if !matches!(kind, PUT | DELETE | LOST | PACKED)
        || key_len > KEY_MAX_BYTES
        || head_len > HEAD_MAX_BYTES
        || body_len > BODY_MAX_BYTES
    {
        return Some(Err(Malformed));
    }
    let (key, head, body) = (from.take(key_len)?, from.take(head_len)?, from.take(body_len)?);
    let record = match kind {
        DELETE => Record::TOMBSTONE,
        LOST => match decode_loss(body) {
            Some(loss) => Record::new(head, loss),
            None => return Some(Err(Malformed)),
        },
        PACKED => match Form::Packed.plain_len(body).filter(|len| len.get() as usize <= BODY_MAX_BYTES) {
            None => return Some(Err(Malformed)),
            plain_len => Record::new(
                head,
                Body::Logged(Pointer { plain_len, ..pointer(from.0.len() + body_len, body_len) }, &[]),
            ),
        },
        _ if body_len <= INLINE_MAX_BYTES => Record::new(head, Body::Inline(body)),
        _ => Record::new(head, Body::Logged(pointer(from.0.len() + body_len, body_len), &[])),
    };
    visit(Logged::Write { key, record: &record, body, dead });
    Some(Ok(()))
}
