//! The state of one node, and what passes between it and its owner.
//!
//! - No slot is in the sets of two nodes, and only a primary has any.
//! - A node's `link` is in `links`, and names it.
//! - Whatever a message or a change of role rests on has been marked for storing before that is queued.

use crate::Millis;
use crate::message::{Address, KINDS};
use crate::name::Name;
use crate::node::{LinkId, Node, Role};
use crate::slots::{Slot, Slots};
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};

/// The settings. docs/settings.md describes them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Config {
    /// With no IP address, this node learns its own from those who reach it.
    pub address: Address,
    pub hostname: String,
    pub human_name: String,
    pub node_timeout: Millis,
    pub needs_full_coverage: bool,
    /// A replica whose link has been down for longer than this does not stand.
    pub data_age_max: Option<Millis>,
    pub migration_barrier: usize,
    pub allows_migration: bool,
    pub never_stands: bool,
    pub replica_acks: usize,
}

/// How things are outside.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts {
    pub now: Millis,
    pub unix_millis: u64,
    /// How much of the replication stream the data has. `None` while the data is not whole.
    pub offset: Option<u64>,
    /// The primary from which the stream is coming now.
    pub following: Option<Name>,
    /// For how long nothing has come on that stream.
    pub silence: Millis,
    /// Whether writes are held as [`Cluster::holds_writes`] asks, so that the offset stands still.
    pub holds_writes: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// What is sent before it is open waits. If it fails or ends, the owner calls [`Cluster::closed`].
    Connect(LinkId, SocketAddr),
    Send(LinkId, Arc<[u8]>),
    Close(LinkId),
    Log(String),
}

#[derive(Default)]
pub struct Work {
    /// If present, it goes to flash before any action is taken, and before any change of role or of slots shows.
    pub state: Option<Vec<u8>>,
    pub actions: Vec<Action>,
}

#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// Of one that the other side opened, this is known once it has spoken.
    pub node: Option<Name>,
    pub is_outbound: bool,
    pub opened: Millis,
    pub opened_unix_millis: u64,
    pub(crate) heard: Millis,
    pub(crate) peer_ip: Option<IpAddr>,
    pub(crate) local_ip: Option<IpAddr>,
}

/// This replica's try for its primary's place.
#[derive(Clone, Debug, Default)]
pub(crate) struct Candidacy {
    pub starts: Millis,
    pub rank: usize,
    /// Once votes have been asked for, and for as long as they count.
    pub epoch: Option<u64>,
    pub has_asked: bool,
    pub votes: BTreeSet<Name>,
    pub consents: BTreeSet<Name>,
}

/// A failover that an operator has asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Handover {
    /// This primary holds writes for that replica.
    Giving {
        to: Name,
        since: Millis,
    },
    /// This replica waits for its primary's final offset, and then for the stream to reach it.
    Taking {
        offset: Option<u64>,
        since: Millis,
    },
    Forcing {
        since: Millis,
    },
}

/// How far this replica has got with its present primary.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    /// An offset that the primary has had as a primary.
    pub goal: Option<u64>,
    /// It has reached that, so it has all that the primary inherited.
    pub is_level: bool,
    pub last_following: Option<Millis>,
}

