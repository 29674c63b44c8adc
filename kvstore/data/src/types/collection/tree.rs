//! A counted B+ tree whose nodes are records, and whose root is part of its owner's record.
//!
//! - Every branch counts the items under it, so an item is found by its rank as fast as by its key.
//! - Nodes are reached by number, never by a scan, so deleted records cost a reader nothing.
//! - A node goes when it is empty, and nodes never merge.
//! - A tree is either ordered, and inserted into by key, or a plain sequence, and inserted into by rank.

use super::change::{Alter, Change, Place, branch_at, branch_of, deepen};
use super::debris;
use super::node::{self, Item, NewItem, Node, branch_value, count_under, items, offset_of};
use super::space::{Space, Tag};
use crate::codec::fields::{Fields, damaged, put_bytes, put_numbers};
use crate::limits::{ELEMENT_CHUNK_BYTES, NODE_MAX_BYTES, TREE_KEY_PREFIX_BYTES, TREE_MAX_ITEMS};
use crate::prelude::*;
use alloc::rc::Rc;
use arrayvec::ArrayVec;
use core::cell::RefCell;
use core::ops::Range;

/// ```text
/// height | items | the root's length | the root
/// ```
#[derive(Default)]
pub struct Tree {
    pub(in crate::types) root: Rc<Node>,
    /// Levels below the root.
    pub(in crate::types) height: u64,
    len: u64,
    /// How much of the root's body comes before the tree.
    owner_len: usize,
    /// A lower limit than a node's for the root of a collection that has an id.
    root_max_bytes: Option<usize>,
    /// Where the last descent left the parent of a leaf. The ranks that are wanted next mostly lie there or after it.
    way: RefCell<Option<Way>>,
}

/// A parent of leaves from one branch on, and the ranks under those.
struct Way {
    parent: Rc<Node>,
    offset: usize,
    ranks: Range<u64>,
}

impl Tree {
    /// Copies the tree out of its owner's record.
    pub fn decode(fields: &mut Fields) -> Result<Self> {
        let [height, len] = fields.numbers()?;
        Ok(Self::new(Node::new(fields.bytes()?), height, len))
    }

    #[inline]
    fn new(root: Node, height: u64, len: u64) -> Self {
        Self { root: Rc::new(root), height, len, owner_len: 0, root_max_bytes: None, way: RefCell::default() }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.reserve(self.root.len() + 16);
        put_numbers(out, [self.height, self.len]);
        put_bytes(out, &self.root);
    }

    /// Takes over a body in which the tree follows `owner_len` bytes. If nothing does, it is empty.
    #[inline]
    pub fn within(body: Draft, owner_len: usize, root_max_bytes: Option<usize>) -> Result<Self> {
        let mut fields = Fields(&body[owner_len..]);
        let [height, len, root_len] = if fields.0.is_empty() { [0; 3] } else { fields.numbers()? };
        if root_len != fields.0.len() as u64 {
            return Err(damaged());
        }
        let root = Node { start: body.len() - fields.0.len(), body, is_changed: false };
        Ok(Self { owner_len, root_max_bytes, ..Self::new(root, height, len) })
    }

    /// The bytes before the tree.
    #[inline]
    pub fn owner(&self) -> &[u8] {
        &self.root.body[..self.owner_len]
    }

    /// See [`Draft::keep_base`].
    pub fn keep_base(&mut self) {
        self.way.take();
        Rc::make_mut(&mut self.root).body.keep_base();
    }

    pub fn splice_owner(&mut self, old: Range<usize>, new: &[u8]) {
        self.way.take();
        let root = Rc::make_mut(&mut self.root);
        (self.owner_len, root.start) = (self.owner_len + new.len() - old.len(), root.start + new.len() - old.len());
        root.body.splice(old, new);
    }

