//! What hashes and sets share: names with values, packed into the metadata record while they are small.
//!
//! ```text
//! packed   body: (length, name | length, value)*, oldest first
//! indexed  Name | name  ->  ordinal, value
//!          Slot | slot  ->  name                      sets only
//! ```
//!
//! A field's ordinal gives its age. A member's is its slot. Slots have no gaps, since the last member moves into a
//! slot that is freed, so a random member is one lookup.

use super::collection::node::splice;
use super::collection::removal::{Choice, Named, remove_listed};
use super::collection::space::{Records, Space, Tag};
use super::collection::{Collection, Summary, check_name, keep};
use crate::codec::fields::{Fields, damaged, put_bytes};
use crate::limits::PACKED_MAX_BYTES;
use crate::prelude::*;
use alloc::borrow::ToOwned;
use alloc::collections::BinaryHeap;
use core::cmp::Reverse;
use core::ops::Range;

pub type Hash = Dictionary<false>;
pub type Set = Dictionary<true>;

pub struct Dictionary<const IS_SET: bool> {
    space: Space,
    summary: Summary,
    packed: Vec<u8>,
}

impl<const IS_SET: bool> Collection for Dictionary<IS_SET> {
    const KIND: Kind = if IS_SET { Kind::Set } else { Kind::Hash };

    fn decode(space: Space, summary: Summary, packed: Vec<u8>) -> Result<Self> {
        Ok(Self { space, summary, packed })
    }

    fn take_body(&mut self) -> Vec<u8> {
        core::mem::take(&mut self.packed)
    }

    fn summary(&self) -> Summary {
        self.summary
    }

    fn space(&mut self) -> &mut Space {
        &mut self.space
    }

    fn remove_some(&mut self, db: &mut Db, choice: &mut Choice, most: u64) -> Result<u64> {
        match choice {
            Choice::Drawn(draw) => {
                let mut member = Vec::new();
                self.member_at(db, draw.next(most).ok_or_else(damaged)?, &mut member)?;
                self.remove(db, &member).map(u64::from)
            }
            Choice::Listed(group) => remove_listed(db, self, group),
            _ => Err(damaged()),
        }
    }

    fn abandon(&mut self) -> bool {
        (self.summary.len, self.space.changed) = (0, true);
        true
    }
}

impl<const IS_SET: bool> Named for Dictionary<IS_SET> {
    fn has_name(&self, db: &mut Db, name: &[u8]) -> Result<bool> {
        self.contains(db, name)
    }

    fn remove_name(&mut self, db: &mut Db, name: &[u8]) -> Result<bool> {
        self.remove(db, name)
    }
}

/// Where each pair is, its name and its value.
fn pairs(packed: &[u8]) -> impl Iterator<Item = (Range<usize>, &[u8], &[u8])> {
    let mut fields = Fields(packed);
    core::iter::from_fn(move || {
        let start = packed.len() - Some(fields.0.len()).filter(|&left| left > 0)?;
        let (name, value) = (fields.bytes().ok()?, fields.bytes().ok()?);
        Some((start..packed.len() - fields.0.len(), name, value))
    })
}

impl<const IS_SET: bool> Dictionary<IS_SET> {
    fn find_packed(&self, name: &[u8]) -> Option<(Range<usize>, &[u8])> {
        pairs(&self.packed).find(|&(_, other, _)| other == name).map(|(place, _, value)| (place, value))
    }

    /// The length of a name's value.
    pub fn value_len(&self, db: &mut Db, name: &[u8]) -> Result<Option<usize>> {
        if self.summary.indexed {
            Ok(self.space.find(db, Tag::Name, name)?.map(|stored| stored.len()))
        } else {
            Ok(self.find_packed(name).map(|(_, value)| value.len()))
        }
    }

    pub fn contains(&self, db: &mut Db, name: &[u8]) -> Result<bool> {
        Ok(self.value_len(db, name)?.is_some())
    }

    /// The value is in the dictionary or in `buffer`.
    pub fn get<'a>(&'a self, db: &mut Db, name: &[u8], buffer: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>> {
        if !self.summary.indexed {
            return Ok(self.find_packed(name).map(|(_, value)| value));
        }
        let Some(stored) = self.space.find(db, Tag::Name, name)? else { return Ok(None) };
        self.space.read(db, &stored, buffer)?;
        Ok(Some(buffer))
    }

