//! Removes a stream's oldest entries. A large trim only moves the first id, and leaves the entries below it as debris.
//!
//! ```text
//! Run | number  ->  its entries, its first id
//! Debris        ->  the id below which all has been reclaimed
//! ```
//!
//! A run's record lets a trim count its entries without reading them. A run that has none is read: the open one, short
//! ones, and those from format 1. So is the oldest, whose record no trim keeps up to date.

use super::{EntryId, References, Stream};
use crate::codec::DEBRIS;
use crate::codec::fields::damaged;
use crate::limits::{RECORDED_RUN_MIN_ENTRIES, UNCUT_MAX_ELEMENTS};
use crate::prelude::*;
use crate::types::collection::records::Records;
use crate::types::collection::removal::Step;
use crate::types::collection::space::Tag;
use pavo_api::memory;

#[derive(Clone, Copy)]
pub enum Threshold {
    MaxLen(u64),
    MinId(EntryId),
}

#[derive(Clone, Copy)]
pub struct Trim {
    pub threshold: Threshold,
    /// Only whole runs go, and no more entries than this.
    pub approximate: Option<u64>,
    pub references: References,
}

/// A place between two entries.
#[derive(Clone, Copy)]
struct Place {
    before: u64,
    /// The id that follows, or zero if none does.
    next: EntryId,
}

/// The oldest entries: no more than a count, and none from an id on.
#[derive(Clone, Copy)]
struct Reach {
    most: u64,
    end: Option<EntryId>,
}

impl Reach {
    /// Whether it takes in so many entries, of which none is above `last`.
    fn covers(self, count: u64, last: EntryId) -> bool {
        count <= self.most && self.end.is_none_or(|end| last < end)
    }
}

impl Stream {
    /// Makes the next entry start a run.
    pub fn close_run(&mut self, db: &mut Db) -> Result {
        let live = core::mem::take(&mut self.open.live);
        if live < RECORDED_RUN_MIN_ENTRIES {
            return Ok(());
        }
        memory::unmetered(|| db.store().use_feature(DEBRIS))?;
        self.space.write(db, Tag::Run, &self.open.number.to_be_bytes(), live, &self.open.first.key())
    }

    /// Follows the deletion of one entry of a run.
    pub(super) fn shorten_run(&mut self, db: &mut Db, number: u64, is_oldest: bool) -> Result {
        if number == self.open.number && self.open.live > 0 {
            self.open.live -= 1;
            return Ok(());
        }
        let (rest, mut first) = (number.to_be_bytes(), Vec::new());
        match self.space.find(db, Tag::Run, &rest)? {
            None => Ok(()),
            Some(run) if is_oldest || run.ordinal <= RECORDED_RUN_MIN_ENTRIES => self.space.delete(db, Tag::Run, &rest),
            Some(run) => {
                self.space.read(db, &run, &mut first)?;
                self.space.write(db, Tag::Run, &rest, run.ordinal - 1, &first)
            }
        }
    }

    /// Removes the oldest entries, and says how many.
    pub fn trim(&mut self, db: &mut Db, trim: Trim) -> Result<u64> {
        let most = trim.approximate.unwrap_or(u64::MAX);
        let reach = match trim.threshold {
            Threshold::MaxLen(len) => Reach { most: most.min(self.len.saturating_sub(len)), end: None },
            Threshold::MinId(id) => Reach { most, end: Some(id) },
        };
        if self.len == 0 || !reach.covers(1, self.first) {
            return Ok(0);
        } else if trim.approximate.is_none() && reach.end.is_none() {
            return self.remove_first(db, reach.most).map(|()| reach.most);
        } else if trim.approximate.is_some() && !self.oldest_run(db).map(|(live, last)| reach.covers(live, last))? {
            return Ok(0);
        }
        let place = self.end_of(db, reach, trim.approximate.is_some())?;
        let is_cut = place.before > UNCUT_MAX_ELEMENTS && place.before < self.len;
        if is_cut { self.cut(db, place) } else { self.remove_first(db, place.before) }.map(|()| place.before)
    }

    /// The stream is then good only for saving.
    pub(super) fn remove_first(&mut self, db: &mut Db, mut count: u64) -> Result {
        if count > 0 && count == self.len && self.groups == 0 && self.producers.is_none() && self.space.abandon() {
            self.move_first(Place { before: count, next: EntryId::MIN });
            return Ok(());
        }
        if (1..=UNCUT_MAX_ELEMENTS).contains(&count) {
            let (records, step) = (self.records(EntryId::MIN..=EntryId::MAX, false), Step::start(db, &self.space));
            let place = self.delete_entries(db, records, count, step)?;
            self.move_first(place);
            count -= place.before;
        }
        if count == 0 {
            return Ok(());
        }
        self.end_of(db, Reach { most: count, end: None }, false).and_then(|place| self.cut(db, place))
    }

    fn move_first(&mut self, place: Place) {
        (self.len, self.first) = (self.len - place.before, place.next);
        (self.open.live, self.oldest, self.space.changed) = (self.open.live.min(self.len), None, true);
    }

