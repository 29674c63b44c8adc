//! Ranges of a sorted set. Each kind of range comes down to a run of ranks, so offsets and counts cost no walk.

use super::{SortedSet, give};
use crate::prelude::*;
use crate::types::Sink;
use crate::types::collection::removal::Ranked;
use crate::types::collection::{self, Collection, Removed, Replaced, Walk, edit, open, select_ranks};
use core::ops::Range;

#[derive(Clone, Copy)]
pub enum Bound<'a> {
    Least,
    Greatest,
    /// With whether it is inclusive.
    Score(f64, bool),
    Member(&'a [u8], bool),
}

impl Bound<'_> {
    /// How many members come before the range that this starts, or before the end of the one that it ends.
    fn rank(self, db: &mut Db, set: &mut SortedSet, is_end: bool) -> Result<u64> {
        match self {
            Self::Least => Ok(0),
            Self::Greatest => Ok(set.len()),
            Self::Score(score, inclusive) => set.count_below(db, score, inclusive == is_end),
            Self::Member(member, inclusive) => set.count_below_member(db, member, inclusive == is_end),
        }
    }

    /// As [`Self::rank`], but no further from the range's other end than `limit`. If a score's bound lets the member
    /// there through, the bound's own leaf is not read.
    fn rank_within(self, db: &mut Db, set: &mut SortedSet, is_end: bool, limit: u64) -> Result<u64> {
        if let Self::Score(bound, inclusive) = self
            && bound.is_finite()
            && (1..set.len()).contains(&limit)
        {
            let last = limit - u64::from(is_end);
            let is_inside = |score: f64| if score == bound { inclusive } else { (score < bound) == is_end };
            if Walk::new(last..last + 1, false).next_member(db, set)?.is_some_and(|(_, score)| is_inside(score)) {
                return Ok(limit);
            }
        }
        self.rank(db, set, is_end).map(|rank| if is_end { rank.min(limit) } else { rank.max(limit) })
    }
}

#[derive(Clone, Copy)]
pub enum Span<'a> {
    /// Inclusive, and from the end if they are negative.
    Ranks(i64, i64),
    Bounds(Bound<'a>, Bound<'a>),
}

impl Span<'_> {
    fn ranks(self, db: &mut Db, set: &mut SortedSet) -> Result<Range<u64>> {
        match self {
            Self::Ranks(start, stop) => Ok(select_ranks(start, stop, set.len())),
            Self::Bounds(min, max) => {
                let start = min.rank(db, set, false)?;
                Ok(start..max.rank(db, set, true)?.max(start))
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub span: Span<'a>,
    /// Ranks then count from the highest member.
    pub reverse: bool,
    /// These two apply to bounds only.
    pub skip: u64,
    pub most: u64,
}

impl Query<'_> {
    fn ranks(&self, db: &mut Db, set: &mut SortedSet) -> Result<Range<u64>> {
        let Span::Bounds(min, max) = self.span else {
            let Range { start, end } = self.span.ranks(db, set)?;
            return Ok(if self.reverse { set.len() - end..set.len() - start } else { start..end });
        };
        if self.reverse {
            let end = max.rank(db, set, true)?.saturating_sub(self.skip);
            Ok(min.rank_within(db, set, false, end.saturating_sub(self.most))?.min(end)..end)
        } else {
            let start = min.rank(db, set, false)?.saturating_add(self.skip).min(set.len());
            Ok(start..max.rank_within(db, set, true, start.saturating_add(self.most))?.max(start))
        }
    }
}

pub fn range(db: &mut Db, key: &[u8], query: Query, sink: &mut impl Sink<f64>) -> Result {
    let mut set: SortedSet = open(db, key)?;
    let ranks = query.ranks(db, &mut set)?;
    give(db, &mut set, ranks, query.reverse, sink)
}

pub fn store_range(db: &mut Db, destination: &[u8], source: &[u8], query: Query) -> Result<Replaced> {
    let mut source: SortedSet = open(db, source)?;
    let ranks = query.ranks(db, &mut source)?;
    collection::store(db, destination, |db, set: &mut SortedSet| {
        let mut walk = Walk::new(ranks.clone(), false);
        while let Some((member, score)) = walk.next_member(db, &mut source)? {
            set.put(db, member, None, score)?;
        }
        Ok(())
    })
}

pub fn count(db: &mut Db, key: &[u8], span: Span) -> Result<u64> {
    let mut set = open(db, key)?;
    span.ranks(db, &mut set).map(|ranks| ranks.end - ranks.start)
}

pub fn remove_range(db: &mut Db, key: &[u8], span: Span) -> Result<Removed> {
    edit(db, key, |db, set: &mut SortedSet| {
        let ranks = span.ranks(db, set)?;
        let removed = Removed::of(ranks.end - ranks.start, set.len());
        set.remove_ranks(db, ranks).map(|()| removed)
    })
}
