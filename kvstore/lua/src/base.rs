//! The globals that scripts see.

use crate::hooks::{is_read_only, set_read_only};
use crate::limits::SOURCE_MAX_BYTES;
use crate::stack::{ALL_RESULTS, Callback, GLOBALS, Stack, Type};
use crate::{bit, ffi, json, library, msgpack, packing, redis};
use core::ffi::{CStr, c_int};

/// They reach files, run finalizers, or change what later scripts see.
const REMOVED: [&str; 6] = ["dofile", "loadfile", "print", "newproxy", "getfenv", "setfenv"];
/// Of the name that a script gives to what it loads. Errors show less than this.
const CHUNK_NAME_MAX_BYTES: usize = 255;
const RANDOM_MAX: u64 = i32::MAX as u64;

/// Adds a library's functions to the table on top.
type Fill = fn(Stack);

pub fn open(s: Stack) {
    s.open_standard_libraries();
    for name in REMOVED {
        s.push_nil();
        s.set_field(GLOBALS, name);
    }
    let added: [(&str, Fill); 6] = [
        ("redis", redis::open),
        ("cjson", json::open),
        ("cmsgpack", msgpack::open),
        ("struct", packing::open),
        ("bit", bit::open),
        ("os", |s| s.add_functions(&[("clock", clock)])),
    ];
    for (name, fill) in added {
        s.new_table();
        fill(s);
        s.set_field(GLOBALS, name);
    }
    // Valkey's name for the same table.
    s.field(GLOBALS, "redis");
    s.set_field(GLOBALS, "server");
    library::open(s);
    s.field(GLOBALS, "math");
    s.add_functions(&[("random", random), ("randomseed", randomseed)]);
    s.push_copy(GLOBALS);
    s.add_functions(&[("loadstring", loadstring), ("load", load), ("pcall", pcall)]);
    for (name, guard) in [("setmetatable", setmetatable as Callback), ("collectgarbage", collectgarbage)] {
        s.field(GLOBALS, name);
        s.push_closure(guard);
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

fn missing_global(s: Stack) -> c_int {
    no_such_global(s, s.text(2).unwrap_or(b"?"))
}

pub fn no_such_global(s: Stack, name: &[u8]) -> ! {
    s.fail(format_args!("Script attempted to access nonexistent global variable '{}'", name.escape_ascii()))
}

/// Calls the function that a guard stands in for.
fn call_original(s: Stack) -> c_int {
    s.push_upvalue();
    s.insert(1);
    s.call(s.top() - 1, ALL_RESULTS);
    s.top()
}

fn setmetatable(s: Stack) -> c_int {
    if is_read_only(s, 1) {
        s.fail(format_args!("Attempt to modify a readonly table"));
    }
    call_original(s)
}

/// The collector cannot be stopped, since the next script would inherit that.
fn collectgarbage(s: Stack) -> c_int {
    let results = call_original(s);
    s.collector(ffi::GC_RESTART, 0);
    results
}

/// Gives an error reply as its text, as scripts written before Redis 7 expect.
fn pcall(s: Stack) -> c_int {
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
    let given = s.check_text(if s.is_absent(2) { default_name } else { 2 });
    let mut name = [0; CHUNK_NAME_MAX_BYTES + 1];
    name.iter_mut().zip(given).take(CHUNK_NAME_MAX_BYTES).for_each(|(byte, given)| *byte = *given);
    if s.load(source, CStr::from_bytes_until_nul(&name).unwrap_or_default()) {
        return 1;
    }
    s.push_nil();
    s.insert(-2);
    2
}

fn loadstring(s: Stack) -> c_int {
    compile(s, s.check_text(1), 1)
}

/// Gathers all the pieces first, since Lua's parser is not safe against a reader that runs the collector.
fn load(s: Stack) -> c_int {
    if s.kind(1) != Type::Function {
        s.bad_argument(1, c"function expected");
    }
    s.set_top(2);
    s.push_bytes(b"=(load)");
    s.push_bytes(b"");
    loop {
        s.push_copy(1);
        s.call(0, 1);
        if !matches!(s.kind(-1), Type::Nil | Type::Number | Type::String) {
            s.fail(format_args!("reader function must return a string"));
        }
        let is_end = s.kind(-1) != Type::Number && s.with_string(-1, <[u8]>::is_empty);
        if !is_end {
            s.concat();
        }
        if is_end || s.with_string(4, <[u8]>::len) > SOURCE_MAX_BYTES {
            return compile(s, s.check_text(4), 3);
        }
    }
}

/// The generator of `lrand48`, so that a seed gives what it gives in Redis.
fn random(s: Stack) -> c_int {
    // SAFETY: the host is used for this one call.
    let last = s.context().random.get().or_else(|| unsafe { s.context().host() }.map(|host| host.random_seed()));
    let state = last.unwrap_or(0).wrapping_mul(0x5_deec_e66d).wrapping_add(11) & ((1 << 48) - 1);
    s.context().random.set(Some(state));
    let fraction = ((state >> 17) % RANDOM_MAX) as f64 / RANDOM_MAX as f64;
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

fn randomseed(s: Stack) -> c_int {
    s.context().random.set(Some(u64::from(s.check_number(1) as i64 as u32) << 16 | 0x330e));
    0
}

/// Seconds since some moment in the past.
fn clock(s: Stack) -> c_int {
    s.push_number(pavo_api::runtime().now().0 as f64 / 1e9);
    1
}
