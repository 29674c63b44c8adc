//! The tables and runs that hold the keys at one time.
//!
//! A version never changes but for writes to its active table. Each one, taken alone, has every batch that was
//! committed before it was replaced.

use crate::address::Lsn;
use crate::error::{Error, Result};
use crate::insist::insist;
use crate::memtable::{KeyHash, Memtable};
use crate::recent::Recent;
use crate::tree::filter::FilterHash;
use crate::tree::search::{self, Found, Reach};
use crate::tree::{Depth, Gaps, Roots};
use crate::value::Record;
use alloc::sync::Arc;
use pavo_api::Mapping;

/// Where to look for a key, newest first.
#[derive(Clone, Default)]
pub(crate) struct Version {
    /// Counts the versions since boot. A snapshot's is 0.
    pub edition: u64,
    /// How many times an L0 table has left. While this stands, all writes since are still in L0.
    pub spills: u64,
    pub active: Arc<Memtable>,
    pub frozen: Option<Arc<Memtable>>,
    pub roots: Roots,
    pub gaps: Gaps,
    pub recent: Recent,
}

impl Version {
    #[inline]
    pub fn get_in_l0(&self, key: &[u8], hash: KeyHash, into: &mut Record) -> Option<Lsn> {
        let newest = self.active.0.read().get(key, hash, into);
        newest.or_else(|| self.frozen.as_ref()?.0.read().get(key, hash, into))
    }

    /// Looks in the runs from one depth down to another, and under them. No run above may have the key.
    pub fn find_in_levels(
        &self,
        mapping: &Mapping,
        reach: Reach,
        (top, depth): (Depth, Depth),
        key: &[u8],
        into: &mut Record,
    ) -> Result<Found> {
        let gap = self.gaps.iter().filter(|gap| gap.depth <= depth && gap.covers(key)).min_by_key(|gap| gap.depth);
        let (depth, mut hash) = (gap.map_or(depth, |gap| gap.depth), None);
        for root in self.roots.iter().skip_while(|root| root.depth < top).take_while(|root| root.depth <= depth) {
            let hash = *hash.get_or_insert_with(|| FilterHash::new(key));
            match search::find(mapping, reach, root, (key, hash), into)? {
                Found::Nothing => {}
                found => return Ok(found),
            }
        }
        gap.map_or(Ok(Found::Nothing), |gap| Err(gap.error()))
    }

    /// Whether a reader gets as far as the key's entry in this run, or `None` if damage that has no gap yet hides that.
    pub fn is_newest_at(&self, mapping: &Mapping, depth: Depth, key: &[u8], hash: KeyHash) -> Result<Option<bool>> {
        let newer = &mut { Record::TOMBSTONE };
        if self.get_in_l0(key, hash, newer).is_some() {
            return Ok(Some(false));
        }
        let above = (self.recent.depth_of(hash), depth.above());
        let found = insist(mapping, || self.find_in_levels(mapping, Reach::All, above, key, newer))?;
        Ok(found.map_or_else(
            |damage| matches!(damage.cause, Error::Lost(_)).then_some(false),
            |found| Some(matches!(found, Found::Nothing)),
        ))
    }
}
