//! `EVAL` and `SCRIPT`.

use crate::prelude::*;
use crate::scripting::{self, key_count, may_write};
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use pavo_lua::{Invocation, Lua, Passing, sha1_hex};

pub const RUNS: u32 = SCRIPT | NOSCRIPT | ALONE;
const USAGE: &str = "script numkeys [key ...] [argument ...]";
const SHA_USAGE: &str = "sha1 numkeys [key ...] [argument ...]";

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data("eval", -3, RUNS | MAY_WRITE, Keys::Counted(2), |c, a| eval(c, a, false), USAGE, "Runs a Lua script as one batch."),
    Command::data("eval_ro", -3, RUNS | READ, Keys::Counted(2), |c, a| eval(c, a, true), USAGE, "Runs a script that may not write."),
    Command::data("evalsha", -3, RUNS | MAY_WRITE, Keys::Counted(2), |c, a| evalsha(c, a, false), SHA_USAGE, "Runs a script that was sent before."),
    Command::data("evalsha_ro", -3, RUNS | READ, Keys::Counted(2), |c, a| evalsha(c, a, true), SHA_USAGE, "Runs a script that was sent before, and may not write."),
    Command::data("script|load", 3, NOSCRIPT | ALONE, Keys::NONE, load, "script", "Keeps a script until a restart, and returns its SHA-1."),
    Command::plain("script|exists", -3, NOSCRIPT, exists, "sha1 [sha1 ...]", "Says which scripts are kept."),
    Command::data("script|flush", -2, NOSCRIPT | ALONE, Keys::NONE, flush, "[ASYNC|SYNC]", "Forgets all scripts."),
    Command::plain("script|kill", 2, NOSCRIPT | WHILE_BUSY, |env, _| scripting::kill(env, Passing::Globals), "", "Stops the running script, if it has not written."),
];

type Sha = [u8; 40];

#[derive(Clone)]
struct Script {
    source: Arc<[u8]>,
    /// What the flags on its first line say, if it has such a line.
    declares_writes: Option<bool>,
    /// It came by `SCRIPT LOAD`, so its sender may count on it staying.
    is_pinned: bool,
}

#[derive(Default)]
pub struct Cache {
    scripts: BTreeMap<Sha, Script>,
    pub bytes: usize,
}

impl Script {
    fn size(&self) -> usize {
        self.source.len() + 128
    }
}

impl Cache {
    pub fn len(&self) -> usize {
        self.scripts.len()
    }

    fn insert(&mut self, sha: Sha, script: Script) -> Result {
        let most = scripting::memory_max_bytes() / limits::SCRIPT_SOURCES_DIVISOR;
        if self.bytes + script.size() > most {
            self.scripts.retain(|_, kept| kept.is_pinned);
            self.bytes = self.scripts.values().map(Script::size).sum();
        }
        if self.bytes + script.size() > most {
            return Err(format!("ERR scripts may take {most} bytes in all; SCRIPT FLUSH makes room").into());
        }
        self.bytes += script.size();
        self.scripts.insert(sha, script);
        Ok(())
    }
}

/// The words of a first line that starts with `#!`, and the rest, which keeps the line's end so that lines count right.
pub fn split_shebang(source: &[u8]) -> Option<(impl Iterator<Item = &[u8]>, Option<&[u8]>)> {
    let rest = source.strip_prefix(b"#!")?;
    let end = rest.iter().position(|&byte| byte == b'\n');
    let words = rest[..end.unwrap_or(rest.len())].split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    Some((words, end.map(|end| &rest[end..])))
}

fn parse(source: &[u8], is_pinned: bool) -> Result<Script> {
    let Some((mut words, body)) = split_shebang(source) else {
        return Ok(Script { source: source.into(), declares_writes: None, is_pinned });
    };
    let body = body.ok_or("ERR Invalid script shebang")?;
    match words.next().unwrap_or_default() {
        b"lua" => {}
        engine => return Err(format!("ERR Unexpected engine in script shebang: #!{}", lossy(engine)).into()),
    }
    let mut writes = true;
    for option in words {
        let flags = option
            .strip_prefix(b"flags=")
            .ok_or_else(|| format!("ERR Unknown lua shebang option: {}", lossy(option)))?;
        for flag in flags.split(|&byte| byte == b',').filter(|_| !flags.is_empty()) {
            if !pavo_lua::FLAGS.iter().any(|known| known.as_bytes() == flag) {
                return Err(format!("ERR Unexpected flag in script shebang: {}", lossy(flag)).into());
            }
            writes &= flag != b"no-writes";
        }
    }
    Ok(Script { source: body.into(), declares_writes: Some(writes), is_pinned })
}

