//! Commands on sorted sets.

mod range;

use super::combine::{Operation, Output, sorted};
use super::popping::{Wait, optional_count, parse_multi_pop, pop_first};
use super::sampling::{Sample, ScanStep};
use crate::collections::{self, Choice, Collection, Removal, SortedSet, Walk, announce, edit, open, remove_arguments};
use crate::prelude::*;
use range::{By, count, range, range_store, remove_range, reply_ranks};

const POPS: u32 = WRITE | FREES | ACCESS;
const WAITS: u32 = POPS | FAST | BLOCKING | NOSCRIPT;
const STORE_USAGE: &str = "destination numkeys key [key ...] [WEIGHTS weight ...] [AGGREGATE SUM|MIN|MAX]";
const COMBINE_USAGE: &str = "numkeys key [key ...] [WEIGHTS weight ...] [AGGREGATE SUM|MIN|MAX] [WITHSCORES]";

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data("zadd", -4, WRITE | FAST, Keys::ONE, |c, a| zadd(c, a, false),
        "key [NX|XX] [GT|LT] [CH] [INCR] score member [score member ...]", "Adds members, or changes their scores."),
    Command::data("zincrby", 4, WRITE | FAST | ACCESS, Keys::ONE, |c, a| zadd(c, a, true),
        "key increment member", "Adds to a member's score."),
    Command::data("zrem", -3, WRITE | FAST | FREES, Keys::ONE, zrem, "key member [member ...]", "Removes members."),
    Command::data("zcard", 2, READ | FAST | HEAD_ONLY, Keys::ONE, |c, a| collections::reply_len(c, &a[1], Kind::SortedSet),
        "key", "Counts a sorted set's members."),
    Command::data("zscore", 3, READ | FAST, Keys::ONE, scores, "key member", "Gets a member's score."),
    Command::data("zmscore", -3, READ | FAST, Keys::ONE, zmscore, "key member [member ...]", "Gets several members' scores."),
    Command::data("zrank", 3, READ | FAST, Keys::ONE, |c, a| rank(c, a, false),
        "key member", "Gets a member's rank, from the lowest score."),
    Command::data("zrevrank", 3, READ | FAST, Keys::ONE, |c, a| rank(c, a, true),
        "key member", "Gets a member's rank, from the highest score."),
    Command::data("zcount", 4, READ | FAST, Keys::ONE, |c, a| count(c, a, By::Score),
        "key min max", "Counts the members between two scores."),
    Command::data("zlexcount", 4, READ | FAST, Keys::ONE, |c, a| count(c, a, By::Member),
        "key min max", "Counts the members between two names."),
    Command::data("zrange", -4, READ, Keys::ONE, |c, a| range(c, a, None, None),
        "key start stop [BYSCORE|BYLEX] [REV] [LIMIT offset count] [WITHSCORES]",
        "Gets the members between two ranks, scores or names."),
    Command::data("zrevrange", -4, READ, Keys::ONE, |c, a| range(c, a, Some(By::Rank), Some(true)),
        "key start stop [WITHSCORES]", "`ZRANGE` with `REV`."),
    Command::data("zrangebyscore", -4, READ, Keys::ONE, |c, a| range(c, a, Some(By::Score), Some(false)),
        "key min max [WITHSCORES] [LIMIT offset count]", "`ZRANGE` with `BYSCORE`."),
    Command::data("zrevrangebyscore", -4, READ, Keys::ONE, |c, a| range(c, a, Some(By::Score), Some(true)),
        "key max min [WITHSCORES] [LIMIT offset count]", "`ZRANGE` with `BYSCORE REV`."),
    Command::data("zrangebylex", -4, READ, Keys::ONE, |c, a| range(c, a, Some(By::Member), Some(false)),
        "key min max [LIMIT offset count]", "`ZRANGE` with `BYLEX`."),
    Command::data("zrevrangebylex", -4, READ, Keys::ONE, |c, a| range(c, a, Some(By::Member), Some(true)),
        "key max min [LIMIT offset count]", "`ZRANGE` with `BYLEX REV`."),
    Command::data("zrangestore", -5, WRITE | STORES, Keys::TWO, range_store,
        "destination source start stop [BYSCORE|BYLEX] [REV] [LIMIT offset count]", "Stores what `ZRANGE` gives."),
    Command::data("zremrangebyrank", 4, WRITE | FREES, Keys::ONE, |c, a| remove_range(c, a, By::Rank, "zremrangebyrank"),
        "key start stop", "Removes the members between two ranks."),
    Command::data("zremrangebyscore", 4, WRITE | FREES, Keys::ONE, |c, a| remove_range(c, a, By::Score, "zremrangebyscore"),
        "key min max", "Removes the members between two scores."),
    Command::data("zremrangebylex", 4, WRITE | FREES, Keys::ONE, |c, a| remove_range(c, a, By::Member, "zremrangebylex"),
        "key min max", "Removes the members between two names."),
    Command::data("zpopmin", -2, POPS | FAST, Keys::ONE, |c, a| pop(c, a, false),
        "key [count]", "Takes the members with the lowest scores."),
    Command::data("zpopmax", -2, POPS | FAST, Keys::ONE, |c, a| pop(c, a, true),
        "key [count]", "Takes the members with the highest scores."),
    Command::data("bzpopmin", -3, WAITS, Keys::Range(1, -2, 1), |c, a| blocking_pop(c, a, false),
        "key [key ...] timeout", "Takes the lowest member of the first sorted set that has one, or waits for it."),
    Command::data("bzpopmax", -3, WAITS, Keys::Range(1, -2, 1), |c, a| blocking_pop(c, a, true),
        "key [key ...] timeout", "Takes the highest member of the first sorted set that has one, or waits for it."),
    Command::data("zmpop", -4, POPS, Keys::Counted(1), |c, a| multi_pop(c, a, 1),
        "numkeys key [key ...] MIN|MAX [COUNT count]", "Takes members from the first sorted set that has any."),
    Command::data("bzmpop", -5, POPS | BLOCKING, Keys::Counted(2), |c, a| multi_pop(c, a, 2),
        "timeout numkeys key [key ...] MIN|MAX [COUNT count]", "`ZMPOP` that waits."),
    Command::data("zrandmember", -2, READ, Keys::ONE, zrandmember, "key [count [WITHSCORES]]", "Gets random members."),
    Command::data("zscan", -3, READ, Keys::ONE, zscan,
        "key cursor [MATCH pattern] [COUNT count]", "Goes through the members in steps."),
    Command::data("zunion", -3, READ, Keys::Counted(1), |c, a| sorted(c, a, "zunion", Operation::Union, Output::Reply),
        COMBINE_USAGE, "Gets the members that any of the inputs has."),
    Command::data("zinter", -3, READ, Keys::Counted(1),
        |c, a| sorted(c, a, "zinter", Operation::Intersection, Output::Reply),
        COMBINE_USAGE, "Gets the members that all of the inputs have."),
    Command::data("zdiff", -3, READ, Keys::Counted(1), |c, a| sorted(c, a, "zdiff", Operation::Difference, Output::Reply),
        "numkeys key [key ...] [WITHSCORES]", "Gets the members that only the first input has."),
    Command::data("zunionstore", -4, WRITE | STORES, Keys::Counted(2),
        |c, a| sorted(c, a, "zunionstore", Operation::Union, Output::Store), STORE_USAGE, "Stores what `ZUNION` gives."),
    Command::data("zinterstore", -4, WRITE | STORES, Keys::Counted(2),
        |c, a| sorted(c, a, "zinterstore", Operation::Intersection, Output::Store),
        STORE_USAGE, "Stores what `ZINTER` gives."),
    Command::data("zdiffstore", -4, WRITE | STORES, Keys::Counted(2),
        |c, a| sorted(c, a, "zdiffstore", Operation::Difference, Output::Store),
        "destination numkeys key [key ...]", "Stores what `ZDIFF` gives."),
    Command::data("zintercard", -3, READ, Keys::Counted(1),
        |c, a| sorted(c, a, "zintercard", Operation::Intersection, Output::Count),
        "numkeys key [key ...] [LIMIT limit]", "Counts what `ZINTER` gives."),
];

