//! The window in which the volume is mapped, and the page cache's place in the machine.
//!
//! Cores map and unmap side by side. A change holds the lock of its lowest table's stripe, so a table that has pages
//! stays, and with it those above. Only making or freeing a table, or choosing one to free, takes a lock that all
//! cores share.

use super::paging::{self, Access, LowestTable, Shootdown};
use super::{PAGE_BYTES, frames, layout};
use crate::fiber::{self, Poller};
use crate::limits::{CACHE_FLOOR_FRAMES, DEVICE_HALT_MAX_MS, RESERVE_FRAMES, STACK_RESERVE_FRAMES};
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use core::time::Duration;
use pavo_api::block::Block;
use pavo_api::cores::Padded;
use pavo_api::sync::SpinLock;
use pavo_api::{Instant, PageNo, Readers, Window};
use pavo_cache::{Device, Frame, MapError, Memory, Pager};
use spin::Once;

#[repr(align(4096))]
struct ZeroPage(#[expect(dead_code)] Block);

static ZEROS: ZeroPage = ZeroPage([0; _]);

const TABLE_PAGES: u64 = 512;
static STRIPES: [Padded<SpinLock<()>>; 256] = [const { Padded(SpinLock::new(())) }; _];
/// Guards which tables there are, and holds the address of [`Memory::pass_table`]'s hand.
static STRUCTURE: Padded<SpinLock<usize>> = Padded(SpinLock::new(layout::WINDOW));
/// Goes up after a table is unlinked and before its frame is reused.
static UNLINKS: Padded<AtomicU64> = Padded(AtomicU64::new(0));

static HELD_FRAMES: AtomicU32 = AtomicU32::new(0);
static TABLE_FRAMES: AtomicUsize = AtomicUsize::new(0);

trait Cache: Sync {
    fn fault(&self, page: PageNo);
    fn reclaim(&self, frames: u32) -> u32;
    fn reclaimable(&self) -> u32;
    fn vacate(&self, frames: Range<u32>);
}

impl<D: Device> Cache for Pager<D, WindowMemory> {
    fn fault(&self, page: PageNo) {
        self.fault(page);
    }

    fn reclaim(&self, frames: u32) -> u32 {
        self.reclaim(frames)
    }

    fn reclaimable(&self) -> u32 {
        self.reclaimable()
    }

    fn vacate(&self, frames: Range<u32>) {
        self.vacate(frames);
    }
}

impl<D: Device> Poller for Pager<D, WindowMemory> {
    fn poll(&self, _: Instant) -> bool {
        self.poll()
    }

    fn prepare_halt(&self, now: Instant) -> Option<Instant> {
        self.is_busy().then(|| now + Duration::from_millis(DEVICE_HALT_MAX_MS))
    }
}

static CACHE: Once<&'static dyn Cache> = Once::new();

/// Maps a device, given as its queues, as the machine's one volume. The device finds frame `n` at physical address `n * 4096`.
pub fn mount<D: Device>(queues: Vec<D>) -> Arc<Pager<D, WindowMemory>> {
    assert!(!CACHE.is_completed(), "a volume is already mounted");
    let is_shared = queues.len() > 1;
    let pager = Arc::new(Pager::new(queues, || WindowMemory { is_shared, shootdown: Shootdown::EMPTY }));
    let forever: &'static Pager<_, _> = Box::leak(Box::new(pager.clone()));
    CACHE.call_once(|| forever);
    fiber::add_poller(forever);
    pager
}

/// Runs on the faulting fiber's stack.
pub extern "C" fn fault(address: usize) {
    let cache = CACHE.get().expect("a load from the window before a volume is mounted");
    cache.fault(PageNo(((address - layout::WINDOW) / PAGE_BYTES) as u64));
}

pub fn reclaimable() -> u32 {
    CACHE.get().map_or(0, |cache| cache.reclaimable())
}

pub fn reclaim(frames: u32) -> u32 {
    CACHE.get().map_or(0, |cache| cache.reclaim(frames))
}

pub fn vacate(frames: Range<u32>) {
    CACHE.get().inspect(|cache| cache.vacate(frames));
}

pub struct WindowMemory {
    /// With one shard, its lock is all that the tables need.
    is_shared: bool,
    shootdown: Shootdown,
}

fn address(page: PageNo) -> usize {
    layout::WINDOW + page.0 as usize * PAGE_BYTES
}

/// A cache that is nearly gone may draw on the reserve, or nothing could finish and free memory.
#[inline]
fn reserve() -> u32 {
    if HELD_FRAMES.load(Relaxed) < CACHE_FLOOR_FRAMES / 8 { STACK_RESERVE_FRAMES / 2 } else { RESERVE_FRAMES }
}

fn take_frame(leaving: u32) -> Option<Frame> {
    let frame = frames::take_for_cache(leaving)?;
    HELD_FRAMES.fetch_add(1, Relaxed);
    Some(Frame((frame / PAGE_BYTES) as u32))
}

/// Runs a change of one page's entry, which makes or frees tables if the page's table has no more than `few` pages.
#[inline(always)]
fn with_tables<R>(is_shared: bool, page: PageNo, few: usize, change: impl FnOnce() -> R) -> R {
    if is_shared { with_shared_tables(page, few, change) } else { change() }
}

#[inline(never)]
fn with_shared_tables<R>(page: PageNo, few: usize, change: impl FnOnce() -> R) -> R {
    let _stripe = STRIPES[(page.0 / TABLE_PAGES) as usize % STRIPES.len()].lock();
    let unlinks = UNLINKS.load(Acquire);
    let restructures = paging::neighbours(address(page), || UNLINKS.load(Acquire) == unlinks) <= few;
    let structure = restructures.then(|| STRUCTURE.lock());
    let result = change();
    if structure.is_some() {
        UNLINKS.fetch_add(few as u64, Release);
    }
    result
}

impl WindowMemory {
    #[inline(always)]
    fn map_frame(&mut self, page: PageNo, frame: usize) -> Result<(), MapError> {
        // The cache keeps the pool at the reserve, and a table should not have to wait for an eviction.
        let made = with_tables(
            self.is_shared,
            page,
            0,
            #[inline(always)]
            move || paging::map_if_vacant(address(page), frame, Access::ReadOnly, || reserve() * 3 / 4),
        );
        let made = made.map_err(|_| MapError::NoTable)?;
        if let made @ 1.. = made.ok_or(MapError::Occupied)? {
            TABLE_FRAMES.fetch_add(made, Relaxed);
        }
        Ok(())
    }
}

// SAFETY: the pool gives a frame to one owner, and only this type changes the window's tables.
unsafe impl Memory for WindowMemory {
    fn frames(&self) -> u32 {
        frames::end()
    }

    #[inline]
    fn free_frames(&self) -> u32 {
        frames::free().saturating_sub(reserve() + frames::earmarked())
    }

    #[inline]
    fn allocate(&mut self) -> Option<Frame> {
        take_frame(reserve() + frames::earmarked())
    }

    fn allocate_for_move(&mut self) -> Option<Frame> {
        take_frame(STACK_RESERVE_FRAMES)
    }

    #[inline]
    fn free(&mut self, frame: Frame) {
        HELD_FRAMES.fetch_sub(1, Relaxed);
        frames::give_from_cache(frame.0 as usize * PAGE_BYTES);
    }

    #[inline]
    fn bytes(&self, frame: Frame) -> NonNull<Block> {
        NonNull::new((frame.0 as usize * PAGE_BYTES) as *mut Block).expect("frame zero is not in the pool")
    }

    fn window_pages(&self) -> u64 {
        (layout::WINDOW_BYTES / PAGE_BYTES) as u64
    }

    fn window(&self, readers: Arc<Readers>) -> Window {
        // SAFETY: a load from an absent page goes to `fault`, and the cache maps the page or zeros. It tells
        // `readers` of those and of its unmappings.
        unsafe { Window::faulting(layout::WINDOW as *const u8, self.window_pages(), readers) }
    }

    #[inline(always)]
    fn map(&mut self, page: PageNo, frame: Frame) -> Result<(), MapError> {
        self.map_frame(page, frame.0 as usize * PAGE_BYTES)
    }

    fn map_zeros(&mut self, page: PageNo) -> Result<(), MapError> {
        self.map_frame(page, &raw const ZEROS as usize)
    }

    #[inline(always)]
    fn unmap(&mut self, page: PageNo) {
        with_tables(self.is_shared, page, 1, #[inline(always)] move || self.shootdown.unmap(address(page)));
    }

    fn shoot_down(&mut self) {
        TABLE_FRAMES.fetch_sub(self.shootdown.finish(), Relaxed);
    }

    #[inline(always)]
    fn take_accessed(&mut self, page: PageNo) -> bool {
        paging::take_accessed(address(page))
    }

    #[inline]
    fn table_frames(&self) -> u64 {
        TABLE_FRAMES.load(Relaxed) as u64
    }

    fn pass_table(&mut self, spares_used: bool, frames: &mut [Frame]) -> usize {
        let mut hand = STRUCTURE.lock();
        let first_from = |start| LowestTable::first_in(start..layout::WINDOW + layout::WINDOW_BYTES);
        let Some(table) = first_from(*hand).or_else(|| first_from(layout::WINDOW)) else { return 0 };
        *hand = table.end;
        if table.take_accessed() && spares_used {
            return 0;
        }
        frames.iter_mut().zip(table.frames()).map(|(place, frame)| *place = Frame((frame / PAGE_BYTES) as u32)).count()
    }

    #[inline]
    fn count_fiber_fault() {
        fiber::count_fault();
    }

    #[inline]
    fn fiber_faults() -> u64 {
        fiber::faults()
    }
}
