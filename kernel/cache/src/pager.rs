//! The shards' locks, the ways in which fibers wait under them, and the system's entry points.
//!
//! Each core has a shard: a queue of the device, spare frames, and the clean and dirty pages that it read or put. A
//! core takes another's lock only to wait for a page that the other is reading, or to evict, unmap, drop or sync its
//! pages.

use crate::cache::{Cache, StandIn};
use crate::common::Common;
use crate::device::{Command, Device, DeviceInfo, Tag};
use crate::directory::Listing;
use crate::limits::{FRAME_RETRY_MS, STAND_INS_MAX};
use crate::memory::{Frame, MapError, Memory};
use crate::table::Failure;
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use pavo_api::cores::{self, Padded};
use pavo_api::no_yield::assert_may_yield;
use pavo_api::sync::{SpinGuard, SpinLock, unlocked};
use pavo_api::{DeviceError, PageNo, ReadError, runtime};

pub(crate) type Locked<'a, D, M> = SpinGuard<'a, Cache<D, M>>;
type Shard<D, M> = Padded<SpinLock<Cache<D, M>>>;

#[derive(Clone, Copy)]
pub(crate) enum Event {
    /// A frame may have become free or evictable.
    Frame,
    QueueRoom,
    Completion(Tag),
    /// This many of the shard's puts have reached the device, or writing has failed.
    Written(u64),
    /// A flush that covers this many of the shard's puts has completed, or writing has failed.
    Flush(u64),
}

/// A cached, mapped volume. It allocates its tables when it is made, and never while it holds a lock.
pub struct Pager<D, M> {
    pub(crate) shards: Box<[Shard<D, M>]>,
    pub(crate) common: Arc<Common>,
    pub(crate) info: DeviceInfo,
    pub(crate) pages: AtomicU64,
}

impl<D: Device, M: Memory> Pager<D, M> {
    /// Takes the queues of one device. If they are fewer than the cores, core `n` uses queue `n` modulo their number.
    /// It starts with no limit on its size and every class at priority 0.
    pub fn new(mut queues: Vec<D>, memory: impl Fn() -> M) -> Self {
        let (info, first) = (queues[0].info(), memory());
        let common = Arc::new(Common::new(first.frames(), queues.len()));
        let pages = AtomicU64::new(queues[0].pages().min(first.window_pages()));
        let shard = |(index, queue)| {
            Padded(SpinLock::new(Cache::new(common.clone(), index, queue, memory(), info.transfer_max_pages)))
        };
        Self { shards: queues.into_iter().enumerate().map(shard).collect(), common, info, pages }
    }

    /// The calling core's shard.
    #[inline]
    pub(crate) fn own(&self) -> usize {
        let core = cores::current();
        if core < self.shards.len() { core } else { core % self.shards.len() }
    }

