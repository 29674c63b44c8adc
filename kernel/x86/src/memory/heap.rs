//! The heap: per-core lists of freed short blocks, then talc's arena, then blocks with frames of their own.
//!
//! Each block is charged to the running command first, and the budget keeps commands from using memory up. If it is
//! short all the same, a fiber that may yield waits for some. Then, or at once if it may not yield, it draws on the
//! reserve and the cache's floor, since most callers cannot take a refusal. Only a block too long for those fails.

use super::{PAGE_BYTES, blocks, frames, total_bytes};
use crate::limits::{
    ARENA_BLOCK_MAX_BYTES, ARENA_CHUNK_BYTES, CACHE_FLOOR_FRAMES, LONG_BLOCK_WAIT_MS, QUICK_LISTS_MAX_BYTES,
    RESERVE_FRAMES, SHORT_BLOCK_WAIT_MS, STACK_RESERVE_FRAMES,
};
use crate::{clock, cpu, fiber};
use core::alloc::{GlobalAlloc, Layout};
use core::cell::Cell;
use core::ptr::{NonNull, null_mut};
use core::time::Duration;
use pavo_api::memory;
use pavo_api::sync::SpinLock;
use talc::DefaultBinning;
use talc::base::Talc;
use talc::base::binning::Binning;
use talc::source::Source;

/// talc's blocks are multiples of this, including a tag.
const UNIT_BYTES: usize = 32;
const TAG_BYTES: usize = 8;
const QUICK_CLASSES: usize = 160;
const RETRY: Duration = Duration::from_millis(5);

/// The arena is grown outside its lock, so this only notes chunks that have become empty.
#[derive(Debug)]
struct Chunks {
    emptied: Option<usize>,
    idle_bytes: usize,
}

// SAFETY: neither method reaches the allocator.
unsafe impl Source for Chunks {
    const TRACK_HEAP_END: bool = true;

    fn acquire<B: Binning>(_: &mut Talc<Self, B>, _: Layout) -> Result<(), ()> {
        Err(())
    }

    unsafe fn resize(&mut self, gap: *mut u8, end: *mut u8, is_whole_chunk: bool) -> *mut u8 {
        if !is_whole_chunk {
            return end;
        }
        self.emptied = Some(end as usize - ARENA_CHUNK_BYTES);
        self.idle_bytes -= ARENA_CHUNK_BYTES;
        gap
    }
}

static ARENA: SpinLock<Talc<Chunks, DefaultBinning>> =
    SpinLock::new(Talc::new(Chunks { emptied: None, idle_bytes: 0 }));

/// Freed blocks by size, each linked through its first word. No exception handler allocates, so they need no lock.
pub struct QuickLists {
    heads: [Cell<*mut u8>; QUICK_CLASSES],
    bytes: Cell<usize>,
}

impl QuickLists {
    pub const fn new() -> Self {
        Self { heads: [const { Cell::new(null_mut()) }; _], bytes: Cell::new(0) }
    }

    #[inline(always)]
    fn pop(&self, class: usize) -> Option<NonNull<u8>> {
        let block = NonNull::new(self.heads[class].get())?;
        // SAFETY: a block in a list holds the next one's address.
        self.heads[class].set(unsafe { block.cast().read() });
        self.bytes.set(self.bytes.get() - class_layout(class).size());
        Some(block)
    }
}

#[inline(always)]
fn quick_class(layout: Layout) -> Option<usize> {
    let class = (layout.size() + TAG_BYTES - 1) / UNIT_BYTES;
    (class < QUICK_CLASSES && layout.align() <= 16).then_some(class)
}

#[inline(always)]
fn class_layout(class: usize) -> Layout {
    // SAFETY: the size is small and the alignment a power of two.
    unsafe { Layout::from_size_align_unchecked((class + 1) * UNIT_BYTES - TAG_BYTES, 16) }
}

