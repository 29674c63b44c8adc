//! Ranges of a sorted set. Each kind of range comes down to a run of ranks, so offsets and counts cost no walk.

use crate::collections::{self, Choice, Collection, Removal, SortedSet, Walk, announce, edit, open, select_ranks};
use crate::commands::sampling::{start_pair, start_pairs};
use crate::prelude::*;
use core::ops::Range;
use pavo_api::turn;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum By {
    Rank,
    Score,
    Member,
}

#[derive(Clone, Copy)]
enum Bound<'a> {
    Least,
    Greatest,
    /// With whether it is inclusive.
    Score(f64, bool),
    Member(&'a [u8], bool),
}

impl<'a> Bound<'a> {
    fn score(text: &[u8]) -> Result<Self> {
        let (number, inclusive) = text.strip_prefix(b"(").map_or((text, true), |number| (number, false));
        // Unlike a score, a bound may be empty, start with spaces, or be too large or too small to hold.
        let loose = || str::from_utf8(number.trim_ascii_start()).ok()?.parse().ok().filter(|it: &f64| !it.is_nan());
        let score = if number.is_empty() { Some(0.0) } else { number::parse_double(number).or_else(loose) };
        let score = score.ok_or("ERR min or max is not a float")?;
        Ok(Self::Score(score, inclusive))
    }

    fn member(text: &'a [u8]) -> Result<Self> {
        match text {
            [b'-'] | [b'-', 0, ..] => Ok(Self::Least),
            [b'+'] | [b'+', 0, ..] => Ok(Self::Greatest),
            [b'[', member @ ..] => Ok(Self::Member(member, true)),
            [b'(', member @ ..] => Ok(Self::Member(member, false)),
            _ => Err("ERR min or max not valid string range item".into()),
        }
    }

    /// How many members come before the range that this starts, or before the end of the one that it ends.
    fn rank(self, c: &mut Call, set: &mut SortedSet, is_end: bool) -> Result<u64> {
        match self {
            Self::Least => Ok(0),
            Self::Greatest => Ok(set.len()),
            Self::Score(score, inclusive) => set.count_below(c, score, inclusive == is_end),
            Self::Member(member, inclusive) => set.count_below_member(c, member, inclusive == is_end),
        }
    }
}

#[derive(Clone, Copy)]
enum Span<'a> {
    Ranks(i64, i64),
    Bounds(Bound<'a>, Bound<'a>),
}

impl<'a> Span<'a> {
    fn parse(a: Args<'a>, by: By, min: usize, max: usize) -> Result<Self> {
        Ok(match by {
            By::Rank => Self::Ranks(a.int(min)?, a.int(max)?),
            By::Score => Self::Bounds(Bound::score(a.at(min))?, Bound::score(a.at(max))?),
            By::Member => Self::Bounds(Bound::member(a.at(min))?, Bound::member(a.at(max))?),
        })
    }

    fn ranks(self, c: &mut Call, set: &mut SortedSet) -> Result<Range<u64>> {
        match self {
            Self::Ranks(start, stop) => Ok(select_ranks(start, stop, set.len())),
            Self::Bounds(min, max) => {
                let start = min.rank(c, set, false)?;
                Ok(start..max.rank(c, set, true)?.max(start))
            }
        }
    }
}

struct Query<'a> {
    span: Span<'a>,
    reverse: bool,
    offset: i64,
    /// Negative for no limit.
    count: i64,
    with_scores: bool,
}

