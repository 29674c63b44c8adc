//! All the databases of one volume: what is kept of them in memory between batches.

use super::Fingerprint;
use super::{Deadlines, PrefixRules, Recency, Reclaimer, Removals, Sweeper};
use crate::codec::{Keyspace, Spaces};
use crate::error::Result;
use crate::limits::{DATABASES, KEY_MAX_BYTES, READ_AHEAD_CHUNKS, STEP_BYTES};
use alloc::sync::Arc;
use alloc::vec::Vec;
use arrayvec::ArrayVec;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64};
use pavo_store::limits::WARMED_MAX_KEYS;
use pavo_store::{Lsn, Store};

/// The settings that the data depends on. docs/settings.md describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    ProtoMaxBulkLen,
    ReadAhead,
    HashMaxListpackEntries,
    HashMaxListpackValue,
    SetMaxIntsetEntries,
    SetMaxListpackEntries,
    SetMaxListpackValue,
    ZsetMaxListpackEntries,
    ZsetMaxListpackValue,
    StreamNodeMaxBytes,
    StreamNodeMaxEntries,
    HllSparseMaxBytes,
    DumpListpackForm,
    DumpDialect,
    StreamIdmpDuration,
    StreamIdmpMaxsize,
    Compression,
    MaxMemory,
    MaxMemoryPolicy,
}

impl Setting {
    const ALL: [Self; 19] = [
        Self::ProtoMaxBulkLen,
        Self::ReadAhead,
        Self::HashMaxListpackEntries,
        Self::HashMaxListpackValue,
        Self::SetMaxIntsetEntries,
        Self::SetMaxListpackEntries,
        Self::SetMaxListpackValue,
        Self::ZsetMaxListpackEntries,
        Self::ZsetMaxListpackValue,
        Self::StreamNodeMaxBytes,
        Self::StreamNodeMaxEntries,
        Self::HllSparseMaxBytes,
        Self::DumpListpackForm,
        Self::DumpDialect,
        Self::StreamIdmpDuration,
        Self::StreamIdmpMaxsize,
        Self::Compression,
        Self::MaxMemory,
        Self::MaxMemoryPolicy,
    ];
}

pub struct Dataset {
    pub store: Arc<Store>,
    pub deadlines: Deadlines,
    pub sweeper: Sweeper,
    pub reclaimer: Reclaimer,
    pub removals: Removals,
    pub priorities: PrefixRules,
    /// Made when a policy first needs it.
    pub(super) recency: spin::Once<Recency>,
    settings: [AtomicI64; Setting::ALL.len()],
    spaces: [AtomicU32; DATABASES],
    /// The batch that last changed which keyspace a database names.
    spaces_lsn: AtomicU64,
    rollbacks: AtomicU64,
    is_stopping: AtomicBool,
}

