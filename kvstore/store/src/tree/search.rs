//! Looks up one key in one level.

use super::Root;
use super::filter::FilterHash;
use super::node::{Child, with_rank};
use crate::address::Link;
use crate::error::Result;
use crate::value::Record;
use pavo_api::{Mapping, PageNo};

pub(crate) enum Found {
    /// The record, which may be a tombstone, was loaded from this leaf.
    In(PageNo),
    Nothing,
    /// The search stopped at a page that is not cached.
    Needs(PageNo),
}

/// With `CACHED_ONLY`, it stops at the first node that would fault.
#[inline]
pub(crate) fn find<const CACHED_ONLY: bool>(
    mapping: &Mapping,
    root: &Root,
    key: &[u8],
    hash: FilterHash,
    into: &mut Record,
) -> Result<Found> {
    let mut next = root.child();
    for height in (0..=root.height).rev() {
        let Some(child) = next else { break };
        if CACHED_ONLY && !mapping.is_resident(child.link.page()) {
            return Ok(Found::Needs(child.link.page()));
        }
        next = with_rank(mapping, child, height, key, |node, rank| match rank.floor() {
            Some(index) if height > 0 => {
                let cell = node.cell(index)?;
                Some(Some(cell.child(height)?).filter(|_| height > 1 || hash.may_be_in(cell.filter())))
            }
            Some(index) if rank.found => into.load(node.cell(index)?.data).map(|()| Some(child)),
            _ => Some(None),
        })?;
    }
    Ok(next.map_or(Found::Nothing, |leaf| Found::In(leaf.link.page())))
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
