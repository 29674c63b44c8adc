//! Which clean page goes next.
//!
//! Released pages go first, then priorities from 255 down to 0, each as a FIFO with a second chance. A page that was
//! just read is not yet among them. It waits in a FIFO of its own, so that a cache full of better pages cannot push
//! it out before its reader has run.

use crate::cache::Cache;
use crate::device::Device;
use crate::memory::{Frame, Memory};
use crate::table::{FrameTable, List, Queue, Slot, State};
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::volume::Priority;

/// The rank above every priority.
pub const RELEASED: u16 = 256;
const RANKS: usize = RELEASED as usize + 1;

pub struct Clean {
    arrivals: List,
    ranks: [List; RANKS],
    /// A bit for each rank that has pages.
    occupied: [u64; RANKS.div_ceil(64)],
}

impl Clean {
    pub const EMPTY: Self = Self { arrivals: List::EMPTY, ranks: [List::EMPTY; RANKS], occupied: [0; _] };

    #[inline(always)]
    fn push(&mut self, table: &mut FrameTable, queue: Queue, frame: Frame) {
        table[frame].state = State::Clean(queue);
        let Queue::Rank(rank) = queue else { return self.arrivals.push(table, frame) };
        let rank = usize::from(rank);
        self.ranks[rank].push(table, frame);
        self.occupied[rank / 64] |= 1 << (rank % 64);
    }

    #[inline]
    pub fn remove(&mut self, table: &mut FrameTable, queue: Queue, frame: Frame) {
        let Queue::Rank(rank) = queue else { return self.arrivals.remove(table, frame) };
        let rank = usize::from(rank);
        self.ranks[rank].remove(table, frame);
        if self.ranks[rank].is_empty() {
            self.occupied[rank / 64] &= !(1 << (rank % 64));
        }
    }

    #[inline(always)]
    fn pop(&mut self, table: &mut FrameTable, rank: usize) {
        self.ranks[rank].pop(table);
        if self.ranks[rank].is_empty() {
            self.occupied[rank / 64] &= !(1 << (rank % 64));
        }
    }

    pub fn relink(&mut self, table: &mut FrameTable, queue: Queue, frame: Frame) {
        let Queue::Rank(rank) = queue else { return self.arrivals.relink(table, frame) };
        self.ranks[usize::from(rank)].relink(table, frame);
    }

    /// The highest rank below `end` that has pages.
    fn worst_below(&self, end: usize) -> Option<usize> {
        (0..=end / 64).rev().find_map(|word| {
            let mask = if word == end / 64 { (1 << (end % 64)) - 1 } else { u64::MAX };
            (self.occupied[word] & mask).checked_ilog2().map(|bit| word * 64 + bit as usize)
        })
    }
}

impl<D: Device, M: Memory> Cache<D, M> {
    #[inline]
    pub fn priority(&self, slot: &Slot) -> Priority {
        slot.advice.map_or(self.priorities[usize::from(slot.class.0)], |advice| advice.priority)
    }

    #[inline]
    fn rank(&self, frame: Frame) -> Queue {
        let slot = &self.table[frame];
        Queue::Rank(if slot.released { RELEASED } else { self.priority(slot).0.into() })
    }

    /// Adds a page that is in no list to the back of its rank.
    #[inline(always)]
    pub fn enter_rank(&mut self, frame: Frame) {
        let rank = self.rank(frame);
        self.table[frame].ranked_at = self.now;
        self.clean.push(&mut self.table, rank, frame);
    }

    #[inline(always)]
    pub fn enter_arrivals(&mut self, frame: Frame) {
        self.clean.push(&mut self.table, Queue::Arrivals, frame);
        if self.clean.arrivals.len() > self.arrivals_max() {
            self.rank_oldest_arrival();
        }
    }

    #[inline(never)]
    fn rank_oldest_arrival(&mut self) {
        if let Some(oldest) = self.clean.arrivals.pop(&mut self.table) {
            // The access that it was read for earns no second chance.
            self.take_accessed(oldest);
            self.enter_rank(oldest);
        }
    }

    #[inline(never)]
    fn move_to_rank(&mut self, frame: Frame) {
        self.leave_list(frame);
        self.enter_rank(frame);
    }

