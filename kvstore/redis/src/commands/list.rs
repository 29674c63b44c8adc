//! Commands on lists.

use super::outcomes::{announce, announce_removed, reply_len, reply_removed};
use super::popping::{Wait, large_count, optional_count, parse_blocking_pop, parse_multi_pop, pop_first};
use super::prelude::*;
use pavo_data::types::collection;
use pavo_data::types::list::{self, End, Search};

const POPS: u32 = WRITE | FREES;
const ENDS: &[(&str, End)] = &[("left", End::Left), ("right", End::Right)];

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data(("lpush", "1.0.0", -3), WRITE | FAST, INSERTS, |c, a| push(c, a, End::Left, true),
        "key element [element ...]", "Adds elements at the head.").cut(|_| Cut::items(2, 1)),
    Command::data(("rpush", "1.0.0", -3), WRITE | FAST, INSERTS, |c, a| push(c, a, End::Right, true),
        "key element [element ...]", "Adds elements at the tail.").cut(|_| Cut::items(2, 1)),
    Command::data(("lpushx", "2.2.0", -3), WRITE | FAST, INSERTS, |c, a| push(c, a, End::Left, false),
        "key element [element ...]", "Adds elements at the head of a list that exists.").cut(|_| Cut::items(2, 1)),
    Command::data(("rpushx", "2.2.0", -3), WRITE | FAST, INSERTS, |c, a| push(c, a, End::Right, false),
        "key element [element ...]", "Adds elements at the tail of a list that exists.").cut(|_| Cut::items(2, 1)),
    Command::data(("lpop", "1.0.0", -2), POPS | FAST, TAKES, |c, a| pop(c, a, End::Left),
        "key [count]", "Takes elements from the head.").unanswered(|a| as_trim(a, End::Left)),
    Command::data(("rpop", "1.0.0", -2), POPS | FAST, TAKES, |c, a| pop(c, a, End::Right),
        "key [count]", "Takes elements from the tail.").unanswered(|a| as_trim(a, End::Right)),
    Command::data(("lmpop", "7.0.0", -4), POPS, &[counted_keys(1, RW | ACCESS | DELETE)], |c, a| multi_pop(c, a, 1),
        "numkeys key [key ...] LEFT|RIGHT [COUNT count]", "Takes elements from the first list that has any.").stated(),
    Command::data(("blpop", "2.0.0", -3), POPS | BLOCKING, &[key_range(1, -2, 1, RW | ACCESS | DELETE)],
        |c, a| blocking_pop(c, a, End::Left), "key [key ...] timeout",
        "Takes the head of the first list that has one, or waits for it.").stated(),
    Command::data(("brpop", "2.0.0", -3), POPS | BLOCKING, &[key_range(1, -2, 1, RW | ACCESS | DELETE)],
        |c, a| blocking_pop(c, a, End::Right), "key [key ...] timeout",
        "Takes the tail of the first list that has one, or waits for it.").stated(),
    Command::data(("blmpop", "7.0.0", -5), POPS | BLOCKING, &[counted_keys(2, RW | ACCESS | DELETE)],
        |c, a| multi_pop(c, a, 2), "timeout numkeys key [key ...] LEFT|RIGHT [COUNT count]", "`LMPOP` that waits.")
        .stated(),
    Command::data(("lmove", "6.2.0", 5), WRITE | AMENDS,
        &[key(1, RW | ACCESS | DELETE), key(2, RW | INSERT).needing(BOTH_RIGHTS)],
        |c, a| transfer(c, a, end(a, 3)?, end(a, 4)?, Wait::No).map(drop), "source destination LEFT|RIGHT LEFT|RIGHT",
        "Moves an element from an end of one list to an end of another."),
    Command::data(("rpoplpush", "1.2.0", 3), WRITE | AMENDS,
        &[key(1, RW | ACCESS | DELETE), key(2, RW | INSERT).needing(BOTH_RIGHTS)],
        |c, a| transfer(c, a, End::Right, End::Left, Wait::No).map(drop), "source destination",
        "Moves the tail of one list to the head of another."),
    Command::data(("blmove", "6.2.0", 6), WRITE | AMENDS | BLOCKING,
        &[key(1, RW | ACCESS | DELETE), key(2, RW | INSERT).needing(BOTH_RIGHTS)], blmove,
        "source destination LEFT|RIGHT LEFT|RIGHT timeout", "`LMOVE` that waits.").stated(),
    Command::data(("brpoplpush", "2.2.0", 4), WRITE | AMENDS | BLOCKING,
        &[key(1, RW | ACCESS | DELETE), key(2, RW | INSERT).needing(BOTH_RIGHTS)], brpoplpush,
        "source destination timeout", "`RPOPLPUSH` that waits.").stated(),
    Command::data(("llen", "1.0.0", 2), READ | FAST | HEAD_ONLY, PEEKS, |c, a| reply_len(c, &a[1], Kind::List),
        "key", "Counts a list's elements."),
    Command::data(("lindex", "1.0.0", 3), READ, READS, lindex, "key index", "Gets the element at an index."),
    Command::data(("lrange", "1.0.0", 4), READ, READS, lrange,
        "key start stop", "Gets the elements between two indexes."),
    Command::data(("lpos", "6.0.6", -3), READ, READS, lpos,
        "key element [RANK rank] [COUNT count] [MAXLEN length]", "Finds the indexes of an element."),
    Command::data(("lset", "1.0.0", 4), WRITE, UPDATES, lset,
        "key index element", "Replaces the element at an index."),
    Command::data(("linsert", "2.2.0", 5), WRITE, INSERTS, linsert,
        "key BEFORE|AFTER pivot element", "Adds an element beside another."),
    Command::data(("lrem", "1.0.0", 4), WRITE | FREES, DELETES, lrem,
        "key count element",
        "Removes copies of an element: from the tail if the count is negative, and all if it is 0."),
    Command::data(("ltrim", "1.0.0", 4), WRITE | FREES, DELETES, ltrim,
        "key start stop", "Keeps only the elements between two indexes."),
];

