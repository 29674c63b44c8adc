//! A node's bytes.
//!
//! ```text
//! node:  stamp u16 | height u8 | its run's label u8 | cells u16 | prefix length u16 | prefix | offsets u16 * (cells + 1) | cells
//! cell:  suffix length u16, top bit set for a long key | suffix | if long: link u64, length u32 | data
//! data:  in a leaf, the value; at height 1, the leaf's link u64 and its filter; above, the child's link and mirror u64
//! ```
//!
//! Nothing here panics on any bytes, because a link may lead to any block.

use super::filter::Families;
use super::long_key::LongKey;
use crate::address::Link;
use crate::class;
use crate::codec::{Reader, compare, padded, shared_len};
use crate::error::Result;
use crate::limits::SHORT_KEY_MAX_BYTES;
use crate::raw::read_linked;
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cmp::Ordering;
use core::hint::select_unpredictable;
use core::ops::Range;
use pavo_api::block::{PAYLOAD_BYTES, Payload};
use pavo_api::{Mapping, warm};

pub(super) const HEADER_BYTES: usize = 8;
/// A cell's offset and suffix length.
pub(super) const CELL_OVERHEAD_BYTES: usize = 4;
pub(super) const LONG: u16 = 0x8000;
/// A search starts loading the cells at the ends of this many equal parts of the node.
const WARMED_PARTS: usize = 8;

/// The way to a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Child {
    pub link: Link,
    /// Its second copy, or zero.
    pub mirror: Link,
}

impl Child {
    /// From the data of a cell at this height.
    #[inline]
    pub fn decode(data: &[u8], height: u8) -> Option<Self> {
        let mut data = Reader(data);
        let link = Link(data.u64()? & !Families::MASK);
        Some(Self { link, mirror: Link(if height > 1 { data.u64().unwrap_or(0) } else { 0 }) })
    }

    #[inline]
    pub fn mirror(self) -> Option<Link> {
        Some(self.mirror).filter(|mirror| mirror.0 != 0)
    }

    /// As [`Link::read`], from whichever copy is whole.
    #[inline(always)]
    pub fn read<R>(mut self, mapping: &Mapping, mut look: impl FnMut(&Payload) -> Option<R>) -> Result<R> {
        loop {
            match (self.link.read(mapping, &mut look), self.mirror()) {
                (Err(_), Some(link)) => self = Self { link, mirror: Link(0) },
                (result, _) => return result,
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Node<'a> {
    bytes: &'a Payload,
    pub height: u8,
    pub prefix: &'a [u8],
    offsets: &'a [[u8; 2]],
}

#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    pub suffix: &'a [u8],
    pub long: Option<LongKey>,
    pub data: &'a [u8],
}

impl<'a> Cell<'a> {
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut cell = Reader(bytes);
        let len = cell.u16()?;
        let suffix = cell.take(usize::from(len & !LONG))?;
        let long = if len & LONG == 0 { None } else { Some(LongKey::decode(&mut cell)?) };
        Some(Self { suffix, long, data: cell.0 })
    }

    /// `height` is that of the cell's own node.
    #[inline]
    pub fn child(&self, height: u8) -> Option<Child> {
        Child::decode(self.data, height)
    }

    pub fn families(&self) -> Families {
        Families(((Reader(self.data).u64().unwrap_or(0) & Families::MASK) >> Families::SHIFT) as u8)
    }

    pub fn filter(&self) -> &'a [u8] {
        self.data.get(8..).unwrap_or_default()
    }
}

/// How many of a node's keys are below the one sought, and whether the next one is equal to it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rank {
    pub below: usize,
    pub found: bool,
}

impl Rank {
    /// The last cell whose key is not above the one sought.
    pub fn floor(self) -> Option<usize> {
        (self.below + usize::from(self.found)).checked_sub(1)
    }
}

impl<'a> Node<'a> {
    #[inline]
    pub fn parse(bytes: &'a Payload) -> Option<Self> {
        let mut header = Reader(&bytes[4..]);
        let (cells, prefix_len) = (usize::from(header.u16()?), usize::from(header.u16()?));
        let prefix = header.take(prefix_len)?;
        let (offsets, _) = header.take(2 * (cells + 1))?.as_chunks();
        (cells > 0).then_some(Self { bytes, height: bytes[2], prefix, offsets })
    }

    #[inline]
    pub fn at_height(bytes: &'a Payload, height: u8) -> Option<Self> {
        Self::parse(bytes).filter(|node| node.height == height)
    }

    pub fn label(&self) -> u8 {
        self.bytes[3]
    }

    pub fn cells(&self) -> usize {
        self.offsets.len() - 1
    }

    #[inline]
    fn offset(&self, index: usize) -> Option<usize> {
        self.offsets.get(index).map(|&bytes| u16::from_le_bytes(bytes).into())
    }

