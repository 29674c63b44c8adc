//! Commands on sorted sets.

mod range;

use super::combine::{Output, sorted};
use super::outcomes::{announce_removed, reply_len, reply_removed};
use super::popping::{Wait, large_count, optional_count, parse_blocking_pop, parse_multi_pop, pop_first};
use super::prelude::*;
use super::sampling::Sampling;
use super::scanning::scan_collection;
use pavo_data::types::Sink;
use pavo_data::types::combine::Operation;
use pavo_data::types::sorted_set::{self, Adding};
use range::{By, count, range, range_store, remove_range};

const POPS: u32 = WRITE | FREES;
const WAITS: u32 = POPS | FAST | BLOCKING;
const STORE_USAGE: &str = "destination numkeys key [key ...] [WEIGHTS weight ...] [AGGREGATE SUM|MIN|MAX|COUNT]";
const COMBINE_USAGE: &str = "numkeys key [key ...] [WEIGHTS weight ...] [AGGREGATE SUM|MIN|MAX|COUNT] [WITHSCORES]";

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data(("zadd", "1.2.0", -4), WRITE | FAST, UPDATES, |c, a| zadd(c, a, false),
        "key [NX|XX] [GT|LT] [CH] [INCR] score member [score member ...]", "Adds members, or changes their scores.")
        .cut(cut_of_zadd).member_at(-1),
    Command::data(("zincrby", "1.2.0", 4), WRITE | FAST, READS_AND_UPDATES, |c, a| zadd(c, a, true),
        "key increment member", "Adds to a member's score.").member_at(-1),
    Command::data(("zrem", "1.2.0", -3), WRITE | FAST | FREES, DELETES, zrem,
        "key member [member ...]", "Removes members.").cut(|_| Cut::items(2, 1)).member_at(2),
    Command::data(("zcard", "1.2.0", 2), READ | FAST | HEAD_ONLY, PEEKS, |c, a| reply_len(c, &a[1], Kind::SortedSet),
        "key", "Counts a sorted set's members."),
    Command::data(("zscore", "1.2.0", 3), READ | FAST, READS, scores, "key member", "Gets a member's score.")
        .member_at(2),
    Command::data(("zmscore", "6.2.0", -3), READ | FAST, READS, zmscore,
        "key member [member ...]", "Gets several members' scores."),
    Command::data(("zrank", "2.0.0", -3), READ | FAST, READS, |c, a| rank(c, a, false),
        "key member [WITHSCORE]", "Gets a member's rank, from the lowest score.").member_at(2),
    Command::data(("zrevrank", "2.0.0", -3), READ | FAST, READS, |c, a| rank(c, a, true),
        "key member [WITHSCORE]", "Gets a member's rank, from the highest score.").member_at(2),
    Command::data(("zcount", "2.0.0", 4), READ | FAST, READS, |c, a| count(c, a, By::Score),
        "key min max", "Counts the members between two scores."),
    Command::data(("zlexcount", "2.8.9", 4), READ | FAST, READS, |c, a| count(c, a, By::Member),
        "key min max", "Counts the members between two names."),
    Command::data(("zrange", "1.2.0", -4), READ, READS, |c, a| range(c, a, None, None),
        "key start stop [BYSCORE|BYLEX] [REV] [LIMIT offset count] [WITHSCORES]",
        "Gets the members between two ranks, scores or names."),
    Command::data(("zrevrange", "1.2.0", -4), READ, READS, |c, a| range(c, a, Some(By::Rank), Some(true)),
        "key start stop [WITHSCORES]", "`ZRANGE` with `REV`."),
    Command::data(("zrangebyscore", "1.0.5", -4), READ, READS, |c, a| range(c, a, Some(By::Score), Some(false)),
        "key min max [WITHSCORES] [LIMIT offset count]", "`ZRANGE` with `BYSCORE`."),
    Command::data(("zrevrangebyscore", "2.2.0", -4), READ, READS, |c, a| range(c, a, Some(By::Score), Some(true)),
        "key max min [WITHSCORES] [LIMIT offset count]", "`ZRANGE` with `BYSCORE REV`."),
    Command::data(("zrangebylex", "2.8.9", -4), READ, READS, |c, a| range(c, a, Some(By::Member), Some(false)),
        "key min max [LIMIT offset count]", "`ZRANGE` with `BYLEX`."),
    Command::data(("zrevrangebylex", "2.8.9", -4), READ, READS, |c, a| range(c, a, Some(By::Member), Some(true)),
        "key max min [LIMIT offset count]", "`ZRANGE` with `BYLEX REV`."),
    Command::data(("zrangestore", "6.2.0", -5), WRITE, &[key(1, OW | UPDATE), key(2, RO | ACCESS)], range_store,
        "destination source start stop [BYSCORE|BYLEX] [REV] [LIMIT offset count]", "Stores what `ZRANGE` gives."),
    Command::data(("zremrangebyrank", "2.0.0", 4), WRITE | FREES, DELETES,
        |c, a| remove_range(c, a, By::Rank, "zremrangebyrank"), "key start stop",
        "Removes the members between two ranks."),
    Command::data(("zremrangebyscore", "1.2.0", 4), WRITE | FREES, DELETES,
        |c, a| remove_range(c, a, By::Score, "zremrangebyscore"), "key min max",
        "Removes the members between two scores."),
    Command::data(("zremrangebylex", "2.8.9", 4), WRITE | FREES, DELETES,
        |c, a| remove_range(c, a, By::Member, "zremrangebylex"), "key min max",
        "Removes the members between two names."),
    Command::data(("zpopmin", "5.0.0", -2), POPS | FAST, TAKES, |c, a| pop(c, a, false),
        "key [count]", "Takes the members with the lowest scores.").unanswered(|a| as_removal(a, false)),
    Command::data(("zpopmax", "5.0.0", -2), POPS | FAST, TAKES, |c, a| pop(c, a, true),
        "key [count]", "Takes the members with the highest scores.").unanswered(|a| as_removal(a, true)),
    Command::data(("bzpopmin", "5.0.0", -3), WAITS, &[key_range(1, -2, 1, RW | ACCESS | DELETE)],
        |c, a| blocking_pop(c, a, false), "key [key ...] timeout",
        "Takes the lowest member of the first sorted set that has one, or waits for it.").stated(),
    Command::data(("bzpopmax", "5.0.0", -3), WAITS, &[key_range(1, -2, 1, RW | ACCESS | DELETE)],
        |c, a| blocking_pop(c, a, true), "key [key ...] timeout",
        "Takes the highest member of the first sorted set that has one, or waits for it.").stated(),
    Command::data(("zmpop", "7.0.0", -4), POPS, &[counted_keys(1, RW | ACCESS | DELETE)], |c, a| multi_pop(c, a, 1),
        "numkeys key [key ...] MIN|MAX [COUNT count]", "Takes members from the first sorted set that has any.")
        .stated(),
    Command::data(("bzmpop", "7.0.0", -5), POPS | BLOCKING, &[counted_keys(2, RW | ACCESS | DELETE)],
        |c, a| multi_pop(c, a, 2), "timeout numkeys key [key ...] MIN|MAX [COUNT count]", "`ZMPOP` that waits.")
        .stated(),
    Command::data(("zrandmember", "6.2.0", -2), READ, READS, zrandmember,
        "key [count [WITHSCORES]]", "Gets random members."),
    Command::data(("zscan", "2.8.0", -3), READ, READS, |c, a| scan_collection(c, a, Kind::SortedSet),
        "key cursor [MATCH pattern] [COUNT count] [NOSCORES]", "Goes through the members in steps."),
    Command::data(("zunion", "6.2.0", -3), READ, &[counted_keys(1, RO | ACCESS)],
        |c, a| sorted(c, a, "zunion", Operation::Union, Output::Reply), COMBINE_USAGE,
        "Gets the members that any of the inputs has."),
    Command::data(("zinter", "6.2.0", -3), READ, &[counted_keys(1, RO | ACCESS)],
        |c, a| sorted(c, a, "zinter", Operation::Intersection, Output::Reply), COMBINE_USAGE,
        "Gets the members that all of the inputs have."),
    Command::data(("zdiff", "6.2.0", -3), READ, &[counted_keys(1, RO | ACCESS)],
        |c, a| sorted(c, a, "zdiff", Operation::Difference, Output::Reply), "numkeys key [key ...] [WITHSCORES]",
        "Gets the members that only the first input has."),
    Command::data(("zunionstore", "2.0.0", -4), WRITE, &[key(1, OW | UPDATE), counted_keys(2, RO | ACCESS)],
        |c, a| sorted(c, a, "zunionstore", Operation::Union, Output::Store), STORE_USAGE,
        "Stores what `ZUNION` gives."),
    Command::data(("zinterstore", "2.0.0", -4), WRITE, &[key(1, OW | UPDATE), counted_keys(2, RO | ACCESS)],
        |c, a| sorted(c, a, "zinterstore", Operation::Intersection, Output::Store), STORE_USAGE,
        "Stores what `ZINTER` gives."),
    Command::data(("zdiffstore", "6.2.0", -4), WRITE, &[key(1, OW | UPDATE), counted_keys(2, RO | ACCESS)],
        |c, a| sorted(c, a, "zdiffstore", Operation::Difference, Output::Store), "destination numkeys key [key ...]",
        "Stores what `ZDIFF` gives."),
    Command::data(("zintercard", "7.0.0", -3), READ, &[counted_keys(1, RO | ACCESS)],
        |c, a| sorted(c, a, "zintercard", Operation::Intersection, Output::Count),
        "numkeys key [key ...] [LIMIT limit]", "Counts what `ZINTER` gives."),
];

