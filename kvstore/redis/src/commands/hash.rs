//! Commands on hashes.

use super::sampling::{Sample, ScanStep, start_pair};
use crate::collections::limits::UNIFORM_HASH_MAX_FIELDS;
use crate::collections::{self, Collection, Hash, Table, Tag, announce, edit, keep, open, remove_arguments};
use crate::prelude::*;
use alloc::collections::BTreeSet;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data("hset", -4, WRITE | FAST, Keys::ONE, |c, a| set(c, a, "hset").map(|added| c.out.integer(added)),
        "key field value [field value ...]", "Sets fields, and counts the new ones."),
    Command::data("hmset", -4, WRITE | FAST, Keys::ONE, |c, a| set(c, a, "hmset").map(|_| c.out.ok()),
        "key field value [field value ...]", "Sets fields."),
    Command::data("hsetnx", 4, WRITE | FAST, Keys::ONE, hsetnx, "key field value", "Sets a field that is missing."),
    Command::data("hincrby", 4, WRITE | FAST | ACCESS, Keys::ONE, hincrby,
        "key field increment", "Adds to the integer in a field."),
    Command::data("hincrbyfloat", 4, WRITE | FAST | ACCESS, Keys::ONE, hincrbyfloat,
        "key field increment", "Adds to the floating-point number in a field."),
    Command::data("hdel", -3, WRITE | FAST | FREES, Keys::ONE, |c, a| remove::<false>(c, a, event::HASH, "hdel"),
        "key field [field ...]", "Removes fields."),
    Command::data("hget", 3, READ | FAST, Keys::ONE, get, "key field", "Gets a field's value."),
    Command::data("hmget", -3, READ | FAST, Keys::ONE, hmget, "key field [field ...]", "Gets several fields' values."),
    Command::data("hexists", 3, READ | FAST, Keys::ONE, contains::<false>, "key field", "Tells whether a field exists."),
    Command::data("hstrlen", 3, READ | FAST, Keys::ONE, hstrlen, "key field", "Gets the length of a field's value."),
    Command::data("hlen", 2, READ | FAST | HEAD_ONLY, Keys::ONE, |c, a| collections::reply_len(c, &a[1], Kind::Hash),
        "key", "Counts a hash's fields."),
    Command::data("hgetall", 2, READ, Keys::ONE, |c, a| all(c, a, true, true), "key", "Gets every field and value."),
    Command::data("hkeys", 2, READ, Keys::ONE, |c, a| all(c, a, true, false), "key", "Gets every field."),
    Command::data("hvals", 2, READ, Keys::ONE, |c, a| all(c, a, false, true), "key", "Gets every value."),
    Command::data("hrandfield", -2, READ, Keys::ONE, hrandfield, "key [count [WITHVALUES]]", "Gets random fields."),
    Command::data("hscan", -3, READ, Keys::ONE, scan::<false>,
        "key cursor [MATCH pattern] [COUNT count]", "Goes through the fields in steps."),
];

fn set(c: &mut Call, a: Args, command: &str) -> Result<i64> {
    if !a.len().is_multiple_of(2) {
        return Err(Error::arity(command));
    }
    let added = edit(c, &a[1], |c, hash: &mut Hash| {
        let before = hash.len();
        for index in (2..a.len()).step_by(2) {
            hash.space().prefetch_names(c, a, index, 2);
            hash.put(c, &a[index], &a[index + 1])?;
            c.pace()?;
        }
        Ok(hash.len() - before)
    })?;
    c.changed(event::HASH, "hset", &a[1]);
    Ok(added as i64)
}

fn hsetnx(c: &mut Call, a: Args) -> Result {
    let added = edit(c, &a[1], |c, hash: &mut Hash| Ok(!hash.contains(c, &a[2])? && hash.put(c, &a[2], &a[3])?))?;
    if added {
        c.changed(event::HASH, "hset", &a[1]);
    }
    c.out.integer(added.into());
    Ok(())
}

