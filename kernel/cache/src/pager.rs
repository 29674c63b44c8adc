//! The lock around the cache, the ways in which fibers wait for it, and the system's entry points.

use crate::cache::{Cache, StandIn};
use crate::device::{Command, Device, DeviceInfo, Tag};
use crate::limits::{POOL_RETRY_MS, RECLAIM_LOCK_TRIES, STAND_INS_MAX};
use crate::memory::{Frame, Memory};
use crate::table::Failure;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use core::time::Duration;
use pavo_api::no_yield::assert_may_yield;
use pavo_api::sync::{SpinGuard, SpinLock};
use pavo_api::{DeviceError, PageNo, ReadError, Zeros, runtime};

pub(crate) type Locked<'a, D, M> = SpinGuard<'a, Cache<D, M>>;

#[derive(Clone, Copy)]
pub(crate) enum Event {
    Read(Frame),
    /// A frame may have become free or evictable.
    Frame,
    QueueRoom,
    Completion(Tag),
    /// A flush that covers this many puts has completed, or writing has failed.
    Flush(u64),
}

/// A cached, mapped volume. It allocates its tables when it is made, and never while it holds its lock.
pub struct Pager<D, M> {
    pub(crate) cache: SpinLock<Cache<D, M>>,
    pub(crate) info: DeviceInfo,
    pub(crate) zeros: Arc<Zeros>,
    pub(crate) pages: AtomicU64,
    busy: AtomicBool,
    reclaimable: AtomicU32,
}

impl<D: Device, M: Memory> Pager<D, M> {
    /// Starts with no limit on its size and every class at priority 0.
    pub fn new(mut device: D, memory: M) -> Self {
        let info = device.info();
        Self {
            pages: AtomicU64::new(device.pages().min(memory.window_pages())),
            cache: SpinLock::new(Cache::new(device, memory, info.transfer_max_pages)),
            info,
            zeros: Arc::default(),
            busy: AtomicBool::new(false),
            reclaimable: AtomicU32::new(0),
        }
    }

    /// Handles a fault in the window, on the faulting fiber's stack, and may park it. On return the load can be
    /// repeated: it finds the page, or zeros if the page could not be read.
    pub fn fault(&self, page: PageNo) {
        assert_may_yield("a fault on the volume");
        let mut cache = self.cache.lock();
        while let Err(error) = self.bring_in(&mut cache, page) {
            if self.map_zeros(&mut cache, page, error) {
                return;
            }
            self.wait(&mut cache, Event::Frame);
        }
    }

    /// Takes completions, wakes their fibers, submits what is queued, and rings the doorbell once. Nothing reaches
    /// the device otherwise, so the scheduler calls this every round and before it halts. Says whether it did anything.
    #[inline]
    pub fn poll(&self) -> bool {
        self.is_busy() && {
            let mut cache = self.cache.lock();
            let progress = cache.poll();
            self.publish(&cache);
            progress
        }
    }

