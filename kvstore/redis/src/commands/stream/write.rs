//! Adding and removing entries.

use super::{parse_half, parse_id, reply_id};
use crate::collections::stream::{EntryId, References, Stream, Threshold, Trim};
use crate::collections::{Collection, edit, remove_names};
use crate::prelude::*;
use pavo_api::turn;

#[derive(Clone, Copy)]
enum NewId {
    Any,
    InMillisecond(u64),
    Exactly(EntryId),
}

struct Options {
    trim: Option<Trim>,
    may_create: bool,
    id: NewId,
    /// A primary has known the entry as one that its producer sent before, and so has given it no id.
    is_repeat: bool,
    /// The argument after the id.
    first_field: usize,
}

fn not_negative(a: Args, index: usize, option: &str) -> Result<u64> {
    u64::try_from(a.int(index)?).map_err(|_| format!("ERR The {option} argument must be >= 0.").into())
}

fn parse_options(c: &Call, a: Args, adds: bool) -> Result<Options> {
    let (mut threshold, mut approximate, mut limit) = (None, false, None);
    let (mut index, mut may_create, mut id) = (2, true, NewId::Any);
    let (mut references, mut has_producer, is_primary) = (References::Kept, false, c.client.follows_primary);
    while index < a.len() && !(adds && &a[index] == b"*") {
        turn::step();
        let (word, more) = (a.word(index), a.len() - index - 1);
        match &*word {
            "maxlen" | "minid" if more > 0 && threshold.is_some() => {
                return Err("ERR syntax error, MAXLEN and MINID options at the same time are not compatible".into());
            }
            "maxlen" | "minid" if more > 0 => {
                approximate = more > 1 && &a[index + 1] == b"~";
                index += 1 + usize::from(approximate || (more > 1 && &a[index + 1] == b"="));
                threshold = Some(match &*word {
                    "maxlen" => Threshold::MaxLen(not_negative(a, index, "MAXLEN")?),
                    _ => Threshold::MinId(parse_id(&a[index], 0)?),
                });
            }
            "limit" if more > 0 => (limit, index) = (Some(not_negative(a, index + 1, "LIMIT")?), index + 1),
            "nomkstream" if adds => may_create = false,
            "keepref" if is_primary => {}
            "delref" if is_primary => references = References::Dropped,
            "acked" if is_primary => references = References::Respected,
            "idmp" if is_primary && adds => (has_producer, index) = (true, index + 2),
            "idmpauto" if is_primary && adds => (has_producer, index) = (true, index + 1),
            _ if adds => {
                id = match a[index].strip_suffix(b"-*") {
                    Some(millis) => NewId::InMillisecond(parse_half(millis)?),
                    None => NewId::Exactly(parse_id(&a[index], 0)?),
                };
                break;
            }
            _ => return Err(SYNTAX),
        }
        index += 1;
    }
    let limit = match (limit, threshold) {
        // It has put what it trimmed in place of the threshold, and left the limit standing.
        _ if is_primary => Ok(u64::MAX),
        (Some(1..), None) => Err("ERR syntax error, LIMIT cannot be used without specifying a trimming strategy"),
        (_, None) if !adds => Err("ERR syntax error, XTRIM must be called with a trimming strategy"),
        (Some(_), _) if !approximate => Err("ERR syntax error, LIMIT cannot be used without the special ~ option"),
        (Some(0), _) => Ok(u64::MAX),
        (Some(limit), _) => Ok(limit),
        (None, _) => Ok(match c.server.setting(Id::StreamNodeMaxEntries) {
            0 => 10_000,
            entries => entries.min(10_000) as u64 * 100,
        }),
    }?;
    let trim = threshold.map(|threshold| Trim { threshold, approximate: approximate.then_some(limit), references });
    let is_repeat = has_producer && matches!(id, NewId::Any);
    Ok(Options { trim, may_create, id, is_repeat, first_field: index + 1 })
}

fn choose_id(c: &mut Call, wanted: NewId, last: EntryId) -> Result<EntryId> {
    let next = last.next().ok_or("ERR The stream has exhausted the last possible ID, unable to add more items")?;
    let id = match wanted {
        NewId::Any => next.max(EntryId::new(c.now() as u64, 0)),
        NewId::InMillisecond(millis) if millis == next.millis() => next,
        NewId::InMillisecond(millis) => EntryId::new(millis, 0),
        NewId::Exactly(id) => id,
    };
    if id > last {
        Ok(id)
    } else {
        Err("ERR The ID specified in XADD is equal or smaller than the target stream top item".into())
    }
}

