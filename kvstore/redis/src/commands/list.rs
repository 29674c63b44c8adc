//! Commands on lists.

use super::popping::{Wait, at_least, optional_count, parse_multi_pop, pop_first};
use crate::collections::{
    self, Choice, Collection, End, List, Matches, Removal, Walk, announce, edit, open, select_ranks,
};
use crate::prelude::*;
use core::ops::Range;

const POPS: u32 = WRITE | FREES | ACCESS;
const ALL_BUT_LAST: Keys = Keys::Range(1, -2, 1);

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data("lpush", -3, WRITE | FAST, Keys::ONE, |c, a| push(c, a, End::Left, true),
        "key element [element ...]", "Adds elements at the head."),
    Command::data("rpush", -3, WRITE | FAST, Keys::ONE, |c, a| push(c, a, End::Right, true),
        "key element [element ...]", "Adds elements at the tail."),
    Command::data("lpushx", -3, WRITE | FAST, Keys::ONE, |c, a| push(c, a, End::Left, false),
        "key element [element ...]", "Adds elements at the head of a list that exists."),
    Command::data("rpushx", -3, WRITE | FAST, Keys::ONE, |c, a| push(c, a, End::Right, false),
        "key element [element ...]", "Adds elements at the tail of a list that exists."),
    Command::data("lpop", -2, POPS | FAST, Keys::ONE, |c, a| pop(c, a, End::Left),
        "key [count]", "Takes elements from the head."),
    Command::data("rpop", -2, POPS | FAST, Keys::ONE, |c, a| pop(c, a, End::Right),
        "key [count]", "Takes elements from the tail."),
    Command::data("lmpop", -4, POPS, Keys::Counted(1), |c, a| multi_pop(c, a, 1),
        "numkeys key [key ...] LEFT|RIGHT [COUNT count]", "Takes elements from the first list that has any."),
    Command::data("blpop", -3, POPS | BLOCKING | NOSCRIPT, ALL_BUT_LAST, |c, a| blocking_pop(c, a, End::Left),
        "key [key ...] timeout", "Takes the head of the first list that has one, or waits for it."),
    Command::data("brpop", -3, POPS | BLOCKING | NOSCRIPT, ALL_BUT_LAST, |c, a| blocking_pop(c, a, End::Right),
        "key [key ...] timeout", "Takes the tail of the first list that has one, or waits for it."),
    Command::data("blmpop", -5, POPS | BLOCKING, Keys::Counted(2), |c, a| multi_pop(c, a, 2),
        "timeout numkeys key [key ...] LEFT|RIGHT [COUNT count]", "`LMPOP` that waits."),
    Command::data("lmove", 5, WRITE | AMENDS | ACCESS, Keys::TWO, |c, a| transfer(c, a, end(a, 3)?, end(a, 4)?, Wait::No),
        "source destination LEFT|RIGHT LEFT|RIGHT", "Moves an element from an end of one list to an end of another."),
    Command::data("rpoplpush", 3, WRITE | AMENDS | ACCESS, Keys::TWO, |c, a| transfer(c, a, End::Right, End::Left, Wait::No),
        "source destination", "Moves the tail of one list to the head of another."),
    Command::data("blmove", 6, WRITE | AMENDS | ACCESS | BLOCKING | NOSCRIPT, Keys::TWO,
        |c, a| transfer(c, a, end(a, 3)?, end(a, 4)?, Wait::For(a.timeout(5)?)),
        "source destination LEFT|RIGHT LEFT|RIGHT timeout", "`LMOVE` that waits."),
    Command::data("brpoplpush", 4, WRITE | AMENDS | ACCESS | BLOCKING | NOSCRIPT, Keys::TWO,
        |c, a| transfer(c, a, End::Right, End::Left, Wait::For(a.timeout(3)?)),
        "source destination timeout", "`RPOPLPUSH` that waits."),
    Command::data("llen", 2, READ | FAST | HEAD_ONLY, Keys::ONE, |c, a| collections::reply_len(c, &a[1], Kind::List),
        "key", "Counts a list's elements."),
    Command::data("lindex", 3, READ, Keys::ONE, lindex, "key index", "Gets the element at an index."),
    Command::data("lrange", 4, READ, Keys::ONE, lrange, "key start stop", "Gets the elements between two indexes."),
    Command::data("lpos", -3, READ, Keys::ONE, lpos,
        "key element [RANK rank] [COUNT count] [MAXLEN length]", "Finds the indexes of an element."),
    Command::data("lset", 4, WRITE, Keys::ONE, lset, "key index element", "Replaces the element at an index."),
    Command::data("linsert", 5, WRITE, Keys::ONE, linsert,
        "key BEFORE|AFTER pivot element", "Adds an element beside another."),
    Command::data("lrem", 4, WRITE | FREES, Keys::ONE, lrem,
        "key count element", "Removes copies of an element: from the tail if the count is negative, and all if it is 0."),
    Command::data("ltrim", 4, WRITE | FREES, Keys::ONE, ltrim,
        "key start stop", "Keeps only the elements between two indexes."),
];

