//! Turns a small edit of a body in the log into a patch, so that the body need not be written again.
//!
//! - The old body stays in the log as the *base*, and the key's value holds the hunks since. Once they no longer fit
//!   there, the body is written whole. So a read costs no more blocks, and nothing depends on an older value.
//! - A patch changes neither the pointer nor the length of the head, and so no count of live bytes.
//! - The hunks on a base only grow, so with the pointer their length names one version of the key.
//! - The batch keeps the whole body, for the case that the collector moves the base before the commit.

use crate::batch::{Batch, Old, Patch};
use crate::hunks;
use crate::limits::{PATCHED_BODY_MAX_BYTES, SHORT_KEY_MAX_BYTES};
use crate::store::Store;
use crate::value::Record;
use crate::version::Version;
use alloc::vec::Vec;
use pavo_api::turn;

impl Store {
    /// Finds the writes that can be patches. Where the old body cannot be read, the new one is written whole.
    #[inline(never)]
    pub(crate) fn find_patches(&self, version: &Version, batch: &mut Batch) {
        let (mut old_body, mut found) = (Vec::new(), Vec::new());
        for (number, write) in batch.writes.iter().enumerate() {
            let (Some(base), Some((head, body))) = (write.old.pointer, write.value(&batch.bytes)) else { continue };
            let (key, base_len, mut old) = (write.key(&batch.bytes), base.len as usize, Record::TOMBSTONE);
            // The base keeps its space until it is replaced, and the collector must not find the body much larger.
            let room = Record::hunks_max_bytes(head).min(base_len / 2).saturating_sub(write.old.hunks_len.into());
            if write.is_void
                || !write.has_logged_body()
                || key.len() > SHORT_KEY_MAX_BYTES
                || base.plain_len.is_some()
                || base_len > PATCHED_BODY_MAX_BYTES
                || body.len() < base_len - base_len / 4
                || (self.options.is_compressible)(key, head)
                || self.lookup(version, key, write.hash, None, &mut old).is_err()
                || Old::of(&old, key, self.geometry) != write.old
                || old.head().len() != head.len()
                || body.len() >= old.body_len() + room
            {
                continue;
            }
            turn::spend(turn::STEP_WORK + 2 * body.len());
            old_body.clear();
            if self.read_body(base, old.hunks(), 0..old.body_len(), None, &mut old_body).is_ok()
                && hunks::find(&old_body, body, room, &mut found)
            {
                let (record, check) = (old.patched(head, &found).expect("they were found in it"), old.check());
                batch.patches.push(Patch { write: number, old: write.old, check, record });
            }
        }
    }
}
