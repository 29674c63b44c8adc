//! The pool of free frames. A frame is named by its physical address, at which it is also mapped.
//!
//! Each core's cache takes and returns frames in batches, and reuses those that it evicts without coming here.

use super::{PAGE_BYTES, window};
use crate::boot_info::MemoryMap;
use crate::fiber;
use crate::limits::{
    CACHE_FLOOR_FRAMES, MEMORY_RANGES_MAX, RESERVE_FRAMES, STACK_RESERVE_FRAMES,
};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::sync::{SpinLock, is_held_here};

/// Frame numbers in a frame that is itself free. Taking one of them touches only that frame.
#[repr(C)]
struct FreeListNode {
    next: *mut FreeListNode,
    len: usize,
    numbers: [u32; (PAGE_BYTES - 16) / 4],
}

struct Pool {
    /// Runs of frame numbers that were never used, lowest first. Only these are known to be contiguous.
    fresh: [(u32, u32); MEMORY_RANGES_MAX],
    freed: *mut FreeListNode,
}

// SAFETY: the pool owns the frames that it points to.
unsafe impl Send for Pool {}

static POOL: SpinLock<Pool> = SpinLock::new(Pool { fresh: [(0, 0); _], freed: core::ptr::null_mut() });
/// Changed only under the pool's lock.
static FREE: AtomicU32 = AtomicU32::new(0);
/// Free frames that a [`Room`] keeps from the cache.
static EARMARKED: AtomicU32 = AtomicU32::new(0);
static END: AtomicU32 = AtomicU32::new(0);

pub fn start(free: &MemoryMap) {
    for (run, range) in POOL.lock().fresh.iter_mut().zip(free.ranges()) {
        *run = ((range.start / PAGE_BYTES as u64) as u32, (range.end / PAGE_BYTES as u64) as u32);
        FREE.fetch_add(run.1 - run.0, Relaxed);
        END.store(run.1, Relaxed);
    }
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
    fn take_fresh(&mut self, count: u32) -> Option<usize> {
        let run = self.fresh.iter_mut().find(|run| run.1 - run.0 >= count)?;
        run.0 += count;
        FREE.store(free() - count, Relaxed);
        Some((run.0 - count) as usize * PAGE_BYTES)
    }

    #[inline]
    fn take(&mut self, leaving: u32) -> Option<usize> {
        if free() <= leaving {
            return None;
        }
        // SAFETY: a node of the free list is a free frame, which only the pool touches.
        let Some(node) = (unsafe { self.freed.as_mut() }) else { return self.take_fresh(1) };
        FREE.store(free() - 1, Relaxed);
        if node.len == 0 {
            return Some(core::mem::replace(&mut self.freed, node.next) as usize);
        }
        node.len -= 1;
        Some(node.numbers[node.len] as usize * PAGE_BYTES)
    }
}

/// A frame with any contents, unless no more than `leaving` are free.
#[inline]
pub fn take(leaving: u32) -> Option<usize> {
    POOL.lock().take(leaving)
}

/// Whether the caller has interrupted a holder of the pool's lock.
pub fn is_held() -> bool {
    is_held_here(&POOL)
}

/// Contiguous frames.
pub fn take_run(count: u32) -> Option<usize> {
    let _room = make_room(count, STACK_RESERVE_FRAMES)?;
    if count == 1 { take(STACK_RESERVE_FRAMES) } else { POOL.lock().take_fresh(count) }
}

/// Returns a frame that no core and no device can still reach.
#[inline]
pub fn give(frame: usize) {
    let mut pool = POOL.lock();
    FREE.store(free() + 1, Relaxed);
    // SAFETY: a node of the free list is a free frame, as `frame` now is, and only the pool touches those.
    unsafe {
        match pool.freed.as_mut() {
            Some(node) if node.len < node.numbers.len() => {
                node.numbers[node.len] = (frame / PAGE_BYTES) as u32;
                node.len += 1;
            }
            _ => {
                let node = frame as *mut FreeListNode;
                ((*node).next, (*node).len) = (pool.freed, 0);
                pool.freed = node;
            }
        }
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
