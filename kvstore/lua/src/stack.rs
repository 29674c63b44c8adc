//! Lua's stack, for the libraries in this crate.
//!
//! Lua's C API trusts its caller, so each method here first checks what Lua would take for granted:
//!
//! - A slot that is named exists, and holds a table if it is used as one.
//! - There is room for what is pushed, and a function returns no more values than it has.
//! - A slot whose text has been lent out is pinned: nothing removes or moves it, so the collector keeps the text.
//!
//! A check that fails raises a Lua error. That, like any step, leaves by `longjmp` and runs no destructor.

use crate::context::Context;
use crate::ffi::{self, State};
use crate::limits::SOURCE_MAX_BYTES;
use crate::steps::{Core, STEP_BYTES};
use crate::text::Text;
use core::cell::Cell;
use core::ffi::{CStr, c_int};
use core::fmt;
use core::ptr::NonNull;

pub const REGISTRY: c_int = -10_000;
pub const GLOBALS: c_int = -10_002;
/// A closure of ours has its Rust function as the first.
const FIRST_UPVALUE: c_int = GLOBALS - 1;
pub const ALL_RESULTS: c_int = -1;
/// The slots that Lua gives a C function above its arguments.
const FREE_SLOTS: c_int = 20;
/// Long text is handled in pieces of this size, with steps between them.
pub const PIECE_BYTES: usize = 4096;

/// Returns how many of the values on top are its results.
pub type Callback = fn(Stack) -> c_int;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    None,
    Nil,
    Boolean,
    LightPointer,
    Number,
    String,
    Table,
    Function,
    Userdata,
    Thread,
}

impl Type {
    pub fn name(self) -> &'static str {
        ["no value", "nil", "boolean", "userdata", "number", "string", "table", "function", "userdata", "thread"]
            [self as usize]
    }
}

/// One call of a function of ours.
struct Frame<'a> {
    state: State,
    context: &'a Context,
    core: &'a Core,
    /// This slot and those below it are pinned.
    pinned: Cell<c_int>,
    /// Likewise, but only until a loan ends.
    lent: Cell<c_int>,
    /// The highest slot that is known to have memory.
    room: Cell<c_int>,
}

#[derive(Clone, Copy)]
pub struct Stack<'a>(&'a Frame<'a>);

/// Runs `body` as a C function, and returns its number of results.
///
/// # Safety
/// Lua must just have called the caller with `state`, from inside a protected call.
pub unsafe fn as_function(state: State, body: impl FnOnce(Stack) -> c_int) -> c_int {
    // SAFETY: the state is live.
    let (context, top) = unsafe { (state.context(), ffi::lua_gettop(state)) };
    let (pinned, lent, room) = (Cell::new(0), Cell::new(0), Cell::new(top + FREE_SLOTS));
    let frame = Frame { state, context, core: Core::local(), pinned, lent, room };
    let s = Stack(&frame);
    s.spend(1);
    let results = body(s);
    s.require((0..=s.top()).contains(&results));
    results
}

unsafe extern "C-unwind" fn call_back(state: State) -> c_int {
    // SAFETY: only Lua calls this, as a closure that `push_closure` made, and scripts cannot reach its upvalues.
    unsafe { as_function(state, core::mem::transmute::<*mut u8, Callback>(ffi::lua_touserdata(state, FIRST_UPVALUE))) }
}

/// Calls Lua with the frame's state.
macro_rules! lua {
    ($s:expr, $function:ident($($argument:expr),*)) => {
        // SAFETY: the state is live and protected, as `as_function` demands. The method has checked the rules above for
        // each argument, and any pointer is to memory that is only used during the call.
        unsafe { ffi::$function($s.0.state, $($argument),*) }
    };
}

