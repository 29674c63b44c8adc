//! Visits a level's entries in order, either way, reading leaves ahead once it has crossed a few.

use super::Root;
use super::node::{Node, with_rank};
use crate::address::Link;
use crate::cursor::Direction;
use crate::error::Result;
use crate::value::Record;
use alloc::vec::Vec;
use pavo_api::{Mapping, PageNo};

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
        let path = Vec::with_capacity(usize::from(root.height) + 1);
        let mut walker = Self { path, height: root.height, direction, leaves_crossed: 0, ahead: 0, ahead_max };
        let Some(mut link) = root.link else { return Ok(walker) };
        let Some(key) = bound else {
            walker.descend(mapping, link)?;
            return Ok(walker);
        };
        for height in (0..=root.height).rev() {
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
            walker.path.push(step);
            if !is_within {
                walker.advance(mapping)?;
                break;
            }
            link = child;
        }
        Ok(walker)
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

    pub fn advance(&mut self, mapping: &Mapping) -> Result<()> {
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

    /// Loads the current entry, and gives its leaf.
    pub fn load(&self, mapping: &Mapping, key: &mut Vec<u8>, record: &mut Record) -> Result<Option<PageNo>> {
        let Some(leaf) = self.path.last() else { return Ok(None) };
        let long = leaf.link.read(mapping, |payload| {
            let node = Node::at_height(payload, 0)?;
            let cell = node.cell(leaf.index)?;
            node.copy_key(&cell, key);
            record.load(cell.data).map(|()| cell.long)
        })?;
        if let Some(long) = long {
            long.load(mapping, key)?;
        }
        Ok(Some(leaf.link.page()))
    }
}