/// The options of `ZADD`.
#[derive(Clone, Copy, Default)]
pub struct Adding {
    pub only_new: bool,
    pub only_old: bool,
    pub counts_changes: bool,
    pub only_greater: bool,
    pub only_less: bool,
    pub increments: bool,
}

fn zadd(c: &mut Call, a: Args, increments: bool) -> Result {
    let (mut options, mut first) = (Adding { increments, ..Adding::default() }, 2);
    while a.get(first).is_some_and(|word| word.first().is_some_and(u8::is_ascii_alphabetic)) {
        *match &*a.word(first) {
            "nx" => &mut options.only_new,
            "xx" => &mut options.only_old,
            "ch" => &mut options.counts_changes,
            "gt" => &mut options.only_greater,
            "lt" => &mut options.only_less,
            "incr" => &mut options.increments,
            _ => break,
        } = true;
        first += 1;
        c.pace()?;
    }
    if first == a.len() || !(a.len() - first).is_multiple_of(2) {
        return Err(SYNTAX);
    }
    if options.only_new && options.only_old {
        return Err("ERR XX and NX options at the same time are not compatible".into());
    }
    if u8::from(options.only_new) + u8::from(options.only_greater) + u8::from(options.only_less) > 1 {
        return Err("ERR GT, LT, and/or NX options at the same time are not compatible".into());
    }
    if options.increments && a.len() - first > 2 {
        return Err("ERR INCR option supports a single increment-element pair".into());
    }
    add(c, a, options, (first, 2), |index| a.double(index))
}

