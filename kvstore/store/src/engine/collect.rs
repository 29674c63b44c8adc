//! Empties a segment that is mostly garbage, by writing what is still live in it again.
//!
//! The segment itself is not touched. It dies like any other, when a commit finds nothing live in it.

use super::Engine;
use crate::address::{Link, SegmentId, stamp_of};
use crate::admission::Tier;
use crate::batch::{Batch, Old};
use crate::class;
use crate::error::{Error, Result};
use crate::hunks;
use crate::log::Header;
use crate::log::record::{Assembler, Form, Logged};
use crate::pairs::Pairs;
use crate::raw::RawReader;
use crate::space::{Usage, Victim};
use crate::store::Store;
use crate::tree::long_key::LongKey;
use crate::tree::node::Node;
use crate::tree::{Depth, Edit, search};
use crate::value::Record;
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use pavo_api::Class;
use pavo_api::block::Payload;

/// Long keys are moved in groups of about this size, to bound memory.
const TOUCH_MAX_BYTES: usize = 1 << 20;

impl Engine {
    pub(super) fn collect(&mut self, store: &Store, victim: Victim) -> Result<()> {
        self.load_pages_for(store, &mut [victim.segment].into_iter())?;
        let result = match victim.usage {
            Usage::Log => self.collect_log(store, victim.segment),
            _ => self.collect_nodes(store, victim),
        };
        let mut state = store.state.lock();
        match state.space.live_now(victim.segment) {
            0 => state.totals.collected_segments += 1,
            // What is left could not be read, or could not be looked up.
            _ if matches!(result, Ok(()) | Err(Error::Read(_) | Error::Damaged { .. } | Error::Lost(_))) => {
                state.space.set_stuck(victim.segment);
            }
            _ => {}
        }
        result
    }

    fn collect_log(&mut self, store: &Store, segment: SegmentId) -> Result<()> {
        let (mut reader, mut assembler) = (RawReader::new(&store.mapping, store.geometry), Assembler::default());
        let (mut candidates, mut salt) = (Batch::default(), None);
        let pages = store.geometry.segment_pages();
        for index in 0..pages {
            let block = reader.block(segment, index).ok().flatten().filter(|&(class, _)| class == class::LOG);
            let block = block.and_then(|(_, payload)| Header::decode(payload));
            if core::mem::replace(&mut salt, block.map(|(header, _)| header.salt)) != salt {
                assembler.reset();
            }
            if let Some((header, data)) = block {
                // Malformed records are passed over. If a live one is among them, the segment will not come out empty.
                let _ = assembler.feed(store.geometry.page(segment, index), &header, data, |logged| {
                    if let Logged::Write { key, record, body, .. } = logged
                        && let Some(pointer) = record.pointer()
                    {
                        let old = Old::of(record, key, store.geometry);
                        candidates.push(key, store.hash(key), Some((record.head(), body)), old, None).form =
                            Form::of(pointer);
                    }
                });
            }
            if (index + 1) % (pages / 8) == 0 {
                self.move_live(store, core::mem::take(&mut candidates))?;
                if store.state.lock().space.live_now(segment) == 0 {
                    break;
                }
            }
            self.pace.pause();
        }
        Ok(())
    }

    /// Each write of the batch has, as its old pointer, the place where its value was found. A base is moved with its
    /// hunks applied.
    fn move_live(&mut self, store: &Store, mut batch: Batch) -> Result<()> {
        if store.wants_prefetch() {
            store.prefetch(&batch.writes.iter().map(|write| write.key(&batch.bytes)).collect::<Vec<_>>(), false);
        }
        let version = store.state.lock().version.clone();
        for number in 0..batch.writes.len() {
            let (write, mut record) = (batch.writes[number], Record::TOMBSTONE);
            let found = store.lookup(&version, write.key(&batch.bytes), write.hash, None, &mut record);
            let is_live = found.is_ok() && record.pointer() == write.old.pointer;
            batch.writes[number].is_void = !is_live || !record.hunks().is_empty();
            if is_live && !record.hunks().is_empty() {
                let (_, base) = write.value(&batch.bytes).expect("it was found in the log");
                let (key, mut body) = (write.key(&batch.bytes).to_vec(), base.to_vec());
                if hunks::apply(record.hunks(), &mut body, 0).is_some() {
                    let old = Old::of(&record, &key, store.geometry);
                    batch.push(&key, write.hash, Some((record.head(), &body)), old, None);
                }
            }
            if number % 32 == 31 {
                self.pace.pause();
            }
        }
        if batch.writes.iter().any(|write| !write.is_void) {
            // No table can leave L0 while this fiber holds the engine, so the check at commit sees every newer write.
            store.write(&mut batch, Tier::LogCollector, version.spills, &mut |_| {})?;
        }
        Ok(())
    }

    fn collect_nodes(&mut self, store: &Store, victim: Victim) -> Result<()> {
        self.level_victims_left = self.level_victims_left.saturating_sub(1);
        // The segment is read from the device, which may not have all of it yet.
        if self.is_dirty {
            self.commit(store)?;
        }
        let mut reader = RawReader::new(&store.mapping, store.geometry);
        let (mut ways, mut bytes) = (BTreeSet::new(), 0);
        for index in 0..store.geometry.segment_pages() {
            self.pace.pause();
            let Ok(Some((class, payload))) = reader.block(victim.segment, index) else { continue };
            let link = Link::new(store.geometry.page(victim.segment, index), stamp_of(payload));
            // A dead node's long key may be gone, and a damaged run leaves the segment stuck. Neither stops the rest.
            let Some((label, key, height)) = way_to(store, link, class, payload) else { continue };
            let mut runs = self.roots.iter().filter(|root| root.depth.label() == label);
            if let Some(root) = runs.find(|root| search::reaches(&store.mapping, root, &key, link) == Ok(true)) {
                bytes += key.len();
                ways.insert(Way { depth: root.depth, key, height });
            }
            if bytes > TOUCH_MAX_BYTES {
                self.touch(store, core::mem::take(&mut ways))?;
                bytes = 0;
            }
        }
        self.touch(store, ways)
    }

    fn touch(&mut self, store: &Store, ways: BTreeSet<Way>) -> Result<()> {
        let mut ways = Vec::from_iter(ways);
        ways.dedup_by(|higher, lowest| (higher.depth, &higher.key) == (lowest.depth, &lowest.key));
        for ways in ways.chunk_by(|a, b| a.depth == b.depth) {
            let (mut edits, mut revision) = (Pairs::default(), self.begin_revision(store));
            ways.iter().for_each(|way| _ = edits.push(&way.key, &[way.height]));
            self.rewrite(store, &mut revision, (ways[0].depth, Edit::Touch), (&edits, edits.len()))?;
            self.adopt(store, revision)?;
        }
        Ok(())
    }
}

/// A search that passes through a block.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Way {
    depth: Depth,
    key: Vec<u8>,
    height: u8,
}

/// The label of a block's run, a key whose search would pass through it if it is live, and its height.
fn way_to(store: &Store, link: Link, class: Class, payload: &Payload) -> Option<(u8, Vec<u8>, u8)> {
    let mut key = Vec::new();
    let (label, height, long) = if class == class::LONG_KEY {
        LongKey::starting_at(link, payload).map(|(long, label)| (label, 0, Some(long)))?
    } else {
        let node = Node::parse(payload)?;
        let cell = node.cell(0)?;
        node.copy_key(&cell, &mut key);
        (node.label(), node.height, cell.long)
    };
    long.map_or(Ok(()), |long| long.load_raw(&store.mapping, &mut key)).ok()?;
    Some((label, key, height))
}
