//! The keys that a damaged block may have held.
//!
//! ```text
//! gap:  depth | the block | lower | upper, or nothing | families u8 | filter      (strings are a length and bytes)
//! ```
//!
//! A gap lies under its run's entries and over the deeper runs. A key that it covers, and that has no entry above
//! it, gives an error: whatever is found below may be out of date. So a compaction leaves such keys' entries where they
//! are.

use super::Depth;
use super::filter::{Families, FilterHash};
use super::node::{Cell, Child, Node};
use crate::codec::{Reader, Writer};
use crate::error::{Error, Result};
use alloc::sync::Arc;
use alloc::vec::Vec;
use pavo_api::{Mapping, PageNo};

#[derive(Clone, Debug)]
pub struct Gap {
    pub(crate) depth: Depth,
    page: PageNo,
    lower: Vec<u8>,
    upper: Option<Vec<u8>>,
    families: Families,
    /// Empty unless the block was a leaf with a parent.
    filter: Vec<u8>,
}

pub(crate) type Gaps = Vec<Arc<Gap>>;

/// A node on the way down from a root, and the cell that was taken.
#[derive(Clone, Copy)]
pub(crate) struct Turn {
    pub node: Child,
    pub index: usize,
}

/// The first key after all that start with `prefix`, if there is one.
fn after(prefix: &[u8]) -> Option<Vec<u8>> {
    let last = prefix.iter().rposition(|&byte| byte != 0xff)?;
    Some([&prefix[..last], &[prefix[last] + 1]].concat())
}

fn held_key(node: &Node<'_>, cell: &Cell<'_>) -> Vec<u8> {
    [node.prefix, cell.suffix].concat()
}

impl Gap {
    /// For whatever the last turn leads to: a node, or in a leaf a long key. With no turn, that is the root.
    pub(crate) fn at(
        mapping: &Mapping,
        (depth, root_height): (Depth, u8),
        turns: impl Iterator<Item = Turn>,
        page: PageNo,
    ) -> Result<Self> {
        let mut gap =
            Self { depth, page, lower: Vec::new(), upper: None, families: Families::default(), filter: Vec::new() };
        for (turn, height) in turns.zip((0..=root_height).rev()) {
            turn.node.read(mapping, |payload| gap.narrow(Node::at_height(payload, height)?, turn.index))?;
        }
        Ok(gap)
    }

    fn narrow(&mut self, node: Node<'_>, index: usize) -> Option<()> {
        let cell = node.cell(index)?;
        self.lower = held_key(&node, &cell);
        let upper = match node.cell(index + 1) {
            _ if node.height == 0 => after(&self.lower),
            Some(next) if next.long.is_some() => after(&held_key(&node, &next)),
            next => next.map(|next| held_key(&node, &next)),
        };
        self.upper = upper.or(self.upper.take());
        if node.height == 1 {
            (self.families, self.filter) = (cell.families(), cell.filter().to_vec());
        }
        Some(())
    }

    pub fn page(&self) -> PageNo {
        self.page
    }

    pub fn lower(&self) -> &[u8] {
        &self.lower
    }

    /// It is not part of the gap.
    pub fn upper(&self) -> Option<&[u8]> {
        self.upper.as_deref()
    }

    pub fn error(&self) -> Error {
        Error::Lost(self.page)
    }

    fn may_have(&self, key_or_family: &[u8]) -> bool {
        FilterHash::new(key_or_family).may_be_in(&self.filter)
    }

    pub(crate) fn covers(&self, key: &[u8]) -> bool {
        self.lower() <= key
            && self.upper().is_none_or(|upper| key < upper)
            && self.may_have(key)
            && self.families.lengths().filter_map(|len| key.get(..len)).all(|family| self.may_have(family))
    }

    /// Whether it may cover a key from `lower` up to but not including `upper`.
    pub(crate) fn meets(&self, lower: &[u8], upper: Option<&[u8]>) -> bool {
        let is_all_in = |family: &&[u8]| after(family).is_none_or(|end| upper.is_some_and(|upper| *upper <= *end));
        let mut families = self.families.lengths().filter_map(|len| lower.get(..len)).filter(is_all_in);
        upper.is_none_or(|upper| self.lower() < upper && lower < upper)
            && self.upper().is_none_or(|end| lower < end)
            && families.all(|family| self.may_have(family))
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        self.depth.encode(out);
        out.varint(self.page.0);
        out.string(&self.lower);
        out.string(self.upper().unwrap_or_default());
        out.u8(self.families.0);
        out.string(&self.filter);
    }

    pub(crate) fn decode(from: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            depth: Depth::decode(from)?,
            page: PageNo(from.varint()?),
            lower: from.string()?.to_vec(),
            upper: Some(from.string()?.to_vec()).filter(|upper| !upper.is_empty()),
            families: Families(from.u8()?),
            filter: from.string()?.to_vec(),
        })
    }
}