fn end(a: Args, index: usize) -> Result<End> {
    match &*a.word(index) {
        "left" => Ok(End::Left),
        "right" => Ok(End::Right),
        _ => Err(SYNTAX),
    }
}

fn push_name(end: End) -> &'static str {
    if end == End::Left { "lpush" } else { "rpush" }
}

fn pop_name(end: End) -> &'static str {
    if end == End::Left { "lpop" } else { "rpop" }
}

fn push(c: &mut Call, a: Args, end: End, may_create: bool) -> Result {
    let len = edit(c, &a[1], |c, list: &mut List| {
        if may_create || !list.is_empty() {
            a.from(2).try_for_each(|element| c.pace().and_then(|()| list.push(c, end, element)))?;
        }
        Ok(list.len())
    })?;
    if len > 0 {
        c.changed(event::LIST, push_name(end), &a[1]);
    }
    c.out.integer(len as i64);
    Ok(())
}

fn reply_ranks(c: &mut Call, list: &mut List, ranks: Range<u64>, reverse: bool) -> Result {
    let mut walk = Walk::new(ranks, reverse);
    while let Some((element, _)) = walk.next(c, list)? {
        c.out.bulk(element);
    }
    Ok(())
}

/// Replies with one element, or with an array of up to `count`.
fn take(c: &mut Call, key: &[u8], end: End, count: Option<u64>) -> Result {
    let (before, left) = edit(c, key, |c, list: &mut List| {
        let len = list.len();
        match count.map(|count| count.min(len)) {
            None if len == 0 => c.out.null(),
            Some(_) if len == 0 => c.out.null_array(),
            None => {
                let mut element = Vec::new();
                list.pop(c, end, Some(&mut element))?;
                c.out.bulk(element);
            }
            Some(count) => {
                let ranks = if end == End::Left { 0..count } else { len - count..len };
                c.out.array(count as usize);
                reply_ranks(c, list, ranks.clone(), end == End::Right)?;
                Removal { left: count, choice: Choice::From(ranks.start) }.run(c, list)?;
            }
        }
        Ok((len, len - count.unwrap_or(1).min(len)))
    })?;
    if left < before {
        announce(c, event::LIST, pop_name(end), key, left);
    }
    Ok(())
}

fn pop(c: &mut Call, a: Args, end: End) -> Result {
    if a.len() > 3 { Err(Error::arity(pop_name(end))) } else { take(c, &a[1], end, optional_count(a)?) }
}

fn take_with_key(c: &mut Call, key: &[u8], end: End, count: Option<u64>) -> Result {
    c.out.array(2);
    c.out.bulk(key);
    take(c, key, end, count)
}

fn blocking_pop(c: &mut Call, a: Args, end: End) -> Result {
    let wait = Wait::For(a.timeout(a.len() - 1)?);
    pop_first(c, a, (Kind::List, 1..a.len() - 1), wait, |c, key| take_with_key(c, key, end, None))
}

fn multi_pop(c: &mut Call, a: Args, at: usize) -> Result {
    let (keys, end, count) = parse_multi_pop(a, at, end)?;
    let wait = if at == 1 { Wait::No } else { Wait::For(a.timeout(1)?) };
    pop_first(c, a, (Kind::List, keys), wait, |c, key| take_with_key(c, key, end, Some(count)))
}

fn transfer(c: &mut Call, a: Args, from: End, to: End, wait: Wait) -> Result {
    let (source, destination, mut element) = (a.at(1), a.at(2), Vec::new());
    let left = edit(c, source, |c, list: &mut List| {
        if list.is_empty() {
            return Ok(None);
        }
        list.pop(c, from, Some(&mut element))?;
        if source == destination {
            list.push(c, to, &element)?;
        }
        Ok(Some(list.len()))
    })?;
    match (left, wait) {
        (None, Wait::For(timeout)) if c.may_block() => return c.block(Kind::List, [source], timeout, None),
        (None, _) => c.out.null(),
        (Some(left), _) => {
            if source != destination {
                edit(c, destination, |c, list: &mut List| list.push(c, to, &element))?;
            }
            c.changed(event::LIST, push_name(to), destination);
            announce(c, event::LIST, pop_name(from), source, left);
            c.out.bulk(element);
        }
    }
    Ok(())
}

fn rank_of(index: i64, len: u64) -> Option<u64> {
    u64::try_from(if index < 0 { index + len as i64 } else { index }).ok().filter(|&rank| rank < len)
}

