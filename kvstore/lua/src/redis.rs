//! The `redis` table, and errors as Redis words them. An error reply is a table whose `err` starts with a code.

use crate::library::refuse_while_loading;
use crate::stack::{Stack, Type};
use crate::text::Text;
use crate::{convert, sha1_hex_paced};
use core::ffi::c_int;
use pavo_decimal::{Digits, Double, as_integer};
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
    ]);
    let levels = [("LOG_DEBUG", 0), ("LOG_VERBOSE", 1), ("LOG_NOTICE", 2), ("LOG_WARNING", 3)];
    let targets = [("REPL_NONE", 0), ("REPL_AOF", 1), ("REPL_SLAVE", 2), ("REPL_REPLICA", 2), ("REPL_ALL", 3)];
    for (name, number) in levels.into_iter().chain(targets).chain([("REDIS_VERSION_NUM", 0x08_04_00)]) {
        s.push_number(number.into());
        s.set_field(-2, name);
    }
    s.push_bytes(b"8.4.0");
    s.set_field(-2, "REDIS_VERSION");
}

fn push_error(s: Stack, text: &str) -> c_int {
    s.push_bytes(b"ERR ");
    s.push_bytes(text.as_bytes());
    s.concat();
    s.wrap("err");
    1
}

pub fn refuse(s: Stack, text: &str) -> ! {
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
    for index in 1..=s.top() {
        s.spend(4);
        match s.kind(index) {
            Type::String => continue,
            Type::Number => match (s.number(index), as_integer(s.number(index))) {
                (0.0, _) => s.push_bytes(b"0"),
                (_, Some(whole)) => s.push_bytes(&Digits::new(whole)),
                (number, None) => s.push_bytes(Text::<32>::new(format_args!("{}", Double(number))).bytes()),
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
    refuse_while_loading(s, "call");
    if run_command(s) { s.raise() } else { 1 }
}

fn pcall(s: Stack) -> c_int {
    refuse_while_loading(s, "pcall");
    run_command(s);
    1
}

fn acl_check_cmd(s: Stack) -> c_int {
    refuse_while_loading(s, "acl_check_cmd");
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
    refuse_while_loading(s, "setresp");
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
    refuse_while_loading(s, "set_repl");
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
