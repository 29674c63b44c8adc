//! What each frame holds, and which frame holds a page.
//!
//! Everything is threaded through one array with a slot for each frame. So nothing here allocates after the start,
//! and the size follows memory, not the volume.

use crate::memory::Frame;
use crate::waiters::WaitList;
use alloc::boxed::Box;
use alloc::vec;
use core::ops::{Index, IndexMut};
use pavo_api::volume::Claim;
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
    /// Not the cache's, or lent to one fiber that is filling it.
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

#[derive(Clone, Copy)]
pub struct Slot {
    pub page: PageNo,
    pub state: State,
    /// Fibers that will look at this frame when they next run. A pinned frame is neither evicted nor freed.
    pub pins: u32,
    pub waiters: WaitList,
    pub class: Class,
    pub claim: Option<Claim>,
    pub mapped: bool,
    pub released: bool,
    previous: Frame,
    next: Frame,
    same_bucket: Frame,
}

impl Slot {
    const EMPTY: Self = Self {
        page: PageNo(0),
        state: State::Outside,
        pins: 0,
        waiters: WaitList::EMPTY,
        class: Class(0),
        claim: None,
        mapped: false,
        released: false,
        previous: NONE,
        next: NONE,
        same_bucket: NONE,
    };

    pub fn is_readable(&self) -> bool {
        matches!(self.state, State::Clean(_) | State::Dirty(_) | State::Writing)
    }

    pub fn is_arriving(&self) -> bool {
        matches!(self.state, State::Queued { .. } | State::Reading)
    }
}

pub struct Table {
    slots: Box<[Slot]>,
    buckets: Box<[Frame]>,
    bucket_shift: u32,
}

impl Table {
    pub fn new(frames: u32) -> Self {
        let buckets = (frames as usize).next_power_of_two();
        Self {
            slots: vec![Slot::EMPTY; frames as usize].into(),
            buckets: vec![NONE; buckets].into(),
            bucket_shift: u64::BITS - buckets.ilog2(),
        }
    }

    pub fn frames(&self) -> u32 {
        self.slots.len() as u32
    }

    /// Fibonacci hashing, which spreads runs of pages evenly.
    #[inline]
    fn bucket(&self, page: PageNo) -> usize {
        (page.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> self.bucket_shift) as usize
    }

    #[inline]
    pub fn find(&self, page: PageNo) -> Option<Frame> {
        let mut frame = present(self.buckets[self.bucket(page)])?;
        while self[frame].page != page {
            frame = present(self[frame].same_bucket)?;
        }
        Some(frame)
    }

    /// Gives an absent page a frame, in a slot that keeps nothing of its last use.
    #[inline]
    pub fn insert(&mut self, page: PageNo, frame: Frame, state: State) {
        debug_assert!(self.find(page).is_none() && self[frame].state == State::Outside && self[frame].pins == 0);
        let bucket = self.bucket(page);
        self[frame] = Slot { page, state, same_bucket: self.buckets[bucket], ..Slot::EMPTY };
        self.buckets[bucket] = frame;
    }

    #[inline]
    pub fn remove(&mut self, frame: Frame) {
        let bucket = self.bucket(self[frame].page);
        let after = self[frame].same_bucket;
        let mut before = self.buckets[bucket];
        if before == frame {
            self.buckets[bucket] = after;
            return;
        }
        while self[before].same_bucket != frame {
            before = self[before].same_bucket;
        }
        self[before].same_bucket = after;
    }
}

impl Index<Frame> for Table {
    type Output = Slot;

    #[inline]
    fn index(&self, frame: Frame) -> &Slot {
        &self.slots[frame.0 as usize]
    }
}

impl IndexMut<Frame> for Table {
    #[inline]
    fn index_mut(&mut self, frame: Frame) -> &mut Slot {
        &mut self.slots[frame.0 as usize]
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
    pub fn push(&mut self, table: &mut Table, frame: Frame) {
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
    pub fn remove(&mut self, table: &mut Table, frame: Frame) {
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
    pub fn pop(&mut self, table: &mut Table) -> Option<Frame> {
        let frame = self.first()?;
        self.remove(table, frame);
        Some(frame)
    }
}