/// The checks.
impl Stack<'_> {
    #[inline]
    fn require(self, holds: bool) {
        if !holds {
            lua!(self, luaG_runerror(c"a library misused Lua's stack, which is a bug in Pavo".as_ptr()))
        }
    }

    #[inline]
    fn last_pinned(self) -> c_int {
        self.0.pinned.get().max(self.0.lent.get())
    }

    /// A slot to read. One above the top reads as [`Type::None`].
    #[inline]
    fn slot(self, index: c_int) -> c_int {
        if index > 0 || index == REGISTRY || index == GLOBALS {
            return index;
        }
        let slot = self.top() + 1 + index;
        self.require(index != 0 && slot > 0);
        slot
    }

    #[inline]
    fn table(self, index: c_int) -> c_int {
        let slot = self.slot(index);
        self.require(self.kind(slot) == Type::Table);
        slot
    }

    /// A slot that exists, and is not pinned. So neither is any above it.
    #[inline]
    fn loose(self, index: c_int) -> c_int {
        let slot = self.slot(index);
        self.require(slot > self.last_pinned() && slot <= self.top());
        slot
    }

    /// Checks that so many values may be popped.
    #[inline]
    fn may_pop(self, count: c_int) {
        self.require(count >= 0 && count <= self.top() - self.last_pinned());
    }

    /// Makes room for so many more values, if Lua allows that many.
    #[inline]
    pub fn try_reserve(self, slots: c_int) -> bool {
        let wanted = self.top().saturating_add(slots);
        wanted <= self.0.room.get()
            || (lua!(self, lua_checkstack(slots)) != 0).then(|| self.0.room.set(wanted)).is_some()
    }

    #[inline]
    fn may_push(self, count: c_int) {
        if !self.try_reserve(count) {
            lua!(self, luaG_runerror(c"stack overflow".as_ptr()))
        }
    }

    /// Makes room on Lua's stack and checks the machine's. A recursive function calls it at each level.
    pub fn reserve(self, slots: c_int) {
        self.spend(4);
        if !self.try_reserve(slots + 4) || self.context().is_too_deep() {
            self.fail(format_args!("stack overflow"));
        }
    }
}

