//! Everything that changes the levels: spills, compactions, collection, commits, snapshots, scrubs and repairs.
//!
//! One fiber at a time holds the [`Engine`], and works in steps of about a segment. A step that fails changes nothing
//! that anyone can see. Because only the holder retires segments, it reads without an epoch.
//!
//! - The levels hold every batch up to the base, and only durable ones. They hold later writes only during a spill.
//! - A spill ends when every entry of the frozen table is in the levels.
//! - Entries only ever move to a deeper run, and never past another entry for their key.

mod admin;
mod collect;
mod commit;
mod compaction;
mod paging;
mod pass;
mod repair;
mod revision;
mod schedule;
mod scrub;
mod shape;
mod spill;
mod stream;
mod tentative;

pub use tentative::has_tentative_change;

use crate::class::LEVELS;
use crate::log::Point;
use crate::manifest::Manifest;
use crate::superblock::Superblock;
use crate::tree::{Gaps, Root, Roots};
use alloc::boxed::Box;
use alloc::vec::Vec;
use compaction::Compaction;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::{AtomicU32, Ordering};
use pavo_api::sync::{SpinLock, WaitQueue};
pub use repair::{GivenUp, Isolated};
use scrub::Scrub;
pub use scrub::ScrubStatus;
use shape::Reads;
pub(crate) use shape::level_of;
use spill::Spill;
use stream::{Pace, Stream};

pub(crate) struct Engine {
    /// As last published, but for what the first commit of a boot changes.
    superblock: Superblock,
    /// The levels hold every batch up to here.
    base: Point,
    roots: Roots,
    gaps: Gaps,
    /// How many gaps and lost bodies have been made since the boot.
    losses: u64,
    /// Nodes have been put since the last flush that the engine knows of.
    has_unwritten: bool,
    /// The levels also hold some of the frozen table.
    is_mid_spill: bool,
    /// The levels or the base have changed since the last commit.
    is_dirty: bool,
    pages_freed_since_commit: u64,
    /// For each of the two copies.
    meta_streams: [Stream; 2],
    /// For index nodes, for each level's leaves, and for mirrors.
    streams: [Stream; LEVELS + 2],
    spill: Option<Spill>,
    compactions: Vec<Compaction>,
    /// Runs in which a compaction found nothing to move, and whether it looked only for entries that shadow. All that is
    /// left in them is over a gap, or exists only in the counts.
    immovable: Vec<(Root, bool)>,
    reads: Reads,
    scrub: Scrub,
    /// Moving a node also moves its parents, which makes new garbage. So that this cannot go on for ever, the levels'
    /// collector takes only so many segments for each step of other work on the levels.
    level_victims_left: u64,
    pace: Pace,
}

impl Engine {
    pub fn new(superblock: Superblock, Manifest { base, roots, gaps, is_mid_spill, .. }: Manifest) -> Self {
        Self {
            superblock,
            base,
            roots,
            gaps,
            losses: 0,
            has_unwritten: false,
            is_mid_spill,
            is_dirty: false,
            pages_freed_since_commit: 0,
            meta_streams: Default::default(),
            streams: Default::default(),
            spill: None,
            compactions: Default::default(),
            immovable: Vec::new(),
            reads: Reads::default(),
            scrub: Scrub::default(),
            level_victims_left: 0,
            pace: Pace::default(),
        }
        .with_victims()
    }

    fn with_victims(mut self) -> Self {
        self.allow_level_victims();
        self
    }

    fn allow_level_victims(&mut self) {
        let pages = self.roots.sum(|root| root.pages);
        self.level_victims_left = 8 + 2 * pages / u64::from(self.superblock.geometry.segment_pages());
    }
}

/// A lock whose holder may wait.
pub(crate) struct EngineLock {
    engine: SpinLock<Option<Box<Engine>>>,
    released: WaitQueue,
    /// Callers that the background fiber lets go first.
    callers: AtomicU32,
}

pub(crate) struct EngineGuard<'a> {
    lock: &'a EngineLock,
    engine: Option<Box<Engine>>,
}

impl EngineLock {
    pub fn new(engine: Engine) -> Self {
        Self { engine: SpinLock::new(Some(Box::new(engine))), released: WaitQueue::new(), callers: AtomicU32::new(0) }
    }

    fn lock(&self) -> EngineGuard<'_> {
        self.callers.fetch_add(1, Ordering::SeqCst);
        let engine = self.released.wait(|| self.engine.lock().take());
        self.callers.fetch_sub(1, Ordering::SeqCst);
        EngineGuard { lock: self, engine: Some(engine) }
    }

    fn lock_last(&self) -> EngineGuard<'_> {
        let take = || if self.callers.load(Ordering::SeqCst) == 0 { self.engine.lock().take() } else { None };
        EngineGuard { lock: self, engine: Some(self.released.wait(take)) }
    }
}

impl Deref for EngineGuard<'_> {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        self.engine.as_ref().expect("it is held until the guard is dropped")
    }
}

impl DerefMut for EngineGuard<'_> {
    fn deref_mut(&mut self) -> &mut Engine {
        self.engine.as_mut().expect("it is held until the guard is dropped")
    }
}

impl Drop for EngineGuard<'_> {
    fn drop(&mut self) {
        *self.lock.engine.lock() = self.engine.take();
        self.lock.released.wake_all();
    }
}
