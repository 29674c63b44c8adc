//! The cluster as this node sees it.

use super::Call;
use crate::http::Result;
use crate::info::Info;
use crate::redis::Parts;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use serde_json::{Value, json};

type Reply = pavo_redis::Value;

fn field<'a>(map: &'a Reply, name: &str) -> Option<&'a Reply> {
    map.items().chunks_exact(2).find(|pair| pair[0].bytes() == name.as_bytes()).map(|pair| &pair[1])
}

fn text(map: &Reply, name: &str) -> String {
    String::from_utf8_lossy(field(map, name).map_or(&[], Parts::bytes)).into()
}

fn number(map: &Reply, name: &str) -> Option<i64> {
    field(map, name)?.integer()
}

/// A node's offset is as old as its last message on the bus. Only this node's own replicas are known better.
fn shard(shard: &Reply, my_id: &[u8], info: &Info) -> Value {
    let nodes = field(shard, "nodes").map_or(&[][..], Parts::items);
    let offset = |node| number(node, "replication-offset").unwrap_or(0);
    let describe = |node| {
        let (id, is_replica) = (text(node, "id"), text(node, "role") == "replica");
        let ports = ["port", "tls-port"].map(|name| number(node, name));
        let addresses: Vec<_> = ports.iter().flatten().map(|port| format!("{}:{port}", text(node, "ip"))).collect();
        let exact = info.replicas().find(|it| addresses.contains(&it.address)).and_then(|it| it.lag_bytes);
        let lag = exact.unwrap_or((offset(&nodes[0]) - offset(node)).max(0) as u64);
        json!({
            "is_this": id.as_bytes() == my_id,
            "id": id,
            "address": addresses.first(),
            "hostname": text(node, "hostname"),
            "role": if is_replica { "replica" } else { "primary" },
            "health": text(node, "health"),
            "lag_bytes": is_replica.then_some(lag),
        })
    };
    let bounds: Vec<_> =
        field(shard, "slots").map_or(&[][..], Parts::items).iter().filter_map(Parts::integer).collect();
    json!({ "slots": bounds.chunks(2).collect::<Vec<_>>(), "nodes": nodes.iter().map(describe).collect::<Value>() })
}

pub fn show(call: &mut Call<'_>) -> Result<Value> {
    let (shards, my_id) = (call.redis.call(&[b"CLUSTER", b"SHARDS"])?, call.redis.call(&[b"CLUSTER", b"MYID"])?);
    let info = Info::fetch(&call.console.server, &[b"replication"]);
    Ok(json!({
        "is_up": call.console.server.is_cluster_up(),
        "shards": shards.items().iter().map(|it| shard(it, my_id.bytes(), &info)).collect::<Value>(),
    }))
}
