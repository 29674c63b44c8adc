//! Recovery.
//!
//! The replayed batches become a frozen L0 table, so reads are served at once. Writes wait until that table has been
//! spilled and a commit names this boot's log; until then a second recovery would find the same batches again.

use crate::address::Lsn;
use crate::admission::Reserve;
use crate::class;
use crate::engine::{Engine, EngineLock, ScrubStatus};
use crate::error::{Error, OpenError};
use crate::findings::Findings;
use crate::log::{self, Flushes, Replayed, Salvage, Strays, Tail, Unwritten, Witness};
use crate::manifest::{Manifest, Point};
use crate::memtable::Memtable;
use crate::options::Options;
use crate::space::{Space, Usage};
use crate::stats::Totals;
use crate::store::{Active, Frozen, State, Store, Version};
use crate::superblock::{Copies, FORMAT_VERSION, Superblock};
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use pavo_api::block::BLOCK_BYTES;
use pavo_api::cores::{Padded, PerCore};
use pavo_api::sync::{ReadMostly, SpinLock};
use pavo_api::{Mapping, PageNo, cores, runtime};

const READ_AHEAD_PAGES: u32 = 16;

/// Present from the salvage of a damaged log until the end of the repair.
pub(crate) const REPAIR_NOTE: &str = "repairing";
/// A read that fails in passing looks like damage, so a replay that meets any is repeated.
const REPLAY_ATTEMPTS: usize = 3;

/// How many durable batches the replay did not reach.
pub(crate) fn lost_batches(
    mapping: &Mapping,
    superblock: &Superblock,
    manifest: &Manifest,
    space: &Space,
    replayed: &Replayed,
) -> Result<u64, Error> {
    let witnesses = Witness::read(mapping, superblock.id);
    let witnessed = witnesses.iter().filter_map(|&(_, lsn)| lsn).max().filter(|_| superblock.format > 1);
    let strays = match witnessed {
        None => Strays::find(mapping, superblock.geometry, (space, replayed.end.position.salt), 1)?,
        Some(_) => Strays::default(),
    };
    let marked = log::highest_mark(mapping, superblock.geometry, replayed.end.position, &strays)?;
    Ok(manifest.durable.max(marked).max(witnessed.unwrap_or_default()).0.saturating_sub(replayed.end.lsn.0))
}

/// Finds which segments are in use.
pub(crate) fn load_space(mapping: &Mapping, superblock: &Superblock, manifest: &Manifest) -> Result<Space, OpenError> {
    let geometry = superblock.geometry;
    let mut space = Space::new(geometry, geometry.whole_segments(mapping.pages()));
    space.restore(&manifest.table);
    let snapshots = &manifest.catalog.snapshots;
    for snapshot in snapshots {
        space.pin(snapshot.slot, &snapshot.read_table(mapping)?);
    }
    let blobs = snapshots.iter().map(|snapshot| &snapshot.table).chain([&superblock.manifest]);
    space.set_meta(blobs.flat_map(|blob| blob.links()).map(|link| geometry.segment_of(link.page())));
    let position = manifest.base.position;
    let extent = space.extent().max(u64::from(position.segment.max(position.next).0) + 1);
    if extent > space.total() {
        let (bytes, used) = (mapping.pages() * BLOCK_BYTES as u64, extent * geometry.segment_bytes());
        return Err(OpenError::CutShort { bytes, used });
    }
    Ok(space)
}

/// What a salvage has found in the log.
#[derive(Clone, Copy, Debug)]
pub struct LogLoss {
    /// The first damaged block.
    pub page: PageNo,
    /// At least so many durable batches could not be read.
    pub batches: u64,
}

fn recover_log(
    (mapping, options, seed): (&Mapping, &Options, u64),
    (superblock, manifest, space): (&Superblock, &Manifest, &Space),
    salvage: Option<Salvage<'_>>,
) -> Result<(Replayed, Option<LogLoss>), OpenError> {
    let geometry = superblock.geometry;
    let mut attempts = 0;
    let (mut replayed, lost) = loop {
        let replayed = log::replay(mapping, geometry, &manifest.base, Lsn(u64::MAX), seed)?;
        attempts += 1;
        match lost_batches(mapping, superblock, manifest, space, &replayed)? {
            0 => return Ok((replayed, None)),
            lost if attempts == REPLAY_ATTEMPTS => break (replayed, lost),
            _ => {}
        }
    };
    let page = replayed.stopped_at(geometry);
    if manifest.is_mid_spill && replayed.end.lsn < manifest.durable {
        return Err(OpenError::LogNeeded(page));
    }
    // The witness goes on saying that these were durable.
    replayed.end.lsn.0 += lost;
    match salvage {
        Some(judge) => {
            let strays =
                Strays::find(mapping, geometry, (space, replayed.end.position.salt), geometry.segment_pages())?;
            let read = log::salvage(mapping, geometry, (&mut replayed, &strays, seed), judge)?;
            Ok((replayed, Some(LogLoss { page, batches: lost.saturating_sub(read).max(1) })))
        }
        None if options.truncate_damaged_log => {
            pavo_api::log!("the log is damaged at block {page}: giving up {lost} or more durable batches");
            Ok((replayed, None))
        }
        None => Err(OpenError::LogDamaged { page, lost }),
    }
}

/// A note of a volume that is not open. It writes nothing.
pub fn read_note(mapping: &Mapping, features: &[&str], name: &str) -> Result<Option<Vec<u8>>, OpenError> {
    let manifest = Manifest::read(mapping, &Copies::read(mapping).newest()?.require_known(features)?)?;
    Ok(manifest.catalog.notes.get(name).cloned())
}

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
        let mut space = load_space(&mapping, &superblock, &manifest)?;
        let (replayed, loss) = recover_log((&mapping, &options, seed), (&superblock, &manifest, &space), judge)?;
        if loss.is_some() {
            Arc::make_mut(&mut manifest.catalog).notes.insert(REPAIR_NOTE.into(), Vec::new());
        }

        let (last_lsn, next_id) = (replayed.end.lsn, manifest.next_id.max(replayed.next_id).max(1));
        replayed.segments.iter().for_each(|&segment| space.open(segment, Usage::Log));
        let active = Active::default();
        for (&segment, &bytes) in &replayed.live_changes {
            if let Err(error) = space.add_replayed(1 - active.parity, segment, bytes) {
                pavo_api::log!("{error}; its space will not be reused");
            }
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
            bytes: replayed.table.size().bytes,
            is_untypical: true,
            spilled_permille: 0,
        };
        let unwritten = Unwritten::new(geometry, frozen.end.position, options.batch_max_bytes);
        let table = Arc::new(Memtable(ReadMostly::new(replayed.table)));
        let (roots, gaps) = (manifest.roots, manifest.gaps.clone());
        let state = State {
            version: Arc::new(Version { frozen: Some(table), roots, gaps, ..Version::default() }),
            active,
            frozen: Some(frozen),
            tail,
            reserve: Reserve::new(geometry, space.total(), &options),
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
            options,
            seed,
            cores: PerCore::default(),
            state: Padded(SpinLock::new(state)),
            engine: Padded(EngineLock::new(engine)),
            myself: myself.clone(),
            edition: AtomicU64::new(0),
            durable: Padded(AtomicU64::new(last_lsn.0)),
            has_ended: AtomicBool::new(false),
            unwritten: Padded(unwritten),
            next_id: Padded(AtomicU64::new(next_id)),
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
        Ok((store, loss))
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
