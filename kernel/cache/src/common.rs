//! What the shards have in common. A miss only reads it; it changes once for a batch of frames.

use crate::directory::Directory;
use crate::limits::CACHE_MIN_PAGES;
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use pavo_api::cores::Padded;
use pavo_api::{DeviceError, Readers};
use spin::Once;

/// What a shard lets be known without its lock.
#[derive(Default)]
pub struct Gauges {
    pub is_busy: AtomicBool,
    pub has_unwritten: AtomicBool,
    pub in_flight: AtomicU32,
    pub reclaimable: AtomicU32,
    /// Its next page to evict: one more than the rank, above the tick at which it entered that rank. Zero for none.
    pub next_victim: AtomicU64,
}

pub struct Common {
    pub directory: Directory,
    pub readers: Arc<Readers>,
    pub gauges: Box<[Padded<Gauges>]>,
    pub limit_pages: AtomicU32,
    /// No page is mapped while there are this many page tables.
    pub page_tables_limit: AtomicU32,
    /// Frames that the shards have from the pool, spare ones included.
    pub taken_pages: AtomicU32,
    /// Counts the batches of frames that shards have taken, so that the ages of their pages can be compared.
    pub ticks: AtomicU32,
    /// Passes over all frames that are under way.
    pub sweeps: AtomicU32,
    /// The first write or flush that failed.
    pub failure: Once<DeviceError>,
}

impl Common {
    pub fn new(frames: u32, shards: usize) -> Self {
        let common = Self {
            directory: Directory::new(frames, shards),
            readers: Arc::default(),
            gauges: (0..shards).map(|_| Padded::default()).collect(),
            limit_pages: AtomicU32::new(frames),
            page_tables_limit: AtomicU32::new(0),
            taken_pages: AtomicU32::new(0),
            ticks: AtomicU32::new(0),
            sweeps: AtomicU32::new(0),
            failure: Once::new(),
        };
        assert!(frames >= common.min_pages(), "{frames} frames are too few for a cache");
        common
    }

    #[inline]
    pub fn shards(&self) -> u32 {
        self.gauges.len() as u32
    }

    #[inline]
    pub fn min_pages(&self) -> u32 {
        CACHE_MIN_PAGES * self.shards()
    }
}
