//! `FCALL` and `FUNCTION`.

use super::prelude::*;
use super::restate;
use super::script::{RUNS, has_flush_mode};
use crate::execute::BUSY;
use crate::interpreters::{Libraries, name_of};
use crate::limits::{SLOWLOG_ARGUMENT_MAX_BYTES, SLOWLOG_ARGUMENTS_MAX};
use crate::scripting::libraries::{self, Loader, with_libraries};
use crate::scripting::{self, key_count, may_write};
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::runtime;
use pavo_data::rdb::file::opcode;
use pavo_data::rdb::payload::{self, verify};
use pavo_data::rdb::read::Reader;
use pavo_lua::{Invocation, Passing};

const USAGE: &str = "function numkeys [key ...] [argument ...]";

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::batch(("fcall", "7.0.0", -3), RUNS | BY_FUNCTION_NAME | MAY_WRITE, &[counted_keys(2, RW | ACCESS | UPDATE)],
        |c, a| fcall(c, a, false), USAGE, "Runs a function as one batch."),
    Command::batch(("fcall_ro", "7.0.0", -3), RUNS | READ, &[counted_keys(2, RO | ACCESS)], |c, a| fcall(c, a, true),
        USAGE, "Runs a function that has the flag `no-writes`."),
    Command::batch(("function|load", "7.0.0", -3), NOSCRIPT | WRITE | STORED_APART, &[], load,
        "[REPLACE] code", "Adds a library of functions, and stores it on the volume.").always_propagated(),
    Command::batch(("function|delete", "7.0.0", 3), NOSCRIPT | WRITE | FREES | STORED_APART, &[], delete,
        "library", "Deletes a library.").always_propagated(),
    Command::batch(("function|flush", "7.0.0", -2), NOSCRIPT | WRITE | FREES | STORED_APART, &[], flush,
        "[ASYNC|SYNC]", "Deletes all libraries.").always_propagated(),
    Command::batch(("function|list", "7.0.0", -2), NOSCRIPT, &[], list,
        "[LIBRARYNAME pattern] [WITHCODE]", "Describes the libraries."),
    Command::batch(("function|dump", "7.0.0", 2), NOSCRIPT, &[], dump, "", "Returns all libraries in Redis's format."),
    Command::batch(("function|restore", "7.0.0", -3), NOSCRIPT | WRITE | STORED_APART, &[], restore,
        "payload [FLUSH|APPEND|REPLACE]", "Adds the libraries of a dump.").stated(),
    Command::plain(("function|stats", "7.0.0", 2), NOSCRIPT | WHILE_BUSY, stats,
        "", "Names the running function, and counts the others."),
    Command::plain(("function|kill", "7.0.0", 2), NOSCRIPT | WHILE_BUSY,
        |env, _| scripting::kill(env, Passing::Parameters), "",
        "Stops the busy functions, or else the oldest one, unless they have written."),
];

fn fcall(c: &mut Batch, a: Args, is_read_only: bool) -> Result {
    with_libraries(c, |c, loader, set| {
        let (library, function) = set.find(&a[1]).ok_or("ERR Function not found")?;
        let keys = key_count(a, "ERR Bad number of keys provided".into())?;
        let has = |wanted: &str| function.flags.iter().any(|flag| flag == wanted);
        let may_write = may_write(is_read_only, Some(!has("no-writes")))?;
        scripting::place(c, may_write, has("no-cluster"), has("allow-cross-slot-keys"))?;
        if has("allow-oom") {
            scripting::allow_oom(c);
        }
        let shown =
            a.from(0).take(SLOWLOG_ARGUMENTS_MAX).map(|word| &word[..word.len().min(SLOWLOG_ARGUMENT_MAX_BYTES)]);
        loader.supervision.running.function.call_once(|| (function.name.clone(), OwnedArgs::new(shown)));
        loader.need(library)?;
        let (handle, words) = (&library.handle(function), &mut a.from(3));
        let script = Invocation { handle, name: &function.name, passing: Passing::Parameters, words, keys };
        scripting::run(c, a, &mut loader.interpreter.lua, loader.supervision, script, may_write)
    })
}

