//! A stream: a record for each entry, and its groups.
//!
//! ```text
//! body        last id | first id | greatest deleted id | entries ever added | groups | the open run | the oldest run
//!             | if there are any: released entries | producers
//! Entry | id  ->  the number of its run, (length, field | length, value)*
//! ```
//!
//! Reads start at the first id, so they never meet what trimming has deleted, or has left as debris.
//!
//! Redis keeps entries in nodes, and `~` trims only whole ones. A run is the entries that would share a node there, so
//! that the same entries go here.

use super::EntryId;
use super::producers::Producers;
use crate::codec::fields::{Fields, damaged, put_all_numbers, put_bytes, put_numbers};
use crate::codec::listpack;
use crate::prelude::*;
use crate::types::collection::records::Records;
use crate::types::collection::removal::{Choice, Named, Step, remove_listed};
use crate::types::collection::space::{Space, Stored, Tag};
use crate::types::collection::{Collection, Summary, prepare};
use core::ops::RangeInclusive;
use pavo_api::turn;

/// What it costs to pass over one field or value of an entry, which may have any number of them.
const PART_WORK: usize = 64;

/// The run that new entries join.
#[derive(Clone, Copy, Default)]
pub(super) struct OpenRun {
    pub number: u64,
    pub live: u64,
    added: u64,
    /// The size that Redis's node would have.
    bytes: u64,
    pub first: EntryId,
    /// A hash of the first entry's field names.
    names: u64,
}

/// What a run must know of a new entry.
struct Shape {
    fields: u64,
    bytes: u64,
    /// Of its fields and of its values, in Redis's node.
    sizes: [u64; 2],
    /// A hash of its field names.
    names: u32,
}

pub struct Stream {
    pub(super) space: Space,
    body: Draft,
    pub exists: bool,
    pub(super) len: u64,
    pub last: EntryId,
    /// Zero while there is no entry.
    pub first: EntryId,
    pub max_deleted: EntryId,
    pub added: u64,
    pub groups: u64,
    /// Entries that are pending for no consumer, over all groups.
    pub(super) released: u64,
    pub producers: Option<Producers>,
    pub(super) open: OpenRun,
    /// How many entries the oldest run has and the last of them, if it is closed and has been counted.
    pub(super) oldest: Option<(u64, EntryId)>,
}

impl Collection for Stream {
    const KIND: Kind = Kind::Stream;
    const NAME_TAG: Tag = Tag::Entry;

    fn decode(space: Space, summary: Summary, body: Draft) -> Result<Self> {
        let mut fields = Fields(if body.is_empty() { &[0; 18] } else { &body });
        let mut id = || fields.numbers().map(EntryId::from_halves);
        let (last, first, max_deleted, open_first, oldest_last) = (id()?, id()?, id()?, id()?, id()?);
        let [added, groups, oldest_live, number, live, open_added, bytes, names] = fields.numbers()?;
        let open = OpenRun { number, live, added: open_added, bytes, first: open_first, names };
        let oldest = (oldest_live > 0).then_some((oldest_live, oldest_last));
        let released = if fields.0.is_empty() { 0 } else { fields.number()? };
        let producers = (!fields.0.is_empty()).then(|| Producers::decode(&mut fields, summary.due)).transpose()?;
        Ok(Self {
            space,
            released,
            producers,
            exists: !body.is_empty(),
            len: summary.len,
            last,
            first,
            max_deleted,
            added,
            groups,
            open,
            oldest,
            body,
        })
    }

    fn body(&mut self) -> &Draft {
        let (open, (oldest_live, oldest_last)) = (self.open, self.oldest.unwrap_or_default());
        self.body.rewrite(|body| {
            let ids = [self.last, self.first, self.max_deleted, open.first, oldest_last].map(EntryId::halves);
            put_all_numbers(body, ids.as_flattened());
            let OpenRun { number, live, added, bytes, names, .. } = open;
            put_all_numbers(body, &[self.added, self.groups, oldest_live, number, live, added, bytes, names]);
            if self.released > 0 || self.producers.is_some() {
                put_numbers(body, [self.released]);
                self.producers.as_ref().inspect(|producers| producers.encode(body));
            }
        });
        &self.body
    }

