//! Which frame holds a page, and which shard has that frame. It is all that a miss shares with other cores.
//!
//! - The table is threaded through one array with a place for each frame. So nothing here allocates after the start,
//!   and the size follows memory, not the volume.
//! - A chain is read and changed under its stripe's lock. There are many more stripes than cores.
//! - A shard adds and removes its own pages, under its own lock. So while that is held, what is the shard's stays so.

use crate::memory::Frame;
use crate::table::Slot;
use alloc::boxed::Box;
use core::cell::UnsafeCell;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicU32, AtomicU64};
use pavo_api::PageNo;
use pavo_api::cores::Padded;
use pavo_api::sync::{SpinGuard, SpinLock};
use pavo_api::volume::{CacheAdvice, Priority};

const NO_FRAME: u32 = u32::MAX;
const NO_SHARD: u8 = u8::MAX;
/// It reads as advice with the worst priority, which is never enough to turn other advice away.
const NO_ADVICE: u16 = u16::MAX;
const STRIPES_PER_SHARD: usize = 64;

#[repr(align(64))]
pub struct Place {
    page: AtomicU64,
    same_bucket: AtomicU32,
    shard: AtomicU8,
    /// As [`pavo_api::Volume::is_mapped`]. It is false whenever the frame is not listed.
    is_mapped: AtomicBool,
    /// Hints, which spare other cores the shard's lock.
    is_readable: AtomicBool,
    advice: AtomicU16,
    slot: UnsafeCell<Slot>,
}

const _: () = assert!(size_of::<Place>() == 64, "a place is one cache line");

// SAFETY: the slot is handed out only as a pointer, whose user answers for it.
unsafe impl Sync for Place {}

impl Place {
    #[inline(always)]
    pub fn slot(&self) -> *mut Slot {
        self.slot.get()
    }

    #[inline(always)]
    pub fn note_readable(&self) {
        self.is_readable.store(true, Relaxed);
    }

    #[inline(always)]
    pub fn note_mapped(&self, is_mapped: bool) {
        self.is_mapped.store(is_mapped, Release);
    }
}

#[derive(Clone, Copy)]
pub struct Listing {
    pub frame: Frame,
    pub shard: usize,
}

pub struct Directory {
    places: Box<[Place]>,
    buckets: Box<[AtomicU32]>,
    stripes: Box<[Padded<SpinLock<()>>]>,
    bucket_shift: u32,
}

impl Directory {
    pub fn new(frames: u32, shards: usize) -> Self {
        let buckets = (frames as usize).next_power_of_two();
        let place = |_| Place {
            page: AtomicU64::new(0),
            same_bucket: AtomicU32::new(NO_FRAME),
            shard: AtomicU8::new(NO_SHARD),
            is_mapped: AtomicBool::new(false),
            is_readable: AtomicBool::new(false),
            advice: AtomicU16::new(NO_ADVICE),
            slot: UnsafeCell::new(Slot::EMPTY),
        };
        let stripes = (1 + (shards - 1) * STRIPES_PER_SHARD).next_power_of_two().min(buckets);
        Self {
            places: (0..frames).map(place).collect(),
            buckets: (0..buckets).map(|_| AtomicU32::new(NO_FRAME)).collect(),
            stripes: (0..stripes).map(|_| Padded::default()).collect(),
            bucket_shift: u64::BITS - buckets.ilog2(),
        }
    }

    pub fn frames(&self) -> u32 {
        self.places.len() as u32
    }

    #[inline]
    fn place(&self, frame: Frame) -> &Place {
        &self.places[frame.0 as usize]
    }

    /// By the frames' numbers.
    pub fn places(&self) -> NonNull<[Place]> {
        NonNull::from(&*self.places)
    }

    /// Fibonacci hashing, which spreads runs of pages evenly.
    #[inline(always)]
    fn lock_chain(&self, page: PageNo) -> (&AtomicU32, SpinGuard<'_, ()>) {
        let bucket = (page.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> self.bucket_shift) as usize;
        (&self.buckets[bucket], self.stripes[bucket & (self.stripes.len() - 1)].lock())
    }

