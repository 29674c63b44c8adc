//! `EVAL` and `SCRIPT`.

use super::prelude::*;
use crate::execute::Shared;
use crate::interpreters::cache::{Script, Sha, Slot};
use crate::interpreters::split_shebang;
use crate::scripting::{self, key_count, may_write, refusal, with_interpreter};
use alloc::sync::Arc;
use pavo_api::turn;
use pavo_data::limits::CHUNK_BYTES;
use pavo_lua::limits::SOURCE_MAX_BYTES;
use pavo_lua::{Invocation, Passing, sha1_hex};

pub const RUNS: u32 = SCRIPT | NOSCRIPT;
const USAGE: &str = "script numkeys [key ...] [argument ...]";
const SHA_USAGE: &str = "sha1 numkeys [key ...] [argument ...]";

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::batch(("eval", "2.6.0", -3), RUNS | MAY_WRITE, &[counted_keys(2, RW | ACCESS | UPDATE)],
        |c, a| eval(c, a, false), USAGE, "Runs a Lua script as one batch."),
    Command::batch(("eval_ro", "7.0.0", -3), RUNS | READ, &[counted_keys(2, RO | ACCESS)], |c, a| eval(c, a, true),
        USAGE, "Runs a script that may not write."),
    Command::batch(("evalsha", "2.6.0", -3), RUNS | BY_SHA | MAY_WRITE, &[counted_keys(2, RW | ACCESS | UPDATE)],
        |c, a| evalsha(c, a, false), SHA_USAGE, "Runs a script that was sent before."),
    Command::batch(("evalsha_ro", "7.0.0", -3), RUNS | READ, &[counted_keys(2, RO | ACCESS)],
        |c, a| evalsha(c, a, true), SHA_USAGE, "Runs a script that was sent before, and may not write."),
    Command::batch(("script|load", "2.6.0", 3), NOSCRIPT, &[], load,
        "script", "Keeps a script until a restart, and returns its SHA-1."),
    Command::plain(("script|exists", "2.6.0", -3), NOSCRIPT, exists,
        "sha1 [sha1 ...]", "Says which scripts are kept."),
    Command::plain(("script|show", "8.0.0", 3), NOSCRIPT, show, "sha1", "Returns a script that is kept."),
    Command::batch(("script|flush", "2.6.0", -2), NOSCRIPT, &[], flush, "[ASYNC|SYNC]", "Forgets all scripts."),
    Command::plain(("script|kill", "2.6.0", 2), NOSCRIPT | WHILE_BUSY, |env, _| scripting::kill(env, Passing::Globals),
        "", "Stops the busy scripts, or else the oldest one, unless they have written."),
];

fn copy(c: &mut Batch, source: &[u8]) -> Result<Vec<u8>> {
    let mut copy = c.db.buffer(source.len())?;
    for piece in source.chunks(CHUNK_BYTES) {
        turn::spend(piece.len());
        copy.extend_from_slice(piece);
    }
    Ok(copy)
}

fn parse(c: &mut Batch, source: &[u8]) -> Result<Script> {
    let Some((mut words, body)) = split_shebang(source) else {
        let (allows_oom, shuns_cluster, may_cross_slots) = (false, false, true);
        return Ok(Script {
            source: copy(c, source)?,
            body_start: 0,
            declares_writes: None,
            allows_oom,
            shuns_cluster,
            may_cross_slots,
        });
    };
    let body = body.ok_or("ERR Invalid script shebang")?;
    match words.next().unwrap_or_default() {
        b"lua" => {}
        engine => return Err(format!("ERR Unexpected engine in script shebang: #!{}", lossy(engine)).into()),
    }
    let (mut writes, mut allows_oom, mut shuns_cluster, mut may_cross_slots) = (true, false, false, false);
    for option in words {
        let flags = option
            .strip_prefix(b"flags=")
            .ok_or_else(|| format!("ERR Unknown lua shebang option: {}", lossy(option)))?;
        for flag in flags.split(|&byte| byte == b',').filter(|_| !flags.is_empty()) {
            if !pavo_lua::FLAGS.iter().any(|known| known.as_bytes() == flag) {
                return Err(format!("ERR Unexpected flag in script shebang: {}", lossy(flag)).into());
            }
            writes &= flag != b"no-writes";
            allows_oom |= flag == b"allow-oom";
            shuns_cluster |= flag == b"no-cluster";
            may_cross_slots |= flag == b"allow-cross-slot-keys";
        }
    }
    Ok(Script {
        source: copy(c, source)?,
        body_start: source.len() - body.len(),
        declares_writes: Some(writes),
        allows_oom,
        shuns_cluster,
        may_cross_slots,
    })
}

