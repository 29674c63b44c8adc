//! The volume, its device, its damage and its snapshots.

use super::{Call, done};
use crate::http::Result;
use crate::redis::Parts;
use crate::text::escape;
use alloc::string::String;
use core::iter;
use serde_json::{Value, json};

pub fn show(call: &mut Call<'_>) -> Result<Value> {
    let store = call.console.server.store();
    let (stats, device) = (store.stats(), store.mapping().stats());
    let level = |level: usize, records: u64, bytes: u64| json!({ "level": level, "records": records, "bytes": bytes });
    let on_volume = (1..).zip(&stats.levels).filter(|(_, it)| it.entries > 0);
    let on_volume = on_volume.map(|(number, it)| level(number, it.entries, it.bytes));
    let snapshots = store.snapshots().into_iter().map(|snapshot| {
        let created = snapshot.created_unix_micros / 1_000_000;
        json!({ "name": escape(&snapshot.name), "created": created, "held_bytes": snapshot.held_bytes })
    });
    Ok(json!({
        "volume_bytes": stats.volume_size_bytes,
        "used_bytes": stats.volume_used_bytes,
        "log_bytes": stats.log_bytes,
        "garbage_bytes": stats.garbage_bytes,
        "collected_segments": stats.collected_segments,
        "spills": stats.spills,
        "commits": stats.commits,
        "write_amplification": (stats.user_bytes > 0).then(|| device.written_bytes as f64 / stats.user_bytes as f64),
        "levels": iter::once(level(0, stats.l0_entries, stats.l0_bytes)).chain(on_volume).collect::<Value>(),
        "device": {
            "driver": device.driver,
            "serial": device.serial,
            "read_bytes": device.read_bytes,
            "written_bytes": device.written_bytes,
            "flushes": device.flushes,
            "queue_depth_peak": device.queue_depth_peak,
            "read_errors": device.read_errors,
            "write_errors": device.write_errors,
            "checksum_errors": device.checksum_errors,
            "resets": device.resets,
        },
        "damage": {
            "blocks": stats.damaged_blocks,
            "healed_blocks": stats.healed_blocks,
            "scrub_percent": stats.scrub.percent_done,
            "scrubbed": stats.scrub.last_completed_unix_micros.map(|micros| micros / 1_000_000),
        },
        "snapshots": snapshots.collect::<Value>(),
    }))
}

fn snapshot(call: &mut Call<'_>, subcommand: &[u8]) -> Result<Value> {
    let name = call.bytes("name")?;
    call.redis.call(&[b"PAVO.SNAPSHOT", subcommand, &name]).map(|_| done())
}

pub fn create_snapshot(call: &mut Call<'_>) -> Result<Value> {
    snapshot(call, b"CREATE")
}

pub fn drop_snapshot(call: &mut Call<'_>) -> Result<Value> {
    snapshot(call, b"DROP")
}

pub fn roll_back(call: &mut Call<'_>) -> Result<Value> {
    snapshot(call, b"ROLLBACK")
}

pub fn scrub(call: &mut Call<'_>) -> Result<Value> {
    call.redis.call(&[b"PAVO.SCRUB", b"START"]).map(|_| done())
}

pub fn repair(call: &mut Call<'_>) -> Result<Value> {
    let lines = call.redis.call(&[b"PAVO.REPAIR"])?;
    Ok(json!({ "lines": lines.items().iter().map(|line| String::from_utf8_lossy(line.bytes())).collect::<Value>() }))
}
