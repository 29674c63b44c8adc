//! A pass over the runs, a step at a time, that finds damage and takes it out of the way.
//!
//! Entries only ever move to a deeper run, and a pass goes through the runs from the top. So it meets every entry
//! and every node that was there when it began and still is.

use super::Engine;
use crate::address::{Link, SegmentId};
use crate::admission::Tier;
use crate::batch::{Batch, Old};
use crate::error::{Error, Result};
use crate::insist::{Damage, insist};
use crate::log::read_raw_body;
use crate::log::record::{Form, encode_loss};
use crate::pairs::Pairs;
use crate::store::Store;
use crate::tree::inspect::{Fault, Harm, Inspector, inspect, shown};
use crate::tree::{Depth, Edit};
use crate::value::{Body, Pointer, Record};
use crate::version::Version;
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use pavo_api::{PageNo, ReadError, turn};

const STEP_BLOCKS: u64 = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Reads everything, and gives up nothing.
    Scrub,
    /// Gives up the damaged nodes that are in a merge's way.
    Unblock,
    /// The same for all nodes, and moves or gives up each body in a segment that the collector could not empty.
    Rescue,
    /// Reads everything, and gives up all that is damaged.
    Repair,
}

pub(super) struct Pass {
    purpose: Purpose,
    depth: Depth,
    key: Vec<u8>,
    /// The segments that a rescue is for.
    pub stuck: BTreeSet<SegmentId>,
    pub entries: u64,
    /// Damaged blocks and bodies that it has dealt with, and bodies that it has found given up.
    pub mended: u64,
    pub lost_bodies: u64,
}

/// What one step has found.
struct Step<'a> {
    store: &'a Store,
    version: &'a Version,
    pass: &'a mut Pass,
    /// The name of the snapshot, in which nothing can be mended.
    snapshot: Option<&'a [u8]>,
    mended_nodes: BTreeSet<Link>,
    healed_blocks: u64,
    moves: Batch,
    body: Vec<u8>,
}

impl Pass {
    pub fn new(purpose: Purpose) -> Self {
        Self {
            purpose,
            depth: Depth::TOP,
            key: Vec::new(),
            stuck: BTreeSet::new(),
            entries: 0,
            mended: 0,
            lost_bodies: 0,
        }
    }

    pub fn is_done(&self) -> bool {
        self.depth == Depth::BOTTOM
    }
}

impl Step<'_> {
    fn note(&self, page: PageNo, what: impl core::fmt::Display) {
        match self.snapshot {
            Some(name) => self.store.note_damage(page, format_args!("snapshot {}, {what}", shown(name))),
            None => self.store.note_damage(page, what),
        }
    }

    fn is_stuck(&self, link: Link) -> bool {
        self.pass.stuck.contains(&self.store.geometry.segment_of(link.page()))
    }

    /// Says how many blocks it has read.
    fn body(&mut self, key: &[u8], record: &Record, pointer: Pointer) -> Result<u64> {
        let (store, mapping) = (self.store, &*self.store.mapping);
        let (body, blocks) = match insist(mapping, || read_raw_body(mapping, pointer, record.hunks(), &mut self.body))?
        {
            Ok(blocks) if !self.is_stuck(pointer.link) => return Ok(blocks),
            Ok(blocks) => (Ok(()), blocks),
            Err(damage) if self.snapshot.is_some() => (Err(damage), STEP_BLOCKS / 4),
            // The cache may still have it.
            Err(_) => {
                self.body.clear();
                let read = || match record.hunks() {
                    [] => store.read_stored(pointer, 0..pointer.len as usize, None, &mut self.body),
                    hunks => store.read_body(pointer, hunks, 0..record.body_len(), None, &mut self.body),
                };
                (insist(mapping, read)?, STEP_BLOCKS / 4)
            }
        };
        if let Err(Damage { page, cause }) = &body {
            self.note(*page, format_args!("the value of {}: {cause}", shown(key)));
            if self.pass.purpose == Purpose::Scrub {
                return Ok(blocks);
            }
            self.body = encode_loss(*page, record.body_len() as u32);
        }
        let old = Old::of(record, key, store.geometry);
        self.moves.push(key, store.hash(key), Some((record.head(), &self.body)), old, None).form =
            body.map_or(Form::Loss, |()| Form::of(pointer));
        Ok(blocks)
    }
}

