//! Which segments are in use, for what, and how much of each is live.
//!
//! A segment goes round: free, open, closed, retired, free.
//! - It is retired only by a commit in which nothing in it is live, and only if no snapshot pins it.
//! - It is free again only when every reader that began before that commit has ended, and it has been discarded.
//!
//! No count of live bytes is ever negative. A pointer or a count that comes from the volume can be wrong, so what it
//! would take off is checked first. If the count has not that much, the segment is marked as miscounted.
//!
//! Segment 0 holds the superblock and is never handed out. The lowest free segment goes first, so the table is only
//! as long as the part of the volume that has been used.

mod segment;
mod stored;
mod table;

use crate::address::{Geometry, SegmentId};
use crate::blob::Blob;
use crate::error::{Error, Result};
use crate::value::Charge;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;
use pavo_api::Mapping;
use segment::{Collecting, Segment};
pub(crate) use segment::{Survey, Usage, Victim};
pub(crate) use stored::{SegmentTable, StoredTable};
use table::Table;

/// Whose live bytes are counted.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    /// The log's, as writes to the L0 table of this parity change them.
    Log {
        parity: usize,
    },
    Levels,
}

/// Held by each reader. Segments retired during an epoch outlive its holders and those of all earlier ones.
#[derive(Debug, Default)]
pub(crate) struct Epoch;

pub(crate) struct Space {
    geometry: Geometry,
    pub table: Table,
    total: u32,
    /// The segments that hold metadata.
    meta: BTreeSet<SegmentId>,
    pub epoch: Arc<Epoch>,
    retired: VecDeque<(Arc<Epoch>, Vec<SegmentId>)>,
    /// How many streamed replies read from each segment, and the retired ones among those.
    holds: BTreeMap<SegmentId, u32>,
    retired_but_held: Vec<SegmentId>,
}

impl Space {
    /// A new table gets pages of `page_segments`, which is a power of two.
    pub fn read(mapping: &Mapping, geometry: Geometry, stored: &StoredTable, page_segments: u32) -> Result<Self> {
        let mut table = Table::read(mapping, geometry, stored, page_segments.ilog2() as u8)?;
        [0, table.len().saturating_sub(1)].into_iter().try_for_each(|page| table.load(mapping, page))?;
        table.edit(SegmentId(0), |it| *it = Segment { usage: Usage::Meta, is_open: true, ..Segment::default() });
        let (meta, epoch, retired, holds, retired_but_held) = Default::default();
        let total = geometry.whole_segments(mapping.pages());
        let mut space = Self { geometry, table, total, meta, epoch, retired, holds, retired_but_held };
        if let StoredTable::Whole(whole) = stored {
            space.restore(whole);
        }
        Ok(space)
    }

    /// For a space that is not shared yet.
    pub fn load_for(&mut self, mapping: &Mapping, mut ids: impl Iterator<Item = SegmentId>) -> Result<()> {
        ids.try_for_each(|id| self.table.load(mapping, self.table.page_of(id)))
    }

    pub fn total(&self) -> u64 {
        self.total.into()
    }

    #[inline]
    pub fn free(&self) -> u64 {
        self.total().saturating_sub(self.table.survey.in_use)
    }

    /// Whether fewer than so many segments can be allocated until a page of the table has been loaded.
    #[inline]
    pub fn awaits_table(&self, segments: u64) -> bool {
        self.table.free_away > 0 && self.free() < self.table.free_away + segments
    }

    pub fn survey(&self) -> Survey {
        self.table.survey
    }

    /// One more than the highest segment that is in use.
    pub fn extent(&self) -> u64 {
        let mut ids = (0..self.table.first_unlisted().0).rev().map(SegmentId);
        ids.find(|&id| self.table.get(id).is_none_or(|it| it.usage != Usage::Free)).map_or(0, |id| u64::from(id.0) + 1)
    }

    pub fn grow(&mut self, total: u32) -> bool {
        let grown = total > self.total;
        self.total = self.total.max(total);
        grown
    }

    fn adopt(&mut self, id: SegmentId, usage: Usage, change: impl FnOnce(&mut Segment)) {
        self.table.edit(id, |segment| {
            if segment.usage == Usage::Free {
                segment.usage = usage;
            }
            change(segment);
        });
    }

    pub fn allocate(&mut self, usage: Usage) -> Option<SegmentId> {
        assert!(!matches!(usage, Usage::Free | Usage::Retired), "a segment is allocated as {usage:?}");
        let id = self.table.lowest_free();
        assert!(id.0 > 0, "the superblock's segment is handed out");
        (id.0 < self.total).then(|| self.open(id, usage))?;
        self.meta.extend((usage == Usage::Meta).then_some(id));
        Some(id)
    }

    pub fn open(&mut self, id: SegmentId, usage: Usage) {
        self.adopt(id, usage, |segment| segment.is_open = true);
    }

    pub fn close(&mut self, id: SegmentId) {
        self.table.edit(id, |segment| segment.is_open = false);
    }

