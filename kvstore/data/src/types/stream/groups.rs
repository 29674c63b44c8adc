//! Starts, changes and ends groups and their consumers.

use super::{EntryId, Group, Stream};
use crate::prelude::*;
use crate::types::collection::{edit, open};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    Stream,
    Group,
}

/// The outcome of a change, unless what it is to change is missing.
pub type Changed<T> = Result<core::result::Result<T, Missing>>;

/// Where a group stands.
#[derive(Clone, Copy)]
pub struct Position {
    /// `None` is the stream's last id.
    pub last: Option<EntryId>,
    pub entries_read: Option<u64>,
}

impl Position {
    fn read_of(&self, stream: &Stream) -> Option<u64> {
        self.entries_read.map(|count| count.min(stream.added))
    }
}

/// Says whether the name was free.
pub fn create(db: &mut Db, key: &[u8], name: &[u8], position: Position, may_create_stream: bool) -> Changed<bool> {
    edit(db, key, |db, stream: &mut Stream| {
        if !stream.exists && !may_create_stream {
            return Ok(Err(Missing::Stream));
        } else if stream.group(db, name)?.is_some() {
            return Ok(Ok(false));
        }
        let group = stream.new_group(db, name, position.last.unwrap_or(stream.last), position.read_of(stream))?;
        group.save(db, stream).map(|()| Ok(true))
    })
}

fn find(db: &mut Db, stream: &Stream, name: &[u8]) -> Changed<Group> {
    Ok(stream.group(db, name)?.ok_or(if stream.exists { Missing::Group } else { Missing::Stream }))
}

fn edit_group<T>(
    db: &mut Db,
    key: &[u8],
    name: &[u8],
    mut change: impl FnMut(&mut Db, &mut Stream, &mut Group) -> Result<T>,
) -> Changed<T> {
    edit(db, key, |db, stream: &mut Stream| match find(db, stream, name)? {
        Ok(mut group) => {
            let value = change(db, stream, &mut group)?;
            group.save(db, stream).map(|()| Ok(value))
        }
        Err(missing) => Ok(Err(missing)),
    })
}

/// Changes nothing.
pub fn check(db: &mut Db, key: &[u8], name: &[u8]) -> Changed<()> {
    let stream = open(db, key)?;
    Ok(find(db, &stream, name)?.map(drop))
}

pub fn set_position(db: &mut Db, key: &[u8], name: &[u8], position: Position) -> Changed<()> {
    edit_group(db, key, name, |_, stream, group| {
        (group.last, group.entries_read) = (position.last.unwrap_or(stream.last), position.read_of(stream));
        Ok(())
    })
}

pub fn destroy(db: &mut Db, key: &[u8], name: &[u8]) -> Changed<()> {
    edit(db, key, |db, stream: &mut Stream| match find(db, stream, name)? {
        Ok(group) => group.destroy(db, stream).map(Ok),
        Err(missing) => Ok(Err(missing)),
    })
}

/// Says whether the consumer is new.
pub fn add_consumer(db: &mut Db, key: &[u8], name: &[u8], consumer: &[u8]) -> Changed<bool> {
    edit_group(db, key, name, |db, stream, group| match group.meet(db, stream, consumer)? {
        (consumer, true) => consumer.save(db, stream).map(|()| true),
        (_, false) => Ok(false),
    })
}

/// If there was such a consumer, says how many entries were pending for it.
pub fn remove_consumer(db: &mut Db, key: &[u8], name: &[u8], consumer: &[u8]) -> Changed<Option<u64>> {
    edit_group(db, key, name, |db, stream, group| {
        let Some(consumer) = group.consumer(db, stream, consumer)? else { return Ok(None) };
        let pending = consumer.pending_count();
        group.remove_consumer(db, stream, consumer).map(|()| Some(pending))
    })
}
