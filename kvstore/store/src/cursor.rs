//! Merges a transaction's batch, L0 and the runs into one ordered view.
//!
//! A run's walk goes round damaged blocks. The cursor fails only when it comes to keys that one of them may have held.
//!
//! - A source is queued at most once, and the nearest is passed only if there is one.
//! - The order of a run's keys comes from the volume, so it is never asserted.

use crate::address::Lsn;
use crate::codec::compare;
use crate::direction::Direction;
use crate::error::{Error, Result};
use crate::limits::RUNS_MAX;
use crate::log::HEADER_BYTES;
use crate::memtable::{Memtable, Place};
use crate::tree::{Depth, Detour, Gap, Gaps, Walker};
use crate::txn::{Txn, pace};
use crate::value::{self, Record};
use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cmp::Ordering;
use core::ops::Bound;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::{Mapping, PageNo};

const SOURCES_MAX: usize = 2 + RUNS_MAX;
/// What starting a walk costs, in lookups.
const SEARCHES_PER_START: u32 = 4;
/// For a caller that reads bodies from the log, those of each source's next few entries are warmed, up to a length.
const WARMED_BODIES: usize = 4;
const WARMED_BODY_MAX_BYTES: usize = 2048;

/// A table or a run, at the entry that it has next.
enum Source {
    Memtable { table: Arc<Memtable>, place: Place, key: Vec<u8>, record: Record, lsn: Lsn },
    Run { walker: Walker, depth: Depth },
}

/// Where a cursor reads, and the bound at which it stops.
#[derive(Clone, Copy)]
struct Scope<'a> {
    mapping: &'a Mapping,
    end: Option<&'a [u8]>,
}

type OnGap<'a, 'f> = Option<&'a mut (dyn FnMut(&Gap) + 'f)>;

/// The sources as one, with only the newest version of each key.
struct Merge {
    direction: Direction,
    /// Newest first.
    sources: Vec<Source>,
    /// Those that have not run out, the nearest last. No two are at the same key.
    queue: [u8; SOURCES_MAX],
    queued: usize,
    /// For each source, how many bodies have been warmed from its next entry on.
    warmed: [u8; SOURCES_MAX],
    /// The cursor has passed the nearest source's key. The source moves on only when another entry is asked for, so a
    /// caller that wants one key does not pay for the next leaf.
    is_nearest_passed: bool,
    /// That of the version which the sources are from.
    spills: u64,
    /// The version's that may matter, and those that the walks have come to.
    gaps: Gaps,
}

pub struct Cursor {
    direction: Direction,
    /// The last key passed, or before the first the bound to start from.
    key: Vec<u8>,
    record: Record,
    has_start: bool,
    has_moved: bool,
    /// The bound to stop at.
    end: Option<Vec<u8>>,
    merge: Option<Merge>,
    failure: Option<Error>,
    /// The gaps that the caller has been told of. A block that was given up may be used, and damaged, again.
    passed: BTreeSet<(PageNo, Vec<u8>)>,
}

impl Source {
    #[inline]
    fn key(&self) -> &[u8] {
        match self {
            Self::Memtable { key, .. } => key,
            Self::Run { walker, .. } => walker.key(),
        }
    }

    /// Says whether there is another entry.
    #[inline]
    fn advance(&mut self, Scope { mapping, end }: Scope<'_>, direction: Direction, gaps: &mut Gaps) -> Result<bool> {
        match self {
            Self::Memtable { table, place, key, record, lsn } => {
                Ok(table.step(*place, direction, key, record).map(|found| (*place, *lsn) = found).is_some())
            }
            Self::Run { walker, depth } => {
                walker
                    .advance(mapping)
                    .or_else(|_| walker.detour(mapping, None, Detour { depth: *depth, end, gaps }))?;
                Ok(walker.leaf().is_some())
            }
        }
    }

    /// The entry's value, of which the transaction takes note.
    #[inline]
    fn read(&self, txn: &Txn<'_>) -> &[u8] {
        match self {
            Self::Memtable { record, lsn, .. } => {
                txn.saw(*lsn);
                record.encoded()
            }
            Self::Run { walker, .. } => {
                if let Some((advice, leaf)) = txn.advice.zip(walker.leaf()) {
                    txn.store.mapping.advise(leaf, advice);
                }
                walker.value()
            }
        }
    }
}

impl Merge {
    fn add(&mut self, scope: Scope<'_>, source: Source) -> Result<()> {
        debug_assert!(self.sources.len() < SOURCES_MAX);
        self.sources.push(source);
        self.enqueue(scope, self.sources.len() as u8 - 1)
    }

