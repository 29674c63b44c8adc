//! A second view of a device's registers, in which ordinary memory takes the place of all but the first page.

use super::paging::{self, Access};
use super::{PAGE_BYTES, layout};
use crate::limits::RESERVE_FRAMES;
use core::ptr::NonNull;
use pavo_api::runtime::OutOfMemory;
use pavo_api::sync::SpinLock;
use pavo_drivers::dma::Dma;
use pavo_drivers::platform::PhysAddr;

/// Where the next view starts.
static NEXT: SpinLock<usize> = SpinLock::new(layout::SPLICES);

/// Maps the page of registers at `first`, and `rest` right behind it, for good.
///
/// # Safety
/// The page must belong to a device that the caller drives.
pub unsafe fn splice(first: PhysAddr, rest: &'static Dma) -> Result<NonNull<u8>, OutOfMemory> {
    let mut next = NEXT.lock();
    let start = *next;
    // An unmapped page follows each view.
    *next += rest.size() + 2 * PAGE_BYTES;
    let leaving = RESERVE_FRAMES / 2;
    paging::map(start, first.0 as usize, Access::Registers, leaving)?;
    for offset in (0..rest.size()).step_by(PAGE_BYTES) {
        paging::map(start + PAGE_BYTES + offset, rest.physical(offset).0 as usize, Access::Data, leaving)?;
    }
    NonNull::new(start as *mut u8).ok_or(OutOfMemory)
}
