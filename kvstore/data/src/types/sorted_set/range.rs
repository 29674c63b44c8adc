//! Ranges of a sorted set. Each kind of range comes down to a run of ranks, so offsets and counts cost no walk.

use super::{SortedSet, give};
use crate::prelude::*;
use crate::types::Sink;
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
        let Range { start, end } = self.span.ranks(db, set)?;
        if let Span::Ranks(..) = self.span {
            return Ok(if self.reverse { set.len() - end..set.len() - start } else { start..end });
        }
        let skipped = self.skip.min(end - start);
        let taken = self.most.min(end - start - skipped);
        Ok(if self.reverse { end - skipped - taken..end - skipped } else { start + skipped..start + skipped + taken })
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