    /// Of two sources at one key, the older moves on.
    #[inline]
    fn enqueue(&mut self, scope: Scope<'_>, mut number: u8) -> Result<()> {
        let mut at = self.queued;
        while at > 0 {
            let other = self.queue[at - 1];
            let [ours, theirs] = [number, other].map(|number| self.sources[usize::from(number)].key());
            match self.direction.order(ours, theirs) {
                Ordering::Less => break,
                Ordering::Greater => {}
                Ordering::Equal => {
                    (self.queue[at - 1], number) = (number.min(other), number.max(other));
                    if !self.sources[usize::from(number)].advance(scope, self.direction, &mut self.gaps)? {
                        return Ok(());
                    }
                }
            }
            at -= 1;
        }
        debug_assert!(!self.queue[..self.queued].contains(&number), "source {number} is queued twice");
        for place in &mut self.queue[at..=self.queued] {
            core::mem::swap(place, &mut number);
        }
        self.queued += 1;
        Ok(())
    }

    #[inline]
    fn move_on(&mut self, scope: Scope<'_>) -> Result<()> {
        if core::mem::take(&mut self.is_nearest_passed) {
            debug_assert!(self.queued > 0, "a source was passed that is not queued");
            self.queued -= 1;
            let number = self.queue[self.queued];
            self.warmed[usize::from(number)] = self.warmed[usize::from(number)].saturating_sub(1);
            if self.sources[usize::from(number)].advance(scope, self.direction, &mut self.gaps)? {
                self.enqueue(scope, number)?;
            }
        }
        Ok(())
    }

