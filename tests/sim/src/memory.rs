//! Frames and a window with no MMU: mapping a page copies its frame into the window.
//!
//! It asserts what real page tables would need: that a frame is neither freed nor changed while a core can reach it.

use crate::tables::{LEVELS, Tables};
use crate::world::world;
use pavo_api::block::{BLOCK_BYTES, Block};
use pavo_api::sync::SpinLock;
use pavo_api::{PageNo, Readers, Window};
use pavo_cache::{Frame, MapError, Memory};
use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

/// A simulated disk may be larger, but only its first 1 GiB can be used. The system backs only the pages that are used.
const WINDOW_PAGES: usize = 1 << 18;

thread_local!(static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });

/// The window, then the frames. Its memory passes from boot to boot, since faulting it in anew would cost the most.
pub struct Arena {
    bytes: Vec<u8>,
    base: NonNull<Block>,
    frames: u32,
}

// SAFETY: the arena only hands out pointers, and whoever uses one answers for that.
unsafe impl Send for Arena {}
// SAFETY: as above.
unsafe impl Sync for Arena {}

impl Arena {
    pub fn new(frames: u32) -> Self {
        let len = (WINDOW_PAGES + frames.next_multiple_of(1024) as usize) * BLOCK_BYTES;
        let mut bytes = Some(SPARE.take()).filter(|spare| spare.len() >= len).unwrap_or_else(|| vec![0; len]);
        Self { base: NonNull::from(&mut bytes[..]).cast(), bytes, frames }
    }

    fn block(&self, index: usize) -> NonNull<Block> {
        assert!(index < WINDOW_PAGES + self.frames as usize);
        // SAFETY: the index is inside the allocation.
        unsafe { self.base.add(index) }
    }

