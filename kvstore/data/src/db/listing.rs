//! Finds keys. They are in order on the volume, so a prefix or a range reads only its own leaves. Where a cluster has
//! them in the order of their slots, that holds for a slot instead.

use super::Db;
use crate::codec::{Head, Kind, after_prefix, prefix_end};
use crate::error::Result;
use crate::limits::KEY_MAX_BYTES;
use alloc::vec::Vec;
use core::ops::{ControlFlow, RangeInclusive};
use pavo_api::PageNo;
use pavo_store::Direction;

/// Up to this many keys, a random one is counted out, which gives each the same chance.
const EVEN_CHOICE_MAX_KEYS: i64 = 256;

type Visit<'a> = &'a mut dyn FnMut(&[u8], Option<Kind>) -> ControlFlow<()>;

/// From `lower` up to but not including `upper`, in the order of the keyspace.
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
        damaged: Option<&mut Vec<PageNo>>,
        mut visit: impl FnMut(&[u8], Option<Kind>) -> ControlFlow<()>,
    ) -> Result {
        // No key is longer, so the rest of a bound decides nothing.
        let space = self.keyspace();
        let bound = |name: &[u8]| space.key(&name[..name.len().min(KEY_MAX_BYTES + 1)]);
        let upper = upper.map_or_else(|| prefix_end(&space.prefix()), bound);
        self.walk((&bound(lower), &upper, direction), damaged, &mut visit)
    }

    /// Shows `visit` the live keys of a slot from a name on, for as long as it says yes.
    pub fn each_in_slot(&mut self, slot: u16, from: &[u8], visit: &mut dyn FnMut(&[u8]) -> bool) -> Result {
        self.each_in_slots(slot..=slot, from, &mut |name, kind| {
            if kind.is_none() || visit(name) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })
    }

    /// Shows `visit` each key from a name in the first of these slots on, with its kind unless it has expired.
    pub fn each_in_slots(&mut self, slots: RangeInclusive<u16>, from: &[u8], visit: Visit) -> Result {
        let space = self.keyspace();
        assert!(space.has_slots(), "only a cluster's keys have slots");
        let (lower, last) = ([&space.slot_prefix(*slots.start()), from].concat(), space.slot_prefix(*slots.end()));
        self.walk((&lower, &prefix_end(&last), Direction::Forward), None, visit)
    }

    /// Between keys of the store.
    fn walk(
        &mut self,
        (lower, upper, direction): (&[u8], &[u8], Direction),
        mut damaged: Option<&mut Vec<PageNo>>,
        visit: Visit,
    ) -> Result {
        if upper <= lower {
            return Ok(());
        }
        let (space, mut cursor) = (self.keyspace(), self.txn.cursor(lower, Some(upper), direction));
        while let Some(record) = match &mut damaged {
            Some(damaged) => self.txn.next_past_damage(&mut cursor, &mut |gap| damaged.push(gap.page()))?,
            None => self.txn.next(&mut cursor)?,
        } {
            self.pace()?;
            let head = Head::decode(record.head())?;
            let kind = (!self.has_passed(head.deadline)).then_some(head.kind);
            if visit(space.name_in(cursor.key()), kind).is_break() {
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
            _ if self.keyspace().has_slots() => {
                // Some name has each slot, so this starts at a random one.
                let (start, skip) = (self.random(u64::MAX).to_le_bytes(), self.random(16));
                let found = nth_key(self, &start, None, Direction::Forward, skip)?;
                if found.is_some() { Ok(found) } else { nth_key(self, b"", None, Direction::Forward, skip) }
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
