//! A replica moves to a primary that has lost all of its own.
//!
//! Never with `replica-acks`. It might take a write's only other copy away, and would confirm writes that the failed replicas
//! do not know to ask it for.

use crate::cluster::{Cluster, say};
use crate::limits::ORPHAN_MS;
use crate::name::Name;
use crate::node::{Health, Node};
use alloc::collections::BTreeMap;
use alloc::vec::Vec;

impl Cluster {
    pub(crate) fn consider_migrating(&mut self) {
        let mut replicas: BTreeMap<Name, Vec<Name>> = BTreeMap::new();
        for node in self.nodes().filter(|node| node.health == Health::Good) {
            node.primary().into_iter().for_each(|primary| replicas.entry(primary).or_default().push(node.name));
        }
        let now = self.facts.now;
        for node in self.nodes.values_mut() {
            node.has_had_replicas |= replicas.contains_key(&node.name);
            let is_orphan =
                node.has_had_replicas && node.serves() && !node.has_failed() && !replicas.contains_key(&node.name);
            node.orphaned = is_orphan.then(|| node.orphaned.unwrap_or(now));
        }
        let is_due = |node: &&Node| node.orphaned.is_some_and(|since| self.since(since) > ORPHAN_MS);
        let Some(orphan) = self.others().find(is_due).map(|node| node.name) else { return };
        // Every replica comes to the same choice: the lowest name among those of the primaries that have the most.
        let most = replicas.values().map(Vec::len).max().unwrap_or(0);
        let chosen = replicas.values().filter(|names| names.len() == most).flatten().min();
        let can_spare = self.config.replica_acks == 0 && most > self.config.migration_barrier.max(1);
        if self.is_up && self.config.allows_migration && can_spare && chosen == Some(&self.name) {
            say!(self, "primary {orphan} has no replica left, so this node moves to it");
            self.follow(orphan);
        }
    }
}
