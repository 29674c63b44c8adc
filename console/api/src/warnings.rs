//! What an operator should know at a glance.

use crate::condition::{Link, Space};
use crate::info::Info;
use crate::limits::ROOM_MIN_PERCENT;
use alloc::format;
use alloc::vec::Vec;
use pavo_redis::settings::TABLE;
use pavo_redis::{Server, Standing};
use serde_json::{Value, json};

/// The gravest first. `open` says that the reader got in without a password.
pub fn list(info: &Info, server: &Server, open: bool) -> Vec<Value> {
    let mut warnings = Vec::<Value>::new();
    let mut warn = |id: &str, level: &str, title: &str, text: &str| {
        let critical = warnings.partition_point(|earlier| earlier["level"] == "critical");
        let place = if level == "critical" { critical } else { warnings.len() };
        warnings.insert(place, json!({ "id": id, "level": level, "title": title, "text": text.trim_end() }));
    };
    if info.number("read_only") != 0 {
        let text = "A write to the device failed, so writes are refused. Check the device, then restart.";
        warn("read-only", "critical", "The volume is read-only", text);
    }
    if server.is_busy() {
        warn("script-busy", "critical", "A script is busy", "Clients get BUSY until it ends or is killed.");
    }
    let Space { taken_bytes, room_bytes, is_full } = Space::of(info);
    let remedy = "Delete keys, drop snapshots, or enlarge the volume.";
    if is_full {
        let refused = if info.is_set("volume_full") { "Writes are" } else { "Large writes are" };
        warn("volume-full", "critical", "The volume is full", &format!("{refused} refused. {remedy}"));
    } else if room_bytes * 100 < (taken_bytes + room_bytes) * ROOM_MIN_PERCENT {
        let text = format!("Under {ROOM_MIN_PERCENT}% is left for writes. {remedy}");
        warn("volume-nearly-full", "warning", "The volume is nearly full", &text);
    }
    if server.is_cluster_up() == Some(false) {
        let text = "Some slots have no server, or this node cannot reach most primaries. Clients get CLUSTERDOWN.";
        warn("cluster-down", "critical", "The cluster is down", text);
    }
    let link = Link::of(info);
    let evicts_any = info.text("maxmemory_policy").is_some_and(|policy| policy.starts_with("allkeys"));
    if (1..info.number("used_memory_dataset")).contains(&info.number("maxmemory")) && !evicts_any && link.is_none() {
        let text =
            "Writes are refused. Delete keys, raise maxmemory, or choose a maxmemory-policy that can evict them.";
        warn("over-maxmemory", "critical", "The data has reached maxmemory", text);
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
    let outdated = format!("Its data may be out of date. {}", info.text("master_link_error").unwrap_or_default());
    match link {
        _ if info.is_set("master_link_unsupported") => {
            let text = format!("Its data is out of date. {}", info.text("master_link_error").unwrap_or_default());
            warn("link-unsupported", "warning", "The primary has something that Pavo does not support", &text);
        }
        Some(Link::Down) => warn("link-down", "warning", "This replica has lost its primary", &outdated),
        Some(Link::Stuck) => warn("link-stuck", "warning", "This replica cannot apply its primary's writes", &outdated),
        Some(Link::Silent) => warn("link-silent", "warning", "This replica's primary has fallen silent", &outdated),
        Some(Link::Syncing) => warn("link-syncing", "warning", "This replica is in a full sync", &outdated),
        _ if info.is_set("loading") => {
            let text =
                "Commands on data are refused until a full sync has ended. REPLICAOF NO ONE stops waiting for that.";
            warn("incomplete", "critical", "The volume has only part of its data", text);
        }
        Some(Link::Up) | None => {}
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
    let unsaved = TABLE.iter().zip(server.standings()).filter(|(_, standing)| *standing == Standing::Unsaved);
    if let names @ [_, ..] = &unsaved.map(|(row, _)| row.name).collect::<Vec<_>>()[..] {
        let text = format!("A restart would undo the changes to {}.", names.join(", "));
        warn("unsaved-settings", "notice", "Settings are not saved", &text);
    }
    warnings
}
