//! Ranges of a sorted set: by rank, by score and by member.

use super::scored;
use crate::commands::outcomes::{reply_removed, reply_replaced};
use crate::commands::prelude::*;
use pavo_data::types::sorted_set::{self, Bound, Query, Span};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum By {
    Rank,
    Score,
    Member,
}

fn parse_score(text: &[u8]) -> Result<Bound<'_>> {
    let (number, inclusive) = text.strip_prefix(b"(").map_or((text, true), |number| (number, false));
    // Unlike a score, a bound may be empty, start with spaces, or be too large or too small to hold.
    let loose = || str::from_utf8(number.trim_ascii_start()).ok()?.parse().ok().filter(|it: &f64| !it.is_nan());
    let score = if number.is_empty() { Some(0.0) } else { number::parse_double(number).or_else(loose) };
    let score = score.ok_or("ERR min or max is not a float")?;
    Ok(Bound::Score(score, inclusive))
}

fn parse_member(text: &[u8]) -> Result<Bound<'_>> {
    match text {
        [b'-'] | [b'-', 0, ..] => Ok(Bound::Least),
        [b'+'] | [b'+', 0, ..] => Ok(Bound::Greatest),
        [b'[', member @ ..] => Ok(Bound::Member(member, true)),
        [b'(', member @ ..] => Ok(Bound::Member(member, false)),
        _ => Err("ERR min or max not valid string range item".into()),
    }
}

fn parse_span(a: Args<'_>, by: By, min: usize, max: usize) -> Result<Span<'_>> {
    Ok(match by {
        By::Rank => Span::Ranks(a.int(min)?, a.int(max)?),
        By::Score => Span::Bounds(parse_score(a.at(min))?, parse_score(a.at(max))?),
        By::Member => Span::Bounds(parse_member(a.at(min))?, parse_member(a.at(max))?),
    })
}

/// The source is argument `key`. What the command's name has not fixed may come as an option. Also says whether there is
/// `WITHSCORES`.
fn parse_query(a: Args<'_>, key: usize, mut by: Option<By>, mut reverse: Option<bool>) -> Result<(Query<'_>, bool)> {
    let (mut options, mut offset, mut count, mut with_scores) = (a.options(key + 3), 0, -1, false);
    while let Some(option) = options.next() {
        match &*option {
            "withscores" if key == 1 => with_scores = true,
            "limit" if options.left() >= 2 => (offset, count) = (options.int()?, options.int()?),
            "rev" if reverse.is_none() => reverse = Some(true),
            "byscore" if by.is_none() => by = Some(By::Score),
            "bylex" if by.is_none() => by = Some(By::Member),
            _ => return Err(SYNTAX),
        }
    }
    let (by, reverse) = (by.unwrap_or(By::Rank), reverse.unwrap_or(false));
    if count != -1 && by == By::Rank {
        return Err("ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX".into());
    }
    if with_scores && by == By::Member {
        return Err("ERR syntax error, WITHSCORES not supported in combination with BYLEX".into());
    }
    let (min, max) = if reverse && by != By::Rank { (key + 2, key + 1) } else { (key + 1, key + 2) };
    // As unsigned numbers, a negative offset skips everything and a negative count takes everything.
    Ok((Query { span: parse_span(a, by, min, max)?, reverse, skip: offset as u64, most: count as u64 }, with_scores))
}

pub fn range(c: &mut Call, a: Args, by: Option<By>, reverse: Option<bool>) -> Result {
    let (query, with_scores) = parse_query(a, 1, by, reverse)?;
    let reply = &mut scored(c.out, |out, count| start_pairs(out, count, with_scores), with_scores);
    sorted_set::range(c.db, &a[1], query, reply)
}

pub fn range_store(c: &mut Call, a: Args) -> Result {
    c.count_next(1);
    let replaced = sorted_set::store_range(c.db, &a[1], &a[2], parse_query(a, 2, None, None)?.0)?;
    reply_replaced(c, event::ZSET, "zrangestore", &a[1], replaced)
}

pub fn count(c: &mut Call, a: Args, by: By) -> Result {
    sorted_set::count(c.db, &a[1], parse_span(a, by, 2, 3)?).map(|count| c.out.integer(count as i64))
}

pub fn remove_range(c: &mut Call, a: Args, by: By, name: &str) -> Result {
    let removed = sorted_set::remove_range(c.db, &a[1], parse_span(a, by, 2, 3)?)?;
    reply_removed(c, event::ZSET, name, &a[1], removed)
}
