//! `FCALL` and `FUNCTION`. The libraries' sources are a note on the volume, each after its length as a u32 LE. They are
//! run again when first needed after a start.

use super::dump::{reply_payload, verify};
use super::script::{RUNS, has_flush_mode, split_shebang};
use crate::prelude::*;
use crate::rdb::file::opcode;
use crate::rdb::read::Reader;
use crate::rdb::save::Writer;
use crate::scripting::{self, key_count, may_write};
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::time::Duration;
use pavo_api::{Instant, runtime};
use pavo_lua::{Failure, Function, Host, Invocation, Lua, Passing};
use pavo_resp::Protocol;

const NOTE: &str = "functions";
const LOAD_TIMEOUT: Duration = Duration::from_millis(500);
const MANAGES: u32 = NOSCRIPT | ALONE;
const USAGE: &str = "function numkeys [key ...] [argument ...]";

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data("fcall", -3, RUNS | MAY_WRITE, Keys::Counted(2), |c, a| fcall(c, a, false), USAGE, "Runs a function as one batch."),
    Command::data("fcall_ro", -3, RUNS | READ, Keys::Counted(2), |c, a| fcall(c, a, true), USAGE, "Runs a function that has the flag `no-writes`."),
    Command::data("function|load", -3, MANAGES | WRITE, Keys::NONE, load, "[REPLACE] code", "Adds a library of functions, and stores it on the volume."),
    Command::data("function|delete", 3, MANAGES | WRITE | FREES, Keys::NONE, delete, "library", "Deletes a library."),
    Command::data("function|flush", -2, MANAGES | WRITE | FREES, Keys::NONE, flush, "[ASYNC|SYNC]", "Deletes all libraries."),
    Command::data("function|list", -2, MANAGES, Keys::NONE, list, "[LIBRARYNAME pattern] [WITHCODE]", "Describes the libraries."),
    Command::data("function|dump", 2, MANAGES, Keys::NONE, dump, "", "Returns all libraries in Redis's format."),
    Command::data("function|restore", -3, MANAGES | WRITE, Keys::NONE, restore, "payload [FLUSH|APPEND|REPLACE]", "Adds the libraries of a dump."),
    Command::plain("function|stats", 2, NOSCRIPT | WHILE_BUSY, stats, "", "Names the running function, and counts the others."),
    Command::plain("function|kill", 2, NOSCRIPT | WHILE_BUSY, |env, _| scripting::kill(env, Passing::Parameters), "", "Stops the running function, if it has not written."),
];

struct Library {
    code: Vec<u8>,
    /// Starts the handles of its functions, so that a replacement can be loaded beside it.
    prefix: String,
    functions: Vec<Function>,
}

type Shelf = BTreeMap<String, Arc<Library>>;

pub struct Libraries {
    lua: Lua,
    by_name: Shelf,
    /// Every library that the Lua state holds.
    loaded: Vec<Arc<Library>>,
    loads: u64,
}

struct Loader(Instant);

impl Host for Loader {
    fn command(&mut self, _: &mut dyn Iterator<Item = &[u8]>, _: Protocol) -> Option<&[u8]> {
        None
    }

    fn permits(&mut self, _: &mut dyn Iterator<Item = &[u8]>) -> Option<bool> {
        None
    }

    fn log(&mut self, level: u8, message: &[u8]) {
        scripting::log(level, message);
    }

    fn keep_running(&mut self) -> bool {
        runtime().yield_now();
        runtime().now() < self.0
    }
}

