//! `SORT`. It sorts in memory, at the client's expense.

use crate::call::pace_comparison;
use crate::client::Nesting;
use crate::collections::{self, Collection, Hash, List, Set, SortedSet, Walk, keep, open_entry};
use crate::prelude::*;
use core::ops::Range;
use pavo_api::turn;

/// With no more keys to look up than this, it runs alone.
const ALONE_MAX_LOOKUPS: usize = 2048;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data("sort", -2, WRITE | ACCESS | DANGEROUS, Keys::Custom(keys), |c, a| sort(c, a, true),
        "key [BY pattern] [LIMIT offset count] [GET pattern ...] [ASC|DESC] [ALPHA] [STORE destination]",
        "Sorts the elements of a list, a set or a sorted set.").also_in(&["set", "sortedset"]),
    Command::data("sort_ro", -2, READ | DANGEROUS, Keys::ONE, |c, a| sort(c, a, false),
        "key [BY pattern] [LIMIT offset count] [GET pattern ...] [ASC|DESC] [ALPHA]", "`SORT` that cannot store.").also_in(&["set", "sortedset"]),
];

fn keys(a: Args, visit: &mut dyn FnMut(usize)) {
    visit(1);
    let (mut index, mut destination) = (2, None);
    while index + 1 < a.len() {
        let word = a.word(index);
        destination = (&*word == "store").then_some(index + 1).or(destination);
        index += match &*word {
            "limit" => 3,
            "get" | "by" | "store" => 2,
            _ => 1,
        };
    }
    destination.into_iter().for_each(visit);
}

#[derive(Default)]
struct Query<'a> {
    by: Option<&'a [u8]>,
    unsorted: bool,
    gets: Vec<&'a [u8]>,
    limit: Option<(i64, i64)>,
    descending: bool,
    alpha: bool,
    destination: Option<&'a [u8]>,
}

impl<'a> Query<'a> {
    fn parse(c: &Call, a: Args<'a>, may_store: bool) -> Result<Self> {
        let (mut query, mut index) = (Self::default(), 2);
        let permit = |option: &str| match c.may_read_all_keys() {
            true => Ok(()),
            false => Err(format!("ERR {option} option of SORT denied due to insufficient ACL permissions.")),
        };
        while index < a.len() {
            let (word, operand) = (a.word(index), a.get(index + 1));
            index += 2;
            match (&*word, operand) {
                ("asc" | "desc", _) => (query.descending, index) = (&*word == "desc", index - 1),
                ("alpha", _) => (query.alpha, index) = (true, index - 1),
                ("limit", _) if index < a.len() => {
                    (query.limit, index) = (Some((a.int(index - 1)?, a.int(index)?)), index + 1)
                }
                ("store", Some(_)) if may_store => query.destination = operand,
                ("by", Some(pattern)) => {
                    query.by = operand;
                    if pattern.contains(&b'*') { permit("BY")? } else { query.unsorted = true }
                }
                ("get", Some(pattern)) => permit("GET").map(|()| query.gets.push(pattern))?,
                _ => return Err(SYNTAX),
            }
        }
        Ok(query)
    }

    fn selected(&self, len: u64) -> Range<u64> {
        let (offset, count) = self.limit.unwrap_or((0, -1));
        let start = (offset.max(0) as u64).min(len);
        start..start + (count as u64).min(len - start)
    }
}

/// What a pattern names for an element: itself for `#`, a string, or after `->` a field of a hash.
fn look_up(c: &mut Call, pattern: &[u8], element: &[u8]) -> Result<Option<Vec<u8>>> {
    turn::spend(pattern.len());
    c.pace()?;
    if pattern == b"#" {
        return keep(c, element).map(Some);
    }
    let Some(star) = pattern.iter().position(|&byte| byte == b'*') else { return Ok(None) };
    let after = &pattern[star + 1..];
    let arrow = after.windows(2).position(|pair| pair == b"->").filter(|&arrow| arrow + 2 < after.len());
    if element.len() + arrow.unwrap_or(after.len()) + star > limits::KEY_MAX_BYTES {
        return Ok(None);
    }
    let key = [&pattern[..star], element, &after[..arrow.unwrap_or(after.len())]].concat();
    match (c.find(&key)?, arrow) {
        (Some(entry), None) if entry.kind == Kind::String => blob::read_all(c, &entry).map(Some),
        (Some(entry), Some(arrow)) if entry.kind == Kind::Hash => {
            let (hash, mut buffer): (Hash, _) = (open_entry(c, &entry)?, Vec::new());
            hash.get(c, &after[arrow + 2..], &mut buffer)?.map(|value| keep(c, value)).transpose()
        }
        _ => Ok(None),
    }
}

