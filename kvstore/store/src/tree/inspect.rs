//! Reads a run's blocks from the device, past the cache, and shows what it finds. Damage does not stop it.

use super::filter::FilterHash;
use super::long_key::LongKey;
use super::node::{Cell, Child, NodeCopy};
use super::{Depth, Root};
use crate::address::Link;
use crate::error::{Error, Result};
use crate::insist::{Damage, insist};
use crate::limits::{DAMAGE_ATTEMPTS, SHORT_KEY_MAX_BYTES};
use crate::value::{self, Record};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use pavo_api::Mapping;

const KEY_SHOWN_BYTES: usize = 80;

pub(crate) enum Harm {
    /// An index node has no mirror, or a leaf no filter, because format 1 wrote it.
    Unprotected,
    /// One of an index node's two copies is damaged.
    Copy(Damage),
    /// A node or a long key is.
    Keys(Damage),
    /// A node is whole, and breaks the tree's rules.
    Malformed(Error),
}

pub(crate) struct Fault<'a> {
    pub harm: Harm,
    pub height: u8,
    /// As much of it as a node holds.
    pub first_key: &'a [u8],
    /// The nodes from the root to the one that is at fault, or has the long key.
    pub way: &'a [Link],
}

pub(crate) fn shown(key: &[u8]) -> String {
    let more = if key.len() > KEY_SHOWN_BYTES { "..." } else { "" };
    format!("\"{}{more}\"", key[..key.len().min(KEY_SHOWN_BYTES)].escape_ascii())
}

impl Fault<'_> {
    /// `None` if nothing is wrong.
    pub fn describe(&self, depth: Depth) -> Option<String> {
        let (copy, error) = match &self.harm {
            Harm::Unprotected => return None,
            Harm::Copy(damage) => ("one of the two copies of ", &damage.cause),
            Harm::Keys(damage) => ("", &damage.cause),
            Harm::Malformed(error) => ("", error),
        };
        let what = if self.height == 0 { "leaf" } else { "index node" };
        Some(format!("{depth}, {copy}the {what} for the keys from {}: {error}", shown(self.first_key)))
    }
}

pub(crate) trait Inspector {
    /// Whole blocks that the run uses. An inspection in steps shows index nodes more than once.
    fn blocks(&mut self, first: Link, count: u32);

    /// Says how many blocks it has read itself.
    fn entry(&mut self, key: &[u8], record: &Record, shadows: bool) -> Result<u64>;

    fn fault(&mut self, fault: Fault<'_>);
}

struct Inspection<'a> {
    mapping: &'a Mapping,
    inspector: &'a mut dyn Inspector,
    from: &'a [u8],
    budget_blocks: u64,
    progress: Progress,
    way: Vec<Link>,
    last_key: Option<Vec<u8>>,
}

#[derive(Default)]
pub(crate) struct Progress {
    pub blocks: u64,
    /// Where to go on, unless the run's end was reached.
    pub rest: Option<Vec<u8>>,
}

/// What a parent says of a node.
#[derive(Clone, Copy)]
struct Expected<'a> {
    key: &'a [u8],
    long: Option<LongKey>,
    filter: &'a [u8],
}

/// Inspects the keys from `from` on, until about so many blocks have been read. An error means that the device fails,
/// or that the inspector has.
pub(crate) fn inspect(
    mapping: &Mapping,
    root: &Root,
    (from, budget_blocks): (&[u8], u64),
    inspector: &mut dyn Inspector,
) -> Result<Progress> {
    let (from, progress) = (held(from), Progress::default());
    let mut it = Inspection { mapping, inspector, from, budget_blocks, progress, way: Vec::new(), last_key: None };
    root.child().map_or(Ok(()), |child| it.subtree(child, root.height, None))?;
    Ok(it.progress)
}

fn held(key: &[u8]) -> &[u8] {
    &key[..key.len().min(SHORT_KEY_MAX_BYTES)]
}

