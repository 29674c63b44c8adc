//! What nodes say of one another, and how they come to know one another.

use crate::cluster::{Cluster, say};
use crate::limits::{FORGOTTEN_MS, NODES_MAX};
use crate::message::{Address, Extension, Header, Rumour, flag, mark};
use crate::name::Name;
use crate::node::{Health, Node, Role};

impl Cluster {
    /// Says whether there was room for it.
    pub(crate) fn add_stranger(&mut self, address: Address, meets: bool) -> bool {
        let has_room = self.nodes.len() < NODES_MAX;
        if has_room && !self.nodes().any(|node| node.is_stranger() && node.address.bus() == address.bus()) {
            let name = Name::random(&mut self.chance);
            self.nodes.insert(name, Node::new(name, address, Role::Stranger { meets }, self.facts.now));
        }
        has_room
    }

    /// The stranger has answered, by a name that is new.
    pub(crate) fn learn_name(&mut self, stranger: Name, name: Name) {
        let old = self.nodes.remove(&stranger).expect("the stranger is known");
        self.links.values_mut().filter(|link| link.node == Some(stranger)).for_each(|link| link.node = Some(name));
        self.nodes.insert(name, Node { link: old.link, ..Node::new(name, old.address, Role::Primary, self.facts.now) });
        self.note_change();
    }

    pub(crate) fn set_address(&mut self, name: Name, address: Address) {
        let node = self.node_mut(name);
        let old = core::mem::replace(&mut node.address, address);
        if let Some(link) = node.link.filter(|_| old.bus() != address.bus()) {
            self.close(link);
        }
        if old != address {
            self.note_change();
        }
    }

    pub(crate) fn take_rumours(&mut self, sender: Name, rumours: &[Rumour]) {
        let myself = self.name;
        for rumour in rumours.iter().filter(|rumour| rumour.name != myself && rumour.name != sender) {
            let is_unreachable = rumour.flags & (flag::SUSPECTED | flag::FAILED) != 0;
            let has_address = rumour.address.ip.is_some() && rumour.flags & flag::NO_ADDRESS == 0;
            if let Some(node) = self.node(rumour.name) {
                // The sender reaches it, perhaps because it knows where it has moved.
                if node.health != Health::Good && !is_unreachable && has_address {
                    self.set_address(rumour.name, rumour.address);
                }
                self.take_report(sender, rumour.name, is_unreachable);
            } else if has_address && !self.forgotten.contains_key(&rumour.name) && self.nodes.len() < NODES_MAX {
                let role = if rumour.flags & flag::REPLICA != 0 { Role::Replica(None) } else { Role::Primary };
                self.nodes.entry(rumour.name).or_insert(Node::new(rumour.name, rumour.address, role, self.facts.now));
                self.note_change();
            }
        }
    }

    pub(crate) fn take_extensions(&mut self, header: &Header, extensions: &[Extension<'_>]) {
        let (sender, mut hostname, mut human_name) = (header.sender, "", "");
        for extension in extensions {
            match *extension {
                Extension::Hostname(text) => hostname = text,
                Extension::HumanName(text) => human_name = text,
                // A replica's is its primary's, whatever it has yet to hear.
                Extension::Shard(shard) if header.primary.is_none() => self.set_shard(sender, shard),
                Extension::Forgotten { name, seconds } if name != sender => self.heed_forgetting(name, seconds),
                _ => {}
            }
        }
        let node = self.node_mut(sender);
        node.never_stands = header.flags & flag::NO_FAILOVER != 0;
        node.reads_extensions = header.marks & mark::EXTENSIONS != 0;
        if node.hostname != hostname || node.human_name != human_name {
            (node.hostname, node.human_name) = (hostname.into(), human_name.into());
            self.note_change();
        }
    }

    fn set_shard(&mut self, primary: Name, shard: Name) {
        if self.nodes[&primary].is_primary() && self.nodes[&primary].shard != shard {
            let members = self.nodes.values_mut().filter(|node| node.primary().unwrap_or(node.name) == primary);
            members.for_each(|node| node.shard = shard);
            self.note_change();
        }
    }

    fn heed_forgetting(&mut self, name: Name, seconds: u64) {
        if self.node(name).is_some() && name != self.name && Some(name) != self.my().primary() {
            say!(self, "node {name} has been forgotten");
            self.forgotten.insert(name, self.facts.now + seconds.saturating_mul(1000).min(FORGOTTEN_MS));
            self.remove(name);
        }
    }
}
