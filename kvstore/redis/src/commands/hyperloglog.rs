//! Commands on HyperLogLogs.

use super::prelude::*;
use pavo_data::types::string::hyperloglog;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data(("pfadd", "2.8.9", -2), WRITE | FAST, INSERTS, pfadd,
        "key [element ...]", "Adds elements to a HyperLogLog.").cut(|_| Cut::items(2, 1)),
    Command::data(("pfcount", "2.8.9", -2), PAUSED_AS_WRITE | READ, &[keys_from(1, RW | ACCESS)], pfcount,
        "key [key ...]", "Estimates the number of distinct elements."),
    Command::data(("pfmerge", "2.8.9", -2), WRITE,
        &[key(1, RW | ACCESS | INSERT).needing(MAY_CHANGE), keys_from(2, RO | ACCESS)], pfmerge,
        "destination [source ...]", "Merges HyperLogLogs."),
];

fn pfadd(c: &mut Call, a: Args) -> Result {
    let has_changed = hyperloglog::add(c.db, &a[1], a.from(2))?;
    if has_changed {
        c.changed(event::STRING, "pfadd", &a[1]);
    }
    c.out.integer(has_changed.into());
    Ok(())
}

fn pfcount(c: &mut Call, a: Args) -> Result {
    if a.len() > 2 {
        return hyperloglog::count_union(c.db, a.from(1)).map(|count| c.out.integer(count));
    }
    let (count, is_stored) = hyperloglog::count(c.db, &a[1])?;
    if is_stored {
        c.touch(&a[1]);
    }
    c.out.integer(count);
    Ok(())
}

fn pfmerge(c: &mut Call, a: Args) -> Result {
    c.count_next(a.len() - 1);
    hyperloglog::merge(c.db, &a[1], a.from(2))?;
    c.changed(event::STRING, "pfadd", &a[1]);
    c.out.ok();
    Ok(())
}
