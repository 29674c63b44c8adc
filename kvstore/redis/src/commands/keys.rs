//! Commands on keys of any type, and on whole databases.

use crate::layout::{ELEMENT_PREFIX_BYTES, keys_counter};
use crate::prelude::*;

const PEEK: u32 = READ | HEAD_ONLY;
const EMPTIES: u32 = WRITE | FREES | ALONE | DANGEROUS;
const SAME_OBJECT: Error = Error::text("ERR source and destination objects are the same");
pub const BAD_DB: Error = Error::text("ERR DB index is out of range");
const SECOND: Keys = Keys::Range(2, 2, 1);
/// The destination, which is written, and then the source.
const SECOND_THEN_FIRST: Keys = Keys::Custom(|_, visit| [2, 1].into_iter().for_each(visit));

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data("del", -2, WRITE | FREES, Keys::ALL, del, "key [key ...]", "Deletes keys. A large value's space is freed in the background."),
    Command::data("unlink", -2, WRITE | FAST | FREES, Keys::ALL, del, "key [key ...]", "The same as `DEL`."),
    Command::data("exists", -2, PEEK | FAST, Keys::ALL, exists, "key [key ...]", "Counts the keys that exist."),
    Command::data("touch", -2, PEEK | FAST, Keys::ALL, exists, "key [key ...]", "The same as `EXISTS`."),
    Command::data("type", 2, PEEK | FAST, Keys::ONE, type_of, "key", "Returns a key's type."),
    Command::data("rename", 3, WRITE | AMENDS | ACCESS, Keys::TWO, |c, a| rename(c, a, true), "key new-key", "Renames a key."),
    Command::data("renamenx", 3, WRITE | AMENDS | FAST | ACCESS, Keys::TWO, |c, a| rename(c, a, false), "key new-key", "Renames a key, if the new name is free."),
    Command::data("move", 3, WRITE | AMENDS | FAST | ACCESS, Keys::ONE, move_key, "key db", "Moves a key to another database."),
    Command::data("copy", -3, WRITE | STORES, SECOND_THEN_FIRST, copy, "source destination [DB db] [REPLACE]", "Copies a key."),
    Command::data("object|encoding", 3, PEEK, SECOND, encoding, "key", "Returns the name of the form that Redis would give a value."),
    Command::data("object|refcount", 3, PEEK, SECOND, |c, a| constant(c, a, 1), "key", "Returns 1, since values are never shared."),
    Command::data("object|idletime", 3, PEEK, SECOND, |c, a| constant(c, a, 0), "key", "Returns 0, since reads leave no trace on the volume."),
    Command::data("object|freq", 3, PEEK, SECOND, frequency, "key", "Fails, as in Redis without an LFU policy."),
    Command::data("dbsize", 1, READ | FAST, Keys::NONE, dbsize, "", "Returns the exact number of keys."),
    Command::data("flushdb", -1, EMPTIES, Keys::NONE, |c, a| flush(c, a, c.client.db..c.client.db + 1),
        "[ASYNC|SYNC]", "Empties the database at once, and frees its space in the background."),
    Command::data("flushall", -1, EMPTIES, Keys::NONE, |c, a| flush(c, a, 0..limits::DATABASES),
        "[ASYNC|SYNC]", "Empties every database at once, and frees their space in the background."),
    Command::data("swapdb", 3, WRITE | AMENDS | FAST | ALONE | DANGEROUS, Keys::NONE, swapdb, "db db", "Exchanges two databases."),
];

pub fn database(number: i64) -> Result<usize> {
    let out_of_range = "ERR value is out of range, value must between -2147483648 and 2147483647";
    let number = i32::try_from(number).map_err(|_| out_of_range)?;
    usize::try_from(number).ok().filter(|&db| db < limits::DATABASES).ok_or(BAD_DB)
}

/// Replies with the number of keys for which `act` says yes.
fn count_keys(c: &mut Call, a: Args, act: impl Fn(&mut Call, &[u8]) -> Result<bool>) -> Result {
    let mut count = 0;
    for index in 1..a.len() {
        c.prefetch_from(a, index, 1, false);
        c.pace()?;
        count += i64::from(act(c, &a[index])?);
    }
    c.out.integer(count);
    Ok(())
}

fn del(c: &mut Call, a: Args) -> Result {
    count_keys(c, a, |c, key| {
        let existed = c.remove(key)?;
        if existed {
            c.changed(event::GENERIC, "del", key);
        }
        Ok(existed)
    })
}

fn exists(c: &mut Call, a: Args) -> Result {
    count_keys(c, a, |c, key| Ok(c.find(key)?.is_some()))
}

fn type_of(c: &mut Call, a: Args) -> Result {
    let name = c.find(&a[1])?.map_or("none", |entry| entry.kind.name());
    c.out.status(name);
    Ok(())
}

