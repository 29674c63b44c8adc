//! Reads bodies from the log, through the cache or from the log's tail.

use crate::address::Link;
use crate::error::{Error, Result};
use crate::hunks;
use crate::log::{DATA_BYTES, HEADER_BYTES};
use crate::packing;
use crate::store::Store;
use crate::value::{Pointer, Record};
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use pavo_api::PageNo;
use pavo_api::volume::CacheAdvice;

impl Store {
    /// Blocks reach the volume in order, so if the last has, all have.
    #[inline]
    fn is_written(&self, first: Link, count: u64) -> bool {
        let last = first.plus(count.saturating_sub(1));
        !self.unwritten.may_include(last) || self.state.lock().tail.unwritten(last).is_none()
    }

    /// Says whether the first block was missing.
    pub(crate) fn prefetch_range(&self, pointer: Pointer, range: Range<usize>) -> bool {
        let (first, count) = pointer.blocks(&pointer.plain_len.map_or(range, |_| 0..pointer.len as usize));
        let is_missing = !self.mapping.is_resident(first.page());
        if is_missing {
            self.note_miss(true);
        } else if count < 2 {
            return false;
        }
        if self.is_written(first, count) {
            self.mapping.prefetch(first.page(), count);
        }
        is_missing
    }

    /// Appends a part of the body to `out`, or leaves `out` as it was.
    #[inline]
    pub(crate) fn read_body(
        &self,
        pointer: Pointer,
        hunks: &[u8],
        range: Range<usize>,
        advice: Option<CacheAdvice>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if !hunks.is_empty() {
            return self.read_patched(pointer, hunks, range, advice, out);
        } else if pointer.plain_len.is_none() {
            return self.read_stored(pointer, range, advice, out);
        }
        let mut packed = Vec::new();
        self.read_stored(pointer, 0..pointer.len as usize, advice, &mut packed)?;
        let unpacked = packing::unpack(&packed, pointer.body_len(), range, out);
        unpacked.ok_or_else(|| pointer.link.damaged("the compressed value that starts there is malformed"))
    }

    fn read_patched(
        &self,
        base: Pointer,
        hunks: &[u8],
        range: Range<usize>,
        advice: Option<CacheAdvice>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let start = out.len();
        self.read_stored(base, 0..base.len as usize, advice, out)?;
        if hunks::apply(hunks, out, start).is_none() || out.len() < start + range.end {
            out.truncate(start);
            return Err(base.misfit());
        }
        out.truncate(start + range.end);
        out.drain(start..start + range.start);
        Ok(())
    }

    /// The same for the bytes as they lie in the log.
    pub(crate) fn read_stored(
        &self,
        pointer: Pointer,
        range: Range<usize>,
        advice: Option<CacheAdvice>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        assert!(range.start <= range.end && range.end <= pointer.len as usize, "the range is within the body");
        let (mut link, count) = pointer.blocks(&range);
        let is_written = self.is_written(link, count);
        if is_written && (count > 2 || count > 1 && self.wants_prefetch()) {
            self.mapping.prefetch(link.page(), count);
        }
        let (faults, original_len) = (self.mapping.fiber_faults(), out.len());
        let (mut offset, mut left) = ((usize::from(pointer.offset) + range.start) % DATA_BYTES, range.len());
        out.reserve(left);
        while left > 0 {
            let part = HEADER_BYTES + offset..HEADER_BYTES + DATA_BYTES.min(offset + left);
            let len = out.len();
            let mut copy = |block: &[u8]| {
                out.truncate(len);
                block.get(part.clone()).map(|bytes| out.extend_from_slice(bytes))
            };
            if is_written || self.state.lock().tail.unwritten(link).and_then(&mut copy).is_none() {
                if let Err(error) = link.read(&self.mapping, |payload| copy(payload)) {
                    out.truncate(original_len);
                    self.note_error(&error);
                    return Err(error);
                }
                advice.inspect(|&advice| self.mapping.advise(link.page(), advice));
            }
            (link, offset, left) = (link.plus(1), 0, left - part.len());
        }
        self.note_faults(faults);
        Ok(())
    }
}

/// A body that stays readable after its transaction has ended. It keeps one segment from being reused.
pub struct Held(Source);

enum Source {
    Memory(Vec<u8>),
    Log { store: Arc<Store>, pointer: Pointer, hunks: Box<[u8]>, len: u32, advice: Option<CacheAdvice> },
    Lost { page: PageNo, len: u32 },
}

impl Held {
    pub(crate) fn copy_of(body: &[u8]) -> Self {
        Self(Source::Memory(body.to_vec()))
    }

    pub(crate) fn lost(page: PageNo, len: u32) -> Self {
        Self(Source::Lost { page, len })
    }

    /// The caller's transaction keeps the segment safe until this returns.
    pub(crate) fn in_log(store: &Store, pointer: Pointer, record: &Record, advice: Option<CacheAdvice>) -> Self {
        store.state.lock().space.hold(store.geometry.segment_of(pointer.link.page()));
        let store = store.myself.upgrade().expect("the store is borrowed");
        Self(Source::Log { store, pointer, hunks: record.hunks().into(), len: record.body_len() as u32, advice })
    }

    pub fn len(&self) -> usize {
        match &self.0 {
            Source::Memory(bytes) => bytes.len(),
            Source::Log { len, .. } | Source::Lost { len, .. } => *len as usize,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn prefetch(&self) {
        if let Source::Log { store, pointer, .. } = &self.0 {
            store.prefetch_range(*pointer, 0..pointer.body_len());
        }
    }

    /// Appends a part of the body to `out`, or leaves `out` as it was.
    pub fn read(&self, range: Range<usize>, out: &mut Vec<u8>) -> Result<()> {
        match &self.0 {
            Source::Memory(bytes) => out.extend_from_slice(&bytes[range]),
            Source::Log { store, pointer, hunks, advice, .. } => {
                store.read_body(*pointer, hunks, range, *advice, out)?
            }
            Source::Lost { page, .. } => return Err(Error::Lost(*page)),
        }
        Ok(())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Source::Log { store, pointer, .. } = &self.0 {
            store.state.lock().space.let_go(store.geometry.segment_of(pointer.link.page()));
        }
    }
}
