//! Frames and page tables, as the cache sees them.

use alloc::sync::Arc;
use core::ptr::NonNull;
use pavo_api::block::Block;
use pavo_api::{PageNo, Readers, Window};

/// A 4 KiB frame of memory, by a number below [`Memory::frames`]. The [`Memory`] and the [`crate::Device`] agree on
/// where it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Frame(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapError {
    /// The pool had no frame for a page table. The cache frees some and tries again.
    NoTable,
    /// The page tables fill their share. Only the cache says this, and it frees some and tries again.
    TooManyTables,
    /// The page is mapped already.
    Occupied,
}

/// A pool of frames, shared with the heap and the page tables, and the window in which the volume is mapped.
///
/// Each shard has a value of this type, over the same pool and window, and shards use theirs side by side. Methods that
/// take `self` are called under that shard's spin lock, so none may switch fibers or call the cache.
///
/// # Safety
/// An allocated frame must be the cache's alone until it is freed, with its bytes at [`Self::bytes`] all that time.
/// The window must show what was mapped, and after [`Self::shoot_down`] no core may reach what was unmapped.
pub unsafe trait Memory: Send + 'static {
    /// One more than the highest frame number. The cache keeps about 70 bytes for each number.
    fn frames(&self) -> u32;

    /// How many frames [`Self::allocate`] could give now. Called often.
    fn free_frames(&self) -> u32;

    /// Takes a frame, with any contents, from the pool.
    fn allocate(&mut self) -> Option<Frame>;

    /// As [`Self::allocate`], for a page whose old frame is freed next. It may take one that the cache could not grow by.
    fn allocate_for_move(&mut self) -> Option<Frame> {
        self.allocate()
    }

    fn free(&mut self, frame: Frame);

    fn bytes(&self, frame: Frame) -> NonNull<Block>;

    /// The window's length. The volume can grow up to this, so it should be far more than the device's size.
    fn window_pages(&self) -> u64;

    /// The whole window. One that faults is made with `readers`.
    fn window(&self, readers: Arc<Readers>) -> Window;

    /// Maps a page: read-only, not executable, and with its accessed bit clear.
    fn map(&mut self, page: PageNo, frame: Frame) -> Result<(), MapError>;

    /// As [`Self::map`], to a frame that always holds zeros.
    fn map_zeros(&mut self, page: PageNo) -> Result<(), MapError>;

    /// Unmaps a mapped page. Cores may go on reaching it until [`Self::shoot_down`], which follows under the same
    /// hold of the lock and before this shard maps another page.
    fn unmap(&mut self, page: PageNo);

    /// Makes every core drop the translations unmapped since the last call, then returns to the pool the page tables
    /// that they left empty.
    fn shoot_down(&mut self);

    /// Whether a mapped page was accessed since it was mapped or last asked about. It is a hint, so clearing the bit
    /// needs no shootdown.
    fn take_accessed(&mut self, page: PageNo) -> bool;

    /// How many frames the window's page tables hold, at all levels. Called for each page that is mapped.
    fn table_frames(&self) -> u64;

    /// Moves a hand, which all shards share, past the next of the tables that map pages, round and round the window.
    /// Lists as many of that table's frames as fit, and says how many. With `spares_used` it lists none if the table
    /// was made or used since the hand last passed it.
    fn pass_table(&mut self, spares_used: bool, frames: &mut [Frame]) -> usize;

    /// Adds one to the calling fiber's count of waits for a read.
    fn count_fiber_fault();

    /// The calling fiber's count of waits for a read.
    fn fiber_faults() -> u64;
}