impl Dataset {
    /// It must be configured and reloaded before it is used.
    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            deadlines: Deadlines::default(),
            sweeper: Sweeper::default(),
            reclaimer: Reclaimer::default(),
            removals: Removals::default(),
            priorities: PrefixRules::default(),
            recency: spin::Once::new(),
            settings: Default::default(),
            spaces: Default::default(),
            spaces_lsn: AtomicU64::new(0),
            rollbacks: AtomicU64::new(0),
            is_stopping: AtomicBool::new(false),
        }
    }

    pub fn configure(&self, value_of: impl Fn(Setting) -> i64) {
        let order = self.policy().map(|policy| policy.order);
        Setting::ALL.into_iter().for_each(|setting| self.settings[setting as usize].store(value_of(setting), Relaxed));
        self.store.set_compression(value_of(Setting::Compression) != 0);
        self.recency.get().filter(|_| order != self.policy().map(|policy| policy.order)).inspect(|it| it.clear());
    }

    #[inline]
    pub fn setting(&self, setting: Setting) -> i64 {
        self.settings[setting as usize].load(Relaxed)
    }

    pub fn chunks_ahead(&self) -> usize {
        READ_AHEAD_CHUNKS.min(self.setting(Setting::ReadAhead) as usize)
    }

    #[inline]
    pub fn keyspace(&self, database: usize) -> Keyspace {
        Keyspace(self.spaces[database].load(Relaxed))
    }

    #[inline]
    pub(super) fn spaces_lsn(&self) -> Lsn {
        Lsn(self.spaces_lsn.load(Acquire))
    }

    /// No other batch may be running.
    pub(crate) fn set_spaces(&self, spaces: &Spaces, lsn: Lsn) {
        self.spaces.iter().zip(spaces.of).for_each(|(cell, space)| cell.store(space.0, Relaxed));
        self.spaces_lsn.store(lsn.0, Release);
    }

    /// How often the data has been changed behind the back of whatever is staged or being swept.
    pub fn rollbacks(&self) -> u64 {
        self.rollbacks.load(SeqCst)
    }

    pub fn note_rollback(&self) {
        self.rollbacks.fetch_add(1, SeqCst);
    }

    /// Forgets what is kept of the data in memory, at the start and after a rollback.
    pub fn reload(&self) -> Result {
        let mut txn = self.store.begin();
        let spaces = Spaces::load(&mut txn)?;
        self.set_spaces(&spaces, Lsn(0));
        if Spaces::are_a_record(&mut txn) && spaces.save(&mut txn).is_ok() {
            // If it fails, the record stays and does as well.
            let _ = txn.commit();
        }
        self.deadlines.expect_any();
        self.sweeper.expect(0);
        self.reclaimer.expect(Reclaimer::ALL_DATABASES);
        Ok(())
    }

    /// Makes long work fail at its next step.
    pub fn stop(&self) {
        self.is_stopping.store(true, Release);
        self.deadlines.work.wake_all();
        self.sweeper.work.wake_all();
        self.reclaimer.work.wake_all();
    }

    /// Whether records that nothing needs have yet to be deleted.
    pub fn is_freeing(&self) -> bool {
        !self.sweeper.is_idle() || !self.reclaimer.is_idle()
    }

    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Acquire)
    }

    pub fn require_running(&self) -> Result {
        if self.is_stopping() { Err(pavo_store::Error::Closed.into()) } else { Ok(()) }
    }

    /// Brings in the records of several keys side by side, and shows `on_miss` those that the device had to give. It
    /// does nothing while the store has been hitting.
    pub fn prefetch<'k>(
        &self,
        database: usize,
        keys: impl Iterator<Item = &'k [u8]>,
        bodies: bool,
        on_miss: &mut dyn FnMut(Fingerprint),
    ) {
        if self.store.wants_prefetch() {
            let keys = keys.filter(|key| key.len() <= KEY_MAX_BYTES).take(self.setting(Setting::ReadAhead) as usize);
            let (space, mut bytes) = (self.keyspace(database), 0);
            let fits = |key: &&[u8]| {
                bytes += key.len();
                bytes <= STEP_BYTES
            };
            let keys: Vec<_> = keys.take_while(fits).map(|key| space.key(key)).collect();
            let keys: Vec<_> = keys.iter().map(Vec::as_slice).collect();
            let name = |index: usize| Fingerprint::of(space.name_in(keys[index]));
            self.store.prefetch_noting(&keys, bodies, &mut |index| on_miss(name(index)));
        }
    }

    /// See [`Store::warm`].
    pub fn warm(&self, database: usize, keys: &[&[u8]]) {
        let space = self.keyspace(database);
        if space.has_slots() {
            let prefixes: ArrayVec<_, WARMED_MAX_KEYS> = keys.iter().map(|key| space.prefix_of(key)).collect();
            return self.store.warm(&mut prefixes.iter().map(|prefix| &prefix[..]).zip(keys.iter().copied()));
        }
        let prefix = space.prefix();
        self.store.warm(&mut keys.iter().map(|&key| (&prefix[..], key)));
    }
}
