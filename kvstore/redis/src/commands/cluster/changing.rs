//! The subcommands of `CLUSTER` that change it. Each replies once the change is on flash.

use super::parse_slot;
use crate::cluster::new_name;
use crate::commands::prelude::*;
use crate::execute::{Shared, on_own_behalf};
use crate::locks::Mode;
use crate::replication::set_primary;
use pavo_cluster::limits::BUS_PORT_OFFSET;
use pavo_cluster::message::Address;
use pavo_cluster::{Cluster, Failover, Refusal, Slot, Slots};

const BAD_SLOT: Error = Error::text("ERR Invalid or out of range slot");

fn ask(
    server: &Shared,
    out: &mut Reply,
    request: impl FnOnce(&mut Cluster) -> core::result::Result<(), Refusal>,
) -> Result {
    server.with_cluster(|cluster, _| request(cluster))?.map_err(|refusal| format!("ERR {refusal}"))?;
    out.ok();
    Ok(())
}

fn tell(server: &Shared, out: &mut Reply, order: impl FnOnce(&mut Cluster)) -> Result {
    server.with_cluster(|cluster, _| order(cluster)).map(|()| out.ok())
}

pub fn meet(env: &mut Env, a: Args) -> Result {
    env.server.topology()?;
    if a.len() > 5 {
        return Err(wrong_arity("cluster|meet"));
    }
    let number = |index: usize, kind| {
        parse_integer(&a[index]).ok_or(format!("ERR Invalid {kind} port specified: {}", lossy(&a[index])))
    };
    let port = number(3, "base")?;
    let bus_port = if a.len() == 5 { number(4, "bus")? } else { port.saturating_add(i64::from(BUS_PORT_OFFSET)) };
    let valid = |port: i64| u16::try_from(port).ok().filter(|&port| port != 0);
    let (Some(ip), Some(port), Some(bus_port)) = (lossy(&a[2]).parse().ok(), valid(port), valid(bus_port)) else {
        return Err(format!("ERR Invalid node address specified: {}:{}", lossy(&a[2]), lossy(&a[3])).into());
    };
    ask(env.server, env.out, |cluster| cluster.meet(Address { ip: Some(ip), port, other_port: 0, bus_port }))
}

pub fn forget(env: &mut Env, a: Args) -> Result {
    ask(env.server, env.out, |cluster| cluster.forget(&a[2]))
}

/// Single slots, or with a `width` of 2 ranges.
fn parse_slots(env: &Env, a: Args, width: usize) -> Result<Slots> {
    env.server.topology()?;
    if !a.len().is_multiple_of(width) {
        return Err(wrong_arity(&format!("cluster|{}", &*a.word(1))));
    }
    let mut slots = Slots::default();
    for at in (2..a.len()).step_by(width) {
        let (first, last) = parse_slot(&a[at]).zip(parse_slot(&a[at + width - 1])).ok_or(BAD_SLOT)?;
        if first > last {
            return Err(format!("ERR start slot number {first} is greater than end slot number {last}").into());
        } else if let Some(slot) = (first..=last).find(|&slot| !slots.set(slot, true)) {
            return Err(format!("ERR Slot {slot} specified multiple times").into());
        }
    }
    Ok(slots)
}

pub fn add_slots(env: &mut Env, a: Args, width: usize) -> Result {
    let slots = parse_slots(env, a, width)?;
    ask(env.server, env.out, |cluster| cluster.add_slots(&slots))
}

pub fn delete_slots(env: &mut Env, a: Args, width: usize) -> Result {
    let slots = parse_slots(env, a, width)?;
    ask(env.server, env.out, |cluster| cluster.delete_slots(&slots))
}

pub fn flush_slots(c: &mut Batch, _: Args) -> Result {
    if c.server.topology().is_ok() && c.db.key_count(0) > 0 {
        return Err("ERR DB must be empty to perform CLUSTER FLUSHSLOTS.".into());
    }
    ask(c.server, c.out, |cluster| cluster.delete_slots(&cluster.my().slots.clone()))
}

