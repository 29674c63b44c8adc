//! Clients, a busy script, the slow log and the system's log.

use super::{Call, done};
use crate::http::{Refusal, Result};
use crate::limits::{PAGE_CLIENTS, SLOW_COMMANDS_SHOWN};
use crate::redis::Parts;
use crate::text::escape;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use pavo_api::{Instant, turn};
use serde_json::{Map, Value, json};

const CLIENT_FIELDS: [&str; 9] = ["id", "addr", "name", "user", "db", "age", "idle", "flags", "cmd"];
const SEARCHED_FIELDS: [&str; 5] = ["id", "addr", "name", "user", "cmd"];

/// From a line of `CLIENT LIST`.
fn field<'a>(line: &'a [u8], name: &str) -> &'a [u8] {
    let value = |pair: &'a [u8]| pair.strip_prefix(name.as_bytes())?.strip_prefix(b"=");
    line.split(|&byte| byte == b' ').find_map(value).unwrap_or_default()
}

fn id_of(line: &[u8]) -> u64 {
    str::from_utf8(field(line, "id")).ok().and_then(|id| id.parse().ok()).unwrap_or(0)
}

/// `CLIENT LIST` is in the order of ids, which is what pages go by.
pub fn clients(call: &mut Call<'_>) -> Result<Value> {
    let search = if call.has("search") { call.text("search")? } else { String::new() };
    let (search, after) = (search.trim().as_bytes(), call.number("after")?);
    let reply = call.redis.call(&[b"CLIENT", b"LIST"])?;
    let lines = reply.bytes().split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    let has_search = |text: &[u8]| text.windows(search.len()).any(|part| part.eq_ignore_ascii_case(search));
    let (mut total, mut matching) = (0, Vec::new());
    for line in lines {
        turn::spend(8 * turn::STEP_WORK);
        total += 1;
        if search.is_empty() || SEARCHED_FIELDS.iter().any(|name| has_search(field(line, name))) {
            matching.push(line);
        }
    }
    let rest = &matching[matching.partition_point(|line| id_of(line) <= after)..];
    let client = |line: &&[u8]| -> Map<String, Value> {
        CLIENT_FIELDS.into_iter().map(|name| (name.into(), escape(field(line, name)).into())).collect()
    };
    Ok(json!({
        "total": total,
        "matching": matching.len(),
        "clients": rest.iter().take(PAGE_CLIENTS).map(client).collect::<Value>(),
        "next": (rest.len() > PAGE_CLIENTS).then(|| id_of(rest[PAGE_CLIENTS - 1]).to_string()),
    }))
}

pub fn disconnect(call: &mut Call<'_>) -> Result<Value> {
    let id = call.text("id")?;
    match call.redis.call(&[b"CLIENT", b"KILL", b"ID", id.as_bytes()])?.integer() {
        Some(0) => Err(Refusal::new(404, "no client has this id")),
        _ => Ok(done()),
    }
}

pub fn kill_script(call: &mut Call<'_>) -> Result<Value> {
    const NONE: &str = "no script is busy";
    // The commands would otherwise kill whichever script began first.
    if !call.console.server.is_busy() {
        return Err(Refusal::new(404, NONE));
    }
    let killed = call.redis.call(&[b"SCRIPT", b"KILL"]).or_else(|refusal| {
        let is_function = refusal.message.starts_with("BUSY ");
        if is_function { call.redis.call(&[b"FUNCTION", b"KILL"]) } else { Err(refusal) }
    });
    killed.map(|_| done()).map_err(|refusal| match refusal.message.split_once(' ') {
        Some(("NOTBUSY", _)) => Refusal::new(404, NONE),
        Some(("UNKILLABLE", _)) => {
            Refusal::new(422, "the script has written; wait for its end, or stop the appliance with SHUTDOWN NOSAVE")
        }
        _ => refusal,
    })
}

pub fn slow_log(call: &mut Call<'_>) -> Result<Value> {
    let reply = call.redis.call(&[b"SLOWLOG", b"GET", SLOW_COMMANDS_SHOWN.to_string().as_bytes()])?;
    let entries = reply.items().iter().filter_map(|entry| {
        let [id, time, duration, command, client, ..] = entry.items() else { return None };
        Some(json!({
            "id": id.integer(),
            "time": time.integer(),
            "duration_us": duration.integer(),
            "command": command.items().iter().map(|word| escape(word.bytes())).collect::<Value>(),
            "client": escape(client.bytes()),
        }))
    });
    Ok(json!({ "entries": entries.collect::<Value>() }))
}

pub fn clear_slow_log(call: &mut Call<'_>) -> Result<Value> {
    call.redis.call(&[b"SLOWLOG", b"RESET"]).map(|_| done())
}

pub fn system_log(call: &mut Call<'_>) -> Result<Value> {
    let line = |(at, text): (Instant, String)| json!({ "uptime_ms": at.0 / 1_000_000, "text": text });
    Ok(json!({ "lines": (call.console.log)().into_iter().map(line).collect::<Value>() }))
}
