//! `DUMP` and `RESTORE`.

use super::prelude::*;
use super::restate;
use pavo_data::rdb::Dialect;
use pavo_data::rdb::payload::{self, Restored};

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data(("dump", "2.6.0", 2), READ, READS, dump,
        "key", "Gets a key's value in the form that `RESTORE` takes."),
    Command::data(("restore", "2.6.0", -4), WRITE | DANGEROUS, OVERWRITES, restore,
        "key ttl payload [REPLACE] [ABSTTL] [IDLETIME seconds] [FREQ frequency]",
        "Makes a key from what `DUMP` gave, here or in Redis. Keys are never evicted, so the last two options do nothing.")
        .stated().cut(|_| Some(Cut::Payload { at: 3 })),
];

fn dump(c: &mut Call, a: Args) -> Result {
    let (entry, dialect) = (c.db.find(&a[1])?, Dialect::configured(c.db.dataset()));
    let payload =
        entry.map(|entry| payload::of_value(c.db, &entry, dialect.meeting(entry.head().need()))).transpose()?;
    c.out.bulk_or_null(payload);
    Ok(())
}

fn restore(c: &mut Call, a: Args) -> Result {
    let (mut options, mut replaces, mut is_absolute) = (a.options(4), false, false);
    let (mut has_idle_time, mut has_frequency) = (false, false);
    while let Some(option) = options.next() {
        match &*option {
            "replace" => replaces = true,
            "absttl" => is_absolute = true,
            "idletime" if !has_frequency => {
                u64::try_from(options.int()?).map_err(|_| "ERR Invalid IDLETIME value, must be >= 0")?;
                has_idle_time = true;
            }
            "freq" if !has_idle_time => {
                u8::try_from(options.int()?).map_err(|_| "ERR Invalid FREQ value, must be >= 0 and <= 255")?;
                has_frequency = true;
            }
            _ => return Err(SYNTAX),
        }
    }
    let key = a.at(1);
    if c.db.find(key)?.is_some() && !replaces && !c.db.follows_primary() {
        return Err("BUSYKEY Target key name already exists.".into());
    }
    let deadline = match a.int(2)? {
        ..0 => return Err("ERR Invalid TTL value, must be >= 0".into()),
        0 => None,
        millis => Some(if is_absolute { millis } else { millis.saturating_add(c.db.now()) }),
    };
    match payload::restore(c.db, key, deadline, &a[3])? {
        Restored::Stored => c.changed(event::GENERIC, "restore", key),
        Restored::Expired(true) => c.changed(event::GENERIC, "del", key),
        Restored::Expired(false) => {}
    }
    c.out.ok();
    restate::restored(c, key, &a[3])
}
