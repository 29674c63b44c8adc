//! The subcommands of `CLUSTER` that describe it. They show only what is on flash.

use crate::commands::prelude::*;
use crate::topology::Endpoint;
use alloc::collections::BTreeMap;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::{memory, turn};
use pavo_cluster::message::KINDS;
use pavo_cluster::{Cluster, Health, Name, Node};

/// What a copy of a node takes.
const NODE_BYTES: usize = 4 << 10;

/// A copy of the nodes, each with its offset. A reply may wait for memory, so none is written under a lock.
fn copy(env: &Env) -> Result<Vec<Node>> {
    let count = env.server.topology()?.state.lock().nodes().count();
    memory::afford(count * NODE_BYTES)?;
    turn::spend(count * NODE_BYTES);
    env.server.with_cluster(|cluster, facts| {
        let mut nodes: Vec<_> = cluster.nodes().filter(|node| !node.is_stranger()).cloned().collect();
        nodes
            .iter_mut()
            .filter(|node| node.name == cluster.my().name)
            .for_each(|my| my.offset = facts.offset.unwrap_or(0));
        nodes
    })
}

pub fn id(env: &mut Env, choose: fn(&Node) -> Name) -> Result {
    env.out.bulk(env.server.with_cluster(|cluster, _| choose(cluster.my()))?.as_str());
    Ok(())
}

pub fn info(env: &mut Env, _: Args) -> Result {
    let overruns = env.server.topology()?.overruns.load(Relaxed);
    let (is_up, numbers, traffic) = env.server.with_cluster(|cluster, _| {
        let slots = |test: fn(Health) -> bool| {
            cluster.nodes().filter(|it| test(it.health)).map(|it| it.slots.len() as u64).sum()
        };
        let numbers: [(&str, u64); 8] = [
            ("slots_assigned", slots(|_| true)),
            ("slots_ok", slots(|health| health == Health::Good)),
            ("slots_pfail", slots(|health| health == Health::Suspected)),
            ("slots_fail", slots(|health| matches!(health, Health::Failed { .. }))),
            ("known_nodes", cluster.nodes().count() as u64),
            ("size", cluster.size() as u64),
            ("current_epoch", cluster.current_epoch()),
            ("my_epoch", cluster.epoch_of(cluster.my())),
        ];
        (cluster.is_up(), numbers, [("sent", cluster.sent), ("received", cluster.received)])
    })?;
    let mut text = format!("cluster_state:{}\r\n", if is_up { "ok" } else { "fail" });
    text.extend(numbers.map(|(name, number)| format!("cluster_{name}:{number}\r\n")));
    for (way, counts) in traffic {
        let kinds = KINDS.iter().zip(counts).filter(|(_, count)| *count > 0);
        text.extend(kinds.map(|(kind, count)| format!("cluster_stats_messages_{kind}_{way}:{count}\r\n")));
        text += &format!("cluster_stats_messages_{way}:{}\r\n", counts.iter().sum::<u64>());
    }
    env.out.verbatim(text + &format!("total_cluster_links_buffer_limit_exceeded:{overruns}\r\n"));
    Ok(())
}

pub fn nodes(env: &mut Env, _: Args) -> Result {
    let is_other = env.server.uses_other_port(env.client);
    let text: String =
        env.server.with_cluster(|it, _| it.nodes().map(|node| it.describe(node, is_other) + "\n").collect())?;
    env.out.verbatim(text);
    Ok(())
}

pub fn replicas(env: &mut Env, a: Args) -> Result {
    let is_other = env.server.uses_other_port(env.client);
    let lines = |cluster: &Cluster| match cluster.find(&a[2]) {
        Ok(node) if node.is_primary() => {
            Ok(cluster.replicas_of(node.name).map(|it| cluster.describe(it, is_other)).collect())
        }
        Ok(_) => Err("ERR The specified node is not a master".to_string()),
        Err(refusal) => Err(format!("ERR {refusal}")),
    };
    let lines: Vec<String> = env.server.with_cluster(|cluster, _| lines(cluster))??;
    env.out.array(lines.len());
    lines.iter().for_each(|line| env.out.bulk(line));
    Ok(())
}

pub fn failure_reports(env: &mut Env, a: Args) -> Result {
    let count = env.server.with_cluster(|cluster, _| cluster.find(&a[2]).map(|node| cluster.failure_reports(node)))?;
    env.out.integer(count.map_err(|refusal| format!("ERR {refusal}"))? as i64);
    Ok(())
}

fn reply_in_range(env: &mut Env, node: &Node) {
    let (endpoint, preference) = (Endpoint::of(node), env.server.setting(Id::ClusterPreferredEndpointType));
    env.out.array(4);
    env.out.bulk_or_null((preference != 2).then(|| endpoint.host(preference)));
    env.out.integer(endpoint.port(env.server.uses_other_port(env.client)).into());
    env.out.bulk(node.name.as_str());
    let others = [
        ("ip", endpoint.ip(), preference != 0),
        ("hostname", node.hostname.clone(), preference != 1 && !node.hostname.is_empty()),
    ];
    env.out.map(others.iter().filter(|other| other.2).count());
    others.iter().filter(|other| other.2).flat_map(|(name, text, _)| [*name, text]).for_each(|word| env.out.bulk(word));
}

