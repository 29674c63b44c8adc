//! The manifest: everything that a commit makes durable. Numbers are varints unless a width is given.
//!
//! ```text
//! manifest:  point | durable LSN | next unique id | mid-spill u8 | roots | gaps | table | notes | snapshots
//! point:     LSN | 64 signed counters | log segment | the one after it | salt u64 | page
//! roots:     as `tree/roots.rs` draws them
//! gaps:      count | count * gap, as `tree/gap.rs` draws it
//! table:     as `space/stored.rs` draws it
//! notes:     count | count * (name | value), each a length and bytes
//! snapshots: count | count * (name | slot u8 | created, in microseconds since 1970 | point | roots | gaps
//!            | known problems | its table's blob)
//! ```
//!
//! Format 1 has no mirrors, gaps or known problems.
//!
//! In each manifest that is written, the base is durable, and notes are held back only beside the snapshot, with the
//! empty name, that their tentative change started from. One that is read may be damaged, so nothing is asserted of it.

use crate::address::{Lsn, SegmentId};
use crate::blob::Blob;
use crate::codec::{Reader, Writer};
use crate::error::Result;
use crate::limits::SNAPSHOTS_MAX;
use crate::log::{Counters, Point, Position};
use crate::space::{Epoch, SegmentTable, StoredTable};
use crate::superblock::Superblock;
use crate::tree::{Gap, Gaps, Roots};
use crate::version::Version;
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use pavo_api::Mapping;

/// Present from the salvage of a damaged log until the end of the repair.
pub(crate) const REPAIR_NOTE: &str = "repairing";

#[derive(Clone, Debug)]
pub(crate) struct Snapshot {
    pub name: Vec<u8>,
    /// Its bit in each segment's pins.
    pub slot: u8,
    pub created_unix_micros: u64,
    pub point: Point,
    pub roots: Roots,
    pub gaps: Gaps,
    /// How many problems a repair has found in it and listed. A snapshot cannot be changed, so they stay.
    pub known_problems: u64,
    pub table: Blob,
    /// It is left out of the manifest, so it ends with this boot at the latest.
    pub is_temporary: bool,
    /// Held by its readers, in place of the current epoch. So a long read keeps nothing else from being freed.
    pub readers: Arc<Epoch>,
}

/// The part of the manifest that the operator changes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Catalog {
    pub notes: BTreeMap<String, Vec<u8>>,
    /// The notes that are part of a tentative change, as they were before it. The manifest gets these.
    pub notes_before: Vec<(String, Option<Vec<u8>>)>,
    pub snapshots: Vec<Arc<Snapshot>>,
}

#[derive(Debug, Default)]
pub(crate) struct Manifest {
    /// The levels hold every batch up to here, and replay starts here.
    pub base: Point,
    /// A replay that ends before this has met damage.
    pub durable: Lsn,
    pub next_id: u64,
    /// The levels also hold some writes from after `base`, which only a full replay makes whole.
    pub is_mid_spill: bool,
    pub roots: Roots,
    pub gaps: Gaps,
    pub table: StoredTable,
    pub catalog: Arc<Catalog>,
}

impl Point {
    fn encode(&self, out: &mut Vec<u8>) {
        out.varint(self.lsn.0);
        self.counters.0.iter().for_each(|&counter| out.signed(counter));
        out.varint(self.position.segment.0.into());
        out.varint(self.position.next.0.into());
        out.u64(self.position.salt);
        out.varint(self.position.page.into());
    }

    fn decode(from: &mut Reader<'_>) -> Option<Self> {
        let (lsn, mut counters) = (Lsn(from.varint()?), Counters::default());
        for counter in &mut counters.0 {
            *counter = from.signed()?;
        }
        let (segment, next) = (SegmentId(from.varint()? as u32), SegmentId(from.varint()? as u32));
        Some(Self {
            lsn,
            counters,
            position: Position { segment, next, salt: from.u64()?, page: from.varint()? as u32 },
        })
    }
}

fn encode_levels(roots: &Roots, gaps: &Gaps, out: &mut Vec<u8>) {
    roots.encode(out);
    out.length(gaps.len());
    gaps.iter().for_each(|gap| gap.encode(out));
}

