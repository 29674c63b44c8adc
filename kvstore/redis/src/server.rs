//! What all clients share.

use crate::access::Given;
use crate::acl::Users;
use crate::background::{Finisher, Reaper, Sweeper};
use crate::blocking::Waiters;
use crate::client::Client;
use crate::layout::{Keyspace, Spaces};
use crate::limits::DATABASES;
use crate::locks::{LockId, Locks, Mode};
use crate::peer::Peers;
use crate::prelude::*;
use crate::priority::{Priorities, Rule};
use crate::pubsub::Channels;
use crate::repair::RepairReport;
use crate::replication::Replication;
use crate::scan::Cursors;
use crate::scripting::Scripts;
use crate::session::Session;
use crate::settings::{Settings, TABLE};
use crate::stats::{Latency, Stats};
use crate::table::Row;
use crate::tracking::Tracking;
use crate::watch::Watchers;
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::net::SocketAddr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64};
use core::time::Duration;
use pavo_api::sync::{SpinLock, WaitQueue};
use pavo_api::{Instant, runtime};
use pavo_store::{Lsn, Store};

const PASSWORD_NOTE: &str = "password";
const LAST_REPLIES_WAIT: Duration = Duration::from_millis(100);

/// Conditions that take every command off the fast path.
pub mod alert {
    pub const BUSY: u32 = 1;
    pub const PAUSED: u32 = 2;
}

#[derive(Clone, Copy, Default)]
pub struct Pause {
    pub until: Instant,
    pub is_total: bool,
}

pub struct Shared {
    pub store: Arc<Store>,
    pub locks: Locks,
    pub peers: Arc<Peers>,
    pub users: Users,
    pub channels: Channels,
    pub watchers: Watchers,
    pub waiters: Waiters,
    pub tracking: Tracking,
    pub cursors: Cursors,
    pub scripts: Scripts,
    pub priorities: Priorities,
    pub reaper: Reaper,
    pub sweeper: Sweeper,
    pub finisher: Finisher,
    pub replication: Replication,
    pub stats: Stats,
    pub settings: SpinLock<Settings>,
    pub given: Given,
    /// The batch that last changed which keyspace a database names.
    pub spaces_lsn: AtomicU64,
    pub rollbacks: AtomicU64,
    pub boot_repair: SpinLock<Option<RepairReport>>,
    pub started: Instant,
    pub run_id: String,
    numbers: Box<[AtomicI64]>,
    spaces: [AtomicU32; DATABASES],
    default_l0_bytes: usize,
    /// What protected mode asks of other hosts, while the default user has no password.
    generated_password: SpinLock<Option<Vec<u8>>>,
    alerts: AtomicU32,
    pause: SpinLock<Pause>,
    stopping: AtomicBool,
    /// Woken at the end of a pause, and at shutdown.
    pub changes: WaitQueue,
}

pub fn random_hex(digits: usize) -> String {
    let mut bytes = vec![0; digits];
    runtime().fill_random(&mut bytes);
    bytes.iter().map(|byte| char::from(b"0123456789abcdef"[usize::from(byte % 16)])).collect()
}

impl Shared {
    pub fn new(store: Arc<Store>, settings: Settings, default_l0_bytes: usize, given: Given) -> Self {
        Self {
            store,
            locks: Locks::new(),
            peers: Arc::new(Peers::new(runtime().budget())),
            users: Users::new(),
            channels: Channels::default(),
            watchers: Watchers::default(),
            waiters: Waiters::default(),
            tracking: Tracking::default(),
            cursors: Cursors::new(),
            scripts: Scripts::default(),
            priorities: Priorities::default(),
            reaper: Reaper::default(),
            sweeper: Sweeper::default(),
            finisher: Finisher::default(),
            replication: Replication::default(),
            stats: Stats::new(),
            settings: SpinLock::new(settings),
            given,
            spaces_lsn: AtomicU64::new(0),
            rollbacks: AtomicU64::new(0),
            boot_repair: SpinLock::new(None),
            started: runtime().now(),
            run_id: random_hex(40),
            numbers: TABLE.iter().map(|_| AtomicI64::new(0)).collect(),
            spaces: Default::default(),
            default_l0_bytes,
            generated_password: SpinLock::new(None),
            alerts: AtomicU32::new(0),
            pause: SpinLock::default(),
            stopping: AtomicBool::new(false),
            changes: WaitQueue::new(),
        }
    }

    /// As [`Settings::number`].
    #[inline]
    pub fn setting(&self, id: Id) -> i64 {
        self.numbers[id as usize].load(Relaxed)
    }

