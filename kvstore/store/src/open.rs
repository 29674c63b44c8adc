//! Starts the store from what recovery has found.
//!
//! The replayed batches become a frozen L0 table, so reads are served at once. Writes wait until that table has been
//! spilled and a commit names this boot's log; until then a second recovery would find the same batches again.

use crate::address::Lsn;
use crate::admission::Reserve;
use crate::class;
use crate::engine::{Engine, EngineLock, ScrubStatus};
use crate::error::{Error, OpenError};
use crate::findings::Findings;
use crate::flusher::Flushes;
use crate::limits::FORMAT_VERSION;
use crate::local::Local;
use crate::log::{Point, Salvage, Tail, Unwritten, Witness};
use crate::manifest::{Manifest, REPAIR_NOTE};
use crate::memtable::Memtable;
use crate::options::Options;
use crate::recovery::{LogLoss, load_space, recover_log};
use crate::space::Usage;
use crate::store::{Active, Frozen, State, Store, Totals};
use crate::superblock::{Copies, Superblock};
use crate::version::Version;
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use pavo_api::cores::{Padded, PerCore};
use pavo_api::sync::{ReadMostly, SpinLock};
use pavo_api::{Mapping, cores, runtime};

const READ_AHEAD_PAGES: u32 = 16;

impl Store {
    /// Recovers the volume and starts the store's two fibers. It writes nothing unless it succeeds.
    pub fn open(mapping: Arc<Mapping>, options: Options) -> Result<Arc<Self>, OpenError> {
        Self::open_with(mapping, options, None).map(|(store, _)| store)
    }

    /// As [`Self::open`]. But if the log is damaged, it keeps what comes before the damage and what `judge` chooses of
    /// the rest. The store then [needs a repair](Self::needs_repair).
    pub fn open_with(
        mapping: Arc<Mapping>,
        options: Options,
        judge: Option<Salvage<'_>>,
    ) -> Result<(Arc<Self>, Option<LogLoss>), OpenError> {
        let copies = Copies::read(&mapping);
        let superblock = copies.newest()?.require_known(options.features)?;
        let (geometry, seed) = (superblock.geometry, runtime().random_u64());
        let mut manifest = Manifest::read(&mapping, &superblock)?;
        let mut space = load_space(&mapping, &superblock, &manifest, options.table_page_segments)?;
        let salvages = judge.is_some();
        let (replayed, loss) = recover_log((&mapping, &options, seed), (&superblock, &manifest, &mut space), judge)?;
        if loss.is_some() && salvages {
            Arc::make_mut(&mut manifest.catalog).notes.insert(REPAIR_NOTE.into(), Vec::new());
        }

        let (last_lsn, next_id) = (replayed.end.lsn, manifest.next_id.max(replayed.next_id).max(1));
        let gaining = replayed.live_changes.iter().filter(|(_, bytes)| **bytes > 0).map(|(&segment, _)| segment);
        space.load_for(&mapping, replayed.segments.iter().copied().chain(gaining))?;
        replayed.segments.iter().for_each(|&segment| space.open(segment, Usage::Log));
        let active = Active::default();
        for (&segment, &bytes) in &replayed.live_changes {
            if let Err(error) = space.add_replayed(1 - active.parity, segment, bytes) {
                pavo_api::log!("{error}; its space will not be reused");
            }
        }
        let reserve = Reserve::new(geometry, space.total(), &options);
        while let Some(page) = space.table.tend(usize::MAX, reserve.segments_at_hand()) {
            space.table.load(&mapping, page)?;
        }
        let salt = runtime().random_u64();
        let mut tail = Tail::start(geometry, &mut space, salt, &replayed.segments, last_lsn).ok_or(Error::Full)?;

        // If the last boot ended without a power cut, what was just read may still be in the device's volatile cache.
        let settled = mapping.sync().and_then(|()| match copies.stale_slot(&superblock) {
            Some(slot) => superblock.publish(&mapping, slot),
            None => Ok(()),
        });
        let id = if superblock.format > 1 { superblock.id } else { runtime().random_u64() };
        let settled = settled.and_then(|()| Witness::start(&mapping, id, last_lsn));
        class::all().for_each(|class| mapping.set_priority(class, class::default_priority(class)));

        let frozen = Frozen {
            end: Point { position: tail.cut(), ..replayed.end.clone() },
            size: replayed.table.size(),
            spilled_permille: 0,
        };
        let unwritten = Unwritten::new(geometry, frozen.end.position, options.batch_max_bytes);
        let table = Arc::new(Memtable(ReadMostly::new(replayed.table)));
        let (roots, gaps) = (manifest.roots.clone(), manifest.gaps.clone());
        let state = State {
            last_core: 0,
            version: Arc::new(Version { frozen: Some(table), roots, gaps, ..Version::default() }),
            active,
            frozen: Some(frozen),
            tail,
            reserve,
            space,
            catalog: manifest.catalog.clone(),
            counters: replayed.end.counters,
            counters_lsn: Lsn(0),
            last_lsn,
            flushes: Flushes::default(),
            moves_gone_at_spills: 0,
            logged_next_id: (next_id, 0),
            is_accepting: false,
            starved: None,
            is_reclaiming: false,
            is_busy: true,
            is_kicked: false,
            full_from: None,
            was_full: true,
            spill_error: None,
            ended: None,
            totals: Totals { replayed_batches: last_lsn.0 - manifest.base.lsn.0, ..Totals::default() },
            features: superblock.features.clone(),
            findings: Findings::default(),
            scrub: ScrubStatus::default(),
        };
        let engine = Engine::new(Superblock { format: FORMAT_VERSION, id, ..superblock }, manifest);
        let store = Arc::new_cyclic(|myself| Self {
            mapping,
            geometry,
            cores: PerCore::new(|_| Local::new(options.l0_bytes)),
            options,
            seed,
            state: Padded(SpinLock::new(state)),
            engine: Padded(EngineLock::new(engine)),
            myself: myself.clone(),
            edition: AtomicU64::new(0),
            durable: Padded(AtomicU64::new(last_lsn.0)),
            untraced: AtomicU64::new(last_lsn.0),
            has_ended: AtomicBool::new(false),
            unwritten: Padded(unwritten),
            next_id: Padded(AtomicU64::new(next_id)),
            compresses: AtomicBool::new(false),
            read_ahead_pages: AtomicU32::new(READ_AHEAD_PAGES),
            log_work: Padded::default(),
            engine_work: Padded::default(),
            flushed: Padded::default(),
            room: Padded::default(),
        });
        if let Err(error) = settled {
            store.end(Error::ReadOnly(error));
        }
        store.spawn_on(0, "store-log", move |store| store.run_flusher(Witness::new(id)))?;
        store.spawn_on(cores::count() - 1, "store-levels", Self::run_engine)?;
        store.undo_interrupted().inspect_err(|_| store.end(Error::Closed))?;
        // Until a commit, the next recovery would meet the damage again, when nobody has said what to do about it.
        if loss.is_some()
            && let Err(error) = store.checkpoint()
        {
            pavo_api::log!("the damaged log stays on the volume: {error}");
        }
        Ok((store, loss.filter(|_| salvages)))
    }

    fn spawn_on(
        self: &Arc<Self>,
        core: usize,
        name: &'static str,
        body: impl FnOnce(&Self) + Send + 'static,
    ) -> Result<(), OpenError> {
        let store = self.clone();
        runtime().spawn_on(core, name, Box::new(move || body(&store))).map(|_| ()).map_err(|_| {
            self.end(Error::Closed);
            OpenError::OutOfMemory
        })
    }
}
