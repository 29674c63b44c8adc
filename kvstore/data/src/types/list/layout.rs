//! A list: up to a leaf's worth of items at each end, in the metadata record, and a counted tree for those between.
//!
//! ```text
//! body   length, items at the left | length, items at the right | tree
//! ```
//!
//! So most pushes and pops write one record, which is edited in place. A full end becomes a leaf, and an empty one
//! takes a leaf over.

use crate::codec::fields::{Fields, damaged, put_number};
use crate::limits::{LIST_ROOT_MAX_BYTES, NODE_MAX_BYTES};
use crate::prelude::*;
use crate::types::collection::node::{self, NewItem, Node, count_under, items};
use crate::types::collection::removal::{Choice, Ranked, Removal, Step};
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
    /// By [`End`], where its items are in the body. Each has them in the list's order.
    ends: [Range<usize>; 2],
    pub(in crate::types) middle: Tree,
    len: u64,
}

impl Collection for List {
    const KIND: Kind = Kind::List;

    fn decode(space: Space, summary: Summary, mut body: Draft) -> Result<Self> {
        if body.is_empty() {
            body.splice(0..0, &[0, 0]);
        }
        let mut fields = Fields(&body);
        let mut next_end = || {
            let (len, end) = (fields.bytes()?.len(), body.len() - fields.0.len());
            Ok::<_, Error>(end - len..end)
        };
        let ends = [next_end()?, next_end()?];
        let middle = Tree::within(body, ends[1].end, Some(LIST_ROOT_MAX_BYTES))?;
        Ok(Self { space, ends, middle, len: summary.len })
    }

    fn body(&mut self) -> &Draft {
        self.middle.body()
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
    fn leaf_at(&mut self, db: &mut Db, rank: u64, ahead: i64) -> Result<(Rc<Node>, u64)> {
        let middle_start = count_under(self.end(End::Left), true);
        let middle_end = middle_start + self.middle.len();
        if rank < middle_start {
            Ok((Rc::new(Node::new(self.end(End::Left))), 0))
        } else if rank >= middle_end {
            Ok((Rc::new(Node::new(self.end(End::Right))), middle_end))
        } else {
            let (leaf, first) = self.middle.leaf_at(db, &mut self.space, rank - middle_start, ahead)?;
            Ok((leaf, middle_start + first))
        }
    }

    fn records(&mut self) -> &mut Space {
        &mut self.space
    }
}

impl Ranked for List {
    fn remove_run(&mut self, db: &mut Db, ranks: Range<u64>) -> Result<u64> {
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

    fn cut(&mut self, db: &mut Db, ranks: Range<u64>) -> Result {
        self.empty_ends(db)?;
        self.len -= ranks.end - ranks.start;
        self.middle.cut(db, &mut self.space, ranks)
    }
}

impl List {
    #[inline]
    pub(in crate::types) fn end(&self, end: End) -> &[u8] {
        &self.middle.owner()[self.ends[end as usize].clone()]
    }

    fn splice_end(&mut self, end: End, old: Range<usize>, new: &[u8]) {
        let (length_at, near) = (if end == End::Left { 0 } else { self.ends[0].end }, self.ends[end as usize].clone());
        let (len, mut start) = (near.len() - old.len() + new.len(), NewItem::new());
        put_number(&mut start, len as u64);
        let moved = length_at + start.len()..length_at + start.len() + len;
        // A change right behind the length is one edit with it.
        if old.start == 0 && start.try_extend_from_slice(new).is_ok() {
            self.middle.splice_owner(length_at..near.start + old.end, &start);
        } else {
            self.middle.splice_owner(near.start + old.start..near.start + old.end, new);
            self.middle.splice_owner(length_at..near.start, &start);
        }
        if end == End::Left {
            self.ends[1] = self.ends[1].start + moved.end - near.end..self.ends[1].end + moved.end - near.end;
        }
        (self.ends[end as usize], self.space.changed) = (moved, true);
    }

    fn take_end(&mut self, end: End) -> Node {
        let near = Node::new(self.end(end));
        self.splice_end(end, 0..near.len(), &[]);
        near
    }

    pub fn push(&mut self, db: &mut Db, end: End, element: &[u8]) -> Result {
        let mut item = NewItem::new();
        node::encode(db, &mut self.space, &mut item, element, 0, &[])?;
        if self.ends[end as usize].len() + item.len() > NODE_MAX_BYTES {
            let leaf = self.take_end(end);
            self.middle.add_leaf(db, &mut self.space, end == End::Left, leaf)?;
        }
        let offset = if end == End::Left { 0 } else { self.ends[1].len() };
        self.splice_end(end, offset..offset, &item);
        self.len += 1;
        Ok(())
    }

    /// Takes an element from a list that has one, into `element` if that is given.
    pub fn pop(&mut self, db: &mut Db, end: End, element: Option<&mut Vec<u8>>) -> Result {
        if self.ends[end as usize].is_empty() && self.middle.len() > 0 {
            let rank = if end == End::Left { 0 } else { self.middle.len() - 1 };
            let leaf = self.middle.take_leaf(db, &mut self.space, rank)?;
            self.splice_end(end, 0..0, &leaf);
        }
        let side = [End::Left, End::Right][end as usize ^ usize::from(self.ends[end as usize].is_empty())];
        let near = &self.middle.owner()[self.ends[side as usize].clone()];
        let (offset, item) =
            if end == End::Left { items(near).next() } else { items(near).last() }.ok_or_else(damaged)?;
        match (element, item.key()) {
            (Some(element), (_, Some(blob))) => self.space.read_blob(db, blob, element)?,
            (Some(element), (key, None)) => prepare(db, element, key.len()).map(|()| element.extend_from_slice(key))?,
            (None, _) => {}
        }
        item.release(db, &mut self.space)?;
        self.splice_end(side, offset..offset + item.0.len(), &[]);
        self.len -= 1;
        Ok(())
    }

    /// Moves their items into the tree's leaves, half a node at a time.
    fn empty_ends(&mut self, db: &mut Db) -> Result {
        for end in [End::Left, End::Right] {
            if self.ends[end as usize].is_empty() {
                continue;
            }
            let (near, mut rank) = (self.take_end(end), if end == End::Left { 0 } else { self.middle.len() });
            let half = items(&near).map(|(offset, _)| offset).find(|&offset| offset >= NODE_MAX_BYTES / 2);
            let (first, second) = near.split_at(half.unwrap_or(near.len()));
            for part in [first, second].into_iter().filter(|part| !part.is_empty()) {
                self.middle.insert_items(db, &mut self.space, rank, part)?;
                rank += count_under(part, true);
            }
        }
        Ok(())
    }

    pub fn insert(&mut self, db: &mut Db, rank: u64, element: &[u8]) -> Result {
        self.empty_ends(db)?;
        let mut item = NewItem::new();
        node::encode(db, &mut self.space, &mut item, element, 0, &[])?;
        self.len += 1;
        self.middle.insert_items(db, &mut self.space, rank, &item)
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
