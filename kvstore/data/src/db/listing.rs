//! Finds keys. They are in order on the volume, so a prefix or a range reads only its own leaves.

use super::Db;
use crate::codec::{Head, KEY_PREFIX_BYTES, Kind, after_prefix, prefix_end};
use crate::error::Result;
use crate::limits::KEY_MAX_BYTES;
use alloc::vec::Vec;
use core::ops::ControlFlow;
use pavo_api::PageNo;
use pavo_store::Direction;

/// Up to this many keys, a random one is counted out, which gives each the same chance.
const EVEN_CHOICE_MAX_KEYS: i64 = 256;

/// From `lower` up to but not including `upper`.
#[derive(Clone, Copy)]
pub struct KeyRange<'k> {
    pub lower: &'k [u8],
    pub upper: Option<&'k [u8]>,
    pub direction: Direction,
}

impl Db<'_> {
    /// Shows `visit` each key, with its kind unless it has expired. With `damaged`, it goes on past damage and adds the
    /// blocks to that.
    pub fn each_key(
        &mut self,
        KeyRange { lower, upper, direction }: KeyRange,
        mut damaged: Option<&mut Vec<PageNo>>,
        mut visit: impl FnMut(&[u8], Option<Kind>) -> ControlFlow<()>,
    ) -> Result {
        if upper.is_some_and(|upper| upper <= lower) {
            return Ok(());
        }
        // No key is longer, so the rest of a bound decides nothing.
        let space = self.keyspace();
        let bound = |name: &[u8]| space.key(&name[..name.len().min(KEY_MAX_BYTES + 1)]);
        let upper = upper.map_or_else(|| prefix_end(&space.prefix()), bound);
        let mut cursor = self.txn.cursor(&bound(lower), Some(&upper), direction);
        while let Some(record) = match &mut damaged {
            Some(damaged) => self.txn.next_past_damage(&mut cursor, &mut |gap| damaged.push(gap.page()))?,
            None => self.txn.next(&mut cursor)?,
        } {
            self.pace()?;
            let head = Head::decode(record.head())?;
            let kind = (!self.has_passed(head.deadline)).then_some(head.kind);
            if visit(&cursor.key()[KEY_PREFIX_BYTES..], kind).is_break() {
                break;
            }
        }
        Ok(())
    }

    pub fn random_key(&mut self) -> Result<Option<Vec<u8>>> {
        match self.key_count(self.selected) {
            count @ ..=EVEN_CHOICE_MAX_KEYS => {
                let skip = self.random(count.max(1) as u64);
                nth_key(self, b"", None, Direction::Forward, skip)
            }
            _ => descend_at_random(self),
        }
    }
}

/// The live key that has `skip` others before it in the range, or else the last.
fn nth_key(
    db: &mut Db,
    lower: &[u8],
    upper: Option<&[u8]>,
    direction: Direction,
    mut skip: u64,
) -> Result<Option<Vec<u8>>> {
    let mut found = None;
    db.each_key(KeyRange { lower, upper, direction }, Some(&mut Vec::new()), |name, kind| {
        if kind.is_some() {
            found = Some(name.to_vec());
            let Some(left) = skip.checked_sub(1) else { return ControlFlow::Break(()) };
            skip = left;
        }
        ControlFlow::Continue(())
    })?;
    Ok(found)
}

/// Lengthens a prefix by a random byte wherever the keys under it first differ, until one key is left.
fn descend_at_random(db: &mut Db) -> Result<Option<Vec<u8>>> {
    let mut prefix = Vec::new();
    let mut chosen = None;
    loop {
        let end = after_prefix(&prefix);
        let first = nth_key(db, &prefix, end.as_deref(), Direction::Forward, 0)?;
        let Some((first, last)) = first.zip(nth_key(db, &prefix, end.as_deref(), Direction::Backward, 0)?) else {
            return Ok(chosen);
        };
        if first >= last {
            return Ok(Some(first));
        }
        let shared = first.iter().zip(&last).take_while(|(one, other)| one == other).count();
        let highest = last[shared];
        if first.len() == shared && db.random(16) == 0 {
            return Ok(Some(first));
        }
        let lowest = first.get(shared).copied().unwrap_or(0);
        let byte = lowest + db.random(u64::from(highest - lowest) + 1) as u8;
        let from = [&last[..shared], &[byte]].concat();
        let key = nth_key(db, &from, Some(&[&last[..], &[0]].concat()), Direction::Forward, 0)?.unwrap_or(last);
        prefix = key[..=shared].to_vec();
        chosen = Some(key);
    }
}