fn name_of(code: &[u8]) -> Result<(String, &[u8])> {
    let (mut words, body) = split_shebang(code).ok_or("ERR Missing library metadata")?;
    let (engine, body) = words.next().zip(body).ok_or("ERR Invalid library metadata")?;
    let mut name = None;
    for word in words {
        let given = word.split_at_checked(5).filter(|(key, _)| key.eq_ignore_ascii_case(b"name="));
        let (_, given) = given.ok_or_else(|| format!("ERR Invalid metadata value given: {}", lossy(word)))?;
        if name.replace(given).is_some() {
            return Err("ERR Invalid metadata value, name argument was given multiple times".into());
        }
    }
    let name = name.ok_or("ERR Library name was not given")?;
    if name.is_empty() || !name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_') {
        return Err("ERR Library names can only contain letters, numbers, or underscores(_) and must be at least one character long".into());
    }
    if !engine.eq_ignore_ascii_case(b"lua") {
        return Err(format!("ERR Engine '{}' not found", lossy(engine)).into());
    }
    Ok((String::from_utf8_lossy(name).into(), body))
}

fn find<'a>(shelf: &'a Shelf, name: &[u8]) -> Option<(&'a Library, &'a Function)> {
    let is_named = |function: &&Function| function.name.as_bytes().eq_ignore_ascii_case(name);
    shelf.values().find_map(|library| Some((&**library, library.functions.iter().find(is_named)?)))
}

impl Libraries {
    /// Loads `code` onto `shelf`, and returns its name.
    fn add(&mut self, shelf: &mut Shelf, code: &[u8], may_replace: bool, patience: Duration) -> Result<String> {
        if code.len() > pavo_store::limits::NOTE_MAX_BYTES {
            return Err(too_large());
        }
        let (name, body) = name_of(code)?;
        if shelf.remove(&name).is_some() && !may_replace {
            return Err(format!("ERR Library '{name}' already exists").into());
        }
        self.loads += 1;
        let prefix = format!("{} ", self.loads);
        let functions = match self.lua.load_library(prefix.as_bytes(), body, &mut Loader(runtime().now() + patience)) {
            Err(Failure::Stopped) => return Err("ERR Error registering functions: ERR FUNCTION LOAD timeout".into()),
            loaded => loaded?,
        };
        let library = Arc::new(Library { code: code.into(), prefix, functions });
        self.loaded.push(library.clone());
        if library.functions.is_empty() {
            return Err("ERR No functions registered".into());
        }
        if let Some(function) =
            library.functions.iter().find(|function| find(shelf, function.name.as_bytes()).is_some())
        {
            return Err(format!("ERR Function {} already exists", function.name).into());
        }
        shelf.insert(name.clone(), library);
        Ok(name)
    }

    /// Lets `change` edit a copy of the shelf, and stores and adopts it if that succeeds.
    fn change<T>(&mut self, c: &Call, change: impl FnOnce(&mut Self, &mut Shelf) -> Result<T>) -> Result<T> {
        let mut shelf = self.by_name.clone();
        let result = change(self, &mut shelf).and_then(|result| {
            let framed =
                |library: &Arc<Library>| [&(library.code.len() as u32).to_le_bytes()[..], &library.code].concat();
            let note: Vec<u8> = shelf.values().flat_map(framed).collect();
            if note.len() > pavo_store::limits::NOTE_MAX_BYTES {
                return Err(too_large());
            }
            if c.server.store.note(NOTE).unwrap_or_default() != note {
                c.server.store.set_note(NOTE, Some(&note))?;
            }
            self.by_name = core::mem::take(&mut shelf);
            Ok(result)
        });
        drop(shelf);
        for library in self.loaded.extract_if(.., |library| Arc::strong_count(library) == 1) {
            library.functions.iter().for_each(|function| self.lua.forget(&handle(&library, function)));
        }
        result
    }
}

fn too_large() -> Error {
    format!("ERR libraries may take {} bytes in all", pavo_store::limits::NOTE_MAX_BYTES).into()
}

fn handle(library: &Library, function: &Function) -> Vec<u8> {
    [library.prefix.as_bytes(), function.name.as_bytes()].concat()
}

