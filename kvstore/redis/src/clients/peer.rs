//! What other fibers can see of a client, and the account that its memory is charged to.

use super::Waiter;
use crate::acl::User;
use crate::limits::*;
use crate::prelude::*;
use crate::table::table;
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::net::{IpAddr, Ipv4Addr, SocketAddr};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicU64};
use core::time::Duration;
use pavo_api::memory::{Account, Budget, Purpose};
use pavo_api::sync::SpinLock;
use pavo_api::{FiberId, Instant, runtime, turn};
use pavo_resp::{Allowance, Need, Protocol};
use pavo_store::Lsn;

const NO_COMMAND: u16 = u16::MAX;
pub const NO_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

/// All clients.
pub struct Peers {
    pub by_id: SpinLock<BTreeMap<u64, Arc<Peer>>>,
    last_id: AtomicU64,
    pub budget: Arc<Budget>,
    pub evicted: AtomicU64,
}

impl Peers {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self { by_id: SpinLock::default(), last_id: AtomicU64::new(0), budget, evicted: AtomicU64::new(0) }
    }

    pub fn all(&self) -> Vec<Arc<Peer>> {
        self.by_id.lock().values().cloned().collect()
    }

    pub fn listed(&self) -> Vec<Arc<Peer>> {
        let mut peers = self.all();
        peers.retain(|peer| !peer.details.lock().is_hidden);
        peers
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
    pub no_touch: bool,
    pub reads_replica: bool,
    /// Whether a replica may answer its writes with the address of the primary.
    pub takes_redirects: bool,
    /// The name and the version of its library.
    pub library: [Box<str>; 2],
    /// If it tracks keys: the id that its invalidations go to, or 0 for its own.
    pub redirect: Option<u64>,
    /// Left out of lists and counts of clients.
    pub is_hidden: bool,
    pub blocked: Option<Arc<Waiter>>,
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
    /// Closed once the client is killed.
    pub account: Account,
    has_mail: AtomicBool,
    mail: SpinLock<Mail>,
    peers: Arc<Peers>,
}

impl AsRef<Account> for Peer {
    fn as_ref(&self) -> &Account {
        &self.account
    }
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
            no_touch: false,
            reads_replica: false,
            takes_redirects: false,
            library: Default::default(),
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
            account: Account::new(peers.budget.clone()),
            has_mail: AtomicBool::new(false),
            mail: SpinLock::default(),
            peers: peers.clone(),
        })
    }

    pub fn wake(&self) {
        runtime().unpark(FiberId(self.fiber.load(SeqCst)));
    }

    pub fn kill(&self) {
        self.account.close();
        self.wake();
    }

    /// A fiber that has just adopted the client either sees the kill here, or is the one that it wakes.
    #[inline]
    pub fn is_killed(&self) -> bool {
        self.account.is_closed()
    }

    pub fn idle(&self, now: Instant) -> Duration {
        now.since(Instant(self.last_active.load(Relaxed)))
    }

    /// Whether it has moved no bytes for so long that others may have its memory.
    pub fn is_stalled(&self) -> bool {
        self.idle(runtime().now()) >= Duration::from_millis(STALLED_AFTER_MS)
    }

    pub fn protocol(&self) -> Protocol {
        if self.is_resp3.load(Relaxed) { Protocol::Resp3 } else { Protocol::Resp2 }
    }

    pub fn used_bytes(&self) -> usize {
        self.account.used_bytes()
    }

    /// Queues a message. A client that has fallen too far behind is closed instead. Does not switch fibers.
    pub fn post(&self, parts: &[&[u8]], lsn: Lsn) {
        let len = parts.iter().map(|part| part.len()).sum();
        let mut mail = self.mail.lock();
        turn::spend(turn::STEP_WORK + len);
        if self.is_killed() {
            return;
        }
        if mail.bytes.len() + len > MAILBOX_MAX_BYTES
            || !pavo_resp::reserve(&mut mail.bytes, len, Need::Reply, &Mailbox(self))
        {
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

    /// Returns everything to the budget, once the client's buffers are gone.
    pub fn release_memory(&self) {
        self.take_mail();
        self.account.give_back_all();
    }
}

impl Peer {
    /// A letter for each of its states, as `CLIENT LIST` shows them.
    pub fn flags(&self, details: &Details) -> String {
        let flags = [
            (details.is_monitor, 'O'),
            (details.is_replica, 'S'),
            (details.subscriptions != [0; 3], 'P'),
            (details.queued.is_some(), 'x'),
            (details.blocked.is_some(), 'b'),
            (details.redirect.is_some(), 't'),
            (self.is_dirty.load(Relaxed), 'd'),
            (details.reads_replica, 'r'),
            (details.no_evict, 'e'),
            (details.no_touch, 'T'),
        ];
        let flags: String = flags.iter().filter(|flag| flag.0).map(|flag| flag.1).collect();
        if flags.is_empty() { "N".into() } else { flags }
    }

    /// Its line in `CLIENT LIST`.
    #[cold]
    pub fn describe(&self) -> String {
        let (now, details) = (runtime().now(), self.details.lock().clone());
        let (address, local) = self.addresses.unwrap_or((NO_ADDRESS, NO_ADDRESS));
        let [channels, patterns, shards] = details.subscriptions;
        format!(
            "id={id} addr={address} laddr={local} fd={id} name={} age={} idle={} flags={} db={} sub={channels} \
         psub={patterns} ssub={shards} multi={} qbuf=0 qbuf-free=0 argv-mem=0 multi-mem=0 rbs=0 rbp=0 obl=0 oll=0 \
         omem=0 tot-mem={} events=r cmd={} user={} redir={} resp={} lib-name={} lib-ver={}",
            String::from_utf8_lossy(&details.name),
            now.since(self.created).as_secs(),
            self.idle(now).as_secs(),
            self.flags(&details),
            self.db.load(Relaxed),
            details.queued.map_or(-1, |queued| queued as i64),
            self.used_bytes(),
            table().rows.get(usize::from(self.last_command.load(Relaxed))).map_or("NULL", |row| row.name),
            lossy(&details.user.name),
            details.redirect.map_or(-1, |id| id as i64),
            self.protocol() as u8,
            details.library[0],
            details.library[1],
            id = self.id,
        )
    }
}

impl Allowance for Peer {
    fn take_for(&self, need: Need, bytes: usize) -> bool {
        let purpose = match need {
            Need::Reply => Purpose::Work,
            Need::Request => Purpose::Input,
            Need::Speed => Purpose::Speed,
        };
        self.account.take(bytes, purpose)
    }

    fn give_back(&self, bytes: usize) {
        self.account.give_back(bytes);
    }

    fn note_overflow(&self) {
        pavo_api::memory::refuse();
    }
}

/// A peer's allowance, for those who post to it and must not wait.
struct Mailbox<'a>(&'a Peer);

impl Allowance for Mailbox<'_> {
    fn take_for(&self, _: Need, bytes: usize) -> bool {
        self.0.account.take(bytes, Purpose::Delivery)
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
    pub fn new(peer: &Arc<Peer>, bytes: usize) -> Result<Self> {
        peer.take(bytes).then(|| Self { peer: peer.clone(), bytes }).ok_or(Error::Memory)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.peer.give_back(self.bytes);
    }
}
