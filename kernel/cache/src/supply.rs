//! Where frames come from, and go back to.
//!
//! A shard takes spare frames in batches: from the pool while the cache may grow, and otherwise by evicting. It evicts
//! its own pages unless another shard's are of a worse priority or clearly older. So busy cores leave each other
//! alone, one busy core gets the whole cache, and priorities hold across all of them. No core holds two shards' locks.

use crate::cache::Cache;
use crate::device::Device;
use crate::limits::{
    CACHE_MIN_PAGES, EVICTION_BATCH_MAX_PAGES, EVICTION_BATCH_MAX_SCALE, RECLAIM_LOCK_WAIT_MS, RECLAIM_STEP_PAGES,
};
use crate::memory::{Frame, Memory};
use crate::page_tables::page_tables_limit;
use crate::pager::{Locked, Pager};
use crate::table::{List, State};
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use pavo_api::runtime;
use pavo_api::sync::{is_held_here, spin_until, unlocked};

/// Another shard's pages are clearly older if the gap is one part in this many of the cache's turnover.
const AGE_TOLERANCE_SHARE: u32 = 8;

impl<D: Device, M: Memory> Cache<D, M> {
    /// The size that all shards together can reach, given the limit and the other users of the pool.
    pub fn capacity(&self) -> u32 {
        let common = &self.common;
        let reachable = common.taken_pages.load(Relaxed) + self.memory.free_frames();
        reachable.min(common.limit_pages.load(Relaxed)).max(common.min_pages())
    }

    #[inline(never)]
    pub fn update_share(&mut self) {
        let (capacity, shards) = (self.capacity(), self.common.shards());
        self.share_pages = capacity / shards;
        self.common.page_tables_limit.store(page_tables_limit(capacity, shards), Relaxed);
    }

    /// Every core pays for every shard's shootdowns, so more shards take longer batches.
    #[inline]
    fn batch_pages(&self) -> u32 {
        (self.share_pages / 64).clamp(1, EVICTION_BATCH_MAX_PAGES) * self.common.shards().min(EVICTION_BATCH_MAX_SCALE)
    }

    pub fn reclaimable(&self) -> u32 {
        self.spare.len() + self.used_pages.saturating_sub(self.unwritten_pages + self.arriving_pages + CACHE_MIN_PAGES)
    }

    #[inline]
    fn allocate(&mut self) -> Option<Frame> {
        if self.spare.is_empty() {
            self.take_from_pool();
        }
        self.spare.pop(&mut self.table).inspect(|_| self.used_pages += 1)
    }

    #[inline(never)]
    fn take_from_pool(&mut self) {
        self.update_share();
        let room = self.common.limit_pages.load(Relaxed).saturating_sub(self.common.taken_pages.load(Relaxed));
        // Pages that can never be written may exceed a limit that was lowered, and reads must go on.
        let least = u32::from(self.used_pages < self.unwritten_pages + CACHE_MIN_PAGES / 2);
        for _ in 0..room.min(self.batch_pages()).max(least) {
            let Some(frame) = self.memory.allocate().map(|frame| self.table.admit(frame)) else { break };
            self.spare.push(&mut self.table, frame);
        }
        self.common.taken_pages.fetch_add(self.spare.len(), Relaxed);
        self.now = self.common.ticks.fetch_add(1, Relaxed);
    }

    #[inline]
    pub fn free(&mut self, frame: Frame) {
        let slot = &mut self.table[frame];
        debug_assert!(slot.pins == 0 && !slot.mapped);
        slot.state = State::Outside;
        self.used_pages -= 1;
        self.spare.push(&mut self.table, frame);
    }

    /// Returns up to that many spare frames to the pool, and says how many.
    pub fn give_to_pool(&mut self, frames: u32) -> u32 {
        let frames = frames.min(self.spare.len());
        for _ in 0..frames {
            let frame = self.spare.pop(&mut self.table).expect("the list has that many");
            self.memory.free(frame);
        }
        self.common.taken_pages.fetch_sub(frames, Relaxed);
        frames
    }

    /// Returns the spare frames that are over the cache's limit, or more than a batch.
    pub fn trim_spares(&mut self) {
        let over = self.common.taken_pages.load(Relaxed).saturating_sub(self.common.limit_pages.load(Relaxed));
        if let excess @ 1.. = over.max(self.spare.len().saturating_sub(self.batch_pages())) {
            self.give_to_pool(excess);
        }
    }

