//! The settings table, with its values.

use super::{Call, done};
use crate::http::Result;
use alloc::string::String;
use pavo_api::runtime;
use pavo_redis::settings::Kind;
use pavo_redis::{Settings, Standing, stored_settings};
use serde_json::{Value, json};

fn name_of(standing: Standing) -> &'static str {
    match standing {
        Standing::Saved => "saved",
        Standing::Unsaved => "unsaved",
        Standing::Given => "given",
        Standing::Overridden => "overridden",
    }
}

pub fn list(call: &mut Call<'_>) -> Result<Value> {
    let memory_bytes = runtime().stats().memory_bytes;
    let (current, defaults) = (call.console.server.settings(), Settings::new(memory_bytes));
    let rows = current.iter().zip(defaults.iter()).zip(call.console.server.standings());
    let rows = rows.map(|(((row, _, value), (_, _, default)), standing)| {
        let mut described = match row.kind {
            Kind::Choice(words) => json!({ "kind": "choice", "choices": words }),
            Kind::Integer(min, max) => json!({ "kind": "integer", "min": min, "max": max }),
            Kind::Size(min, max) => json!({ "kind": "size", "min": min, "max": max(memory_bytes as i64) }),
            Kind::Text | Kind::Form(..) | Kind::Events => json!({ "kind": "text" }),
            Kind::Only(_) => json!({ "kind": "fixed" }),
        };
        for (name, field) in [
            ("name", row.name.into()),
            ("value", String::from_utf8_lossy(if row.secret { b"" } else { value }).into()),
            ("default", String::from_utf8_lossy(default).into()),
            ("is_default", (value == default).into()),
            ("help", row.help.into()),
            ("boot_only", row.boot_only.into()),
            ("stored_at_once", row.guards_access.into()),
            ("secret", row.secret.into()),
            ("standing", name_of(standing).into()),
        ] {
            described[name] = field;
        }
        described
    });
    Ok(json!({ "settings": rows.collect::<Value>() }))
}

pub fn change(call: &mut Call<'_>) -> Result<Value> {
    let (name, value) = (call.text("name")?, call.text("value")?);
    let changed = call.redis.call(&[b"CONFIG", b"SET", name.as_bytes(), value.as_bytes()]);
    changed.map(|_| done()).map_err(|mut refusal| {
        // Redis's wording starts by naming the command and the setting, which the caller knows.
        if let Some((_, cause)) = refusal.message.split_once("') - ") {
            refusal.message = cause.replacen("argument(s)", "argument", 1).replacen("argument", "the value", 1);
        }
        refusal
    })
}

pub fn save(call: &mut Call<'_>) -> Result<Value> {
    let store = call.console.server.store();
    let stored = || stored_settings(store, runtime().stats().memory_bytes).0;
    let before = stored();
    call.redis.call(&[b"CONFIG", b"REWRITE"])?;
    let (after, mut answer) = (stored(), done());
    let changed = before.iter().zip(after.iter()).filter(|((_, _, old), (_, _, new))| old != new);
    answer["saved"] = changed.map(|((row, _, _), _)| row.name).collect();
    Ok(answer)
}