fn end(a: Args, index: usize) -> Result<End> {
    a.options(index).choice(ENDS).ok_or(SYNTAX)
}

fn push_name(end: End) -> &'static str {
    if end == End::Left { "lpush" } else { "rpush" }
}

fn pop_name(end: End) -> &'static str {
    if end == End::Left { "lpop" } else { "rpop" }
}

fn pop_command(end: End) -> &'static [u8] {
    if end == End::Left { b"LPOP" } else { b"RPOP" }
}

fn push(c: &mut Call, a: Args, end: End, may_create: bool) -> Result {
    let len = list::push(c.db, &a[1], end, a.from(2), may_create)?;
    if len > 0 {
        c.changed(event::LIST, push_name(end), &a[1]);
    }
    c.out.integer(len as i64);
    Ok(())
}

fn take_one(c: &mut Call, key: &[u8], end: End) -> Result {
    match list::pop(c.db, key, end)? {
        Some((element, left)) => {
            announce(c, event::LIST, pop_name(end), key, left);
            c.out.bulk(element);
        }
        None => c.out.null(),
    }
    Ok(())
}

/// Says how many it has taken.
fn take_many(c: &mut Call, key: &[u8], end: End, count: u64) -> Result<u64> {
    let removed = list::pop_many(c.db, key, end, count, &mut bulks(c.out, |out, count| out.array(count as usize)))?;
    if removed.count + removed.left == 0 {
        c.out.null_array();
    }
    announce_removed(c, event::LIST, pop_name(end), key, removed);
    Ok(removed.count)
}

fn pop(c: &mut Call, a: Args, end: End) -> Result {
    if a.len() > 3 {
        return Err(wrong_arity(pop_name(end)));
    }
    match optional_count(a)? {
        Some(count) => take_many(c, &a[1], end, count).map(drop),
        None => take_one(c, &a[1], end),
    }
}

fn as_trim(a: Args, end: End) -> Option<OwnedArgs> {
    let (start, stop) = large_count(a).map(|count| if end == End::Left { (count, -1) } else { (0, -1 - count) })?;
    Some(OwnedArgs::new([b"LTRIM", a.at(1), &Digits::new(start), &Digits::new(stop)]))
}

fn blocking_pop(c: &mut Call, a: Args, end: End) -> Result {
    let (keys, wait) = parse_blocking_pop(a)?;
    pop_first(c, Kind::List, keys, wait, |c, key| {
        c.out.array(2);
        c.out.bulk(key);
        take_one(c, key, end)?;
        c.propagate_words([pop_command(end), key])
    })
}

/// The number of keys is argument `at`, which comes after the timeout if there is one.
fn multi_pop(c: &mut Call, a: Args, at: usize) -> Result {
    let (keys, end, count) = parse_multi_pop(a.options(at), ENDS)?;
    let wait = if at == 1 { Wait::No } else { Wait::For(a.timeout(1)?) };
    pop_first(c, Kind::List, keys, wait, |c, key| {
        c.out.array(2);
        c.out.bulk(key);
        let taken = take_many(c, key, end, count)?;
        c.propagate(&[Bytes(pop_command(end)), Bytes(key), Number(taken as i64)])
    })
}

/// Says whether it has moved an element.
fn transfer(c: &mut Call, a: Args, from: End, to: End, wait: Wait) -> Result<bool> {
    let (source, destination) = (a.at(1), a.at(2));
    let Some((element, left)) = list::transfer(c.db, (source, from), (destination, to))? else {
        match wait {
            Wait::For(timeout) if c.may_block() => c.block(Kind::List, [source], timeout, None)?,
            _ => c.out.null(),
        }
        return Ok(false);
    };
    c.changed(event::LIST, push_name(to), destination);
    announce(c, event::LIST, pop_name(from), source, left);
    c.out.bulk(element);
    Ok(true)
}

