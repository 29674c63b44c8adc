//! What survives a restart: [`Stored`], in postcard's encoding. A later release may add fields only at its end.

use crate::cluster::{Cluster, Config, Facts, Work};
use crate::limits::SLOTS;
use crate::message::Address;
use crate::name::Name;
use crate::node::{Node, Role};
use crate::slots::{Slot, Slots};
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::IpAddr;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the stored state of the cluster cannot be read")]
pub struct Unreadable;

/// A node's place in [`Stored::nodes`].
type Place = usize;
/// The first and the last slot of each run.
type Ranges = Vec<(Slot, Slot)>;

#[derive(Serialize, Deserialize)]
struct StoredNode {
    name: String,
    shard: String,
    ip: Option<IpAddr>,
    /// For clients, the other one, and that of the bus.
    ports: [u16; 3],
    hostname: String,
    /// `None` for a primary.
    replica_of: Option<Option<Place>>,
    config_epoch: u64,
    slots: Ranges,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    nodes: Vec<StoredNode>,
    myself: Place,
    current_epoch: u64,
    voted_epoch: u64,
    migrating: Vec<(Slot, Place)>,
    importing: Vec<(Slot, Place)>,
    lost: Ranges,
    is_level: bool,
    consents: Vec<(Place, u64)>,
}

fn ranges(slots: &Slots) -> Ranges {
    slots.ranges().map(|range| range.into_inner()).collect()
}

fn slots(ranges: &Ranges) -> Option<Slots> {
    let is_good = ranges.iter().all(|&(_, last)| usize::from(last) < SLOTS);
    is_good.then(|| ranges.iter().flat_map(|&(first, last)| first..=last).collect())
}

impl Cluster {
    fn encode(&self) -> Vec<u8> {
        let known = || self.nodes().filter(|node| !node.is_stranger());
        let places: BTreeMap<_, _> = known().map(|node| node.name).zip(0..).collect();
        let store = |node: &Node| StoredNode {
            name: node.name.as_str().into(),
            shard: node.shard.as_str().into(),
            ip: node.address.ip,
            ports: [node.address.port, node.address.other_port, node.address.bus_port],
            hostname: node.hostname.clone(),
            replica_of: (!node.is_primary()).then(|| places.get(&node.primary()?).copied()),
            config_epoch: node.config_epoch,
            slots: ranges(&node.slots),
        };
        let open = |slots: &BTreeMap<Slot, Name>| slots.iter().map(|(&slot, name)| (slot, places[name])).collect();
        let stored = Stored {
            nodes: known().map(store).collect(),
            myself: places[&self.name],
            current_epoch: self.current_epoch,
            voted_epoch: self.voted_epoch,
            migrating: open(&self.migrating),
            importing: open(&self.importing),
            lost: ranges(&self.lost),
            is_level: self.progress.is_level,
            consents: self.consents.iter().map(|(name, &(epoch, _))| (places[name], epoch)).collect(),
        };
        postcard::to_allocvec(&stored).expect("a vector takes any bytes")
    }

    pub fn take_work(&mut self) -> Work {
        let state = core::mem::take(&mut self.must_store).then(|| self.encode());
        Work { state, actions: core::mem::take(&mut self.actions) }
    }

    /// For `CLUSTER SAVECONFIG`, and for an owner that could not store the last state.
    pub fn store_again(&mut self) {
        self.must_store = true;
    }

    fn adopt(stored: Stored, config: Config, facts: Facts, seed: u64) -> Option<Self> {
        let names: Vec<_> = stored.nodes.iter().map(|node| Name::parse(node.name.as_bytes())).collect::<Option<_>>()?;
        let name = |place: Place| names.get(place).copied();
        let mut cluster = Self::new(name(stored.myself)?, Config::default(), facts, seed);
        for (node, &own_name) in stored.nodes.into_iter().zip(&names) {
            let [port, other_port, bus_port] = node.ports;
            let role = node.replica_of.map_or(Role::Primary, |place| Role::Replica(place.and_then(name)));
            let restored = Node {
                shard: Name::parse(node.shard.as_bytes())?,
                hostname: node.hostname,
                config_epoch: node.config_epoch,
                slots: slots(&node.slots)?,
                ..Node::new(own_name, Address { ip: node.ip, port, other_port, bus_port }, role, facts.now)
            };
            cluster.nodes.insert(own_name, restored);
        }
        let open =
            |slots: Vec<(Slot, Place)>| slots.into_iter().map(|(slot, place)| Some((slot, name(place)?))).collect();
        let (migrating, importing): (Option<_>, Option<_>) = (open(stored.migrating), open(stored.importing));
        (cluster.migrating, cluster.importing, cluster.lost) = (migrating?, importing?, slots(&stored.lost)?);
        (cluster.current_epoch, cluster.voted_epoch) = (stored.current_epoch, stored.voted_epoch);
        let consent = |(place, epoch)| Some((name(place)?, (epoch, facts.now)));
        cluster.consents = stored.consents.into_iter().map(consent).collect::<Option<_>>()?;
        (cluster.progress.is_level, cluster.must_store) = (stored.is_level, false);
        cluster.configure(config);
        Some(cluster)
    }

    /// From the last [`Work::state`].
    pub fn restore(state: &[u8], config: Config, facts: Facts, seed: u64) -> Result<Self, Unreadable> {
        postcard::from_bytes(state).ok().and_then(|stored| Self::adopt(stored, config, facts, seed)).ok_or(Unreadable)
    }
}
