//! How the appliance is doing.

use super::Call;
use crate::console::Console;
use crate::http::{Response, Result};
use crate::info::Info;
use crate::redis::Redis;
use crate::warnings;
use alloc::format;
use alloc::string::String;
use serde_json::{Map, Value, json};

pub fn health(console: &Console) -> Response {
    let (status, word) = match Info::fetch(&mut Redis::new(console.server.session()), &[b"pavo"]) {
        Err(_) => (503, "unavailable"),
        Ok(info) if info.number("read_only") != 0 => (503, "read-only"),
        Ok(info) if info.number("volume_full") != 0 => (503, "full"),
        Ok(_) => (200, "ok"),
    };
    Response::text(status, "text/plain", format!("{word}\n"))
}

/// A whole number as a number. Ids that happen to be all digits stay text.
fn typed(name: &str, text: &str) -> Value {
    match text.parse::<i64>() {
        Ok(number) if !name.ends_with("id") && !name.ends_with("serial") && !name.ends_with("sha1") => number.into(),
        _ => text.into(),
    }
}

pub fn stats(call: &mut Call<'_>) -> Result<Value> {
    let info = Info::fetch(&mut call.redis, &[])?;
    let mut fields: Map<String, Value> = info.fields().map(|(name, text)| (name.into(), typed(name, text))).collect();
    fields.insert("keys".into(), info.databases().map(|database| database.keys).sum::<u64>().into());
    fields.insert("keys_expiring".into(), info.databases().map(|database| database.expiring).sum::<u64>().into());
    let mut answer = json!({ "warnings": warnings::list(&info, call.open), "logged_in": call.logged_in });
    answer["info"] = fields.into();
    Ok(answer)
}

pub fn history(call: &mut Call<'_>) -> Result<Value> {
    let after = call.number("after")?;
    Ok(call.console.history.lock().after(after))
}
