//! Applies sorted edits to a run, writing new copies of just the nodes that they touch.
//!
//! The old tree stays whole. Nothing counts until the caller adopts the new root together with its [`Ledger`], so a
//! rewrite that fails leaves only garbage. A damaged node that it needs is left out, and a [`Gap`] takes its place.

use super::Root;
use super::build::Builder;
use super::gap::{Gap, Gaps, Turn};
use super::long_key::{self, LongKey};
use super::node::{Cell, Child, NodeCopy};
use crate::address::{Link, STAMP_BYTES};
use crate::class;
use crate::error::{Error, Result};
use crate::insist::{Damage, insist};
use crate::limits::SHORT_KEY_MAX_BYTES;
use crate::options::FamilyBytes;
use crate::pairs::Pairs;
use crate::value;
use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cmp::Ordering;
use core::ops::Range;
use pavo_api::block::{PAYLOAD_BYTES, Payload};
use pavo_api::{Mapping, PageNo};

/// What to do with each of the given keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Edit {
    /// Store its value.
    Put,
    Remove,
    /// Change nothing, but move the nodes on the way to it, down to the height that its one byte of data gives. At
    /// height 0 a long key's blocks move too.
    Touch,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Or a long key.
    Leaf,
    Index,
    Mirror,
}

/// Where a rewrite gets its pages.
pub(crate) trait Pages {
    /// Consecutive fresh pages.
    fn take(&mut self, role: Role, count: u32) -> Result<Link>;

    /// Called between nodes, to let other fibers run.
    fn pause(&mut self);
}

#[derive(Default)]
pub(crate) struct Ledger {
    pub written: Vec<(PageNo, u32)>,
    pub freed: Vec<(PageNo, u32)>,
    pub gaps: Gaps,
}

pub(crate) struct Rewrite<'a> {
    pub mapping: &'a Mapping,
    pub pages: &'a mut dyn Pages,
    pub ledger: &'a mut Ledger,
    /// For the class of the new blocks.
    pub level: usize,
    /// If so, nothing is left to shadow.
    pub is_deepest: bool,
    pub edit: Edit,
    pub edits: &'a Pairs,
    /// Once this many pages are written, no further leaf is started.
    pub budget_pages: u64,
    /// Nodes to write again though no edit is in them, with their damaged long keys. Their ancestors must be here too.
    pub mended: &'a BTreeSet<Link>,
    /// Those that there are already. Rather than have more than `gaps_max`, the rewrite fails.
    pub gaps: &'a [Arc<Gap>],
    pub gaps_max: usize,
    pub family_bytes: FamilyBytes,
}

struct Rewriting<'a> {
    job: Rewrite<'a>,
    root: Root,
    /// The first edit not yet applied.
    next: usize,
    written_pages: u64,
    builders: Vec<Builder>,
    scratch: Box<Payload>,
    /// From the old root to the node being merged.
    turns: Vec<Turn>,
}

impl Rewrite<'_> {
    /// Applies the first `count` edits, or as many as the budget allows. Gives the new root and that number.
    pub fn apply(self, root: Root, count: usize) -> Result<(Root, usize)> {
        let builders = (0..=root.height).map(|_| Builder::default()).collect();
        let scratch = Box::new([0; PAYLOAD_BYTES]);
        let mut run = Rewriting { job: self, root, next: 0, written_pages: 0, builders, scratch, turns: Vec::new() };
        match root.child() {
            Some(child) => run.merge(child, root.height, count)?,
            None => (0..count).try_for_each(|_| run.apply_next(None))?,
        }
        run.finish()?;
        Ok((run.root, run.next))
    }
}

