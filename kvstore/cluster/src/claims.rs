//! Roles, and who owns each slot. Of two claims to a slot, the one with the higher config epoch wins.

use crate::cluster::{Cluster, Progress, say};
use crate::message::{Body, Header};
use crate::name::Name;
use crate::node::{LinkId, Node, Role};
use crate::slots::Slots;

impl Cluster {
    pub(crate) fn set_role(&mut self, name: Name, role: Role) {
        if self.nodes[&name].role == role {
            return;
        }
        self.note_change();
        let node = self.node_mut(name);
        node.has_had_replicas = role == Role::Primary && node.primary().is_some();
        node.role = role;
        if role != Role::Primary {
            node.slots = Slots::default();
        }
        if let Some(shard) = node.primary().and_then(|primary| self.node(primary)).map(|primary| primary.shard) {
            self.node_mut(name).shard = shard;
        }
        if name == self.name {
            (self.progress, self.candidacy, self.handover) = (Progress::default(), None, None);
            (self.migrating, self.importing, self.lost) = Default::default();
        }
    }

    pub(crate) fn follow(&mut self, primary: Name) {
        if self.my().primary() != Some(primary) {
            self.set_role(self.name, Role::Replica(Some(primary)));
            self.announce(|_| true);
        }
    }

    /// Takes slots from whoever has them.
    pub(crate) fn assign(&mut self, slots: &Slots, owner: Option<Name>) {
        for node in self.nodes.values_mut() {
            if Some(node.name) == owner {
                node.slots = node.slots.with(slots);
            } else if node.slots.meets(slots) {
                node.slots = node.slots.without(slots);
            }
        }
        self.disowned = self.disowned.without(slots);
        if owner == Some(self.name) {
            self.lost = self.lost.without(slots);
        }
        self.note_change();
    }

    /// When a primary has lost its last slot, it and its replicas follow whoever took that. Says whether this node has.
    pub(crate) fn follow_if_emptied(&mut self, taker: Name) -> bool {
        let head = self.my_primary().unwrap_or(self.my());
        let follows = head.slots.is_empty() && (self.config.allows_migration || self.nodes[&taker].shard == head.shard);
        if follows {
            say!(self, "node {taker} has taken the last slots of this shard, so this node is its replica now");
            self.follow(taker);
        }
        follows
    }

    /// `name` is another node, and a primary.
    fn weigh_claim(&mut self, name: Name, epoch: u64, claimed: &Slots) {
        if self.nodes[&name].slots == *claimed && self.disowned.is_empty() {
            return;
        }
        let mut won = claimed.without(&self.nodes[&name].slots);
        self.disowned = self.disowned.without(&self.nodes[&name].slots).with(&self.nodes[&name].slots.without(claimed));
        for node in self.nodes().filter(|node| node.config_epoch >= epoch && node.slots.meets(claimed)) {
            won = won.without(&node.slots.without(&self.disowned));
        }
        // Only the operator ends an import.
        self.importing.keys().for_each(|&slot| _ = won.set(slot, false));
        if won.is_empty() {
            return;
        }
        let (mine, is_from_my_shard) =
            (self.my().slots.within(&won), self.my_primary().unwrap_or(self.my()).slots.meets(&won));
        self.assign(&won, Some(name));
        if !(is_from_my_shard && self.follow_if_emptied(name)) {
            self.lost = self.lost.with(&mine);
        }
    }

    /// What a third node says of a primary.
    pub(crate) fn take_update(&mut self, name: Name, epoch: u64, slots: &Slots) {
        if name != self.name && self.node(name).is_some_and(|node| node.config_epoch < epoch) {
            self.set_role(name, Role::Primary);
            self.node_mut(name).config_epoch = epoch;
            self.note_change();
            self.weigh_claim(name, epoch, slots);
        }
    }

    /// A heartbeat can be overtaken by a later one on the other link.
    fn is_outdated(&self, header: &Header) -> bool {
        let sender = &self.nodes[&header.sender];
        match header.primary.and_then(|name| self.node(name)) {
            Some(primary) => {
                sender.serves() && primary.shard == sender.shard && header.config_epoch < sender.config_epoch
            }
            None => header.primary.is_none() && header.config_epoch < sender.config_epoch && sender.serves(),
        }
    }

    /// What a known node says of itself, on `link`.
    pub(crate) fn take_claims(&mut self, link: LinkId, header: &Header) {
        if self.is_outdated(header) {
            return;
        }
        let sender = header.sender;
        if let Some(primary) = header.primary {
            if self.node(primary).is_some_and(|node| node.shard == self.nodes[&sender].shard) {
                self.take_update(primary, header.config_epoch, &header.slots);
            }
            self.set_role(sender, Role::Replica(self.node(primary).map(|node| node.name)));
            if self.my().primary() == Some(sender) && primary != self.name && self.node(primary).is_some() {
                say!(self, "its primary is a replica of {primary} now, so this node is too");
                self.follow(primary);
            }
        } else {
            self.set_role(sender, Role::Primary);
            if core::mem::replace(&mut self.node_mut(sender).config_epoch, header.config_epoch) != header.config_epoch {
                self.note_change();
            }
            self.weigh_claim(sender, header.config_epoch, &header.slots);
            self.settle_collision(sender);
        }
        self.correct(link, header);
    }

    /// Tells a node whose claim has been overruled by whose.
    fn correct(&mut self, link: LinkId, header: &Header) {
        let claimant = header.primary.unwrap_or(header.sender);
        if self.node(claimant).is_some_and(|node| node.slots == header.slots) {
            return;
        }
        let claimed = header.slots.without(&self.disowned);
        let wins = |node: &&Node| {
            node.name != claimant && node.config_epoch > header.config_epoch && node.slots.meets(&claimed)
        };
        let winner = self.nodes().find(wins);
        if let Some(node) = winner {
            let slots = node.slots.without(&self.disowned);
            self.send(&[link], Body::Update { name: node.name, config_epoch: node.config_epoch, slots }, 0);
        }
    }

    /// Of two primaries with one config epoch, the one with the lower name takes a new one.
    fn settle_collision(&mut self, other: Name) {
        if self.my().is_primary() && self.my().config_epoch == self.nodes[&other].config_epoch && self.name < other {
            self.take_new_epoch();
        }
    }

    pub(crate) fn take_new_epoch(&mut self) {
        self.current_epoch += 1;
        self.my_mut().config_epoch = self.current_epoch;
        self.note_change();
    }

    /// Takes a new config epoch with no vote, unless it has the highest already. Says whether it has.
    pub fn bump_epoch(&mut self) -> bool {
        let highest = self.nodes().map(|node| node.config_epoch).fold(self.current_epoch, u64::max);
        let bumps = self.my().config_epoch == 0 || self.my().config_epoch != highest;
        if bumps {
            self.current_epoch = highest;
            self.take_new_epoch();
        }
        bumps
    }
}