    pub fn set_unusable(&mut self, id: SegmentId, pages: u32) {
        self.table.edit(id, |segment| segment.unusable_pages = pages as u16);
    }

    pub fn set_stuck(&mut self, id: SegmentId) {
        self.table.edit(id, |segment| segment.collecting = Collecting::Stuck);
    }

    pub fn begin_rescue(&mut self) -> BTreeSet<SegmentId> {
        let mut stuck = BTreeSet::new();
        self.table.edit_all(&|segment| segment.collecting != Collecting::Possible, &mut |id, segment| {
            segment.collecting = Collecting::Searched;
            stuck.insert(id);
        });
        stuck
    }

    pub fn give_back_to_collector(&mut self, id: SegmentId) {
        if !self.table.is_away(id) {
            self.table.edit(id, |segment| segment.collecting = Collecting::Possible);
        }
    }

    /// At the end of a rescue: if the segment is still searched, counts nothing in it as live, and says so. What the
    /// rescue has moved out of the log is in the L0 table of this parity, or an earlier one.
    pub fn write_off(&mut self, id: SegmentId, parity: usize) -> bool {
        let is_garbage =
            self.table.get(id).is_some_and(|it| it.collecting == Collecting::Searched && it.usage != Usage::Retired);
        if is_garbage {
            self.table.edit(id, |segment| match segment.usage {
                Usage::Log => segment.changes[parity] -= segment.live_now() as i32,
                _ => segment.live = 0,
            });
        }
        is_garbage
    }

    /// Replaces the counts that the levels have with true ones. The whole table must be at hand.
    pub fn recount(&mut self, live_bytes: &BTreeMap<SegmentId, i64>) {
        self.table.assert_whole();
        self.table.edit_all(&|segment| !matches!(segment.usage, Usage::Meta | Usage::Free), &mut |id, segment| {
            (segment.live, segment.collecting) =
                (live_bytes.get(&id).map_or(0, |&bytes| bytes as u32), Collecting::Possible);
        });
    }

    /// The whole table must be at hand.
    pub fn free_segments(&self) -> impl Iterator<Item = SegmentId> {
        self.table.assert_whole();
        (0..self.total).map(SegmentId).filter(|&id| self.table.get(id).is_none_or(|it| it.usage == Usage::Free))
    }

    pub fn live_now(&self, id: SegmentId) -> u64 {
        self.table.get(id).expect("its page has been loaded").live_now()
    }

    /// Fails if the segment's count has less than this would take off. A stored pointer may name a segment that holds
    /// no such thing, which changes nothing.
    #[inline]
    fn change(&mut self, part: Part, Charge { segment: id, bytes }: Charge, sign: i32) -> Result<(), ()> {
        if u64::from(bytes) > 2 * self.geometry.segment_bytes() {
            return Ok(());
        }
        let change = sign * bytes as i32;
        match (self.table.get(id), part) {
            (Some(segment), Part::Log { .. }) if segment.usage != Usage::Log => {}
            (Some(segment), Part::Levels) if !matches!(segment.usage, Usage::Leaves | Usage::Index) => {}
            (Some(segment), _) if sign < 0 && segment.live_now() < bytes.into() => return Err(()),
            (Some(_), Part::Log { parity }) => self.table.edit(id, |segment| segment.changes[parity] += change),
            (Some(_), Part::Levels) => self.table.edit(id, |segment| segment.change_live(change)),
            (None, Part::Log { parity }) if self.table.is_away(id) => self.table.defer(id, parity, -change),
            (None, _) => assert!(!self.table.is_away(id), "the page of segment {} has not been loaded", id.0),
        }
        Ok(())
    }

    /// Counts bytes that have been written.
    #[inline]
    pub fn add_live(&mut self, part: Part, charge: Charge) {
        let _ = self.change(part, charge, 1);
    }

    /// Takes off bytes that stored pointers say are dead: all of them, or with an error none.
    #[inline]
    pub fn take_dead(&mut self, part: Part, charges: impl Iterator<Item = Charge> + Clone) -> Result<()> {
        for (taken, charge) in charges.clone().enumerate() {
            if self.change(part, charge, -1).is_err() {
                charges.take(taken).for_each(|earlier| self.add_live(part, earlier));
                return Err(self.mark_miscounted(charge.segment));
            }
        }
        Ok(())
    }

    /// Any of the segment may be live, so it gets more than all that is in it can take off. It is then never freed.
    #[cold]
    fn mark_miscounted(&mut self, id: SegmentId) -> Error {
        self.table.edit(id, |segment| segment.change_live(2 * self.geometry.segment_bytes() as i32));
        Error::Damaged {
            page: self.geometry.page(id, 0),
            what: "the segment that starts there holds more than its count",
        }
    }