pub fn slots(env: &mut Env, _: Args) -> Result {
    let nodes = copy(env)?;
    let mut ranges: Vec<_> =
        nodes.iter().flat_map(|node| node.slots.ranges().map(move |range| (range, node))).collect();
    ranges.sort_unstable_by_key(|(range, _)| *range.start());
    env.out.array(ranges.len());
    for (range, primary) in ranges {
        turn::spend(nodes.len() * turn::STEP_WORK / 8);
        // One that has none of the stream yet would only refuse its readers.
        let is_ready = |node: &&Node| node.primary() == Some(primary.name) && !node.has_failed() && node.offset > 0;
        env.out.array(3 + nodes.iter().filter(is_ready).count());
        [range.start(), range.end()].into_iter().for_each(|&slot| env.out.integer(slot.into()));
        [primary].into_iter().chain(nodes.iter().filter(is_ready)).for_each(|node| reply_in_range(env, node));
    }
    Ok(())
}

fn reply_in_shard(env: &mut Env, node: &Node) {
    let (endpoint, is_tls) = (Endpoint::of(node), env.server.setting(Id::TlsCluster) != 0);
    let health = match node.health {
        Health::Failed { .. } => "fail",
        _ if !node.is_primary() && node.offset == 0 => "loading",
        _ => "online",
    };
    let (port, other) = (i64::from(node.address.port), i64::from(node.address.other_port));
    let ports = [("port", if is_tls { other } else { port }), ("tls-port", if is_tls { port } else { other })];
    let texts = [
        ("ip", Some(endpoint.ip())),
        ("endpoint", Some(endpoint.host(env.server.setting(Id::ClusterPreferredEndpointType)))),
        ("hostname", Some(node.hostname.clone()).filter(|name| !name.is_empty())),
        ("role", Some(if node.is_primary() { "master" } else { "replica" }.into())),
    ];
    let (ports, out) = (ports.iter().filter(|port| port.1 != 0), &mut *env.out);
    let texts = texts.iter().filter_map(|(name, text)| Some([*name, text.as_deref()?]));
    out.map(3 + ports.clone().count() + texts.clone().count());
    ["id", node.name.as_str()].into_iter().for_each(|word| out.bulk(word));
    for &(name, port) in ports {
        out.bulk(name);
        out.integer(port);
    }
    texts.flatten().chain(["replication-offset"]).for_each(|word| out.bulk(word));
    out.integer(node.offset as i64);
    ["health", health].into_iter().for_each(|word| out.bulk(word));
}

pub fn shards(env: &mut Env, _: Args) -> Result {
    let (nodes, mut shards) = (copy(env)?, BTreeMap::<Name, Vec<&Node>>::new());
    // Two that serve can be left with one shard's id, if a replica was reset or given slots of its own.
    let serving: BTreeMap<_, _> =
        nodes.iter().filter(|node| node.serves()).map(|node| (node.shard, node.name)).collect();
    for node in &nodes {
        let head = node.primary().or(serving.get(&node.shard).copied().filter(|_| !node.serves())).unwrap_or(node.name);
        shards.entry(head).or_default().push(node);
    }
    env.out.array(shards.len());
    for mut members in shards.into_values() {
        members.sort_unstable_by_key(|node| (!node.serves(), !node.is_primary()));
        env.out.map(2);
        env.out.bulk("slots");
        env.out.array(2 * members[0].slots.ranges().count());
        members[0]
            .slots
            .ranges()
            .flat_map(|range| [*range.start(), *range.end()])
            .for_each(|slot| env.out.integer(slot.into()));
        env.out.bulk("nodes");
        env.out.array(members.len());
        members.into_iter().for_each(|node| reply_in_shard(env, node));
    }
    Ok(())
}

pub fn links(env: &mut Env, _: Args) -> Result {
    let links: Vec<_> = env.server.with_cluster(|cluster, _| {
        let named = cluster.links().iter().filter_map(|(&id, link)| Some((id, link.node?, link)));
        named.map(|(id, node, link)| (id, node, link.is_outbound, link.opened_unix_millis)).collect()
    })?;
    env.out.array(links.len());
    for (id, node, is_outbound, opened) in links {
        let outbox = env.server.topology()?.outboxes.lock().get(&id).cloned();
        let (out, bytes) = (&mut *env.out, outbox.map_or(0, |outbox| outbox.bytes()) as i64);
        out.map(6);
        let direction = if is_outbound { "to" } else { "from" };
        ["direction", direction, "node", node.as_str(), "create-time"].into_iter().for_each(|word| out.bulk(word));
        out.integer(opened as i64);
        ["events", if bytes > 0 { "rw" } else { "r" }].into_iter().for_each(|word| out.bulk(word));
        for name in ["send-buffer-allocated", "send-buffer-used"] {
            out.bulk(name);
            out.integer(bytes);
        }
    }
    Ok(())
}
