//! A run: a copy-on-write B-tree on the volume.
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
mod roots;
pub(crate) mod search;
mod walk;

use crate::limits::SHORT_KEY_MAX_BYTES;
pub(crate) use detour::Detour;
pub use gap::Gap;
pub(crate) use gap::Gaps;
use pavo_api::block::BLOCK_BYTES;
pub(crate) use rewrite::{Edit, Ledger, Pages, Rewrite, Role};
pub(crate) use roots::{Depth, Root, Roots};
pub(crate) use walk::Walker;

/// The most that an entry takes in a run.
pub(crate) fn weight(key: &[u8], value: &[u8]) -> usize {
    let long = if key.len() > SHORT_KEY_MAX_BYTES { BLOCK_BYTES + SHORT_KEY_MAX_BYTES } else { 0 };
    key.len() + value.len() + node::CELL_OVERHEAD_BYTES + long
}
