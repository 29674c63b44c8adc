//! The parts of Lua 5.1.5 and of the C library that are called.

use crate::stack::Stack;
use core::ffi::{c_char, c_int, c_void};
use core::ptr::NonNull;

pub enum State {}

pub type Callback = extern "C-unwind" fn(Stack) -> c_int;
type Allocator = unsafe extern "C-unwind" fn(*mut c_void, *mut u8, usize, usize) -> *mut u8;

pub const ERROR_MEMORY: c_int = 4;
pub const GC_RESTART: c_int = 1;
pub const GC_COLLECT: c_int = 2;
pub const GC_SET_PAUSE: c_int = 6;
pub const GC_SET_STEP_MULTIPLIER: c_int = 7;
pub const MASK_COUNT: c_int = 1 << 3;

/// `lua_Debug`.
#[repr(C)]
pub struct Frame {
    event: c_int,
    name: *const c_char,
    name_kind: *const c_char,
    what: *const c_char,
    pub source: *const c_char,
    pub line: c_int,
    upvalues: c_int,
    first_line: c_int,
    last_line: c_int,
    short_source: [c_char; 60],
    private: c_int,
}

unsafe extern "C-unwind" {
    pub fn lua_newstate(allocate: Allocator, context: *mut c_void) -> Option<NonNull<State>>;
    pub fn lua_close(s: Stack);
    pub fn lua_getallocf(s: Stack, context: *mut *mut c_void) -> *const c_void;
    pub fn lua_cpcall(s: Stack, body: Callback, argument: *mut c_void) -> c_int;
    pub fn lua_pcall(s: Stack, arguments: c_int, results: c_int, handler: c_int) -> c_int;
    pub fn lua_call(s: Stack, arguments: c_int, results: c_int);
    pub fn lua_error(s: Stack) -> !;
    pub fn lua_gc(s: Stack, what: c_int, value: c_int) -> c_int;
    pub fn lua_sethook(s: Stack, hook: extern "C-unwind" fn(Stack, *mut Frame), mask: c_int, count: c_int) -> c_int;
    pub fn lua_getstack(s: Stack, level: c_int, frame: *mut Frame) -> c_int;
    pub fn lua_getinfo(s: Stack, what: *const c_char, frame: *mut Frame) -> c_int;

    pub fn lua_gettop(s: Stack) -> c_int;
    pub fn lua_settop(s: Stack, index: c_int);
    pub fn lua_checkstack(s: Stack, extra: c_int) -> c_int;
    pub fn lua_pushvalue(s: Stack, index: c_int);
    pub fn lua_insert(s: Stack, index: c_int);
    pub fn lua_remove(s: Stack, index: c_int);
    pub fn lua_replace(s: Stack, index: c_int);
    pub fn lua_concat(s: Stack, count: c_int);
    pub fn lua_type(s: Stack, index: c_int) -> c_int;
    pub fn lua_tonumber(s: Stack, index: c_int) -> f64;
    pub fn lua_toboolean(s: Stack, index: c_int) -> c_int;
    pub fn lua_tolstring(s: Stack, index: c_int, len: *mut usize) -> *const u8;
    pub fn lua_topointer(s: Stack, index: c_int) -> *mut u8;
    pub fn lua_pushnil(s: Stack);
    pub fn lua_pushnumber(s: Stack, number: f64);
    pub fn lua_pushboolean(s: Stack, truth: c_int);
    pub fn lua_pushlstring(s: Stack, bytes: *const u8, len: usize);
    pub fn lua_pushlightuserdata(s: Stack, pointer: *mut c_void);
    pub fn lua_pushcclosure(s: Stack, body: Callback, upvalues: c_int);
    pub fn lua_createtable(s: Stack, items: c_int, fields: c_int);
    pub fn lua_rawget(s: Stack, index: c_int);
    pub fn lua_rawset(s: Stack, index: c_int);
    pub fn lua_rawgeti(s: Stack, index: c_int, key: c_int);
    pub fn lua_rawseti(s: Stack, index: c_int, key: c_int);
    pub fn lua_next(s: Stack, index: c_int) -> c_int;
    pub fn lua_getmetatable(s: Stack, index: c_int) -> c_int;
    pub fn lua_setmetatable(s: Stack, index: c_int) -> c_int;

    pub fn luaL_loadbuffer(s: Stack, source: *const u8, len: usize, name: *const c_char) -> c_int;
    pub fn luaL_where(s: Stack, level: c_int);
    pub fn luaL_argerror(s: Stack, index: c_int, message: *const c_char) -> !;
    pub fn luaL_checknumber(s: Stack, index: c_int) -> f64;
    pub fn luaL_checklstring(s: Stack, index: c_int, len: *mut usize) -> *const u8;

    pub safe fn luaopen_base(s: Stack) -> c_int;
    pub safe fn luaopen_table(s: Stack) -> c_int;
    pub safe fn luaopen_string(s: Stack) -> c_int;
    pub safe fn luaopen_math(s: Stack) -> c_int;

    // Lua's internals.
    pub fn luaD_throw(s: Stack, status: c_int) -> !;
    pub fn luaG_runerror(s: Stack, format: *const c_char, ...) -> !;
    pub fn luaH_set(s: Stack, table: *mut u8, key: *const c_void) -> *mut c_void;
    pub fn luaH_setnum(s: Stack, table: *mut u8, key: c_int) -> *mut c_void;

    pub fn snprintf(buffer: *mut u8, len: usize, format: *const c_char, ...) -> c_int;
}