/// Reading.
impl<'a> Stack<'a> {
    pub fn context(self) -> &'a Context {
        self.0.context
    }

    /// Belongs in every loop whose length a script chooses. It may switch fibers, or leave the script.
    #[inline]
    pub fn spend(self, steps: usize) {
        self.0.core.spend(steps);
    }

    /// How many of the first `bytes` fit.
    pub fn span<'b>(self, bytes: impl IntoIterator<Item = &'b u8>, fits: impl Fn(u8) -> bool) -> usize {
        bytes.into_iter().take_while(|&&byte| fits(byte)).inspect(|_| self.spend(1)).count()
    }

    #[inline]
    pub fn top(self) -> c_int {
        lua!(self, lua_gettop())
    }

    #[inline]
    pub fn kind(self, index: c_int) -> Type {
        use Type::*;
        let slot = self.slot(index);
        let kind = lua!(self, lua_type(slot));
        [None, Nil, Boolean, LightPointer, Number, String, Table, Function, Userdata, Thread][(kind + 1) as usize]
    }

    pub fn is_absent(self, index: c_int) -> bool {
        matches!(self.kind(index), Type::None | Type::Nil)
    }

    pub fn truth(self, index: c_int) -> bool {
        let slot = self.slot(index);
        lua!(self, lua_toboolean(slot)) != 0
    }

    pub fn number(self, index: c_int) -> f64 {
        let slot = self.slot(index);
        lua!(self, lua_tonumber(slot))
    }

    pub fn check_number(self, index: c_int) -> f64 {
        let slot = self.slot(index);
        lua!(self, luaL_checknumber(slot))
    }

    pub fn integer_or(self, index: c_int, default: i64) -> i64 {
        if self.is_absent(index) { default } else { self.check_number(index) as i64 }
    }

    pub fn pointer(self, index: c_int) -> *mut u8 {
        let slot = self.slot(index);
        lua!(self, lua_topointer(slot))
    }

    /// # Safety
    /// The caller must pin the slot for as long as it uses the result.
    unsafe fn unpinned_text(self, slot: c_int) -> Option<&'a [u8]> {
        let mut len = 0;
        let start = NonNull::new(lua!(self, lua_tolstring(slot, &raw mut len)).cast_mut())?;
        // SAFETY: these are the string's own bytes, which never move or change.
        Some(unsafe { core::slice::from_raw_parts(start.as_ptr(), len) })
    }

    /// A string or a number as text. It pins the slot until the function returns. A number is converted in its slot.
    pub fn text(self, index: c_int) -> Option<&'a [u8]> {
        let slot = self.slot(index);
        // SAFETY: nothing lowers this pin, and the lifetime ends with the frame.
        let text = unsafe { self.unpinned_text(slot) }?;
        self.0.pinned.set(self.0.pinned.get().max(slot));
        Some(text)
    }

    /// As [`Self::text`] for strings only, so that it allocates nothing and takes no step.
    pub fn string(self, index: c_int) -> Option<&'a [u8]> {
        if self.kind(index) == Type::String { self.text(index) } else { None }
    }

    pub fn check_text(self, index: c_int) -> &'a [u8] {
        let slot = self.slot(index);
        self.text(slot).unwrap_or_else(|| lua!(self, luaL_typerror(slot, c"string".as_ptr())))
    }

    /// Lends a string, or no bytes for any other value, and pins its slot only meanwhile.
    pub fn with_string<T>(self, index: c_int, body: impl FnOnce(&[u8]) -> T) -> T {
        let slot = self.slot(index);
        if self.kind(slot) != Type::String {
            return body(b"");
        }
        let outer = self.0.lent.replace(self.0.lent.get().max(slot));
        // SAFETY: the slot is pinned until `body` returns, and the text cannot outlive that.
        let result = body(unsafe { self.unpinned_text(slot) }.unwrap_or_default());
        self.0.lent.set(outer);
        result
    }
}

/// Pushing and moving.
impl Stack<'_> {
    pub fn set_top(self, top: c_int) {
        self.require(top >= self.last_pinned());
        self.may_push(top - self.top());
        lua!(self, lua_settop(top));
    }

    pub fn pop(self, count: c_int) {
        self.may_pop(count);
        lua!(self, lua_settop(-count - 1));
    }

    /// Moves the top value to `index`.
    pub fn insert(self, index: c_int) {
        let slot = self.loose(index);
        lua!(self, lua_insert(slot));
    }

    pub fn remove(self, index: c_int) {
        let slot = self.loose(index);
        lua!(self, lua_remove(slot));
    }

    /// Pops the top value into `index`.
    pub fn replace(self, index: c_int) {
        let slot = self.loose(index);
        lua!(self, lua_replace(slot));
    }

    /// Joins the two values on top.
    pub fn concat(self) {
        self.may_pop(2);
        lua!(self, lua_concat(2));
    }

    pub fn push_copy(self, index: c_int) {
        let slot = self.slot(index);
        self.may_push(1);
        lua!(self, lua_pushvalue(slot));
    }

    pub fn push_nil(self) {
        self.may_push(1);
        lua!(self, lua_pushnil());
    }

    pub fn push_bool(self, truth: bool) {
        self.may_push(1);
        lua!(self, lua_pushboolean(truth.into()));
    }

    pub fn push_number(self, number: f64) {
        self.may_push(1);
        lua!(self, lua_pushnumber(number));
    }

    pub fn push_bytes(self, bytes: &[u8]) {
        self.may_push(1);
        lua!(self, lua_pushlstring(bytes.as_ptr(), bytes.len()));
    }

    /// Lua never follows it.
    pub fn push_pointer(self, pointer: *const ()) {
        self.may_push(1);
        lua!(self, lua_pushlightuserdata(pointer.cast_mut().cast()));
    }

    /// Adds to the context's buffer.
    pub fn write(self, bytes: &[u8]) {
        for piece in bytes.chunks(PIECE_BYTES) {
            self.spend(1 + piece.len() / STEP_BYTES);
            if !self.context().write(piece) {
                self.out_of_memory();
            }
        }
    }

    /// Pushes what was written since [`Context::start_writing`].
    pub fn push_written(self) {
        // SAFETY: pushing runs no script, so nothing writes meanwhile.
        self.push_bytes(unsafe { self.context().written() });
    }
}