/// Adds the elements that start at argument `first`. Each is `step` arguments, of which the last is its member.
pub fn add(
    c: &mut Call,
    a: Args,
    options: Adding,
    (first, step): (usize, usize),
    score: impl Fn(usize) -> Result<f64>,
) -> Result {
    let mut scores = c.buffer((a.len() - first) / step)?;
    for index in (first..a.len()).step_by(step) {
        c.pace()?;
        scores.push(score(index)?);
    }
    let (added, changed, last) = edit(c, &a[1], |c, set: &mut SortedSet| {
        let (before, mut changed, mut last) = (set.len(), 0, None);
        for (index, &score) in (first + step - 1..).step_by(step).zip(&scores) {
            c.pace()?;
            set.space().prefetch_names(c, a, index, step);
            let old = set.score(c, &a[index])?;
            if if old.is_some() { options.only_new } else { options.only_old } {
                continue;
            }
            let score = old.filter(|_| options.increments).map_or(score, |old| old + score);
            if score.is_nan() {
                return Err("ERR resulting score is not a number (NaN)".into());
            }
            if old.is_some_and(|old| (options.only_greater && score <= old) || (options.only_less && score >= old)) {
                continue;
            }
            last = Some(score);
            if old != last {
                set.put(c, &a[index], old, score)?;
                changed += 1;
            }
        }
        Ok((set.len() - before, changed, last))
    })?;
    if changed > 0 {
        c.changed(event::ZSET, if options.increments { "zincr" } else { "zadd" }, &a[1]);
    }
    match (options.increments, options.counts_changes) {
        (true, _) => reply_score(c.out, last),
        (false, true) => c.out.integer(changed),
        (false, false) => c.out.integer(added as i64),
    }
    Ok(())
}

fn reply_score(out: &mut Reply, score: Option<f64>) {
    match score {
        Some(score) => reply_double(out, score),
        None => out.null(),
    }
}

fn zrem(c: &mut Call, a: Args) -> Result {
    let (removed, left) = edit(c, &a[1], |c, set: &mut SortedSet| {
        let before = set.len();
        remove_arguments(c, set, a).map(|removed| (removed, before - removed))
    })?;
    if removed > 0 {
        announce(c, event::ZSET, "zrem", &a[1], left);
    }
    c.out.integer(removed as i64);
    Ok(())
}

fn scores(c: &mut Call, a: Args) -> Result {
    let mut set: SortedSet = open(c, &a[1])?;
    for index in 2..a.len() {
        set.space().prefetch_names(c, a, index, 1);
        let score = set.score(c, &a[index])?;
        reply_score(c.out, score);
        c.pace()?;
    }
    Ok(())
}

