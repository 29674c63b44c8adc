//! Unions, intersections and differences, of sets and of sorted sets.
//!
//! The inputs are read in place. A stored result is built on the volume, so only one that is replied with must fit in
//! memory.

use super::popping::at_least;
use super::sampling::{start_pair, start_pairs};
use crate::call::pace_comparison;
use crate::collections::{self, Collection, Set, SortedSet, Walk, keep, open_entry};
use crate::prelude::*;
use alloc::collections::{BTreeMap, BTreeSet};
use pavo_api::turn;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Union,
    Intersection,
    Difference,
}

enum Members {
    Plain(Set),
    Sorted(SortedSet),
}

struct Input {
    members: Members,
    weight: f64,
    /// Whether each member scores 1, as in a plain set.
    ignores_scores: bool,
}

/// Takes a member and its score, and says whether to go on.
type Sink<'a> = &'a mut dyn FnMut(&mut Call, &[u8], f64) -> Result<bool>;

impl Input {
    fn len(&self) -> u64 {
        match &self.members {
            Members::Plain(set) => set.len(),
            Members::Sorted(set) => set.len(),
        }
    }

    fn score(&self, c: &mut Call, member: &[u8]) -> Result<Option<f64>> {
        c.pace()?;
        match &self.members {
            Members::Plain(set) => Ok(set.contains(c, member)?.then_some(self.weight)),
            Members::Sorted(set) => {
                Ok(set.score(c, member)?.map(|score| weigh(score, self.weight, self.ignores_scores)))
            }
        }
    }

    fn each(&mut self, c: &mut Call, sink: Sink) -> Result {
        match &mut self.members {
            Members::Plain(set) => {
                let mut members = set.names(c, false)?;
                while let Some((member, _)) = members.next(c, set)?
                    && sink(c, member, self.weight)?
                {}
            }
            Members::Sorted(set) => {
                let mut walk = Walk::new(0..set.len(), false);
                while let Some((member, score)) = walk.next_member(c, set)?
                    && sink(c, member, or_zero(weigh(score, self.weight, self.ignores_scores)))?
                {}
            }
        }
        c.pace()
    }
}

fn weigh(score: f64, weight: f64, ignores_score: bool) -> f64 {
    if ignores_score { weight } else { score * weight }
}

fn or_zero(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

fn sum(one: f64, other: f64) -> f64 {
    or_zero(one + other)
}

struct Combination {
    operation: Operation,
    inputs: Vec<Input>,
    aggregate: fn(f64, f64) -> f64,
}

impl Combination {
    fn open<'a>(
        c: &mut Call,
        operation: Operation,
        keys: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
        takes_sorted: bool,
    ) -> Result<Self> {
        c.prefetch(keys.clone(), true);
        let mut inputs = c.buffer(keys.len())?;
        for key in keys {
            let members = match c.find(key)? {
                None => Members::Plain(collections::empty()?),
                Some(entry) => {
                    c.charge(entry.record.body_len())?;
                    match entry.kind {
                        Kind::Set => Members::Plain(open_entry(c, &entry)?),
                        Kind::SortedSet if takes_sorted => Members::Sorted(open_entry(c, &entry)?),
                        _ => return Err(WRONG_TYPE),
                    }
                }
            };
            inputs.push(Input { members, weight: 1.0, ignores_scores: false });
            c.pace()?;
        }
        Ok(Self { operation, inputs, aggregate: sum })
    }

    /// A union gives a member once for each input that has it.
    fn run(&mut self, c: &mut Call, sink: Sink) -> Result {
        if self.operation != Operation::Difference {
            // Sums are rounded in this order, as Redis's are.
            self.inputs.sort_by(|one, other| {
                turn::step();
                one.len().cmp(&other.len())
            });
        }
        if self.operation == Operation::Union {
            return self.inputs.iter_mut().try_for_each(|input| input.each(c, sink));
        }
        let Some((first, others)) = self.inputs.split_first_mut() else { return Ok(()) };
        first.each(c, &mut |c, member, mut score| {
            for other in others.iter() {
                match (other.score(c, member)?, self.operation) {
                    (Some(more), Operation::Intersection) => score = (self.aggregate)(score, more),
                    (None, Operation::Difference) => {}
                    _ => return Ok(true),
                }
            }
            sink(c, member, score)
        })
    }

    /// A limit of 0 is none.
    fn reply_count(&mut self, c: &mut Call, limit: u64) -> Result {
        let mut count = 0;
        self.run(c, &mut |_, _, _| {
            count += 1;
            Ok(count != limit)
        })?;
        c.out.integer(count as i64);
        Ok(())
    }
}

