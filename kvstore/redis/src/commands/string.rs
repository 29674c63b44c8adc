//! Strings and counters.

use super::expiry::Unit;
use crate::prelude::*;

const PAIRS: Keys = Keys::Range(1, -1, 2);
/// No integer is longer, and no number that `INCRBYFLOAT` takes.
const NUMBER_MAX_BYTES: usize = 5 << 10;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data("get", 2, READ | FAST, Keys::ONE, get, "key", "Returns a string."),
    Command::data("set", -3, WRITE | STREAMS, Keys::ONE, set,
        "key value [NX|XX] [GET] [EX seconds|PX ms|EXAT unix-seconds|PXAT unix-ms|KEEPTTL]", "Sets a key to a string."),
    Command::data("setnx", 3, WRITE | FAST | STREAMS, Keys::ONE, msetnx, "key value", "Sets a key that is missing."),
    Command::data("setex", 4, WRITE | STREAMS, Keys::ONE, |c, a| set_expiring(c, a, Unit::SECONDS, "setex"),
        "key seconds value", "Sets a key and its time to live."),
    Command::data("psetex", 4, WRITE | STREAMS, Keys::ONE, |c, a| set_expiring(c, a, Unit::MILLIS, "psetex"),
        "key ms value", "Sets a key and its time to live, in milliseconds."),
    Command::data("getset", 3, WRITE | FAST | ACCESS | STREAMS, Keys::ONE, getset, "key value", "Replaces a string, and returns the old one."),
    Command::data("getdel", 2, WRITE | FAST | ACCESS | FREES, Keys::ONE, getdel, "key", "Returns a string and deletes it."),
    Command::data("getex", -2, WRITE | AMENDS | FAST | ACCESS, Keys::ONE, getex,
        "key [EX seconds|PX ms|EXAT unix-seconds|PXAT unix-ms|PERSIST]", "Returns a string and changes its deadline."),
    Command::data("mget", -2, READ | FAST, Keys::ALL, mget, "key [key ...]", "Returns several strings."),
    Command::data("mset", -3, WRITE | STREAMS, PAIRS, mset, "key value [key value ...]", "Sets several keys at once."),
    Command::data("msetnx", -3, WRITE | STREAMS, PAIRS, msetnx, "key value [key value ...]", "Sets several keys, if all are missing."),
    Command::data("strlen", 2, READ | FAST | HEAD_ONLY, Keys::ONE, strlen, "key", "Returns a string's length."),
    Command::data("append", 3, WRITE | FAST, Keys::ONE, append, "key value", "Adds to the end of a string."),
    Command::data("getrange", 4, READ, Keys::ONE, getrange, "key start end", "Returns part of a string."),
    Command::data("substr", 4, READ, Keys::ONE, getrange, "key start end", "The old name of `GETRANGE`."),
    Command::data("setrange", 4, WRITE, Keys::ONE, setrange, "key offset value", "Overwrites part of a string."),
    Command::data("incr", 2, WRITE | FAST | ACCESS, Keys::ONE, |c, a| add(c, &a[1], 1), "key", "Adds one to an integer."),
    Command::data("decr", 2, WRITE | FAST | ACCESS, Keys::ONE, |c, a| add(c, &a[1], -1), "key", "Takes one from an integer."),
    Command::data("incrby", 3, WRITE | FAST | ACCESS, Keys::ONE, |c, a| add(c, &a[1], a.int(2)?), "key amount", "Adds to an integer."),
    Command::data("decrby", 3, WRITE | FAST | ACCESS, Keys::ONE, decrby, "key amount", "Takes from an integer."),
    Command::data("incrbyfloat", 3, WRITE | FAST | ACCESS, Keys::ONE, incrbyfloat, "key amount", "Adds to a floating-point number."),
    Command::data("lcs", -3, READ, Keys::TWO, super::lcs::lcs,
        "key key [LEN] [IDX] [MINMATCHLEN length] [WITHMATCHLEN]", "Finds the longest common subsequence of two strings."),
];

/// It looks at the record where the store left it, since it is the command that most clients send most.
fn get(c: &mut Call, a: Args) -> Result {
    let key = a.at(1);
    let found = c.record(key);
    if let Ok(Some(record)) = &found
        && let Head { kind: Kind::String, id: None, deadline, .. } = Head::decode(record.head())?
        && !c.has_passed(deadline)
    {
        if c.is_reading {
            c.count_lookup(key, true);
        }
        return c.reply_body(record);
    }
    if found?.is_some() {
        return reply_string(c, key).map(drop);
    }
    if c.is_reading {
        c.count_lookup(key, false);
    }
    c.out.null();
    Ok(())
}

fn reply_entry(c: &mut Call, entry: Option<&Entry>) -> Result {
    match entry {
        Some(entry) if entry.id.is_none() => return c.reply_body(&entry.record),
        Some(entry) => return blob::reply(c, entry, 0..blob::len(entry)),
        None => c.out.null(),
    }
    Ok(())
}

