//! What a library's code sees as `redis` while it loads, and the functions that it registers.

use crate::Function;
use crate::base::{no_such_global, set_global};
use crate::hooks::set_read_only;
use crate::limits::{FUNCTION_TEXT_MAX_BYTES, FUNCTIONS_MAX};
use crate::redis::{FLAGS, refuse};
use crate::stack::{GLOBALS, REGISTRY, Stack, Type};
use alloc::string::String;
use core::ffi::c_int;

/// In the registry. No handle starts with a space.
const FOR_SCRIPTS: &str = " redis";
const FOR_LOADING: &str = " redis while loading";

pub fn open(s: Stack) {
    s.field(GLOBALS, "redis");
    s.set_field(REGISTRY, FOR_SCRIPTS);
    s.new_table();
    s.new_table();
    s.add_functions(&[("__index", look_up)]);
    set_read_only(s, -1, true);
    s.set_metatable(-2);
    set_read_only(s, -1, true);
    s.set_field(REGISTRY, FOR_LOADING);
}

/// Chooses what `redis` is. A library that keeps the one for loading can use it as the other later.
pub fn set_loading(s: Stack, is_loading: bool) {
    for name in [c"redis", c"server"] {
        s.field(REGISTRY, if is_loading { FOR_LOADING } else { FOR_SCRIPTS });
        set_global(s, name);
    }
}

fn look_up(s: Stack) -> c_int {
    if s.with_string(2, |name| name == b"register_function") {
        s.push_function(register_function);
        return 1;
    }
    s.field(REGISTRY, FOR_SCRIPTS);
    s.push_copy(2);
    s.raw_get(-2);
    if s.is_absent(-1) && s.context().library.borrow().is_some() {
        no_such_global(s, s.text(2).unwrap_or(b"?"));
    }
    1
}

pub fn refuse_while_loading(s: Stack, name: &str) {
    if s.context().library.borrow().is_some() {
        no_such_global(s, name.as_bytes());
    }
}

/// Leaves the name, the callback, the description and the flags in slots 1 to 4.
fn spread_registration(s: Stack) {
    const FIELDS: [&str; 4] = ["function_name", "callback", "description", "flags"];
    match s.top() {
        1 if s.kind(1) == Type::Table => {
            s.push_nil();
            while s.next(1) {
                if !FIELDS.iter().any(|field| s.with_string(-2, |given| given == field.as_bytes())) {
                    refuse(s, "unknown argument given to redis.register_function");
                }
                s.pop(1);
            }
            FIELDS.iter().for_each(|field| _ = s.field(1, field));
            s.remove(1);
            match (s.kind(1), s.kind(2)) {
                (Type::Nil, _) => refuse(s, "redis.register_function must get a function name argument"),
                (Type::String | Type::Number, Type::Function) => {}
                (Type::String | Type::Number, Type::Nil) => {
                    refuse(s, "redis.register_function must get a callback argument")
                }
                (Type::String | Type::Number, _) => {
                    refuse(s, "callback argument given to redis.register_function must be a function")
                }
                _ => refuse(s, "function_name argument given to redis.register_function must be a string"),
            }
        }
        1 => refuse(
            s,
            "calling redis.register_function with a single argument is only applicable to Lua table (representing named arguments).",
        ),
        2 => s.set_top(4),
        _ => refuse(s, "wrong number of arguments to redis.register_function"),
    }
}

fn register_function(s: Stack) -> c_int {
    if s.context().library.borrow().is_none() {
        refuse(s, "redis.register_function can only be called on FUNCTION LOAD command");
    }
    spread_registration(s);
    let name = s.text(1).unwrap_or_else(|| refuse(s, "first argument to redis.register_function must be a string"));
    let description = s.text(3);
    match () {
        () if s.kind(2) != Type::Function => refuse(s, "second argument to redis.register_function must be a function"),
        () if description.is_none() && !s.is_absent(3) => {
            refuse(s, "description argument given to redis.register_function must be a string")
        }
        () if s.kind(4) != Type::Table && !s.is_absent(4) => {
            refuse(s, "flags argument to redis.register_function must be a table representing function flags")
        }
        () if name.is_empty() || s.span(name, |byte| byte.is_ascii_alphanumeric() || byte == b'_') < name.len() => {
            refuse(
                s,
                "Library names can only contain letters, numbers, or underscores(_) and must be at least one character long",
            )
        }
        () if name.len().max(description.map_or(0, <[u8]>::len)) > FUNCTION_TEXT_MAX_BYTES => {
            refuse(s, "a function's name and description have at most 1024 bytes each")
        }
        () => {}
    }
    let mut flags = [false; FLAGS.len()];
    for index in (1..).take_while(|_| s.kind(4) == Type::Table) {
        s.spend(4);
        s.raw_get_index(4, index);
        if s.is_absent(-1) {
            break;
        }
        let known =
            FLAGS.iter().position(|flag| s.with_string(-1, |given| given.eq_ignore_ascii_case(flag.as_bytes())));
        flags[known.unwrap_or_else(|| refuse(s, "unknown flag given"))] = true;
        s.pop(1);
    }
    s.spend(FUNCTIONS_MAX / 4);
    note_function(s, name, description, flags).unwrap_or_else(|reason| refuse(s, reason));
    s.push_written();
    s.push_copy(2);
    s.raw_set(REGISTRY);
    0
}

/// Leaves the function's handle in the context's buffer. It takes no step, and raises no error.
fn note_function(
    s: Stack,
    name: &[u8],
    description: Option<&[u8]>,
    flags: [bool; FLAGS.len()],
) -> Result<(), &'static str> {
    let context = s.context();
    let mut library = context.library.borrow_mut();
    let (prefix, functions) = library.as_mut().ok_or("no library is loading")?;
    if functions.iter().any(|function| function.name.as_bytes().eq_ignore_ascii_case(name)) {
        return Err("Function already exists in the library");
    }
    context.start_writing();
    if functions.len() == FUNCTIONS_MAX || !context.write(prefix) || !context.write(name) {
        return Err("the library has too many functions");
    }
    let flags = FLAGS.iter().zip(flags).filter(|flag| flag.1).map(|flag| String::from(*flag.0)).collect();
    functions.push(Function {
        name: String::from_utf8_lossy(name).into(),
        description: description.map(Into::into),
        flags,
    });
    Ok(())
}
