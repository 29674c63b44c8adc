//! Commands that find keys. Keys are in order on the volume, so a prefix or a range reads only its own leaves.
//!
//! `KEYS` and `SCAN` list all that can be read. Where damage may hide keys, their array has an error in place of those.

use crate::layout::{KEY_PREFIX_BYTES, keys_counter};
use crate::prelude::*;
use crate::scan::write_cursor;
use core::ops::ControlFlow;
use pavo_api::PageNo;

/// Up to this many keys, `RANDOMKEY` counts its way to one, which gives each the same chance.
const EVEN_CHOICE_MAX_KEYS: i64 = 256;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data("keys", 2, READ | OPTIMISTIC | DANGEROUS, Keys::NONE, keys, "pattern", "Returns the keys that match, in order."),
    Command::data("scan", -2, READ, Keys::NONE, scan, "cursor [MATCH pattern] [COUNT count] [TYPE type]", "Returns keys in order, a few at a time."),
    Command::data("randomkey", 1, READ, Keys::NONE, randomkey, "", "Returns some key."),
];

/// Shows `visit` each key from `lower` up to but not including `upper`, with its kind unless it has expired.
pub fn each_key(
    c: &mut Call,
    lower: &[u8],
    upper: Option<&[u8]>,
    direction: Direction,
    visit: impl FnMut(&mut Call, &[u8], Option<Kind>) -> ControlFlow<()>,
) -> Result {
    each_readable_key(c, (lower, upper, direction), None, visit)
}

/// With `damaged`, it goes on past damage and adds the blocks to that.
fn each_readable_key(
    c: &mut Call,
    (lower, upper, direction): (&[u8], Option<&[u8]>, Direction),
    mut damaged: Option<&mut Vec<PageNo>>,
    mut visit: impl FnMut(&mut Call, &[u8], Option<Kind>) -> ControlFlow<()>,
) -> Result {
    if upper.is_some_and(|upper| upper <= lower) {
        return Ok(());
    }
    // No key is longer, so the rest of a bound decides nothing.
    let space = c.keyspace();
    let bound = |name: &[u8]| space.key(&name[..name.len().min(limits::KEY_MAX_BYTES + 1)]);
    let upper = upper.map_or_else(|| prefix_end(&space.prefix()), bound);
    let mut cursor = c.txn.cursor(&bound(lower), Some(&upper), direction);
    while let Some(record) = match &mut damaged {
        Some(damaged) => c.txn.next_past_damage(&mut cursor, &mut |gap| damaged.push(gap.page()))?,
        None => c.txn.next(&mut cursor)?,
    } {
        c.pace()?;
        let head = Head::decode(record.head())?;
        let kind = (!c.has_passed(head.deadline)).then_some(head.kind);
        if visit(c, &cursor.key()[KEY_PREFIX_BYTES..], kind).is_break() {
            break;
        }
    }
    Ok(())
}

/// The first name after all that start with `prefix`, if there is one.
fn after_prefix(prefix: &[u8]) -> Option<Vec<u8>> {
    prefix.iter().any(|&byte| byte != 0xff).then(|| prefix_end(prefix))
}

/// Says how many elements it has added to the reply.
fn reply_damage<'p>(c: &mut Call, damaged: impl Iterator<Item = &'p PageNo>) -> usize {
    damaged
        .map(|page| c.out.error(format!("IOERR block {page} is damaged, so keys may be missing from this list")))
        .count()
}

fn keys(c: &mut Call, a: Args) -> Result {
    let (at, mut count, mut damaged) = (c.out.bytes().len(), 0, Vec::new());
    let prefix = glob::prefix(&a[1]);
    let end = after_prefix(&prefix);
    each_readable_key(c, (&prefix, end.as_deref(), Direction::Forward), Some(&mut damaged), |c, name, kind| {
        if kind.is_some() && glob::matches(&a[1], name) {
            c.out.bulk(name);
            count += 1;
        }
        ControlFlow::Continue(())
    })?;
    count += reply_damage(c, damaged.iter());
    c.out.insert(at, |out| out.array(count));
    Ok(())
}

