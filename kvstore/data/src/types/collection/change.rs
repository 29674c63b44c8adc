//! One change to a tree: the way down to its place, and the counts, splits and deletions on the way back up.

use super::node::{self, Item, NO_KEY, NewItem, Node, Spot, branch_value, count_under, items, offset_of};
use super::space::Space;
use crate::codec::fields::damaged;
use crate::limits::{NODE_MAX_BYTES, TREE_KEY_PREFIX_BYTES};
use crate::prelude::*;
use alloc::rc::Rc;
use core::ops::Range;

#[derive(Clone, Copy)]
pub enum Place<'a> {
    Key(&'a [u8]),
    Rank(u64),
    /// In a parent of leaves: before the tree's first leaf, or after its last.
    Beside {
        is_first: bool,
    },
}

/// The branch that leads to a key's spot, with its offset.
#[inline]
pub fn branch_at(node: &[u8], spot: Spot) -> Result<(usize, Item<'_>)> {
    let offset = if spot.found { spot.offset } else { spot.previous };
    Ok((offset, Item::at(node, offset).ok_or_else(damaged)?))
}

/// The branch that leads to a rank, or else the last. With its offset, and how many items come before it.
pub fn branch_of(node: &[u8], rank: u64) -> Result<(usize, Item<'_>, u64)> {
    let (mut before, mut last) = (0, None);
    for (offset, item) in items(node) {
        if rank < before + item.count() {
            return Ok((offset, item, before));
        }
        (before, last) = (before + item.count(), Some(item));
    }
    last.map(|item| (node.len() - item.0.len(), item, before - item.count())).ok_or_else(damaged)
}

pub type Alter<'a> = &'a mut dyn FnMut(&mut Db, &mut Space, &mut Node, Spot) -> Result<Option<i64>>;

pub struct Change<'a> {
    place: Place<'a>,
    alter: Alter<'a>,
    /// Whether the way down has kept to the tree's start, and to its end.
    is_first: bool,
    is_last: bool,
}

#[derive(Clone, Copy)]
pub struct Split {
    is_leaf: bool,
    ordered: bool,
    /// About how much stays in the left half.
    left_bytes: usize,
}

impl<'a> Change<'a> {
    pub fn new(place: Place<'a>, alter: Alter<'a>) -> Self {
        Self { place, alter, is_first: true, is_last: true }
    }

    /// Says how many items it has added under the node, or `None` if it has changed nothing.
    pub fn apply(&mut self, db: &mut Db, space: &mut Space, node: &mut Node, height: u64) -> Result<Option<i64>> {
        let at = |offset| Spot { offset, found: false, previous: 0 };
        let spot = match (self.place, height) {
            (Place::Key(key), 0) => node::search(db, space, node, true, key)?,
            (Place::Rank(rank), 0) => at(offset_of(node, rank)),
            (Place::Beside { is_first }, ..=1) => at(if is_first { 0 } else { node.len() }),
            _ => return self.apply_below(db, space, node, height),
        };
        self.pass(node, spot.offset..spot.offset);
        (self.alter)(db, space, node, spot)
    }

    fn pass(&mut self, node: &[u8], way: Range<usize>) {
        self.is_first &= way.start == 0;
        self.is_last &= way.end == node.len();
    }

    fn apply_below(&mut self, db: &mut Db, space: &mut Space, node: &mut Node, height: u64) -> Result<Option<i64>> {
        let (offset, item, before) = match self.place {
            Place::Key(key) => branch_at(node, node::search(db, space, node, false, key)?).map(|it| (it.0, it.1, 0)),
            Place::Rank(rank) => branch_of(node, rank),
            Place::Beside { is_first } => branch_of(node, if is_first { 0 } else { u64::MAX }),
        }?;
        if let Place::Rank(rank) = &mut self.place {
            *rank -= before;
        }
        let (branch, number, count) = (offset..offset + item.0.len(), item.child(), item.count());
        self.pass(node, branch.clone());
        let mut child = space.take_node(db, number)?;
        let added = self.apply(db, space, Rc::make_mut(&mut child), height - 1)?;
        let count = count.wrapping_add_signed(added.unwrap_or(0));
        if child.is_empty() {
            item.release(db, space)?;
            node.splice(branch, &[]);
            return space.delete_node(db, number).map(|()| added);
        }
        if child.len() > NODE_MAX_BYTES {
            split_child(db, space, (node, branch), Rc::make_mut(&mut child), count, self.split(height - 1))?;
        } else if count != item.count() {
            node.set_count(branch.end, count);
        }
        space.put_node(db, number, child).map(|()| added)
    }

    /// For a node at this height. Growth at either end of the tree leaves full nodes behind it.
    pub fn split(&self, height: u64) -> Split {
        let left_bytes = match (self.is_first, self.is_last) {
            (true, _) => 0,
            (_, true) => NODE_MAX_BYTES,
            _ => NODE_MAX_BYTES / 2,
        };
        Split { is_leaf: height == 0, ordered: matches!(self.place, Place::Key(_)), left_bytes }
    }
}

/// Moves the root's items, with `count` under them, down a level. `split` is for more than a node takes.
#[cold]
pub fn deepen(db: &mut Db, space: &mut Space, root: &mut Node, count: u64, split: Option<Split>) -> Result {
    let (number, mut child) = (space.new_number(db), Node::new(root));
    let branch = NO_KEY.with_value(&branch_value(number, count));
    root.replace(&branch);
    if let Some(split) = split.filter(|_| child.len() > NODE_MAX_BYTES) {
        split_child(db, space, (root, 0..branch.len()), &mut child, count, split)?;
    }
    space.put_node(db, number, Rc::new(child))
}

/// Moves the end of a child, which has `count` items under it, to a new node beside it.
#[inline(never)]
fn split_child(
    db: &mut Db,
    space: &mut Space,
    (parent, branch): (&mut Node, Range<usize>),
    left: &mut Node,
    count: u64,
    split: Split,
) -> Result {
    let least = split.left_bytes.max(left.len() - NODE_MAX_BYTES);
    let (mut last, mut cut) = (0, 0);
    for (offset, _) in items(left).skip(1).take_while(|&(offset, _)| offset <= NODE_MAX_BYTES) {
        (last, cut) = (cut, offset);
        if offset >= least {
            break;
        }
    }
    let (mut right, number) = (Node::new(&left[cut..]), space.new_number(db));
    let moved = count_under(&right, split.is_leaf);
    let (value, first) = (branch_value(number, moved), Item::at(left, cut).ok_or_else(damaged)?);
    let mut new = NewItem::new();
    if !split.is_leaf {
        // The key moves up, with its chunks.
        new = first.with_value(&value);
        right.splice(0..first.0.len(), &NO_KEY.with_value(first.value()));
    } else if split.ordered {
        let (mut low, mut high) = (Vec::new(), Vec::new());
        let low = Item(&left[last..]).whole_key(db, space, &mut low)?;
        let high = first.whole_key(db, space, &mut high)?;
        let shared = low.iter().zip(high).take_while(|(low, high)| low == high).count();
        node::encode(db, space, &mut new, high.get(..=shared).ok_or_else(damaged)?, TREE_KEY_PREFIX_BYTES, &value)?;
    } else {
        new = NO_KEY.with_value(&value);
    }
    left.splice(cut..left.len(), &[]);
    parent.set_count(branch.end, count - moved);
    parent.splice(branch.end..branch.end, &new);
    space.put_node(db, number, Rc::new(right))
}
