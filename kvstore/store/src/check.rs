//! Verifies a volume without writing to it: every block that a reader or a recovery could need, and the counts that
//! decide what is freed.

use crate::address::{Geometry, Link, Lsn, SegmentId};
use crate::error::{Error, OpenError, Result};
use crate::insist::insist;
use crate::limits::PROBLEMS_LISTED_MAX;
use crate::log::{self, Witness, read_raw_body};
use crate::manifest::{Manifest, REPAIR_NOTE, Snapshot};
use crate::memtable::{KeyHash, Memtable};
use crate::options::Options;
use crate::pairs::Pairs;
use crate::recovery::{load_space, lost_batches};
use crate::space::{SegmentTable, Space};
use crate::superblock::{Copies, Superblock};
use crate::tree::inspect::{Fault, Inspector, inspect, shown};
use crate::tree::{Root, Roots};
use crate::value::{Body, Record};
use crate::version::Version;
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt::Display;
use pavo_api::block::BLOCK_BYTES;
use pavo_api::sync::ReadMostly;
use pavo_api::{Mapping, turn};

const SEED: u64 = 0;

/// It is told how many of how many entries are done.
pub type Progress<'a> = &'a mut dyn FnMut(u64, u64);

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// The first thousand.
    pub problems: Vec<String>,
    pub problems_total: u64,
    /// The snapshots whose problems a repair has listed, and which have no others.
    pub flawed_snapshots: Vec<Vec<u8>>,
    /// Blocks read, counting one again for each body in it.
    pub blocks: u64,
    /// Live keys, those of snapshots included.
    pub records: u64,
    pub snapshots: u64,
}

impl Report {
    fn note(&mut self, problem: impl Display) {
        self.problems_total += 1;
        if self.problems.len() < PROBLEMS_LISTED_MAX {
            self.problems.push(format!("{problem}"));
        }
    }
}

/// Reads the live data or a snapshot, and counts what is there.
pub(crate) struct Audit<'a> {
    mapping: &'a Mapping,
    geometry: Geometry,
    version: &'a Version,
    /// What has been found of the run that is being read.
    run: Root,
    body: Vec<u8>,
    on_entry: &'a mut dyn FnMut(),
    pub reads_bodies: bool,
    pub report: Report,
    pub roots: Roots,
    pub live_bytes: BTreeMap<SegmentId, i64>,
}

impl<'a> Audit<'a> {
    /// The version's L0 tables must be empty, or hashed as [`check`] does.
    pub fn new(mapping: &'a Mapping, geometry: Geometry, version: &'a Version, on_entry: &'a mut dyn FnMut()) -> Self {
        let (roots, report, live_bytes) = (Roots::default(), Report::default(), BTreeMap::new());
        let (run, body, reads_bodies) = (Root::default(), Vec::new(), true);
        Self { mapping, geometry, version, run, body, on_entry, reads_bodies, report, roots, live_bytes }
    }

    pub fn read_levels(&mut self) -> Result<()> {
        for root in self.version.roots.iter() {
            self.run = Root { link: root.link, mirror: root.mirror, height: root.height, ..Root::empty(root.depth) };
            self.report.blocks += inspect(self.mapping, root, (&[], u64::MAX), self)?.blocks;
            self.roots.set(self.run);
        }
        for gap in &self.version.gaps {
            self.report.note(format_args!("{}, the keys from {}: {}", gap.depth, shown(gap.lower()), gap.error()));
        }
        Ok(())
    }

    /// Counts are bound to be off when something could not be read, and are then not compared.
    fn compare_counts(&mut self, table: &SegmentTable) {
        if self.report.problems_total > 0 {
            return;
        }
        for (root, _) in self.roots.iter().zip(self.version.roots.iter()).filter(|(ours, its)| ours != its) {
            self.report.note(format_args!("{}: its counts do not match its nodes", root.depth));
        }
        table.entries().for_each(|(segment, _, live)| *self.live_bytes.entry(segment).or_default() -= i64::from(live));
        for (segment, bytes) in self.live_bytes.iter().filter(|&(_, &bytes)| bytes != 0) {
            self.report.note(format_args!("segment {}: its count of live bytes is off by {}", segment.0, -bytes));
        }
    }

    /// Says how many blocks it has read.
    fn newest_version(&mut self, key: &[u8], record: &Record) -> Result<u64> {
        self.report.records += u64::from(record.is_live());
        if let Some(charge) = record.charge(key, self.geometry) {
            *self.live_bytes.entry(charge.segment).or_default() += i64::from(charge.bytes);
        }
        let read = match record.body() {
            Body::Logged(pointer, hunks) if self.reads_bodies => {
                let read = insist(self.mapping, || read_raw_body(self.mapping, pointer, hunks, &mut self.body))?;
                read.map_err(|damage| damage.cause)
            }
            Body::Lost { page, .. } => Err(Error::Lost(page)),
            _ => Ok(0),
        };
        Ok(read
            .inspect_err(|error| self.report.note(format_args!("the value of {}: {error}", shown(key))))
            .unwrap_or(1))
    }
}

