//! Pushes and pops. A full end becomes a leaf on its shelf, and a full shelf passes its inner leaves to the tree. An empty
//! end takes the nearest leaf back, and an empty shelf takes several.

use super::layout::{End, List};
use crate::codec::fields::{damaged, put_number};
use crate::limits::{NODE_MAX_BYTES, SHELF_KEPT_LEAVES, SHELF_MAX_LEAVES};
use crate::prelude::*;
use crate::types::collection::node::{self, Item, NO_KEY, NewItem, Node, branch_value, count_under, items, offset_of};
use crate::types::collection::prepare;
use crate::types::collection::tree::too_many;
use Part::{Items, Shelf};
use alloc::rc::Rc;
use core::ops::Range;

/// Of a list's body.
#[derive(Clone, Copy)]
pub enum Part {
    Items(End),
    Shelf(End),
}

impl Part {
    #[inline]
    pub fn index(self) -> usize {
        match self {
            Items(end) => end as usize,
            Shelf(end) => 2 + end as usize,
        }
    }
}

impl End {
    fn other(self) -> Self {
        if self == Self::Left { Self::Right } else { Self::Left }
    }

    /// The item that is nearest to this end, with where it is.
    fn outermost(self, part: &[u8]) -> Option<(Range<usize>, Item<'_>)> {
        let (offset, item) = if self == Self::Left { items(part).next() } else { items(part).last() }?;
        Some((offset..offset + item.0.len(), item))
    }
}

impl List {
    /// The items at the left and at the right, and the branches of their shelves.
    pub(in crate::types) fn parts(&self) -> [&[u8]; 4] {
        self.parts.clone().map(|part| &self.middle.owner()[part])
    }

    #[inline]
    fn part(&self, part: Part) -> &[u8] {
        &self.middle.owner()[self.parts[part.index()].clone()]
    }

    fn splice(&mut self, part: Part, old: Range<usize>, new: &[u8]) {
        let (index, was) = (part.index(), self.parts[part.index()].clone());
        let length_at = index.checked_sub(1).map_or(0, |before| self.parts[before].end);
        let (len, mut start) = (was.len() - old.len() + new.len(), NewItem::new());
        put_number(&mut start, len as u64);
        let now = length_at + start.len()..length_at + start.len() + len;
        // A change right behind the length is one edit with it.
        if old.start == 0 && start.try_extend_from_slice(new).is_ok() {
            self.middle.splice_owner(length_at..was.start + old.end, &start);
        } else {
            self.middle.splice_owner(was.start + old.start..was.start + old.end, new);
            self.middle.splice_owner(length_at..was.start, &start);
        }
        for later in &mut self.parts[index + 1..if self.has_shelves { 4 } else { 2 }] {
            *later = later.start + now.end - was.end..later.end + now.end - was.end;
        }
        (self.parts[index], self.space.changed) = (now, true);
    }

    /// Adds to the side of a part that faces its end of the list.
    fn extend(&mut self, part: Part, new: &[u8]) {
        if matches!(part, Shelf(_)) && !self.has_shelves {
            let at = self.parts[1].end;
            self.middle.splice_owner(at..at, &[0, 0]);
            (self.parts[2], self.parts[3], self.has_shelves) = (at + 1..at + 1, at + 2..at + 2, true);
        }
        let offset = if matches!(part, Items(End::Left) | Shelf(End::Left)) { 0 } else { self.part(part).len() };
        self.splice(part, offset..offset, new);
    }

    fn take(&mut self, part: Part, range: Range<usize>) -> Node {
        let taken = Node::new(&self.part(part)[range.clone()]);
        self.splice(part, range, &[]);
        taken
    }

    pub fn push(&mut self, db: &mut Db, end: End, element: &[u8]) -> Result {
        let mut item = NewItem::new();
        node::encode(db, &mut self.space, &mut item, element, 0, &[])?;
        if self.part(Items(end)).len() + item.len() > NODE_MAX_BYTES {
            self.shelve(db, end)?;
        }
        self.extend(Items(end), &item);
        self.len += 1;
        if self.len > limits::TREE_MAX_ITEMS { Err(too_many()) } else { Ok(()) }
    }

