//! What a client keeps for transactions, tracking, uploads and replication.

use super::{Charge, Peer};
use crate::prelude::*;
use alloc::sync::Arc;
use pavo_api::Instant;
use pavo_data::db::Upload;
use pavo_data::rdb::Dialect;

pub struct Queued {
    pub row: &'static Row,
    pub args: OwnedArgs,
    pub uploads: Vec<Uploaded>,
    pub _memory: Charge,
}

#[derive(Default)]
pub struct Queue {
    pub commands: Vec<Queued>,
    /// A command was refused, so `EXEC` will be.
    pub is_spoiled: bool,
}

pub struct Watched {
    pub db: usize,
    pub key: Vec<u8>,
    /// The key's deadline when it was watched. Its passing counts as a change, whether or not the key is reaped.
    pub deadline: Option<i64>,
    pub _memory: Charge,
}

/// Counts what a batch does that dropping it cannot undo: statistics, logs, and lines for monitors. The second attempt
/// leaves out as many of those as the first one made.
#[derive(Default)]
pub struct Traces {
    pub made: u64,
    pub to_skip: u64,
}

impl Traces {
    /// Whether the caller should leave its trace.
    #[inline(always)]
    pub fn is_new(&mut self) -> bool {
        self.made += 1;
        self.made > self.to_skip
    }

    /// How many of so many traces the caller should leave.
    #[inline(always)]
    pub fn new_of(&mut self, count: u64) -> u64 {
        self.made += count;
        count.min(self.made.saturating_sub(self.to_skip))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrackingMode {
    Reads,
    /// Only the reads after `CLIENT CACHING YES`.
    OptIn,
    /// All reads but those after `CLIENT CACHING NO`.
    OptOut,
    Broadcast,
}

pub struct Tracker {
    pub peer: Arc<Peer>,
    pub mode: TrackingMode,
    /// The client that gets the messages instead.
    pub redirect: Option<Arc<Peer>>,
    pub prefixes: Vec<Vec<u8>>,
    pub skips_own_writes: bool,
    pub _memory: Charge,
}

/// An argument that went to the volume as it arrived.
pub struct Uploaded {
    pub index: usize,
    pub upload: Upload,
}

/// What a client has said of itself with `REPLCONF`.
#[derive(Clone, Default)]
pub struct Introduction {
    pub ip: Option<String>,
    pub port: u16,
    pub takes_end_mark: bool,
    pub takes_new_id: bool,
    pub wants_dump_only: bool,
    pub wants_functions_only: bool,
    /// Unless nothing is known of what it reads.
    pub dialect: Option<Dialect>,
    pub is_pavo: bool,
}

/// What a command leaves for its connection to do, once the earlier replies are sent.
pub enum Handover {
    /// `SYNC` has no id. The offset is the number of bytes that the replica has.
    Sync {
        id: Option<Vec<u8>>,
        offset: Option<u64>,
    },
    Wait(Wait),
}

/// For so many replicas to have a connection's writes.
pub struct Wait {
    pub replicas: i64,
    pub deadline: Option<Instant>,
    /// If they must have them on their disks: whether this server has.
    pub is_flushed_here: Option<bool>,
}

impl Wait {
    pub fn reply(&self, out: &mut Reply, replicas: i64) {
        if let Some(is_flushed) = self.is_flushed_here {
            out.array(2);
            out.integer(is_flushed.into());
        }
        out.integer(replicas);
    }
}
