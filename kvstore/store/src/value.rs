//! What the index holds for a key, in L0 and in leaves alike.
//!
//! ```text
//! flags u8 | head length u8 | head | the body itself, or: link u64, offset u16, length u32, and if it is packed
//!                                                      its plain length u32
//! ```
//!
//! The low two bits of `flags` say which: 0 is a tombstone, 1 an inline body, 2 a body in the log. An offset of
//! 0xffff says that the body was lost, to damage in the block of the link.
//! Bit 2, *shadows*, says that the next older version of the key may be a live one. A tombstone without it hides
//! nothing and is dropped, so a key that comes and goes within one run leaves no trace in the deeper ones.

use crate::address::{Geometry, Link, SegmentId};
use crate::codec::Reader;
use crate::limits::{HEAD_MAX_BYTES, INLINE_MAX_BYTES};
use core::num::NonZeroU32;
use pavo_api::PageNo;

const TOMBSTONE: u8 = 0;
const INLINE: u8 = 1;
const LOGGED: u8 = 2;
/// The body is still in its transaction's batch. This never reaches L0.
const PENDING: u8 = 3;
const KIND: u8 = 3;
const SHADOWS: u8 = 4;

const LOST_OFFSET: u16 = u16::MAX;
const POINTER_BYTES: usize = 14;
const PACKED_POINTER_BYTES: usize = POINTER_BYTES + 4;
const VALUE_MAX_BYTES: usize = 2 + HEAD_MAX_BYTES + INLINE_MAX_BYTES;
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
    Logged(Pointer),
    Pending { at: usize, len: usize },
    Lost { page: PageNo, len: u32 },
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
        && (matches!(flags & KIND, TOMBSTONE | INLINE)
            || flags & KIND == LOGGED && matches!(rest, POINTER_BYTES | PACKED_POINTER_BYTES))
}

pub(crate) fn is_tombstone(value: &[u8]) -> bool {
    value.first().is_some_and(|flags| flags & KIND == TOMBSTONE)
}

/// `None` for a tombstone. The value must be well formed.
pub(crate) fn head(value: &[u8]) -> Option<&[u8]> {
    (!is_tombstone(value)).then(|| &value[2..][..usize::from(value[1])])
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
            Body::Logged(at) => (LOGGED, &pointer(at.link.0, at.offset, at.len)),
            Body::Pending { at, len } => (PENDING, &pointer(at as u64, 0, len as u32)),
            Body::Lost { page, len } => (LOGGED, &pointer(page.0, LOST_OFFSET, len)),
        };
        let mut record = Self::TOMBSTONE;
        record.bytes[..2].copy_from_slice(&[kind, head.len() as u8]);
        record.bytes[2..][..head.len()].copy_from_slice(head);
        record.bytes[2 + head.len()..][..rest.len()].copy_from_slice(rest);
        record.len = (2 + head.len() + rest.len()) as u8;
        if let Body::Logged(Pointer { plain_len: Some(len), .. }) = body {
            record.bytes[usize::from(record.len)..][..4].copy_from_slice(&len.get().to_le_bytes());
            record.len += 4;
        }
        record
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

    pub(crate) fn encoded(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }

    pub(crate) fn is_live(&self) -> bool {
        self.bytes[0] & KIND != TOMBSTONE
    }

    #[inline]
    pub(crate) fn body(&self) -> Body<'_> {
        let rest = &self.encoded()[2 + usize::from(self.bytes[1])..];
        let pointer = || {
            let mut rest = Reader(rest);
            let (link, offset, len) = (Link(rest.u64()?), rest.u16()?, rest.u32()?);
            Some(Pointer { link, offset, len, plain_len: rest.u32().and_then(NonZeroU32::new) })
        };
        match self.bytes[0] & KIND {
            TOMBSTONE | INLINE => Body::Inline(rest),
            kind => match pointer().expect("the length was checked") {
                Pointer { link, offset: LOST_OFFSET, len, .. } => Body::Lost { page: link.page(), len },
                pointer if kind == LOGGED => Body::Logged(pointer),
                pointer => Body::Pending { at: pointer.link.0 as usize, len: pointer.len as usize },
            },
        }
    }

    pub(crate) fn pointer(&self) -> Option<Pointer> {
        match self.body() {
            Body::Logged(pointer) => Some(pointer),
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
    pub fn body_len(&self) -> usize {
        match self.body() {
            Body::Inline(bytes) => bytes.len(),
            Body::Logged(pointer) => pointer.body_len(),
            Body::Pending { len, .. } => len,
            Body::Lost { len, .. } => len as usize,
        }
    }

    /// Whether the body has been given up as damaged.
    pub fn is_lost(&self) -> bool {
        matches!(self.body(), Body::Lost { .. })
    }

    /// The body, if it is small enough to have come with the record.
    #[inline]
    pub fn inline_body(&self) -> Option<&[u8]> {
        match self.body() {
            Body::Inline(bytes) => Some(bytes),
            _ => None,
        }
    }
}

impl core::fmt::Debug for Record {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Record").field("head", &self.head()).field("body_len", &self.body_len()).finish()
    }
}
