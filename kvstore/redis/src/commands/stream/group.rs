//! Managing consumer groups.

use super::{no_such_group, parse_id, parse_open_id, subcommand_syntax};
use crate::commands::prelude::*;
use pavo_data::types::stream::groups::{self, Missing, Position};
use pavo_data::types::stream::{self, EntryId};

const NO_KEY: Error = Error::text(
    "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use the MKSTREAM option \
     to create an empty stream automatically.",
);

fn refusal(a: Args, missing: Missing) -> Error {
    if missing == Missing::Stream { NO_KEY } else { no_such_group(&a[2], &a[3]) }
}

/// Gives `ENTRIESREAD`, and whether there is `MKSTREAM`.
fn parse_options(a: Args, creates: bool) -> Result<(Option<u64>, bool)> {
    let (mut options, mut read, mut may_create) = (a.options(5), -1, false);
    while let Some(option) = options.next() {
        match &*option {
            "mkstream" if creates => may_create = true,
            "entriesread" if options.left() > 0 => read = options.int()?,
            _ => return Err(subcommand_syntax(a)),
        }
        if read < -1 {
            return Err("ERR value for ENTRIESREAD must be positive or -1".into());
        }
    }
    Ok((read.try_into().ok(), may_create))
}

/// The id that follows the group, in a command of at most so many arguments.
fn parse_last(a: Args, most: usize, parse: fn(&[u8], u64) -> Result<EntryId>) -> Result<Option<EntryId>> {
    if a.len() > most { Err(subcommand_syntax(a)) } else { (&a[4] != b"$").then(|| parse(&a[4], 0)).transpose() }
}

pub fn create(c: &mut Call, a: Args) -> Result {
    let (entries_read, may_create) = parse_options(a, true)?;
    let last = match parse_last(a, 8, parse_id) {
        // Redis looks for the stream first.
        Err(_) if c.db.find_as(&a[2], Kind::Stream)?.is_none() && !may_create => Err(NO_KEY),
        parsed => parsed,
    }?;
    if !groups::create(c.db, &a[2], &a[3], Position { last, entries_read }, may_create)?.map_err(|it| refusal(a, it))? {
        return Err("BUSYGROUP Consumer Group name already exists".into());
    }
    c.changed(event::STREAM, "xgroup-create", &a[2]);
    c.out.ok();
    Ok(())
}

pub fn set_id(c: &mut Call, a: Args) -> Result {
    let (entries_read, _) = parse_options(a, false)?;
    // Redis looks for the group first.
    groups::check(c.db, &a[2], &a[3])?.map_err(|it| refusal(a, it))?;
    let position = Position { last: parse_last(a, 7, parse_open_id)?, entries_read };
    groups::set_position(c.db, &a[2], &a[3], position)?.map_err(|it| refusal(a, it))?;
    c.notify(event::STREAM, "xgroup-setid", &a[2]);
    c.out.ok();
    Ok(())
}

pub fn destroy(c: &mut Call, a: Args) -> Result {
    match groups::destroy(c.db, &a[2], &a[3])? {
        Ok(()) => {
            c.signal(&a[2]);
            c.notify(event::STREAM, "xgroup-destroy", &a[2]);
            c.out.integer(1);
        }
        Err(Missing::Group) => c.out.integer(0),
        Err(Missing::Stream) => return Err(NO_KEY),
    }
    Ok(())
}

pub fn create_consumer(c: &mut Call, a: Args) -> Result {
    let is_new = groups::add_consumer(c.db, &a[2], &a[3], &a[4])?.map_err(|it| refusal(a, it))?;
    if is_new {
        c.notify(event::STREAM, "xgroup-createconsumer", &a[2]);
    }
    c.out.integer(is_new.into());
    Ok(())
}

pub fn delete_consumer(c: &mut Call, a: Args) -> Result {
    let pending = groups::remove_consumer(c.db, &a[2], &a[3], &a[4])?.map_err(|it| refusal(a, it))?;
    if pending.is_some() {
        c.notify(event::STREAM, "xgroup-delconsumer", &a[2]);
    }
    c.out.integer(pending.unwrap_or(0) as i64);
    Ok(())
}

pub fn xack(c: &mut Call, a: Args) -> Result {
    let ids = a.from(3).map(|id| parse_id(id, 0));
    c.count_next(1);
    stream::acknowledge(c.db, &a[1], &a[2], ids).map(|count| c.out.integer(count as i64))
}
