//! Looks up one key in one run.

use super::Root;
use super::filter::FilterHash;
use super::node::{Child, Node, with_rank};
use crate::address::Link;
use crate::error::Result;
use crate::value::Record;
use alloc::vec::Vec;
use pavo_api::Mapping;

/// A cell of a leaf.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub leaf: Link,
    pub cell: u16,
}

impl Place {
    /// Searches one leaf, and loads the key's record if it is there.
    pub fn find(mapping: &Mapping, leaf: Child, key: &[u8], into: &mut Record) -> Result<Option<Self>> {
        with_rank(mapping, leaf, 0, key, |node, rank| match rank.found {
            true => {
                into.load(node.cell(rank.below)?.data).map(|()| Some(Self { leaf: leaf.link, cell: rank.below as u16 }))
            }
            false => Some(None),
        })
    }

    /// Loads the cell's record if it is this key's, and says whether it did.
    #[inline]
    pub fn load(self, mapping: &Mapping, key: &[u8], into: &mut Record) -> Result<bool> {
        self.leaf.read(mapping, |payload| {
            let node = Node::at_height(payload, 0)?;
            let cell = node.cell(self.cell.into())?;
            let is_same = cell.long.is_none() && key.strip_prefix(node.prefix) == Some(cell.suffix);
            if is_same { into.load(cell.data).map(|()| true) } else { Some(false) }
        })
    }
}

pub(crate) enum Found {
    /// The record, which may be a tombstone, was loaded from there.
    In(Place),
    Nothing,
    /// The search stopped at a node that is out of its reach.
    Needs(Link),
}

/// Which nodes a search may read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    All,
    Cached,
    /// Those that are cached and are not leaves.
    Index,
}

#[inline]
pub(crate) fn find(
    mapping: &Mapping,
    reach: Reach,
    root: &Root,
    (key, hash): (&[u8], FilterHash),
    into: &mut Record,
) -> Result<Found> {
    let mut next = root.child();
    for height in (0..=root.height).rev() {
        let Some(child) = next else { break };
        if reach == Reach::Index && height == 0 || reach != Reach::All && !mapping.is_resident(child.link.page()) {
            return Ok(Found::Needs(child.link));
        } else if height == 0 {
            return Ok(Place::find(mapping, child, key, into)?.map_or(Found::Nothing, Found::In));
        }
        next = with_rank(mapping, child, height, key, |node, rank| {
            let Some(index) = rank.floor() else { return Some(None) };
            let cell = node.cell(index)?;
            Some(Some(cell.child(height)?).filter(|_| height > 1 || hash.may_be_in(cell.filter())))
        })?;
    }
    Ok(Found::Nothing)
}

/// Whether `block` is a node on the way to `key`, or the first block of that key if it is a long one.
pub(crate) fn reaches(mapping: &Mapping, root: &Root, key: &[u8], block: Link) -> Result<bool> {
    let is_block = |child: &Child| child.link == block || child.mirror == block;
    let mut next = root.child();
    for height in (0..=root.height).rev() {
        let Some(child) = next.filter(|child| !is_block(child)) else { break };
        next = with_rank(mapping, child, height, key, |node, rank| match rank.floor() {
            Some(index) if height > 0 => node.cell(index)?.child(height).map(Some),
            Some(index) => Some(node.cell(index)?.long.map(|long| Child { link: long.link, mirror: Link(0) })),
            None => Some(None),
        })?;
    }
    Ok(next.as_ref().is_some_and(is_block))
}

/// The leaf where a key is or would be. It is not read.
pub(crate) fn leaf_for(mapping: &Mapping, root: &Root, key: &[u8]) -> Result<Option<Link>> {
    let Some(mut child) = root.child() else { return Ok(None) };
    for height in (1..=root.height).rev() {
        child =
            with_rank(mapping, child, height, key, |node, rank| node.cell(rank.floor().unwrap_or(0))?.child(height))?;
    }
    Ok(Some(child.link))
}

/// About what share of the entries comes before a key, as if all the children of a node had as many.
pub(crate) fn share_below(mapping: &Mapping, root: &Root, key: &[u8]) -> Result<f64> {
    let (mut child, mut share, mut width) = (root.child().unwrap_or_default(), 0.0, 1.0);
    for height in (0..=root.height).rev() {
        let (index, cells, below) = with_rank(mapping, child, height, key, |node, rank| {
            let index = if height > 0 { rank.floor().unwrap_or(0) } else { rank.below };
            Some((index, node.cells(), if height > 0 { node.cell(index)?.child(height)? } else { child }))
        })?;
        width /= cells as f64;
        (child, share) = (below, share + index as f64 * width);
    }
    Ok(share)
}

/// The reverse of [`share_below`]. It gives as much of the key as a node holds.
pub(crate) fn key_at(mapping: &Mapping, root: &Root, mut share: f64) -> Result<Vec<u8>> {
    let (mut child, mut key) = (root.child().unwrap_or_default(), Vec::new());
    for height in (0..=root.height).rev() {
        (child, share) = child.read(mapping, |payload| {
            let node = Node::at_height(payload, height)?;
            let place = share * node.cells() as f64;
            let index = (place as usize).min(node.cells() - 1);
            let cell = node.cell(index)?;
            node.copy_key(&cell, &mut key);
            Some((if height > 0 { cell.child(height)? } else { child }, place - index as f64))
        })?;
    }
    Ok(key)
}
