//! Deadlines of a hash's fields. Replicas hear of them only in words that Redis 7.4 and Valkey 9 both have.

use super::expiry::{Unit, invalid_time};
use super::outcomes::{announce, announce_removed};
use super::prelude::*;
use pavo_data::limits::FIELD_DEADLINE_MAX_MS;
use pavo_data::types::collection::Removed;
use pavo_data::types::hash::{self, Condition, Lifetime, Outcome};

const EXPIRES: u32 = WRITE | AMENDS | FAST;
const FIELDS: &str = "key FIELDS numfields field [field ...]";
/// One command to a replica names no more fields, since a replica cannot cut it.
const STATED_FIELDS_MAX: usize = 1000;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data(("hexpire", "7.4.0", -6), EXPIRES, UPDATES, |c, a| expire(c, a, Unit::SECONDS),
        "key seconds [NX|XX|GT|LT] FIELDS numfields field [field ...]", "Sets fields' time to live.").stated(),
    Command::data(("hpexpire", "7.4.0", -6), EXPIRES, UPDATES, |c, a| expire(c, a, Unit::MILLIS),
        "key ms [NX|XX|GT|LT] FIELDS numfields field [field ...]", "Sets fields' time to live, in milliseconds.").stated(),
    Command::data(("hexpireat", "7.4.0", -6), EXPIRES, UPDATES, |c, a| expire(c, a, Unit::UNIX_SECONDS),
        "key unix-seconds [NX|XX|GT|LT] FIELDS numfields field [field ...]", "Sets fields' deadline.").stated(),
    Command::data(("hpexpireat", "7.4.0", -6), EXPIRES, UPDATES, |c, a| expire(c, a, Unit::UNIX_MILLIS),
        "key unix-ms [NX|XX|GT|LT] FIELDS numfields field [field ...]", "Sets fields' deadline, in milliseconds.").stated(),
    Command::data(("hpersist", "7.4.0", -5), EXPIRES, UPDATES, persist, FIELDS, "Removes fields' deadlines.").stated(),
    Command::data(("httl", "7.4.0", -5), READ | FAST, READS, |c, a| report(c, a, Unit::SECONDS),
        FIELDS, "Returns fields' times to live."),
    Command::data(("hpttl", "7.4.0", -5), READ | FAST, READS, |c, a| report(c, a, Unit::MILLIS),
        FIELDS, "Returns fields' times to live, in milliseconds."),
    Command::data(("hexpiretime", "7.4.0", -5), READ | FAST, READS, |c, a| report(c, a, Unit::UNIX_SECONDS),
        FIELDS, "Returns fields' deadlines."),
    Command::data(("hpexpiretime", "7.4.0", -5), READ | FAST, READS, |c, a| report(c, a, Unit::UNIX_MILLIS),
        FIELDS, "Returns fields' deadlines, in milliseconds."),
    Command::data(("hgetdel", "8.0.0", -5), WRITE | FAST | FREES, TAKES, hgetdel,
        FIELDS, "Returns fields' values, and removes them.").stated(),
    Command::data(("hgetex", "8.0.0", -5), EXPIRES, READS_AND_UPDATES, hgetex,
        "key [EX seconds|PX ms|EXAT unix-seconds|PXAT unix-ms|PERSIST] FIELDS numfields field [field ...]",
        "Returns fields' values, and changes their deadline.").stated(),
    Command::data(("hsetex", "8.0.0", -6), WRITE | FAST, UPDATES, hsetex,
        "key [FNX|FXX] [EX seconds|PX ms|EXAT unix-seconds|PXAT unix-ms|KEEPTTL] FIELDS numfields field value \
         [field value ...]", "Sets fields and their deadline.").stated(),
];

type Words<'a> = Vec<&'a [u8]>;

fn collect<'a>(db: &mut Db, words: &mut dyn ExactSizeIterator<Item = &'a [u8]>) -> Result<Words<'a>> {
    let mut collected = db.buffer(words.len())?;
    collected.extend(words);
    Ok(collected)
}

