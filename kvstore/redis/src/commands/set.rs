//! Commands on sets.

use super::combine;
use super::outcomes::{announce, announce_removed, reply_len, reply_removed};
use super::popping::optional_count;
use super::prelude::*;
use super::sampling::Sampling;
use super::scanning::scan_collection;
use core::cell::RefCell;
use pavo_data::types::combine::Operation;
use pavo_data::types::set::{self, Moved};

/// In one command: few enough that a replica need not hold a huge one.
const PROPAGATED_MAX_MEMBERS: usize = 1024;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data(("sadd", "1.0.0", -3), WRITE | FAST, INSERTS, sadd, "key member [member ...]", "Adds members.")
        .cut(|_| Cut::items(2, 1)).member_at(2),
    Command::data(("srem", "1.0.0", -3), WRITE | FAST | FREES, DELETES, srem,
        "key member [member ...]", "Removes members.").cut(|_| Cut::items(2, 1)).member_at(2),
    Command::data(("smove", "1.0.0", 4), WRITE | AMENDS | FAST,
        &[key(1, RW | ACCESS | DELETE), key(2, RW | INSERT).needing(BOTH_RIGHTS)], smove, "source destination member",
        "Moves a member from one set to another."),
    Command::data(("spop", "1.0.0", -2), WRITE | FAST | FREES, TAKES, spop, "key [count]", "Takes random members.")
        .stated(),
    Command::data(("srandmember", "1.0.0", -2), READ, READS, srandmember, "key [count]", "Gets random members."),
    Command::data(("scard", "1.0.0", 2), READ | FAST | HEAD_ONLY, PEEKS, |c, a| reply_len(c, &a[1], Kind::Set),
        "key", "Counts a set's members."),
    Command::data(("sismember", "1.0.0", 3), READ | FAST, &[key(1, RO).needing(MAY_READ)], sismember,
        "key member", "Tells whether a set has a member.").member_at(2),
    Command::data(("smismember", "6.2.0", -3), READ | FAST, READS, smismember,
        "key member [member ...]", "Tells which of some members a set has."),
    Command::data(("smembers", "1.0.0", 2), READ, READS, smembers, "key", "Gets every member."),
    Command::data(("sscan", "2.8.0", -3), READ, READS, |c, a| scan_collection(c, a, Kind::Set),
        "key cursor [MATCH pattern] [COUNT count]", "Goes through the members in steps."),
    Command::data(("sunion", "1.0.0", -2), READ, &[keys_from(1, RO | ACCESS)],
        |c, a| combine::reply_set(c, a, Operation::Union), "key [key ...]",
        "Gets the members that any of the sets has."),
    Command::data(("sinter", "1.0.0", -2), READ, &[keys_from(1, RO | ACCESS)],
        |c, a| combine::reply_set(c, a, Operation::Intersection), "key [key ...]",
        "Gets the members that all of the sets have."),
    Command::data(("sdiff", "1.0.0", -2), READ, &[keys_from(1, RO | ACCESS)],
        |c, a| combine::reply_set(c, a, Operation::Difference), "key [key ...]",
        "Gets the members that only the first set has."),
    Command::data(("sunionstore", "1.0.0", -3), WRITE, &[key(1, OW | UPDATE), keys_from(2, RO | ACCESS)],
        |c, a| combine::store_set(c, a, Operation::Union, "sunionstore"), "destination key [key ...]",
        "Stores what `SUNION` gives."),
    Command::data(("sinterstore", "1.0.0", -3), WRITE, &[key(1, OW | UPDATE), keys_from(2, RO | ACCESS)],
        |c, a| combine::store_set(c, a, Operation::Intersection, "sinterstore"), "destination key [key ...]",
        "Stores what `SINTER` gives."),
    Command::data(("sdiffstore", "1.0.0", -3), WRITE, &[key(1, OW | UPDATE), keys_from(2, RO | ACCESS)],
        |c, a| combine::store_set(c, a, Operation::Difference, "sdiffstore"), "destination key [key ...]",
        "Stores what `SDIFF` gives."),
    Command::data(("sintercard", "7.0.0", -3), READ, &[counted_keys(1, RO | ACCESS)], combine::sintercard,
        "numkeys key [key ...] [LIMIT limit]", "Counts what `SINTER` gives."),
];

fn sadd(c: &mut Call, a: Args) -> Result {
    let added = set::add(c.db, &a[1], a.from(2))?;
    if added > 0 {
        c.changed(event::SET, "sadd", &a[1]);
    }
    c.out.integer(added as i64);
    Ok(())
}

fn srem(c: &mut Call, a: Args) -> Result {
    set::remove(c.db, &a[1], a.from(2)).and_then(|removed| reply_removed(c, event::SET, "srem", &a[1], removed))
}

fn smove(c: &mut Call, a: Args) -> Result {
    let moved = set::move_member(c.db, &a[1], &a[2], &a[3])?;
    if let Moved::Across { left, is_new } = moved {
        announce(c, event::SET, "srem", &a[1], left);
        if is_new {
            c.changed(event::SET, "sadd", &a[2]);
        }
    }
    c.out.integer((moved != Moved::Missing).into());
    Ok(())
}

fn sismember(c: &mut Call, a: Args) -> Result {
    set::contains(c.db, &a[1], a.from(2), |is_member| c.out.integer(is_member.into()))
}

fn smismember(c: &mut Call, a: Args) -> Result {
    c.out.array(a.len() - 2);
    sismember(c, a)
}

fn smembers(c: &mut Call, a: Args) -> Result {
    set::members(c.db, &a[1], &mut bulks(c.out, |out, len| out.set(len as usize)))
}

fn spop(c: &mut Call, a: Args) -> Result {
    let count = if a.len() > 3 { Err(SYNTAX) } else { optional_count(a) }?;
    let (propagates, members) = (c.propagates(), RefCell::new(OwnedArgs::default()));
    let header = |out: &mut Reply, len| {
        members.take();
        match count {
            Some(_) => out.set(len as usize),
            None if len == 0 => out.null(),
            None => {}
        }
    };
    let reply = &mut listing(c.out, header, |out, member, ()| {
        out.bulk(member);
        if propagates {
            members.borrow_mut().push_affordably(member);
        }
    });
    let removed = set::pop(c.db, &a[1], count.unwrap_or(1), reply)?;
    announce_removed(c, event::SET, "spop", &a[1], removed);
    let members = members.take();
    (0..members.args().len()).step_by(PROPAGATED_MAX_MEMBERS).try_for_each(|first| {
        c.propagate_words([b"SREM", &a[1]].into_iter().chain(members.args().from(first).take(PROPAGATED_MAX_MEMBERS)))
    })
}

fn srandmember(c: &mut Call, a: Args) -> Result {
    let sampling = if a.len() > 3 { Err(SYNTAX) } else { Sampling::parse(a, "") }?;
    set::sample(c.db, &a[1], sampling.sample(), &mut bulks(c.out, sampling.header()))
}
