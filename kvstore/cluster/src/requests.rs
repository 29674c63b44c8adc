//! What an operator can ask for. A refusal changes nothing, and has the words that tools expect of Redis.

use crate::cluster::{Cluster, Handover, say};
use crate::limits::{FORGOTTEN_MS, NODES_MAX};
use crate::message::{Address, Body};
use crate::name::Name;
use crate::node::{Node, Role};
use crate::slots::{Slot, Slots};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

pub type Refusal = String;
type Outcome = Result<(), Refusal>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Failover {
    /// The primary holds writes until the replica has them all.
    Orderly,
    /// Without the primary.
    Force,
    /// Without votes too.
    Takeover,
}

fn require(holds: bool, refusal: impl Into<String>) -> Outcome {
    if holds { Ok(()) } else { Err(refusal.into()) }
}

impl Cluster {
    pub fn find(&self, text: &[u8]) -> Result<&Node, Refusal> {
        let node = Name::parse(text).and_then(|name| self.node(name));
        node.ok_or_else(|| format!("Unknown node {}", text[..text.len().min(2 * Name::BYTES)].escape_ascii()))
    }

    pub fn meet(&mut self, address: Address) -> Outcome {
        require(self.add_stranger(address, true), format!("A cluster may have {NODES_MAX} nodes"))
    }

    pub fn forget(&mut self, text: &[u8]) -> Outcome {
        let name = match Name::parse(text) {
            Some(name) if self.forgotten.contains_key(&name) && !self.nodes.contains_key(&name) => return Ok(()),
            Some(name) if self.nodes.contains_key(&name) => name,
            _ => self.find(text)?.name,
        };
        require(name != self.name, "I tried hard but I can't forget myself...")?;
        require(Some(name) != self.my().primary(), "Can't forget my master!")?;
        self.forgotten.insert(name, self.facts.now + FORGOTTEN_MS);
        self.remove(name);
        self.review_state();
        Ok(())
    }

    pub fn add_slots(&mut self, slots: &Slots) -> Outcome {
        require(self.my().is_primary(), "Only a master can be given slots")?;
        if let Some(busy) =
            self.nodes().filter_map(|node| node.slots.within(slots).ranges().next().map(|it| *it.start())).min()
        {
            return Err(format!("Slot {busy} is already busy"));
        }
        self.importing.retain(|&slot, _| !slots.has(slot));
        self.assign(slots, Some(self.name));
        self.review_state();
        Ok(())
    }

    pub fn delete_slots(&mut self, slots: &Slots) -> Outcome {
        let free = self.nodes().fold(slots.clone(), |free, node| free.without(&node.slots));
        if let Some(range) = free.ranges().next() {
            return Err(format!("Slot {} is already unassigned", range.start()));
        }
        self.importing.retain(|&slot, _| !slots.has(slot));
        self.assign(slots, None);
        self.review_state();
        Ok(())
    }

    fn other_end(&self, text: &[u8]) -> Result<Name, Refusal> {
        let node = self.find(text).map_err(|refusal| refusal.replace("Unknown node", "I don't know about node"))?;
        require(node.is_primary(), "Target node is not a master").map(|()| node.name)
    }

    pub fn require_primary(&self) -> Outcome {
        require(self.my().is_primary(), "Please use SETSLOT only with masters.")
    }

    pub fn migrate_slot(&mut self, slot: Slot, to: &[u8]) -> Outcome {
        require(self.my().slots.has(slot), format!("I'm not the owner of hash slot {slot}"))?;
        self.migrating.insert(slot, self.other_end(to)?);
        self.note_change();
        Ok(())
    }

    pub fn import_slot(&mut self, slot: Slot, from: &[u8], has_keys: bool) -> Outcome {
        require(!self.my().slots.has(slot), format!("I'm already the owner of hash slot {slot}"))?;
        require(
            !(self.lost.has(slot) && has_keys),
            format!("The old keys of hash slot {slot} are still being deleted"),
        )?;
        self.importing.insert(slot, self.other_end(from)?);
        self.lost.set(slot, false);
        self.note_change();
        Ok(())
    }

