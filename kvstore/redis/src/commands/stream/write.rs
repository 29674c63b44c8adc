//! Adding entries, and trimming.

use super::remove::{REFERENCES, propagate_traces};
use super::{parse_half, parse_id, producers};
use crate::commands::prelude::*;
use pavo_data::Setting;
use pavo_data::types::stream::producers::{Message, id_of_contents};
use pavo_data::types::stream::{self, Added, Addition, EntryId, NewId, References, Threshold, Trim, Trimmed};

/// With the producer, and the message's id unless its contents give that.
type Parsed<'a> = (Addition<'a>, Option<(&'a [u8], Option<&'a [u8]>)>);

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

#[cold]
fn parse_message<'a>(option: &str, options: &mut Options<'a>) -> Result<(&'a [u8], Option<&'a [u8]>)> {
    let mut filled = |what| {
        let refusal = || format!("ERR syntax error, {} requires a non-empty {what} ID", option.to_uppercase()).into();
        options.value().and_then(|word| if word.is_empty() { Err(refusal()) } else { Ok(word) })
    };
    Ok((filled("producer")?, (option == "idmp").then(|| filled("idempotent")).transpose()?))
}

/// If it `adds`, it stops after the id.
fn parse_options<'a>(db: &Db, options: &mut Options<'a>, adds: bool) -> Result<Parsed<'a>> {
    let (mut threshold, mut approximate, mut limit, mut may_create, mut id) = (None, false, None, true, NewId::Any);
    let (mut references, mut message, is_primary) = (None, None, db.follows_primary());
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
            ("keepref" | "delref" | "acked", _) if references.is_none() => {
                references = REFERENCES.iter().find(|(name, _)| *name == &*option).map(|it| it.1);
            }
            ("idmp", 2..) | ("idmpauto", 1..) if adds && message.is_some() => {
                return Err("ERR syntax error, IDMP/IDMPAUTO specified multiple times".into());
            }
            ("idmp", 2..) | ("idmpauto", 1..) if adds => message = Some(parse_message(&option, options)?),
            _ if adds => {
                id = parse_new_id(options.last())?;
                if message.is_some() && id != NewId::Any && !is_primary {
                    return Err("ERR syntax error, IDMP/IDMPAUTO can be used only with auto-generated IDs".into());
                }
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
    let references = references.unwrap_or(References::Kept);
    let trim = threshold.map(|threshold| Trim { threshold, approximate: approximate.then_some(limit), references });
    Ok((Addition { id, message: None, trim, may_create }, message))
}

/// A replica is told what has gone, since its runs may end elsewhere.
fn propagate_trim(c: &mut Call, key: &[u8], trimmed: &Trimmed) -> Result {
    // `XDEL` would leave a replica with another greatest deleted id.
    if let Some(end) = trimmed.traces.deleted.last().and_then(|last| last.next())
        && c.may_tell_of_newest_streams()
    {
        return c.propagate_words([b"XTRIM", key, b"MINID", &end.text(), b"ACKED"]);
    }
    propagate_traces(c, key, &trimmed.traces)?;
    c.propagate(&[Bytes(b"XTRIM"), Bytes(key), Bytes(b"MAXLEN"), Number(trimmed.left as i64)])
}

pub fn xadd(c: &mut Call, a: Args) -> Result {
    let (key, mut options) = (a.at(1), a.options(2));
    let ((addition, message), parts) = (parse_options(c.db, &mut options, true)?, options.rest());
    if parts.len() == 0 || !parts.len().is_multiple_of(2) {
        return Err(wrong_arity("xadd"));
    }
    if addition.id == NewId::Exactly(EntryId::MIN) {
        return Err("ERR The ID specified in XADD must be greater than 0-0".into());
    }
    let own_id = if let Some((_, None)) = message { id_of_contents(parts.clone()) } else { Default::default() };
    let message = message.map(|(producer, id)| Message { producer, id: id.unwrap_or(&own_id) });
    let (id, trimmed) = match stream::add(c.db, key, Addition { message, ..addition }, parts.clone())? {
        Added::New(id, trimmed) => (id.text(), trimmed),
        unadded => {
            c.out.bulk_or_null(if let Added::Repeat(id) = unadded { Some(id.text()) } else { None });
            return Ok(());
        }
    };
    c.changed(event::STREAM, "xadd", key);
    c.out.bulk(&id);
    c.propagate_words([b"XADD", key, &id].into_iter().chain(parts.map(|part| part as &[u8])))?;
    message
        .map_or(Ok(()), |message| producers::propagate(c, &[b"XIDMPRECORD", key, message.producer, message.id, &id]))?;
    if trimmed.count == 0 {
        return Ok(());
    }
    c.notify(event::STREAM, "xtrim", key);
    propagate_trim(c, key, &trimmed)
}

pub fn xtrim(c: &mut Call, a: Args) -> Result {
    let trim = parse_options(c.db, &mut a.options(2), false)?.0.trim.ok_or(SYNTAX)?;
    let trimmed = stream::trim(c.db, &a[1], trim)?;
    c.out.integer(trimmed.count as i64);
    if trimmed.count == 0 {
        return Ok(());
    }
    c.changed(event::STREAM, "xtrim", &a[1]);
    propagate_trim(c, &a[1], &trimmed)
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
