//! Sets.

use super::Sink;
use super::collection::removal::{Step, remove_from};
use super::collection::{Collection, Names, Removed, each_name, edit, open};
use super::dictionary::Set;
use super::sample::Sample;
use crate::limits::UNCUT_MAX_ELEMENTS;
use crate::prelude::*;

/// Says how many of the members are new.
pub fn add<'n>(db: &mut Db, key: &[u8], members: impl Names<'n>) -> Result<u64> {
    edit(db, key, |db, set: &mut Set| {
        let before = set.len();
        each_name(db, set, members.clone(), |db, set, member| set.put(db, member, &[]).map(drop))?;
        Ok(set.len() - before)
    })
}

pub fn remove<'n>(db: &mut Db, key: &[u8], members: impl Names<'n>) -> Result<Removed> {
    remove_from::<Set>(db, key, members)
}

/// Tells `visit` of each member whether the set has it.
pub fn contains<'n>(db: &mut Db, key: &[u8], members: impl Names<'n>, mut visit: impl FnMut(bool)) -> Result {
    let mut set: Set = open(db, key)?;
    each_name(db, &mut set, members, |db, set, member| set.contains(db, member).map(&mut visit))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moved {
    Missing,
    /// The source is the destination.
    Stayed,
    Across {
        left: u64,
        is_new: bool,
    },
}

pub fn move_member(db: &mut Db, source: &[u8], destination: &[u8], member: &[u8]) -> Result<Moved> {
    let set: Set = open(db, source)?;
    if !set.is_empty() {
        db.find_as(destination, Kind::Set)?;
    }
    if !set.contains(db, member)? {
        return Ok(Moved::Missing);
    } else if source == destination {
        return Ok(Moved::Stayed);
    }
    edit(db, source, |db, set: &mut Set| set.remove(db, member))?;
    let is_new = edit(db, destination, |db, set: &mut Set| set.put(db, member, &[]))?;
    Ok(Moved::Across { left: set.len() - 1, is_new })
}

fn give_all(db: &mut Db, set: &Set, sink: &mut impl Sink) -> Result {
    sink.start(set.len());
    let mut members = set.names(db, false)?;
    while let Some((member, _)) = members.next(db, set)? {
        sink.put(member, ());
    }
    Ok(())
}

pub fn members(db: &mut Db, key: &[u8], sink: &mut impl Sink) -> Result {
    open(db, key).and_then(|set| give_all(db, &set, sink))
}

/// Takes up to `count` random members. If that is all of them, they come in the set's order.
pub fn pop(db: &mut Db, key: &[u8], count: u64, sink: &mut impl Sink) -> Result<Removed> {
    edit(db, key, |db, set: &mut Set| {
        let removed = Removed::of(count.min(set.len()), set.len());
        if removed.left == 0 {
            give_all(db, set, sink)?;
            if removed.count > 0 {
                set.abandon();
            }
        } else {
            sink.start(count);
            pop_random(db, set, count, sink)?;
        }
        Ok(removed)
    })
}

fn pop_random(db: &mut Db, set: &mut Set, count: u64, sink: &mut impl Sink) -> Result {
    let (step, mut member) = (Step::start(db, set.space()), Vec::new());
    for left in (1..=count).rev() {
        if set.summary().indexed && (count > UNCUT_MAX_ELEMENTS || step.is_over(db, set.space())) {
            return set.cut_random(db, left, &mut |member| sink.put(member, ()));
        }
        db.pace()?;
        let rank = db.random(set.len());
        set.member_at(db, rank, &mut member)?;
        sink.put(&member, ());
        set.remove(db, &member)?;
    }
    Ok(())
}

pub fn sample(db: &mut Db, key: &[u8], sample: Sample, sink: &mut impl Sink) -> Result {
    let (set, mut member): (Set, _) = (open(db, key)?, Vec::new());
    sink.start(sample.count(set.len()));
    sample.ranks(db, set.len(), |db, rank| set.member_at(db, rank, &mut member).map(|()| sink.put(&member, ())))
}