/// The index of an `XADD`'s first field, and whether it trims.
pub fn shape_of_add(c: &Call, a: Args) -> Result<(usize, bool)> {
    parse_options(c, a, true).map(|options| (options.first_field, options.trim.is_some()))
}

pub fn xadd(c: &mut Call, a: Args) -> Result {
    let options = parse_options(c, a, true)?;
    let parts = a.from(options.first_field);
    if parts.len() == 0 || !parts.len().is_multiple_of(2) {
        return Err(Error::arity("xadd"));
    }
    if let NewId::Exactly(EntryId::MIN) = options.id {
        return Err("ERR The ID specified in XADD must be greater than 0-0".into());
    }
    let added = edit(c, &a[1], |c, stream: &mut Stream| {
        if options.is_repeat || !stream.exists && !options.may_create {
            return Ok(None);
        }
        let id = choose_id(c, options.id, stream.last)?;
        stream.append(c, id, parts.clone())?;
        Ok(Some((id, options.trim.map_or(Ok(0), |trim| stream.trim(c, trim))?)))
    })?;
    let Some((id, trimmed)) = added else {
        c.out.null();
        return Ok(());
    };
    c.changed(event::STREAM, "xadd", &a[1]);
    if trimmed > 0 {
        c.notify(event::STREAM, "xtrim", &a[1]);
    }
    reply_id(c.out, id);
    Ok(())
}

fn reply_removed(c: &mut Call, name: &str, key: &[u8], count: u64) {
    if count > 0 {
        c.changed(event::STREAM, name, key);
    }
    c.out.integer(count as i64);
}

pub fn xtrim(c: &mut Call, a: Args) -> Result {
    let trim = parse_options(c, a, false)?.trim.ok_or(SYNTAX)?;
    edit(c, &a[1], |c, stream: &mut Stream| stream.trim(c, trim)).map(|count| reply_removed(c, "xtrim", &a[1], count))
}

pub fn xdel(c: &mut Call, a: Args) -> Result {
    let count = edit(c, &a[1], |c, stream: &mut Stream| {
        let ids = if stream.exists { 2..a.len() } else { 0..0 };
        remove_names(c, stream, ids, |_, _, index| parse_id(&a[index], 0).map(EntryId::key))
    })?;
    reply_removed(c, "xdel", &a[1], count);
    Ok(())
}

pub fn xsetid(c: &mut Call, a: Args) -> Result {
    let (id, mut added, mut max_deleted) = (parse_id(&a[2], 0)?, None, EntryId::MIN);
    let refuse =
        |what: &str, why: &str| Err(format!("ERR The {what} specified in XSETID is smaller than {why}").into());
    for index in (3..a.len()).step_by(2) {
        c.pace()?;
        let operand = a.required(index + 1)?;
        match &*a.word(index) {
            "entriesadded" => {
                added = Some(u64::try_from(a.int(index + 1)?).map_err(|_| "ERR entries_added must be positive")?)
            }
            "maxdeletedid" => max_deleted = parse_id(operand, 0)?,
            _ => return Err(SYNTAX),
        }
        if id < max_deleted {
            return refuse("ID", "the provided max_deleted_entry_id");
        }
    }
    edit(c, &a[1], |c, stream: &mut Stream| {
        if !stream.exists {
            return Err(NO_SUCH_KEY);
        }
        if id < stream.max_deleted && !c.client.follows_primary {
            return refuse("ID", "current max_deleted_entry_id");
        }
        if stream.edge(c, EntryId::MIN..=EntryId::MAX, true)?.is_some_and(|top| id < top) {
            return refuse("ID", "the target stream top item");
        }
        if added.is_some_and(|added| added < stream.len()) {
            return refuse("entries_added", "the target stream length");
        }
        stream.create();
        (stream.last, stream.added) = (id, added.unwrap_or(stream.added));
        if max_deleted != EntryId::MIN {
            stream.max_deleted = max_deleted;
        }
        Ok(())
    })?;
    c.notify(event::STREAM, "xsetid", &a[1]);
    c.out.ok();
    Ok(())
}
