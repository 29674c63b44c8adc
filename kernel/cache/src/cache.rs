//! One shard, and how pages enter and leave it. Nothing here waits or allocates.
//!
//! - A page has one frame at most, in all shards together, so it has one read in flight at most.
//! - A mapped page stays listed, and its frame stays unused, until the shootdown that follows its unmapping. So no core
//!   can map new contents while another still reaches the old.
//! - A page that a core holds for [`pavo_api::Mapping::read`] stays mapped.
//! - A frame is never reused while it is pinned or with the device.
//! - Of a shard's share of the cache, unwritten pages take a quarter at most and awaited ones a half. So whatever the
//!   priorities are, some frame can be evicted once the reads in flight have completed.

use crate::common::Common;
use crate::device::Device;
use crate::evict::Clean;
use crate::io::Commands;
use crate::limits::{ARRIVALS_MAX_PAGES, STAND_INS_MAX, UNWRITTEN_MAX_PAGES, WAITERS_MAX};
use crate::memory::{Frame, MapError, Memory};
use crate::table::{Failure, FrameTable, List, Slot, State};
use crate::waiters::{WaitList, Waiters};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, Release};
use pavo_api::volume::{Priority, VolumeStats};
use pavo_api::{Class, DeviceError, FiberId, PageNo, ReadError};

/// Zeros that are mapped in place of a page until the fiber whose read failed has heard of it.
pub struct StandIn {
    pub page: PageNo,
    pub fiber: FiberId,
    pub error: ReadError,
}

pub struct Cache<D, M> {
    pub common: Arc<Common>,
    pub device: D,
    pub memory: M,
    pub table: FrameTable,
    pub waiters: Waiters,
    pub commands: Commands,
    pub priorities: [Priority; 256],
    pub spare: List,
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
    /// Other cores' syncs, which wait for this shard's writes before they flush.
    pub foreign_syncs: WaitList,
    pub puts: u64,
    /// The common tick, when the shard last looked.
    pub now: u32,
    /// The cache's capacity over the number of shards, when the shard last looked.
    pub share_pages: u32,
    /// Frames that are not spare.
    pub used_pages: u32,
    pub unwritten_pages: u32,
    pub arriving_pages: u32,
    pinned_pages: u32,
    /// Only the counts are kept here.
    pub stats: VolumeStats,
}

impl<D: Device, M: Memory> Cache<D, M> {
    pub fn new(common: Arc<Common>, shard: usize, device: D, memory: M, transfer_max_pages: usize) -> Self {
        let mut cache = Self {
            device,
            memory,
            table: FrameTable::new(common.clone(), shard),
            waiters: Waiters::new(WAITERS_MAX.min((common.directory.frames() / common.shards()) as usize)),
            commands: Commands::new(transfer_max_pages),
            priorities: [Priority(0); 256],
            spare: List::EMPTY,
            clean: Clean::EMPTY,
            urgent_reads: List::EMPTY,
            prefetches: List::EMPTY,
            dirty: List::EMPTY,
            stand_ins: Vec::with_capacity(STAND_INS_MAX),
            starved: WaitList::EMPTY,
            syncs: WaitList::EMPTY,
            foreign_syncs: WaitList::EMPTY,
            puts: 0,
            now: 0,
            share_pages: 0,
            used_pages: 0,
            unwritten_pages: 0,
            arriving_pages: 0,
            pinned_pages: 0,
            stats: VolumeStats::default(),
            common,
        };
        cache.update_share();
        cache
    }

    /// Updates what is read without the lock. Whoever queues I/O or ranks pages calls this before letting the lock go.
    #[inline]
    pub fn publish(&self) {
        let gauges = &self.common.gauges[self.table.shard()];
        gauges.is_busy.store(self.has_io(), Relaxed);
        gauges.reclaimable.store(self.reclaimable(), Relaxed);
        if self.common.shards() > 1 {
            gauges.has_unwritten.store(self.unwritten_pages > 0, Release);
            gauges.next_victim.store(self.next_victim(), Relaxed);
        }
    }

    #[inline]
    pub fn arrivals_max(&self) -> u32 {
        (self.share_pages / 4).min(ARRIVALS_MAX_PAGES)
    }

    #[inline]
    pub fn may_dirty(&self) -> bool {
        self.unwritten_pages < (self.share_pages / 4).min(UNWRITTEN_MAX_PAGES)
    }

    #[inline]
    pub fn may_pin(&self) -> bool {
        self.pinned_pages < self.share_pages / 2
    }

    /// Not while so many pages are arriving that they would push each other out.
    #[inline]
    pub fn may_prefetch(&self) -> bool {
        self.arriving_pages < self.arrivals_max() && self.starved.is_empty()
    }

