//! The volume: a device's blocks, cached in memory and mapped whole.
//!
//! A block is written once, by [`Volume::put`], and does not change until [`Volume::discard`] has returned for it.
//! Any method here may switch fibers unless it says otherwise, so none may be called under a spin lock.

use crate::block::{Class, PageNo, Payload};
use crate::mapping::Window;
use alloc::string::String;
use alloc::vec::Vec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DeviceError {
    #[error("the device reported status {0:#x}")]
    Status(u16),
    #[error("the device did not answer in time")]
    Timeout,
    #[error("the volume was opened read-only")]
    ReadOnly,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    #[error("block {0} could not be read: {1}")]
    Device(PageNo, DeviceError),
    #[error("block {0} fails its checksum")]
    Checksum(PageNo),
    #[error("block {0} is past the end of the volume")]
    OutOfRange(PageNo),
}

/// Pages with the highest number are evicted first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Priority(pub u8);

/// A priority that replaces the one a cached page has from its class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheAdvice {
    pub priority: Priority,
    /// The application's name for whoever gives it. The cache only counts pages by it.
    pub owner: u8,
}

/// The cached pages that share a priority, a class and an owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holding {
    pub priority: Priority,
    pub class: Class,
    pub owner: Option<u8>,
    pub pages: u64,
}

/// Counts since boot, and current sizes.
#[derive(Clone, Debug, Default)]
pub struct VolumeStats {
    /// `builtin`, `spdk`, or the name of what stands in for a driver.
    pub driver: &'static str,
    /// The device's serial number, which `format=` names.
    pub serial: String,
    pub cache_size_bytes: u64,
    pub cache_used_bytes: u64,
    pub cache_dirty_bytes: u64,
    pub page_table_bytes: u64,
    /// Accesses that waited for the device.
    pub faults_major: u64,
    pub pages_prefetched: u64,
    pub pages_evicted: u64,
    pub reads: u64,
    pub read_bytes: u64,
    pub writes: u64,
    pub written_bytes: u64,
    pub flushes: u64,
    pub deallocated_bytes: u64,
    /// The device's queues in use: one for each core, if it has that many.
    pub queues: u64,
    /// Commands in flight, over all queues.
    pub queue_depth: u64,
    pub queue_depth_peak: u64,
    pub read_errors: u64,
    pub checksum_errors: u64,
    pub write_errors: u64,
    pub resets: u64,
}

pub trait Volume: Send + Sync {
    /// The device's size in blocks. It never shrinks. Does not switch fibers.
    fn pages(&self) -> u64;

    /// Asks the device for its size again, so that [`Self::pages`] shows growth.
    fn refresh_size(&self) {}

    /// Where the volume is mapped. For [`crate::Mapping`] alone.
    fn window(&self) -> Window;

    /// Makes `page` readable in the window, waiting for the device if need be. A system that cannot fault has this
    /// called before every access.
    fn touch(&self, page: PageNo) -> Result<(), ReadError>;

    /// Whether `page` is mapped in a faulting window, and not about to be unmapped. Does not switch fibers.
    fn is_mapped(&self, _page: PageNo) -> bool {
        false
    }

    /// Called after a load that may have met zeros, or a page on its way out. If this fiber's own fault failed, unmaps
    /// its zeros and gives the cause. `Ok` means that the access should be repeated.
    fn settle(&self) -> Result<(), ReadError> {
        Ok(())
    }

    /// Whether an access to `page` would go without waiting. Does not switch fibers.
    fn is_resident(&self, page: PageNo) -> bool;

    /// Starts reading those of `count` pages that are not cached. It may do less, and does not switch fibers.
    fn prefetch(&self, first: PageNo, count: u64);

    /// How many times, since boot, the calling fiber has waited for a read. Does not switch fibers.
    fn fiber_faults(&self) -> u64 {
        0
    }

    /// Fills a fresh page without reading it, seals it, and queues it for the device. It is readable at once.
    /// Waits only if there is no frame to put it in.
    ///
    /// After any write or flush has failed, this and [`Self::sync`] fail for good, and unwritten pages stay readable.
    fn put(&self, page: PageNo, class: Class, payload: &Payload) -> Result<(), DeviceError>;

    /// Waits for every write that was put before this call, then flushes the device. Later puts neither wait for it
    /// nor delay it.
    fn sync(&self) -> Result<(), DeviceError>;

    /// Says that `page` is unlikely to be read again, so its frame can go first. Does not switch fibers.
    fn release(&self, page: PageNo);

    /// Drops the pages from the cache, dirty or not, waits for their I/O in flight, and deallocates them on the
    /// device. Afterwards they may be put again. A device that cannot deallocate keeps the old bytes.
    fn discard(&self, first: PageNo, count: u64) -> Result<(), DeviceError>;

    /// Reads whole blocks past the cache, unverified.
    fn read_raw(&self, first: PageNo, blocks: &mut [u8]) -> Result<(), DeviceError>;

    /// Writes whole blocks past the cache and waits for completion, but does not flush. For blocks that are
    /// rewritten in place and never mapped.
    fn write_raw(&self, first: PageNo, blocks: &[u8]) -> Result<(), DeviceError>;

    /// Sets the priority of a class, for pages already cached too.
    fn set_priority(&self, class: Class, priority: Priority);

    /// Gives a cached page the advised priority, unless it has advice with a lower number. The advice ends when the
    /// page is evicted. Does not switch fibers.
    fn advise(&self, page: PageNo, advice: CacheAdvice);

    /// Replaces each cached page's advice with what `revise` makes of it. `None` returns the page to its class.
    fn revise_advice(&self, revise: &dyn Fn(CacheAdvice) -> Option<CacheAdvice>);

    /// Limits the cache; 0 means all memory that nothing else needs. Returns the size now in force.
    fn set_cache_size(&self, bytes: u64) -> u64;

    fn holdings(&self) -> Vec<Holding>;

    fn stats(&self) -> VolumeStats;
}
