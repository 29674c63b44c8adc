//! Moving pending entries from one consumer to another.

use super::{
    announce_consumer, no_such_key_or_group, parse_id, parse_ids, parse_start, propagate_claim, reply_entry, reply_id,
};
use crate::commands::prelude::*;
use core::cell::RefCell;
use pavo_data::types::Sink;
use pavo_data::types::collection::open;
use pavo_data::types::stream::{self, Claimed, EntryId, Release, Stream, Terms};

fn parse_terms<'a>(db: &mut Db, a: Args<'a>, bad_time: &'static str) -> Result<Terms<'a>> {
    let (group, consumer, least_idle_ms) = (a.at(2), a.at(3), a.int_or(4, bad_time)?);
    Ok(Terms {
        group,
        consumer,
        least_idle_ms,
        delivered_ms: db.now(),
        deliveries: None,
        force: false,
        only_ids: false,
    })
}

/// Writes the entries that are claimed, and keeps their ids.
fn entries<'s>(out: &'s mut Reply, only_ids: bool, ids: &'s RefCell<Vec<EntryId>>) -> impl Sink<EntryId> + 's {
    listing(
        out,
        |_, _| ids.borrow_mut().clear(),
        move |out, value, id| {
            if only_ids {
                reply_id(out, id)
            } else {
                reply_entry(out, id, value)
            }
            ids.borrow_mut().push(id);
        },
    )
}

/// Names the entries that were claimed, and those that were found deleted, with no idle time to judge.
fn conclude<'a>(c: &mut Call, a: Args<'a>, claimed: &Claimed, ids: &[EntryId], options: impl Names<'a>) -> Result {
    if claimed.is_new_consumer {
        announce_consumer(c, [&a[1], &a[2], &a[3]])?;
    }
    if !c.propagates() || claimed.count == 0 && claimed.dropped.is_empty() && options.len() < 2 {
        return Ok(());
    }
    // No entry has the id 0-0. It keeps the command well formed when only `LASTID` has an effect.
    let mut words = OwnedArgs::new([b"XCLAIM", &a[1], &a[2], &a[3], b"0", b"0-0"]);
    for id in ids.iter().chain(&claimed.dropped) {
        words.push_affordably(&id.text());
        c.db.pace()?;
    }
    c.propagate_words(words.args().from(0).chain(options.map(|word| word as &[u8])))
}

/// Gives the terms and `LASTID`.
fn parse_claim<'a>(db: &mut Db, a: Args<'a>, mut options: Options) -> Result<(Terms<'a>, EntryId)> {
    let mut terms = parse_terms(db, a, "ERR Invalid min-idle-time argument for XCLAIM")?;
    let (now, mut last) = (db.now(), EntryId::MIN);
    while let Some(option) = options.next() {
        let invalid = |_| format!("ERR Invalid {} option argument for XCLAIM", option.to_uppercase());
        match (&*option, options.left()) {
            ("force", _) => terms.force = true,
            ("justid", _) => terms.only_ids = true,
            ("idle", 1..) => terms.delivered_ms = now.wrapping_sub(options.int().map_err(invalid)?),
            ("time", 1..) => terms.delivered_ms = options.int().map_err(invalid)?,
            ("retrycount", 1..) => terms.deliveries = options.int().map_err(invalid)?.try_into().ok(),
            ("lastid", 1..) => last = parse_id(options.value()?, 0)?,
            _ => return Err(format!("ERR Unrecognized XCLAIM option '{}'", lossy(options.last())).into()),
        }
    }
    // A primary's clock may be ahead of this one.
    if terms.delivered_ms < 0 || terms.delivered_ms > now && !db.follows_primary() {
        terms.delivered_ms = now;
    }
    Ok((terms, last))
}