    /// Counts what the replayed batches, which are in the L0 table of this parity, did to a segment.
    pub fn add_replayed(&mut self, parity: usize, id: SegmentId, bytes: i64) -> Result<()> {
        let charge = Charge { segment: id, bytes: bytes.unsigned_abs().try_into().unwrap_or(u32::MAX) };
        if bytes < 0 {
            return self.take_dead(Part::Log { parity }, [charge].into_iter());
        }
        self.add_live(Part::Log { parity }, charge);
        Ok(())
    }

    /// The whole table must be at hand.
    pub fn whole_table(&self) -> SegmentTable {
        self.table.assert_whole();
        SegmentTable::of(self.table.segments())
    }

    /// Makes `table` the truth, and forgets what L0 has changed. The whole table must be at hand.
    pub fn restore(&mut self, table: &SegmentTable) {
        self.table.assert_whole();
        self.table.edit_all(&|segment| !matches!(segment.usage, Usage::Meta | Usage::Free), &mut |_, segment| {
            (segment.live, segment.changes, segment.collecting) = (0, [0; 2], Collecting::Possible);
        });
        table.entries().for_each(|(id, usage, live)| self.adopt(id, usage, |segment| segment.live = live));
    }

    /// The whole table must be at hand. A page with pins stays so.
    pub fn pin(&mut self, slot: u8, table: &SegmentTable) {
        table.entries().for_each(|(id, usage, _)| self.adopt(id, usage, |segment| segment.snapshots |= 1 << slot));
    }

    pub fn has_pins(&self, slot: u8) -> bool {
        self.table.segments().any(|segment| segment.snapshots & 1 << slot != 0)
    }

    /// What this lets go of stays until the snapshot's `readers` have ended.
    pub fn unpin(&mut self, slot: u8, readers: Arc<Epoch>) {
        self.retired.push_back((readers, Vec::new()));
        self.table.edit_all(&|it| it.snapshots & 1 << slot != 0, &mut |_, it| it.snapshots &= !(1 << slot));
    }

    /// The bytes of segments that this snapshot reaches and the live data does not.
    pub fn held_bytes(&self, slot: u8) -> u64 {
        let held = |segment: &&Segment| segment.snapshots & 1 << slot != 0 && segment.live_now() == 0;
        self.table.segments().filter(held).count() as u64 * self.geometry.segment_bytes()
    }

    /// The segments of these blobs, and of the table's own.
    pub fn meta_segments<'b>(&'b self, others: impl Iterator<Item = &'b Blob>) -> BTreeSet<SegmentId> {
        let links = self.table.blobs().map(|(_, blob)| blob).chain(others).flat_map(Blob::links);
        let (mut used, mut last) = (BTreeSet::new(), None);
        for id in links.map(|link| self.geometry.segment_of(link.page())) {
            used.extend(Some(id).filter(|_| last.replace(id) != Some(id)));
        }
        used
    }

    /// Says which segments hold the blobs that the superblock leads to.
    pub fn set_meta(&mut self, used: BTreeSet<SegmentId>) {
        self.meta.extend(&used);
        for id in self.meta.clone() {
            self.adopt(id, Usage::Meta, |segment| segment.live = used.contains(&id).into());
        }
    }

    /// Call when the table as it is now has been committed.
    pub fn retire_dead(&mut self) {
        let mut dead = Vec::new();
        self.table.edit_touched(&|segment| segment.is_settled() && segment.live == 0, &mut |id, segment| {
            segment.usage = Usage::Retired;
            self.meta.remove(&id);
            dead.push(id);
        });
        if !dead.is_empty() {
            self.retired.push_back((core::mem::take(&mut self.epoch), dead));
        }
    }

    /// Whether retired segments are waiting for transactions to end.
    pub fn has_retired(&self) -> bool {
        !self.retired.is_empty()
    }

    /// Retired segments that no reader can reach. The caller discards and then releases them.
    pub fn take_unreachable(&mut self) -> Vec<SegmentId> {
        let mut waiting = core::mem::take(&mut self.retired_but_held);
        while let Some((_, dead)) = self.retired.pop_front_if(|(epoch, _)| Arc::get_mut(epoch).is_some()) {
            waiting.extend(dead);
        }
        self.retired_but_held.extend(waiting.extract_if(.., |id| self.holds.contains_key(id)));
        waiting.sort_unstable();
        waiting
    }

    pub fn release(&mut self, id: SegmentId) {
        let segment = self.table.edit(id, core::mem::take);
        assert!(segment.usage == Usage::Retired, "segment {} is freed without having been retired", id.0);
        assert!(segment.snapshots == 0, "segment {} is freed while a snapshot pins it", id.0);
    }

    pub fn hold(&mut self, id: SegmentId) {
        *self.holds.entry(id).or_default() += 1;
    }

    pub fn let_go(&mut self, id: SegmentId) {
        match self.holds.get_mut(&id) {
            Some(count @ 2..) => *count -= 1,
            _ => assert!(self.holds.remove(&id).is_some(), "segment {} is not held", id.0),
        }
    }
}

#[cfg(test)]
mod tests;
