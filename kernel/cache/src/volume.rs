//! The pager as applications see it.

use crate::device::{Command, Device};
use crate::limits::{CACHE_MIN_PAGES, TRANSFER_MAX_PAGES};
use crate::memory::{Frame, Memory};
use crate::pager::{Event, Locked, Pager};
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::block::{self, BLOCK_BYTES, PAYLOAD_BYTES, Payload};
use pavo_api::no_yield::assert_may_yield;
use pavo_api::sync::SpinGuard;
use pavo_api::volume::{Claim, Holding, Priority, VolumeStats};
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
        let mut cache = self.cache.lock();
        while done < count {
            let wanted = (count - done).min(cache.commands.transfer_max_pages).min(cache.capacity() as usize / 4);
            let mut frames = [Frame(0); TRANSFER_MAX_PAGES];
            let taken = frames[..wanted].iter_mut().map_while(|place| cache.allocate().map(|it| *place = it)).count();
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
}

impl<D: Device, M: Memory> Volume for Pager<D, M> {
    fn pages(&self) -> u64 {
        self.pages.load(Relaxed)
    }

    fn refresh_size(&self) {
        let mut cache = self.cache.lock();
        self.pages.fetch_max(cache.device.pages().min(cache.memory.window_pages()), Relaxed);
    }

    fn window(&self) -> Window {
        self.cache.lock().memory.window(self.zeros.clone())
    }

    fn touch(&self, page: PageNo) -> Result<(), ReadError> {
        assert_may_yield("an access to the volume");
        self.bring_in(&mut self.cache.lock(), page)
    }

    fn settle(&self) -> Result<(), ReadError> {
        let me = runtime().current();
        let mut cache = self.cache.lock();
        let Some(index) = cache.stand_ins.iter().position(|stand_in| stand_in.fiber == me) else {
            if !cache.stand_ins.is_empty() {
                drop(cache);
                runtime().yield_now();
            }
            return Ok(());
        };
        let stand_in = cache.stand_ins.swap_remove(index);
        cache.memory.unmap(stand_in.page);
        cache.memory.shoot_down();
        self.zeros.unmapped();
        cache.wake_starved();
        Err(stand_in.error)
    }

    fn is_resident(&self, page: PageNo) -> bool {
        let cache = self.cache.lock();
        cache.table.find(page).is_some_and(|frame| cache.table[frame].is_readable())
    }

    fn prefetch(&self, first: PageNo, count: u64) {
        let mut cache = self.cache.lock();
        let end = first.0.saturating_add(count.min(cache.arrivals_max().into())).min(self.pages());
        for page in (first.0..end).map(PageNo) {
            if cache.table.find(page).is_none() && cache.queue_prefetch(page).is_none() {
                break;
            }
        }
        self.publish(&cache);
    }

    fn fiber_faults(&self) -> u64 {
        M::fiber_faults()
    }

    fn put(&self, page: PageNo, class: Class, payload: &Payload) -> Result<(), DeviceError> {
        assert_may_yield("a put");
        self.assert_in_range(page, 1);
        let mut cache = self.cache.lock();
        let frame = loop {
            cache.check_writable()?;
            if cache.may_dirty()
                && let Some(frame) = cache.allocate()
            {
                break frame;
            }
            self.wait(&mut cache, Event::Frame);
        };
        // SAFETY: the frame was just allocated, so neither the window, the device nor another fiber can reach it.
        let block = unsafe { cache.memory.bytes(frame).as_mut() };
        // The payload may itself be in the window, and fault.
        SpinGuard::unlocked(&mut cache, || {
            block[..PAYLOAD_BYTES].copy_from_slice(payload);
            block::seal(block, page, class);
        });
        cache.insert_dirty(page, class, frame);
        self.publish(&cache);
        Ok(())
    }

    fn sync(&self) -> Result<(), DeviceError> {
        assert_may_yield("a sync");
        let mut cache = self.cache.lock();
        let puts = cache.puts;
        while cache.failure.is_none() && !self.wait(&mut cache, Event::Flush(puts)) {}
        cache.check_writable()
    }

