//! Fibers' stacks. Each has a fixed slot of address space above a guard, and gets its pages as it touches them.
//!
//! A stack can fault in any code, under any lock. So its page tables exist beforehand, it shrinks the cache only if no
//! lock is held, and a core keeps a few frames aside for the case that it holds the pool's own lock.

use super::paging::{self, Access, Shootdown};
use super::{PAGE_BYTES, blocks, frames, layout};
use crate::limits::{FIBERS_MAX, RESERVE_FRAMES, STACK_BASE_FRAMES, STACK_GUARD_PAGES, STACK_PAGES, STACK_RESERVE_FRAMES, STACK_UNCHARGED_PAGES};
use crate::{cpu, fiber};
use core::cell::Cell;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::runtime::OutOfMemory;
use pavo_api::sync::SpinLock;

const STRIDE_BYTES: usize = (STACK_GUARD_PAGES + STACK_PAGES) * PAGE_BYTES;

/// The pages of all stacks.
static PAGES: AtomicU32 = AtomicU32::new(0);
static SHOOTDOWN: SpinLock<Shootdown> = SpinLock::new(Shootdown::EMPTY);

pub struct Stash {
    frames: [Cell<usize>; 4],
    len: Cell<usize>,
}

impl Stash {
    pub const fn new() -> Self {
        Self { frames: [const { Cell::new(0) }; _], len: Cell::new(0) }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.len.get() == self.frames.len()
    }

    /// For the scheduler, whose own stack does not grow.
    pub fn refill(&self) {
        while !self.is_full()
            && let Some(frame) = frames::take(0)
        {
            self.frames[self.len.replace(self.len.get() + 1)].set(frame);
        }
    }

    fn take(&self) -> Option<usize> {
        self.len.set(self.len.get().checked_sub(1)?);
        Some(self.frames[self.len.get()].get())
    }
}

pub fn top(slot: u32) -> usize {
    layout::STACKS + (slot as usize + 1) * STRIDE_BYTES
}

fn bottom(slot: u32) -> usize {
    top(slot) - STACK_PAGES * PAGE_BYTES
}

pub fn is_guard(address: usize) -> bool {
    let offset = address.wrapping_sub(layout::STACKS);
    offset < FIBERS_MAX * STRIDE_BYTES && offset % STRIDE_BYTES < STACK_GUARD_PAGES * PAGE_BYTES
}

/// Makes a slot's tables and its top page.
pub fn prepare(slot: u32) -> Result<(), OutOfMemory> {
    let _serialised = SHOOTDOWN.lock();
    let page = top(slot) - PAGE_BYTES;
    if frames::available() < 8 {
        blocks::drop_spares();
    }
    let _room = frames::make_room(8, RESERVE_FRAMES).ok_or(OutOfMemory)?;
    paging::pin_tables(bottom(slot), STACK_RESERVE_FRAMES)?;
    paging::pin_tables(page, STACK_RESERVE_FRAMES)?;
    paging::map(page, frames::take(STACK_RESERVE_FRAMES).ok_or(OutOfMemory)?, Access::Data, 0)?;
    PAGES.fetch_add(1, Relaxed);
    Ok(())
}

/// Handles a fault on an absent page, if it is in the running fiber's stack.
pub fn grow(address: usize) -> bool {
    let Some(slot) = fiber::current_stack().filter(|&slot| (bottom(slot)..top(slot)).contains(&address)) else {
        return false;
    };
    let from_pool = || {
        let is_short = frames::free() < STACK_RESERVE_FRAMES && cpu::this().may_yield();
        let _room = is_short.then(|| frames::make_room(1, 0));
        frames::take(0)
    };
    let frame = (!frames::is_held()).then(from_pool).flatten().or_else(|| cpu::this().stash.take());
    let frame = frame.unwrap_or_else(|| panic!("no memory for the stack in slot {slot}"));
    let pages = &cpu::this().fibers.stack_pages;
    pages.set(pages.get() + 1);
    PAGES.fetch_add(1, Relaxed);
    if pages.get() > STACK_UNCHARGED_PAGES {
        pavo_api::memory::note(PAGE_BYTES);
    }
    paging::map(address & !(PAGE_BYTES - 1), frame, Access::Data, 0).is_ok()
}

/// How many pages all stacks have beyond those that their fibers' connections have paid for.
pub fn extra_pages() -> u32 {
    PAGES.load(Relaxed).saturating_sub(STACK_BASE_FRAMES * fiber::count())
}

/// Frees the pages wholly below `pointer`, in a stack that has so many and is not running. Says how many are left.
pub fn trim(slot: u32, pointer: usize, pages: u32) -> u32 {
    let first_used = pointer & !(PAGE_BYTES - 1);
    let is_mapped = |page: &usize| paging::translate(*page).is_some();
    let used = (first_used..top(slot)).step_by(PAGE_BYTES).filter(is_mapped).count() as u32;
    if used < pages {
        let mut shootdown = SHOOTDOWN.lock();
        let unused = (bottom(slot)..first_used).step_by(PAGE_BYTES).rev().filter(is_mapped);
        unused.take((pages - used) as usize).for_each(|page| shootdown.release(page));
        shootdown.finish();
        PAGES.fetch_sub(pages - used, Relaxed);
    }
    used
}
