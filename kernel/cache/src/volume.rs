//! The pager as applications see it.

use crate::cache::Cache;
use crate::device::{Command, Device};
use crate::limits::{SIZE_POLL_US, SIZE_WAIT_MAX_MS, TRANSFER_MAX_PAGES};
use crate::memory::{Frame, Memory};
use crate::pager::{Event, Locked, Pager};
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::time::Duration;
use pavo_api::block::{self, BLOCK_BYTES, PAYLOAD_BYTES, Payload};
use pavo_api::no_yield::assert_may_yield;
use pavo_api::sync::unlocked;
use pavo_api::volume::{CacheAdvice, Holding, Priority, VolumeStats};
use pavo_api::{Class, DeviceError, PageNo, ReadError, Volume, Window, runtime};

/// Frames that a pass over the whole cache looks at for each hold of the lock.
const SWEEP_FRAMES: u32 = 256;

fn bytes(pages: impl Into<u64>) -> u64 {
    pages.into() * BLOCK_BYTES as u64
}

impl<D: Device, M: Memory> Pager<D, M> {
    fn assert_in_range(&self, first: PageNo, count: u64) {
        let inside = first.0.checked_add(count).is_some_and(|end| end <= self.pages());
        assert!(inside, "{count} blocks at {first} pass the end of the volume");
    }

