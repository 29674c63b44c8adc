//! The segment table in memory: the pages that are at hand, and sums over all.
//!
//! A page is loaded, written and dropped only by whoever holds the engine. Others never wait for one.
//!
//! - A page that is away is as the volume has it. All that can happen to it is that log records die, which waits in
//!   `deferred`.
//! - The last page is never away, so those that are lie wholly within the volume.

use super::segment::{Segment, Survey, Usage, Victim};
use super::stored::{Listed, SegmentTable, StoredTable, keep_emptier};
use crate::address::{Geometry, SegmentId};
use crate::blob::Blob;
use crate::codec::Reader;
use crate::error::Result;
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;
use pavo_api::Mapping;

/// Where [`Table::deferred`] has the bytes of L0 tables that have been spilled. The other two places are parities.
const SPILLED: usize = 2;

struct Loaded {
    segments: Box<[Segment]>,
    in_use: u64,
    /// `None` if they must be looked for again.
    emptiest: Option<[Option<Victim>; 3]>,
    /// Its entries are not those that are listed.
    is_dirty: bool,
    /// Since the last search for dead segments.
    is_touched: bool,
    /// By parity.
    has_changes: [bool; 2],
}

struct Page {
    listed: Listed,
    loaded: Option<Box<Loaded>>,
    /// As they were when it went away. What is listed knows nothing of the records that L0 has made garbage.
    emptiest_away: [Option<Victim>; 3],
}

impl Loaded {
    fn emptiest(&mut self, first: SegmentId) -> [Option<Victim>; 3] {
        *self.emptiest.get_or_insert_with(|| {
            let (mut found, segments) = ([None; 3], (first.0..).map(SegmentId).zip(&self.segments));
            segments.filter_map(|(id, it)| it.as_victim(id)).for_each(|it| keep_emptier(&mut found, it));
            found
        })
    }
}

pub(crate) struct Table {
    geometry: Geometry,
    shift: u8,
    pages: Vec<Page>,
    /// Of each full directory, unless it has changed.
    directories: Vec<Option<Blob>>,
    deferred: BTreeMap<SegmentId, [u32; 3]>,
    pub(super) survey: Survey,
    /// Free segments in pages that are away.
    pub(super) free_away: u64,
    /// No page before this is at hand with a free segment.
    first_roomy: usize,
    next_refreshed: usize,
}

impl Table {
    /// It reads the directories, and has no page at hand.
    pub(super) fn read(mapping: &Mapping, geometry: Geometry, stored: &StoredTable, new_shift: u8) -> Result<Self> {
        let (shift, directories, last) = match stored {
            StoredTable::Paged { shift, directories, last } => (*shift, &directories[..], &last[..]),
            StoredTable::Whole(_) => (new_shift, &[][..], &[][..]),
        };
        let (pages, deferred, survey) = Default::default();
        let (free_away, first_roomy, next_refreshed) = (0, 0, 0);
        let kept = directories.iter().cloned().map(Some).collect();
        let mut table = Self {
            geometry,
            shift,
            pages,
            directories: kept,
            deferred,
            survey,
            free_away,
            first_roomy,
            next_refreshed,
        };
        let mut all = Vec::new();
        directories.iter().for_each(|blob| blob.prefetch(mapping));
        for blob in directories {
            if blob.is_empty() {
                all.resize(all.len() + table.directory_pages(), Listed::default());
                continue;
            }
            let listed = Listed::decode_all(&mut Reader(&blob.read_prefetched(mapping)?));
            all.extend(listed.filter(|it| it.len() == table.directory_pages()).ok_or_else(|| blob.malformed())?);
        }
        all.extend_from_slice(last);
        all.truncate(all.iter().rposition(|listed| !listed.blob.is_empty()).map_or(0, |last| last + 1));
        table.directories.truncate(all.len() / table.directory_pages());
        for listed in all {
            table.survey.count_page(&listed.tallies, 1);
            table.free_away += table.page_segments().saturating_sub(listed.in_use());
            table.pages.push(Page { emptiest_away: listed.emptiest, listed, loaded: None });
        }
        Ok(table)
    }

    fn page_segments(&self) -> u64 {
        1 << self.shift
    }

    fn directory_pages(&self) -> usize {
        (1_usize << self.shift >> 3).max(2)
    }

    pub fn len(&self) -> usize {
        self.pages.len()
    }

    #[inline]
    pub fn page_of(&self, id: SegmentId) -> usize {
        id.0 as usize >> self.shift
    }

    /// The first segment past the table's end.
    pub(super) fn first_unlisted(&self) -> SegmentId {
        self.ids(self.len()).start
    }

    fn ids(&self, page: usize) -> Range<SegmentId> {
        SegmentId((page << self.shift) as u32)..SegmentId(((page + 1) << self.shift) as u32)
    }