/// Takes the options that come before the first score. Gives them, and whether there is `CH`.
fn parse_adding(options: &mut Options) -> (Adding, bool) {
    let (mut adding, mut counts_changes) = (Adding::default(), false);
    let mut set_flag = |word: &[u8]| {
        *match &*Word::new(word.first().filter(|first| first.is_ascii_alphabetic()).map(|_| word)?) {
            "nx" => &mut adding.only_new,
            "xx" => &mut adding.only_old,
            "ch" => &mut counts_changes,
            "gt" => &mut adding.only_greater,
            "lt" => &mut adding.only_less,
            "incr" => &mut adding.increments,
            _ => return None,
        } = true;
        Some(())
    };
    while options.take_if(&mut set_flag).is_some() {}
    (adding, counts_changes)
}

/// Between pairs, unless it increments.
fn cut_of_zadd(a: Args) -> Option<Cut> {
    let mut options = a.options(2);
    if parse_adding(&mut options).0.increments { None } else { Cut::items(options.index(), 2) }
}

fn zadd(c: &mut Call, a: Args, increments: bool) -> Result {
    let mut options = a.options(2);
    let (mut adding, counts_changes) = parse_adding(&mut options);
    adding.increments |= increments;
    if options.left() == 0 || !options.left().is_multiple_of(2) {
        return Err(SYNTAX);
    }
    if adding.only_new && adding.only_old {
        return Err("ERR XX and NX options at the same time are not compatible".into());
    }
    if u8::from(adding.only_new) + u8::from(adding.only_greater) + u8::from(adding.only_less) > 1 {
        return Err("ERR GT, LT, and/or NX options at the same time are not compatible".into());
    }
    if adding.increments && options.left() > 2 {
        return Err("ERR INCR option supports a single increment-element pair".into());
    }
    add(c, &a[1], (options, 2), (adding, counts_changes), Options::double)
}

