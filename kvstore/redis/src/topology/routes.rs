//! Where each slot is served, in the form that a command asks for it.

use crate::prelude::*;
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use pavo_cluster::limits::SLOTS;
use pavo_cluster::message::Address;
use pavo_cluster::{Cluster, Name, Node, Slot};

const NOBODY: u16 = u16::MAX;

/// How a client reaches a node.
#[derive(Clone)]
pub struct Endpoint {
    pub address: Address,
    pub hostname: String,
}

impl Endpoint {
    pub fn of(node: &Node) -> Self {
        Self { address: node.address, hostname: node.hostname.clone() }
    }

    pub fn ip(&self) -> String {
        self.address.ip.map(|ip| ip.to_string()).unwrap_or_default()
    }

    /// By the number of `cluster-preferred-endpoint-type`.
    pub fn host(&self, preference: i64) -> String {
        match preference {
            0 => self.ip(),
            1 if self.hostname.is_empty() => "?".into(),
            1 => self.hostname.clone(),
            _ => String::new(),
        }
    }

    /// `is_other` is for one who uses TLS where the bus does not, or the other way round.
    pub fn port(&self, is_other: bool) -> u16 {
        Some(self.address.other_port).filter(|&port| is_other && port != 0).unwrap_or(self.address.port)
    }
}

#[derive(Clone, Copy)]
pub enum Place<'a> {
    Nowhere,
    Here { migrating_to: Option<&'a Endpoint> },
    Elsewhere { owner: &'a Endpoint, is_my_primary: bool, is_importing: bool },
}

pub struct Routes {
    /// The state's count of changes when they were made.
    pub changes: u64,
    pub is_up: bool,
    /// Of a replica.
    pub primary: Option<(Name, Endpoint)>,
    endpoints: Vec<Endpoint>,
    /// Each of these is a place in `endpoints`.
    owners: Box<[u16]>,
    mine: u16,
    my_primary: u16,
    migrating: BTreeMap<Slot, u16>,
    importing: Vec<Slot>,
}

impl Routes {
    pub fn new(cluster: &Cluster) -> Self {
        let places: BTreeMap<Name, u16> = cluster.nodes().map(|node| node.name).zip(0..).collect();
        let mut owners: Box<[u16]> = vec![NOBODY; SLOTS].into();
        for (node, place) in cluster.nodes().zip(0..).filter(|(node, _)| node.serves()) {
            node.slots
                .ranges()
                .for_each(|range| owners[usize::from(*range.start())..=usize::from(*range.end())].fill(place));
        }
        Self {
            changes: cluster.changes(),
            is_up: cluster.is_up(),
            primary: cluster.my_primary().map(|node| (node.name, Endpoint::of(node))),
            endpoints: cluster.nodes().map(Endpoint::of).collect(),
            owners,
            mine: places[&cluster.my().name],
            my_primary: cluster.my_primary().map_or(NOBODY, |node| places[&node.name]),
            migrating: cluster.migrating().iter().map(|(&slot, to)| (slot, places[to])).collect(),
            importing: cluster.importing().keys().copied().collect(),
        }
    }

    pub fn place(&self, slot: Slot) -> Place<'_> {
        let endpoint = |place: u16| &self.endpoints[usize::from(place)];
        match self.owners[usize::from(slot)] {
            NOBODY => Place::Nowhere,
            owner if owner == self.mine => {
                Place::Here { migrating_to: self.migrating.get(&slot).copied().map(endpoint) }
            }
            owner => Place::Elsewhere {
                owner: endpoint(owner),
                is_my_primary: owner == self.my_primary,
                is_importing: self.importing.binary_search(&slot).is_ok(),
            },
        }
    }

    pub fn is_in_my_shard(&self, slot: Slot) -> bool {
        matches!(self.place(slot), Place::Here { .. } | Place::Elsewhere { is_my_primary: true, .. })
    }
}
