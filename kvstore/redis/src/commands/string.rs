//! Strings and counters.

use super::comparing::Comparison;
use super::expiry::{self, Lifetime, Unit};
use super::prelude::*;
use super::restate;
use pavo_data::types::string;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data(("get", "1.0.0", 2), READ | FAST, READS, get, "key", "Returns a string."),
    Command::data(("set", "1.0.0", -3), WRITE | UPLOADS,
        &[key(1, RW | ACCESS | UPDATE | VARIABLE).needing(MAY_CHANGE)], set,
        "key value [NX|XX|IFEQ value|IFNE value|IFDEQ digest|IFDNE digest] [GET] \
         [EX seconds|PX ms|EXAT unix-seconds|PXAT unix-ms|KEEPTTL]", "Sets a key to a string.").stated(),
    Command::data(("setnx", "1.0.0", 3), WRITE | FAST | UPLOADS, &[key(1, OW | INSERT)], setnx,
        "key value", "Sets a key that is missing.").stated(),
    Command::data(("setex", "2.0.0", 4), WRITE | UPLOADS, OVERWRITES,
        |c, a| set_expiring(c, a, Unit::SECONDS, "setex"), "key seconds value", "Sets a key and its time to live.")
        .stated(),
    Command::data(("psetex", "2.6.0", 4), WRITE | UPLOADS, OVERWRITES,
        |c, a| set_expiring(c, a, Unit::MILLIS, "psetex"), "key ms value",
        "Sets a key and its time to live, in milliseconds.").stated(),
    Command::data(("getset", "1.0.0", 3), WRITE | FAST | UPLOADS, READS_AND_UPDATES, getset,
        "key value", "Replaces a string, and returns the old one.").stated(),
    Command::data(("getdel", "6.2.0", 2), WRITE | FAST | FREES, TAKES, getdel,
        "key", "Returns a string and deletes it."),
    Command::data(("getex", "6.2.0", -2), WRITE | AMENDS | FAST, READS_AND_UPDATES, getex,
        "key [EX seconds|PX ms|EXAT unix-seconds|PXAT unix-ms|PERSIST]", "Returns a string and changes its deadline.")
        .stated(),
    Command::data(("mget", "1.0.0", -2), READ | FAST, &[keys_from(1, RO | ACCESS)], mget,
        "key [key ...]", "Returns several strings."),
    Command::data(("mset", "1.0.1", -3), WRITE | UPLOADS, &[key_range(1, -1, 2, OW | UPDATE)], mset,
        "key value [key value ...]", "Sets several keys at once.").stated().cut(|_| Cut::items(1, 2)),
    Command::data(("msetnx", "1.0.1", -3), WRITE | UPLOADS, &[key_range(1, -1, 2, OW | INSERT)], msetnx,
        "key value [key value ...]", "Sets several keys, if all are missing.").stated().cut(|_| Cut::items(1, 2))
        .unanswered(as_mset),
    Command::data(("msetex", "8.4.0", -4), WRITE | UPLOADS,
        &[KeySpec::new(Begin::Index(1), Find::Counted { step: 2 }, OW | UPDATE)], msetex,
        "numkeys key value [key value ...] [NX|XX] [EX seconds|PX ms|EXAT unix-seconds|PXAT unix-ms|KEEPTTL]",
        "Sets several keys at once, with one deadline.").stated(),
    Command::data(("strlen", "2.2.0", 2), READ | FAST | HEAD_ONLY, PEEKS, strlen, "key", "Returns a string's length."),
    Command::data(("append", "2.0.0", 3), WRITE | FAST, INSERTS, append, "key value", "Adds to the end of a string.")
        .cut(|_| Some(Cut::Bytes { at: 2 })),
    Command::data(("getrange", "2.4.0", 4), READ, READS, getrange, "key start end", "Returns part of a string."),
    Command::data(("substr", "1.0.0", 4), READ, READS, getrange, "key start end", "The old name of `GETRANGE`."),
    Command::data(("setrange", "2.2.0", 4), WRITE, UPDATES, setrange,
        "key offset value", "Overwrites part of a string.").cut(|_| Some(Cut::Bytes { at: 3 })),
    Command::data(("incr", "1.0.0", 2), WRITE | FAST, READS_AND_UPDATES, |c, a| add(c, &a[1], 1),
        "key", "Adds one to an integer."),
    Command::data(("decr", "1.0.0", 2), WRITE | FAST, READS_AND_UPDATES, |c, a| add(c, &a[1], -1),
        "key", "Takes one from an integer."),
    Command::data(("incrby", "1.0.0", 3), WRITE | FAST, READS_AND_UPDATES, |c, a| add(c, &a[1], a.int(2)?),
        "key amount", "Adds to an integer."),
    Command::data(("decrby", "1.0.0", 3), WRITE | FAST, READS_AND_UPDATES, decrby,
        "key amount", "Takes from an integer."),
    Command::data(("incrbyfloat", "2.6.0", 3), WRITE | FAST, READS_AND_UPDATES, incrbyfloat,
        "key amount", "Adds to a floating-point number.").stated(),
    Command::data(("increx", "8.8.0", -2), WRITE | FAST, READS_AND_UPDATES, super::increx::increx,
        "key [BYINT amount|BYFLOAT amount] [LBOUND least] [UBOUND most] [SATURATE] \
         [EX seconds|PX ms|EXAT unix-seconds|PXAT unix-ms|PERSIST] [ENX]",
        "Adds to a number within bounds, and sets its deadline.").stated(),
    Command::data(("lcs", "7.0.0", -3), READ, &[key_range(1, 1, 1, RO | ACCESS)], super::lcs::lcs,
        "key key [LEN] [IDX] [MINMATCHLEN length] [WITHMATCHLEN]",
        "Finds the longest common subsequence of two strings."),
];

