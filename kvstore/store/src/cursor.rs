//! Merges a transaction's batch, L0 and the levels into one ordered view.

use crate::address::Lsn;
use crate::codec::compare;
use crate::error::{Error, Result};
use crate::memtable::{Memtable, Place};
use crate::tree::Walker;
use crate::txn::Txn;
use crate::value::Record;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cmp::Ordering;
use core::ops::Bound;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::{PageNo, runtime};

/// A long run of tombstones lets other fibers in this often.
const TOMBSTONES_PER_TURN: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

enum Feed {
    Table(Arc<Memtable>, Place),
    Level(Walker, PageNo),
}

/// A table or a level, and the entry that it has next.
struct Source {
    feed: Feed,
    key: Vec<u8>,
    record: Record,
    lsn: Lsn,
}

pub struct Cursor {
    direction: Direction,
    /// The last key passed, or before the first the bound to start from.
    key: Vec<u8>,
    has_start: bool,
    has_moved: bool,
    /// The bound to stop at.
    end: Option<Vec<u8>>,
    /// Newest first. One that has run out is removed.
    sources: Option<Vec<Source>>,
    failure: Option<Error>,
}

impl Source {
    /// Says whether there is another entry.
    fn advance(&mut self, txn: &Txn<'_>, direction: Direction) -> Result<bool> {
        Ok(match &mut self.feed {
            Feed::Table(table, place) => table
                .step(*place, direction, &mut self.key, &mut self.record)
                .map(|found| (*place, self.lsn) = found)
                .is_some(),
            Feed::Level(walker, leaf) => {
                walker.advance(&txn.store.mapping)?;
                walker.load(&txn.store.mapping, &mut self.key, &mut self.record)?.map(|page| *leaf = page).is_some()
            }
        })
    }
}

impl Cursor {
    pub(crate) fn new(lower: &[u8], upper: Option<&[u8]>, direction: Direction) -> Self {
        let (start, end) = if direction == Direction::Forward { (Some(lower), upper) } else { (upper, Some(lower)) };
        Self {
            direction,
            key: start.unwrap_or_default().to_vec(),
            has_start: start.is_some(),
            has_moved: false,
            end: end.map(<[u8]>::to_vec),
            sources: None,
            failure: None,
        }
    }

    /// The key of the record that was last given.
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    fn bound(&self) -> Bound<&[u8]> {
        match self.direction {
            _ if self.has_moved => Bound::Excluded(&self.key),
            Direction::Forward => Bound::Included(&self.key),
            Direction::Backward if self.has_start => Bound::Excluded(&self.key),
            Direction::Backward => Bound::Unbounded,
        }
    }

    fn is_past_end(&self, key: &[u8]) -> bool {
        self.end.as_ref().is_some_and(|end| compare(key, end).is_ge() == (self.direction == Direction::Forward))
    }

    /// `Less` if `a` is met first.
    fn order(&self, a: &[u8], b: &[u8]) -> Ordering {
        if self.direction == Direction::Forward { compare(a, b) } else { compare(b, a) }
    }

    fn open(&self, txn: &mut Txn<'_>) -> Result<Vec<Source>> {
        let (version, mapping) = (txn.version().clone(), &txn.store.mapping);
        let mut sources = Vec::with_capacity(4);
        for table in [Some(&version.active), version.frozen.as_ref()].into_iter().flatten() {
            let (mut key, mut record) = (Vec::new(), Record::TOMBSTONE);
            if let Some((place, lsn)) = table.seek(self.bound(), self.direction, &mut key, &mut record) {
                sources.push(Source { feed: Feed::Table(table.clone(), place), key, record, lsn });
            }
        }
        let (start, ahead) = (self.has_start.then_some(&self.key[..]), txn.store.read_ahead_pages.load(Relaxed));
        for root in version.roots.iter().filter(|root| root.link.is_some()) {
            let walker = Walker::seek(mapping, root, start, self.direction, ahead as usize)?;
            let (mut key, mut record) = (Vec::new(), Record::TOMBSTONE);
            if let Some(leaf) = walker.load(mapping, &mut key, &mut record)? {
                sources.push(Source { feed: Feed::Level(walker, leaf), key, record, lsn: Lsn(0) });
            }
        }
        Ok(sources)
    }

    /// After an error the cursor stays failed, so that it cannot skip what it could not read.
    pub(crate) fn next(&mut self, txn: &mut Txn<'_>) -> Result<Option<Record>> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let next = self.sources.take().map_or_else(|| self.open(txn), Ok).and_then(|mut sources| {
            let next = self.next_live(txn, &mut sources);
            self.sources = Some(sources);
            next
        });
        next.inspect_err(|failure| self.failure = Some(failure.clone()))
    }

    fn next_live(&mut self, txn: &mut Txn<'_>, sources: &mut Vec<Source>) -> Result<Option<Record>> {
        let mut skipped = 0;
        loop {
            match self.next_entry(txn, sources)? {
                Some(record) if !record.is_live() => skipped += 1,
                other => return Ok(other),
            }
            if skipped % TOMBSTONES_PER_TURN == 0 {
                runtime().yield_now();
            }
        }
    }

    fn next_entry(&mut self, txn: &mut Txn<'_>, sources: &mut Vec<Source>) -> Result<Option<Record>> {
        // Sources move on only now, so a caller that wants one key does not pay for the next leaf.
        for index in (0..sources.len()).rev() {
            let source = &mut sources[index];
            if self.has_moved && source.key == self.key && !source.advance(txn, self.direction)? {
                sources.remove(index);
            }
        }
        let nearest =
            sources.iter().reduce(|best, next| if self.order(&next.key, &best.key).is_lt() { next } else { best });
        let own = if txn.batch.writes.is_empty() { None } else { txn.batch.seek(self.bound(), self.direction) };
        let bytes = &txn.batch.bytes;
        let own = own.filter(|write| nearest.is_none_or(|source| self.order(write.key(bytes), &source.key).is_le()));
        let (key, record) = match (own, nearest) {
            (Some(write), _) => (write.key(bytes), write.record(bytes)),
            (None, Some(source)) => (&source.key[..], source.record.clone()),
            (None, None) => return Ok(None),
        };
        if self.is_past_end(key) {
            return Ok(None);
        }
        if let Some(source) = nearest.filter(|_| own.is_none()) {
            txn.saw(source.lsn);
            if let (Feed::Level(_, leaf), Some(claim)) = (&source.feed, txn.claim) {
                txn.store.mapping.claim(*leaf, claim);
            }
        }
        self.key.clear();
        self.key.extend_from_slice(key);
        self.has_moved = true;
        Ok(Some(record))
    }
}
