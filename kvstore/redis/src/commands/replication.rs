//! The commands of replication, and its part of `INFO`.

use super::prelude::*;
use crate::clients::{Handover, Wait};
use crate::execute::Shared;
use crate::history::{Failover, Link, Phase};
use crate::replication::{self, failover, primary};
use core::fmt::Display;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use pavo_api::{Instant, runtime};
use pavo_data::codec::listpack::Form;
use pavo_data::rdb::{Dialect, SHARED_VERSION};

const SETS_ROLE: u32 = ADMIN | NOSCRIPT | ALONE;
const SYNCS: u32 = ADMIN | NOSCRIPT | NO_MULTI;
const ANNOUNCED_IP_MAX_BYTES: usize = 255;
/// A link on which more are overdue is silent. It stays up until `repl-timeout`.
const MISSED_PINGS_MAX: i64 = 2;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::batch(("replicaof", "5.0.0", 3), SETS_ROLE, &[], replicaof,
        "address port | NO ONE", "Follows a primary, or stops following. The role is stored at once."),
    Command::batch(("slaveof", "1.0.0", 3), SETS_ROLE, &[], replicaof,
        "address port | NO ONE", "The older name of `REPLICAOF`."),
    Command::plain(("role", "2.8.12", 1), NOSCRIPT | FAST | DANGEROUS, role,
        "", "Says whether this is a primary or a replica, and how far the stream has got.").also_in(&["admin"]),
    Command::plain(("wait", "3.0.0", 3), 0, wait,
        "replicas ms", "Waits until so many replicas have this connection's writes, and says how many have.")
        .also_in(&["connection", "blocking"]),
    Command::plain(("waitaof", "7.2.0", 4), 0, waitaof,
        "0|1 replicas ms", "Waits until this connection's writes are on flash here, and on so many replicas' disks.")
        .also_in(&["connection", "blocking"]),
    Command::batch(("failover", "6.2.0", -1), SETS_ROLE, &[], start_failover,
        "[TO address port [FORCE]] [TIMEOUT ms] | ABORT", "Swaps roles with a replica, and loses no write."),
    Command::plain(("replconf", "3.0.0", -1), ADMIN | NOSCRIPT | WHILE_BUSY, replconf,
        "option value [option value ...]", "Introduces a replica."),
    Command::plain(("psync", "2.8.0", -3), SYNCS, psync,
        "id offset [FAILOVER]", "Sends the stream from an offset on, after a dump if need be."),
    Command::plain(("sync", "1.0.0", 1), SYNCS, |env, _| begin_sync(env, None, None),
        "", "Sends a dump, and then the stream."),
];

fn replicaof(c: &mut Batch, a: Args) -> Result {
    if c.server.cluster.is_some() {
        return Err("ERR REPLICAOF not allowed in cluster mode.".into());
    } else if c.server.replication.state.lock().failover.is_some() {
        return Err("ERR REPLICAOF not allowed while failing over.".into());
    }
    let wanted = replication::parse_primary(&a[1], &a[2])?;
    let current = c.server.replication.state.lock().link.as_ref().map(|link| (link.host.clone(), link.port));
    if wanted == current && (wanted.is_some() || !c.server.replication.lacks_data()) {
        c.out.status(if wanted.is_some() { "OK Already connected to specified master" } else { "OK" });
        return Ok(());
    }
    replication::set_primary(c, wanted)?;
    c.out.ok();
    Ok(())
}

fn role(env: &mut Env, _: Args) -> Result {
    let (link, replicas, offset) = {
        let state = env.server.replication.state.lock();
        (state.link.clone(), state.replicas.clone(), state.history.end() as i64)
    };
    let out = &mut *env.out;
    if let Some(link) = link {
        out.array(5);
        out.bulk("slave");
        out.bulk(link.host);
        out.integer(link.port.into());
        out.bulk(["connect", "sync", "connected"][link.phase as usize]);
        out.integer(if link.phase == Phase::Following { offset } else { -1 });
        return Ok(());
    }
    let online: Vec<_> = replicas.iter().filter(|replica| replica.is_online.load(Relaxed)).collect();
    out.array(3);
    out.bulk("master");
    out.integer(offset);
    out.array(online.len());
    for replica in online {
        out.array(3);
        out.bulk(&replica.ip);
        out.bulk(replica.port.to_string());
        out.bulk(replica.acknowledged.load(Relaxed).to_string());
    }
    Ok(())
}

fn wait(env: &mut Env, a: Args) -> Result {
    if env.server.replication.is_replica() {
        return Err("ERR WAIT cannot be used with replica instances.".into());
    }
    begin_wait(env, a.int(1)?, a.options(2).timeout_ms()?, None);
    Ok(())
}

fn begin_wait(env: &mut Env, replicas: i64, timeout: Option<Duration>, is_flushed_here: Option<bool>) {
    let wait = Wait { replicas, deadline: timeout.map(|timeout| runtime().now() + timeout), is_flushed_here };
    let caught_up = primary::count_caught_up(env.server, env.client.offset, &wait);
    if caught_up >= replicas || env.client.nesting != Nesting::None {
        wait.reply(env.out, caught_up);
    } else {
        env.client.handover = Some(Handover::Wait(wait).into());
    }
}

