//! Deadlines.

use super::prelude::*;
use pavo_data::types::keys;

const PEEK: u32 = READ | FAST | HEAD_ONLY | NO_TOUCH;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data(("expire", "1.0.0", -3), WRITE | AMENDS | FAST, UPDATES, |c, a| expire(c, a, Unit::SECONDS),
        "key seconds [NX|XX|GT|LT]", "Sets a key's time to live.").stated(),
    Command::data(("pexpire", "2.6.0", -3), WRITE | AMENDS | FAST, UPDATES, |c, a| expire(c, a, Unit::MILLIS),
        "key ms [NX|XX|GT|LT]", "Sets a key's time to live, in milliseconds.").stated(),
    Command::data(("expireat", "1.2.0", -3), WRITE | AMENDS | FAST, UPDATES, |c, a| expire(c, a, Unit::UNIX_SECONDS),
        "key unix-seconds [NX|XX|GT|LT]", "Sets a key's deadline.").stated(),
    Command::data(("pexpireat", "2.6.0", -3), WRITE | AMENDS | FAST, UPDATES, |c, a| expire(c, a, Unit::UNIX_MILLIS),
        "key unix-ms [NX|XX|GT|LT]", "Sets a key's deadline, in milliseconds.").stated(),
    Command::data(("persist", "2.2.0", 2), WRITE | AMENDS | FAST, UPDATES, persist,
        "key", "Removes a key's deadline.").stated(),
    Command::data(("ttl", "1.0.0", 2), PEEK, READS, |c, a| report(c, a, Unit::SECONDS),
        "key", "Returns a key's time to live."),
    Command::data(("pttl", "2.6.0", 2), PEEK, READS, |c, a| report(c, a, Unit::MILLIS),
        "key", "Returns a key's time to live, in milliseconds."),
    Command::data(("expiretime", "7.0.0", 2), PEEK, READS, |c, a| report(c, a, Unit::UNIX_SECONDS),
        "key", "Returns a key's deadline."),
    Command::data(("pexpiretime", "7.0.0", 2), PEEK, READS, |c, a| report(c, a, Unit::UNIX_MILLIS),
        "key", "Returns a key's deadline, in milliseconds."),
];

#[derive(Clone, Copy, PartialEq)]
pub struct Unit {
    millis: i64,
    is_from_now: bool,
}

impl Unit {
    pub const SECONDS: Self = Self { millis: 1000, is_from_now: true };
    pub const MILLIS: Self = Self { millis: 1, is_from_now: true };
    pub const UNIX_SECONDS: Self = Self { millis: 1000, is_from_now: false };
    pub const UNIX_MILLIS: Self = Self { millis: 1, is_from_now: false };

    pub fn of_option(option: &str) -> Option<Self> {
        match option {
            "ex" => Some(Self::SECONDS),
            "px" => Some(Self::MILLIS),
            "exat" => Some(Self::UNIX_SECONDS),
            "pxat" => Some(Self::UNIX_MILLIS),
            _ => None,
        }
    }

    /// A deadline in this unit, rounded up.
    pub fn time_until(self, db: &mut Db, deadline: i64) -> i64 {
        (deadline - self.origin(db) + self.millis - 1) / self.millis
    }

    fn origin(self, db: &mut Db) -> i64 {
        if self.is_from_now { db.now() } else { 0 }
    }

