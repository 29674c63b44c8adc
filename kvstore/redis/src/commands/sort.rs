//! `SORT`.

use super::outcomes::reply_replaced;
use super::prelude::*;
use super::restate;
use pavo_data::codec::{hash_tag, slot_of};
use pavo_data::types::sort::{self, Query, Sorted};

/// With no more keys to look up than this, it runs alone.
const ALONE_MAX_LOOKUPS: usize = 2048;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data(("sort", "1.0.0", -2), WRITE | DANGEROUS,
        &[key(1, RO | ACCESS).needing(BOTH_RIGHTS), unknown_keys(RO | ACCESS), unknown_keys(OW | UPDATE).needing(BOTH_RIGHTS)],
        |c, a| sort(c, a, true),
        "key [BY pattern] [LIMIT offset count] [GET pattern ...] [ASC|DESC] [ALPHA] [STORE destination]",
        "Sorts the elements of a list, a set or a sorted set.").also_in(&["set", "sortedset"]).stated()
        .located_by(locate),
    Command::data(("sort_ro", "7.0.0", -2), READ | DANGEROUS, &[key(1, RO | ACCESS), unknown_keys(RO | ACCESS)],
        |c, a| sort(c, a, false), "key [BY pattern] [LIMIT offset count] [GET pattern ...] [ASC|DESC] [ALPHA]",
        "`SORT` that cannot store.").also_in(&["set", "sortedset"]),
];

/// The source, and the last `STORE`.
fn locate(a: Args, visit: &mut dyn FnMut(usize, usize)) {
    visit(1, 0);
    let (mut options, mut destination) = (a.options(2), None);
    while let Some(option) = options.next() {
        let operands = match &*option {
            "limit" => 2,
            "get" | "by" | "store" => 1,
            _ => 0,
        };
        let first = options.index();
        if options.several(operands).is_err() {
            break;
        }
        destination = (&*option == "store").then_some(first).or(destination);
    }
    destination.into_iter().for_each(|index| visit(index, 2));
}

/// Also gives the destination.
fn parse<'a>(c: &Call, a: Args<'a>, may_store: bool) -> Result<(Query<'a>, Option<&'a [u8]>)> {
    let (mut options, mut query, mut destination) = (a.options(2), Query::default(), None);
    // Every key that the pattern can make must have its tag.
    let stays_in_slot = |pattern: &[u8]| {
        let fixed = pattern.split(|&byte| byte == b'*').next().unwrap_or_default();
        pattern == b"#" || hash_tag(fixed).is_some() && slot_of(fixed) == slot_of(&a[1])
    };
    let permit = |option: &str, pattern: &[u8]| match c.may_read(None) {
        _ if c.is_in_cluster() && !stays_in_slot(pattern) => Err(format!(
            "ERR {option} option of SORT denied in Cluster mode when keys formed by the pattern may be in different slots."
        )),
        true => Ok(()),
        false => Err(format!("ERR {option} option of SORT denied due to insufficient ACL permissions.")),
    };
    while let Some(option) = options.next() {
        match &*option {
            "asc" | "desc" => query.descending = &*option == "desc",
            "alpha" => query.alpha = true,
            "limit" if options.left() >= 2 => query.limit = Some((options.int()?, options.int()?)),
            "store" if may_store => destination = Some(options.value()?),
            "by" => {
                let pattern = *query.by.insert(options.value()?);
                if pattern.contains(&b'*') { permit("BY", pattern)? } else { query.unsorted = true }
            }
            "get" => {
                query.gets.push(options.value()?);
                permit("GET", options.last())?;
            }
            _ => return Err(SYNTAX),
        }
    }
    // What is stored or given to a script must not depend on chance.
    query.is_repeatable = destination.is_some() || c.nesting() == Nesting::Script;
    Ok((query, destination))
}

fn sort(c: &mut Call, a: Args, may_store: bool) -> Result {
    let (mut query, destination) = parse(c, a, may_store)?;
    let lookups = if c.is_alone() { 0 } else { query.lookups() };
    if lookups > 0 && (destination.is_some() || c.nesting() != Nesting::None) {
        return Err(Error::MustRunAlone);
    }
    c.count_next(usize::MAX);
    let elements = sort::load(c.db, &a[1], &mut query)?;
    if lookups > 0 {
        let view = if elements.len() * lookups > ALONE_MAX_LOOKUPS { c.fix_view() } else { Err(Error::MustRunAlone) };
        view.inspect_err(|_| c.forget_lookups())?;
    }
    let sorted = Sorted::new(c.db, elements, query)?;
    let Some(destination) = destination else {
        c.out.array(sorted.count());
        return sorted.each(c.db, |_, value| {
            c.out.bulk_or_null(value);
            Ok(())
        });
    };
    let replaced = sorted.store(c.db, destination)?;
    reply_replaced(c, event::LIST, "sortstore", destination, replaced)?;
    restate::value(c, destination)
}