fn lindex(c: &mut Call, a: Args) -> Result {
    let mut list: List = open(c, &a[1])?;
    match if list.is_empty() { None } else { rank_of(a.int(2)?, list.len()) } {
        Some(rank) => reply_ranks(c, &mut list, rank..rank + 1, false)?,
        None => c.out.null(),
    }
    Ok(())
}

fn lrange(c: &mut Call, a: Args) -> Result {
    let (start, stop) = (a.int(2)?, a.int(3)?);
    let mut list: List = open(c, &a[1])?;
    let ranks = select_ranks(start, stop, list.len());
    c.out.array((ranks.end - ranks.start) as usize);
    reply_ranks(c, &mut list, ranks, false)
}

fn or_all(count: u64) -> u64 {
    if count == 0 { u64::MAX } else { count }
}

fn lpos(c: &mut Call, a: Args) -> Result {
    const ZERO_RANK: &str = "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... or \
                             use negative to start from the end of the list";
    let (mut rank, mut count, mut most) = (1, None, 0);
    for index in (3..a.len()).step_by(2) {
        c.pace()?;
        a.required(index + 1)?;
        match &*a.word(index) {
            "rank" => rank = Some(a.int(index + 1)?).filter(|&rank| rank != 0).ok_or(ZERO_RANK)?,
            "count" => count = Some(at_least(a, index + 1, 0, "ERR COUNT can't be negative")?),
            "maxlen" => most = at_least(a, index + 1, 0, "ERR MAXLEN can't be negative")?,
            _ => return Err(SYNTAX),
        }
    }
    let mut list: List = open(c, &a[1])?;
    let mut matches = Matches::new(&list, &a[2], or_all(most), rank < 0);
    let (start, mut skip, mut found) = (c.out.bytes().len(), rank.unsigned_abs() - 1, 0);
    while found < or_all(count.unwrap_or(1))
        && let Some(index) = matches.next(c, &mut list)?
    {
        if skip == 0 {
            c.out.integer(index as i64);
            found += 1;
        }
        skip = skip.saturating_sub(1);
    }
    if count.is_some() {
        c.out.insert(start, |out| out.array(found as usize));
    } else if found == 0 {
        c.out.null();
    }
    Ok(())
}

fn lset(c: &mut Call, a: Args) -> Result {
    edit(c, &a[1], |c, list: &mut List| {
        if list.is_empty() {
            return Err(NO_SUCH_KEY);
        }
        // Redis 8 looks only at the low 32 bits.
        let (index, len) = (a.int(2)?, list.len());
        let as_primary = || rank_of((index as i32).into(), len).filter(|_| c.client.follows_primary);
        let rank = rank_of(index, len).or_else(as_primary).ok_or("ERR index out of range")?;
        list.remove_run(c, rank..rank + 1)?;
        list.insert(c, rank, &a[3])
    })?;
    c.changed(event::LIST, "lset", &a[1]);
    c.out.ok();
    Ok(())
}

fn linsert(c: &mut Call, a: Args) -> Result {
    let after = a.is(2, "after");
    if !after && !a.is(2, "before") {
        return Err(SYNTAX);
    }
    let len = edit(c, &a[1], |c, list: &mut List| match Matches::new(list, &a[3], u64::MAX, false).next(c, list)? {
        Some(rank) => list.insert(c, rank + u64::from(after), &a[4]).map(|()| list.len() as i64),
        None => Ok(if list.is_empty() { 0 } else { -1 }),
    })?;
    if len > 0 {
        c.changed(event::LIST, "linsert", &a[1]);
    }
    c.out.integer(len);
    Ok(())
}

fn lrem(c: &mut Call, a: Args) -> Result {
    let count = a.int(2)?;
    let (removed, left) = edit(c, &a[1], |c, list: &mut List| {
        let before = list.len();
        list.remove_copies(c, &a[3], or_all(count.unsigned_abs()), count < 0).map(|removed| (removed, before - removed))
    })?;
    if removed > 0 {
        announce(c, event::LIST, "lrem", &a[1], left);
    }
    c.out.integer(removed as i64);
    Ok(())
}

fn ltrim(c: &mut Call, a: Args) -> Result {
    let (start, stop) = (a.int(2)?, a.int(3)?);
    let (before, left) = edit(c, &a[1], |c, list: &mut List| {
        let (before, kept) = (list.len(), select_ranks(start, stop, list.len()));
        let (start, kept) = (kept.start, kept.end - kept.start);
        Removal { left: before - kept, choice: Choice::Around { start, kept } }.run(c, list).map(|()| (before, kept))
    })?;
    if before > 0 {
        announce(c, event::LIST, "ltrim", &a[1], left);
    }
    c.out.ok();
    Ok(())
}