impl Inspection<'_> {
    fn fault(&mut self, harm: Harm, height: u8, first_key: &[u8]) {
        if matches!(harm, Harm::Copy(_) | Harm::Keys(_)) {
            self.progress.blocks += u64::from(DAMAGE_ATTEMPTS);
        }
        self.inspector.fault(Fault { harm, height, first_key, way: &self.way });
    }

    fn load(&mut self, link: Link, height: u8) -> Result<Result<NodeCopy, Damage>> {
        self.progress.blocks += 1;
        let loaded = insist(self.mapping, || NodeCopy::load_raw(self.mapping, link, height))?;
        Ok(loaded.inspect(|_| self.inspector.blocks(link, 1)))
    }

    fn subtree(&mut self, child: Child, height: u8, expected: Option<Expected<'_>>) -> Result<()> {
        self.way.push(child.link);
        let first = self.load(child.link, height)?;
        let (copy, harm) = match (first, child.mirror().map(|mirror| self.load(mirror, height)).transpose()?) {
            (Ok(copy), None) if height > 0 || expected.is_none() => (Some(copy), Some(Harm::Unprotected)),
            (Ok(copy), None | Some(Ok(_))) => (Some(copy), None),
            (Ok(copy), Some(Err(damage))) | (Err(damage), Some(Ok(copy))) => (Some(copy), Some(Harm::Copy(damage))),
            (Err(damage), None) | (Err(_), Some(Err(damage))) => (None, Some(Harm::Keys(damage))),
        };
        let first_key = expected.map_or(&[][..], |expected| expected.key);
        if let Some(harm) = harm {
            self.fault(harm, height, first_key);
        }
        if let Some(what) = copy.map_or(Ok(None), |copy| self.cells(&copy, expected))? {
            self.fault(Harm::Malformed(child.link.damaged(what)), height, first_key);
        }
        self.way.pop();
        Ok(())
    }

    /// Keys that share all that a node holds of them are not parted, since a step could not say where it ended.
    fn ends_before(&mut self, key: &[u8]) -> bool {
        let is_apart = key > self.from && self.last_key.as_ref().is_none_or(|last| held(last) != key);
        if self.progress.rest.is_none() && self.progress.blocks >= self.budget_blocks && is_apart {
            self.progress.rest = Some(key.to_vec());
        }
        self.progress.rest.is_some()
    }

    /// Gives the rule that the node breaks, if it does.
    fn cells(&mut self, copy: &NodeCopy, expected: Option<Expected<'_>>) -> Result<Option<&'static str>> {
        const MALFORMED: Option<&str> = Some("a cell is malformed");
        let (node, mut key, mut next_key) = (copy.node(), Vec::new(), Vec::new());
        for index in 0..node.cells() {
            let Some(cell) = node.cell(index) else { return Ok(MALFORMED) };
            node.copy_key(&cell, &mut key);
            if index == 0 && expected.is_some_and(|first| (first.key, first.long) != (&key, cell.long)) {
                return Ok(Some("its first key is not the one that its parent names"));
            } else if self.ends_before(&key) {
                break;
            } else if node.height == 0 {
                let filter = expected.map_or(&[][..], |expected| expected.filter);
                match self.entry(&mut key, cell, filter)? {
                    None => continue,
                    broken => return Ok(broken),
                }
            }
            let is_before = node.cell(index + 1).is_some_and(|next| {
                node.copy_key(&next, &mut next_key);
                *next_key < *self.from || next_key == self.from && next.long.is_none()
            });
            let Some(child) = cell.child(node.height) else { return Ok(MALFORMED) };
            if !is_before {
                let filter = if node.height == 1 { cell.filter() } else { &[] };
                self.subtree(child, node.height - 1, Some(Expected { key: &key, long: cell.long, filter }))?;
            }
        }
        Ok(None)
    }

    fn entry(&mut self, key: &mut Vec<u8>, cell: Cell<'_>, filter: &[u8]) -> Result<Option<&'static str>> {
        if **key < *self.from {
            return Ok(None);
        }
        if let Some(long) = cell.long {
            let start = key.clone();
            self.progress.blocks += u64::from(long.pages());
            if let Err(damage) = insist(self.mapping, || long.load_raw(self.mapping, key))? {
                self.fault(Harm::Keys(damage), 0, &start);
                return Ok(None);
            }
            self.inspector.blocks(long.link, long.pages());
        }
        let mut record = Record::TOMBSTONE;
        if self.last_key.as_ref().is_some_and(|last| last >= key) {
            return Ok(Some("its keys are out of order"));
        } else if !FilterHash::new(key).may_be_in(filter) {
            return Ok(Some("a key is missing from its filter"));
        } else if record.load(cell.data).is_none() {
            return Ok(Some("a value is malformed"));
        }
        self.last_key.get_or_insert_default().clone_from(key);
        self.progress.blocks += self.inspector.entry(key, &record, value::shadows(cell.data))?;
        Ok(None)
    }
}
