//! A level: a copy-on-write B-tree on the volume.
//!
//! All leaves are at height 0, and no node is empty. An index cell's key is exactly the first key below it. Each cell
//! at height 1 also holds a Bloom filter of its leaf, so a lookup reads a leaf only if the key is likely to be there,
//! and a spill rewrites the filters of just those leaves that it touches.
//!
//! An index node is written twice, so damage to one block costs at most a leaf. The root is an index node, so that leaf's
//! filter says which keys it cannot have held. Format 1 kept neither rule, and the scrub rewrites what it left.

mod build;
mod detour;
mod excerpt;
pub(crate) mod filter;
mod gap;
pub(crate) mod inspect;
pub(crate) mod long_key;
pub(crate) mod node;
mod rewrite;
pub(crate) mod search;
mod walk;

use crate::address::Link;
use crate::codec::{Reader, Writer};
use crate::limits::SHORT_KEY_MAX_BYTES;
use alloc::vec::Vec;
pub(crate) use detour::Detour;
pub use gap::Gap;
pub(crate) use gap::Gaps;
use node::Child;
use pavo_api::block::BLOCK_BYTES;
pub(crate) use rewrite::{Edit, Ledger, Pages, Rewrite, Role};
pub(crate) use walk::Walker;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Root {
    /// Absent if the level is empty.
    pub link: Option<Link>,
    pub mirror: Link,
    pub height: u8,
    pub pages: u64,
    pub entries: u64,
    pub tombstones: u64,
    /// Entries, tombstones among them, that may hide a live one in a deeper level.
    pub shadowing: u64,
}

pub(crate) type Roots = [Root; crate::class::LEVELS];

impl Root {
    #[inline]
    pub fn child(&self) -> Option<Child> {
        self.link.map(|link| Child { link, mirror: self.mirror })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.u64(self.link.map_or(0, |link| link.0));
        out.u64(self.mirror.0);
        out.u8(self.height);
        for count in [self.pages, self.entries, self.tombstones, self.shadowing] {
            out.varint(count);
        }
    }

    pub fn decode(from: &mut Reader<'_>, format: u32) -> Option<Self> {
        Some(Self {
            link: Some(Link(from.u64()?)).filter(|link| link.0 != 0),
            mirror: Link(if format > 1 { from.u64()? } else { 0 }),
            height: from.u8()?,
            pages: from.varint()?,
            entries: from.varint()?,
            tombstones: from.varint()?,
            shadowing: from.varint()?,
        })
    }
}

/// The most that an entry takes in a level.
pub(crate) fn weight(key: &[u8], value: &[u8]) -> usize {
    let long = if key.len() > SHORT_KEY_MAX_BYTES { BLOCK_BYTES + SHORT_KEY_MAX_BYTES } else { 0 };
    key.len() + value.len() + node::CELL_OVERHEAD_BYTES + long
}
