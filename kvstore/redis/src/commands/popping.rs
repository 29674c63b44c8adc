//! What lists and sorted sets share: popping from the first of several keys, and waiting for one.

use crate::prelude::*;
use core::ops::Range;
use core::time::Duration;

/// An argument that must be `least` or more.
pub fn at_least(a: Args, index: usize, least: i64, error: &'static str) -> Result<u64> {
    let number = a.int_or(index, error)?;
    if number < least { Err(error.into()) } else { Ok(number as u64) }
}

/// The count that a pop may have after its key.
pub fn optional_count(a: Args) -> Result<Option<u64>> {
    (a.len() > 2).then(|| at_least(a, 2, 0, "ERR value is out of range, must be positive")).transpose()
}

/// `numkeys key [key ...] side [COUNT count]`, from argument `at`. Gives the keys' places, the side and the count.
pub fn parse_multi_pop<S>(a: Args, at: usize, side: fn(Args, usize) -> Result<S>) -> Result<(Range<usize>, S, u64)> {
    let end = (at + 1).saturating_add(at_least(a, at, 1, "ERR numkeys should be greater than 0")? as usize);
    let (side, mut count) = (side(a, end)?, 1);
    if end + 1 < a.len() {
        if !a.is(end + 1, "count") || end + 2 == a.len() {
            return Err(SYNTAX);
        }
        count = at_least(a, end + 2, 1, "ERR count should be greater than 0")?;
    }
    if end + 3 < a.len() { Err(SYNTAX) } else { Ok((at + 1..end, side, count)) }
}

#[derive(Clone, Copy)]
pub enum Wait {
    No,
    /// `None` is for ever.
    For(Option<Duration>),
}

/// Lets `pop` reply from the first of the keys that exists. With none, it waits if it may.
pub fn pop_first(
    c: &mut Call,
    a: Args,
    (kind, keys): (Kind, Range<usize>),
    wait: Wait,
    pop: impl FnOnce(&mut Call, &[u8]) -> Result,
) -> Result {
    if let Some(key) = c.woken_by() {
        return pop(c, &key);
    }
    for key in keys.clone().map(|index| a.at(index)) {
        if c.find_as(key, kind)?.is_some() {
            return pop(c, key);
        }
        c.pace()?;
    }
    match wait {
        Wait::For(timeout) if c.may_block() => return c.block(kind, keys.map(|index| a.at(index)), timeout, None),
        _ => c.out.null_array(),
    }
    Ok(())
}
