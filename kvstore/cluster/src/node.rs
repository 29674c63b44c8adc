//! What this node knows of one node, which may be itself.

use crate::Millis;
use crate::message::{Address, flag};
use crate::name::Name;
use crate::slots::Slots;
use alloc::collections::BTreeMap;
use alloc::string::String;

/// One connection of the bus. No number is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Only its address is known, and its name is made up. With `meets`, it is asked to join.
    Stranger {
        meets: bool,
    },
    Primary,
    /// Its primary may be unknown.
    Replica(Option<Name>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Good,
    /// It has not answered this node in time.
    Suspected,
    /// Most primaries have said so.
    Failed {
        since: Millis,
    },
}

#[derive(Clone, Debug)]
pub struct Node {
    pub name: Name,
    pub address: Address,
    pub hostname: String,
    pub human_name: String,
    /// The same for a primary, its replicas, and those that were one of them and have not been heard from since.
    pub shard: Name,
    pub role: Role,
    /// Of two claims to a slot, the one with the higher wins.
    pub config_epoch: u64,
    pub slots: Slots,
    pub health: Health,
    pub offset: u64,
    pub never_stands: bool,
    /// The one that this node opened.
    pub link: Option<LinkId>,
    /// Of the oldest ping that has no answer.
    pub pinged: Option<Millis>,
    pub answered: Option<Millis>,
    pub(crate) heard: Millis,
    pub(crate) added: Millis,
    pub(crate) next_connect: Millis,
    pub(crate) reads_extensions: bool,
    /// The primaries that have found it unreachable, and when they last said so.
    pub(crate) reports: BTreeMap<Name, Millis>,
    /// When this node last voted for one of its replicas.
    pub(crate) voted: Option<Millis>,
    pub(crate) has_had_replicas: bool,
    pub(crate) orphaned: Option<Millis>,
}

impl Node {
    pub(crate) fn new(name: Name, address: Address, role: Role, now: Millis) -> Self {
        Self {
            name,
            address,
            hostname: String::new(),
            human_name: String::new(),
            shard: name,
            role,
            config_epoch: 0,
            slots: Slots::default(),
            health: Health::Good,
            offset: 0,
            never_stands: false,
            link: None,
            pinged: None,
            answered: None,
            heard: now,
            added: now,
            next_connect: now,
            reads_extensions: false,
            reports: BTreeMap::new(),
            voted: None,
            has_had_replicas: false,
            orphaned: None,
        }
    }

    pub fn is_stranger(&self) -> bool {
        matches!(self.role, Role::Stranger { .. })
    }

    pub fn is_primary(&self) -> bool {
        self.role == Role::Primary
    }

    pub fn primary(&self) -> Option<Name> {
        if let Role::Replica(primary) = self.role { primary } else { None }
    }

    /// Whether it has a vote.
    pub fn serves(&self) -> bool {
        self.is_primary() && !self.slots.is_empty()
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.health, Health::Failed { .. })
    }

    pub(crate) fn flags(&self) -> u16 {
        let role = match self.role {
            Role::Stranger { .. } => 0,
            Role::Primary => flag::PRIMARY,
            Role::Replica(_) => flag::REPLICA,
        };
        let health = match self.health {
            Health::Good => 0,
            Health::Suspected => flag::SUSPECTED,
            Health::Failed { .. } => flag::FAILED,
        };
        role | health | if self.never_stands { flag::NO_FAILOVER } else { 0 }
    }
}