fn get(c: &mut Call, a: Args) -> Result {
    c.reply_string_at(&a[1])
}

fn reply_old(c: &mut Call, key: &[u8]) -> Result<Option<Entry>> {
    c.count_next(1);
    let entry = c.db.find_as(key, Kind::String)?;
    c.reply_string(entry.as_ref()).map(|()| entry)
}

/// Sets `key` to the argument at `index`.
#[inline(always)]
fn store(c: &mut Call, key: &[u8], a: Args, index: usize, deadline: Option<i64>) -> Result {
    c.store_argument(key, a, index, deadline)?;
    c.changed(event::STRING, "set", key);
    Ok(())
}

#[inline(always)]
fn store_and_restate(c: &mut Call, a: Args, index: usize, deadline: Option<i64>) -> Result {
    store(c, &a[1], a, index, deadline)?;
    restate::value(c, &a[1])
}

fn set(c: &mut Call, a: Args) -> Result {
    if a.len() > 3 {
        return set_with_options(c, a);
    }
    store_and_restate(c, a, 2, None).map(|()| c.out.ok())
}

/// The options of `SET`, and of `MSETEX`.
struct Terms<'a> {
    must_exist: Option<bool>,
    comparison: Option<Comparison<'a>>,
    returns_old: bool,
    keeps_deadline: bool,
    deadline: Option<i64>,
}

impl<'a> Terms<'a> {
    fn parse(db: &mut Db, mut options: Options<'a>, command: &str) -> Result<Self> {
        let (mut must_exist, mut comparison, mut returns_old, mut lifetime) = (None, None, false, Lifetime::Unsaid);
        while let Some(option) = options.next() {
            match (&*option, Comparison::of(&option, options.peek()).filter(|_| command == "set")) {
                ("nx", _) if must_exist != Some(true) => must_exist = Some(false),
                ("xx", _) if must_exist != Some(false) => must_exist = Some(true),
                ("get", _) if command == "set" => returns_old = true,
                (_, Some(new)) if must_exist.is_none() && comparison.is_none_or(|old| new.is_like(old)) => {
                    comparison = options.value().map(|_| Some(new))?;
                }
                (other, _) => lifetime = lifetime.parse(other, &mut options, "keepttl")?,
            }
        }
        let (keeps_deadline, deadline) = (lifetime == Lifetime::Word, lifetime.deadline(db, command)?);
        Ok(Self { must_exist, comparison, returns_old, keeps_deadline, deadline })
    }
}

