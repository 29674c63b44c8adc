//! Who holds the cache, and the rules that decide it.

use super::{Call, done};
use crate::http::{Refusal, Result};
use crate::redis::Parts;
use crate::text::escape;
use alloc::vec::Vec;
use pavo_api::block::BLOCK_BYTES;
use pavo_api::volume::Holding;
use pavo_store::class;
use serde_json::{Value, json};

fn bytes(holding: &Holding) -> u64 {
    holding.pages * BLOCK_BYTES as u64
}

pub fn show(call: &mut Call<'_>) -> Result<Value> {
    let server = &call.console.server;
    let volume = server.store().mapping();
    let (stats, holdings, rules) = (volume.stats(), volume.holdings(), server.rules());
    let holding = |holding: &Holding| {
        let rule = rules.iter().find(|rule| Some(rule.owner) == holding.owner);
        json!({
            "priority": holding.priority.0,
            "class": class::name(holding.class),
            "rule": rule.map(|rule| escape(&rule.prefix)),
            "bytes": bytes(holding),
        })
    };
    let rule = |rule: &pavo_redis::Rule| {
        json!({
            "prefix": escape(&rule.prefix),
            "priority": rule.priority,
            "bytes": holdings.iter().filter(|holding| holding.owner == Some(rule.owner)).map(bytes).sum::<u64>(),
            "hits": rule.hits,
            "misses": rule.misses,
        })
    };
    let mut by_prefix: Vec<_> = rules.iter().collect();
    by_prefix.sort_by_key(|rule| &rule.prefix);
    Ok(json!({
        "size_bytes": stats.cache_size_bytes,
        "used_bytes": stats.cache_used_bytes,
        "dirty_bytes": stats.cache_dirty_bytes,
        "holdings": holdings.iter().map(holding).collect::<Value>(),
        "rules": by_prefix.into_iter().map(rule).collect::<Value>(),
    }))
}

pub fn set_rule(call: &mut Call<'_>) -> Result<Value> {
    let (prefix, priority) = (call.bytes("prefix")?, call.text("priority")?);
    call.redis.call(&[b"PAVO.PRIORITY", b"SET", &prefix, priority.as_bytes()]).map(|_| done())
}

pub fn remove_rule(call: &mut Call<'_>) -> Result<Value> {
    let prefix = call.bytes("prefix")?;
    match call.redis.call(&[b"PAVO.PRIORITY", b"DEL", &prefix])?.integer() {
        Some(0) => Err(Refusal::new(404, "no rule has this prefix")),
        _ => Ok(done()),
    }
}
