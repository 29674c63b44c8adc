//! Which segments are in use, for what, and how much of each is live.
//!
//! A segment goes round: free, open, closed, retired, free.
//! - It is retired only by a commit in which nothing in it is live, and only if no snapshot pins it.
//! - It is free again only when every reader that began before that commit has ended, and it has been discarded.
//! - `in_use` counts those that are not free, and none below `lowest_free` is free.
//!
//! No count of live bytes is ever negative. A pointer or a count that comes from the volume can be wrong, so what it
//! would take off is checked first. If the count has not that much, the segment is marked as miscounted.
//!
//! Segment 0 holds the superblock and is never handed out. The lowest free segment goes first, so the table is only
//! as long as the part of the volume that has been used.

use crate::address::{Geometry, SegmentId};
use crate::error::{Error, Result};
use crate::limits::SNAPSHOTS_MAX;
use crate::value::Charge;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use pavo_api::block::BLOCK_BYTES;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Usage {
    #[default]
    Free,
    Log,
    /// Leaves and long keys.
    Leaves,
    /// Index nodes. They die much sooner than leaves, so they are kept apart.
    Index,
    Meta,
    Retired,
}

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

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Collecting {
    #[default]
    Possible,
    /// The collector could not empty it, because of damage.
    Stuck,
    /// So it was when the rescue that is under way began, and that has found nothing in it that must stay.
    Searched,
}

#[derive(Clone, Copy, Default)]
struct Segment {
    usage: Usage,
    /// Still being filled, or part of the log that recovery would replay.
    is_open: bool,
    collecting: Collecting,
    /// Pages at its end that were too few for the next record. Collecting would not gain them.
    unusable_pages: u16,
    /// Live bytes, as the levels have it.
    live: u32,
    /// How each of the two L0 tables will change that.
    changes: [i32; 2],
    /// A bit for each snapshot that reaches it.
    snapshots: u32,
}

const _: () = assert!(SNAPSHOTS_MAX <= u32::BITS as usize, "a segment has a bit for each snapshot");

impl Segment {
    fn live_now(&self) -> u64 {
        let live = i64::from(self.live) + i64::from(self.changes[0]) + i64::from(self.changes[1]);
        live.try_into().expect("a segment has lost more live bytes than it had")
    }

    fn change_live(&mut self, bytes: i32) {
        self.live = self.live.checked_add_signed(bytes).expect("a segment has lost more live bytes than it had");
    }

    fn is_settled(&self) -> bool {
        !matches!(self.usage, Usage::Free | Usage::Retired) && !self.is_open && self.snapshots == 0
    }
}

/// Each segment's usage and live bytes, as a commit or a snapshot records them: usage in the top byte.
#[derive(Clone, Debug, Default)]
pub(crate) struct SegmentTable(pub Vec<u32>);

