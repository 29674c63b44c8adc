//! A list: a few items at each end, in the metadata record, and a counted tree for those between.
//!
//! ```text
//! body   length, items at the left | length, items at the right | tree
//! ```
//!
//! So most pushes and pops write one record, and items pass to and from the tree in runs.

use crate::codec::fields::{Fields, damaged, put_bytes};
use crate::limits::{LIST_END_MAX_BYTES, UNCUT_MAX_ELEMENTS};
use crate::prelude::*;
use crate::types::collection::node::{self, count_under, items, splice};
use crate::types::collection::removal::{Choice, Removal, Step};
use crate::types::collection::space::Space;
use crate::types::collection::tree::Tree;
use crate::types::collection::walk::{Leaves, Walk};
use crate::types::collection::{Collection, Summary, debris, keep, prepare};
use alloc::rc::Rc;
use core::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Left,
    Right,
}

pub struct List {
    pub(in crate::types) space: Space,
    /// By [`End`], each in the list's order.
    pub(in crate::types) ends: [Vec<u8>; 2],
    pub(in crate::types) middle: Tree,
    len: u64,
}

impl Collection for List {
    const KIND: Kind = Kind::List;

    fn decode(space: Space, summary: Summary, body: Vec<u8>) -> Result<Self> {
        if body.is_empty() {
            return Ok(Self { space, ends: Default::default(), middle: Tree::default(), len: 0 });
        }
        let mut fields = Fields(&body);
        let ends = [fields.bytes()?.to_vec(), fields.bytes()?.to_vec()];
        Ok(Self { space, ends, middle: Tree::decode(&mut fields)?, len: summary.len })
    }

    fn take_body(&mut self) -> Vec<u8> {
        let mut body = Vec::with_capacity(4 * LIST_END_MAX_BYTES);
        self.ends.iter().for_each(|end| put_bytes(&mut body, end));
        self.middle.encode(&mut body);
        body
    }

    fn summary(&self) -> Summary {
        Summary { len: self.len, ..Summary::default() }
    }

    fn space(&mut self) -> &mut Space {
        &mut self.space
    }

    fn remove_some(&mut self, db: &mut Db, choice: &mut Choice) -> Result<u64> {
        let Choice::Copies { element, rank, reverse } = choice else { return Err(damaged()) };
        let Some(found) = Matches::past(self, element, *rank, *reverse).next(db, self)? else { return Ok(0) };
        *rank = found;
        self.remove_run(db, found..found + 1)
    }

    fn reclaim(&mut self, db: &mut Db, step: Step) -> Result {
        debris::reclaim(db, &mut self.space, step, &mut |_, _, _, _| Ok(()))
    }

    fn abandon(&mut self) -> bool {
        (self.len, self.space.changed) = (0, true);
        true
    }
}

impl Leaves for List {
    fn leaf_at(&mut self, db: &mut Db, rank: u64, ahead: i64) -> Result<(Rc<Vec<u8>>, u64)> {
        let middle_start = count_under(&self.ends[0], true);
        let middle_end = middle_start + self.middle.len();
        if rank < middle_start {
            Ok((Rc::new(self.ends[0].clone()), 0))
        } else if rank >= middle_end {
            Ok((Rc::new(self.ends[1].clone()), middle_end))
        } else {
            let (leaf, first) = self.middle.leaf_at(db, &mut self.space, rank - middle_start, ahead)?;
            Ok((leaf, middle_start + first))
        }
    }

    fn records(&mut self) -> &mut Space {
        &mut self.space
    }
}

impl List {
    pub fn push(&mut self, db: &mut Db, end: End, element: &[u8]) -> Result {
        if self.ends[end as usize].len() >= LIST_END_MAX_BYTES {
            self.empty_end(db, end)?;
        }
        let near = &mut self.ends[end as usize];
        let before = near.len();
        node::append(db, &mut self.space, near, element, 0, &[])?;
        if end == End::Left {
            let added = near.split_off(before);
            splice(near, 0..0, &added);
        }
        (self.len, self.space.changed) = (self.len + 1, true);
        Ok(())
    }

    /// Takes an element from a list that has one, into `element` if that is given.
    pub fn pop(&mut self, db: &mut Db, end: End, element: Option<&mut Vec<u8>>) -> Result {
        if self.ends[end as usize].is_empty() && self.middle.len() > 0 {
            self.refill_end(db, end)?;
        }
        let side = end as usize ^ usize::from(self.ends[end as usize].is_empty());
        let near = &mut self.ends[side];
        let (offset, item) =
            if end == End::Left { items(near).next() } else { items(near).last() }.ok_or_else(damaged)?;
        match (element, item.key()) {
            (Some(element), (_, Some(blob))) => self.space.read_blob(db, blob, element)?,
            (Some(element), (key, None)) => prepare(db, element, key.len()).map(|()| element.extend_from_slice(key))?,
            (None, _) => {}
        }
        item.release(db, &mut self.space)?;
        let end = offset + item.0.len();
        splice(near, offset..end, &[]);
        (self.len, self.space.changed) = (self.len - 1, true);
        Ok(())
    }

    fn empty_end(&mut self, db: &mut Db, end: End) -> Result {
        let near = core::mem::take(&mut self.ends[end as usize]);
        let rank = if end == End::Left { 0 } else { self.middle.len() };
        if near.is_empty() { Ok(()) } else { self.middle.insert_items(db, &mut self.space, rank, &near) }
    }

