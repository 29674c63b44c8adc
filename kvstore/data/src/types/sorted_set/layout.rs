//! A sorted set: an ordered, counted tree, and once that leaves the metadata record, a record for each member.
//!
//! ```text
//! tree key     score (8, in a form that sorts as bytes) | member
//! tree value   one byte if the score is -0, which sorts as 0
//! Name | member  ->  the score's bits, byte-swapped so that round numbers are short
//! ```
//!
//! A large removal cuts its range out of the tree, and leaves the members' records. So while there is debris, such a
//! record counts only if the tree has that score and member.

use crate::codec::fields::{Joined, damaged};
use crate::limits::PREFETCH_MAX_RECORDS;
use crate::prelude::*;
use crate::types::collection::node::{Item, Node, items};
use crate::types::collection::removal::{Choice, Named, Ranked, Step, remove_listed};
use crate::types::collection::space::{Space, Stored, Tag};
use crate::types::collection::tree::Tree;
use crate::types::collection::walk::{Leaves, Walk};
use crate::types::collection::{Collection, Summary, check_name, debris};
use alloc::rc::Rc;
use core::ops::Range;

const SIGN: u64 = 1 << 63;

fn sortable(score: f64) -> u64 {
    let bits = (score + 0.0).to_bits();
    if bits & SIGN == 0 { bits | SIGN } else { !bits }
}

#[inline]
fn tree_key<'k>(room: &'k mut Joined, score: f64, member: &[u8]) -> &'k [u8] {
    room.of(sortable(score).to_be_bytes(), member)
}

#[inline]
pub(in crate::types) fn split<'a>(key: &'a [u8], value: &[u8]) -> Result<(&'a [u8], f64)> {
    let (score, member) = key.split_first_chunk().ok_or_else(damaged)?;
    let sorted = u64::from_be_bytes(*score);
    let score = f64::from_bits(if sorted & SIGN == 0 { !sorted } else { sorted ^ SIGN });
    Ok((member, if value.is_empty() { score } else { -0.0 }))
}

fn stored_score(stored: &Stored) -> f64 {
    f64::from_bits(stored.ordinal.swap_bytes())
}

/// Brings in the records of the first members in a leaf.
fn prefetch_names(db: &mut Db, space: &Space, leaf: &[u8]) {
    space.prefetch(db, Tag::Name, items(leaf).filter_map(|(_, item)| item.key().0.get(8..)));
}

pub struct SortedSet {
    pub(in crate::types) space: Space,
    summary: Summary,
    pub(in crate::types) tree: Tree,
}

impl Collection for SortedSet {
    const KIND: Kind = Kind::SortedSet;

    fn decode(space: Space, summary: Summary, body: Draft) -> Result<Self> {
        Ok(Self { space, summary, tree: Tree::within(body, 0, None)? })
    }

    fn body(&mut self) -> &Draft {
        self.tree.body()
    }

    fn summary(&self) -> Summary {
        Summary { len: self.tree.len(), ..self.summary }
    }

    fn space(&mut self) -> &mut Space {
        &mut self.space
    }

    fn remove_some(&mut self, db: &mut Db, choice: &mut Choice) -> Result<u64> {
        if let Choice::Listed(group) = choice { remove_listed(db, self, group) } else { Err(damaged()) }
    }

    fn reclaim(&mut self, db: &mut Db, step: Step) -> Result {
        let (tree, mut buffer) = (&self.tree, Vec::new());
        debris::reclaim(db, &mut self.space, step, &mut |db, space, rest, done| {
            if done.is_multiple_of(PREFETCH_MAX_RECORDS) {
                prefetch_names(db, space, rest);
            }
            let key = Item::at(rest, 0).ok_or_else(damaged)?.whole_key(db, space, &mut buffer)?;
            let (member, score) = split(key, &[])?;
            // The member may have been added again. With another score, its record is not this item's to delete.
            let is_own = space.find(db, Tag::Name, member)?.is_some_and(|it| stored_score(&it) == score);
            if is_own && tree.get(db, space, key)?.is_none() { space.delete(db, Tag::Name, member) } else { Ok(()) }
        })
    }

    fn abandon(&mut self) -> bool {
        (self.tree, self.space.changed) = (Tree::default(), true);
        true
    }
}

impl Named for SortedSet {
    fn has_name(&mut self, db: &mut Db, member: &[u8]) -> Result<bool> {
        Ok(self.score(db, member)?.is_some())
    }

    fn remove_name(&mut self, db: &mut Db, member: &[u8]) -> Result<bool> {
        let Some(score) = self.score(db, member)? else { return Ok(false) };
        if self.summary.indexed {
            self.space.delete(db, Tag::Name, member)?;
        }
        Ok(self.tree.remove(db, &mut self.space, tree_key(&mut Joined::default(), score, member))?.is_some())
    }
}

impl Ranked for SortedSet {
    fn remove_run(&mut self, db: &mut Db, ranks: Range<u64>) -> Result<u64> {
        let (indexed, mut buffer) = (self.summary.indexed, Vec::new());
        self.tree.remove_run(db, &mut self.space, ranks, &mut |db, space, run| {
            prefetch_names(db, space, run);
            for (_, item) in items(run).filter(|_| indexed) {
                let (member, _) = split(item.whole_key(db, space, &mut buffer)?, &[])?;
                space.delete(db, Tag::Name, member)?;
                item.release(db, space)?;
            }
            Ok(())
        })
    }

    fn cut(&mut self, db: &mut Db, ranks: Range<u64>) -> Result {
        self.tree.cut(db, &mut self.space, ranks)
    }
}

impl Leaves for SortedSet {
    fn leaf_at(&mut self, db: &mut Db, rank: u64, ahead: i64) -> Result<(Rc<Node>, u64)> {
        self.tree.leaf_at(db, &mut self.space, rank, ahead)
    }