/// Tables. Metatables are ignored.
impl Stack<'_> {
    pub fn new_table(self) {
        self.new_array(0);
    }

    pub fn new_array(self, room: u16) {
        self.may_push(1);
        lua!(self, lua_createtable(room.into(), 0));
    }

    /// Replaces the key on top with its value.
    pub fn raw_get(self, table: c_int) {
        let table = self.table(table);
        self.may_pop(1);
        lua!(self, lua_rawget(table));
    }

    /// Pops a value and then its key.
    pub fn raw_set(self, table: c_int) {
        let table = self.table(table);
        self.may_pop(2);
        lua!(self, lua_rawset(table));
    }

    pub fn raw_get_index(self, table: c_int, key: c_int) {
        let table = self.table(table);
        self.may_push(1);
        lua!(self, lua_rawgeti(table, key));
    }

    pub fn raw_set_index(self, table: c_int, key: c_int) {
        let table = self.table(table);
        self.may_pop(1);
        lua!(self, lua_rawseti(table, key));
    }

    /// Replaces the key on top with the table's next key and value, or pops it at the end.
    pub fn next(self, table: c_int) -> bool {
        let table = self.table(table);
        self.may_pop(1);
        self.may_push(1);
        lua!(self, lua_next(table)) != 0
    }

    /// Pushes nothing if the value has none.
    pub fn push_metatable(self, index: c_int) {
        let slot = self.slot(index);
        self.require(self.kind(slot) != Type::None);
        self.may_push(1);
        lua!(self, lua_getmetatable(slot));
    }

    pub fn set_metatable(self, table: c_int) {
        let (table, _) = (self.table(table), self.table(-1));
        self.may_pop(1);
        lua!(self, lua_setmetatable(table));
    }

    /// Pushes a table's field.
    pub fn field(self, table: c_int, name: &str) -> Type {
        let table = self.slot(table);
        self.push_bytes(name.as_bytes());
        self.raw_get(table);
        self.kind(-1)
    }

    /// Pops a value into a table's field.
    pub fn set_field(self, table: c_int, name: &str) {
        let table = self.slot(table);
        self.push_bytes(name.as_bytes());
        self.insert(-2);
        self.raw_set(table);
    }

    /// Replaces the top value with a table that has it as its one field.
    pub fn wrap(self, name: &str) {
        self.new_table();
        self.insert(-2);
        self.set_field(-2, name);
    }
}

