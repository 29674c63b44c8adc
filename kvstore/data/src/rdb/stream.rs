//! Streams, whose entries are in listpacks. Each has the id that its entries are relative to before it.
//!
//! ```text
//! listpack   live | deleted | n | n field names | 0 | entry*
//! entry      flags | millis - base | sequence - base | n values, or: m | m fields and values | items in this entry
//! ```

use super::format::{STREAM, STREAM_3, STREAM_4, STREAM_5};
use super::read::{Element, Reader, Source, Visit};
use super::save::Writer;
use crate::codec::atom::{Atom, MALFORMED};
use crate::codec::listpack::{self, Form, Items};
use crate::limits::ITEM_OVERHEAD_BYTES;
use crate::prelude::*;
use crate::types::collection::{Collection, Walk, grow};
use crate::types::stream::producers::{Message, Window};
use crate::types::stream::{Consumer, EntryId, Group, Stream, entry_parts};
use alloc::borrow::Cow;

const DELETED: i64 = 1;
const SAME_FIELDS: i64 = 2;
const NODE_MAX_ENTRIES: i64 = 100;
const NODE_MAX_BYTES: usize = 4096;

impl<'a, S: Source<'a>> Reader<S> {
    fn id(&mut self) -> Result<EntryId> {
        Ok(EntryId::new(self.length()?, self.length()?))
    }

    fn raw_id(&mut self) -> Result<EntryId> {
        self.array().map(|key| EntryId(u128::from_be_bytes(key)))
    }

    pub(super) fn stream(&mut self, format: u8, visit: Visit) -> Result {
        self.repeat(|this| {
            let base = EntryId::from_key(&this.string()?).map_err(|_| MALFORMED)?;
            visit(Element::Node)?;
            read_node(base, Items::new(&this.string()?)?, this.expanded_max_bytes / ITEM_OVERHEAD_BYTES, visit)
        })?;
        let (len, last) = (self.length()?, self.id()?);
        let (_first, max_deleted, len_and_added) = match format {
            STREAM => (EntryId::MIN, EntryId::MIN, None),
            _ => (self.id()?, self.id()?, Some((len, self.length()?))),
        };
        visit(Element::StreamEnd { len_and_added, last, max_deleted })?;
        self.repeat(|this| {
            let (name, last) = (this.string()?, this.id()?);
            let entries_read = if format == STREAM { None } else { Some(this.length()? as i64) };
            visit(Element::Group { name: &name, last, entries_read })?;
            this.repeat(|it| {
                visit(Element::Pending { id: it.raw_id()?, delivered_ms: it.millis()?, deliveries: it.length()? })
            })?;
            this.repeat(|this| {
                let (name, seen_ms) = (this.string()?, this.millis()?);
                let active_ms = if format >= STREAM_3 { this.millis()? } else { seen_ms };
                visit(Element::Consumer { name: &name, seen_ms, active_ms })?;
                this.repeat(|this| visit(Element::Owned(this.raw_id()?)))
            })?;
            if format >= STREAM_5 { this.repeat(|this| visit(Element::Released(this.raw_id()?))) } else { Ok(()) }
        })?;
        if format >= STREAM_4 { self.producers(visit) } else { Ok(()) }
    }

    #[cold]
    fn producers(&mut self, visit: Visit) -> Result {
        visit(Element::Window(Window { seconds: self.length()?, most: self.length()? }))?;
        self.repeat(|this| {
            let producer = &this.string()?;
            this.repeat(|this| visit(Element::Message(Message { producer, id: &this.string()? }, this.id()?)))
        })?;
        visit(Element::Tally(self.length()?, self.length()?))
    }
}