    pub fn frame(&self, frame: Frame) -> NonNull<Block> {
        self.block(WINDOW_PAGES + frame.0 as usize)
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        SPARE.set(std::mem::take(&mut self.bytes));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Entry {
    Absent,
    Zeros,
    Frame(Frame),
}

thread_local!(static ACCESSED: Cell<Vec<bool>> = const { Cell::new(Vec::new()) });

/// Sets a page's accessed bit, and gives what it was.
fn swap_accessed(page: PageNo, accessed: bool) -> bool {
    let mut bits = ACCESSED.take();
    bits.resize(bits.len().max(page.0 as usize + 1), false);
    let before = std::mem::replace(&mut bits[page.0 as usize], accessed);
    ACCESSED.set(bits);
    before
}

/// The pool and the page tables, which all shards share.
struct PageTables {
    free: Vec<Frame>,
    entries: Vec<Entry>,
    /// For each frame, whether a core may have a translation to it.
    reachable: Vec<bool>,
}

/// What is read or changed with no spin lock, so with no chance of a stall.
struct Usage {
    tables: Option<Mutex<Tables>>,
    /// Tables that are in use or wait for a shootdown. Those beyond the reserve keep frames of the pool from the cache.
    table_frames: AtomicU32,
    reserve_frames: u32,
    pages_mapped: AtomicU64,
    next_window_holds: AtomicBool,
}

impl Usage {
    fn with_tables<R>(&self, act: impl FnOnce(&mut Tables) -> R) -> Option<R> {
        self.tables.as_ref().map(|tables| act(&mut tables.lock().expect("no fiber has panicked")))
    }

    /// How many frames of the pool the tables would take if there were so many more.
    fn frames_from_pool(&self, more: u32) -> u32 {
        (self.table_frames.load(Relaxed) + more).saturating_sub(self.reserve_frames)
    }
}

#[derive(Clone)]
pub struct SimMemory {
    arena: Arc<Arena>,
    tables: Arc<SpinLock<PageTables>>,
    usage: Arc<Usage>,
    unmapped: Vec<Frame>,
    emptied_tables: u32,
}

impl SimMemory {
    pub fn new(arena: Arc<Arena>) -> Self {
        let (free, reachable) = ((0..arena.frames).map(Frame).collect(), vec![false; arena.frames as usize]);
        let tables = Arc::new(SpinLock::new(PageTables { free, entries: Vec::new(), reachable }));
        let usage = Arc::new(Usage {
            tables: world(|world| world.config.table_entries).map(|entries| Mutex::new(Tables::new(entries))),
            table_frames: AtomicU32::new(0),
            reserve_frames: (2 * LEVELS * pavo_api::cores::count()) as u32,
            pages_mapped: AtomicU64::new(0),
            next_window_holds: AtomicBool::new(false),
        });
        Self { tables, usage, unmapped: Vec::new(), emptied_tables: 0, arena }
    }

    /// Sets the accessed bits that a load would.
    pub fn note_access(&self, page: PageNo) {
        swap_accessed(page, true);
        self.usage.with_tables(|tables| tables.note_access(page));
    }

    /// Makes the next window one whose readers hold their pages, as the kernel's do.
    ///
    /// # Safety
    /// It cannot fault, so only pages that are mapped may be read through it.
    pub unsafe fn let_next_window_hold(&self) {
        self.usage.next_window_holds.store(true, Relaxed);
    }

    pub fn pages_mapped(&self) -> u64 {
        self.usage.pages_mapped.load(Relaxed)
    }

    fn show(&mut self, page: PageNo, entry: Entry, block: &Block) -> Result<(), MapError> {
        let (index, PageTables { free, entries, .. }) = (page.0 as usize, &mut *self.tables.lock());
        let missing = self.usage.with_tables(|tables| tables.missing(page)).unwrap_or(0);
        if self.usage.frames_from_pool(missing) as usize > free.len() {
            return Err(MapError::NoTable);
        }
        entries.resize(entries.len().max(index + 1), Entry::Absent);
        assert!(self.unmapped.is_empty(), "page {page} is mapped before a shootdown");
        match (entries[index], entry) {
            (Entry::Absent, _) => entries[index] = entry,
            (Entry::Frame(_), Entry::Frame(_)) => panic!("page {page} has two frames"),
            _ => return Err(MapError::Occupied),
        }
        self.usage.with_tables(|tables| tables.add(page));
        self.usage.table_frames.fetch_add(missing, Relaxed);
        self.usage.pages_mapped.fetch_add(1, Relaxed);
        swap_accessed(page, false);
        // SAFETY: the page was not mapped, so no fiber is looking at it.
        unsafe { self.arena.block(index).write(*block) };
        Ok(())
    }
}

// SAFETY: a frame leaves the free list once until it is freed, and the window gets a copy of each page that is mapped.
unsafe impl Memory for SimMemory {
    fn frames(&self) -> u32 {
        self.arena.frames
    }

    fn free_frames(&self) -> u32 {
        self.tables.lock().free.len() as u32 - self.usage.frames_from_pool(0)
    }

    fn allocate(&mut self) -> Option<Frame> {
        let free = &mut self.tables.lock().free;
        if free.len() > self.usage.frames_from_pool(0) as usize { free.pop() } else { None }
    }

    fn free(&mut self, frame: Frame) {
        let mut tables = self.tables.lock();
        assert!(!tables.reachable[frame.0 as usize], "{frame:?} is freed while a core can reach it");
        tables.free.push(frame);
    }

    fn bytes(&self, frame: Frame) -> NonNull<Block> {
        self.arena.frame(frame)
    }

    fn window_pages(&self) -> u64 {
        u64::MAX
    }

    fn window(&self, readers: Arc<Readers>) -> Window {
        if self.usage.next_window_holds.swap(false, Relaxed) {
            // SAFETY: whoever asked for this reads only mapped pages, and the cache tells `readers` of unmappings.
            return unsafe { Window::faulting(self.arena.base.as_ptr().cast(), WINDOW_PAGES as u64, readers) };
        }
        // SAFETY: the volume keeps the arena alive, and a page of the window changes only when it is mapped anew.
        unsafe { Window::touched(self.arena.base.as_ptr().cast(), WINDOW_PAGES as u64) }
    }

    fn map(&mut self, page: PageNo, frame: Frame) -> Result<(), MapError> {
        // SAFETY: the cache maps only frames that it has finished filling.
        self.show(page, Entry::Frame(frame), unsafe { self.arena.frame(frame).as_ref() })?;
        let was_reachable = std::mem::replace(&mut self.tables.lock().reachable[frame.0 as usize], true);
        assert!(!was_reachable, "{frame:?} is used again while a core can reach it");
        Ok(())
    }

    fn map_zeros(&mut self, page: PageNo) -> Result<(), MapError> {
        self.show(page, Entry::Zeros, &[0; _])
    }

    fn unmap(&mut self, page: PageNo) {
        let entries = &mut self.tables.lock().entries;
        self.emptied_tables += self.usage.with_tables(|tables| tables.remove(page)).unwrap_or(0);
        match std::mem::replace(&mut entries[page.0 as usize], Entry::Absent) {
            Entry::Absent => panic!("page {page} is not mapped"),
            Entry::Zeros => {}
            Entry::Frame(frame) => {
                // SAFETY: nothing writes to a mapped frame or to its copy.
                let same = unsafe { self.arena.frame(frame).as_ref() == self.arena.block(page.0 as usize).as_ref() };
                assert!(same, "page {page} changed while it was mapped");
                self.unmapped.push(frame);
            }
        }
    }

    fn shoot_down(&mut self) {
        self.unmapped.drain(..).for_each(|frame| self.tables.lock().reachable[frame.0 as usize] = false);
        self.usage.table_frames.fetch_sub(std::mem::take(&mut self.emptied_tables), Relaxed);
    }

    fn take_accessed(&mut self, page: PageNo) -> bool {
        swap_accessed(page, false)
    }

    fn table_frames(&self) -> u64 {
        self.usage.table_frames.load(Relaxed).into()
    }

    fn pass_table(&mut self, spares_used: bool, frames: &mut [Frame]) -> usize {
        let entries = &self.tables.lock().entries;
        let passed = self.usage.with_tables(Tables::pass).flatten();
        let Some((pages, _)) = passed.filter(|&(_, is_used)| !(is_used && spares_used)) else { return 0 };
        let mapped = pages.filter_map(|page| match entries.get(page as usize) {
            Some(&Entry::Frame(frame)) => Some(frame),
            _ => None,
        });
        frames.iter_mut().zip(mapped).map(|(place, frame)| *place = frame).count()
    }

    fn count_fiber_fault() {
        world(|world| *world.fiber_faults.entry(pavo_fibers::current()).or_default() += 1);
    }

    fn fiber_faults() -> u64 {
        world(|world| world.fiber_faults.get(&pavo_fibers::current()).copied().unwrap_or(0))
    }
}
