//! Frames laid end to end in memory that is allocated once.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;

/// A queue of frames, each with a note. Its room comes back when it has been emptied.
pub struct Batch<Note> {
    bytes: Box<[u8]>,
    /// Each frame's note, and where the frame ends.
    frames: Vec<(Note, usize)>,
    used_bytes: usize,
    taken_frames: usize,
    taken_bytes: usize,
}

impl<Note: Copy> Batch<Note> {
    pub fn new(max_frames: usize, max_bytes: usize) -> Self {
        let (bytes, frames) = (vec![0; max_bytes].into(), Vec::with_capacity(max_frames));
        Self { bytes, frames, used_bytes: 0, taken_frames: 0, taken_bytes: 0 }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    #[inline]
    pub fn has_room(&self, bytes: usize) -> bool {
        self.frames.len() < self.frames.capacity() && self.used_bytes + bytes <= self.bytes.len()
    }

    /// The place for the next frame. There must be room.
    #[inline]
    pub fn buffer(&mut self, bytes: usize) -> &mut [u8] {
        &mut self.bytes[self.used_bytes..][..bytes]
    }

    /// Queues the frame that is in [`Self::buffer`].
    #[inline]
    pub fn push(&mut self, note: Note, bytes: usize) {
        self.used_bytes += bytes;
        self.frames.push((note, self.used_bytes));
    }

    #[inline]
    pub fn pop(&mut self) -> Option<(Note, &[u8])> {
        let &(note, end) = self.frames.get(self.taken_frames)?;
        let start = core::mem::replace(&mut self.taken_bytes, end);
        self.taken_frames += 1;
        if self.taken_frames == self.frames.len() {
            self.frames.clear();
            (self.used_bytes, self.taken_frames, self.taken_bytes) = (0, 0, 0);
        }
        Some((note, &self.bytes[start..end]))
    }
}
