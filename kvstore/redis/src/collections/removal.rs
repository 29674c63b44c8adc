//! Removals of any size, in steps that each need little memory and free more space than they take.
//!
//! A command removes what fits in one step. If more is left, it works out its reply without removing it, and its batch
//! records the rest, which makes the removal whole and durable. The collection is then *unfinished*:
//!
//! - Its head counts the elements that have yet to go, so its length is known from the head alone.
//! - Nothing else reads or changes its elements. [`crate::background::finisher`] does the other steps before the key's
//!   lock is released, and whoever opens it sooner does them all first, in its own batch.
//!
//! ```text
//! Removal           ->  elements left, the kind of choice | two numbers | an element
//! Removal | number  ->  (length, name)*                                       a group of the names that are listed
//! ```

use super::codec::{Fields, damaged, put_bytes, put_numbers};
use super::draw::Draw;
use super::limits::{LISTED_GROUP_MAX_BYTES, LISTED_GROUP_MAX_NAMES};
use super::space::{Space, Tag};
use super::{Collection, keep};
use crate::prelude::*;
use alloc::collections::BTreeSet;
use pavo_api::turn;

/// Which elements go. It changes as they do.
pub enum Choice {
    /// Those from this rank on.
    From(u64),
    /// All but `kept` of a list, which start at a rank.
    Around {
        start: u64,
        kept: u64,
    },
    /// Copies of an element in a list: from a rank on, or backwards from before it.
    Copies {
        element: Vec<u8>,
        rank: u64,
        reverse: bool,
    },
    Drawn(Draw),
    /// The names in the group with this number, and in those after it.
    Listed(u64),
}

pub struct Removal {
    pub left: u64,
    pub choice: Choice,
}

/// A collection whose elements have names.
pub trait Named: Collection {
    fn has_name(&self, c: &mut Call, name: &[u8]) -> Result<bool>;

    /// Says whether the name was there.
    fn remove_name(&mut self, c: &mut Call, name: &[u8]) -> Result<bool>;
}

/// The size of the batch at which a step ends.
#[derive(Clone, Copy)]
pub struct Step(usize);

impl Step {
    pub const ENDLESS: Self = Self(usize::MAX);

    pub fn start(c: &Call, space: &Space) -> Self {
        Self(space.batch_bytes(c) + limits::STEP_BYTES.min(c.server.store.batch_max_bytes() / 8))
    }

    pub fn is_over(self, c: &Call, space: &Space) -> bool {
        space.batch_bytes(c) >= self.0
    }
}

impl Removal {
    /// Removes elements until none is left or the step is over. Says whether it found as many as it looked for.
    pub fn proceed<C: Collection>(&mut self, c: &mut Call, collection: &mut C, step: Step) -> Result<bool> {
        while self.left > 0 && !step.is_over(c, collection.space()) {
            c.pace()?;
            let removed = collection.remove_some(c, &mut self.choice, self.left)?;
            if removed == 0 {
                return Ok(false);
            }
            self.left = self.left.checked_sub(removed).ok_or_else(damaged)?;
            // Each also costs its share of the commit, which cannot yield.
            turn::spend(removed as usize * turn::STEP_WORK);
        }
        Ok(true)
    }

    /// Removes elements that are all there. The collection is then good only for saving.
    pub fn run<C: Collection>(mut self, c: &mut Call, collection: &mut C) -> Result {
        if self.left == 0 || self.takes_all(collection) {
            return Ok(());
        }
        let step = Step::start(c, collection.space());
        self.proceed(c, collection, step)?.then_some(()).ok_or_else(damaged)?;
        self.put_off(c, collection)
    }

    fn takes_all<C: Collection>(&self, collection: &mut C) -> bool {
        self.left == collection.len() && collection.abandon()
    }

    /// Leaves the elements, which are all there, to later steps. The collection is then good only for saving.
    pub fn put_off<C: Collection>(self, c: &mut Call, collection: &mut C) -> Result {
        if self.left == 0 || self.takes_all(collection) { Ok(()) } else { self.save(c, collection.space()) }
    }

    fn save(&self, c: &mut Call, space: &mut Space) -> Result {
        let (numbers, element): (_, &[u8]) = match &self.choice {
            Choice::From(rank) => ([0, *rank, 0], &[]),
            Choice::Around { start, kept } => ([1, *start, *kept], &[]),
            Choice::Copies { element, rank, reverse } => ([2, *rank, u64::from(*reverse)], element),
            Choice::Drawn(draw) => ([3, draw.state, draw.below], &[]),
            Choice::Listed(group) => ([4, *group, 0], &[]),
        };
        let mut value = Vec::new();
        put_numbers(&mut value, numbers);
        value.extend_from_slice(element);
        (space.owed, space.changed) = (self.left, true);
        space.write(c, Tag::Removal, &[], self.left, &value)
    }