    fn release(&self, page: PageNo) {
        let mut cache = self.cache.lock();
        if let Some(frame) = cache.table.find(page) {
            cache.release(frame);
        }
    }

    fn discard(&self, first: PageNo, count: u64) -> Result<(), DeviceError> {
        assert_may_yield("a discard");
        self.assert_in_range(first, count);
        let mut cache = self.cache.lock();
        loop {
            // After a failure nobody knows which commit the device holds, so nothing on it may be given up.
            cache.check_writable()?;
            if cache.drop_range(first, count) {
                break;
            }
            self.wait(&mut cache, Event::Frame);
        }
        self.publish(&cache);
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
        let mut cache = self.cache.lock();
        if core::mem::replace(&mut cache.priorities[usize::from(class.0)], priority) != priority && cache.used_pages > 0
        {
            (0..cache.table.frames()).for_each(|frame| cache.rerank(Frame(frame)));
        }
    }

    fn claim(&self, page: PageNo, claim: Claim) {
        let mut cache = self.cache.lock();
        let Some(frame) = cache.table.find(page) else { return };
        let slot = &mut cache.table[frame];
        if slot.claim.is_none_or(|held| claim.priority <= held.priority) {
            (slot.claim, slot.released) = (Some(claim), false);
            cache.rerank(frame);
        }
    }

    fn revise_claims(&self, revise: &dyn Fn(Claim) -> Option<Claim>) {
        let mut cache = self.cache.lock();
        for frame in (0..cache.table.frames()).map(Frame) {
            let slot = &cache.table[frame];
            let (page, Some(held)) = (slot.page, slot.claim) else { continue };
            if !(slot.is_readable() || slot.is_arriving()) {
                continue;
            }
            // `revise` may allocate, and the heap may then take this very page.
            let revised = SpinGuard::unlocked(&mut cache, || revise(held));
            if cache.table.find(page) == Some(frame) && cache.table[frame].claim == Some(held) {
                cache.table[frame].claim = revised;
                cache.rerank(frame);
            }
        }
    }

    fn set_cache_size(&self, size_bytes: u64) -> u64 {
        let mut cache = self.cache.lock();
        let pages = if size_bytes == 0 { u64::MAX } else { size_bytes / BLOCK_BYTES as u64 };
        cache.limit_pages = pages.clamp(CACHE_MIN_PAGES.into(), cache.table.frames().into()) as u32;
        // Pages that cannot go yet do so when a frame is next needed.
        while let excess @ 1.. = cache.used_pages.saturating_sub(cache.limit_pages)
            && cache.evict(excess) > 0
        {}
        cache.wake_starved();
        self.publish(&cache);
        bytes(cache.capacity())
    }

    fn holdings(&self) -> Vec<Holding> {
        let frames = self.cache.lock().table.frames();
        let mut counts = BTreeMap::new();
        let mut seen = Vec::with_capacity(SWEEP_FRAMES as usize);
        for start in (0..frames).step_by(SWEEP_FRAMES as usize) {
            let cache = self.cache.lock();
            let slots = (start..frames).take(SWEEP_FRAMES as usize).map(|frame| &cache.table[Frame(frame)]);
            for slot in slots.filter(|slot| slot.is_readable()) {
                seen.push((cache.priority(slot), slot.class, slot.claim.map(|claim| claim.owner)));
            }
            drop(cache);
            for same in seen.chunk_by(PartialEq::eq) {
                *counts.entry(same[0]).or_insert(0) += same.len() as u64;
            }
            seen.clear();
        }
        counts.into_iter().map(|((priority, class, owner), pages)| Holding { priority, class, owner, pages }).collect()
    }

    fn stats(&self) -> VolumeStats {
        let serial = self.info.serial.clone();
        let cache = self.cache.lock();
        VolumeStats {
            driver: self.info.driver,
            serial,
            cache_size_bytes: bytes(cache.capacity()),
            cache_used_bytes: bytes(cache.used_pages),
            cache_dirty_bytes: bytes(cache.unwritten_pages),
            page_table_bytes: bytes(cache.memory.table_frames()),
            queue_depth: cache.commands.in_flight().into(),
            resets: cache.device.resets(),
            ..cache.stats
        }
    }
}
