//! Streams.

mod claim;
mod delivery;
mod group_layout;
pub mod groups;
mod id;
mod layout;
pub mod producers;
pub mod references;
mod salvage;
mod timeline;
mod trimming;

use super::collection::removal::{Step, remove_names};
use super::collection::{Collection, edit};
use crate::prelude::*;
pub use claim::{Claimed, Release, Terms, claim, claim_idle, release};
use core::ops::RangeInclusive;
pub use delivery::{Delivered, Delivery, Reader, acknowledge, deliver};
pub use group_layout::{Consumer, Group, Pending};
pub use id::EntryId;
pub use layout::{Stream, entry_parts};
use producers::Message;
pub use references::{References, Traces};
pub use trimming::{Threshold, Trim};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NewId {
    Any,
    InMillisecond(u64),
    Exactly(EntryId),
}

fn choose_id(db: &mut Db, wanted: NewId, last: EntryId) -> Result<EntryId> {
    let next = last.next().ok_or("ERR The stream has exhausted the last possible ID, unable to add more items")?;
    let id = match wanted {
        NewId::Any => next.max(EntryId::new(db.now() as u64, 0)),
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

#[derive(Default)]
pub struct Trimmed {
    pub count: u64,
    pub left: u64,
    pub traces: Traces,
}

impl Trim {
    fn run(self, db: &mut Db, stream: &mut Stream) -> Result<Trimmed> {
        let before = stream.len();
        let (count, traces) = match self.references {
            References::Kept => (stream.trim(db, self)?, Traces::default()),
            _ => stream.trim_with_groups(db, self)?,
        };
        Ok(Trimmed { count, left: before - count, traces })
    }
}

#[derive(Clone, Copy)]
pub struct Addition<'a> {
    pub id: NewId,
    pub message: Option<Message<'a>>,
    pub trim: Option<Trim>,
    pub may_create: bool,
}

pub enum Added {
    NoStream,
    /// Its producer has sent it before, and it became this entry then.
    Repeat(EntryId),
    New(EntryId, Trimmed),
}

/// Adds an entry of these fields and values, then trims.
pub fn add<'p>(
    db: &mut Db,
    key: &[u8],
    addition: Addition,
    parts: impl Iterator<Item = &'p [u8]> + Clone,
) -> Result<Added> {
    edit(db, key, |db, stream: &mut Stream| {
        if !stream.exists && !addition.may_create {
            return Ok(Added::NoStream);
        }
        let repeated = match addition.message {
            // A primary gives an id to each entry that it has added.
            Some(_) if db.follows_primary() => (addition.id == NewId::Any).then_some(stream.last),
            Some(message) => stream.entry_of(db, message)?,
            None => None,
        };
        if let Some(id) = repeated {
            stream.count_repeat();
            return Ok(Added::Repeat(id));
        }
        let id = choose_id(db, addition.id, stream.last)?;
        stream.append(db, id, parts.clone())?;
        addition.message.map_or(Ok(()), |message| stream.remember(db, message, id))?;
        Ok(Added::New(id, addition.trim.map(|trim| trim.run(db, stream)).transpose()?.unwrap_or_default()))
    })
}

/// Unlike other collections, a stream outlasts its last entry.
pub fn trim(db: &mut Db, key: &[u8], trim: Trim) -> Result<Trimmed> {
    edit(db, key, |db, stream: &mut Stream| trim.run(db, stream))
}

/// Says how many of the entries were there.
pub fn remove(db: &mut Db, key: &[u8], ids: &[EntryId]) -> Result<u64> {
    let mut names = db.buffer(ids.len())?;
    names.extend(ids.iter().map(|id| id.key()));
    edit(db, key, |db, stream: &mut Stream| remove_names(db, stream, names.iter().map(|name| &name[..])))
}

/// Sets the last id, and unless they are `None` the count of entries ever added and the greatest deleted id.
pub fn set_last(db: &mut Db, key: &[u8], id: EntryId, added: Option<u64>, max_deleted: Option<EntryId>) -> Result {
    let refuse =
        |what: &str, why: &str| Err(format!("ERR The {what} specified in XSETID is smaller than {why}").into());
    edit(db, key, |db, stream: &mut Stream| {
        if !stream.exists {
            return Err(NO_SUCH_KEY);
        }
        if id < stream.max_deleted && !db.follows_primary() {
            return refuse("ID", "current max_deleted_entry_id");
        }
        if stream.edge(db, EntryId::MIN..=EntryId::MAX, true)?.is_some_and(|top| id < top) {
            return refuse("ID", "the target stream top item");
        }
        if added.is_some_and(|added| added < stream.len()) {
            return refuse("entries_added", "the target stream length");
        }
        // New entries must come after all debris.
        if id < stream.last && stream.len() == 0 && stream.space.debris > 0 {
            stream.reclaim_entries(db, Step::ENDLESS)?;
        }
        stream.create();
        (stream.last, stream.added) = (id, added.unwrap_or(stream.added));
        stream.max_deleted = max_deleted.unwrap_or(stream.max_deleted);
        Ok(())
    })
}

impl Stream {
    /// Shows `visit` up to `most` entries, each with its value for [`entry_parts`], and says how many.
    pub fn each_entry(
        &self,
        db: &mut Db,
        (ids, reverse): (RangeInclusive<EntryId>, bool),
        most: u64,
        mut visit: impl FnMut(EntryId, &[u8]),
    ) -> Result<u64> {
        let (mut entries, mut count) = (self.entries(db, ids, reverse), 0);
        while count < most
            && let Some((id, value)) = entries.next(db, self)?
        {
            visit(id, value);
            count += 1;
        }
        Ok(count)
    }
}
