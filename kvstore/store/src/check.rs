//! Verifies a volume without writing to it: every block that a reader or a recovery could need, and the counts that
//! decide what is freed.

use crate::address::{Geometry, Link, Lsn, SegmentId};
use crate::error::{Error, OpenError, Result};
use crate::limits::PROBLEMS_LISTED_MAX;
use crate::log::{self, DATA_BYTES};
use crate::lookup::find_in_levels;
use crate::manifest::Manifest;
use crate::memtable::{KeyHash, Memtable};
use crate::open::{load_space, lost_batches};
use crate::pairs::Pairs;
use crate::space::SegmentTable;
use crate::superblock::Copies;
use crate::tree::filter::FilterHash;
use crate::tree::node::NodeCopy;
use crate::tree::search::Found;
use crate::tree::{Root, Roots};
use crate::value::{self, Record};
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::Display;
use core::ops::Bound;
use pavo_api::Mapping;
use pavo_api::block::BLOCK_BYTES;
use pavo_api::sync::ReadMostly;

const KEY_SHOWN_BYTES: usize = 80;
const SEED: u64 = 0;

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// The first thousand.
    pub problems: Vec<String>,
    pub problems_total: u64,
    /// Blocks read, counting one again for each body in it.
    pub blocks: u64,
    /// Live keys, those of snapshots included.
    pub records: u64,
    pub snapshots: u64,
}

struct Checker<'a> {
    mapping: &'a Mapping,
    geometry: Geometry,
    report: Report,
    progress: &'a mut dyn FnMut(u64, u64),
    done: u64,
    total: u64,
}

/// The live data, or a snapshot.
struct View<'a> {
    name: String,
    roots: &'a Roots,
    l0: &'a Memtable,
    /// Live bytes by segment: as recorded, less as found.
    unaccounted: BTreeMap<SegmentId, i64>,
}

/// What has been found in a level so far.
#[derive(Default)]
struct Tally {
    counts: Root,
    last_key: Option<Vec<u8>>,
}

fn shown(key: &[u8]) -> String {
    let more = if key.len() > KEY_SHOWN_BYTES { "..." } else { "" };
    format!("\"{}{more}\"", key[..key.len().min(KEY_SHOWN_BYTES)].escape_ascii())
}

fn recorded(table: &SegmentTable) -> BTreeMap<SegmentId, i64> {
    table.entries().map(|(segment, _, live)| (segment, live.into())).collect()
}

/// `progress` is told how many of how many entries are done. An error means that the check could not begin.
pub fn check(mapping: &Mapping, progress: &mut dyn FnMut(u64, u64)) -> Result<Report, OpenError> {
    let copies = Copies::read(mapping);
    let superblock = copies.newest()?;
    let geometry = superblock.geometry;
    let manifest = Manifest::read(mapping, &superblock.manifest)?;
    load_space(mapping, &superblock, &manifest)?;
    let snapshots = &manifest.catalog.snapshots;
    let all_roots = snapshots.iter().map(|snapshot| &snapshot.roots).chain([&manifest.roots]);
    let total = all_roots.flatten().map(|root| root.entries).sum();
    let report = Report { snapshots: snapshots.len() as u64, blocks: 4, ..Report::default() };
    let mut checker = Checker { mapping, geometry, report, progress, done: 0, total };

    copies.bad().for_each(|page| checker.note("superblock", format_args!("the copy in block {page} is damaged")));
    for blob in snapshots.iter().map(|snapshot| &snapshot.table).chain([&superblock.manifest]) {
        checker.report.blocks += blob.pages();
        blob.faults(mapping).for_each(|error| checker.note("one of the metadata's two copies", error));
    }
    let (mut unaccounted, mut l0) = (recorded(&manifest.table), Memtable::default());
    match log::replay(mapping, geometry, &manifest.base, Lsn(u64::MAX), SEED) {
        Ok(replayed) => {
            if let lost @ 1.. = lost_batches(&manifest, &replayed) {
                let page = replayed.stopped_at(geometry);
                checker.note("log", format_args!("block {page} is damaged, and {lost} or more durable batches follow"));
            }
            checker.report.blocks += replayed.blocks;
            replayed.live_changes.iter().for_each(|(&id, &bytes)| *unaccounted.entry(id).or_default() += bytes);
            l0 = Memtable(ReadMostly::new(replayed.table));
        }
        Err(error) => checker.note("log", error),
    }
    checker.view(View { name: String::new(), roots: &manifest.roots, l0: &l0, unaccounted });
    for snapshot in snapshots {
        let (name, unaccounted) =
            (format!("snapshot {}, ", shown(&snapshot.name)), recorded(&snapshot.read_table(mapping)?));
        checker.view(View { name, roots: &snapshot.roots, l0: &Memtable::default(), unaccounted });
    }
    (checker.progress)(total, total);
    Ok(checker.report)
}

impl View<'_> {
    fn account(&mut self, segment: SegmentId, bytes: usize) {
        *self.unaccounted.entry(segment).or_default() -= bytes as i64;
    }
}