pub fn stored_code(server: &crate::server::Shared) -> Result<Vec<Vec<u8>>> {
    let (note, mut libraries) = (server.store.note(NOTE).unwrap_or_default(), Vec::new());
    let mut rest = &note[..];
    while let Some((len, after)) = rest.split_first_chunk() {
        let code;
        (code, rest) =
            after.split_at_checked(u32::from_le_bytes(*len) as usize).ok_or(Error::damaged("the functions"))?;
        libraries.push(code.into());
    }
    Ok(libraries)
}

fn stored_libraries(c: &Call) -> Result<Box<Libraries>> {
    let mut libraries =
        Box::new(Libraries { lua: scripting::new_lua()?, by_name: Shelf::new(), loaded: Vec::new(), loads: 0 });
    let mut shelf = Shelf::new();
    for (index, code) in stored_code(c.server)?.into_iter().enumerate() {
        // It loaded in time once, and a busier machine must not lose it.
        match libraries.add(&mut shelf, &code, false, 20 * LOAD_TIMEOUT) {
            // It keeps its place with no functions, so that it stays stored until it is replaced or deleted.
            Err(error) if !error.is_fatal() => {
                let name = name_of(&code).map_or_else(|_| format!("unnamed_{index}"), |(name, _)| name);
                pavo_api::log!("the stored library '{name}' does not load, and has no functions: {}", error.cause());
                shelf.insert(name, Arc::new(Library { code, prefix: String::new(), functions: Vec::new() }));
            }
            added => _ = added?,
        }
    }
    libraries.by_name = shelf;
    Ok(libraries)
}

fn with_libraries<T>(c: &mut Call, body: impl FnOnce(&mut Call, &mut Libraries) -> Result<T>) -> Result<T> {
    let idle = c.server.scripts.libraries.lock().take();
    let mut libraries = idle.map_or_else(|| stored_libraries(c), Ok)?;
    let result = body(c, &mut libraries);
    let counts = (libraries.by_name.len(), libraries.by_name.values().map(|library| library.functions.len()).sum());
    *c.server.scripts.function_counts.lock() = counts;
    *c.server.scripts.libraries.lock() = Some(libraries);
    result
}

fn fcall(c: &mut Call, a: Args, is_read_only: bool) -> Result {
    with_libraries(c, |c, Libraries { lua, by_name, .. }| {
        let (library, function) = find(by_name, &a[1]).ok_or("ERR Function not found")?;
        let keys = key_count(a, "ERR Bad number of keys provided".into())?;
        let may_write = may_write(is_read_only, Some(!function.flags.iter().any(|flag| flag == "no-writes")))?;
        let (handle, words) = (&handle(library, function), &mut a.from(3));
        scripting::run(
            c,
            a,
            lua,
            Invocation { handle, name: &function.name, passing: Passing::Parameters, words, keys },
            may_write,
        )
    })
}

fn load(c: &mut Call, a: Args) -> Result {
    if let Some(index) = (2..a.len() - 1).find(|&index| !a.is(index, "replace")) {
        return Err(format!("ERR Unknown option given: {}", lossy(&a[index])).into());
    }
    let add =
        |libraries: &mut Libraries, shelf: &mut Shelf| libraries.add(shelf, &a[a.len() - 1], a.len() > 3, LOAD_TIMEOUT);
    let name = with_libraries(c, |c, libraries| libraries.change(c, add))?;
    c.out.bulk(name);
    Ok(())
}

fn delete(c: &mut Call, a: Args) -> Result {
    let name = String::from_utf8_lossy(&a[2]);
    with_libraries(c, |c, libraries| {
        libraries.change(c, |_, shelf| Ok(shelf.remove(&*name).map(drop).ok_or("ERR Library not found")?))
    })?;
    c.out.ok();
    Ok(())
}

fn flush(c: &mut Call, a: Args) -> Result {
    if !has_flush_mode(a) {
        return Err("ERR FUNCTION FLUSH only supports SYNC|ASYNC option".into());
    }
    if c.server.store.note(NOTE).is_some() {
        c.server.store.set_note(NOTE, None)?;
    }
    *c.server.scripts.libraries.lock() = None;
    *c.server.scripts.function_counts.lock() = (0, 0);
    c.out.ok();
    Ok(())
}

