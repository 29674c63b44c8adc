//! Leaves to the sweeper whatever has lost its key, or the note that asked for it to be swept.

use super::Repair;
use crate::codec::{Garbage, element_id};
use crate::limits::STEP_RECORDS;
use crate::prelude::*;

impl Repair<'_> {
    /// The ids that own a readable record and no staged value has, from `first` on, and as many as there is memory for.
    fn ids_from(&self, mut first: u64) -> Result<Vec<u64>> {
        let (dataset, mut ids) = (self.dataset, Vec::new());
        while ids.len() < dataset.store.batch_max_bytes() / 16 {
            let mut txn = dataset.store.begin();
            let mut cursor = txn.cursor(&element_key(first, &[]), Some(b"f"), Direction::Forward);
            let found = txn.next_past_damage(&mut cursor, &mut |_| {})?;
            let Some(id) = found.and_then(|_| element_id(cursor.key())) else { break };
            ids.extend((!dataset.sweeper.staged.lock().contains(&id)).then_some(id));
            first = id + 1;
        }
        Ok(ids)
    }

    pub(super) fn sweep_orphans(&mut self) -> Result {
        let mut ids = if self.is_lossy { self.ids_from(0)? } else { Vec::new() };
        while let Some(&last) = ids.last() {
            let mut is_owned = vec![false; ids.len()];
            // The keys of every keyspace count. One that is being swept passes its ids on itself.
            self.each_record(
                (0, b"k"),
                |_, _| {},
                |_, _, _, record| {
                    if let Some(Ok(index)) = Head::decode(record.head())?.id.map(|id| ids.binary_search(&id)) {
                        is_owned[index] = true;
                    }
                    Ok(())
                },
            )?;
            let mut is_owned = is_owned.into_iter();
            ids.retain(|_| is_owned.next() == Some(false));
            for orphans in ids.chunks(STEP_RECORDS) {
                self.batch(0, |_, db| orphans.iter().try_for_each(|&id| db.discard(Garbage::Value(id))))?;
            }
            ids = self.ids_from(last + 1)?;
        }
        Ok(())
    }
}
