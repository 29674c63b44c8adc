//! Received frames on their way from core 0 to another core's engine, or back. Each inbox has one writer.
//!
//! The reader trades its empty batch for the filled one, so the lock is never held while a frame is processed.

use crate::batch::Batch;
use crate::frame::Kind;
use crate::limits::{INBOX_MAX_BYTES, INBOX_MAX_FRAMES, RECEIVED_MAX_BYTES};
use alloc::sync::Arc;
use core::sync::atomic::{AtomicBool, Ordering};
use pavo_api::cores::Padded;
use pavo_api::sync::SpinLock;

struct Inbox {
    filling: SpinLock<Batch<Kind>>,
    /// Changes only under the lock. It lets an idle reader look without writing to memory that the writer uses.
    has_frames: AtomicBool,
}

pub struct Writer(Arc<Padded<Inbox>>);

pub struct Reader {
    inbox: Arc<Padded<Inbox>>,
    batch: Batch<Kind>,
}

pub enum Posted {
    /// The inbox was empty, so its core must be woken.
    First,
    Behind,
    NoRoom,
}

pub fn new() -> (Writer, Reader) {
    let batch = || Batch::new(INBOX_MAX_FRAMES, INBOX_MAX_BYTES);
    let inbox = Arc::new(Padded(Inbox { filling: SpinLock::new(batch()), has_frames: AtomicBool::new(false) }));
    (Writer(inbox.clone()), Reader { inbox, batch: batch() })
}

impl Writer {
    #[inline]
    pub fn post(&self, kind: Kind, frame: &[u8]) -> Posted {
        let mut batch = self.0.filling.lock();
        if !batch.has_room(frame.len()) {
            return Posted::NoRoom;
        }
        let posted = if batch.is_empty() { Posted::First } else { Posted::Behind };
        batch.buffer(frame.len()).copy_from_slice(frame);
        batch.push(kind, frame.len());
        self.0.has_frames.store(true, Ordering::Release);
        posted
    }

    pub fn has_room_for_any(&self) -> bool {
        self.0.filling.lock().has_room(RECEIVED_MAX_BYTES)
    }
}

impl Reader {
    #[inline]
    pub fn has_frames(&self) -> bool {
        self.inbox.has_frames.load(Ordering::Acquire)
    }

    /// Gives `take` every frame posted so far, and gives whether there were any.
    pub fn deliver(&mut self, mut take: impl FnMut(Kind, &[u8])) -> bool {
        if !self.has_frames() {
            return false;
        }
        {
            let mut filling = self.inbox.filling.lock();
            core::mem::swap(&mut *filling, &mut self.batch);
            self.inbox.has_frames.store(false, Ordering::Release);
        }
        while let Some((kind, frame)) = self.batch.pop() {
            take(kind, frame);
        }
        true
    }
}
