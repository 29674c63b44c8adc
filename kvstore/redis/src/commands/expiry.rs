//! Deadlines.

use crate::prelude::*;

const PEEK: u32 = READ | FAST | HEAD_ONLY;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data("expire", -3, WRITE | AMENDS | FAST, Keys::ONE, |c, a| expire(c, a, Unit::SECONDS),
        "key seconds [NX|XX|GT|LT]", "Sets a key's time to live."),
    Command::data("pexpire", -3, WRITE | AMENDS | FAST, Keys::ONE, |c, a| expire(c, a, Unit::MILLIS),
        "key ms [NX|XX|GT|LT]", "Sets a key's time to live, in milliseconds."),
    Command::data("expireat", -3, WRITE | AMENDS | FAST, Keys::ONE, |c, a| expire(c, a, Unit::UNIX_SECONDS),
        "key unix-seconds [NX|XX|GT|LT]", "Sets a key's deadline."),
    Command::data("pexpireat", -3, WRITE | AMENDS | FAST, Keys::ONE, |c, a| expire(c, a, Unit::UNIX_MILLIS),
        "key unix-ms [NX|XX|GT|LT]", "Sets a key's deadline, in milliseconds."),
    Command::data("persist", 2, WRITE | AMENDS | FAST, Keys::ONE, persist, "key", "Removes a key's deadline."),
    Command::data("ttl", 2, PEEK | ACCESS, Keys::ONE, |c, a| report(c, a, Unit::SECONDS), "key", "Returns a key's time to live."),
    Command::data("pttl", 2, PEEK | ACCESS, Keys::ONE, |c, a| report(c, a, Unit::MILLIS), "key", "Returns a key's time to live, in milliseconds."),
    Command::data("expiretime", 2, PEEK | ACCESS, Keys::ONE, |c, a| report(c, a, Unit::UNIX_SECONDS), "key", "Returns a key's deadline."),
    Command::data("pexpiretime", 2, PEEK | ACCESS, Keys::ONE, |c, a| report(c, a, Unit::UNIX_MILLIS), "key", "Returns a key's deadline, in milliseconds."),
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

    fn origin(self, c: &mut Call) -> i64 {
        if self.is_from_now { c.now() } else { 0 }
    }

    pub fn deadline(self, c: &mut Call, time: i64) -> Option<i64> {
        time.checked_mul(self.millis)?.checked_add(self.origin(c))
    }
}

pub fn invalid_time(command: &str) -> Error {
    format!("ERR invalid expire time in '{command}' command").into()
}

/// Gives a key a deadline, or deletes it if that has come.
pub fn expire_at(c: &mut Call, key: &[u8], entry: &Entry, deadline: i64) -> Result {
    if c.has_come(deadline) {
        c.remove(key)?;
        c.changed(event::GENERIC, "del", key);
    } else {
        c.set_deadline(key, entry, Some(deadline))?;
        c.changed(event::GENERIC, "expire", key);
    }
    Ok(())
}

/// Says whether the key had a deadline.
pub fn make_lasting(c: &mut Call, key: &[u8], entry: &Entry) -> Result<bool> {
    if entry.deadline.is_some() {
        c.set_deadline(key, entry, None)?;
        c.changed(event::GENERIC, "persist", key);
    }
    Ok(entry.deadline.is_some())
}

fn expire(c: &mut Call, a: Args, unit: Unit) -> Result {
    let (mut nx, mut xx, mut gt, mut lt) = (false, false, false, false);
    for index in 3..a.len() {
        c.pace()?;
        match &*a.word(index) {
            "nx" => nx = true,
            "xx" => xx = true,
            "gt" => gt = true,
            "lt" => lt = true,
            _ => return Err(format!("ERR Unsupported option {}", lossy(&a[index])).into()),
        }
    }
    if nx && (xx || gt || lt) {
        return Err("ERR NX and XX, GT or LT options at the same time are not compatible".into());
    }
    if gt && lt {
        return Err("ERR GT and LT options at the same time are not compatible".into());
    }
    let deadline = unit.deadline(c, a.int(2)?).ok_or_else(|| invalid_time(&a.word(0)))?;
    let entry = c.find(&a[1])?.filter(|entry| match entry.deadline {
        None => !xx && !gt,
        Some(old) => !(nx || gt && deadline <= old || lt && deadline >= old),
    });
    c.out.integer(entry.is_some().into());
    entry.map_or(Ok(()), |entry| expire_at(c, &a[1], &entry, deadline))
}

fn persist(c: &mut Call, a: Args) -> Result {
    let had_deadline = c.find(&a[1])?.map_or(Ok(false), |entry| make_lasting(c, &a[1], &entry))?;
    c.out.integer(had_deadline.into());
    Ok(())
}

fn report(c: &mut Call, a: Args, unit: Unit) -> Result {
    let time = match c.find(&a[1])?.map(|entry| entry.deadline) {
        None => -2,
        Some(None) => -1,
        Some(Some(deadline)) => (deadline - unit.origin(c)).saturating_add(unit.millis / 2) / unit.millis,
    };
    c.out.integer(time);
    Ok(())
}
