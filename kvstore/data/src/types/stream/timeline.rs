//! A group's pending entries in the order of their delivery, which puts those that were released first.
//!
//! A group gets one when it first needs that order, so others do not pay for it. The keys of its tree are
//!
//! ```text
//! delivered at: u64 BE | turn: u64 BE | entry id
//! ```
//!
//! Turns count deliveries, and order those of one millisecond. One from before the timeline has turn 0.

use super::{EntryId, Group, Pending, Stream};
use crate::codec::fields::{Fields, damaged, put_number, put_numbers};
use crate::prelude::*;
use crate::types::collection::Walk;
use crate::types::collection::tree::Tree;

#[derive(Default)]
pub struct Timeline {
    released: u64,
    turns: u64,
    tree: Tree,
}

/// For the value that the tree of pending entries has.
fn key_of(id: EntryId, value: &[u8]) -> Result<Vec<u8>> {
    let mut fields = Fields(value);
    let [_, delivered_ms, _] = fields.numbers()?;
    let turn = if fields.0.is_empty() { 0 } else { fields.number()? };
    Ok([&delivered_ms.to_be_bytes()[..], &turn.to_be_bytes(), &id.key()].concat())
}

impl Timeline {
    pub(super) fn decode(fields: &mut Fields) -> Result<Self> {
        let [released, turns] = fields.numbers()?;
        Ok(Self { released, turns, tree: Tree::decode(fields)? })
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        put_numbers(out, [self.released, self.turns]);
        self.tree.encode(out);
    }

    fn count(&mut self, stream: &mut Stream, value: &[u8], change: i64) -> Result {
        if Pending::decode(value)?.is_released() {
            self.released = self.released.wrapping_add_signed(change);
            stream.released = stream.released.wrapping_add_signed(change);
            stream.create();
        }
        Ok(())
    }

    /// Follows a pending entry from one value to another, and appends its turn to the new one.
    #[cold]
    pub(super) fn replace(
        &mut self,
        db: &mut Db,
        stream: &mut Stream,
        id: EntryId,
        old: Option<&[u8]>,
        new: Option<&mut Vec<u8>>,
    ) -> Result {
        if let Some(old) = old {
            self.tree.remove(db, &mut stream.space, &key_of(id, old)?)?.ok_or_else(damaged)?;
            self.count(stream, old, -1)?;
        }
        let Some(new) = new else { return Ok(()) };
        self.turns += 1;
        put_number(new, self.turns);
        self.tree.put(db, &mut stream.space, &key_of(id, new)?, &[])?;
        self.count(stream, new, 1)
    }

    pub(super) fn destroy(mut self, db: &mut Db, stream: &mut Stream) -> Result {
        stream.released -= self.released;
        self.tree.clear(db, &mut stream.space)
    }
}

impl Group {
    /// Says whether it had none.
    #[cold]
    pub(super) fn start_timeline(&mut self, db: &mut Db, stream: &mut Stream) -> Result<bool> {
        if self.timeline.is_some() {
            return Ok(false);
        }
        let (mut timeline, mut walk) = (Timeline::default(), Walk::new(0..self.pending.len(), false));
        while let Some((key, value)) = walk.next(db, &mut (&self.pending, &mut stream.space))? {
            timeline.tree.put(db, &mut stream.space, &key_of(EntryId::from_key(key)?, value)?, &[])?;
        }
        self.timeline = Some(timeline);
        Ok(true)
    }

    pub fn released_count(&self) -> u64 {
        self.timeline.as_ref().map_or(0, |timeline| timeline.released)
    }

    /// Takes a step of a walk over the timeline's ranks, of which there are as many as pending entries.
    pub fn next_in_time(
        &self,
        db: &mut Db,
        stream: &mut Stream,
        walk: &mut Walk,
    ) -> Result<Option<(EntryId, Pending)>> {
        let Some(timeline) = &self.timeline else { return Ok(None) };
        let Some((key, _)) = walk.next(db, &mut (&timeline.tree, &mut stream.space))? else { return Ok(None) };
        let id = EntryId::from_key(key.get(16..).unwrap_or_default())?;
        Ok(Some((id, self.pending(db, stream, id)?.ok_or_else(damaged)?)))
    }
}