fn scan(c: &mut Call, a: Args) -> Result {
    let scan = Scan::parse(a, 1)?;
    let prefix = scan.prefix();
    // A place is the last damaged block that the scan has told of, then the next key.
    let place = scan.resume(c)?.unwrap_or_default();
    let (told, start) =
        place.split_first_chunk().map_or((0, &[][..]), |(told, start)| (u64::from_le_bytes(*told), start));
    let (start, end, mut damaged) = (start.max(&prefix), after_prefix(&prefix), Vec::new());
    let (at, mut count, mut left, mut next) = (c.out.bytes().len(), 0, scan.count, None);
    each_readable_key(c, (start, end.as_deref(), Direction::Forward), Some(&mut damaged), |c, name, kind| {
        if left == 0 || c.out.bytes().len() - at > limits::BUFFERED_REPLY_MAX_BYTES {
            next = Some(name.to_vec());
            return ControlFlow::Break(());
        }
        left -= 1;
        let is_wanted =
            |kind: Kind| scan.type_name.is_none_or(|name| name.eq_ignore_ascii_case(kind.name().as_bytes()));
        if kind.is_some_and(is_wanted) && scan.matches(name) {
            c.out.bulk(name);
            count += 1;
        }
        ControlFlow::Continue(())
    })?;
    count += reply_damage(c, damaged.iter().filter(|page| page.0 != told));
    let next = next.map(|name| [&damaged.last().map_or(0, |page| page.0).to_le_bytes()[..], &name].concat());
    c.out.insert(at, |out| {
        write_cursor(&c.server.cursors, out, next.as_deref());
        out.array(count);
    });
    Ok(())
}

/// The live key that has `skip` others before it in the range, or else the last.
fn nth_key(
    c: &mut Call,
    lower: &[u8],
    upper: Option<&[u8]>,
    direction: Direction,
    mut skip: u64,
) -> Result<Option<Vec<u8>>> {
    let mut found = None;
    each_readable_key(c, (lower, upper, direction), Some(&mut Vec::new()), |_, name, kind| {
        if kind.is_some() {
            found = Some(name.to_vec());
            let Some(left) = skip.checked_sub(1) else { return ControlFlow::Break(()) };
            skip = left;
        }
        ControlFlow::Continue(())
    })?;
    Ok(found)
}

fn randomkey(c: &mut Call, _: Args) -> Result {
    let key = match c.txn.counter(keys_counter(c.client.db)) {
        count @ ..=EVEN_CHOICE_MAX_KEYS => {
            let skip = c.random(count.max(1) as u64);
            nth_key(c, b"", None, Direction::Forward, skip)?
        }
        _ => descend_at_random(c)?,
    };
    c.out.bulk_or_null(key);
    Ok(())
}

/// Lengthens a prefix by a random byte wherever the keys under it first differ, until one key is left.
fn descend_at_random(c: &mut Call) -> Result<Option<Vec<u8>>> {
    let mut prefix = Vec::new();
    let mut chosen = None;
    loop {
        let end = after_prefix(&prefix);
        let first = nth_key(c, &prefix, end.as_deref(), Direction::Forward, 0)?;
        let Some((first, last)) = first.zip(nth_key(c, &prefix, end.as_deref(), Direction::Backward, 0)?) else {
            return Ok(chosen);
        };
        if first >= last {
            return Ok(Some(first));
        }
        let shared = first.iter().zip(&last).take_while(|(one, other)| one == other).count();
        let highest = last[shared];
        if first.len() == shared && c.random(16) == 0 {
            return Ok(Some(first));
        }
        let lowest = first.get(shared).copied().unwrap_or(0);
        let byte = lowest + c.random(u64::from(highest - lowest) + 1) as u8;
        let from = [&last[..shared], &[byte]].concat();
        let key = nth_key(c, &from, Some(&[&last[..], &[0]].concat()), Direction::Forward, 0)?.unwrap_or(last);
        prefix = key[..=shared].to_vec();
        chosen = Some(key);
    }
}
