//! Moves pages out of frames that the heap wants for being contiguous.
//!
//! - Only a clean page moves, and only while it is neither pinned nor mapped. The next access maps it again.
//! - It keeps its place in the order of eviction, and the directory never lacks it.
//! - Nothing moves during a pass over all frames, which could miss it.

use crate::cache::Cache;
use crate::device::Device;
use crate::limits::SHED_STEP_MAX_PAGES;
use crate::memory::{Frame, Memory};
use crate::pager::Pager;
use crate::table::State;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::sync::is_held_here;

impl<D: Device, M: Memory> Cache<D, M> {
    fn is_movable(&self, frame: Frame) -> bool {
        self.table.has(frame) && matches!(self.table[frame].state, State::Clean(_)) && self.table[frame].pins == 0
    }

    /// Takes no more than [`SHED_STEP_MAX_PAGES`] frames.
    fn vacate(&mut self, frames: Range<u32>) {
        let (mut movable, mut len) = ([Frame(0); SHED_STEP_MAX_PAGES], 0);
        for frame in frames.map(Frame).filter(|&frame| self.is_movable(frame)) {
            movable[len] = frame;
            len += 1;
        }
        if len == 0 || self.common.sweeps.load(Relaxed) > 0 {
            return;
        }
        self.unmap_and_keep(&movable[..len]);
        for &old in &movable[..len] {
            if let State::Clean(queue) = self.table[old].state
                && !self.table[old].mapped
                && let Some(new) = self.memory.allocate_for_move().map(|frame| self.table.admit(frame))
            {
                // SAFETY: both frames are this shard's, and neither a core nor the device can reach them.
                unsafe { self.memory.bytes(new).copy_from_nonoverlapping(self.memory.bytes(old), 1) };
                self.table.transfer(old, new);
                self.clean.relink(&mut self.table, queue, new);
                self.memory.free(old);
            }
        }
    }
}

impl<D: Device, M: Memory> Pager<D, M> {
    /// Gives the pool as many of these frames as it can without losing a page. It may be called as [`Self::reclaim`].
    #[inline(never)]
    pub fn vacate(&self, frames: Range<u32>) {
        if self.shards.iter().any(|shard| is_held_here(shard)) {
            return;
        }
        for start in frames.clone().step_by(SHED_STEP_MAX_PAGES) {
            for mut cache in (0..self.shards.len()).filter_map(|shard| self.lock_soon(shard)) {
                cache.give_to_pool(u32::MAX);
                cache.vacate(start..frames.end.min(start + SHED_STEP_MAX_PAGES as u32));
                cache.publish();
            }
        }
    }
}