    /// Moves a page whose priority may have changed.
    #[inline]
    pub fn rerank(&mut self, frame: Frame) {
        if let State::Clean(queue @ Queue::Rank(_)) = self.table[frame].state
            && queue != self.rank(frame)
        {
            self.move_to_rank(frame);
        }
    }

    pub fn release(&mut self, frame: Frame) {
        if !self.table[frame].is_readable() {
            return;
        }
        self.table[frame].released = true;
        self.common.directory.note_advice(frame, None);
        self.take_accessed(frame);
        if let State::Clean(_) = self.table[frame].state {
            self.move_to_rank(frame);
        }
    }

    #[inline(always)]
    fn take_accessed(&mut self, frame: Frame) -> bool {
        let slot = &mut self.table[frame];
        core::mem::take(&mut slot.was_accessed) | (slot.mapped && self.memory.take_accessed(slot.page))
    }

    /// As [`crate::common::Gauges::next_victim`].
    #[inline]
    pub fn next_victim(&self) -> u64 {
        let describe = |rank: usize| {
            Some((rank as u64 + 1) << 32 | u64::from(self.table[self.clean.ranks[rank].first()?].ranked_at))
        };
        self.clean.worst_below(RANKS).and_then(describe).unwrap_or(0)
    }

    /// Makes up to `wanted` pages' frames spare, with one shootdown, and says how many. Wakes no fiber.
    pub fn evict(&mut self, wanted: u32) -> u32 {
        self.now = self.common.ticks.load(Relaxed);
        self.age_arrivals();
        // Pages that turn out to be held become arrivals, so a second batch has others.
        let evicted = self.evict_batch(wanted).or_else(|| self.evict_batch(wanted)).unwrap_or(0);
        self.stats.pages_evicted += u64::from(evicted);
        evicted
    }

    /// `None` if cores hold every page that it chose.
    fn evict_batch(&mut self, wanted: u32) -> Option<u32> {
        let (mut leaving, mut evicted, mut end) = (List::EMPTY, 0, RANKS);
        while evicted < wanted
            && let Some(rank) = self.clean.worst_below(end)
        {
            evicted += self.evict_from(rank, wanted - evicted, &mut leaving);
            end = rank;
        }
        if evicted == 0 {
            evicted = self.evict_arrival(&mut leaving);
        }
        let kept = self.shoot_down(leaving);
        (kept == 0 || kept < evicted).then(|| evicted - kept)
    }

    /// Ranks the oldest arrivals that have been used. The newest stay, since a reader often comes back to its page.
    fn age_arrivals(&mut self) {
        let most = self.arrivals_max();
        while let Some(oldest) = self.clean.arrivals.first() {
            let waiting = self.clean.arrivals.len();
            if waiting <= (most / 8).max(4) || !(self.take_accessed(oldest) || waiting > most) {
                break;
            }
            self.clean.arrivals.pop(&mut self.table);
            self.enter_rank(oldest);
        }
    }

    fn evict_from(&mut self, rank: usize, wanted: u32, leaving: &mut List) -> u32 {
        let pages = self.clean.ranks[rank].len();
        let mut evicted = 0;
        for turn in 0..2 * pages {
            let Some(frame) = self.clean.ranks[rank].first().filter(|_| evicted < wanted) else { break };
            if self.table[frame].pins > 0 || (turn < pages && self.take_accessed(frame)) {
                self.table[frame].released = false;
                self.move_to_rank(frame);
            } else if self.table[frame].mapped {
                // As `drop_page`, for a page that is first in its rank and that no fiber waits for.
                self.clean.pop(&mut self.table, rank);
                self.table.place(frame).note_mapped(false);
                leaving.push(&mut self.table, frame);
                evicted += 1;
            } else {
                self.drop_page(frame, leaving);
                evicted += 1;
            }
        }
        evicted
    }

    /// The last resort, when every other frame is pinned, unwritten or with the device.
    #[cold]
    fn evict_arrival(&mut self, leaving: &mut List) -> u32 {
        while let Some(frame) = self.clean.arrivals.first() {
            if self.table[frame].pins == 0 {
                self.drop_page(frame, leaving);
                return 1;
            }
            self.move_to_rank(frame);
        }
        0
    }
}
