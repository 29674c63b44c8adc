//! `INFO`.

use super::prelude::*;
use crate::clients::Details;
use crate::execute::Shared;
use crate::notify::Topic;
use crate::table::table;
use crate::topology::Topology;
use core::fmt::{Display, Write};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::runtime;
use pavo_data::codec::{deadlines_counter, keys_counter};
use pavo_data::db::Policy;
use pavo_data::limits::DATABASES;
use pavo_data::rdb::REDIS_VERSION;

pub static COMMANDS: &[Command] = &[Command::plain(
    ("info", "1.0.0", -1),
    DANGEROUS,
    info,
    "[section ...]",
    "Returns the server's state and counts.",
)];

/// A section's title, whether `INFO` alone includes it, and what writes it.
type Section = (&'static str, bool, fn(&Shared, &mut Fields));

const SECTIONS: &[Section] = &[
    ("Server", true, server),
    ("Clients", true, clients),
    ("Memory", true, memory),
    ("Persistence", true, persistence),
    ("Stats", true, stats),
    ("Replication", true, replication),
    ("CPU", true, cpu),
    ("Modules", true, |_, _| {}),
    ("Commandstats", false, commandstats),
    ("Errorstats", true, errorstats),
    ("Latencystats", false, latencystats),
    ("Cluster", true, |server, fields| fields.put("cluster_enabled", u8::from(server.cluster.is_some()))),
    ("Pavo", true, pavo),
    ("Keyspace", true, keyspace),
];

struct Fields(String);

impl Fields {
    fn put(&mut self, name: &str, value: impl Display) {
        self.line(name, &value);
    }

    #[inline(never)]
    fn line(&mut self, name: &str, value: &dyn Display) {
        let _ = write!(self.0, "{name}:{value}\r\n");
    }

    fn count(&mut self, name: &str, counter: &AtomicU64) {
        self.put(name, counter.load(Relaxed));
    }

    fn size(&mut self, name: &str, bytes: u64) {
        self.put(name, bytes);
        let human = match (bytes.max(1).ilog2() / 10).min(4) {
            0 => format!("{bytes}B"),
            power => {
                format!("{:.2}{}", bytes as f64 / (1u64 << (10 * power)) as f64, char::from(b"BKMGT"[power as usize]))
            }
        };
        self.put(&format!("{name}_human"), human);
    }
}

fn info(env: &mut Env, a: Args) -> Result {
    env.out.verbatim(text(env.server, a));
    Ok(())
}

/// The reply to these arguments.
pub fn text(server: &Shared, a: Args) -> String {
    let asks = |name: &str| (1..a.len()).any(|index| a.is(index, name));
    let mut fields = Fields(String::new());
    for (title, is_default, write) in SECTIONS {
        if asks(title) || asks("all") || asks("everything") || *is_default && (a.len() == 1 || asks("default")) {
            let _ = write!(fields.0, "{}# {title}\r\n", if fields.0.is_empty() { "" } else { "\r\n" });
            write(server, &mut fields);
        }
    }
    fields.0
}

fn server(server: &Shared, fields: &mut Fields) {
    let uptime = runtime().now().since(server.started).as_secs();
    fields.put("redis_version", REDIS_VERSION);
    fields.put("pavo_version", env!("CARGO_PKG_VERSION"));
    fields.put("redis_git_sha1", "00000000");
    fields.put("redis_mode", server.mode());
    fields.put("os", "Pavo x86_64");
    fields.put("arch_bits", usize::BITS);
    fields.put("process_id", 1);
    fields.put("run_id", &server.run_id);
    fields.put("tcp_port", server.port());
    if server.setting(Id::TlsPort) != 0 {
        fields.put("tls_port", server.setting(Id::TlsPort));
        fields.put("tls_certificate_expires", server.tls.expires().unwrap_or(0));
    }
    fields.put("tls_failed_handshakes", server.tls.failures.count());
    fields.put("server_time_usec", runtime().unix_micros());
    fields.put("uptime_in_seconds", uptime);
    fields.put("uptime_in_days", uptime / 86_400);
}

fn clients(server: &Shared, fields: &mut Fields) {
    let peers = server.peers.listed();
    fields.put("connected_clients", peers.len());
    fields.put("maxclients", server.setting(Id::MaxClients));
    let count = |test: fn(&Details) -> bool| peers.iter().filter(|peer| test(&peer.details.lock())).count();
    fields.put("blocked_clients", count(|it| it.blocked.is_some()) + server.paused_clients.load(Relaxed));
    fields.put("tracking_clients", server.tracking.clients());
    fields.put("pubsub_clients", count(|it| it.subscriptions != [0; 3]));
    let (lists, mut keys, mut of_groups) = (&server.waiters.lists, 0, 0);
    for db in 0..DATABASES {
        for key in lists.keys(db) {
            keys += 1;
            of_groups += usize::from(
                lists.of(db, &key).iter().any(|waiter| waiter.kind == Kind::Stream && waiter.row.has(WRITE)),
            );
        }
    }
    fields.put("total_blocking_keys", keys);
    fields.put("total_blocking_keys_on_nokey", of_groups);
}

fn memory(server: &Shared, fields: &mut Fields) {
    let machine = runtime().stats();
    fields.size("used_memory", machine.heap_used_bytes);
    fields.size("used_memory_rss", machine.heap_used_bytes + server.store.mapping().stats().cache_used_bytes);
    fields.put("allocator_allocated", machine.heap_used_bytes);
    fields.size("total_system_memory", machine.memory_bytes);
    fields.put("used_memory_dataset", server.store.fill().data_bytes);
    fields.size("maxmemory", server.setting(Id::MaxMemory) as u64);
    fields.put("maxmemory_policy", Policy::NAMES[server.setting(Id::MaxMemoryPolicy) as usize]);
    fields.put("mem_clients_normal", server.peers.all().iter().map(|peer| peer.used_bytes()).sum::<usize>());
    let unsent = |topology: &Topology| topology.outboxes.lock().values().map(|outbox| outbox.bytes()).sum();
    fields.put("mem_cluster_links", server.cluster.as_deref().map_or(0_usize, unsent));
    let budget = server.peers.budget.stats();
    fields.put("mem_budget", budget.total_bytes);
    fields.put("mem_budget_connections", budget.standing_bytes);
    fields.put("mem_budget_requests", budget.pooled_bytes);
    fields.put("mem_waiting_requests", budget.waiting);
    fields.put("mem_waits", budget.waits);
    fields.put("mem_refusals", budget.refusals);
    let (scripts, bytes) = {
        let cache = server.scripts.cache.lock();
        (cache.len(), cache.bytes())
    };
    fields.put("number_of_cached_scripts", scripts);
    fields.size("used_memory_scripts", bytes as u64);
    fields.size("used_memory_lua", server.scripts.kept.lock().bytes as u64);
    fields.put("lazyfree_pending_objects", u8::from(server.data.is_freeing()));
}

fn persistence(server: &Shared, fields: &mut Fields) {
    let status = if server.store.stats().read_only.is_some() { "err" } else { "ok" };
    fields.put("loading", u8::from(server.replication.lacks_data()));
    fields.put("async_loading", 0);
    fields.put("rdb_changes_since_last_save", server.store.last_lsn().0.saturating_sub(server.store.durable_lsn().0));
    fields.count("rdb_bgsave_in_progress", &server.stats.saves_running);
    fields.count("rdb_last_save_time", &server.stats.last_save_unix_seconds);
    fields.put("rdb_last_bgsave_status", status);
    fields.put("aof_enabled", 1);
    fields.count("aof_rewrite_in_progress", &server.stats.saves_running);
    fields.put("aof_rewrite_scheduled", 0);
    fields.put("aof_last_write_status", status);
}

fn stats(server: &Shared, fields: &mut Fields) {
    let stats = &server.stats;
    fields.count("total_connections_received", &stats.connections);
    fields.put("total_commands_processed", stats.total_commands());
    fields.count("instantaneous_ops_per_sec", &stats.commands_per_second);
    fields.put("total_net_input_bytes", stats.traffic.total(|core| &core.input_bytes));
    fields.put("total_net_output_bytes", stats.traffic.total(|core| &core.output_bytes));
    fields.count("rejected_connections", &stats.rejected_connections);
    fields.count("expired_subkeys", &stats.expired_fields);
    fields.count("expired_keys", &stats.expired_keys);
    fields.count("evicted_keys", &stats.evicted_keys);
    fields.count("evicted_clients", &server.peers.evicted);
    fields.count("sync_full", &server.replication.full_syncs);
    fields.count("sync_partial_ok", &server.replication.partial_syncs);
    fields.count("sync_partial_err", &server.replication.refused_partial_syncs);
    fields.put("keyspace_hits", stats.traffic.total(|core| &core.keyspace_hits));
    fields.put("keyspace_misses", stats.traffic.total(|core| &core.keyspace_misses));
    for (name, topic) in ["pubsub_channels", "pubsub_patterns", "pubsubshard_channels"].into_iter().zip(Topic::ALL) {
        fields.put(name, server.channels.count(topic));
    }
    for (name, total) in ["keys", "items", "prefixes"].into_iter().zip(server.tracking.totals()) {
        fields.put(&format!("tracking_total_{name}"), total);
    }
    fields.put("total_error_replies", stats.errors.lock().values().sum::<u64>());
}

fn replication(server: &Shared, fields: &mut Fields) {
    super::replication::describe(server, &mut |name, value| fields.line(name, value));
    crate::replication::kept::describe(server, &mut |name, value| fields.line(name, value));
}

fn cpu(_: &Shared, fields: &mut Fields) {
    fields.put("used_cpu_sys", "0.000000");
    fields.put("used_cpu_user", format_args!("{:.6}", runtime().stats().busy.as_secs_f64()));
}

fn commandstats(server: &Shared, fields: &mut Fields) {
    for row in &table().rows {
        let of = server.stats.totals(row);
        let (calls, micros, rejected, failed) = (of.calls(), of.nanos / 1000, of.rejected, of.failed);
        if calls + rejected > 0 {
            let each = micros as f64 / calls.max(1) as f64;
            let text = format!(
                "calls={calls},usec={micros},usec_per_call={each:.2},rejected_calls={rejected},failed_calls={failed}"
            );
            fields.put(&format!("cmdstat_{}", row.name), text);
        }
    }
}

fn errorstats(server: &Shared, fields: &mut Fields) {
    for (code, count) in server.stats.errors.lock().iter() {
        fields.put(&format!("errorstat_{code}"), format_args!("count={count}"));
    }
}

fn latencystats(server: &Shared, fields: &mut Fields) {
    for row in &table().rows {
        let of = server.stats.totals(row);
        let calls = of.calls();
        let bound =
            |per_mille: u64| of.cumulative().find(|step| step.1 * 1000 >= calls * per_mille).map_or(0, |step| step.0);
        if calls > 0 {
            let text = format!("p50={}.000,p99={}.000,p99.9={}.000", bound(500), bound(990), bound(999));
            fields.put(&format!("latency_percentiles_usec_{}", row.name), text);
        }
    }
}

fn pavo(server: &Shared, fields: &mut Fields) {
    let (volume, store, machine) = (server.store.mapping().stats(), server.store.stats(), runtime().stats());
    fields.put("nvme_driver", volume.driver);
    fields.put("device_serial", &volume.serial);
    fields.put("read_only", u8::from(store.read_only.is_some()));
    store.read_only.inspect(|cause| fields.put("read_only_cause", cause));
    fields.put("volume_full", u8::from(store.full));
    fields.put("volume_short_of_room", u8::from(server.stats.shortage.lasts(&server.store)));
    fields
        .put("password_required", u8::from(!server.users.default.is_open() || server.setting(Id::ProtectedMode) != 0));
    fields.put("sweeping", u8::from(server.data.is_freeing()));
    fields.put("background_busy", u8::from(store.background_busy || server.data.is_freeing()));
    store.last_error.as_ref().inspect(|error| fields.put("background_last_error", error));
    fields.put("cache_hits", server.stats.traffic.total(|core| &core.cache[0]));
    fields.put("cache_misses", server.stats.traffic.total(|core| &core.cache[1]));
    let numbers = [
        ("cores", machine.cores.into()),
        ("fibers", machine.fibers),
        ("heap_used_bytes", machine.heap_used_bytes),
        ("cache_size_bytes", volume.cache_size_bytes),
        ("cache_used_bytes", volume.cache_used_bytes),
        ("cache_dirty_bytes", volume.cache_dirty_bytes),
        ("page_table_bytes", volume.page_table_bytes),
        ("page_faults_major", volume.faults_major),
        ("pages_prefetched", volume.pages_prefetched),
        ("pages_evicted", volume.pages_evicted),
        ("device_reads", volume.reads),
        ("device_read_bytes", volume.read_bytes),
        ("device_writes", volume.writes),
        ("device_written_bytes", volume.written_bytes),
        ("device_flushes", volume.flushes),
        ("device_deallocated_bytes", volume.deallocated_bytes),
        ("device_queues", volume.queues),
        ("device_queue_depth", volume.queue_depth),
        ("device_queue_depth_peak", volume.queue_depth_peak),
        ("device_read_errors", volume.read_errors),
        ("device_checksum_errors", volume.checksum_errors),
        ("device_write_errors", volume.write_errors),
        ("device_resets", volume.resets),
        ("last_lsn", server.store.last_lsn().0),
        ("durable_lsn", server.store.durable_lsn().0),
        ("volume_size_bytes", store.volume_size_bytes),
        ("volume_used_bytes", store.volume_used_bytes),
        ("volume_available_bytes", store.volume_available_bytes),
        ("volume_capacity_bytes", server.store.fill().capacity_bytes),
        ("live_bytes", store.live_bytes),
        ("data_limit_bytes", server.data.excess_bytes().map_or(0, |(_, limit)| limit)),
        ("garbage_bytes", store.garbage_bytes),
        ("log_bytes", store.log_bytes),
        ("log_live_bytes", store.log_live_bytes),
        ("l0_bytes", store.l0_bytes),
        ("l0_limit_bytes", store.l0_limit_bytes),
        ("l0_entries", store.l0_entries),
        ("batches", store.batches),
        ("user_bytes", store.user_bytes),
        ("moved_bytes", store.moved_bytes),
        ("level_written_bytes", store.level_written_bytes),
        ("spills", store.spills),
        ("drains", store.compactions),
        ("commits", store.commits),
        ("collected_segments", store.collected_segments),
        ("freed_segments", store.freed_segments),
        ("replayed_batches", store.replayed_batches),
        ("snapshots", store.snapshots),
        ("damaged_blocks", store.damaged_blocks),
        ("healed_blocks", store.healed_blocks),
        ("scrub_in_progress", store.scrub.percent_done.is_some().into()),
        ("scrub_percent_done", store.scrub.percent_done.unwrap_or(0).into()),
        ("scrub_read_bytes", store.scrub.read_bytes),
        ("scrubs_completed", store.scrub.completed),
        ("scrub_last_completed_time", store.scrub.last_completed_unix_micros.unwrap_or(0) / 1_000_000),
    ];
    numbers.iter().for_each(|(name, number)| fields.put(name, number));
    for (number, level) in (1..).zip(store.levels).filter(|(_, level)| level.entries > 0) {
        let pavo_store::LevelStats { runs, bytes, entries, tombstones, height } = level;
        let text = format!("bytes={bytes},entries={entries},tombstones={tombstones},height={height},runs={runs}");
        fields.put(&format!("level{number}"), text);
    }
}

/// Counters need no lock, so this does not wait for a script.
fn keyspace(server: &Shared, fields: &mut Fields) {
    let _upkeep = server.locks.hold(crate::locks::LockId::UPKEEP, crate::locks::Mode::Shared);
    let txn = server.store.begin();
    for db in 0..DATABASES {
        let (keys, deadlines) = (txn.counter(keys_counter(db)), txn.counter(deadlines_counter(db)));
        if keys > 0 {
            fields.put(&format!("db{db}"), format_args!("keys={keys},expires={deadlines},avg_ttl=0"));
        }
    }
}
