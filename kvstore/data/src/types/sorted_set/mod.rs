//! Sorted sets.

mod layout;
mod range;

use super::Sink;
use super::collection::removal::{Ranked, remove_from};
use super::collection::{Collection, Names, Removed, Walk, each_name, edit, open};
use super::sample::Sample;
use crate::prelude::*;
use core::ops::Range;
pub use layout::SortedSet;
pub(super) use layout::split;
pub use range::{Bound, Query, Span, count, range, remove_range, store_range};

/// Which members get their scores.
#[derive(Clone, Copy, Default)]
pub struct Adding {
    pub only_new: bool,
    pub only_old: bool,
    pub only_greater: bool,
    pub only_less: bool,
    /// A score is added to the old one.
    pub increments: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Added {
    pub new: u64,
    /// It includes the new ones.
    pub changed: u64,
    /// Of the last member that the conditions let through.
    pub last_score: Option<f64>,
}

/// Gives each member the score in the same place.
pub fn add<'n>(db: &mut Db, key: &[u8], members: impl Names<'n>, scores: &[f64], options: Adding) -> Result<Added> {
    edit(db, key, |db, set: &mut SortedSet| {
        let (before, mut scores, mut changed, mut last_score) = (set.len(), scores.iter(), 0, None);
        each_name(db, set, members.clone(), |db, set, member| {
            let (&score, old) = (scores.next().expect("each member has a score"), set.score(db, member)?);
            if if old.is_some() { options.only_new } else { options.only_old } {
                return Ok(());
            }
            let score = old.filter(|_| options.increments).map_or(score, |old| old + score);
            if score.is_nan() {
                return Err("ERR resulting score is not a number (NaN)".into());
            }
            if old.is_some_and(|old| (options.only_greater && score <= old) || (options.only_less && score >= old)) {
                return Ok(());
            }
            last_score = Some(score);
            if old != last_score {
                set.put(db, member, old, score)?;
                changed += 1;
            }
            Ok(())
        })?;
        Ok(Added { new: set.len() - before, changed, last_score })
    })
}

pub fn remove<'n>(db: &mut Db, key: &[u8], members: impl Names<'n>) -> Result<Removed> {
    remove_from::<SortedSet>(db, key, members)
}

/// Shows `visit` the score of each member.
pub fn scores<'n>(db: &mut Db, key: &[u8], members: impl Names<'n>, mut visit: impl FnMut(Option<f64>)) -> Result {
    let mut set: SortedSet = open(db, key)?;
    each_name(db, &mut set, members, |db, set, member| set.score(db, member).map(&mut visit))
}

/// With the member's score.
pub fn rank(db: &mut Db, key: &[u8], member: &[u8], reverse: bool) -> Result<Option<(u64, f64)>> {
    let mut set: SortedSet = open(db, key)?;
    Ok(set.rank(db, member)?.map(|(rank, score)| (if reverse { set.len() - 1 - rank } else { rank }, score)))
}

fn give(db: &mut Db, set: &mut SortedSet, ranks: Range<u64>, reverse: bool, sink: &mut impl Sink<f64>) -> Result {
    sink.start(ranks.end - ranks.start);
    give_rest(db, set, &mut Walk::new(ranks, reverse), sink)
}

fn give_rest(db: &mut Db, set: &mut SortedSet, walk: &mut Walk, sink: &mut impl Sink<f64>) -> Result {
    walk.each(db, set, |key, value| split(key, value).map(|(member, score)| sink.put(member, score)))
}

/// Takes up to `count` of the lowest members, or of the highest.
pub fn pop(db: &mut Db, key: &[u8], highest: bool, count: u64, sink: &mut impl Sink<f64>) -> Result<Removed> {
    edit(db, key, |db, set: &mut SortedSet| {
        let (len, count) = (set.len(), count.min(set.len()));
        let ranks = if highest { len - count..len } else { 0..count };
        give(db, set, ranks.clone(), highest, sink)?;
        set.remove_ranks(db, ranks).map(|()| Removed::of(count, len))
    })
}

pub fn sample(db: &mut Db, key: &[u8], sample: Sample, sink: &mut impl Sink<f64>) -> Result {
    let (mut set, mut walk): (SortedSet, _) = (open(db, key)?, Walk::new(0..0, false));
    sink.start(sample.count(set.len()));
    sample.ranks(db, set.len(), |db, rank| {
        walk.restart(rank..rank + 1);
        give_rest(db, &mut set, &mut walk, sink)
    })
}
