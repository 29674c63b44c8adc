//! The part of the log that lies beyond a block at which the replay had to stop.
//!
//! Its blocks tell damage from a torn end. A repair can also keep some of its batches, though nobody knows which keys the
//! missing ones changed.

use super::record::{Assembler, Logged};
use super::replay::{Replayed, following, read};
use super::{Header, Position};
use crate::address::{Geometry, Lsn, SegmentId};
use crate::class;
use crate::error::Result;
use crate::limits::STRAY_GAP_MAX_SEGMENTS;
use crate::pairs::Pairs;
use crate::raw::RawReader;
use crate::space::Space;
use crate::value::{self, Body, Record};
use alloc::vec::Vec;
use pavo_api::Mapping;

/// No log has so many segments, and another's salt is hardly ever this near.
const SALTS_AHEAD_MAX: u64 = 1 << 20;

/// A whole batch that follows damage in the log.
pub struct Stranded<'a> {
    writes: &'a Pairs,
    /// Unique ids from this one on were given out after the damage, so no batch that has them is missing.
    pub new_ids_from: u64,
    /// It patches a value whose last change is missing, so none of it can be kept.
    pub lacks_base: bool,
}

impl Stranded<'_> {
    /// Each key, with its head unless it is deleted.
    pub fn writes(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        self.writes.iter().map(|(key, value)| (key, value::head(value)))
    }
}

/// Says, for each write of a batch, whether to keep it. Changes to counters are never kept.
pub type Salvage<'a> = &'a mut dyn FnMut(&Stranded<'_>) -> Vec<bool>;

/// Segments of the log that were found by their salts, for where no block names the next segment.
#[derive(Default)]
pub(crate) struct Strays(Vec<Position>);

impl Strays {
    /// Looks at so many blocks of each free segment, and gives up after a long row of segments that are not this log's.
    pub fn find(mapping: &Mapping, geometry: Geometry, (space, salt): (&Space, u64), pages: u32) -> Result<Self> {
        let (mut reader, mut strays, mut misses) = (RawReader::new(mapping, geometry), Vec::new(), 0);
        reader.limit_read_ahead(pages);
        for segment in space.free_segments() {
            misses += 1;
            for page in 0..pages {
                let block = reader.block(segment, page)?.filter(|&(class, _)| class == class::LOG);
                if let Some((header, _)) = block.and_then(|(_, payload)| Header::decode(payload))
                    && header.salt.wrapping_sub(salt) < SALTS_AHEAD_MAX
                {
                    strays.push(Position { segment, next: header.next, salt: header.salt, page: 0 });
                    misses = 0;
                    break;
                }
            }
            if misses == STRAY_GAP_MAX_SEGMENTS {
                break;
            }
        }
        Ok(Self(strays))
    }

    fn first_from(&self, salt: u64) -> Option<Position> {
        let ahead = |stray: &Position| stray.salt.wrapping_sub(salt);
        self.0.iter().copied().filter(|stray| ahead(stray) < SALTS_AHEAD_MAX).min_by_key(ahead)
    }
}

/// Shows `visit` each place in the log from `at` on, with its block if that is whole.
fn walk(
    mapping: &Mapping,
    geometry: Geometry,
    (mut at, strays): (Position, &Strays),
    mut visit: impl FnMut(Position, Option<(Header, &[u8])>),
) -> Result<()> {
    let mut reader = RawReader::new(mapping, geometry);
    while at.segment != SegmentId(0) {
        for page in at.page..geometry.segment_pages() {
            let block = read(&mut reader, Position { page, ..at })?;
            visit(Position { page, ..at }, block);
            at.next = block.map_or(at.next, |(header, _)| header.next);
            if block.is_some_and(|(header, _)| header.ends_segment) {
                break;
            }
        }
        at = following(at);
        if at.segment == SegmentId(0) {
            at = strays.first_from(at.salt).unwrap_or(at);
        }
    }
    Ok(())
}

/// The highest LSN that any block from `at` on calls durable.
pub(crate) fn highest_mark(mapping: &Mapping, geometry: Geometry, at: Position, strays: &Strays) -> Result<Lsn> {
    let mut mark = Lsn(0);
    walk(mapping, geometry, (at, strays), |_, block| mark = block.map_or(mark, |(header, _)| mark.max(header.mark)))?;
    Ok(mark)
}

/// Adds to a replay what `judge` keeps, and says how many whole batches it was shown. Nothing is taken off any count of
/// live bytes, so those may come out too high. `in_runs` looks up a value from before the replay.
pub(crate) fn salvage(
    mapping: &Mapping,
    geometry: Geometry,
    (replayed, strays, seed): (&mut Replayed, &Strays, u64),
    in_runs: &dyn Fn(&[u8]) -> Option<Record>,
    judge: Salvage<'_>,
) -> Result<u64> {
    let (mut assembler, mut writes, mut batches) = (Assembler::default(), Pairs::default(), 0);
    // Whether the block before was whole, and whether the batch so far is.
    let (mut is_joined, mut is_whole, mut new_ids_from) = (false, false, u64::MAX);
    let mut lacks_base = false;
    walk(mapping, geometry, (replayed.end.position, strays), |at, block| {
        let Some((header, data)) = block else {
            is_joined = false;
            return;
        };
        if !is_joined {
            assembler.reset();
            writes.clear();
            (is_whole, lacks_base, new_ids_from) = (header.starts_batch, false, u64::MAX);
        }
        if !replayed.segments.contains(&at.segment) {
            replayed.segments.push(at.segment);
        }
        let take = |logged: Logged<'_>| match logged {
            Logged::Write { key, record, .. } => _ = writes.push(key, record.encoded()),
            Logged::Patch(patch) => {
                let last = replayed.get(seed, patch.key).or_else(|| in_runs(patch.key));
                let record = last.and_then(|last| patch.value(&last).filter(|new| new.pointer() == last.pointer()));
                lacks_base |= record.is_none();
                writes.push(patch.key, record.unwrap_or_else(|| Record::new(patch.head, Body::Inline(&[]))).encoded());
            }
            Logged::End { next_id, .. } => {
                if core::mem::replace(&mut is_whole, true) {
                    let kept = judge(&Stranded { writes: &writes, new_ids_from, lacks_base });
                    for ((key, value), _) in writes.iter().zip(kept).filter(|&(_, is_kept)| is_kept && !lacks_base) {
                        replayed.insert(geometry, seed, key, value);
                    }
                    batches += 1;
                }
                writes.clear();
                lacks_base = false;
                replayed.next_id = replayed.next_id.max(next_id);
                new_ids_from = if next_id == 0 { new_ids_from } else { new_ids_from.min(next_id) };
            }
        };
        is_joined = assembler.feed(geometry.page(at.segment, at.page), &header, data, take).is_ok();
    })?;
    Ok(batches)
}
