//! Neighbouring cells of a leaf, copied out of the mapping in one access, and one of them chosen.

use super::node::{Cell, Node};
use crate::address::Link;
use crate::error::Result;
use crate::value;
use alloc::vec::Vec;
use core::ops::Range;
use pavo_api::{Mapping, warm};

/// So that a short walk allocates each buffer once.
const KEY_ROOM_BYTES: usize = 64;
const CELLS_ROOM_BYTES: usize = 1024;
const WARMED_BYTES: usize = 1024;

#[derive(Default)]
pub(super) struct Excerpt {
    leaf: Link,
    cells: Range<usize>,
    /// The offsets that the cells and their end have in the leaf, then the cells.
    bytes: Vec<u8>,
    /// Turns an offset in the leaf into one in those bytes. It wraps.
    shift: usize,
    /// Starts with the leaf's prefix.
    key: Vec<u8>,
    prefix_len: usize,
    value: Range<usize>,
}

#[inline]
fn parse(bytes: &[u8], start: usize, end: usize) -> Option<Cell<'_>> {
    Cell::parse(bytes.get(start..end)?).filter(|cell| value::is_well_formed(cell.data))
}

impl Excerpt {
    pub fn load(&mut self, mapping: &Mapping, leaf: Link, cells: Range<usize>) -> Result<()> {
        self.cells = 0..0;
        self.prefix_len = leaf.read(mapping, |payload| {
            let node = Node::at_height(payload, 0)?;
            let (offsets, bytes) = node.slice(cells.clone())?;
            // What the next excerpt will be, if the walk goes forward.
            warm(
                bytes,
                bytes.len(),
                WARMED_BYTES.min(payload.as_ptr_range().end.addr() - bytes.as_ptr_range().end.addr()),
            );
            self.key.clear();
            self.key.reserve(KEY_ROOM_BYTES);
            self.key.extend_from_slice(node.prefix);
            self.bytes.clear();
            self.bytes.reserve(CELLS_ROOM_BYTES.max(size_of_val(offsets) + bytes.len()));
            self.bytes.extend_from_slice(offsets.as_flattened());
            self.bytes.extend_from_slice(bytes);
            self.shift = size_of_val(offsets).wrapping_sub(u16::from_le_bytes(*offsets.first()?).into());
            Some(node.prefix.len())
        })?;
        (self.leaf, self.cells) = (leaf, cells);
        Ok(())
    }

    #[inline]
    pub fn has(&self, index: usize) -> bool {
        self.cells.contains(&index)
    }

    /// Whether this has that cell of that leaf, and its key is long.
    pub fn has_long_key(&self, leaf: Link, index: usize) -> bool {
        let long = || parse(&self.bytes, self.start(index)?, self.start(index + 1)?)?.long;
        self.leaf == leaf && self.has(index) && long().is_some()
    }

    #[inline]
    pub fn value_at(&self, index: usize) -> Option<&[u8]> {
        self.has(index).then(|| Some(parse(&self.bytes, self.start(index)?, self.start(index + 1)?)?.data))?
    }

    /// Where a cell starts in [`Self::bytes`].
    #[inline]
    fn start(&self, index: usize) -> Option<usize> {
        let offset = *self.bytes.as_chunks().0.get(index - self.cells.start)?;
        Some(self.shift.wrapping_add(u16::from_le_bytes(offset).into()))
    }

    #[inline]
    pub fn choose(&mut self, mapping: &Mapping, index: usize) -> Result<()> {
        let bounds = self.start(index).zip(self.start(index + 1));
        let found = bounds.and_then(|(start, end)| parse(&self.bytes, start, end).zip(Some(end)));
        let (cell, end) = found.ok_or_else(|| self.leaf.damaged("a cell is malformed"))?;
        self.value = end - cell.data.len()..end;
        self.key.truncate(self.prefix_len);
        self.key.extend_from_slice(cell.suffix);
        cell.long.map_or(Ok(()), |long| long.load(mapping, &mut self.key))
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    #[inline]
    pub fn value(&self) -> &[u8] {
        &self.bytes[self.value.clone()]
    }
}
