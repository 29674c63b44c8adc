//! Removals of elements that are named one by one, of any size, in steps that each need little memory and free more
//! space than they take.
//!
//! An edit removes what fits in one step. If more is left, it works out its result without removing it, and its batch
//! records the rest, which makes the removal whole and durable. The collection is then *unfinished*:
//!
//! - Its head counts the elements that have yet to go, so its length is known from the head alone.
//! - Nothing else reads or changes its elements. [`crate::db::Unfinished::finish`] does the other steps before anybody
//!   else can touch the key, and whoever opens it sooner does them all first, in its own batch.
//!
//! ```text
//! Removal           ->  elements left, the kind of choice | two numbers | an element
//! Removal | number  ->  (length, name)*                                       a group of the names that are listed
//! ```

use super::space::{Space, Tag};
use super::{Collection, Names, Removed, each_name, edit, keep};
use crate::codec::fields::{Fields, damaged, put_bytes, put_numbers};
use crate::limits::{LISTED_GROUP_MAX_BYTES, LISTED_GROUP_MAX_NAMES, UNCUT_MAX_ELEMENTS};
use crate::prelude::*;
use alloc::collections::BTreeSet;
use core::ops::Range;
use pavo_api::turn;

/// Which elements go. It changes as they do.
pub enum Choice {
    /// Copies of an element in a list: from a rank on, or backwards from before it.
    Copies { element: Vec<u8>, rank: u64, reverse: bool },
    /// The names in the group with this number, and in those after it.
    Listed(u64),
}

pub struct Removal {
    pub left: u64,
    pub choice: Choice,
}

/// A collection whose elements have names.
pub trait Named: Collection {
    fn has_name(&mut self, db: &mut Db, name: &[u8]) -> Result<bool>;

    /// Says whether the name was there.
    fn remove_name(&mut self, db: &mut Db, name: &[u8]) -> Result<bool>;
}

/// A collection whose elements have ranks.
pub trait Ranked: Collection {
    /// Removes one or more from the start of some ranks, and says how many.
    fn remove_run(&mut self, db: &mut Db, ranks: Range<u64>) -> Result<u64>;

    /// Makes debris of the elements at some ranks. The collection has an id.
    fn cut(&mut self, db: &mut Db, ranks: Range<u64>) -> Result;

    /// Removes the elements at any number of ranks. If that is all, the collection is then good only for saving.
    fn remove_ranks(&mut self, db: &mut Db, mut ranks: Range<u64>) -> Result {
        let (count, step) = (ranks.end - ranks.start, Step::start(db, self.space()));
        if count == 0 || count == self.len() && self.abandon() {
            return Ok(());
        }
        while !ranks.is_empty() {
            if self.space().has_id() && (count > UNCUT_MAX_ELEMENTS || step.is_over(db, self.space())) {
                return self.cut(db, ranks);
            }
            db.pace()?;
            ranks.end -= self.remove_run(db, ranks.clone())?;
        }
        Ok(())
    }
}

/// The size of the batch at which a step ends.
#[derive(Clone, Copy)]
pub struct Step {
    bytes: usize,
    writes: u64,
}

impl Step {
    pub const ENDLESS: Self = Self { bytes: usize::MAX, writes: u64::MAX };

    pub fn start(db: &Db, space: &Space) -> Self {
        Self {
            bytes: space.batch_bytes(db) + limits::STEP_BYTES.min(db.store().batch_max_bytes() / 8),
            ..Self::ENDLESS
        }
    }

    /// It also ends after so many writes.
    pub fn of_writes(db: &Db, space: &Space, writes: u64) -> Self {
        Self { writes: db.txn.writes_made() + writes, ..Self::start(db, space) }
    }

    pub fn is_over(self, db: &Db, space: &Space) -> bool {
        space.batch_bytes(db) >= self.bytes || db.txn.writes_made() >= self.writes
    }
}

impl Removal {
    /// Removes elements until none is left or the step is over. Says whether it found as many as it looked for.
    pub fn proceed<C: Collection>(&mut self, db: &mut Db, collection: &mut C, step: Step) -> Result<bool> {
        while self.left > 0 && !step.is_over(db, collection.space()) {
            db.pace()?;
            let removed = collection.remove_some(db, &mut self.choice)?;
            if removed == 0 {
                return Ok(false);
            }
            self.left = self.left.checked_sub(removed).ok_or_else(damaged)?;
            // Each also costs its share of the commit, which cannot yield.
            turn::spend(removed as usize * turn::STEP_WORK);
        }
        Ok(true)
    }

