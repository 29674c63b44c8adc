//! Reading a run of ranks, in either direction.

use super::node::{Item, items};
use super::space::Space;
use super::tree::Tree;
use crate::codec::fields::damaged;
use crate::prelude::*;
use alloc::rc::Rc;
use core::ops::Range;

/// Items in leaves, by rank.
pub trait Leaves {
    /// As [`Tree::leaf_at`].
    fn leaf_at(&mut self, db: &mut Db, rank: u64, ahead: i64) -> Result<(Rc<Vec<u8>>, u64)>;

    fn records(&mut self) -> &mut Space;
}

impl Leaves for (&Tree, &mut Space) {
    fn leaf_at(&mut self, db: &mut Db, rank: u64, ahead: i64) -> Result<(Rc<Vec<u8>>, u64)> {
        self.0.leaf_at(db, self.1, rank, ahead)
    }

    fn records(&mut self) -> &mut Space {
        self.1
    }
}

/// The items must not change between calls.
pub struct Walk {
    ranks: Range<u64>,
    reverse: bool,
    leaf: Rc<Vec<u8>>,
    /// Of the items in `leaf` that are still to come, the next one last.
    offsets: Vec<u16>,
    long_key: Vec<u8>,
}

impl Walk {
    pub fn new(ranks: Range<u64>, reverse: bool) -> Self {
        Self { ranks, reverse, leaf: Rc::default(), offsets: Vec::new(), long_key: Vec::new() }
    }

    /// Starts on other ranks, and keeps the buffer.
    pub fn restart(&mut self, ranks: Range<u64>) {
        self.ranks = ranks;
        self.offsets.clear();
    }

    fn next_offset(&mut self, db: &mut Db, source: &mut impl Leaves) -> Result<Option<usize>> {
        db.pace()?;
        if self.offsets.is_empty() && !self.ranks.is_empty() {
            let (Range { start, end }, left) = (self.ranks.clone(), (self.ranks.end - self.ranks.start) as i64);
            let (leaf, first) =
                if self.reverse { source.leaf_at(db, end - 1, -left)? } else { source.leaf_at(db, start, left)? };
            let wanted = items(&leaf).take((end - first) as usize).skip(start.saturating_sub(first) as usize);
            self.offsets.extend(wanted.map(|(offset, _)| offset as u16));
            let taken = Some(self.offsets.len() as u64).filter(|&taken| taken > 0).ok_or_else(damaged)?;
            if self.reverse {
                self.ranks.end -= taken;
            } else {
                self.ranks.start += taken;
                self.offsets.reverse();
            }
            let blobs = self.offsets.iter().rev().filter_map(|&offset| Item::at(&leaf, offset.into())?.key().1);
            source.records().prefetch_blobs(db, blobs);
            self.leaf = leaf;
        }
        Ok(self.offsets.pop().map(usize::from))
    }

    /// Gives an item's key and value.
    pub fn next(&mut self, db: &mut Db, source: &mut impl Leaves) -> Result<Option<(&[u8], &[u8])>> {
        let Some(item) = self.next_offset(db, source)?.and_then(|at| Item::at(&self.leaf, at)) else { return Ok(None) };
        Ok(Some((item.whole_key(db, source.records(), &mut self.long_key)?, item.value())))
    }

    /// Says whether the next item has this key, mostly without reading a long one.
    pub fn next_is(&mut self, db: &mut Db, source: &mut impl Leaves, key: &[u8]) -> Result<Option<bool>> {
        let item = self.next_offset(db, source)?.and_then(|offset| Item::at(&self.leaf, offset));
        item.map(|item| item.has_key(db, source.records(), key)).transpose()
    }
}