/// Adds the elements that are left. Each is `width` arguments: those that `score` takes, and its member.
pub fn add<'a>(
    c: &mut Call,
    key: &[u8],
    (mut options, width): (Options<'a>, usize),
    (adding, counts_changes): (Adding, bool),
    score: impl Fn(&mut Options<'a>) -> Result<f64>,
) -> Result {
    let (members, mut scores) = (options.rest().skip(width - 1).step_by(width), c.db.buffer(options.left() / width)?);
    while options.left() > 0 {
        c.db.pace()?;
        scores.push(score(&mut options)?);
        options.value()?;
    }
    let added = sorted_set::add(c.db, key, members, &scores, adding)?;
    if added.changed > 0 {
        c.changed(event::ZSET, if adding.increments { "zincr" } else { "zadd" }, key);
    }
    match (adding.increments, counts_changes) {
        (true, _) => reply_score(c.out, added.last_score),
        (false, true) => c.out.integer(added.changed as i64),
        (false, false) => c.out.integer(added.new as i64),
    }
    Ok(())
}

fn reply_score(out: &mut Reply, score: Option<f64>) {
    match score {
        Some(score) => reply_double(out, score),
        None => out.null(),
    }
}

/// Writes members, with their scores if asked.
pub fn scored(out: &mut Reply, header: impl FnMut(&mut Reply, u64), with_scores: bool) -> impl Sink<f64> {
    listing(out, header, move |out, member, score| {
        start_pair(out, member, with_scores);
        if with_scores {
            reply_double(out, score);
        }
    })
}

fn zrem(c: &mut Call, a: Args) -> Result {
    sorted_set::remove(c.db, &a[1], a.from(2)).and_then(|removed| reply_removed(c, event::ZSET, "zrem", &a[1], removed))
}

fn scores(c: &mut Call, a: Args) -> Result {
    sorted_set::scores(c.db, &a[1], a.from(2), |score| reply_score(c.out, score))
}

fn zmscore(c: &mut Call, a: Args) -> Result {
    c.out.array(a.len() - 2);
    scores(c, a)
}

fn rank(c: &mut Call, a: Args, reverse: bool) -> Result {
    let with_score = match a.len() {
        5.. => return Err(wrong_arity(&a.word(0))),
        4 if !a.is(3, "withscore") => return Err(SYNTAX),
        len => len == 4,
    };
    match sorted_set::rank(c.db, &a[1], &a[2], reverse)? {
        Some((rank, score)) if with_score => {
            c.out.array(2);
            c.out.integer(rank as i64);
            reply_double(c.out, score);
        }
        Some((rank, _)) => c.out.integer(rank as i64),
        None if with_score => c.out.null_array(),
        None => c.out.null(),
    }
    Ok(())
}

fn pop_command(highest: bool) -> &'static [u8] {
    if highest { b"ZPOPMAX" } else { b"ZPOPMIN" }
}