    /// Bodies are scattered over the log, so each would otherwise wait for memory by itself.
    #[inline(never)]
    fn warm_bodies(&mut self, mapping: &Mapping) {
        let warm = |value: &[u8]| {
            if let Some((link, offset, len)) = value::place_in_log(value) {
                mapping.warm(link.page(), 0, 1);
                mapping.warm(link.page(), HEADER_BYTES + offset, len.min(WARMED_BODY_MAX_BYTES));
            }
        };
        for number in self.queue[..self.queued].iter().rev().take(WARMED_BODIES).map(|&number| usize::from(number)) {
            let by = usize::from(self.warmed[number])..WARMED_BODIES;
            self.warmed[number] += match &self.sources[number] {
                _ if by.is_empty() => 0,
                Source::Memtable { table, place, .. } => table.peek(*place, self.direction, by, warm),
                Source::Run { walker, .. } => by.map_while(|by| walker.peek(by)).map(warm).count(),
            } as u8;
        }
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
            record: Record::TOMBSTONE,
            has_start: start.is_some(),
            has_moved: false,
            end: end.map(<[u8]>::to_vec),
            merge: None,
            failure: None,
            passed: BTreeSet::new(),
        }
    }

    /// The key of the record that was last given.
    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    /// The record that [`Txn::advance`] has come to.
    #[inline]
    pub fn record(&self) -> &Record {
        &self.record
    }

    fn bound(&self) -> Bound<&[u8]> {
        match self.direction {
            _ if self.has_moved => Bound::Excluded(&self.key),
            Direction::Forward => Bound::Included(&self.key),
            Direction::Backward if self.has_start => Bound::Excluded(&self.key),
            Direction::Backward => Bound::Unbounded,
        }
    }

    /// Whether the gap may cover a key that the cursor has yet to come to, or the one that it is at.
    fn meets(&self, gap: &Gap) -> bool {
        match self.direction {
            Direction::Forward => gap.meets(&self.key, self.end.as_deref()),
            Direction::Backward => {
                let upper = (self.has_start || self.has_moved).then_some(&self.key[..]);
                gap.meets(self.end.as_deref().unwrap_or_default(), upper)
            }
        }
    }

    fn open(&self, txn: &mut Txn<'_>) -> Result<Merge> {
        let (version, mapping, direction) = (txn.version().clone(), &*txn.store.mapping, self.direction);
        let (sources, queue, spills) = (Vec::with_capacity(2 + version.roots.len()), [0; SOURCES_MAX], version.spills);
        let gaps = version.gaps.iter().filter(|gap| self.meets(gap)).cloned().collect();
        let mut merge =
            Merge { direction, sources, queue, queued: 0, warmed: [0; _], is_nearest_passed: false, spills, gaps };
        let (scope, end) = (Scope { mapping, end: self.end.as_deref() }, self.end.as_deref());
        for table in [Some(&version.active), version.frozen.as_ref()].into_iter().flatten() {
            let (mut key, mut record) = (Vec::new(), Record::TOMBSTONE);
            if let Some((place, lsn)) = table.seek(self.bound(), direction, &mut key, &mut record) {
                merge.add(scope, Source::Memtable { table: table.clone(), place, key, record, lsn })?;
            }
        }
        let start = (self.has_start || self.has_moved).then_some(&self.key[..]);
        let ahead = txn.store.read_ahead_pages.load(Relaxed);
        txn.store.cores.local().count_searches(SEARCHES_PER_START);
        for root in version.roots.iter() {
            let mut walker = Walker::new(root, direction, ahead as usize);
            if walker.start(mapping, root, start).is_err() {
                walker.detour(
                    mapping,
                    Some((root, start)),
                    Detour { depth: root.depth, end, gaps: &mut merge.gaps },
                )?;
            }
            let mut has_entry = walker.leaf().is_some();
            let mut source = Source::Run { walker, depth: root.depth };
            if has_entry && self.has_moved && source.key() == self.key {
                has_entry = source.advance(scope, direction, &mut merge.gaps)?;
            }
            if has_entry {
                merge.add(scope, source)?;
            }
        }
        Ok(merge)
    }

    /// After an error the cursor stays failed, so that it cannot skip what it could not read.
    #[inline]
    pub(crate) fn advance(&mut self, txn: &mut Txn<'_>, on_gap: OnGap<'_, '_>) -> Result<bool> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        self.next_live(txn, on_gap).inspect_err(|failure| self.failure = Some(failure.clone()))
    }

    fn next_live(&mut self, txn: &mut Txn<'_>, mut on_gap: OnGap<'_, '_>) -> Result<bool> {
        // A table that has been spilled would otherwise stay in memory for as long as the cursor does.
        if self.merge.as_ref().is_none_or(|merge| merge.spills != txn.version().spills) {
            self.merge = Some(self.open(txn)?);
        }
        while self.next_entry(txn, on_gap.as_deref_mut())? {
            pace(self.key.len())?;
            if self.record.is_live() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Deals with the gaps that begin before the next entry, or before the end if there is none. Says whether that entry
    /// is under one.
    #[cold]
    fn pass_gaps(&mut self, txn: &Txn<'_>, next: Option<(&[u8], Depth)>, mut on_gap: OnGap<'_, '_>) -> Result<bool> {
        let is_reached = |gap: &Gap| match (next, self.direction) {
            (None, _) => true,
            (Some((key, _)), Direction::Forward) => gap.lower() <= key,
            (Some((key, _)), Direction::Backward) => gap.upper().is_none_or(|upper| key < upper),
        };
        let gaps = &self.merge.as_ref().expect("it was opened").gaps;
        for gap in gaps.iter().filter(|gap| is_reached(gap)) {
            if self.meets(gap) && (on_gap.is_none() || self.passed.insert((gap.page(), gap.lower().to_vec()))) {
                txn.store.note_error(&gap.error());
                on_gap.as_mut().ok_or(gap.error())?(gap);
            }
        }
        Ok(next.is_some_and(|(key, depth)| gaps.iter().any(|gap| gap.depth < depth && gap.covers(key))))
    }

    #[inline]
    fn next_entry(&mut self, txn: &mut Txn<'_>, on_gap: OnGap<'_, '_>) -> Result<bool> {
        let own = if txn.batch.writes.is_empty() { None } else { txn.batch.seek(self.bound(), self.direction) };
        let merge = self.merge.as_mut().expect("it was opened");
        merge.move_on(Scope { mapping: &txn.store.mapping, end: self.end.as_deref() })?;
        if txn.has_read_log.get() {
            merge.warm_bodies(&txn.store.mapping);
        }
        let (nearest, bytes) = (merge.nearest(), &txn.batch.bytes);
        let next = match (own.map(|write| write.key(bytes)), nearest.map(Source::key)) {
            (None, None) => None,
            (None, Some(key)) => Some((key, Ordering::Greater)),
            (Some(own), None) => Some((own, Ordering::Less)),
            (Some(own), Some(key)) => match self.direction.order(own, key) {
                Ordering::Greater => Some((key, Ordering::Greater)),
                order => Some((own, order)),
            },
        };
        let is_forward = self.direction == Direction::Forward;
        let is_within = |key: &[u8]| self.end.as_ref().is_none_or(|end| compare(key, end).is_lt() == is_forward);
        let Some((key, own_order)) = next.filter(|(key, _)| is_within(key)) else {
            return if merge.gaps.is_empty() { Ok(false) } else { self.pass_gaps(txn, None, on_gap) };
        };
        match own.filter(|_| own_order.is_le()) {
            Some(write) => self.record = write.record(bytes),
            None => self.record.set(nearest.expect("the key is its").read(txn)),
        }
        if merge.gaps.is_empty() {
            self.key.clear();
            self.key.extend_from_slice(key);
            merge.is_nearest_passed = own_order.is_ge();
        } else {
            let depth = match nearest {
                Some(&Source::Run { depth, .. }) if own_order.is_gt() => depth,
                _ => Depth::TOP,
            };
            let key = key.to_vec();
            merge.is_nearest_passed = own_order.is_ge();
            if self.pass_gaps(txn, Some((&key, depth)), on_gap)? {
                self.record = Record::TOMBSTONE;
            }
            self.key = key;
        }
        self.has_moved = true;
        Ok(true)
    }
}
