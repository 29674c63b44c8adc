//! `FCALL` and `FUNCTION`.

use super::dump::{reply_payload, verify};
use super::script::{RUNS, has_flush_mode};
use crate::prelude::*;
use crate::rdb::file::opcode;
use crate::rdb::read::Reader;
use crate::rdb::save::Writer;
use crate::scripting::libraries::{self, Loader, Shelf, with_shelf};
use crate::scripting::{self, key_count, may_write};
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::runtime;
use pavo_lua::{Invocation, Passing};

pub use libraries::stored_code;

const USAGE: &str = "function numkeys [key ...] [argument ...]";

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data("fcall", -3, RUNS | MAY_WRITE, Keys::Counted(2), |c, a| fcall(c, a, false), USAGE, "Runs a function as one batch."),
    Command::data("fcall_ro", -3, RUNS | READ, Keys::Counted(2), |c, a| fcall(c, a, true), USAGE, "Runs a function that has the flag `no-writes`."),
    Command::data("function|load", -3, NOSCRIPT | WRITE, Keys::NONE, load, "[REPLACE] code", "Adds a library of functions, and stores it on the volume."),
    Command::data("function|delete", 3, NOSCRIPT | WRITE | FREES, Keys::NONE, delete, "library", "Deletes a library."),
    Command::data("function|flush", -2, NOSCRIPT | WRITE | FREES, Keys::NONE, flush, "[ASYNC|SYNC]", "Deletes all libraries."),
    Command::data("function|list", -2, NOSCRIPT, Keys::NONE, list, "[LIBRARYNAME pattern] [WITHCODE]", "Describes the libraries."),
    Command::data("function|dump", 2, NOSCRIPT, Keys::NONE, dump, "", "Returns all libraries in Redis's format."),
    Command::data("function|restore", -3, NOSCRIPT | WRITE, Keys::NONE, restore, "payload [FLUSH|APPEND|REPLACE]", "Adds the libraries of a dump."),
    Command::plain("function|stats", 2, NOSCRIPT | WHILE_BUSY, stats, "", "Names the running function, and counts the others."),
    Command::plain("function|kill", 2, NOSCRIPT | WHILE_BUSY, |env, _| scripting::kill(env, Passing::Parameters), "", "Stops the busy functions, or else the oldest one, unless they have written."),
];

fn fcall(c: &mut Call, a: Args, is_read_only: bool) -> Result {
    with_shelf(c, |c, loader, shelf| {
        let (library, function) = shelf.find(&a[1]).ok_or("ERR Function not found")?;
        let keys = key_count(a, "ERR Bad number of keys provided".into())?;
        let may_write = may_write(is_read_only, Some(!function.flags.iter().any(|flag| flag == "no-writes")))?;
        if function.flags.iter().any(|flag| flag == "allow-oom") {
            scripting::allow_oom(c);
        }
        loader.supervision.running.name.call_once(|| function.name.clone());
        loader.need(library)?;
        let (handle, words) = (&library.handle(function), &mut a.from(3));
        let script = Invocation { handle, name: &function.name, passing: Passing::Parameters, words, keys };
        scripting::run(c, a, &mut loader.interpreter.lua, loader.supervision, script, may_write)
    })
}

fn load(c: &mut Call, a: Args) -> Result {
    if let Some(index) = (2..a.len() - 1).find(|&index| !a.is(index, "replace")) {
        return Err(format!("ERR Unknown option given: {}", lossy(&a[index])).into());
    }
    let name = libraries::change(c, |loader, shelf| loader.add(shelf, &a[a.len() - 1], a.len() > 3))?;
    c.out.bulk(name);
    Ok(())
}

fn delete(c: &mut Call, a: Args) -> Result {
    libraries::change(c, |_, shelf| if shelf.remove(&a[2]) { Ok(()) } else { Err("ERR Library not found".into()) })?;
    c.out.ok();
    Ok(())
}

fn flush(c: &mut Call, a: Args) -> Result {
    if !has_flush_mode(a) {
        return Err("ERR FUNCTION FLUSH only supports SYNC|ASYNC option".into());
    }
    libraries::delete_all(c)?;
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
    let mut shelf = with_shelf(c, |_, _, shelf| Ok(shelf.libraries.clone()))?;
    shelf.retain(|name, _| pattern.is_none_or(|pattern| glob::matches(pattern, name.as_bytes())));
    let out = &mut *c.out;
    out.array(shelf.len());
    for (name, library) in shelf {
        out.map(3 + usize::from(with_code));
        ["library_name", &name, "engine", "LUA", "functions"].iter().for_each(|word| out.bulk(word));
        out.array(library.functions.len());
        for function in &library.functions {
            pavo_api::turn::step();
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
    let shelf = with_shelf(c, |_, _, shelf| Ok(shelf))?;
    let mut payload = Writer::default();
    for library in shelf.libraries.values() {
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
    let add_all = |loader: &mut Loader, shelf: &mut Shelf| {
        if &*policy == "flush" {
            *shelf = Shelf::default();
        }
        while !reader.source.is_empty() {
            if reader.array()? != [opcode::LIBRARY] {
                return Err("ERR given type is not a function".into());
            }
            loader.add(shelf, &reader.string()?, &*policy == "replace")?;
        }
        Ok(())
    };
    libraries::change(c, add_all)?;
    c.out.ok();
    Ok(())
}

fn stats(env: &mut Env, _: Args) -> Result {
    let slowest = env.server.scripts.roster.slowest();
    let running = slowest.iter().find_map(|running| Some((running.name.get()?, running.started)));
    if running.is_none() && slowest.iter().any(|running| running.is_busy.load(Relaxed)) {
        return Err(crate::call::BUSY);
    }
    let shelf = env.server.scripts.shelf.lock().clone();
    let (libraries, functions) = shelf.map_or((0, 0), |shelf| (shelf.libraries.len(), shelf.functions.len()));
    let out = &mut *env.out;
    out.map(2);
    out.bulk("running_script");
    match running {
        Some((name, started)) => {
            out.map(2);
            ["name", name, "duration_ms"].iter().for_each(|word| out.bulk(word));
            out.integer(runtime().now().since(started).as_millis() as i64);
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
