//! The parts of Lua 5.1.5 and of the C library that are called.

use crate::context::Context;
use core::ffi::{c_char, c_int, c_void};
use core::ptr::NonNull;

/// `lua_State *`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct State(NonNull<c_void>);

impl State {
    /// # Safety
    /// The state must be live for as long as the result is used.
    #[inline]
    pub unsafe fn context<'a>(self) -> &'a Context {
        let mut context = core::ptr::null_mut();
        // SAFETY: every state is made with a context as its allocator's argument, and the context outlives it.
        unsafe {
            lua_getallocf(self, &raw mut context);
            &*context.cast()
        }
    }
}

type Callback = unsafe extern "C-unwind" fn(State) -> c_int;
type Allocator = unsafe extern "C-unwind" fn(*mut c_void, *mut u8, usize, usize) -> *mut u8;

pub const ERROR_MEMORY: c_int = 4;
pub const TYPE_STRING: c_int = 4;
pub const GC_RESTART: c_int = 1;
pub const GC_COLLECT: c_int = 2;
pub const GC_SET_PAUSE: c_int = 6;
pub const GC_SET_STEP_MULTIPLIER: c_int = 7;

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
    pub fn lua_newstate(allocate: Allocator, context: *mut c_void) -> Option<State>;
    pub fn lua_getallocf(state: State, context: *mut *mut c_void) -> *const c_void;
    pub fn lua_cpcall(state: State, body: Callback, argument: *mut c_void) -> c_int;
    pub fn lua_pcall(state: State, arguments: c_int, results: c_int, handler: c_int) -> c_int;
    pub fn lua_call(state: State, arguments: c_int, results: c_int);
    pub fn lua_error(state: State) -> !;
    pub fn lua_gc(state: State, what: c_int, value: c_int) -> c_int;
    pub fn lua_getstack(state: State, level: c_int, frame: *mut Frame) -> c_int;
    pub fn lua_getinfo(state: State, what: *const c_char, frame: *mut Frame) -> c_int;

    pub fn lua_gettop(state: State) -> c_int;
    pub fn lua_settop(state: State, index: c_int);
    pub fn lua_checkstack(state: State, extra: c_int) -> c_int;
    pub fn lua_pushvalue(state: State, index: c_int);
    pub fn lua_insert(state: State, index: c_int);
    pub fn lua_remove(state: State, index: c_int);
    pub fn lua_replace(state: State, index: c_int);
    pub fn lua_concat(state: State, count: c_int);
    pub fn lua_type(state: State, index: c_int) -> c_int;
    pub fn lua_tonumber(state: State, index: c_int) -> f64;
    pub fn lua_toboolean(state: State, index: c_int) -> c_int;
    pub fn lua_tolstring(state: State, index: c_int, len: *mut usize) -> *const u8;
    pub fn lua_topointer(state: State, index: c_int) -> *mut u8;
    pub fn lua_touserdata(state: State, index: c_int) -> *mut u8;
    pub fn lua_pushnil(state: State);
    pub fn lua_pushnumber(state: State, number: f64);
    pub fn lua_pushboolean(state: State, truth: c_int);
    pub fn lua_pushlstring(state: State, bytes: *const u8, len: usize);
    pub fn lua_pushlightuserdata(state: State, pointer: *mut c_void);
    pub fn lua_pushcclosure(state: State, body: Callback, upvalues: c_int);
    pub fn lua_createtable(state: State, items: c_int, fields: c_int);
    pub fn lua_rawget(state: State, index: c_int);
    pub fn lua_rawset(state: State, index: c_int);
    pub fn lua_rawgeti(state: State, index: c_int, key: c_int);
    pub fn lua_rawseti(state: State, index: c_int, key: c_int);
    pub fn lua_next(state: State, index: c_int) -> c_int;
    pub fn lua_getmetatable(state: State, index: c_int) -> c_int;
    pub fn lua_setmetatable(state: State, index: c_int) -> c_int;

    pub fn luaL_loadbuffer(state: State, source: *const u8, len: usize, name: *const c_char) -> c_int;
    pub fn luaL_where(state: State, level: c_int);
    pub fn luaL_argerror(state: State, index: c_int, message: *const c_char) -> !;
    pub fn luaL_checknumber(state: State, index: c_int) -> f64;
    pub fn luaL_typerror(state: State, index: c_int, wanted: *const c_char) -> !;
    pub fn luaL_error(state: State, format: *const c_char, ...) -> !;

    pub fn luaopen_base(state: State) -> c_int;
    pub fn luaopen_table(state: State) -> c_int;
    pub fn luaopen_string(state: State) -> c_int;
    pub fn luaopen_math(state: State) -> c_int;

    // Lua's internals.
    pub fn luaD_throw(state: State, status: c_int) -> !;
    pub fn luaG_runerror(state: State, format: *const c_char, ...) -> !;
    pub fn luaH_set(state: State, table: *mut u8, key: *const c_void) -> *mut c_void;
    pub fn luaH_setnum(state: State, table: *mut u8, key: c_int) -> *mut c_void;

    pub fn snprintf(buffer: *mut u8, len: usize, format: *const c_char, ...) -> c_int;
}
