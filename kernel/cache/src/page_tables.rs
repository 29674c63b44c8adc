//! Keeps the window's page tables within their share of the cache.
//!
//! A page that lies far from all others needs a table as large as itself. So the tables are a cache too: when they fill
//! their share, the pages under idle ones are unmapped, which frees those. The pages keep their frames and their
//! places in the lists, and the next access maps one again without a read.
//!
//! - No page is mapped while the tables fill their share. Zeros are, so that an error never waits for room.
//! - A page is unmapped by its own shard, as for an eviction: not while it is held, and with a shootdown under the same
//!   hold of the lock. So a frame that is not `mapped` is out of every core's reach.
//! - The share has room for a page of each shard, however small the cache is.

use crate::cache::Cache;
use crate::device::Device;
use crate::limits::{
    PAGE_TABLES_DIVISOR, PAGE_TABLES_MIN, PAGE_TABLES_PER_PAGE_MAX, SHED_FAULT_STEPS_MAX, SHED_SPARING_STEPS,
    SHED_STEP_MAX_PAGES, SHED_STEP_MAX_TABLES,
};
use crate::memory::{Frame, Memory};
use crate::pager::{Locked, Pager};
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::sync::unlocked;
use pavo_api::{cores, runtime};

/// How many tables fill the share. Every shard may find room at the same moment, and then make all that a page needs.
pub fn page_tables_limit(capacity: u32, shards: u32) -> u32 {
    (capacity / PAGE_TABLES_DIVISOR)
        .saturating_sub((PAGE_TABLES_PER_PAGE_MAX - 1) * shards)
        .max(PAGE_TABLES_MIN * shards)
}

impl<D: Device, M: Memory> Cache<D, M> {
    #[inline]
    pub fn has_table_room(&self) -> bool {
        self.memory.table_frames() < self.common.page_tables_limit.load(Relaxed).into()
    }

    /// Unmaps those of the frames that are this shard's and that no core holds, and says whether there were any.
    pub fn unmap_and_keep(&mut self, frames: &[Frame]) -> bool {
        let table = &self.table;
        frames.iter().filter(|&&frame| table.has(frame)).for_each(|&frame| table.place(frame).note_mapped(false));
        let (held, mut any) = (self.common.readers.begin_unmapping(), false);
        for &frame in frames {
            if !self.table.has(frame) || !self.table[frame].mapped {
                continue;
            }
            let slot = &mut self.table[frame];
            if held.has(slot.page) {
                self.table.place(frame).note_mapped(true);
            } else {
                slot.was_accessed |= self.memory.take_accessed(slot.page);
                slot.mapped = false;
                self.memory.unmap(slot.page);
                any = true;
            }
        }
        self.memory.shoot_down();
        self.common.readers.end_unmapping();
        any
    }
}

impl<D: Device, M: Memory> Pager<D, M> {
    /// For a fault that found the tables' share full. It lets go of the lock meanwhile, and may yield.
    #[cold]
    pub(crate) fn make_table_room(&self, cache: &mut Locked<'_, D, M>) {
        unlocked(cache, || {
            if !self.shed_tables(SHED_FAULT_STEPS_MAX) {
                runtime().yield_now();
            }
        });
    }

    /// Frees tables until their share has room, and says whether it came to that. The caller holds no shard's lock.
    /// It does not switch fibers, wake them or allocate.
    #[cold]
    #[inline(never)]
    pub(crate) fn shed_tables(&self, steps_max: u32) -> bool {
        let mut vain_steps = 0;
        for step in 0..steps_max {
            let Some(mut own) = self.lock_soon(self.own()) else { break };
            own.update_share();
            if own.has_table_room() {
                return true;
            }
            let (spares_used, mut frames, mut len) = (step < SHED_SPARING_STEPS, [Frame(0); SHED_STEP_MAX_PAGES], 0);
            for _ in 0..(self.common.page_tables_limit.load(Relaxed) / 8 + 1).min(SHED_STEP_MAX_TABLES) {
                len += own.memory.pass_table(spares_used, &mut frames[len..]);
                if len == frames.len() {
                    break;
                }
            }
            drop(own);
            // Any of these frames may have another page by now. Unmapping that one costs only a fault.
            let (frames, mut any) = (&frames[..len], false);
            for shard in 0..self.shards.len() {
                if frames.iter().any(|&frame| self.common.directory.is_listed_by(frame, shard)) {
                    let Some(mut cache) = self.lock_soon(shard) else { return false };
                    any |= cache.unmap_and_keep(frames);
                }
            }
            // Each core may keep one table from being freed, with the page that it holds or with its zeros.
            vain_steps += usize::from(!(any || spares_used));
            if vain_steps > cores::count() {
                break;
            }
        }
        false
    }
}
