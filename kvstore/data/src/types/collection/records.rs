//! Goes through a collection's records in the order of their keys.

use super::space::{Space, Stored, Tag};
use crate::limits::{NAME_MAX_BYTES, PREFETCH_MAX_RECORDS};
use crate::prelude::*;
use alloc::collections::VecDeque;
use pavo_store::Cursor;

impl Space {
    /// The records of one tag from `lower` up to, but without, `upper`.
    pub fn records(&self, tag: Tag, lower: &[u8], upper: Option<&[u8]>, direction: Direction) -> Records {
        let prefix = tag.prefix(self.id.unwrap_or(0));
        let bound = |rest: &[u8]| [&prefix[..], &rest[..rest.len().min(NAME_MAX_BYTES + 16)]].concat();
        let (lower, upper) = (bound(lower), upper.map_or_else(|| prefix_end(&prefix), bound));
        let ended = self.id.is_none() || lower >= upper;
        let (prefix_len, passes_damage) = (prefix.len(), false);
        Records {
            lower,
            upper,
            direction,
            ended,
            passes_damage,
            prefix_len,
            cursor: None,
            staged_writes: 0,
            ahead: None,
        }
    }

    /// The records whose rest starts with `prefix`, from `lower` on.
    pub fn records_with_prefix(&self, tag: Tag, prefix: &[u8], lower: &[u8], direction: Direction) -> Records {
        let upper = prefix.iter().any(|&byte| byte != 0xff).then(|| prefix_end(prefix));
        self.records(tag, lower.max(prefix), upper.as_deref(), direction)
    }
}

pub struct Records {
    lower: Vec<u8>,
    upper: Vec<u8>,
    direction: Direction,
    ended: bool,
    passes_damage: bool,
    prefix_len: usize,
    cursor: Option<Cursor>,
    staged_writes: u64,
    ahead: Option<Ahead>,
}

/// Records whose values have been asked for. Each refill is larger, so a short read wastes little.
#[derive(Default)]
struct Ahead {
    records: VecDeque<(Vec<u8>, Record)>,
    refill: usize,
    key: Vec<u8>,
}

impl Records {
    /// For a caller that will read the values and will not change these records.
    pub fn with_values(mut self, db: &Db, space: &Space) -> Self {
        self.ahead = (!space.is_staged && db.store().wants_prefetch()).then(Ahead::default);
        self
    }

    /// Leaves out the records that damage hides.
    pub fn past_damage(self) -> Self {
        Self { passes_damage: true, ahead: None, ..self }
    }

    /// Gives a record and the rest of its key. The space may be changed between calls.
    pub fn next(&mut self, db: &mut Db, space: &Space) -> Result<Option<(&[u8], Stored)>> {
        db.pace()?;
        if let Some(cursor) = self.cursor.take_if(|_| self.staged_writes != space.staged_writes) {
            match self.direction {
                Direction::Forward => self.lower = [cursor.key(), &[0]].concat(),
                Direction::Backward => self.upper = cursor.key().to_vec(),
            }
        }
        if self.ended {
            return Ok(None);
        }
        self.staged_writes = space.staged_writes;
        let txn = space.txn(db)?;
        let cursor = self.cursor.get_or_insert_with(|| txn.cursor(&self.lower, Some(&self.upper), self.direction));
        if let Some(ahead) = &mut self.ahead {
            if ahead.records.is_empty() {
                ahead.refill = (4 * ahead.refill).clamp(1, PREFETCH_MAX_RECORDS);
                while ahead.records.len() < ahead.refill
                    && let Some(record) = txn.next(cursor)?
                {
                    txn.prefetch_body(&record);
                    ahead.records.push_back((cursor.key()[self.prefix_len..].to_vec(), record));
                }
            }
            let Some((key, record)) = ahead.records.pop_front() else { return Ok(None) };
            ahead.key = key;
            return Ok(Some((&ahead.key, Stored::decode(record)?)));
        }
        let record = if self.passes_damage { txn.next_past_damage(cursor, &mut |_| {})? } else { txn.next(cursor)? };
        self.ended = record.is_none();
        record.map(|record| Ok((&cursor.key()[self.prefix_len..], Stored::decode(record)?))).transpose()
    }
}
