//! The store's part of a repair, which comes before and after its caller's.
//!
//! 1. [`Store::isolate_damage`] turns all damage into gaps and lost bodies.
//! 2. The caller, whose reads of those still fail, deletes or rewrites whatever depends on them.
//! 3. [`Store::give_up_damage`] removes them, with every entry that a gap leaves in doubt, and counts everything anew.
//!
//! Each step is safe by itself, so a repair that was cut short is simply run again.

use super::Engine;
use super::pass::{Pass, Purpose};
use crate::admission::Tier;
use crate::check::{Audit, Progress, audit_snapshot};
use crate::direction::Direction;
use crate::error::{Error, Result};
use crate::manifest::{Catalog, REPAIR_NOTE, Snapshot};
use crate::pairs::Pairs;
use crate::store::Store;
use crate::tree::{Depth, Edit, Gap, Walker};
use crate::value::{self, Record};
use crate::version::Version;
use alloc::sync::Arc;
use alloc::vec::Vec;

/// A step looks at this many entries, and removes no more than so many leaves' worth.
const STEP_ENTRIES: usize = 4096;
const STEP_BYTES: usize = 256 << 10;
const READ_AHEAD_PAGES: usize = 32;

/// What the first part of a repair has found.
pub struct Isolated {
    pub gaps: Vec<Arc<Gap>>,
    pub lost_bodies: u64,
    losses: u64,
}

