//! What is known of one segment, and of many together.

use crate::address::SegmentId;
use crate::limits::SNAPSHOTS_MAX;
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

impl Usage {
    /// Those whose live bytes are counted, and which are collected.
    pub const COUNTED: [Self; 3] = [Self::Log, Self::Leaves, Self::Index];

    #[inline]
    pub(super) fn number(self) -> Option<usize> {
        Self::COUNTED.iter().position(|&usage| usage == self)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Collecting {
    #[default]
    Possible,
    /// The collector could not empty it, because of damage.
    Stuck,
    /// So it was when the rescue that is under way began, and that has found nothing in it that must stay.
    Searched,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Segment {
    pub usage: Usage,
    /// Still being filled, or part of the log that recovery would replay.
    pub is_open: bool,
    pub collecting: Collecting,
    /// Pages at its end that were too few for the next record. Collecting would not gain them.
    pub unusable_pages: u16,
    /// Live bytes, as the levels have it.
    pub live: u32,
    /// How each of the two L0 tables will change that.
    pub changes: [i32; 2],
    /// A bit for each snapshot that reaches it.
    pub snapshots: u32,
}

const _: () = assert!(SNAPSHOTS_MAX <= u32::BITS as usize, "a segment has a bit for each snapshot");

impl Segment {
    pub fn live_now(&self) -> u64 {
        let live = i64::from(self.live) + i64::from(self.changes[0]) + i64::from(self.changes[1]);
        live.try_into().expect("a segment has lost more live bytes than it had")
    }

    pub fn change_live(&mut self, bytes: i32) {
        self.live = self.live.checked_add_signed(bytes).expect("a segment has lost more live bytes than it had");
    }

    pub fn is_settled(&self) -> bool {
        !matches!(self.usage, Usage::Free | Usage::Retired) && !self.is_open && self.snapshots == 0
    }

    /// What the volume has of it: its live bytes, with its usage in the top byte. That is 0 if none are live.
    #[inline]
    pub fn entry(&self) -> u32 {
        self.usage.number().filter(|_| self.live > 0).map_or(0, |number| (number as u32) << 24 | self.live)
    }

    pub fn of_entry(entry: u32) -> Self {
        let usage = if entry == 0 { Usage::Free } else { Usage::COUNTED[(entry as usize >> 24).min(2)] };
        Self { usage, live: entry & 0xff_ffff, ..Self::default() }
    }

    /// Whether its entry and its changes say all that matters.
    pub fn is_plain(&self) -> bool {
        self.usage == Usage::Free || self.is_settled() && self.entry() != 0 && self.collecting == Collecting::Possible
    }

    #[inline]
    pub fn as_victim(&self, segment: SegmentId) -> Option<Victim> {
        let live = self.live_now();
        let kept_bytes = live + u64::from(self.unusable_pages) * BLOCK_BYTES as u64;
        let is_candidate = self.is_settled() && self.collecting == Collecting::Possible && live > 0;
        is_candidate.then_some(Victim { segment, usage: self.usage, kept_bytes })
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub segments: u64,
    pub live_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Survey {
    pub in_use: u64,
    /// Segments that a spill and a commit would retire, as far as their pages are in memory.
    pub doomed: u64,
    /// Segments that only a rescue can free.
    pub stuck: u64,
    /// As [`Usage::COUNTED`].
    pub tallies: [Tally; 3],
}

impl Survey {
    pub fn of(&self, usage: Usage) -> Tally {
        usage.number().map(|number| self.tallies[number]).unwrap_or_default()
    }

    /// Counts a segment in, or with a `sign` of -1 out.
    #[inline]
    pub(super) fn count(&mut self, segment: &Segment, sign: i64) {
        let (live, add) =
            (segment.live_now(), |sum: &mut u64, more: u64| *sum = sum.wrapping_add_signed(sign * more as i64));
        add(&mut self.in_use, u64::from(segment.usage != Usage::Free));
        if segment.is_settled() {
            add(&mut self.doomed, u64::from(live == 0));
            add(&mut self.stuck, u64::from(live > 0 && segment.collecting != Collecting::Possible));
        }
        if let Some(number) = segment.usage.number() {
            add(&mut self.tallies[number].segments, 1);
            add(&mut self.tallies[number].live_bytes, live);
        }
    }

    /// The same for a page that is not in memory.
    pub(super) fn count_page(&mut self, tallies: &[Tally; 3], sign: i64) {
        for (sum, more) in self.tallies.iter_mut().zip(tallies) {
            sum.segments = sum.segments.wrapping_add_signed(sign * more.segments as i64);
            sum.live_bytes = sum.live_bytes.wrapping_add_signed(sign * more.live_bytes as i64);
            self.in_use = self.in_use.wrapping_add_signed(sign * more.segments as i64);
        }
    }
}
