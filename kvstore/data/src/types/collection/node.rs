//! A tree's node: items side by side, with no header.
//!
//! ```text
//! item     key length (1) | long flag (1 bit), value length (7 bits) | key | value
//! long     the key field is: a prefix of the key | the key's length (4) | the number of its chunks (8)
//! branch   the value is: the child's number (1 to 8) | how many items are under it (4)
//! ```
//!
//! Numbers are little-endian. A branch's key is a lower bound for its child, but the first one is never compared.

use super::space::{Blob, Space};
use crate::codec::fields::put_slice;
use crate::limits::{INLINE_KEY_MAX_BYTES, NODE_MAX_BYTES};
use crate::prelude::*;
use arrayvec::ArrayVec;
use core::cmp::Ordering;
use core::ops::{Deref, Range};

const LONG: u8 = 0x80;
const BLOB_BYTES: usize = 12;

const COUNT_BYTES: usize = 4;
const ITEM_MAX_BYTES: usize = 2 + INLINE_KEY_MAX_BYTES + LONG as usize - 1;

/// A node's items. A root's are the end of its owner's body, which is edited in place.
#[derive(Clone, Default)]
pub struct Node {
    pub(super) body: Draft,
    pub(super) start: usize,
    pub(super) is_changed: bool,
}

impl Deref for Node {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.body[self.start..]
    }
}

impl Node {
    /// One that has no record yet.
    pub fn new(items: &[u8]) -> Self {
        Self { body: items.to_vec().into(), start: 0, is_changed: true }
    }

    #[inline]
    pub fn splice(&mut self, old: Range<usize>, new: &[u8]) {
        self.body.splice(self.start + old.start..self.start + old.end, new);
        self.is_changed = true;
    }

    pub fn replace(&mut self, items: &[u8]) {
        self.splice(0..self.len(), items);
    }

    /// For the branch that ends at this offset.
    pub fn set_count(&mut self, end: usize, count: u64) {
        match (count as u32).to_le_bytes() {
            [low, high @ ..] if self[..end].ends_with(&high) => self.body.set(self.start + end - COUNT_BYTES, low),
            count => self.splice(end - COUNT_BYTES..end, &count),
        }
        self.is_changed = true;
    }
}

pub type NewItem = ArrayVec<u8, ITEM_MAX_BYTES>;

/// One item's bytes.
#[derive(Clone, Copy)]
pub struct Item<'a>(pub &'a [u8]);

impl<'a> Item<'a> {
    /// The item that starts at `offset`, unless the node ends there.
    #[inline]
    pub fn at(node: &'a [u8], offset: usize) -> Option<Self> {
        let &[key_len, value_len] = node.get(offset..)?.first_chunk()?;
        node.get(offset..offset + 2 + usize::from(key_len) + usize::from(value_len & !LONG)).map(Self)
    }