fn load(c: &mut Batch, a: Args) -> Result {
    if let Some(index) = (2..a.len() - 1).find(|&index| !a.is(index, "replace")) {
        return Err(format!("ERR Unknown option given: {}", lossy(&a[index])).into());
    }
    let name = libraries::change(c, |loader, set| loader.add(set, &a[a.len() - 1], a.len() > 3))?;
    c.out.bulk(name);
    Ok(())
}

fn delete(c: &mut Batch, a: Args) -> Result {
    libraries::change(c, |_, set| if set.remove(&a[2]) { Ok(()) } else { Err("ERR Library not found".into()) })?;
    c.out.ok();
    Ok(())
}

fn too_many(a: Args) -> Error {
    format!("ERR unknown subcommand or wrong number of arguments for '{}'. Try FUNCTION HELP.", lossy(&a[1])).into()
}

fn flush(c: &mut Batch, a: Args) -> Result {
    if a.len() > 3 {
        return Err(too_many(a));
    } else if !has_flush_mode(a) {
        return Err("ERR FUNCTION FLUSH only supports SYNC|ASYNC option".into());
    }
    libraries::delete_all(c)?;
    c.out.ok();
    Ok(())
}

fn list(c: &mut Batch, a: Args) -> Result {
    let (mut options, mut pattern, mut with_code) = (a.options(2), None, false);
    while let Some(option) = options.next() {
        match &*option {
            "withcode" if !with_code => with_code = true,
            "libraryname" if pattern.is_none() => {
                pattern = Some(options.value().map_err(|_| "ERR library name argument was not given")?);
            }
            _ => return Err(format!("ERR Unknown argument {}", lossy(options.last())).into()),
        }
    }
    let mut set = with_libraries(c, |_, _, set| Ok(set.libraries.clone()))?;
    set.retain(|name, _| pattern.is_none_or(|pattern| glob::matches(pattern, name.as_bytes())));
    let out = &mut *c.out;
    out.array(set.len());
    for (name, library) in set {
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

fn dump(c: &mut Batch, _: Args) -> Result {
    let set = with_libraries(c, |_, _, set| Ok(set))?;
    payload::of_libraries(&mut c.db, set.libraries.values().map(|library| &library.code[..])).map(|it| c.out.bulk(it))
}

fn restore(c: &mut Batch, a: Args) -> Result {
    let policy = a.word(3);
    if a.len() > 4 {
        return Err(too_many(a));
    }
    if a.len() == 4 && !matches!(&*policy, "flush" | "append" | "replace") {
        return Err("ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.".into());
    }
    let source = verify(&a[2]).ok_or("ERR payload version or checksum are wrong")?;
    let mut reader = Reader { source, expanded_max_bytes: pavo_store::limits::NOTE_MAX_BYTES };
    let add_all = |loader: &mut Loader, set: &mut Libraries| {
        if &*policy == "flush" {
            *set = Libraries::default();
        }
        while !reader.source.is_empty() {
            if reader.array()? != [opcode::LIBRARY] {
                return Err("ERR given type is not a function".into());
            }
            let code = reader.string()?;
            let (name, _) = name_of(&code)?;
            if &*policy != "replace" && set.libraries.contains_key(&name) {
                return Err(format!("ERR Library {name} already exists").into());
            }
            loader.add(set, &code, true)?;
        }
        Ok(())
    };
    libraries::change(c, add_all)?;
    c.out.ok();
    restate::libraries(&mut c.call(), a)
}

fn stats(env: &mut Env, _: Args) -> Result {
    let slowest = env.server.scripts.roster.slowest();
    let running = slowest.iter().find_map(|running| Some((running.function.get()?, running.started)));
    if running.is_none() && slowest.iter().any(|running| running.is_busy.load(Relaxed)) {
        return Err(BUSY);
    }
    let set = env.server.scripts.libraries.lock().clone();
    let (libraries, functions) = set.map_or((0, 0), |set| (set.libraries.len(), set.functions.len()));
    let out = &mut *env.out;
    out.map(2);
    out.bulk("running_script");
    match running {
        Some(((name, command), started)) => {
            out.map(3);
            ["name", name, "command"].iter().for_each(|word| out.bulk(word));
            out.array(command.args().len());
            command.args().from(0).for_each(|word| out.bulk(word));
            out.bulk("duration_ms");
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