    #[inline]
    pub fn syncs_always(&self) -> bool {
        self.setting(Id::AppendFsync) == 0
    }

    pub fn chunks_ahead(&self) -> usize {
        limits::READ_AHEAD_CHUNKS.min(self.setting(Id::ReadAhead) as usize)
    }

    /// Puts `settings` in force. With `is_first`, those that have not changed too.
    pub fn apply(&self, mut settings: Settings, is_first: bool) {
        let mut current = self.settings.lock();
        // `REPLICAOF` changes this one without `LockId::ADMIN`, perhaps since the caller took its copy.
        settings.copy_at(&current, Id::ReplicaOf as usize);
        let old = core::mem::replace(&mut *current, settings.clone());
        drop(current);
        self.numbers.iter().zip(settings.iter()).for_each(|(cell, (_, number, _))| cell.store(number, Relaxed));
        let changed = |id: Id| (is_first || old.text(id) != settings.text(id)).then(|| settings.number(id));
        if let Some(bytes) = changed(Id::CacheSize).filter(|&bytes| bytes != 0 || !is_first) {
            self.store.mapping().set_cache_size(bytes as u64);
        }
        if let Some(bytes) = changed(Id::L0Size) {
            self.store.set_l0_bytes(if bytes == 0 { self.default_l0_bytes } else { bytes as usize });
            // One table fills while another is spilled.
            self.peers.budget.set_aside(2 * (bytes as usize).saturating_sub(self.default_l0_bytes));
        }
        if let Some(reads) = changed(Id::ReadAhead) {
            self.store.set_read_ahead(reads as u32 / 16);
        }
        if let Some(bytes) = changed(Id::ScrubRate) {
            self.store.set_scrub_rate(bytes as u64);
        }
        self.priorities.rank_classes(&self.store, &settings);
        self.stats.set_thresholds(&settings);
    }

    #[inline]
    pub fn keyspace(&self, db: usize) -> Keyspace {
        Keyspace(self.spaces[db].load(Relaxed))
    }

    /// The caller holds the gate alone.
    pub fn set_spaces(&self, spaces: &Spaces, lsn: Lsn) {
        self.spaces.iter().zip(spaces.of).for_each(|(cell, space)| cell.store(space.0, Relaxed));
        self.spaces_lsn.store(lsn.0, Release);
    }

    /// Forgets what is cached of the data, at the start and after a rollback.
    pub fn reload(&self) -> Result {
        let mut txn = self.store.begin();
        // A repair that could not write has set them.
        if !Spaces::are_lost(&mut txn) || self.boot_repair.lock().is_none() {
            let spaces = Spaces::load(&mut txn)?;
            self.set_spaces(&spaces, Lsn(0));
            if Spaces::are_a_record(&mut txn) && spaces.save(&mut txn).is_ok() {
                // If it fails, the record stays and does as well.
                let _ = txn.commit();
            }
        }
        (0..DATABASES).for_each(|db| self.reaper.expect(db, 0));
        self.sweeper.expect(0);
        self.watchers.touch_all();
        self.tracking.invalidate_all(Lsn(0));
        self.waiters.signal_all();
        self.replication.reload(self)
    }

    /// Whether a client at `address` must give the generated password in place of the default user's.
    pub fn is_protected_from(&self, address: SocketAddr) -> bool {
        self.setting(Id::ProtectedMode) != 0 && !address.ip().is_loopback()
    }

    pub fn admits_without_password(&self, address: SocketAddr) -> bool {
        self.users.default.is_open() && !self.is_protected_from(address)
    }

    pub fn is_generated_password(&self, given: &[u8]) -> bool {
        let hash = crate::acl::hash;
        self.generated_password.lock().as_ref().is_some_and(|password| hash(password) == hash(given))
    }

    /// If protected mode has come to need a password, finds or makes one and shows it.
    pub fn protect(&self) {
        if self.setting(Id::ProtectedMode) == 0 || !self.users.default.is_open() {
            *self.generated_password.lock() = None;
        } else if self.generated_password.lock().is_none() {
            let password = self.store.note(PASSWORD_NOTE).unwrap_or_else(|| {
                let password = random_hex(32).into_bytes();
                if let Err(error) = self.store.set_note(PASSWORD_NOTE, Some(&password)) {
                    pavo_api::log!("the generated password lasts only until a restart: {error}");
                }
                password
            });
            pavo_api::log!("protected mode is on and no password is set, so use this password: {}", lossy(&password));
            *self.generated_password.lock() = Some(password);
        }
    }

    #[inline]
    pub fn is_alerted(&self) -> bool {
        (self.alerts.load(Relaxed) != 0) | self.channels.has_monitors()
    }

