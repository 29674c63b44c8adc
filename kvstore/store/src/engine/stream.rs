//! Fresh pages, and a fair share of the processor, for background work.

use crate::address::{Link, SegmentId};
use crate::admission::Tier;
use crate::class::LEVELS;
use crate::error::{Error, Result};
use crate::limits::APART_MIN_SEGMENTS;
use crate::space::Usage;
use crate::store::Store;
use crate::tree::{Pages, Role};
use core::time::Duration;
use pavo_api::{Instant, runtime};

/// The index of the mirrors' stream.
const MIRRORS: usize = LEVELS + 1;
const TURN_MIN: Duration = Duration::from_micros(150);
const TURN_MAX: Duration = Duration::from_millis(2);

/// Background work takes turns half as long as everything else took since its last one.
#[derive(Default)]
pub(super) struct Pace {
    turn_ends: Instant,
}

impl Pace {
    pub fn pause(&mut self) {
        let before = runtime().now();
        if before >= self.turn_ends {
            runtime().yield_now();
            let now = runtime().now();
            self.turn_ends = now + (now.since(before) / 2).clamp(TURN_MIN, TURN_MAX);
        }
    }
}

/// The segment being filled. Each level has its own, because a level's pages tend to die together.
#[derive(Default)]
pub(super) struct Stream(Option<Open>);

struct Open {
    segment: SegmentId,
    next: Link,
    pages_left: u32,
}

impl Stream {
    pub fn take(&mut self, store: &Store, usage: Usage, tier: Tier, count: u32) -> Result<Link> {
        if !self.has_room(count) {
            let stamp = runtime().random_u64() as u16;
            let mut state = store.state.lock();
            if state.space.free() <= state.reserve.floor(tier) {
                return Err(Error::Full);
            }
            let segment = state.space.allocate(usage).ok_or(Error::Full)?;
            let next = Link::new(store.geometry.page(segment, 0), stamp);
            if let Some(old) = self.0.replace(Open { segment, next, pages_left: store.geometry.segment_pages() }) {
                state.space.set_unusable(old.segment, old.pages_left);
                state.space.close(old.segment);
            }
        }
        let open = self.0.as_mut().expect("one was just opened");
        let link = open.next;
        (open.next, open.pages_left) = (link.plus(count.into()), open.pages_left - count);
        Ok(link)
    }

    pub fn has_room(&self, pages: u32) -> bool {
        self.0.as_ref().is_some_and(|open| open.pages_left >= pages)
    }

    /// For a stream of second copies. Where space is scarce, those share the segment of the first.
    pub fn can_keep_apart(&self, store: &Store) -> bool {
        let state = store.state.lock();
        let is_roomy =
            state.space.total() >= APART_MIN_SEGMENTS && state.space.free() > state.reserve.floor(Tier::Write);
        self.has_room(1) || is_roomy
    }

    /// Gives up the rest of the segment, so that it can be freed.
    pub fn close(&mut self, store: &Store) {
        if let Some(open) = self.0.take() {
            store.state.lock().space.close(open.segment);
        }
    }
}

pub(super) struct LevelPages<'a> {
    pub store: &'a Store,
    pub streams: &'a mut [Stream],
    pub pace: &'a mut Pace,
    pub level: usize,
    pub tier: Tier,
}

impl LevelPages<'_> {
    fn is_last_segment(&self) -> bool {
        let state = self.store.state.lock();
        state.space.free() <= state.reserve.floor(Tier::LevelCollector) + 1
    }
}

impl Pages for LevelPages<'_> {
    fn take(&mut self, role: Role, count: u32) -> Result<Link> {
        let (mut stream, mut usage) = match role {
            Role::Leaf => (self.level, Usage::Leaves),
            Role::Mirror if self.streams[MIRRORS].can_keep_apart(self.store) => (MIRRORS, Usage::Index),
            Role::Index | Role::Mirror => (0, Usage::Index),
        };
        // With so little left, opening one for each level could take more than collecting gives back.
        if !self.streams[stream].has_room(count) && self.is_last_segment() {
            stream = self.streams.iter().position(|other| other.has_room(count)).unwrap_or(self.level);
            usage = Usage::Leaves;
        }
        self.streams[stream].take(self.store, usage, self.tier, count)
    }

    fn pause(&mut self) {
        self.pace.pause();
    }
}