    #[inline(always)]
    pub(crate) fn lock_own(&self) -> Locked<'_, D, M> {
        self.shards[self.own()].lock()
    }

    /// The shard that has a page, and the page's frame.
    pub(crate) fn lock_holder(&self, page: PageNo) -> Option<(Locked<'_, D, M>, Frame)> {
        loop {
            let cache = self.shards[self.common.directory.find(page)?.shard].lock();
            if let Some(frame) = cache.table.find(page) {
                return Some((cache, frame));
            }
        }
    }

    /// Handles a fault in the window, on the faulting fiber's stack, and may park it. On return the load can be
    /// repeated: it finds the page, or zeros if the page could not be read.
    pub fn fault(&self, page: PageNo) {
        assert_may_yield("a fault on the volume");
        if let Err(error) = self.bring_in(page) {
            self.map_zeros(page, error);
        }
    }

    /// On the calling core's queue: takes completions, wakes their fibers, submits what is queued, and rings the
    /// doorbell once. Nothing reaches the device otherwise, so each core's scheduler calls this every round and before
    /// it halts. Says whether it did anything.
    #[inline]
    pub fn poll(&self) -> bool {
        self.is_busy() && {
            let mut cache = self.lock_own();
            let progress = cache.poll();
            cache.publish();
            progress
        }
    }

    /// Whether the calling core has I/O queued or in flight, so that it must call [`Self::poll`] again.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.common.gauges[self.own()].is_busy.load(Relaxed)
    }

    /// Runs `action` on the calling core's queue, under its lock. It must not submit or take commands.
    pub fn with_device<R>(&self, action: impl FnOnce(&mut D) -> R) -> R {
        action(&mut self.lock_own().device)
    }

    /// Waits without the lock, and says whether the event came. With too many fibers waiting it only yields.
    #[inline(never)]
    pub(crate) fn wait(&self, locked: &mut Locked<'_, D, M>, event: Event) -> bool {
        let (runtime, cache) = (runtime(), &mut **locked);
        let puts = if let Event::Written(puts) | Event::Flush(puts) = event { puts } else { 0 };
        let Some(waiter) = cache.waiters.take(runtime.current(), puts) else {
            cache.publish();
            unlocked(locked, || runtime.yield_now());
            return false;
        };
        // Neither the heap nor another core says when it gives frames back.
        let is_untold = || runtime.cores() > 1 || cache.capacity() < self.common.limit_pages.load(Relaxed);
        let deadline = (matches!(event, Event::Frame) && is_untold())
            .then(|| runtime.now() + Duration::from_millis(FRAME_RETRY_MS));
        let list = match event {
            Event::Frame => &mut cache.starved,
            Event::QueueRoom => &mut cache.commands.blocked,
            Event::Completion(tag) => cache.commands.waiters(tag),
            Event::Written(_) => &mut cache.foreign_syncs,
            Event::Flush(_) => &mut cache.syncs,
        };
        cache.waiters.push(list, waiter);
        cache.publish();
        while !locked.waiters.is_woken(waiter) {
            unlocked(locked, || runtime.park(deadline));
            if deadline.is_some_and(|deadline| runtime.now() >= deadline) {
                locked.update_share();
                locked.wake_starved();
            }
        }
        locked.waiters.free(waiter);
        true
    }

    /// Ends with the page mapped, or another fiber's zeros in its place, or with an error.
    #[inline(always)]
    pub(crate) fn bring_in(&self, page: PageNo) -> Result<(), ReadError> {
        let (mut cache, mut failure) = (self.lock_own(), None);
        if page.0 < self.pages.load(Relaxed)
            && let Some(frame) = cache.begin_miss(page)
        {
            // The next poll publishes the rest.
            self.common.gauges[cache.table.shard()].is_busy.store(true, Relaxed);
            self.await_read(&mut cache, frame);
            let is_mapped = cache.table[frame].mapped;
            failure = cache.unpin(frame);
            if is_mapped {
                return Ok(());
            }
        }
        self.bring_in_anyhow(cache, page, failure)
    }

    /// For a pinned page that is arriving. The shard has said that it is busy.
    #[inline(always)]
    fn await_read(&self, locked: &mut Locked<'_, D, M>, frame: Frame) {
        locked.stats.faults_major += 1;
        M::count_fiber_fault();
        while locked.table[frame].is_arriving() {
            let (runtime, cache) = (runtime(), &mut **locked);
            let Some(waiter) = cache.waiters.take(runtime.current(), 0) else {
                unlocked(locked, || runtime.yield_now());
                continue;
            };
            cache.waiters.push(&mut cache.table[frame].waiters, waiter);
            while !locked.waiters.is_woken(waiter) {
                unlocked(locked, || runtime.park(None));
            }
            locked.waiters.free(waiter);
        }
    }

    /// `failure` is that of a read of the page for which the caller has just waited.
    #[inline(never)]
    fn bring_in_anyhow<'a>(
        &'a self,
        mut cache: Locked<'a, D, M>,
        page: PageNo,
        mut failure: Option<Failure>,
    ) -> Result<(), ReadError> {
        let own = self.own();
        while !cache.has_stand_in(page) {
            let listing = self.common.directory.find(page);
            let shard = listing.map_or(own, |listing| listing.shard);
            if shard != cache.table.shard() {
                drop(cache);
                cache = self.shards[shard].lock();
                continue;
            }
            let frame = match (listing, failure) {
                (Some(Listing { frame, .. }), _) => frame,
                (None, Some(Failure::Device(error))) => return Err(ReadError::Device(page, error)),
                (None, Some(Failure::Checksum)) => return Err(ReadError::Checksum(page)),
                (None, None) if page.0 >= self.pages.load(Relaxed) => return Err(ReadError::OutOfRange(page)),
                (None, None) => match cache.may_pin().then(|| self.take_frame(&mut cache)).flatten() {
                    Some(frame) if cache.queue_read(page, frame, true) => frame,
                    Some(_) => continue,
                    None => {
                        self.wait(&mut cache, Event::Frame);
                        continue;
                    }
                },
            };
            if cache.table[frame].mapped {
                break;
            }
            let refusal = match cache.table[frame].is_readable().then(|| cache.map(frame)) {
                Some(Ok(()) | Err(MapError::Occupied)) => break,
                outcome => outcome.and_then(Result::err),
            };
            cache.pin(frame);
            if cache.table[frame].is_arriving() {
                cache.hurry(frame);
                cache.publish();
                self.await_read(&mut cache, frame);
            } else if refusal == Some(MapError::TooManyTables) {
                self.make_table_room(&mut cache);
            } else if !self.refill_pool(&mut cache) {
                self.wait(&mut cache, Event::Frame);
            }
            let is_mapped = cache.table[frame].mapped;
            failure = cache.unpin(frame);
            if is_mapped {
                break;
            }
        }
        Ok(())
    }

    /// Maps nothing if the page or other zeros have been mapped meanwhile.
    #[cold]
    fn map_zeros(&self, page: PageNo, error: ReadError) {
        let mut cache = self.lock_own();
        loop {
            if cache.stand_ins.len() < STAND_INS_MAX {
                self.common.readers.begin_zeros();
                let Err(refusal) = cache.memory.map_zeros(page) else {
                    return cache.stand_ins.push(StandIn { page, fiber: runtime().current(), error });
                };
                self.common.readers.end_zeros();
                if refusal == MapError::Occupied {
                    return;
                } else if self.refill_pool(&mut cache) {
                    continue;
                }
            }
            self.wait(&mut cache, Event::Frame);
        }
    }

    /// Submits a command that bypasses the cache to the calling core's shard, and waits for it.
    pub(crate) fn run_direct(&self, cache: &mut Locked<'_, D, M>, command: Command<'_>) -> Result<(), DeviceError> {
        let tag = loop {
            if !matches!(command, Command::Read { .. }) {
                cache.check_writable()?;
            }
            if let Ok(tag) = cache.submit_direct(command) {
                break tag;
            }
            cache.commands.blocked_count += 1;
            self.wait(cache, Event::QueueRoom);
            cache.commands.blocked_count -= 1;
        };
        loop {
            self.wait(cache, Event::Completion(tag));
            if let Some(result) = cache.commands.take_result(tag) {
                // Its tag may be the room that another fiber waits for.
                let cache = &mut **cache;
                cache.waiters.wake_all(&mut cache.commands.blocked);
                return result;
            }
        }
    }
}
