//! A client that is blocked, and how its wait ends.

use super::{Charge, Peer};
use crate::prelude::*;
use alloc::sync::Arc;
use core::sync::atomic::AtomicBool;
use core::time::Duration;
use pavo_api::Instant;
use pavo_api::sync::SpinLock;
use pavo_store::Lsn;

pub enum Outcome {
    /// With the replication offset after what it wrote.
    Served(Reply, Lsn, u64),
    TimedOut,
    Failed(Error),
    /// The server has been given a primary. The client gets an error, and is closed.
    Dismissed,
}

pub struct Waiter {
    pub peer: Arc<Peer>,
    pub db: usize,
    pub is_tls: bool,
    pub kind: Kind,
    pub keys: OwnedArgs,
    pub row: &'static Row,
    pub command: OwnedArgs,
    pub deadline: Option<Instant>,
    /// When its command may succeed though no key has changed.
    pub next_look: SpinLock<Option<Instant>>,
    pub outcome: SpinLock<Option<Outcome>>,
    pub is_dismissed: AtomicBool,
    pub _memory: Charge,
}

/// A client's part in blocking.
#[derive(Default)]
pub struct Blocking {
    /// What the running command asked for, until it is joined with the command itself.
    pub request: Option<BlockRequest>,
    /// Set while a blocked command is rerun.
    pub woken_by: Option<Vec<u8>>,
    pub waiter: Option<Arc<Waiter>>,
    /// How long the waiting command ran, if that was slow. It is logged when the wait ends.
    pub slow_nanos: Option<u64>,
    /// The last command has changed a key that others wait for.
    pub has_signalled: bool,
}

pub struct BlockRequest {
    pub kind: Kind,
    pub keys: OwnedArgs,
    pub timeout: Option<Duration>,
    pub command: Option<OwnedArgs>,
    pub next_look: Option<Instant>,
}
