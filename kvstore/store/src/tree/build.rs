//! Packs a series of cells, in order, into the nodes of one height.
//!
//! Up to two nodes' worth are held back. All nodes of a series but the last two come out full, and those two are evened
//! out, so that no node is left nearly empty.

use super::filter::{self, Families, FilterHash};
use super::long_key::LongKey;
use super::node::{CELL_OVERHEAD_BYTES, Child, HEADER_BYTES, LONG};
use crate::codec::shared_len;
use crate::options::FamilyBytes;
use alloc::vec::Vec;
use core::ops::Range;
use pavo_api::block::{PAYLOAD_BYTES, Payload};

/// A cell in [`Builder::bytes`]: the part of its key that a node holds, its long key if any, then its data.
#[derive(Clone, Copy)]
struct Held {
    start: u32,
    key_len: u16,
    len: u16,
    long: Option<LongKey>,
}

/// What a parent needs to know of a new node.
pub(super) struct Built {
    pub key: Vec<u8>,
    pub long: Option<LongKey>,
    pub data: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Builder {
    bytes: Vec<u8>,
    cells: Vec<Held>,
    /// Where the last node starts, and where the one before it does. Cells before that are ready to be written.
    last: usize,
    previous: usize,
    /// The prefix that the last node's cells share.
    prefix_len: usize,
}

impl Builder {
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    #[inline]
    fn key(&self, index: usize) -> &[u8] {
        let cell = self.cells[index];
        &self.bytes[cell.start as usize..][..usize::from(cell.key_len)]
    }

    #[inline]
    fn size(&self, cells: &Range<usize>, prefix_len: usize) -> usize {
        let last = self.cells[cells.end - 1];
        let bytes = (last.start - self.cells[cells.start].start) as usize + usize::from(last.len);
        HEADER_BYTES + 2 + prefix_len + bytes + cells.len() * CELL_OVERHEAD_BYTES - cells.len() * prefix_len
    }

    fn prefix_len(&self, cells: &Range<usize>) -> usize {
        shared_len(self.key(cells.start), self.key(cells.end - 1))
    }

    fn fits(&self, cells: Range<usize>) -> bool {
        self.size(&cells, self.prefix_len(&cells)) <= PAYLOAD_BYTES
    }

    /// Adds a cell whose key is `prefix` then `suffix`, and gives its data.
    #[inline]
    pub fn push(&mut self, prefix: &[u8], suffix: &[u8], long: Option<LongKey>, data: &[u8]) -> &mut [u8] {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(prefix);
        self.bytes.extend_from_slice(suffix);
        if let Some(long) = long {
            self.bytes.extend_from_slice(&long.encode());
        }
        self.bytes.extend_from_slice(data);
        let (index, key_len) = (self.cells.len(), prefix.len() + suffix.len());
        let len = self.bytes.len() - start;
        self.cells.push(Held { start: start as u32, key_len: key_len as u16, len: len as u16, long });

        let first = self.key(self.last);
        self.prefix_len = if index == 0 { key_len } else { shared_len(&first[..self.prefix_len], self.key(index)) };
        if self.size(&(self.last..index + 1), self.prefix_len) > PAYLOAD_BYTES {
            (self.previous, self.last, self.prefix_len) = (self.last, index, key_len);
        }
        &mut self.bytes[start + len - data.len()..]
    }

    /// Whether the series should take in a neighbour rather than end here.
    pub fn is_underfull(&self) -> bool {
        let count = self.cells.len();
        count == 1 || count > 0 && self.last == 0 && self.size(&(0..count), self.prefix_len) < PAYLOAD_BYTES / 4
    }

    /// The data of the only cell.
    pub fn sole_data(&self) -> Option<&[u8]> {
        let [cell] = self.cells[..] else { return None };
        Some(&self.bytes[usize::from(cell.key_len) + cell.long.map_or(0, |_| LongKey::ENCODED_BYTES)..])
    }

