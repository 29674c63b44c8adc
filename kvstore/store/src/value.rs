//! What the index holds for a key, in L0 and in leaves alike.
//!
//! ```text
//! flags u8 | head length u8 | head | the body itself, or: link u64, offset u16, length u32, and if it is packed
//!                                                      its plain length u32, or if it is patched
//!                                                      its length now u16, and the hunks
//! ```
//!
//! The low two bits of `flags` say which: 0 is a tombstone, 1 an inline body, 2 a body in the log. An offset of
//! 0xffff says that the body was lost, to damage in the block of the link.
//! Bit 2, *shadows*, says that the next older version of the key may be a live one. A tombstone without it hides
//! nothing and is dropped, so a key that comes and goes within one run leaves no trace in the deeper ones.
//! Bit 3 says that the body in the log is [patched](crate::patching).

use crate::address::{Geometry, Link, SegmentId};
use crate::codec::{Reader, Writer};
use crate::hunks;
use crate::limits::{HEAD_MAX_BYTES, INLINE_MAX_BYTES, VALUE_MAX_BYTES};
use core::num::NonZeroU32;
use pavo_api::PageNo;

const TOMBSTONE: u8 = 0;
const INLINE: u8 = 1;
const LOGGED: u8 = 2;
/// The body is still in its transaction's batch. This never reaches L0.
const PENDING: u8 = 3;
const KIND: u8 = 3;
const SHADOWS: u8 = 4;
const PATCHED: u8 = 8;

const LOST_OFFSET: u16 = u16::MAX;
const POINTER_BYTES: usize = 14;
const PACKED_POINTER_BYTES: usize = POINTER_BYTES + 4;
const PATCHED_POINTER_BYTES: usize = POINTER_BYTES + 2;
const _: () = assert!(2 + HEAD_MAX_BYTES + INLINE_MAX_BYTES <= VALUE_MAX_BYTES);
/// About what a log record takes besides its key, head and body.
const RECORD_OVERHEAD_BYTES: usize = 8;

/// Where a body starts in the log. It runs on through the following blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pointer {
    pub link: Link,
    pub offset: u16,
    /// As it lies in the log.
    pub len: u32,
    /// Only if it is packed.
    pub plain_len: Option<NonZeroU32>,
}

impl Pointer {
    #[inline]
    pub fn body_len(self) -> usize {
        self.plain_len.map_or(self.len, NonZeroU32::get) as usize
    }
}

/// The bytes of a log segment that one record keeps alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Charge {
    pub segment: SegmentId,
    pub bytes: u32,
}

pub(crate) enum Body<'a> {
    Inline(&'a [u8]),
    /// With the hunks since, if any.
    Logged(Pointer, &'a [u8]),
    Pending {
        at: usize,
        len: usize,
    },
    Lost {
        page: PageNo,
        len: u32,
    },
}

/// A key's head, and its body or the way to it.
#[derive(Clone)]
pub struct Record {
    bytes: [u8; VALUE_MAX_BYTES],
    len: u8,
}

#[inline]
pub(crate) fn is_well_formed(value: &[u8]) -> bool {
    let [flags, head_len, after @ ..] = value else { return false };
    let Some(rest) = after.len().checked_sub(usize::from(*head_len)) else { return false };
    value.len() <= VALUE_MAX_BYTES
        && match flags & (KIND | PATCHED) {
            TOMBSTONE | INLINE => true,
            LOGGED => matches!(rest, POINTER_BYTES | PACKED_POINTER_BYTES),
            kind => kind == LOGGED | PATCHED && rest > PATCHED_POINTER_BYTES,
        }
}

pub(crate) fn is_tombstone(value: &[u8]) -> bool {
    value.first().is_some_and(|flags| flags & KIND == TOMBSTONE)
}

/// `None` for a tombstone. The value must be well formed.
pub(crate) fn head(value: &[u8]) -> Option<&[u8]> {
    (!is_tombstone(value)).then(|| &value[2..][..usize::from(value[1])])
}

/// A head's length, and then the head. A copy of a fixed size is a few moves.
pub type HeadBuffer = [u8; 1 + HEAD_MAX_BYTES];

#[inline]
pub(crate) fn keep_head<'b>(head: &HeadBuffer, into: &'b mut HeadBuffer) -> &'b [u8] {
    *into = *head;
    &into[1..][..usize::from(head[0]).min(HEAD_MAX_BYTES)]
}

/// The block, the offset and the length of the body, if the value says that it is in the log. Any bytes will do.
#[inline]
pub(crate) fn place_in_log(value: &[u8]) -> Option<(Link, usize, usize)> {
    let mut from = Reader(value);
    from.u8().filter(|flags| flags & KIND == LOGGED)?;
    from.u8().and_then(|head_len| from.take(head_len.into()))?;
    Some((Link(from.u64()?), from.u16()?.into(), from.u32()? as usize))
}