    fn cut(&mut self, db: &mut Db, place: Place) -> Result {
        if self.space.debris == 0 {
            self.space.debris = 1;
            self.space.write(db, Tag::Debris, &[], 0, &self.first.key())?;
        }
        self.move_first(place);
        Ok(())
    }

    /// How many entries the oldest run has, and the last of them.
    fn oldest_run(&mut self, db: &mut Db) -> Result<(u64, EntryId)> {
        match self.oldest {
            _ if self.open.live == self.len => Ok((self.len, self.last)),
            Some(oldest) => Ok(oldest),
            None => self.run_from(db, self.first).inspect(|&run| self.oldest = Some(run)),
        }
    }

    /// How many entries the first run from an id on has, and the last of them.
    pub(super) fn run_from(&self, db: &mut Db, from: EntryId) -> Result<(u64, EntryId)> {
        let (mut records, mut number, mut run) = (self.records(from..=EntryId::MAX, false), None, (0, from));
        while let Some((key, stored)) = records.next(db, &self.space)?
            && *number.get_or_insert(stored.ordinal) == stored.ordinal
        {
            run = (run.0 + 1, EntryId::from_key(key)?);
        }
        number.map(|_| run).ok_or_else(damaged)
    }

    /// Where the entries within reach end, or the last whole run of them.
    fn end_of(&self, db: &mut Db, reach: Reach, whole_runs: bool) -> Result<Place> {
        if reach.covers(self.len, self.last) {
            return Ok(Place { before: self.len, next: EntryId::MIN });
        }
        let mut start = Place { before: 0, next: self.first };
        let (mut records, mut run, mut before) = (self.records(start.next..=EntryId::MAX, false), None, 0);
        while let Some((key, stored)) = records.next(db, &self.space)? {
            let here = Place { before, next: EntryId::from_key(key)? };
            let previous = run.replace(stored.ordinal);
            if previous != run {
                start = here;
            }
            if !reach.covers(before + 1, here.next) {
                return Ok(if whole_runs { start } else { here });
            }
            before += 1;
            if previous.is_some_and(|previous| previous != stored.ordinal)
                && let Some(later) = self.skip_runs(db, reach, stored.ordinal, here)?
            {
                (records, run, before) = (self.records(later.next..=EntryId::MAX, false), None, later.before);
            }
        }
        (before == self.len).then_some(Place { before, next: EntryId::MIN }).ok_or_else(damaged)
    }

    /// From the start of a run, passes the recorded ones that are within reach. The id that it gives may have been deleted.
    fn skip_runs(&self, db: &mut Db, reach: Reach, mut number: u64, start: Place) -> Result<Option<Place>> {
        let Some(run) = self.space.find(db, Tag::Run, &number.to_be_bytes())? else { return Ok(None) };
        let (mut before, mut reached, mut first) = (start.before + run.ordinal, None, Vec::new());
        let mut runs = self.space.records(Tag::Run, &(number + 1).to_be_bytes(), None, Direction::Forward);
        while let Some((key, run)) = runs.next(db, &self.space)?
            && key == (number + 1).to_be_bytes()
        {
            self.space.read(db, &run, &mut first)?;
            let next = EntryId::from_key(&first)?;
            if !reach.covers(before, next.previous().ok_or_else(damaged)?) {
                break;
            }
            (reached, before, number) = (Some(Place { before, next }), before + run.ordinal, number + 1);
        }
        Ok(reached)
    }

    /// Deletes up to `most` entries or a step's worth, and the record of each run that it comes to the end of.
    fn delete_entries(&mut self, db: &mut Db, mut records: Records, most: u64, step: Step) -> Result<Place> {
        let (mut before, mut run) = (0, None);
        loop {
            let found = records.next(db, &self.space)?;
            let next_run = found.as_ref().map(|(_, stored)| stored.ordinal);
            if let Some(ended) = core::mem::replace(&mut run, next_run).filter(|&ended| Some(ended) != next_run) {
                self.space.delete(db, Tag::Run, &ended.to_be_bytes())?;
            }
            let Some((key, stored)) = found else { return Ok(Place { before, next: EntryId::MIN }) };
            if before == most || step.is_over(db, &self.space) {
                return Ok(Place { before, next: EntryId::from_key(key)? });
            }
            self.space.remove(db, Tag::Entry, key, &stored)?;
            before += 1;
        }
    }

    /// Deletes debris until none is left or the step is over.
    pub(super) fn reclaim_entries(&mut self, db: &mut Db, step: Step) -> Result {
        let (_, lower) = self.space.take(db, Tag::Debris, &[])?;
        let upper = (self.len > 0).then(|| self.first.key());
        let records = self.space.records(Tag::Entry, &lower, upper.as_ref().map(|key| &key[..]), Direction::Forward);
        match self.delete_entries(db, records, u64::MAX, step)?.next {
            EntryId::MIN => self.space.debris = 0,
            next => self.space.write(db, Tag::Debris, &[], 0, &next.key())?,
        }
        Ok(())
    }
}
