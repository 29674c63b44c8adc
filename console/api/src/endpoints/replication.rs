//! This appliance's place among its copies, and a copy to take away.

use super::Call;
use crate::http::{Response, Result};
use crate::info::Info;
use alloc::boxed::Box;
use alloc::format;
use alloc::vec::Vec;
use pavo_api::{log, runtime};
use serde_json::{Value, json};

pub fn show(call: &mut Call<'_>) -> Result<Value> {
    let info = Info::fetch(&mut call.redis, &[b"replication"])?;
    let offset = info.number("master_repl_offset");
    let describe = |line: &str| {
        let part = |name: &str| line.split(',').find_map(|part| part.strip_prefix(name)).unwrap_or_default();
        let number = |name| part(name).parse::<u64>().unwrap_or(0);
        let is_online = part("state=") == "online";
        json!({
            "address": format!("{}:{}", part("ip="), part("port=")),
            "lag_bytes": is_online.then(|| offset.saturating_sub(number("offset="))),
            "silent_seconds": number("lag="),
        })
    };
    let lines = (0..info.number("connected_slaves")).filter_map(|number| info.text(&format!("slave{number}")));
    let primary = info.text("master_host").map(|host| {
        let is_syncing = info.number("master_sync_in_progress") != 0;
        json!({
            "address": format!("{host}:{}", info.number("master_port")),
            "link": if is_syncing { Some("syncing") } else { info.text("master_link_status") },
            "synced_bytes": info.number("master_sync_read_bytes"),
            "silent_seconds": info.number("master_last_io_seconds_ago"),
            "error": info.text("master_link_error"),
        })
    });
    let role = if primary.is_some() { "replica" } else { "primary" };
    Ok(
        json!({ "role": role, "offset": offset, "primary": primary, "replicas": lines.map(describe).collect::<Vec<_>>() }),
    )
}

pub fn backup(call: &mut Call<'_>) -> Result<Response> {
    let (server, name) = (call.console.server.clone(), format!("pavo-{}.rdb", runtime().unix_micros() / 1_000_000));
    let produce = move |sink: &mut dyn FnMut(&[u8]) -> bool| {
        server.export(&mut |bytes, _, _| sink(bytes)).inspect_err(|cause| log!("a backup has failed: {cause}")).is_ok()
    };
    Ok(Response::download(&name, Box::new(produce)))
}