    fn summary(&self) -> Summary {
        let need = match &self.producers {
            _ if self.released > 0 => Need::ReleasedEntries,
            Some(producers) if producers.matter() => Need::Producers,
            _ => Need::Nothing,
        };
        Summary { len: self.len, due: self.producers.as_ref().and_then(|it| it.due), need, ..Summary::default() }
    }

    fn space(&mut self) -> &mut Space {
        &mut self.space
    }

    fn remove_some(&mut self, db: &mut Db, choice: &mut Choice) -> Result<u64> {
        if let Choice::Listed(group) = choice { remove_listed(db, self, group) } else { Err(damaged()) }
    }

    fn reclaim(&mut self, db: &mut Db, step: Step) -> Result {
        self.reclaim_entries(db, step)
    }

    fn abandon(&mut self) -> bool {
        false
    }

    fn is_kept(&self) -> bool {
        self.exists
    }
}

/// An entry's name is its [`EntryId::key`].
impl Named for Stream {
    fn has_name(&mut self, db: &mut Db, name: &[u8]) -> Result<bool> {
        self.contains(db, EntryId::from_key(name)?)
    }

    fn remove_name(&mut self, db: &mut Db, name: &[u8]) -> Result<bool> {
        self.delete(db, EntryId::from_key(name)?)
    }
}

/// An entry's fields and values, in turn.
pub fn entry_parts(value: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    let mut rest = value;
    core::iter::from_fn(move || {
        let mut fields = Fields(Some(rest).filter(|rest| !rest.is_empty())?);
        let part = fields.bytes().ok()?;
        rest = fields.0;
        turn::spend(PART_WORK);
        Some(part)
    })
}

impl Stream {
    /// Call it before changing a public field.
    pub fn create(&mut self) {
        (self.exists, self.space.changed) = (true, true);
    }