pub(crate) fn shadows(value: &[u8]) -> bool {
    value.first().is_some_and(|flags| flags & SHADOWS != 0)
}

pub(crate) fn set_shadows(value: &mut [u8], shadows: bool) {
    value[0] = value[0] & !SHADOWS | if shadows { SHADOWS } else { 0 };
}

impl Record {
    pub(crate) const TOMBSTONE: Self = Self { bytes: [0; VALUE_MAX_BYTES], len: 2 };

    #[inline]
    pub(crate) fn new(head: &[u8], body: Body<'_>) -> Self {
        let pointer = |link: u64, offset: u16, len: u32| {
            let mut bytes = [0; POINTER_BYTES];
            bytes[..8].copy_from_slice(&link.to_le_bytes());
            bytes[8..10].copy_from_slice(&offset.to_le_bytes());
            bytes[10..].copy_from_slice(&len.to_le_bytes());
            bytes
        };
        let (kind, rest): (u8, &[u8]) = match body {
            Body::Inline(bytes) => (INLINE, bytes),
            Body::Logged(at, hunks) => {
                debug_assert!(hunks.is_empty(), "a value gets its hunks by being patched");
                (LOGGED, &pointer(at.link.0, at.offset, at.len))
            }
            Body::Pending { at, len } => (PENDING, &pointer(at as u64, 0, len as u32)),
            Body::Lost { page, len } => (LOGGED, &pointer(page.0, LOST_OFFSET, len)),
        };
        let mut record = Self::TOMBSTONE;
        record.bytes[..2].copy_from_slice(&[kind, head.len() as u8]);
        record.bytes[2..][..head.len()].copy_from_slice(head);
        record.bytes[2 + head.len()..][..rest.len()].copy_from_slice(rest);
        record.len = (2 + head.len() + rest.len()) as u8;
        if let Body::Logged(Pointer { plain_len: Some(len), .. }, _) = body {
            record.bytes[usize::from(record.len)..][..4].copy_from_slice(&len.get().to_le_bytes());
            record.len += 4;
        }
        record
    }

    pub(crate) fn hunks_max_bytes(head: &[u8]) -> usize {
        VALUE_MAX_BYTES - 2 - head.len() - PATCHED_POINTER_BYTES
    }

    /// A patched value, from its head and what [`Self::rest`] gave.
    pub(crate) fn patched_from_parts(head: &[u8], rest: &[&[u8]]) -> Option<Self> {
        let mut record = Self::new(head, Body::Inline(&[]));
        record.bytes[0] = LOGGED | PATCHED;
        for part in rest {
            record.bytes[usize::from(record.len)..].get_mut(..part.len())?.copy_from_slice(part);
            record.len += part.len() as u8;
        }
        is_well_formed(record.encoded()).then_some(record)
    }

    /// This with another head and more hunks, if they fit.
    pub(crate) fn patched(&self, head: &[u8], more: &[u8]) -> Option<Self> {
        self.pointer().filter(|base| base.plain_len.is_none())?;
        let len = u16::try_from(hunks::len_after(more, self.body_len())?).ok()?;
        Self::patched_from_parts(head, &[&self.rest()[..POINTER_BYTES], &len.to_le_bytes(), self.hunks(), more])
    }

    /// Makes a value whose body is in the log ready for hunks to be written to its end.
    #[inline]
    pub(crate) fn start_patch(&mut self) {
        self.len += if self.is_patched() { 0 } else { (PATCHED_POINTER_BYTES - POINTER_BYTES) as u8 };
        self.bytes[0] = LOGGED | PATCHED;
    }

    /// Follows the hunks. The head is as long as the old one.
    #[inline]
    pub(crate) fn finish_patch(&mut self, head: &[u8], body_len: usize) {
        self.bytes[2..][..head.len()].copy_from_slice(head);
        self.bytes[2 + head.len() + POINTER_BYTES..][..2].copy_from_slice(&(body_len as u16).to_le_bytes());
    }

    /// Tells this version of a body from others of its key.
    pub(crate) fn check(&self) -> u32 {
        xxhash_rust::xxh3::xxh3_64(self.rest()) as u32
    }

    /// What follows the head.
    #[inline]
    pub(crate) fn rest(&self) -> &[u8] {
        &self.encoded()[2 + usize::from(self.bytes[1])..]
    }

    #[inline]
    fn is_patched(&self) -> bool {
        self.bytes[0] & PATCHED != 0
    }