#[inline(never)]
fn set_with_options(c: &mut Call, a: Args) -> Result {
    let Terms { must_exist, comparison, returns_old, keeps_deadline, deadline } =
        Terms::parse(c.db, a.options(3), "set")?;
    let key = a.at(1);
    let old = match () {
        () if returns_old => c.require_reading(key).and_then(|()| reply_old(c, key))?,
        () if must_exist.is_some() || comparison.is_some() || keeps_deadline => {
            c.count_next(comparison.is_some().into());
            c.db.find(key)?
        }
        () => None,
    };
    let is_allowed = must_exist.is_none_or(|must_exist| must_exist == old.is_some())
        && comparison.map_or(Ok(true), |comparison| comparison.holds(c, key, old.as_ref()))?;
    if is_allowed && deadline.is_some_and(|deadline| c.db.has_come(deadline)) {
        expiry::remove_at_once(c, key)?;
    } else if is_allowed {
        store_and_restate(c, a, 2, deadline.or(old.and_then(|old| old.deadline).filter(|_| keeps_deadline)))?;
        deadline.inspect(|_| c.notify(event::GENERIC, "expire", key));
    }
    match (returns_old, is_allowed) {
        (true, _) => {}
        (false, true) => c.out.ok(),
        (false, false) => c.out.null(),
    }
    Ok(())
}

fn set_expiring(c: &mut Call, a: Args, unit: Unit, command: &str) -> Result {
    let deadline = Lifetime::Until(unit, &a[2]).deadline(c.db, command)?;
    store_and_restate(c, a, 3, deadline)?;
    c.notify(event::GENERIC, "expire", &a[1]);
    c.out.ok();
    Ok(())
}

fn setnx(c: &mut Call, a: Args) -> Result {
    let is_missing = c.db.find(&a[1])?.is_none();
    c.out.integer(is_missing.into());
    if is_missing { store_and_restate(c, a, 2, None) } else { Ok(()) }
}

fn getset(c: &mut Call, a: Args) -> Result {
    reply_old(c, &a[1])?;
    store_and_restate(c, a, 2, None)
}

fn getdel(c: &mut Call, a: Args) -> Result {
    if reply_old(c, &a[1])?.is_some() {
        c.db.remove(&a[1])?;
        c.changed(event::GENERIC, "del", &a[1]);
    }
    Ok(())
}

fn getex(c: &mut Call, a: Args) -> Result {
    let (mut options, mut lifetime) = (a.options(2), Lifetime::Unsaid);
    while let Some(option) = options.next() {
        lifetime = lifetime.parse(&option, &mut options, "persist")?;
    }
    let Some(entry) = reply_old(c, &a[1])? else { return Ok(()) };
    match lifetime.deadline(c.db, "getex")? {
        Some(deadline) => expiry::expire_at(c, &a[1], &entry, deadline),
        None if lifetime == Lifetime::Word => expiry::make_lasting(c, &a[1], &entry).map(drop),
        None => Ok(()),
    }
}

fn mget(c: &mut Call, a: Args) -> Result {
    c.out.array(a.len() - 1);
    c.for_each_key(a.from(1), true, |c, _, key| {
        let entry = c.db.find(key)?.filter(|entry| entry.kind == Kind::String);
        c.reply_string(entry.as_ref())
    })
}

fn keys_of_pairs<'a>(a: Args<'a>, command: &str) -> Result<impl Names<'a>> {
    if a.len().is_multiple_of(2) { Err(wrong_arity(command)) } else { Ok(a.from(1).step_by(2)) }
}

fn store_pairs<'a>(c: &mut Call, a: Args, mut keys: impl Names<'a>) -> Result {
    c.for_each_key(keys.clone(), false, |c, place, key| store(c, key, a, 2 + 2 * place, None))?;
    // An uploaded value is not among the arguments.
    if c.has_uploads() { keys.try_for_each(|key| restate::value(c, key)) } else { c.propagate_words(a.from(0)) }
}

