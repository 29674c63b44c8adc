//! Merges a transaction's batch, L0 and the levels into one ordered view.

use crate::address::Lsn;
use crate::class::LEVELS;
use crate::codec::compare;
use crate::error::{Error, Result};
use crate::memtable::{Memtable, Place};
use crate::tree::Walker;
use crate::txn::{Txn, pace};
use crate::value::Record;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cmp::Ordering;
use core::ops::Bound;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::Mapping;

const SOURCES_MAX: usize = 2 + LEVELS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

/// A table or a level, at the entry that it has next.
enum Source {
    Table { table: Arc<Memtable>, place: Place, key: Vec<u8>, record: Record, lsn: Lsn },
    Level(Walker),
}

/// The sources as one, with only the newest version of each key.
struct Merge {
    direction: Direction,
    /// Newest first.
    sources: Vec<Source>,
    /// Those that have not run out, the nearest last. No two are at the same key.
    queue: [u8; SOURCES_MAX],
    queued: usize,
    /// The cursor has passed the nearest source's key. The source moves on only when another entry is asked for, so a
    /// caller that wants one key does not pay for the next leaf.
    is_nearest_passed: bool,
    /// That of the version which the sources are from.
    spills: u64,
}

pub struct Cursor {
    direction: Direction,
    /// The last key passed, or before the first the bound to start from.
    key: Vec<u8>,
    has_start: bool,
    has_moved: bool,
    /// The bound to stop at.
    end: Option<Vec<u8>>,
    merge: Option<Merge>,
    failure: Option<Error>,
}

impl Direction {
    /// `Less` if `a` is met first.
    #[inline]
    fn order(self, a: &[u8], b: &[u8]) -> Ordering {
        if self == Self::Forward { compare(a, b) } else { compare(b, a) }
    }
}

impl Source {
    #[inline]
    fn key(&self) -> &[u8] {
        match self {
            Self::Table { key, .. } => key,
            Self::Level(walker) => walker.key(),
        }
    }

    /// Says whether there is another entry.
    #[inline]
    fn advance(&mut self, mapping: &Mapping, direction: Direction) -> Result<bool> {
        match self {
            Self::Table { table, place, key, record, lsn } => {
                Ok(table.step(*place, direction, key, record).map(|found| (*place, *lsn) = found).is_some())
            }
            Self::Level(walker) => walker.advance(mapping).map(|()| walker.leaf().is_some()),
        }
    }

    /// The entry's value, of which the transaction takes note.
    #[inline]
    fn read(&self, txn: &Txn<'_>) -> &[u8] {
        match self {
            Self::Table { record, lsn, .. } => {
                txn.saw(*lsn);
                record.encoded()
            }
            Self::Level(walker) => {
                if let Some((claim, leaf)) = txn.claim.zip(walker.leaf()) {
                    txn.store.mapping.claim(leaf, claim);
                }
                walker.value()
            }
        }
    }
}

impl Merge {
    fn add(&mut self, mapping: &Mapping, source: Source) -> Result<()> {
        self.sources.push(source);
        self.enqueue(mapping, self.sources.len() as u8 - 1)
    }

    /// Of two sources at one key, the older moves on.
    #[inline]
    fn enqueue(&mut self, mapping: &Mapping, mut number: u8) -> Result<()> {
        let mut at = self.queued;
        while at > 0 {
            let other = self.queue[at - 1];
            let [ours, theirs] = [number, other].map(|number| self.sources[usize::from(number)].key());
            match self.direction.order(ours, theirs) {
                Ordering::Less => break,
                Ordering::Greater => {}
                Ordering::Equal => {
                    (self.queue[at - 1], number) = (number.min(other), number.max(other));
                    if !self.sources[usize::from(number)].advance(mapping, self.direction)? {
                        return Ok(());
                    }
                }
            }
            at -= 1;
        }
        for place in &mut self.queue[at..=self.queued] {
            core::mem::swap(place, &mut number);
        }
        self.queued += 1;
        Ok(())
    }