    #[inline(never)]
    fn shelve(&mut self, db: &mut Db, end: End) -> Result {
        if items(self.part(Shelf(end))).count() >= SHELF_MAX_LEAVES {
            self.unshelve(db, end, SHELF_KEPT_LEAVES)?;
        }
        let (leaf, number) = (self.take(Items(end), 0..self.part(Items(end)).len()), self.space.new_number(db));
        self.extend(Shelf(end), &NO_KEY.with_value(&branch_value(number, count_under(&leaf, true))));
        self.space.put_node(db, number, Rc::new(leaf))
    }

    /// Passes all but the outer few of a shelf's leaves to the tree.
    fn unshelve(&mut self, db: &mut Db, end: End, kept: usize) -> Result {
        let shelf = self.part(Shelf(end));
        let inner = match end {
            End::Left => offset_of(shelf, kept as u64)..shelf.len(),
            End::Right => 0..offset_of(shelf, (items(shelf).count() - kept) as u64),
        };
        let branches = self.take(Shelf(end), inner);
        self.middle.add_leaves(db, &mut self.space, end == End::Left, &branches)
    }

    /// Takes an element from a list that has one, into `element` if that is given.
    pub fn pop(&mut self, db: &mut Db, end: End, element: Option<&mut Vec<u8>>) -> Result {
        if self.part(Items(end)).is_empty() {
            self.refill(db, end)?;
        }
        let part = Items(if self.part(Items(end)).is_empty() { end.other() } else { end });
        let (place, item) =
            end.outermost(&self.middle.owner()[self.parts[part.index()].clone()]).ok_or_else(damaged)?;
        match (element, item.key()) {
            (Some(element), (_, Some(blob))) => self.space.read_blob(db, blob, element)?,
            (Some(element), (key, None)) => prepare(db, element, key.len()).map(|()| element.extend_from_slice(key))?,
            (None, _) => {}
        }
        item.release(db, &mut self.space)?;
        self.splice(part, place, &[]);
        self.len -= 1;
        Ok(())
    }

    /// Gives an empty end the items of the nearest leaf, if there is one.
    #[inline(never)]
    fn refill(&mut self, db: &mut Db, end: End) -> Result {
        if self.part(Shelf(end)).is_empty() && self.middle.len() > 0 {
            let part = if self.middle.root_leaf().is_some() { Items(end) } else { Shelf(end) };
            let most = SHELF_MAX_LEAVES - SHELF_KEPT_LEAVES;
            let taken = self.middle.take_leaves(db, &mut self.space, end == End::Left, most)?;
            self.extend(part, &taken);
        }
        let shelf = Shelf(if self.part(Shelf(end)).is_empty() { end.other() } else { end });
        if self.part(Items(end)).is_empty()
            && let Some((place, branch)) = end.outermost(self.part(shelf))
        {
            let number = branch.child();
            let leaf = self.space.take_node(db, number)?;
            self.space.delete_node(db, number)?;
            self.splice(shelf, place, &[]);
            self.extend(Items(end), &leaf);
        }
        Ok(())
    }

    /// Leaves every element in the tree. Items go there half a node at a time.
    pub(super) fn empty_ends(&mut self, db: &mut Db) -> Result {
        for end in [End::Left, End::Right] {
            if !self.part(Shelf(end)).is_empty() {
                self.unshelve(db, end, 0)?;
            }
        }
        for end in [End::Left, End::Right] {
            let len @ 1.. = self.part(Items(end)).len() else { continue };
            let (near, mut rank) =
                (self.take(Items(end), 0..len), if end == End::Left { 0 } else { self.middle.len() });
            let half = items(&near).map(|(offset, _)| offset).find(|&offset| offset >= NODE_MAX_BYTES / 2);
            let (first, second) = near.split_at(half.unwrap_or(len));
            for part in [first, second].into_iter().filter(|part| !part.is_empty()) {
                self.middle.insert_items(db, &mut self.space, rank, part)?;
                rank += count_under(part, true);
            }
        }
        Ok(())
    }
}