impl Inspector for Audit<'_> {
    fn blocks(&mut self, first: Link, count: u32) {
        let bytes = i64::from(count) * BLOCK_BYTES as i64;
        *self.live_bytes.entry(self.geometry.segment_of(first.page())).or_default() += bytes;
        self.run.pages += u64::from(count);
    }

    fn entry(&mut self, key: &[u8], record: &Record, shadows: bool) -> Result<u64> {
        let counts = &mut self.run;
        counts.entries += 1;
        counts.tombstones += u64::from(!record.is_live());
        counts.shadowing += u64::from(shadows);
        (self.on_entry)();
        turn::spend(turn::STEP_WORK + key.len());
        let is_newest = self.version.is_newest_at(self.mapping, self.run.depth, key, KeyHash::new(key, SEED))?;
        if is_newest == Some(true) { self.newest_version(key, record) } else { Ok(0) }
    }

    fn fault(&mut self, fault: Fault<'_>) {
        fault.describe(self.run.depth).into_iter().for_each(|problem| self.report.note(problem));
    }
}

pub(crate) fn audit_snapshot(
    mapping: &Mapping,
    geometry: Geometry,
    snapshot: &Snapshot,
    on_entry: &mut dyn FnMut(),
) -> Result<Report> {
    let version = snapshot.version();
    let mut audit = Audit::new(mapping, geometry, &version, on_entry);
    audit.read_levels()?;
    audit.compare_counts(&snapshot.read_table(mapping)?);
    Ok(audit.report)
}

fn check_metadata(
    mapping: &Mapping,
    copies: &Copies,
    superblock: &Superblock,
    (manifest, space): (&Manifest, &Space),
    to: &mut Report,
) {
    let witnesses = (superblock.format > 1).then(|| Witness::read(mapping, superblock.id)).into_iter().flatten();
    for page in copies.bad().chain(witnesses.filter(|(_, lsn)| lsn.is_none()).map(|(page, _)| page)) {
        to.note(format_args!("superblock: the copy in block {page} is damaged"));
    }
    let tables = manifest.catalog.snapshots.iter().map(|snapshot| &snapshot.table);
    for blob in tables.chain(space.table.blobs().map(|(_, blob)| blob)).chain([&superblock.manifest]) {
        to.blocks += blob.pages();
        blob.faults(mapping).for_each(|error| to.note(format_args!("one of the metadata's two copies: {error}")));
    }
    if manifest.catalog.notes.contains_key(REPAIR_NOTE) {
        to.note("a repair has begun and not ended");
    }
}

/// `features` are as in [`crate::Options`]. An error means that the check could not begin, or that the device fails.
pub fn check(mapping: &Mapping, features: &[&str], progress: Progress<'_>) -> Result<Report, OpenError> {
    let copies = Copies::read(mapping);
    let superblock = copies.newest()?.require_known(features)?;
    let (geometry, manifest) = (superblock.geometry, Manifest::read(mapping, &superblock)?);
    let mut space = load_space(mapping, &superblock, &manifest, Options::for_memory(0).table_page_segments)?;
    space.table.load_all(mapping)?;
    let snapshots = &manifest.catalog.snapshots;
    let all_roots = snapshots.iter().map(|snapshot| &snapshot.roots).chain([&manifest.roots]);
    let (mut done, total) = (0_u64, all_roots.map(|roots| roots.sum(|root| root.entries)).sum());
    let on_entry = &mut || {
        done += 1;
        if done.is_multiple_of(1024) {
            progress(done.min(total), total);
        }
    };

    let mut replayed = log::replay(mapping, geometry, &manifest.base, Lsn(u64::MAX), SEED)?;
    let lost = lost_batches(mapping, &superblock, &manifest, &mut space, &replayed)?;
    let active = Arc::new(Memtable(ReadMostly::new(core::mem::take(&mut replayed.table))));
    let version = Version { active, roots: manifest.roots.clone(), gaps: manifest.gaps.clone(), ..Version::default() };
    let mut audit = Audit::new(mapping, geometry, &version, on_entry);
    (audit.report.snapshots, audit.report.blocks) = (snapshots.len() as u64, 4 + replayed.blocks);
    if lost > 0 {
        let page = replayed.stopped_at(geometry);
        let batches = format_args!("{lost} or more durable batches are in it or follow it");
        audit.report.note(format_args!("log: block {page} is damaged, and {batches}"));
    }
    audit.live_bytes = replayed.live_changes.iter().map(|(&segment, &bytes)| (segment, -bytes)).collect();
    let (mut entries, mut record) = (Pairs::default(), Record::TOMBSTONE);
    version.active.copy_out(&version.active.sorted(&mut || {}), usize::MAX, &mut entries);
    for (key, value) in entries.iter() {
        record.load(value).expect("L0 holds well-formed values");
        audit.newest_version(key, &record)?;
    }
    audit.read_levels()?;
    audit.compare_counts(&space.whole_table());
    let mut report = audit.report;
    check_metadata(mapping, &copies, &superblock, (&manifest, &space), &mut report);

    for snapshot in snapshots {
        let found = audit_snapshot(mapping, geometry, snapshot, on_entry)?;
        (report.blocks, report.records) = (report.blocks + found.blocks, report.records + found.records);
        if found.problems_total > snapshot.known_problems {
            found.problems.iter().for_each(|it| report.note(format_args!("snapshot {}, {it}", shown(&snapshot.name))));
            report.problems_total += found.problems_total - found.problems.len() as u64;
        } else if found.problems_total > 0 {
            report.flawed_snapshots.push(snapshot.name.clone());
        }
    }
    progress(total, total);
    Ok(report)
}
