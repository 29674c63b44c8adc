//! Adding and removing entries.

use super::{parse_half, parse_id};
use crate::commands::prelude::*;
use pavo_data::Setting;
use pavo_data::types::stream::{self, EntryId, NewId, References, Threshold, Trim};

struct Adding {
    trim: Option<Trim>,
    may_create: bool,
    id: NewId,
    /// A primary has known the entry as one that its producer sent before, and so has given it no id.
    is_repeat: bool,
}

fn not_negative(options: &mut Options, option: &str) -> Result<u64> {
    u64::try_from(options.int()?).map_err(|_| format!("ERR The {option} argument must be >= 0.").into())
}

fn parse_new_id(text: &[u8]) -> Result<NewId> {
    Ok(match text.strip_suffix(b"-*") {
        _ if text == b"*" => NewId::Any,
        Some(millis) => NewId::InMillisecond(parse_half(millis)?),
        None => NewId::Exactly(parse_id(text, 0)?),
    })
}

/// If it `adds`, it stops after the id.
fn parse_options(db: &Db, options: &mut Options, adds: bool) -> Result<Adding> {
    let (mut threshold, mut approximate, mut limit, mut may_create, mut id) = (None, false, None, true, NewId::Any);
    let (mut references, mut has_producer, is_primary) = (References::Kept, false, db.follows_primary());
    while let Some(option) = options.next() {
        match (&*option, options.left()) {
            ("maxlen" | "minid", 1..) if threshold.is_some() => {
                return Err("ERR syntax error, MAXLEN and MINID options at the same time are not compatible".into());
            }
            ("maxlen" | "minid", more @ 1..) => {
                approximate = more > 1 && options.choice(&[("~", true), ("=", false)]) == Some(true);
                threshold = Some(match &*option {
                    "maxlen" => Threshold::MaxLen(not_negative(options, "MAXLEN")?),
                    _ => Threshold::MinId(parse_id(options.value()?, 0)?),
                });
            }
            ("limit", 1..) => limit = Some(not_negative(options, "LIMIT")?),
            ("nomkstream", _) if adds => may_create = false,
            ("keepref", _) if is_primary => {}
            ("delref", _) if is_primary => references = References::Dropped,
            ("acked", _) if is_primary => references = References::Respected,
            ("idmp", _) if is_primary && adds => has_producer = options.several(2).map(|_| true)?,
            ("idmpauto", _) if is_primary && adds => has_producer = options.value().map(|_| true)?,
            _ if adds => {
                id = parse_new_id(options.last())?;
                break;
            }
            _ => return Err(SYNTAX),
        }
    }
    let limit = match (limit, threshold) {
        // It has put what it trimmed in place of the threshold, and left the limit standing.
        _ if is_primary => Ok(u64::MAX),
        (Some(1..), None) => Err("ERR syntax error, LIMIT cannot be used without specifying a trimming strategy"),
        (_, None) if !adds => Err("ERR syntax error, XTRIM must be called with a trimming strategy"),
        (Some(_), _) if !approximate => Err("ERR syntax error, LIMIT cannot be used without the special ~ option"),
        (Some(0), _) => Ok(u64::MAX),
        (Some(limit), _) => Ok(limit),
        (None, _) => Ok(match db.setting(Setting::StreamNodeMaxEntries) {
            0 => 10_000,
            entries => entries.min(10_000) as u64 * 100,
        }),
    }?;
    let trim = threshold.map(|threshold| Trim { threshold, approximate: approximate.then_some(limit), references });
    let is_repeat = has_producer && matches!(id, NewId::Any);
    Ok(Adding { trim, may_create, id, is_repeat })
}

/// A replica is told the length, since its runs may end elsewhere.
fn propagate_length(c: &mut Call, key: &[u8], len: u64) -> Result {
    c.propagate(&[Bytes(b"XTRIM"), Bytes(key), Bytes(b"MAXLEN"), Number(len as i64)])
}

pub fn xadd(c: &mut Call, a: Args) -> Result {
    let (key, mut options) = (a.at(1), a.options(2));
    let (Adding { trim, may_create, id, is_repeat }, parts) =
        (parse_options(c.db, &mut options, true)?, options.rest());
    if parts.len() == 0 || !parts.len().is_multiple_of(2) {
        return Err(wrong_arity("xadd"));
    }
    if id == NewId::Exactly(EntryId::MIN) {
        return Err("ERR The ID specified in XADD must be greater than 0-0".into());
    }
    let added = if is_repeat { None } else { stream::add(c.db, key, (id, parts.clone()), trim, may_create)? };
    let Some((id, trimmed)) = added else {
        c.out.null();
        return Ok(());
    };
    c.changed(event::STREAM, "xadd", key);
    if trimmed.count > 0 {
        c.notify(event::STREAM, "xtrim", key);
    }
    let id = id.text();
    c.out.bulk(&id);
    c.propagate_words([b"XADD", key, &id].into_iter().chain(parts.map(|part| part as &[u8])))?;
    trim.map_or(Ok(()), |_| propagate_length(c, key, trimmed.left))
}

fn reply_removed(c: &mut Call, name: &str, key: &[u8], count: u64) {
    if count > 0 {
        c.changed(event::STREAM, name, key);
    }
    c.out.integer(count as i64);
}

pub fn xtrim(c: &mut Call, a: Args) -> Result {
    let trim = parse_options(c.db, &mut a.options(2), false)?.trim.ok_or(SYNTAX)?;
    let trimmed = stream::trim(c.db, &a[1], trim)?;
    reply_removed(c, "xtrim", &a[1], trimmed.count);
    if trimmed.count > 0 { propagate_length(c, &a[1], trimmed.left) } else { Ok(()) }
}

pub fn xdel(c: &mut Call, a: Args) -> Result {
    let mut ids = c.db.buffer(a.len() - 2)?;
    // The ids of a stream that is missing are never looked at.
    if c.db.find_as(&a[1], Kind::Stream)?.is_some() {
        a.from(2).try_for_each(|id| c.db.pace().and(parse_id(id, 0)).map(|id| ids.push(id)))?;
    }
    stream::remove(c.db, &a[1], &ids).map(|count| reply_removed(c, "xdel", &a[1], count))
}

pub fn xsetid(c: &mut Call, a: Args) -> Result {
    let (mut options, id, mut added, mut max_deleted) = (a.options(3), parse_id(&a[2], 0)?, None, EntryId::MIN);
    while let Some(option) = options.next() {
        match &*option {
            "entriesadded" => {
                added = Some(u64::try_from(options.int()?).map_err(|_| "ERR entries_added must be positive")?);
            }
            "maxdeletedid" => max_deleted = parse_id(options.value()?, 0)?,
            _ => return Err(SYNTAX),
        }
        if id < max_deleted {
            return Err("ERR The ID specified in XSETID is smaller than the provided max_deleted_entry_id".into());
        }
    }
    stream::set_last(c.db, &a[1], id, added, Some(max_deleted).filter(|&id| id != EntryId::MIN))?;
    c.notify(event::STREAM, "xsetid", &a[1]);
    c.out.ok();
    Ok(())
}
