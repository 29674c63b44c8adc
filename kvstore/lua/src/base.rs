//! The globals that scripts see.

use crate::hooks::{is_read_only, set_read_only};
use crate::stack::{FIRST_UPVALUE, GLOBALS, Stack, Type};
use crate::{bit, ffi, json, msgpack, packing, redis};
use core::ffi::{CStr, c_int};

/// They reach files, run finalizers, or change what later scripts see.
const REMOVED: [&str; 6] = ["dofile", "loadfile", "print", "newproxy", "getfenv", "setfenv"];
const ALL_RESULTS: c_int = -1;
const RANDOM_MAX: u64 = i32::MAX as u64;

/// Adds a library's functions to the table on top.
type Fill = fn(Stack);

pub fn open(s: Stack) {
    let standard: [ffi::Callback; 4] = [ffi::luaopen_base, ffi::luaopen_table, ffi::luaopen_string, ffi::luaopen_math];
    for library in standard {
        s.push_function(library);
        s.call(0, 0);
    }
    for name in REMOVED {
        s.push_nil();
        s.set_field(GLOBALS, name);
    }
    let added: [(&str, Fill); 5] = [
        ("redis", redis::open),
        ("cjson", json::open),
        ("cmsgpack", msgpack::open),
        ("struct", packing::open),
        ("bit", bit::open),
    ];
    for (name, fill) in added {
        s.new_table();
        fill(s);
        s.set_field(GLOBALS, name);
    }
    s.field(GLOBALS, "math");
    s.add_functions(&[("random", random), ("randomseed", randomseed)]);
    s.push_copy(GLOBALS);
    s.add_functions(&[("loadstring", loadstring), ("load", load), ("pcall", pcall)]);
    for (name, guard) in [("setmetatable", setmetatable as ffi::Callback), ("collectgarbage", collectgarbage)] {
        s.field(GLOBALS, name);
        s.push_closure(guard, 1);
        s.set_field(GLOBALS, name);
    }

    s.new_table();
    s.add_functions(&[("__index", missing_global)]);
    set_read_only(s, -1, true);
    s.set_metatable(GLOBALS);
    s.push_bytes(b"");
    s.push_metatable(-1);
    set_read_only(s, -1, true);
    s.push_nil();
    while s.next(GLOBALS) {
        if s.kind(-1) == Type::Table {
            set_read_only(s, -1, true);
        }
        s.pop(1);
    }
}

/// Pops a value into a global. If that runs out of memory the globals stay writable, but no script runs before this is
/// called again.
pub fn set_global(s: Stack, name: &CStr) {
    s.push_bytes(name.to_bytes());
    s.insert(-2);
    set_read_only(s, GLOBALS, false);
    s.raw_set(GLOBALS);
    set_read_only(s, GLOBALS, true);
}

extern "C-unwind" fn missing_global(s: Stack) -> c_int {
    let name = s.text(2).unwrap_or(b"?");
    s.fail(format_args!("Script attempted to access nonexistent global variable '{}'", name.escape_ascii()))
}

/// Calls the function that a guard stands in for.
fn call_original(s: Stack) -> c_int {
    s.push_copy(FIRST_UPVALUE);
    s.insert(1);
    s.call(s.top() - 1, ALL_RESULTS);
    s.top()
}

extern "C-unwind" fn setmetatable(s: Stack) -> c_int {
    if is_read_only(s, 1) {
        s.fail(format_args!("Attempt to modify a readonly table"));
    }
    call_original(s)
}

/// The collector cannot be stopped, since the next script would inherit that.
extern "C-unwind" fn collectgarbage(s: Stack) -> c_int {
    let results = call_original(s);
    s.collector(ffi::GC_RESTART, 0);
    crate::hooks::poll(s);
    results
}

/// Gives an error reply as its text, as scripts written before Redis 7 expect.
extern "C-unwind" fn pcall(s: Stack) -> c_int {
    if s.top() == 0 {
        s.bad_argument(1, c"value expected");
    }
    let has_succeeded = s.protected_call(s.top() - 1, ALL_RESULTS, 0) == 0;
    s.reserve(2);
    if !has_succeeded && s.kind(1) == Type::Table {
        let is_reply = s.field(1, "err") == Type::String;
        s.remove(if is_reply { 1 } else { 2 });
    }
    s.push_bool(has_succeeded);
    s.insert(1);
    s.top()
}

fn compile(s: Stack, source: &[u8], default_name: c_int) -> c_int {
    let name = s.check_text(if s.is_absent(2) { default_name } else { 2 });
    // SAFETY: Lua ends every string with a zero byte, and this one stays on the stack.
    if s.load(source, unsafe { CStr::from_ptr(name.as_ptr().cast()) }) {
        return 1;
    }
    s.push_nil();
    s.insert(-2);
    2
}

extern "C-unwind" fn loadstring(s: Stack) -> c_int {
    compile(s, s.check_text(1), 1)
}

/// Gathers all the pieces first, since Lua's parser is not safe against a reader that runs the collector.
extern "C-unwind" fn load(s: Stack) -> c_int {
    if s.kind(1) != Type::Function {
        s.bad_argument(1, c"function expected");
    }
    s.set_top(2);
    s.push_bytes(b"=(load)");
    s.push_bytes(b"");
    loop {
        crate::hooks::poll(s);
        s.push_copy(1);
        s.call(0, 1);
        if s.is_absent(-1) || s.check_text(-1).is_empty() {
            return compile(s, s.check_text(4), 3);
        }
        s.concat(2);
    }
}

/// The generator of `lrand48`, so that a seed gives what it gives in Redis.
extern "C-unwind" fn random(s: Stack) -> c_int {
    let state = &s.context().random;
    state.set(state.get().wrapping_mul(0x5_deec_e66d).wrapping_add(11) & ((1 << 48) - 1));
    let fraction = ((state.get() >> 17) % RANDOM_MAX) as f64 / RANDOM_MAX as f64;
    let (low, high) = match s.top() {
        0 => {
            s.push_number(fraction);
            return 1;
        }
        1 => (1, s.check_number(1) as i32),
        2 => (s.check_number(1) as i32, s.check_number(2) as i32),
        _ => s.fail(format_args!("wrong number of arguments")),
    };
    if low > high {
        s.bad_argument(s.top(), c"interval is empty");
    }
    s.push_number(((fraction * (f64::from(high) - f64::from(low) + 1.0)) as i64 + i64::from(low)) as f64);
    1
}

extern "C-unwind" fn randomseed(s: Stack) -> c_int {
    s.context().random.set(u64::from(s.check_number(1) as i64 as u32) << 16 | 0x330e);
    0
}