fn hincrby(c: &mut Call, a: Args) -> Result {
    let increment = a.int(3)?;
    let sum = edit(c, &a[1], |c, hash: &mut Hash| {
        let old = hash.get(c, &a[2], &mut Vec::new())?.map_or(Some(0), parse_integer);
        let old = old.ok_or("ERR hash value is not an integer")?;
        let sum = old.checked_add(increment).ok_or("ERR increment or decrement would overflow")?;
        hash.put(c, &a[2], &Digits::new(sum)).map(|_| sum)
    })?;
    c.changed(event::HASH, "hincrby", &a[1]);
    c.out.integer(sum);
    Ok(())
}

fn hincrbyfloat(c: &mut Call, a: Args) -> Result {
    if !number::is_long_double(&a[3]) {
        return Err(NOT_FLOAT);
    }
    number::add_long_doubles(b"0", &a[3]).map_err(|_| "ERR value is NaN or Infinity")?;
    let sum = edit(c, &a[1], |c, hash: &mut Hash| {
        let mut buffer = Vec::new();
        let old = hash.get(c, &a[2], &mut buffer)?.unwrap_or(b"0");
        if !number::is_long_double(old) {
            return Err("ERR hash value is not a float".into());
        }
        let sum = number::add_long_doubles(old, &a[3])?;
        hash.put(c, &a[2], sum.as_bytes()).map(|_| sum)
    })?;
    c.changed(event::HASH, "hincrbyfloat", &a[1]);
    c.out.bulk(sum);
    Ok(())
}

pub fn remove<const IS_SET: bool>(c: &mut Call, a: Args, class: u32, name: &'static str) -> Result {
    let (removed, left) = edit(c, &a[1], |c, table: &mut Table<IS_SET>| {
        let before = table.len();
        remove_arguments(c, table, a).map(|removed| (removed, before - removed))
    })?;
    if removed > 0 {
        announce(c, class, name, &a[1], left);
    }
    c.out.integer(removed as i64);
    Ok(())
}

fn get(c: &mut Call, a: Args) -> Result {
    let (mut hash, mut buffer): (Hash, _) = (open(c, &a[1])?, Vec::new());
    for index in 2..a.len() {
        hash.space().prefetch_names(c, a, index, 1);
        let value = hash.get(c, &a[index], &mut buffer)?;
        c.out.bulk_or_null(value);
        c.pace()?;
    }
    Ok(())
}

fn hmget(c: &mut Call, a: Args) -> Result {
    c.out.array(a.len() - 2);
    get(c, a)
}

/// Replies with an integer for each name.
pub fn contains<const IS_SET: bool>(c: &mut Call, a: Args) -> Result {
    let mut table: Table<IS_SET> = open(c, &a[1])?;
    for index in 2..a.len() {
        table.space().prefetch_names(c, a, index, 1);
        let found = table.contains(c, &a[index])?;
        c.out.integer(found.into());
        c.pace()?;
    }
    Ok(())
}

fn hstrlen(c: &mut Call, a: Args) -> Result {
    let len = open::<Hash>(c, &a[1])?.value_len(c, &a[2])?;
    c.out.integer(len.unwrap_or(0) as i64);
    Ok(())
}

fn all(c: &mut Call, a: Args, with_fields: bool, with_values: bool) -> Result {
    let hash: Hash = open(c, &a[1])?;
    if with_fields && with_values {
        c.out.map(hash.len() as usize)
    } else {
        c.out.array(hash.len() as usize)
    }
    let mut fields = hash.names(c, with_values)?;
    while let Some((field, value)) = fields.next(c, &hash)? {
        if with_fields {
            c.out.bulk(field);
        }
        if with_values {
            c.out.bulk(value);
        }
    }
    Ok(())
}