    /// The body that [`Self::within`] took, with the tree as it is now.
    pub fn body(&mut self) -> &Draft {
        if self.root.is_changed || self.root.start == self.owner_len {
            let (root, mut numbers) = (Rc::make_mut(&mut self.root), ArrayVec::<u8, 30>::new());
            put_numbers(&mut numbers, [self.height, self.len, root.len() as u64]);
            root.body.splice(self.owner_len..root.start, &numbers);
            root.start = self.owner_len + numbers.len();
        }
        &self.root.body
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Every item, while the root is the only node.
    pub fn root_leaf(&self) -> Option<&[u8]> {
        (self.height == 0).then_some(&self.root)
    }

    /// The leaf of a key, and the rank of its first item.
    fn leaf_of(&self, db: &mut Db, space: &mut Space, key: &[u8]) -> Result<(Rc<Node>, u64)> {
        let (mut node, mut ranks) = (self.root.clone(), 0..self.len);
        for level in (0..self.height).rev() {
            let (spot, counted) = node::search_counting(db, space, &node, false, key)?;
            let (offset, branch) = branch_at(&node, spot)?;
            let (child, count) = (space.node(db, branch.child(), level == 0)?, branch.count());
            let (parent, first) =
                (core::mem::replace(&mut node, child), ranks.start + counted - if spot.found { 0 } else { count });
            if level == 0 {
                self.way.replace(Some(Way { parent, offset, ranks: first..ranks.end }));
            }
            ranks = first..first + count;
        }
        Ok((node, ranks.start))
    }

    /// With the rank of its first item. `ahead` items beside it are wanted next, backwards if it is negative.
    pub fn leaf_at(&self, db: &mut Db, space: &mut Space, rank: u64, ahead: i64) -> Result<(Rc<Node>, u64)> {
        if self.height == 0 {
            return Ok((self.root.clone(), 0));
        }
        let mut way = self.way.borrow_mut();
        let Way { parent, offset, ranks } = match way.as_ref().filter(|way| way.ranks.contains(&rank)) {
            Some(way) => way,
            None => way.insert(self.way_to(db, space, rank)?),
        };
        leaf_under(db, space, (parent, *offset), rank - ranks.start, ahead).map(|(leaf, at)| (leaf, ranks.start + at))
    }

    fn way_to(&self, db: &mut Db, space: &mut Space, rank: u64) -> Result<Way> {
        let (mut parent, mut ranks) = (self.root.clone(), 0..self.len);
        for _ in 1..self.height {
            let (_, branch, before) = branch_of(&parent, rank - ranks.start)?;
            ranks = ranks.start + before..ranks.start + before + branch.count();
            parent = space.node(db, branch.child(), false)?;
        }
        Ok(Way { parent, offset: 0, ranks })
    }

    /// How many keys are below `key`.
    pub fn rank(&self, db: &mut Db, space: &mut Space, key: &[u8]) -> Result<u64> {
        let (leaf, first) = self.leaf_of(db, space, key)?;
        Ok(first + node::search_counting(db, space, &leaf, true, key)?.1)
    }

    pub fn get(&self, db: &mut Db, space: &mut Space, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let (leaf, _) = self.leaf_of(db, space, key)?;
        let spot = node::search(db, space, &leaf, true, key)?;
        Ok(Item::at(&leaf, spot.offset).filter(|_| spot.found).map(|item| item.value().to_vec()))
    }

    /// Adds a key of eight bytes or more to an ordered tree, or replaces its value.
    pub fn put(&mut self, db: &mut Db, space: &mut Space, key: &[u8], value: &[u8]) -> Result {
        self.change(db, space, Place::Key(key), &mut |db, space, leaf, spot| {
            let (old, mut new) = (Item::at(leaf, spot.offset).filter(|_| spot.found), NewItem::new());
            match old {
                Some(old) => new = old.with_value(value),
                None => node::encode(db, space, &mut new, key, TREE_KEY_PREFIX_BYTES, value)?,
            }
            let end = spot.offset + old.map_or(0, |old| old.0.len());
            leaf.splice(spot.offset..end, &new);
            Ok(Some((!spot.found).into()))
        })
    }

    /// Gives the value that the key had.
    pub fn remove(&mut self, db: &mut Db, space: &mut Space, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut value = None;
        self.change(db, space, Place::Key(key), &mut |db, space, leaf, spot| {
            let Some(old) = Item::at(leaf, spot.offset).filter(|_| spot.found) else { return Ok(None) };
            old.release(db, space)?;
            value = Some(old.value().to_vec());
            let end = spot.offset + old.0.len();
            leaf.splice(spot.offset..end, &[]);
            Ok(Some(-1))
        })?;
        Ok(value)
    }

    /// Inserts encoded items into a sequence. They must be well under a node in size.
    pub fn insert_items(&mut self, db: &mut Db, space: &mut Space, rank: u64, new: &[u8]) -> Result {
        self.change(db, space, Place::Rank(rank), &mut |_, _, leaf, spot| {
            leaf.splice(spot.offset..spot.offset, new);
            Ok(Some(count_under(new, true) as i64))
        })
    }

    /// Adds the leaves that a few branches lead to, at the start of a sequence or at its end. No leaf is read.
    pub fn add_leaves(&mut self, db: &mut Db, space: &mut Space, is_first: bool, branches: &[u8]) -> Result {
        if self.height == 0 {
            if self.len > 0 {
                deepen(db, space, Rc::make_mut(&mut self.root), self.len, None)?;
            }
            self.height = 1;
        }
        self.change(db, space, Place::Beside { is_first }, &mut |_, _, parent, spot| {
            parent.splice(spot.offset..spot.offset, branches);
            Ok(Some(count_under(branches, false) as i64))
        })
    }

    /// Removes up to `most` leaves at the start of a sequence or at its end, and gives their branches. If the root is a
    /// leaf, it gives its items.
    pub fn take_leaves(&mut self, db: &mut Db, space: &mut Space, is_first: bool, most: usize) -> Result<Vec<u8>> {
        let (mut taken, is_leaf) = (Vec::new(), self.height == 0);
        self.change(db, space, Place::Beside { is_first }, &mut |_, _, node, _| {
            let part = match is_first {
                _ if is_leaf => 0..node.len(),
                true => 0..offset_of(node, most as u64),
                false => offset_of(node, items(node).count().saturating_sub(most) as u64)..node.len(),
            };
            taken = node[part.clone()].to_vec();
            node.splice(part, &[]);
            Ok(Some(-(count_under(&taken, is_leaf) as i64)))
        })?;
        Ok(taken)
    }

    /// Removes the first items of some ranks: those in one leaf, with no more long keys than a step takes. `removed`
    /// gets them, and with them their long keys to release. Says how many they are.
    pub fn remove_run(
        &mut self,
        db: &mut Db,
        space: &mut Space,
        ranks: Range<u64>,
        removed: &mut dyn FnMut(&mut Db, &mut Space, &[u8]) -> Result,
    ) -> Result<u64> {
        let mut count = 0;
        self.change(db, space, Place::Rank(ranks.start), &mut |db, space, leaf, spot| {
            let (mut run, mut long_bytes) = (spot.offset..spot.offset, 0);
            while count < ranks.end - ranks.start
                && long_bytes < ELEMENT_CHUNK_BYTES as u64
                && let Some(item) = Item::at(leaf, run.end)
            {
                long_bytes += item.key().1.map_or(0, |blob| blob.len);
                (run.end, count) = (run.end + item.0.len(), count + 1);
            }
            if count == 0 {
                return Err(damaged());
            }
            removed(db, space, &leaf[run.clone()])?;
            leaf.splice(run, &[]);
            Ok(Some(-(count as i64)))
        })?;
        Ok(count)
    }

    /// As [`Self::remove_run`], and releases the long keys.
    pub fn drop_run(&mut self, db: &mut Db, space: &mut Space, ranks: Range<u64>) -> Result<u64> {
        self.remove_run(db, space, ranks, &mut |db, space, run| {
            items(run).try_for_each(|(_, item)| item.release(db, space))
        })
    }

    /// Makes [`debris`] of the items at some ranks. It reads and writes only the nodes on the way to the two ends.
    pub fn cut(&mut self, db: &mut Db, space: &mut Space, ranks: Range<u64>) -> Result {
        self.way.take();
        (self.len, space.changed) = (self.len - (ranks.end - ranks.start), true);
        cut_node(db, space, Rc::make_mut(&mut self.root), self.height, ranks)?;
        self.lower_root(db, space)
    }

    pub fn clear(&mut self, db: &mut Db, space: &mut Space) -> Result {
        while self.len > 0 {
            db.pace()?;
            self.drop_run(db, space, 0..self.len)?;
        }
        Ok(())
    }

    /// Lets `alter` change the node of a place and say how many items it added, then mends the way back up. `None`
    /// means that it changed nothing.
    fn change<'a>(&mut self, db: &mut Db, space: &mut Space, place: Place<'a>, alter: Alter<'a>) -> Result {
        self.way.take();
        let (root_max_bytes, mut change) = (self.root_max_bytes(space), Change::new(place, alter));
        let root = Rc::make_mut(&mut self.root);
        let Some(added) = change.apply(db, space, root, self.height)? else { return Ok(()) };
        (self.len, space.changed) = (self.len.wrapping_add_signed(added), true);
        if self.len > TREE_MAX_ITEMS {
            return Err(too_many());
        }
        if root.len() > root_max_bytes {
            deepen(db, space, root, self.len, Some(change.split(self.height)))?;
            self.height += 1;
        }
        if added < 0 { self.lower_root(db, space) } else { Ok(()) }
    }