/// The elements, in order. Where no sorting is needed, only those that `LIMIT` selects are read.
fn load(c: &mut Call, entry: &Entry, query: &mut Query) -> Result<Vec<Vec<u8>>> {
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
            let mut list: List = open_entry(c, entry)?;
            let mut walk = walk(list.len());
            while let Some((element, _)) = walk.next(c, &mut list)? {
                elements.push(keep(c, element)?);
            }
        }
        Kind::SortedSet => {
            let mut set: SortedSet = open_entry(c, entry)?;
            let mut walk = walk(set.len());
            while let Some((member, _)) = walk.next_member(c, &mut set)? {
                elements.push(keep(c, member)?);
            }
        }
        Kind::Set => {
            let set: Set = open_entry(c, entry)?;
            let mut members = set.names(c, false)?;
            while let Some((member, _)) = members.next(c, &set)? {
                elements.push(keep(c, member)?);
            }
            // A set has no order of its own, and what is stored or given to a script must not depend on chance.
            if query.unsorted && (query.destination.is_some() || c.client.nesting == Nesting::Script) {
                (query.unsorted, query.alpha, query.by) = (false, true, None);
            }
        }
        _ => return Err(WRONG_TYPE),
    }
    Ok(elements)
}

/// The places of the elements, in sorted order.
fn arrange(c: &mut Call, elements: &[Vec<u8>], query: &Query) -> Result<Vec<usize>> {
    let mut order = c.buffer(elements.len())?;
    order.extend(0..elements.len());
    if query.unsorted {
        return Ok(order);
    }
    let (mut texts, mut scores) = (Vec::<Option<Vec<u8>>>::new(), c.buffer(elements.len())?);
    for element in elements {
        c.pace()?;
        let weight = query.by.map(|pattern| look_up(c, pattern, element)).transpose()?;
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

fn sort(c: &mut Call, a: Args, may_store: bool) -> Result {
    let mut query = Query::parse(c, a, may_store)?;
    let patterns = query.by.iter().chain(&query.gets).filter(|pattern| pattern.contains(&b'*')).count();
    let reads_others = patterns > 0 && !c.is_alone();
    if reads_others && (query.destination.is_some() || c.client.nesting != Nesting::None) {
        return Err(Error::NeedsGate);
    }
    let elements = c.find(&a[1])?.map_or(Ok(Vec::new()), |entry| load(c, &entry, &mut query))?;
    if reads_others {
        if elements.len() * patterns > ALONE_MAX_LOOKUPS { c.fix_view()? } else { return Err(Error::NeedsGate) }
    }
    let Range { start, end } = query.selected(elements.len() as u64);
    let order = &arrange(c, &elements, &query)?[start as usize..end as usize];
    let each = |c: &mut Call, output: &mut dyn FnMut(&mut Call, Option<&[u8]>) -> Result| {
        for element in order.iter().map(|&place| &elements[place]) {
            if query.gets.is_empty() {
                output(c, Some(element))?;
            }
            for pattern in &query.gets {
                let value = look_up(c, pattern, element)?;
                output(c, value.as_deref())?;
            }
        }
        Ok(())
    };
    let Some(destination) = query.destination else {
        c.out.array(order.len() * query.gets.len().max(1));
        return each(c, &mut |c, value| {
            c.out.bulk_or_null(value);
            c.pace()
        });
    };
    collections::store(c, destination, (event::LIST, "sortstore"), |c, list: &mut List| {
        each(c, &mut |c, value| list.push(c, collections::End::Right, value.unwrap_or_default()).and(c.pace()))
    })
}
