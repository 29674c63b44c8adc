//! The medium, and the volatile cache in front of it.
//!
//! A power cut decides the fate of each unflushed sector by itself. That covers every order in which the device could
//! have written them, since a sector ends with its durable bytes or with those of any one unflushed change.

use fastrand::Rng;
use pavo_api::PageNo;
use pavo_api::block::{BLOCK_BYTES, Block};
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

const SECTOR_BYTES: usize = 512;
const ZEROS: &Block = &[0; BLOCK_BYTES];

/// `None` is a block of zeros.
pub(crate) type Contents = Option<Arc<Block>>;

#[derive(Clone)]
struct Change {
    page: PageNo,
    before: Contents,
    after: Contents,
}

/// A clone shares its blocks, so one image can be booted in many ways.
#[derive(Clone, Default)]
pub struct Disk {
    pages: u64,
    /// What a read sees, as far as anything has been written.
    blocks: Vec<Contents>,
    unflushed: VecDeque<Change>,
    flushed_changes: u64,
    unreadable: BTreeSet<PageNo>,
}

impl Disk {
    pub fn new(pages: u64) -> Self {
        Self { pages, ..Self::default() }
    }

    pub fn pages(&self) -> u64 {
        self.pages
    }

    pub fn grow(&mut self, pages: u64) {
        assert!(pages >= self.pages(), "a disk never shrinks");
        self.pages = pages;
    }

    pub fn block(&self, page: PageNo) -> &Block {
        assert!(page.0 < self.pages);
        self.blocks.get(page.0 as usize).and_then(Option::as_deref).unwrap_or(ZEROS)
    }

    fn slot(&mut self, page: PageNo) -> &mut Contents {
        assert!(page.0 < self.pages);
        self.blocks.resize(self.blocks.len().max(page.0 as usize + 1), None);
        &mut self.blocks[page.0 as usize]
    }

    /// Changes the medium behind the machine's back.
    pub fn block_mut(&mut self, page: PageNo) -> &mut Block {
        Arc::make_mut(self.slot(page).get_or_insert_with(|| Arc::new(*ZEROS)))
    }

    pub fn flip_bit(&mut self, page: PageNo, bit: usize) {
        self.block_mut(page)[bit / 8] ^= 1 << (bit % 8);
    }

    /// The pages that have been written and not zeroed by a deallocation since.
    pub fn written_pages(&self) -> Vec<PageNo> {
        (0..self.blocks.len() as u64).filter(|&page| self.blocks[page as usize].is_some()).map(PageNo).collect()
    }

    /// Makes every read that includes the page fail, until it is written again.
    pub fn make_unreadable(&mut self, page: PageNo) {
        self.unreadable.insert(page);
    }

    pub(crate) fn is_readable(&self, first: PageNo, count: u64) -> bool {
        self.unreadable.range(first..first.plus(count)).next().is_none()
    }

    pub(crate) fn write(&mut self, page: PageNo, after: Contents) {
        self.unreadable.remove(&page);
        let before = std::mem::replace(self.slot(page), after.clone());
        if before.is_some() || after.is_some() {
            self.unflushed.push_back(Change { page, before, after });
        }
    }

    pub(crate) fn write_torn(&mut self, page: PageNo, contents: &Contents, rng: &mut Rng) {
        let (mut torn, sectors) = (*self.block(page), rng.u8(..));
        let new = contents.as_deref().unwrap_or(ZEROS);
        for start in (0..8).filter(|sector| sectors >> sector & 1 == 1).map(|sector| sector * SECTOR_BYTES) {
            torn[start..][..SECTOR_BYTES].copy_from_slice(&new[start..][..SECTOR_BYTES]);
        }
        self.write(page, Some(Arc::new(torn)));
    }

    /// How many changes there have ever been.
    pub(crate) fn changes(&self) -> u64 {
        self.flushed_changes + self.unflushed.len() as u64
    }

    /// Makes the first so many changes durable.
    pub(crate) fn flush(&mut self, changes: u64) {
        let count = changes.saturating_sub(self.flushed_changes);
        self.unflushed.drain(..count as usize);
        self.flushed_changes += count;
    }

    pub(crate) fn lose_power(&mut self, rng: &mut Rng) {
        let unflushed = std::mem::take(&mut self.unflushed);
        for change in unflushed.iter().rev() {
            self.blocks[change.page.0 as usize] = change.before.clone();
        }
        // Losing one block out of many is the case that a checker of the newest block alone misses.
        let harm_chance = [0.0, 0.0, 0.1, 0.5, 0.9, 1.0][rng.usize(..6)];
        let singled_out = rng.usize(..=unflushed.len());
        let tear_chance = [0.0, 0.3, 1.0][rng.usize(..3)];
        for (index, change) in unflushed.into_iter().enumerate() {
            if index != singled_out && rng.f32() >= harm_chance {
                self.blocks[change.page.0 as usize] = change.after;
            } else if rng.f32() < tear_chance {
                self.write_torn(change.page, &change.after, rng);
            }
        }
        self.flush(self.changes());
    }
}
