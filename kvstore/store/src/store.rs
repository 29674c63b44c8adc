//! What readers, writers, the flusher and the background fiber share.
//!
//! - A batch enters the log and L0 under one hold of [`Store::state`], so both see batches in the same order.
//! - At most one table is frozen. [`State::frozen`] is set exactly while the version has one.
//! - Once [`State::ended`] is set it stays set, and nothing more is acknowledged.

use crate::address::{Geometry, Lsn};
use crate::admission::{Reserve, Tier};
use crate::engine::{EngineLock, ScrubStatus};
use crate::error::Error;
use crate::findings::Findings;
use crate::flusher::Flushes;
use crate::local::Local;
use crate::log::{Counters, Point, Tail, Unwritten};
use crate::manifest::Catalog;
use crate::memtable::Size;
use crate::options::Options;
use crate::space::Space;
use crate::version::Version;
use alloc::string::String;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use pavo_api::cores::{self, Padded, PerCore};
use pavo_api::sync::{SpinLock, WaitQueue};
use pavo_api::{Mapping, log, warm_to_write};

/// What goes with the L0 table that is being spilled.
pub(crate) struct Frozen {
    pub end: Point,
    pub size: Size,
    pub spilled_permille: u32,
}

/// What the active L0 table has taken so far.
#[derive(Default)]
pub(crate) struct Active {
    pub size: Size,
    pub batches: u64,
    /// Log bytes that its writes made garbage.
    pub dead_bytes: u64,
    /// [`Tail::sealed`] when it began.
    pub first_block: u64,
    /// Which of each segment's two pending changes are its own.
    pub parity: usize,
}

/// Counts since boot.
#[derive(Clone, Debug, Default)]
pub(crate) struct Totals {
    pub batches: u64,
    pub writes: u64,
    pub user_bytes: u64,
    pub moved_bytes: u64,
    pub spills: u64,
    pub compactions: u64,
    pub commits: u64,
    pub level_written_pages: u64,
    pub collected_segments: u64,
    pub freed_segments: u64,
    pub replayed_batches: u64,
    /// The length of the log's window when a writer last looked.
    pub window_segments: usize,
    /// [`Self::batches`] when the background fiber last found nothing to do, even for an idle store.
    pub tidy_at_batches: Option<u64>,
    pub last_error: Option<Error>,
}

/// What every batch writes comes first, up to the first counters.
#[repr(C)]
pub(crate) struct State {
    /// The core that applied the last batch.
    pub last_core: usize,
    pub last_lsn: Lsn,
    pub counters_lsn: Lsn,
    /// And [`Tail::sealed`] then.
    pub logged_next_id: (u64, u64),
    /// The background fiber has found no more space to win for this tier, and nothing has been written since.
    pub full_from: Option<Tier>,
    pub active: Active,
    pub totals: Totals,
    pub tail: Tail,
    pub counters: Counters,
    pub version: Arc<Version>,
    pub frozen: Option<Frozen>,
    pub space: Space,
    pub reserve: Reserve,
    pub catalog: Arc<Catalog>,
    pub flushes: Flushes,
    /// No move by the collector is in L0 once [`Version::spills`] has reached this.
    pub moves_gone_at_spills: u64,
    /// False until a commit names this boot's log, and during a rollback.
    pub is_accepting: bool,
    /// The lowest tier of the writers that are waiting for space.
    pub starved: Option<Tier>,
    /// The background fiber is winning space back, so writers should make way as it runs low.
    pub is_reclaiming: bool,
    pub is_busy: bool,
    /// There is news for the background fiber.
    pub is_kicked: bool,
    /// The volume has been full, and ordinary writes have had little room ever since.
    pub was_full: bool,
    /// Why L0 cannot be spilled, if the last attempt failed.
    pub spill_error: Option<Error>,
    pub ended: Option<Error>,
    /// Those that the superblock names.
    pub features: Vec<String>,
    pub findings: Findings,
    pub scrub: ScrubStatus,
}