    /// The shard that should give up pages.
    fn choose_victim(&self) -> usize {
        let (now, tolerance) = (self.common.ticks.load(Relaxed), self.capacity() / self.batch_pages());
        let merit = |&shard: &usize| {
            let is_own = shard == self.table.shard();
            let next = if is_own { self.next_victim() } else { self.common.gauges[shard].next_victim.load(Relaxed) };
            let age = i64::from(now.wrapping_sub(next as u32) as i32);
            (next >> 32, age + i64::from(if is_own { tolerance / AGE_TOLERANCE_SHARE } else { 0 }), is_own)
        };
        (0..self.common.gauges.len()).max_by_key(merit).expect("there is a shard")
    }
}

impl<D: Device, M: Memory> Pager<D, M> {
    /// May let go of the lock meanwhile, but does not wait.
    #[inline]
    pub(crate) fn take_frame(&self, cache: &mut Locked<'_, D, M>) -> Option<Frame> {
        loop {
            if let Some(frame) = cache.allocate() {
                return Some(frame);
            } else if !self.evict_for(cache) {
                return None;
            }
        }
    }

    /// Gives the pool frames for page tables, and says whether it could. As [`Self::take_frame`] for the lock.
    #[cold]
    pub(crate) fn refill_pool(&self, cache: &mut Locked<'_, D, M>) -> bool {
        let has_any = !cache.spare.is_empty() || self.evict_for(cache);
        cache.give_to_pool(u32::MAX);
        has_any
    }

    /// Says whether any frame came free.
    #[inline(never)]
    fn evict_for(&self, cache: &mut Locked<'_, D, M>) -> bool {
        let (own, batch) = (cache.table.shard(), cache.batch_pages());
        let found = [cache.choose_victim()].into_iter().chain(0..self.shards.len()).any(|victim| {
            if victim == own {
                return cache.evict(batch) > 0;
            }
            let taken = unlocked(cache, || {
                let mut victim = self.shards[victim].lock();
                victim.evict(batch);
                let taken = core::mem::replace(&mut victim.spare, List::EMPTY);
                victim.publish();
                taken
            });
            let cache = &mut **cache;
            cache.spare.append(&mut cache.table, taken);
            !taken.is_empty()
        });
        cache.trim_spares();
        found
    }

    /// Gives the pool up to `frames` spare frames and clean pages, and says how many. It also frees the page tables
    /// that are over the share of a cache of the new size.
    ///
    /// It does not switch fibers, wake them or allocate, so the heap may call it. If the heap was itself called under
    /// a shard's lock, by a driver or the scheduler, this gives 0.
    pub fn reclaim(&self, frames: u32) -> u32 {
        if self.shards.iter().any(|shard| is_held_here(shard)) {
            return 0;
        }
        let mut given = 0;
        while given < frames {
            let first = self.lock_soon(self.own()).map(|cache| cache.choose_victim());
            let step = |shard| self.reclaim_from(shard, (frames - given).min(RECLAIM_STEP_PAGES));
            let Some(more) = first.into_iter().chain(0..self.shards.len()).map(step).find(|&more| more > 0) else {
                break;
            };
            given += more;
        }
        self.shed_tables(u32::MAX);
        given
    }

    fn reclaim_from(&self, shard: usize, frames: u32) -> u32 {
        let Some(mut cache) = self.lock_soon(shard) else { return 0 };
        let wanted = frames.min(cache.reclaimable());
        while let short @ 1.. = wanted.saturating_sub(cache.spare.len())
            && cache.evict(short) > 0
        {}
        let given = cache.give_to_pool(wanted);
        cache.update_share();
        cache.publish();
        given
    }

    /// The holder may be a driver that waits for the heap, whose lock the caller holds.
    pub(crate) fn lock_soon(&self, shard: usize) -> Option<Locked<'_, D, M>> {
        let (lock, mut guard, mut deadline) = (&self.shards[shard], None, None);
        spin_until(|| {
            guard = if lock.is_locked() { None } else { lock.try_lock() };
            guard.is_some() || {
                let now = runtime().now();
                now > *deadline.get_or_insert(now + Duration::from_millis(RECLAIM_LOCK_WAIT_MS))
            }
        });
        guard
    }

    /// About how many frames [`Self::reclaim`] could give.
    pub fn reclaimable(&self) -> u32 {
        self.common.gauges.iter().map(|gauges| gauges.reclaimable.load(Relaxed)).sum()
    }
}