    fn records(&mut self) -> &mut Space {
        &mut self.space
    }
}

impl Walk {
    #[inline]
    pub fn next_member(&mut self, db: &mut Db, set: &mut SortedSet) -> Result<Option<(&[u8], f64)>> {
        self.next(db, set)?.map(|(key, value)| split(key, value)).transpose()
    }
}

impl SortedSet {
    /// The score in a member's record, unless that is debris.
    pub fn score_in(&mut self, db: &mut Db, member: &[u8], stored: &Stored) -> Result<Option<f64>> {
        let score = stored_score(stored);
        let counts = self.space.debris == 0
            || self.tree.get(db, &mut self.space, tree_key(&mut Joined::default(), score, member))?.is_some();
        Ok(counts.then_some(score))
    }

    pub fn score(&mut self, db: &mut Db, member: &[u8]) -> Result<Option<f64>> {
        if self.summary.indexed {
            return self.space.find(db, Tag::Name, member)?.map_or(Ok(None), |it| self.score_in(db, member, &it));
        }
        let mut all = items(self.tree.root_leaf().ok_or_else(damaged)?);
        let found = all.find(|(_, item)| item.key().0.get(8..) == Some(member));
        found.map(|(_, item)| Ok(split(item.key().0, item.value())?.1)).transpose()
    }

    /// Gives a member a score. `old` is what [`Self::score`] says of it.
    pub fn put(&mut self, db: &mut Db, member: &[u8], old: Option<f64>, score: f64) -> Result {
        // Redis's compact encoding holds whole numbers as integers, which have no -0.
        let is_expanded = self.summary.expanded || old.is_none() && self.would_expand(db, member);
        self.put_exactly(db, member, old, if is_expanded { score } else { score + 0.0 })
    }

    fn would_expand(&self, db: &Db, new_member: &[u8]) -> bool {
        self.len() as i64 >= db.setting(Setting::ZsetMaxListpackEntries)
            || new_member.len() as i64 > db.setting(Setting::ZsetMaxListpackValue)
    }

    /// As [`Self::put`], but -0 keeps its sign in a set of any size.
    pub fn put_exactly(&mut self, db: &mut Db, member: &[u8], old: Option<f64>, score: f64) -> Result {
        check_name(member)?;
        // It comes first, while the store remembers the lookup.
        if self.summary.indexed {
            self.put_name(db, member, score)?;
        }
        match old {
            Some(old) => drop(self.tree.remove(db, &mut self.space, tree_key(&mut Joined::default(), old, member))?),
            None => self.summary.expanded = self.summary.expanded || self.would_expand(db, member),
        }
        let value: &[u8] = if score.to_bits() == SIGN { &[1] } else { &[] };
        self.tree.put(db, &mut self.space, tree_key(&mut Joined::default(), score, member), value)?;
        if !self.summary.indexed && self.space.has_id() {
            self.summary.indexed = true;
            let mut walk = Walk::new(0..self.len(), false);
            while let Some((member, score)) = walk.next_member(db, self)? {
                self.put_name(db, member, score)?;
            }
        }
        Ok(())
    }

    /// For a result that Redis builds in its large encoding, and makes compact at the end if it can.
    pub fn drop_signs_if_compact(&mut self, db: &mut Db) -> Result {
        if self.summary.expanded {
            return Ok(());
        }
        let mut zeros = Walk::new(self.count_below(db, 0.0, false)?..self.count_below(db, 0.0, true)?, false);
        let mut signed = Vec::new();
        while let Some((member, score)) = zeros.next_member(db, self)? {
            signed.extend(score.is_sign_negative().then(|| member.to_vec()));
        }
        drop(zeros);
        signed.iter().try_for_each(|member| db.pace().and_then(|()| self.put(db, member, Some(0.0), 0.0)))
    }

    fn put_name(&mut self, db: &mut Db, member: &[u8], score: f64) -> Result {
        self.space.write(db, Tag::Name, member, score.to_bits().swap_bytes(), &[])
    }

    /// With its score.
    pub fn rank(&mut self, db: &mut Db, member: &[u8]) -> Result<Option<(u64, f64)>> {
        let score = self.score(db, member)?;
        score
            .map(|score| {
                Ok((self.tree.rank(db, &mut self.space, tree_key(&mut Joined::default(), score, member))?, score))
            })
            .transpose()
    }

    /// How many scores are below `score`, or equal to it too if `inclusive`.
    pub fn count_below(&mut self, db: &mut Db, score: f64, inclusive: bool) -> Result<u64> {
        match (score, inclusive) {
            (f64::NEG_INFINITY, false) => Ok(0),
            (f64::INFINITY, true) => Ok(self.len()),
            _ => self.tree.rank(db, &mut self.space, &(sortable(score) + u64::from(inclusive)).to_be_bytes()),
        }
    }

    /// How many members are below `member`, or equal to it too if `inclusive`. It takes the members to be in order.
    pub fn count_below_member(&mut self, db: &mut Db, member: &[u8], inclusive: bool) -> Result<u64> {
        let mut walk = Walk::new(0..self.len().min(1), false);
        let Some((_, score)) = walk.next_member(db, self)? else { return Ok(0) };
        if self.count_below(db, score, true)? == self.len() {
            let mut key = tree_key(&mut Joined::default(), score, member).to_vec();
            key.extend(inclusive.then_some(0));
            return self.tree.rank(db, &mut self.space, &key);
        }
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            walk.restart(middle..middle + 1);
            let (other, _) = walk.next_member(db, self)?.ok_or_else(damaged)?;
            if other < member || (inclusive && other == member) { low = middle + 1 } else { high = middle }
        }
        Ok(low)
    }
}