pub fn scan<const IS_SET: bool>(c: &mut Call, a: Args) -> Result {
    let (mut table, mut step) = ScanStep::open::<Table<IS_SET>>(c, a)?;
    if table.summary().indexed && table.summary().expanded {
        let space = table.space();
        step.examine(c, space, |c, stored, value| space.read(c, stored, value).map(|()| !IS_SET))?;
    } else {
        let mut names = table.names(c, !IS_SET)?;
        while let Some((name, value)) = names.next(c, &table)? {
            step.offer(c, name, (!IS_SET).then_some(value))?;
        }
    }
    step.reply(c)
}

fn hrandfield(c: &mut Call, a: Args) -> Result {
    let sample = Sample::parse(a, "withvalues")?;
    let (mut hash, mut buffer): (Hash, _) = (open(c, &a[1])?, Vec::new());
    let (len, count) = (hash.len(), sample.start_reply(c.out, hash.len()));
    let mut reply = |c: &mut Call, hash: &Hash, field: &[u8]| {
        start_pair(c.out, field, sample.with_values);
        if sample.with_values {
            let value = hash.get(c, field, &mut buffer)?;
            c.out.bulk(value.unwrap_or_default());
        }
        Ok(())
    };
    if hash.summary().indexed && len > UNIFORM_HASH_MAX_FIELDS && count <= len / UNIFORM_HASH_MAX_FIELDS {
        let mut fields = BTreeSet::new();
        // Where the names are so uneven that the same few keep coming, the walk below takes over.
        for turn in 0..4 * count {
            if fields.len() as u64 == count {
                break;
            }
            let field = wander(c, &mut hash)?;
            fields.insert((if sample.may_repeat() { turn } else { 0 }, keep(c, &field)?));
        }
        if fields.len() as u64 == count {
            return fields.iter().try_for_each(|(_, field)| c.pace().and_then(|()| reply(c, &hash, field)));
        }
    }
    let mut names = hash.names(c, false)?;
    if sample.may_repeat() && count > 1 {
        let mut fields = Vec::new();
        while let Some((field, _)) = names.next(c, &hash)? {
            fields.push(keep(c, field)?);
        }
        return sample.ranks(c, count, len, |c, rank| reply(c, &hash, &fields[rank as usize]));
    }
    let mut passed = 0;
    sample.ranks(c, count, len, |c, rank| {
        while let Some((field, _)) = names.next(c, &hash)? {
            passed += 1;
            if passed > rank {
                return reply(c, &hash, field);
            }
        }
        Err(Error::damaged("the length of a hash"))
    })
}

/// A field found by taking a random branch wherever the names part. Any can come, but not all equally often.
fn wander(c: &mut Call, hash: &mut Hash) -> Result<Vec<u8>> {
    const TRIES_PER_BRANCH: usize = 8;
    let space = hash.space();
    let seek = |c: &mut Call, prefix: &[u8], from: &[u8], direction| {
        let mut records = space.records_with_prefix(Tag::Name, prefix, from, direction);
        records.next(c, space)?.map(|(name, _)| name.to_vec()).ok_or(Error::damaged("the length of a hash"))
    };
    let (mut low, mut high) = (seek(c, &[], &[], Direction::Forward)?, seek(c, &[], &[], Direction::Backward)?);
    while low != high {
        let shared = low.iter().zip(&high).take_while(|(low, high)| low == high).count();
        // A name that ends here is a branch of its own, which is taken as often as one of the ten digits would be.
        if low.len() == shared && c.random(11) == 0 {
            break;
        }
        let least = low.get(shared).copied().unwrap_or(0);
        for _ in 0..TRIES_PER_BRANCH {
            let target = [&high[..shared], &[least + c.random(u64::from(high[shared] - least) + 1) as u8]].concat();
            low = seek(c, &[], &target, Direction::Forward)?;
            if low.starts_with(&target) {
                break;
            }
        }
        high = seek(c, &low[..=shared], &[], Direction::Backward)?;
    }
    Ok(low)
}
