//! Commands on keys of any type, and on whole databases.

use super::prelude::*;
use pavo_api::runtime;
use pavo_data::db::Order;
use pavo_data::limits::DATABASES;
use pavo_data::types::keys;

const PEEK: u32 = READ | HEAD_ONLY | NO_TOUCH;
const EMPTIES: u32 = WRITE | FREES | ALONE | DANGEROUS;
const SAME_OBJECT: Error = Error::text("ERR source and destination objects are the same");
pub const BAD_DB: Error = Error::text("ERR DB index is out of range");

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data(("del", "1.0.0", -2), WRITE | FREES, &[keys_from(1, RM | DELETE)], del,
        "key [key ...]", "Deletes keys. A large value's space is freed in the background.").cut(|_| Cut::items(1, 1)),
    Command::data(("unlink", "4.0.0", -2), WRITE | FAST | FREES, &[keys_from(1, RM | DELETE)], del,
        "key [key ...]", "The same as `DEL`.").cut(|_| Cut::items(1, 1)),
    Command::data(("exists", "1.0.0", -2), PEEK | FAST, &[keys_from(1, RO)], exists,
        "key [key ...]", "Counts the keys that exist."),
    Command::data(("touch", "3.2.1", -2), READ | HEAD_ONLY | FAST | TOUCHES, &[keys_from(1, RO)], exists,
        "key [key ...]", "The same as `EXISTS`."),
    Command::data(("type", "1.0.0", 2), PEEK | FAST, PEEKS, type_of, "key", "Returns a key's type."),
    Command::data(("rename", "1.0.0", 3), WRITE | AMENDS,
        &[key(1, RW | ACCESS | DELETE), key(2, OW | UPDATE).needing(BOTH_RIGHTS)], |c, a| rename(c, a, true),
        "key new-key", "Renames a key."),
    Command::data(("renamenx", "1.0.0", 3), WRITE | AMENDS | FAST,
        &[key(1, RW | ACCESS | DELETE), key(2, OW | INSERT).needing(BOTH_RIGHTS)], |c, a| rename(c, a, false),
        "key new-key", "Renames a key, if the new name is free."),
    Command::data(("move", "1.0.0", 3), WRITE | AMENDS | FAST, READS_AND_UPDATES, move_key,
        "key db", "Moves a key to another database."),
    Command::data(("copy", "6.2.0", -3), WRITE, &[key(1, RO | ACCESS), key(2, OW | UPDATE)], copy,
        "source destination [DB db] [REPLACE]", "Copies a key."),
    Command::data(("object|encoding", "2.2.3", 3), PEEK, &[key(2, RO)], encoding,
        "key", "Returns the name of the form that Redis would give a value."),
    Command::data(("object|refcount", "2.2.3", 3), PEEK, &[key(2, RO)], |c, a| constant(c, a, 1),
        "key", "Returns 1, since values are never shared."),
    Command::data(("object|idletime", "2.2.3", 3), PEEK, &[key(2, RO)], idle_time,
        "key", "Estimates the seconds since a key was used, under an LRU policy. Otherwise it is 0."),
    Command::data(("object|freq", "4.0.0", 3), PEEK, &[key(2, RO)], frequency,
        "key", "Estimates how often a key is used, under an LFU policy."),
    Command::data(("dbsize", "1.0.0", 1), READ | FAST, &[], dbsize, "", "Returns the exact number of keys."),
    Command::data(("flushdb", "1.0.0", -1), EMPTIES, &[], |c, a| flush(c, a, c.db.selected()..c.db.selected() + 1),
        "[ASYNC|SYNC]", "Empties the database at once, and frees its space in the background."),
    Command::data(("flushall", "1.0.0", -1), EMPTIES, &[], |c, a| flush(c, a, 0..DATABASES),
        "[ASYNC|SYNC]", "Empties every database at once, and frees their space in the background."),
    Command::data(("swapdb", "4.0.0", 3), WRITE | AMENDS | FAST | ALONE | DANGEROUS, &[], swapdb,
        "db db", "Exchanges two databases."),
];

pub fn database(number: i64) -> Result<usize> {
    let out_of_range = "ERR value is out of range, value must between -2147483648 and 2147483647";
    let number = i32::try_from(number).map_err(|_| out_of_range)?;
    usize::try_from(number).ok().filter(|&db| db < DATABASES).ok_or(BAD_DB)
}

/// Replies with the number of keys for which `act` says yes.
fn count_keys(c: &mut Call, a: Args, act: impl Fn(&mut Call, &[u8]) -> Result<bool>) -> Result {
    let mut count = 0;
    c.for_each_key(a.from(1), false, |c, _, key| act(c, key).map(|is_counted| count += i64::from(is_counted)))?;
    c.out.integer(count);
    Ok(())
}

fn del(c: &mut Call, a: Args) -> Result {
    count_keys(c, a, |c, key| {
        let existed = c.db.remove(key)?;
        if existed {
            c.changed(event::GENERIC, "del", key);
        }
        Ok(existed)
    })
}