fn mset(c: &mut Call, a: Args) -> Result {
    store_pairs(c, a, keys_of_pairs(a, "mset")?).map(|()| c.out.ok())
}

fn msetnx(c: &mut Call, a: Args) -> Result {
    let (keys, mut are_missing) = (keys_of_pairs(a, "msetnx")?, true);
    c.for_each_key(keys.clone(), false, |c, _, key| {
        are_missing = are_missing && c.db.find(key)?.is_none();
        Ok(())
    })?;
    c.out.integer(are_missing.into());
    if are_missing { store_pairs(c, a, keys) } else { Ok(()) }
}

#[cold]
fn msetex(c: &mut Call, a: Args) -> Result {
    let mut options = a.options(1);
    let count = options
        .at_least(1, "ERR invalid numkeys value")
        .map(i32::try_from)?
        .map_err(|_| "ERR invalid numkeys value")?;
    let keys = options.several(2 * count as usize).map_err(|_| "ERR wrong number of key-value pairs")?.step_by(2);
    let (terms, mut is_allowed) = (Terms::parse(c.db, options, "msetex")?, true);
    if let Some(must_exist) = terms.must_exist {
        c.for_each_key(keys.clone(), false, |c, _, key| {
            is_allowed = is_allowed && c.db.find(key)?.is_some() == must_exist;
            Ok(())
        })?;
    }
    c.out.integer(is_allowed.into());
    c.for_each_key(keys.take(if is_allowed { usize::MAX } else { 0 }), false, |c, place, key| {
        let kept = if terms.keeps_deadline { c.db.find(key)?.and_then(|old| old.deadline) } else { None };
        c.store_argument(key, a, 3 + 2 * place, terms.deadline.or(kept))?;
        terms.deadline.inspect(|_| c.notify(event::GENERIC, "expire", key));
        c.changed(event::STRING, "set", key);
        restate::value(c, key)
    })
}

/// A primary sends it only if it has set the keys, and its pieces must not depend on each other.
fn as_mset(a: Args) -> Option<OwnedArgs> {
    Some(OwnedArgs::new([&b"MSET"[..]].into_iter().chain(a.from(1))))
}

fn strlen(c: &mut Call, a: Args) -> Result {
    c.db.find_as(&a[1], Kind::String).map(|entry| c.out.integer(entry.as_ref().map_or(0, string::len) as i64))
}

fn append(c: &mut Call, a: Args) -> Result {
    let len = string::append(c.db, &a[1], &a[2])?;
    c.changed(event::STRING, "append", &a[1]);
    c.out.integer(len as i64);
    Ok(())
}

fn getrange(c: &mut Call, a: Args) -> Result {
    let (start, end) = (a.int(2)?, a.int(3)?);
    match c.db.find_as(&a[1], Kind::String)? {
        Some(entry) if !(start < 0 && end < start) => {
            let range = string::clamp_range(start, end, string::len(&entry) as u64);
            c.reply_part(&entry, range.start as usize..range.end as usize)?;
        }
        _ => c.out.bulk(""),
    }
    Ok(())
}

fn setrange(c: &mut Call, a: Args) -> Result {
    let offset = usize::try_from(a.int(2)?).map_err(|_| "ERR offset is out of range")?;
    let len = string::overwrite(c.db, &a[1], offset, &a[3])?;
    if !a[3].is_empty() {
        c.changed(event::STRING, "setrange", &a[1]);
    }
    c.out.integer(len as i64);
    Ok(())
}

fn add(c: &mut Call, key: &[u8], amount: i64) -> Result {
    let sum = string::add_integer(c.db, key, amount)?;
    c.changed(event::STRING, "incrby", key);
    c.out.integer(sum);
    Ok(())
}

fn decrby(c: &mut Call, a: Args) -> Result {
    add(c, &a[1], a.int(2)?.checked_neg().ok_or("ERR decrement would overflow")?)
}

fn incrbyfloat(c: &mut Call, a: Args) -> Result {
    let sum = string::add_float(c.db, &a[1], &a[2])?;
    c.changed(event::STRING, "incrbyfloat", &a[1]);
    c.out.bulk(sum);
    restate::value(c, &a[1])
}