fn blmove(c: &mut Call, a: Args) -> Result {
    let has_moved = transfer(c, a, end(a, 3)?, end(a, 4)?, Wait::For(a.timeout(5)?))?;
    if has_moved { c.propagate_words([b"LMOVE", &a[1], &a[2], &a[3], &a[4]]) } else { Ok(()) }
}

fn brpoplpush(c: &mut Call, a: Args) -> Result {
    let has_moved = transfer(c, a, End::Right, End::Left, Wait::For(a.timeout(3)?))?;
    if has_moved { c.propagate_words([b"RPOPLPUSH", &a[1], &a[2]]) } else { Ok(()) }
}

/// The index that follows the key. Redis looks at it only if the list exists.
fn parse_index(c: &mut Call, a: Args) -> Result<Option<i64>> {
    match a.int(2) {
        Err(_) if collection::len(c.db, &a[1], Kind::List)? == 0 => Ok(None),
        index => index.map(Some),
    }
}

fn lindex(c: &mut Call, a: Args) -> Result {
    match parse_index(c, a)? {
        Some(index) => list::get(c.db, &a[1], index, |element| c.out.bulk_or_null(element))?,
        None => c.out.null(),
    }
    Ok(())
}

fn lrange(c: &mut Call, a: Args) -> Result {
    list::range(c.db, &a[1], a.int(2)?, a.int(3)?, &mut bulks(c.out, |out, count| out.array(count as usize)))
}

fn or_all(count: u64) -> u64 {
    if count == 0 { u64::MAX } else { count }
}

fn lpos(c: &mut Call, a: Args) -> Result {
    const ZERO_RANK: &str = "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... or \
                             use negative to start from the end of the list";
    let (mut options, mut rank, mut count, mut within) = (a.options(3), 1, None, 0);
    while let Some(option) = options.next() {
        match &*option {
            "rank" => rank = Some(negatable(options.int()?)?).filter(|&rank| rank != 0).ok_or(ZERO_RANK)?,
            "count" => count = Some(options.at_least(0, "ERR COUNT can't be negative")?),
            "maxlen" => within = options.at_least(0, "ERR MAXLEN can't be negative")?,
            _ => return Err(SYNTAX),
        }
    }
    let (reverse, skip) = (rank < 0, rank.unsigned_abs() - 1);
    let search = Search { reverse, skip, count: or_all(count.unwrap_or(1)), within: or_all(within) };
    let mut find = |out: &mut Reply| list::positions(c.db, &a[1], &a[2], search, |index| out.integer(index as i64));
    if count.is_some() {
        counted(c.out, find)?;
    } else if find(c.out)? == 0 {
        c.out.null();
    }
    Ok(())
}

fn lset(c: &mut Call, a: Args) -> Result {
    let index = parse_index(c, a)?.ok_or(NO_SUCH_KEY)?;
    list::set(c.db, &a[1], index, &a[3])?;
    c.changed(event::LIST, "lset", &a[1]);
    c.out.ok();
    Ok(())
}

fn linsert(c: &mut Call, a: Args) -> Result {
    let side = a.options(2).choice(&[("before", End::Left), ("after", End::Right)]).ok_or(SYNTAX)?;
    let len = list::insert(c.db, &a[1], side, &a[3], &a[4])?.map_or(-1, |len| len as i64);
    if len > 0 {
        c.changed(event::LIST, "linsert", &a[1]);
    }
    c.out.integer(len);
    Ok(())
}

fn negatable(number: i64) -> Result<i64> {
    const RANGE: &str = "ERR value is out of range, value must between -9223372036854775807 and 9223372036854775807";
    if number == i64::MIN { Err(RANGE.into()) } else { Ok(number) }
}

fn lrem(c: &mut Call, a: Args) -> Result {
    // An older primary takes any count.
    let count = if c.db.follows_primary() { a.int(2)? } else { negatable(a.int(2)?)? };
    let from = if count < 0 { End::Right } else { End::Left };
    let removed = list::remove(c.db, &a[1], &a[3], or_all(count.unsigned_abs()), from)?;
    reply_removed(c, event::LIST, "lrem", &a[1], removed)
}

fn ltrim(c: &mut Call, a: Args) -> Result {
    let removed = list::trim(c.db, &a[1], a.int(2)?, a.int(3)?)?;
    if removed.count + removed.left > 0 {
        announce(c, event::LIST, "ltrim", &a[1], removed.left);
    }
    c.out.ok();
    Ok(())
}