/// Gives a key's value, with all that it owns, to `new_key` of `db`.
fn transfer(c: &mut Call, key: &[u8], entry: &Entry, db: usize, new_key: &[u8], events: [&str; 2]) -> Result {
    let body = c.body(&entry.record)?;
    c.unlink(key, entry.deadline)?;
    c.in_db(db, |c| c.remove(new_key).and_then(|_| c.put(new_key, entry.head(), &body)))?;
    c.changed(event::GENERIC, events[0], key);
    c.in_db(db, |c| c.changed(event::GENERIC, events[1], new_key));
    Ok(())
}

fn rename(c: &mut Call, a: Args, may_replace: bool) -> Result {
    let entry = c.find(&a[1])?.ok_or(NO_SUCH_KEY)?;
    let moves = a[1] != a[2] && (may_replace || c.find(&a[2])?.is_none());
    if moves {
        transfer(c, &a[1], &entry, c.client.db, &a[2], ["rename_from", "rename_to"])?;
    }
    if may_replace {
        c.out.ok()
    } else {
        c.out.integer(moves.into())
    }
    Ok(())
}

fn move_key(c: &mut Call, a: Args) -> Result {
    let db = database(a.int(2)?)?;
    if db == c.client.db {
        return Err(SAME_OBJECT);
    }
    let is_free = c.in_db(db, |c| c.find(&a[1]))?.is_none();
    let entry = c.find(&a[1])?.filter(|_| is_free);
    c.out.integer(entry.is_some().into());
    entry.map_or(Ok(()), |entry| transfer(c, &a[1], &entry, db, &a[1], ["move_from", "move_to"]))
}

fn copy(c: &mut Call, a: Args) -> Result {
    let (mut db, mut may_replace, mut at) = (c.client.db, false, 3);
    while at < a.len() {
        match &*a.word(at) {
            "replace" => may_replace = true,
            "db" => {
                at += 1;
                db = database(a.int(at)?)?;
            }
            _ => return Err(SYNTAX),
        }
        at += 1;
    }
    if db == c.client.db && a[1] == a[2] {
        return Err(SAME_OBJECT);
    }
    let is_free = may_replace || c.in_db(db, |c| c.find(&a[2]))?.is_none();
    let entry = c.find(&a[1])?.filter(|_| is_free);
    c.out.integer(entry.is_some().into());
    let Some(entry) = entry else { return Ok(()) };
    let body = c.body(&entry.record)?;
    let id = entry.id.map(|id| copy_elements(c, id)).transpose()?;
    c.in_db(db, |c| {
        c.remove(&a[2])?;
        c.put(&a[2], Head { id, ..entry.head() }, &body)?;
        c.changed(event::GENERIC, "copy_to", &a[2]);
        Ok(())
    })
}

fn copy_elements(c: &mut Call, id: u64) -> Result<u64> {
    let mut draft = c.draft()?;
    let prefix = element_key(id, &[]);
    let mut cursor = c.txn.cursor(&prefix, Some(&prefix_end(&prefix)), Direction::Forward);
    while let Some(record) = c.txn.next(&mut cursor)? {
        c.pace()?;
        draft.put(
            &element_key(draft.id(), &[&cursor.key()[ELEMENT_PREFIX_BYTES..]]),
            record.head(),
            &c.body(&record)?,
        )?;
    }
    c.publish(draft)
}

fn encoding(c: &mut Call, a: Args) -> Result {
    let name = c.find(&a[2])?.map(|entry| match entry.kind {
        Kind::String => match entry.record.inline_body().filter(|_| entry.id.is_none()) {
            Some(text) if parse_integer(text).is_some() => "int",
            Some(text) if text.len() <= 44 => "embstr",
            _ => "raw",
        },
        _ => crate::collections::encoding(&entry),
    });
    c.out.bulk_or_null(name);
    Ok(())
}

fn constant(c: &mut Call, a: Args, value: i64) -> Result {
    if c.find(&a[2])?.is_some() {
        c.out.integer(value)
    } else {
        c.out.null()
    }
    Ok(())
}

fn frequency(c: &mut Call, a: Args) -> Result {
    if c.find(&a[2])?.is_some() {
        return Err("ERR An LFU maxmemory policy is not selected, access frequency not tracked.".into());
    }
    c.out.null();
    Ok(())
}

fn dbsize(c: &mut Call, _: Args) -> Result {
    c.out.integer(c.txn.counter(keys_counter(c.client.db)));
    c.saw_everything();
    Ok(())
}

fn flush(c: &mut Call, a: Args, databases: core::ops::Range<usize>) -> Result {
    if a.len() > 2 || a.len() == 2 && !a.is(1, "sync") && !a.is(1, "async") {
        return Err(SYNTAX);
    }
    databases.into_iter().try_for_each(|db| c.flush(db))?;
    c.saw_everything();
    c.out.ok();
    Ok(())
}

fn swapdb(c: &mut Call, a: Args) -> Result {
    let number = |index, error| parse_integer(&a[index]).filter(|&number| i32::try_from(number).is_ok()).ok_or(error);
    let (one, other) = (number(1, "ERR invalid first DB index")?, number(2, "ERR invalid second DB index")?);
    let (one, other) = (database(one)?, database(other)?);
    if one != other {
        c.swap(one, other)?;
    }
    c.out.ok();
    Ok(())
}