/// Redis looks at the key's type before the arguments.
fn after_type<T>(db: &mut Db, a: Args, parse: impl FnOnce(&mut Db) -> Result<T>) -> Result<T> {
    parse(db).or_else(|error| db.find_as(&a[1], Kind::Hash).and(Err(error)))
}

fn parse_deadline(db: &mut Db, a: Args, options: &mut Options, unit: Unit) -> Result<i64> {
    let time = Some(options.int()?).filter(|&time| time >= 0).ok_or("ERR invalid expire time, must be >= 0")?;
    match unit.deadline(db, time) {
        Some(deadline) if deadline <= FIELD_DEADLINE_MAX_MS || db.follows_primary() => {
            Ok(deadline.min(FIELD_DEADLINE_MAX_MS))
        }
        _ => Err(invalid_time(&a.word(0))),
    }
}

/// For a command that has nothing but its fields.
#[cold]
fn parse_only_fields<'a>(db: &mut Db, a: Args<'a>) -> Result<Words<'a>> {
    after_type(db, a, |db| {
        let mut options = a.options(2);
        if !options.take("fields") {
            return Err("ERR Mandatory argument FIELDS is missing or not at the right position".into());
        } else if options.at_least(1, "ERR Number of fields must be a positive integer")? != options.left() as u64 {
            return Err("ERR The `numfields` parameter must match the number of arguments".into());
        }
        collect(db, &mut options.rest())
    })
}

/// Reads options in any order, one of which is `FIELDS`, and gives the words after its count. There are `width` for each
/// field. `other` takes any other option, and says whether it knows it.
#[cold]
fn parse_with_fields<'a>(
    db: &mut Db,
    mut options: Options<'a>,
    (width, bad_count, no_fields): (usize, &'static str, &'static str),
    other: &mut dyn FnMut(&mut Db, &str, &mut Options<'a>) -> Result<bool>,
) -> Result<Words<'a>> {
    let mut words = None;
    while let Some(option) = options.next() {
        if &*option != "fields" {
            if !other(db, &option, &mut options)? {
                return Err(format!("ERR unknown argument: {}", lossy(options.last())).into());
            }
        } else if words.is_some() {
            return Err("ERR FIELDS keyword specified multiple times".into());
        } else if options.left() < 2 {
            return Err(no_fields.into());
        } else {
            let count = i32::try_from(options.at_least(1, bad_count)?).map_err(|_| bad_count)? as usize;
            words =
                Some(collect(db, &mut options.several(width * count).map_err(|_| "ERR wrong number of arguments")?)?);
        }
    }
    Ok(words.ok_or("ERR missing FIELDS argument")?)
}

/// Tells replicas the deadline that these fields have, or that they have none.
pub fn restate_deadline(c: &mut Call, key: &[u8], fields: &[&[u8]], deadline: Option<i64>) -> Result {
    for some in fields.chunks(STATED_FIELDS_MAX).take(if c.propagates() { usize::MAX } else { 0 }) {
        let mut words = vec![Bytes(if deadline.is_some() { b"HPEXPIREAT" } else { b"HPERSIST" }), Bytes(key)];
        words.extend(deadline.map(Number).into_iter().chain([Bytes(b"FIELDS"), Number(some.len() as i64)]));
        words.extend(some.iter().map(|field| Bytes(field)));
        c.propagate(&words)?;
    }
    Ok(())
}

pub fn restate_field(c: &mut Call, key: &[u8], (field, value): (&[u8], &[u8]), deadline: Option<i64>) -> Result {
    c.propagate_words([b"HSET", key, field, value])?;
    deadline.map_or(Ok(()), |_| restate_deadline(c, key, &[field], deadline))
}

fn restate_words(c: &mut Call, command: &[u8], key: &[u8], words: &[&[u8]]) -> Result {
    c.propagate_words([command, key].into_iter().chain(words.iter().copied()))
}

fn tell_of_removal(c: &mut Call, key: &[u8], fields: &[&[u8]], removed: Removed) -> Result {
    announce_removed(c, event::HASH, "hdel", key, removed);
    if removed.count > 0 { restate_words(c, b"HDEL", key, fields) } else { Ok(()) }
}