    /// Adds an entry whose id is above the last. `parts` are its fields and values in turn.
    pub fn append<'a>(&mut self, db: &mut Db, id: EntryId, parts: impl Iterator<Item = &'a [u8]> + Clone) -> Result {
        let paced = parts.clone().inspect(|_| turn::spend(PART_WORK));
        let (count, bytes) = paced.fold((0, 0), |(count, bytes), part| (count + 1, bytes + part.len()));
        let mut value = core::mem::take(&mut self.space.scratch);
        prepare(db, &mut value, bytes + 5 * count)?;
        value.reserve(bytes + 5 * count);
        let mut shape = Shape { fields: count as u64 / 2, bytes: bytes as u64, sizes: [0; 2], names: count as u32 / 2 };
        for (index, part) in parts.enumerate() {
            turn::spend(PART_WORK + 2 * part.len());
            put_bytes(&mut value, part);
            shape.sizes[index % 2] += listpack::size(part);
            if index % 2 == 0 {
                let mix = |hash: u32, &byte| (hash ^ u32::from(byte)).wrapping_mul(16_777_619);
                shape.names = part.iter().fold(shape.names.rotate_left(7), mix);
            }
        }
        self.join_run(db, id, shape)?;
        self.space.add(db, Tag::Entry, &id.key(), self.open.number, &value)?;
        self.space.scratch = value;
        if self.len == 0 {
            self.first = id;
        }
        (self.last, self.len, self.added) = (id, self.len + 1, self.added + 1);
        self.create();
        Ok(())
    }

    fn join_run(&mut self, db: &mut Db, id: EntryId, Shape { fields, bytes, sizes, names }: Shape) -> Result {
        let (size, names) = (|number: u64| listpack::integer_size(number as i64), names.into());
        let reaches = |amount: u64, limit| (1..=amount as i64).contains(&db.setting(limit));
        if reaches(self.open.bytes + bytes, Setting::StreamNodeMaxBytes)
            || reaches(self.open.added, Setting::StreamNodeMaxEntries)
        {
            self.close_run(db)?;
        }
        let open = &mut self.open;
        if open.live == 0 {
            let bytes = listpack::EMPTY_BYTES + 3 * size(0) + size(fields) + sizes[0];
            *open = OpenRun { number: open.number + 1, live: 0, added: 0, bytes, first: id, names };
        }
        let offsets = size(id.millis() - open.first.millis()) + size(id.sequence().wrapping_sub(open.first.sequence()));
        open.bytes += size(0) + offsets + sizes[1];
        open.bytes +=
            if names == open.names { size(fields + 3) } else { size(fields) + sizes[0] + size(2 * fields + 4) };
        (open.live, open.added) = (open.live + 1, open.added + 1);
        Ok(())
    }

    pub(super) fn records(&self, ids: RangeInclusive<EntryId>, reverse: bool) -> Records {
        let (lower, last) = ((*ids.start()).max(self.first), (*ids.end()).min(self.last));
        let upper = if self.len == 0 { Vec::new() } else { [&last.key()[..], &[0]].concat() };
        let direction = if reverse { Direction::Backward } else { Direction::Forward };
        self.space.records(Tag::Entry, &lower.key(), Some(&upper), direction)
    }

    pub fn entries(&self, db: &Db, ids: RangeInclusive<EntryId>, reverse: bool) -> Entries {
        Entries { records: self.records(ids, reverse).with_values(db, &self.space), value: Vec::new() }
    }

    /// The id of the first entry in a range, or of the last.
    pub fn edge(&self, db: &mut Db, ids: RangeInclusive<EntryId>, last: bool) -> Result<Option<EntryId>> {
        self.records(ids, last).next(db, &self.space)?.map(|(key, _)| EntryId::from_key(key)).transpose()
    }

    /// An entry's record, unless that is debris.
    fn find(&self, db: &mut Db, id: EntryId) -> Result<Option<Stored>> {
        if self.len == 0 || id < self.first { Ok(None) } else { self.space.find(db, Tag::Entry, &id.key()) }
    }

    pub fn contains(&self, db: &mut Db, id: EntryId) -> Result<bool> {
        Ok(self.find(db, id)?.is_some())
    }

    /// Reads an entry for [`entry_parts`], and says whether it exists.
    pub fn read(&self, db: &mut Db, id: EntryId, value: &mut Vec<u8>) -> Result<bool> {
        self.find(db, id)?.map_or(Ok(false), |stored| self.space.read(db, &stored, value).map(|()| true))
    }

    /// About how many nodes Redis would have.
    pub fn runs(&self, db: &mut Db) -> Result<u64> {
        Ok(self.find(db, self.first)?.map_or(0, |first| (self.open.number - first.ordinal + 1).min(self.len)))
    }

    /// Says whether the entry was there.
    pub(super) fn delete(&mut self, db: &mut Db, id: EntryId) -> Result<bool> {
        let Some(stored) = self.find(db, id)? else { return Ok(false) };
        self.space.remove(db, Tag::Entry, &id.key(), &stored)?;
        self.shorten_run(db, stored.ordinal, id == self.first)?;
        (self.len, self.oldest, self.space.changed) = (self.len - 1, None, true);
        self.max_deleted = self.max_deleted.max(id);
        if id == self.first {
            self.first = self.edge(db, id..=EntryId::MAX, false)?.unwrap_or_default();
        }
        Ok(true)
    }

    /// Whether an entry at `id` or later has been deleted.
    pub fn has_gap_from(&self, id: EntryId) -> bool {
        self.len > 0 && self.max_deleted != EntryId::MIN && self.max_deleted >= id
    }

    /// How many entries have ever been added up to `id`, if that can be told.
    pub fn added_up_to(&self, id: EntryId) -> Option<u64> {
        let gapless = self.max_deleted == EntryId::MIN || self.max_deleted < self.first;
        match id {
            _ if self.added == 0 => Some(0),
            id if id > self.last => None,
            _ if self.len == 0 => Some(self.added),
            id if id != EntryId::MIN && id < self.max_deleted => None,
            id if id == self.last => Some(self.added),
            id if gapless && id <= self.first => Some(self.added - self.len + u64::from(id == self.first)),
            _ => None,
        }
    }
}

pub struct Entries {
    records: Records,
    value: Vec<u8>,
}

impl Entries {
    /// Gives an entry's id, and its value for [`entry_parts`].
    pub fn next(&mut self, db: &mut Db, stream: &Stream) -> Result<Option<(EntryId, &[u8])>> {
        let Some((key, stored)) = self.records.next(db, &stream.space)? else { return Ok(None) };
        stream.space.read(db, &stored, &mut self.value)?;
        Ok(Some((EntryId::from_key(key)?, &self.value)))
    }
}
