//! Deadlines. A key whose deadline has passed counts as missing at once, so nothing depends on when it is deleted.
//!
//! No deadline in a database's index is below its `earliest`, except between [`Deadlines::take`] and the end of that
//! pass. So a pass starts after the tombstones that earlier passes left.
//!
//! A deadline that is renewed again and again, as a session's is, would move its entry each time. So a small string's
//! entry stays where it is, with a *lead* on the deadline, as long as that is small beside the time that is left. If the
//! reaper comes to such an entry, it writes the key again with none.

use super::{Db, unix_millis};
use crate::codec::{Entry, Head, Kind, prefix_end, split_deadline_key};
use crate::error::Result;
use crate::limits::{DATABASES, LEAD_DIVISOR, LED_BODY_MAX_BYTES, STEP_BYTES, STEP_RECORDS};
use alloc::vec::Vec;
use core::sync::atomic::AtomicI64;
use core::sync::atomic::Ordering::SeqCst;
use pavo_api::sync::WaitQueue;
use pavo_store::Direction;

#[derive(Default)]
pub struct Deadlines {
    earliest: [AtomicI64; DATABASES],
    /// Woken when the next deadline comes sooner.
    pub work: WaitQueue,
}

impl Deadlines {
    #[inline]
    pub fn expect(&self, database: usize, deadline: i64) {
        let earliest = &self.earliest[database];
        if earliest.load(SeqCst) > deadline && earliest.fetch_min(deadline, SeqCst) > deadline {
            self.work.wake_all();
        }
    }

    pub fn expect_any(&self) {
        (0..DATABASES).for_each(|database| self.expect(database, 0));
    }

    pub fn next(&self) -> i64 {
        self.earliest.iter().map(|earliest| earliest.load(SeqCst)).min().unwrap_or(i64::MAX)
    }

    /// Starts a pass, if a key of the database may have expired, and says from which deadline on.
    pub fn take(&self, database: usize) -> Option<i64> {
        let earliest = &self.earliest[database];
        (earliest.load(SeqCst) < unix_millis()).then(|| earliest.swap(i64::MAX, SeqCst))
    }
}

/// A batch's worth of expired keys.
#[derive(Default)]
pub struct Due {
    pub keys: Vec<Vec<u8>>,
    /// The deadline and the key at which to go on, if there are more.
    pub resume: Option<(i64, Vec<u8>)>,
}

impl Db<'_> {
    #[inline(always)]
    pub fn has_passed(&mut self, deadline: Option<i64>) -> bool {
        deadline.is_some_and(|deadline| self.now() > deadline && !self.follows_primary())
    }

    /// Whether a key that is given this deadline is deleted instead. A primary says itself when its keys go.
    pub fn has_come(&mut self, deadline: i64) -> bool {
        deadline <= if self.follows_primary() { 0 } else { self.now() }
    }

    /// The lead with which a key that is written can keep its entry in the index, or 0.
    #[inline]
    pub(super) fn lead_after(&mut self, old: &Head, new: &Head, body_len: usize) -> u32 {
        let (Some(listed), Some(deadline)) = (old.listing().due, new.deadline) else { return 0 };
        let Ok(lead @ 1..) = u32::try_from(deadline.saturating_sub(listed)) else { return 0 };
        let is_cheap = new.kind == Kind::String && body_len <= LED_BODY_MAX_BYTES;
        if is_cheap && i64::from(lead) <= listed.saturating_sub(self.now()) / LEAD_DIVISOR { lead } else { 0 }
    }

    /// Gives a key that was found a deadline that has not passed, or none.
    pub fn set_deadline(&mut self, key: &[u8], entry: &Entry, deadline: Option<i64>) -> Result {
        let body = self.body(&entry.record)?;
        self.put(key, Head { deadline, ..entry.head() }, &body)
    }

    /// Lists the keys that have expired or have a part that may have, from this place in the deadline index on.
    pub fn due(&mut self, deadline: i64, key: &[u8]) -> Result<Due> {
        let (space, mut due, mut bytes) = (self.keyspace(), Due::default(), 0);
        let end = prefix_end(&space.deadlines_prefix());
        let mut cursor = self.txn.cursor(&space.deadline_key(deadline, key), Some(&end), Direction::Forward);
        while self.txn.next_past_damage(&mut cursor, &mut |_| {})?.is_some() {
            let (deadline, key) = split_deadline_key(cursor.key())?;
            if !self.has_passed(Some(deadline)) {
                self.dataset.deadlines.expect(self.selected, deadline);
                break;
            }
            if due.keys.len() == STEP_RECORDS || bytes >= STEP_BYTES.min(self.store().batch_max_bytes() / 8) {
                due.resume = Some((deadline, key.into()));
                break;
            }
            bytes += key.len() + 64;
            due.keys.push(key.into());
        }
        self.prefetch(due.keys.iter().map(Vec::as_slice), false);
        Ok(due)
    }

    /// Deletes the key if its deadline has passed. Gives its kind if it stays and is due. One that damage has taken is
    /// left to a repair.
    pub(crate) fn reap(&mut self, key: &[u8]) -> Result<Option<Kind>> {
        let entry = match self.entry(key) {
            Err(_) if self.txn.is_lost(&self.scratch.key) => None,
            found => found?,
        };
        let Some(entry) = entry else { return Ok(None) };
        if self.has_passed(entry.deadline) {
            return self.remove(key).map(|_| None);
        }
        if entry.head().lead > 0 && self.has_passed(entry.head().listing().due) {
            return self.set_deadline(key, &entry, entry.deadline).map(|()| None);
        }
        Ok(self.has_passed(entry.head().due()).then_some(entry.kind))
    }
}
