//! Turns a small edit of a body in the log into a patch, so that the body need not be written again.
//!
//! - The old body stays in the log as the *base*, and the key's value holds the hunks since. Once they no longer fit
//!   there, the body is written whole. So a read costs no more blocks, and nothing depends on an older value.
//! - A patch changes neither the pointer nor the length of the head, and so no count of live bytes.
//! - The hunks on a base only grow, so with the pointer their length names one version of the key.
//! - The batch keeps the whole body, for the case that the collector moves the base before the commit.
//! - A [draft](crate::draft) brings its hunks. Those of any other write are found by comparison, at the commit.

use crate::batch::{Batch, Old, Patch};
use crate::hunks;
use crate::limits::{PATCHED_BODY_MAX_BYTES, SHORT_KEY_MAX_BYTES};
use crate::store::Store;
use crate::value::Record;
use crate::version::Version;
use alloc::vec::Vec;
use pavo_api::turn;

impl Store {
    /// How many more bytes of hunks a value can take. The collector must not find a body much larger than its base.
    #[inline]
    pub(crate) fn room_for_hunks(&self, key: &[u8], head: &[u8], old: &Old) -> usize {
        let Some(base) = old.pointer.filter(|base| base.plain_len.is_none()) else { return 0 };
        let base_len = base.len as usize;
        if key.len() > SHORT_KEY_MAX_BYTES
            || base_len > PATCHED_BODY_MAX_BYTES
            || (self.options.is_compressible)(key, head)
        {
            return 0;
        }
        Record::hunks_max_bytes(head).min(base_len / 2).saturating_sub(old.hunks_len.into())
    }

    /// Finds the writes that can be patches. Where the old body cannot be read, the new one is written whole.
    #[inline(never)]
    pub(crate) fn find_patches(&self, version: &Version, batch: &mut Batch) {
        batch.patches.retain(|patch| !batch.writes[patch.write].is_void);
        let (mut old_body, mut found, drafted) = (Vec::new(), Vec::new(), batch.patches.len());
        for (number, write) in batch.writes.iter().enumerate().filter(|(_, it)| !it.is_void && !it.is_drafted) {
            let (Some(base), Some((head, body))) = (write.old.pointer, write.value(&batch.bytes)) else { continue };
            let (key, mut old) = (write.key(&batch.bytes), Record::TOMBSTONE);
            let room = self.room_for_hunks(key, head, &write.old);
            if room < hunks::MIN_BYTES
                || !write.old.may_be_base_of(body.len())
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
        if drafted > 0 && batch.patches.len() > drafted {
            merge(&mut batch.patches, drafted);
        }
    }
}

/// Puts patches in the order of their writes. Both the first `few` and the rest are.
#[cold]
fn merge(patches: &mut [Patch], few: usize) {
    for at in (0..few).rev() {
        let passed = patches[at + 1..].partition_point(|later| later.write < patches[at].write);
        patches[at..=at + passed].rotate_left(1);
    }
}