    /// The link that leads to the page's frame, or the one that ends its chain.
    #[inline(always)]
    fn link_to<'a>(&'a self, mut link: &'a AtomicU32, page: PageNo) -> &'a AtomicU32 {
        while let Some(place) = self.places.get(link.load(Relaxed) as usize)
            && place.page.load(Relaxed) != page.0
        {
            link = &place.same_bucket;
        }
        link
    }

    #[inline]
    fn look<R>(&self, page: PageNo, look: impl FnOnce(Frame, &Place) -> R) -> Option<R> {
        let (chain, _stripe) = self.lock_chain(page);
        let frame = self.link_to(chain, page).load(Relaxed);
        self.places.get(frame as usize).map(|place| look(Frame(frame), place))
    }

    #[inline]
    pub fn find(&self, page: PageNo) -> Option<Listing> {
        self.look(page, |frame, place| Listing { frame, shard: place.shard.load(Relaxed).into() })
    }

    #[inline]
    pub fn is_readable(&self, page: PageNo) -> bool {
        self.look(page, |_, place| place.is_readable.load(Relaxed)).unwrap_or(false)
    }

    pub fn is_mapped(&self, page: PageNo) -> bool {
        self.look(page, |_, place| place.is_mapped.load(Acquire)).unwrap_or(false)
    }

    /// False if the page is absent, or is known to have this advice or better.
    #[inline]
    pub fn may_take_advice(&self, page: PageNo, advice: CacheAdvice) -> bool {
        self.look(page, |_, place| place.advice.load(Relaxed)).is_some_and(|hint| {
            let [priority, owner] = hint.to_be_bytes();
            let held = CacheAdvice { priority: Priority(priority), owner };
            hint == NO_ADVICE || (held != advice && advice.priority <= held.priority)
        })
    }

    pub fn is_listed_by(&self, frame: Frame, shard: usize) -> bool {
        usize::from(self.place(frame).shard.load(Relaxed)) == shard
    }

    /// Lists a page, unless it is listed already.
    #[inline(always)]
    pub fn insert(&self, page: PageNo, Listing { frame, shard }: Listing, is_readable: bool) -> bool {
        let (chain, _stripe) = self.lock_chain(page);
        let (link, place) = (self.link_to(chain, page), self.place(frame));
        if link.load(Relaxed) != NO_FRAME {
            return false;
        }
        place.page.store(page.0, Relaxed);
        place.same_bucket.store(NO_FRAME, Relaxed);
        place.shard.store(shard as u8, Relaxed);
        place.is_readable.store(is_readable, Relaxed);
        place.advice.store(NO_ADVICE, Relaxed);
        link.store(frame.0, Relaxed);
        true
    }

    #[inline(always)]
    pub fn remove(&self, frame: Frame) {
        let place = self.place(frame);
        let page = PageNo(place.page.load(Relaxed));
        let (chain, _stripe) = self.lock_chain(page);
        let link = self.link_to(chain, page);
        assert!(link.load(Relaxed) == frame.0, "block {page} is not listed");
        link.store(place.same_bucket.load(Relaxed), Relaxed);
        place.shard.store(NO_SHARD, Relaxed);
    }

    /// Lists another frame in place of one that is not mapped.
    pub fn replace(&self, old: Frame, new: Frame) {
        let (from, to) = (self.place(old), self.place(new));
        let page = PageNo(from.page.load(Relaxed));
        let (chain, _stripe) = self.lock_chain(page);
        to.page.store(page.0, Relaxed);
        to.same_bucket.store(from.same_bucket.load(Relaxed), Relaxed);
        to.shard.store(from.shard.swap(NO_SHARD, Relaxed), Relaxed);
        to.is_readable.store(from.is_readable.load(Relaxed), Relaxed);
        to.advice.store(from.advice.load(Relaxed), Relaxed);
        self.link_to(chain, page).store(new.0, Relaxed);
    }

    pub fn note_advice(&self, frame: Frame, advice: Option<CacheAdvice>) {
        let hint = advice.map_or(NO_ADVICE, |advice| u16::from_be_bytes([advice.priority.0, advice.owner]));
        self.place(frame).advice.store(hint, Relaxed);
    }
}