#[cold]
fn waitaof(env: &mut Env, a: Args) -> Result {
    let here = Some(a.int(1)?).filter(|here| (0..=1).contains(here));
    let here = here.ok_or("ERR value is out of range, value must between 0 and 1")? == 1;
    let replicas = a.options(2).at_least(0, "ERR value is out of range, must be positive")? as i64;
    let (timeout, store) = (a.options(3).timeout_ms()?, &env.server.store);
    if env.server.replication.is_replica() {
        return Err("ERR WAITAOF cannot be used with replica instances.".into());
    }
    // In a transaction or a script, writes are flushed before the reply or not for certain.
    let (is_alone, lsn) = (env.client.nesting == Nesting::None, store.last_lsn());
    if is_alone && (here || env.server.syncs_always()) {
        store.wait_durable(lsn)?;
    }
    let is_flushed = if is_alone { store.durable_lsn() >= lsn } else { env.server.syncs_always() };
    begin_wait(env, replicas, timeout, Some(is_flushed));
    Ok(())
}

#[cold]
fn start_failover(c: &mut Batch, a: Args) -> Result {
    if c.server.cluster.is_some() {
        return Err("ERR FAILOVER not allowed in cluster mode. Use CLUSTER FAILOVER command instead.".into());
    } else if a.len() == 2 && a.is(1, "abort") {
        return failover::call_off(c, "it was aborted").map(|()| c.out.ok());
    }
    let (mut options, mut terms) = (a.options(1), failover::Terms::default());
    while let Some(option) = options.next() {
        match (&*option, options.left()) {
            ("timeout", 1..) if terms.deadline.is_none() => {
                let millis =
                    Some(options.int()?).filter(|&it| it > 0).ok_or("ERR FAILOVER timeout must be greater than 0")?;
                terms.deadline = Some(runtime().now() + Duration::from_millis(millis.min(i32::MAX.into()) as u64));
            }
            ("to", 2..) if terms.target.is_none() => {
                terms.target = Some((lossy(options.value()?).into(), options.int()?))
            }
            ("force", _) if !terms.forces => terms.forces = true,
            _ => return Err(SYNTAX),
        }
    }
    failover::start(c, terms).map(|()| c.out.ok())
}

/// Only Valkey announces its version.
fn is_from_valkey_9_1(version: &[u8]) -> bool {
    version.split(|&byte| byte == b'.').take(2).map(parse_integer).ge([Some(9), Some(1)])
}

#[cold]
fn replconf(env: &mut Env, a: Args) -> Result {
    if a.len().is_multiple_of(2) {
        return Err(SYNTAX);
    }
    let said = env.client.introduction.get_or_insert_default();
    let mut options = a.options(1);
    while let Some(option) = options.next() {
        let (given, value) = (options.last(), options.value()?);
        let (number, is) = (|| parse_integer(value).ok_or(NOT_INTEGER), |word: &str| *Word::new(value) == *word);
        match &*option {
            "listening-port" => said.port = number()?.try_into().map_err(|_| NOT_INTEGER)?,
            "ip-address" => {
                let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b".:-_".contains(byte);
                if value.len() > ANNOUNCED_IP_MAX_BYTES || !value.iter().all(is_plain) {
                    return Err("ERR REPLCONF ip-address is not an address or a name of at most 255 bytes".into());
                }
                said.ip = Some(lossy(value).into());
            }
            "capa" => {
                said.takes_end_mark |= is("eof");
                said.takes_new_id |= is("psync2");
                said.is_pavo |= is("pavo");
                // Every Redis 8 says this and no more, so it is taken for the newest.
                if is("rdb-channel-repl") {
                    said.dialect = Some(Dialect {
                        version: SHARED_VERSION,
                        listpack_form: Form::New,
                        ..Dialect::of_family(false)
                    });
                }
            }
            "version" => {
                let listpack_form = if is_from_valkey_9_1(value) { Form::New } else { Form::Old };
                said.dialect = Some(Dialect { version: SHARED_VERSION, listpack_form, ..Dialect::of_family(true) });
            }
            "rdb-only" => said.wants_dump_only = number()? != 0,
            "rdb-filter-only" if is("functions") => said.wants_functions_only = true,
            // These get no reply, and mean something only on a link.
            "ack" | "getack" => return Ok(()),
            _ => return Err(format!("ERR Unrecognized REPLCONF option: {}", lossy(given)).into()),
        }
    }
    env.out.ok();
    Ok(())
}

fn psync(env: &mut Env, a: Args) -> Result {
    if a.is(3, "failover") && env.server.cluster.is_none() {
        failover::take_over(env.server, &a[1])?;
    }
    // An id has 40 digits, so this much of a longer one matches none.
    let id = a[1].iter().copied().take(41).collect();
    begin_sync(env, Some(id), u64::try_from(a.int(2)?.saturating_sub(1)).ok())
}

