//! What C libraries need beyond musl's pure functions: the heap, and replacements for all that makes a system call.

use crate::cpu::symbol;
use alloc::alloc::{Layout, alloc, dealloc};
use core::ffi::{CStr, c_char, c_int, c_uint};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, Ordering};

/// Each block starts with its size, and keeps the alignment that C expects.
const HEADER_BYTES: usize = 16;

pub fn start() {
    unsafe extern "C" {
        fn uselocale(locale: isize) -> isize;
    }
    const LC_GLOBAL_LOCALE: isize = -1;
    // SAFETY: this fills in the locale in the block at FS, where musl's functions look for it.
    unsafe { uselocale(LC_GLOBAL_LOCALE) };
}

/// Resolves the C functions that choose their code by CPU, then runs the constructors, once.
///
/// Only SPDK has any. They wait until it is wanted, so that a CPU too old for it can still use the other driver.
pub fn run_constructors() {
    static DONE: AtomicBool = AtomicBool::new(false);
    if DONE.swap(true, Ordering::Relaxed) {
        return;
    }
    let table = |start: usize, end: usize| {
        // SAFETY: the linker made a table of words between the two symbols.
        unsafe { core::slice::from_raw_parts(start as *const usize, (end - start) / 8) }
    };
    // SAFETY: the linker lists places to fill with what a function returns, and functions to call once.
    unsafe {
        for &[place, _, resolver] in table(symbol!(pavo_ifuncs_start), symbol!(pavo_ifuncs_end)).as_chunks().0 {
            (place as *mut usize).write(core::mem::transmute::<usize, extern "C" fn() -> usize>(resolver)());
        }
        for &constructor in table(symbol!(pavo_constructors_start), symbol!(pavo_constructors_end)) {
            core::mem::transmute::<usize, extern "C" fn()>(constructor)();
        }
    }
}

fn layout(size: usize) -> Option<Layout> {
    Layout::from_size_align(size.checked_add(HEADER_BYTES)?, HEADER_BYTES).ok()
}

/// # Safety
/// `start` must be null or a block of `layout(size)`.
unsafe fn finish(start: *mut u8, size: usize) -> *mut u8 {
    if start.is_null() {
        return start;
    }
    // SAFETY: the block has room for its header.
    unsafe {
        start.cast::<usize>().write(size);
        start.add(HEADER_BYTES)
    }
}

/// # Safety
/// `block` must come from `malloc`.
unsafe fn header(block: *mut u8) -> (*mut u8, Layout) {
    // SAFETY: `finish` wrote a size there, for which `layout` held.
    unsafe {
        let start = block.sub(HEADER_BYTES);
        (start, layout(start.cast::<usize>().read()).unwrap_unchecked())
    }
}

#[unsafe(no_mangle)]
extern "C" fn malloc(size: usize) -> *mut u8 {
    // SAFETY: the layout is never empty.
    layout(size).map_or(null_mut(), |layout| unsafe { finish(alloc(layout), size) })
}

#[unsafe(no_mangle)]
extern "C" fn calloc(count: usize, size: usize) -> *mut u8 {
    let Some(size) = count.checked_mul(size) else { return null_mut() };
    // The compiler would otherwise see a `calloc` in these lines, and call this function.
    let block = core::hint::black_box(malloc(size));
    if !block.is_null() {
        // SAFETY: the block has that size.
        unsafe { block.write_bytes(0, size) };
    }
    block
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(block: *mut u8, size: usize) -> *mut u8 {
    if block.is_null() {
        return malloc(size);
    }
    let Some(new) = layout(size) else { return null_mut() };
    // SAFETY: C passes a block from `malloc`.
    unsafe {
        let (start, old) = header(block);
        finish(alloc::alloc::realloc(start, old, new.size()), size)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: *mut u8) {
    if !block.is_null() {
        // SAFETY: C passes a block from `malloc`.
        unsafe {
            let (start, layout) = header(block);
            dealloc(start, layout);
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __assert_fail(test: *const c_char, file: *const c_char, line: c_uint) -> ! {
    // SAFETY: `assert` passes two string literals.
    let (test, file) = unsafe { (CStr::from_ptr(test), CStr::from_ptr(file)) };
    panic!("assertion {test:?} failed in {file:?}, line {line}")
}

/// Only ring makes a system call, for random bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(number: isize, bytes: *mut u8, len: usize) -> usize {
    const GETRANDOM: isize = 318;
    assert_eq!(number, GETRANDOM, "a library made a system call");
    // SAFETY: that call is given room for so many bytes.
    crate::entropy::fill(unsafe {
        bytes.write_bytes(0, len);
        core::slice::from_raw_parts_mut(bytes, len)
    });
    len
}

/// Defines functions that no correct run calls. Each panics with its name.
macro_rules! never_called {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> ! {
            panic!(concat!("C code called ", stringify!($name)))
        }
    )*};
}

never_called!(abort exit _Exit __stack_chk_fail __chk_fail rust_eh_personality _Unwind_Resume);

/// musl locks only real files, and there are none.
#[unsafe(no_mangle)]
extern "C" fn __lockfile() -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn __unlockfile() {}