pub struct Cluster {
    pub(crate) config: Config,
    pub(crate) facts: Facts,
    pub(crate) chance: fastrand::Rng,
    pub(crate) name: Name,
    pub(crate) nodes: BTreeMap<Name, Node>,
    pub(crate) current_epoch: u64,
    pub(crate) voted_epoch: u64,
    pub(crate) migrating: BTreeMap<Slot, Name>,
    pub(crate) importing: BTreeMap<Slot, Name>,
    /// Slots that their owners no longer claim, so that any claim to them wins.
    pub(crate) disowned: Slots,
    /// Slots that another primary has taken from this one, which may still have keys in them.
    pub(crate) lost: Slots,
    /// Until when each is not taken back.
    pub(crate) forgotten: BTreeMap<Name, Millis>,
    pub(crate) links: BTreeMap<LinkId, Link>,
    pub(crate) last_link: u64,
    pub(crate) next_spare_ping: Millis,
    pub(crate) is_up: bool,
    /// A primary stays down until then.
    pub(crate) down_until: Millis,
    pub(crate) progress: Progress,
    pub(crate) candidacy: Option<Candidacy>,
    /// The siblings to whose elections this replica has consented, with the epoch and the time of each.
    pub(crate) consents: BTreeMap<Name, (u64, Millis)>,
    pub(crate) handover: Option<Handover>,
    pub(crate) must_store: bool,
    pub(crate) changes: u64,
    pub(crate) actions: Vec<Action>,
    /// Messages of each kind.
    pub sent: [u64; KINDS.len()],
    pub received: [u64; KINDS.len()],
}

/// Queues a line for the log.
macro_rules! say {
    ($cluster:expr, $($line:tt)*) => {{
        let line = alloc::format!($($line)*);
        $cluster.actions.push($crate::cluster::Action::Log(line))
    }};
}
pub(crate) use say;

impl Cluster {
    /// A primary that knows no other node.
    pub fn new(name: Name, config: Config, facts: Facts, seed: u64) -> Self {
        let mut cluster = Self {
            config: Config::default(),
            facts,
            chance: fastrand::Rng::with_seed(seed),
            name,
            nodes: [(name, Node::new(name, config.address, Role::Primary, facts.now))].into(),
            current_epoch: 0,
            voted_epoch: 0,
            migrating: BTreeMap::new(),
            importing: BTreeMap::new(),
            disowned: Slots::default(),
            lost: Slots::default(),
            forgotten: BTreeMap::new(),
            links: BTreeMap::new(),
            last_link: 0,
            next_spare_ping: facts.now,
            is_up: false,
            down_until: facts.now + crate::limits::START_DELAY_MS,
            progress: Progress::default(),
            candidacy: None,
            consents: BTreeMap::new(),
            handover: None,
            must_store: true,
            changes: 0,
            actions: Vec::new(),
            sent: [0; _],
            received: [0; _],
        };
        cluster.my_mut().shard = Name::random(&mut cluster.chance);
        cluster.configure(config);
        cluster
    }

    pub fn configure(&mut self, config: Config) {
        if config != self.config {
            let had_ip = self.config.address.ip.is_some();
            let my = self.my_mut();
            my.address = Address { ip: config.address.ip.or(my.address.ip.filter(|_| !had_ip)), ..config.address };
            (my.hostname, my.human_name) = (config.hostname.clone(), config.human_name.clone());
            my.never_stands = config.never_stands;
            self.config = config;
            self.changes += 1;
        }
    }

    pub fn observe(&mut self, facts: Facts) {
        self.facts = facts;
    }

    /// For what must survive a restart.
    pub(crate) fn note_change(&mut self) {
        self.must_store = true;
        self.changes += 1;
    }