impl Inspector for Step<'_> {
    fn blocks(&mut self, first: Link, _: u32) {
        if self.is_stuck(first) {
            self.store.state.lock().space.give_back_to_collector(self.store.geometry.segment_of(first.page()));
        }
    }

    fn entry(&mut self, key: &[u8], record: &Record, _: bool) -> Result<u64> {
        self.pass.entries += 1;
        turn::spend(turn::STEP_WORK + key.len());
        let reads_all = matches!(self.pass.purpose, Purpose::Scrub | Purpose::Repair);
        let is_newest = || self.version.is_newest_at(&self.store.mapping, self.pass.depth, key, self.store.hash(key));
        match record.body() {
            Body::Logged(pointer, _) if reads_all || self.is_stuck(pointer.link) => match is_newest()? {
                Some(true) => return self.body(key, record, pointer),
                Some(false) => {}
                None => self.blocks(pointer.link, 1),
            },
            Body::Lost { page, .. } if is_newest()? != Some(false) => {
                self.pass.lost_bodies += 1;
                self.note(page, format_args!("the value of {}: {}", shown(key), Error::Lost(page)));
            }
            _ => {}
        }
        Ok(0)
    }

    fn fault(&mut self, fault: Fault<'_>) {
        let description = fault.describe(self.pass.depth).unwrap_or_default();
        let is_mended = match &fault.harm {
            Harm::Unprotected => self.pass.purpose == Purpose::Scrub && self.store.state.lock().has_room_to_spare(),
            Harm::Copy(_) if self.snapshot.is_none() => {
                pavo_api::log!("rewriting {description}");
                self.healed_blocks += 1;
                true
            }
            Harm::Copy(Damage { page, .. }) | Harm::Keys(Damage { page, .. }) => {
                self.note(*page, description);
                self.pass.purpose != Purpose::Scrub
            }
            Harm::Malformed(_) => {
                self.note(fault.way.last().map_or(PageNo(0), |link| link.page()), description);
                // What it leads to has not been seen, and may be anywhere.
                self.pass.stuck.clear();
                false
            }
        };
        if is_mended && self.snapshot.is_none() {
            self.mended_nodes.extend(fault.way);
        }
    }
}

impl Engine {
    /// Does a step of a pass over the live data or a snapshot, and says how many blocks it has read. After an error the
    /// same step comes again.
    pub(super) fn pass_step(&mut self, store: &Store, pass: &mut Pass, snapshot: Option<&[u8]>) -> Result<u64> {
        let version = match snapshot {
            Some(name) => store.catalog().snapshot(name)?.version(),
            None => Version::clone(&store.state.lock().version),
        };
        // Nodes are read from the device, which may not have the newest yet.
        if core::mem::take(&mut self.has_unwritten) {
            store.mapping.sync().map_err(Error::ReadOnly)?;
        }
        let Some(&root) = version.roots.between(pass.depth, Depth::BOTTOM).first() else {
            pass.depth = Depth::BOTTOM;
            return Ok(0);
        };
        if core::mem::replace(&mut pass.depth, root.depth) != root.depth {
            pass.key.clear();
        }
        let from = pass.key.clone();
        let (mended_nodes, moves, body) = (BTreeSet::new(), Batch::default(), Vec::new());
        let mut step = Step { store, version: &version, pass, snapshot, mended_nodes, healed_blocks: 0, moves, body };
        let progress = inspect(&store.mapping, &root, (&from, STEP_BLOCKS), &mut step)?;
        let Step { mended_nodes, healed_blocks, mut moves, .. } = step;
        let is_changed = !mended_nodes.is_empty();
        match self.mend(store, pass, (&mut moves, version.spills), mended_nodes) {
            // A node that the cache still had is whole again, and what is under it has yet to be seen.
            Ok(()) if is_changed && pass.purpose != Purpose::Scrub => {}
            result @ (Ok(()) | Err(Error::Full)) if result.is_ok() || pass.purpose == Purpose::Scrub => {
                pass.depth = if progress.rest.is_some() { root.depth } else { root.depth.below() };
                pass.key = progress.rest.unwrap_or_default();
            }
            result => result?,
        }
        if self.roots.at(root.depth) != root {
            store.state.lock().findings.healed_blocks += healed_blocks;
        }
        Ok(progress.blocks)
    }

    fn mend(
        &mut self,
        store: &Store,
        pass: &mut Pass,
        (moves, spills): (&mut Batch, u64),
        nodes: BTreeSet<Link>,
    ) -> Result<()> {
        if !moves.writes.is_empty() {
            // No table can leave L0 while this fiber holds the engine, so the check at commit sees every newer write.
            store.write(moves, Tier::LogCollector, spills, &mut |_| {})?;
            let lost = moves.writes.iter().filter(|write| write.form == Form::Loss).count() as u64;
            (pass.mended, pass.lost_bodies) = (pass.mended + moves.writes.len() as u64, pass.lost_bodies + lost);
            self.losses += lost;
        }
        if !nodes.is_empty() {
            let mut revision = self.begin_revision(store);
            (revision.mended, revision.is_repair) = (nodes, pass.purpose == Purpose::Repair);
            self.rewrite(store, &mut revision, (pass.depth, Edit::Touch), (&Pairs::default(), 0))?;
            self.adopt(store, revision)?;
            pass.mended += 1;
        }
        Ok(())
    }

    /// For a step on this run, from this key on, that has failed. If damage was the cause, takes that out of the way.
    pub(super) fn unblock(&mut self, store: &Store, depth: Depth, from: &[u8], error: Error) -> Result<()> {
        let mapping = &*store.mapping;
        let is_damage = match error {
            Error::Damaged { .. } => true,
            Error::Read(ReadError::Checksum(page) | ReadError::Device(page, _)) => {
                insist(mapping, || Ok(mapping.read(page, |_| ())?))?.is_err()
            }
            _ => false,
        };
        let mut pass = Pass { depth, key: from.to_vec(), ..Pass::new(Purpose::Unblock) };
        while is_damage && pass.depth == depth && pass.mended == 0 {
            self.pass_step(store, &mut pass, None)?;
        }
        if pass.mended > 0 { Ok(()) } else { Err(error) }
    }
}
