//! What all clients share.

use super::access::Given;
use super::priorities::Priorities;
use super::tls::Tls;
use super::{Run, transaction};
use crate::acl::Users;
use crate::clients::{Client, Cursors, Peer, Peers};
use crate::history::Replication;
use crate::interpreters::Scripts;
use crate::locks::{Guard, LockId, Locks, Mode};
use crate::notify::{Channels, Tracking, Waiters, Watchers};
use crate::prelude::*;
use crate::settings::{Live, Settings};
use crate::stats::Stats;
use crate::table::Row;
use crate::topology::Topology;
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::net::SocketAddr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};
use core::time::Duration;
use pavo_api::sync::{SpinLock, WaitQueue};
use pavo_api::{Instant, runtime};
use pavo_data::Dataset;
use pavo_data::db::Upload;
use pavo_data::db::identity::random_hex;
use pavo_data::repair::{self, RepairReport};
use pavo_store::{Lsn, Progress, Store};

/// What the generated password follows, on the line that shows it.
pub const GENERATED_PASSWORD_NOTICE: &str = "protected mode is on and no password is set, so use this password: ";
const PASSWORD_NOTE: &str = "password";

/// Conditions that take every command off the fast path.
pub mod alert {
    pub const BUSY: u32 = 1;
    pub const PAUSED: u32 = 2;
    /// There is a `maxmemory`, or a policy of eviction.
    pub const LIMITED: u32 = 1 << 8;
    pub const CLUSTERED: u32 = 1 << 9;
    /// Writes need replicas.
    pub const GUARDED: u32 = 1 << 10;
}

#[derive(Clone, Copy, Default)]
pub struct Pause {
    pub until: Instant,
    pub is_total: bool,
}

pub struct Shared {
    pub data: Arc<Dataset>,
    /// That of the data.
    pub store: Arc<Store>,
    pub locks: Locks,
    pub peers: Arc<Peers>,
    pub users: Users,
    pub channels: Channels,
    pub watchers: Watchers,
    pub waiters: Waiters,
    pub tracking: Tracking,
    pub eviction: super::Eviction,
    pub cursors: Cursors,
    pub scripts: Scripts,
    pub priorities: Priorities,
    pub replication: Replication,
    pub stats: Stats,
    pub settings: SpinLock<Settings>,
    pub given: Given,
    pub tls: Tls,
    pub cluster: Option<Box<Topology>>,
    pub started: Instant,
    pub run_id: String,
    pub live: Live,
    functions: &'static [Run],
    default_l0_bytes: usize,
    /// What protected mode asks of other hosts, while the default user has no password.
    generated_password: SpinLock<Option<Vec<u8>>>,
    alerts: AtomicU32,
    pause: SpinLock<Pause>,
    pub paused_clients: AtomicUsize,
    /// A pause of writes that no client can end.
    are_writes_held: AtomicBool,
    /// Woken at the end of a pause, and at shutdown.
    pub changes: WaitQueue,
}

impl Shared {
    pub fn new(
        data: Arc<Dataset>,
        functions: &'static [Run],
        settings: Settings,
        default_l0_bytes: usize,
        given: Given,
        tls: Tls,
        cluster: Option<Box<Topology>>,
    ) -> Self {
        Self {
            store: data.store.clone(),
            data,
            locks: Locks::new(),
            peers: Arc::new(Peers::new(runtime().budget())),
            users: Users::new(),
            channels: Channels::default(),
            watchers: Watchers::default(),
            waiters: Waiters::default(),
            tracking: Tracking::default(),
            eviction: super::Eviction::default(),
            cursors: Cursors::new(),
            scripts: Scripts::default(),
            priorities: Priorities::default(),
            replication: Replication::default(),
            stats: Stats::new(),
            settings: SpinLock::new(settings),
            given,
            tls,
            started: runtime().now(),
            run_id: random_hex(40),
            live: Live::default(),
            functions,
            default_l0_bytes,
            generated_password: SpinLock::new(None),
            alerts: AtomicU32::new(if cluster.is_some() { alert::CLUSTERED } else { 0 }),
            cluster,
            pause: SpinLock::default(),
            paused_clients: AtomicUsize::new(0),
            are_writes_held: AtomicBool::new(false),
            changes: WaitQueue::new(),
        }
    }