    /// What to read for a page that is away.
    pub fn blob_if_away(&self, page: usize) -> Option<Blob> {
        self.pages.get(page).filter(|page| page.loaded.is_none()).map(|page| page.listed.blob.clone())
    }

    pub fn load(&mut self, mapping: &Mapping, page: usize) -> Result<()> {
        let entries = self.blob_if_away(page).map(|blob| SegmentTable::read(mapping, &blob)).transpose()?;
        entries.inspect(|entries| self.install(page, entries));
        Ok(())
    }

    pub fn load_all(&mut self, mapping: &Mapping) -> Result<()> {
        (0..self.len()).try_for_each(|page| self.load(mapping, page))
    }

    fn empty_page(&self) -> Option<Box<Loaded>> {
        let segments = vec![Segment::default(); 1 << self.shift].into();
        let (emptiest, has_changes) = (Some([None; 3]), [false; 2]);
        Some(Box::new(Loaded { segments, in_use: 0, emptiest, is_dirty: false, is_touched: false, has_changes }))
    }

    pub fn install(&mut self, page: usize, entries: &SegmentTable) {
        assert!(self.pages[page].loaded.is_none(), "page {page} of the segment table is loaded twice");
        self.survey.count_page(&self.pages[page].listed.tallies, -1);
        self.free_away -= self.page_segments().saturating_sub(self.pages[page].listed.in_use());
        (self.pages[page].loaded, self.first_roomy) = (self.empty_page(), self.first_roomy.min(page));
        let ids = self.ids(page);
        for (id, &entry) in (ids.start.0..ids.end.0).zip(&entries.0).filter(|(_, entry)| **entry != 0) {
            self.edit(SegmentId(id), |segment| *segment = Segment::of_entry(entry));
        }
        self.pages[page].loaded.iter_mut().for_each(|loaded| loaded.is_dirty = false);
        let padding = 2 * self.geometry.segment_bytes() as u32;
        while let Some((&id, &dead)) = self.deferred.range(ids.clone()).next() {
            self.deferred.remove(&id);
            let sum: u32 = dead.iter().sum();
            self.count_deferred(-i64::from(sum));
            self.edit(id, |segment| {
                if segment.usage == Usage::Log {
                    // A count that is too low says nothing, so the segment is never freed.
                    segment.live = if segment.live < sum { padding + sum } else { segment.live } - dead[SPILLED];
                    segment.changes = [-(dead[0] as i32), -(dead[1] as i32)];
                }
            });
        }
    }

    fn count_deferred(&mut self, dead_bytes: i64) {
        let log = &mut self.survey.tallies[0];
        log.live_bytes = log.live_bytes.wrapping_add_signed(-dead_bytes);
    }

    /// Notes that log records have died in a segment that is away, or with a negative count that they have not.
    #[cold]
    pub(super) fn defer(&mut self, id: SegmentId, parity: usize, dead_bytes: i32) {
        let (most, dead) =
            (2 * self.geometry.segment_bytes() as u32, &mut self.deferred.entry(id).or_default()[parity]);
        let before = core::mem::replace(dead, dead.saturating_add_signed(dead_bytes).min(most));
        let change = i64::from(*dead) - i64::from(before);
        self.count_deferred(change);
    }

    /// Drops a page from memory, unless something in it would be lost.
    pub fn evict(&mut self, page: usize) -> bool {
        let is_needless = |loaded: &Loaded| !loaded.is_dirty && loaded.segments.iter().all(Segment::is_plain);
        let Some(mut loaded) =
            (page + 1 < self.len()).then(|| self.pages[page].loaded.take_if(|it| is_needless(it))).flatten()
        else {
            return false;
        };
        self.pages[page].emptiest_away = loaded.emptiest(self.ids(page).start);
        self.survey.count_page(&self.pages[page].listed.tallies, 1);
        self.free_away += self.page_segments() - self.pages[page].listed.in_use();
        for (id, segment) in (self.ids(page).start.0..).map(SegmentId).zip(&loaded.segments) {
            self.survey.count(segment, -1);
            for parity in (0..2).filter(|&parity| segment.changes[parity] != 0) {
                self.defer(id, parity, -segment.changes[parity]);
            }
        }
        true
    }

    /// Brings the pages at hand down to `kept`, but for the first that have `free` free segments between them. Gives one
    /// of those if it is away.
    pub fn tend(&mut self, kept: usize, free: u64) -> Option<usize> {
        let (mut found, mut spare) = (0, 0);
        for page in 0..self.len() {
            let Page { listed, loaded, .. } = &self.pages[page];
            let room =
                self.page_segments().saturating_sub(loaded.as_ref().map_or_else(|| listed.in_use(), |it| it.in_use));
            match (found < free && room > 0, loaded.is_some()) {
                (true, false) => return Some(page),
                (true, true) => found += room,
                (false, true) => spare += usize::from(spare < kept || !self.evict(page)),
                (false, false) => {}
            }
        }
        None
    }

