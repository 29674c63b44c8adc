//! Everything that changes the levels: spills, drains, collection, commits, snapshots.
//!
//! One fiber at a time holds the [`Engine`], and works in steps of about a segment. A step that fails changes nothing
//! that anyone can see. Because only the holder retires segments, it reads without an epoch.

mod admin;
mod collect;
mod commit;
mod merge;
mod schedule;
mod stream;
mod tentative;

pub use tentative::has_tentative_change;

use crate::class::LEVELS;
use crate::manifest::Point;
use crate::superblock::Superblock;
use crate::tree::Roots;
use alloc::boxed::Box;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::{AtomicU32, Ordering};
use merge::{Drain, Spill};
use pavo_api::sync::{SpinLock, WaitQueue};
use stream::{Pace, Stream};

pub(crate) struct Engine {
    /// As last published.
    superblock: Superblock,
    /// The levels hold every batch up to here.
    base: Point,
    roots: Roots,
    /// The levels also hold some of the frozen table.
    is_mid_spill: bool,
    /// The levels or the base have changed since the last commit.
    is_dirty: bool,
    pages_freed_since_commit: u64,
    meta_stream: Stream,
    /// For index nodes, then for each level's leaves.
    streams: [Stream; LEVELS + 1],
    spill: Option<Spill>,
    /// The pass under way out of each level.
    drains: [Option<Drain>; LEVELS],
    /// The size of a typical spill, once there has been one.
    spill_pages: Option<u64>,
    /// Moving a node also moves its parents, which makes new garbage. So that this cannot go on for ever, the levels'
    /// collector takes only so many segments for each step of other work on the levels.
    level_victims_left: u64,
    pace: Pace,
}

impl Engine {
    pub fn new(superblock: Superblock, base: Point, roots: Roots, is_mid_spill: bool) -> Self {
        Self {
            superblock,
            base,
            roots,
            is_mid_spill,
            is_dirty: false,
            pages_freed_since_commit: 0,
            meta_stream: Stream::default(),
            streams: Default::default(),
            spill: None,
            drains: Default::default(),
            spill_pages: None,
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
        let pages: u64 = self.roots.iter().map(|root| root.pages).sum();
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
