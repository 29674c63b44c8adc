//! Unions, intersections and differences, of sets and of sorted sets.
//!
//! The inputs are read in place. A stored result is built on the volume, so only one that is given to the caller must fit
//! in memory.

use super::Sink;
use super::collection::{self, Collection, Names, Replaced, Walk, keep, open_entry};
use super::dictionary::Set;
use super::sorted_set::SortedSet;
use crate::db::pace_comparison;
use crate::prelude::*;
use alloc::collections::{BTreeMap, BTreeSet};
use pavo_api::turn;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Union,
    Intersection,
    Difference,
}

/// How the scores that a member has in several inputs make one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Aggregate {
    Sum,
    Min,
    Max,
    /// The sum of the weights.
    Count,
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
type Visit<'a> = &'a mut dyn FnMut(&mut Db, &[u8], f64) -> Result<bool>;

impl Input {
    fn len(&self) -> u64 {
        match &self.members {
            Members::Plain(set) => set.len(),
            Members::Sorted(set) => set.len(),
        }
    }

    fn score(&mut self, db: &mut Db, member: &[u8]) -> Result<Option<f64>> {
        db.pace()?;
        match &mut self.members {
            Members::Plain(set) => Ok(set.contains(db, member)?.then_some(self.weight)),
            Members::Sorted(set) => {
                Ok(set.score(db, member)?.map(|score| weigh(score, self.weight, self.ignores_scores)))
            }
        }
    }

