//! The window in which the volume is mapped, and the page cache's place in the machine.

use super::paging::{self, Access, Shootdown};
use super::{PAGE_BYTES, frames, layout};
use crate::fiber::{self, Poller};
use crate::limits::{CACHE_FLOOR_FRAMES, DEVICE_HALT_MAX_MS, RESERVE_FRAMES, STACK_RESERVE_FRAMES};
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::ptr::NonNull;
use core::time::Duration;
use pavo_api::block::Block;
use pavo_api::{Instant, PageNo, Window, Zeros};
use pavo_cache::{Device, Frame, Memory, NoTableFrame, Pager};
use spin::Once;

#[repr(align(4096))]
struct ZeroPage(#[expect(dead_code)] Block);

static ZEROS: ZeroPage = ZeroPage([0; _]);

trait Cache: Sync {
    fn fault(&self, page: PageNo);
    fn reclaim(&self, frames: u32) -> u32;
    fn reclaimable(&self) -> u32;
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

/// Maps a device as the machine's one volume. The device finds frame `n` at physical address `n * 4096`.
pub fn mount<D: Device>(device: D) -> Arc<Pager<D, WindowMemory>> {
    assert!(!CACHE.is_completed(), "a volume is already mounted");
    let pager = Arc::new(Pager::new(device, WindowMemory { held: 0, tables: 0, shootdown: Shootdown::EMPTY }));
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

pub struct WindowMemory {
    held: u32,
    tables: usize,
    shootdown: Shootdown,
}

fn address(page: PageNo) -> usize {
    layout::WINDOW + page.0 as usize * PAGE_BYTES
}

impl WindowMemory {
    /// A cache that is nearly gone may draw on the reserve, or nothing could finish and free memory.
    #[inline]
    fn leaving(&self) -> u32 {
        if self.held < CACHE_FLOOR_FRAMES / 8 { STACK_RESERVE_FRAMES / 2 } else { RESERVE_FRAMES }
    }

    #[inline]
    fn map_frame(&mut self, page: PageNo, frame: usize) -> Result<(), NoTableFrame> {
        // The cache keeps the pool at the reserve, and a table should not have to wait for an eviction.
        let leaving = self.leaving() * 3 / 4;
        self.tables += paging::map(address(page), frame, Access::ReadOnly, leaving).map_err(|_| NoTableFrame)?;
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
        frames::free().saturating_sub(self.leaving())
    }

    #[inline]
    fn allocate(&mut self) -> Option<Frame> {
        let frame = frames::take(self.leaving())?;
        self.held += 1;
        Some(Frame((frame / PAGE_BYTES) as u32))
    }

    #[inline]
    fn free(&mut self, frame: Frame) {
        self.held -= 1;
        frames::give(frame.0 as usize * PAGE_BYTES);
    }

    #[inline]
    fn bytes(&self, frame: Frame) -> NonNull<Block> {
        NonNull::new((frame.0 as usize * PAGE_BYTES) as *mut Block).expect("frame zero is not in the pool")
    }

    fn window_pages(&self) -> u64 {
        (layout::WINDOW_BYTES / PAGE_BYTES) as u64
    }

    fn window(&self, zeros: Arc<Zeros>) -> Window {
        // SAFETY: a load from an absent page goes to `fault`, and the cache maps the page or counted zeros.
        unsafe { Window::faulting(layout::WINDOW as *const u8, self.window_pages(), zeros) }
    }

    #[inline]
    fn map(&mut self, page: PageNo, frame: Frame) -> Result<(), NoTableFrame> {
        self.map_frame(page, frame.0 as usize * PAGE_BYTES)
    }

    fn map_zeros(&mut self, page: PageNo) -> Result<(), NoTableFrame> {
        self.map_frame(page, &raw const ZEROS as usize)
    }

    #[inline]
    fn unmap(&mut self, page: PageNo) {
        self.shootdown.unmap(address(page));
    }

    fn shoot_down(&mut self) {
        self.tables -= self.shootdown.finish();
    }

    #[inline]
    fn take_accessed(&mut self, page: PageNo) -> bool {
        paging::take_accessed(address(page))
    }

    fn table_frames(&self) -> u64 {
        self.tables as u64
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