    /// Says whether the name is new.
    pub fn put(&mut self, db: &mut Db, name: &[u8], value: &[u8]) -> Result<bool> {
        check_name(name)?;
        let packed = if self.summary.indexed { None } else { self.put_packed(db, name, value)? };
        let added = packed.map_or_else(|| self.put_indexed(db, name, value), Ok)?;
        self.summary.len += u64::from(added);
        let expands = !self.summary.expanded && !self.stays_compact(db, name, value);
        self.summary.expanded |= expands;
        self.space.changed |= added || expands;
        Ok(added)
    }

    fn stays_compact(&self, db: &Db, name: &[u8], value: &[u8]) -> bool {
        let within = |size: u64, limit| size as i64 <= db.setting(limit);
        if IS_SET {
            within(self.summary.len, Setting::SetMaxIntsetEntries) && parse_integer(name).is_some()
        } else {
            within(self.summary.len, Setting::HashMaxListpackEntries)
                && within(name.len().max(value.len()) as u64, Setting::HashMaxListpackValue)
        }
    }

    /// If the pair does not fit, gives every name a record and answers `None`.
    fn put_packed(&mut self, db: &mut Db, name: &[u8], value: &[u8]) -> Result<Option<bool>> {
        let end = self.packed.len();
        let old = self.find_packed(name).map_or(end..end, |(place, _)| place);
        if IS_SET && !old.is_empty() {
            return Ok(Some(false));
        }
        self.space.changed = true;
        if end - old.len() + name.len() + value.len() <= PACKED_MAX_BYTES {
            let mut pair = Vec::with_capacity(name.len() + value.len() + 4);
            put_bytes(&mut pair, name);
            put_bytes(&mut pair, value);
            splice(&mut self.packed, old.clone(), &pair);
            return Ok(Some(old.is_empty()));
        }
        self.summary.indexed = true;
        for (slot, (_, name, value)) in (0..).zip(pairs(&core::mem::take(&mut self.packed))) {
            self.add_records(db, slot, name, value)?;
        }
        Ok(None)
    }

    fn put_indexed(&mut self, db: &mut Db, name: &[u8], value: &[u8]) -> Result<bool> {
        match self.space.find(db, Tag::Name, name)? {
            None => self.add_records(db, self.summary.len, name, value).map(|()| true),
            Some(_) if IS_SET => Ok(false),
            Some(old) => {
                self.space.release(db, &old)?;
                self.space.write(db, Tag::Name, name, old.ordinal, value).map(|()| false)
            }
        }
    }

    fn add_records(&mut self, db: &mut Db, slot: u64, name: &[u8], value: &[u8]) -> Result {
        let ordinal = if IS_SET { slot } else { self.space.new_number(db) };
        self.space.write(db, Tag::Name, name, ordinal, value)?;
        if IS_SET { self.space.write(db, Tag::Slot, &slot.to_be_bytes(), 0, name) } else { Ok(()) }
    }

    /// Says whether the name was there.
    pub fn remove(&mut self, db: &mut Db, name: &[u8]) -> Result<bool> {
        if self.summary.indexed {
            let Some(stored) = self.space.find(db, Tag::Name, name)? else { return Ok(false) };
            self.space.remove(db, Tag::Name, name, &stored)?;
            if IS_SET {
                self.free_slot(db, stored.ordinal)?;
            }
        } else {
            let Some((place, _)) = self.find_packed(name) else { return Ok(false) };
            splice(&mut self.packed, place, &[]);
        }
        (self.summary.len, self.space.changed) = (self.summary.len - 1, true);
        Ok(true)
    }

    fn free_slot(&mut self, db: &mut Db, slot: u64) -> Result {
        let (last, space) = (self.summary.len - 1, &mut self.space);
        let moved = space.find(db, Tag::Slot, &last.to_be_bytes())?.ok_or_else(damaged)?;
        if slot == last {
            return space.remove(db, Tag::Slot, &last.to_be_bytes(), &moved);
        }
        let mut name = core::mem::take(&mut space.scratch);
        space.read(db, &moved, &mut name)?;
        space.remove(db, Tag::Slot, &last.to_be_bytes(), &moved)?;
        let freed = space.find(db, Tag::Slot, &slot.to_be_bytes())?.ok_or_else(damaged)?;
        space.release(db, &freed)?;
        self.add_records(db, slot, &name, &[])?;
        self.space.scratch = name;
        Ok(())
    }

