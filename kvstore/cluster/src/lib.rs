//! One node of Redis Cluster, on Redis's own bus. It does no I/O and reads no clock, so a simulator can run many.
//!
//! Its owner calls [`Cluster::observe`], then reports one event or makes one request, then does what [`Cluster::take_work`]
//! says: first it stores the state, and only then it acts. docs/cluster.md says what users see.
//!
//! Its layers, highest first:
//!
//! - `bus.rs`: links, the messages that come on them, and the tick.
//! - `requests.rs`: what an operator can ask for.
//! - `describe.rs`: the text of `CLUSTER NODES`.
//! - `election.rs`: a replica takes its primary's place.
//! - `migration.rs`: a replica moves to a primary that has none.
//! - `gossip.rs`: what nodes say of one another.
//! - `health.rs`: who has failed, and whether the cluster can serve.
//! - `claims.rs`: roles, and who owns each slot.
//! - `sending.rs`: makes messages.
//! - `stored.rs`: what survives a restart.
//! - `cluster.rs`: the state, and what passes between it and its owner.
//! - `node.rs`: what is known of one node.
//! - `message.rs`: the bytes on the bus.
//! - `name.rs`, `slots.rs`: the ids of nodes, and sets of slots.
//! - `limits.rs`: every limit and period.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod bus;
mod claims;
mod cluster;
mod describe;
mod election;
mod gossip;
mod health;
pub mod limits;
pub mod message;
mod migration;
mod name;
mod node;
mod requests;
mod sending;
mod slots;
mod stored;

pub use cluster::{Action, Cluster, Config, Facts, Link, Work};
pub use name::Name;
pub use node::{Health, LinkId, Node, Role};
pub use requests::{Failover, Refusal};
pub use slots::{Slot, Slots};
pub use stored::Unreadable;

/// Milliseconds on a clock that never goes back.
pub type Millis = u64;
