//! What lists and sorted sets share: popping from the first of several keys, and waiting for one.

use super::prelude::*;
use core::time::Duration;

/// The count that a pop may have after its key.
pub fn optional_count(a: Args) -> Result<Option<u64>> {
    (a.len() > 2).then(|| a.options(2).at_least(0, "ERR value is out of range, must be positive")).transpose()
}

/// `numkeys key [key ...] side [COUNT count]`. Gives the keys, the side and the count.
pub fn parse_multi_pop<'a, S: Copy>(
    mut options: Options<'a>,
    sides: &[(&str, S)],
) -> Result<(impl Names<'a> + use<'a, S>, S, u64)> {
    let count = options.at_least(1, "ERR numkeys should be greater than 0")?;
    let (keys, side) = (options.several(count as usize)?, options.choice(sides).ok_or(SYNTAX)?);
    let count = if options.take("count") { options.at_least(1, "ERR count should be greater than 0")? } else { 1 };
    options.end().map(|()| (keys, side, count))
}

/// The keys of a command that ends with its timeout.
pub fn parse_blocking_pop<'a>(a: Args<'a>) -> Result<(impl Names<'a>, Wait)> {
    Ok((a.from(1).take(a.len() - 2), Wait::For(a.timeout(a.len() - 1)?)))
}

/// The count of a primary's pop whose reply could be larger than memory.
pub fn large_count(a: Args) -> Option<i64> {
    a.get(2).and_then(parse_integer).filter(|&count| count > 1 && a.len() == 3)
}

#[derive(Clone, Copy)]
pub enum Wait {
    No,
    /// `None` is for ever.
    For(Option<Duration>),
}

/// Lets `pop` reply from the first of the keys that exists. With none, it waits if it may.
pub fn pop_first<'k>(
    c: &mut Call,
    kind: Kind,
    keys: impl Names<'k>,
    wait: Wait,
    pop: impl FnOnce(&mut Call, &[u8]) -> Result,
) -> Result {
    if let Some(key) = c.woken_by() {
        return pop(c, &key);
    }
    for key in keys.clone() {
        if c.db.find_as(key, kind)?.is_some() {
            return pop(c, key);
        }
        c.db.pace()?;
    }
    match wait {
        Wait::For(timeout) if c.may_block() => return c.block(kind, keys, timeout, None),
        _ => c.out.null_array(),
    }
    Ok(())
}
