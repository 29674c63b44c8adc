//! The slots of a large set, and the debris that a large pop leaves in them.
//!
//! - Slots have no gaps, since the last member moves into one that is freed. A name's record leads back to each.
//! - Without debris, a member's rank is its slot. With debris, a [`Shuffle`] gives each slot a rank, and only those ranked
//!   below the length hold members. So a pop of any size only lowers the length.
//! - While there is debris, each change leaves the members in a uniformly random order, for the next pop to take the last.
//! - Debris is reclaimed from the last rank down, which leaves every other member at its rank.

use super::Dictionary;
use super::shuffle::Shuffle;
use crate::codec::fields::damaged;
use crate::limits::PREFETCH_MAX_RECORDS;
use crate::prelude::*;
use crate::types::collection::space::Tag;
use alloc::borrow::ToOwned;

impl<const IS_SET: bool> Dictionary<IS_SET> {
    #[inline]
    pub(super) fn has_debris(&self) -> bool {
        IS_SET && self.space.debris > 0
    }

    pub(super) fn slots(&self) -> u64 {
        self.summary.len + self.space.debris
    }

    fn slot_at(&self, rank: u64) -> u64 {
        if self.has_debris() { self.shuffle.slot_at(rank, self.slots()) } else { rank }
    }

    /// Whether the name whose record has this ordinal has been popped.
    #[inline]
    pub fn is_debris(&self, slot: u64) -> bool {
        self.has_debris() && self.shuffle.rank_of(slot, self.slots()) >= self.summary.len
    }

    /// Reads a set's member at a rank below the length.
    pub fn member_at(&self, db: &mut Db, rank: u64, member: &mut Vec<u8>) -> Result {
        if !self.summary.indexed {
            self.pairs().nth(rank as usize).ok_or_else(damaged)?.1.name.clone_into(member);
            return Ok(());
        }
        let stored = self.space.find(db, Tag::Slot, &self.slot_at(rank).to_be_bytes())?.ok_or_else(damaged)?;
        self.space.read(db, &stored, member)
    }

    /// Empties a slot, and gives the name that it had.
    fn take_slot(&mut self, db: &mut Db, slot: u64) -> Result<Vec<u8>> {
        self.space.take(db, Tag::Slot, &slot.to_be_bytes()).map(|(_, name)| name)
    }

    /// For a set without debris, and the slot after its last.
    pub(super) fn add_slot(&mut self, db: &mut Db, slot: u64, name: &[u8]) -> Result {
        self.space.write(db, Tag::Name, name, slot, &[])?;
        self.space.add(db, Tag::Slot, &slot.to_be_bytes(), 0, name)
    }

    fn fill_slot(&mut self, db: &mut Db, slot: u64, name: &[u8]) -> Result {
        self.space.write(db, Tag::Name, name, slot, &[])?;
        self.space.write(db, Tag::Slot, &slot.to_be_bytes(), 0, name)
    }

    fn move_slot(&mut self, db: &mut Db, from: u64, to: u64) -> Result {
        if from == to { Ok(()) } else { self.take_slot(db, from).and_then(|name| self.fill_slot(db, to, &name)) }
    }

    /// Deletes both records of what a slot has.
    fn clear_slot(&mut self, db: &mut Db, slot: u64) -> Result {
        self.take_slot(db, slot).and_then(|name| self.space.delete(db, Tag::Name, &name))
    }

    /// For a member whose name's record has been deleted. The caller lowers the length.
    pub(super) fn free_slot(&mut self, db: &mut Db, slot: u64) -> Result {
        self.take_slot(db, slot)?;
        // The last member takes its place, and the last debris that member's.
        let (last_member, last_rank) = (self.slot_at(self.summary.len - 1), self.slot_at(self.slots() - 1));
        self.move_slot(db, last_member, slot)?;
        self.move_slot(db, last_rank, last_member)?;
        self.move_slot(db, self.slots() - 1, last_rank)
    }

    /// Adds a member in place of some debris, which is its own if it has the slot `old`. The caller raises the length.
    #[cold]
    pub(super) fn add_over_debris(&mut self, db: &mut Db, name: &[u8], old: Option<u64>) -> Result {
        let rank = db.random(self.summary.len + 1);
        let (next, chosen) = (self.slot_at(self.summary.len), self.slot_at(rank));
        self.clear_slot(db, old.unwrap_or(next))?;
        self.move_slot(db, next, old.unwrap_or(next))?;
        self.move_slot(db, chosen, next)?;
        self.space.debris -= 1;
        self.fill_slot(db, chosen, name)
    }

    /// Shows `visit` so many random members of a large set, and makes debris of them. Some must be left.
    pub fn cut_random(&mut self, db: &mut Db, count: u64, visit: &mut dyn FnMut(&[u8])) -> Result {
        if !self.has_debris() {
            self.shuffle = Shuffle::new(db.random(u64::MAX), self.slots());
        }
        (self.summary.len, self.space.debris) = (self.summary.len - count, self.space.debris + count);
        self.space.changed = true;
        let (ranks, mut member) = (self.summary.len..self.summary.len + count, Vec::new());
        for (done, rank) in ranks.clone().enumerate() {
            db.pace()?;
            if done.is_multiple_of(PREFETCH_MAX_RECORDS) {
                self.space.prefetch(db, Tag::Slot, (rank..ranks.end).map(|rank| self.slot_at(rank).to_be_bytes()));
            }
            self.member_at(db, rank, &mut member)?;
            visit(&member);
        }
        Ok(())
    }

    pub(super) fn reclaim_last(&mut self, db: &mut Db) -> Result {
        let (last, slot) = (self.slots() - 1, self.slot_at(self.slots() - 1));
        self.clear_slot(db, slot)?;
        self.space.debris -= 1;
        self.move_slot(db, last, slot)
    }

    /// Brings in the slots that are reclaimed next.
    pub(super) fn prefetch_debris(&self, db: &mut Db) {
        let ranks = (self.summary.len..self.slots()).rev();
        self.space.prefetch(db, Tag::Slot, ranks.map(|rank| self.slot_at(rank).to_be_bytes()));
    }
}