    /// `None` if it is away, or past the table's end.
    #[inline]
    pub(super) fn get(&self, id: SegmentId) -> Option<&Segment> {
        self.pages.get(self.page_of(id))?.loaded.as_ref()?.segments.get(id.0 as usize & ((1 << self.shift) - 1))
    }

    pub(super) fn is_away(&self, id: SegmentId) -> bool {
        self.pages.get(self.page_of(id)).is_some_and(|page| page.loaded.is_none())
    }

    /// The only way to change a segment, which must not be away.
    pub(super) fn edit<R>(&mut self, id: SegmentId, change: impl FnOnce(&mut Segment) -> R) -> R {
        while self.pages.len() <= self.page_of(id) {
            self.pages.push(Page { listed: Listed::default(), loaded: self.empty_page(), emptiest_away: [None; 3] });
        }
        let before = *self.get(id).expect("its page has been loaded");
        let mut after = before;
        let result = change(&mut after);
        self.replace(id, &before, &after);
        result
    }

    fn replace(&mut self, id: SegmentId, before: &Segment, after: &Segment) {
        self.survey.count(before, -1);
        self.survey.count(after, 1);
        let (number, at) = (self.page_of(id), id.0 as usize & ((1 << self.shift) - 1));
        let page = self.pages[number].loaded.as_mut().expect("its page has been loaded");
        page.segments[at] = *after;
        page.in_use = page.in_use + u64::from(after.usage != Usage::Free) - u64::from(before.usage != Usage::Free);
        page.is_dirty |= before.entry() != after.entry();
        page.is_touched = true;
        page.has_changes = [0, 1].map(|parity| page.has_changes[parity] || after.changes[parity] != 0);
        if after.usage == Usage::Free {
            self.first_roomy = self.first_roomy.min(number);
        }
        let Some(emptiest) = &mut page.emptiest else { return };
        let Some(best) = after.usage.number().or(before.usage.number()).map(|number| &mut emptiest[number]) else {
            return;
        };
        match after.as_victim(id) {
            Some(victim) if best.is_none_or(|best| victim.kept_bytes <= best.kept_bytes) => *best = Some(victim),
            _ if best.is_some_and(|best| best.segment == id) => page.emptiest = None,
            _ => {}
        }
    }

    /// Edits the segments at hand that are `chosen`, in the pages that `may_have` any.
    fn edit_where(
        &mut self,
        may_have: impl Fn(&mut Loaded) -> bool,
        chosen: &dyn Fn(&Segment) -> bool,
        change: &mut dyn FnMut(SegmentId, &mut Segment),
    ) {
        for page in 0..self.len() {
            let ids = self.ids(page);
            if self.pages[page].loaded.as_deref_mut().is_some_and(&may_have) {
                for id in (ids.start.0..ids.end.0).map(SegmentId) {
                    if self.get(id).is_some_and(chosen) {
                        self.edit(id, |segment| change(id, segment));
                    }
                }
            }
        }
    }

    /// Of the pages at hand.
    pub(super) fn edit_all(
        &mut self,
        chosen: &dyn Fn(&Segment) -> bool,
        change: &mut dyn FnMut(SegmentId, &mut Segment),
    ) {
        self.edit_where(|_| true, chosen, change);
    }

    /// Of the pages that have changed since the last call.
    pub(super) fn edit_touched(
        &mut self,
        chosen: &dyn Fn(&Segment) -> bool,
        change: &mut dyn FnMut(SegmentId, &mut Segment),
    ) {
        self.edit_where(|page| core::mem::take(&mut page.is_touched), chosen, change);
    }

    /// The L0 table of this parity is now part of the runs.
    pub fn fold(&mut self, parity: usize) {
        let fold = &mut |_, segment: &mut Segment| {
            let change = core::mem::take(&mut segment.changes[parity]);
            segment.change_live(change);
        };
        self.edit_where(|page| core::mem::take(&mut page.has_changes[parity]), &|it| it.changes[parity] != 0, fold);
        self.deferred.values_mut().for_each(|dead| dead[SPILLED] += core::mem::take(&mut dead[parity]));
    }

