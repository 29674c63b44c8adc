//! A counted B+ tree whose nodes are records, and whose root is part of its owner's record.
//!
//! - Every branch counts the items under it, so an item is found by its rank as fast as by its key.
//! - Nodes are reached by number, never by a scan, so deleted records cost a reader nothing.
//! - A node goes when it is empty, and nodes never merge.
//! - A tree is either ordered, and inserted into by key, or a plain sequence, and inserted into by rank.

use super::debris;
use super::node::{self, Item, NO_KEY, branch_value, count_under, items, offset_of, splice};
use super::space::{Space, Tag};
use crate::codec::fields::{Fields, damaged, put_bytes, put_numbers};
use crate::limits::{ELEMENT_CHUNK_BYTES, NODE_MAX_BYTES, TREE_KEY_PREFIX_BYTES, TREE_MAX_ITEMS};
use crate::prelude::*;
use alloc::rc::Rc;
use core::mem;
use core::ops::Range;

#[derive(Clone, Copy)]
enum Place<'a> {
    Key(&'a [u8]),
    Rank(u64),
}

/// Where a [`Place`] falls in its leaf.
#[derive(Clone, Copy)]
struct Spot {
    index: u64,
    offset: usize,
    /// For a key, whether the item there has it.
    found: bool,
}

/// A node on the way down, and the branch that was taken from it.
struct Step {
    number: u64,
    node: Rc<Vec<u8>>,
    changed: bool,
    branch: Range<usize>,
}

#[derive(Default)]
pub struct Tree {
    pub(in crate::types) root: Rc<Vec<u8>>,
    /// Levels below the root.
    pub(in crate::types) height: u64,
    len: u64,
}

/// The branch that leads to `place`, with its offset, and how many items come before it.
fn choose<'n>(db: &mut Db, space: &mut Space, node: &'n [u8], place: &mut Place) -> Result<(usize, Item<'n>, u64)> {
    let (index, rank) = match *place {
        Place::Key(key) => {
            node::search(db, space, node, 1, key).map(|(at, found)| (at - usize::from(!found), u64::MAX))?
        }
        Place::Rank(rank) => (usize::MAX, rank),
    };
    let mut before = 0;
    for (at, (offset, item)) in items(node).enumerate() {
        if at == index || rank < before + item.count() || offset + item.0.len() == node.len() {
            if let Place::Rank(rank) = place {
                *rank -= before;
            }
            return Ok((offset, item, before));
        }
        before += item.count();
    }
    Err(damaged())
}

fn locate(db: &mut Db, space: &mut Space, leaf: &[u8], place: Place) -> Result<Spot> {
    let (index, found) = match place {
        Place::Key(key) => node::search(db, space, leaf, 0, key).map(|(index, found)| (index as u64, found))?,
        Place::Rank(rank) => (rank, false),
    };
    Ok(Spot { index, offset: offset_of(leaf, index), found })
}

