//! Storing a value that is being read. It goes through the same code as any other write, and what no writes could
//! have built is refused.

use super::input::{Input, Pull};
use super::read::{Element, Reader, Source, kind_of};
use super::{NEWEST_VERSION, VALKEY_VERSION, format, large_string};
use crate::codec::atom::MALFORMED;
use crate::prelude::*;
use crate::types::collection::{Collection, replace, replace_once};
use crate::types::dictionary::{Hash, Set};
use crate::types::list::{End, List};
use crate::types::sorted_set::SortedSet;
use crate::types::stream::producers::{Producers, Window};
use crate::types::stream::{Consumer, Group, Pending, Stream};
use crate::types::string;

/// What [`load_once`] leaves out, and why.
pub const LONG_NAME: &str = "a field, a member or a name of more than 1 MiB";

/// The consumer of a pending entry that is being loaded, until the dump has said whose it is.
const UNCLAIMED: u64 = u64::MAX;

fn require(holds: bool) -> Result {
    if holds { Ok(()) } else { Err(MALFORMED) }
}

/// Replaces `key` with the value that follows a `format` byte. A value too large for a batch is read twice.
pub fn load<'a, S: Source<'a> + Clone>(
    db: &mut Db,
    key: &[u8],
    deadline: Option<i64>,
    format: u8,
    reader: &mut Reader<S>,
) -> Result {
    let kind = kind_of(format)?;
    if kind == Kind::String {
        return string::put(db, key, &reader.string()?, deadline);
    }
    let start = reader.clone();
    store(db, Target { key, deadline, is_read_once: false }, kind, &mut |db, take| {
        *reader = start.clone();
        reader.value(format, &mut |element| db.pace().and_then(|()| take(db, element)))
    })
}

/// As [`load`], for a large collection from a source that cannot go back. One with a [`LONG_NAME`] is read to its end
/// all the same, and sets `is_too_long`.
pub fn load_once<'a>(
    db: &mut Db,
    key: &[u8],
    deadline: Option<i64>,
    format: u8,
    reader: &mut Reader<impl Source<'a>>,
    is_too_long: &mut bool,
) -> Result {
    // The collection goes to a staged value, whose garbage this batch would keep from being collected.
    db.txn.let_go();
    let kind = kind_of(format)?;
    store(db, Target { key, deadline, is_read_once: true }, kind, &mut |db, take| {
        let mut has_long_name = false;
        reader.value(format, &mut |element| {
            has_long_name |= element.is_too_long(kind);
            db.pace().and_then(|()| if has_long_name { Ok(()) } else { take(db, element) })
        })?;
        *is_too_long = has_long_name;
        if has_long_name { Err(format!("ERR it has {LONG_NAME}").into()) } else { Ok(()) }
    })
}

/// Replaces `key` with the value in a `DUMP` payload that is too large to hold, and gives it no deadline.
pub fn load_payload(db: &mut Db, key: &[u8], input: &mut Input<dyn Pull + '_>) -> Result {
    input.start_checksum();
    match input.bytes(1)?[0] {
        format::STRING => large_string::load(db, key, None, input)?,
        byte => {
            // The version comes last. No release of Redis has written this byte.
            let version = if byte == format::HASH_METADATA_PRE_GA { VALKEY_VERSION } else { NEWEST_VERSION };
            let reader = &mut Reader { expanded_max_bytes: input.piece_max_bytes, source: &mut *input };
            load_once(db, key, None, format::of(byte, version), reader, &mut false)?;
        }
    }
    let _version = input.bytes(2)?;
    let checksum = input.finish_checksum().to_le_bytes();
    require(input.bytes(8)? == checksum && input.is_at_end()?)
}

#[derive(Clone, Copy)]
struct Target<'a> {
    key: &'a [u8],
    deadline: Option<i64>,
    is_read_once: bool,
}

impl Target<'_> {
    fn replace<C: Collection>(self, db: &mut Db, fill: impl FnMut(&mut Db, &mut C) -> Result) -> Result {
        if self.is_read_once {
            replace_once(db, self.key, self.deadline, fill)
        } else {
            replace(db, self.key, self.deadline, fill)
        }
    }
}

fn store(db: &mut Db, target: Target, kind: Kind, read: Read) -> Result {
    match kind {
        Kind::List => fill(db, target, read, |db, list: &mut List, element| match element {
            Element::Bytes(element) => list.push(db, End::Right, element),
            _ => Err(MALFORMED),
        }),
        Kind::Set => fill(db, target, read, |db, set: &mut Set, element| match element {
            Element::Bytes(member) => require(set.put(db, member, &[])?),
            _ => Err(MALFORMED),
        }),
        Kind::Hash => fill(db, target, read, |db, hash: &mut Hash, element| match element {
            Element::Field { name, value, deadline_ms } => {
                let deadline = deadline_ms.map(|at| at.clamp(1, limits::FIELD_DEADLINE_MAX_MS as u64) as i64);
                require(hash.put_until(db, name, value, deadline)?)
            }
            _ => Err(MALFORMED),
        }),
        Kind::SortedSet => fill(db, target, read, |db, set: &mut SortedSet, element| match element {
            Element::Scored(member, score) if !score.is_nan() && set.score(db, member)?.is_none() => {
                set.put_exactly(db, member, None, score)
            }
            _ => Err(MALFORMED),
        }),
        _ => target.replace(db, |db, stream: &mut Stream| {
            let mut groups = Groups::default();
            read(db, &mut |db, element| groups.take(db, stream, element))?;
            groups.close_group(db, stream)
        }),
    }
}