    pub fn deadline(self, db: &mut Db, time: i64) -> Option<i64> {
        time.checked_mul(self.millis)?.checked_add(self.origin(db))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Lifetime<'a> {
    Unsaid,
    /// `KEEPTTL` for `SET`, and `PERSIST` for `GETEX`.
    Word,
    Until(Unit, &'a [u8]),
}

impl<'a> Lifetime<'a> {
    /// An option may be repeated but not contradicted.
    pub fn parse(self, option: &str, options: &mut Options<'a>, word: &str) -> Result<Self> {
        let unit = match Unit::of_option(option) {
            Some(unit) => unit,
            _ if option == word && !matches!(self, Self::Until(..)) => return Ok(Self::Word),
            _ => return Err(SYNTAX),
        };
        let agrees = self == Self::Unsaid || matches!(self, Self::Until(earlier, _) if earlier == unit);
        if agrees { Ok(Self::Until(unit, options.value()?)) } else { Err(SYNTAX) }
    }

    pub fn deadline(self, db: &mut Db, command: &str) -> Result<Option<i64>> {
        let Self::Until(unit, time) = self else { return Ok(None) };
        let time = Some(parse_integer(time).ok_or(NOT_INTEGER)?).filter(|&time| time > 0);
        time.and_then(|time| unit.deadline(db, time)).map(Some).ok_or_else(|| invalid_time(command))
    }
}

pub fn invalid_time(command: &str) -> Error {
    format!("ERR invalid expire time in '{command}' command").into()
}

/// Gives a key a deadline, or deletes it if that has come.
pub fn expire_at(c: &mut Call, key: &[u8], entry: &Entry, deadline: i64) -> Result {
    if keys::expire_at(c.db, key, entry, deadline)? {
        c.changed(event::GENERIC, "expire", key);
        c.propagate(&[Bytes(b"PEXPIREAT"), Bytes(key), Number(deadline)])
    } else {
        c.changed(event::GENERIC, "del", key);
        c.propagate(&[Bytes(b"DEL"), Bytes(key)])
    }
}

/// For a key that would be given a value whose deadline has come.
pub fn remove_at_once(c: &mut Call, key: &[u8]) -> Result {
    if !c.db.remove(key)? {
        return Ok(());
    }
    c.changed(event::GENERIC, "del", key);
    c.propagate(&[Bytes(b"DEL"), Bytes(key)])
}

/// Says whether the key had a deadline.
pub fn make_lasting(c: &mut Call, key: &[u8], entry: &Entry) -> Result<bool> {
    if entry.deadline.is_some() {
        c.db.set_deadline(key, entry, None)?;
        c.changed(event::GENERIC, "persist", key);
        c.propagate(&[Bytes(b"PERSIST"), Bytes(key)])?;
    }
    Ok(entry.deadline.is_some())
}

fn expire(c: &mut Call, a: Args, unit: Unit) -> Result {
    let (mut nx, mut xx, mut gt, mut lt) = (false, false, false, false);
    let mut options = a.options(3);
    while let Some(option) = options.next() {
        match &*option {
            "nx" => nx = true,
            "xx" => xx = true,
            "gt" => gt = true,
            "lt" => lt = true,
            _ => return Err(format!("ERR Unsupported option {}", lossy(options.last())).into()),
        }
    }
    if nx && (xx || gt || lt) {
        return Err("ERR NX and XX, GT or LT options at the same time are not compatible".into());
    }
    if gt && lt {
        return Err("ERR GT and LT options at the same time are not compatible".into());
    }
    let deadline = unit.deadline(c.db, a.int(2)?).ok_or_else(|| invalid_time(&a.word(0)))?;
    let entry = c.db.find(&a[1])?.filter(|entry| match entry.deadline {
        None => !xx && !gt,
        Some(old) => !(nx || gt && deadline <= old || lt && deadline >= old),
    });
    c.out.integer(entry.is_some().into());
    entry.map_or(Ok(()), |entry| expire_at(c, &a[1], &entry, deadline))
}

fn persist(c: &mut Call, a: Args) -> Result {
    let had_deadline = c.db.find(&a[1])?.map_or(Ok(false), |entry| make_lasting(c, &a[1], &entry))?;
    c.out.integer(had_deadline.into());
    Ok(())
}

fn report(c: &mut Call, a: Args, unit: Unit) -> Result {
    let time = match c.db.find(&a[1])?.map(|entry| entry.deadline) {
        None => -2,
        Some(None) => -1,
        Some(Some(deadline)) => (deadline - unit.origin(c.db)).saturating_add(unit.millis / 2) / unit.millis,
    };
    c.out.integer(time);
    Ok(())
}
