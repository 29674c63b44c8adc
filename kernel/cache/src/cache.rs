//! The state behind the pager's lock, and how pages enter and leave it. Nothing here waits or allocates.
//!
//! - A page has one frame at most, so it has one read in flight at most.
//! - A frame goes back to the pool only after the shootdown that follows its unmapping, and never while it is pinned
//!   or with the device.
//! - Unwritten pages take a quarter of the cache at most and awaited ones a half. So whatever the priorities are,
//!   some frame can be evicted once the reads in flight have completed.

use crate::device::Device;
use crate::evict::Clean;
use crate::io::Commands;
use crate::limits::{ARRIVALS_MAX_PAGES, CACHE_MIN_PAGES, STAND_INS_MAX, UNWRITTEN_MAX_PAGES, WAITERS_MAX};
use crate::memory::{Frame, Memory};
use crate::table::{Failure, List, State, Table};
use crate::waiters::{WaitList, Waiters};
use alloc::vec::Vec;
use pavo_api::volume::{Priority, VolumeStats};
use pavo_api::{Class, DeviceError, FiberId, PageNo, ReadError};

/// Zeros that are mapped in place of a page until the fiber whose read failed has heard of it.
pub struct StandIn {
    pub page: PageNo,
    pub fiber: FiberId,
    pub error: ReadError,
}

pub struct Cache<D, M> {
    pub device: D,
    pub memory: M,
    pub table: Table,
    pub waiters: Waiters,
    pub commands: Commands,
    pub priorities: [Priority; 256],
    pub clean: Clean,
    pub urgent_reads: List,
    pub prefetches: List,
    /// In the order of their puts.
    pub dirty: List,
    pub stand_ins: Vec<StandIn>,
    /// Fibers that wait for a frame, or for a write-back to end.
    pub starved: WaitList,
    /// Syncs whose flush has not been submitted.
    pub syncs: WaitList,
    /// The first write or flush that failed.
    pub failure: Option<DeviceError>,
    pub puts: u64,
    pub limit_pages: u32,
    pub used_pages: u32,
    pub unwritten_pages: u32,
    pub arriving_pages: u32,
    pinned_pages: u32,
    /// Only the counts are kept here.
    pub stats: VolumeStats,
}

impl<D: Device, M: Memory> Cache<D, M> {
    pub fn new(device: D, memory: M, transfer_max_pages: usize) -> Self {
        let frames = memory.frames();
        assert!(frames >= CACHE_MIN_PAGES, "{frames} frames are too few for a cache");
        Self {
            device,
            memory,
            table: Table::new(frames),
            waiters: Waiters::new(WAITERS_MAX.min(frames as usize)),
            commands: Commands::new(transfer_max_pages),
            priorities: [Priority(0); 256],
            clean: Clean::EMPTY,
            urgent_reads: List::EMPTY,
            prefetches: List::EMPTY,
            dirty: List::EMPTY,
            stand_ins: Vec::with_capacity(STAND_INS_MAX),
            starved: WaitList::EMPTY,
            syncs: WaitList::EMPTY,
            failure: None,
            puts: 0,
            limit_pages: frames,
            used_pages: 0,
            unwritten_pages: 0,
            arriving_pages: 0,
            pinned_pages: 0,
            stats: VolumeStats::default(),
        }
    }

    /// The size that the cache can reach, given its limit and the other users of the pool.
    #[inline]
    pub fn capacity(&self) -> u32 {
        (self.used_pages + self.memory.free_frames()).min(self.limit_pages).max(CACHE_MIN_PAGES)
    }

    #[inline]
    pub fn arrivals_max(&self) -> u32 {
        (self.capacity() / 4).min(ARRIVALS_MAX_PAGES)
    }

    #[inline]
    pub fn may_dirty(&self) -> bool {
        self.unwritten_pages < (self.capacity() / 4).min(UNWRITTEN_MAX_PAGES)
    }

    pub fn reclaimable(&self) -> u32 {
        self.used_pages.saturating_sub(self.unwritten_pages + self.arriving_pages + CACHE_MIN_PAGES)
    }

    pub fn check_writable(&self) -> Result<(), DeviceError> {
        self.failure.map_or(Ok(()), Err)
    }

    #[inline]
    pub fn allocate(&mut self) -> Option<Frame> {
        loop {
            // Pages that can never be written may exceed a limit that was lowered, and reads must go on.
            let room = self.used_pages < self.limit_pages.max(self.unwritten_pages + CACHE_MIN_PAGES / 2);
            if room && let Some(frame) = self.memory.allocate() {
                self.used_pages += 1;
                return Some(frame);
            }
            if !self.evict_batch() {
                return None;
            }
        }
    }

    #[inline]
    pub fn free(&mut self, frame: Frame) {
        let slot = &mut self.table[frame];
        debug_assert!(slot.pins == 0 && !slot.mapped);
        slot.state = State::Outside;
        self.used_pages -= 1;
        self.memory.free(frame);
    }

    #[inline]
    pub fn wake_starved(&mut self) {
        self.waiters.wake_all(&mut self.starved);
    }

    #[inline]
    pub fn pin(&mut self, frame: Frame) {
        let slot = &mut self.table[frame];
        self.pinned_pages += u32::from(slot.pins == 0);
        slot.pins += 1;
    }

    /// Gives the failure of the frame's read, if it had one.
    #[inline]
    pub fn unpin(&mut self, frame: Frame) -> Option<Failure> {
        let slot = &mut self.table[frame];
        slot.pins -= 1;
        let (last, state) = (slot.pins == 0, slot.state);
        if last {
            self.pinned_pages -= 1;
            self.wake_starved();
        }
        let State::Gone(failure) = state else { return None };
        if last {
            self.free(frame);
        }
        failure
    }

