//! The deadlines of a hash's fields.
//!
//! - A field's deadline is beside its value. An indexed hash also has them all in a counted tree, whose keys are the
//!   deadline and the name. So those that have passed are counted, and found, with no scan.
//! - The due time is no later than any of them, and is there while any is. Only [`Dictionary::remove_expired`] moves it
//!   on, so to prolong a field touches no index of the database.

use super::{Dictionary, packed};
use crate::limits::STEP_RECORDS;
use crate::prelude::*;
use crate::types::collection::removal::Step;
use crate::types::collection::space::Tag;
use crate::types::collection::{Walk, keep};

fn tree_key(deadline: i64, name: &[u8]) -> Vec<u8> {
    [&deadline.to_be_bytes(), name].concat()
}

impl<const IS_SET: bool> Dictionary<IS_SET> {
    /// Whether any field may have expired.
    #[inline]
    pub fn is_due(&self, db: &mut Db) -> bool {
        !IS_SET && db.has_passed(self.summary.due)
    }

    fn set_due(&mut self, due: Option<i64>) {
        if !self.summary.indexed && due.is_some() != self.summary.due.is_some() {
            let mut repacked = Vec::new();
            self.pairs().for_each(|(_, field)| packed::append(&mut repacked, &field, due.is_some()));
            self.body.splice(0..self.body.len(), &repacked);
        }
        self.space.changed |= due != self.summary.due;
        self.summary.due = due;
        self.summary.need = if due.is_some() { Need::FieldDeadlines } else { Need::Nothing };
    }

    /// Comes before a field is given this deadline.
    pub(super) fn expect(&mut self, deadline: i64) {
        self.set_due(Some(self.summary.due.map_or(deadline, |due| due.min(deadline))));
    }

    /// Follows a change to a field's deadline.
    #[inline]
    pub(super) fn note_deadline(&mut self, db: &mut Db, name: &[u8], old: Option<i64>, new: Option<i64>) -> Result {
        if IS_SET || old == new { Ok(()) } else { self.move_deadline(db, name, old, new) }
    }

    #[inline(never)]
    fn move_deadline(&mut self, db: &mut Db, name: &[u8], old: Option<i64>, new: Option<i64>) -> Result {
        if self.summary.indexed {
            let (tree, space) = (self.deadlines.get_or_insert_default(), &mut self.space);
            old.map(|old| tree.remove(db, space, &tree_key(old, name))).transpose()?;
            new.map(|new| tree.put(db, space, &tree_key(new, name), &[])).transpose()?;
            self.deadlines.take_if(|tree| tree.len() == 0);
        }
        if new.is_none() && self.deadlines.is_none() && self.pairs().all(|(_, field)| field.deadline.is_none()) {
            self.set_due(None);
        }
        Ok(())
    }

    /// Changes the deadline of a field that is there.
    pub fn set_deadline(&mut self, db: &mut Db, name: &[u8], deadline: Option<i64>) -> Result {
        if let Some((_, field)) = self.find_packed(name) {
            let value = field.value.to_vec();
            return self.put_until(db, name, &value, deadline).map(drop);
        }
        let stored = self.space.find(db, Tag::Name, name)?.ok_or(Error::damaged("a field of a hash"))?;
        deadline.inspect(|&deadline| self.expect(deadline));
        self.space.set_deadline(db, (Tag::Name, name), &stored, deadline)?;
        self.note_deadline(db, name, stored.deadline, deadline)
    }

    pub fn expired_count(&mut self, db: &mut Db) -> Result<u64> {
        if !self.is_due(db) {
            return Ok(0);
        }
        let now = db.now();
        match &self.deadlines {
            Some(tree) => tree.rank(db, &mut self.space, &now.to_be_bytes()),
            None => Ok(self.pairs().filter(|(_, field)| field.deadline.is_some_and(|at| at < now)).count() as u64),
        }
    }

    /// The deadline that comes first, and its field.
    fn earliest(&mut self, db: &mut Db) -> Result<Option<(i64, Vec<u8>)>> {
        let Some(tree) = &self.deadlines else {
            let earliest =
                self.pairs().filter_map(|(_, field)| Some((field.deadline?, field.name))).min_by_key(|it| it.0);
            return Ok(earliest.map(|(deadline, name)| (deadline, name.into())));
        };
        let mut walk = Walk::new(0..1, false);
        let first = walk.next(db, &mut (tree, &mut self.space))?.and_then(|(key, _)| key.split_first_chunk());
        first.map(|(deadline, name)| Ok((i64::from_be_bytes(*deadline), keep(db, name)?))).transpose()
    }

    /// Brings in the records of the fields that expire next.
    fn prefetch_earliest(&mut self, db: &mut Db) -> Result {
        let Some(tree) = self.deadlines.as_ref().filter(|_| db.store().wants_prefetch()) else { return Ok(()) };
        let (mut walk, mut names) =
            (Walk::new(0..tree.len().min(limits::PREFETCH_MAX_RECORDS as u64), false), Vec::new());
        while let Some((key, _)) = walk.next(db, &mut (tree, &mut self.space))?
            && key.len() <= limits::INLINE_KEY_MAX_BYTES
        {
            names.push(key[size_of::<i64>()..].to_vec());
        }
        self.space.prefetch(db, Tag::Name, names.iter());
        Ok(())
    }

    /// Removes a step's worth of the fields that have expired, and gives their names.
    #[cold]
    pub fn remove_expired(&mut self, db: &mut Db) -> Result<Vec<Vec<u8>>> {
        let (step, mut names) = (Step::start(db, &self.space), Vec::new());
        loop {
            match self.earliest(db)? {
                Some((deadline, name))
                    if db.has_passed(Some(deadline))
                        && names.len() < STEP_RECORDS
                        && !step.is_over(db, &self.space) =>
                {
                    if names.len().is_multiple_of(limits::PREFETCH_MAX_RECORDS) {
                        self.prefetch_earliest(db)?;
                    }
                    self.remove(db, &name)?.then_some(()).ok_or(Error::damaged("the deadlines of a hash"))?;
                    names.push(name);
                }
                next => {
                    self.set_due(next.map(|(deadline, _)| deadline));
                    return Ok(names);
                }
            }
        }
    }
}
