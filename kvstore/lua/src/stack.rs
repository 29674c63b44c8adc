//! Lua's stack, for the libraries in this crate.
//!
//! These methods are as safe as Lua's C API: the caller must name slots that exist, use table operations on tables,
//! and [`Stack::reserve`] before it pushes more than 20 values. Any method that allocates may `longjmp`.

use crate::context::Context;
use crate::ffi::{self, Callback};
use core::ffi::{CStr, c_int};
use core::fmt::{self, Write};
use core::marker::PhantomData;
use core::ptr::NonNull;

pub const REGISTRY: c_int = -10_000;
pub const GLOBALS: c_int = -10_002;
pub const FIRST_UPVALUE: c_int = GLOBALS - 1;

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

/// Short text that needs no destructor. What does not fit is dropped.
pub struct Text<const BYTES: usize> {
    bytes: [u8; BYTES],
    len: usize,
}

impl<const BYTES: usize> Text<BYTES> {
    pub fn new(text: fmt::Arguments) -> Self {
        let mut short = Self { bytes: [0; BYTES], len: 0 };
        let _ = short.write_fmt(text);
        short
    }

    /// C's `%.{digits}g`, for up to 17 digits.
    pub fn of_number(number: f64, digits: c_int) -> Self {
        let mut bytes = [0; BYTES];
        // SAFETY: the arguments suit the format, and the length is the buffer's.
        let len = unsafe { ffi::snprintf(bytes.as_mut_ptr(), BYTES, c"%.*g".as_ptr(), digits, number) };
        Self { bytes, len: (len as usize).min(BYTES - 1) }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl<const BYTES: usize> Write for Text<BYTES> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let len = text.len().min(BYTES - self.len);
        self.bytes[self.len..][..len].copy_from_slice(&text.as_bytes()[..len]);
        self.len += len;
        Ok(())
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Stack<'a>(NonNull<ffi::State>, PhantomData<&'a ()>);

/// Defines methods that pass their arguments to Lua as they are.
macro_rules! forward {
    ($($(#[$doc:meta])* $name:ident = $function:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        $(#[$doc])*
        pub fn $name(self, $($argument: $type),*) $(-> $result)? {
            // SAFETY: the state is live, and the caller keeps this module's rules.
            unsafe { ffi::$function(self, $($argument),*) }
        }
    )*};
}

impl<'a> Stack<'a> {
    pub fn new(state: NonNull<ffi::State>) -> Self {
        Self(state, PhantomData)
    }

    forward! {
        top = lua_gettop() -> c_int;
        set_top = lua_settop(index: c_int);
        push_copy = lua_pushvalue(index: c_int);
        /// Moves the top value to `index`.
        insert = lua_insert(index: c_int);
        remove = lua_remove(index: c_int);
        /// Pops the top value into `index`.
        replace = lua_replace(index: c_int);
        concat = lua_concat(count: c_int);
        number = lua_tonumber(index: c_int) -> f64;
        pointer = lua_topointer(index: c_int) -> *mut u8;
        push_nil = lua_pushnil();
        push_number = lua_pushnumber(number: f64);
        push_closure = lua_pushcclosure(body: Callback, upvalues: c_int);
        raw_get = lua_rawget(table: c_int);
        raw_set = lua_rawset(table: c_int);
        raw_get_index = lua_rawgeti(table: c_int, key: c_int);
        raw_set_index = lua_rawseti(table: c_int, key: c_int);
        push_metatable = lua_getmetatable(index: c_int) -> c_int;
        set_metatable = lua_setmetatable(index: c_int) -> c_int;
        call = lua_call(arguments: c_int, results: c_int);
        protected_call = lua_pcall(arguments: c_int, results: c_int, handler: c_int) -> c_int;
        collector = lua_gc(what: c_int, value: c_int) -> c_int;
        check_number = luaL_checknumber(index: c_int) -> f64;
        /// Raises the top value as an error.
        raise = lua_error() -> !;
        /// As [`Self::raise`], but no error handler runs.
        throw = luaD_throw(status: c_int) -> !;
        push_place = luaL_where(level: c_int);
        try_reserve = lua_checkstack(slots: c_int) -> c_int;
        create_table = lua_createtable(items: c_int, fields: c_int);
        step = lua_next(table: c_int) -> c_int;
        raw_kind = lua_type(index: c_int) -> c_int;
        raw_truth = lua_toboolean(index: c_int) -> c_int;
        push_raw_truth = lua_pushboolean(truth: c_int);
    }

    pub fn context(self) -> &'a Context {
        let mut context = core::ptr::null_mut();
        // SAFETY: every state is made with a context as its allocator's argument, and the context outlives it.
        unsafe {
            ffi::lua_getallocf(self, &raw mut context);
            &*context.cast()
        }
    }

    pub fn kind(self, index: c_int) -> Type {
        use Type::*;
        [None, Nil, Boolean, LightPointer, Number, String, Table, Function, Userdata, Thread]
            [(self.raw_kind(index) + 1) as usize]
    }

    pub fn is_absent(self, index: c_int) -> bool {
        matches!(self.kind(index), Type::None | Type::Nil)
    }

    pub fn truth(self, index: c_int) -> bool {
        self.raw_truth(index) != 0
    }

    pub fn pop(self, count: c_int) {
        self.set_top(-count - 1);
    }

    /// Makes room on Lua's stack and checks the machine's. A recursive function calls it at each level.
    pub fn reserve(self, slots: c_int) {
        if self.try_reserve(slots + 4) == 0 || self.context().is_too_deep() {
            self.fail(format_args!("stack overflow"));
        }
    }

    /// A string or a number as text, valid while the value stays on the stack. A number is converted in its slot.
    pub fn text(self, index: c_int) -> Option<&'a [u8]> {
        let mut len = 0;
        // SAFETY: Lua gives the string's own bytes and length, or null.
        unsafe {
            NonNull::new(ffi::lua_tolstring(self, index, &raw mut len).cast_mut())
                .map(|start| core::slice::from_raw_parts(start.as_ptr(), len))
        }
    }

