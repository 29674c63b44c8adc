//! The end of the log, in memory.
//!
//! Appending never waits: it fills the open block and queues full ones. The flusher hands queued blocks to the volume
//! in order, and until it has, readers find them here.
//!
//! - Each page of a segment is sealed at most once, in order, and a record never leaves its segment.
//! - The log is cut only between batches, so a replay can start at any position that a cut gave.
//! - The window ends with the segment that is being filled.

use super::record::{self, FRAMING_MAX_BYTES, Form, NewValue};
use super::{DATA_BYTES, HEADER_BYTES, Header, Position};
use crate::address::{Geometry, Link, Lsn, SegmentId};
use crate::limits::INLINE_MAX_BYTES;
use crate::space::{Space, Usage};
use crate::value::{Body, Charge, Pointer, Record};
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;
use pavo_api::block::PAYLOAD_BYTES;
use pavo_api::volume::CacheAdvice;

/// About a small batch.
const WARMED_BYTES: usize = 192;

#[derive(Clone)]
pub(crate) struct Queued {
    pub link: Link,
    pub payload: Arc<Vec<u8>>,
    pub advice: Option<CacheAdvice>,
}

pub(crate) struct Tail {
    geometry: Geometry,
    /// Where the open block will go.
    at: Position,
    open: Vec<u8>,
    first_record: Option<usize>,
    /// Whether that record is the first of its batch, and whether the next one will be.
    starts_batch: bool,
    is_between_batches: bool,
    advice: Option<CacheAdvice>,
    framing: Vec<u8>,
    pub queued: VecDeque<Queued>,
    /// The segments that recovery may need, oldest first.
    pub window: VecDeque<SegmentId>,
    /// Blocks sealed since boot.
    pub sealed: u64,
    /// What new blocks say is durable.
    pub mark: Lsn,
}

fn empty_block() -> Vec<u8> {
    let mut block = Vec::with_capacity(PAYLOAD_BYTES);
    block.resize(HEADER_BYTES, 0);
    block
}

impl Tail {
    /// Starts a new log. `replayed` are the old one's segments.
    pub fn start(geometry: Geometry, space: &mut Space, salt: u64, replayed: &[SegmentId], mark: Lsn) -> Option<Self> {
        let (segment, next) = (space.allocate(Usage::Log)?, space.allocate(Usage::Log)?);
        Some(Self {
            geometry,
            at: Position { segment, next, salt, page: 0 },
            open: empty_block(),
            first_record: None,
            starts_batch: false,
            is_between_batches: true,
            advice: None,
            framing: Vec::new(),
            queued: VecDeque::new(),
            window: replayed.iter().copied().chain([segment]).collect(),
            sealed: 0,
            mark,
        })
    }

    #[inline]
    pub fn warm_to_write(&self) {
        pavo_api::warm_to_write(self.open.as_ptr_range().end, WARMED_BYTES);
    }

    fn link(&self) -> Link {
        Link::new(self.geometry.page(self.at.segment, self.at.page), self.at.salt as u16)
    }

    fn used(&self) -> usize {
        self.open.len() - HEADER_BYTES
    }

    fn seal(&mut self, ends_segment: bool) {
        assert!(self.at.page < self.geometry.segment_pages(), "a record has run past the end of its segment");
        let Position { salt, next, .. } = self.at;
        let (first_record, starts_batch) = (self.first_record.take(), mem::take(&mut self.starts_batch));
        let (mark, used) = (self.mark, self.used());
        Header { salt, mark, next, used, ends_segment, starts_batch, first_record }.encode(&mut self.open);
        let mut payload = mem::replace(&mut self.open, empty_block());
        payload.resize(PAYLOAD_BYTES, 0);
        self.queued.push_back(Queued { link: self.link(), payload: Arc::new(payload), advice: self.advice.take() });
        self.at.page += 1;
        self.sealed += 1;
    }

    /// Pads and queues the open block, if it has anything in it. Gives the position of whatever comes next.
    pub fn cut(&mut self) -> Position {
        assert!(self.is_between_batches, "the log is cut inside a batch");
        if self.used() > 0 {
            self.seal(false);
        }
        self.at
    }

    #[inline]
    fn begin_record(&mut self, len: usize, space: &mut Space) {
        let pages_left = self.geometry.segment_pages() - self.at.page;
        if self.used() + len > pages_left as usize * DATA_BYTES {
            if pages_left > 0 {
                self.seal(true);
                space.set_unusable(self.at.segment, pages_left - 1);
            }
            let next = space.allocate(Usage::Log).expect("the batch was admitted with room to spare");
            self.at = Position { segment: self.at.next, next, salt: self.at.salt.wrapping_add(1), page: 0 };
            self.window.push_back(self.at.segment);
        }
        self.note_record();
    }

