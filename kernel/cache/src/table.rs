//! What each frame holds, as one shard sees it, and the lists that are threaded through the frames.
//!
//! A frame belongs to one shard from when that takes it, from the pool or from another, until it gives it up. Only
//! that shard touches the frame's slot, under its own lock.

use crate::common::Common;
use crate::directory::Listing;
use crate::memory::Frame;
use crate::waiters::WaitList;
use alloc::sync::Arc;
use core::ops::{Index, IndexMut};
use pavo_api::volume::CacheAdvice;
use pavo_api::{Class, DeviceError, PageNo};

const NONE: Frame = Frame(u32::MAX);

fn present(frame: Frame) -> Option<Frame> {
    (frame != NONE).then_some(frame)
}

/// Where a clean page waits for eviction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// Just read, and kept for its reader whatever its priority.
    Arrivals,
    /// A priority, or [`crate::evict::RELEASED`]. The highest rank goes first.
    Rank(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Device(DeviceError),
    Checksum,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Not the cache's, or spare, or lent to one fiber that is filling it.
    Outside,
    /// To be read. A fiber waits for an `urgent` page. Only prefetched pages `merge` with their neighbours.
    Queued {
        urgent: bool,
        merge: bool,
    },
    Reading,
    Clean(Queue),
    /// To be written. Holds the low bits of its put's number.
    Dirty(u32),
    /// With the device, or unwritten for good because the write failed.
    Writing,
    /// With the device for a read whose result is no longer wanted. It cannot be found by its page.
    Abandoned,
    /// Freed when its last pin goes. It cannot be found by its page.
    Gone(Option<Failure>),
}

/// Without padding at its end, it fits one cache line with the rest of its frame's place in the directory.
#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
pub struct Slot {
    pub page: PageNo,
    pub state: State,
    /// Fibers that will look at this frame when they next run. A pinned frame is neither evicted nor freed.
    pub pins: u32,
    pub waiters: WaitList,
    pub class: Class,
    pub advice: Option<CacheAdvice>,
    pub mapped: bool,
    /// Its accessed bit, from when it was unmapped to free a page table.
    pub was_accessed: bool,
    pub released: bool,
    /// The tick at which it entered its rank.
    pub ranked_at: u32,
    previous: Frame,
    next: Frame,
}

impl Slot {
    pub const EMPTY: Self = Self {
        page: PageNo(0),
        state: State::Outside,
        pins: 0,
        waiters: WaitList::EMPTY,
        class: Class(0),
        advice: None,
        mapped: false,
        was_accessed: false,
        released: false,
        ranked_at: 0,
        previous: NONE,
        next: NONE,
    };

    pub fn is_readable(&self) -> bool {
        matches!(self.state, State::Clean(_) | State::Dirty(_) | State::Writing)
    }

    pub fn is_arriving(&self) -> bool {
        matches!(self.state, State::Queued { .. } | State::Reading)
    }
}

pub struct FrameTable {
    common: Arc<Common>,
    shard: usize,
}

impl FrameTable {
    pub fn new(common: Arc<Common>, shard: usize) -> Self {
        Self { common, shard }
    }

    #[inline]
    pub fn shard(&self) -> usize {
        self.shard
    }

    /// Whether the frame holds one of this shard's pages.
    pub fn has(&self, frame: Frame) -> bool {
        self.common.directory.is_listed_by(frame, self.shard)
    }

    /// The page's frame, if this shard has the page.
    #[inline]
    pub fn find(&self, page: PageNo) -> Option<Frame> {
        self.common.directory.find(page).filter(|listing| listing.shard == self.shard).map(|listing| listing.frame)
    }

    /// Gives a page a frame, in a slot that keeps nothing of its last use, unless some shard has the page.
    #[inline]
    pub fn insert(&mut self, page: PageNo, frame: Frame, state: State) -> bool {
        debug_assert!(self[frame].state == State::Outside && self[frame].pins == 0);
        let slot = Slot { page, state, ..Slot::EMPTY };
        let is_new = self.common.directory.insert(page, Listing { frame, shard: self.shard }, slot.is_readable());
        if is_new {
            self[frame] = slot;
        }
        is_new
    }

    #[inline]
    pub fn remove(&mut self, frame: Frame) {
        self.common.directory.remove(frame);
    }
}

impl Index<Frame> for FrameTable {
    type Output = Slot;

    #[inline]
    fn index(&self, frame: Frame) -> &Slot {
        // SAFETY: a shard names only its own frames, and has one table.
        unsafe { &*self.common.directory.slot(frame) }
    }
}

impl IndexMut<Frame> for FrameTable {
    #[inline]
    fn index_mut(&mut self, frame: Frame) -> &mut Slot {
        // SAFETY: as in `index`.
        unsafe { &mut *self.common.directory.slot(frame) }
    }
}

/// A queue of frames. A frame is in one at most.
#[derive(Clone, Copy)]
pub struct List {
    head: Frame,
    tail: Frame,
    len: u32,
}

impl List {
    pub const EMPTY: Self = Self { head: NONE, tail: NONE, len: 0 };

    #[inline]
    pub fn len(&self) -> u32 {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn first(&self) -> Option<Frame> {
        present(self.head)
    }

    #[inline]
    pub fn push(&mut self, table: &mut FrameTable, frame: Frame) {
        let slot = &mut table[frame];
        (slot.previous, slot.next) = (self.tail, NONE);
        match present(self.tail) {
            Some(tail) => table[tail].next = frame,
            None => self.head = frame,
        }
        self.tail = frame;
        self.len += 1;
    }

    #[inline]
    pub fn remove(&mut self, table: &mut FrameTable, frame: Frame) {
        let Slot { previous, next, .. } = table[frame];
        match present(previous) {
            Some(previous) => table[previous].next = next,
            None => self.head = next,
        }
        match present(next) {
            Some(next) => table[next].previous = previous,
            None => self.tail = previous,
        }
        self.len -= 1;
    }

    #[inline]
    pub fn pop(&mut self, table: &mut FrameTable) -> Option<Frame> {
        let frame = self.first()?;
        self.remove(table, frame);
        Some(frame)
    }
}
