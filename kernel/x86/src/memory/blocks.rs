//! Long blocks of the heap: frames from anywhere, mapped side by side.
//!
//! Each block starts a slot of address space in which it can grow, with unmapped pages after it. A slot is free if
//! its first page is not mapped.

use super::paging::{self, Access, Shootdown};
use super::{PAGE_BYTES, frames, layout};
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
    /// The address and pages of freed blocks that are still mapped.
    spare: [Option<(usize, usize)>; 16],
    shootdown: Shootdown,
}

static BLOCKS: SpinLock<Blocks> =
    SpinLock::new(Blocks { cursors: [0; _], spare: [None; _], shootdown: Shootdown::EMPTY });
static MAPPED_PAGES: AtomicUsize = AtomicUsize::new(0);
static SPARE_PAGES: AtomicUsize = AtomicUsize::new(0);

fn pages(bytes: usize) -> usize {
    bytes.div_ceil(PAGE_BYTES).next_multiple_of(STEP_PAGES)
}

pub fn used_bytes() -> usize {
    (MAPPED_PAGES.load(Relaxed) * PAGE_BYTES).saturating_sub(spare_bytes())
}

pub fn spare_bytes() -> usize {
    SPARE_PAGES.load(Relaxed) * PAGE_BYTES
}

impl Blocks {
    fn unmap(&mut self, start: usize, pages: usize) {
        (0..pages).for_each(|page| self.shootdown.release(start + page * PAGE_BYTES));
        self.shootdown.finish();
        MAPPED_PAGES.fetch_sub(pages, Relaxed);
    }

    /// All or nothing.
    fn map(&mut self, start: usize, pages: usize, leaving: u32) -> bool {
        let with_tables = u32::try_from(pages + pages / 256 + 4).unwrap_or(u32::MAX);
        let room = frames::make_room(with_tables, leaving).or_else(|| {
            self.drop_spares();
            frames::make_room(with_tables, leaving)
        });
        let Some(_room) = room else { return false };
        let map_one = |page: &usize| {
            frames::take(0).is_some_and(|frame| {
                paging::map(start + page * PAGE_BYTES, frame, Access::Data, 0)
                    .inspect_err(|_| frames::give(frame))
                    .is_ok()
            })
        };
        let mapped = (0..pages).take_while(map_one).count();
        MAPPED_PAGES.fetch_add(mapped, Relaxed);
        if mapped < pages {
            self.unmap(start, mapped);
        }
        mapped == pages
    }

    fn drop_spares(&mut self) {
        for (start, pages) in core::mem::take(&mut self.spare).into_iter().flatten() {
            self.unmap(start, pages);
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
    let class = SLOT_PAGES.iter().position(|&slot| pages <= slot)?;
    let stride = (SLOT_PAGES[class] + GUARD_PAGES) * PAGE_BYTES;
    let slots = REGION_BYTES / stride;
    let address = |slot: usize| layout::HEAP + class * REGION_BYTES + slot % slots * stride;
    let slot = (blocks.cursors[class]..).take(slots).find(|&slot| paging::translate(address(slot)).is_none())?;
    blocks.cursors[class] = slot + 1;
    blocks.map(address(slot), pages, leaving).then(|| address(slot))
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
        None => blocks.unmap(start, pages),
    }
}

/// Whether a block's slot has room for this many bytes.
pub fn fits(start: usize, bytes: usize) -> bool {
    pages(bytes) <= SLOT_PAGES[(start - layout::HEAP) / REGION_BYTES]
}

/// Changes a block's size where it is. The new size must fit.
pub fn resize(start: usize, old_bytes: usize, new_bytes: usize, leaving: u32) -> bool {
    let (old, new) = (pages(old_bytes), pages(new_bytes));
    if new <= old {
        BLOCKS.lock().unmap(start + new * PAGE_BYTES, old - new);
        return true;
    }
    BLOCKS.lock().map(start + old * PAGE_BYTES, new - old, leaving)
}

pub fn drop_spares() {
    BLOCKS.lock().drop_spares();
}