fn begin_sync(env: &mut Env, id: Option<Vec<u8>>, offset: Option<u64>) -> Result {
    let said = env.client.introduction.as_deref().cloned().unwrap_or_default();
    let is_cut_off =
        env.server.replication.state.lock().link.as_ref().is_some_and(|link| link.phase != Phase::Following);
    if env.server.replication.state.lock().failover.is_some() && !said.wants_dump_only {
        return Err("NOMASTERLINK Can't SYNC while failing over".into());
    } else if is_cut_off && !said.wants_dump_only {
        return Err("NOMASTERLINK Can't SYNC while not connected with my master".into());
    } else if said.wants_functions_only && !said.wants_dump_only {
        return Err("ERR rdb-filter-only needs rdb-only".into());
    } else if env.client.peer.addresses.is_none() {
        return Err("ERR a sync needs a network connection".into());
    } else if env.server.store.snapshots().len() >= pavo_store::limits::SNAPSHOTS_MAX && offset.is_none() {
        return Err(pavo_store::Error::TooManySnapshots.into());
    }
    env.client.handover = Some(Handover::Sync { id, offset }.into());
    Ok(())
}

fn seconds_since(moment: Option<Instant>) -> i64 {
    moment.map_or(-1, |moment| runtime().now().since(moment).as_secs() as i64)
}

type Put<'a> = &'a mut dyn FnMut(&str, &dyn Display);

fn describe_link(server: &Shared, link: &Link, offset: u64, put: Put) {
    let is_up = link.phase == Phase::Following;
    put("master_host", &link.host);
    put("master_port", &link.port);
    put("master_link_status", &if is_up { "up" } else { "down" });
    put("master_last_io_seconds_ago", &seconds_since(link.last_heard.filter(|_| is_up)));
    put("master_sync_in_progress", &u8::from(link.phase == Phase::Syncing));
    put("slave_read_repl_offset", &offset);
    put("slave_repl_offset", &offset);
    if link.phase == Phase::Syncing {
        put("master_sync_read_bytes", &link.synced_bytes);
    }
    if !is_up {
        put("master_link_down_since_seconds", &seconds_since(link.down_since));
    }
    if let Some(error) = &link.error {
        put("master_link_error", error);
    }
    let lag = seconds_since(Some(link.last_followed));
    put("master_link_lag_seconds", &lag);
    put("master_link_silent", &u8::from(is_up && lag > MISSED_PINGS_MAX * server.setting(Id::ReplPingPeriod)));
    put("master_link_stuck", &u8::from(link.is_stuck));
    put("master_link_unsupported", &u8::from(link.obstacle.is_some()));
    // Sentinel never promotes a replica with 0.
    put("slave_priority", &if server.replication.lacks_data() { 0 } else { server.setting(Id::ReplicaPriority) });
    put("slave_read_only", &1);
    put("replica_announced", &1);
}

#[cold]
pub fn describe(server: &Shared, put: Put) {
    let good = server.good_replicas();
    let state = server.replication.state.lock();
    let (start, end) = (state.history.start(), state.history.end());
    put("role", &if state.link.is_some() { "slave" } else { "master" });
    if let Some(link) = &state.link {
        describe_link(server, link, end, put);
    }
    put("connected_slaves", &state.replicas.len());
    good.inspect(|good| put("min_slaves_good_slaves", good));
    put("replica_acks", &server.setting(Id::ReplicaAcks));
    for (number, replica) in state.replicas.iter().enumerate() {
        let (ip, port, offset) = (&replica.ip, replica.port, replica.acknowledged.load(Relaxed));
        let phase = if replica.is_online.load(Relaxed) { "online" } else { "send_bulk" };
        let lag = seconds_since(Some(Instant(replica.last_heard.load(Relaxed))));
        put(&format!("slave{number}"), &format_args!("ip={ip},port={port},state={phase},offset={offset},lag={lag}"));
    }
    let earlier = state.identity.as_ref().and_then(|identity| identity.earlier.as_ref());
    let failover =
        state.failover.map(|it| if it == Failover::Switching { "failover-in-progress" } else { "waiting-for-sync" });
    put("master_failover_state", &failover.unwrap_or("no-failover"));
    put("master_replid", state.identity.as_ref().map_or(&server.run_id, |identity| &identity.id));
    put("master_replid2", &earlier.map_or_else(|| "0".repeat(40), |(id, _)| id.clone()));
    put("master_repl_offset", &end);
    put("second_repl_offset", &earlier.map_or(-1, |(_, offset)| *offset as i64 + 1));
    put("repl_backlog_active", &u8::from(state.identity.is_some()));
    put("repl_backlog_size", &server.setting(Id::ReplBacklogSize));
    put("repl_backlog_first_byte_offset", &state.identity.as_ref().map_or(0, |_| start + 1));
    put("repl_backlog_histlen", &(end - start));
}
