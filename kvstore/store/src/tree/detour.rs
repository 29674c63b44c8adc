//! Takes a walk round damaged blocks, and notes which keys it has missed.

use super::gap::{Gap, Gaps, Turn};
use super::walk::{Step, Walker};
use super::{Depth, Root};
use crate::direction::Direction;
use crate::error::Result;
use crate::insist::insist;
use alloc::sync::Arc;
use pavo_api::Mapping;

pub(crate) struct Detour<'a> {
    pub depth: Depth,
    /// The bound at which the walk's user stops.
    pub end: Option<&'a [u8]>,
    pub gaps: &'a mut Gaps,
}

impl Walker {
    /// Call when [`Self::advance`] has failed, or [`Self::start`] with these arguments. It leaves the walk at the next
    /// entry that can be read.
    #[cold]
    pub fn detour(&mut self, mapping: &Mapping, mut start: Option<(&Root, Option<&[u8]>)>, way: Detour) -> Result<()> {
        loop {
            let retry = || match start {
                Some((root, bound)) => self.start(mapping, root, bound),
                None => self.resume(mapping),
            };
            let Err(damage) = insist(mapping, retry)? else { return Ok(()) };
            start = None;
            let is_in_leaf = self.path.len() > usize::from(self.height);
            self.path.pop_if(|step| is_in_leaf && !self.excerpt.has_long_key(step.node.link, step.index));
            let turns = self.path.iter().map(|&Step { node, index, .. }| Turn { node, index });
            let gap = Gap::at(mapping, (way.depth, self.height), turns, damage.page)?;
            let is_beyond = |end| match self.direction {
                Direction::Forward => gap.lower() >= end,
                Direction::Backward => gap.upper().is_some_and(|upper| upper <= end),
            };
            if way.end.is_some_and(is_beyond) {
                self.path.clear();
                return Ok(());
            }
            way.gaps.push(Arc::new(gap));
            self.turn();
        }
    }

    /// Goes on from a path that may end above its leaf.
    fn resume(&mut self, mapping: &Mapping) -> Result<()> {
        if let Some(&step) = self.path.last().filter(|_| self.last_height() > 0) {
            self.descend(mapping, self.child(mapping, step.node, step.index)?)?;
        }
        self.take_excerpt(mapping)
    }
}
