//! Chooses the batches to keep from beyond damage in the log.
//!
//! A key with no id is all in one record, so a later write of it is right whatever was lost, unless it is a patch of
//! what was lost. So is a value whose id was given out after the damage, as long as all its batches are kept. Any other
//! value stays as it was before the damage.

use crate::codec::{Garbage, element_id};
use crate::prelude::*;
use alloc::collections::BTreeSet;
use pavo_store::Stranded;

pub const SET_BACK: &str = "lacks its last changes, which followed the damage in the log";

#[derive(Default)]
pub struct Judge {
    /// Of the batches that were not kept: the ids, and the records of keys that no later batch has replaced.
    ids: BTreeSet<u64>,
    keys: BTreeSet<Vec<u8>>,
}

fn id_of((key, head): (&[u8], Option<&[u8]>)) -> Option<u64> {
    match key.first()? {
        b'e' | b'u' => element_id(key),
        b'k' => Head::decode(head?).ok()?.id,
        _ => None,
    }
}

fn swept_id((key, head): (&[u8], Option<&[u8]>)) -> Option<u64> {
    if let Ok(Garbage::Value(id)) = Garbage::decode(head.filter(|_| key.starts_with(b"s"))?) { Some(id) } else { None }
}

impl Judge {
    /// Notes for the sweeper are never kept. The repair finds what nothing owns.
    pub fn keeps(&mut self, batch: &Stranded) -> Vec<bool> {
        let is_new = |id| id >= batch.new_ids_from && !self.ids.contains(&id);
        let is_safe = !batch.lacks_base && batch.writes().filter_map(id_of).all(is_new);
        for write @ (key, _) in batch.writes() {
            if is_safe {
                self.keys.remove(key);
            } else {
                self.ids.extend(id_of(write).or(swept_id(write)));
                self.keys.extend(key.starts_with(b"k").then(|| key.to_vec()));
            }
        }
        batch.writes().map(|(key, _)| is_safe && matches!(key.first(), Some(b'e' | b'k' | b'u' | b'x'))).collect()
    }

    pub(super) fn set_back_keys(&self) -> impl Iterator<Item = &[u8]> {
        self.keys.iter().map(Vec::as_slice)
    }

    pub(super) fn has_set_back(&self, id: u64) -> bool {
        self.ids.contains(&id)
    }
}
