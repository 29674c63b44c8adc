//! Which page tables the mapped pages would need. There are three levels, as in the kernel's window.

use pavo_api::PageNo;
use std::collections::BTreeMap;
use std::ops::Range;

pub const LEVELS: usize = 3;

pub struct Tables {
    entries: u64,
    /// For each level from the lowest, its tables by their numbers.
    levels: [BTreeMap<u64, Table>; LEVELS],
    hand: u64,
}

#[derive(Default)]
struct Table {
    pages: u32,
    is_used: bool,
}

impl Tables {
    pub fn new(entries: u64) -> Self {
        Self { entries, levels: Default::default(), hand: 0 }
    }

    fn path(&self, page: PageNo) -> [u64; LEVELS] {
        std::array::from_fn(|level| page.0 / self.entries.pow(level as u32 + 1))
    }

    /// How many tables mapping the page would make.
    pub fn missing(&self, page: PageNo) -> u32 {
        self.path(page).iter().zip(&self.levels).filter(|(number, level)| !level.contains_key(number)).count() as u32
    }

    pub fn add(&mut self, page: PageNo) {
        for (number, level) in self.path(page).into_iter().zip(&mut self.levels) {
            level.entry(number).or_insert(Table { pages: 0, is_used: true }).pages += 1;
        }
    }

    /// Says how many tables that left empty.
    pub fn remove(&mut self, page: PageNo) -> u32 {
        for (number, level) in self.path(page).into_iter().zip(&mut self.levels) {
            let table = level.get_mut(&number).expect("a mapped page has its tables");
            table.pages -= 1;
            if table.pages == 0 {
                level.remove(&number);
            }
        }
        self.missing(page)
    }

    pub fn note_access(&mut self, page: PageNo) {
        self.levels[0].entry(page.0 / self.entries).and_modify(|table| table.is_used = true);
    }

    /// Moves the hand past a lowest table. Gives its pages, and whether it was made or used since the last time.
    pub fn pass(&mut self) -> Option<(Range<u64>, bool)> {
        let lowest = &mut self.levels[0];
        let number = *lowest.range(self.hand..).next().or(lowest.first_key_value())?.0;
        self.hand = number + 1;
        Some((number * self.entries..self.hand * self.entries, std::mem::take(&mut lowest.get_mut(&number)?.is_used)))
    }
}