/// Repeats an attempt for a while, if the caller is a fiber that may yield.
fn with_patience<T>(wait_ms: u64, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let mut result = attempt();
    if result.is_none() && cpu::this().may_yield() {
        let deadline = clock::now() + Duration::from_millis(wait_ms);
        while result.is_none() && clock::now() < deadline {
            fiber::park(Some(clock::now() + RETRY));
            result = attempt();
        }
        // The parks may have used up a wake-up that was meant for the caller.
        fiber::unpark(fiber::current());
    }
    result
}

/// `attempt` is given the number of frames to leave in the pool.
fn wait_for_long<T>(bytes: usize, attempt: impl Fn(u32) -> Option<T>) -> Option<T> {
    let wait_ms = if bytes as u64 > total_bytes() / 2 { 0 } else { LONG_BLOCK_WAIT_MS };
    let fits_floor = bytes <= CACHE_FLOOR_FRAMES as usize * PAGE_BYTES;
    with_patience(wait_ms, || attempt(RESERVE_FRAMES)).or_else(|| fits_floor.then(|| attempt(STACK_RESERVE_FRAMES))?)
}

/// Grows the arena if need be, leaving that many frames in the pool.
fn from_arena(layout: Layout, leaving: u32) -> Option<NonNull<u8>> {
    loop {
        let mut arena = ARENA.lock();
        // SAFETY: no caller asks for zero bytes.
        if let Some(block) = unsafe { arena.try_allocate(layout) } {
            arena.source.idle_bytes -= layout.size();
            return Some(block);
        }
        drop(arena);
        let chunk = blocks::allocate(ARENA_CHUNK_BYTES, leaving)?;
        let mut arena = ARENA.lock();
        // SAFETY: the chunk is the arena's until it reports it empty.
        unsafe { arena.claim(chunk as *mut u8, ARENA_CHUNK_BYTES) }.expect("a chunk is large enough");
        arena.source.idle_bytes += ARENA_CHUNK_BYTES;
    }
}

#[inline(never)]
fn allocate_slowly(layout: Layout) -> *mut u8 {
    if layout.align() > PAGE_BYTES {
        return null_mut();
    }
    if layout.size() > ARENA_BLOCK_MAX_BYTES {
        return wait_for_long(layout.size(), |leaving| blocks::allocate(layout.size(), leaving)).unwrap_or(0) as *mut u8;
    }
    let layout = quick_class(layout).map_or(layout, class_layout);
    with_patience(SHORT_BLOCK_WAIT_MS, || from_arena(layout, RESERVE_FRAMES))
        .or_else(|| from_arena(layout, STACK_RESERVE_FRAMES))
        .map_or(null_mut(), NonNull::as_ptr)
}

/// # Safety
/// The block must have been allocated with this layout, and not be used again.
#[inline(never)]
unsafe fn free_slowly(block: *mut u8, layout: Layout) {
    if layout.size() > ARENA_BLOCK_MAX_BYTES {
        return blocks::free(block as usize, layout.size());
    }
    let layout = quick_class(layout).map_or(layout, class_layout);
    let mut arena = ARENA.lock();
    arena.source.idle_bytes += layout.size();
    // SAFETY: the arena gave the block for this layout.
    unsafe { arena.deallocate(block, layout) };
    if let Some(chunk) = arena.source.emptied.take() {
        drop(arena);
        blocks::free(chunk, ARENA_CHUNK_BYTES);
    }
}

/// Changes a block's size without copying it. `None` means that it must be copied, and null that there is no memory.
///
/// # Safety
/// The block must have been allocated with the old layout.
unsafe fn resize(block: *mut u8, old: Layout, new: Layout) -> Option<*mut u8> {
    match (quick_class(old), quick_class(new)) {
        (None, None) => {}
        (old, new) => return (old == new).then_some(block),
    }
    if old.size().min(new.size()) > ARENA_BLOCK_MAX_BYTES && blocks::fits(block as usize, new.size()) {
        let attempt = |leaving| blocks::resize(block as usize, old.size(), new.size(), leaving);
        return Some(wait_for_long(new.size(), attempt).unwrap_or(0) as *mut u8);
    }
    let mut arena = (old.size().max(new.size()) <= ARENA_BLOCK_MAX_BYTES).then(|| ARENA.lock())?;
    // SAFETY: the arena gave the block for the old layout.
    unsafe { arena.try_realloc_in_place(block, old, new.size()) }.then(|| {
        arena.source.idle_bytes = arena.source.idle_bytes + old.size() - new.size();
        block
    })
}