    #[inline]
    pub fn check_writable(&self) -> Result<(), DeviceError> {
        self.common.failure.get().map_or(Ok(()), |&failure| Err(failure))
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
    #[inline(always)]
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

    /// Queues a page's read into a fresh frame, or frees that if some shard has the page. A fiber will wait for an
    /// `urgent` one.
    #[inline]
    pub fn queue_read(&mut self, page: PageNo, frame: Frame, urgent: bool) -> bool {
        if !self.table.insert(page, frame, State::Queued { urgent, merge: !urgent }) {
            self.free(frame);
            return false;
        }
        if urgent { &mut self.urgent_reads } else { &mut self.prefetches }.push(&mut self.table, frame);
        self.arriving_pages += 1;
        self.stats.pages_prefetched += u64::from(!urgent);
        true
    }

    /// The common miss: queues the read of a page that no shard has, into a frame that is spare already, and pins that.
    #[inline(always)]
    pub fn begin_miss(&mut self, page: PageNo) -> Option<Frame> {
        let frame = self.spare.first().filter(|_| self.stand_ins.is_empty() && self.may_pin())?;
        if !self.table.list(page, frame, false) {
            return None;
        }
        self.spare.pop(&mut self.table);
        self.table[frame] = Slot::new(page, State::Queued { urgent: true, merge: false });
        self.table[frame].pins = 1;
        self.urgent_reads.push(&mut self.table, frame);
        self.used_pages += 1;
        self.arriving_pages += 1;
        self.pinned_pages += 1;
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

    /// Makes a sealed frame the page's contents, unless some shard has the page.
    pub fn insert_dirty(&mut self, page: PageNo, class: Class, frame: Frame) -> bool {
        if !self.table.insert(page, frame, State::Dirty(self.puts as u32)) {
            return false;
        }
        self.table[frame].class = class;
        self.dirty.push(&mut self.table, frame);
        self.puts += 1;
        self.unwritten_pages += 1;
        true
    }

    /// Forgets what a page held before it is put, unless a core is reading that now.
    pub fn drop_outdated(&mut self, frame: Frame) {
        let slot = &self.table[frame];
        assert!(!matches!(slot.state, State::Dirty(_) | State::Writing), "block {} was put twice", { slot.page });
        let mut leaving = List::EMPTY;
        self.drop_page(frame, &mut leaving);
        self.shoot_down(leaving);
        self.publish();
    }

    /// Forgets a page that is not being written. If it is mapped, it joins `leaving` for [`Self::shoot_down`].
    #[inline(never)]
    pub fn drop_page(&mut self, frame: Frame, leaving: &mut List) {
        self.leave_list(frame);
        if !self.table[frame].mapped {
            self.table.remove(frame);
        }
        let slot = &mut self.table[frame];
        self.waiters.wake_all(&mut slot.waiters);
        match slot.state {
            State::Reading => return slot.state = State::Abandoned,
            State::Queued { .. } => self.arriving_pages -= 1,
            State::Dirty(_) => self.unwritten_pages -= 1,
            state => debug_assert!(matches!(state, State::Clean(_))),
        }
        if slot.mapped {
            self.table.place(frame).note_mapped(false);
            leaving.push(&mut self.table, frame);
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

    /// Unmaps the pages and frees their frames. Those that a core holds stay, as clean pages: it says how many.
    pub fn shoot_down(&mut self, mut leaving: List) -> u32 {
        if leaving.is_empty() {
            return 0;
        }
        let (held, memory) = (self.common.readers.begin_unmapping(), &mut self.memory);
        let mut kept = leaving.retain(&mut self.table, |table, frame| {
            let slot = &mut table[frame];
            slot.mapped = held.has(slot.page);
            if !slot.mapped {
                memory.unmap(slot.page);
            }
            !slot.mapped
        });
        let kept_pages = kept.len();
        while let Some(frame) = kept.pop(&mut self.table) {
            self.table.place(frame).note_mapped(true);
            self.enter_arrivals(frame);
        }
        if !leaving.is_empty() {
            self.memory.shoot_down();
        }
        self.common.readers.end_unmapping();
        // As `retire`, for all at once.
        leaving.retain(&mut self.table, |table, frame| {
            table.remove(frame);
            let slot = &mut table[frame];
            slot.state = if slot.pins == 0 { State::Outside } else { State::Gone(None) };
            slot.pins == 0
        });
        self.used_pages -= leaving.len();
        self.spare.append(&mut self.table, leaving);
        kept_pages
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

    /// Drops the shard's pages in a range, and says whether none was left because it is being written or read.
    pub fn drop_range(&mut self, first: PageNo, count: u64) -> bool {
        let frames = u64::from(self.common.directory.frames());
        let (mut leaving, mut all) = (List::EMPTY, true);
        for index in 0..count.min(frames) {
            let found = match count < frames {
                true => self.table.find(first.plus(index)),
                false => Some(Frame(index as u32)).filter(|&frame| self.table.has(frame)),
            };
            let Some(frame) = found else { continue };
            let slot = &self.table[frame];
            if slot.page.0.wrapping_sub(first.0) >= count || !(slot.is_readable() || slot.is_arriving()) {
                continue;
            }
            if slot.state == State::Writing {
                all = false;
            } else {
                self.drop_page(frame, &mut leaving);
            }
        }
        all &= self.shoot_down(leaving) == 0;
        self.trim_spares();
        self.wake_starved();
        all
    }

    #[inline]
    pub fn has_stand_in(&self, page: PageNo) -> bool {
        self.stand_ins.iter().any(|stand_in| stand_in.page == page)
    }

    /// Maps a readable page. Its place is occupied only while zeros stand in for it.
    #[inline(always)]
    pub fn map(&mut self, frame: Frame) -> Result<(), MapError> {
        if !self.has_table_room() {
            return Err(MapError::TooManyTables);
        }
        let slot = &mut self.table[frame];
        self.memory.map(slot.page, frame)?;
        slot.mapped = true;
        self.table.place(frame).note_mapped(true);
        Ok(())
    }
}
