//! Reads what a volume that is not open holds: its segments in use, and its log. Nothing here writes.

use crate::address::Lsn;
use crate::error::{Error, OpenError};
use crate::log::{self, Replayed, Salvage, Strays, Witness};
use crate::manifest::Manifest;
use crate::options::Options;
use crate::space::Space;
use crate::superblock::{Copies, Superblock};
use crate::tree::Depth;
use crate::tree::search::{Found, Reach};
use crate::value::Record;
use crate::version::Version;
use alloc::vec::Vec;
use pavo_api::block::BLOCK_BYTES;
use pavo_api::{Mapping, PageNo};

/// A read that fails in passing looks like damage, so a replay that meets any is repeated.
const REPLAY_ATTEMPTS: usize = 3;

/// How many durable batches the replay did not reach.
pub(crate) fn lost_batches(
    mapping: &Mapping,
    superblock: &Superblock,
    manifest: &Manifest,
    space: &mut Space,
    replayed: &Replayed,
) -> Result<u64, Error> {
    let witnesses = Witness::read(mapping, superblock.id);
    let witnessed = witnesses.iter().filter_map(|&(_, lsn)| lsn).max().filter(|_| superblock.format > 1);
    let strays = match witnessed {
        None => {
            space.table.load_all(mapping)?;
            Strays::find(mapping, superblock.geometry, (space, replayed.end.position.salt), 1)?
        }
        Some(_) => Strays::default(),
    };
    let marked = log::highest_mark(mapping, superblock.geometry, replayed.end.position, &strays)?;
    Ok(manifest.durable.max(marked).max(witnessed.unwrap_or_default()).0.saturating_sub(replayed.end.lsn.0))
}

/// Finds which segments are in use.
pub(crate) fn load_space(
    mapping: &Mapping,
    superblock: &Superblock,
    manifest: &Manifest,
    page_segments: u32,
) -> Result<Space, OpenError> {
    let (geometry, snapshots) = (superblock.geometry, &manifest.catalog.snapshots);
    let cut_short = |used| OpenError::CutShort { bytes: mapping.pages() * BLOCK_BYTES as u64, used };
    let mut space = Space::read(mapping, geometry, &manifest.table, page_segments)?;
    for snapshot in snapshots {
        space.table.load_all(mapping)?;
        space.pin(snapshot.slot, &snapshot.read_table(mapping)?);
    }
    let meta = space.meta_segments(snapshots.iter().map(|snapshot| &snapshot.table).chain([&superblock.manifest]));
    space.load_for(mapping, meta.iter().copied())?;
    space.set_meta(meta);
    let position = manifest.base.position;
    let extent = space.extent().max(u64::from(position.segment.max(position.next).0) + 1);
    if extent > space.total() {
        return Err(cut_short(extent * geometry.segment_bytes()));
    }
    Ok(space)
}

/// What a salvage or a truncation has given up of the log.
#[derive(Clone, Copy, Debug)]
pub struct LogLoss {
    /// The first damaged block.
    pub page: PageNo,
    /// At least so many durable batches could not be read.
    pub batches: u64,
}

pub(crate) fn recover_log(
    (mapping, options, seed): (&Mapping, &Options, u64),
    (superblock, manifest, space): (&Superblock, &Manifest, &mut Space),
    salvage: Option<Salvage<'_>>,
) -> Result<(Replayed, Option<LogLoss>), OpenError> {
    let geometry = superblock.geometry;
    let mut attempts = 0;
    let (mut replayed, lost) = loop {
        let replayed = log::replay(mapping, geometry, &manifest.base, Lsn(u64::MAX), seed)?;
        attempts += 1;
        match lost_batches(mapping, superblock, manifest, space, &replayed)? {
            0 => return Ok((replayed, None)),
            lost if attempts == REPLAY_ATTEMPTS => break (replayed, lost),
            _ => {}
        }
    };
    let page = replayed.stopped_at(geometry);
    if manifest.is_mid_spill && replayed.end.lsn < manifest.durable {
        return Err(OpenError::LogNeeded(page));
    }
    // The witness goes on saying that these were durable.
    replayed.end.lsn.0 += lost;
    match salvage {
        Some(judge) => {
            space.table.load_all(mapping)?;
            let strays =
                Strays::find(mapping, geometry, (space, replayed.end.position.salt), geometry.segment_pages())?;
            let runs = Version { roots: manifest.roots.clone(), gaps: manifest.gaps.clone(), ..Version::default() };
            let in_runs = |key: &[u8]| {
                let mut record = Record::TOMBSTONE;
                let found = runs.find_in_levels(mapping, Reach::All, (Depth::TOP, Depth::BOTTOM), key, &mut record);
                matches!(found, Ok(Found::In(_))).then_some(record)
            };
            let read = log::salvage(mapping, geometry, (&mut replayed, &strays, seed), &in_runs, judge)?;
            Ok((replayed, Some(LogLoss { page, batches: lost.saturating_sub(read).max(1) })))
        }
        None if options.truncate_damaged_log => {
            pavo_api::log!("the log is damaged at block {page}: giving up {lost} or more durable batches");
            Ok((replayed, Some(LogLoss { page, batches: lost })))
        }
        None => Err(OpenError::LogDamaged { page, lost }),
    }
}

/// A note of a volume that is not open. It writes nothing.
pub fn read_note(mapping: &Mapping, features: &[&str], name: &str) -> Result<Option<Vec<u8>>, OpenError> {
    let manifest = Manifest::read(mapping, &Copies::read(mapping).newest()?.require_known(features)?)?;
    Ok(manifest.catalog.notes.get(name).cloned())
}