fn exists(c: &mut Call, a: Args) -> Result {
    count_keys(c, a, |c, key| Ok(c.db.find(key)?.is_some()))
}

fn type_of(c: &mut Call, a: Args) -> Result {
    let name = c.db.find(&a[1])?.map_or("none", |entry| entry.kind.name());
    c.out.status(name);
    Ok(())
}

fn transfer(c: &mut Call, key: &[u8], entry: &Entry, database: usize, new_key: &[u8], events: [&str; 2]) -> Result {
    keys::rename(c.db, key, entry, database, new_key)?;
    c.changed(event::GENERIC, events[0], key);
    c.changed_in(database, event::GENERIC, events[1], new_key);
    Ok(())
}

fn rename(c: &mut Call, a: Args, may_replace: bool) -> Result {
    let entry = c.db.find(&a[1])?.ok_or(NO_SUCH_KEY)?;
    let moves = a[1] != a[2] && (may_replace || c.db.find(&a[2])?.is_none());
    if moves {
        transfer(c, &a[1], &entry, c.db.selected(), &a[2], ["rename_from", "rename_to"])?;
    }
    if may_replace {
        c.out.ok()
    } else {
        c.out.integer(moves.into())
    }
    Ok(())
}

fn move_key(c: &mut Call, a: Args) -> Result {
    if c.is_in_cluster() {
        return Err("ERR MOVE is not allowed in cluster mode".into());
    }
    let target = database(a.int(2)?)?;
    if target == c.db.selected() {
        return Err(SAME_OBJECT);
    }
    let is_free = c.db.in_database(target, |db| db.find(&a[1]))?.is_none();
    let entry = c.db.find(&a[1])?.filter(|_| is_free);
    c.out.integer(entry.is_some().into());
    entry.map_or(Ok(()), |entry| transfer(c, &a[1], &entry, target, &a[1], ["move_from", "move_to"]))
}

fn copy(c: &mut Call, a: Args) -> Result {
    let (mut options, mut target, mut may_replace) = (a.options(3), c.db.selected(), false);
    while let Some(option) = options.next() {
        match &*option {
            "replace" => may_replace = true,
            "db" => target = database(options.int()?)?,
            _ => return Err(SYNTAX),
        }
    }
    if target != 0 && c.is_in_cluster() {
        return Err("ERR Copying to another database is not allowed in cluster mode".into());
    } else if target == c.db.selected() && a[1] == a[2] {
        return Err(SAME_OBJECT);
    }
    let is_free = may_replace || c.db.in_database(target, |db| db.find(&a[2]))?.is_none();
    c.count_next(1);
    let entry = c.db.find(&a[1])?.filter(|_| is_free);
    c.out.integer(entry.is_some().into());
    if let Some(entry) = entry {
        keys::copy(c.db, &entry, target, &a[2])?;
        c.changed_in(target, event::GENERIC, "copy_to", &a[2]);
    }
    Ok(())
}

fn encoding(c: &mut Call, a: Args) -> Result {
    c.db.find(&a[2]).map(|entry| c.out.bulk_or_null(entry.as_ref().map(keys::encoding)))
}

fn constant(c: &mut Call, a: Args, value: i64) -> Result {
    if c.db.find(&a[2])?.is_some() {
        c.out.integer(value)
    } else {
        c.out.null()
    }
    Ok(())
}

fn idle_time(c: &mut Call, a: Args) -> Result {
    let recency = c.db.dataset().recency(Order::LeastRecent);
    constant(c, a, recency.map_or(0, |it| it.idle_seconds(c.db.keyspace(), &a[2], runtime().now())).into())
}

fn frequency(c: &mut Call, a: Args) -> Result {
    match c.db.dataset().recency(Order::LeastFrequent) {
        None if c.db.find(&a[2])?.is_some() => {
            Err("ERR An LFU maxmemory policy is not selected, access frequency not tracked.".into())
        }
        recency => constant(c, a, recency.map_or(0, |it| it.frequency(c.db.keyspace(), &a[2], runtime().now())).into()),
    }
}

fn dbsize(c: &mut Call, _: Args) -> Result {
    c.out.integer(c.db.key_count(c.db.selected()));
    c.db.see_everything();
    Ok(())
}

fn flush(c: &mut Call, a: Args, databases: core::ops::Range<usize>) -> Result {
    let mut options = a.options(1);
    let _either_way = options.take("sync") || options.take("async");
    options.end()?;
    databases.into_iter().try_for_each(|database| c.flush(database))?;
    c.db.see_everything();
    c.out.ok();
    Ok(())
}

fn swapdb(c: &mut Call, a: Args) -> Result {
    if c.is_in_cluster() {
        return Err("ERR SWAPDB is not allowed in cluster mode".into());
    }
    let number = |index, error| parse_integer(&a[index]).filter(|&number| i32::try_from(number).is_ok()).ok_or(error);
    let (one, other) = (number(1, "ERR invalid first DB index")?, number(2, "ERR invalid second DB index")?);
    let (one, other) = (database(one)?, database(other)?);
    if one != other {
        c.swap(one, other)?;
    }
    c.out.ok();
    Ok(())
}
