//! Removing entries by their ids.

use super::{parse_ids, propagate_ids};
use crate::commands::prelude::*;
use pavo_data::types::collection::open;
use pavo_data::types::stream::references::{self, Fate};
use pavo_data::types::stream::{self, References, Stream, Traces};

pub const REFERENCES: &[(&str, References)] =
    &[("keepref", References::Kept), ("delref", References::Dropped), ("acked", References::Respected)];

pub fn xdel(c: &mut Call, a: Args) -> Result {
    // The ids of a stream that is missing are never looked at.
    let ids = if c.db.find_as(&a[1], Kind::Stream)?.is_some() { parse_ids(c.db, a.from(2))? } else { Vec::new() };
    let count = stream::remove(c.db, &a[1], &ids)?;
    if count > 0 {
        c.changed(event::STREAM, "xdel", &a[1]);
    }
    c.out.integer(count as i64);
    Ok(())
}

/// In words that every replica has.
pub fn propagate_traces(c: &mut Call, key: &[u8], traces: &Traces) -> Result {
    traces.acknowledged.iter().try_for_each(|(group, ids)| propagate_ids(c, &[b"XACK", key, group], ids))?;
    propagate_ids(c, &[b"XDEL", key], &traces.deleted)
}

/// `XDELEX`, and with a group `XACKDEL`.
#[cold]
pub fn with_references(c: &mut Call, a: Args, group: Option<&[u8]>) -> Result {
    c.count_next(group.is_some().into());
    let (key, stream): (_, Stream) = (a.at(1), open(c.db, &a[1])?);
    let (mut options, mut references, mut words) = (a.options(2 + usize::from(group.is_some())), None, None);
    while options.left() > 0 {
        if options.left() > 1 && options.take("ids") {
            let count = options.at_least(1, "ERR Number of IDs must be a positive integer")? as usize;
            words = Some(
                options.several(count).map_err(|_| "ERR The `numids` parameter must match the number of arguments")?,
            );
        } else {
            references = Some(options.choice(REFERENCES).filter(|_| references.is_none()).ok_or(SYNTAX)?);
        }
    }
    let words = words.ok_or("ERR IDS option is required")?;
    c.out.array(words.len());
    if !stream.exists || group.map_or(Ok(false), |name| stream.group(c.db, name).map(|group| group.is_none()))? {
        words.for_each(|_| c.out.integer(-1));
        return Ok(());
    }
    let ids = parse_ids(c.db, words)?;
    let (fates, traces) = references::delete(c.db, key, group, &ids, references.unwrap_or(References::Kept))?;
    for fate in fates {
        c.db.pace()?;
        c.out.integer(match fate {
            Fate::Missing => -1,
            Fate::Deleted => 1,
            Fate::ReferredTo => 2,
        });
    }
    if !traces.deleted.is_empty() {
        c.changed(event::STREAM, "xdel", key);
    }
    propagate_traces(c, key, &traces)
}
