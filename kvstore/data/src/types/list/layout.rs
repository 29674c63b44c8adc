//! A list. From each end inwards it has up to a leaf's worth of items, a *shelf* of a few leaves, and then a counted tree.
//!
//! ```text
//! body   length, items at the left | length, items at the right
//!        | if it is indexed: length, branches of the left shelf | length, branches of the right shelf
//!        | tree
//! ```
//!
//! So most pushes and pops only edit the metadata record, and the first elements at either end are read with no descent.
//! Each part is in the list's order.

use super::ends::Part::{Items, Shelf};
use crate::codec::fields::{Fields, damaged};
use crate::limits::LIST_ROOT_MAX_BYTES;
use crate::prelude::*;
use crate::types::collection::node::{self, NewItem, Node, count_under};
use crate::types::collection::removal::{Choice, Ranked, Removal, Step};
use crate::types::collection::space::Space;
use crate::types::collection::tree::{Tree, leaf_under};
use crate::types::collection::walk::{Leaves, Walk};
use crate::types::collection::{Collection, Summary, debris, keep};
use alloc::rc::Rc;
use core::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Left,
    Right,
}

pub struct List {
    pub(in crate::types) space: Space,
    /// Where the two ends and the two shelves are in the body.
    pub(super) parts: [Range<usize>; 4],
    pub(super) has_shelves: bool,
    /// It holds the whole body.
    pub(in crate::types) middle: Tree,
    pub(super) len: u64,
}

impl Collection for List {
    const KIND: Kind = Kind::List;

    #[inline]
    fn decode(space: Space, summary: Summary, mut body: Draft) -> Result<Self> {
        if body.is_empty() {
            body.splice(0..0, &[0, 0]);
        }
        let (mut fields, mut parts, mut end) = (Fields(&body), [const { 0..0 }; 4], 0);
        for part in &mut parts[..if summary.indexed { 4 } else { 2 }] {
            let len = fields.bytes()?.len();
            end = body.len() - fields.0.len();
            *part = end - len..end;
        }
        let middle = Tree::within(body, end, Some(LIST_ROOT_MAX_BYTES))?;
        Ok(Self { space, parts, has_shelves: summary.indexed, middle, len: summary.len })
    }

    fn body(&mut self) -> &Draft {
        // An end that runs empty takes the next leaf.
        if self.middle.len() > 0 || self.parts[2..].iter().any(|shelf| !shelf.is_empty()) {
            self.middle.keep_base();
        }
        self.middle.body()
    }

    fn summary(&self) -> Summary {
        Summary { len: self.len, indexed: self.has_shelves, ..Summary::default() }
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
        use End::{Left, Right};
        let mut first = 0;
        for part in [Some(Items(Left)), Some(Shelf(Left)), None, Some(Shelf(Right)), Some(Items(Right))] {
            let bytes = part.map_or(&[][..], |part| &self.middle.owner()[self.parts[part.index()].clone()]);
            let count = part.map_or(self.middle.len(), |part| count_under(bytes, matches!(part, Items(_))));
            if rank < first + count {
                let (leaf, before) = match part {
                    Some(Items(_)) => (Rc::new(Node::new(bytes)), 0),
                    Some(Shelf(_)) => leaf_under(db, &mut self.space, (bytes, 0), rank - first, ahead)?,
                    None => self.middle.leaf_at(db, &mut self.space, rank - first, ahead)?,
                };
                return Ok((leaf, first + before));
            }
            first += count;
        }
        Err(damaged())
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