fn has_keys(c: &mut Batch, slot: Slot) -> Result<bool> {
    let mut has_any = false;
    c.db.each_in_slot(slot, b"", &mut |_| {
        has_any = true;
        false
    })?;
    Ok(has_any)
}

pub fn set_slot(c: &mut Batch, a: Args) -> Result {
    c.server.topology()?.state.lock().require_primary().map_err(|refusal| format!("ERR {refusal}"))?;
    let slot = parse_slot(&a[2]).ok_or(BAD_SLOT)?;
    let has_keys = has_keys(c, slot)?;
    match (&*a.word(3), a.len()) {
        ("migrating", 5) => ask(c.server, c.out, |cluster| cluster.migrate_slot(slot, &a[4])),
        ("importing", 5) => ask(c.server, c.out, |cluster| cluster.import_slot(slot, &a[4], has_keys)),
        ("node", 5) => ask(c.server, c.out, |cluster| cluster.give_slot(slot, &a[4], has_keys)),
        ("stable", 4) => tell(c.server, c.out, |cluster| cluster.settle_slot(slot)),
        _ => Err("ERR Invalid CLUSTER SETSLOT action or number of arguments. Try CLUSTER HELP".into()),
    }
}

pub fn replicate(c: &mut Batch, a: Args) -> Result {
    let has_keys = c.db.key_count(0) > 0;
    ask(c.server, c.out, |cluster| cluster.replicate(&a[2], has_keys))?;
    let (node, address) = crate::cluster::primary(c.server).unzip();
    let is_following = c.server.replication.state.lock().link.as_ref().is_some_and(|link| link.node == node);
    if is_following { Ok(()) } else { crate::replication::set_primary_node(c, address, node) }
}

pub fn failover(env: &mut Env, a: Args) -> Result {
    let kind = match a.len() {
        2 => Failover::Orderly,
        3 if a.is(2, "force") => Failover::Force,
        3 if a.is(2, "takeover") => Failover::Takeover,
        _ => return Err(SYNTAX),
    };
    ask(env.server, env.out, |cluster| cluster.fail_over(kind))
}

pub fn bump_epoch(env: &mut Env, _: Args) -> Result {
    let (has_bumped, epoch) =
        env.server.with_cluster(|cluster, _| (cluster.bump_epoch(), cluster.my().config_epoch))?;
    env.out.status(format!("{} {epoch}", if has_bumped { "BUMPED" } else { "STILL" }));
    Ok(())
}

pub fn set_config_epoch(env: &mut Env, a: Args) -> Result {
    let epoch = a.int(2)?;
    if !(0..1 << 61).contains(&epoch) {
        return Err(format!("ERR Invalid config epoch specified: {epoch}").into());
    }
    ask(env.server, env.out, |cluster| cluster.set_config_epoch(epoch as u64))
}

pub fn reset(env: &mut Env, a: Args) -> Result {
    let new_name = match a.len() {
        3 if a.is(2, "hard") => Some(new_name()),
        _ if a.len() == 2 || a.len() == 3 && a.is(2, "soft") => None,
        _ => return Err(SYNTAX),
    };
    let (server, out) = (env.server, &mut *env.out);
    on_own_behalf(server, Mode::Alone, |c| {
        let was_replica = !server.topology()?.state.lock().my().is_primary();
        if !was_replica && c.db.key_count(0) > 0 {
            return Err("ERR CLUSTER RESET can't be called with master nodes containing keys".into());
        }
        tell(server, out, |cluster| cluster.reset(new_name))?;
        if was_replica {
            set_primary(c, None)?;
            c.call().flush(0)?;
            c.call().feed(&[Bytes(b"FLUSHALL")])?;
        }
        Ok(())
    })?;
    Ok(server.store.wait_durable(server.store.last_lsn())?)
}

pub fn save(env: &mut Env, _: Args) -> Result {
    tell(env.server, env.out, Cluster::store_again)
}
