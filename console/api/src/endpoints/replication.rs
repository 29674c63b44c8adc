//! This appliance's place among its copies, and a copy to take away.

use super::{Call, done};
use crate::condition::Link;
use crate::http::{Refusal, Response, Result};
use crate::info::{Info, Replica};
use alloc::boxed::Box;
use alloc::format;
use pavo_api::{log, runtime};
use pavo_redis::Server;
use pavo_store::limits::SNAPSHOTS_MAX;
use serde_json::{Value, json};

pub fn show(call: &mut Call<'_>) -> Result<Value> {
    let info = Info::fetch(&call.console.server, &[b"replication"]);
    let primary = Link::of(&info).map(|link| {
        json!({
            "address": format!("{}:{}", info.text("master_host").unwrap_or_default(), info.number("master_port")),
            "link": if link == Link::Syncing { Some("syncing") } else { info.text("master_link_status") },
            "state": link.name(),
            "synced_bytes": info.number("master_sync_read_bytes"),
            "silent_seconds": info.number("master_last_io_seconds_ago"),
            "error": info.text("master_link_error"),
        })
    });
    let describe = |Replica { address, lag_bytes, silent_seconds }| json!({ "address": address, "lag_bytes": lag_bytes, "silent_seconds": silent_seconds });
    Ok(json!({
        "role": if primary.is_some() { "replica" } else { "primary" },
        "offset": info.number("master_repl_offset"),
        "primary": primary,
        "replicas": info.replicas().map(describe).collect::<Value>(),
    }))
}

fn refusal(server: &Server, cause: &str) -> Refusal {
    let has_no_slot = server.store().snapshots().len() >= SNAPSHOTS_MAX;
    let remedy = if has_no_slot { "; a backup needs one of its own, so drop one" } else { "" };
    Refusal::new(503, format!("{cause}{remedy}"))
}

pub fn backup(call: &mut Call<'_>) -> Result<Response> {
    let (server, name) = (call.console.server.clone(), format!("pavo-{}.rdb", runtime().unix_micros() / 1_000_000));
    let produce = move |sink: &mut dyn FnMut(&[u8]) -> bool| {
        server.export(&mut |bytes, _, _| sink(bytes)).map(drop).map_err(|cause| {
            log!("a backup has failed: {cause}");
            refusal(&server, &cause)
        })
    };
    Ok(Response::download(&name, Box::new(produce)))
}

/// Starts a backup, and gives it up at its first bytes. A page cannot read why a download has failed, so it asks first.
pub fn check_backup(call: &mut Call<'_>) -> Result<Value> {
    let (server, mut has_started) = (&call.console.server, false);
    let outcome = server.export(&mut |_, _, _| {
        has_started = true;
        false
    });
    match outcome {
        Err(cause) if !has_started => Err(refusal(server, &cause)),
        _ => Ok(done()),
    }
}
