//! What other fibers can see of a client, and the memory that clients share.
//!
//! Every buffer of a client is charged to its [`Peer`]. The first `CLIENT_BASE_BYTES` are always granted, and the rest
//! comes from a pool. When the pool is dry, the stalled client that holds the most is closed to refill it.

use crate::acl::User;
use crate::limits::*;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::SocketAddr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicU64, AtomicUsize};
use core::time::Duration;
use pavo_api::sync::SpinLock;
use pavo_api::{FiberId, Instant, runtime};
use pavo_resp::{Allowance, Protocol};
use pavo_store::Lsn;

const STALLED_AFTER: Duration = Duration::from_millis(250);
pub const NO_COMMAND: u16 = u16::MAX;

/// All clients.
pub struct Peers {
    pub by_id: SpinLock<BTreeMap<u64, Arc<Peer>>>,
    last_id: AtomicU64,
    pub pooled_bytes: AtomicUsize,
    pool_max_bytes: usize,
    pub client_max_bytes: usize,
    pub evicted: AtomicU64,
}

impl Peers {
    pub fn new(memory_bytes: u64) -> Self {
        Self {
            by_id: SpinLock::default(),
            last_id: AtomicU64::new(0),
            pooled_bytes: AtomicUsize::new(0),
            pool_max_bytes: (memory_bytes / CLIENTS_MEMORY_DIVISOR) as usize,
            client_max_bytes: (memory_bytes / CLIENT_MEMORY_DIVISOR) as usize,
            evicted: AtomicU64::new(0),
        }
    }

    pub fn all(&self) -> Vec<Arc<Peer>> {
        self.by_id.lock().values().cloned().collect()
    }

    pub fn listed(&self) -> Vec<Arc<Peer>> {
        self.by_id.lock().values().filter(|peer| !peer.details.lock().is_hidden).cloned().collect()
    }

    /// Closes the stalled client that holds the most, if that is more than `than`.
    fn evict_larger(&self, than: usize) {
        let now = runtime().now();
        let peers = self.by_id.lock();
        let stalled = peers.values().filter(|peer| peer.idle(now) > STALLED_AFTER && peer.is_waiting.load(Relaxed));
        let largest = stalled.filter(|peer| !peer.details.lock().no_evict).max_by_key(|peer| peer.used_bytes());
        // A client that is merely idle holds less than this.
        let than = than.max(2 * OUTPUT_KEPT_BYTES);
        if let Some(peer) = largest.filter(|peer| peer.used_bytes() > than && !peer.is_killed()) {
            self.evicted.fetch_add(1, Relaxed);
            peer.kill();
        }
    }
}

/// What changes seldom.
#[derive(Clone)]
pub struct Details {
    pub name: Vec<u8>,
    pub user: Arc<User>,
    /// Channels, patterns and shard channels.
    pub subscriptions: [usize; 3],
    /// Commands queued since `MULTI`.
    pub queued: Option<usize>,
    pub is_monitor: bool,
    pub is_replica: bool,
    pub no_evict: bool,
    /// If it tracks keys: the id that its invalidations go to, or 0 for its own.
    pub redirect: Option<u64>,
    /// Left out of lists and counts of clients.
    pub is_hidden: bool,
    pub blocked: Option<Arc<crate::blocking::Waiter>>,
}

/// Encoded messages from other fibers, and the LSN that must be durable before they are sent.
#[derive(Default)]
pub struct Mail {
    pub bytes: Vec<u8>,
    pub lsn: Lsn,
}

pub struct Peer {
    pub id: u64,
    /// The client's address and ours. Callers inside the appliance have none.
    pub addresses: Option<(SocketAddr, SocketAddr)>,
    pub created: Instant,
    pub fiber: AtomicU64,
    pub db: AtomicU8,
    pub is_resp3: AtomicBool,
    /// An index into the command table.
    pub last_command: AtomicU16,
    /// When bytes last moved either way.
    pub last_active: AtomicU64,
    /// Whether it waits for its socket.
    pub is_waiting: AtomicBool,
    /// Asks it to give up its buffers.
    pub should_shrink: AtomicBool,
    /// A key that it watches has changed.
    pub is_dirty: AtomicBool,
    pub details: SpinLock<Details>,
    killed: AtomicBool,
    has_mail: AtomicBool,
    mail: SpinLock<Mail>,
    used_bytes: SpinLock<usize>,
    peers: Arc<Peers>,
}

impl Peer {
    pub fn new(peers: &Arc<Peers>, addresses: Option<(SocketAddr, SocketAddr)>, user: Arc<User>) -> Arc<Self> {
        let now = runtime().now();
        let details = Details {
            name: Vec::new(),
            user,
            subscriptions: [0; 3],
            queued: None,
            is_monitor: false,
            is_replica: false,
            no_evict: false,
            redirect: None,
            is_hidden: false,
            blocked: None,
        };
        Arc::new(Self {
            id: peers.last_id.fetch_add(1, Relaxed) + 1,
            addresses,
            created: now,
            fiber: AtomicU64::new(runtime().current().0),
            db: AtomicU8::new(0),
            is_resp3: AtomicBool::new(false),
            last_command: AtomicU16::new(NO_COMMAND),
            last_active: AtomicU64::new(now.0),
            is_waiting: AtomicBool::new(false),
            should_shrink: AtomicBool::new(false),
            is_dirty: AtomicBool::new(false),
            details: SpinLock::new(details),
            killed: AtomicBool::new(false),
            has_mail: AtomicBool::new(false),
            mail: SpinLock::default(),
            used_bytes: SpinLock::new(0),
            peers: peers.clone(),
        })
    }

