//! `/metrics`, in Prometheus's text format.

use crate::condition::{Link, Space, unready};
use crate::info::Info;
use crate::text::escape;
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use core::fmt::{Display, Write};
use pavo_redis::Server;

/// A metric's name after `pavo_`, its field in `INFO`, and its meaning. A name that ends in `_total` is a counter's.
const FROM_INFO: &[(&str, &str, &str)] = &[
    ("uptime_seconds", "uptime_in_seconds", "Time since the server started"),
    ("commands_total", "total_commands_processed", "Commands run"),
    ("error_replies_total", "total_error_replies", "Error replies"),
    ("connections_total", "total_connections_received", "Connections accepted"),
    ("rejected_connections_total", "rejected_connections", "Connections refused"),
    ("tls_failed_handshakes_total", "tls_failed_handshakes", "Clients that got no further than TLS"),
    ("clients", "connected_clients", "Open connections"),
    ("clients_limit", "maxclients", "The most connections allowed"),
    ("blocked_clients", "blocked_clients", "Clients in a blocking command"),
    ("network_received_bytes_total", "total_net_input_bytes", "Bytes of requests"),
    ("network_sent_bytes_total", "total_net_output_bytes", "Bytes of replies"),
    ("keyspace_hits_total", "keyspace_hits", "Lookups of keys that existed"),
    ("keyspace_misses_total", "keyspace_misses", "Lookups of keys that did not exist"),
    ("evicted_keys_total", "evicted_keys", "Keys removed to make room"),
    ("expired_keys_total", "expired_keys", "Keys removed at their deadline"),
    ("memory_bytes", "total_system_memory", "The machine's memory"),
    ("heap_used_bytes", "used_memory", "Memory in use outside the cache"),
    ("cache_size_bytes", "cache_size_bytes", "The cache's size"),
    ("cache_used_bytes", "cache_used_bytes", "Cached pages"),
    ("cache_dirty_bytes", "cache_dirty_bytes", "Cached pages not yet on the device"),
    ("cache_hits_total", "cache_hits", "Commands served from memory"),
    ("cache_misses_total", "cache_misses", "Commands that waited for the device"),
    ("page_faults_total", "page_faults_major", "Accesses that waited for the device"),
    ("prefetched_pages_total", "pages_prefetched", "Pages read ahead of need"),
    ("evicted_pages_total", "pages_evicted", "Pages dropped from the cache"),
    ("device_read_bytes_total", "device_read_bytes", "Bytes read from the device"),
    ("device_written_bytes_total", "device_written_bytes", "Bytes written to the device"),
    ("device_flushes_total", "device_flushes", "Flushes of the device"),
    ("device_queue_depth", "device_queue_depth", "Requests at the device"),
    ("device_read_errors_total", "device_read_errors", "Failed reads"),
    ("device_write_errors_total", "device_write_errors", "Failed writes and flushes"),
    ("device_checksum_errors_total", "device_checksum_errors", "Blocks that failed their checksum"),
    ("device_resets_total", "device_resets", "Resets after a timeout"),
    ("volume_size_bytes", "volume_size_bytes", "The volume's size"),
    ("volume_used_bytes", "volume_used_bytes", "Space that is not free"),
    ("volume_full", "volume_full", "1 while writes are refused for lack of space"),
    ("volume_read_only", "read_only", "1 once a write to the device has failed"),
    ("replicas", "connected_slaves", "Replicas that are connected"),
    ("replication_offset_bytes", "master_repl_offset", "How far the replication stream has got here"),
    ("damaged_blocks", "damaged_blocks", "Blocks in use that are known to be damaged"),
    ("healed_blocks_total", "healed_blocks", "Damaged blocks written again from their other copy"),
    ("scrub_read_bytes_total", "scrub_read_bytes", "Bytes that the scrub has read"),
    ("scrubs_total", "scrubs_completed", "Scrubs that have read the whole volume"),
    ("scrub_last_completed_timestamp_seconds", "scrub_last_completed_time", "When the last one ended, or 0"),
];

struct Page(String);

impl Page {
    fn declare(&mut self, name: &str, kind: &str, help: impl Display) {
        let _ = write!(self.0, "# HELP pavo_{name} {help}.\n# TYPE pavo_{name} {kind}\n");
    }

    fn sample(&mut self, name: &str, labels: &str, value: impl Display) {
        let _ = writeln!(self.0, "pavo_{name}{labels} {value}");
    }

