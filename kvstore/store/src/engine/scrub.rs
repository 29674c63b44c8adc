//! The two passes that run by themselves: the slow scrub, and the rescue of segments that damage keeps from being freed.

use super::Engine;
use super::pass::{Pass, Purpose};
use crate::error::{Error, Result};
use crate::limits::{RESCUE_PAUSE_MS, SCRUB_PAUSE_MS, SCRUB_PERIOD_MS};
use crate::manifest::{Catalog, Snapshot};
use crate::store::Store;
use crate::superblock::Copies;
use crate::tree::inspect::shown;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;
use pavo_api::block::BLOCK_BYTES;
use pavo_api::{Instant, log, runtime};

/// What the operator sets and sees.
#[derive(Clone, Copy, Debug, Default)]
pub struct ScrubStatus {
    /// 0 lets a scrub run only when it is asked for.
    pub bytes_per_second: u64,
    /// A scrub has been asked for, which is to run at full speed.
    pub is_wanted: bool,
    /// Of the one that is under way.
    pub percent_done: Option<u8>,
    pub completed: u64,
    pub last_completed_unix_micros: Option<u64>,
    pub read_bytes: u64,
}

#[derive(Default)]
pub(super) struct Scrub {
    run: Option<Run>,
    next_step: Instant,
    /// When the last one ended, and the device's count of failed reads then.
    ended: Option<(Instant, u64)>,
    pub rescue: Option<Pass>,
    pub next_rescue: Instant,
}

struct Run {
    pass: Pass,
    /// The snapshot being read, and those that are still to come.
    snapshot: Option<Vec<u8>>,
    snapshots: Vec<Vec<u8>>,
    entries_done: u64,
    entries: u64,
    is_hasty: bool,
}

fn failed_reads(store: &Store) -> u64 {
    let stats = store.mapping.stats();
    stats.checksum_errors + stats.read_errors
}

impl Scrub {
    /// After a rollback.
    pub fn start_over(&mut self) {
        self.rescue = None;
        if let Some(run) = self.run.as_mut().filter(|run| run.snapshot.is_none()) {
            run.pass = Pass::new(Purpose::Scrub);
        }
    }

    /// When its next step is due, if ever.
    pub fn due(&self, store: &Store, opened: Instant) -> Option<Instant> {
        let status = store.state.lock().scrub;
        let after = |time: Instant, millis| Some(time + Duration::from_millis(millis));
        match (&self.run, self.ended) {
            (run, _) if status.is_wanted || run.as_ref().is_some_and(|run| run.is_hasty) => Some(Instant(0)),
            _ if status.bytes_per_second == 0 => None,
            (Some(_), _) => Some(self.next_step),
            (None, None) => after(opened, SCRUB_PAUSE_MS),
            (None, Some((time, failed))) if failed_reads(store) > failed => after(time, SCRUB_PAUSE_MS),
            (None, Some((time, _))) => after(time, SCRUB_PERIOD_MS),
        }
    }
}

impl Engine {
    /// Writes the superblock and the metadata again if a copy of them is damaged.
    pub(super) fn heal_metadata(&mut self, store: &Store) -> Result<()> {
        let (mapping, mut catalog) = (&*store.mapping, Catalog::clone(&store.catalog()));
        let mut damaged = Copies::read(mapping).bad().count() + self.superblock.manifest.faults(mapping).count();
        for snapshot in &mut catalog.snapshots {
            if let faults @ 1.. = snapshot.table.faults(mapping).count() {
                let table = self.write_blob(store, &snapshot.table.read(mapping)?)?;
                *snapshot = Arc::new(Snapshot { table, ..Snapshot::clone(snapshot) });
                damaged += faults;
            }
        }
        let blobs: Vec<_> = store.state.lock().space.table.blobs().map(|(page, blob)| (page, blob.clone())).collect();
        for (page, blob) in blobs {
            if let faults @ 1.. = blob.faults(mapping).count() {
                self.load_page(store, page)?;
                store.state.lock().space.table.rewrite(page);
                damaged += faults;
            }
        }
        store.renew_witness();
        if damaged > 0 {
            log!("rewriting {damaged} damaged copies of the superblock and the metadata");
            self.commit_with(store, Arc::new(catalog), |_| {})?;
            store.state.lock().findings.healed_blocks += damaged as u64;
        }
        Ok(())
    }

    pub(super) fn note_gaps(&self, store: &Store) {
        for gap in &self.gaps {
            let keys = shown(gap.lower());
            store.note_damage(gap.page(), format_args!("{}, the keys from {keys}: {}", gap.depth, gap.error()));
        }
    }

