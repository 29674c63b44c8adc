//! Clients, the slow log and the system's log.

use super::{Call, done};
use crate::http::{Refusal, Result};
use crate::limits::{CLIENTS_SHOWN, SLOW_COMMANDS_SHOWN};
use crate::redis::Parts;
use crate::text::escape;
use alloc::string::{String, ToString};
use pavo_api::Instant;
use serde_json::{Map, Value, json};

const CLIENT_FIELDS: [&str; 9] = ["id", "addr", "name", "user", "db", "age", "idle", "flags", "cmd"];

pub fn clients(call: &mut Call<'_>) -> Result<Value> {
    let reply = call.redis.call(&[b"CLIENT", b"LIST"])?;
    let lines = reply.bytes().split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    let client = |line: &[u8]| -> Map<String, Value> {
        let field = |pair: &[u8]| {
            let value = |name: &str| pair.strip_prefix(name.as_bytes())?.strip_prefix(b"=");
            CLIENT_FIELDS.into_iter().find_map(|name| Some((name.into(), escape(value(name)?).into())))
        };
        line.split(|&byte| byte == b' ').filter_map(field).collect()
    };
    Ok(json!({ "total": lines.clone().count(), "clients": lines.take(CLIENTS_SHOWN).map(client).collect::<Value>() }))
}

pub fn disconnect(call: &mut Call<'_>) -> Result<Value> {
    let id = call.text("id")?;
    match call.redis.call(&[b"CLIENT", b"KILL", b"ID", id.as_bytes()])?.integer() {
        Some(0) => Err(Refusal::new(404, "no client has this id")),
        _ => Ok(done()),
    }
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
