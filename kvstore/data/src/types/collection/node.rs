//! A tree's node: items side by side, with no header.
//!
//! ```text
//! item     key length (1) | long flag (1 bit), value length (7 bits) | key | value
//! long     the key field is: a prefix of the key | the key's length (4) | the number of its chunks (8)
//! branch   the value is: the child's number (8) | how many items are under it (4)
//! ```
//!
//! Numbers are little-endian. A branch's key is a lower bound for its child, but the first one is never compared.

use super::space::{Blob, Space};
use crate::limits::{INLINE_KEY_MAX_BYTES, NODE_MAX_BYTES};
use crate::prelude::*;
use core::cmp::Ordering;
use core::ops::Range;

const LONG: u8 = 0x80;
const BLOB_BYTES: usize = 12;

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

    /// What the node holds of the key, and where the whole is if that is not all.
    #[inline]
    pub fn key(self) -> (&'a [u8], Option<Blob>) {
        match self.key_field().split_last_chunk::<BLOB_BYTES>().filter(|_| self.0[1] & LONG != 0) {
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
        little_endian::<8>(self.value())
    }

    #[inline]
    pub fn count(self) -> u64 {
        self.0.last_chunk().map_or(0, |&count| u32::from_le_bytes(count).into())
    }

    /// This item's key, which it goes on owning, with another value.
    pub fn with_value(self, value: &[u8]) -> Vec<u8> {
        [&[self.0[0], self.0[1] & LONG | value.len() as u8], self.key_field(), value].concat()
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

/// Appends an item. Of a long key, the node keeps `prefix_len` bytes.
pub fn append(
    db: &mut Db,
    space: &mut Space,
    out: &mut Vec<u8>,
    key: &[u8],
    prefix_len: usize,
    value: &[u8],
) -> Result {
    debug_assert!(value.len() < usize::from(LONG));
    if key.len() <= INLINE_KEY_MAX_BYTES {
        out.reserve(2 + key.len() + value.len());
        out.extend([key.len() as u8, value.len() as u8]);
        out.extend_from_slice(key);
    } else {
        let len = u32::try_from(key.len()).map_err(|_| "ERR an element must be smaller than 4 GiB")?;
        let number = space.write_blob(db, key)?.number;
        out.extend([(prefix_len + BLOB_BYTES) as u8, LONG | value.len() as u8]);
        out.extend_from_slice(&key[..prefix_len]);
        out.extend(len.to_le_bytes());
        out.extend(number.to_le_bytes());
    }
    out.extend_from_slice(value);
    Ok(())
}

pub fn branch_value(child: u64, count: u64) -> [u8; 12] {
    *(u128::from(count) << 64 | u128::from(child)).to_le_bytes().first_chunk().expect("12 of 16 bytes")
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

/// As `Vec::splice`, but by block moves.
pub fn splice(node: &mut Vec<u8>, old: Range<usize>, new: &[u8]) {
    let (old_len, new_len) = (node.len(), node.len() - old.len() + new.len());
    node.resize(old_len.max(new_len), 0);
    node.copy_within(old.end..old_len, old.start + new.len());
    node[old.start..][..new.len()].copy_from_slice(new);
    node.truncate(new_len);
}

/// Binary search of an ordered node, past its first `skip` items. Gives the index of the first item that is not
/// below `key`, and whether it is equal.
pub fn search(db: &mut Db, space: &mut Space, node: &[u8], skip: usize, key: &[u8]) -> Result<(usize, bool)> {
    // The smallest item of an ordered node has an eight-byte key.
    let mut offsets = [0; NODE_MAX_BYTES / 10 + 1];
    let count = offsets.iter_mut().zip(items(node)).map(|(place, (offset, _))| *place = offset as u16).count();
    let (mut low, mut high) = (skip, count);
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