pub fn xclaim(c: &mut Call, a: Args) -> Result {
    c.count_next(1);
    let (mut options, mut wanted) = (a.options(5), c.db.buffer(a.len() - 5)?);
    wanted.extend(core::iter::from_fn(|| options.take_if(|id| parse_id(id, 0).ok())));
    let no_group = || no_such_key_or_group(&a[1], &a[2], "");
    let (terms, last) = match parse_claim(c.db, a, options.clone()) {
        // Redis looks for the group first.
        Err(_) if open::<Stream>(c.db, &a[1])?.group(c.db, &a[2])?.is_none() => Err(no_group()),
        parsed => parsed,
    }?;
    let (start, ids) = (c.out.bytes().len(), RefCell::default());
    let claimed = stream::claim(c.db, &a[1], terms, (&wanted, last), &mut entries(c.out, terms.only_ids, &ids))?;
    let claimed = claimed.ok_or_else(no_group)?;
    c.out.insert(start, |out| out.array(claimed.count as usize));
    conclude(c, a, &claimed, &ids.take(), options.rest())
}

pub fn xautoclaim(c: &mut Call, a: Args) -> Result {
    const BAD_COUNT: &str = "ERR COUNT must be > 0";
    c.count_next(1);
    let mut terms = parse_terms(c.db, a, "ERR Invalid min-idle-time argument for XAUTOCLAIM")?;
    let (mut options, first, mut most) = (a.options(6), parse_start(&a[5])?, 100);
    while let Some(option) = options.next() {
        match &*option {
            "count" => most = options.at_least(1, BAD_COUNT)?,
            "justid" => terms.only_ids = true,
            _ => return Err(SYNTAX),
        }
        if most > i64::MAX as u64 / 16 {
            return Err(BAD_COUNT.into());
        }
    }
    let (start, ids) = (c.out.bytes().len(), RefCell::default());
    let outcome = stream::claim_idle(c.db, &a[1], terms, (first, most), &mut entries(c.out, terms.only_ids, &ids))?;
    let (claimed, next) = outcome.ok_or_else(|| no_such_key_or_group(&a[1], &a[2], ""))?;
    c.out.insert(start, |out| {
        out.array(3);
        reply_id(out, next.unwrap_or(EntryId::MIN));
        out.array(claimed.count as usize);
    });
    c.out.array(claimed.dropped.len());
    claimed.dropped.iter().try_for_each(|&id| c.db.pace().map(|()| reply_id(c.out, id)))?;
    conclude(c, a, &claimed, &ids.take(), terms.only_ids.then_some(&b"JUSTID"[..]).into_iter())
}

#[cold]
fn parse_release(db: &mut Db, a: Args) -> Result<(Release, Vec<EntryId>)> {
    type Recount = fn(u64) -> u64;
    const MODES: &[(&str, Recount)] =
        &[("silent", |count| count.saturating_sub(1)), ("fail", |count| count), ("fatal", |_| i64::MAX as u64)];
    let mut options = a.options(3);
    let recount = options.choice(MODES).ok_or("ERR mode must be SILENT, FAIL, or FATAL")?;
    let (mut terms, mut words) = (Release { recount, deliveries: None, force: false }, None);
    while let Some(option) = options.next() {
        match (&*option, options.left()) {
            ("ids", 1..) => {
                let count = options.at_least(1, "ERR numids must be a positive integer")? as usize;
                words = Some(options.several(count).map_err(|_| "ERR number of IDs doesn't match numids")?);
            }
            ("retrycount", 1..) => {
                terms.deliveries =
                    Some(options.int()?.try_into().map_err(|_| "ERR Invalid RETRYCOUNT value, must be >= 0")?);
            }
            ("force", _) => terms.force = true,
            _ => return Err(format!("ERR Unrecognized XNACK option '{}'", lossy(options.last())).into()),
        }
    }
    Ok((terms, parse_ids(db, words.ok_or("ERR syntax error, expected IDS keyword")?)?))
}

#[cold]
pub fn xnack(c: &mut Call, a: Args) -> Result {
    let (key, group) = (a.at(1), a.at(2));
    open::<Stream>(c.db, key)?.group(c.db, group)?.ok_or_else(|| no_such_key_or_group(key, group, ""))?;
    let (terms, ids) = parse_release(c.db, a)?;
    let released = stream::release(c.db, key, group, &ids, terms)?;
    c.out.integer(released.len() as i64);
    if released.is_empty() {
        return Ok(());
    }
    c.signal(key);
    if c.may_tell_of_newest_streams() {
        return c.propagate_words(a.from(0));
    }
    released
        .into_iter()
        .try_for_each(|(id, count)| c.db.pace().and(propagate_claim(c, [key, group, b""], id, 0, count)))
}