    /// Goes through the names, in Redis's order where it has one. Unless `with_values`, those may be left empty.
    pub fn names(&self, db: &mut Db, with_values: bool) -> Result<Pairs> {
        let records = |tag, upper| self.space.records(tag, &[], upper, Direction::Forward);
        let mut listed = BinaryHeap::new();
        let order = match (self.summary.indexed, self.summary.expanded) {
            (true, true) if IS_SET => {
                Order::Slots(records(Tag::Slot, Some(&self.summary.len.to_be_bytes())).with_values(db, &self.space))
            }
            (true, true) if with_values => Order::Names(records(Tag::Name, None).with_values(db, &self.space)),
            (true, true) => Order::Names(records(Tag::Name, None)),
            (true, false) => {
                let mut records = records(Tag::Name, None);
                while let Some((name, stored)) = records.next(db, &self.space)? {
                    let place = if IS_SET { parse_integer(name).unwrap_or(0) } else { stored.ordinal as i64 };
                    listed.push(Reverse((place, keep(db, name)?)));
                }
                Order::Listed
            }
            (false, false) if IS_SET => {
                let place = |name| parse_integer(name).unwrap_or(0);
                listed.extend(pairs(&self.packed).map(|(_, name, _)| Reverse((place(name), name.to_vec()))));
                Order::Listed
            }
            (false, _) => Order::Packed(0),
        };
        Ok(Pairs { order, with_values, listed, name: Vec::new(), value: Vec::new() })
    }

    /// Reads a set's member in a slot below the length.
    pub fn member_at(&self, db: &mut Db, slot: u64, member: &mut Vec<u8>) -> Result {
        if !self.summary.indexed {
            pairs(&self.packed).nth(slot as usize).ok_or_else(damaged)?.1.clone_into(member);
            return Ok(());
        }
        let stored = self.space.find(db, Tag::Slot, &slot.to_be_bytes())?.ok_or_else(damaged)?;
        self.space.read(db, &stored, member)
    }
}

enum Order {
    /// Holds the offset of the next pair.
    Packed(usize),
    Listed,
    Names(Records),
    Slots(Records),
}

/// The dictionary must not change between calls.
pub struct Pairs {
    order: Order,
    with_values: bool,
    /// Settings allow any number of these, and a sort could not yield.
    listed: BinaryHeap<Reverse<(i64, Vec<u8>)>>,
    name: Vec<u8>,
    value: Vec<u8>,
}

impl Pairs {
    /// Gives a name and its value.
    pub fn next<'a, const IS_SET: bool>(
        &'a mut self,
        db: &mut Db,
        dictionary: &'a Dictionary<IS_SET>,
    ) -> Result<Option<(&'a [u8], &'a [u8])>> {
        match &mut self.order {
            Order::Packed(offset) => Ok(pairs(&dictionary.packed[*offset..]).next().map(|(place, name, value)| {
                *offset += place.end;
                (name, value)
            })),
            Order::Listed => {
                db.pace()?;
                let Some(Reverse((_, name))) = self.listed.pop() else { return Ok(None) };
                self.name = name;
                let value = if self.with_values { dictionary.get(db, &self.name, &mut self.value)? } else { None };
                Ok(Some((&self.name, value.unwrap_or_default())))
            }
            Order::Names(records) => {
                let Some((name, stored)) = records.next(db, &dictionary.space)? else { return Ok(None) };
                if self.with_values {
                    dictionary.space.read(db, &stored, &mut self.value)?;
                }
                Ok(Some((name, &self.value)))
            }
            Order::Slots(records) => {
                let Some((_, stored)) = records.next(db, &dictionary.space)? else { return Ok(None) };
                dictionary.space.read(db, &stored, &mut self.name)?;
                Ok(Some((&self.name, &[])))
            }
        }
    }
}
