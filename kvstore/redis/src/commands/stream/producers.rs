//! How a stream knows a message that its producer sends again.

use super::parse_id;
use crate::commands::prelude::*;
use pavo_data::types::stream::producers::{self, Message, Window};

/// A replica that could not take the command does without it.
#[cold]
pub fn propagate(c: &mut Call, words: &[&[u8]]) -> Result {
    if c.may_tell_of_newest_streams() { c.propagate_words(words.iter().copied()) } else { Ok(()) }
}

#[cold]
pub fn xcfgset(c: &mut Call, a: Args) -> Result {
    const OPTIONS: [(&str, u64, &str); 2] =
        [("IDMP-DURATION", Window::WIDEST.seconds, "seconds"), ("IDMP-MAXSIZE", Window::WIDEST.most, "entries")];
    c.db.find_as(&a[1], Kind::Stream)?.ok_or(NO_SUCH_KEY)?;
    let (mut options, mut given) = (a.options(2), [None; 2]);
    while options.left() > 0 {
        let place = OPTIONS.iter().position(|(name, ..)| options.left() > 1 && options.take(name)).ok_or(SYNTAX)?;
        let (name, most, unit) = OPTIONS[place];
        if given[place].is_some() {
            return Err(format!("ERR {name} specified multiple times").into());
        }
        let value = u64::try_from(options.int()?).ok().filter(|value| (1..=most).contains(value));
        given[place] = Some(value.ok_or_else(|| format!("ERR {name} must be between 1 and {most} {unit}"))?);
    }
    if given == [None; 2] {
        return Err("ERR At least one parameter must be specified".into());
    }
    c.out.ok();
    let has_changed = producers::configure(c.db, &a[1], given[0], given[1])?;
    if has_changed { propagate(c, &a.from(0).collect::<Vec<_>>()) } else { Ok(()) }
}

#[cold]
pub fn xidmprecord(c: &mut Call, a: Args) -> Result {
    let (entry, message) = (parse_id(&a[4], 0)?, Message { producer: &a[2], id: &a[3] });
    if let Some((_, what)) =
        [(message.producer, "producer"), (message.id, "idempotent")].iter().find(|it| it.0.is_empty())
    {
        return Err(format!("ERR {what} ID must be non-empty").into());
    }
    c.out.ok();
    let is_news = producers::record(c.db, &a[1], message, entry)?;
    if is_news { propagate(c, &a.from(0).collect::<Vec<_>>()) } else { Ok(()) }
}