fn list(c: &mut Call, a: Args) -> Result {
    let (mut pattern, mut with_code, mut at) = (None, false, 2);
    while at < a.len() {
        match &*a.word(at) {
            "withcode" if !with_code => with_code = true,
            "libraryname" if pattern.is_none() => {
                at += 1;
                pattern = Some(a.get(at).ok_or("ERR library name argument was not given")?);
            }
            _ => return Err(format!("ERR Unknown argument {}", lossy(&a[at])).into()),
        }
        at += 1;
    }
    let mut shelf = with_libraries(c, |_, libraries| Ok(libraries.by_name.clone()))?;
    shelf.retain(|name, _| pattern.is_none_or(|pattern| glob::matches(pattern, name.as_bytes())));
    let out = &mut *c.out;
    out.array(shelf.len());
    for (name, library) in shelf {
        out.map(3 + usize::from(with_code));
        ["library_name", &name, "engine", "LUA", "functions"].iter().for_each(|word| out.bulk(word));
        out.array(library.functions.len());
        for function in &library.functions {
            out.map(3);
            ["name", &function.name, "description"].iter().for_each(|word| out.bulk(word));
            out.bulk_or_null(function.description.as_ref());
            out.bulk("flags");
            out.set(function.flags.len());
            function.flags.iter().for_each(|flag| out.status(flag));
        }
        if with_code {
            out.bulk("library_code");
            out.bulk(&library.code);
        }
    }
    Ok(())
}

fn dump(c: &mut Call, _: Args) -> Result {
    let shelf = with_libraries(c, |_, libraries| Ok(libraries.by_name.clone()))?;
    let mut payload = Writer::default();
    for library in shelf.values() {
        payload.raw(c, &[&[opcode::LIBRARY]])?;
        payload.string(c, &[&library.code])?;
    }
    reply_payload(c, payload)
}

fn restore(c: &mut Call, a: Args) -> Result {
    let policy = a.word(3);
    if a.len() > 4 || a.len() == 4 && !matches!(&*policy, "flush" | "append" | "replace") {
        return Err("ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.".into());
    }
    let source = verify(&a[2]).ok_or("ERR payload version or checksum are wrong")?;
    let mut reader = Reader { source, expanded_max_bytes: pavo_store::limits::NOTE_MAX_BYTES };
    let add_all = |libraries: &mut Libraries, shelf: &mut Shelf| {
        if &*policy == "flush" {
            shelf.clear();
        }
        while !reader.source.is_empty() {
            if reader.array()? != [opcode::LIBRARY] {
                return Err("ERR given type is not a function".into());
            }
            libraries.add(shelf, &reader.string()?, &*policy == "replace", LOAD_TIMEOUT)?;
        }
        Ok(())
    };
    with_libraries(c, |c, libraries| libraries.change(c, add_all))?;
    c.out.ok();
    Ok(())
}

fn stats(env: &mut Env, _: Args) -> Result {
    let running = env.server.scripts.running.lock().clone();
    let (libraries, functions) = *env.server.scripts.function_counts.lock();
    let out = &mut *env.out;
    out.map(2);
    out.bulk("running_script");
    match running {
        Some(running) if running.passing == Passing::Globals => return Err(crate::call::BUSY),
        Some(running) => {
            out.map(2);
            ["name", &running.name, "duration_ms"].iter().for_each(|word| out.bulk(word));
            out.integer(runtime().now().since(running.started).as_millis() as i64);
        }
        None => out.null(),
    }
    out.bulk("engines");
    out.map(1);
    out.bulk("LUA");
    out.map(2);
    for (name, count) in [("libraries_count", libraries), ("functions_count", functions)] {
        out.bulk(name);
        out.integer(count as i64);
    }
    Ok(())
}