fn read_node(base: EntryId, mut items: Items, fields_max: usize, visit: Visit) -> Result {
    fn text(atom: Atom<'_>) -> Cow<'_, [u8]> {
        if let Atom::Bytes(bytes) = atom { bytes.into() } else { atom.with_text(<[u8]>::to_vec).into() }
    }
    let mut next = || items.next().unwrap_or(Err(MALFORMED));
    let count =
        |atom: Atom| usize::try_from(atom.integer()?).ok().filter(|&count| count <= fields_max / 2).ok_or(MALFORMED);
    let entries = next()?.integer()?.checked_add(next()?.integer()?).ok_or(MALFORMED)?;
    let names = (0..count(next()?)?).map(|_| next()).collect::<Result<Vec<_>>>()?;
    next()?;
    let mut parts = Vec::new();
    for _ in 0..entries {
        let (flags, millis, sequence) = (next()?.integer()?, next()?.integer()?, next()?.integer()?);
        let id = EntryId::new(base.millis().wrapping_add_signed(millis), base.sequence().wrapping_add_signed(sequence));
        let shared = (flags & SAME_FIELDS != 0).then_some(&names);
        parts.clear();
        for index in 0..shared.map_or_else(|| count(next()?), |names| Ok(names.len()))? {
            parts.extend([text(shared.map_or_else(&mut next, |names| Ok(names[index]))?), text(next()?)]);
        }
        next()?;
        if flags & DELETED == 0 {
            visit(Element::Entry(id, &parts))?;
        }
    }
    if items.next().is_none() { Ok(()) } else { Err(MALFORMED) }
}

/// A listpack that is being filled. Its first item, the count of live entries, is left for last.
#[derive(Default)]
struct Node {
    form: Form,
    base: EntryId,
    /// The first entry's value.
    first: Vec<u8>,
    bytes: Vec<u8>,
    items: u64,
    entries: i64,
}

impl Node {
    fn extend<'a>(&mut self, atoms: impl IntoIterator<Item = Atom<'a>>) {
        for atom in atoms {
            listpack::append(&mut self.bytes, atom, self.form);
            self.items += 1;
        }
    }

    fn add(&mut self, db: &mut Db, id: EntryId, value: &[u8]) -> Result {
        let (names, fields) = (entry_parts(value).step_by(2), entry_parts(value).count() as i64 / 2);
        grow(db, &mut self.bytes, value.len() + 20 * fields as usize + 64)?;
        if self.entries == 0 {
            grow(db, &mut self.first, value.len())?;
            self.first.extend_from_slice(value);
            self.base = id;
            self.extend([0, fields].map(Atom::Integer));
            self.extend(names.clone().map(listpack::atom).chain([Atom::Integer(0)]));
        }
        let is_same = names.eq(entry_parts(&self.first).step_by(2));
        let (millis, sequence) = (id.millis() - self.base.millis(), id.sequence().wrapping_sub(self.base.sequence()));
        let before = self.items;
        self.extend([if is_same { SAME_FIELDS } else { 0 }, millis as i64, sequence as i64].map(Atom::Integer));
        self.extend((!is_same).then_some(Atom::Integer(fields)));
        self.extend(entry_parts(value).skip(is_same.into()).step_by(1 + usize::from(is_same)).map(listpack::atom));
        self.extend([Atom::Integer((self.items - before) as i64)]);
        self.entries += 1;
        Ok(())
    }

    /// Writes the node if it has entries, and starts another.
    fn finish(&mut self, db: &mut Db, out: &mut Writer) -> Result {
        if self.entries == 0 {
            return Ok(());
        }
        let mut live = Vec::new();
        listpack::append(&mut live, Atom::Integer(self.entries), self.form);
        let (header, end) = listpack::frame(self.items + 1, live.len() + self.bytes.len());
        out.string(db, &[&self.base.key()])?;
        out.string(db, &[&header, &live, &self.bytes, &[end]])?;
        self.first.clear();
        self.bytes.clear();
        (self.items, self.entries) = (0, 0);
        Ok(())
    }
}

/// Also tells `visit` whether the entry is the first of a node.
fn each_entry(
    db: &mut Db,
    stream: &mut Stream,
    mut visit: impl FnMut(&mut Db, EntryId, &[u8], bool) -> Result,
) -> Result {
    let (mut entries, mut count, mut bytes) = (stream.entries(db, EntryId::MIN..=EntryId::MAX, false), 0, 0);
    while let Some((id, value)) = entries.next(db, stream)? {
        if count == NODE_MAX_ENTRIES || bytes + value.len() >= NODE_MAX_BYTES {
            (count, bytes) = (0, 0);
        }
        visit(db, id, value, count == 0)?;
        (count, bytes) = (count + 1, bytes + value.len());
    }
    Ok(())
}

pub fn write(db: &mut Db, stream: &mut Stream, format: u8, out: &mut Writer) -> Result {
    // The number of nodes comes first, and what has been written may be gone. So the entries are read twice.
    let mut nodes = 0;
    each_entry(db, stream, |_, _, _, starts_node| {
        nodes += u64::from(starts_node);
        Ok(())
    })?;
    out.lengths(db, [nodes])?;
    let mut node = Node {
        form: out.dialect.listpack_form.or_configured(db.setting(Setting::DumpListpackForm)),
        ..Node::default()
    };
    each_entry(db, stream, |db, id, value, starts_node| {
        if starts_node {
            node.finish(db, out)?;
        }
        node.add(db, id, value)
    })?;
    node.finish(db, out)?;
    out.lengths(db, [stream.len()])?;
    [stream.last, stream.first, stream.max_deleted].iter().try_for_each(|id| out.lengths(db, id.halves()))?;
    write_groups(db, stream, format, out)
}

