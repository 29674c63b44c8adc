//! The pool of free frames. A frame is named by its physical address, at which it is also mapped.
//!
//! Each core's cache takes and returns frames in batches, and reuses those that it evicts without coming here.

use super::{PAGE_BYTES, window};
use crate::boot_info::MemoryMap;
use crate::fiber;
use crate::frame_map::FrameMap;
use crate::limits::{CACHE_FLOOR_FRAMES, RESERVE_FRAMES, RUN_MOVES_MAX_PAGES, STACK_RESERVE_FRAMES};
use core::ops::Range;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::sync::{SpinLock, is_held_here};

struct Pool {
    map: FrameMap<'static>,
    /// The run that the cache is vacating. Its frames go to [`clear_run`], not back to the pool.
    clearing: Range<usize>,
}

static POOL: SpinLock<Pool> = SpinLock::new(Pool { map: FrameMap::empty(), clearing: 0..0 });
/// Changed only under the pool's lock.
static FREE: AtomicU32 = AtomicU32::new(0);
/// Free frames that a [`Room`] keeps from the cache.
static EARMARKED: AtomicU32 = AtomicU32::new(0);
static END: AtomicU32 = AtomicU32::new(0);

/// The map takes the lowest frames that have room for it, which the entry code's tables reach.
pub fn start(free: &MemoryMap) {
    let runs = || free.ranges().map(|range| range.start as usize / PAGE_BYTES..range.end as usize / PAGE_BYTES);
    let end = runs().map(|run| run.end).max().expect("there is memory");
    let words = FrameMap::words(end);
    let own = (words * size_of::<u64>()).div_ceil(PAGE_BYTES);
    let home = runs().find(|run| run.len() >= own).expect("there is memory for the map of frames").start;
    let mut pool = POOL.lock();
    // SAFETY: these frames are usable and mapped, and the pool never gives them out.
    pool.map = FrameMap::new(end, unsafe { core::slice::from_raw_parts_mut((home * PAGE_BYTES) as *mut u64, words) });
    runs().for_each(|run| pool.give(run));
    pool.take(home..home + own);
    END.store(end as u32, Relaxed);
}

#[inline]
pub fn free() -> u32 {
    FREE.load(Relaxed)
}

/// One more than the highest frame number.
pub fn end() -> u32 {
    END.load(Relaxed)
}

impl Pool {
    #[inline]
    fn take_one(&mut self, leaving: u32, choose: impl FnOnce(&mut FrameMap) -> Option<usize>) -> Option<usize> {
        let frame = (free() > leaving).then(|| choose(&mut self.map))??;
        FREE.store(free() - 1, Relaxed);
        Some(frame * PAGE_BYTES)
    }

    fn take(&mut self, frames: Range<usize>) -> usize {
        let taken = self.map.take(frames);
        FREE.store(free() - taken as u32, Relaxed);
        taken
    }

    #[inline(never)]
    fn give(&mut self, frames: Range<usize>) {
        FREE.store(free() + self.map.give(frames) as u32, Relaxed);
    }
}

/// A frame with any contents, unless no more than `leaving` are free.
#[inline(never)]
pub fn take(leaving: u32) -> Option<usize> {
    POOL.lock().take_one(leaving, |map| map.take_lowest())
}

/// As [`take`], for a page that can be moved. It goes back by [`give_from_cache`].
#[inline(never)]
pub fn take_for_cache(leaving: u32) -> Option<usize> {
    POOL.lock().take_one(leaving, |map| map.take_for_cache())
}

/// Whether the caller has interrupted a holder of the pool's lock.
pub fn is_held() -> bool {
    is_held_here(&POOL)
}

/// Contiguous frames, of those that are free.
pub fn take_run(count: u32) -> Option<usize> {
    let _room = make_room(count, STACK_RESERVE_FRAMES)?;
    let mut pool = POOL.lock();
    let run = pool.map.find_run(count as usize, false)?;
    pool.take(run.clone());
    Some(run.start * PAGE_BYTES)
}

/// Contiguous frames, for which the cache moves its pages into the room that was made. One caller at a time.
pub fn clear_run(count: usize, _: &Room) -> Option<usize> {
    let mut pool = POOL.lock();
    let lowest = pool.map.find_run(count, true)?;
    let is_near = pool.map.count_cached(lowest.clone()) <= RUN_MOVES_MAX_PAGES;
    let run = if is_near { lowest } else { pool.map.find_run(count, false)? };
    if pool.take(run.clone()) < count {
        assert!(core::mem::replace(&mut pool.clearing, run.clone()).is_empty(), "two runs are being cleared");
        drop(pool);
        window::vacate(run.start as u32..run.end as u32);
        pool = POOL.lock();
        pool.clearing = 0..0;
        if pool.map.count_cached(run.clone()) > 0 {
            pool.give(run);
            return None;
        }
    }
    Some(run.start * PAGE_BYTES)
}

/// Returns a frame that no core and no device can still reach.
#[inline]
pub fn give(frame: usize) {
    give_run(frame, 1);
}

pub fn give_run(start: usize, count: usize) {
    POOL.lock().give(start / PAGE_BYTES..start / PAGE_BYTES + count);
}

pub fn give_from_cache(frame: usize) {
    let (mut pool, number) = (POOL.lock(), frame / PAGE_BYTES);
    pool.map.leave_cache(number);
    if !pool.clearing.contains(&number) {
        pool.give(number..number + 1);
    }
}

/// How many more frames the heap may have, counting those that the cache would give up.
pub fn available() -> u32 {
    let kept = RESERVE_FRAMES + CACHE_FLOOR_FRAMES + fiber::count();
    (free() + window::reclaimable()).saturating_sub(kept)
}

/// While this lasts, no core's cache takes back the frames that were freed for it.
pub struct Room(u32);

impl Drop for Room {
    fn drop(&mut self) {
        EARMARKED.fetch_sub(self.0, Relaxed);
    }
}

#[inline]
pub fn earmarked() -> u32 {
    EARMARKED.load(Relaxed)
}

/// Shrinks the cache so that taking `count` frames leaves the reserve whole, as far as it can. Gives room if they may
/// be taken. A caller that names less than the whole reserve may also have what is kept for the cache and the stacks.
pub fn make_room(count: u32, leaving: u32) -> Option<Room> {
    if count > end() || leaving >= RESERVE_FRAMES && count > available() {
        return None;
    }
    EARMARKED.fetch_add(count, Relaxed);
    let room = Room(count);
    // Other cores take frames for page tables and stacks meanwhile. Those come out of the reserve, so room that was
    // seen once stands: a second look could find it a frame short, with the cache still able to give more.
    while let short @ 1.. = (count + RESERVE_FRAMES).saturating_sub(free()) {
        if window::reclaim(short) < short {
            return (free() >= count + leaving).then_some(room);
        }
    }
    Some(room)
}
