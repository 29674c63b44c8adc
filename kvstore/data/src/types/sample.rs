//! Parts of a hash, a set or a sorted set: random elements, and the steps of a scan.

use super::collection::space::{Stored, Tag};
use super::collection::{Collection, Walk, keep, open_entry};
use super::dictionary::Dictionary;
use super::sorted_set::SortedSet;
use crate::limits::ITEM_OVERHEAD_BYTES;
use crate::prelude::*;
use alloc::collections::BTreeSet;

#[derive(Clone, Copy)]
pub struct Sample {
    pub wanted: u64,
    pub may_repeat: bool,
}

impl Sample {
    /// How many a collection of `len` gives.
    pub fn count(self, len: u64) -> u64 {
        if self.may_repeat && len > 0 { self.wanted } else { self.wanted.min(len) }
    }

    /// Calls `pick` with random ranks below `len`. Distinct ones come in order.
    pub(super) fn ranks(self, db: &mut Db, len: u64, mut pick: impl FnMut(&mut Db, u64) -> Result) -> Result {
        let count = self.count(len);
        let mut pick = |db: &mut Db, rank| db.pace().and_then(|()| pick(db, rank));
        if self.may_repeat {
            return (0..count).try_for_each(|_| {
                let rank = db.random(len);
                pick(db, rank)
            });
        }
        if count > len / 16 {
            // Each rank is taken with the chance that leaves the right number for the rest.
            let mut wanted = count;
            for rank in 0..len {
                if db.random(len - rank) < wanted {
                    wanted -= 1;
                    pick(db, rank)?;
                }
            }
            return Ok(());
        }
        db.charge(count as usize * ITEM_OVERHEAD_BYTES / 4)?;
        let mut ranks = BTreeSet::new();
        while (ranks.len() as u64) < count {
            db.pace()?;
            ranks.insert(db.random(len));
        }
        ranks.into_iter().try_for_each(|rank| pick(db, rank))
    }
}

/// One step of a scan. A compact collection is scanned whole.
pub struct Scan<'s> {
    /// The name to start at.
    pub from: &'s [u8],
    /// With which every name that matches starts.
    pub prefix: &'s [u8],
    pub matches: &'s dyn Fn(&[u8]) -> bool,
    /// How many names to examine.
    pub count: usize,
    pub with_values: bool,
}

#[derive(Default)]
pub struct Scanned {
    /// Each name that matches, and after it its value or score if it has one and that is wanted.
    pub found: Vec<Vec<u8>>,
    /// Where the next step starts.
    pub next: Option<Vec<u8>>,
}

impl Scanned {
    fn add(&mut self, db: &mut Db, name: &[u8], value: Option<&[u8]>) -> Result {
        [name].into_iter().chain(value).try_for_each(|part| keep(db, part).map(|part| self.found.push(part)))
    }
}

impl Scan<'_> {
    /// Whether a scan of this collection takes steps, and so looks at [`Self::from`].
    pub fn takes_steps(entry: &Entry) -> Result<bool> {
        super::collection::Summary::decode(&entry.head()).map(|(summary, ..)| summary.indexed && summary.expanded)
    }

    pub fn run(&self, db: &mut Db, entry: &Entry) -> Result<Scanned> {
        match entry.kind {
            Kind::Hash => self.dictionary::<false>(db, entry),
            Kind::Set => self.dictionary::<true>(db, entry),
            Kind::SortedSet => self.sorted_set(db, entry),
            _ => Err(WRONG_TYPE),
        }
    }

    fn dictionary<const IS_SET: bool>(&self, db: &mut Db, entry: &Entry) -> Result<Scanned> {
        let mut dictionary: Dictionary<IS_SET> = open_entry(db, entry)?;
        if Self::takes_steps(entry)? {
            return self.examine(db, &mut dictionary, |db, dictionary, (_, stored), value| {
                value.map_or(Ok(()), |value| dictionary.space().read(db, stored, value))?;
                Ok(!dictionary.is_debris(stored.ordinal))
            });
        }
        let (mut names, mut scanned) = (dictionary.names(db, !IS_SET && self.with_values)?, Scanned::default());
        while let Some((name, value)) = names.next(db, &dictionary)? {
            if (self.matches)(name) {
                scanned.add(db, name, (!IS_SET && self.with_values).then_some(value))?;
            }
        }
        Ok(scanned)
    }

    fn sorted_set(&self, db: &mut Db, entry: &Entry) -> Result<Scanned> {
        let mut set: SortedSet = open_entry(db, entry)?;
        if Self::takes_steps(entry)? {
            return self.examine(db, &mut set, |db, set, (member, stored), value| {
                let Some(score) = set.score_in(db, member, stored)? else { return Ok(false) };
                value.into_iter().for_each(|value| *value = number::format_double(score).into());
                Ok(true)
            });
        }
        let (mut walk, mut scanned) = (Walk::new(0..set.len(), false), Scanned::default());
        while let Some((member, score)) = walk.next_member(db, &mut set)? {
            if (self.matches)(member) {
                scanned.add(db, member, self.with_values.then_some(number::format_double(score).as_bytes()))?;
            }
        }
        Ok(scanned)
    }

    /// Examines the next names that have records, and only those with the prefix. `read` says whether a record counts, and
    /// gives its value if it is asked for one.
    fn examine<C: Collection>(
        &self,
        db: &mut Db,
        collection: &mut C,
        mut read: impl FnMut(&mut Db, &mut C, (&[u8], &Stored), Option<&mut Vec<u8>>) -> Result<bool>,
    ) -> Result<Scanned> {
        let (space, has_values) = (collection.space(), self.with_values && C::KIND != Kind::Set);
        let mut records = space.records_with_prefix(Tag::Name, self.prefix, self.from, Direction::Forward);
        if self.with_values {
            records = records.with_values(db, space);
        }
        let (mut left, mut buffer, mut scanned) = (self.count, Vec::new(), Scanned::default());
        while let Some((name, stored)) = records.next(db, collection.space())? {
            if left == 0 {
                scanned.next = Some(name.to_vec());
                break;
            }
            left -= 1;
            if (self.matches)(name)
                && !db.has_passed(stored.deadline)
                && read(db, collection, (name, &stored), has_values.then_some(&mut buffer))?
            {
                scanned.add(db, name, has_values.then_some(&buffer))?;
            }
        }
        Ok(scanned)
    }
}