fn reply_string(c: &mut Call, key: &[u8]) -> Result<Option<Entry>> {
    let entry = c.find_as(key, Kind::String)?;
    reply_entry(c, entry.as_ref())?;
    Ok(entry)
}

/// Sets `key` to the argument at `index`.
#[inline(always)]
fn store(c: &mut Call, key: &[u8], a: Args, index: usize, deadline: Option<i64>) -> Result {
    match if c.client.uploads.is_empty() { None } else { c.take_upload(index)? } {
        Some((id, len)) => blob::put_chunked(c, key, id, len, deadline)?,
        None => blob::put(c, key, &a[index], deadline)?,
    }
    c.changed(event::STRING, "set", key);
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Lifetime {
    Unsaid,
    /// `KEEPTTL` for `SET`, and `PERSIST` for `GETEX`.
    Word,
    /// The unit, and the index of the time.
    Until(Unit, usize),
}

impl Lifetime {
    /// Reads the option at `*at`, and moves to its last argument. An option may be repeated but not contradicted.
    fn parse(self, a: Args, at: &mut usize, word: &str) -> Result<Self> {
        let unit = match &*a.word(*at) {
            "ex" => Unit::SECONDS,
            "px" => Unit::MILLIS,
            "exat" => Unit::UNIX_SECONDS,
            "pxat" => Unit::UNIX_MILLIS,
            found if found == word && !matches!(self, Self::Until(..)) => return Ok(Self::Word),
            _ => return Err(SYNTAX),
        };
        *at += 1;
        let agrees = self == Self::Unsaid || matches!(self, Self::Until(earlier, _) if earlier == unit);
        if agrees && *at < a.len() { Ok(Self::Until(unit, *at)) } else { Err(SYNTAX) }
    }

    fn deadline(self, c: &mut Call, a: Args, command: &str) -> Result<Option<i64>> {
        let Self::Until(unit, index) = self else { return Ok(None) };
        let deadline = Some(a.int(index)?).filter(|&time| time > 0).and_then(|time| unit.deadline(c, time));
        deadline.map(Some).ok_or_else(|| super::expiry::invalid_time(command))
    }
}

fn set(c: &mut Call, a: Args) -> Result {
    if a.len() > 3 {
        return set_with_options(c, a);
    }
    store(c, &a[1], a, 2, None)?;
    c.out.ok();
    Ok(())
}

#[inline(never)]
fn set_with_options(c: &mut Call, a: Args) -> Result {
    let (mut must_exist, mut returns_old, mut lifetime) = (None, false, Lifetime::Unsaid);
    let mut at = 3;
    while at < a.len() {
        match &*a.word(at) {
            "nx" if must_exist != Some(true) => must_exist = Some(false),
            "xx" if must_exist != Some(false) => must_exist = Some(true),
            "get" => returns_old = true,
            _ => lifetime = lifetime.parse(a, &mut at, "keepttl")?,
        }
        at += 1;
    }
    let (key, deadline) = (a.at(1), lifetime.deadline(c, a, "set")?);
    let old = match () {
        () if returns_old => {
            c.require_reading(key)?;
            reply_string(c, key)?
        }
        () if must_exist.is_some() || lifetime == Lifetime::Word => c.find(key)?,
        () => None,
    };
    let is_allowed = must_exist.is_none_or(|must_exist| must_exist == old.is_some());
    if is_allowed {
        let kept = old.and_then(|old| old.deadline).filter(|_| lifetime == Lifetime::Word);
        store(c, key, a, 2, deadline.or(kept))?;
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
    let deadline = Lifetime::Until(unit, 2).deadline(c, a, command)?;
    store(c, &a[1], a, 3, deadline)?;
    c.notify(event::GENERIC, "expire", &a[1]);
    c.out.ok();
    Ok(())
}

fn getset(c: &mut Call, a: Args) -> Result {
    reply_string(c, &a[1])?;
    store(c, &a[1], a, 2, None)
}

fn getdel(c: &mut Call, a: Args) -> Result {
    if reply_string(c, &a[1])?.is_some() {
        c.remove(&a[1])?;
        c.changed(event::GENERIC, "del", &a[1]);
    }
    Ok(())
}

fn getex(c: &mut Call, a: Args) -> Result {
    let (mut lifetime, mut at) = (Lifetime::Unsaid, 2);
    while at < a.len() {
        lifetime = lifetime.parse(a, &mut at, "persist")?;
        at += 1;
    }
    let Some(entry) = reply_string(c, &a[1])? else { return Ok(()) };
    match lifetime.deadline(c, a, "getex")? {
        Some(deadline) => super::expiry::expire_at(c, &a[1], &entry, deadline),
        None if lifetime == Lifetime::Word => super::expiry::make_lasting(c, &a[1], &entry).map(drop),
        None => Ok(()),
    }
}

fn mget(c: &mut Call, a: Args) -> Result {
    c.out.array(a.len() - 1);
    for index in 1..a.len() {
        c.prefetch_from(a, index, 1, true);
        c.pace()?;
        let entry = c.find(&a[index])?.filter(|entry| entry.kind == Kind::String);
        reply_entry(c, entry.as_ref())?;
    }
    Ok(())
}

fn store_pairs(c: &mut Call, a: Args) -> Result {
    (1..a.len()).step_by(2).try_for_each(|index| {
        c.prefetch_from(a, index, 2, false);
        c.pace()?;
        store(c, &a[index], a, index + 1, None)
    })
}

fn mset(c: &mut Call, a: Args) -> Result {
    if a.len().is_multiple_of(2) {
        return Err(Error::arity("mset"));
    }
    store_pairs(c, a)?;
    c.out.ok();
    Ok(())
}

fn msetnx(c: &mut Call, a: Args) -> Result {
    if a.len().is_multiple_of(2) {
        return Err(Error::arity("msetnx"));
    }
    for index in (1..a.len()).step_by(2) {
        c.prefetch_from(a, index, 2, false);
        c.pace()?;
        if c.find(&a[index])?.is_some() {
            c.out.integer(0);
            return Ok(());
        }
    }
    store_pairs(c, a)?;
    c.out.integer(1);
    Ok(())
}

fn strlen(c: &mut Call, a: Args) -> Result {
    let len = c.find_as(&a[1], Kind::String)?.map_or(0, |entry| blob::len(&entry));
    c.out.integer(len as i64);
    Ok(())
}

fn append(c: &mut Call, a: Args) -> Result {
    let old = c.find_as(&a[1], Kind::String)?;
    let offset = old.as_ref().map_or(0, blob::len);
    blob::check_len(c, (offset + a[2].len()) as u64)?;
    blob::write(c, &a[1], old.as_ref(), offset, &a[2])?;
    c.changed(event::STRING, "append", &a[1]);
    c.out.integer((offset + a[2].len()) as i64);
    Ok(())
}

/// The part of `len` items between two inclusive indexes, which count from the end if they are negative.
pub fn clamp_range(start: i64, end: i64, len: u64) -> core::ops::Range<u64> {
    let place = |index: i64| if index < 0 { len.saturating_add_signed(index) } else { index as u64 };
    let range = place(start)..len.min(place(end).saturating_add(1));
    if range.is_empty() { 0..0 } else { range }
}

fn getrange(c: &mut Call, a: Args) -> Result {
    let (start, end) = (a.int(2)?, a.int(3)?);
    match c.find_as(&a[1], Kind::String)? {
        Some(entry) if !(start < 0 && end < start) => {
            let range = clamp_range(start, end, blob::len(&entry) as u64);
            blob::reply(c, &entry, range.start as usize..range.end as usize)?;
        }
        _ => c.out.bulk(""),
    }
    Ok(())
}

fn setrange(c: &mut Call, a: Args) -> Result {
    let offset = usize::try_from(a.int(2)?).map_err(|_| "ERR offset is out of range")?;
    let old = c.find_as(&a[1], Kind::String)?;
    let mut len = old.as_ref().map_or(0, blob::len);
    if !a[3].is_empty() {
        blob::check_len(c, (offset + a[3].len()) as u64)?;
        blob::write(c, &a[1], old.as_ref(), offset, &a[3])?;
        c.changed(event::STRING, "setrange", &a[1]);
        len = len.max(offset + a[3].len());
    }
    c.out.integer(len as i64);
    Ok(())
}

fn add(c: &mut Call, key: &[u8], amount: i64) -> Result {
    let (old, deadline) = match c.find_as(key, Kind::String)? {
        // Every integer is short enough to be in the index.
        Some(entry) => (entry.record.inline_body().and_then(parse_integer).ok_or(NOT_INTEGER)?, entry.deadline),
        None => (0, None),
    };
    let sum = old.checked_add(amount).ok_or("ERR increment or decrement would overflow")?;
    blob::put(c, key, &Digits::new(sum), deadline)?;
    c.changed(event::STRING, "incrby", key);
    c.out.integer(sum);
    Ok(())
}

fn decrby(c: &mut Call, a: Args) -> Result {
    add(c, &a[1], a.int(2)?.checked_neg().ok_or("ERR decrement would overflow")?)
}

fn incrbyfloat(c: &mut Call, a: Args) -> Result {
    let (old, deadline) = match c.find_as(&a[1], Kind::String)? {
        Some(entry) if blob::len(&entry) > NUMBER_MAX_BYTES => return Err(NOT_FLOAT),
        Some(entry) => (blob::read_all(c, &entry)?, entry.deadline),
        None => (b"0".into(), None),
    };
    let sum = number::add_long_doubles(&old, &a[2])?;
    blob::put(c, &a[1], sum.as_bytes(), deadline)?;
    c.changed(event::STRING, "incrbyfloat", &a[1]);
    c.out.bulk(sum);
    Ok(())
}