    pub fn wake(&self) {
        runtime().unpark(FiberId(self.fiber.load(SeqCst)));
    }

    pub fn kill(&self) {
        self.killed.store(true, SeqCst);
        self.wake();
    }

    /// A fiber that has just adopted the client either sees the kill here, or is the one that it wakes.
    #[inline]
    pub fn is_killed(&self) -> bool {
        self.killed.load(SeqCst)
    }

    pub fn idle(&self, now: Instant) -> Duration {
        now.since(Instant(self.last_active.load(Relaxed)))
    }

    pub fn protocol(&self) -> Protocol {
        if self.is_resp3.load(Relaxed) { Protocol::Resp3 } else { Protocol::Resp2 }
    }

    pub fn used_bytes(&self) -> usize {
        *self.used_bytes.lock()
    }

    /// Queues a message. A client that has fallen too far behind is closed instead. Does not switch fibers.
    pub fn post(&self, parts: &[&[u8]], lsn: Lsn) {
        let len = parts.iter().map(|part| part.len()).sum();
        let mut mail = self.mail.lock();
        if self.is_killed() {
            return;
        }
        if mail.bytes.len() + len > MAILBOX_MAX_BYTES || !pavo_resp::reserve(&mut mail.bytes, len, &AtOnce(self)) {
            self.peers.evicted.fetch_add(1, Relaxed);
            return self.kill();
        }
        parts.iter().for_each(|part| mail.bytes.extend_from_slice(part));
        mail.lsn = mail.lsn.max(lsn);
        self.has_mail.store(true, Release);
        self.wake();
    }

    #[inline]
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(Acquire)
    }

    pub fn take_mail(&self) -> Mail {
        let mut mail = self.mail.lock();
        self.has_mail.store(false, Release);
        self.give_back(mail.bytes.capacity());
        core::mem::take(&mut *mail)
    }

    fn try_take(&self, bytes: usize) -> bool {
        let mut used = self.used_bytes.lock();
        let wanted = used.saturating_add(bytes);
        let pooled = pooled_part(wanted) - pooled_part(*used);
        let within = |all: usize| all.checked_add(pooled).filter(|&all| all <= self.peers.pool_max_bytes);
        let granted = pooled == 0
            || wanted <= self.peers.client_max_bytes
                && self.peers.pooled_bytes.fetch_update(Relaxed, Relaxed, within).is_ok();
        if granted {
            *used = wanted;
        }
        granted
    }

    /// Returns everything to the pool, once the client's buffers are gone.
    pub fn release_memory(&self) {
        self.take_mail();
        self.give_back(usize::MAX);
    }
}

fn pooled_part(used_bytes: usize) -> usize {
    used_bytes.saturating_sub(CLIENT_BASE_BYTES)
}

impl Allowance for Peer {
    fn take(&self, bytes: usize) -> bool {
        if self.try_take(bytes) {
            return true;
        }
        let deadline = runtime().now() + Duration::from_millis(MEMORY_WAIT_MS);
        while self.used_bytes().saturating_add(bytes) <= self.peers.client_max_bytes
            && runtime().now() < deadline
            && !self.is_killed()
        {
            self.peers.evict_larger(self.used_bytes());
            runtime().sleep(Duration::from_millis(5));
            if self.try_take(bytes) {
                return true;
            }
        }
        false
    }

    fn give_back(&self, bytes: usize) {
        let mut used = self.used_bytes.lock();
        let left = used.saturating_sub(bytes);
        if let pooled @ 1.. = pooled_part(*used) - pooled_part(left) {
            self.peers.pooled_bytes.fetch_sub(pooled, Relaxed);
        }
        *used = left;
    }
}

/// A peer's allowance, for callers that must not wait.
struct AtOnce<'a>(&'a Peer);

impl Allowance for AtOnce<'_> {
    fn take(&self, bytes: usize) -> bool {
        self.0.try_take(bytes)
    }

    fn give_back(&self, bytes: usize) {
        self.0.give_back(bytes);
    }
}

/// Memory charged to a client until this is dropped.
pub struct Charge {
    peer: Arc<Peer>,
    bytes: usize,
}

impl Charge {
    pub fn new(peer: &Arc<Peer>, bytes: usize) -> crate::error::Result<Self> {
        peer.take(bytes).then(|| Self { peer: peer.clone(), bytes }).ok_or(crate::error::Error::Memory)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.peer.give_back(self.bytes);
    }
}