    fn each(&mut self, db: &mut Db, visit: Visit) -> Result {
        match &mut self.members {
            Members::Plain(set) => {
                let mut members = set.names(db, false)?;
                while let Some((member, _)) = members.next(db, set)?
                    && visit(db, member, self.weight)?
                {}
            }
            Members::Sorted(set) => {
                let mut walk = Walk::new(0..set.len(), false);
                while let Some((member, score)) = walk.next_member(db, set)?
                    && visit(db, member, or_zero(weigh(score, self.weight, self.ignores_scores)))?
                {}
            }
        }
        db.pace()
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

pub struct Combination {
    operation: Operation,
    inputs: Vec<Input>,
    aggregate: fn(f64, f64) -> f64,
}

impl Combination {
    /// Unless `takes_sorted`, each key must be a plain set.
    pub fn open<'a>(db: &mut Db, operation: Operation, keys: impl Names<'a>, takes_sorted: bool) -> Result<Self> {
        db.prefetch(keys.clone(), true);
        let mut inputs = db.buffer(keys.len())?;
        for key in keys {
            let members = match db.find(key)? {
                None => Members::Plain(collection::empty()?),
                Some(entry) => {
                    db.charge(entry.record.body_len())?;
                    match entry.kind {
                        Kind::Set => Members::Plain(open_entry(db, &entry)?),
                        Kind::SortedSet if takes_sorted => Members::Sorted(open_entry(db, &entry)?),
                        _ => return Err(WRONG_TYPE),
                    }
                }
            };
            inputs.push(Input { members, weight: 1.0, ignores_scores: false });
            db.pace()?;
        }
        Ok(Self { operation, inputs, aggregate: sum })
    }

    /// One for each input.
    pub fn weights(&mut self) -> impl Iterator<Item = &mut f64> {
        self.inputs.iter_mut().map(|input| &mut input.weight)
    }

    pub fn set_aggregate(&mut self, aggregate: Aggregate) {
        self.inputs.iter_mut().for_each(|input| input.ignores_scores = aggregate == Aggregate::Count);
        self.aggregate = match aggregate {
            Aggregate::Sum | Aggregate::Count => sum,
            Aggregate::Min => |one, other| if other < one { other } else { one },
            Aggregate::Max => |one, other| if other > one { other } else { one },
        };
    }

    /// A union gives a member once for each input that has it.
    fn run(&mut self, db: &mut Db, visit: Visit) -> Result {
        if self.operation != Operation::Difference {
            // Sums are rounded in this order, as Redis's are.
            self.inputs.sort_by(|one, other| {
                turn::step();
                one.len().cmp(&other.len())
            });
        }
        if self.operation == Operation::Union {
            return self.inputs.iter_mut().try_for_each(|input| input.each(db, visit));
        }
        let Some((first, others)) = self.inputs.split_first_mut() else { return Ok(()) };
        first.each(db, &mut |db, member, mut score| {
            for other in others.iter_mut() {
                match (other.score(db, member)?, self.operation) {
                    (Some(more), Operation::Intersection) => score = (self.aggregate)(score, more),
                    (None, Operation::Difference) => {}
                    _ => return Ok(true),
                }
            }
            visit(db, member, score)
        })
    }

    /// Counts an intersection. A limit of 0 is none.
    pub fn count(mut self, db: &mut Db, limit: u64) -> Result<u64> {
        let mut count = 0;
        self.run(db, &mut |_, _, _| {
            count += 1;
            Ok(count != limit)
        })?;
        Ok(count)
    }

    /// Shows `visit` each member of the result once, and says how many there are.
    pub fn members(mut self, db: &mut Db, mut visit: impl FnMut(&[u8])) -> Result<u64> {
        let (is_union, mut count, mut union) = (self.operation == Operation::Union, 0, BTreeSet::new());
        self.run(db, &mut |db, member, _| {
            if !is_union {
                visit(member);
                count += 1;
            } else if !union.contains(member) {
                union.insert(keep(db, member)?);
            }
            Ok(true)
        })?;
        count += union.len() as u64;
        if union.len() as i64 <= db.setting(Setting::SetMaxIntsetEntries) {
            let mut union: Vec<_> = union.into_iter().collect();
            union.sort_by(|one, other| {
                pace_comparison(one, other);
                parse_integer(one).cmp(&parse_integer(other))
            });
            union.into_iter().for_each(|member| visit(&member));
        } else {
            union.into_iter().for_each(|member| visit(&member));
        }
        Ok(count)
    }

    /// Gives `sink` the result as a sorted set would have it.
    pub fn sorted(mut self, db: &mut Db, sink: &mut impl Sink<f64>) -> Result {
        let (mut scores, aggregate) = (BTreeMap::<Vec<u8>, f64>::new(), self.aggregate);
        self.run(db, &mut |db, member, score| {
            match scores.get_mut(member) {
                Some(old) => *old = aggregate(*old, score),
                None => _ = scores.insert(keep(db, member)?, score),
            }
            Ok(true)
        })?;
        let mut members = db.buffer(scores.len())?;
        members.extend(scores.into_iter().inspect(|_| turn::spend(turn::STEP_WORK / 8)));
        members.sort_unstable_by(|one, other| {
            pace_comparison(&one.0, &other.0);
            (one.1 + 0.0).total_cmp(&(other.1 + 0.0)).then_with(|| one.0.cmp(&other.0))
        });
        sink.start(members.len() as u64);
        members.into_iter().try_for_each(|(member, score)| db.pace().map(|()| sink.put(&member, score)))
    }

    pub fn store_set(mut self, db: &mut Db, key: &[u8]) -> Result<Replaced> {
        collection::store(db, key, |db, set: &mut Set| {
            self.run(db, &mut |db, member, _| set.put(db, member, &[]).map(|_| true))
        })
    }

    pub fn store_sorted(mut self, db: &mut Db, key: &[u8]) -> Result<Replaced> {
        let (is_union, aggregate) = (self.operation == Operation::Union, self.aggregate);
        collection::store(db, key, |db, set: &mut SortedSet| {
            self.run(db, &mut |db, member, score| {
                let old = if is_union { set.score(db, member)? } else { None };
                set.put_exactly(db, member, old, old.map_or(score, |old| aggregate(old, score))).map(|()| true)
            })?;
            set.drop_signs_if_compact(db)
        })
    }
}