/// Lends out the state of `EVAL`. One that has grown large is dropped, and scripts are compiled again as they are used.
fn with_lua<T>(c: &mut Call, body: impl FnOnce(&mut Call, &mut Lua) -> Result<T>) -> Result<T> {
    let idle = c.server.scripts.lua.lock().take();
    let mut lua = idle.map_or_else(scripting::new_lua, Ok)?;
    let result = body(c, &mut lua);
    if !lua.is_crowded() {
        *c.server.scripts.lua.lock() = Some(lua);
    }
    result
}

fn keep(c: &mut Call, source: &[u8], is_pinned: bool) -> Result<(Sha, Script)> {
    let (sha, cache) = (sha1_hex(source), &c.server.scripts.cache);
    if let Some(script) = cache.lock().scripts.get_mut(&sha) {
        script.is_pinned |= is_pinned;
        return Ok((sha, script.clone()));
    }
    c.charge(source.len())?;
    let script = parse(source, is_pinned)?;
    with_lua(c, |_, lua| Ok(lua.compile(&sha, &script.source)?))?;
    cache.lock().insert(sha, script.clone())?;
    Ok((sha, script))
}

fn run(c: &mut Call, a: Args, keys: usize, (sha, script): (Sha, Script), is_read_only: bool) -> Result {
    let may_write = may_write(is_read_only, script.declares_writes)?;
    with_lua(c, |c, lua| {
        if !lua.has(&sha) {
            lua.compile(&sha, &script.source)?;
        }
        let name = str::from_utf8(&sha).unwrap_or_default();
        let words = &mut a.from(3);
        scripting::run(c, a, lua, Invocation { handle: &sha, name, passing: Passing::Globals, words, keys }, may_write)
    })
}

fn eval(c: &mut Call, a: Args, is_read_only: bool) -> Result {
    let keys = key_count(a, NOT_INTEGER)?;
    let script = keep(c, &a[1], false)?;
    run(c, a, keys, script, is_read_only)
}

fn find(cache: &Cache, sha: &[u8]) -> Option<(Sha, Script)> {
    let sha = Sha::try_from(sha).ok()?.map(|digit| digit.to_ascii_lowercase());
    Some((sha, cache.scripts.get(&sha)?.clone()))
}

fn evalsha(c: &mut Call, a: Args, is_read_only: bool) -> Result {
    const UNKNOWN: Error = Error::text("NOSCRIPT No matching script. Please use EVAL.");
    let keys = if a[1].len() == size_of::<Sha>() { key_count(a, NOT_INTEGER)? } else { return Err(UNKNOWN) };
    let script = find(&c.server.scripts.cache.lock(), &a[1]).ok_or(UNKNOWN)?;
    run(c, a, keys, script, is_read_only)
}

fn load(c: &mut Call, a: Args) -> Result {
    let (sha, _) = keep(c, &a[2], true)?;
    c.out.bulk(sha);
    Ok(())
}

fn exists(env: &mut Env, a: Args) -> Result {
    env.out.array(a.len() - 2);
    for sha in a.from(2) {
        let is_kept = find(&env.server.scripts.cache.lock(), sha).is_some();
        env.out.integer(is_kept.into());
    }
    Ok(())
}

pub fn has_flush_mode(a: Args) -> bool {
    a.len() == 2 || a.len() == 3 && (a.is(2, "sync") || a.is(2, "async"))
}

fn flush(c: &mut Call, a: Args) -> Result {
    if !has_flush_mode(a) {
        return Err("ERR SCRIPT FLUSH only support SYNC|ASYNC option".into());
    }
    *c.server.scripts.cache.lock() = Cache::default();
    *c.server.scripts.lua.lock() = None;
    c.out.ok();
    Ok(())
}
