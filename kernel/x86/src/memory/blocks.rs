//! Long blocks of the heap, and the chunks that short ones share.
//!
//! A block is a run of contiguous frames, used where the direct map has it. That has 2 MiB pages, and the block needs
//! no page table and no shootdown. If no run can be cleared, or the block grows, it is frames from anywhere, mapped
//! side by side with 4 KiB pages.
//!
//! A mapped block starts a slot of address space in which it can grow, with unmapped pages after it. A slot is free if
//! its first page is not mapped.

use super::paging::{self, Access, Shootdown};
use super::frames::{self, Room};
use super::{PAGE_BYTES, layout};
use crate::limits::SPARE_BLOCKS_MAX_BYTES;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::sync::SpinLock;

/// Slots of one size fill a region.
const SLOT_PAGES: [usize; 5] = [1 << 9, 1 << 13, 1 << 17, 1 << 21, 1 << 25];
const REGION_BYTES: usize = 1 << 43;
/// Odd, so that blocks start in different sets of the TLB.
const GUARD_PAGES: usize = 37;
/// Sizes are rounded up to this, so that a spare block more often fits.
const STEP_PAGES: usize = 8;

struct Blocks {
    cursors: [usize; SLOT_PAGES.len()],
    /// The address and pages of freed blocks that still have their frames.
    spare: [Option<(usize, usize)>; 16],
    shootdown: Shootdown,
}

static BLOCKS: SpinLock<Blocks> =
    SpinLock::new(Blocks { cursors: [0; _], spare: [None; _], shootdown: Shootdown::EMPTY });
static HELD_PAGES: AtomicUsize = AtomicUsize::new(0);
static SPARE_PAGES: AtomicUsize = AtomicUsize::new(0);

fn pages(bytes: usize) -> usize {
    bytes.div_ceil(PAGE_BYTES).next_multiple_of(STEP_PAGES)
}

pub fn used_bytes() -> usize {
    (HELD_PAGES.load(Relaxed) * PAGE_BYTES).saturating_sub(spare_bytes())
}

pub fn spare_bytes() -> usize {
    SPARE_PAGES.load(Relaxed) * PAGE_BYTES
}

fn is_direct(address: usize) -> bool {
    address < layout::HEAP
}

impl Blocks {
    fn release(&mut self, start: usize, pages: usize) {
        if is_direct(start) {
            frames::give_run(start, pages);
        } else {
            (0..pages).for_each(|page| self.shootdown.release(start + page * PAGE_BYTES));
            self.shootdown.finish();
        }
        HELD_PAGES.fetch_sub(pages, Relaxed);
    }

    /// For that many more frames, and the tables of a block of `pages`.
    fn make_room(&mut self, more: usize, pages: usize, leaving: u32) -> Option<Room> {
        let with_tables = u32::try_from(more + pages / 256 + 4).unwrap_or(u32::MAX);
        frames::make_room(with_tables, leaving).or_else(|| {
            self.drop_spares();
            frames::make_room(with_tables, leaving)
        })
    }

    fn find_slot(&mut self, pages: usize) -> Option<usize> {
        let class = SLOT_PAGES.iter().position(|&slot| pages <= slot)?;
        let stride = (SLOT_PAGES[class] + GUARD_PAGES) * PAGE_BYTES;
        let slots = REGION_BYTES / stride;
        let address = |slot: usize| layout::HEAP + class * REGION_BYTES + slot % slots * stride;
        let slot = (self.cursors[class]..).take(slots).find(|&slot| paging::translate(address(slot)).is_none())?;
        self.cursors[class] = slot + 1;
        Some(address(slot))
    }

    /// Maps new frames, all or none.
    fn map(&mut self, start: usize, pages: usize, _: &Room) -> Option<usize> {
        let map_one = |page: &usize| {
            frames::take(0).is_some_and(|frame| {
                paging::map(start + page * PAGE_BYTES, frame, Access::Data, 0)
                    .inspect_err(|_| frames::give(frame))
                    .is_ok()
            })
        };
        let mapped = (0..pages).take_while(map_one).count();
        HELD_PAGES.fetch_add(mapped, Relaxed);
        if mapped < pages {
            self.release(start, mapped);
        }
        (mapped == pages).then_some(start)
    }

