//! Which core a connection belongs to.
//!
//! A hash alone would put two connections on one of two cores half of the time. So a tuple hashes to a bucket, and a
//! bucket that is not in use goes to the core with the fewest connections.
//!
//! 1. Each connection, and each SYN on its way to an engine, holds one claim on its bucket.
//! 2. A bucket changes core only while it has no claims.

use crate::frame::Tuple;
use crate::limits::STEERING_BUCKETS;
use alloc::boxed::Box;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicU32, AtomicUsize};
use pavo_api::cores::{CORES_MAX, Padded, PerCore};

/// A bucket holds its claims times this, plus its core.
const CLAIM: u32 = CORES_MAX as u32;

pub struct Steering {
    /// A power of two of them.
    buckets: Box<[AtomicU32]>,
    secret: u64,
    claims: PerCore<AtomicU32>,
    /// Equally loaded cores take turns, starting here.
    next: Padded<AtomicUsize>,
}

fn core_of(bucket: u32) -> usize {
    (bucket % CLAIM) as usize
}

impl Steering {
    pub fn new(cores: usize, secret: u64) -> Self {
        let buckets = (0..if cores == 1 { 1 } else { STEERING_BUCKETS }).map(|_| AtomicU32::new(0)).collect();
        Self { buckets, secret, claims: PerCore::default(), next: Padded::default() }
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

    /// Claims the tuple for a SYN, and gives the core that must take it.
    pub fn claim(&self, tuple: Tuple) -> usize {
        let (cores, next) = (self.claims.iter().len(), self.next.load(Relaxed));
        let idlest = (next..cores).chain(0..next).min_by_key(|&core| self.claims[core].load(Relaxed));
        let core = self.claim_preferring(tuple, idlest.expect("there is a core"));
        self.next.store(core + 1, Relaxed);
        core
    }

    /// Claims the tuple for `core`, unless its bucket is in use on another.
    pub fn claim_on(&self, tuple: Tuple, core: usize) -> bool {
        let granted = self.claim_preferring(tuple, core) == core;
        if !granted {
            self.release(tuple);
        }
        granted
    }

    fn claim_preferring(&self, tuple: Tuple, preferred: usize) -> usize {
        let claimed = |bucket: u32| CLAIM + if bucket < CLAIM { preferred as u32 } else { bucket };
        let (Ok(before) | Err(before)) = self.bucket(tuple).fetch_update(AcqRel, Acquire, |it| Some(claimed(it)));
        let core = core_of(claimed(before));
        self.claims[core].fetch_add(1, Relaxed);
        core
    }

    pub fn release(&self, tuple: Tuple) {
        let before = self.bucket(tuple).fetch_sub(CLAIM, AcqRel);
        assert!(before >= CLAIM, "a claim is released once");
        self.claims[core_of(before)].fetch_sub(1, Relaxed);
    }
}