type Read<'r> = &'r mut dyn FnMut(&mut Db, &mut dyn FnMut(&mut Db, Element) -> Result) -> Result;

fn fill<C: Collection>(db: &mut Db, target: Target, read: Read, add: fn(&mut Db, &mut C, Element) -> Result) -> Result {
    target.replace(db, |db, collection: &mut C| {
        read(db, &mut |db, element| add(db, collection, element))?;
        require(!collection.is_empty())
    })
}

/// The group and the consumer that are being read.
#[derive(Default)]
struct Groups {
    group: Option<Group>,
    consumer: Option<Consumer>,
    owned: u64,
    starts_node: bool,
}

impl Groups {
    fn close_consumer(&mut self, db: &mut Db, stream: &mut Stream) -> Result {
        self.consumer.take().map_or(Ok(()), |consumer| consumer.save(db, stream))
    }

    fn close_group(&mut self, db: &mut Db, stream: &mut Stream) -> Result {
        self.close_consumer(db, stream)?;
        let Some(group) = self.group.take() else { return Ok(()) };
        require(group.pending_count() == core::mem::take(&mut self.owned))?;
        group.save(db, stream)
    }

    #[cold]
    fn take(&mut self, db: &mut Db, stream: &mut Stream, element: Element) -> Result {
        match element {
            Element::Entry(id, parts) if id > stream.last && !parts.is_empty() => {
                if core::mem::take(&mut self.starts_node) {
                    stream.close_run(db)?;
                }
                stream.append(db, id, parts.iter().map(|part| &**part))?;
            }
            Element::Node => self.starts_node = true,
            Element::StreamEnd { len_and_added, last, max_deleted } => {
                let (len, added) = len_and_added.unwrap_or((stream.len(), stream.len()));
                require(len == stream.len() && last >= stream.last && (len..=i64::MAX as u64).contains(&added))?;
                stream.create();
                (stream.last, stream.max_deleted, stream.added) = (last, max_deleted, added);
            }
            Element::Group { name, last, entries_read } => {
                self.close_group(db, stream)?;
                require(stream.group(db, name)?.is_none())?;
                let entries_read = entries_read.map_or(stream.added_up_to(last), |read| read.try_into().ok());
                self.group = Some(stream.new_group(db, name, last, entries_read)?);
            }
            Element::Pending { id, delivered_ms, deliveries } => {
                let group = self.group.as_mut().ok_or(MALFORMED)?;
                require(group.pending(db, stream, id)?.is_none())?;
                group.put_pending(db, stream, id, Pending { consumer: UNCLAIMED, delivered_ms, deliveries })?;
            }
            Element::Consumer { name, seen_ms, active_ms } => {
                self.close_consumer(db, stream)?;
                let (mut consumer, is_new) = self.group.as_mut().ok_or(MALFORMED)?.meet(db, stream, name)?;
                (consumer.seen_ms, consumer.active_ms) = (seen_ms, active_ms);
                self.consumer = Some(require(is_new).map(|()| consumer)?);
            }
            Element::Owned(id) => {
                let (group, owner) = self.group.as_mut().zip(self.consumer.as_mut()).ok_or(MALFORMED)?;
                let pending = group.pending(db, stream, id)?.filter(|it| it.consumer == UNCLAIMED).ok_or(MALFORMED)?;
                group.assign(db, stream, (id, None), owner, (pending.delivered_ms, pending.deliveries))?;
                self.owned += 1;
            }
            Element::Released(id) => {
                let group = self.group.as_mut().ok_or(MALFORMED)?;
                let pending = group.pending(db, stream, id)?.filter(|it| it.consumer == UNCLAIMED).ok_or(MALFORMED)?;
                group.release(db, stream, (id, None), pending.deliveries)?;
                self.owned += 1;
            }
            Element::Window(window @ Window { seconds, most }) => {
                require((1..=Window::WIDEST.seconds).contains(&seconds) && (1..=Window::WIDEST.most).contains(&most))?;
                stream.producers = Some(Producers::new(window));
            }
            Element::Message(message, entry) => stream.remember(db, message, entry)?,
            Element::Tally(added, repeated) => {
                stream.producers.take_if(|it| (added, it.messages()) == (0, 0) && it.window == Window::USUAL);
                stream.producers.iter_mut().for_each(|it| (it.added, it.repeated) = (added, repeated));
            }
            _ => return Err(MALFORMED),
        }
        Ok(())
    }
}
