//! The damage that the store knows of, for the operator.

use crate::error::Error;
use crate::limits::PROBLEMS_LISTED_MAX;
use crate::store::Store;
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::Display;
use pavo_api::{PageNo, ReadError, log, memory};

/// The log names this many damaged blocks at most.
const LOGGED_MAX_BLOCKS: usize = 20;

#[derive(Default)]
pub(crate) struct Findings {
    /// What is wrong with each block, and whether that has been seen since the current scrub began.
    blocks: BTreeMap<PageNo, (String, bool)>,
    /// Damaged blocks whose other copy was whole.
    pub healed_blocks: u64,
}

impl Findings {
    pub fn len(&self) -> usize {
        self.blocks.len()
    }

    pub fn begin_scrub(&mut self) {
        self.blocks.values_mut().for_each(|(_, is_seen)| *is_seen = false);
    }

    /// What a whole scrub has not met is no longer in use.
    pub fn end_scrub(&mut self) {
        self.blocks.retain(|_, (_, is_seen)| *is_seen);
    }
}

impl Store {
    pub(crate) fn note_damage(&self, page: PageNo, description: impl Display) {
        memory::unmetered(|| {
            let description = format!("{description}");
            let mut state = self.state.lock();
            let blocks = &mut state.findings.blocks;
            let (is_new, known) = (!blocks.contains_key(&page), blocks.len());
            if known < PROBLEMS_LISTED_MAX || !is_new {
                blocks.insert(page, (description.clone(), true));
            }
            drop(state);
            if is_new && known < LOGGED_MAX_BLOCKS {
                log!("damage: {description}");
            }
        });
    }

    /// For the error of a reader. One that the device reported may pass.
    #[cold]
    pub(crate) fn note_error(&self, error: &Error) {
        if let &(Error::Read(ReadError::Checksum(page)) | Error::Damaged { page, .. } | Error::Lost(page)) = error {
            let is_known = self.state.lock().findings.blocks.contains_key(&page);
            if !is_known {
                self.note_damage(page, error);
            }
        }
    }

    /// A line for each damaged block that is known, up to a thousand.
    pub fn damage(&self) -> Vec<String> {
        let pages: Vec<_> = self.state.lock().findings.blocks.keys().copied().collect();
        pages.iter().filter_map(|page| Some(self.state.lock().findings.blocks.get(page)?.0.clone())).collect()
    }
}
