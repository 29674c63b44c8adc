//! Trims that look at the groups, which Redis has from 8.2 on and a primary may send.

use super::{EntryId, Stream, Threshold, Trim};
use crate::prelude::*;

/// What a trim does about an entry that a group has yet to acknowledge.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum References {
    /// The entry goes, and stays pending.
    Kept,
    /// The entry goes, and is no longer pending.
    Dropped,
    /// The entry stays.
    Respected,
}

impl Stream {
    /// Removes entries one by one, and says how many.
    pub(super) fn trim_with_groups(&mut self, db: &mut Db, trim: Trim) -> Result<u64> {
        let (mut groups, before, max_deleted) = (self.all_groups(db)?, self.len, self.max_deleted);
        let delivered = groups.iter().map(|group| group.last).min().unwrap_or(EntryId::MAX);
        let mut from = Some(EntryId::MIN);
        while let Some(id) = from.map(|from| self.edge(db, from..=EntryId::MAX, false)).transpose()?.flatten() {
            let is_beyond = match trim.threshold {
                Threshold::MaxLen(most) => self.len <= most,
                Threshold::MinId(least) => id >= least,
            };
            if is_beyond || trim.references == References::Respected && id > delivered {
                break;
            }
            let mut stays = false;
            for group in &mut groups {
                let mut owner = None;
                match trim.references {
                    References::Respected => stays |= group.pending(db, self, id)?.is_some(),
                    _ => _ = group.acknowledge(db, self, id, &mut owner)?,
                }
                if let Some(owner) = owner {
                    owner.save(db, self)?;
                    group.save(db, self)?;
                }
            }
            if !stays {
                self.delete(db, id)?;
            }
            from = id.next();
        }
        // A trim does not count as a deletion.
        self.max_deleted = max_deleted;
        Ok(before - self.len)
    }
}
