//! Where Lua's own code calls back, to keep tables read-only and patterns off the end of the stack. See sandbox.h.

use crate::ffi::{self, State};
use crate::stack::{Stack, Type};
use core::ffi::{c_int, c_void};

/// A table starts with a pointer, its type and the collector's marks, of which Lua 5.1 leaves the top bit unused.
const MARKS_OFFSET: usize = size_of::<usize>() + 1;
const READ_ONLY: u8 = 0x80;

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn pavo_lua_check_depth(state: State) {
    // SAFETY: Lua calls this with the running state, and the message has no conversions.
    unsafe {
        if state.context().is_too_deep() {
            ffi::luaL_error(state, c"pattern too complex".as_ptr());
        }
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
/// `state` must be running, and `table` must be a table's header.
#[inline(always)]
unsafe fn refuse_if_read_only(state: State, table: *mut u8) {
    // SAFETY: the caller promises the header, and the message has no conversions.
    unsafe {
        if *table.add(MARKS_OFFSET) & READ_ONLY != 0 {
            ffi::luaG_runerror(state, c"Attempt to modify a readonly table".as_ptr());
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn pavo_lua_set(state: State, table: *mut u8, key: *const c_void) -> *mut c_void {
    // SAFETY: Lua calls this in place of `luaH_set`.
    unsafe {
        refuse_if_read_only(state, table);
        ffi::luaH_set(state, table, key)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn pavo_lua_setnum(state: State, table: *mut u8, key: c_int) -> *mut c_void {
    // SAFETY: Lua calls this in place of `luaH_setnum`.
    unsafe {
        refuse_if_read_only(state, table);
        ffi::luaH_setnum(state, table, key)
    }
}