    fn root_max_bytes(&self, space: &Space) -> usize {
        self.root_max_bytes.filter(|_| space.has_id()).unwrap_or(NODE_MAX_BYTES)
    }

    fn lower_root(&mut self, db: &mut Db, space: &mut Space) -> Result {
        if self.root.is_empty() {
            self.height = 0;
        }
        while self.height > 0
            && let Some(only) = Item::at(&self.root, 0).filter(|first| first.0.len() == self.root.len())
        {
            let child = space.take_node(db, only.child())?;
            if child.len() > self.root_max_bytes(space) {
                return space.put_node(db, only.child(), child);
            }
            space.delete_node(db, only.child())?;
            only.release(db, space)?;
            Rc::make_mut(&mut self.root).replace(&child);
            self.height -= 1;
        }
        Ok(())
    }
}

#[cold]
pub fn too_many() -> Error {
    format!("ERR a collection holds {TREE_MAX_ITEMS} elements at most").into()
}

fn cut_node(db: &mut Db, space: &mut Space, node: &mut Node, height: u64, ranks: Range<u64>) -> Result {
    let (mut kept, mut gone, mut first) = (Vec::new(), Vec::new(), 0);
    for (_, item) in items(node) {
        let count = if height == 0 { 1 } else { item.count() };
        let [start, end] = [ranks.start, ranks.end].map(|rank| rank.saturating_sub(first).min(count));
        first += count;
        if start == end {
            kept.extend_from_slice(item.0);
        } else if end - start == count {
            gone.extend_from_slice(item.0);
        } else {
            let mut child = space.take_node(db, item.child())?;
            cut_node(db, space, Rc::make_mut(&mut child), height - 1, start..end)?;
            space.put_node(db, item.child(), child)?;
            kept.extend_from_slice(&item.with_value(&branch_value(item.child(), count - (end - start))));
        }
    }
    node.replace(&kept);
    debris::push(db, space, height, &gone)
}

/// As [`Tree::leaf_at`], under the branches of a parent from an offset on.
pub fn leaf_under(
    db: &mut Db,
    space: &mut Space,
    (parent, from): (&[u8], usize),
    rank: u64,
    ahead: i64,
) -> Result<(Rc<Node>, u64)> {
    let (offset, branch, before) = branch_of(&parent[from..], rank)?;
    if ahead.unsigned_abs() > branch.count() && db.store().wants_prefetch() {
        prefetch_leaves(db, space, parent, from + offset, ahead);
    }
    Ok((space.node(db, branch.child(), true)?, before))
}

fn prefetch_leaves(db: &mut Db, space: &Space, parent: &[u8], offset: usize, ahead: i64) {
    let mut branches: Vec<_> = items(parent).filter(|&(at, _)| at == offset || (at > offset) == (ahead > 0)).collect();
    if ahead < 0 {
        branches.reverse();
    }
    let mut wanted = ahead.unsigned_abs();
    let needed = branches.iter().take_while(|(_, it)| {
        let left = wanted;
        wanted = left.saturating_sub(it.count());
        left > 0
    });
    space.prefetch(db, Tag::Node, needed.map(|(_, branch)| branch.child().to_be_bytes()));
}