    /// Does raw I/O on `len` bytes in as many commands as it takes, through frames borrowed from the cache.
    /// `transfer` gets each command's offset in those bytes, its first page and its frames.
    fn with_frames(
        &self,
        first: PageNo,
        len: usize,
        mut transfer: impl FnMut(&mut Locked<'_, D, M>, usize, PageNo, &[Frame]) -> Result<(), DeviceError>,
    ) -> Result<(), DeviceError> {
        assert_may_yield("raw I/O");
        assert!(len.is_multiple_of(BLOCK_BYTES), "{len} bytes are not whole blocks");
        let (count, mut done) = (len / BLOCK_BYTES, 0);
        self.assert_in_range(first, count as u64);
        let mut cache = self.lock_own();
        while done < count {
            let wanted = (count - done).min(cache.commands.transfer_max_pages).min(cache.share_pages as usize / 4);
            let mut frames = [Frame(0); TRANSFER_MAX_PAGES];
            let fill = |place: &mut Frame| self.take_frame(&mut cache).map(|frame| *place = frame);
            let taken = frames[..wanted].iter_mut().map_while(fill).count();
            if taken == 0 {
                self.wait(&mut cache, Event::Frame);
                continue;
            }
            let result = transfer(&mut cache, done * BLOCK_BYTES, first.plus(done as u64), &frames[..taken]);
            frames[..taken].iter().for_each(|&frame| cache.free(frame));
            cache.wake_starved();
            result?;
            done += taken;
        }
        Ok(())
    }

    /// Visits each cached page under its shard's lock, which `visit` may let go. `between` runs with no lock held.
    fn sweep<S>(
        &self,
        state: &mut S,
        mut visit: impl FnMut(&mut S, &mut Locked<'_, D, M>, Frame),
        mut between: impl FnMut(&mut S),
    ) {
        let frames = self.common.directory.frames();
        self.common.sweeps.fetch_add(1, Relaxed);
        for start in (0..frames).step_by(SWEEP_FRAMES as usize) {
            for shard in &self.shards {
                let mut cache = shard.lock();
                for frame in (start..frames).take(SWEEP_FRAMES as usize).map(Frame) {
                    if cache.table.has(frame) {
                        visit(state, &mut cache, frame);
                    }
                }
                cache.publish();
                drop(cache);
                between(state);
            }
        }
        self.common.sweeps.fetch_sub(1, Relaxed);
    }
}

impl<D: Device, M: Memory> Cache<D, M> {
    fn note_advice(&mut self, frame: Frame, advice: Option<CacheAdvice>) {
        self.table[frame].advice = advice;
        self.common.directory.note_advice(frame, advice.filter(|_| !self.table[frame].released));
        self.rerank(frame);
    }

    fn add_counts(&self, sum: &mut VolumeStats) {
        macro_rules! add {
            ($($count:ident)*) => { $(sum.$count += self.stats.$count;)* };
        }
        add!(faults_major pages_prefetched pages_evicted reads read_bytes writes written_bytes flushes);
        add!(deallocated_bytes read_errors checksum_errors write_errors);
        sum.cache_used_bytes += bytes(self.used_pages);
        sum.cache_dirty_bytes += bytes(self.unwritten_pages);
        sum.queue_depth += u64::from(self.commands.in_flight());
        sum.queue_depth_peak = sum.queue_depth_peak.max(self.stats.queue_depth_peak);
    }
}

impl<D: Device, M: Memory> Volume for Pager<D, M> {
    fn pages(&self) -> u64 {
        self.pages.load(Relaxed)
    }

    fn refresh_size(&self) {
        let deadline = runtime().now() + Duration::from_millis(SIZE_WAIT_MAX_MS);
        let mut cache = self.lock_own();
        while cache.device.poll_size().is_pending() && runtime().now() < deadline {
            unlocked(&mut cache, || runtime().sleep(Duration::from_micros(SIZE_POLL_US)));
        }
        self.pages.fetch_max(cache.device.pages().min(cache.memory.window_pages()), Relaxed);
    }

    fn window(&self) -> Window {
        self.lock_own().memory.window(self.common.readers.clone())
    }

    fn touch(&self, page: PageNo) -> Result<(), ReadError> {
        assert_may_yield("an access to the volume");
        self.bring_in(page)
    }

    fn is_mapped(&self, page: PageNo) -> bool {
        self.common.directory.is_mapped(page)
    }

    fn settle(&self) -> Result<(), ReadError> {
        let me = runtime().current();
        let mut cache = self.lock_own();
        let Some(index) = cache.stand_ins.iter().position(|stand_in| stand_in.fiber == me) else {
            drop(cache);
            runtime().yield_now();
            return Ok(());
        };
        let stand_in = cache.stand_ins.swap_remove(index);
        cache.memory.unmap(stand_in.page);
        cache.memory.shoot_down();
        self.common.readers.end_zeros();
        cache.wake_starved();
        Err(stand_in.error)
    }

    fn is_resident(&self, page: PageNo) -> bool {
        self.common.directory.is_readable(page)
    }

    fn prefetch(&self, first: PageNo, count: u64) {
        let mut cache = self.lock_own();
        let end = first.0.saturating_add(count.min(cache.arrivals_max().into())).min(self.pages());
        for page in (first.0..end).map(PageNo).filter(|&page| self.common.directory.find(page).is_none()) {
            let Some(frame) = cache.may_prefetch().then(|| self.take_frame(&mut cache)).flatten() else { break };
            cache.queue_read(page, frame, false);
        }
        cache.publish();
    }

    fn fiber_faults(&self) -> u64 {
        M::fiber_faults()
    }

    fn put(&self, page: PageNo, class: Class, payload: &Payload) -> Result<(), DeviceError> {
        assert_may_yield("a put");
        self.assert_in_range(page, 1);
        let mut cache = self.lock_own();
        let frame = loop {
            cache.check_writable()?;
            if cache.may_dirty()
                && let Some(frame) = self.take_frame(&mut cache)
            {
                break frame;
            }
            self.wait(&mut cache, Event::Frame);
        };
        // SAFETY: the frame was just allocated, so neither the window, the device nor another fiber can reach it.
        let block = unsafe { cache.memory.bytes(frame).as_mut() };
        // The payload may itself be in the window, and fault.
        unlocked(&mut cache, || {
            block[..PAYLOAD_BYTES].copy_from_slice(payload);
            block::seal(block, page, class);
        });
        // Reading ahead, or a recovery, may have brought in what the page held before.
        while !cache.insert_dirty(page, class, frame) {
            unlocked(&mut cache, || self.lock_holder(page).map(|(mut holder, old)| holder.drop_outdated(old)));
        }
        cache.publish();
        Ok(())
    }

    fn sync(&self) -> Result<(), DeviceError> {
        assert_may_yield("a sync");
        for (index, shard) in self.shards.iter().enumerate() {
            if index != self.own() && self.common.gauges[index].has_unwritten.load(Acquire) {
                let mut cache = shard.lock();
                let puts = cache.puts;
                while cache.check_writable().is_ok() && cache.written_puts() < puts {
                    self.wait(&mut cache, Event::Written(puts));
                }
            }
        }
        let mut cache = self.lock_own();
        let puts = cache.puts;
        while cache.check_writable().is_ok() && !self.wait(&mut cache, Event::Flush(puts)) {}
        cache.check_writable()
    }

    fn release(&self, page: PageNo) {
        if let Some((mut cache, frame)) = self.lock_holder(page) {
            cache.release(frame);
            cache.publish();
        }
    }

    fn discard(&self, first: PageNo, count: u64) -> Result<(), DeviceError> {
        assert_may_yield("a discard");
        self.assert_in_range(first, count);
        for shard in &self.shards {
            let mut cache = shard.lock();
            loop {
                // After a failure nobody knows which commit the device holds, so nothing on it may be given up.
                cache.check_writable()?;
                if cache.drop_range(first, count) {
                    break;
                }
                self.wait(&mut cache, Event::Frame);
            }
            cache.publish();
        }
        let mut cache = self.lock_own();
        let mut done = 0;
        while let pages @ 1.. = (count - done).min(self.info.deallocate_max_pages) {
            self.run_direct(&mut cache, Command::Deallocate { first: first.plus(done), pages })?;
            done += pages;
        }
        Ok(())
    }

    fn read_raw(&self, first: PageNo, blocks: &mut [u8]) -> Result<(), DeviceError> {
        self.with_frames(first, blocks.len(), |cache, offset, first, frames| {
            self.run_direct(cache, Command::Read { first, frames }).inspect_err(|_| cache.stats.read_errors += 1)?;
            for (block, &frame) in blocks[offset..].as_chunks_mut().0.iter_mut().zip(frames) {
                // SAFETY: the frame is lent to this fiber, and the device has finished with it.
                *block = unsafe { cache.memory.bytes(frame).read() };
            }
            Ok(())
        })
    }

    fn write_raw(&self, first: PageNo, blocks: &[u8]) -> Result<(), DeviceError> {
        self.with_frames(first, blocks.len(), |cache, offset, first, frames| {
            for (block, &frame) in blocks[offset..].as_chunks().0.iter().zip(frames) {
                // SAFETY: the frame is lent to this fiber, and the device does not have it yet.
                unsafe { cache.memory.bytes(frame).write(*block) };
            }
            self.run_direct(cache, Command::Write { first, frames })
        })
    }

    fn set_priority(&self, class: Class, priority: Priority) {
        let mut reranks = false;
        for shard in &self.shards {
            let mut cache = shard.lock();
            let old = core::mem::replace(&mut cache.priorities[usize::from(class.0)], priority);
            reranks |= old != priority && cache.used_pages > 0;
        }
        if reranks {
            self.sweep(&mut (), |(), cache, frame| cache.rerank(frame), |()| {});
        }
    }

    fn advise(&self, page: PageNo, advice: CacheAdvice) {
        if self.common.directory.may_take_advice(page, advice)
            && let Some((mut cache, frame)) = self.lock_holder(page)
        {
            let better = cache.table[frame].advice.filter(|held| held.priority < advice.priority);
            cache.table[frame].released &= better.is_some();
            cache.note_advice(frame, better.or(Some(advice)));
            cache.publish();
        }
    }

    fn revise_advice(&self, revise: &dyn Fn(CacheAdvice) -> Option<CacheAdvice>) {
        let visit = |(): &mut (), cache: &mut Locked<'_, D, M>, frame| {
            let (page, Some(held)) = (cache.table[frame].page, cache.table[frame].advice) else { return };
            // `revise` may allocate, and the heap may then take this very page.
            let revised = unlocked(cache, || revise(held));
            if cache.table.find(page) == Some(frame) && cache.table[frame].advice == Some(held) {
                cache.note_advice(frame, revised);
            }
        };
        self.sweep(&mut (), visit, |()| {});
    }

    fn set_cache_size(&self, size_bytes: u64) -> u64 {
        let common = &self.common;
        let pages = if size_bytes == 0 { u64::MAX } else { size_bytes / BLOCK_BYTES as u64 };
        let limit = pages.clamp(common.min_pages().into(), common.directory.frames().into()) as u32;
        common.limit_pages.store(limit, Relaxed);
        // Pages that cannot go yet do so when a frame is next needed.
        self.reclaim(common.taken_pages.load(Relaxed).saturating_sub(limit));
        for shard in &self.shards {
            let mut cache = shard.lock();
            cache.update_share();
            cache.wake_starved();
        }
        bytes(self.lock_own().capacity())
    }

    fn holdings(&self) -> Vec<Holding> {
        let mut counts = BTreeMap::new();
        let visit = |seen: &mut Vec<_>, cache: &mut Locked<'_, D, M>, frame| {
            let slot = &cache.table[frame];
            if slot.is_readable() {
                seen.push((cache.priority(slot), slot.class, slot.advice.map(|advice| advice.owner)));
            }
        };
        self.sweep(&mut Vec::with_capacity(SWEEP_FRAMES as usize), visit, |seen| {
            for same in seen.chunk_by(PartialEq::eq) {
                *counts.entry(same[0]).or_insert(0) += same.len() as u64;
            }
            seen.clear();
        });
        counts.into_iter().map(|((priority, class, owner), pages)| Holding { priority, class, owner, pages }).collect()
    }

    fn stats(&self) -> VolumeStats {
        let (driver, serial) = (self.info.driver, self.info.serial.clone());
        let mut sum = VolumeStats { driver, serial, queues: self.shards.len() as u64, ..VolumeStats::default() };
        self.shards.iter().for_each(|shard| shard.lock().add_counts(&mut sum));
        let cache = self.lock_own();
        sum.cache_size_bytes = bytes(cache.capacity());
        sum.page_table_bytes = bytes(cache.memory.table_frames());
        sum.resets = cache.device.resets();
        sum
    }
}