#[inline(always)]
fn allocate(layout: Layout) -> *mut u8 {
    match quick_class(layout).and_then(|class| cpu::this().quick_lists.pop(class)) {
        Some(block) => block.as_ptr(),
        None => allocate_slowly(layout),
    }
}

/// # Safety
/// The block must have been allocated with this layout, and not be used again.
#[inline(always)]
unsafe fn free(block: *mut u8, layout: Layout) {
    let lists = &cpu::this().quick_lists;
    // SAFETY: the caller gives the block up, and one of a quick class has room for an address.
    unsafe {
        match quick_class(layout) {
            Some(class) if lists.bytes.get() < QUICK_LISTS_MAX_BYTES => {
                block.cast::<*mut u8>().write(lists.heads[class].replace(block));
                lists.bytes.set(lists.bytes.get() + class_layout(class).size());
            }
            _ => free_slowly(block, layout),
        }
    }
}

/// # Safety
/// As [`GlobalAlloc::realloc`].
unsafe fn reallocate(block: *mut u8, old: Layout, new_size: usize) -> *mut u8 {
    // SAFETY: the caller promises that the block has the old layout and that the new one is valid.
    unsafe {
        let new = Layout::from_size_align_unchecked(new_size, old.align());
        if let Some(resized) = resize(block, old, new) {
            return resized;
        }
        let moved = allocate(new);
        if !moved.is_null() {
            moved.copy_from_nonoverlapping(block, old.size().min(new_size));
            free(block, old);
        }
        moved
    }
}

/// What a block takes of the arena.
#[inline(always)]
fn charge(bytes: usize) -> usize {
    (bytes + TAG_BYTES).next_multiple_of(UNIT_BYTES)
}

struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

// SAFETY: a layout alone decides which of the three sources a block comes from and goes back to.
unsafe impl GlobalAlloc for Heap {
    // Inlined at every use, this and `dealloc` would be a tenth of the kernel.
    #[inline(never)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        memory::allocating(charge(layout.size()), layout.size());
        let block = allocate(layout);
        if block.is_null() {
            memory::freed(charge(layout.size()));
        }
        block
    }

    #[inline(never)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        memory::freed(charge(layout.size()));
        // SAFETY: the caller's promises are the same.
        unsafe { free(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, old: Layout, new_size: usize) -> *mut u8 {
        let (old_charge, new_charge) = (charge(old.size()), charge(new_size));
        let more = new_charge.saturating_sub(old_charge);
        memory::allocating(more, new_size);
        // SAFETY: the caller's promises are the same.
        let block = unsafe { reallocate(block, old, new_size) };
        memory::freed(if block.is_null() { more } else { old_charge.saturating_sub(new_charge) });
        block
    }
}

/// Returns what is kept only for speed, so that sizes no longer in use hold no memory.
pub fn tidy() {
    let lists = &cpu::this().quick_lists;
    for class in 0..QUICK_CLASSES {
        while let Some(block) = lists.pop(class) {
            // SAFETY: the block was free, and of this class.
            unsafe { free_slowly(block.as_ptr(), class_layout(class)) };
        }
    }
    blocks::drop_spares();
}

pub fn used_bytes() -> u64 {
    blocks::used_bytes().saturating_sub(ARENA.lock().source.idle_bytes) as u64
}

pub fn available_bytes() -> u64 {
    (frames::available() as usize * PAGE_BYTES + blocks::spare_bytes()) as u64
}
