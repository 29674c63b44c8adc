//! How the appliance is doing.

use super::Call;
use crate::condition::{READINESS_SECTIONS, Space, unready};
use crate::http::{Response, Result};
use crate::info::Info;
use crate::text::escape;
use crate::warnings;
use alloc::format;
use alloc::string::String;
use pavo_redis::Server;
use serde_json::{Map, Value, json};

fn probe(trouble: Option<&str>) -> Response {
    Response::text(if trouble.is_some() { 503 } else { 200 }, "text/plain", format!("{}\n", trouble.unwrap_or("ok")))
}

pub fn health(server: &Server) -> Response {
    let store = server.store().stats();
    let troubles = [(store.read_only.is_some(), "read-only"), (store.full, "full"), (server.is_busy(), "busy")];
    probe(troubles.into_iter().find_map(|(is_so, word)| is_so.then_some(word)))
}

pub fn readiness(server: &Server) -> Response {
    probe(unready(&Info::fetch(server, READINESS_SECTIONS), server))
}

/// What the page's frame shows, whatever the user's rights. Any command would tell as much.
pub fn session(call: &mut Call<'_>) -> Result<Value> {
    Ok(json!({
        "user": escape(call.redis.user()),
        "logged_in": call.logged_in,
        "script_busy": call.console.server.is_busy(),
        "in_cluster": call.console.server.is_cluster_up().is_some(),
    }))
}

/// A whole number as a number. Ids that happen to be all digits stay text.
fn typed(name: &str, text: &str) -> Value {
    match text.parse::<i64>() {
        Ok(number) if !name.ends_with("id") && !name.ends_with("serial") && !name.ends_with("sha1") => number.into(),
        _ => text.into(),
    }
}

pub fn stats(call: &mut Call<'_>) -> Result<Value> {
    let server = &call.console.server;
    let info = Info::fetch(server, &[]);
    let mut fields: Map<String, Value> = info.fields().map(|(name, text)| (name.into(), typed(name, text))).collect();
    fields.insert("keys".into(), info.databases().map(|database| database.keys).sum::<u64>().into());
    fields.insert("keys_expiring".into(), info.databases().map(|database| database.expiring).sum::<u64>().into());
    let Space { taken_bytes, room_bytes, .. } = Space::of(&info);
    let mut answer = json!({
        "warnings": warnings::list(&info, server, call.open),
        "space": { "taken_bytes": taken_bytes, "room_bytes": room_bytes },
        "logged_in": call.logged_in,
    });
    answer["info"] = fields.into();
    Ok(answer)
}

pub fn history(call: &mut Call<'_>) -> Result<Value> {
    let after = call.number("after")?;
    Ok(call.console.history.lock().after(after))
}
