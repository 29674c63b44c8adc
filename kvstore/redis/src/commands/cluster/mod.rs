//! The commands of Redis Cluster.

mod changing;
mod showing;

use super::prelude::*;
use pavo_cluster::Slot;
use pavo_cluster::limits::SLOTS;
use pavo_data::codec::slot_of;

const OPERATOR: u32 = ADMIN | NO_MULTI;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::plain(("asking", "3.0.0", 1), FAST, |env, _| set(env, |client| client.is_asking = true),
        "", "Lets the next command or transaction use a slot that this node is importing.").also_in(&["connection"]),
    Command::plain(("readonly", "3.0.0", 1), FAST, |env, _| read_replica(env, true),
        "", "Lets this connection read from a replica.").also_in(&["connection"]),
    Command::plain(("readwrite", "3.0.0", 1), FAST, |env, _| read_replica(env, false),
        "", "Ends `READONLY`.").also_in(&["connection"]),
    Command::plain(("cluster|info", "3.0.0", 2), 0, showing::info, "", "Returns the state of the cluster, and counts."),
    Command::plain(("cluster|nodes", "3.0.0", 2), 0, showing::nodes, "", "Returns a line for each node."),
    Command::plain(("cluster|slots", "3.0.0", 2), 0, showing::slots, "", "Returns each range of slots, with its nodes."),
    Command::plain(("cluster|shards", "7.0.0", 2), 0, showing::shards, "", "Returns each shard's slots and nodes."),
    Command::plain(("cluster|links", "7.0.0", 2), 0, showing::links, "", "Returns the links of the bus."),
    Command::plain(("cluster|myid", "3.0.0", 2), 0, |env, _| showing::id(env, |my| my.name), "", "Returns this node's id."),
    Command::plain(("cluster|myshardid", "7.2.0", 2), 0, |env, _| showing::id(env, |my| my.shard),
        "", "Returns the id of this node's shard."),
    Command::plain(("cluster|replicas", "5.0.0", 3), ADMIN, showing::replicas, "id", "Returns the lines of a primary's replicas."),
    Command::plain(("cluster|slaves", "3.0.0", 3), ADMIN, showing::replicas, "id", "The older name of `CLUSTER REPLICAS`."),
    Command::plain(("cluster|count-failure-reports", "3.0.0", 3), ADMIN, showing::failure_reports,
        "id", "Counts the primaries that cannot reach a node."),
    Command::plain(("cluster|keyslot", "3.0.0", 3), 0, keyslot, "key", "Returns a key's slot."),
    Command::batch(("cluster|countkeysinslot", "3.0.0", 3), 0, &[], count_keys, "slot", "Counts a slot's keys, by reading them."),
    Command::batch(("cluster|getkeysinslot", "3.0.0", 4), 0, &[], list_keys, "slot count", "Returns keys of a slot."),
    Command::plain(("cluster|meet", "3.0.0", -4), OPERATOR, changing::meet,
        "address port [bus-port]", "Joins this node and another into one cluster."),
    Command::plain(("cluster|forget", "3.0.0", 3), OPERATOR, changing::forget, "id", "Removes a node, and tells the others."),
    Command::plain(("cluster|addslots", "3.0.0", -3), OPERATOR, |env, a| changing::add_slots(env, a, 1),
        "slot [slot ...]", "Takes slots that nobody has."),
    Command::plain(("cluster|addslotsrange", "7.0.0", -4), OPERATOR, |env, a| changing::add_slots(env, a, 2),
        "first last [first last ...]", "The same for ranges."),
    Command::plain(("cluster|delslots", "3.0.0", -3), OPERATOR, |env, a| changing::delete_slots(env, a, 1),
        "slot [slot ...]", "Forgets who has these slots."),
    Command::plain(("cluster|delslotsrange", "7.0.0", -4), OPERATOR, |env, a| changing::delete_slots(env, a, 2),
        "first last [first last ...]", "The same for ranges."),
    Command::batch(("cluster|flushslots", "3.0.0", 2), OPERATOR | ALONE, &[], changing::flush_slots,
        "", "Gives up all of an empty node's slots."),
    Command::batch(("cluster|setslot", "3.0.0", -4), OPERATOR | ALONE, &[], changing::set_slot,
        "slot IMPORTING id|MIGRATING id|NODE id|STABLE", "Takes a step in moving a slot."),
    Command::batch(("cluster|replicate", "3.0.0", 3), OPERATOR | ALONE, &[], changing::replicate,
        "id", "Makes this node a replica of a primary."),
    Command::plain(("cluster|failover", "3.0.0", -2), OPERATOR, changing::failover,
        "[FORCE|TAKEOVER]", "Makes this replica take its primary's place."),
    Command::plain(("cluster|bumpepoch", "3.0.0", 2), OPERATOR, changing::bump_epoch,
        "", "Takes a new config epoch, unless this node has the highest."),
    Command::plain(("cluster|set-config-epoch", "3.0.0", 3), OPERATOR, changing::set_config_epoch,
        "epoch", "Gives a new node its config epoch."),
    Command::plain(("cluster|reset", "3.0.0", -2), OPERATOR | NOSCRIPT, changing::reset,
        "[SOFT|HARD]", "Leaves the cluster. A replica loses its keys, and a primary must have none."),
    Command::plain(("cluster|saveconfig", "3.0.0", 2), OPERATOR, changing::save,
        "", "Stores the state of the cluster, as each change does."),
];

fn set(env: &mut Env, change: impl FnOnce(&mut crate::clients::Client)) -> Result {
    env.server.topology()?;
    change(env.client);
    env.out.ok();
    Ok(())
}

fn read_replica(env: &mut Env, is_on: bool) -> Result {
    set(env, |client| (client.reads_replica, client.peer.details.lock().reads_replica) = (is_on, is_on))
}

fn parse_slot(text: &[u8]) -> Option<Slot> {
    parse_integer(text).filter(|slot| (0..SLOTS as i64).contains(slot)).map(|slot| slot as Slot)
}

fn keyslot(env: &mut Env, a: Args) -> Result {
    env.server.topology()?;
    env.out.integer(slot_of(&a[2]).into());
    Ok(())
}

fn count_keys(c: &mut Batch, a: Args) -> Result {
    c.server.topology()?;
    let (slot, mut count) = (a.int(2).map(|_| parse_slot(&a[2]))?.ok_or("ERR Invalid slot")?, 0);
    c.db.each_in_slot(slot, b"", &mut |_| {
        count += 1;
        true
    })?;
    c.out.integer(count);
    Ok(())
}

fn list_keys(c: &mut Batch, a: Args) -> Result {
    c.server.topology()?;
    let (_, most) = (a.int(2)?, a.int(3)?);
    let slot = parse_slot(&a[2]).filter(|_| most >= 0).ok_or("ERR Invalid slot or number of keys")?;
    let (at, mut count) = (c.out.bytes().len(), 0);
    if most > 0 {
        c.db.each_in_slot(slot, b"", &mut |key| {
            c.out.bulk(key);
            count += 1;
            count < most as usize
        })?;
    }
    c.out.insert(at, |out| out.array(count));
    Ok(())
}