    /// Each sample has its labels, in braces, or none.
    fn family(&mut self, name: &str, help: impl Display, samples: impl IntoIterator<Item = (String, u64)>) {
        self.declare(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        samples.into_iter().for_each(|(labels, value)| self.sample(name, &labels, value));
    }
}

/// The value is escaped text, escaped again as the format asks.
fn label(name: &str, value: &[u8]) -> String {
    format!("{{{name}=\"{}\"}}", escape(value).replace('\\', r"\\").replace('"', "\\\""))
}

fn add_latency(page: &mut Page, server: &Server) {
    let latency = server.latency();
    page.declare("request_duration_seconds", "histogram", "Time from reading a request until its reply could be sent");
    let mut count = 0;
    for (index, &(upper_micros, requests)) in latency.buckets.iter().enumerate() {
        count += requests;
        // The last bucket also holds whatever took longer.
        if upper_micros.is_power_of_two() && index + 1 < latency.buckets.len() {
            page.sample("request_duration_seconds_bucket", &format!("{{le=\"{}\"}}", upper_micros as f64 / 1e6), count);
        }
    }
    page.sample("request_duration_seconds_bucket", "{le=\"+Inf\"}", count);
    page.sample("request_duration_seconds_sum", "", latency.sum_micros as f64 / 1e6);
    page.sample("request_duration_seconds_count", "", count);
}

/// A primary has no samples of the link, and an appliance without replicas none of theirs.
fn add_replication(page: &mut Page, info: &Info) {
    let link = Link::of(info);
    let of_link = |value: u64| link.map(|_| (String::new(), value));
    let is_up = link == Some(Link::Up);
    page.family("replication_link_up", "1 while this replica follows its primary", of_link(is_up.into()));
    let lag = of_link(info.number("master_link_lag_seconds"));
    page.family("replication_lag_seconds", "Time since this replica last heard its primary on a working link", lag);
    let state = link.map(|link| (label("state", link.name().as_bytes()), 1));
    page.family("replication_link_state", "1 for the link's state: up, silent, syncing, stuck or down", state);
    let error = info.text("master_link_error").map(|error| (label("error", error.as_bytes()), 1));
    page.family("replication_last_error", "1 for why the link last failed, until it is up again", error);

    // A replica that has reconnected may be listed twice, and a series must not be.
    let mut lags = BTreeMap::new();
    for replica in info.replicas() {
        lags.extend(replica.lag_bytes.map(|bytes| (label("replica", replica.address.as_bytes()), bytes)));
    }
    page.family("replica_lag_bytes", "Bytes of the stream that a replica has yet to acknowledge", lags);
}

pub fn page(info: &Info, server: &Server) -> String {
    let mut page = Page(String::new());
    for (name, field, help) in FROM_INFO {
        page.family(name, format_args!("{help}; INFO's {field}"), [(String::new(), info.number(field))]);
    }
    let by_database = || info.databases().map(|database| (label("db", database.number.as_bytes()), database));
    page.family("keys", "Keys in a database", by_database().map(|(labels, it)| (labels, it.keys)));
    page.family("expiring_keys", "Keys with a deadline", by_database().map(|(labels, it)| (labels, it.expiring)));

    let (store, space) = (server.store().stats(), Space::of(info));
    for (name, help, value) in [
        ("ready", "1 while /readyz answers 200", unready(info, server).is_none().into()),
        ("script_busy", "1 while a script holds up all other commands", server.is_busy().into()),
        ("volume_taken_bytes", "Space that the data and the snapshots take", space.taken_bytes),
        ("volume_room_bytes", "Space that is left for writes; 0 while they are refused", space.room_bytes),
        ("log_bytes", "Space that the log takes", store.log_bytes),
        ("garbage_bytes", "Used space that holds nothing live", store.garbage_bytes),
        ("stored_bytes_total", "Keys and values that commands wrote", store.user_bytes),
        ("spills_total", "Spills of L0 to the volume", store.spills),
        ("snapshots", "Snapshots kept", store.snapshots),
    ] {
        page.family(name, help, [(String::new(), value)]);
    }

    let rules = server.rules();
    let by_rule = || rules.iter().map(|rule| (label("prefix", &rule.prefix), rule));
    page.family("rule_priority", "A rule's priority", by_rule().map(|(labels, it)| (labels, it.priority.into())));
    page.family("rule_hits_total", "A rule's cache hits", by_rule().map(|(labels, it)| (labels, it.hits)));
    page.family("rule_misses_total", "A rule's cache misses", by_rule().map(|(labels, it)| (labels, it.misses)));
    let is_up = server.is_cluster_up().map(|is_up| (String::new(), is_up.into()));
    page.family("cluster_up", "On a node of a cluster: 1 unless clients get CLUSTERDOWN", is_up);
    let expires = Some((String::new(), info.number("tls_certificate_expires"))).filter(|sample| sample.1 > 0);
    page.family("tls_certificate_expiry_timestamp_seconds", "When this appliance's certificate expires", expires);
    add_replication(&mut page, info);
    add_latency(&mut page, server);
    page.0
}
