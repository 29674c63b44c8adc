//! Commands that find keys.
//!
//! `KEYS` and `SCAN` list all that can be read. Where damage may hide keys, their array has an error in place of those.

use super::prelude::*;
use super::scanning::{Scan, write_cursor};
use core::ops::ControlFlow;
use pavo_api::PageNo;
use pavo_data::codec::after_prefix;
use pavo_data::db::KeyRange;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data(("keys", "1.0.0", 2), READ | OPTIMISTIC | DANGEROUS, &[], keys,
        "pattern", "Returns the keys that match, in order."),
    Command::data(("scan", "2.8.0", -2), READ, &[], scan,
        "cursor [MATCH pattern] [COUNT count] [TYPE type]", "Returns keys in order, a few at a time."),
    Command::data(("randomkey", "1.0.0", 1), READ, &[], randomkey, "", "Returns some key."),
];

/// Says how many elements it has added to the reply.
fn reply_damage<'p>(c: &mut Call, damaged: impl Iterator<Item = &'p PageNo>) -> usize {
    damaged
        .map(|page| c.out.error(format!("IOERR block {page} is damaged, so keys may be missing from this list")))
        .count()
}

fn keys(c: &mut Call, a: Args) -> Result {
    let (at, mut count, mut damaged) = (c.out.bytes().len(), 0, Vec::new());
    let prefix = if c.db.keyspace().has_slots() { Vec::new() } else { glob::prefix(&a[1]) };
    let end = after_prefix(&prefix);
    let range = KeyRange { lower: &prefix, upper: end.as_deref(), direction: Direction::Forward };
    c.db.each_key(range, Some(&mut damaged), |name, kind| {
        if kind.is_some() && glob::matches(&a[1], name) {
            c.out.bulk(name);
            count += 1;
        }
        ControlFlow::Continue(())
    })?;
    count += reply_damage(c, damaged.iter());
    c.out.insert(at, |out| out.array(count));
    Ok(())
}

fn scan(c: &mut Call, a: Args) -> Result {
    let scan = Scan::parse(a.options(1), None)?;
    let prefix = if c.db.keyspace().has_slots() { Vec::new() } else { scan.prefix() };
    // A place is the last damaged block that the scan has told of, then the next key.
    let place = scan.resume(c)?.unwrap_or_default();
    let (told, start) =
        place.split_first_chunk().map_or((0, &[][..]), |(told, start)| (u64::from_le_bytes(*told), start));
    let (start, end, mut damaged) = (start.max(&prefix), after_prefix(&prefix), Vec::new());
    let (at, mut count, mut left, mut next) = (c.out.bytes().len(), 0, scan.count, None);
    let range = KeyRange { lower: start, upper: end.as_deref(), direction: Direction::Forward };
    c.db.each_key(range, Some(&mut damaged), |name, kind| {
        if left == 0 || c.out.bytes().len() - at > limits::BUFFERED_REPLY_MAX_BYTES {
            next = Some(name.to_vec());
            return ControlFlow::Break(());
        }
        left -= 1;
        let is_wanted =
            |kind: Kind| scan.type_name.is_none_or(|name| name.eq_ignore_ascii_case(kind.name().as_bytes()));
        if kind.is_some_and(is_wanted) && scan.matches(name) {
            c.out.bulk(name);
            count += 1;
        }
        ControlFlow::Continue(())
    })?;
    count += reply_damage(c, damaged.iter().filter(|page| page.0 != told));
    let next = next.map(|name| [&damaged.last().map_or(0, |page| page.0).to_le_bytes()[..], &name].concat());
    let cursors = c.cursors();
    c.out.insert(at, |out| {
        write_cursor(cursors, out, next.as_deref());
        out.array(count);
    });
    Ok(())
}

fn randomkey(c: &mut Call, _: Args) -> Result {
    c.db.random_key().map(|key| c.out.bulk_or_null(key))
}