impl SegmentTable {
    pub fn entries(&self) -> impl Iterator<Item = (SegmentId, Usage, u32)> {
        self.0.iter().enumerate().filter(|&(_, &entry)| entry != 0).map(|(id, &entry)| {
            let usage = match (entry >> 24) as u8 {
                0 => Usage::Log,
                1 => Usage::Leaves,
                _ => Usage::Index,
            };
            (SegmentId(id as u32), usage, entry & 0xff_ffff)
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Victim {
    pub segment: SegmentId,
    pub usage: Usage,
    /// Live bytes, and those that collecting would not gain.
    pub kept_bytes: u64,
}

/// The segments of one usage.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    pub segments: u64,
    pub live_bytes: u64,
    pub emptiest: Option<Victim>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Survey {
    /// Segments that a spill and a commit would retire.
    pub doomed: u64,
    /// Segments that only a rescue can free.
    pub stuck: u64,
    pub log: Tally,
    pub leaves: Tally,
    pub index: Tally,
}

pub(crate) struct Space {
    geometry: Geometry,
    segments: Vec<Segment>,
    total: u32,
    in_use: u32,
    /// No segment below this is free.
    lowest_free: usize,
    pub epoch: Arc<Epoch>,
    retired: VecDeque<(Arc<Epoch>, Vec<SegmentId>)>,
    /// How many streamed replies read from each segment, and the retired ones among those.
    holds: BTreeMap<SegmentId, u32>,
    retired_but_held: Vec<SegmentId>,
}

impl Space {
    pub fn new(geometry: Geometry, total: u32) -> Self {
        Self {
            geometry,
            segments: vec![Segment { usage: Usage::Meta, is_open: true, ..Segment::default() }],
            total,
            in_use: 1,
            lowest_free: 1,
            epoch: Arc::default(),
            retired: VecDeque::new(),
            holds: BTreeMap::new(),
            retired_but_held: Vec::new(),
        }
    }

    pub fn total(&self) -> u64 {
        self.total.into()
    }

    pub fn free(&self) -> u64 {
        self.total.saturating_sub(self.in_use).into()
    }

    /// One more than the highest segment that has been used.
    pub fn extent(&self) -> u64 {
        self.segments.len() as u64
    }

    pub fn grow(&mut self, total: u32) -> bool {
        let grown = total > self.total;
        self.total = self.total.max(total);
        grown
    }

    fn adopt(&mut self, id: SegmentId, usage: Usage) -> &mut Segment {
        if self.segments.len() <= id.0 as usize {
            self.segments.resize(id.0 as usize + 1, Segment::default());
        }
        let segment = &mut self.segments[id.0 as usize];
        if segment.usage == Usage::Free {
            segment.usage = usage;
            self.in_use += 1;
        }
        segment
    }

    pub fn allocate(&mut self, usage: Usage) -> Option<SegmentId> {
        assert!(!matches!(usage, Usage::Free | Usage::Retired), "a segment is allocated as {usage:?}");
        self.lowest_free += self.segments[self.lowest_free..].iter().take_while(|s| s.usage != Usage::Free).count();
        let id = SegmentId(self.lowest_free as u32);
        assert!(id.0 > 0, "the superblock's segment is handed out");
        (id.0 < self.total).then(|| self.open(id, usage))?;
        Some(id)
    }

    pub fn open(&mut self, id: SegmentId, usage: Usage) {
        self.adopt(id, usage).is_open = true;
    }

    pub fn close(&mut self, id: SegmentId) {
        self.segments[id.0 as usize].is_open = false;
    }

    pub fn set_unusable(&mut self, id: SegmentId, pages: u32) {
        self.segments[id.0 as usize].unusable_pages = pages as u16;
    }

    pub fn set_stuck(&mut self, id: SegmentId) {
        self.segments[id.0 as usize].collecting = Collecting::Stuck;
    }

    pub fn begin_rescue(&mut self) -> BTreeSet<SegmentId> {
        let stuck =
            (0..).map(SegmentId).zip(&mut self.segments).filter(|(_, it)| it.collecting != Collecting::Possible);
        stuck.map(|(id, segment)| (segment.collecting = Collecting::Searched, id).1).collect()
    }

    pub fn give_back_to_collector(&mut self, id: SegmentId) {
        self.segments[id.0 as usize].collecting = Collecting::Possible;
    }

    /// At the end of a rescue: if the segment is still searched, counts nothing in it as live, and says so. What the
    /// rescue has moved out of the log is in the L0 table of this parity, or an earlier one.
    pub fn write_off(&mut self, id: SegmentId, parity: usize) -> bool {
        let segment = &mut self.segments[id.0 as usize];
        let is_garbage = segment.collecting == Collecting::Searched && segment.usage != Usage::Retired;
        match segment.usage {
            _ if !is_garbage => {}
            Usage::Log => segment.changes[parity] -= segment.live_now() as i32,
            _ => segment.live = 0,
        }
        is_garbage
    }

    /// Replaces the counts that the levels have with true ones.
    pub fn recount(&mut self, live_bytes: &BTreeMap<SegmentId, i64>) {
        for (id, segment) in (0..).map(SegmentId).zip(&mut self.segments).filter(|(_, it)| it.usage != Usage::Meta) {
            (segment.live, segment.collecting) =
                (live_bytes.get(&id).map_or(0, |&bytes| bytes as u32), Collecting::Possible);
        }
    }

    pub fn free_segments(&self) -> impl Iterator<Item = SegmentId> {
        let is_free = |id: &u32| self.segments.get(*id as usize).is_none_or(|segment| segment.usage == Usage::Free);
        (0..self.total).filter(is_free).map(SegmentId)
    }

    pub fn live_now(&self, id: SegmentId) -> u64 {
        self.segments[id.0 as usize].live_now()
    }

    /// The segment whose count holds these bytes. A stored pointer may name one that holds no such thing.
    #[inline]
    fn counting(&mut self, part: Part, charge: Charge) -> Option<&mut Segment> {
        let is_possible = u64::from(charge.bytes) <= 2 * self.geometry.segment_bytes();
        self.segments.get_mut(charge.segment.0 as usize).filter(|segment| match part {
            Part::Log { .. } => is_possible && segment.usage == Usage::Log,
            Part::Levels => is_possible && matches!(segment.usage, Usage::Leaves | Usage::Index),
        })
    }

    #[inline]
    fn change(&mut self, part: Part, charge: Charge, sign: i32) {
        match (self.counting(part, charge), part) {
            (Some(segment), Part::Log { parity }) => segment.changes[parity] += sign * charge.bytes as i32,
            (Some(segment), Part::Levels) => segment.change_live(sign * charge.bytes as i32),
            (None, _) => {}
        }
    }

    /// Counts bytes that have been written.
    #[inline]
    pub fn add_live(&mut self, part: Part, charge: Charge) {
        self.change(part, charge, 1);
    }

    /// Takes off bytes that stored pointers say are dead: all of them, or with an error none.
    #[inline]
    pub fn take_dead(&mut self, part: Part, charges: impl Iterator<Item = Charge> + Clone) -> Result<()> {
        for (taken, charge) in charges.clone().enumerate() {
            if self.counting(part, charge).is_some_and(|segment| segment.live_now() < charge.bytes.into()) {
                charges.take(taken).for_each(|earlier| self.add_live(part, earlier));
                return Err(self.mark_miscounted(charge.segment));
            }
            self.change(part, charge, -1);
        }
        Ok(())
    }

    /// Any of the segment may be live, so it gets more than all that is in it can take off. It is then never freed.
    #[cold]
    fn mark_miscounted(&mut self, id: SegmentId) -> Error {
        self.segments[id.0 as usize].change_live(2 * self.geometry.segment_bytes() as i32);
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

    /// The L0 table of this parity is now part of the levels.
    pub fn fold(&mut self, parity: usize) {
        for segment in &mut self.segments {
            let change = core::mem::take(&mut segment.changes[parity]);
            segment.change_live(change);
        }
    }

    pub fn table(&self) -> SegmentTable {
        let entry = |segment: &Segment| match segment.usage {
            Usage::Log => segment.live,
            Usage::Leaves if segment.live > 0 => 1 << 24 | segment.live,
            Usage::Index if segment.live > 0 => 2 << 24 | segment.live,
            _ => 0,
        };
        let mut table: Vec<u32> = self.segments.iter().map(entry).collect();
        table.truncate(table.iter().rposition(|&entry| entry != 0).map_or(0, |last| last + 1));
        SegmentTable(table)
    }

    /// Makes `table` the truth, and forgets what L0 has changed.
    pub fn restore(&mut self, table: &SegmentTable) {
        for segment in self.segments.iter_mut().filter(|segment| segment.usage != Usage::Meta) {
            (segment.live, segment.changes, segment.collecting) = (0, [0; 2], Collecting::Possible);
        }
        for (id, usage, live) in table.entries() {
            self.adopt(id, usage).live = live;
        }
    }

    pub fn pin(&mut self, slot: u8, table: &SegmentTable) {
        for (id, usage, _) in table.entries() {
            self.adopt(id, usage).snapshots |= 1 << slot;
        }
    }

    pub fn has_pins(&self, slot: u8) -> bool {
        self.segments.iter().any(|segment| segment.snapshots & 1 << slot != 0)
    }

    /// What this lets go of stays until the snapshot's `readers` have ended.
    pub fn unpin(&mut self, slot: u8, readers: Arc<Epoch>) {
        self.retired.push_back((readers, Vec::new()));
        self.segments.iter_mut().for_each(|segment| segment.snapshots &= !(1 << slot));
    }

    /// The bytes of segments that this snapshot reaches and the live data does not.
    pub fn held_bytes(&self, slot: u8) -> u64 {
        let held = |segment: &&Segment| segment.snapshots & 1 << slot != 0 && segment.live_now() == 0;
        self.segments.iter().filter(held).count() as u64 * self.geometry.segment_bytes()
    }

    /// Says which segments hold the blobs that the superblock leads to.
    pub fn set_meta(&mut self, used: impl Iterator<Item = SegmentId>) {
        self.segments.iter_mut().filter(|segment| segment.usage == Usage::Meta).for_each(|segment| segment.live = 0);
        used.for_each(|id| self.adopt(id, Usage::Meta).live = 1);
    }

    /// Call when the table as it is now has been committed.
    pub fn retire_dead(&mut self) {
        let is_in_use = |segment: &&Segment| segment.usage != Usage::Free;
        debug_assert_eq!(self.segments.iter().filter(is_in_use).count(), self.in_use as usize);
        debug_assert!(
            self.segments.iter().take_while(is_in_use).count() >= self.lowest_free,
            "a free segment is missed"
        );
        let mut dead = Vec::new();
        for (id, segment) in self.segments.iter_mut().enumerate() {
            if segment.is_settled() && segment.live == 0 {
                segment.usage = Usage::Retired;
                dead.push(SegmentId(id as u32));
            }
        }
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
        let segment = core::mem::take(&mut self.segments[id.0 as usize]);
        assert!(segment.usage == Usage::Retired, "segment {} is freed without having been retired", id.0);
        assert!(segment.snapshots == 0, "segment {} is freed while a snapshot pins it", id.0);
        self.in_use -= 1;
        self.lowest_free = self.lowest_free.min(id.0 as usize);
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

    pub fn survey(&self) -> Survey {
        let mut survey = Survey::default();
        for (id, segment) in self.segments.iter().enumerate() {
            let live = segment.live_now();
            survey.doomed += u64::from(segment.is_settled() && live == 0);
            let tally = match segment.usage {
                Usage::Log => &mut survey.log,
                Usage::Leaves => &mut survey.leaves,
                Usage::Index => &mut survey.index,
                _ => continue,
            };
            tally.segments += 1;
            tally.live_bytes += live;
            let kept_bytes = live + u64::from(segment.unusable_pages) * BLOCK_BYTES as u64;
            let is_stuck = segment.collecting != Collecting::Possible;
            survey.stuck += u64::from(segment.is_settled() && is_stuck && live > 0);
            let is_candidate = segment.is_settled() && !is_stuck && live > 0;
            if is_candidate && tally.emptiest.is_none_or(|best| kept_bytes < best.kept_bytes) {
                tally.emptiest = Some(Victim { segment: SegmentId(id as u32), usage: segment.usage, kept_bytes });
            }
        }
        survey
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOG: Part = Part::Log { parity: 0 };

    /// Segments 1 and 2 are of the log, with 1000 live bytes each.
    fn stored() -> Space {
        let mut space = Space::new(Geometry::new(16).unwrap(), 32);
        space.restore(&SegmentTable(vec![0, 1000, 1000]));
        space
    }

    fn charge(segment: u32, bytes: u32) -> Charge {
        Charge { segment: SegmentId(segment), bytes }
    }

    #[test]
    fn a_count_that_is_too_low_gives_an_error_and_keeps_its_segment() {
        let mut space = stored();
        let dead = [charge(1, 1000), charge(2, 600), charge(2, 600)];
        assert!(matches!(space.take_dead(LOG, dead.into_iter()), Err(Error::Damaged { .. })));
        assert_eq!(space.live_now(SegmentId(1)), 1000);
        assert_eq!(space.take_dead(LOG, dead.into_iter()), Ok(()));
        space.fold(0);
        space.retire_dead();
        assert_eq!(space.take_unreachable(), [SegmentId(1)]);
    }

    #[test]
    fn no_stored_number_trips_the_assertion() {
        for segment in [0, 1, 3, 99, u32::MAX] {
            for bytes in [1001, 100_000, u32::MAX] {
                let mut space = stored();
                let _ = space.add_replayed(1, SegmentId(segment), -i64::from(bytes));
                for part in [LOG, Part::Levels] {
                    let _ = space.take_dead(part, [charge(segment, bytes); 3].into_iter());
                }
                [1, 0].into_iter().for_each(|parity| space.fold(parity));
                assert!(space.survey().log.live_bytes >= 2000);
            }
        }
    }

    #[test]
    #[should_panic = "more live bytes than it had"]
    fn a_count_that_goes_negative_unchecked_is_a_bug() {
        let mut space = stored();
        space.change(LOG, charge(1, 1001), -1);
        space.fold(0);
    }
}
