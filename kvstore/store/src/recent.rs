//! Bloom filters, in memory, of the keys that were spilled last. They spare a lookup the upper runs, which are many and
//! small, and each of which would cost it a descent to a leaf's filter.
//!
//! - Keys enter the runs only by a spill, and then only ever move deeper. So a merge changes nothing here.
//! - A key is added before its spill writes it, and a filter only gains keys.
//! - Every entry above a generation's `older_at` was spilled in that generation or a later one.

use crate::memtable::KeyHash;
use crate::tree::{Depth, Roots};
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::iter::repeat_with;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU64, AtomicUsize};

const GENERATIONS: usize = 4;
/// Together they are half as large as L0.
const L0_DIVISOR: usize = 2 * GENERATIONS;
/// About one miss in 50 then gets through a full filter.
const KEYS_PER_WORD: usize = 6;
const PROBES: u32 = 5;
const CHUNK_WORDS: usize = 8 << 10;

/// All the bits of a key are in one word.
struct Filter {
    chunks: Box<[Box<[AtomicU64]>]>,
    words: usize,
    keys: AtomicUsize,
}

impl Filter {
    fn new(words: usize, pause: &mut dyn FnMut()) -> Self {
        let chunk = |start| {
            pause();
            repeat_with(AtomicU64::default).take(CHUNK_WORDS.min(words - start)).collect()
        };
        Self { chunks: (0..words).step_by(CHUNK_WORDS).map(chunk).collect(), words, keys: AtomicUsize::new(0) }
    }

    #[inline]
    fn word(&self, hash: KeyHash) -> &AtomicU64 {
        let index = hash.pick(self.words);
        &self.chunks[index / CHUNK_WORDS][index % CHUNK_WORDS]
    }
}

#[inline]
fn mask(hash: KeyHash) -> u64 {
    let bits = hash.mixed();
    (1..=PROBES).fold(0, |mask, probe| mask | 1 << (bits >> (64 - 6 * probe) & 63))
}

#[derive(Clone)]
struct Generation {
    filter: Arc<Filter>,
    older_at: Depth,
}

/// The newest generation is first. With none, as after a boot, no run is spared.
#[derive(Clone, Default)]
pub(crate) struct Recent(Arc<[Generation]>);

impl Recent {
    /// No run above this depth has the key.
    #[inline]
    pub fn depth_of(&self, hash: KeyHash) -> Depth {
        let mask = mask(hash);
        let lacking = self.0.iter().take_while(|it| it.filter.word(hash).load(Relaxed) & mask != mask);
        lacking.last().map_or(Depth::TOP, |generation| generation.older_at)
    }

    /// What takes its place for a spill of so many keys into these runs.
    pub fn for_spill(&self, keys: usize, roots: &Roots, l0_bytes: usize, pause: &mut dyn FnMut()) -> Self {
        // The depths that a merge has emptied are used again, for keys that are not older.
        let held_at = |depth| roots.between(depth, Depth::BOTTOM).first().map_or(Depth::BOTTOM, |root| root.depth);
        let has_room = |it: &Generation| it.filter.keys.load(Relaxed) + keys <= it.filter.words * KEYS_PER_WORD;
        let newest = (keys > 0 && !self.0.first().is_some_and(has_room)).then(|| Generation {
            filter: Arc::new(Filter::new((l0_bytes / L0_DIVISOR / size_of::<u64>()).max(1), pause)),
            older_at: Depth::TOP,
        });
        let kept = newest.into_iter().chain(self.0.iter().cloned()).take(GENERATIONS);
        Self(kept.map(|it| Generation { older_at: held_at(it.older_at), ..it }).collect())
    }

    /// Only the background fiber adds keys.
    pub fn add(&self, hashes: impl Iterator<Item = KeyHash>) {
        let Some(Generation { filter, .. }) = self.0.first() else { return };
        let mut keys = filter.keys.load(Relaxed);
        for hash in hashes {
            let (word, mask) = (filter.word(hash), mask(hash));
            let old = word.load(Relaxed);
            word.store(old | mask, Relaxed);
            keys += usize::from(old & mask != mask);
        }
        filter.keys.store(keys, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::Link;
    use crate::tree::Root;

    const SPILL_KEYS: u32 = 3000;

    fn hashes(spill: u32) -> impl Iterator<Item = KeyHash> {
        (spill * SPILL_KEYS..(spill + 1) * SPILL_KEYS).map(|number| KeyHash::new(&number.to_be_bytes(), 7))
    }

    fn depth(spill: u32) -> Depth {
        Depth(100 - u64::from(spill))
    }

    #[test]
    fn a_search_starts_at_or_above_its_key_and_most_misses_skip_all_recent_runs() {
        let (mut recent, mut roots) = (Recent::default(), Roots::default());
        for spill in 0..12 {
            recent = recent.for_spill(SPILL_KEYS as usize, &roots, 64 << 10, &mut || {});
            recent.add(hashes(spill));
            roots.set(Root { link: Some(Link(1)), ..Root::empty(depth(spill)) });
            assert!((0..=spill).all(|spill| hashes(spill).all(|hash| recent.depth_of(hash) <= depth(spill))));
        }
        let spared = hashes(12).filter(|&hash| recent.depth_of(hash) == depth(3)).count();
        assert!(spared > 2700, "{spared}");
    }
}