impl Tree {
    pub fn decode(fields: &mut Fields) -> Result<Self> {
        let [height, len] = fields.numbers()?;
        Ok(Self { height, len, root: Rc::new(fields.bytes()?.to_vec()) })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.reserve(self.root.len() + 16);
        put_numbers(out, [self.height, self.len]);
        put_bytes(out, &self.root);
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Every item, while the root is the only node.
    pub fn root_leaf(&self) -> Option<&[u8]> {
        (self.height == 0).then_some(&self.root)
    }

    /// The leaf of a place, and the rank of its first item. `ahead` items beside it are wanted next, backwards if it
    /// is negative.
    fn descend(&self, db: &mut Db, space: &mut Space, mut place: Place, ahead: i64) -> Result<(Rc<Vec<u8>>, u64)> {
        let (mut node, mut first) = (self.root.clone(), 0);
        for level in (0..self.height).rev() {
            let (offset, item, before) = choose(db, space, &node, &mut place)?;
            if level == 0 && ahead.unsigned_abs() > item.count() {
                prefetch_leaves(db, space, &node, offset, ahead);
            }
            first += before;
            node = space.node(db, item.child(), level > 0)?;
        }
        Ok((node, first))
    }

    pub fn leaf_at(&self, db: &mut Db, space: &mut Space, rank: u64, ahead: i64) -> Result<(Rc<Vec<u8>>, u64)> {
        self.descend(db, space, Place::Rank(rank), ahead)
    }

    /// How many keys are below `key`.
    pub fn rank(&self, db: &mut Db, space: &mut Space, key: &[u8]) -> Result<u64> {
        let (leaf, first) = self.descend(db, space, Place::Key(key), 0)?;
        Ok(first + node::search(db, space, &leaf, 0, key)?.0 as u64)
    }

    pub fn get(&self, db: &mut Db, space: &mut Space, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let (leaf, _) = self.descend(db, space, Place::Key(key), 0)?;
        let spot = locate(db, space, &leaf, Place::Key(key))?;
        Ok(Item::at(&leaf, spot.offset).filter(|_| spot.found).map(|item| item.value().to_vec()))
    }

    /// Adds a key of eight bytes or more to an ordered tree, or replaces its value.
    pub fn put(&mut self, db: &mut Db, space: &mut Space, key: &[u8], value: &[u8]) -> Result {
        self.change(db, space, Place::Key(key), |db, space, leaf, spot| {
            let old = Item::at(leaf, spot.offset).filter(|_| spot.found);
            let mut new = old.map(|old| old.with_value(value)).unwrap_or_default();
            if old.is_none() {
                node::append(db, space, &mut new, key, TREE_KEY_PREFIX_BYTES, value)?;
            }
            let end = spot.offset + old.map_or(0, |old| old.0.len());
            splice(leaf, spot.offset..end, &new);
            Ok(Some((!spot.found).into()))
        })
    }

    /// Gives the value that the key had.
    pub fn remove(&mut self, db: &mut Db, space: &mut Space, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut value = None;
        self.change(db, space, Place::Key(key), |db, space, leaf, spot| {
            let Some(old) = Item::at(leaf, spot.offset).filter(|_| spot.found) else { return Ok(None) };
            old.release(db, space)?;
            value = Some(old.value().to_vec());
            let end = spot.offset + old.0.len();
            splice(leaf, spot.offset..end, &[]);
            Ok(Some(-1))
        })?;
        Ok(value)
    }

    /// Inserts encoded items into a sequence. They must be well under a node in size.
    pub fn insert_items(&mut self, db: &mut Db, space: &mut Space, rank: u64, new: &[u8]) -> Result {
        self.change(db, space, Place::Rank(rank), |_, _, leaf, spot| {
            splice(leaf, spot.offset..spot.offset, new);
            Ok(Some(count_under(new, true) as i64))
        })
    }

    /// Removes the first items of some ranks: those in one leaf, with no more long keys than a step takes. `removed`
    /// gets them, and with them their long keys to release. Says how many they are.
    pub fn remove_run(
        &mut self,
        db: &mut Db,
        space: &mut Space,
        ranks: Range<u64>,
        removed: impl FnOnce(&mut Db, &mut Space, &[u8]) -> Result,
    ) -> Result<u64> {
        let mut count = 0;
        self.change(db, space, Place::Rank(ranks.start), |db, space, leaf, spot| {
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
            splice(leaf, run, &[]);
            Ok(Some(-(count as i64)))
        })?;
        Ok(count)
    }

    /// As [`Self::remove_run`], and releases the long keys.
    pub fn drop_run(&mut self, db: &mut Db, space: &mut Space, ranks: Range<u64>) -> Result<u64> {
        self.remove_run(db, space, ranks, |db, space, run| items(run).try_for_each(|(_, item)| item.release(db, space)))
    }

    /// Makes [`debris`] of the items at some ranks. It reads and writes only the nodes on the way to the two ends.
    pub fn cut(&mut self, db: &mut Db, space: &mut Space, ranks: Range<u64>) -> Result {
        (self.len, space.changed) = (self.len - (ranks.end - ranks.start), true);
        self.root = cut_node(db, space, &self.root, self.height, ranks)?;
        if self.root.is_empty() {
            self.height = 0;
        }
        self.lower_root(db, space)
    }

    pub fn clear(&mut self, db: &mut Db, space: &mut Space) -> Result {
        while self.len > 0 {
            db.pace()?;
            self.drop_run(db, space, 0..self.len)?;
        }
        Ok(())
    }

    /// Lets `change` alter the leaf of a place and say how many items it added, then mends the way back up. `None`
    /// means that it changed nothing.
    fn change(
        &mut self,
        db: &mut Db,
        space: &mut Space,
        mut place: Place,
        change: impl FnOnce(&mut Db, &mut Space, &mut Vec<u8>, Spot) -> Result<Option<i64>>,
    ) -> Result {
        let mut path = Vec::with_capacity(self.height as usize);
        let mut here = Step { number: 0, node: mem::take(&mut self.root), changed: false, branch: 0..0 };
        let mut rank = 0;
        for _ in 0..self.height {
            let (offset, item, before) = choose(db, space, &here.node, &mut place)?;
            let (number, (node, changed)) = (item.child(), space.take_node(db, item.child())?);
            (here.branch, rank) = (offset..offset + item.0.len(), rank + before);
            path.push(mem::replace(&mut here, Step { number, node, changed, branch: 0..0 }));
        }
        let spot = locate(db, space, &here.node, place)?;
        let added = change(db, space, Rc::make_mut(&mut here.node), spot)?;
        here.changed |= added.is_some();
        space.changed |= added.is_some();
        let added = added.unwrap_or(0);
        // Growth at either end leaves full nodes behind it.
        let left_bytes = match rank + spot.index {
            0 => 0,
            rank if rank == self.len => NODE_MAX_BYTES,
            _ => NODE_MAX_BYTES / 2,
        };
        self.len = self.len.wrapping_add_signed(added);
        if self.len > TREE_MAX_ITEMS {
            return Err(format!("ERR a collection holds {TREE_MAX_ITEMS} elements at most").into());
        }
        let mut split = Split { is_leaf: true, ordered: matches!(place, Place::Key(_)), left_bytes };
        while let Some(mut parent) = path.pop() {
            mend(db, space, &mut parent, here, added, split)?;
            (here, split.is_leaf) = (parent, false);
        }
        if here.node.len() > NODE_MAX_BYTES {
            (here.number, here.changed) = (space.new_number(db), true);
            let root = NO_KEY.with_value(&branch_value(here.number, self.len));
            let mut root = Step { number: 0, branch: 0..root.len(), node: Rc::new(root), changed: true };
            mend(db, space, &mut root, here, 0, split)?;
            (here, self.height) = (root, self.height + 1);
        }
        self.root = here.node;
        self.lower_root(db, space)
    }

    fn lower_root(&mut self, db: &mut Db, space: &mut Space) -> Result {
        while self.height > 0
            && let Some(only) = Item::at(&self.root, 0).filter(|first| first.0.len() == self.root.len())
        {
            let child = space.take_node(db, only.child())?.0;
            space.delete_node(db, only.child())?;
            only.release(db, space)?;
            (self.root, self.height) = (child, self.height - 1);
        }
        Ok(())
    }
}

/// Gives what is left of the node.
fn cut_node(db: &mut Db, space: &mut Space, node: &[u8], height: u64, ranks: Range<u64>) -> Result<Rc<Vec<u8>>> {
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
            let (child, _) = space.take_node(db, item.child())?;
            let child = cut_node(db, space, &child, height - 1, start..end)?;
            space.put_node(db, item.child(), child, true)?;
            kept.extend(item.with_value(&branch_value(item.child(), count - (end - start))));
        }
    }
    debris::push(db, space, height, &gone).map(|()| Rc::new(kept))
}