    /// Rises whenever a client might be sent elsewhere than before.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    pub fn my(&self) -> &Node {
        &self.nodes[&self.name]
    }

    pub(crate) fn my_mut(&mut self) -> &mut Node {
        self.node_mut(self.name)
    }

    pub(crate) fn node_mut(&mut self, name: Name) -> &mut Node {
        self.nodes.get_mut(&name).expect("the node is known")
    }

    /// A stranger is not found.
    pub fn node(&self, name: Name) -> Option<&Node> {
        self.nodes.get(&name).filter(|node| !node.is_stranger())
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> + Clone {
        self.nodes.values()
    }

    /// Those that are neither this one nor strangers.
    pub(crate) fn others(&self) -> impl Iterator<Item = &Node> + Clone {
        self.nodes().filter(|node| node.name != self.name && !node.is_stranger())
    }

    pub fn my_primary(&self) -> Option<&Node> {
        self.node(self.my().primary()?)
    }

    pub fn replicas_of(&self, primary: Name) -> impl Iterator<Item = &Node> + Clone {
        self.nodes().filter(move |node| node.primary() == Some(primary))
    }

    pub fn owner(&self, slot: Slot) -> Option<&Node> {
        self.nodes().find(|node| node.slots.has(slot))
    }

    /// That of its primary, for a replica.
    pub fn epoch_of(&self, node: &Node) -> u64 {
        node.primary().and_then(|name| self.node(name)).unwrap_or(node).config_epoch
    }

    pub fn current_epoch(&self) -> u64 {
        self.current_epoch
    }

    pub fn migrating(&self) -> &BTreeMap<Slot, Name> {
        &self.migrating
    }

    pub fn importing(&self) -> &BTreeMap<Slot, Name> {
        &self.importing
    }

    pub fn links(&self) -> &BTreeMap<LinkId, Link> {
        &self.links
    }

    pub fn is_up(&self) -> bool {
        self.is_up
    }

    /// The number of primaries that have slots.
    pub fn size(&self) -> usize {
        self.nodes().filter(|node| node.serves()).count()
    }

    pub(crate) fn quorum(&self) -> usize {
        self.size() / 2 + 1
    }

    /// Whether the owner is to hold clients' writes.
    pub fn holds_writes(&self) -> bool {
        matches!(self.handover, Some(Handover::Giving { .. }))
    }

    /// The slots whose keys the owner is to delete. It says with [`Self::note_emptied`] when it has.
    pub fn lost_slots(&self) -> &Slots {
        &self.lost
    }

    pub fn note_emptied(&mut self, slots: &Slots) {
        self.lost = self.lost.without(slots);
        self.note_change();
    }

    /// The primary that this replica may tell how much it has on flash, which lets that acknowledge writes. The owner reads
    /// the offset for that before it lets any other call in.
    pub fn confirms_to(&self) -> Option<Name> {
        let is_standing = self.candidacy.as_ref().is_some_and(|candidacy| candidacy.epoch.is_some());
        let is_free = self.progress.is_level && self.consents.is_empty() && !is_standing;
        self.my().primary().filter(|_| is_free || self.config.replica_acks == 0)
    }

    /// What others are told. Only one that may have confirmed a write has to count.
    pub(crate) fn my_offset(&self) -> u64 {
        let counts = self.my().is_primary() || self.progress.is_level || self.config.replica_acks == 0;
        self.facts.offset.filter(|_| counts).unwrap_or(0)
    }

    pub fn unix_millis(&self, moment: Millis) -> u64 {
        (self.facts.unix_millis + moment).saturating_sub(self.facts.now)
    }

    pub(crate) fn since(&self, moment: Millis) -> Millis {
        self.facts.now.saturating_sub(moment)
    }

    pub(crate) fn close(&mut self, id: LinkId) {
        if self.links.contains_key(&id) {
            self.closed(id);
            self.actions.push(Action::Close(id));
        }
    }

    pub fn closed(&mut self, id: LinkId) {
        if let Some(node) = self.links.remove(&id).and_then(|link| self.nodes.get_mut(&link.node?)) {
            node.link.take_if(|link| *link == id);
        }
    }

    pub(crate) fn remove(&mut self, name: Name) {
        let links: Vec<_> = self.links.iter().filter(|(_, link)| link.node == Some(name)).map(|(&id, _)| id).collect();
        links.into_iter().for_each(|link| self.close(link));
        if self.nodes.remove(&name).is_some_and(|node| !node.is_stranger()) {
            self.note_change();
        }
        for node in self.nodes.values_mut() {
            node.reports.remove(&name);
            if node.primary() == Some(name) {
                node.role = Role::Replica(None);
            }
        }
        [&mut self.migrating, &mut self.importing].into_iter().for_each(|open| open.retain(|_, other| *other != name));
        self.consents.remove(&name);
    }
}