pub fn reply_set(c: &mut Call, a: Args, operation: Operation) -> Result {
    let (start, mut count, mut union) = (c.out.bytes().len(), 0, BTreeSet::new());
    Combination::open(c, operation, a.from(1), false)?.run(c, &mut |c, member, _| {
        if operation != Operation::Union {
            c.out.bulk(member);
            count += 1;
        } else if !union.contains(member) {
            union.insert(keep(c, member)?);
        }
        Ok(true)
    })?;
    count += union.len();
    if union.len() as i64 <= c.server.setting(Id::SetMaxIntsetEntries) {
        let mut union: Vec<_> = union.into_iter().collect();
        union.sort_by(|one, other| {
            pace_comparison(one, other);
            parse_integer(one).cmp(&parse_integer(other))
        });
        union.into_iter().for_each(|member| c.out.bulk(member));
    } else {
        union.into_iter().for_each(|member| c.out.bulk(member));
    }
    c.out.insert(start, |out| out.set(count));
    Ok(())
}

pub fn store_set(c: &mut Call, a: Args, operation: Operation, name: &'static str) -> Result {
    let mut combination = Combination::open(c, operation, a.from(2), false)?;
    collections::store(c, &a[1], (event::SET, name), |c, set: &mut Set| {
        combination.run(c, &mut |c, member, _| set.put(c, member, &[]).map(|_| true))
    })
}

const NEGATIVE_LIMIT: &str = "ERR LIMIT can't be negative";

pub fn sintercard(c: &mut Call, a: Args) -> Result {
    let count = at_least(a, 1, 1, "ERR numkeys should be greater than 0")? as usize;
    if count > a.len() - 2 {
        return Err("ERR Number of keys can't be greater than number of args".into());
    }
    let mut limit = 0;
    for index in (2 + count..a.len()).step_by(2) {
        limit = if a.is(index, "limit") { at_least(a, index + 1, 0, NEGATIVE_LIMIT)? } else { return Err(SYNTAX) };
    }
    Combination::open(c, Operation::Intersection, a.from(2).take(count), false)?.reply_count(c, limit)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Reply,
    Store,
    Count,
}

/// `ZUNION` and its relatives.
pub fn sorted(c: &mut Call, a: Args, name: &'static str, operation: Operation, output: Output) -> Result {
    let first = if output == Output::Store { 3 } else { 2 };
    let count = match a.int(first - 1)? {
        ..1 => return Err(format!("ERR at least 1 input key is needed for '{name}' command").into()),
        count => Some(count as usize).filter(|&count| count <= a.len() - first).ok_or(SYNTAX)?,
    };
    let mut combination = Combination::open(c, operation, a.from(first).take(count), true)?;
    let is_weighted = operation != Operation::Difference && output != Output::Count;
    let (mut index, mut with_scores, mut limit) = (first + count, false, 0);
    while index < a.len() {
        index += match &*a.word(index) {
            "weights" if is_weighted && index + count < a.len() => {
                for (input, at) in combination.inputs.iter_mut().zip(index + 1..) {
                    input.weight = a.double(at).map_err(|_| "ERR weight value is not a float")?;
                }
                1 + count
            }
            "aggregate" if is_weighted => {
                let counts = a.is(index + 1, "count") && c.client.follows_primary;
                combination.inputs.iter_mut().for_each(|input| input.ignores_scores = counts);
                combination.aggregate = match &*a.word(index + 1) {
                    _ if counts => sum,
                    "sum" => sum,
                    "min" => |one, other| if other < one { other } else { one },
                    "max" => |one, other| if other > one { other } else { one },
                    _ => return Err(SYNTAX),
                };
                2
            }
            "withscores" if output == Output::Reply => {
                with_scores = true;
                1
            }
            "limit" if output == Output::Count => {
                limit = at_least(a, index + 1, 0, NEGATIVE_LIMIT)?;
                2
            }
            _ => return Err(SYNTAX),
        };
    }
    let aggregate = combination.aggregate;
    match output {
        Output::Count => combination.reply_count(c, limit),
        Output::Reply => reply_sorted(c, combination, with_scores),
        Output::Store => collections::store(c, &a[1], (event::ZSET, name), |c, set: &mut SortedSet| {
            combination.run(c, &mut |c, member, score| {
                let old = if operation == Operation::Union { set.score(c, member)? } else { None };
                set.put_exactly(c, member, old, old.map_or(score, |old| aggregate(old, score))).map(|()| true)
            })?;
            set.drop_signs_if_compact(c)
        }),
    }
}

fn reply_sorted(c: &mut Call, mut combination: Combination, with_scores: bool) -> Result {
    let (mut scores, aggregate) = (BTreeMap::<Vec<u8>, f64>::new(), combination.aggregate);
    combination.run(c, &mut |c, member, score| {
        match scores.get_mut(member) {
            Some(old) => *old = aggregate(*old, score),
            None => _ = scores.insert(keep(c, member)?, score),
        }
        Ok(true)
    })?;
    let mut members = c.buffer(scores.len())?;
    members.extend(scores.into_iter().inspect(|_| turn::spend(turn::STEP_WORK / 8)));
    members.sort_unstable_by(|one, other| {
        pace_comparison(&one.0, &other.0);
        (one.1 + 0.0).total_cmp(&(other.1 + 0.0)).then_with(|| one.0.cmp(&other.0))
    });
    start_pairs(c.out, members.len() as u64, with_scores);
    for (member, score) in members {
        start_pair(c.out, &member, with_scores);
        if with_scores {
            reply_double(c.out, score);
        }
        c.pace()?;
    }
    Ok(())
}
