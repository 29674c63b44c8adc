//! Recovery.
//!
//! The replayed batches become a frozen L0 table, so reads are served at once. Writes wait until that table has been
//! spilled and a commit names this boot's log; until then a second recovery would find the same batches again.

use crate::address::Lsn;
use crate::admission::Reserve;
use crate::class;
use crate::engine::{Engine, EngineLock};
use crate::error::{Error, OpenError};
use crate::log::{self, Flushes, Replayed, Tail, Unwritten};
use crate::manifest::{Manifest, Point};
use crate::memtable::Memtable;
use crate::options::Options;
use crate::space::{Space, Usage};
use crate::stats::Totals;
use crate::store::{Active, Frozen, State, Store, Version};
use crate::superblock::{Copies, Superblock};
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use pavo_api::block::BLOCK_BYTES;
use pavo_api::cores::{Padded, PerCore};
use pavo_api::sync::{ReadMostly, SpinLock};
use pavo_api::{Mapping, cores, runtime};

const READ_AHEAD_PAGES: u32 = 16;

/// How many durable batches the replay did not reach.
pub(crate) fn lost_batches(manifest: &Manifest, replayed: &Replayed) -> u64 {
    manifest.durable.max(replayed.mark).0.saturating_sub(replayed.end.lsn.0)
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

fn accept_end_of_log(
    superblock: &Superblock,
    manifest: &Manifest,
    replayed: &Replayed,
    options: &Options,
) -> Result<(), OpenError> {
    let (page, lost) = (replayed.stopped_at(superblock.geometry), lost_batches(manifest, replayed));
    match lost {
        0 => return Ok(()),
        _ if manifest.is_mid_spill && replayed.end.lsn < manifest.durable => return Err(OpenError::LogNeeded(page)),
        _ if !options.truncate_damaged_log => return Err(OpenError::LogDamaged { page, lost }),
        _ => pavo_api::log!("the log is damaged at block {page}: giving up {lost} or more durable batches"),
    }
    Ok(())
}

/// A note of a volume that is not open. It writes nothing.
pub fn read_note(mapping: &Mapping, name: &str) -> Result<Option<Vec<u8>>, OpenError> {
    let manifest = Manifest::read(mapping, &Copies::read(mapping).newest()?.manifest)?;
    Ok(manifest.catalog.notes.get(name).cloned())
}

impl Store {
    /// Recovers the volume and starts the store's two fibers. It writes nothing unless it succeeds.
    pub fn open(mapping: Arc<Mapping>, options: Options) -> Result<Arc<Self>, OpenError> {
        let copies = Copies::read(&mapping);
        let superblock = copies.newest()?;
        let (geometry, seed) = (superblock.geometry, runtime().random_u64());
        let manifest = Manifest::read(&mapping, &superblock.manifest)?;
        let mut space = load_space(&mapping, &superblock, &manifest)?;
        let replayed = log::replay(&mapping, geometry, &manifest.base, Lsn(u64::MAX), seed)?;
        accept_end_of_log(&superblock, &manifest, &replayed, &options)?;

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
        class::all().for_each(|class| mapping.set_priority(class, class::default_priority(class)));

        let frozen = Frozen {
            end: Point { position: tail.cut(), ..replayed.end.clone() },
            bytes: replayed.table.size().bytes,
            is_untypical: true,
            spilled_permille: 0,
        };
        let unwritten = Unwritten::new(geometry, frozen.end.position, options.batch_max_bytes);
        let table = Arc::new(Memtable(ReadMostly::new(replayed.table)));
        let state = State {
            version: Arc::new(Version { frozen: Some(table), roots: manifest.roots, ..Version::default() }),
            active,
            frozen: Some(frozen),
            tail,
            reserve: Reserve::new(geometry, space.total(), &options),
            space,
            catalog: manifest.catalog,
            counters: replayed.end.counters,
            counters_lsn: Lsn(0),
            last_lsn,
            flushes: Flushes::default(),
            moves_gone_at_spills: 0,
            logged_next_id: next_id,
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
        };
        let engine = Engine::new(superblock, manifest.base, manifest.roots, manifest.is_mid_spill);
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
        store.spawn_on(0, "store-log", Self::run_flusher)?;
        store.spawn_on(cores::count() - 1, "store-levels", Self::run_engine)?;
        store.undo_interrupted().inspect_err(|_| store.end(Error::Closed))?;
        Ok(store)
    }

    fn spawn_on(self: &Arc<Self>, core: usize, name: &'static str, body: fn(&Self)) -> Result<(), OpenError> {
        let store = self.clone();
        runtime().spawn_on(core, name, Box::new(move || body(&store))).map(|_| ()).map_err(|_| {
            self.end(Error::Closed);
            OpenError::OutOfMemory
        })
    }
}