fn zmscore(c: &mut Call, a: Args) -> Result {
    c.out.array(a.len() - 2);
    scores(c, a)
}

fn rank(c: &mut Call, a: Args, reverse: bool) -> Result {
    let mut set: SortedSet = open(c, &a[1])?;
    match set.rank(c, &a[2])? {
        Some(rank) => c.out.integer(if reverse { set.len() - 1 - rank } else { rank } as i64),
        None => c.out.null(),
    }
    Ok(())
}

/// Takes up to `count` members. `start` begins the reply for so many, and says whether each is a pair of its own.
fn take(c: &mut Call, key: &[u8], highest: bool, count: u64, start: impl Fn(&mut Reply, usize) -> bool) -> Result {
    let (taken, left) = edit(c, key, |c, set: &mut SortedSet| {
        let (len, count) = (set.len(), count.min(set.len()));
        let (ranks, nested) = (if highest { len - count..len } else { 0..count }, start(c.out, count as usize));
        let mut walk = Walk::new(ranks.clone(), highest);
        while let Some((member, score)) = walk.next_member(c, set)? {
            if nested {
                c.out.array(2);
            }
            c.out.bulk(member);
            reply_double(c.out, score);
        }
        drop(walk);
        Removal { left: count, choice: Choice::From(ranks.start) }.run(c, set).map(|()| (count, len - count))
    })?;
    if taken > 0 {
        announce(c, event::ZSET, if highest { "zpopmax" } else { "zpopmin" }, key, left);
    }
    Ok(())
}

fn pop(c: &mut Call, a: Args, highest: bool) -> Result {
    let count = if a.len() > 3 { Err(SYNTAX) } else { optional_count(a) }?;
    take(c, &a[1], highest, count.unwrap_or(1), |out, taken| {
        let nested = count.is_some() && out.is_resp3();
        out.array(if nested { taken } else { 2 * taken });
        nested
    })
}

fn blocking_pop(c: &mut Call, a: Args, highest: bool) -> Result {
    let wait = Wait::For(a.timeout(a.len() - 1)?);
    pop_first(c, a, (Kind::SortedSet, 1..a.len() - 1), wait, |c, key| {
        take(c, key, highest, 1, |out, _| {
            out.array(3);
            out.bulk(key);
            false
        })
    })
}

fn multi_pop(c: &mut Call, a: Args, at: usize) -> Result {
    let (keys, highest, count) = parse_multi_pop(a, at, |a, index| match &*a.word(index) {
        "min" => Ok(false),
        "max" => Ok(true),
        _ => Err(SYNTAX),
    })?;
    let wait = if at == 1 { Wait::No } else { Wait::For(a.timeout(1)?) };
    pop_first(c, a, (Kind::SortedSet, keys), wait, |c, key| {
        take(c, key, highest, count, |out, taken| {
            out.array(2);
            out.bulk(key);
            out.array(taken);
            true
        })
    })
}

fn zrandmember(c: &mut Call, a: Args) -> Result {
    let sample = Sample::parse(a, "withscores")?;
    let (mut set, mut walk): (SortedSet, _) = (open(c, &a[1])?, Walk::new(0..0, false));
    let count = sample.start_reply(c.out, set.len());
    sample.ranks(c, count, set.len(), |c, rank| {
        walk.restart(rank..rank + 1);
        reply_ranks(c, &mut set, &mut walk, sample.with_values)
    })
}

fn zscan(c: &mut Call, a: Args) -> Result {
    let (mut set, mut step) = ScanStep::open::<SortedSet>(c, a)?;
    if set.summary().indexed && set.summary().expanded {
        step.examine(c, set.space(), |_, stored, value| {
            *value = number::format_double(SortedSet::stored_score(stored)).into();
            Ok(true)
        })?;
    } else {
        let mut walk = Walk::new(0..set.len(), false);
        while let Some((member, score)) = walk.next_member(c, &mut set)? {
            step.offer(c, member, Some(number::format_double(score).as_bytes()))?;
        }
    }
    step.reply(c)
}