/// Gives each field's outcome, and whether to change was to remove.
#[cold]
fn change(
    c: &mut Call,
    key: &[u8],
    mut fields: Words,
    deadline: Option<i64>,
    condition: Condition,
) -> Result<(Vec<Outcome>, bool)> {
    let (outcomes, removed) = hash::expire(c.db, key, &fields, deadline, condition)?;
    let mut each = outcomes.iter();
    fields.retain(|_| each.next() == Some(&Outcome::Changed));
    if let Some(removed) = removed {
        tell_of_removal(c, key, &fields, removed)?;
    } else if !fields.is_empty() {
        c.changed(event::HASH, if deadline.is_some() { "hexpire" } else { "hpersist" }, key);
        restate_deadline(c, key, &fields, deadline)?;
    }
    Ok((outcomes, removed.is_some()))
}

fn reply_outcomes(c: &mut Call, outcomes: &[Outcome], unchanged: i64, changed: i64) -> Result {
    c.out.array(outcomes.len());
    outcomes
        .iter()
        .try_for_each(|&outcome| c.db.pace().map(|()| c.out.integer([-2, unchanged, changed][outcome as usize])))
}

fn expire(c: &mut Call, a: Args, unit: Unit) -> Result {
    const CONDITIONS: [(&str, Condition); 4] = [
        ("nx", Condition::HasNone),
        ("xx", Condition::HasOne),
        ("gt", Condition::IsLater),
        ("lt", Condition::IsSooner),
    ];
    let (mut condition, mut are_several) = (None, false);
    let (deadline, fields) = after_type(c.db, a, |db| {
        let mut options = a.options(2);
        let deadline = parse_deadline(db, a, &mut options, unit)?;
        let count = (
            1,
            "ERR Parameter `numFields` should be greater than 0",
            "ERR FIELDS requires at least numfields and one field argument",
        );
        let fields = parse_with_fields(db, options, count, &mut |_, option, _| {
            let Some(&(_, new)) = CONDITIONS.iter().find(|(name, _)| *name == option) else { return Ok(false) };
            are_several |= condition.replace(new).is_some_and(|old| old != new);
            Ok(true)
        })?;
        if are_several { Err("ERR Multiple condition flags specified".into()) } else { Ok((deadline, fields)) }
    })?;
    let (outcomes, has_removed) = change(c, &a[1], fields, Some(deadline), condition.unwrap_or(Condition::Always))?;
    reply_outcomes(c, &outcomes, 0, 1 + i64::from(has_removed))
}

fn persist(c: &mut Call, a: Args) -> Result {
    let fields = parse_only_fields(c.db, a)?;
    change(c, &a[1], fields, None, Condition::HasOne).and_then(|(outcomes, _)| reply_outcomes(c, &outcomes, -1, 1))
}

#[cold]
fn report(c: &mut Call, a: Args, unit: Unit) -> Result {
    let fields = parse_only_fields(c.db, a)?;
    c.out.array(fields.len());
    for found in hash::deadlines(c.db, &a[1], &fields)? {
        c.db.pace()?;
        c.out.integer(found.map_or(-2, |deadline| deadline.map_or(-1, |deadline| unit.time_until(c.db, deadline))));
    }
    Ok(())
}

fn take(c: &mut Call, key: &[u8], fields: &[&[u8]]) -> Result {
    c.out.array(fields.len());
    let removed = hash::take(c.db, key, fields, &mut |value| c.out.bulk_or_null(value))?;
    tell_of_removal(c, key, fields, removed)
}

fn hgetdel(c: &mut Call, a: Args) -> Result {
    parse_only_fields(c.db, a).and_then(|fields| take(c, &a[1], &fields))
}

/// The options of `HGETEX` and `HSETEX`.
#[derive(Default)]
struct Terms<'a> {
    words: Words<'a>,
    lifetime: Option<Lifetime>,
    must_exist: Option<bool>,
    /// Only a Valkey primary says this.
    key_must_exist: Option<bool>,
}