impl Checker<'_> {
    fn note(&mut self, place: impl Display, problem: impl Display) {
        self.report.problems_total += 1;
        if self.report.problems.len() < PROBLEMS_LISTED_MAX {
            self.report.problems.push(format!("{place}: {problem}"));
        }
    }

    fn view(&mut self, mut view: View<'_>) {
        let (mut entries, mut record) = (Pairs::default(), Record::TOMBSTONE);
        view.l0.sort(|| {});
        view.l0.copy_out(Bound::Unbounded, usize::MAX, &mut entries);
        for (key, value) in entries.iter() {
            record.load(value).expect("L0 holds well-formed values");
            self.newest_version(&mut view, key, &record);
        }
        for (index, root) in view.roots.iter().enumerate() {
            let (before, mut tally) = (self.report.problems_total, Tally::default());
            if let Some(link) = root.link {
                self.subtree(&mut view, index, (link, root.height), None, &[], &mut tally);
            }
            let found = Root { link: root.link, height: root.height, ..tally.counts };
            if self.report.problems_total == before && found != *root {
                self.note(format_args!("{}level {}", view.name, index + 1), "its counts do not match its nodes");
            }
        }
        // Counts are bound to be off when something could not be read.
        if self.report.problems_total == 0 {
            for (segment, bytes) in view.unaccounted.iter().filter(|&(_, &bytes)| bytes != 0) {
                let place = format_args!("{}segment {}", view.name, segment.0);
                self.note(place, format_args!("its count of live bytes is off by {bytes}"));
            }
        }
    }

    fn subtree(
        &mut self,
        view: &mut View<'_>,
        index: usize,
        node: (Link, u8),
        first_key: Option<&[u8]>,
        filter: &[u8],
        tally: &mut Tally,
    ) {
        if let Err(error) = self.node(view, index, node, first_key, filter, tally) {
            let what = if node.1 == 0 { "leaf" } else { "index node" };
            let from = first_key.map_or(String::new(), |key| format!(" for the keys from {}", shown(key)));
            self.note(format_args!("{}level {}, the {what}{from}", view.name, index + 1), error);
        }
    }

    fn node(
        &mut self,
        view: &mut View<'_>,
        index: usize,
        (link, height): (Link, u8),
        first_key: Option<&[u8]>,
        filter: &[u8],
        tally: &mut Tally,
    ) -> Result<()> {
        let copy = NodeCopy::load(self.mapping, link, height)?;
        let (node, mut key, mut record) = (copy.node(), Vec::new(), Record::TOMBSTONE);
        self.count_pages(view, link, 1, tally);
        for number in 0..node.cells() {
            let cell = copy.checked(node.cell(number))?;
            node.copy_key(&cell, &mut key);
            cell.long.map_or(Ok(()), |long| long.load(self.mapping, &mut key))?;
            if number == 0 && first_key.is_some_and(|first| first != key) {
                return Err(link.damaged("its first key is not the one that its parent names"));
            }
            if height > 0 {
                self.subtree(view, index, (copy.checked(cell.child())?, height - 1), Some(&key), cell.filter(), tally);
                continue;
            }
            if tally.last_key.replace(key.clone()).is_some_and(|last| last >= key) {
                return Err(link.damaged("its keys are out of order"));
            } else if !FilterHash::new(&key).may_be_in(filter) {
                return Err(link.damaged("a key is missing from its filter"));
            }
            copy.checked(record.load(cell.data))?;
            cell.long.inspect(|long| self.count_pages(view, long.link, long.pages(), tally));
            tally.counts.entries += 1;
            tally.counts.tombstones += u64::from(!record.is_live());
            tally.counts.shadowing += u64::from(value::shadows(cell.data));
            if self.is_newest(view, index, &key) {
                self.newest_version(view, &key, &record);
            }
        }
        if height == 0 {
            self.done += node.cells() as u64;
            (self.progress)(self.done.min(self.total), self.total);
        }
        Ok(())
    }

    fn count_pages(&mut self, view: &mut View<'_>, link: Link, pages: u32, tally: &mut Tally) {
        view.account(self.geometry.segment_of(link.page()), pages as usize * BLOCK_BYTES);
        tally.counts.pages += u64::from(pages);
        self.report.blocks += u64::from(pages);
    }

    /// False also if a level above cannot be read, which has been reported already.
    fn is_newest(&self, view: &View<'_>, index: usize, key: &[u8]) -> bool {
        let mut newer = Record::TOMBSTONE;
        let is_in_l0 = view.l0.0.lock().get(key, KeyHash::new(key, SEED), &mut newer).is_some();
        !is_in_l0
            && matches!(
                find_in_levels::<false>(self.mapping, &view.roots[..index], key, &mut newer),
                Ok(Found::Nothing)
            )
    }

    fn newest_version(&mut self, view: &mut View<'_>, key: &[u8], record: &Record) {
        self.report.records += u64::from(record.is_live());
        let (Some(pointer), Some(charge)) = (record.pointer(), record.charge(key, self.geometry)) else { return };
        view.account(charge.segment, charge.bytes as usize);
        let blocks = (usize::from(pointer.offset) + pointer.len as usize).div_ceil(DATA_BYTES) as u64;
        self.report.blocks += blocks;
        let read: Result<(), Error> =
            (0..blocks).try_for_each(|block| pointer.link.plus(block).read(self.mapping, |_| Some(())));
        if let Err(error) = read {
            self.note(format_args!("{}the value of {}", view.name, shown(key)), error);
        }
    }
}
