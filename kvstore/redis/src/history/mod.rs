//! The replication stream, and who has how much of it.
//!
//! - The stream's offset is one of the store's counters, and each batch adds the bytes that it stands for. So after a
//!   power cut, and in a snapshot, the offset belongs to exactly the data that is there.
//! - While the volume has an [`Identity`], every write is part of the stream. Without one, writes cost nothing extra.
//! - The role, and whether there is a stream, change only while the global lock is held alone.
//! - Clients see only data that the primary once had. When there is none such, they get `LOADING`, also after a restart.

mod feed;
mod parts;

use crate::clients::Peer;
use crate::prelude::*;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};
pub use feed::{Argument, Feed};
pub use parts::{History, OFFLOADED_TOGETHER, PART_MAX_BYTES, Part, append};
use pavo_api::net::Network;
use pavo_api::sync::{SpinLock, WaitQueue};
use pavo_api::{Instant, runtime};
use pavo_data::codec::OFFSET_COUNTER;
use pavo_data::db::identity::{Identity, require_whole};
use pavo_data::rdb::Obstacle;
use pavo_store::Store;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Connecting,
    Syncing,
    Following,
}

/// A replica's connection to its primary.
#[derive(Clone)]
pub struct Link {
    pub host: String,
    pub port: u16,
    /// In a cluster, the node that is meant to be there.
    pub node: Option<pavo_cluster::Name>,
    pub phase: Phase,
    pub last_heard: Option<Instant>,
    /// When the primary was last heard while the link was up, or else when this became its replica.
    pub last_followed: Instant,
    pub down_since: Option<Instant>,
    pub synced_bytes: u64,
    pub error: Option<String>,
    /// The stream has a command that failed here. The link counts as down until it has got further.
    pub is_stuck: bool,
    /// What the primary has sent that Pavo cannot take. Only a full sync gets past it.
    pub obstacle: Option<Obstacle>,
}

/// A primary's handing of its role to a replica. It takes no writes meanwhile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Failover {
    /// For a replica to have the whole stream. The number tells one failover from the next.
    Waiting(u64),
    /// This is a replica now, and has yet to hear that the other is a primary.
    Switching,
}

#[derive(Default)]
pub struct State {
    /// Present while there is a stream.
    pub identity: Option<Identity>,
    /// The volume still has an earlier identity. Until a batch has stored this one, each tries to.
    pub is_unsaved: bool,
    /// The volume is marked as not whole.
    pub lacks_data: bool,
    pub history: History,
    /// How often the history has been replaced.
    pub restarts: u64,
    pub replicas: Vec<Arc<Replica>>,
    /// Present on a replica.
    pub link: Option<Link>,
    /// Rises whenever the link is given up, so that work for an earlier one can tell.
    pub generation: u64,
    pub had_replica_at: Instant,
    pub failover: Option<Failover>,
}

#[derive(Default)]
pub struct Replication {
    pub state: SpinLock<State>,
    /// Whether this is a replica, has a stream or lacks data, so that commands must ask.
    is_involved: AtomicBool,
    lacks_data: AtomicBool,
    is_replica: AtomicBool,
    pub network: SpinLock<Option<Arc<dyn Network>>>,
    /// Woken when the role changes, when the history needs tending, and at shutdown.
    pub news: WaitQueue,
    pub acknowledged: WaitQueue,
    /// The LSN up to which replies need not wait for `replica-acks`.
    pub confirmed: AtomicU64,
    /// Replicas have been asked to acknowledge the stream up to here.
    pub asked_until: AtomicU64,
    pub full_syncs: AtomicU64,
    pub partial_syncs: AtomicU64,
    pub refused_partial_syncs: AtomicU64,
    /// Keys that syncs with another history have replaced, with no snapshot to keep them.
    pub unkept_keys: AtomicU64,
    /// Replicas that do not know the newest words on streams. It rises before a moment with the global lock held alone.
    pub older_replicas: AtomicU64,
    /// Such a replica can resume only from here on.
    pub newest_words_before: AtomicU64,
}

pub struct Replica {
    pub peer: Arc<Peer>,
    pub ip: String,
    pub port: u16,
    /// The history is kept from here on.
    pub sent: AtomicU64,
    pub acknowledged: AtomicU64,
    /// One more than the offset that it has said is on its disk, or 0.
    pub flushed: AtomicU64,
    pub last_heard: AtomicU64,
    pub is_online: AtomicBool,
}

impl State {
    /// Replicas must connect again, since the stream's name or its past has changed.
    pub fn drop_replicas(&mut self) {
        self.replicas.iter().for_each(|replica| replica.peer.kill());
    }

    /// Gives the old history. Dropping that takes the store's lock, which comes before ours.
    #[must_use]
    pub fn restart_history(&mut self, identity: Option<Identity>, offset: u64) -> History {
        self.drop_replicas();
        (self.identity, self.is_unsaved, self.lacks_data) = (identity, false, false);
        self.restarts += 1;
        core::mem::replace(&mut self.history, History::starting_at(offset))
    }

    /// What is written from here on may differ from what others know under the old name.
    pub fn branch(&mut self) {
        self.drop_replicas();
        self.identity = self.identity.as_ref().map(|old| old.branched(None, self.history.end()));
        (self.is_unsaved, self.had_replica_at) = (true, runtime().now());
    }
}

impl Replication {
    #[inline(always)]
    pub fn is_involved(&self) -> bool {
        self.is_involved.load(Acquire)
    }

    pub fn is_replica(&self) -> bool {
        self.is_replica.load(Acquire)
    }

    pub fn lacks_data(&self) -> bool {
        self.lacks_data.load(Acquire)
    }

    pub fn may_tell_of_newest_streams(&self) -> bool {
        let may = self.older_replicas.load(Acquire) == 0;
        if may {
            self.newest_words_before.fetch_max(self.state.lock().history.end() + 1, Release);
        }
        may
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let restarts = state.restarts;
        let result = change(&mut state);
        if state.restarts != restarts {
            self.newest_words_before.store(0, Release);
            self.asked_until.store(0, Release);
        }
        self.is_replica.store(state.link.is_some(), Release);
        self.lacks_data.store(state.lacks_data, Release);
        self.is_involved.store(state.link.is_some() || state.identity.is_some() || state.lacks_data, Release);
        drop(state);
        self.news.wake_all();
        self.acknowledged.wake_all();
        result
    }

    /// Takes up the identity and the offset that the volume has, at the start and after a rollback.
    pub fn reload(&self, store: &Store) -> Result {
        let mut txn = store.begin();
        let identity = Identity::load(&mut txn)
            .inspect_err(|error| {
                pavo_api::log!("the replication id is lost, so the next sync is full: {}", error.cause())
            })
            .unwrap_or(None);
        let (offset, lacks_data) = (txn.counter(OFFSET_COUNTER) as u64, require_whole(&mut txn).is_err());
        self.change(|state| {
            let old = state.restart_history(identity, offset);
            state.lacks_data = lacks_data;
            if state.link.is_none() {
                state.branch();
            }
            old
        });
        Ok(())
    }

    /// Gives up the link, which is then made again. Says whether it was up.
    pub fn break_link(&self) -> bool {
        self.change(|state| {
            state.generation += 1;
            state.link.as_ref().is_some_and(|link| link.phase != Phase::Connecting)
        })
    }
}