    /// Leaves room, so that a push which follows does not send the items straight back.
    fn refill_end(&mut self, db: &mut Db, end: End) -> Result {
        const REFILL_BYTES: usize = LIST_END_MAX_BYTES / 4 * 3;
        let len = self.middle.len();
        let (leaf, _) = self.middle.leaf_at(db, &mut self.space, if end == End::Left { 0 } else { len - 1 }, 0)?;
        let ranks = match end {
            End::Left => 0..items(&leaf).filter(|(offset, item)| offset + item.0.len() <= REFILL_BYTES).count() as u64,
            End::Right => {
                len - items(&leaf).filter(|(offset, _)| leaf.len() - offset <= REFILL_BYTES).count() as u64..len
            }
        };
        let near = &mut self.ends[end as usize];
        let mut left = ranks.end - ranks.start;
        while left > 0 {
            left -= self.middle.remove_run(db, &mut self.space, ranks.start..ranks.start + left, |_, _, run| {
                near.extend_from_slice(run);
                Ok(())
            })?;
        }
        Ok(())
    }

    fn empty_ends(&mut self, db: &mut Db) -> Result {
        self.empty_end(db, End::Left)?;
        self.empty_end(db, End::Right)
    }

    pub fn insert(&mut self, db: &mut Db, rank: u64, element: &[u8]) -> Result {
        self.empty_ends(db)?;
        let mut item = Vec::new();
        node::append(db, &mut self.space, &mut item, element, 0, &[])?;
        self.len += 1;
        self.middle.insert_items(db, &mut self.space, rank, &item)
    }

    /// Removes one or more from the start of some ranks, and says how many.
    pub fn remove_run(&mut self, db: &mut Db, ranks: Range<u64>) -> Result<u64> {
        /// Up to this many at an end are popped, which mostly spares the tree.
        const POPS_MAX: u64 = 16;
        let count = ranks.end - ranks.start;
        if count <= POPS_MAX && (ranks.start == 0 || ranks.end == self.len) {
            let end = if ranks.start == 0 { End::Left } else { End::Right };
            return (0..count).try_for_each(|_| self.pop(db, end, None)).map(|()| count);
        }
        self.empty_ends(db)?;
        self.middle.drop_run(db, &mut self.space, ranks).inspect(|removed| self.len -= removed)
    }

    /// Removes the elements at any number of ranks. If that is all, the list is then good only for saving.
    pub fn remove_ranks(&mut self, db: &mut Db, mut ranks: Range<u64>) -> Result {
        let (count, step) = (ranks.end - ranks.start, Step::start(db, &self.space));
        if count == 0 || count == self.len && self.abandon() {
            return Ok(());
        }
        while !ranks.is_empty() {
            if self.space.has_id() && (count > UNCUT_MAX_ELEMENTS || step.is_over(db, &self.space)) {
                self.empty_ends(db)?;
                self.len -= ranks.end - ranks.start;
                return self.middle.cut(db, &mut self.space, ranks);
            }
            db.pace()?;
            ranks.end -= self.remove_run(db, ranks.clone())?;
        }
        Ok(())
    }

    /// Removes up to `most` copies of an element as a [`Removal`] does, and says how many.
    pub fn remove_copies(&mut self, db: &mut Db, element: &[u8], most: u64, reverse: bool) -> Result<u64> {
        let choice = Choice::Copies { element: keep(db, element)?, rank: if reverse { self.len } else { 0 }, reverse };
        let (mut removal, step) = (Removal { left: most, choice }, Step::start(db, &self.space));
        let (may_have_more, mut more) = (removal.proceed(db, self, step)?, 0);
        if may_have_more && let Choice::Copies { rank, .. } = removal.choice {
            let mut matches = Matches::past(self, element, rank, reverse);
            while more < removal.left && matches.next(db, self)?.is_some() {
                more += 1;
            }
        }
        let removed = most - removal.left + more;
        Removal { left: more, ..removal }.put_off(db, self).map(|()| removed)
    }
}

/// Finds the copies of an element.
pub struct Matches<'a> {
    walk: Walk,
    element: &'a [u8],
    ranks: Range<u64>,
    reverse: bool,
}

impl<'a> Matches<'a> {
    /// Among the first or the last `most` of a list.
    pub fn new(list: &List, element: &'a [u8], most: u64, reverse: bool) -> Self {
        let (len, most) = (list.len(), most.min(list.len()));
        let ranks = if reverse { len - most..len } else { 0..most };
        Self { walk: Walk::new(ranks.clone(), reverse), element, ranks, reverse }
    }

    /// From a rank on, or backwards from before it.
    fn past(list: &List, element: &'a [u8], rank: u64, reverse: bool) -> Self {
        let ranks = if reverse { 0..rank } else { rank..list.len() };
        Self { walk: Walk::new(ranks.clone(), reverse), element, ranks, reverse }
    }

    pub fn next(&mut self, db: &mut Db, list: &mut List) -> Result<Option<u64>> {
        while let Some(matches) = self.walk.next_is(db, list, self.element)? {
            let rank = if self.reverse { self.ranks.next_back() } else { self.ranks.next() };
            if matches {
                return Ok(rank);
            }
        }
        Ok(None)
    }
}