/// The script that `source` is, and whether the cache has it.
fn identify(c: &mut Batch, source: &[u8]) -> Result<(Sha, Arc<Script>, bool)> {
    if source.len() > SOURCE_MAX_BYTES {
        return Err(format!("ERR the script has {} bytes, and the limit is {SOURCE_MAX_BYTES}", source.len()).into());
    }
    let (cache, slot) = (&c.server.scripts.cache, Slot::of(source));
    if let Some((sha, script)) = slot.and_then(|slot| cache.lock().recent(slot)).filter(|it| it.1.source == source) {
        turn::spend(source.len());
        return Ok((sha, script, true));
    }
    let sha = sha1_hex(source);
    slot.inspect(|&slot| cache.lock().note(slot, sha));
    let cached = cache.lock().get(&sha);
    Ok(match cached {
        Some(script) => (sha, script, true),
        None => (sha, Arc::new(parse(c, source)?), false),
    })
}

fn keep(c: &Batch, sha: Sha, script: &Arc<Script>, is_pinned: bool) -> Result {
    let most = c.server.scripts.part(limits::SCRIPT_SOURCES_DIVISOR);
    let forgotten = c.server.scripts.cache.lock().insert(sha, script, is_pinned, most);
    Ok(forgotten
        .map(drop)
        .ok_or_else(|| format!("ERR scripts may take {most} bytes in all; SCRIPT FLUSH makes room"))?)
}

fn run(c: &mut Batch, a: Args, keys: usize, found: (Sha, Arc<Script>, bool), is_read_only: bool) -> Result {
    let (sha, script, is_cached) = found;
    with_interpreter(c, Passing::Globals, |c, interpreter, supervision| {
        interpreter.compile(&sha, script.body(), supervision).map_err(refusal)?;
        if !is_cached {
            // It runs whether or not there is room to keep it.
            let _ = keep(c, sha, &script, false);
        }
        let may_write = may_write(is_read_only, script.declares_writes)?;
        scripting::place(c, script.declares_writes == Some(true), script.shuns_cluster, script.may_cross_slots)?;
        if script.allows_oom {
            scripting::allow_oom(c);
        }
        let (name, words) = (str::from_utf8(&sha).unwrap_or_default(), &mut a.from(3));
        let script = Invocation { handle: &sha, name, passing: Passing::Globals, words, keys };
        scripting::run(c, a, &mut interpreter.lua, supervision, script, may_write)
    })
}

fn eval(c: &mut Batch, a: Args, is_read_only: bool) -> Result {
    let keys = key_count(a, NOT_INTEGER)?;
    let found = identify(c, &a[1])?;
    run(c, a, keys, found, is_read_only)
}

fn find(server: &Shared, sha: &[u8]) -> Option<(Sha, Arc<Script>, bool)> {
    let sha = Sha::try_from(sha).ok()?.map(|digit| digit.to_ascii_lowercase());
    Some((sha, server.scripts.cache.lock().get(&sha)?, true))
}

fn evalsha(c: &mut Batch, a: Args, is_read_only: bool) -> Result {
    const UNKNOWN: Error = Error::text("NOSCRIPT No matching script. Please use EVAL.");
    let keys = if a[1].len() == size_of::<Sha>() { key_count(a, NOT_INTEGER)? } else { return Err(UNKNOWN) };
    let script = find(c.server, &a[1]).ok_or(UNKNOWN)?;
    run(c, a, keys, script, is_read_only)
}

fn load(c: &mut Batch, a: Args) -> Result {
    let (sha, script, _) = identify(c, &a[2])?;
    with_interpreter(c, Passing::Globals, |c, interpreter, supervision| {
        interpreter.lua.compile(&sha, script.body(), supervision).map_err(refusal)?;
        keep(c, sha, &script, true)
    })?;
    c.out.bulk(sha);
    Ok(())
}

fn exists(env: &mut Env, a: Args) -> Result {
    env.out.array(a.len() - 2);
    for sha in a.from(2) {
        turn::step();
        let is_kept = find(env.server, sha).is_some();
        env.out.integer(is_kept.into());
    }
    Ok(())
}

fn show(env: &mut Env, a: Args) -> Result {
    let (_, script, _) = find(env.server, &a[2]).ok_or("NOSCRIPT No matching script.")?;
    env.out.bulk(&script.source);
    Ok(())
}

pub fn has_flush_mode(a: Args) -> bool {
    a.len() == 2 || a.len() == 3 && (a.is(2, "sync") || a.is(2, "async"))
}

fn flush(c: &mut Batch, a: Args) -> Result {
    if !has_flush_mode(a) {
        return Err("ERR SCRIPT FLUSH only support SYNC|ASYNC option".into());
    }
    let _forgotten = core::mem::take(&mut *c.server.scripts.cache.lock());
    c.server.scripts.retire(Passing::Globals, None);
    c.out.ok();
    Ok(())
}
