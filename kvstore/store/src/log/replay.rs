//! Rebuilds L0 from the log. It writes nothing.

use super::Point;
use super::record::{Assembler, Logged};
use super::{Header, Position};
use crate::address::{Geometry, Lsn, SegmentId};
use crate::class;
use crate::error::{Error, Result};
use crate::memtable::{Entries, KeyHash};
use crate::pairs::Pairs;
use crate::raw::RawReader;
use crate::value::{Charge, Record};
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use pavo_api::{Mapping, PageNo};

pub(crate) struct Replayed {
    pub table: Entries,
    /// The state after the last whole batch. Its position is where the replay stopped.
    pub end: Point,
    pub next_id: u64,
    /// How the whole batches changed each segment's live bytes.
    pub live_changes: BTreeMap<SegmentId, i64>,
    /// The segments that a second replay would need.
    pub segments: Vec<SegmentId>,
    pub blocks: u64,
}

impl Replayed {
    pub fn stopped_at(&self, geometry: Geometry) -> PageNo {
        geometry.page(self.end.position.segment, self.end.position.page)
    }

    /// The key's last value, if a batch here has written it.
    pub(super) fn get(&self, seed: u64, key: &[u8]) -> Option<Record> {
        let mut record = Record::TOMBSTONE;
        self.table.get(key, KeyHash::new(key, seed), &mut record).map(|_| record)
    }

    pub(super) fn insert(&mut self, geometry: Geometry, seed: u64, key: &[u8], value: &[u8]) {
        let mut record = Record::TOMBSTONE;
        record.load(value).expect("the assembler made it");
        self.table.insert(key, KeyHash::new(key, seed), &record, true, self.end.lsn);
        if let Some(charge) = record.charge(key, geometry).filter(|_| record.hunks().is_empty()) {
            *self.live_changes.entry(charge.segment).or_default() += i64::from(charge.bytes);
        }
    }
}

struct Replay {
    result: Replayed,
    geometry: Geometry,
    seed: u64,
    last: Lsn,
    /// The batch that has not ended yet.
    writes: Pairs,
    dead: Vec<Charge>,
    has_stray_patch: bool,
}

/// `None` if no whole block of this log is there.
pub(super) fn read<'a>(reader: &'a mut RawReader<'_>, at: Position) -> Result<Option<(Header, &'a [u8])>> {
    let block = reader.block(at.segment, at.page)?.filter(|&(class, _)| class == class::LOG);
    Ok(block.and_then(|(_, payload)| Header::decode(payload)).filter(|(header, _)| header.salt == at.salt))
}

/// The start of the following segment. Only that segment's own blocks know which comes after it.
pub(super) fn following(at: Position) -> Position {
    Position { segment: at.next, next: SegmentId(0), salt: at.salt.wrapping_add(1), page: 0 }
}

/// Replays the batches after `start`, up to and including `last`.
pub(crate) fn replay(mapping: &Mapping, geometry: Geometry, start: &Point, last: Lsn, seed: u64) -> Result<Replayed> {
    let result = Replayed {
        table: Entries::default(),
        end: start.clone(),
        next_id: 0,
        live_changes: BTreeMap::new(),
        segments: Vec::new(),
        blocks: 0,
    };
    let mut at = start.position;
    if at.segment == SegmentId(0) {
        return Ok(result);
    }
    let mut replay =
        Replay { result, geometry, seed, last, writes: Pairs::default(), dead: Vec::new(), has_stray_patch: false };
    let (mut reader, mut assembler) = (RawReader::new(mapping, geometry), Assembler::default());
    if at.page > 0 {
        replay.result.segments.push(at.segment);
    }
    loop {
        if at.page == geometry.segment_pages() {
            at = following(at);
        }
        let Some((header, data)) = read(&mut reader, at)? else { break };
        if at.page == 0 {
            replay.result.segments.push(at.segment);
        }
        let page = geometry.page(at.segment, at.page);
        if assembler.feed(page, &header, data, |record| replay.take(record)).is_err() || replay.has_stray_patch {
            return Err(Error::Damaged { page, what: "a log record is malformed" });
        }
        replay.result.blocks += 1;
        at.next = header.next;
        at.page = if header.ends_segment { geometry.segment_pages() } else { at.page + 1 };
    }
    replay.result.end.position = at;
    Ok(replay.result)
}

impl Replay {
    fn take(&mut self, logged: Logged<'_>) {
        match logged {
            _ if self.result.end.lsn >= self.last => {}
            Logged::Write { key, record, dead, .. } => {
                self.writes.push(key, record.encoded());
                self.dead.extend(dead);
            }
            Logged::Patch(patch) => {
                match patch.value(&self.result.get(self.seed, patch.key).unwrap_or(Record::TOMBSTONE)) {
                    Some(record) => _ = self.writes.push(patch.key, record.encoded()),
                    None => self.has_stray_patch = true,
                }
            }
            Logged::End { next_id, changes } => self.end_batch(next_id, changes),
        }
    }

    fn end_batch(&mut self, next_id: u64, changes: &[(u8, i64)]) {
        let result = &mut self.result;
        result.end.lsn.0 += 1;
        result.end.counters.apply(changes);
        result.next_id = result.next_id.max(next_id);
        self.writes.iter().for_each(|(key, value)| result.insert(self.geometry, self.seed, key, value));
        self.writes.clear();
        for charge in self.dead.drain(..) {
            *result.live_changes.entry(charge.segment).or_default() -= i64::from(charge.bytes);
        }
    }
}