    #[inline]
    fn key_field(self) -> &'a [u8] {
        &self.0[2..2 + usize::from(self.0[0])]
    }

    #[inline]
    pub fn value(self) -> &'a [u8] {
        &self.0[2 + usize::from(self.0[0])..]
    }

    #[inline]
    pub fn is_long(self) -> bool {
        self.0[1] & LONG != 0
    }

    /// What the node holds of the key, and where the whole is if that is not all.
    #[inline]
    pub fn key(self) -> (&'a [u8], Option<Blob>) {
        match self.key_field().split_last_chunk::<BLOB_BYTES>().filter(|_| self.is_long()) {
            Some((prefix, blob)) => {
                let (len, number) = blob.split_at(4);
                (prefix, Some(Blob { len: little_endian::<4>(len), number: little_endian::<8>(number) }))
            }
            None => (self.key_field(), None),
        }
    }

    /// The whole key, which is read into `buffer` if it is long.
    #[inline]
    pub fn whole_key(self, db: &mut Db, space: &Space, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        match self.key() {
            (key, None) => Ok(key),
            (_, Some(blob)) => space.read_blob(db, blob, buffer).map(|()| &buffer[..]),
        }
    }

    /// Reads a long key only if its prefix does not decide.
    #[inline]
    pub fn compare(self, db: &mut Db, space: &mut Space, other: &[u8]) -> Result<Ordering> {
        match self.key() {
            (prefix, Some(blob)) if other.starts_with(prefix) => {
                let mut whole = core::mem::take(&mut space.scratch);
                space.read_blob(db, blob, &mut whole)?;
                space.scratch = whole;
                Ok(space.scratch[..].cmp(other))
            }
            (key, _) => Ok(key.cmp(other)),
        }
    }

    pub fn has_key(self, db: &mut Db, space: &mut Space, other: &[u8]) -> Result<bool> {
        match self.key() {
            (key, None) => Ok(key == other),
            (_, Some(blob)) => Ok(blob.len == other.len() as u64 && self.compare(db, space, other)?.is_eq()),
        }
    }

    /// Deletes the chunks of a long key.
    #[inline]
    pub fn release(self, db: &mut Db, space: &mut Space) -> Result {
        self.key().1.map_or(Ok(()), |blob| space.delete_blob(db, blob))
    }

    #[inline]
    pub fn child(self) -> u64 {
        self.value().iter().rev().skip(COUNT_BYTES).fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    #[inline]
    pub fn count(self) -> u64 {
        self.0.last_chunk().map_or(0, |&count| u32::from_le_bytes(count).into())
    }

    /// This item's key, which it goes on owning, with another value.
    pub fn with_value(self, value: &[u8]) -> NewItem {
        let mut item = NewItem::from_iter([self.0[0], self.0[1] & LONG | value.len() as u8]);
        put_slice(&mut item, self.key_field());
        put_slice(&mut item, value);
        item
    }
}

/// The key of a first branch.
pub const NO_KEY: Item<'static> = Item(&[0, 0]);

#[inline]
fn little_endian<const N: usize>(bytes: &[u8]) -> u64 {
    let mut wide = [0; 8];
    wide[..N].copy_from_slice(bytes.first_chunk::<N>().unwrap_or(&[0; N]));
    u64::from_le_bytes(wide)
}

/// Makes an item in `out`, which is empty. Of a long key, the node keeps `prefix_len` bytes.
pub fn encode(
    db: &mut Db,
    space: &mut Space,
    out: &mut NewItem,
    key: &[u8],
    prefix_len: usize,
    value: &[u8],
) -> Result {
    debug_assert!(value.len() < usize::from(LONG));
    if key.len() <= INLINE_KEY_MAX_BYTES {
        put_slice(out, &[key.len() as u8, value.len() as u8]);
        put_slice(out, key);
    } else {
        let len = u32::try_from(key.len()).map_err(|_| "ERR an element must be smaller than 4 GiB")?;
        let number = space.write_blob(db, key)?.number;
        put_slice(out, &[(prefix_len + BLOB_BYTES) as u8, LONG | value.len() as u8]);
        put_slice(out, &key[..prefix_len]);
        put_slice(out, &len.to_le_bytes());
        put_slice(out, &number.to_le_bytes());
    }
    if !value.is_empty() {
        put_slice(out, value);
    }
    Ok(())
}

pub fn branch_value(child: u64, count: u64) -> ArrayVec<u8, 12> {
    let mut value = ArrayVec::new();
    put_slice(&mut value, &child.to_le_bytes()[..=(child | 1).ilog2() as usize / 8]);
    put_slice(&mut value, &(count as u32).to_le_bytes());
    value
}

/// Each item with its offset.
#[inline]
pub fn items(node: &[u8]) -> impl Iterator<Item = (usize, Item<'_>)> {
    let mut end = 0;
    core::iter::from_fn(move || {
        let (offset, item) = (end, Item::at(node, end)?);
        end += item.0.len();
        Some((offset, item))
    })
}

