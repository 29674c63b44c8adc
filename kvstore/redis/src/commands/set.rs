//! Commands on sets.

use super::combine::{self, Operation};
use super::hash::{contains, remove, scan};
use super::popping::optional_count;
use super::sampling::Sample;
use crate::collections::{self, Collection, Set, announce, edit, open};
use crate::prelude::*;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data("sadd", -3, WRITE | FAST, Keys::ONE, sadd, "key member [member ...]", "Adds members."),
    Command::data("srem", -3, WRITE | FAST | FREES, Keys::ONE, |c, a| remove::<true>(c, a, event::SET, "srem"),
        "key member [member ...]", "Removes members."),
    Command::data("smove", 4, WRITE | AMENDS | FAST | ACCESS, Keys::TWO, smove,
        "source destination member", "Moves a member from one set to another."),
    Command::data("spop", -2, WRITE | FAST | FREES | ACCESS, Keys::ONE, spop, "key [count]", "Takes random members."),
    Command::data("srandmember", -2, READ, Keys::ONE, srandmember, "key [count]", "Gets random members."),
    Command::data("scard", 2, READ | FAST | HEAD_ONLY, Keys::ONE, |c, a| collections::reply_len(c, &a[1], Kind::Set),
        "key", "Counts a set's members."),
    Command::data("sismember", 3, READ | FAST, Keys::ONE, contains::<true>,
        "key member", "Tells whether a set has a member."),
    Command::data("smismember", -3, READ | FAST, Keys::ONE, smismember,
        "key member [member ...]", "Tells which of some members a set has."),
    Command::data("smembers", 2, READ, Keys::ONE, |c, a| open(c, &a[1]).and_then(|set| reply_all(c, &set)),
        "key", "Gets every member."),
    Command::data("sscan", -3, READ, Keys::ONE, scan::<true>,
        "key cursor [MATCH pattern] [COUNT count]", "Goes through the members in steps."),
    Command::data("sunion", -2, READ, Keys::ALL, |c, a| combine::reply_set(c, a, Operation::Union),
        "key [key ...]", "Gets the members that any of the sets has."),
    Command::data("sinter", -2, READ, Keys::ALL, |c, a| combine::reply_set(c, a, Operation::Intersection),
        "key [key ...]", "Gets the members that all of the sets have."),
    Command::data("sdiff", -2, READ, Keys::ALL, |c, a| combine::reply_set(c, a, Operation::Difference),
        "key [key ...]", "Gets the members that only the first set has."),
    Command::data("sunionstore", -3, WRITE | STORES, Keys::ALL,
        |c, a| combine::store_set(c, a, Operation::Union, "sunionstore"),
        "destination key [key ...]", "Stores what `SUNION` gives."),
    Command::data("sinterstore", -3, WRITE | STORES, Keys::ALL,
        |c, a| combine::store_set(c, a, Operation::Intersection, "sinterstore"),
        "destination key [key ...]", "Stores what `SINTER` gives."),
    Command::data("sdiffstore", -3, WRITE | STORES, Keys::ALL,
        |c, a| combine::store_set(c, a, Operation::Difference, "sdiffstore"),
        "destination key [key ...]", "Stores what `SDIFF` gives."),
    Command::data("sintercard", -3, READ, Keys::Counted(1), combine::sintercard,
        "numkeys key [key ...] [LIMIT limit]", "Counts what `SINTER` gives."),
];

fn sadd(c: &mut Call, a: Args) -> Result {
    let added = edit(c, &a[1], |c, set: &mut Set| {
        let before = set.len();
        for index in 2..a.len() {
            set.space().prefetch_names(c, a, index, 1);
            set.put(c, &a[index], &[])?;
            c.pace()?;
        }
        Ok(set.len() - before)
    })?;
    if added > 0 {
        c.changed(event::SET, "sadd", &a[1]);
    }
    c.out.integer(added as i64);
    Ok(())
}

fn smove(c: &mut Call, a: Args) -> Result {
    let (source, destination, member) = (a.at(1), a.at(2), a.at(3));
    let set: Set = open(c, source)?;
    if !set.is_empty() {
        c.find_as(destination, Kind::Set)?;
    }
    let found = set.contains(c, member)?;
    if found && source != destination {
        edit(c, source, |c, set: &mut Set| set.remove(c, member))?;
        announce(c, event::SET, "srem", source, set.len() - 1);
        if edit(c, destination, |c, set: &mut Set| set.put(c, member, &[]))? {
            c.changed(event::SET, "sadd", destination);
        }
    }
    c.out.integer(found.into());
    Ok(())
}

fn smismember(c: &mut Call, a: Args) -> Result {
    c.out.array(a.len() - 2);
    contains::<true>(c, a)
}

fn reply_all(c: &mut Call, set: &Set) -> Result {
    c.out.set(set.len() as usize);
    let mut members = set.names(c, false)?;
    while let Some((member, _)) = members.next(c, set)? {
        c.out.bulk(member);
    }
    Ok(())
}

fn spop(c: &mut Call, a: Args) -> Result {
    let count = if a.len() > 3 { Err(SYNTAX) } else { optional_count(a) }?;
    let (before, left) = edit(c, &a[1], |c, set: &mut Set| {
        let before = set.len();
        let taken = count.unwrap_or(1).min(before);
        match count {
            Some(count) if count >= before => {
                reply_all(c, set)?;
                set.abandon();
                return Ok((before, 0));
            }
            Some(count) => c.out.set(count as usize),
            None if before == 0 => c.out.null(),
            None => {}
        }
        set.pop_random(c, taken).map(|()| (before, before - taken))
    })?;
    if left < before {
        announce(c, event::SET, "spop", &a[1], left);
    }
    Ok(())
}

fn srandmember(c: &mut Call, a: Args) -> Result {
    let sample = if a.len() > 3 { Err(SYNTAX) } else { Sample::parse(a, "") }?;
    let (set, mut member): (Set, _) = (open(c, &a[1])?, Vec::new());
    let count = sample.start_reply(c.out, set.len());
    sample.ranks(c, count, set.len(), |c, slot| set.member_at(c, slot, &mut member).map(|()| c.out.bulk(&member)))
}
