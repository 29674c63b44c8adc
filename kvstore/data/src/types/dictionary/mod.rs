//! What hashes and sets share: names with values, packed into the metadata record while they are small.
//!
//! ```text
//! packed   body: see `packed`
//! indexed  body: the tree of deadlines, if there are any; a set's shuffle, if it has debris
//!          Name | name  ->  ordinal, deadline, value
//!          Slot | slot  ->  name                      sets only
//! ```
//!
//! A field's ordinal gives its age. A member's is its slot, so a random member is one lookup.

mod deadlines;
mod packed;
mod pairs;
mod shuffle;
mod slots;

use super::collection::removal::{Choice, Named, Step, remove_listed};
use super::collection::space::{Space, Stored, Tag};
use super::collection::tree::Tree;
use super::collection::{Collection, Summary, check_name};
use crate::codec::fields::{Fields, damaged};
use crate::limits::{PACKED_MAX_BYTES, PREFETCH_MAX_RECORDS};
use crate::prelude::*;
use core::ops::Range;
pub use pairs::{Field, Pairs};
use shuffle::Shuffle;

/// The slot in the rest of a record's key.
pub(super) fn slot_in(rest: &[u8]) -> Result<u64> {
    rest.try_into().map(u64::from_be_bytes).map_err(|_| damaged())
}

pub type Hash = Dictionary<false>;
pub type Set = Dictionary<true>;

pub struct Dictionary<const IS_SET: bool> {
    space: Space,
    summary: Summary,
    body: Draft,
    deadlines: Option<Tree>,
    /// It counts only while there is debris.
    shuffle: Shuffle,
}

impl<const IS_SET: bool> Collection for Dictionary<IS_SET> {
    const KIND: Kind = if IS_SET { Kind::Set } else { Kind::Hash };

    #[inline]
    fn decode(space: Space, summary: Summary, body: Draft) -> Result<Self> {
        let has_tree = !IS_SET && summary.indexed && !body.is_empty();
        let deadlines = has_tree.then(|| Tree::decode(&mut Fields(&body))).transpose()?;
        let shuffle = match space.debris {
            debris @ 1.. if IS_SET => Shuffle::decode(&mut Fields(&body), summary.len + debris)?,
            _ => Shuffle::default(),
        };
        Ok(Self { space, summary, body, deadlines, shuffle })
    }

    fn body(&mut self) -> &Draft {
        if self.summary.indexed {
            let shuffle = self.has_debris().then_some(&self.shuffle);
            self.body.rewrite(|body| {
                self.deadlines.as_ref().inspect(|tree| tree.encode(body));
                shuffle.inspect(|shuffle| shuffle.encode(body));
            });
        }
        &self.body
    }

    fn summary(&self) -> Summary {
        self.summary
    }

    fn space(&mut self) -> &mut Space {
        &mut self.space
    }

    fn remove_some(&mut self, db: &mut Db, choice: &mut Choice) -> Result<u64> {
        if let Choice::Listed(group) = choice { remove_listed(db, self, group) } else { Err(damaged()) }
    }

    fn reclaim(&mut self, db: &mut Db, step: Step) -> Result {
        let mut done = 0_usize;
        while self.has_debris() && !step.is_over(db, &self.space) {
            db.pace()?;
            if done.is_multiple_of(PREFETCH_MAX_RECORDS) {
                self.prefetch_debris(db);
            }
            self.reclaim_last(db)?;
            done += 1;
        }
        Ok(())
    }

    fn abandon(&mut self) -> bool {
        (self.summary.len, self.space.changed) = (0, true);
        true
    }
}

impl<const IS_SET: bool> Named for Dictionary<IS_SET> {
    fn has_name(&mut self, db: &mut Db, name: &[u8]) -> Result<bool> {
        self.contains(db, name)
    }

    fn remove_name(&mut self, db: &mut Db, name: &[u8]) -> Result<bool> {
        self.remove(db, name)
    }
}

