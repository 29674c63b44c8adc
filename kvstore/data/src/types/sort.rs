//! Sorts the elements of a list, a set or a sorted set, in memory.

use super::collection::{self, Collection, Replaced, Walk, keep, open_entry};
use super::dictionary::{Hash, Set};
use super::list::{End, List};
use super::sorted_set::SortedSet;
use super::string;
use crate::db::pace_comparison;
use crate::prelude::*;
use core::ops::Range;
use pavo_api::turn;

#[derive(Default)]
pub struct Query<'a> {
    /// The pattern of each element's weight.
    pub by: Option<&'a [u8]>,
    pub unsorted: bool,
    /// The patterns of what to give for each element.
    pub gets: Vec<&'a [u8]>,
    /// An offset and a count. A negative count is all.
    pub limit: Option<(i64, i64)>,
    pub descending: bool,
    pub alpha: bool,
    /// Whether a set, which has no order of its own, is sorted all the same.
    pub is_repeatable: bool,
}

impl Query<'_> {
    /// How many other keys it looks up for each element, at most.
    pub fn lookups(&self) -> usize {
        self.by.iter().chain(&self.gets).filter(|pattern| pattern.contains(&b'*')).count()
    }

    fn selected(&self, len: u64) -> Range<u64> {
        let (offset, count) = self.limit.unwrap_or((0, -1));
        let start = (offset.max(0) as u64).min(len);
        start..start + (count as u64).min(len - start)
    }
}

/// What a pattern names for an element: itself for `#`, a string, or after `->` a field of a hash.
fn look_up(db: &mut Db, pattern: &[u8], element: &[u8]) -> Result<Option<Vec<u8>>> {
    turn::spend(pattern.len());
    db.pace()?;
    if pattern == b"#" {
        return keep(db, element).map(Some);
    }
    let Some(star) = pattern.iter().position(|&byte| byte == b'*') else { return Ok(None) };
    let after = &pattern[star + 1..];
    let arrow = after.windows(2).position(|pair| pair == b"->").filter(|&arrow| arrow + 2 < after.len());
    if element.len() + arrow.unwrap_or(after.len()) + star > limits::KEY_MAX_BYTES {
        return Ok(None);
    }
    let key = [&pattern[..star], element, &after[..arrow.unwrap_or(after.len())]].concat();
    match (db.find(&key)?, arrow) {
        (Some(entry), None) if entry.kind == Kind::String => string::read_all(db, &entry).map(Some),
        (Some(entry), Some(arrow)) if entry.kind == Kind::Hash => {
            let (hash, mut buffer): (Hash, _) = (open_entry(db, &entry)?, Vec::new());
            hash.get(db, &after[arrow + 2..], &mut buffer)?.map(|value| keep(db, value)).transpose()
        }
        _ => Ok(None),
    }
}

/// The elements, in order. Where no sorting is needed, only those that the limit selects are read.
pub fn load(db: &mut Db, key: &[u8], query: &mut Query) -> Result<Vec<Vec<u8>>> {
    let Some(entry) = &db.find(key)? else { return Ok(Vec::new()) };
    let mut elements = Vec::new();
    let mut walk = |len: u64| {
        if !query.unsorted {
            return Walk::new(0..len, false);
        }
        let Range { start, end } = query.selected(len);
        query.limit = None;
        Walk::new(if query.descending { len - end..len - start } else { start..end }, query.descending)
    };
    match entry.kind {
        Kind::List => {
            let mut list: List = open_entry(db, entry)?;
            let mut walk = walk(list.len());
            while let Some((element, _)) = walk.next(db, &mut list)? {
                elements.push(keep(db, element)?);
            }
        }
        Kind::SortedSet => {
            let mut set: SortedSet = open_entry(db, entry)?;
            let mut walk = walk(set.len());
            while let Some((member, _)) = walk.next_member(db, &mut set)? {
                elements.push(keep(db, member)?);
            }
        }
        Kind::Set => {
            let set: Set = open_entry(db, entry)?;
            let mut members = set.names(db, false)?;
            while let Some((member, _)) = members.next(db, &set)? {
                elements.push(keep(db, member)?);
            }
            if query.unsorted && query.is_repeatable {
                (query.unsorted, query.alpha, query.by) = (false, true, None);
            }
        }
        _ => return Err(WRONG_TYPE),
    }
    Ok(elements)
}

/// The places of the elements, in sorted order.
fn arrange(db: &mut Db, elements: &[Vec<u8>], query: &Query) -> Result<Vec<usize>> {
    let mut order = db.buffer(elements.len())?;
    order.extend(0..elements.len());
    if query.unsorted {
        return Ok(order);
    }
    let (mut texts, mut scores) = (Vec::<Option<Vec<u8>>>::new(), db.buffer(elements.len())?);
    for element in elements {
        db.pace()?;
        let weight = query.by.map(|pattern| look_up(db, pattern, element)).transpose()?;
        if query.alpha {
            texts.extend(weight);
        } else {
            let text = weight.as_ref().map_or(&element[..], |weight| weight.as_deref().unwrap_or_default());
            let score = if text.is_empty() { Some(0.0) } else { number::parse_double(text.trim_ascii_start()) };
            scores.push(score.ok_or("ERR One or more scores can't be converted into double")? + 0.0);
        }
    }
    order.sort_unstable_by(|&one, &other| {
        let text = |place: usize| texts.get(place).map_or(&elements[place][..], |text| text.as_deref().unwrap_or(&[]));
        pace_comparison(text(one), text(other));
        let ordering = match (query.alpha, query.by) {
            (true, Some(_)) => texts[one].cmp(&texts[other]),
            (true, None) => elements[one].cmp(&elements[other]),
            (false, _) => scores[one].total_cmp(&scores[other]).then_with(|| elements[one].cmp(&elements[other])),
        };
        if query.descending { ordering.reverse() } else { ordering }.then(one.cmp(&other))
    });
    Ok(order)
}

/// What [`load`] gave, in its order.
pub struct Sorted<'q> {
    elements: Vec<Vec<u8>>,
    order: Vec<usize>,
    query: Query<'q>,
}

impl<'q> Sorted<'q> {
    pub fn new(db: &mut Db, elements: Vec<Vec<u8>>, query: Query<'q>) -> Result<Self> {
        let Range { start, end } = query.selected(elements.len() as u64);
        let mut order = arrange(db, &elements, &query)?;
        order.truncate(end as usize);
        order.drain(..start as usize);
        Ok(Self { elements, order, query })
    }

    /// How many values [`Self::each`] shows.
    pub fn count(&self) -> usize {
        self.order.len() * self.query.gets.len().max(1)
    }

    pub fn each(&self, db: &mut Db, mut visit: impl FnMut(&mut Db, Option<&[u8]>) -> Result) -> Result {
        for element in self.order.iter().map(|&place| &self.elements[place]) {
            db.pace()?;
            if self.query.gets.is_empty() {
                visit(db, Some(element))?;
            }
            for pattern in &self.query.gets {
                let value = look_up(db, pattern, element)?;
                visit(db, value.as_deref())?;
            }
        }
        Ok(())
    }

    pub fn store(&self, db: &mut Db, key: &[u8]) -> Result<Replaced> {
        collection::store(db, key, |db, list: &mut List| {
            self.each(db, |db, value| list.push(db, End::Right, value.unwrap_or_default()))
        })
    }
}
