//! The `redis` table, and errors as Redis words them. An error reply is a table whose `err` starts with a code.

use crate::limits::{FUNCTION_TEXT_MAX_BYTES, FUNCTIONS_MAX};
use crate::stack::{REGISTRY, Stack, Type};
use crate::text::Text;
use crate::{Function, convert, sha1_hex_paced};
use alloc::string::String;
use core::ffi::c_int;
use pavo_decimal::Digits;
use pavo_resp::Protocol;

pub const FLAGS: [&str; 5] = ["no-writes", "allow-oom", "allow-stale", "no-cluster", "allow-cross-slot-keys"];
/// What a command or a line in the log counts as, besides the work that it reports itself.
const HOST_CALL_STEPS: usize = 64;

pub fn open(s: Stack) {
    s.add_functions(&[
        ("call", call),
        ("pcall", pcall),
        ("error_reply", error_reply),
        ("status_reply", status_reply),
        ("sha1hex", sha1hex),
        ("log", log),
        ("setresp", setresp),
        ("set_repl", set_repl),
        ("replicate_commands", replicate_commands),
        ("acl_check_cmd", acl_check_cmd),
        ("register_function", register_function),
    ]);
    let levels = [("LOG_DEBUG", 0), ("LOG_VERBOSE", 1), ("LOG_NOTICE", 2), ("LOG_WARNING", 3)];
    let targets = [("REPL_NONE", 0), ("REPL_AOF", 1), ("REPL_SLAVE", 2), ("REPL_REPLICA", 2), ("REPL_ALL", 3)];
    for (name, number) in levels.into_iter().chain(targets).chain([("REDIS_VERSION_NUM", 0x07_00_0f)]) {
        s.push_number(number.into());
        s.set_field(-2, name);
    }
    s.push_bytes(b"7.0.15");
    s.set_field(-2, "REDIS_VERSION");
}

fn push_error(s: Stack, text: &str) -> c_int {
    s.push_bytes(b"ERR ");
    s.push_bytes(text.as_bytes());
    s.concat();
    s.wrap("err");
    1
}

fn refuse(s: Stack, text: &str) -> ! {
    push_error(s, text);
    s.raise()
}

/// Pushes the text of the reply for the error on top.
pub fn push_error_text(s: Stack) {
    if s.kind(-1) == Type::Table {
        if s.field(-1, "err") != Type::String {
            s.push_bytes(b"ERR unknown error");
        }
    } else {
        let text = s.text(-1).unwrap_or(s.kind(-1).name().as_bytes());
        s.push_bytes(b"ERR ");
        s.push_bytes(text);
        s.concat();
    }
}

/// An error handler that notes the line at which the script failed.
pub fn locate_error(s: Stack) -> c_int {
    let place = (1..=3).find_map(|level| s.place(level, crate::LIBRARY_CHUNK));
    s.context().error_place.set(place.map(|(is_library, line)| (!is_library, line)));
    1
}

/// Turns the arguments into strings where they lie, or says why they are no command.
fn check_command(s: Stack) -> Result<(), &'static str> {
    if s.context().library.borrow().is_some() {
        return Err("commands cannot be run while a library loads");
    }
    for index in 1..=s.top() {
        s.spend(4);
        match s.kind(index) {
            Type::String => continue,
            Type::Number => match s.number(index) {
                number if (number as i32 as f64).to_bits() == number.to_bits() => {
                    s.push_bytes(&Digits::new(number as i64))
                }
                number => s.push_bytes(Text::<32>::of_number(number, 17).bytes()),
            },
            _ => return Err("Lua redis lib command arguments must be strings or integers"),
        }
        s.replace(index);
    }
    if s.top() == 0 { Err("Please specify at least one argument for this redis lib call") } else { Ok(()) }
}

fn words(s: Stack<'_>) -> impl Iterator<Item = &[u8]> {
    (1..=s.top()).filter_map(move |index| s.string(index))
}