/// What is written often is padded, and the rest can stay in every core's cache.
pub struct Store {
    pub(crate) mapping: Arc<Mapping>,
    pub(crate) geometry: Geometry,
    pub(crate) options: Options,
    pub(crate) seed: u64,
    pub(crate) cores: PerCore<Local>,
    pub(crate) state: Padded<SpinLock<State>>,
    pub(crate) engine: Padded<EngineLock>,
    pub(crate) myself: Weak<Store>,
    /// Copies of the current version's edition, the durable LSN and whether the store has ended, to be read without
    /// the lock.
    pub(crate) edition: AtomicU64,
    pub(crate) durable: Padded<AtomicU64>,
    pub(crate) has_ended: AtomicBool,
    pub(crate) untraced: AtomicU64,
    pub(crate) unwritten: Padded<Unwritten>,
    pub(crate) next_id: Padded<AtomicU64>,
    pub(crate) compresses: AtomicBool,
    pub(crate) read_ahead_pages: AtomicU32,
    pub(crate) log_work: Padded<WaitQueue>,
    pub(crate) engine_work: Padded<WaitQueue>,
    /// Those who wait for a flush with an even number, and with an odd one.
    pub(crate) flushed: Padded<[WaitQueue; 2]>,
    /// Writers that were not admitted.
    pub(crate) room: Padded<WaitQueue>,
}

impl State {
    /// Seals the log's open block, and gives the moment after the last batch.
    pub fn point(&mut self) -> Point {
        Point { lsn: self.last_lsn, counters: self.counters.clone(), position: self.tail.cut() }
    }

    /// If another core applied the last batch, fetches all that it wrote side by side, rather than each line as it is met.
    #[inline]
    pub fn take_over(&mut self) {
        if core::mem::replace(&mut self.last_core, cores::current()) != cores::current() {
            warm_to_write(self, core::mem::offset_of!(Self, counters) + 1);
            self.version.active.warm_to_write();
            self.tail.warm_to_write();
        }
    }

    pub fn restart_active(&mut self) {
        self.active = Active { first_block: self.tail.sealed, parity: 1 - self.active.parity, ..Active::default() };
    }
}

impl Store {
    pub fn mapping(&self) -> &Arc<Mapping> {
        &self.mapping
    }

    #[inline]
    pub fn durable_lsn(&self) -> Lsn {
        Lsn(self.durable.load(Ordering::Acquire))
    }

    /// The batches up to this may have left L0, and a transaction that then reads them does not note that it has.
    pub fn untraced_lsn(&self) -> Lsn {
        Lsn(self.untraced.load(Ordering::Acquire))
    }

    pub fn last_lsn(&self) -> Lsn {
        self.state.lock().last_lsn
    }

    /// A number from 1 up that no batch on the volume was given before, even one that was rolled back.
    pub fn unique_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    pub fn batch_max_bytes(&self) -> usize {
        self.options.batch_max_bytes
    }

    pub fn set_l0_bytes(&self, bytes: usize) {
        self.state.lock().reserve.set_l0_bytes(bytes);
    }

    /// The most leaves that a cursor reads ahead.
    pub fn set_read_ahead(&self, pages: u32) {
        self.read_ahead_pages.store(pages, Ordering::Relaxed);
    }

    pub fn note(&self, name: &str) -> Option<Vec<u8>> {
        let catalog = self.state.lock().catalog.clone();
        catalog.notes.get(name).cloned()
    }

    /// Replaces the version with a changed copy, and gives the old one so that it can be dropped outside the lock.
    pub(crate) fn revise(&self, state: &mut State, change: impl FnOnce(&mut Version)) -> Arc<Version> {
        let mut version = Version::clone(&state.version);
        change(&mut version);
        assert_eq!(version.frozen.is_some(), state.frozen.is_some(), "the state and the version disagree on L0");
        version.edition = state.version.edition + 1;
        self.forget_views(state);
        self.edition.store(version.edition, Ordering::Release);
        core::mem::replace(&mut state.version, Arc::new(version))
    }

    /// Sets the active table aside to be spilled. No other may be waiting.
    pub(crate) fn freeze(&self, state: &mut State) {
        assert!(state.frozen.is_none() && state.version.frozen.is_none(), "a table is frozen already");
        state.frozen = Some(Frozen { end: state.point(), size: state.active.size, spilled_permille: 0 });
        self.untraced.store(state.last_lsn.0, Ordering::Release);
        state.restart_active();
        self.revise(state, |version| version.frozen = Some(core::mem::take(&mut version.active)));
        self.kick(state);
    }

    pub(crate) fn kick(&self, state: &mut State) {
        state.is_kicked = true;
        self.engine_work.wake_all();
    }

    /// Stops all writing, for good.
    pub(crate) fn end(&self, reason: Error) {
        let mut state = self.state.lock();
        if state.ended.is_some() {
            return;
        }
        state.ended = Some(reason.clone());
        self.has_ended.store(true, Ordering::Release);
        self.kick(&mut state);
        drop(state);
        if reason != Error::Closed {
            log!("{reason}");
        }
        for queue in [&*self.log_work, &self.room].into_iter().chain(&*self.flushed) {
            queue.wake_all();
        }
    }
}