/// The stream with its groups, and ready to be given its entries from the first on.
pub fn write_without_entries(db: &mut Db, stream: &mut Stream, format: u8, out: &mut Writer) -> Result {
    // No nodes, no entries, and three ids of zero.
    out.lengths(db, [0; 8])?;
    write_groups(db, stream, format, out)
}

/// With the number of entries that were ever added before them.
#[cold]
fn write_groups(db: &mut Db, stream: &mut Stream, format: u8, out: &mut Writer) -> Result {
    out.lengths(db, [stream.added, stream.groups])?;
    for group in stream.all_groups(db)? {
        out.string(db, &[&group.name])?;
        out.lengths(db, group.last.halves())?;
        out.lengths(db, [group.entries_read.unwrap_or(u64::MAX), group.pending_count()])?;
        let mut walk = Walk::new(0..group.pending_count(), false);
        while let Some((id, pending)) = group.next_pending(db, stream, None, &mut walk)? {
            out.raw(db, &[&id.key(), &pending.delivered_ms.to_le_bytes()])?;
            out.lengths(db, [pending.deliveries])?;
        }
        write_consumers(db, stream, &group, format, out)?;
        if format >= STREAM_5 {
            out.lengths(db, [group.released_count()])?;
            write_released(db, stream, &group, out)?;
        }
    }
    if format >= STREAM_4 { write_producers(db, stream, out) } else { Ok(()) }
}

/// In a format that has no released entries, those go to the consumer whose name is empty.
fn write_consumers(db: &mut Db, stream: &mut Stream, group: &Group, format: u8, out: &mut Writer) -> Result {
    let released = if format >= STREAM_5 { 0 } else { group.released_count() };
    let is_made_up = released > 0 && group.consumer(db, stream, b"")?.is_none();
    out.lengths(db, [group.consumers + u64::from(is_made_up)])?;
    for number in
        is_made_up.then_some(None).into_iter().chain(group.consumer_numbers(db, stream)?.into_iter().map(Some))
    {
        let consumer = number.map(|number| Consumer::load(db, stream, number)).transpose()?;
        let (name, times, owned) = consumer
            .as_ref()
            .map_or((&[][..], [0, -1], 0), |it| (&it.name, [it.seen_ms, it.active_ms], it.pending_count()));
        out.string(db, &[name])?;
        out.raw(db, &[&times.map(i64::to_le_bytes).as_flattened()[..if format >= STREAM_3 { 16 } else { 8 }]])?;
        let adopted = if name.is_empty() { released } else { 0 };
        out.lengths(db, [owned + adopted])?;
        let mut walk = Walk::new(0..owned, false);
        while let Some((id, _)) = group.next_pending(db, stream, consumer.as_ref(), &mut walk)? {
            out.raw(db, &[&id.key()])?;
        }
        if adopted > 0 {
            write_released(db, stream, group, out)?;
        }
    }
    Ok(())
}

fn write_released(db: &mut Db, stream: &mut Stream, group: &Group, out: &mut Writer) -> Result {
    let (mut walk, mut left) = (Walk::new(0..group.pending_count(), false), group.released_count());
    while left > 0 {
        let (id, pending) = group.next_in_time(db, stream, &mut walk)?.ok_or(Error::damaged("a consumer group"))?;
        if pending.is_released() {
            out.raw(db, &[&id.key()])?;
            left -= 1;
        }
    }
    Ok(())
}

fn write_producers(db: &mut Db, stream: &mut Stream, out: &mut Writer) -> Result {
    let window = stream.window(db);
    let [count, added, repeated] = stream.producers.as_ref().map_or([0; 3], |it| [it.count, it.added, it.repeated]);
    out.lengths(db, [window.seconds, window.most, count])?;
    stream.each_message(db, &mut |db, message, entry, count| {
        if let Some(count) = count {
            out.string(db, &[message.producer])?;
            out.lengths(db, [count])?;
        }
        out.string(db, &[message.id])?;
        out.lengths(db, entry.halves())
    })?;
    out.lengths(db, [added, repeated])
}
