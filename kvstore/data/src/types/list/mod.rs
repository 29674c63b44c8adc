//! Lists.

mod ends;
mod layout;

use super::Sink;
use super::collection::removal::Ranked;
use super::collection::{Collection, Removed, Walk, edit, open, rank_of, select_ranks};
use crate::prelude::*;
use core::ops::Range;
use layout::Matches;
pub use layout::{End, List};

/// Gives the new length, which is 0 if the list is missing and may not be created.
pub fn push<'e>(
    db: &mut Db,
    key: &[u8],
    end: End,
    elements: impl Iterator<Item = &'e [u8]> + Clone,
    may_create: bool,
) -> Result<u64> {
    edit(db, key, |db, list: &mut List| {
        if may_create || !list.is_empty() {
            elements.clone().try_for_each(|element| db.pace().and_then(|()| list.push(db, end, element)))?;
        }
        Ok(list.len())
    })
}

fn give(db: &mut Db, list: &mut List, ranks: Range<u64>, reverse: bool, sink: &mut impl Sink) -> Result {
    sink.start(ranks.end - ranks.start);
    Walk::new(ranks, reverse).each(db, list, |element, _| {
        sink.put(element, ());
        Ok(())
    })
}

/// Gives the element, and how many are left.
pub fn pop(db: &mut Db, key: &[u8], end: End) -> Result<Option<(Vec<u8>, u64)>> {
    pop_then(db, key, end, |_, _, _| Ok(()))
}

fn pop_then(
    db: &mut Db,
    key: &[u8],
    end: End,
    then: impl Fn(&mut Db, &mut List, &[u8]) -> Result,
) -> Result<Option<(Vec<u8>, u64)>> {
    edit(db, key, |db, list: &mut List| {
        if list.is_empty() {
            return Ok(None);
        }
        let mut element = Vec::new();
        list.pop(db, end, Some(&mut element))?;
        then(db, list, &element).map(|()| Some((element, list.len())))
    })
}

/// Takes up to `count` elements. `sink` is not started for a list that is missing.
pub fn pop_many(db: &mut Db, key: &[u8], end: End, count: u64, sink: &mut impl Sink) -> Result<Removed> {
    edit(db, key, |db, list: &mut List| {
        let (len, count) = (list.len(), count.min(list.len()));
        if len > 0 {
            let ranks = if end == End::Left { 0..count } else { len - count..len };
            give(db, list, ranks.clone(), end == End::Right, sink)?;
            list.remove_ranks(db, ranks)?;
        }
        Ok(Removed::of(count, len))
    })
}

/// As [`pop`], and pushes the element onto a list, which may be the same.
pub fn transfer(
    db: &mut Db,
    (source, from): (&[u8], End),
    (destination, to): (&[u8], End),
) -> Result<Option<(Vec<u8>, u64)>> {
    if source == destination {
        return pop_then(db, source, from, |db, list, element| list.push(db, to, element));
    }
    let Some((element, left)) = pop(db, source, from)? else { return Ok(None) };
    edit(db, destination, |db, list: &mut List| list.push(db, to, &element)).map(|()| Some((element, left)))
}

/// The elements between two inclusive indexes, which count from the end if they are negative.
pub fn range(db: &mut Db, key: &[u8], start: i64, stop: i64, sink: &mut impl Sink) -> Result {
    let mut list: List = open(db, key)?;
    let ranks = select_ranks(start, stop, list.len());
    give(db, &mut list, ranks, false, sink)
}

/// Shows `visit` the element at an index, if there is one.
pub fn get(db: &mut Db, key: &[u8], index: i64, visit: impl FnOnce(Option<&[u8]>)) -> Result {
    let mut list: List = open(db, key)?;
    let mut walk = Walk::new(rank_of(index, list.len()).map_or(0..0, |rank| rank..rank + 1), false);
    walk.next(db, &mut list).map(|found| visit(found.map(|(element, _)| element)))
}

/// Which copies of an element to find.
#[derive(Clone, Copy)]
pub struct Search {
    pub reverse: bool,
    pub skip: u64,
    pub count: u64,
    /// How many elements to look at.
    pub within: u64,
}

/// Shows `visit` the index of each copy, and says how many there were.
pub fn positions(db: &mut Db, key: &[u8], element: &[u8], search: Search, mut visit: impl FnMut(u64)) -> Result<u64> {
    let mut list: List = open(db, key)?;
    let (mut matches, mut skip, mut found) =
        (Matches::new(&list, element, search.within, search.reverse), search.skip, 0);
    while found < search.count
        && let Some(index) = matches.next(db, &mut list)?
    {
        if skip == 0 {
            visit(index);
            found += 1;
        }
        skip = skip.saturating_sub(1);
    }
    Ok(found)
}

pub fn set(db: &mut Db, key: &[u8], index: i64, element: &[u8]) -> Result {
    edit(db, key, |db, list: &mut List| {
        if list.is_empty() {
            return Err(NO_SUCH_KEY);
        }
        // Redis 8 looks only at the low 32 bits.
        let as_primary = || rank_of((index as i32).into(), list.len()).filter(|_| db.follows_primary());
        let rank = rank_of(index, list.len()).or_else(as_primary).ok_or("ERR index out of range")?;
        list.remove_run(db, rank..rank + 1)?;
        list.insert(db, rank, element)
    })
}

/// Adds an element at this side of the first copy of `pivot`. Gives the new length, which is 0 for a list that is
/// missing, or `None` if there is no copy.
pub fn insert(db: &mut Db, key: &[u8], side: End, pivot: &[u8], element: &[u8]) -> Result<Option<u64>> {
    edit(db, key, |db, list: &mut List| match Matches::new(list, pivot, u64::MAX, false).next(db, list)? {
        Some(rank) => list.insert(db, rank + u64::from(side == End::Right), element).map(|()| Some(list.len())),
        None => Ok(list.is_empty().then_some(0)),
    })
}

/// Removes up to `most` copies of an element, starting at an end.
pub fn remove(db: &mut Db, key: &[u8], element: &[u8], most: u64, from: End) -> Result<Removed> {
    edit(db, key, |db, list: &mut List| {
        let before = list.len();
        list.remove_copies(db, element, most, from == End::Right).map(|count| Removed::of(count, before))
    })
}

/// Keeps only what [`range`] would give.
pub fn trim(db: &mut Db, key: &[u8], start: i64, stop: i64) -> Result<Removed> {
    edit(db, key, |db, list: &mut List| {
        let kept = select_ranks(start, stop, list.len());
        let removed = Removed::of(list.len() - (kept.end - kept.start), list.len());
        list.remove_ranks(db, kept.end..list.len())?;
        list.remove_ranks(db, 0..kept.start).map(|()| removed)
    })
}