    fn begin_scrub(&mut self, store: &Store, is_hasty: bool) -> Result<Run> {
        // What is in L0 is not seen. On a volume too full to spill it, that is left to the next scrub.
        self.checkpoint(store).or_else(|error| if error == Error::Full { Ok(()) } else { Err(error) })?;
        self.heal_metadata(store)?;
        store.state.lock().findings.begin_scrub();
        let catalog = store.catalog();
        // The problems of the others have been listed by a repair.
        let snapshots = catalog.snapshots.iter().filter(|snapshot| snapshot.known_problems == 0);
        let roots = snapshots.clone().map(|snapshot| &snapshot.roots).chain([&self.roots]);
        Ok(Run {
            pass: Pass::new(Purpose::Scrub),
            snapshot: None,
            entries: roots.map(|roots| roots.sum(|root| root.entries)).sum(),
            snapshots: snapshots.map(|snapshot| snapshot.name.clone()).collect(),
            entries_done: 0,
            is_hasty,
        })
    }

    pub(super) fn scrub_step(&mut self, store: &Store) -> Result<()> {
        let is_wanted = store.state.lock().scrub.is_wanted;
        let mut run = match self.scrub.run.take() {
            Some(run) if !is_wanted => run,
            _ => self.begin_scrub(store, is_wanted)?,
        };
        let stepped = self.pass_step(store, &mut run.pass, run.snapshot.as_deref());
        let mut is_done = false;
        if run.pass.is_done() || stepped == Err(Error::NoSuchSnapshot) {
            run.entries_done += core::mem::replace(&mut run.pass, Pass::new(Purpose::Scrub)).entries;
            run.snapshot = run.snapshots.pop();
            is_done = run.snapshot.is_none();
        }
        if is_done {
            self.note_gaps(store);
            self.scrub.ended = Some((runtime().now(), failed_reads(store)));
        }
        let (bytes, now) = (stepped.as_ref().map_or(0, |blocks| blocks * BLOCK_BYTES as u64), runtime().now());
        let percent = (100 * (run.entries_done + run.pass.entries) / run.entries.max(1)).min(99) as u8;
        let unix_micros = runtime().unix_micros();
        self.scrub.run = (!is_done).then_some(run);
        let mut state = store.state.lock();
        state.scrub.is_wanted &= !is_wanted;
        state.scrub.percent_done = (!is_done).then_some(percent);
        state.scrub.read_bytes += bytes;
        if is_done {
            state.findings.end_scrub();
            state.scrub.completed += 1;
            state.scrub.last_completed_unix_micros = Some(unix_micros);
        }
        self.scrub.next_step = now + Duration::from_micros(bytes * 1_000_000 / state.scrub.bytes_per_second.max(1));
        match stepped {
            Err(Error::NoSuchSnapshot) => Ok(()),
            stepped => stepped.map(drop),
        }
    }

    /// A segment that nothing was seen to lead into is garbage, whatever its count says.
    pub(super) fn rescue_step(&mut self, store: &Store) -> Result<()> {
        let mut pass = self.scrub.rescue.take().unwrap_or_else(|| {
            let mut pass = Pass::new(Purpose::Rescue);
            pass.stuck = store.state.lock().space.begin_rescue();
            pass
        });
        let stepped = self.pass_step(store, &mut pass, None);
        if !pass.is_done() {
            self.scrub.rescue = Some(pass);
            return stepped.map(drop);
        }
        let mut guard = store.state.lock();
        let state = &mut *guard;
        let freed = pass.stuck.iter().filter(|&&id| state.space.write_off(id, state.active.parity)).count();
        // The log's segments are freed once the active table has been spilled, even if it is empty.
        state.active.batches += freed as u64;
        drop(guard);
        self.is_dirty |= freed > 0;
        if freed == 0 && pass.mended == 0 {
            self.scrub.next_rescue = runtime().now() + Duration::from_millis(RESCUE_PAUSE_MS);
        }
        Ok(())
    }
}

impl Store {
    pub fn set_scrub_rate(&self, bytes_per_second: u64) {
        self.state.lock().scrub.bytes_per_second = bytes_per_second;
    }

    /// Starts a scrub at full speed, in place of one that is under way.
    pub fn start_scrub(&self) {
        let mut state = self.state.lock();
        (state.scrub.is_wanted, state.scrub.percent_done) = (true, Some(0));
        self.kick(&mut state);
    }
}