impl<'a> Terms<'a> {
    #[cold]
    fn parse(db: &mut Db, a: Args<'a>, sets: bool) -> Result<Self> {
        let mut terms = Self::default();
        let count = (1 + usize::from(sets), "ERR invalid number of fields", "ERR wrong number of arguments");
        let words = parse_with_fields(db, a.options(2), count, &mut |db, option, options| {
            let unit = Unit::of_option(option);
            match option {
                "fnx" | "fxx" if sets && terms.must_exist.replace(option == "fxx").is_some() => {
                    return Err("ERR Only one of FXX or FNX arguments can be specified".into());
                }
                "fnx" | "fxx" if sets => {}
                "nx" | "xx" if sets && db.follows_primary() => terms.key_must_exist = Some(option == "xx"),
                _ if unit.is_none() && option != if sets { "keepttl" } else { "persist" } => return Ok(false),
                _ if terms.lifetime.is_some() => {
                    let last = if sets { "KEEPTTL" } else { "PERSIST" };
                    return Err(
                        format!("ERR Only one of EX, PX, EXAT, PXAT or {last} arguments can be specified").into()
                    );
                }
                _ if unit.is_some() && options.left() == 0 => return Err("ERR missing expire time".into()),
                _ => {
                    let deadline = unit.map(|unit| parse_deadline(db, a, options, unit)).transpose()?;
                    terms.lifetime =
                        Some(deadline.map_or(if sets { Lifetime::Kept } else { Lifetime::Endless }, Lifetime::Until));
                }
            }
            Ok(true)
        })?;
        Ok(Self { words, ..terms })
    }
}

fn hgetex(c: &mut Call, a: Args) -> Result {
    let Terms { words: fields, lifetime, .. } = after_type(c.db, a, |db| Terms::parse(db, a, false))?;
    let (deadline, condition) = match lifetime {
        Some(Lifetime::Until(deadline)) if c.db.has_come(deadline) => return take(c, &a[1], &fields),
        Some(Lifetime::Until(deadline)) => (Some(deadline), Condition::Always),
        _ => (None, Condition::HasOne),
    };
    c.out.array(fields.len());
    hash::get(c.db, &a[1], fields.iter().copied(), |value| c.out.bulk_or_null(value))?;
    match lifetime {
        Some(_) => change(c, &a[1], fields, deadline, condition).map(drop),
        None => hash::remove_expired(c.db, &a[1], &fields),
    }
}

fn hsetex(c: &mut Call, a: Args) -> Result {
    let (key, terms) = (a.at(1), Terms::parse(c.db, a, true)?);
    let mut half = |first| collect(c.db, &mut terms.words[first..].iter().copied().step_by(2));
    let (fields, values, lifetime) = (half(0)?, half(1)?, terms.lifetime.unwrap_or(Lifetime::Endless));
    let is_allowed =
        terms.key_must_exist.map_or(Ok(true), |must| c.db.find(key).map(|found| found.is_some() == must))?;
    let len =
        if is_allowed { hash::set_expiring(c.db, key, (&fields, &values), terms.must_exist, lifetime)? } else { None };
    c.out.integer(len.is_some().into());
    let Some(len) = len else { return Ok(()) };
    c.changed(event::HASH, "hset", key);
    if matches!(lifetime, Lifetime::Until(deadline) if c.db.has_come(deadline)) {
        announce(c, event::HASH, "hdel", key, len);
        return restate_words(c, b"HDEL", key, &fields);
    }
    restate_words(c, b"HSET", key, &terms.words)?;
    match lifetime {
        Lifetime::Until(deadline) => {
            c.notify(event::HASH, "hexpire", key);
            restate_deadline(c, key, &fields, Some(deadline))
        }
        Lifetime::Kept if c.propagates() => {
            let kept = hash::deadlines(c.db, key, &fields)?.into_iter().map(Option::flatten).zip(&fields);
            kept.filter(|(deadline, _)| deadline.is_some())
                .try_for_each(|(at, field)| restate_deadline(c, key, &[field], at))
        }
        _ => Ok(()),
    }
}
