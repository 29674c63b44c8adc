//! Visits a run's entries in order, either way, reading leaves ahead once it has crossed a few.

use super::Root;
use super::excerpt::Excerpt;
use super::node::{Child, Node, with_rank};
use crate::direction::Direction;
use crate::error::Result;
use alloc::vec::Vec;
use pavo_api::block::PAYLOAD_BYTES;
use pavo_api::{Mapping, PageNo};

/// Most walks are short, so the first excerpt is. Each of the next is this many times as long, until it is a whole leaf.
const EXCERPT_GROWTH: usize = 4;
/// The processor finds the rest by itself, as it is copied.
const WARMED_LEAF_BYTES: usize = 2048;

#[derive(Clone, Copy)]
pub(super) struct Step {
    pub node: Child,
    pub index: usize,
    cells: usize,
}

pub(crate) struct Walker {
    /// From the root to the current leaf. Empty once the walk is over.
    pub(super) path: Vec<Step>,
    pub(super) height: u8,
    pub(super) direction: Direction,
    leaves_crossed: usize,
    /// How many of the current leaf's coming siblings have been prefetched.
    ahead: usize,
    ahead_max: usize,
    /// Of the current leaf, with the current entry chosen.
    pub(super) excerpt: Excerpt,
    excerpt_cells: usize,
}

impl Walker {
    pub fn new(root: &Root, direction: Direction, ahead_max: usize) -> Self {
        Self {
            path: Vec::with_capacity(usize::from(root.height) + 1),
            height: root.height,
            direction,
            leaves_crossed: 0,
            ahead: 0,
            ahead_max,
            excerpt: Excerpt::default(),
            excerpt_cells: EXCERPT_GROWTH,
        }
    }

    /// Starts at the first key not below `bound`, or going backward at the last key below it.
    pub fn start(&mut self, mapping: &Mapping, root: &Root, bound: Option<&[u8]>) -> Result<()> {
        self.path.clear();
        match (root.child(), bound) {
            (None, _) => {}
            (Some(child), None) => self.descend(mapping, child)?,
            (Some(child), Some(key)) => self.descend_to(mapping, child, key)?,
        }
        self.take_excerpt(mapping)
    }

    fn descend_to(&mut self, mapping: &Mapping, mut here: Child, key: &[u8]) -> Result<()> {
        let direction = self.direction;
        for height in (0..=self.height).rev() {
            let (step, child, is_within) = with_rank(mapping, here, height, key, |node, rank| {
                let wanted = match direction {
                    Direction::Backward => rank.below.checked_sub(1),
                    Direction::Forward if height > 0 => rank.floor().or(Some(0)),
                    Direction::Forward => Some(rank.below).filter(|&index| index < node.cells()),
                };
                let index = wanted.unwrap_or(if direction == Direction::Forward { node.cells() - 1 } else { 0 });
                let child = if height > 0 { node.cell(index)?.child(height)? } else { here };
                Some((Step { node: here, index, cells: node.cells() }, child, wanted.is_some()))
            })?;
            self.path.push(step);
            if !is_within {
                return self.step(mapping);
            }
            here = child;
        }
        Ok(())
    }

    /// The height of the path's last node.
    pub(super) fn last_height(&self) -> u8 {
        self.height + 1 - self.path.len() as u8
    }

    /// Adds a node and the near edge of its subtree to the path.
    pub(super) fn descend(&mut self, mapping: &Mapping, mut here: Child) -> Result<()> {
        for height in (0..self.last_height()).rev() {
            let (step, child) = here.read(mapping, |payload| {
                let node = Node::at_height(payload, height)?;
                let index = if self.direction == Direction::Forward { 0 } else { node.cells() - 1 };
                let child = if height > 0 { node.cell(index)?.child(height)? } else { here };
                Some((Step { node: here, index, cells: node.cells() }, child))
            })?;
            self.path.push(step);
            here = child;
        }
        Ok(())
    }

    fn moved(&self, step: Step, by: usize) -> Option<usize> {
        match self.direction {
            Direction::Forward => Some(step.index + by).filter(|&index| index < step.cells),
            Direction::Backward => step.index.checked_sub(by),
        }
    }

    pub(super) fn child(&self, mapping: &Mapping, parent: Child, index: usize) -> Result<Child> {
        let height = self.last_height();
        parent.read(mapping, |payload| Node::at_height(payload, height)?.cell(index)?.child(height))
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

    /// Takes the next cell of the lowest node that has one, and gives that node as it was.
    #[inline]
    pub(super) fn turn(&mut self) -> Option<Step> {
        loop {
            let step = self.path.pop()?;
            if let Some(index) = self.moved(step, 1) {
                self.path.push(Step { index, ..step });
                return Some(step);
            }
        }
    }

    /// Moves the path on by one entry.
    fn step(&mut self, mapping: &Mapping) -> Result<()> {
        let Some((left, &Step { node, index, .. })) = self.turn().zip(self.path.last()) else { return Ok(()) };
        match self.last_height() {
            0 => return Ok(()),
            1 => self.read_ahead(mapping, left)?,
            _ => self.ahead = 0,
        }
        self.descend(mapping, self.child(mapping, node, index)?)
    }

    /// Called on leaving the leaf that `parent` points at.
    fn read_ahead(&mut self, mapping: &Mapping, parent: Step) -> Result<()> {
        let wanted = (2 * self.leaves_crossed).min(self.ahead_max);
        self.leaves_crossed += 1;
        if self.ahead <= wanted / 2 {
            for by in self.ahead + 1..=wanted {
                let Some(index) = self.moved(parent, by) else { break };
                mapping.prefetch(self.child(mapping, parent.node, index)?.link.page(), 1);
            }
            self.ahead = wanted;
        }
        self.ahead = self.ahead.saturating_sub(1);
        Ok(())
    }

    pub(super) fn take_excerpt(&mut self, mapping: &Mapping) -> Result<()> {
        let Some(&Step { node, index, cells }) = self.path.last() else { return Ok(()) };
        let wanted = match self.direction {
            Direction::Forward => index..cells.min(index + self.excerpt_cells),
            Direction::Backward => (index + 1).saturating_sub(self.excerpt_cells)..index + 1,
        };
        if self.excerpt_cells > EXCERPT_GROWTH && (wanted.len() < self.excerpt_cells || wanted.len() == cells) {
            self.warm_next_leaf(mapping);
        }
        self.excerpt_cells = (self.excerpt_cells * EXCERPT_GROWTH).min(PAYLOAD_BYTES);
        self.excerpt.load(mapping, node.link, wanted)?;
        self.excerpt.choose(mapping, index)
    }

    /// For a walk that is not short, and has the rest of its leaf at hand.
    fn warm_next_leaf(&self, mapping: &Mapping) {
        let [.., parent, _] = self.path[..] else { return };
        let next = |index| parent.node.read(mapping, |payload| Node::at_height(payload, 1)?.cell(index)?.child(1)).ok();
        if let Some(leaf) = self.moved(parent, 1).and_then(next) {
            mapping.warm(leaf.link.page(), 0, WARMED_LEAF_BYTES);
        }
    }

    /// The value so many entries on, if it is at hand.
    #[inline]
    pub fn peek(&self, by: usize) -> Option<&[u8]> {
        self.excerpt.value_at(self.moved(*self.path.last()?, by)?)
    }

    /// The leaf of the current entry, or `None` once the walk is over.
    #[inline]
    pub fn leaf(&self) -> Option<PageNo> {
        self.path.last().map(|leaf| leaf.node.link.page())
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