impl<const IS_SET: bool> Dictionary<IS_SET> {
    #[inline]
    fn pairs(&self) -> impl Iterator<Item = (Range<usize>, Field<'_>)> {
        packed::pairs(if self.summary.indexed { &[] } else { &self.body }, !IS_SET && self.summary.due.is_some())
    }

    fn find_packed(&self, name: &[u8]) -> Option<(Range<usize>, Field<'_>)> {
        self.pairs().find(|(_, field)| field.name == name)
    }

    /// A name's record, unless that is debris.
    fn find(&self, db: &mut Db, name: &[u8]) -> Result<Option<Stored>> {
        Ok(self.space.find(db, Tag::Name, name)?.filter(|stored| !self.is_debris(stored.ordinal)))
    }

    /// The length of a name's value, and its deadline, though that may have passed.
    pub fn describe(&self, db: &mut Db, name: &[u8]) -> Result<Option<(usize, Option<i64>)>> {
        if self.summary.indexed {
            Ok(self.find(db, name)?.map(|stored| (stored.len(), stored.deadline)))
        } else {
            Ok(self.find_packed(name).map(|(_, field)| (field.value.len(), field.deadline)))
        }
    }

    /// As [`Self::describe`], unless it has expired.
    pub fn describe_alive(&self, db: &mut Db, name: &[u8]) -> Result<Option<(usize, Option<i64>)>> {
        Ok(self.describe(db, name)?.filter(|&(_, deadline)| !db.has_passed(deadline)))
    }

    pub fn contains(&self, db: &mut Db, name: &[u8]) -> Result<bool> {
        Ok(self.describe_alive(db, name)?.is_some())
    }

    /// The value is in the dictionary or in `buffer`.
    pub fn get<'a>(&'a self, db: &mut Db, name: &[u8], buffer: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>> {
        if !self.summary.indexed {
            return Ok(self.find_packed(name).filter(|(_, it)| !db.has_passed(it.deadline)).map(|(_, it)| it.value));
        }
        let Some(stored) = self.find(db, name)?.filter(|it| !db.has_passed(it.deadline)) else {
            return Ok(None);
        };
        self.space.read(db, &stored, buffer)?;
        Ok(Some(buffer))
    }

    /// As [`Self::get`], and shows `visit` a small value where the store left it.
    #[inline]
    pub fn show(&self, db: &mut Db, name: &[u8], buffer: &mut Vec<u8>, visit: impl FnOnce(Option<&[u8]>)) -> Result {
        if !self.summary.indexed {
            return self.get(db, name, buffer).map(visit);
        }
        let found = self.space.find(db, Tag::Name, name);
        let Ok(stored) = &found else { return found.map(drop) };
        let value = match stored.as_ref().filter(|it| !self.is_debris(it.ordinal) && !db.has_passed(it.deadline)) {
            Some(stored) if stored.inline_value().is_none() => {
                self.space.read(db, stored, buffer).map(|()| Some(&buffer[..]))?
            }
            stored => stored.and_then(Stored::inline_value),
        };
        visit(value);
        Ok(())
    }

    /// Says whether the name is new. It has no deadline afterwards.
    pub fn put(&mut self, db: &mut Db, name: &[u8], value: &[u8]) -> Result<bool> {
        self.put_until(db, name, value, None)
    }

    pub fn put_until(&mut self, db: &mut Db, name: &[u8], value: &[u8], deadline: Option<i64>) -> Result<bool> {
        check_name(name)?;
        let field = &Field { name, value, deadline: deadline.filter(|_| !IS_SET) };
        field.deadline.inspect(|&deadline| self.expect(deadline));
        let packed = if self.summary.indexed { None } else { self.put_packed(db, field)? };
        let added = packed.map_or_else(|| self.put_indexed(db, field), Ok)?;
        self.summary.len += u64::from(added);
        if !self.summary.expanded {
            self.summary.is_mixed |= IS_SET && parse_integer(name).is_none();
            self.summary.expanded = (added || !IS_SET) && !self.stays_compact(db, name, value);
            self.space.changed |= self.summary.expanded;
        }
        self.space.changed |= added;
        Ok(added)
    }