/// Takes up to `count` members, and says how many. With `in_pairs`, each is an array of its own.
fn take(
    c: &mut Call,
    key: &[u8],
    (highest, count): (bool, u64),
    header: impl FnMut(&mut Reply, u64),
    in_pairs: bool,
) -> Result<u64> {
    let reply = &mut listing(c.out, header, |out, member, score| {
        if in_pairs {
            out.array(2);
        }
        out.bulk(member);
        reply_double(out, score);
    });
    let removed = sorted_set::pop(c.db, key, highest, count, reply)?;
    announce_removed(c, event::ZSET, if highest { "zpopmax" } else { "zpopmin" }, key, removed);
    Ok(removed.count)
}

fn pop(c: &mut Call, a: Args, highest: bool) -> Result {
    let count = if a.len() > 3 { Err(SYNTAX) } else { optional_count(a) }?;
    let in_pairs = count.is_some() && c.out.is_resp3();
    let header = |out: &mut Reply, taken| out.array(if in_pairs { taken } else { 2 * taken } as usize);
    take(c, &a[1], (highest, count.unwrap_or(1)), header, in_pairs).map(drop)
}

fn as_removal(a: Args, highest: bool) -> Option<OwnedArgs> {
    let (start, stop) = large_count(a).map(|count| if highest { (-count, -1) } else { (0, count - 1) })?;
    Some(OwnedArgs::new([b"ZREMRANGEBYRANK", a.at(1), &Digits::new(start), &Digits::new(stop)]))
}

fn blocking_pop(c: &mut Call, a: Args, highest: bool) -> Result {
    let (keys, wait) = parse_blocking_pop(a)?;
    pop_first(c, Kind::SortedSet, keys, wait, |c, key| {
        c.out.array(3);
        c.out.bulk(key);
        take(c, key, (highest, 1), |_, _| {}, false)?;
        c.propagate_words([pop_command(highest), key])
    })
}

/// The number of keys is argument `at`, which comes after the timeout if there is one.
fn multi_pop(c: &mut Call, a: Args, at: usize) -> Result {
    let (keys, highest, count) = parse_multi_pop(a.options(at), &[("min", false), ("max", true)])?;
    let wait = if at == 1 { Wait::No } else { Wait::For(a.timeout(1)?) };
    pop_first(c, Kind::SortedSet, keys, wait, |c, key| {
        c.out.array(2);
        c.out.bulk(key);
        let taken = take(c, key, (highest, count), |out, taken| out.array(taken as usize), true)?;
        c.propagate(&[Bytes(pop_command(highest)), Bytes(key), Number(taken as i64)])
    })
}

fn zrandmember(c: &mut Call, a: Args) -> Result {
    let sampling = Sampling::parse(a, "withscores")?;
    sorted_set::sample(c.db, &a[1], sampling.sample(), &mut scored(c.out, sampling.header(), sampling.with_values))
}