/// What the last part gives up besides.
pub enum GivenUp<'a> {
    /// A key whose newest entry is under a gap.
    Key(&'a [u8]),
    /// The snapshot stays, and its damaged parts go on giving errors.
    PartOfSnapshot(&'a [u8]),
}

impl Engine {
    /// Between steps that write while the background fiber cannot free anything.
    fn keep_room(&mut self, store: &Store) -> Result<()> {
        let (is_full, is_short) = {
            let state = store.state.lock();
            (state.is_active_full(), state.headroom(Tier::Shrink) < 0)
        };
        if is_full {
            self.checkpoint(store)?;
        } else if is_short && self.is_dirty {
            self.commit(store)?;
        }
        self.free_retired(store);
        Ok(())
    }

    fn isolate_damage(&mut self, store: &Store, progress: Progress<'_>) -> Result<Isolated> {
        self.checkpoint(store)?;
        self.heal_metadata(store)?;
        let (mut pass, total) = (Pass::new(Purpose::Repair), self.roots.sum(|root| root.entries));
        while !pass.is_done() {
            self.keep_room(store)?;
            self.pass_step(store, &mut pass, None)?;
            progress(pass.entries.min(total), total);
        }
        self.checkpoint(store)?;
        Ok(Isolated { gaps: self.gaps.clone(), lost_bodies: pass.lost_bodies, losses: self.losses })
    }

    /// The next entries that must go from a run, and where to go on.
    fn doomed_entries(
        &mut self,
        store: &Store,
        (depth, from): (Depth, &[u8]),
        tell: &mut dyn FnMut(GivenUp<'_>),
    ) -> Result<(Pairs, Option<Vec<u8>>)> {
        let (mapping, root) = (&*store.mapping, self.roots.at(depth));
        let version = Version { gaps: Vec::new(), ..Version::clone(&store.state.lock().version) };
        let (mut walker, mut edits) = (Walker::new(&root, Direction::Forward, READ_AHEAD_PAGES), Pairs::default());
        let (mut record, mut bytes, mut last_leaf) = (Record::TOMBSTONE, 0, None);
        walker.start(mapping, &root, Some(from))?;
        for _ in 0..STEP_ENTRIES {
            let Some(leaf) = walker.leaf().filter(|_| bytes < STEP_BYTES) else { break };
            let key = walker.key();
            record.set(walker.value());
            let is_in_doubt = self.gaps.iter().any(|gap| gap.depth < depth && gap.covers(key));
            if is_in_doubt
                && record.is_live()
                && version.is_newest_at(mapping, depth, key, store.hash(key))? == Some(true)
            {
                tell(GivenUp::Key(key));
            }
            if is_in_doubt || record.is_lost() {
                // A lost body's entry may hide an older one.
                let mut tombstone = Record::TOMBSTONE.encoded().to_vec();
                value::set_shadows(&mut tombstone, true);
                edits.push(key, &tombstone);
                bytes += key.len() + if last_leaf.replace(leaf) == Some(leaf) { 0 } else { STEP_BYTES / 64 };
            }
            walker.advance(mapping)?;
        }
        self.pace.pause();
        Ok((edits, walker.leaf().map(|_| walker.key().to_vec())))
    }

    fn remove_doomed(&mut self, store: &Store, tell: &mut dyn FnMut(GivenUp<'_>)) -> Result<()> {
        for depth in self.roots.clone().iter().map(|root| root.depth) {
            let mut next = Some(Vec::new());
            while let Some(from) = next {
                let (edits, rest) = self.doomed_entries(store, (depth, &from), tell)?;
                next = rest;
                if !edits.is_empty() {
                    self.keep_room(store)?;
                    let mut revision = self.begin_revision(store);
                    let applied = self.rewrite(store, &mut revision, (depth, Edit::Put), (&edits, edits.len()))?;
                    self.adopt(store, revision)?;
                    next = (applied < edits.len()).then(|| edits.key(applied).to_vec()).or(next);
                }
            }
        }
        Ok(())
    }

    fn give_up_damage(&mut self, store: &Store, found: &Isolated, tell: &mut dyn FnMut(GivenUp<'_>)) -> Result<()> {
        self.checkpoint(store)?;
        let require_no_more = |engine: &Self| (engine.losses == found.losses).then_some(()).ok_or(Error::MoreDamage);
        require_no_more(self)?;
        if !found.gaps.is_empty() || found.lost_bodies > 0 {
            self.remove_doomed(store, tell)?;
            require_no_more(self)?;
        }
        store.mapping.sync().map_err(Error::ReadOnly)?;
        let (version, on_entry) = (Version { roots: self.roots.clone(), ..Version::default() }, &mut || {});
        let mut audit = Audit::new(&store.mapping, store.geometry, &version, on_entry);
        audit.reads_bodies = false;
        audit.read_levels()?;
        if audit.report.problems_total > 0 {
            return Err(Error::MoreDamage);
        }
        let (roots, live_bytes) = (audit.roots, audit.live_bytes);

        let mut catalog = Catalog::clone(&store.catalog());
        catalog.notes.remove(REPAIR_NOTE);
        for snapshot in &mut catalog.snapshots {
            let known_problems = audit_snapshot(&store.mapping, store.geometry, snapshot, on_entry)?.problems_total;
            if known_problems > snapshot.known_problems {
                tell(GivenUp::PartOfSnapshot(&snapshot.name));
                *snapshot = Arc::new(Snapshot { known_problems, ..Snapshot::clone(snapshot) });
            }
        }
        self.load_table(store)?;
        (self.roots, self.gaps, self.is_dirty, self.scrub.rescue) = (roots.clone(), Vec::new(), true, None);
        let mut state = store.state.lock();
        state.space.recount(&live_bytes);
        state.findings.begin_scrub();
        state.findings.end_scrub();
        state.full_from = None;
        let _old = store.revise(&mut state, |version| (version.roots, version.gaps) = (roots, Vec::new()));
        drop(state);
        self.commit_with(store, Arc::new(catalog), |_| {})
    }
}

impl Store {
    /// Reads every block of the live data. Afterwards all that is damaged gives [`Error::Lost`].
    pub fn isolate_damage(&self, progress: Progress<'_>) -> Result<Isolated> {
        self.with_engine(|engine| engine.isolate_damage(self, progress))
    }

    /// Afterwards whatever gave [`Error::Lost`] is missing, and [`crate::check`] finds nothing. If more has been lost
    /// since `found`, it fails with [`Error::MoreDamage`], and the repair must start again.
    pub fn give_up_damage(&self, found: &Isolated, tell: &mut dyn FnMut(GivenUp<'_>)) -> Result<()> {
        self.with_engine(|engine| engine.give_up_damage(self, found, tell))
    }

    /// Whether batches were salvaged from a damaged log, and no repair has ended since.
    pub fn needs_repair(&self) -> bool {
        self.note(REPAIR_NOTE).is_some()
    }
}