    pub fn is_busy(&self) -> bool {
        self.alerts.load(Relaxed) & alert::BUSY != 0
    }

    pub fn set_alert(&self, alert: u32, is_on: bool) {
        if is_on {
            self.alerts.fetch_or(alert, SeqCst)
        } else {
            self.alerts.fetch_and(!alert, SeqCst)
        };
    }

    /// Pauses, or with `None` resumes. A new pause never shortens or weakens one in force.
    pub fn set_pause(&self, new: Option<Pause>) {
        let stronger =
            |old: Pause, new: Pause| Pause { until: old.until.max(new.until), is_total: old.is_total | new.is_total };
        let mut pause = self.pause.lock();
        let old = if runtime().now() < pause.until { *pause } else { Pause::default() };
        *pause = new.map(|new| stronger(old, new)).unwrap_or_default();
        self.set_alert(alert::PAUSED, new.is_some());
        self.changes.wake_all();
    }

    #[cold]
    fn pause(&self) -> Option<Pause> {
        let pause = self.pause.lock();
        let is_on = runtime().now() < pause.until && !self.is_stopping();
        self.set_alert(alert::PAUSED, is_on);
        is_on.then_some(*pause)
    }

    /// A writer asks once it has its locks, so a pause that has since had the gate alone sees no more writes.
    #[inline(always)]
    pub fn holds_back(&self, writer: &Client) -> bool {
        self.alerts.load(Relaxed) & alert::PAUSED != 0
            && !writer.ignores_pauses
            && !writer.is_quiet
            && self.pause().is_some()
    }

    pub fn wait_out_pause(&self, is_write: bool) {
        let in_force = || self.pause().filter(|pause| pause.is_total || is_write);
        while let Some(pause) = (self.alerts.load(Relaxed) & alert::PAUSED != 0).then(in_force).flatten() {
            self.changes.wait_until(Some(pause.until), || in_force().is_none().then_some(()));
        }
    }

    pub fn wait_while_paused(&self, client: &mut Client, row: &Row) {
        if self.alerts.load(Relaxed) & alert::PAUSED != 0 && !client.is_quiet {
            let has_queued_write = row.name == "exec" && client.queue.as_ref().is_some_and(|queue| queue.may_write());
            self.wait_out_pause(row.has(WRITE | MAY_WRITE) || has_queued_write);
            client.clock = runtime().now();
        }
    }

    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Acquire)
    }

    pub fn request_shutdown(&self) {
        self.stopping.store(true, Release);
        self.changes.wake_all();
        self.peers.budget.pressure.wake_all();
        self.reaper.work.wake_all();
        self.sweeper.work.wake_all();
        self.replication.news.wake_all();
    }
}

/// A running server.
#[derive(Clone)]
pub struct Server(pub(crate) Arc<Shared>);

impl Server {
    /// Does not switch fibers.
    pub fn request_shutdown(&self) {
        self.0.request_shutdown();
    }

    /// Waits for a request to shut down, lets running commands end, makes every write durable and closes the store.
    pub fn wait_for_shutdown(&self) -> core::result::Result<(), pavo_store::Error> {
        let shared = &self.0;
        shared.changes.wait(|| shared.is_stopping().then_some(()));
        let _locks = (shared.locks.hold_gate(), shared.locks.hold(LockId::UPKEEP, Mode::Alone));
        let closed = shared.store.close();
        // Replies that waited for the last flush get time to go out, on whichever core they are.
        let deadline = runtime().now() + LAST_REPLIES_WAIT;
        while shared.peers.all().iter().any(|peer| !peer.is_waiting.load(Relaxed)) && runtime().now() < deadline {
            runtime().sleep(LAST_REPLIES_WAIT / 100);
        }
        shared.peers.all().iter().for_each(|peer| peer.kill());
        closed
    }

    pub fn is_stopping(&self) -> bool {
        self.0.is_stopping()
    }

    /// A session that is logged in as the default user.
    pub fn session(&self) -> Session {
        Session::new(&self.0, None)
    }

    /// A session that must authenticate as a connection from `peer` would.
    pub fn session_for(&self, peer: SocketAddr) -> Session {
        Session::new(&self.0, Some(peer))
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.0.store
    }

    pub fn port(&self) -> u16 {
        self.0.setting(Id::Port) as u16
    }

    pub fn settings(&self) -> Settings {
        self.0.settings.lock().clone()
    }

    /// How long requests have taken, from being read until their replies could be sent.
    pub fn latency(&self) -> Latency {
        self.0.stats.request_latency()
    }

    pub fn rules(&self) -> Vec<Rule> {
        self.0.priorities.list(&self.0.stats)
    }
}
