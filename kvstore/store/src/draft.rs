//! A body that is read in order to be edited and written back.
//!
//! It notes each edit as a hunk, so its write needs neither a lookup nor a comparison to become a
//! [patch](crate::patching).
//!
//! - While there is a patch, its hunks turn its base into `bytes`.

use crate::batch::{Old, Patch};
use crate::codec::{Writer, shared_len};
use crate::hunks;
use crate::limits::INLINE_MAX_BYTES;
use crate::value::Record;
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::{Deref, Range};

/// One that [`Txn::draft`](crate::Txn::draft) gave belongs to that key and that transaction.
#[derive(Clone, Default)]
pub struct Draft {
    bytes: Vec<u8>,
    /// What the key held, if this was read from there.
    pub(crate) old: Option<Old>,
    patch: Option<Box<Patch>>,
    /// How many more bytes of hunks the patch can take.
    room: usize,
    keeps_base: bool,
}

impl From<Vec<u8>> for Draft {
    #[inline]
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, old: None, patch: None, room: 0, keeps_base: false }
    }
}

impl Deref for Draft {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Draft {
    /// `room` is for hunks, and 0 if the record cannot be patched.
    #[inline]
    pub(crate) fn of(record: &Record, bytes: Vec<u8>, old: Old, room: usize) -> Self {
        let start = || {
            let mut patch = Box::new(Patch { write: 0, old, check: record.check(), record: record.clone() });
            patch.record.start_patch();
            patch
        };
        Self { bytes, old: Some(old), patch: (room >= hunks::MIN_BYTES).then(start), room, keeps_base: false }
    }

    /// Lets it be a patch however much it shrinks. That is for a body that will soon grow again, and is a small part of
    /// its value, since the base keeps all its space.
    pub fn keep_base(&mut self) {
        self.keeps_base = true;
    }

    #[inline]
    pub fn set(&mut self, offset: usize, byte: u8) {
        self.note(offset..offset + 1, &[byte]);
        self.bytes[offset] = byte;
    }

    /// Replaces some of the bytes.
    pub fn splice(&mut self, mut range: Range<usize>, mut new: &[u8]) {
        if self.patch.is_some() && !range.is_empty() && !new.is_empty() {
            let same = shared_len(&self.bytes[range.clone()], new);
            (range.start, new) = (range.start + same, &new[same..]);
            let same = hunks::shared_end_len(&self.bytes[range.clone()], new);
            (range.end, new) = (range.end - same, &new[..new.len() - same]);
        }
        match *new {
            [] if range.is_empty() => {}
            [byte] if range.len() == 1 => self.set(range.start, byte),
            _ => {
                self.note(range.clone(), new);
                hunks::splice(&mut self.bytes, range, new);
            }
        }
    }

    #[inline(always)]
    fn note(&mut self, range: Range<usize>, new: &[u8]) {
        let Some(patch) = &mut self.patch else { return };
        match self.room.checked_sub(hunks::size(range.start, range.len(), new.len())) {
            Some(left) => {
                hunks::put(&mut patch.record, range.start, range.len(), new);
                self.room = left;
            }
            None => self.patch = None,
        }
    }

    /// Replaces all the bytes with those that `encode` appends to an empty buffer.
    #[inline]
    pub fn rewrite(&mut self, encode: impl FnOnce(&mut Vec<u8>)) {
        let old = self.patch.is_some().then(|| core::mem::take(&mut self.bytes));
        self.bytes.clear();
        encode(&mut self.bytes);
        old.inspect(|old| self.note_difference(old));
    }

    fn note_difference(&mut self, old: &[u8]) {
        let mut found = Vec::new();
        self.patch.take_if(|_| !hunks::find(old, &self.bytes, self.room, &mut found));
        if let Some(patch) = &mut self.patch {
            patch.record.bytes(&found);
            self.room -= found.len();
        }
    }

    /// Adds its patch, if it has one that suits this head, as that of the write with this number.
    #[inline]
    pub(crate) fn add_patch(&self, head: &[u8], write: usize, patches: &mut Vec<Patch>) {
        let has_base = |old: Old| self.keeps_base && self.len() > INLINE_MAX_BYTES || old.may_be_base_of(self.len());
        let suits = |patch: &&Patch| patch.record.head().len() == head.len() && has_base(patch.old);
        if let Some(patch) = self.patch.as_deref().filter(suits) {
            patches.push(Patch { write, ..patch.clone() });
            let record = &mut patches.last_mut().expect("it was just pushed").record;
            // Each version of a key has more hunks than the last.
            if record.hunks().len() == usize::from(patch.old.hunks_len) {
                hunks::put(record, 0, 0, &[]);
            }
            record.finish_patch(head, self.len());
        }
    }
}