    /// Whether a record of up to this length fits in the open block, and leaves it open.
    #[inline]
    fn is_roomy(&self, len: usize) -> bool {
        self.open.len() + len < PAYLOAD_BYTES && self.at.page < self.geometry.segment_pages()
    }

    #[inline]
    fn note_record(&mut self) {
        if self.first_record.is_none() {
            (self.first_record, self.starts_batch) = (Some(self.used()), self.is_between_batches);
        }
        self.is_between_batches = false;
    }

    #[inline]
    fn push(&mut self, mut bytes: &[u8], advice: Option<CacheAdvice>) {
        while !bytes.is_empty() {
            if let Some(advice) = advice.filter(|new| self.advice.is_none_or(|old| new.priority < old.priority)) {
                self.advice = Some(advice);
            }
            let (now, later) = bytes.split_at(bytes.len().min(PAYLOAD_BYTES - self.open.len()));
            self.open.extend_from_slice(now);
            if self.open.len() == PAYLOAD_BYTES {
                self.seal(false);
            }
            bytes = later;
        }
    }

    /// Appends a put with an inline body, if it fits in the open block. Most do. Says whether it did.
    #[inline]
    pub fn append_inline(&mut self, key: &[u8], (head, body): (&[u8], &[u8]), dead: Option<Charge>) -> bool {
        let fits =
            body.len() <= INLINE_MAX_BYTES && self.is_roomy(FRAMING_MAX_BYTES + key.len() + head.len() + body.len());
        if fits {
            self.note_record();
            record::encode_write(&mut self.open, key, Some((head, body)), Form::Plain, dead);
            [key, head, body].into_iter().for_each(|part| self.open.extend_from_slice(part));
        }
        fits
    }

    /// Appends a put or a delete, and gives what the index should hold for it.
    #[inline]
    pub fn append(
        &mut self,
        space: &mut Space,
        key: &[u8],
        (value, form): (NewValue<'_>, Form),
        dead: Option<Charge>,
        advice: Option<CacheAdvice>,
    ) -> Record {
        let mut framing = mem::take(&mut self.framing);
        framing.clear();
        record::encode_write(&mut framing, key, value, form, dead);
        self.begin_record(framing.len() + key.len() + value.map_or(0, |(head, body)| head.len() + body.len()), space);
        self.push(&framing, None);
        self.framing = framing;
        self.push(key, None);
        let Some((head, body)) = value else { return Record::TOMBSTONE };
        self.push(head, None);
        if body.len() <= INLINE_MAX_BYTES && form != Form::Packed {
            self.push(body, None);
            let loss = (form == Form::Loss).then(|| record::decode_loss(body).expect("the store encoded it"));
            return Record::new(head, loss.unwrap_or(Body::Inline(body)));
        }
        let pointer = Pointer {
            link: self.link(),
            offset: self.used() as u16,
            len: body.len() as u32,
            plain_len: form.plain_len(body),
        };
        self.push(body, advice);
        Record::new(head, Body::Logged(pointer, &[]))
    }

    #[inline]
    fn append_encoded(&mut self, space: &mut Space, encode: impl FnOnce(&mut Vec<u8>)) {
        let mut framing = mem::take(&mut self.framing);
        framing.clear();
        encode(&mut framing);
        self.begin_record(framing.len(), space);
        self.push(&framing, None);
        self.framing = framing;
    }

    /// See [`record::encode_patch`].
    #[inline(never)]
    pub fn append_patch(&mut self, space: &mut Space, key: &[u8], record: &Record, follows: Option<(u32, usize)>) {
        self.append_encoded(space, |out| record::encode_patch(out, key, record, follows));
    }

    #[inline]
    pub fn end_batch(&mut self, space: &mut Space, next_id: u64, changes: &[(u8, i64)]) {
        if self.is_roomy(FRAMING_MAX_BYTES * (1 + changes.len())) {
            self.note_record();
            record::encode_end(&mut self.open, next_id, changes);
        } else {
            self.append_encoded(space, |out| record::encode_end(out, next_id, changes));
        }
        self.is_between_batches = true;
    }

    /// The block at `link`, if the volume does not have it yet.
    #[inline]
    pub fn unwritten(&self, link: Link) -> Option<&[u8]> {
        if link == self.link() && self.used() > 0 {
            return Some(&self.open);
        }
        let oldest = self.queued.front()?.link.stamp();
        let order = |link: Link| (link.stamp().wrapping_sub(oldest), link.page());
        let index = self.queued.binary_search_by_key(&order(link), |block| order(block.link)).ok()?;
        Some(&self.queued[index].payload)
    }

    /// Lets go of the segments before `start`.
    pub fn trim_window(&mut self, start: Position, space: &mut Space) {
        while let Some(segment) = self.window.pop_front_if(|segment| *segment != start.segment) {
            space.close(segment);
        }
        assert_eq!(self.window.back(), Some(&self.at.segment), "the window is trimmed to a segment that is not in it");
    }
}
