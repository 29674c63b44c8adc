//! The runs that hold the keys, and their order.
//!
//! ```text
//! roots:  count | count * (depth | link u64 | mirror u64 | height u8 | pages | entries | tombstones | shadowing entries)
//! ```
//!
//! Format 1 has six runs, with no count, depths or mirrors, and a link of 0 for one that is empty.

use super::node::Child;
use crate::address::Link;
use crate::codec::{Reader, Writer};
use crate::limits::RUNS_MAX;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::ops::Deref;

/// A run's place. Of two entries for one key, the deeper is the older. A new run goes above all others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Depth(pub u64);

impl Depth {
    pub const TOP: Self = Self(0);
    /// Below every run. Format 1's are just above it, with their numbers as labels.
    pub const BOTTOM: Self = Self((1 << 56) + 7);

    pub fn above(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    pub fn below(self) -> Self {
        Self(self.0 + 1)
    }

    /// What a run's blocks say of it. Several runs may have one label.
    pub fn label(self) -> u8 {
        self.0 as u8
    }

    pub fn decode(from: &mut Reader<'_>) -> Option<Self> {
        Self::BOTTOM.0.checked_sub(from.varint()?).map(Self)
    }

    pub fn encode(self, out: &mut Vec<u8>) {
        out.varint(Self::BOTTOM.0 - self.0);
    }
}

impl fmt::Display for Depth {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "run {}", Self::BOTTOM.0 - self.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Root {
    pub depth: Depth,
    /// Absent if the run is empty.
    pub link: Option<Link>,
    pub mirror: Link,
    pub height: u8,
    pub pages: u64,
    pub entries: u64,
    pub tombstones: u64,
    /// Entries, tombstones among them, that may hide a live one in a deeper run.
    pub shadowing: u64,
}

impl Root {
    pub fn empty(depth: Depth) -> Self {
        Self { depth, ..Self::default() }
    }

    #[inline]
    pub fn child(&self) -> Option<Child> {
        self.link.map(|link| Child { link, mirror: self.mirror })
    }

    fn decode(from: &mut Reader<'_>, depth: Depth, format: u32) -> Option<Self> {
        Some(Self {
            depth,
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

/// The runs that are not empty, from the top down.
#[derive(Clone, Debug, Default)]
pub(crate) struct Roots(Arc<[Root]>);

impl Deref for Roots {
    type Target = [Root];

    #[inline]
    fn deref(&self) -> &[Root] {
        &self.0
    }
}

impl FromIterator<Root> for Roots {
    fn from_iter<I: IntoIterator<Item = Root>>(roots: I) -> Self {
        Self(roots.into_iter().filter(|root| root.link.is_some()).collect())
    }
}

impl Roots {
    pub fn at(&self, depth: Depth) -> Root {
        self.iter().find(|root| root.depth == depth).copied().unwrap_or(Root::empty(depth))
    }

    /// The runs from one depth to another, both included.
    pub fn between(&self, top: Depth, bottom: Depth) -> &[Root] {
        let rest = &self[self.partition_point(|root| root.depth < top)..];
        &rest[..rest.partition_point(|root| root.depth <= bottom)]
    }

    pub fn set(&mut self, root: Root) {
        let (above, below) =
            (self.between(Depth::TOP, root.depth.above()), self.between(root.depth.below(), Depth::BOTTOM));
        *self = above.iter().chain([&root]).chain(below).copied().collect();
        assert!(self.len() <= RUNS_MAX, "there are too many runs");
    }

    pub fn sum(&self, count: fn(&Root) -> u64) -> u64 {
        self.iter().map(count).sum()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.length(self.len());
        for root in self.iter() {
            root.depth.encode(out);
            out.u64(root.link.map_or(0, |link| link.0));
            out.u64(root.mirror.0);
            out.u8(root.height);
            [root.pages, root.entries, root.tombstones, root.shadowing].into_iter().for_each(|count| out.varint(count));
        }
    }

    pub fn decode(from: &mut Reader<'_>, format: u32) -> Option<Self> {
        let count = if format > 1 { from.varint().filter(|&count| count <= RUNS_MAX as u64)? } else { 6 };
        let root = |left| {
            let depth = if format > 1 { Depth::decode(from)? } else { Depth(Depth::BOTTOM.0 - left) };
            Root::decode(from, depth, format)
        };
        let roots: Self = (1..=count).rev().map(root).collect::<Option<_>>()?;
        roots.is_sorted_by(|upper, lower| upper.depth < lower.depth).then_some(roots)
    }
}
