//! Where one core has lately found keys in the runs. A lookup that follows a prefetch, or of a hot key, then reads one cell.
//!
//! - A place holds the newest entry of its key in the runs of one edition.
//! - A hash only chooses the slot. The reader compares the cell's key with its own.
//! - Only its core uses a table, and never switches fibers within a call. The words are atomic just so that it can be shared.

use crate::address::Link;
use crate::memtable::KeyHash;
use crate::tree::search::Place;
use alloc::boxed::Box;
use core::iter::repeat_with;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU16, AtomicU64};

/// There is a slot for each so many bytes of L0.
const L0_BYTES_PER_SLOT: usize = 4 << 10;
const SLOTS_MAX: usize = 8 << 10;

#[derive(Default)]
struct Slot {
    edition: AtomicU64,
    leaf: AtomicU64,
    cell: AtomicU16,
    /// Spares most other keys the read of the leaf.
    tag: AtomicU16,
}

pub(crate) struct Places(Box<[Slot]>);

impl Places {
    pub fn new(l0_bytes: usize) -> Self {
        Self(repeat_with(Slot::default).take((l0_bytes / L0_BYTES_PER_SLOT).clamp(1, SLOTS_MAX)).collect())
    }

    /// Edition 0, which every snapshot has, has no places.
    #[inline]
    pub fn get(&self, edition: u64, hash: KeyHash) -> Option<Place> {
        let slot = &self.0[hash.pick(self.0.len())];
        (slot.tag.load(Relaxed) == hash.mixed() as u16 && slot.edition.load(Relaxed) == edition && edition != 0)
            .then(|| Place { leaf: Link(slot.leaf.load(Relaxed)), cell: slot.cell.load(Relaxed) })
    }

    #[inline]
    pub fn set(&self, edition: u64, hash: KeyHash, place: Place) {
        let slot = &self.0[hash.pick(self.0.len())];
        slot.edition.store(edition, Relaxed);
        slot.leaf.store(place.leaf.0, Relaxed);
        slot.cell.store(place.cell, Relaxed);
        slot.tag.store(hash.mixed() as u16, Relaxed);
    }
}
