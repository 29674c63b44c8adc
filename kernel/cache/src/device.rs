//! An asynchronous block device, as the cache sees it.

use crate::memory::Frame;
use alloc::string::String;
use core::task::Poll;
use pavo_api::{DeviceError, PageNo};

/// Names a command from its submission to its completion. It is below [`crate::limits::TAGS_MAX`], and no two
/// commands in flight on one queue share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(pub u16);

/// Positions and lengths are in 4 KiB pages, whatever the device's own block size. None is empty or out of range.
#[derive(Clone, Copy, Debug)]
pub enum Command<'a> {
    /// Fills `frames[i]` from page `first + i`.
    Read { first: PageNo, frames: &'a [Frame] },
    /// Writes `frames[i]` to page `first + i`.
    Write { first: PageNo, frames: &'a [Frame] },
    /// Makes durable every write that completed, on any queue, before this was submitted.
    Flush,
    /// Says that the pages' contents are no longer needed.
    Deallocate { first: PageNo, pages: u64 },
}

#[derive(Clone, Copy, Debug)]
pub struct Completion {
    pub tag: Tag,
    pub result: Result<(), DeviceError>,
}

/// The device cannot take a command now. The cache offers it again at a later poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueFull;

/// What does not change while a device is attached.
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    pub driver: &'static str,
    pub serial: String,
    /// The most frames in one read or write; at least 1.
    pub transfer_max_pages: usize,
    /// The most pages in one deallocation, or 0 if the device has no such command.
    pub deallocate_max_pages: u64,
}

/// One of a device's queues. Each core uses its own, side by side with the others.
///
/// Every method but [`Self::info`] is called under that core's spin lock, so none may switch fibers or call the cache.
///
/// Each accepted command completes exactly once, in any order. A command that times out completes with an error, and
/// only when the device can no longer touch its frames.
pub trait Device: Send + 'static {
    fn info(&self) -> DeviceInfo;

    /// The size in pages, as last heard from the hardware.
    fn pages(&mut self) -> u64;

    /// Asks the hardware for its size, unless it has been asked and has not answered. Once this is ready,
    /// [`Self::pages`] has the answer, if there was one.
    fn poll_size(&mut self) -> Poll<()> {
        Poll::Ready(())
    }

    /// Queues a command. The device need not see it before [`Self::ring`]. The list of frames is only borrowed; the
    /// frames themselves are the device's until the completion.
    fn submit(&mut self, tag: Tag, command: Command<'_>) -> Result<(), QueueFull>;

    /// Tells the device of all that was submitted since the last call. Called only if something was.
    fn ring(&mut self);

    /// Takes one completion. While commands are in flight each poll of the cache calls this until it gives `None`,
    /// which is the moment to acknowledge the batch and to look for timeouts.
    fn complete(&mut self) -> Option<Completion>;

    /// How many times the controller has been reset since boot.
    fn resets(&self) -> u64 {
        0
    }
}