impl<'a> Query<'a> {
    /// The source is argument `key`. What the command's name has not fixed may come as an option.
    fn parse(a: Args<'a>, key: usize, mut by: Option<By>, mut reverse: Option<bool>) -> Result<Self> {
        let (mut offset, mut count, mut with_scores, mut index) = (0, -1, false, key + 3);
        while index < a.len() {
            turn::step();
            match &*a.word(index) {
                "withscores" if key == 1 => with_scores = true,
                "limit" if index + 2 < a.len() => {
                    (offset, count, index) = (a.int(index + 1)?, a.int(index + 2)?, index + 2)
                }
                "rev" if reverse.is_none() => reverse = Some(true),
                "byscore" if by.is_none() => by = Some(By::Score),
                "bylex" if by.is_none() => by = Some(By::Member),
                _ => return Err(SYNTAX),
            }
            index += 1;
        }
        let (by, reverse) = (by.unwrap_or(By::Rank), reverse.unwrap_or(false));
        if count != -1 && by == By::Rank {
            return Err("ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX".into());
        }
        if with_scores && by == By::Member {
            return Err("ERR syntax error, WITHSCORES not supported in combination with BYLEX".into());
        }
        let (min, max) = if reverse && by != By::Rank { (key + 2, key + 1) } else { (key + 1, key + 2) };
        Ok(Self { span: Span::parse(a, by, min, max)?, reverse, offset, count, with_scores })
    }

    fn ranks(&self, c: &mut Call, set: &mut SortedSet) -> Result<Range<u64>> {
        let Range { start, end } = self.span.ranks(c, set)?;
        if let Span::Ranks(..) = self.span {
            return Ok(if self.reverse { set.len() - end..set.len() - start } else { start..end });
        }
        // As unsigned numbers, a negative offset skips everything and a negative count takes everything.
        let skipped = (self.offset as u64).min(end - start);
        let taken = (self.count as u64).min(end - start - skipped);
        Ok(if self.reverse { end - skipped - taken..end - skipped } else { start + skipped..start + skipped + taken })
    }
}

pub fn reply_ranks(c: &mut Call, set: &mut SortedSet, walk: &mut Walk, with_scores: bool) -> Result {
    while let Some((member, score)) = walk.next_member(c, set)? {
        start_pair(c.out, member, with_scores);
        if with_scores {
            reply_double(c.out, score);
        }
    }
    Ok(())
}

pub fn range(c: &mut Call, a: Args, by: Option<By>, reverse: Option<bool>) -> Result {
    let query = Query::parse(a, 1, by, reverse)?;
    let mut set: SortedSet = open(c, &a[1])?;
    let ranks = query.ranks(c, &mut set)?;
    start_pairs(c.out, ranks.end - ranks.start, query.with_scores);
    reply_ranks(c, &mut set, &mut Walk::new(ranks, query.reverse), query.with_scores)
}

pub fn range_store(c: &mut Call, a: Args) -> Result {
    let query = Query::parse(a, 2, None, None)?;
    let mut source: SortedSet = open(c, &a[2])?;
    let ranks = query.ranks(c, &mut source)?;
    collections::store(c, &a[1], (event::ZSET, "zrangestore"), |c, set: &mut SortedSet| {
        let mut walk = Walk::new(ranks.clone(), false);
        while let Some((member, score)) = walk.next_member(c, &mut source)? {
            set.put(c, member, None, score)?;
        }
        Ok(())
    })
}

pub fn count(c: &mut Call, a: Args, by: By) -> Result {
    let span = Span::parse(a, by, 2, 3)?;
    let mut set = open(c, &a[1])?;
    let ranks = span.ranks(c, &mut set)?;
    c.out.integer((ranks.end - ranks.start) as i64);
    Ok(())
}

pub fn remove_range(c: &mut Call, a: Args, by: By, name: &'static str) -> Result {
    let span = Span::parse(a, by, 2, 3)?;
    let (removed, left) = edit(c, &a[1], |c, set: &mut SortedSet| {
        let ranks = span.ranks(c, set)?;
        let (count, before) = (ranks.end - ranks.start, set.len());
        Removal { left: count, choice: Choice::From(ranks.start) }.run(c, set).map(|()| (count, before - count))
    })?;
    if removed > 0 {
        announce(c, event::ZSET, name, &a[1], left);
    }
    c.out.integer(removed as i64);
    Ok(())
}