    /// As [`Settings::number`].
    #[inline]
    pub fn setting(&self, id: Id) -> i64 {
        self.live.number(id)
    }

    /// The plain one, unless there is only that of TLS.
    pub fn port(&self) -> u16 {
        Some(self.setting(Id::Port)).filter(|&port| port != 0).unwrap_or(self.setting(Id::TlsPort)) as u16
    }

    #[inline]
    pub fn syncs_always(&self) -> bool {
        // Else a primary that lost power could come back with less than its replicas have confirmed.
        self.setting(Id::AppendFsync) == 0 || self.setting(Id::ReplicaAcks) != 0
    }

    /// Puts `settings` in force. With `is_first`, those that have not changed too.
    pub fn apply(&self, mut settings: Settings, is_first: bool) {
        let mut current = self.settings.lock();
        // `REPLICAOF` changes this one without `LockId::ADMIN`, perhaps since the caller took its copy.
        settings.copy_at(&current, Id::ReplicaOf as usize);
        let old = core::mem::replace(&mut *current, settings.clone());
        drop(current);
        if !is_first && old.number(Id::ReplicaAcks) == 0 {
            // What was acknowledged without replicas stays readable.
            self.replication.confirmed.fetch_max(self.store.last_lsn().0, SeqCst);
        }
        self.live.adopt(&settings);
        self.set_alert(alert::GUARDED, self.setting(Id::ReplicaAcks) + self.setting(Id::MinReplicasToWrite) > 0);
        self.replication.acknowledged.wake_all();
        self.cluster.iter().for_each(|topology| topology.has_new_settings.store(true, SeqCst));
        self.data.configure(|setting| settings.for_data(setting));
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
        self.set_alert(alert::LIMITED, self.setting(Id::MaxMemory) != 0 || self.data.policy().is_some());
        self.eviction.ask();
        self.priorities.rank_classes(&self.data, &settings);
        self.stats.set_thresholds(&settings);
    }

    #[inline(always)]
    pub fn function_of(&self, row: &Row) -> Run {
        self.functions[usize::from(row.index)]
    }

    pub fn new_client(&self, addresses: Option<(SocketAddr, SocketAddr)>) -> Client {
        let user = self.users.default.clone();
        let is_authenticated = addresses.is_none_or(|(address, _)| self.admits_without_password(address));
        Client::new(Peer::new(&self.peers, addresses, user.clone()), user, is_authenticated)
    }

    pub fn internal_client(&self) -> Client {
        Client { is_internal: true, ignores_pauses: true, ..self.new_client(None) }
    }

    /// Takes a client off every list but that of the clients.
    pub fn detach(&self, client: &mut Client) {
        transaction::discard(self, client);
        self.channels.leave_all(client);
        if client.tracker.is_some() {
            self.tracking.set(client, None);
        }
        client.snapshot = None;
    }

    /// Takes whole chunks, or the end of the string.
    pub fn write_upload(&self, upload: &mut Upload, bytes: &[u8]) {
        let _upkeep = self.locks.hold(LockId::UPKEEP, Mode::Shared);
        upload.write(&self.data, bytes);
    }