    #[inline]
    fn move_on(&mut self, mapping: &Mapping) -> Result<()> {
        if core::mem::take(&mut self.is_nearest_passed) {
            self.queued -= 1;
            let number = self.queue[self.queued];
            if self.sources[usize::from(number)].advance(mapping, self.direction)? {
                self.enqueue(mapping, number)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn nearest(&self) -> Option<&Source> {
        self.queue[..self.queued].last().map(|&number| &self.sources[usize::from(number)])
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
            merge: None,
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

    fn open(&self, txn: &mut Txn<'_>) -> Result<Merge> {
        let (version, mapping, direction) = (txn.version().clone(), &txn.store.mapping, self.direction);
        let (sources, queue) = (Vec::with_capacity(4), [0; SOURCES_MAX]);
        let mut merge =
            Merge { direction, sources, queue, queued: 0, is_nearest_passed: false, spills: version.spills };
        for table in [Some(&version.active), version.frozen.as_ref()].into_iter().flatten() {
            let (mut key, mut record) = (Vec::new(), Record::TOMBSTONE);
            if let Some((place, lsn)) = table.seek(self.bound(), direction, &mut key, &mut record) {
                merge.add(mapping, Source::Table { table: table.clone(), place, key, record, lsn })?;
            }
        }
        let start = (self.has_start || self.has_moved).then_some(&self.key[..]);
        let ahead = txn.store.read_ahead_pages.load(Relaxed);
        for root in version.roots.iter().filter(|root| root.link.is_some()) {
            let mut walker = Walker::seek(mapping, root, start, direction, ahead as usize)?;
            if self.has_moved && walker.leaf().is_some() && walker.key() == self.key {
                walker.advance(mapping)?;
            }
            if walker.leaf().is_some() {
                merge.add(mapping, Source::Level(walker))?;
            }
        }
        Ok(merge)
    }

    /// After an error the cursor stays failed, so that it cannot skip what it could not read.
    #[inline]
    pub(crate) fn next(&mut self, txn: &mut Txn<'_>) -> Result<Option<Record>> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let mut record = Record::TOMBSTONE;
        match self.next_live(txn, &mut record) {
            Ok(is_found) => Ok(is_found.then_some(record)),
            Err(failure) => Err(self.failure.insert(failure).clone()),
        }
    }

    fn next_live(&mut self, txn: &mut Txn<'_>, into: &mut Record) -> Result<bool> {
        // A table that has been spilled would otherwise stay in memory for as long as the cursor does.
        if self.merge.as_ref().is_none_or(|merge| merge.spills != txn.version().spills) {
            self.merge = Some(self.open(txn)?);
        }
        while self.next_entry(txn, into)? {
            pace(self.key.len())?;
            if into.is_live() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    #[inline]
    fn next_entry(&mut self, txn: &mut Txn<'_>, into: &mut Record) -> Result<bool> {
        let own = if txn.batch.writes.is_empty() { None } else { txn.batch.seek(self.bound(), self.direction) };
        let merge = self.merge.as_mut().expect("it was opened");
        merge.move_on(&txn.store.mapping)?;
        let (nearest, bytes) = (merge.nearest(), &txn.batch.bytes);
        let (key, own_order) = match (own.map(|write| write.key(bytes)), nearest.map(Source::key)) {
            (None, None) => return Ok(false),
            (None, Some(key)) => (key, Ordering::Greater),
            (Some(own), None) => (own, Ordering::Less),
            (Some(own), Some(key)) => match self.direction.order(own, key) {
                Ordering::Greater => (key, Ordering::Greater),
                order => (own, order),
            },
        };
        if self.end.as_ref().is_some_and(|end| compare(key, end).is_ge() == (self.direction == Direction::Forward)) {
            return Ok(false);
        }
        match own.filter(|_| own_order.is_le()) {
            Some(write) => *into = write.record(bytes),
            None => into.set(nearest.expect("the key is its").read(txn)),
        }
        self.key.clear();
        self.key.extend_from_slice(key);
        (self.has_moved, merge.is_nearest_passed) = (true, own_order.is_ge());
        Ok(true)
    }
}