    /// Those at hand.
    pub(super) fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.pages.iter().filter_map(|page| page.loaded.as_ref()).flat_map(|loaded| &loaded.segments)
    }

    pub(super) fn assert_whole(&self) {
        assert!(self.pages.iter().all(|page| page.loaded.is_some()), "a page of the segment table is away");
    }

    /// Among those at hand, or else the first past the table's end.
    pub(super) fn lowest_free(&mut self) -> SegmentId {
        let is_roomy = |page: &Page| page.loaded.as_ref().is_some_and(|it| it.in_use < it.segments.len() as u64);
        self.first_roomy += self.pages[self.first_roomy..].iter().take_while(|page| !is_roomy(page)).count();
        let segments =
            self.pages.get(self.first_roomy).and_then(|page| page.loaded.as_ref()).map(|it| &it.segments[..]);
        let used = segments.unwrap_or_default().iter().take_while(|segment| segment.usage != Usage::Free).count();
        SegmentId(self.ids(self.first_roomy).start.0 + used as u32)
    }

    /// For each of [`Usage::COUNTED`]. One that is away may be emptier by now.
    pub fn emptiest(&mut self) -> [Option<Victim>; 3] {
        let mut all = [None; 3];
        for (number, page) in self.pages.iter_mut().enumerate() {
            let first = SegmentId((number << self.shift) as u32);
            let emptiest = page.loaded.as_mut().map_or(page.emptiest_away, |loaded| loaded.emptiest(first));
            emptiest.into_iter().flatten().for_each(|victim| keep_emptier(&mut all, victim));
        }
        all
    }

    /// Has a page at hand written again, with its directory.
    pub fn rewrite(&mut self, page: usize) {
        self.pages[page].loaded.iter_mut().for_each(|loaded| loaded.is_dirty = true);
    }

    /// Each page in turn. One that never changed would otherwise keep the segment that it lies in.
    pub fn next_to_refresh(&mut self) -> Option<usize> {
        let mut pages = (1..=self.len()).map(|step| (self.next_refreshed + step) % self.len());
        self.next_refreshed = pages.find(|&page| !self.pages[page].listed.blob.is_empty())?;
        Some(self.next_refreshed)
    }

    /// The first page from this one on that the volume does not have as the runs do. It may be away.
    pub fn next_to_write(&self, from: usize) -> Option<usize> {
        let behind = self.deferred.range(self.ids(from).start..).find(|(_, dead)| dead[SPILLED] > 0);
        let behind = behind.map(|(&id, _)| self.page_of(id));
        let is_dirty = |&page: &usize| self.pages[page].loaded.as_ref().is_some_and(|it| it.is_dirty);
        (from..behind.unwrap_or(self.len())).find(is_dirty).or(behind)
    }

    pub fn entries_of(&self, page: usize) -> SegmentTable {
        SegmentTable::of(self.pages[page].loaded.as_ref().expect("it has been loaded").segments.iter())
    }

    pub fn set_written(&mut self, page: usize, entries: &SegmentTable, blob: Blob) {
        self.pages[page].listed = Listed::new(self.ids(page).start, entries, blob);
        // A writer may have found a count to be wrong meanwhile.
        let is_dirty = self.entries_of(page).0 != entries.0;
        self.pages[page].loaded.iter_mut().for_each(|loaded| loaded.is_dirty = is_dirty);
        let directory = page / self.directory_pages();
        self.directories.get_mut(directory).into_iter().for_each(|blob| *blob = None);
    }

    /// What the manifest gets, or else the bytes of a full directory that must first be written.
    pub fn stored(&mut self) -> Result<StoredTable, (usize, Vec<u8>)> {
        let full = self.pages.chunks_exact(self.directory_pages());
        self.directories.resize(full.len(), None);
        let last = full.remainder().iter().map(|page| page.listed.clone()).collect();
        let blob = |(number, (pages, blob)): (usize, (&[Page], &Option<Blob>))| {
            blob.clone().ok_or_else(|| {
                let mut bytes = Vec::new();
                if pages.iter().any(|page| !page.listed.blob.is_empty()) {
                    Listed::encode_all(pages.iter().map(|page| &page.listed), &mut bytes);
                }
                (number, bytes)
            })
        };
        let directories = full.zip(&self.directories).enumerate().map(blob).collect::<Result<_, _>>()?;
        Ok(StoredTable::Paged { shift: self.shift, directories, last })
    }

    pub fn set_directory(&mut self, number: usize, blob: Blob) {
        self.directories[number] = Some(blob);
    }

    /// Each blob of the table, with a page whose rewriting replaces it.
    pub fn blobs(&self) -> impl Iterator<Item = (usize, &Blob)> {
        let directories = (0..).step_by(self.directory_pages()).zip(&self.directories);
        let pages = self.pages.iter().map(|page| &page.listed.blob).enumerate();
        pages.chain(directories.filter_map(|(page, blob)| Some((page, blob.as_ref()?))))
    }

    /// The most blocks that a commit writes of it.
    pub fn blocks_max(&self) -> u64 {
        2 * (self.len() + 2 * self.directories.len()) as u64
    }
}
