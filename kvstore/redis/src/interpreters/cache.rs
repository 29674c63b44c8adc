//! The sources of the scripts that `EVALSHA` can run.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use pavo_api::turn;

/// What an entry takes besides its source.
const ENTRY_BYTES: usize = 192;
const RECENT_SLOTS: usize = 32;
const RECENT_MAX_BYTES: usize = 64 << 10;

pub type Sha = [u8; 40];

pub struct Script {
    pub source: Vec<u8>,
    /// Where its Lua begins.
    pub body_start: usize,
    /// What the flags on its first line say, if it has such a line.
    pub declares_writes: Option<bool>,
    pub allows_oom: bool,
    pub shuns_cluster: bool,
    pub may_cross_slots: bool,
}

impl Script {
    pub fn body(&self) -> &[u8] {
        &self.source[self.body_start..]
    }

    fn size(&self) -> usize {
        self.source.len() + ENTRY_BYTES
    }
}

/// Dropping one with scripts in it may switch fibers.
#[derive(Default)]
pub struct Sources {
    scripts: BTreeMap<Sha, Arc<Script>>,
    bytes: usize,
}

impl Sources {
    fn insert(&mut self, sha: Sha, script: &Arc<Script>) {
        self.scripts.entry(sha).or_insert_with(|| {
            self.bytes += script.size();
            script.clone()
        });
    }
}

impl Drop for Sources {
    fn drop(&mut self) {
        while self.scripts.pop_first().is_some() {
            turn::step();
        }
    }
}

#[derive(Default)]
pub struct Cache {
    /// These came by `SCRIPT LOAD`, so their senders may count on them staying.
    pinned: Sources,
    passing: Sources,
    /// The SHA-1 of the source that last had each slot.
    recent: [Option<Sha>; RECENT_SLOTS],
}

/// A source's slot among those that came lately. Its hash is many times quicker than SHA-1.
#[derive(Clone, Copy)]
pub struct Slot(usize);

impl Slot {
    /// It takes longer to compare a long source than a fiber may keep its core.
    pub fn of(source: &[u8]) -> Option<Self> {
        (source.len() <= RECENT_MAX_BYTES).then(|| Self(xxhash_rust::xxh3::xxh3_64(source) as usize % RECENT_SLOTS))
    }
}

impl Cache {
    pub fn len(&self) -> usize {
        self.pinned.scripts.len() + self.passing.scripts.len()
    }

    pub fn bytes(&self) -> usize {
        self.pinned.bytes + self.passing.bytes
    }

    pub fn get(&self, sha: &Sha) -> Option<Arc<Script>> {
        self.pinned.scripts.get(sha).or_else(|| self.passing.scripts.get(sha)).cloned()
    }

    /// The script that last had this slot, which may have another source.
    pub fn recent(&self, slot: Slot) -> Option<(Sha, Arc<Script>)> {
        self.recent[slot.0].and_then(|sha| Some((sha, self.get(&sha)?)))
    }

    pub fn note(&mut self, slot: Slot, sha: Sha) {
        self.recent[slot.0] = Some(sha);
    }

    /// `None` if the pinned scripts leave too little of `most` bytes. Otherwise it returns those that had to go, for
    /// the caller to drop outside the cache's lock.
    pub fn insert(&mut self, sha: Sha, script: &Arc<Script>, is_pinned: bool, most: usize) -> Option<Sources> {
        if self.pinned.scripts.contains_key(&sha) {
            return Some(Sources::default());
        } else if self.pinned.bytes + script.size() > most {
            return None;
        }
        self.passing.bytes -= self.passing.scripts.remove(&sha).map_or(0, |same| same.size());
        let is_full = self.bytes() + script.size() > most;
        let forgotten = if is_full { core::mem::take(&mut self.passing) } else { Sources::default() };
        if is_pinned { &mut self.pinned } else { &mut self.passing }.insert(sha, script);
        Some(forgotten)
    }
}
