//! Rebuilds L0 from the log. It writes nothing.

use super::record::{Assembler, Logged};
use super::{Header, Position};
use crate::address::{Geometry, Lsn, SegmentId};
use crate::class;
use crate::error::{Error, Result};
use crate::manifest::Point;
use crate::memtable::{KeyHash, Table};
use crate::pairs::Pairs;
use crate::raw::RawReader;
use crate::value::{Charge, Record};
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use pavo_api::{Mapping, PageNo};

pub(crate) struct Replayed {
    pub table: Table,
    /// The state after the last whole batch. Its position is where the replay stopped.
    pub end: Point,
    pub next_id: u64,
    /// How the whole batches changed each segment's live bytes.
    pub live_changes: BTreeMap<SegmentId, i64>,
    /// The segments that a second replay would need.
    pub segments: Vec<SegmentId>,
    pub blocks: u64,
    /// The highest LSN that any block past the end calls durable. If it is beyond the end, the log is damaged.
    pub mark: Lsn,
}

impl Replayed {
    pub fn stopped_at(&self, geometry: Geometry) -> PageNo {
        geometry.page(self.end.position.segment, self.end.position.page)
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
}

fn read<'a>(reader: &'a mut RawReader<'_>, at: Position) -> Result<Option<(Header, &'a [u8])>> {
    let block = reader.block(at.segment, at.page)?.filter(|&(class, _)| class == class::LOG);
    Ok(block.and_then(|(_, payload)| Header::decode(payload)).filter(|(header, _)| header.salt == at.salt))
}

/// The start of the following segment. Only that segment's own blocks know which comes after it.
fn following(at: Position) -> Position {
    Position { segment: at.next, next: SegmentId(0), salt: at.salt.wrapping_add(1), page: 0 }
}

/// Replays the batches after `start`, up to and including `last`.
pub(crate) fn replay(mapping: &Mapping, geometry: Geometry, start: &Point, last: Lsn, seed: u64) -> Result<Replayed> {
    let result = Replayed {
        table: Table::default(),
        end: start.clone(),
        next_id: 0,
        live_changes: BTreeMap::new(),
        segments: Vec::new(),
        blocks: 0,
        mark: Lsn(0),
    };
    let mut at = start.position;
    if at.segment == SegmentId(0) {
        return Ok(result);
    }
    let mut replay = Replay { result, geometry, seed, last, writes: Pairs::default(), dead: Vec::new() };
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
        assembler
            .feed(page, &header, data, |record| replay.take(record))
            .map_err(|_| Error::Damaged { page, what: "a log record is malformed" })?;
        replay.result.blocks += 1;
        at.next = header.next;
        at.page = if header.ends_segment { geometry.segment_pages() } else { at.page + 1 };
    }
    replay.result.end.position = at;
    replay.result.mark = highest_mark(&mut reader, geometry, at)?;
    Ok(replay.result)
}

/// Looks at every block of this log from `at` on, for as long as the chain of segments can be followed.
fn highest_mark(reader: &mut RawReader<'_>, geometry: Geometry, mut at: Position) -> Result<Lsn> {
    let mut mark = Lsn(0);
    while at.segment != SegmentId(0) {
        for page in at.page..geometry.segment_pages() {
            if let Some((header, _)) = read(reader, Position { page, ..at })? {
                mark = mark.max(header.mark);
                at.next = header.next;
            }
        }
        at = following(at);
    }
    Ok(mark)
}

impl Replay {
    fn take(&mut self, logged: Logged<'_>) {
        match logged {
            _ if self.result.end.lsn >= self.last => {}
            Logged::Write { key, record, dead, .. } => {
                self.writes.push(key, record.encoded());
                self.dead.extend(dead);
            }
            Logged::End { next_id, changes } => self.end_batch(next_id, changes),
        }
    }

    fn end_batch(&mut self, next_id: u64, changes: &[(u8, i64)]) {
        let result = &mut self.result;
        result.end.lsn.0 += 1;
        result.end.counters.apply(changes);
        result.next_id = result.next_id.max(next_id);
        let mut record = Record::TOMBSTONE;
        for (key, value) in self.writes.iter() {
            record.load(value).expect("the assembler made it");
            result.table.insert(key, KeyHash::new(key, self.seed), &record, true, result.end.lsn);
            if let Some(charge) = record.charge(key, self.geometry) {
                *result.live_changes.entry(charge.segment).or_default() += i64::from(charge.bytes);
            }
        }
        self.writes.clear();
        for charge in self.dead.drain(..) {
            *result.live_changes.entry(charge.segment).or_default() -= i64::from(charge.bytes);
        }
    }
}