    fn stays_compact(&self, db: &Db, name: &[u8], value: &[u8]) -> bool {
        let within = |size: u64, limit| size as i64 <= db.setting(limit);
        let (len, longest) = (self.summary.len, name.len().max(value.len()) as u64);
        match (IS_SET, self.summary.is_mixed) {
            (true, false) => within(len, Setting::SetMaxIntsetEntries),
            (true, true) => {
                within(len, Setting::SetMaxListpackEntries) && within(longest, Setting::SetMaxListpackValue)
            }
            _ => within(len, Setting::HashMaxListpackEntries) && within(longest, Setting::HashMaxListpackValue),
        }
    }

    /// If the pair does not fit, gives every name a record and answers `None`.
    fn put_packed(&mut self, db: &mut Db, field: &Field) -> Result<Option<bool>> {
        let (end, has_deadlines) = (self.body.len(), self.summary.due.is_some());
        let (old, old_deadline) = self.find_packed(field.name).map_or((end..end, None), |(at, old)| (at, old.deadline));
        if IS_SET && !old.is_empty() {
            return Ok(Some(false));
        }
        self.space.changed = true;
        if end - old.len() + field.name.len() + field.value.len() <= PACKED_MAX_BYTES {
            let mut pair = Vec::new();
            packed::append(&mut pair, field, has_deadlines);
            self.body.splice(old.clone(), &pair);
            self.note_deadline(db, field.name, old_deadline, field.deadline)?;
            return Ok(Some(old.is_empty()));
        }
        self.summary.indexed = true;
        for (slot, (_, field)) in (0..).zip(packed::pairs(&core::mem::take(&mut self.body), has_deadlines)) {
            self.add_records(db, slot, &field)?;
        }
        Ok(None)
    }

    fn put_indexed(&mut self, db: &mut Db, field: &Field) -> Result<bool> {
        let found = self.space.find(db, Tag::Name, field.name);
        let Ok(old) = &found else { return found.map(|_| false) };
        match old.as_ref() {
            old if self.has_debris() && old.is_none_or(|old| self.is_debris(old.ordinal)) => {
                self.add_over_debris(db, field.name, old.map(|old| old.ordinal)).map(|()| true)
            }
            None => self.add_records(db, self.summary.len, field).map(|()| true),
            Some(_) if IS_SET => Ok(false),
            Some(old) => {
                self.space.release(db, old)?;
                self.space.write_until(db, (Tag::Name, field.name), old.ordinal, field.value, field.deadline)?;
                self.note_deadline(db, field.name, old.deadline, field.deadline).map(|()| false)
            }
        }
    }

    fn add_records(&mut self, db: &mut Db, slot: u64, &Field { name, value, deadline }: &Field) -> Result {
        if IS_SET {
            return self.add_slot(db, slot, name);
        }
        let ordinal = self.space.new_number(db);
        self.space.write_until(db, (Tag::Name, name), ordinal, value, deadline)?;
        self.note_deadline(db, name, None, deadline)
    }

    /// Says whether the name was there, expired or not.
    pub fn remove(&mut self, db: &mut Db, name: &[u8]) -> Result<bool> {
        let deadline = if self.summary.indexed {
            let Some(stored) = self.find(db, name)? else { return Ok(false) };
            self.space.remove(db, Tag::Name, name, &stored)?;
            if IS_SET {
                self.free_slot(db, stored.ordinal)?;
            }
            stored.deadline
        } else {
            let Some((place, Field { deadline, .. })) = self.find_packed(name) else { return Ok(false) };
            self.body.splice(place, &[]);
            deadline
        };
        (self.summary.len, self.space.changed) = (self.summary.len - 1, true);
        self.note_deadline(db, name, deadline, None).map(|()| true)
    }
}