    #[inline]
    pub(crate) fn hunks(&self) -> &[u8] {
        if self.is_patched() { &self.rest()[PATCHED_POINTER_BYTES..] } else { &[] }
    }

    /// Replaces this with an encoded value, if that is well formed.
    #[inline]
    pub(crate) fn load(&mut self, value: &[u8]) -> Option<()> {
        is_well_formed(value).then(|| self.set(value))
    }

    /// Replaces this with a value that is known to be well formed.
    #[inline]
    pub(crate) fn set(&mut self, value: &[u8]) {
        self.bytes[..value.len()].copy_from_slice(value);
        self.len = value.len() as u8;
    }

    #[inline]
    pub(crate) fn set_inline(&mut self, head: &[u8], body: &[u8]) {
        self.bytes[..2].copy_from_slice(&[INLINE, head.len() as u8]);
        self.bytes[2..][..head.len()].copy_from_slice(head);
        self.bytes[2 + head.len()..][..body.len()].copy_from_slice(body);
        self.len = (2 + head.len() + body.len()) as u8;
    }

    pub(crate) fn encoded(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }

    pub(crate) fn is_live(&self) -> bool {
        self.bytes[0] & KIND != TOMBSTONE
    }

    #[inline(always)]
    pub(crate) fn body(&self) -> Body<'_> {
        self.inline_body().map_or_else(|| self.body_elsewhere(), Body::Inline)
    }

    #[inline]
    fn body_elsewhere(&self) -> Body<'_> {
        let (fixed, more) = self.rest().split_first_chunk::<POINTER_BYTES>().expect("the length was checked");
        let [link @ .., o0, o1, l0, l1, l2, l3] = *fixed;
        let plain_len = more.first_chunk().filter(|_| !self.is_patched());
        let pointer = Pointer {
            link: Link(u64::from_le_bytes(link)),
            offset: u16::from_le_bytes([o0, o1]),
            len: u32::from_le_bytes([l0, l1, l2, l3]),
            plain_len: plain_len.and_then(|&len| NonZeroU32::new(u32::from_le_bytes(len))),
        };
        match pointer {
            Pointer { link, offset: LOST_OFFSET, len, .. } => Body::Lost { page: link.page(), len },
            pointer if self.bytes[0] & KIND == LOGGED => Body::Logged(pointer, self.hunks()),
            pointer => Body::Pending { at: pointer.link.0 as usize, len: pointer.len as usize },
        }
    }

    #[inline(always)]
    pub(crate) fn pointer(&self) -> Option<Pointer> {
        match self.body() {
            Body::Logged(pointer, _) => Some(pointer),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn charge(&self, key: &[u8], geometry: Geometry) -> Option<Charge> {
        self.pointer().map(|pointer| Charge {
            segment: geometry.segment_of(pointer.link.page()),
            bytes: pointer.len + (key.len() + self.head().len() + RECORD_OVERHEAD_BYTES) as u32,
        })
    }

    #[inline]
    pub fn head(&self) -> &[u8] {
        &self.bytes[2..2 + usize::from(self.bytes[1])]
    }

    #[inline]
    pub(crate) fn head_buffer(&self) -> HeadBuffer {
        *self.bytes[1..].first_chunk().expect("a record has room for any head")
    }

    #[inline(always)]
    pub fn body_len(&self) -> usize {
        self.inline_body().map_or_else(|| self.body_len_elsewhere(), <[u8]>::len)
    }

    #[inline(never)]
    fn body_len_elsewhere(&self) -> usize {
        match self.body() {
            Body::Inline(bytes) => bytes.len(),
            Body::Logged(pointer, []) => pointer.body_len(),
            Body::Logged(..) => Reader(&self.rest()[POINTER_BYTES..]).u16().expect("the length was checked").into(),
            Body::Pending { len, .. } => len,
            Body::Lost { len, .. } => len as usize,
        }
    }

    /// Whether the body has been given up as damaged.
    pub fn is_lost(&self) -> bool {
        matches!(self.body(), Body::Lost { .. })
    }

    /// The body, if it is small enough to have come with the record.
    #[inline(always)]
    pub fn inline_body(&self) -> Option<&[u8]> {
        (self.bytes[0] & KIND <= INLINE).then(|| self.rest())
    }
}

/// The caller sees to it that there is room.
impl Writer for Record {
    #[inline]
    fn u8(&mut self, byte: u8) {
        self.bytes[usize::from(self.len)] = byte;
        self.len += 1;
    }

    #[inline]
    fn bytes(&mut self, bytes: &[u8]) {
        self.bytes[usize::from(self.len)..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len() as u8;
    }
}

impl core::fmt::Debug for Record {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Record").field("head", &self.head()).field("body_len", &self.body_len()).finish()
    }
}
