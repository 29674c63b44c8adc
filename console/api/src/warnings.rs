//! What an operator should know at a glance.

use crate::info::Info;
use crate::limits::ROOM_MIN_PERCENT;
use alloc::format;
use alloc::vec::Vec;
use serde_json::{Value, json};

/// The gravest first. `open` says that the reader got in without a password.
pub fn list(info: &Info, open: bool) -> Vec<Value> {
    let mut warnings = Vec::new();
    let mut warn = |id: &str, level: &str, title: &str, text: &str| {
        warnings.push(json!({ "id": id, "level": level, "title": title, "text": text }));
    };
    if info.number("read_only") != 0 {
        let text = "A write to the device failed, so writes are refused. Check the device, then restart.";
        warn("read-only", "critical", "The volume is read-only", text);
    }
    // The collector wins garbage back, unless a snapshot pins it.
    let garbage_bytes = if info.number("snapshots") == 0 { info.number("garbage_bytes") } else { 0 };
    let room_bytes = info.number("volume_available_bytes") + garbage_bytes;
    let room_percent = (room_bytes * 100).checked_div(info.number("volume_size_bytes"));
    let remedy = "Delete keys, drop snapshots, or enlarge the volume.";
    if info.number("volume_full") != 0 {
        warn("volume-full", "critical", "The volume is full", &format!("Writes are refused. {remedy}"));
    } else if let Some(..ROOM_MIN_PERCENT) = room_percent {
        let text = format!("Under {ROOM_MIN_PERCENT}% is left for writes. {remedy}");
        warn("volume-nearly-full", "warning", "The volume is nearly full", &text);
    }
    let errors = info.number("device_read_errors") + info.number("device_checksum_errors");
    if let blocks @ 1.. = info.number("damaged_blocks") {
        let text =
            format!("Damaged blocks: {blocks}. Their keys answer with an error. Restore them, or repair the volume.");
        warn("damage", "critical", "The volume is damaged", &text);
    }
    if errors > 0 {
        let text = format!("Failed since boot: {errors}. Check the device. A scrub finds what has been damaged.");
        warn("read-errors", "warning", "Reads from the device have failed", &text);
    }
    if info.number("master_link_unsupported") != 0 {
        let text = format!("Its data is out of date. {}", info.text("master_link_error").unwrap_or_default());
        warn("link-unsupported", "warning", "The primary has something that Pavo does not support", &text);
    } else if info.text("master_link_status") == Some("down") && info.number("master_sync_in_progress") == 0 {
        let text = format!("Its data may be out of date. {}", info.text("master_link_error").unwrap_or_default());
        warn("link-down", "warning", "This replica has lost its primary", &text);
    }
    let kept = (0..info.number("sync_snapshots")).filter_map(|number| info.text(&format!("sync_snapshot{number}")));
    for (number, line) in kept.enumerate() {
        let part = |name: &str| line.split(',').find_map(|part| part.strip_prefix(name)).unwrap_or_default();
        let text = format!(
            "It had {} keys, and the primary {}. To have them back, stop following and roll back to the snapshot {}. \
             Drop that if they are not needed.",
            part("keys="),
            part("primary_keys="),
            part("name=")
        );
        warn(&format!("sync-snapshot-{number}"), "warning", "A full sync has replaced this replica's data", &text);
    }
    if let keys @ 1.. = info.number("sync_unkept_keys") {
        let text =
            format!("The primary had another history, and no snapshot could keep the {keys} keys that were here.");
        warn("sync-unkept", "warning", "A full sync has replaced data for good", &text);
    }
    if info.number("device_resets") > 0 {
        warn("device-resets", "warning", "The device has been reset", "It stopped answering. See the kernel log.");
    }
    if info.number("connected_clients") >= info.number("maxclients") {
        warn("clients-full", "warning", "No more clients can connect", "Close some, or raise maxclients.");
    }
    if open {
        warn("no-password", "notice", "No password is set", "Anyone who can reach the ports has full access.");
    }
    warnings
}