    /// Gives a run's frames a slot, so that it grows without being copied. If that fails, the run is as it was.
    fn grow_run(&mut self, run: usize, old: usize, new: usize, room: &Room) -> Option<usize> {
        let start = self.find_slot(new)?;
        let offsets = |pages: usize| (0..pages).map(|page| page * PAGE_BYTES);
        let mapped = offsets(old).take_while(|at| paging::map(start + at, run + at, Access::Data, 0).is_ok()).count();
        if mapped == old && self.map(start + old * PAGE_BYTES, new - old, room).is_some() {
            return Some(start);
        }
        offsets(mapped).for_each(|at| _ = self.shootdown.unmap(start + at));
        self.shootdown.finish();
        None
    }

    fn drop_spares(&mut self) {
        for (start, pages) in core::mem::take(&mut self.spare).into_iter().flatten() {
            self.release(start, pages);
        }
        SPARE_PAGES.store(0, Relaxed);
    }
}

/// Leaves that many frames in the pool.
pub fn allocate(bytes: usize, leaving: u32) -> Option<usize> {
    let pages = pages(bytes);
    let mut blocks = BLOCKS.lock();
    if let Some((start, _)) = blocks.spare.iter_mut().find_map(|spare| spare.take_if(|spare| spare.1 == pages)) {
        SPARE_PAGES.fetch_sub(pages, Relaxed);
        return Some(start);
    }
    let room = blocks.make_room(pages, pages, leaving)?;
    let run = frames::clear_run(pages, &room).inspect(|_| _ = HELD_PAGES.fetch_add(pages, Relaxed));
    run.or_else(|| blocks.find_slot(pages).and_then(|start| blocks.map(start, pages, &room)))
}

/// As [`allocate`], with unmapped pages on either side.
pub fn allocate_guarded(bytes: usize, leaving: u32) -> Option<usize> {
    let (pages, mut blocks) = (pages(bytes), BLOCKS.lock());
    let (room, start) = (blocks.make_room(pages, pages, leaving)?, blocks.find_slot(pages)?);
    blocks.map(start, pages, &room)
}

pub fn free(start: usize, bytes: usize) {
    let pages = pages(bytes);
    let mut blocks = BLOCKS.lock();
    let room = spare_bytes() + pages * PAGE_BYTES <= SPARE_BLOCKS_MAX_BYTES;
    match blocks.spare.iter_mut().find(|spare| room && spare.is_none()) {
        Some(spare) => {
            *spare = Some((start, pages));
            SPARE_PAGES.fetch_add(pages, Relaxed);
        }
        None => blocks.release(start, pages),
    }
}

/// Whether a block can have this many bytes without being copied.
pub fn fits(start: usize, bytes: usize) -> bool {
    is_direct(start) || pages(bytes) <= SLOT_PAGES[(start - layout::HEAP) / REGION_BYTES]
}

/// Changes a block's size to one that fits, and gives its address.
pub fn resize(start: usize, old_bytes: usize, new_bytes: usize, leaving: u32) -> Option<usize> {
    let (old, new, mut blocks) = (pages(old_bytes), pages(new_bytes), BLOCKS.lock());
    if new <= old {
        blocks.release(start + new * PAGE_BYTES, old - new);
        Some(start)
    } else if is_direct(start) {
        let room = blocks.make_room(new - old, new, leaving)?;
        blocks.grow_run(start, old, new, &room)
    } else {
        let room = blocks.make_room(new - old, new - old, leaving)?;
        blocks.map(start + old * PAGE_BYTES, new - old, &room).map(|_| start)
    }
}

pub fn drop_spares() {
    BLOCKS.lock().drop_spares();
}
