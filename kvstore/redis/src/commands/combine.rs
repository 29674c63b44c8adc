//! Unions, intersections and differences, of sets and of sorted sets.

use super::outcomes::reply_replaced;
use super::prelude::*;
use super::sorted_set::scored;
use pavo_data::types::combine::{Aggregate, Combination, Operation};

const NEGATIVE_LIMIT: &str = "ERR LIMIT can't be negative";
const AGGREGATES: &[(&str, Aggregate)] =
    &[("sum", Aggregate::Sum), ("min", Aggregate::Min), ("max", Aggregate::Max), ("count", Aggregate::Count)];

pub fn reply_set(c: &mut Call, a: Args, operation: Operation) -> Result {
    let start = c.out.bytes().len();
    let count = Combination::open(c.db, operation, a.from(1), false)?.members(c.db, |member| c.out.bulk(member))?;
    c.out.insert(start, |out| out.set(count as usize));
    Ok(())
}

pub fn store_set(c: &mut Call, a: Args, operation: Operation, name: &str) -> Result {
    c.count_next(a.len() - 2);
    let replaced = Combination::open(c.db, operation, a.from(2), false)?.store_set(c.db, &a[1])?;
    reply_replaced(c, event::SET, name, &a[1], replaced)
}

pub fn sintercard(c: &mut Call, a: Args) -> Result {
    let (mut options, mut limit) = (a.options(1), 0);
    let count = options.at_least(1, "ERR numkeys should be greater than 0")? as usize;
    let keys = options.several(count).map_err(|_| "ERR Number of keys can't be greater than number of args")?;
    while options.take("limit") {
        limit = options.at_least(0, NEGATIVE_LIMIT)?;
    }
    options.end()?;
    let count = Combination::open(c.db, Operation::Intersection, keys, false)?.count(c.db, limit)?;
    c.out.integer(count as i64);
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Reply,
    Store,
    Count,
}

/// `ZUNION` and its relatives.
pub fn sorted(c: &mut Call, a: Args, name: &'static str, operation: Operation, output: Output) -> Result {
    let mut options = a.options(if output == Output::Store { 2 } else { 1 });
    let keys = match options.int()? {
        ..1 => return Err(format!("ERR at least 1 input key is needed for '{name}' command").into()),
        count => options.several(count as usize)?,
    };
    c.count_next(keys.len());
    let mut combination = Combination::open(c.db, operation, keys.clone(), true)?;
    let is_weighted = operation != Operation::Difference && output != Output::Count;
    let (mut with_scores, mut counts, mut limit) = (false, false, 0);
    while let Some(option) = options.next() {
        match &*option {
            "weights" if is_weighted && options.left() >= keys.len() => {
                for weight in combination.weights() {
                    *weight = options.double().map_err(|_| "ERR weight value is not a float")?;
                }
            }
            "aggregate" if is_weighted => {
                let aggregate = options.choice(AGGREGATES).ok_or(SYNTAX)?;
                counts = matches!(aggregate, Aggregate::Count);
                combination.set_aggregate(aggregate);
            }
            "withscores" if output == Output::Reply => with_scores = true,
            "limit" if output == Output::Count => limit = options.at_least(0, NEGATIVE_LIMIT)?,
            _ => return Err(SYNTAX),
        }
    }
    match output {
        Output::Count => combination.count(c.db, limit).map(|count| c.out.integer(count as i64)),
        Output::Reply => {
            combination.sorted(c.db, &mut scored(c.out, |out, count| start_pairs(out, count, with_scores), with_scores))
        }
        Output::Store => {
            let replaced = combination.store_sorted(c.db, &a[1])?;
            reply_replaced(c, event::ZSET, name, &a[1], replaced)?;
            // Only Redis 8.8 could count them itself.
            if counts { super::restate::value(c, &a[1]) } else { Ok(()) }
        }
    }
}
