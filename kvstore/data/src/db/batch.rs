//! One batch: a transaction of the store, a selected database, and a time that stands still.
//!
//! Its writes are private until it commits. Only then do its effects reach what the dataset keeps in memory.

use super::waits::Waits;
use super::{Dataset, Event, Interest, Setting, Staged, StagedId, Unfinished};
use crate::codec::Spaces;
use crate::error::{Error, Result};
use crate::limits::SCRATCH_KEPT_BYTES;
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::sync::Arc;
use alloc::vec::Vec;
use pavo_api::{memory, runtime, turn};
use pavo_store::{Floor, Growth, Lsn, Record, Savepoint, Store, Txn};

/// Work no longer than this finishes, though the dataset is stopping.
const STEPS_BEFORE_STOPPING: u32 = 512;

pub fn unix_millis() -> i64 {
    (runtime().unix_micros() / 1000) as i64
}

/// Belongs in the comparison of every sort whose length a user chooses.
#[inline]
pub fn pace_comparison(one: &[u8], other: &[u8]) {
    turn::spend(turn::STEP_WORK / 8 + one.len().min(other.len()) / 8);
}

/// For whom a batch works.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    User,
    /// It repeats what a primary or a dump says. No key expires under it, and it is spared every check that only protects
    /// users from themselves or from each other.
    Follower,
    /// As a follower, and it writes over damage.
    Repair,
}

/// Can end a batch's long work.
pub trait Interrupt {
    fn keep_running(&self) -> bool;
}

pub(crate) enum Effect {
    /// A database has a key with this deadline.
    Deadline(usize, i64),
    /// There is a note for the sweeper with this sequence number.
    Sweep(u64),
    /// These databases, a bit for each, may have a key with debris.
    Debris(u32),
    Spaces(Box<Spaces>),
    /// Keeps the sweeper off a staged value until its publication is settled.
    Published(#[expect(dead_code, reason = "it is held for its drop")] StagedId),
    Unfinished(Box<Unfinished>),
}

/// Buffers that one batch leaves to the next.
#[derive(Default)]
pub struct Scratch {
    /// The store's key for the key that was last aimed at.
    pub(super) key: Vec<u8>,
    pub(crate) effects: Vec<Effect>,
}

pub struct Db<'a> {
    pub txn: Txn<'a>,
    pub(crate) dataset: &'a Arc<Dataset>,
    pub(super) selected: usize,
    pub(super) role: Role,
    pub scratch: Scratch,
    /// Replaces the dataset's: in a snapshot, in an import, or after a flush that is not yet committed.
    pub(crate) spaces: Option<Box<Spaces>>,
    pub(super) is_in_snapshot: bool,
    /// The most that any write in the batch may add, once there has been one.
    pub growth: Option<Growth>,
    /// Whether the work can start over, which is better than to wait for space while it keeps space from being freed.
    pub may_start_over: bool,
    /// Where a collection keeps the staged copy that it is rebuilt in.
    pub(crate) rebuild: Option<Box<Staged<'a>>>,
    pub interrupt: Option<Rc<dyn Interrupt + 'a>>,
    pub interest: Interest,
    /// For the caller to take.
    pub events: Vec<Event>,
    pub hits: u64,
    pub misses: u64,
    pub waits: Waits,
    /// The priority rule of the key that was last looked up.
    pub rule: Option<u8>,
    seen: Lsn,
    now: Option<i64>,
    steps: u32,
    random: u64,
    /// That of the innermost step that may be undone.
    floor: Floor,
}

/// Where a step began that may be undone.
pub struct Mark {
    savepoint: Savepoint,
    outer: Floor,
    effects: usize,
}

/// What is left of a batch.
pub struct Ended {
    pub result: Result,
    /// The highest LSN that it wrote or saw. Nobody may be told of it until that is durable.
    pub seen: Lsn,
    /// The caller finishes these before anybody else can touch their keys.
    pub unfinished: Vec<Unfinished>,
}