    /// How many cells to write now, while the series goes on.
    pub fn ready(&self) -> Option<usize> {
        Some(self.previous).filter(|&count| count > 0)
    }

    /// How many cells to write next, now that the series has ended.
    pub fn remaining(&self) -> Option<usize> {
        let (count, half) = (self.cells.len(), self.cells.len() / 2);
        match self.last {
            0 => Some(count).filter(|&count| count > 0),
            last if half < last && self.fits(half..count) => Some(half),
            last => Some(last),
        }
    }

    /// Takes the first `count` cells, and lays them out as a node with no stamp yet. `filter` also says whether the run is the deepest.
    pub fn take(
        &mut self,
        count: usize,
        (child, label, height): (Child, u8, u8),
        filter: (FamilyBytes, bool),
        node: &mut Payload,
    ) -> Built {
        let prefix_len = self.prefix_len(&(0..count));
        node[2..4].copy_from_slice(&[height, label]);
        node[4..6].copy_from_slice(&(count as u16).to_le_bytes());
        node[6..8].copy_from_slice(&(prefix_len as u16).to_le_bytes());
        node[HEADER_BYTES..][..prefix_len].copy_from_slice(&self.key(0)[..prefix_len]);
        let offsets = HEADER_BYTES + prefix_len;
        let mut at = offsets + 2 * (count + 1);
        for (index, cell) in self.cells[..count].iter().enumerate() {
            node[offsets + 2 * index..][..2].copy_from_slice(&(at as u16).to_le_bytes());
            let suffix_len = (cell.key_len - prefix_len as u16) | if cell.long.is_some() { LONG } else { 0 };
            node[at..][..2].copy_from_slice(&suffix_len.to_le_bytes());
            let rest = &self.bytes[cell.start as usize..][prefix_len..usize::from(cell.len)];
            node[at + 2..][..rest.len()].copy_from_slice(rest);
            at += 2 + rest.len();
        }
        node[offsets + 2 * count..][..2].copy_from_slice(&(at as u16).to_le_bytes());
        node[at..].fill(0);

        let data = match height {
            0 => self.link_and_filter(child, count, prefix_len, filter),
            _ => [child.link, child.mirror].map(|link| link.0.to_le_bytes()).concat(),
        };
        let built = Built { key: self.key(0).to_vec(), long: self.cells[0].long, data };
        self.forget(count);
        built
    }

    fn link_and_filter(
        &self,
        leaf: Child,
        count: usize,
        prefix_len: usize,
        (family_bytes, is_deepest): (FamilyBytes, bool),
    ) -> Vec<u8> {
        // The keys that may differ in their first so many bytes.
        let keys = |len: usize| (0..if len <= prefix_len { 1 } else { count }).map(|index| self.key(index));
        let firsts = keys(1).filter_map(<[u8]>::first);
        let families = firsts.fold(Families::default(), |families, &first| families.with(family_bytes(first)));
        let mut prefixes: Vec<_> =
            families.lengths().flat_map(|len| keys(len).filter_map(move |key| key.get(..len))).collect();
        prefixes.dedup();
        let mut data = (leaf.link.0 | u64::from(families.0) << Families::SHIFT).to_le_bytes().to_vec();
        data.resize(8 + filter::bytes_for(count + prefixes.len(), is_deepest), 0);
        for member in (0..count).map(|index| self.key(index)).chain(prefixes) {
            FilterHash::new(member).add_to(&mut data[8..]);
        }
        data
    }

    fn forget(&mut self, count: usize) {
        let bytes = self.cells.get(count).map_or(self.bytes.len() as u32, |cell| cell.start);
        self.bytes.drain(..bytes as usize);
        self.cells.drain(..count);
        self.cells.iter_mut().for_each(|cell| cell.start -= bytes);
        self.last = if self.previous == count { self.last - count } else { 0 };
        self.previous = 0;
    }
}