    #[inline]
    pub fn cell(&self, index: usize) -> Option<Cell<'a>> {
        Cell::parse(self.bytes.get(self.offset(index)?..self.offset(index + 1)?)?)
    }

    /// The offsets of some cells and of their end, and the cells' bytes.
    #[inline]
    pub fn slice(&self, cells: Range<usize>) -> Option<(&'a [[u8; 2]], &'a [u8])> {
        let bytes = self.bytes.get(self.offset(cells.start)?..self.offset(cells.end)?)?;
        Some((self.offsets.get(cells.start..=cells.end)?, bytes))
    }

    /// The first eight bytes of a cell's suffix, as [`padded`] gives them.
    #[inline(always)]
    fn head(&self, index: usize) -> Option<u64> {
        let cell = self.bytes.get(self.offset(index)?..)?;
        let [low, high, head @ ..] = padded::<10>(cell);
        let beyond = u64::MAX.unbounded_shr(8 * u32::from(u16::from_le_bytes([low, high]) & !LONG));
        Some(u64::from_be_bytes(head) & !beyond)
    }

    /// Finds a key that is not long.
    #[inline]
    pub fn rank(&self, key: &[u8]) -> Option<Rank> {
        let shared = shared_len(key, self.prefix);
        if shared < self.prefix.len() {
            let after = key.get(shared) > self.prefix.get(shared);
            return Some(Rank { below: if after { self.cells() } else { 0 }, found: false });
        }
        if self.height <= 1 {
            (1..WARMED_PARTS)
                .filter_map(|part| self.offset(part * self.cells() / WARMED_PARTS))
                .for_each(|at| warm(self.bytes, at, 1));
        }
        let wanted = &key[shared..];
        let wanted_head = u64::from_be_bytes(padded(wanted));
        let (mut low, mut high) = (0, self.cells());
        while low < high {
            let middle = low.midpoint(high);
            let head = self.head(middle)?;
            let mut is_below = head < wanted_head;
            if head == wanted_head {
                let cell = self.cell(middle)?;
                match compare(cell.suffix, wanted) {
                    Ordering::Equal if cell.long.is_none() => return Some(Rank { below: middle, found: true }),
                    order => is_below = order.is_lt(),
                }
            }
            low = select_unpredictable(is_below, middle + 1, low);
            high = select_unpredictable(is_below, high, middle);
        }
        Some(Rank { below: low, found: false })
    }

    /// Replaces `key` with as much of a cell's key as the node holds.
    #[inline]
    pub fn copy_key(&self, cell: &Cell<'_>, key: &mut Vec<u8>) {
        key.clear();
        key.extend_from_slice(self.prefix);
        key.extend_from_slice(cell.suffix);
    }

    /// How a cell's key compares with any key. It may read the volume, so the node must be a copy.
    #[inline]
    pub fn compare(&self, mapping: &Mapping, cell: &Cell<'_>, key: &[u8]) -> Result<Ordering> {
        let shared = shared_len(self.prefix, key);
        if shared < self.prefix.len() {
            return Ok(self.prefix.get(shared).cmp(&key.get(shared)));
        }
        let Some(long) = cell.long else { return Ok(compare(cell.suffix, &key[shared..])) };
        match compare(cell.suffix, key.get(shared..key.len().min(SHORT_KEY_MAX_BYTES)).unwrap_or_default()) {
            Ordering::Equal if key.len() <= SHORT_KEY_MAX_BYTES => Ok(Ordering::Greater),
            Ordering::Equal => long.compare(mapping, key),
            order => Ok(order),
        }
    }
}

/// A node copied out of the mapping, for work that switches fibers while it looks at it.
pub(crate) struct NodeCopy {
    link: Link,
    bytes: Box<Payload>,
}

impl NodeCopy {
    pub fn load(mapping: &Mapping, child: Child, height: u8) -> Result<Self> {
        let mut bytes = Box::new([0; PAYLOAD_BYTES]);
        child.read(mapping, |payload| {
            bytes.copy_from_slice(payload);
            Node::at_height(&bytes, height).map(|_| ())
        })?;
        Ok(Self { link: child.link, bytes })
    }

    /// One copy, past the cache.
    pub fn load_raw(mapping: &Mapping, link: Link, height: u8) -> Result<Self> {
        let mut block = read_linked(mapping, link, class::node(1, height))?;
        block.truncate(PAYLOAD_BYTES);
        let bytes: Box<Payload> = block.try_into().expect("it was cut to that length");
        Node::at_height(&bytes, height).ok_or_else(|| link.damaged("it is not the block that was written there"))?;
        Ok(Self { link, bytes })
    }

    #[inline]
    pub fn node(&self) -> Node<'_> {
        Node::parse(&self.bytes).expect("it was parsed when it was loaded")
    }

    #[inline]
    pub fn checked<T>(&self, part: Option<T>) -> Result<T> {
        part.ok_or_else(|| self.link.damaged("a cell is malformed"))
    }

    /// Finds any key.
    pub fn rank(&self, mapping: &Mapping, key: &[u8]) -> Result<Rank> {
        let node = self.node();
        let (mut low, mut high) = (0, node.cells());
        while low < high {
            let middle = low.midpoint(high);
            match node.compare(mapping, &self.checked(node.cell(middle))?, key)? {
                Ordering::Less => low = middle + 1,
                Ordering::Equal => return Ok(Rank { below: middle, found: true }),
                Ordering::Greater => high = middle,
            }
        }
        Ok(Rank { below: low, found: false })
    }
}

/// Runs `look` on a node and the key's rank in it. `look` is bound by the rules of [`Mapping::read`].
#[inline(always)]
pub(crate) fn with_rank<R>(
    mapping: &Mapping,
    child: Child,
    height: u8,
    key: &[u8],
    mut look: impl FnMut(Node<'_>, Rank) -> Option<R>,
) -> Result<R> {
    let known = if key.len() > SHORT_KEY_MAX_BYTES { Some(rank_long(mapping, child, height, key)?) } else { None };
    child.read(mapping, |payload| {
        let node = Node::at_height(payload, height)?;
        look(node, known.or_else(|| node.rank(key))?)
    })
}

#[cold]
fn rank_long(mapping: &Mapping, child: Child, height: u8, key: &[u8]) -> Result<Rank> {
    NodeCopy::load(mapping, child, height)?.rank(mapping, key)
}
