//! Which core a connection belongs to.
//!
//! A hash alone would put two connections on one of two cores half of the time. So a tuple hashes to a bucket, and a
//! bucket that is not in use goes to the core with the fewest connections.
//!
//! 1. Each connection, and each SYN on its way to an engine, holds one reference to its bucket.
//! 2. A bucket changes core only while it has no references.

use crate::frame::Tuple;
use crate::limits::STEERING_BUCKETS;
use alloc::boxed::Box;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicU32, AtomicUsize};
use pavo_api::cores::{CORES_MAX, Padded, PerCore};

/// A bucket holds its references times this, plus its core.
const REFERENCE: u32 = CORES_MAX as u32;

pub struct Steering {
    /// A power of two of them.
    buckets: Box<[AtomicU32]>,
    secret: u64,
    references: PerCore<AtomicU32>,
    /// Equally loaded cores take turns, starting here.
    next: Padded<AtomicUsize>,
}

fn core_of(bucket: u32) -> usize {
    (bucket % REFERENCE) as usize
}

impl Steering {
    pub fn new(cores: usize, secret: u64) -> Self {
        let buckets = (0..if cores == 1 { 1 } else { STEERING_BUCKETS }).map(|_| AtomicU32::new(0)).collect();
        Self { buckets, secret, references: PerCore::default(), next: Padded::default() }
    }

    #[inline]
    fn bucket(&self, tuple: Tuple) -> &AtomicU32 {
        &self.buckets[tuple.hash(self.secret) as usize & (self.buckets.len() - 1)]
    }

    /// The core that has the connection, if any has.
    #[inline]
    pub fn owner(&self, tuple: Tuple) -> usize {
        core_of(self.bucket(tuple).load(Acquire))
    }

    /// Takes a reference to the tuple's bucket for a SYN, and gives the core that must take it.
    pub fn acquire(&self, tuple: Tuple) -> usize {
        let (cores, next) = (self.references.iter().len(), self.next.load(Relaxed));
        let idlest = (next..cores).chain(0..next).min_by_key(|&core| self.references[core].load(Relaxed));
        let core = self.acquire_preferring(tuple, idlest.expect("there is a core"));
        self.next.store(core + 1, Relaxed);
        core
    }

    /// Takes a reference to the tuple's bucket for `core`, unless that is in use on another.
    pub fn acquire_on(&self, tuple: Tuple, core: usize) -> bool {
        let granted = self.acquire_preferring(tuple, core) == core;
        if !granted {
            self.release(tuple);
        }
        granted
    }

    fn acquire_preferring(&self, tuple: Tuple, preferred: usize) -> usize {
        let acquired = |bucket: u32| REFERENCE + if bucket < REFERENCE { preferred as u32 } else { bucket };
        let (Ok(before) | Err(before)) = self.bucket(tuple).fetch_update(AcqRel, Acquire, |it| Some(acquired(it)));
        let core = core_of(acquired(before));
        self.references[core].fetch_add(1, Relaxed);
        core
    }

    pub fn release(&self, tuple: Tuple) {
        let before = self.bucket(tuple).fetch_sub(REFERENCE, AcqRel);
        assert!(before >= REFERENCE, "a reference is released once");
        self.references[core_of(before)].fetch_sub(1, Relaxed);
    }
}
