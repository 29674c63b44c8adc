//! Visits a level's entries in order, either way, reading leaves ahead once it has crossed a few.

use super::Root;
use super::excerpt::Excerpt;
use super::node::{Node, with_rank};
use crate::address::Link;
use crate::cursor::Direction;
use crate::error::Result;
use alloc::vec::Vec;
use pavo_api::block::PAYLOAD_BYTES;
use pavo_api::{Mapping, PageNo};

/// Most walks are short, so the first excerpt is. Each of the next is this many times as long, until it is a whole leaf.
const EXCERPT_GROWTH: usize = 4;

#[derive(Clone, Copy)]
struct Step {
    link: Link,
    index: usize,
    cells: usize,
}

pub(crate) struct Walker {
    /// From the root to the current leaf. Empty once the walk is over.
    path: Vec<Step>,
    height: u8,
    direction: Direction,
    leaves_crossed: usize,
    /// How many of the current leaf's coming siblings have been prefetched.
    ahead: usize,
    ahead_max: usize,
    /// Of the current leaf, with the current entry chosen.
    excerpt: Excerpt,
    excerpt_cells: usize,
}

impl Walker {
    /// Starts at the first key not below `bound`, or going backward at the last key below it.
    pub fn seek(
        mapping: &Mapping,
        root: &Root,
        bound: Option<&[u8]>,
        direction: Direction,
        ahead_max: usize,
    ) -> Result<Self> {
        let mut walker = Self {
            path: Vec::with_capacity(usize::from(root.height) + 1),
            height: root.height,
            direction,
            leaves_crossed: 0,
            ahead: 0,
            ahead_max,
            excerpt: Excerpt::default(),
            excerpt_cells: EXCERPT_GROWTH,
        };
        match (root.link, bound) {
            (None, _) => {}
            (Some(link), None) => walker.descend(mapping, link)?,
            (Some(link), Some(key)) => walker.descend_to(mapping, link, key)?,
        }
        walker.take_excerpt(mapping)?;
        Ok(walker)
    }

    fn descend_to(&mut self, mapping: &Mapping, mut link: Link, key: &[u8]) -> Result<()> {
        let direction = self.direction;
        for height in (0..=self.height).rev() {
            let (step, child, is_within) = with_rank(mapping, link, height, key, |node, rank| {
                let wanted = match direction {
                    Direction::Backward => rank.below.checked_sub(1),
                    Direction::Forward if height > 0 => rank.floor().or(Some(0)),
                    Direction::Forward => Some(rank.below).filter(|&index| index < node.cells()),
                };
                let index = wanted.unwrap_or(if direction == Direction::Forward { node.cells() - 1 } else { 0 });
                let child = if height > 0 { node.cell(index)?.child()? } else { link };
                Some((Step { link, index, cells: node.cells() }, child, wanted.is_some()))
            })?;
            self.path.push(step);
            if !is_within {
                return self.step(mapping);
            }
            link = child;
        }
        Ok(())
    }

    /// The height of the path's last node.
    fn last_height(&self) -> u8 {
        self.height + 1 - self.path.len() as u8
    }

    /// Adds `link` and the near edge of its subtree to the path.
    fn descend(&mut self, mapping: &Mapping, mut link: Link) -> Result<()> {
        for height in (0..self.last_height()).rev() {
            let (step, child) = link.read(mapping, |payload| {
                let node = Node::at_height(payload, height)?;
                let index = if self.direction == Direction::Forward { 0 } else { node.cells() - 1 };
                let child = if height > 0 { node.cell(index)?.child()? } else { link };
                Some((Step { link, index, cells: node.cells() }, child))
            })?;
            self.path.push(step);
            link = child;
        }
        Ok(())
    }

    fn moved(&self, step: Step, by: usize) -> Option<usize> {
        match self.direction {
            Direction::Forward => Some(step.index + by).filter(|&index| index < step.cells),
            Direction::Backward => step.index.checked_sub(by),
        }
    }

    fn child(&self, mapping: &Mapping, parent: Link, index: usize) -> Result<Link> {
        parent.read(mapping, |payload| Node::at_height(payload, self.last_height())?.cell(index)?.child())
    }

    #[inline]
    pub fn advance(&mut self, mapping: &Mapping) -> Result<()> {
        if let Some(leaf) = self.path.last_mut() {
            let next = if self.direction == Direction::Forward { leaf.index + 1 } else { leaf.index.wrapping_sub(1) };
            if self.excerpt.has(next) {
                leaf.index = next;
                return self.excerpt.choose(mapping, next);
            }
        }
        self.step(mapping)?;
        self.take_excerpt(mapping)
    }

    /// Moves the path on by one entry.
    fn step(&mut self, mapping: &Mapping) -> Result<()> {
        while let Some(step) = self.path.pop() {
            let Some(index) = self.moved(step, 1) else { continue };
            self.path.push(Step { index, ..step });
            match self.last_height() {
                0 => return Ok(()),
                1 => self.read_ahead(mapping, step)?,
                _ => self.ahead = 0,
            }
            return self.descend(mapping, self.child(mapping, step.link, index)?);
        }
        Ok(())
    }

    /// Called on leaving the leaf that `parent` points at.
    fn read_ahead(&mut self, mapping: &Mapping, parent: Step) -> Result<()> {
        let wanted = (2 * self.leaves_crossed).min(self.ahead_max);
        self.leaves_crossed += 1;
        if self.ahead <= wanted / 2 {
            for by in self.ahead + 1..=wanted {
                let Some(index) = self.moved(parent, by) else { break };
                mapping.prefetch(self.child(mapping, parent.link, index)?.page(), 1);
            }
            self.ahead = wanted;
        }
        self.ahead = self.ahead.saturating_sub(1);
        Ok(())
    }

    fn take_excerpt(&mut self, mapping: &Mapping) -> Result<()> {
        let Some(&Step { link, index, cells }) = self.path.last() else { return Ok(()) };
        let wanted = match self.direction {
            Direction::Forward => index..cells.min(index + self.excerpt_cells),
            Direction::Backward => (index + 1).saturating_sub(self.excerpt_cells)..index + 1,
        };
        self.excerpt_cells = (self.excerpt_cells * EXCERPT_GROWTH).min(PAYLOAD_BYTES);
        self.excerpt.load(mapping, link, wanted)?;
        self.excerpt.choose(mapping, index)
    }

    /// The leaf of the current entry, or `None` once the walk is over.
    #[inline]
    pub fn leaf(&self) -> Option<PageNo> {
        self.path.last().map(|leaf| leaf.link.page())
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        self.excerpt.key()
    }

    /// It is well formed.
    #[inline]
    pub fn value(&self) -> &[u8] {
        self.excerpt.value()
    }
}
