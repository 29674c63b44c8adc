//! What each frame holds, as one shard sees it, and the lists that are threaded through the frames.
//!
//! A frame belongs to one shard from when that takes it, from the pool or from another, until it gives it up. Only
//! that shard touches the frame's slot, under its own lock.

use crate::common::Common;
use crate::directory::{Listing, Place};
use crate::memory::Frame;
use crate::waiters::WaitList;
use alloc::sync::Arc;
use core::ops::{Index, IndexMut};
use core::ptr::NonNull;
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

    #[inline(always)]
    pub fn new(page: PageNo, state: State) -> Self {
        Self { page, state, ..Self::EMPTY }
    }

    #[inline]
    pub fn is_readable(&self) -> bool {
        matches!(self.state, State::Clean(_) | State::Dirty(_) | State::Writing)
    }

    #[inline]
    pub fn is_arriving(&self) -> bool {
        matches!(self.state, State::Queued { .. } | State::Reading)
    }
}

pub struct FrameTable {
    common: Arc<Common>,
    /// The directory's. A miss looks at some forty slots, and each step on the way there would be read again for each.
    places: NonNull<[Place]>,
    shard: usize,
}

// SAFETY: the places are shared among cores anyway, and last as long as `common`.
unsafe impl Send for FrameTable {}

impl FrameTable {
    pub fn new(common: Arc<Common>, shard: usize) -> Self {
        Self { places: common.directory.places(), common, shard }
    }

    /// Checks a frame from the pool, before the shard takes it for its own.
    #[inline(always)]
    pub fn admit(&self, frame: Frame) -> Frame {
        assert!((frame.0 as usize) < self.places.len(), "there is no frame {}", frame.0);
        frame
    }

    #[inline(always)]
    pub fn place(&self, frame: Frame) -> &Place {
        debug_assert!((frame.0 as usize) < self.places.len());
        // SAFETY: a shard names only its own frames, each of which has been admitted.
        unsafe { self.places.cast().add(frame.0 as usize).as_ref() }
    }

    #[inline(always)]
    pub fn shard(&self) -> usize {
        self.shard
    }

    /// Whether the frame holds one of this shard's pages.
    pub fn has(&self, frame: Frame) -> bool {
        self.common.directory.is_listed_by(frame, self.shard)
    }

    /// The page's frame, if this shard has the page.
    #[inline(always)]
    pub fn find(&self, page: PageNo) -> Option<Frame> {
        self.common.directory.find(page).filter(|listing| listing.shard == self.shard).map(|listing| listing.frame)
    }

    /// Lists a page, unless some shard has it. The caller then fills the slot in.
    #[inline(always)]
    pub fn list(&self, page: PageNo, frame: Frame, is_readable: bool) -> bool {
        debug_assert!(self[frame].state == State::Outside && self[frame].pins == 0);
        self.common.directory.insert(page, Listing { frame, shard: self.shard }, is_readable)
    }

    /// Gives a page a frame, in a slot that keeps nothing of its last use, unless some shard has the page.
    #[inline(always)]
    pub fn insert(&mut self, page: PageNo, frame: Frame, state: State) -> bool {
        let slot = Slot::new(page, state);
        let is_new = self.list(page, frame, slot.is_readable());
        if is_new {
            self[frame] = slot;
        }
        is_new
    }

    #[inline(always)]
    pub fn remove(&mut self, frame: Frame) {
        self.common.directory.remove(frame);
    }

    /// Gives a page another frame. Its list must then [`List::relink`] that.
    pub fn transfer(&mut self, old: Frame, new: Frame) {
        self[new] = core::mem::replace(&mut self[old], Slot::EMPTY);
        self.common.directory.replace(old, new);
    }
}

impl Index<Frame> for FrameTable {
    type Output = Slot;

    #[inline(always)]
    fn index(&self, frame: Frame) -> &Slot {
        // SAFETY: a shard names only its own frames, and has one table.
        unsafe { &*self.place(frame).slot() }
    }
}

impl IndexMut<Frame> for FrameTable {
    #[inline(always)]
    fn index_mut(&mut self, frame: Frame) -> &mut Slot {
        // SAFETY: as in `index`.
        unsafe { &mut *self.place(frame).slot() }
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

    #[inline(always)]
    pub fn len(&self) -> u32 {
        self.len
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub fn first(&self) -> Option<Frame> {
        present(self.head)
    }

    #[inline(always)]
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

    #[inline(always)]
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

    /// Points a frame's neighbours at it, once it has taken over the slot of one in this list.
    pub fn relink(&mut self, table: &mut FrameTable, frame: Frame) {
        let Slot { previous, next, .. } = table[frame];
        *present(previous).map_or(&mut self.head, |previous| &mut table[previous].next) = frame;
        *present(next).map_or(&mut self.tail, |next| &mut table[next].previous) = frame;
    }

    #[inline(always)]
    pub fn pop(&mut self, table: &mut FrameTable) -> Option<Frame> {
        let frame = self.first()?;
        self.head = table[frame].next;
        match present(self.head) {
            Some(next) => table[next].previous = NONE,
            None => self.tail = NONE,
        }
        self.len -= 1;
        Some(frame)
    }

    /// Visits the frames in order, keeps those that `keep` accepts, and gives the others. It must leave links alone.
    #[inline(always)]
    pub fn retain(&mut self, table: &mut FrameTable, mut keep: impl FnMut(&mut FrameTable, Frame) -> bool) -> Self {
        let (mut next, mut others) = (self.head, Self::EMPTY);
        while let Some(frame) = present(next) {
            next = table[frame].next;
            if !keep(table, frame) {
                self.move_to(&mut others, table, frame);
            }
        }
        others
    }

    #[cold]
    fn move_to(&mut self, other: &mut Self, table: &mut FrameTable, frame: Frame) {
        self.remove(table, frame);
        other.push(table, frame);
    }

    pub fn append(&mut self, table: &mut FrameTable, other: Self) {
        let Some(first) = other.first() else { return };
        table[first].previous = self.tail;
        *present(self.tail).map_or(&mut self.head, |tail| &mut table[tail].next) = first;
        (self.tail, self.len) = (other.tail, self.len + other.len);
    }
}
