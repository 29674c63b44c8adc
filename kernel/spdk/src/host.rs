//! What the C glue gets from the kernel, as `glue.h` declares it.

use crate::relay::View;
use alloc::alloc::{Layout, alloc_zeroed, dealloc};
use alloc::collections::BTreeMap;
use core::ffi::{CStr, c_char};
use core::ptr::null_mut;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::sync::SpinLock;
use pavo_api::{log, runtime};
use pavo_drivers::dma::Dma;
use pavo_drivers::mmio::Registers;
use pavo_drivers::platform::{PAGE_BYTES, platform};

const CACHE_LINE_BYTES: usize = 64;

/// Set while a controller starts, which is when SPDK makes its queues. Only those must be contiguous, and later there
/// may be no contiguous memory. It translates any other buffer page by page.
pub static STARTING: AtomicBool = AtomicBool::new(false);

/// Each block's layout, and its run of frames unless it is on the heap.
static BLOCKS: SpinLock<BTreeMap<usize, (Layout, Option<Dma>)>> = SpinLock::new(BTreeMap::new());

fn allocate(size: usize, alignment: usize, for_device: bool) -> Option<*mut u8> {
    // SPDK aligns a queue to its size only to keep it within one huge page, and so contiguous.
    let alignment = if for_device { PAGE_BYTES } else { CACHE_LINE_BYTES.max(alignment) };
    let layout = Layout::from_size_align(size.max(1), alignment).ok().filter(|_| alignment <= PAGE_BYTES)?;
    let run = (for_device && STARTING.load(Relaxed)).then(|| Dma::new(size)).transpose().ok()?;
    // SAFETY: the layout is not empty.
    let block = run.as_ref().map_or_else(|| unsafe { alloc_zeroed(layout) }, |run| run.at(0).as_ptr());
    (!block.is_null()).then(|| BLOCKS.lock().insert(block as usize, (layout, run))).map(|_| block)
}

#[unsafe(no_mangle)]
extern "C" fn pavo_spdk_allocate(size: usize, alignment: usize, for_device: bool) -> *mut u8 {
    allocate(size, alignment, for_device).unwrap_or(null_mut())
}

#[unsafe(no_mangle)]
extern "C" fn pavo_spdk_size(block: *mut u8) -> usize {
    BLOCKS.lock()[&(block as usize)].0.size()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pavo_spdk_free(block: *mut u8) {
    if let Some((layout, None)) = BLOCKS.lock().remove(&(block as usize)) {
        // SAFETY: the block came from the heap with this layout, and SPDK has finished with it.
        unsafe { dealloc(block, layout) };
    }
}

#[unsafe(no_mangle)]
extern "C" fn pavo_spdk_physical(byte: *const u8) -> u64 {
    platform().physical_address(byte).map_or(u64::MAX, |address| address.0)
}

#[unsafe(no_mangle)]
extern "C" fn pavo_spdk_map_bar(view: &View, bar: u32, physical: &mut u64, size: &mut u64) -> *mut u8 {
    let Ok((start, bytes)) = view.function.bar_range(bar as u8) else { return null_mut() };
    (*physical, *size) = (start.0, bytes as u64);
    if bar == 0 {
        return view.start.as_ptr();
    }
    // SAFETY: the range is the function's, which SPDK drives.
    unsafe { Registers::map(start, bytes) }.map_or(null_mut(), |registers| registers.start().as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn pavo_spdk_read_config(view: &View, offset: u32) -> u32 {
    view.function.read_config(offset as u16)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pavo_spdk_write_config(view: &View, offset: u32, value: u32) {
    // SAFETY: SPDK drives the function.
    unsafe { view.function.write_config(offset as u16, value) }
}

#[unsafe(no_mangle)]
extern "C" fn pavo_spdk_nanos() -> u64 {
    runtime().now().0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pavo_spdk_random(bytes: *mut u8, count: usize) {
    // SAFETY: the caller has room for that many.
    runtime().fill_random(unsafe { core::slice::from_raw_parts_mut(bytes, count) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pavo_spdk_log(line: *const c_char) {
    // SAFETY: the glue passes a C string.
    log!("spdk: {}", unsafe { CStr::from_ptr(line) }.to_string_lossy().trim_end());
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pavo_spdk_never_called(name: *const c_char) -> ! {
    // SAFETY: each stub passes its name as a C string.
    panic!("SPDK called {}, which Pavo does not provide", unsafe { CStr::from_ptr(name) }.to_string_lossy())
}
