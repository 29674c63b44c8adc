//! Commands on hashes.

use super::field_expiry::restate_field;
use super::outcomes::reply_removed;
use super::prelude::*;
use super::sampling::Sampling;
use super::scanning::scan_collection;
use pavo_data::types::hash;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data(("hset", "2.0.0", -4), WRITE | FAST, UPDATES,
        |c, a| set(c, a, "hset").map(|added| c.out.integer(added)), "key field value [field value ...]",
        "Sets fields, and counts the new ones.").cut(|_| Cut::items(2, 2)).member_at(2),
    Command::data(("hmset", "2.0.0", -4), WRITE | FAST, UPDATES, |c, a| set(c, a, "hmset").map(|_| c.out.ok()),
        "key field value [field value ...]", "Sets fields.").cut(|_| Cut::items(2, 2)),
    Command::data(("hsetnx", "2.0.0", 4), WRITE | FAST, INSERTS, hsetnx,
        "key field value", "Sets a field that is missing.").member_at(2),
    Command::data(("hincrby", "2.0.0", 4), WRITE | FAST, READS_AND_UPDATES, hincrby,
        "key field increment", "Adds to the integer in a field.").member_at(2),
    Command::data(("hincrbyfloat", "2.6.0", 4), WRITE | FAST, READS_AND_UPDATES, hincrbyfloat,
        "key field increment", "Adds to the floating-point number in a field.").stated(),
    Command::data(("hdel", "2.0.0", -3), WRITE | FAST | FREES, DELETES, hdel,
        "key field [field ...]", "Removes fields.").cut(|_| Cut::items(2, 1)).member_at(2),
    Command::data(("hget", "2.0.0", 3), READ | FAST, READS, get, "key field", "Gets a field's value.").member_at(2),
    Command::data(("hmget", "2.0.0", -3), READ | FAST, READS, hmget,
        "key field [field ...]", "Gets several fields' values."),
    Command::data(("hexists", "2.0.0", 3), READ | FAST, &[key(1, RO).needing(MAY_READ)], hexists,
        "key field", "Tells whether a field exists.").member_at(2),
    Command::data(("hstrlen", "3.2.0", 3), READ | FAST, &[key(1, RO).needing(MAY_READ)], hstrlen,
        "key field", "Gets the length of a field's value."),
    Command::data(("hlen", "2.0.0", 2), READ | FAST | HEAD_ONLY, PEEKS,
        |c, a| hash::len(c.db, &a[1]).map(|len| c.out.integer(len as i64)), "key", "Counts a hash's fields."),
    Command::data(("hgetall", "2.0.0", 2), READ, READS, |c, a| all(c, a, true, true),
        "key", "Gets every field and value."),
    Command::data(("hkeys", "2.0.0", 2), READ, READS, |c, a| all(c, a, true, false), "key", "Gets every field."),
    Command::data(("hvals", "2.0.0", 2), READ, READS, |c, a| all(c, a, false, true), "key", "Gets every value."),
    Command::data(("hrandfield", "6.2.0", -2), READ, READS, hrandfield,
        "key [count [WITHVALUES]]", "Gets random fields."),
    Command::data(("hscan", "2.8.0", -3), READ, READS, |c, a| scan_collection(c, a, Kind::Hash),
        "key cursor [MATCH pattern] [COUNT count] [NOVALUES]", "Goes through the fields in steps."),
];

fn set(c: &mut Call, a: Args, command: &str) -> Result<i64> {
    if !a.len().is_multiple_of(2) {
        return Err(wrong_arity(command));
    }
    let added = hash::set(c.db, &a[1], a.from(2).step_by(2), a.from(3).step_by(2))?;
    c.changed(event::HASH, "hset", &a[1]);
    Ok(added as i64)
}

fn hsetnx(c: &mut Call, a: Args) -> Result {
    let added = hash::set_if_missing(c.db, &a[1], &a[2], &a[3])?;
    if added {
        c.changed(event::HASH, "hset", &a[1]);
    }
    c.out.integer(added.into());
    Ok(())
}

fn hincrby(c: &mut Call, a: Args) -> Result {
    let (sum, deadline) = hash::add_integer(c.db, &a[1], &a[2], a.int(3)?)?;
    c.changed(event::HASH, "hincrby", &a[1]);
    c.out.integer(sum);
    // A replica that goes by its own clock would add to nothing.
    deadline.map_or(Ok(()), |_| restate_field(c, &a[1], (&a[2], &Digits::new(sum)), deadline))
}

fn hincrbyfloat(c: &mut Call, a: Args) -> Result {
    let (sum, deadline) = hash::add_float(c.db, &a[1], &a[2], &a[3])?;
    c.changed(event::HASH, "hincrbyfloat", &a[1]);
    c.out.bulk(&sum);
    restate_field(c, &a[1], (&a[2], sum.as_bytes()), deadline)
}

fn hdel(c: &mut Call, a: Args) -> Result {
    hash::remove(c.db, &a[1], a.from(2)).and_then(|removed| reply_removed(c, event::HASH, "hdel", &a[1], removed))
}

fn get(c: &mut Call, a: Args) -> Result {
    hash::get(c.db, &a[1], a.from(2), |value| c.out.bulk_or_null(value))
}

fn hmget(c: &mut Call, a: Args) -> Result {
    c.out.array(a.len() - 2);
    get(c, a)
}

fn hexists(c: &mut Call, a: Args) -> Result {
    hash::value_len(c.db, &a[1], &a[2]).map(|len| c.out.integer(len.is_some().into()))
}

fn hstrlen(c: &mut Call, a: Args) -> Result {
    hash::value_len(c.db, &a[1], &a[2]).map(|len| c.out.integer(len.unwrap_or(0) as i64))
}

fn all(c: &mut Call, a: Args, with_fields: bool, with_values: bool) -> Result {
    let header =
        |out: &mut Reply, len| if with_fields && with_values { out.map(len as usize) } else { out.array(len as usize) };
    let reply = &mut field_listing(c.out, header, |out, field, value| {
        if with_fields {
            out.bulk(field);
        }
        if with_values {
            out.bulk(value);
        }
    });
    hash::all(c.db, &a[1], with_values, reply)
}

fn hrandfield(c: &mut Call, a: Args) -> Result {
    let sampling @ Sampling { with_values, .. } = Sampling::parse(a, "withvalues")?;
    let reply = &mut field_listing(c.out, sampling.header(), |out, field, value| {
        start_pair(out, field, with_values);
        if with_values {
            out.bulk(value);
        }
    });
    hash::sample(c.db, &a[1], sampling.sample(), with_values, reply)
}