fn decode_levels(from: &mut Reader<'_>, format: u32) -> Option<(Roots, Gaps)> {
    let roots = Roots::decode(from, format)?;
    let count = if format > 1 { from.length()? } else { 0 };
    Some((roots, (0..count).map(|_| Gap::decode(from).map(Arc::new)).collect::<Option<_>>()?))
}

impl Snapshot {
    fn encode(&self, out: &mut Vec<u8>) {
        out.string(&self.name);
        out.u8(self.slot);
        out.varint(self.created_unix_micros);
        self.point.encode(out);
        encode_levels(&self.roots, &self.gaps, out);
        out.varint(self.known_problems);
        self.table.encode(out);
    }

    fn decode(from: &mut Reader<'_>, format: u32) -> Option<Self> {
        let name = from.string()?.to_vec();
        let slot = from.u8().filter(|&slot| usize::from(slot) < SNAPSHOTS_MAX)?;
        let (created_unix_micros, point) = (from.varint()?, Point::decode(from)?);
        let (roots, gaps) = decode_levels(from, format)?;
        let known_problems = if format > 1 { from.varint()? } else { 0 };
        let (table, readers) = (Blob::decode(from)?, Arc::default());
        Some(Self {
            name,
            slot,
            created_unix_micros,
            point,
            roots,
            gaps,
            known_problems,
            table,
            is_temporary: false,
            readers,
        })
    }

    pub fn version(&self) -> Version {
        Version { roots: self.roots.clone(), gaps: self.gaps.clone(), ..Version::default() }
    }

    pub fn read_table(&self, mapping: &Mapping) -> Result<SegmentTable> {
        SegmentTable::read(mapping, &self.table)
    }
}

impl Catalog {
    pub fn lasting_notes(&self) -> BTreeMap<&String, &Vec<u8>> {
        let settled = self.notes.iter().filter(|(name, _)| self.notes_before.iter().all(|before| before.0 != **name));
        settled.chain(self.notes_before.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)))).collect()
    }

    pub fn snapshot(&self, name: &[u8]) -> Result<&Arc<Snapshot>> {
        self.snapshots.iter().find(|snapshot| snapshot.name == name).ok_or(crate::Error::NoSuchSnapshot)
    }

    fn decode(from: &mut Reader<'_>, format: u32) -> Option<Self> {
        let mut catalog = Self::default();
        for _ in 0..from.length()? {
            catalog.notes.insert(str::from_utf8(from.string()?).ok()?.into(), from.string()?.to_vec());
        }
        for _ in 0..from.length()? {
            catalog.snapshots.push(Arc::new(Snapshot::decode(from, format)?));
        }
        Some(catalog)
    }
}

impl Manifest {
    pub fn encode(&self) -> Vec<u8> {
        assert!(self.base.lsn <= self.durable, "the levels hold batches that are not durable");
        assert!(self.catalog.notes_before.is_empty() || self.catalog.snapshot(b"").is_ok(), "no change is tentative");
        let mut out = Vec::new();
        self.base.encode(&mut out);
        out.varint(self.durable.0);
        out.varint(self.next_id);
        out.u8(self.is_mid_spill.into());
        encode_levels(&self.roots, &self.gaps, &mut out);
        self.table.encode(&mut out);
        let notes = self.catalog.lasting_notes();
        out.length(notes.len());
        for (name, value) in notes {
            out.string(name.as_bytes());
            out.string(value);
        }
        let lasting = self.catalog.snapshots.iter().filter(|snapshot| !snapshot.is_temporary);
        out.length(lasting.clone().count());
        lasting.for_each(|snapshot| snapshot.encode(&mut out));
        out
    }

    fn decode(from: &mut Reader<'_>, format: u32) -> Option<Self> {
        let (base, durable, next_id) = (Point::decode(from)?, Lsn(from.varint()?), from.varint()?);
        let (is_mid_spill, (roots, gaps)) = (from.u8()? != 0, decode_levels(from, format)?);
        let (table, catalog) = (StoredTable::decode(from, format)?, Arc::new(Catalog::decode(from, format)?));
        Some(Self { base, durable, next_id, is_mid_spill, roots, gaps, table, catalog })
    }

    pub fn read(mapping: &Mapping, superblock: &Superblock) -> Result<Self> {
        let blob = &superblock.manifest;
        if blob.is_empty() {
            return Ok(Self::default());
        }
        Self::decode(&mut Reader(&blob.read(mapping)?), superblock.format).ok_or_else(|| blob.malformed())
    }
}