/// The offset of the item with this index, or the node's end.
pub fn offset_of(node: &[u8], index: u64) -> usize {
    items(node).nth(index as usize).map_or(node.len(), |(offset, _)| offset)
}

/// How many items are in the leaves under a node.
pub fn count_under(node: &[u8], is_leaf: bool) -> u64 {
    items(node).map(|(_, item)| if is_leaf { 1 } else { item.count() }).sum()
}

/// Where a key falls in an ordered node: before the first item that is not below it.
#[derive(Clone, Copy)]
pub struct Spot {
    pub offset: usize,
    /// Whether the item there has the key.
    pub found: bool,
    /// The offset of the item before, if there is one.
    pub previous: usize,
}

/// Passes items by the first eight bytes of their keys, and looks closer only where those tie. It shows `passed` each
/// item before the spot.
#[inline(always)]
fn search_with(
    db: &mut Db,
    space: &mut Space,
    node: &[u8],
    is_leaf: bool,
    key: &[u8],
    mut passed: impl FnMut(Item),
) -> Result<Spot> {
    let (mut rest, mut previous, wanted) = (node, node, key.first_chunk().copied().map_or(0, u64::from_be_bytes));
    if !is_leaf && let Some(first) = Item::at(node, 0) {
        passed(first);
        rest = &node[first.0.len()..];
    }
    // What follows a shorter key can only make it seem greater.
    while let Some(&[key_len, value_len, ref start @ ..]) = rest.first_chunk::<10>()
        && u64::from_be_bytes(*start) < wanted
        && let Some((item, after)) = rest.split_at_checked(2 + usize::from(key_len) + usize::from(value_len & !LONG))
    {
        passed(Item(item));
        (previous, rest) = (rest, after);
    }
    let (more, found) = match Item::at(rest, 0).map_or(Ok(Ordering::Greater), |item| item.compare(db, space, key))? {
        Ordering::Less => bisect(db, space, rest, key)?,
        order => (0, order.is_eq()),
    };
    for (_, item) in items(rest).take(more) {
        passed(item);
        (previous, rest) = (rest, &rest[item.0.len()..]);
    }
    Ok(Spot { offset: node.len() - rest.len(), found, previous: node.len() - previous.len() })
}

pub fn search(db: &mut Db, space: &mut Space, node: &[u8], is_leaf: bool, key: &[u8]) -> Result<Spot> {
    search_with(db, space, node, is_leaf, key, |_| {})
}

/// Also says how many items are in the leaves before the spot.
pub fn search_counting(db: &mut Db, space: &mut Space, node: &[u8], is_leaf: bool, key: &[u8]) -> Result<(Spot, u64)> {
    let mut count = 0;
    let spot = search_with(db, space, node, is_leaf, key, |item| count += if is_leaf { 1 } else { item.count() })?;
    Ok((spot, count))
}

/// For items whose first is below `key`. Gives the index of the first that is not, and whether it is equal.
fn bisect(db: &mut Db, space: &mut Space, node: &[u8], key: &[u8]) -> Result<(usize, bool)> {
    // Few items tie as a rule.
    match items(node).nth(1).map_or(Ok(Ordering::Greater), |(_, next)| next.compare(db, space, key))? {
        Ordering::Less => {}
        order => return Ok((1, order.is_eq())),
    }
    // The smallest item of an ordered node is a branch with one byte each for its key and its child.
    let offsets = items(node).map(|(offset, _)| offset as u16).take(NODE_MAX_BYTES / 8);
    let offsets: ArrayVec<u16, { NODE_MAX_BYTES / 8 }> = offsets.collect();
    let (mut low, mut high) = (2, offsets.len());
    while low < high {
        let middle = low.midpoint(high);
        match Item::at(node, offsets[middle].into()).unwrap_or(NO_KEY).compare(db, space, key)? {
            Ordering::Less => low = middle + 1,
            Ordering::Equal => return Ok((middle, true)),
            Ordering::Greater => high = middle,
        }
    }
    Ok((low, false))
}
