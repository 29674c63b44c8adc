//! Blocks that wait to be written, gathered into runs of neighbours.

use pavo_api::block::{self, BLOCK_BYTES, Payload};
use pavo_api::{Class, PageNo};

/// The store fills a segment each for the log, metadata, index nodes and a few levels at a time.
const RUNS_MAX: usize = 8;
/// A run ends at a multiple of this, so that Linux can cache it in one piece. It stays in the processor's cache.
const RUN_MAX_PAGES: u64 = 64;

pub struct Run {
    pub first: PageNo,
    pub blocks: Vec<u8>,
}

impl Run {
    fn end(&self) -> PageNo {
        self.first.plus((self.blocks.len() / BLOCK_BYTES) as u64)
    }

    pub fn pages(&self) -> impl Iterator<Item = PageNo> + use<> {
        (self.first.0..self.end().0).map(PageNo)
    }

    fn holds(&self, page: PageNo) -> bool {
        (self.first..self.end()).contains(&page)
    }
}

#[derive(Default)]
pub struct Runs {
    /// Oldest first.
    waiting: Vec<Run>,
    spare: Vec<Vec<u8>>,
}

impl Runs {
    /// Seals a block and adds it. Gives a run that should be written now.
    pub fn add(&mut self, page: PageNo, class: Class, payload: &Payload) -> Option<Run> {
        let index = self.waiting.iter().position(|run| run.end() == page).unwrap_or_else(|| {
            self.waiting.push(Run { first: page, blocks: self.spare.pop().unwrap_or_default() });
            self.waiting.len() - 1
        });
        let run = &mut self.waiting[index];
        run.blocks.extend_from_slice(payload);
        run.blocks.resize(run.blocks.len().next_multiple_of(BLOCK_BYTES), 0);
        block::seal(run.blocks.last_chunk_mut().expect("a block was just added"), page, class);
        if run.end().0.is_multiple_of(RUN_MAX_PAGES) {
            return Some(self.waiting.remove(index));
        }
        (self.waiting.len() > RUNS_MAX).then(|| self.waiting.remove(0))
    }

    pub fn holds(&self, page: PageNo) -> bool {
        self.waiting.iter().any(|run| run.holds(page))
    }

    pub fn take_holding(&mut self, page: PageNo) -> Option<Run> {
        self.waiting.extract_if(.., |run| run.holds(page)).next()
    }

    pub fn take_oldest(&mut self) -> Option<Run> {
        (!self.waiting.is_empty()).then(|| self.waiting.remove(0))
    }

    pub fn recycle(&mut self, mut run: Run) {
        run.blocks.clear();
        self.spare.push(run.blocks);
    }
}
