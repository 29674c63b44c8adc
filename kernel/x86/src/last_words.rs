//! What a panic leaves for the next boot, in memory that a reset does not clear.
//!
//! Firmware and boot loaders may overwrite any of it, so there are two copies, each with a checksum.

use crate::boot_info::MemoryMap;
use crate::limits::{PANIC_EARLY_SECONDS, PANIC_PAUSE_MAX_SECONDS, PANIC_PAUSE_MIN_SECONDS};
use crate::memory::paging::{self, Access};
use core::time::Duration;
use pavo_api::block::{self, BLOCK_BYTES, Block};
use pavo_api::{Class, PageNo, log};
use spin::Once;

/// Below the image, where the pool has no long runs to break.
pub const PLACES: [u64; 2] = [0x9_4000, 0x1f_f000];
const REASON_MAX_BYTES: usize = 250;

/// A block starts with the count of panics in a row, the reason's length, and the reason.
struct Found {
    is_usable: [bool; PLACES.len()],
    last: Option<[u8; 2 + REASON_MAX_BYTES]>,
}

static FOUND: Once<Found> = Once::new();

/// # Safety
/// The place must be usable memory, and mapped.
unsafe fn block_at(place: u64) -> &'static mut Block {
    // SAFETY: nothing else uses the place.
    unsafe { &mut *(place as *mut Block) }
}

/// Call while the loader's tables map all of low memory. A report is found only once.
pub fn collect(usable: &MemoryMap) {
    let is_usable = PLACES.map(|place| usable.ranges().any(|range| range.contains(&place)));
    let mut last = None;
    for (place, _) in PLACES.into_iter().zip(is_usable).filter(|it| it.1) {
        // SAFETY: the firmware says that it is memory.
        let block = unsafe { block_at(place) };
        last = last.or(block::verify(block, PageNo(place)).and_then(|_| block.first_chunk().copied()));
        block.fill(0);
    }
    FOUND.call_once(|| Found { is_usable, last });
}

fn places() -> impl Iterator<Item = u64> {
    PLACES.into_iter().zip(FOUND.get().into_iter().flat_map(|found| found.is_usable)).filter_map(|(place, it)| it.then_some(place))
}

/// Call once the kernel has its own tables.
pub fn report() {
    for place in places() {
        paging::map_physical(place..place + BLOCK_BYTES as u64, Access::Data).expect("there is memory for a table");
    }
    if let Some([panics, len, reason @ ..]) = FOUND.get().and_then(|found| found.last) {
        let reason = reason[..usize::from(len).min(REASON_MAX_BYTES)].utf8_chunks().next().map_or("", |chunk| chunk.valid());
        log!("restarted after a panic, number {panics} in a row: {reason}");
    }
}

/// Gives the pause before the restart, which doubles while each panic comes soon after the start.
pub fn leave(reason: &str, uptime: Duration) -> Duration {
    let last = FOUND.get().and_then(|found| found.last).filter(|_| uptime.as_secs() < PANIC_EARLY_SECONDS);
    let (earlier, reason) = (last.map_or(0, |last| last[0]), &reason.as_bytes()[..reason.len().min(REASON_MAX_BYTES)]);
    for place in places().filter(|&place| paging::translate(place as usize).is_some()) {
        // SAFETY: it is usable and mapped, and the other cores have stopped.
        let block = unsafe { block_at(place) };
        (block[0], block[1]) = (earlier.saturating_add(1), reason.len() as u8);
        block[2..][..reason.len()].copy_from_slice(reason);
        block::seal(block, PageNo(place), Class(0));
    }
    Duration::from_secs(PANIC_PAUSE_MAX_SECONDS.min(PANIC_PAUSE_MIN_SECONDS << earlier.min(16)))
}