    /// Keeps a primary's large transaction from being under way, so that a snapshot can be taken.
    pub fn while_whole(&self) -> Guard<'_> {
        self.locks.hold(LockId::SNAPSHOTS, Mode::Shared)
    }

    pub fn create_snapshot(&self, name: &[u8]) -> Result {
        let _is_whole = self.while_whole();
        self.data.when_finished(|| Ok(self.store.create_snapshot(name)?))
    }

    /// Follows a rollback. The caller holds the global lock and `LockId::UPKEEP` alone.
    pub fn after_rollback(&self) -> Result {
        self.data.note_rollback();
        self.data.reload().and_then(|()| self.reload())
    }

    /// Forgets what clients and replicas know of the data, at the start and once it has been reloaded.
    pub fn reload(&self) -> Result {
        self.watchers.touch_all();
        self.tracking.invalidate_all(Lsn(0));
        self.waiters.signal_all();
        self.replication.reload(&self.store)
    }

    /// Other clients' commands on data wait until it is done.
    pub fn repair(&self, progress: Progress) -> Result<RepairReport> {
        let _locks = (self.locks.hold_global(), self.locks.hold(LockId::UPKEEP, Mode::Alone));
        let rollbacks = self.data.rollbacks();
        let report = repair::run(&self.data, progress);
        if self.data.rollbacks() != rollbacks {
            pavo_api::memory::unmetered(|| self.reload())?;
            self.replication.break_link();
        }
        report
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
            pavo_api::runtime().show_secret(format_args!("{GENERATED_PASSWORD_NOTICE}{}", lossy(&password)));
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
        self.set_alert(alert::PAUSED, new.is_some() || self.are_writes_held.load(Relaxed));
        self.changes.wake_all();
    }

    pub fn hold_writes(&self, are_held: bool) {
        let _pause = self.pause.lock();
        self.are_writes_held.store(are_held, Relaxed);
        self.set_alert(alert::PAUSED, true);
        self.changes.wake_all();
    }

    #[cold]
    fn pause(&self) -> Option<Pause> {
        let (pause, now) = (self.pause.lock(), runtime().now());
        let held =
            self.are_writes_held.load(Relaxed).then(|| Pause { until: now + Duration::from_secs(60), is_total: false });
        let in_force = Some(*pause).filter(|pause| now < pause.until).or(held).filter(|_| !self.is_stopping());
        self.set_alert(alert::PAUSED, in_force.is_some());
        in_force
    }

    /// A writer asks once it has its locks, so a pause that has since had the global lock alone sees no more writes.
    #[inline(always)]
    pub fn holds_back(&self, writer: &Client) -> bool {
        self.alerts.load(Relaxed) & alert::PAUSED != 0
            && !writer.ignores_pauses
            && !writer.is_quiet
            && !writer.only_reads
            && self.pause().is_some()
    }

    pub fn wait_out_pause(&self, is_write: bool) {
        let in_force = || self.pause().filter(|pause| pause.is_total || is_write);
        while let Some(pause) = (self.alerts.load(Relaxed) & alert::PAUSED != 0).then(in_force).flatten() {
            self.changes.wait_until(Some(pause.until), || in_force().is_none().then_some(()));
        }
    }

    /// Says whether the command only reads, and may run though writes are paused.
    pub fn wait_while_paused(&self, client: &mut Client, row: &Row, args: Args) -> bool {
        if self.alerts.load(Relaxed) & alert::PAUSED == 0 || client.is_quiet {
            return false;
        }
        let may_write = |row: &Row, args: Args| match row.has(SCRIPT) {
            true => row.has(MAY_WRITE) && !self.scripts.declares_no_writes(row, &args[1]),
            false => row.has(WRITE | MAY_WRITE | PAUSED_AS_WRITE),
        };
        let mut queued = client.queue.iter().filter(|_| row.has(RUNS_QUEUE)).flat_map(|queue| &queue.commands);
        let is_write = may_write(row, args) || queued.any(|it| may_write(it.row, it.args.args()));
        if self.pause().is_some_and(|pause| pause.is_total || is_write) {
            self.paused_clients.fetch_add(1, Relaxed);
            self.wait_out_pause(is_write);
            self.paused_clients.fetch_sub(1, Relaxed);
        }
        client.clock = runtime().now();
        !is_write
    }

    pub fn are_writes_held(&self) -> bool {
        self.are_writes_held.load(Relaxed)
    }

    /// Whether any of these is on.
    #[inline(always)]
    pub fn has_alert(&self, alerts: u32) -> bool {
        self.alerts.load(Relaxed) & alerts != 0
    }

    #[inline(always)]
    pub fn is_limited(&self) -> bool {
        self.alerts.load(Relaxed) & alert::LIMITED != 0
    }

    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.data.is_stopping()
    }

    pub fn request_shutdown(&self) {
        self.data.stop();
        self.changes.wake_all();
        self.peers.budget.pressure.wake_all();
        self.replication.news.wake_all();
        self.replication.acknowledged.wake_all();
        self.eviction.work.wake_all();
        self.eviction.progress.wake_all();
    }
}