impl<'a> Db<'a> {
    #[inline(always)]
    pub fn begin(dataset: &'a Arc<Dataset>, database: usize, role: Role, scratch: Scratch) -> Self {
        Self {
            txn: dataset.store.begin(),
            dataset,
            selected: database,
            role,
            scratch,
            spaces: None,
            is_in_snapshot: false,
            growth: None,
            may_start_over: false,
            rebuild: None,
            interrupt: None,
            interest: Interest::default(),
            events: Vec::new(),
            hits: 0,
            misses: 0,
            waits: Waits::default(),
            rule: None,
            seen: Lsn(0),
            now: None,
            steps: 0,
            random: 0,
            floor: Floor::default(),
        }
    }

    /// Turns a batch that has just begun to a snapshot. Its deadlines are judged by `millis`, so that it always reads the
    /// same.
    #[cold]
    pub fn read_snapshot(&mut self, name: &[u8], millis: i64) -> Result {
        self.txn = self.dataset.store.begin_snapshot(name)?;
        (self.is_in_snapshot, self.now) = (true, Some(millis));
        self.spaces = Some(Box::new(Spaces::load(&mut self.txn)?));
        Ok(())
    }

    #[inline]
    pub fn store(&self) -> &'a Store {
        &self.dataset.store
    }

    pub fn dataset(&self) -> &'a Dataset {
        self.dataset
    }

    #[inline]
    pub fn setting(&self, setting: Setting) -> i64 {
        self.dataset.setting(setting)
    }

    #[inline]
    pub fn follows_primary(&self) -> bool {
        self.role != Role::User
    }

    #[inline]
    pub fn selected(&self) -> usize {
        self.selected
    }

    #[inline]
    pub fn select(&mut self, database: usize) {
        self.selected = database;
    }

    /// Runs `body` as if `database` were selected.
    pub fn in_database<T>(&mut self, database: usize, body: impl FnOnce(&mut Self) -> T) -> T {
        let selected = core::mem::replace(&mut self.selected, database);
        let result = body(self);
        self.selected = selected;
        result
    }

    /// Milliseconds since 1970.
    #[inline]
    pub fn now(&mut self) -> i64 {
        *self.now.get_or_insert_with(unix_millis)
    }

    /// A number below `bound`, which is not zero. It is not fit for secrets.
    pub fn random(&mut self, bound: u64) -> u64 {
        if self.random == 0 {
            self.random = runtime().random_u64();
        }
        self.random = self.random.wrapping_add(0xa076_1d64_78bd_642f);
        let wide = u128::from(self.random) * u128::from(self.random ^ 0xe703_7ed1_a0b4_28db);
        ((u128::from((wide >> 64) as u64 ^ wide as u64) * u128::from(bound)) >> 64) as u64
    }

    #[cold]
    fn must_stop(&self) -> bool {
        self.dataset.is_stopping() || self.interrupt.as_ref().is_some_and(|interrupt| !interrupt.keep_running())
    }

    /// Belongs in every loop whose length a user chooses.
    #[inline]
    pub fn pace(&mut self) -> Result {
        turn::step();
        self.steps = self.steps.wrapping_add(1);
        if self.steps.is_multiple_of(STEPS_BEFORE_STOPPING) && self.must_stop() {
            return Err(pavo_store::Error::Closed.into());
        }
        Ok(memory::check()?)
    }

    /// Fails unless the work may have so many more bytes. It belongs before a long block whose size a user chose.
    pub fn charge(&mut self, bytes: usize) -> Result {
        Ok(memory::afford(bytes)?)
    }

    /// An empty vector with room for `len` items, if the work may have that.
    pub fn buffer<T>(&mut self, len: usize) -> Result<Vec<T>> {
        self.charge(len.saturating_mul(size_of::<T>()))?;
        let mut buffer = Vec::new();
        buffer.try_reserve_exact(len).map_err(|_| Error::Memory)?;
        Ok(buffer)
    }

    pub fn body(&self, record: &Record) -> Result<Vec<u8>> {
        let mut body = Vec::with_capacity(record.body_len());
        self.txn.read(record, 0..record.body_len(), &mut body)?;
        Ok(body)
    }

    /// Begins a step that can be undone by itself.
    pub fn mark(&mut self) -> Mark {
        let savepoint = self.txn.savepoint();
        let outer = core::mem::replace(&mut self.floor, savepoint.floor());
        Mark { savepoint, outer, effects: self.scratch.effects.len() }
    }

    /// Ends the step, and undoes it unless it `is_kept`.
    pub fn settle(&mut self, mark: Mark, is_kept: bool) {
        self.rebuild = None;
        if !is_kept {
            self.txn.restore(mark.savepoint);
            self.scratch.effects.truncate(mark.effects);
        }
        self.floor = mark.outer;
        self.forget_replaced();
    }

    /// Runs a step, and undoes it if it fails.
    pub fn nested(&mut self, body: impl FnOnce(&mut Self) -> Result) -> Result {
        let mark = self.mark();
        let result = body(self);
        self.settle(mark, result.is_ok());
        result
    }

    /// Frees the writes that the batch has replaced. No entry or record from before may be used afterwards.
    #[inline]
    pub fn forget_replaced(&mut self) {
        self.txn.drop_replaced(self.floor);
    }

    /// For a result that depends on every batch so far, without having read a record.
    pub fn see_everything(&mut self) {
        if !self.is_in_snapshot {
            self.seen = self.store().last_lsn();
        }
    }

    /// Whether committing the batch will leave a removal to be finished.
    pub fn has_unfinished(&self) -> bool {
        self.scratch.effects.iter().rev().any(|effect| matches!(effect, Effect::Unfinished(_)))
    }

    /// Commits the batch through `commit`, or drops it if there is none.
    #[inline(always)]
    pub fn end(&mut self, commit: Option<impl FnOnce(&mut Txn<'a>) -> Result<Lsn>>) -> Ended {
        self.rebuild = None;
        let (dataset, scratch) = (self.dataset, &mut self.scratch);
        // A flush is seen without reading any record that it wrote.
        let seen = self.seen.max(self.txn.seen()).max(dataset.spaces_lsn());
        self.txn.set_growth(self.growth.unwrap_or(Growth::Frees));
        let committed = commit.map(|commit| commit(&mut self.txn)).transpose();
        let lsn = committed.as_ref().ok().copied().flatten().map(|lsn| lsn.max(seen));
        let mut unfinished = Vec::new();
        if !scratch.effects.is_empty() {
            unfinished = apply(dataset, &mut scratch.effects, lsn);
        }
        if scratch.key.capacity() > SCRATCH_KEPT_BYTES {
            scratch.key = Vec::new();
        }
        Ended { result: committed.map(drop), seen: lsn.unwrap_or(seen), unfinished }
    }
}

/// Carries out the effects of a batch that has committed, and drops those of one that has not.
fn apply(dataset: &Dataset, effects: &mut Vec<Effect>, committed: Option<Lsn>) -> Vec<Unfinished> {
    let mut unfinished = Vec::new();
    for (effect, lsn) in effects.drain(..).filter_map(|effect| Some((effect, committed?))) {
        turn::spend(turn::STEP_WORK / 8);
        match effect {
            Effect::Deadline(database, deadline) => dataset.deadlines.expect(database, deadline),
            Effect::Sweep(sequence) => dataset.sweeper.expect(sequence),
            Effect::Debris(databases) => dataset.reclaimer.expect(databases),
            Effect::Spaces(spaces) => dataset.set_spaces(&spaces, lsn),
            Effect::Published(_) => {}
            Effect::Unfinished(removal) => unfinished.push(*removal),
        }
    }
    effects.shrink_to(SCRATCH_KEPT_BYTES / size_of::<Effect>());
    unfinished
}