    /// As [`Self::text`] for strings only, so that it allocates nothing.
    pub fn string(self, index: c_int) -> Option<&'a [u8]> {
        if self.kind(index) == Type::String { self.text(index) } else { None }
    }

    pub fn check_text(self, index: c_int) -> &'a [u8] {
        let mut len = 0;
        // SAFETY: Lua gives the string's own bytes and length, or does not return.
        unsafe { core::slice::from_raw_parts(ffi::luaL_checklstring(self, index, &raw mut len), len) }
    }

    pub fn integer_or(self, index: c_int, default: i64) -> i64 {
        if self.is_absent(index) { default } else { self.check_number(index) as i64 }
    }

    pub fn push_bytes(self, bytes: &[u8]) {
        // SAFETY: Lua copies the bytes.
        unsafe { ffi::lua_pushlstring(self, bytes.as_ptr(), bytes.len()) }
    }

    pub fn push_bool(self, truth: bool) {
        self.push_raw_truth(truth.into());
    }

    pub fn push_null_pointer(self) {
        // SAFETY: Lua never follows a light pointer.
        unsafe { ffi::lua_pushlightuserdata(self, core::ptr::null_mut()) }
    }

    pub fn push_function(self, body: Callback) {
        self.push_closure(body, 0);
    }

    pub fn new_table(self) {
        self.create_table(0, 0);
    }

    /// Replaces the key on top with the table's next key and value, or pops it at the end.
    pub fn next(self, table: c_int) -> bool {
        self.step(table) != 0
    }

    fn fixed(self, index: c_int) -> c_int {
        if (REGISTRY + 1..0).contains(&index) { self.top() + 1 + index } else { index }
    }

    /// Pushes a table's field, ignoring its metatable.
    pub fn field(self, table: c_int, name: &str) -> Type {
        let table = self.fixed(table);
        self.push_bytes(name.as_bytes());
        self.raw_get(table);
        self.kind(-1)
    }

    /// Pops a value into a table's field.
    pub fn set_field(self, table: c_int, name: &str) {
        let table = self.fixed(table);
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

    /// Adds functions to the table on top.
    pub fn add_functions(self, functions: &[(&str, Callback)]) {
        for &(name, body) in functions {
            self.push_function(body);
            self.set_field(-2, name);
        }
    }

    /// Pushes the compiled source and says so, or pushes the reason why not. Bytecode is not checked by Lua, so it is
    /// refused.
    pub fn load(self, source: &[u8], name: &CStr) -> bool {
        if source.first() == Some(&0x1b) {
            self.push_bytes(b"bytecode cannot be loaded");
            return false;
        }
        // SAFETY: both are only read, during the call.
        unsafe { ffi::luaL_loadbuffer(self, source.as_ptr(), source.len(), name.as_ptr()) == 0 }
    }

    /// Raises the string on top, with `prefix` before it.
    pub fn raise_after(self, prefix: &[u8]) -> ! {
        self.push_bytes(prefix);
        self.insert(-2);
        self.concat(2);
        self.raise()
    }

    /// Raises a message that starts with the caller's place in the script.
    #[cold]
    pub fn fail(self, message: fmt::Arguments) -> ! {
        self.push_place(1);
        self.push_bytes(Text::<200>::new(message).bytes());
        self.concat(2);
        self.raise()
    }

    pub fn bad_argument(self, index: c_int, message: &CStr) -> ! {
        // SAFETY: the message is only read.
        unsafe { ffi::luaL_argerror(self, index, message.as_ptr()) }
    }

    /// Adds to the context's buffer.
    pub fn write(self, bytes: &[u8]) {
        if !self.context().write(bytes) {
            self.throw(ffi::ERROR_MEMORY);
        }
    }

    /// Pushes what was written since [`Context::start_writing`].
    pub fn push_written(self) {
        // SAFETY: pushing runs no script, so nothing writes meanwhile.
        self.push_bytes(unsafe { self.context().written() });
    }
}