    /// Queues the read of an absent page that a fiber will wait for.
    #[inline]
    pub fn queue_urgent(&mut self, page: PageNo) -> Option<Frame> {
        if self.pinned_pages >= self.capacity() / 2 {
            return None;
        }
        let frame = self.allocate()?;
        self.table.insert(page, frame, State::Queued { urgent: true, merge: false });
        self.urgent_reads.push(&mut self.table, frame);
        self.arriving_pages += 1;
        Some(frame)
    }

    /// Queues the read of an absent page, unless so many are arriving that they would push each other out.
    pub fn queue_prefetch(&mut self, page: PageNo) -> Option<Frame> {
        if self.arriving_pages >= self.arrivals_max() || !self.starved.is_empty() {
            return None;
        }
        let frame = self.allocate()?;
        self.table.insert(page, frame, State::Queued { urgent: false, merge: true });
        self.prefetches.push(&mut self.table, frame);
        self.arriving_pages += 1;
        self.stats.pages_prefetched += 1;
        Some(frame)
    }

    /// Puts a prefetch that a fiber now waits for ahead of the others.
    #[inline]
    pub fn hurry(&mut self, frame: Frame) {
        if let State::Queued { urgent: false, merge } = self.table[frame].state {
            self.prefetches.remove(&mut self.table, frame);
            self.urgent_reads.push(&mut self.table, frame);
            self.table[frame].state = State::Queued { urgent: true, merge };
        }
    }

    /// Makes a sealed frame the page's contents.
    pub fn insert_dirty(&mut self, page: PageNo, class: Class, frame: Frame) {
        // Reading ahead, or a recovery, may have brought in what the page held before.
        if let Some(old) = self.table.find(page) {
            let unwritten = matches!(self.table[old].state, State::Dirty(_) | State::Writing);
            assert!(!unwritten, "block {page} was put twice");
            let mut unmapped = List::EMPTY;
            self.drop_page(old, &mut unmapped);
            self.shoot_down(unmapped);
        }
        self.table.insert(page, frame, State::Dirty(self.puts as u32));
        self.table[frame].class = class;
        self.dirty.push(&mut self.table, frame);
        self.puts += 1;
        self.unwritten_pages += 1;
    }

    /// Forgets a page that is not being written. If it was mapped, it joins `unmapped` for [`Self::shoot_down`].
    #[inline]
    pub fn drop_page(&mut self, frame: Frame, unmapped: &mut List) {
        self.leave_list(frame);
        self.table.remove(frame);
        let slot = &mut self.table[frame];
        self.waiters.wake_all(&mut slot.waiters);
        match slot.state {
            State::Reading => return slot.state = State::Abandoned,
            State::Queued { .. } => self.arriving_pages -= 1,
            State::Dirty(_) => self.unwritten_pages -= 1,
            state => debug_assert!(matches!(state, State::Clean(_))),
        }
        if slot.mapped {
            slot.mapped = false;
            self.memory.unmap(slot.page);
            unmapped.push(&mut self.table, frame);
        } else {
            self.retire(frame, None);
        }
    }

    /// Takes a frame out of the list that its state implies.
    #[inline]
    pub fn leave_list(&mut self, frame: Frame) {
        match self.table[frame].state {
            State::Clean(queue) => self.clean.remove(&mut self.table, queue, frame),
            State::Queued { urgent: true, .. } => self.urgent_reads.remove(&mut self.table, frame),
            State::Queued { urgent: false, .. } => self.prefetches.remove(&mut self.table, frame),
            State::Dirty(_) => self.dirty.remove(&mut self.table, frame),
            _ => {}
        }
    }

    pub fn shoot_down(&mut self, mut unmapped: List) {
        if !unmapped.is_empty() {
            self.memory.shoot_down();
        }
        while let Some(frame) = unmapped.pop(&mut self.table) {
            self.retire(frame, None);
        }
    }

    /// Frees a frame that nothing can reach, or leaves that to its last pin.
    #[inline]
    pub fn retire(&mut self, frame: Frame, failure: Option<Failure>) {
        if self.table[frame].pins == 0 {
            self.free(frame);
        } else {
            self.table[frame].state = State::Gone(failure);
        }
    }

    /// Drops the pages in a range, and says whether none was left because it is being written.
    pub fn drop_range(&mut self, first: PageNo, count: u64) -> bool {
        let by_page = count < u64::from(self.table.frames());
        let (mut unmapped, mut all) = (List::EMPTY, true);
        for index in 0..count.min(self.table.frames().into()) {
            let found = if by_page { self.table.find(first.plus(index)) } else { Some(Frame(index as u32)) };
            let Some(frame) = found else { continue };
            let slot = &self.table[frame];
            if slot.page.0.wrapping_sub(first.0) >= count || !(slot.is_readable() || slot.is_arriving()) {
                continue;
            }
            if slot.state == State::Writing {
                all = false;
            } else {
                self.drop_page(frame, &mut unmapped);
            }
        }
        self.shoot_down(unmapped);
        self.wake_starved();
        all
    }

    #[inline]
    pub fn has_stand_in(&self, page: PageNo) -> bool {
        self.stand_ins.iter().any(|stand_in| stand_in.page == page)
    }

    /// Maps a readable page, if the pool has the frames for its page tables.
    #[inline]
    pub fn try_map(&mut self, frame: Frame) -> bool {
        let slot = &mut self.table[frame];
        slot.mapped = self.memory.map(slot.page, frame).is_ok();
        slot.mapped
    }
}
