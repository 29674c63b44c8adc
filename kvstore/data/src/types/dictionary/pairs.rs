//! Goes through the names of a hash or a set.

use super::{Dictionary, packed, slot_in};
use crate::prelude::*;
use crate::types::collection::keep;
use crate::types::collection::records::Records;
use crate::types::collection::space::Tag;
use alloc::collections::BinaryHeap;
use core::cmp::Reverse;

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
    /// Fields with an earlier deadline are left out.
    since: i64,
    /// Settings allow any number of these, and a sort could not yield.
    listed: BinaryHeap<Reverse<(i64, Vec<u8>)>>,
    name: Vec<u8>,
    value: Vec<u8>,
}

pub struct Field<'a> {
    pub name: &'a [u8],
    pub value: &'a [u8],
    pub deadline: Option<i64>,
}

impl<const IS_SET: bool> Dictionary<IS_SET> {
    /// In Redis's order where it has one, and without fields that have expired. Unless `with_values`, those may be left
    /// empty.
    pub fn names(&self, db: &mut Db, with_values: bool) -> Result<Pairs> {
        let records = |tag, upper| self.space.records(tag, &[], upper, Direction::Forward);
        let mut listed = BinaryHeap::new();
        let order = match (self.summary.indexed, self.summary.expanded || self.summary.is_mixed) {
            (true, true) if IS_SET => {
                Order::Slots(records(Tag::Slot, Some(&self.slots().to_be_bytes())).with_values(db, &self.space))
            }
            (true, true) if with_values => Order::Names(records(Tag::Name, None).with_values(db, &self.space)),
            (true, true) => Order::Names(records(Tag::Name, None)),
            (true, false) => {
                let mut records = records(Tag::Name, None);
                while let Some((name, stored)) = records.next(db, &self.space)? {
                    let place = if IS_SET { parse_integer(name).unwrap_or(0) } else { stored.ordinal as i64 };
                    if !self.is_debris(stored.ordinal) {
                        listed.push(Reverse((place, keep(db, name)?)));
                    }
                }
                Order::Listed
            }
            (false, false) if IS_SET => {
                let place = |name| parse_integer(name).unwrap_or(0);
                listed.extend(self.pairs().map(|(_, it)| Reverse((place(it.name), it.name.to_vec()))));
                Order::Listed
            }
            (false, _) => Order::Packed(0),
        };
        let since = if self.is_due(db) { db.now() } else { 0 };
        Ok(Pairs { order, with_values, since, listed, name: Vec::new(), value: Vec::new() })
    }
}

impl Pairs {
    pub fn with_expired(self) -> Self {
        Self { since: 0, ..self }
    }

    /// Gives a name and its value.
    pub fn next<'a, const IS_SET: bool>(
        &'a mut self,
        db: &mut Db,
        dictionary: &'a Dictionary<IS_SET>,
    ) -> Result<Option<(&'a [u8], &'a [u8])>> {
        Ok(self.next_field(db, dictionary)?.map(|field| (field.name, field.value)))
    }

    pub fn next_field<'a, const IS_SET: bool>(
        &'a mut self,
        db: &mut Db,
        dictionary: &'a Dictionary<IS_SET>,
    ) -> Result<Option<Field<'a>>> {
        let (space, since) = (&dictionary.space, self.since);
        let is_alive = |deadline: Option<i64>| deadline.is_none_or(|deadline| deadline >= since);
        loop {
            let stored = match &mut self.order {
                Order::Packed(offset) => {
                    let mut rest = packed::pairs(&dictionary.body[*offset..], dictionary.summary.due.is_some());
                    return Ok(rest.find(|(_, field)| is_alive(field.deadline)).map(|(place, field)| {
                        *offset += place.end;
                        field
                    }));
                }
                Order::Listed => {
                    db.pace()?;
                    let Some(Reverse((_, name))) = self.listed.pop() else { return Ok(None) };
                    self.name = name;
                    if IS_SET || !self.with_values && dictionary.summary.due.is_none() {
                        return Ok(Some(Field { name: &self.name, value: &[], deadline: None }));
                    }
                    space.find(db, Tag::Name, &self.name)?.ok_or(Error::damaged("a field of a hash"))?
                }
                Order::Names(records) => {
                    let Some((name, stored)) = records.next(db, space)? else { return Ok(None) };
                    self.name.clear();
                    self.name.extend_from_slice(name);
                    stored
                }
                Order::Slots(records) => {
                    let Some((slot, stored)) = records.next(db, space)? else { return Ok(None) };
                    if dictionary.is_debris(slot_in(slot)?) {
                        continue;
                    }
                    space.read(db, &stored, &mut self.name)?;
                    return Ok(Some(Field { name: &self.name, value: &[], deadline: None }));
                }
            };
            if is_alive(stored.deadline) {
                if self.with_values {
                    space.read(db, &stored, &mut self.value)?;
                }
                return Ok(Some(Field { name: &self.name, value: &self.value, deadline: stored.deadline }));
            }
        }
    }
}