    /// Does a step of an unfinished collection's removal.
    pub fn resume<C: Collection>(c: &mut Call, collection: &mut C, start: fn(&Call, &Space) -> Step) -> Result {
        let (left, value) = take_record(c, collection.space(), &[])?;
        let mut fields = Fields(&value);
        let choice = match fields.numbers()? {
            [0, rank, _] => Choice::From(rank),
            [1, start, kept] => Choice::Around { start, kept },
            [2, rank, reverse] => Choice::Copies { element: fields.0.to_vec(), rank, reverse: reverse != 0 },
            [3, state, below] => Choice::Drawn(Draw { state, below }),
            [4, group, _] => Choice::Listed(group),
            _ => return Err(damaged()),
        };
        let mut removal = Self { left, choice };
        let step = start(c, collection.space());
        if left > collection.len() || !removal.proceed(c, collection, step)? {
            return Err(damaged());
        }
        collection.space().changed = true;
        if removal.left == 0 { Ok(()) } else { removal.save(c, collection.space()) }
    }
}

/// Deletes a record of a removal, and gives its ordinal and its value.
fn take_record(c: &mut Call, space: &mut Space, rest: &[u8]) -> Result<(u64, Vec<u8>)> {
    let (stored, mut value) = (space.find(c, Tag::Removal, rest)?.ok_or_else(damaged)?, Vec::new());
    space.read(c, &stored, &mut value)?;
    space.remove(c, Tag::Removal, rest, &stored)?;
    Ok((stored.ordinal, value))
}

/// Removes the elements that `name` gives for each index, and says how many were there. The collection is then good only
/// for saving.
pub fn remove_names<C: Named, N: AsRef<[u8]>>(
    c: &mut Call,
    collection: &mut C,
    mut indexes: core::ops::Range<usize>,
    mut name: impl FnMut(&mut Call, &Space, usize) -> Result<N>,
) -> Result<u64> {
    let (step, mut removed) = (Step::start(c, collection.space()), 0);
    while !step.is_over(c, collection.space())
        && let Some(index) = indexes.next()
    {
        c.pace()?;
        let name = name(c, collection.space(), index)?;
        removed += u64::from(collection.remove_name(c, name.as_ref())?);
    }
    let mut rest = BTreeSet::new();
    for index in indexes {
        c.pace()?;
        let name = name(c, collection.space(), index)?;
        if collection.has_name(c, name.as_ref())? {
            rest.insert(keep(c, name.as_ref())?);
        }
    }
    let removal = Removal { left: rest.len() as u64, choice: Choice::Listed(0) };
    removed += removal.left;
    if removal.left > 0 && !removal.takes_all(collection) {
        list_names(c, collection.space(), rest)?;
        removal.save(c, collection.space())?;
    }
    Ok(removed)
}

/// As [`remove_names`], for the arguments after the key.
pub fn remove_arguments<C: Named>(c: &mut Call, collection: &mut C, a: Args) -> Result<u64> {
    remove_names(c, collection, 2..a.len(), |c, space, index| {
        space.prefetch_names(c, a, index, 1);
        Ok(a.at(index))
    })
}

fn list_names(c: &mut Call, space: &mut Space, mut names: BTreeSet<Vec<u8>>) -> Result {
    let (mut number, mut group, mut count) = (0_u64, Vec::new(), 0);
    while let Some(name) = names.pop_first() {
        c.pace()?;
        put_bytes(&mut group, &name);
        count += 1;
        if count == LISTED_GROUP_MAX_NAMES || group.len() >= LISTED_GROUP_MAX_BYTES || names.is_empty() {
            space.write(c, Tag::Removal, &number.to_be_bytes(), 0, &group)?;
            (number, count) = (number + 1, 0);
            group.clear();
        }
    }
    Ok(())
}

/// [`Collection::remove_some`] for [`Choice::Listed`].
pub(super) fn remove_listed<C: Named>(c: &mut Call, collection: &mut C, number: &mut u64) -> Result<u64> {
    let (_, group) = take_record(c, collection.space(), &number.to_be_bytes())?;
    *number += 1;
    let (mut fields, mut names) = (Fields(&group), Vec::new());
    while !fields.0.is_empty() {
        names.push(fields.bytes()?);
    }
    collection.space().prefetch(c, Tag::Name, names.iter());
    names.into_iter().try_fold(0, |removed, name| Ok(removed + u64::from(collection.remove_name(c, name)?)))
}
