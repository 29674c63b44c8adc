//! The segment table on the volume. It is in pages, so that a commit writes only those that have changed, and a start reads
//! only the directories. Numbers are varints unless a width is given.
//!
//! ```text
//! table:      log2 of the segments in a page u8 | count | count * the blob of a full directory | the last directory
//! directory:  count | count * (the page's blob | for the log, leaves and index nodes: segments | live bytes
//!                              | if there are any segments: the emptiest | its live bytes)
//! page:       count | count * (live bytes u24 | usage u8: 0 log, 1 leaves, 2 index nodes)
//! ```
//!
//! A page or a directory with no live bytes has an empty blob. A snapshot's table, and that of format 1, is one page of any length.

use super::segment::{Segment, Tally, Usage, Victim};
use crate::address::SegmentId;
use crate::blob::Blob;
use crate::codec::{Reader, Writer};
use crate::error::Result;
use alloc::vec::Vec;
use pavo_api::Mapping;

/// The entries of consecutive segments.
#[derive(Clone, Debug, Default)]
pub(crate) struct SegmentTable(pub Vec<u32>);

impl SegmentTable {
    pub(super) fn of<'s>(segments: impl Iterator<Item = &'s Segment>) -> Self {
        let mut entries: Vec<u32> = segments.map(Segment::entry).collect();
        entries.truncate(entries.iter().rposition(|&entry| entry != 0).map_or(0, |last| last + 1));
        Self(entries)
    }

    /// Of the segments with live bytes, counted from the table's first.
    pub fn entries(&self) -> impl Iterator<Item = (SegmentId, Usage, u32)> {
        let segments = (0..).map(SegmentId).zip(self.0.iter().copied().map(Segment::of_entry));
        segments.filter(|(_, segment)| segment.live > 0).map(|(id, segment)| (id, segment.usage, segment.live))
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.length(self.0.len());
        self.0.iter().for_each(|entry| out.bytes(&entry.to_le_bytes()));
        out
    }

    pub fn decode(from: &mut Reader<'_>) -> Option<Self> {
        (0..from.length()?).map(|_| from.u32()).collect::<Option<_>>().map(Self)
    }

    pub fn read(mapping: &Mapping, blob: &Blob) -> Result<Self> {
        if blob.is_empty() {
            return Ok(Self::default());
        }
        Self::decode(&mut Reader(&blob.read(mapping)?)).ok_or_else(|| blob.malformed())
    }
}

/// Keeps the emptiest segment of each usage, and of equals the first.
pub(super) fn keep_emptier(all: &mut [Option<Victim>; 3], victim: Victim) {
    if let Some(best) = victim.usage.number().map(|number| &mut all[number]) {
        *best = best.filter(|best| best.kept_bytes <= victim.kept_bytes).or(Some(victim));
    }
}

/// What a directory says of a page.
#[derive(Clone, Debug, Default)]
pub(crate) struct Listed {
    pub blob: Blob,
    pub(super) tallies: [Tally; 3],
    pub(super) emptiest: [Option<Victim>; 3],
}

impl Listed {
    /// For the page that starts with this segment.
    pub(super) fn new(first: SegmentId, table: &SegmentTable, blob: Blob) -> Self {
        let mut listed = Self { blob, ..Self::default() };
        for (id, usage, live) in table.entries() {
            let (number, kept_bytes) = (usage.number().expect("it has live bytes"), u64::from(live));
            listed.tallies[number].segments += 1;
            listed.tallies[number].live_bytes += kept_bytes;
            keep_emptier(&mut listed.emptiest, Victim { segment: SegmentId(first.0 + id.0), usage, kept_bytes });
        }
        listed
    }

    pub(super) fn in_use(&self) -> u64 {
        self.tallies.iter().map(|tally| tally.segments).sum()
    }

    pub(super) fn encode_all<'l>(pages: impl ExactSizeIterator<Item = &'l Self>, out: &mut Vec<u8>) {
        out.length(pages.len());
        for page in pages {
            page.blob.encode(out);
            for (tally, emptiest) in page.tallies.iter().zip(page.emptiest) {
                let victim = emptiest.into_iter().flat_map(|victim| [victim.segment.0.into(), victim.kept_bytes]);
                [tally.segments, tally.live_bytes].into_iter().chain(victim).for_each(|number| out.varint(number));
            }
        }
    }

    pub(super) fn decode_all(from: &mut Reader<'_>) -> Option<Vec<Self>> {
        let count = from.length()?;
        let decode = |_| {
            let mut page = Self { blob: Blob::decode(from)?, ..Self::default() };
            for (number, usage) in Usage::COUNTED.into_iter().enumerate() {
                page.tallies[number] = Tally { segments: from.varint()?, live_bytes: from.varint()? };
                if page.tallies[number].segments > 0 {
                    let segment = SegmentId(from.varint()?.try_into().ok()?);
                    page.emptiest[number] = Some(Victim { segment, usage, kept_bytes: from.varint()? });
                }
            }
            Some(page)
        };
        (0..count).map(decode).collect()
    }
}

/// What the manifest has of the table.
#[derive(Debug)]
pub(crate) enum StoredTable {
    Whole(SegmentTable),
    Paged { shift: u8, directories: Vec<Blob>, last: Vec<Listed> },
}

impl Default for StoredTable {
    fn default() -> Self {
        Self::Whole(SegmentTable::default())
    }
}

impl StoredTable {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let Self::Paged { shift, directories, last } = self else { unreachable!("only format 1 has a whole table") };
        out.u8(*shift);
        out.length(directories.len());
        directories.iter().for_each(|blob| blob.encode(out));
        Listed::encode_all(last.iter(), out);
    }

    pub fn decode(from: &mut Reader<'_>, format: u32) -> Option<Self> {
        if format == 1 {
            return SegmentTable::decode(from).map(Self::Whole);
        }
        let shift = from.u8().filter(|&shift| shift <= 16)?;
        let directories = (0..from.length()?).map(|_| Blob::decode(from)).collect::<Option<_>>()?;
        Some(Self::Paged { shift, directories, last: Listed::decode_all(from)? })
    }
}
