//! Where Lua's own code calls back: to be stopped, and to keep tables read-only. See sandbox.h.

use crate::ffi::{self, Frame};
use crate::stack::{Stack, Type};
use core::ffi::{c_int, c_void};

const INSTRUCTIONS_PER_POLL: c_int = 20_000;
const MATCH_STEPS_PER_CHECK: u32 = 64;
const MATCH_STEPS_PER_POLL: u32 = 1 << 15;
/// A table starts with a pointer, its type and the collector's marks, of which Lua 5.1 leaves the top bit unused.
const MARKS_OFFSET: usize = size_of::<usize>() + 1;
const READ_ONLY: u8 = 0x80;

extern "C-unwind" fn on_count(s: Stack, _: *mut Frame) {
    poll(s);
}

fn set_hook(s: Stack, instructions: c_int) {
    // SAFETY: the state is live.
    unsafe { ffi::lua_sethook(s, on_count, ffi::MASK_COUNT, instructions) };
}

/// Readies a state for a script, whatever the last one did to it.
pub fn arm(s: Stack) {
    set_hook(s, INSTRUCTIONS_PER_POLL);
    s.collector(ffi::GC_SET_PAUSE, 200);
    s.collector(ffi::GC_SET_STEP_MULTIPLIER, 200);
}

pub fn poll(s: Stack) {
    let context = s.context();
    // SAFETY: the host is used for this one call.
    if context.is_stopped.get() || unsafe { context.host() }.is_some_and(|host| !host.keep_running()) {
        stop(s);
    }
}

/// Ends the script. If it catches this, its next instruction is stopped too. No error handler runs, because hooks
/// would be off in it.
pub fn stop(s: Stack) -> ! {
    s.context().is_stopped.set(true);
    set_hook(s, 1);
    // This status needs no value on the stack.
    s.throw(ffi::ERROR_MEMORY)
}

#[unsafe(no_mangle)]
extern "C-unwind" fn pavo_lua_match_step(s: Stack) {
    let context = s.context();
    let steps = context.match_steps.get().wrapping_add(1);
    context.match_steps.set(steps);
    if steps.is_multiple_of(MATCH_STEPS_PER_CHECK) && context.is_too_deep() {
        s.fail(format_args!("pattern too complex"));
    }
    if steps.is_multiple_of(MATCH_STEPS_PER_POLL) {
        poll(s);
    }
}

pub fn is_read_only(s: Stack, index: c_int) -> bool {
    // SAFETY: a table's pointer is to its header.
    s.kind(index) == Type::Table && unsafe { *s.pointer(index).add(MARKS_OFFSET) } & READ_ONLY != 0
}

pub fn set_read_only(s: Stack, index: c_int, is_on: bool) {
    assert_eq!(s.kind(index), Type::Table);
    // SAFETY: a table's pointer is to its header.
    let marks = unsafe { &mut *s.pointer(index).add(MARKS_OFFSET) };
    *marks = if is_on { *marks | READ_ONLY } else { *marks & !READ_ONLY };
}

/// # Safety
/// `table` must be a table's header.
#[inline(always)]
unsafe fn refuse_if_read_only(s: Stack, table: *mut u8) {
    // SAFETY: the caller promises the header, and the message has no conversions.
    unsafe {
        if *table.add(MARKS_OFFSET) & READ_ONLY != 0 {
            ffi::luaG_runerror(s, c"Attempt to modify a readonly table".as_ptr());
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn pavo_lua_set(s: Stack, table: *mut u8, key: *const c_void) -> *mut c_void {
    // SAFETY: Lua calls this in place of `luaH_set`.
    unsafe {
        refuse_if_read_only(s, table);
        ffi::luaH_set(s, table, key)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn pavo_lua_setnum(s: Stack, table: *mut u8, key: c_int) -> *mut c_void {
    // SAFETY: Lua calls this in place of `luaH_setnum`.
    unsafe {
        refuse_if_read_only(s, table);
        ffi::luaH_setnum(s, table, key)
    }
}