    fn takes_all<C: Collection>(&self, collection: &mut C) -> bool {
        self.left == collection.len() && collection.abandon()
    }

    /// Leaves the elements, which are all there, to later steps. The collection is then good only for saving.
    pub fn put_off<C: Collection>(self, db: &mut Db, collection: &mut C) -> Result {
        if self.left == 0 || self.takes_all(collection) { Ok(()) } else { self.save(db, collection.space()) }
    }

    fn save(&self, db: &mut Db, space: &mut Space) -> Result {
        let (numbers, element): (_, &[u8]) = match &self.choice {
            Choice::Copies { element, rank, reverse } => ([2, *rank, u64::from(*reverse)], element),
            Choice::Listed(group) => ([4, *group, 0], &[]),
        };
        let mut value = Vec::new();
        put_numbers(&mut value, numbers);
        value.extend_from_slice(element);
        (space.owed, space.changed) = (self.left, true);
        space.write(db, Tag::Removal, &[], self.left, &value)
    }

    /// Does a step of an unfinished collection's removal.
    pub fn resume<C: Collection>(db: &mut Db, collection: &mut C, start: fn(&Db, &Space) -> Step) -> Result {
        let (left, value) = collection.space().take(db, Tag::Removal, &[])?;
        let mut fields = Fields(&value);
        let choice = match fields.numbers()? {
            [2, rank, reverse] => Choice::Copies { element: fields.0.to_vec(), rank, reverse: reverse != 0 },
            [4, group, _] => Choice::Listed(group),
            _ => return Err(damaged()),
        };
        let mut removal = Self { left, choice };
        let step = start(db, collection.space());
        if left > collection.len() || !removal.proceed(db, collection, step)? {
            return Err(damaged());
        }
        collection.space().changed = true;
        if removal.left == 0 { Ok(()) } else { removal.save(db, collection.space()) }
    }
}

/// Removes the elements with these names, and says how many were there. The collection is then good only for saving.
pub fn remove_names<'n, C: Named>(db: &mut Db, collection: &mut C, names: impl Names<'n>) -> Result<u64> {
    let (step, mut removed, mut rest) = (Step::start(db, collection.space()), 0, BTreeSet::new());
    let mut is_over = false;
    each_name(db, collection, names, |db, collection, name| {
        is_over = is_over || step.is_over(db, collection.space());
        if !is_over {
            removed += u64::from(collection.remove_name(db, name)?);
        } else if collection.has_name(db, name)? {
            rest.insert(keep(db, name)?);
        }
        Ok(())
    })?;
    let removal = Removal { left: rest.len() as u64, choice: Choice::Listed(0) };
    removed += removal.left;
    if removal.left > 0 && !removal.takes_all(collection) {
        list_names(db, collection.space(), rest)?;
        removal.save(db, collection.space())?;
    }
    Ok(removed)
}

/// As [`remove_names`], for the collection at `key`.
pub fn remove_from<'n, C: Named>(db: &mut Db, key: &[u8], names: impl Names<'n>) -> Result<Removed> {
    edit(db, key, |db, collection: &mut C| {
        let before = collection.len();
        remove_names(db, collection, names.clone()).map(|count| Removed::of(count, before))
    })
}

fn list_names(db: &mut Db, space: &mut Space, mut names: BTreeSet<Vec<u8>>) -> Result {
    let (mut number, mut group, mut count) = (0_u64, Vec::new(), 0);
    while let Some(name) = names.pop_first() {
        db.pace()?;
        put_bytes(&mut group, &name);
        count += 1;
        if count == LISTED_GROUP_MAX_NAMES || group.len() >= LISTED_GROUP_MAX_BYTES || names.is_empty() {
            space.write(db, Tag::Removal, &number.to_be_bytes(), 0, &group)?;
            (number, count) = (number + 1, 0);
            group.clear();
        }
    }
    Ok(())
}

/// [`Collection::remove_some`] for [`Choice::Listed`].
pub fn remove_listed<C: Named>(db: &mut Db, collection: &mut C, number: &mut u64) -> Result<u64> {
    let (_, group) = collection.space().take(db, Tag::Removal, &number.to_be_bytes())?;
    *number += 1;
    let (mut fields, mut names) = (Fields(&group), Vec::new());
    while !fields.0.is_empty() {
        names.push(fields.bytes()?);
    }
    collection.space().prefetch(db, Tag::Name, names.iter());
    names.into_iter().try_fold(0, |removed, name| Ok(removed + u64::from(collection.remove_name(db, name)?)))
}