#[derive(Clone, Copy)]
struct Split {
    is_leaf: bool,
    ordered: bool,
    /// About how much stays in the left half.
    left_bytes: usize,
}

/// Stores, splits or deletes a child, and brings its branch up to date.
fn mend(db: &mut Db, space: &mut Space, parent: &mut Step, mut child: Step, added: i64, split: Split) -> Result {
    let branch = Item(&parent.node[parent.branch.clone()]);
    let count = branch.count().wrapping_add_signed(added);
    if child.node.is_empty() {
        branch.release(db, space)?;
        splice(Rc::make_mut(&mut parent.node), parent.branch.clone(), &[]);
        parent.changed = true;
        return space.delete_node(db, child.number);
    }
    if child.node.len() > NODE_MAX_BYTES {
        let right = split_off(db, space, Rc::make_mut(&mut child.node), split)?;
        let left = branch.with_value(&branch_value(child.number, count - Item(&right).count()));
        splice(Rc::make_mut(&mut parent.node), parent.branch.clone(), &[left, right].concat());
        parent.changed = true;
    } else if added != 0 {
        Rc::make_mut(&mut parent.node)[parent.branch.end - 4..][..4].copy_from_slice(&(count as u32).to_le_bytes());
        parent.changed = true;
    }
    space.put_node(db, child.number, child.node, child.changed)
}

/// Moves the end of `left` to a new node, and gives the branch for that.
fn split_off(db: &mut Db, space: &mut Space, left: &mut Vec<u8>, split: Split) -> Result<Vec<u8>> {
    let least = split.left_bytes.max(left.len() - NODE_MAX_BYTES);
    let (mut last, mut cut) = (0, 0);
    for (offset, _) in items(left).skip(1).take_while(|&(offset, _)| offset <= NODE_MAX_BYTES) {
        (last, cut) = (cut, offset);
        if offset >= least {
            break;
        }
    }
    let mut right = left.split_off(cut);
    let number = space.new_number(db);
    let value = branch_value(number, count_under(&right, split.is_leaf));
    let first = Item::at(&right, 0).ok_or_else(damaged)?;
    let mut branch = Vec::new();
    if !split.is_leaf {
        // The key moves up, with its chunks.
        branch = first.with_value(&value);
        let (len, keyless) = (first.0.len(), NO_KEY.with_value(first.value()));
        splice(&mut right, 0..len, &keyless);
    } else if split.ordered {
        let (mut low, mut high) = (Vec::new(), Vec::new());
        let low = Item(&left[last..]).whole_key(db, space, &mut low)?;
        let high = first.whole_key(db, space, &mut high)?;
        let shared = low.iter().zip(high).take_while(|(low, high)| low == high).count();
        node::append(db, space, &mut branch, high.get(..=shared).ok_or_else(damaged)?, TREE_KEY_PREFIX_BYTES, &value)?;
    } else {
        branch = NO_KEY.with_value(&value);
    }
    space.put_node(db, number, Rc::new(right), true)?;
    Ok(branch)
}

fn prefetch_leaves(db: &mut Db, space: &Space, parent: &[u8], offset: usize, ahead: i64) {
    if !db.store().wants_prefetch() {
        return;
    }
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
