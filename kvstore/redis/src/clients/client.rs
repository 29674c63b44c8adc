//! A client's own state, which only its fiber touches.

use super::{Blocking, Handover, Introduction, Peer, Queue, Traces, Tracker, Unsent, Uploaded, Watched};
use crate::acl::User;
use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::Instant;
use pavo_data::Role;
use pavo_data::db::{Fingerprint, Scratch};
use pavo_resp::{Protocol, Reply};
use pavo_store::Lsn;

/// What a command runs inside of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nesting {
    None,
    Transaction,
    Script,
}

/// What `CLIENT REPLY` asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replies {
    On,
    Off,
    SkipNext,
    Skip,
}

pub struct Snapshot {
    pub name: Vec<u8>,
    /// Deadlines are judged by this time, so that a snapshot always reads the same.
    pub created_millis: i64,
}

pub struct Client {
    pub peer: Arc<Peer>,
    pub db: usize,
    pub user: Arc<User>,
    pub is_authenticated: bool,
    /// The server's own, for the reaper and for serving blocked clients. It waits out a busy script.
    pub is_internal: bool,
    /// It finishes what other clients began, or keeps replication going.
    pub ignores_pauses: bool,
    /// The running command has been let through a pause, on its word that it writes nothing.
    pub only_reads: bool,
    /// The data was over `maxmemory` when the running command began.
    pub is_over_limit: bool,
    pub no_touch: bool,
    pub is_tls: bool,
    /// After `ASKING`, for one command or transaction.
    pub is_asking: bool,
    /// After `READONLY`.
    pub reads_replica: bool,
    /// In a cluster: that of the running command's keys, and whether its script may use others.
    pub slot: Option<u16>,
    pub may_cross_slots: bool,
    /// Its commands are left out of the statistics, the slow log and monitors.
    pub is_quiet: bool,
    /// Ends the connection once the replies so far are sent.
    pub is_closing: bool,
    pub replies: Replies,
    pub nesting: Nesting,
    pub queue: Option<Box<Queue>>,
    pub watched: Vec<Watched>,
    /// Channels, patterns and shard channels.
    pub subscriptions: [BTreeSet<Arc<[u8]>>; 3],
    pub is_subscribed: bool,
    pub is_monitor: bool,
    pub tracker: Option<Arc<Tracker>>,
    /// `CLIENT CACHING` has turned the tracker's default around, for one command or transaction.
    pub is_caching_flipped: bool,
    pub snapshot: Option<Snapshot>,
    pub blocking: Blocking,
    /// It acts for a primary or on a dump. So it may write on a replica, no key expires under it, and it is spared
    /// every check that only protects clients from themselves or from each other.
    pub follows_primary: bool,
    pub introduction: Option<Box<Introduction>>,
    pub handover: Option<Box<Handover>>,
    /// The replication offset after its last write.
    pub offset: u64,
    /// Arguments of the current request that went to the volume as they arrived.
    pub uploads: Vec<Uploaded>,
    pub unsent: Unsent,
    /// The highest LSN that the current command wrote or saw.
    pub seen: Lsn,
    /// When the current command began.
    pub clock: Instant,
    /// The fiber's faults when its last command ended.
    pub faults: u64,
    /// Whether the pipeline's prefetch went to the device for the current request.
    pub was_cold: bool,
    /// For a request of several keys or commands: the keys that it has waited for the device for.
    pub cold_keys: BTreeSet<Fingerprint>,
    /// The priority rule of the key that the current command last looked up.
    pub rule: Option<u8>,
    pub traces: Traces,

    /// For its next batch.
    pub scratch: Scratch,
}

impl Client {
    pub fn new(peer: Arc<Peer>, user: Arc<User>, is_authenticated: bool) -> Self {
        Self {
            db: 0,
            user,
            is_authenticated,
            is_internal: false,
            ignores_pauses: false,
            only_reads: false,
            is_over_limit: false,
            no_touch: false,
            is_tls: false,
            is_asking: false,
            reads_replica: false,
            slot: None,
            may_cross_slots: false,
            is_quiet: false,
            is_closing: false,
            replies: Replies::On,
            nesting: Nesting::None,
            queue: None,
            watched: Vec::new(),
            subscriptions: Default::default(),
            is_subscribed: false,
            is_monitor: false,
            tracker: None,
            is_caching_flipped: false,
            snapshot: None,
            blocking: Blocking::default(),
            follows_primary: false,
            introduction: None,
            handover: None,
            offset: 0,
            uploads: Vec::new(),
            unsent: Unsent::default(),
            seen: Lsn(0),
            clock: peer.created,
            faults: 0,
            was_cold: false,
            cold_keys: BTreeSet::new(),
            rule: None,
            traces: Traces::default(),
            scratch: Scratch::default(),
            peer,
        }
    }

    #[inline]
    pub fn role(&self) -> Role {
        if self.follows_primary { Role::Follower } else { Role::User }
    }

    /// Whether its user may read a key, or with `None` every key.
    pub fn may_read(&self, key: Option<&[u8]>) -> bool {
        self.user.is_unrestricted() || self.follows_primary || self.user.rules().allow_reading(key)
    }

    pub fn counts_hits(&self) -> bool {
        !self.is_quiet && !self.is_internal
    }

    pub fn note_cold(&mut self, key: Fingerprint) {
        if self.counts_hits() {
            self.cold_keys.insert(key);
        }
    }

    pub fn select(&mut self, db: usize) {
        self.db = db;
        self.peer.db.store(db as u8, Relaxed);
    }

    pub fn set_protocol(&mut self, out: &mut Reply, protocol: Protocol) {
        out.protocol = protocol;
        self.peer.is_resp3.store(protocol == Protocol::Resp3, Relaxed);
    }

    pub fn log_in(&mut self, user: Arc<User>) {
        self.peer.details.lock().user = user.clone();
        self.user = user;
        self.is_authenticated = true;
    }
}
