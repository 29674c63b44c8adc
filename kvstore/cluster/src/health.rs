//! Who has failed, and whether the cluster can serve.

use crate::cluster::{Cluster, say};
use crate::limits::{REJOIN_DELAY_MS, REPORT_TIMEOUTS, SLOTS};
use crate::message::Body;
use crate::name::Name;
use crate::node::{Health, Node};
use alloc::vec::Vec;

impl Cluster {
    pub fn failure_reports(&self, node: &Node) -> usize {
        node.reports.values().filter(|&&said| self.since(said) <= REPORT_TIMEOUTS * self.config.node_timeout).count()
    }

    pub(crate) fn mark_failed(&mut self, name: Name) {
        self.node_mut(name).health = Health::Failed { since: self.facts.now };
        self.changes += 1;
    }

    fn judge(&mut self, name: Name) {
        let node = &self.nodes[&name];
        if node.health == Health::Suspected
            && self.failure_reports(node) + usize::from(self.my().serves()) >= self.quorum()
        {
            say!(self, "node {name} has failed: most primaries cannot reach it");
            self.mark_failed(name);
            self.send(&self.links_to(|_| true), Body::Fail(name), 0);
        }
    }

    pub(crate) fn take_report(&mut self, reporter: Name, name: Name, is_unreachable: bool) {
        let (now, counts) = (self.facts.now, is_unreachable && self.nodes[&reporter].serves());
        if counts {
            self.node_mut(name).reports.insert(reporter, now);
            self.judge(name);
        } else {
            self.node_mut(name).reports.remove(&reporter);
        }
    }

    /// A failed primary that still has slots stays so for a while, so that a replica can finish taking over.
    pub(crate) fn note_answer(&mut self, name: Name) {
        let (now, wait) = (self.facts.now, REPORT_TIMEOUTS * self.config.node_timeout);
        let node = self.node_mut(name);
        (node.pinged, node.answered) = (None, Some(now));
        match node.health {
            Health::Failed { since } if node.serves() && now <= since + wait => {}
            Health::Failed { .. } => {
                node.health = Health::Good;
                self.changes += 1;
                say!(self, "node {name} answers again");
            }
            _ => node.health = Health::Good,
        }
    }

    pub(crate) fn suspect_the_silent(&mut self) {
        let is_silent = |node: &&Node| {
            node.health == Health::Good
                && node.pinged.is_some_and(|pinged| self.since(pinged.max(node.heard)) > self.config.node_timeout)
        };
        let silent: Vec<_> = self.others().filter(is_silent).map(|node| node.name).collect();
        for &name in &silent {
            self.node_mut(name).health = Health::Suspected;
            self.judge(name);
        }
        if !silent.is_empty() && self.my().serves() {
            self.announce(Node::serves);
        }
    }

    pub(crate) fn review_state(&mut self) {
        let serving = || self.nodes().filter(|node| node.serves());
        let covered: usize = serving().filter(|node| !node.has_failed()).map(|node| node.slots.len()).sum();
        let (reachable, size) = (serving().filter(|node| node.health == Health::Good).count(), self.size());
        if reachable <= size / 2 && size > 0 {
            let delay = self.config.node_timeout.clamp(REJOIN_DELAY_MS.0, REJOIN_DELAY_MS.1);
            self.down_until = self.down_until.max(self.facts.now + delay);
        }
        let is_up = reachable > size / 2
            && (covered == SLOTS || !self.config.needs_full_coverage)
            && (self.is_up || !self.my().is_primary() || self.facts.now >= self.down_until);
        if core::mem::replace(&mut self.is_up, is_up) != is_up {
            self.changes += 1;
            say!(self, "the cluster is {}", if is_up { "up" } else { "down" });
        }
    }
}