    pub fn settle_slot(&mut self, slot: Slot) {
        self.migrating.remove(&slot);
        self.importing.remove(&slot);
        self.note_change();
    }

    pub fn give_slot(&mut self, slot: Slot, to: &[u8], has_keys: bool) -> Outcome {
        let to = self.find(to)?;
        require(to.is_primary(), "Target node is not a master")?;
        let (to, was_mine) = (to.name, self.my().slots.has(slot));
        let refusal =
            format!("Can't assign hashslot {slot} to a different node while I still hold keys for this hash slot.");
        require(!(was_mine && to != self.name && has_keys), refusal)?;
        if !has_keys {
            self.migrating.remove(&slot);
        }
        self.assign(&Slots::from_iter([slot]), Some(to));
        if to != self.name && was_mine {
            self.follow_if_emptied(to);
        } else if to == self.name && self.importing.remove(&slot).is_some() {
            self.bump_epoch();
            self.announce(|_| true);
        }
        self.review_state();
        Ok(())
    }

    pub fn replicate(&mut self, primary: &[u8], has_keys: bool) -> Outcome {
        let primary = self.find(primary)?;
        require(primary.name != self.name, "Can't replicate myself")?;
        require(primary.is_primary(), "I can only replicate a master, not a replica.")?;
        let is_empty = !self.my().is_primary() || self.my().slots.is_empty() && !has_keys;
        require(is_empty, "To set a master the node must be empty and without assigned slots.")?;
        self.follow(primary.name);
        self.review_state();
        Ok(())
    }

    pub fn fail_over(&mut self, kind: Failover) -> Outcome {
        require(!self.my().is_primary(), "You should send CLUSTER FAILOVER to a replica")?;
        let primary = self.my_primary().ok_or("I'm a replica but my master is unknown to me")?;
        let (link, since) =
            (primary.link.filter(|_| !primary.has_failed() && self.is_connected(primary)), self.facts.now);
        match kind {
            Failover::Orderly => {
                let link = link.ok_or("Master is down or failed, please use CLUSTER FAILOVER FORCE")?;
                (self.handover, self.candidacy) = (Some(Handover::Taking { offset: None, since }), None);
                self.send(&[link], Body::HandOver, 0);
            }
            Failover::Force => (self.handover, self.candidacy) = (Some(Handover::Forcing { since }), None),
            Failover::Takeover => {
                say!(self, "this replica takes over with no vote, as it was told to");
                self.take_new_epoch();
                self.take_over();
            }
        }
        Ok(())
    }

    pub fn set_config_epoch(&mut self, epoch: u64) -> Outcome {
        let is_alone = self.nodes.len() == 1;
        require(is_alone, "The user can assign a config epoch only when the node does not know any other node.")?;
        require(self.my().config_epoch == 0, "Node config epoch is already non-zero")?;
        self.my_mut().config_epoch = epoch;
        self.current_epoch = self.current_epoch.max(epoch);
        self.note_change();
        Ok(())
    }

    /// Makes this a primary with no slots that knows no other node. With a new name, it also forgets its epochs.
    pub fn reset(&mut self, new_name: Option<Name>) {
        let others: Vec<_> = self.nodes.keys().copied().filter(|&name| name != self.name).collect();
        others.into_iter().for_each(|name| self.remove(name));
        let old = self.nodes.remove(&self.name).expect("a node knows itself");
        self.name = new_name.unwrap_or(self.name);
        let my = Node {
            name: self.name,
            shard: Name::random(&mut self.chance),
            role: Role::Primary,
            slots: Slots::default(),
            config_epoch: if new_name.is_some() { 0 } else { old.config_epoch },
            ..old
        };
        self.nodes.insert(self.name, my);
        if new_name.is_some() {
            (self.current_epoch, self.voted_epoch) = (0, 0);
        }
        (self.migrating, self.importing, self.disowned, self.lost, self.forgotten) = Default::default();
        (self.progress, self.candidacy, self.handover) = Default::default();
        self.note_change();
        self.review_state();
    }
}