impl Rewriting<'_> {
    /// Feeds the builders a subtree's contents, with the edits before `end` applied.
    fn merge(&mut self, child: Child, height: u8, end: usize) -> Result<()> {
        let mapping = self.job.mapping;
        let loaded = insist(mapping, || NodeCopy::load(mapping, child, height))?;
        child.mirror().into_iter().chain([child.link]).for_each(|link| self.free(link, 1));
        match loaded {
            Ok(copy) if height == 0 => self.merge_leaf(child, &copy, end),
            Ok(copy) => self.merge_index(child, &copy, end),
            Err(damage) => {
                self.give_up(None, damage)?;
                (self.next..end).try_for_each(|_| self.apply_next(None))
            }
        }
    }

    #[cold]
    fn give_up(&mut self, in_leaf: Option<Turn>, damage: Damage) -> Result<()> {
        if self.job.gaps.len() + self.job.ledger.gaps.len() >= self.job.gaps_max {
            return Err(damage.cause);
        }
        let turns = self.turns.iter().copied().chain(in_leaf);
        let gap = Gap::at(self.job.mapping, (self.root.depth, self.root.height), turns, damage.page)?;
        self.job.ledger.gaps.push(Arc::new(gap));
        Ok(())
    }

    fn merge_leaf(&mut self, leaf: Child, copy: &NodeCopy, end: usize) -> Result<()> {
        let (node, is_mended) = (copy.node(), self.job.mended.contains(&leaf.link));
        for index in 0..node.cells() {
            let cell = copy.checked(node.cell(index))?;
            let mut order = Ordering::Less;
            while self.next < end {
                order = node.compare(self.job.mapping, &cell, self.job.edits.key(self.next))?;
                if order.is_le() {
                    break;
                }
                self.apply_next(None)?;
            }
            if order.is_eq() {
                self.apply_next(Some(cell))?;
            } else if !(is_mended && self.mend_long_key(Turn { node: leaf, index }, cell)?) {
                self.builders[0].push(node.prefix, cell.suffix, cell.long, cell.data);
                self.write_ready(0)?;
            }
        }
        (self.next..end).try_for_each(|_| self.apply_next(None))
    }

    /// If the cell's key is damaged on the device, writes it again from the cache or gives it up, and says so.
    #[cold]
    fn mend_long_key(&mut self, turn: Turn, cell: Cell<'_>) -> Result<bool> {
        let (mapping, mut key) = (self.job.mapping, Vec::new());
        let Some(long) = cell.long.filter(|long| long.load_raw(mapping, &mut key).is_err()) else { return Ok(false) };
        self.take_out(cell);
        match insist(mapping, || long.load(mapping, &mut key))? {
            Ok(()) => self.put_in(&key, cell.data, value::shadows(cell.data))?,
            Err(damage) => self.give_up(Some(turn), damage)?,
        }
        Ok(true)
    }

    /// Applies one edit. `old` is the cell with the same key.
    fn apply_next(&mut self, old: Option<Cell<'_>>) -> Result<()> {
        let (key, new) = self.job.edits.get(self.next);
        self.next += 1;
        if let Some(old) = old {
            self.take_out(old);
        }
        let (data, shadows) = match (self.job.edit, old) {
            (Edit::Put, _) => (new, !self.job.is_deepest && value::shadows(old.map_or(new, |old| old.data))),
            (Edit::Touch, Some(old)) => (old.data, value::shadows(old.data)),
            _ => return Ok(()),
        };
        let mut gaps = self.job.gaps.iter().chain(&self.job.ledger.gaps);
        let shadows = shadows || gaps.any(|gap| gap.depth >= self.root.depth && gap.covers(key));
        if value::is_tombstone(data) && !shadows { Ok(()) } else { self.put_in(key, data, shadows) }
    }

    #[inline]
    fn take_out(&mut self, old: Cell<'_>) {
        self.count(value::is_tombstone(old.data), value::shadows(old.data), -1);
        old.long.inspect(|long| self.free(long.link, long.pages()));
    }

    #[inline]
    fn put_in(&mut self, key: &[u8], data: &[u8], shadows: bool) -> Result<()> {
        let mut long = None;
        if key.len() > SHORT_KEY_MAX_BYTES {
            let link = self.take(Role::Leaf, long_key::pages_for(key.len()))?;
            long = Some(LongKey::write(self.job.mapping, link, self.root.depth.label(), key)?);
        }
        self.count(value::is_tombstone(data), shadows, 1);
        let held = &key[..key.len().min(SHORT_KEY_MAX_BYTES)];
        value::set_shadows(self.builders[0].push(&[], held, long, data), shadows);
        self.write_ready(0)
    }

    fn count(&mut self, is_tombstone: bool, shadows: bool, sign: i64) {
        let root = &mut self.root;
        root.entries = root.entries.saturating_add_signed(sign);
        root.tombstones = root.tombstones.saturating_add_signed(sign * i64::from(is_tombstone));
        root.shadowing = root.shadowing.saturating_add_signed(sign * i64::from(shadows));
    }

    fn merge_index(&mut self, here: Child, copy: &NodeCopy, end: usize) -> Result<()> {
        let (node, mapping) = (copy.node(), self.job.mapping);
        let height = usize::from(node.height);
        // Where each child's edits end. Knowing that first lets all the children be read at once.
        let mut ends = Vec::with_capacity(node.cells());
        let mut start = self.next;
        for index in 0..node.cells() {
            let (mut low, mut high) = (if index + 1 == node.cells() { end } else { start }, end);
            let mut probe = low;
            while low < high {
                let following = copy.checked(node.cell(index + 1))?;
                match node.compare(mapping, &following, self.job.edits.key(probe))? {
                    Ordering::Greater => low = probe + 1,
                    _ => high = probe,
                }
                probe = low.midpoint(high);
            }
            if self.any_goes_below(start..low, node.height) {
                let child = copy.checked(node.cell(index).and_then(|cell| cell.child(node.height)))?;
                mapping.prefetch(child.link.page(), 1);
            }
            ends.push(low);
            start = low;
        }
        for (index, end) in ends.into_iter().enumerate() {
            let cell = copy.checked(node.cell(index))?;
            let is_spent = self.next > 0 && self.written_pages >= self.job.budget_pages;
            let end = if is_spent { self.next } else { end };
            if !self.any_goes_below(self.next..end, node.height) {
                self.next = end;
            }
            let child = copy.checked(cell.child(node.height))?;
            if end > self.next || self.job.mended.contains(&child.link) || !self.end_series_below(height)? {
                self.turns.push(Turn { node: here, index });
                self.merge(child, node.height - 1, end)?;
                self.turns.pop();
            } else {
                self.builders[height].push(node.prefix, cell.suffix, cell.long, cell.data);
                self.write_ready(height)?;
            }
        }
        Ok(())
    }

    fn any_goes_below(&self, mut edits: Range<usize>, height: u8) -> bool {
        edits.any(|edit| self.job.edit != Edit::Touch || self.job.edits.get(edit).1[0] < height)
    }

    /// Writes out what is held below `height`, unless a series is too short and needs the next subtree.
    fn end_series_below(&mut self, height: usize) -> Result<bool> {
        for below in 0..height {
            if self.builders[below].is_underfull() {
                return Ok(false);
            }
            self.write_remaining(below)?;
        }
        Ok(true)
    }

    fn finish(&mut self) -> Result<()> {
        (self.root.link, self.root.mirror, self.root.height) = (None, Link(0), 0);
        let mut height = 0;
        while height < self.builders.len() {
            let is_top = self.builders[height + 1..].iter().all(|builder| builder.len() == 0);
            let sole = self.builders[height].sole_data().filter(|_| is_top && height > 1);
            if let Some(Child { link, mirror }) = sole.and_then(|data| Child::decode(data, height as u8)) {
                (self.root.link, self.root.mirror, self.root.height) = (Some(link), mirror, height as u8 - 1);
                return Ok(());
            }
            self.write_remaining(height)?;
            height += 1;
        }
        // What a gap held is still in the counts.
        self.root = Root::empty(self.root.depth);
        Ok(())
    }

    #[inline]
    fn write_ready(&mut self, height: usize) -> Result<()> {
        self.builders[height].ready().map_or(Ok(()), |count| self.write_node(height, count))
    }

    fn write_remaining(&mut self, height: usize) -> Result<()> {
        while let Some(count) = self.builders[height].remaining() {
            self.write_node(height, count)?;
        }
        Ok(())
    }

    fn write_node(&mut self, height: usize, count: usize) -> Result<()> {
        let child = match height {
            0 => Child { link: self.take(Role::Leaf, 1)?, mirror: Link(0) },
            _ => Child { link: self.take(Role::Index, 1)?, mirror: self.take(Role::Mirror, 1)? },
        };
        let place = (child, self.root.depth.label(), height as u8);
        let built =
            self.builders[height].take(count, place, (self.job.family_bytes, self.job.is_deepest), &mut self.scratch);
        for link in [child.link].into_iter().chain(child.mirror()) {
            self.scratch[..STAMP_BYTES].copy_from_slice(&link.stamp().to_le_bytes());
            let class = class::node(self.job.level, height as u8);
            self.job.mapping.put(link.page(), class, &self.scratch).map_err(Error::ReadOnly)?;
            if link == child.mirror {
                self.job.mapping.release(link.page());
            }
        }
        self.job.pages.pause();
        if height + 1 == self.builders.len() {
            self.builders.push(Builder::default());
        }
        self.builders[height + 1].push(&[], &built.key, built.long, &built.data);
        self.write_ready(height + 1)
    }

    fn take(&mut self, role: Role, count: u32) -> Result<Link> {
        let link = self.job.pages.take(role, count)?;
        self.job.ledger.written.push((link.page(), count));
        self.written_pages += u64::from(count);
        self.root.pages += u64::from(count);
        Ok(link)
    }

    fn free(&mut self, link: Link, count: u32) {
        self.job.ledger.freed.push((link.page(), count));
        self.root.pages = self.root.pages.saturating_sub(count.into());
    }
}
