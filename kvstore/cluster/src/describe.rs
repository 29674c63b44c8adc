//! The text of `CLUSTER NODES`.

use crate::cluster::Cluster;
use crate::node::{Health, Node, Role};
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

impl Cluster {
    /// One line, without its end. With `has_other_port`, for a client that does not use TLS as the bus does.
    pub fn describe(&self, node: &Node, has_other_port: bool) -> String {
        let (address, is_mine) = (node.address, node.name == self.name);
        let port = Some(address.other_port).filter(|&port| has_other_port && port != 0).unwrap_or(address.port);
        let flags = [
            (is_mine, "myself"),
            (node.is_primary(), "master"),
            (matches!(node.role, Role::Replica(_)), "slave"),
            (node.health == Health::Suspected, "fail?"),
            (node.has_failed(), "fail"),
            (node.is_stranger(), "handshake"),
            (address.ip.is_none() && !is_mine, "noaddr"),
            (node.never_stands, "nofailover"),
        ];
        let time = |moment: Option<u64>| moment.map_or(0, |moment| self.unix_millis(moment));
        let mut line = format!(
            "{} {}:{port}@{}{}{} {} {} {} {} {} {}",
            node.name,
            address.ip.map(|ip| ip.to_string()).unwrap_or_default(),
            address.bus_port,
            if node.hostname.is_empty() { "" } else { "," },
            node.hostname,
            flags.iter().filter(|flag| flag.0).map(|flag| flag.1).collect::<Vec<_>>().join(","),
            node.primary().as_ref().map_or("-", |name| name.as_str()),
            time(node.pinged),
            time(node.answered),
            self.epoch_of(node),
            if is_mine || self.is_connected(node) { "connected" } else { "disconnected" },
        );
        line.extend(node.slots.ranges().map(|range| match range.into_inner() {
            (first, last) if first == last => format!(" {first}"),
            (first, last) => format!(" {first}-{last}"),
        }));
        if is_mine {
            line.extend(self.migrating.iter().map(|(slot, to)| format!(" [{slot}->-{to}]")));
            line.extend(self.importing.iter().map(|(slot, from)| format!(" [{slot}-<-{from}]")));
        }
        line
    }

    /// Whether it has answered on its present link.
    pub fn is_connected(&self, node: &Node) -> bool {
        node.link.is_some_and(|link| node.answered >= Some(self.links[&link].opened))
    }
}
