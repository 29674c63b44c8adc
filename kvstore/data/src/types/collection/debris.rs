//! What has been cut out of a tree, and waits to be deleted: a stack of pieces.
//!
//! ```text
//! Debris | number  ->  height, items        from 1 up to the count in the collection's head
//! ```
//!
//! A piece is some items of one node. It owns their long keys, and above the leaves all the nodes under them.

use super::node::{Item, items};
use super::removal::Step;
use super::space::{Space, Tag};
use crate::codec::fields::damaged;
use crate::prelude::*;

pub fn push(db: &mut Db, space: &mut Space, height: u64, items: &[u8]) -> Result {
    if items.is_empty() {
        return Ok(());
    }
    space.debris += 1;
    space.write(db, Tag::Debris, &space.debris.to_be_bytes(), height, items)
}

/// Deletes the way to the first leaf of the top piece, and gives that leaf's items.
fn pop_leaf(db: &mut Db, space: &mut Space) -> Result<Vec<u8>> {
    let (top, mut node) = space.take(db, Tag::Debris, &space.debris.to_be_bytes())?;
    space.debris -= 1;
    for height in (1..=top).rev() {
        if height == 1 && top > 1 {
            space.prefetch(db, Tag::Node, items(&node).map(|(_, branch)| branch.child().to_be_bytes()));
        }
        let first = Item::at(&node, 0).ok_or_else(damaged)?;
        let child = space.take_node(db, first.child())?;
        space.delete_node(db, first.child())?;
        first.release(db, space)?;
        push(db, space, height, &node[first.0.len()..])?;
        node = child.to_vec();
    }
    Ok(node)
}

/// Deletes what else an item owns. It gets the item's leaf, from that item on, and how many items came before.
pub type Forget<'f> = &'f mut dyn FnMut(&mut Db, &mut Space, &[u8], usize) -> Result;

/// Deletes pieces until none is left or the step is over.
pub fn reclaim(db: &mut Db, space: &mut Space, step: Step, forget: Forget) -> Result {
    while space.debris > 0 && !step.is_over(db, space) {
        let leaf = pop_leaf(db, space)?;
        for (done, (offset, item)) in items(&leaf).enumerate() {
            db.pace()?;
            if done > 0 && step.is_over(db, space) {
                return push(db, space, 0, &leaf[offset..]);
            }
            forget(db, space, &leaf[offset..], done)?;
            item.release(db, space)?;
        }
    }
    Ok(())
}