    /// Whether I/O is queued or in flight, so that [`Self::poll`] must be called again.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.busy.load(Relaxed)
    }

    /// Evicts up to `frames` clean pages into the pool, and says how many.
    ///
    /// It does not switch fibers, wake them or allocate, so the heap may call it. If the heap was itself called under
    /// the cache's lock, by a driver or the scheduler, this gives 0.
    pub fn reclaim(&self, frames: u32) -> u32 {
        let Some(mut cache) = (0..RECLAIM_LOCK_TRIES).find_map(|_| self.cache.try_lock()) else { return 0 };
        let wanted = frames.min(cache.reclaimable());
        let mut evicted = 0;
        while evicted < wanted
            && let more @ 1.. = cache.evict(wanted - evicted)
        {
            evicted += more;
        }
        self.publish(&cache);
        evicted
    }

    /// About how many frames [`Self::reclaim`] could give.
    pub fn reclaimable(&self) -> u32 {
        self.reclaimable.load(Relaxed)
    }

    /// Runs `action` on the device, under the cache's lock. It must not submit or take commands.
    pub fn with_device<R>(&self, action: impl FnOnce(&mut D) -> R) -> R {
        action(&mut self.cache.lock().device)
    }

    /// Updates what is read without the lock. Whoever queues I/O calls this before letting the lock go.
    #[inline]
    pub(crate) fn publish(&self, cache: &Cache<D, M>) {
        self.busy.store(cache.has_io(), Relaxed);
        self.reclaimable.store(cache.reclaimable(), Relaxed);
    }

    /// Waits without the lock, and says whether the event came. With too many fibers waiting it only yields.
    #[inline]
    pub(crate) fn wait(&self, locked: &mut Locked<'_, D, M>, event: Event) -> bool {
        let (runtime, cache) = (runtime(), &mut **locked);
        let puts = if let Event::Flush(puts) = event { puts } else { 0 };
        let Some(waiter) = cache.waiters.take(runtime.current(), puts) else {
            self.publish(cache);
            SpinGuard::unlocked(locked, || runtime.yield_now());
            return false;
        };
        // The heap does not say when it gives frames back.
        let deadline = (matches!(event, Event::Frame) && cache.capacity() < cache.limit_pages)
            .then(|| runtime.now() + Duration::from_millis(POOL_RETRY_MS));
        let list = match event {
            Event::Read(frame) => &mut cache.table[frame].waiters,
            Event::Frame => &mut cache.starved,
            Event::QueueRoom => &mut cache.commands.blocked,
            Event::Completion(tag) => cache.commands.waiters(tag),
            Event::Flush(_) => &mut cache.syncs,
        };
        cache.waiters.push(list, waiter);
        self.publish(cache);
        while !locked.waiters.is_woken(waiter) {
            SpinGuard::unlocked(locked, || runtime.park(deadline));
            if deadline.is_some_and(|deadline| runtime.now() >= deadline) {
                locked.wake_starved();
            }
        }
        locked.waiters.free(waiter);
        true
    }

    /// Ends with the page mapped, or another fiber's zeros in its place, or with nothing mapped there and an error.
    #[inline]
    pub(crate) fn bring_in(&self, cache: &mut Locked<'_, D, M>, page: PageNo) -> Result<(), ReadError> {
        let mut failure = None;
        while !cache.has_stand_in(page) {
            let frame = match (cache.table.find(page), failure) {
                (Some(frame), _) if cache.table[frame].mapped => break,
                (Some(frame), _) => Some(frame),
                (None, Some(Failure::Device(error))) => return Err(ReadError::Device(page, error)),
                (None, Some(Failure::Checksum)) => return Err(ReadError::Checksum(page)),
                (None, None) if page.0 >= self.pages.load(Relaxed) => return Err(ReadError::OutOfRange(page)),
                (None, None) => cache.queue_urgent(page),
            };
            let Some(frame) = frame else {
                self.wait(cache, Event::Frame);
                continue;
            };
            cache.pin(frame);
            if cache.table[frame].is_arriving() {
                cache.hurry(frame);
                cache.stats.faults_major += 1;
                M::count_fiber_fault();
                while cache.table[frame].is_arriving() {
                    self.wait(cache, Event::Read(frame));
                }
            } else if !cache.try_map(frame) && !cache.evict_batch() {
                self.wait(cache, Event::Frame);
            }
            failure = cache.unpin(frame);
        }
        Ok(())
    }

    #[cold]
    fn map_zeros(&self, cache: &mut Cache<D, M>, page: PageNo, error: ReadError) -> bool {
        if cache.stand_ins.len() == STAND_INS_MAX {
            return false;
        }
        self.zeros.mapping();
        while cache.memory.map_zeros(page).is_err() {
            if !cache.evict_batch() {
                self.zeros.unmapped();
                return false;
            }
        }
        cache.stand_ins.push(StandIn { page, fiber: runtime().current(), error });
        true
    }

    /// Submits a command that bypasses the cache, and waits for it.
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
