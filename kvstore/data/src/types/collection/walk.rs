//! Reading a run of ranks, in either direction.

use super::node::{Item, Node, items, offset_of};
use super::space::Space;
use super::tree::Tree;
use crate::codec::fields::damaged;
use crate::prelude::*;
use alloc::rc::Rc;
use core::ops::Range;

/// Items in leaves, by rank.
pub trait Leaves {
    /// As [`Tree::leaf_at`].
    fn leaf_at(&mut self, db: &mut Db, rank: u64, ahead: i64) -> Result<(Rc<Node>, u64)>;

    fn records(&mut self) -> &mut Space;
}

impl Leaves for (&Tree, &mut Space) {
    fn leaf_at(&mut self, db: &mut Db, rank: u64, ahead: i64) -> Result<(Rc<Node>, u64)> {
        self.0.leaf_at(db, self.1, rank, ahead)
    }

    fn records(&mut self) -> &mut Space {
        self.1
    }
}

/// The items must not change between calls.
pub struct Walk {
    /// Those that are still to come from other leaves.
    ranks: Range<u64>,
    reverse: bool,
    leaf: Option<Rc<Node>>,
    /// The bytes of the items in `leaf` that are still to come.
    ahead: Range<usize>,
    /// In reverse, their offsets.
    offsets: Vec<u16>,
    long_key: Vec<u8>,
}

impl Walk {
    pub fn new(ranks: Range<u64>, reverse: bool) -> Self {
        Self { ranks, reverse, leaf: None, ahead: 0..0, offsets: Vec::new(), long_key: Vec::new() }
    }

    /// Starts on other ranks, and keeps the buffer.
    pub fn restart(&mut self, ranks: Range<u64>) {
        (self.ranks, self.ahead) = (ranks, 0..0);
    }

    #[inline(never)]
    fn enter_leaf(&mut self, db: &mut Db, source: &mut dyn Leaves) -> Result {
        let (Range { start, end }, left) = (self.ranks.clone(), (self.ranks.end - self.ranks.start) as i64);
        let (leaf, first) =
            if self.reverse { source.leaf_at(db, end - 1, -left)? } else { source.leaf_at(db, start, left)? };
        let from = offset_of(&leaf, start.saturating_sub(first));
        let (mut taken, mut len, mut has_long_key) = (0, 0, false);
        while taken < end - start.max(first)
            && let Some(item) = Item::at(&leaf, from + len)
        {
            (taken, len, has_long_key) = (taken + 1, len + item.0.len(), has_long_key | item.is_long());
        }
        if taken == 0 {
            return Err(damaged());
        }
        let wanted = &leaf[from..from + len];
        if self.reverse {
            self.ranks.end -= taken;
            self.offsets.clear();
            self.offsets.extend(items(wanted).map(|(offset, _)| (from + offset) as u16));
        } else {
            self.ranks.start += taken;
        }
        if has_long_key {
            let mut blobs: Vec<_> = items(wanted).filter_map(|(_, item)| item.key().1).collect();
            if self.reverse {
                blobs.reverse();
            }
            source.records().prefetch_blobs(db, blobs.into_iter());
        }
        (self.leaf, self.ahead) = (Some(leaf), from..from + len);
        Ok(())
    }

    /// Gives an item, and the buffer for its key.
    #[inline(always)]
    fn next_item(&mut self, db: &mut Db, source: &mut dyn Leaves) -> Result<Option<(Item<'_>, &mut Vec<u8>)>> {
        db.pace()?;
        if self.ahead.is_empty() {
            if self.ranks.is_empty() {
                return Ok(None);
            }
            self.enter_leaf(db, source)?;
        }
        let offset = if self.reverse { self.offsets.pop().map_or(0, usize::from) } else { self.ahead.start };
        let item = self.leaf.as_ref().and_then(|leaf| Item::at(leaf, offset)).ok_or_else(damaged)?;
        self.ahead = if self.reverse { self.ahead.start..offset } else { offset + item.0.len()..self.ahead.end };
        Ok(Some((item, &mut self.long_key)))
    }

    /// Gives an item's key and value.
    #[inline]
    pub fn next(&mut self, db: &mut Db, source: &mut impl Leaves) -> Result<Option<(&[u8], &[u8])>> {
        let Some((item, buffer)) = self.next_item(db, source)? else { return Ok(None) };
        Ok(Some((item.whole_key(db, source.records(), buffer)?, item.value())))
    }

    /// Shows `visit` the key and value of each item that is still to come.
    #[inline]
    pub fn each(
        &mut self,
        db: &mut Db,
        source: &mut impl Leaves,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result,
    ) -> Result {
        while !self.ahead.is_empty() || !self.ranks.is_empty() {
            if self.ahead.is_empty() {
                self.enter_leaf(db, source)?;
            }
            let (leaf, ahead): (&[u8], _) = (self.leaf.as_ref().ok_or_else(damaged)?, core::mem::take(&mut self.ahead));
            let mut rest = &leaf[ahead.clone()];
            while !rest.is_empty() {
                db.pace()?;
                let offset =
                    if self.reverse { self.offsets.pop().map_or(0, |at| usize::from(at) - ahead.start) } else { 0 };
                let item = Item::at(rest, offset).ok_or_else(damaged)?;
                rest = if self.reverse { &rest[..offset] } else { &rest[item.0.len()..] };
                visit(item.whole_key(db, source.records(), &mut self.long_key)?, item.value())?;
            }
        }
        Ok(())
    }

    /// Says whether the next item has this key, mostly without reading a long one.
    pub fn next_is(&mut self, db: &mut Db, source: &mut impl Leaves, key: &[u8]) -> Result<Option<bool>> {
        self.next_item(db, source)?.map(|(item, _)| item.has_key(db, source.records(), key)).transpose()
    }
}