/// Pushes the reply, and says whether it is an error.
fn run_command(s: Stack) -> bool {
    if let Err(reason) = check_command(s) {
        push_error(s, reason);
        return true;
    }
    let context = s.context();
    s.spend(HOST_CALL_STEPS);
    // SAFETY: reading the words and pushing the reply run no script.
    let host = context.may_go_on().then(|| unsafe { context.host() }).flatten();
    let Some(mut reply) = host.and_then(|host| host.command(&mut words(s), context.protocol.get())) else { s.stop() };
    let is_error = reply.first() == Some(&b'-');
    convert::push_reply(s, &mut reply);
    is_error
}

fn call(s: Stack) -> c_int {
    if run_command(s) { s.raise() } else { 1 }
}

fn pcall(s: Stack) -> c_int {
    run_command(s);
    1
}

fn acl_check_cmd(s: Stack) -> c_int {
    check_command(s).unwrap_or_else(|reason| refuse(s, reason));
    // SAFETY: reading the words runs no script.
    let is_permitted = unsafe { s.context().host() }.and_then(|host| host.permits(&mut words(s)));
    s.push_bool(is_permitted.unwrap_or_else(|| refuse(s, "Invalid command passed to redis.acl_check_cmd()")));
    1
}

fn error_reply(s: Stack) -> c_int {
    let Some(text) = s.string(1).filter(|_| s.top() == 1) else {
        return push_error(s, "wrong number or type of arguments");
    };
    let text = text.strip_prefix(b"-").unwrap_or(text);
    let end = text.len() - s.span(text.iter().rev(), |byte| b"\r\n".contains(&byte));
    // The first word is the code, unless it is the only one.
    s.push_bytes(if s.span(text, |byte| byte != b' ') < text.len() { b"" } else { b"ERR " });
    s.push_bytes(&text[..end]);
    s.concat();
    s.wrap("err");
    1
}

fn status_reply(s: Stack) -> c_int {
    if s.top() != 1 || s.kind(1) != Type::String {
        return push_error(s, "wrong number or type of arguments");
    }
    s.wrap("ok");
    1
}

fn sha1hex(s: Stack) -> c_int {
    if s.top() != 1 {
        refuse(s, "wrong number of arguments");
    }
    s.push_bytes(&sha1_hex_paced(s.text(1).unwrap_or_default(), |bytes| s.spend(bytes / 2)));
    1
}

fn log(s: Stack) -> c_int {
    let level = match s.number(1) as i64 {
        _ if s.top() < 2 => refuse(s, "redis.log() requires two arguments or more."),
        _ if s.text(1).is_none() => refuse(s, "First argument must be a number (log level)."),
        level @ 0..=3 => level as u8,
        _ => refuse(s, "Invalid debug level."),
    };
    s.context().start_writing();
    for index in 2..=s.top() {
        s.write(if index > 2 { b" " } else { b"" });
        s.write(s.text(index).unwrap_or_default());
    }
    s.spend(HOST_CALL_STEPS);
    if s.context().is_stopped.get() {
        s.stop();
    }
    // SAFETY: the host neither runs a script nor writes to the buffer.
    unsafe { s.context().host().into_iter().for_each(|host| host.log(level, s.context().written())) };
    0
}

fn setresp(s: Stack) -> c_int {
    s.context().protocol.set(match s.number(1) as i64 {
        _ if s.top() != 1 => refuse(s, "redis.setresp() requires one argument."),
        2 => Protocol::Resp2,
        3 => Protocol::Resp3,
        _ => refuse(s, "RESP version must be 2 or 3."),
    });
    0
}

/// The flags are checked and have no use: every write goes to the one log.
fn set_repl(s: Stack) -> c_int {
    match s.number(1) as i64 {
        _ if s.top() != 1 => refuse(s, "redis.set_repl() requires one argument."),
        0..=3 => 0,
        _ => refuse(s, "Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE."),
    }
}

fn replicate_commands(s: Stack) -> c_int {
    s.push_bool(true);
    1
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
                "Function names can only contain letters, numbers, or underscores(_) and must be at least one character long",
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
