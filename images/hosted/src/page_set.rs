//! A set of pages that is read and changed without a lock.

use pavo_api::PageNo;
use std::sync::atomic::{AtomicU64, Ordering};

pub struct PageSet(Box<[AtomicU64]>);

impl PageSet {
    /// An empty set, for pages below `pages`. It takes memory only where it is used.
    pub fn new(pages: u64) -> Self {
        // SAFETY: zeros are an `AtomicU64`.
        Self(unsafe { Box::new_zeroed_slice(pages.div_ceil(64) as usize).assume_init() })
    }

    #[inline]
    pub fn contains(&self, page: PageNo) -> bool {
        self.0.get(page.0 as usize / 64).is_some_and(|word| word.load(Ordering::Acquire) >> (page.0 % 64) & 1 == 1)
    }

    pub fn insert(&self, page: PageNo) {
        self.0[page.0 as usize / 64].fetch_or(1 << (page.0 % 64), Ordering::Release);
    }

    pub fn remove(&self, page: PageNo) {
        self.0[page.0 as usize / 64].fetch_and(!(1 << (page.0 % 64)), Ordering::Release);
    }
}