/// Functions and errors.
impl Stack<'_> {
    /// Replaces the top value with a function, in which [`Self::push_upvalue`] gives that value.
    pub fn push_closure(self, body: Callback) {
        self.push_pointer(body as *const ());
        self.insert(-2);
        lua!(self, lua_pushcclosure(call_back, 2));
    }

    pub fn push_upvalue(self) {
        self.may_push(1);
        lua!(self, lua_pushvalue(FIRST_UPVALUE - 1));
    }

    pub fn push_function(self, body: Callback) {
        self.push_nil();
        self.push_closure(body);
    }

    /// Adds functions to the table on top.
    pub fn add_functions(self, functions: &[(&str, Callback)]) {
        for &(name, body) in functions {
            self.push_function(body);
            self.set_field(-2, name);
        }
    }

    /// Adds the libraries that are Lua's own to the globals.
    pub fn open_standard_libraries(self) {
        for library in [ffi::luaopen_base, ffi::luaopen_table, ffi::luaopen_string, ffi::luaopen_math] {
            self.may_push(1);
            lua!(self, lua_pushcclosure(library, 0));
            self.call(0, 0);
        }
    }

    fn may_call(self, arguments: c_int, results: c_int) {
        self.require(arguments >= 0 && results >= ALL_RESULTS);
        self.may_pop(arguments.saturating_add(1));
        self.may_push(results);
    }

    pub fn call(self, arguments: c_int, results: c_int) {
        self.may_call(arguments, results);
        lua!(self, lua_call(arguments, results));
    }

    /// `handler` is the slot of an error handler below the function, or zero.
    pub fn protected_call(self, arguments: c_int, results: c_int, handler: c_int) -> c_int {
        self.may_call(arguments, results);
        self.require((0..self.top() - arguments).contains(&handler));
        lua!(self, lua_pcall(arguments, results, handler))
    }

    pub fn collector(self, what: c_int, value: c_int) {
        lua!(self, lua_gc(what, value));
    }

    /// Pushes the compiled source and says so, or pushes the reason why not. Bytecode is not checked by Lua, so it is
    /// refused.
    pub fn load(self, source: &[u8], name: &CStr) -> bool {
        let len = source.len();
        let refusal = match source {
            [0x1b, ..] => Text::<100>::new(format_args!("bytecode cannot be loaded")),
            _ if len > SOURCE_MAX_BYTES => {
                Text::new(format_args!("the source has {len} bytes, and the limit is {SOURCE_MAX_BYTES}"))
            }
            _ => {
                self.may_push(1);
                return lua!(self, luaL_loadbuffer(source.as_ptr(), len, name.as_ptr())) == 0;
            }
        };
        self.push_bytes(refusal.bytes());
        false
    }

    /// The line that the function so many calls up is at, if that is Lua code, and whether its source has this name.
    pub fn place(self, level: u8, name: &CStr) -> Option<(bool, c_int)> {
        // SAFETY: all zeros is a valid frame, Lua fills it, and its source is a string that the running function holds.
        unsafe {
            let mut frame: ffi::Frame = core::mem::zeroed();
            let exists = ffi::lua_getstack(self.0.state, level.into(), &raw mut frame) != 0
                && ffi::lua_getinfo(self.0.state, c"Sl".as_ptr(), &raw mut frame) != 0;
            (exists && frame.line >= 0).then(|| (CStr::from_ptr(frame.source) == name, frame.line))
        }
    }

    /// Raises the top value as an error.
    pub fn raise(self) -> ! {
        self.may_pop(1);
        lua!(self, lua_error())
    }

    /// Raises the string on top, with `prefix` before it.
    pub fn raise_after(self, prefix: &[u8]) -> ! {
        self.push_bytes(prefix);
        self.insert(-2);
        self.concat();
        self.raise()
    }

    /// Raises a message that starts with the caller's place in the script.
    #[cold]
    pub fn fail(self, message: fmt::Arguments) -> ! {
        self.may_push(1);
        lua!(self, luaL_where(1));
        self.push_bytes(Text::<200>::new(message).bytes());
        self.concat();
        self.raise()
    }

    pub fn bad_argument(self, index: c_int, message: &CStr) -> ! {
        lua!(self, luaL_argerror(index, message.as_ptr()))
    }

    /// No error handler runs.
    pub fn out_of_memory(self) -> ! {
        lua!(self, luaD_throw(ffi::ERROR_MEMORY))
    }

    /// Ends the script and keeps the state. If the script catches this, it is left at its next pause.
    pub fn stop(self) -> ! {
        // Only once, or a script that kept coming here would never pause.
        if !self.context().is_stopped.replace(true) {
            self.0.core.rest();
        }
        self.out_of_memory()
    }
}
