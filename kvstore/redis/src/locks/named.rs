//! Reader-writer locks that are named by 64 bits, and exist only while they are held.
//!
//! - Two keys share a lock only if their hashes are equal, however many keys a command names.
//! - Waiters are served in the order they came.
//! - A lock has a queue only while it has holders, and the first in the queue does not fit beside them.

use super::ranks::Rank;
use super::waiter::{Patience, Queue, Waiter, refuse_impatient};
use crate::limits::LOCK_BUCKETS;
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use pavo_api::runtime;
use pavo_api::sync::SpinLock;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LockId(pub(super) u64);

impl LockId {
    /// Held while blocked clients are served or leave.
    pub const SERVING: Self = Self(0);
    /// Held by whoever has the global lock alone, or is next to.
    pub(super) const CLOSING: Self = Self(1);
    /// Held from a change of the function libraries until its batch has committed.
    pub(super) const LIBRARIES: Self = Self(2);
    /// Held by the one script that has outgrown the memory that scripts share.
    pub const LARGE_SCRIPT: Self = Self(3);
    /// Held while settings, users or rules change and are stored.
    pub const ADMIN: Self = Self(4);
    /// Shared by transactions that run outside the global lock, and held alone for a rollback.
    pub const UPKEEP: Self = Self(5);
    /// Shared while a snapshot is taken, and held alone while the data is not fit for one.
    pub const SNAPSHOTS: Self = Self(6);
    /// Held while the state of the cluster changes and is stored.
    pub const CLUSTER: Self = Self(7);
    const OF_KEY: u64 = 1 << 8;

    #[inline]
    pub fn of_key(key: &[u8]) -> Self {
        let mix = |hash: u64, word: u64| {
            let wide = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
            (wide >> 64) as u64 ^ wide as u64
        };
        let last = match key.last_chunk() {
            Some(last) => u64::from_le_bytes(*last),
            None => key.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        let start = (key.len() as u64).wrapping_mul(0xa076_1d64_78bd_642f);
        let hash = key.as_chunks().0.iter().fold(start, |hash, word| mix(hash, u64::from_le_bytes(*word)));
        Self(mix(hash, last) | Self::OF_KEY)
    }

    pub(super) fn rank(self) -> Rank {
        match self {
            Self::SERVING => Rank::Serving,
            Self::SNAPSHOTS => Rank::Snapshots,
            Self::LIBRARIES => Rank::Libraries,
            Self::LARGE_SCRIPT => Rank::LargeScript,
            Self::ADMIN => Rank::Admin,
            Self::UPKEEP => Rank::Upkeep,
            Self::CLUSTER => Rank::Cluster,
            _ => Rank::GlobalLock,
        }
    }
}

/// Its value is what a holder adds to a lock's count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Mode {
    Shared = 1,
    Alone = 1 << 31,
}

impl Mode {
    #[inline]
    fn fits(self, holders: u32) -> bool {
        holders == 0 || self == Self::Shared && holders != Self::Alone as u32
    }
}

#[derive(Clone, Copy, Default)]
struct Held {
    lock: LockId,
    holders: u32,
}

/// What a bucket needs once it has a second lock, or a waiter.
#[derive(Default)]
struct Crowd {
    held: Vec<Held>,
    queues: BTreeMap<LockId, Queue<Mode>>,
}

#[derive(Default)]
struct Bucket {
    /// Unused while it has no holders.
    first: Held,
    crowd: Option<Box<Crowd>>,
}

impl Bucket {
    #[inline(always)]
    fn try_take(&mut self, lock: LockId, mode: Mode) -> bool {
        if self.first.holders != 0 || self.crowd.is_some() {
            return self.try_take_beside_others(lock, mode);
        }
        self.first = Held { lock, holders: mode as u32 };
        true
    }

    #[inline(never)]
    fn try_take_beside_others(&mut self, lock: LockId, mode: Mode) -> bool {
        if self.crowd.as_ref().is_some_and(|crowd| crowd.queues.contains_key(&lock)) {
            return false;
        }
        let rest = self.crowd.iter_mut().flat_map(|crowd| &mut crowd.held);
        match core::iter::once(&mut self.first).chain(rest).find(|held| held.lock == lock && held.holders != 0) {
            Some(held) if mode.fits(held.holders) => held.holders += mode as u32,
            Some(_) => return false,
            None => self.crowd.get_or_insert_default().held.push(Held { lock, holders: mode as u32 }),
        }
        true
    }

    /// Takes `leaving` off a held lock's count, and hands the lock to the waiters that then fit.
    #[inline(never)]
    fn hand_over(&mut self, lock: LockId, leaving: u32) {
        let Some(crowd) = &mut self.crowd else { return };
        let place = crowd.held.iter().position(|held| held.lock == lock);
        let held = place.map_or(&mut self.first, |place| &mut crowd.held[place]);
        assert!(held.lock == lock && held.holders >= leaving, "a lock is released that is not held");
        held.holders -= leaving;
        if let Some(queue) = crowd.queues.get_mut(&lock) {
            while let Some(waiter) = queue.pop_front_if(|waiter| waiter.request.fits(held.holders)) {
                held.holders += waiter.request as u32;
                waiter.grant(0);
            }
            if queue.is_empty() {
                crowd.queues.remove(&lock);
            }
        }
        if let (0, Some(place)) = (held.holders, place) {
            crowd.held.swap_remove(place);
        }
        if crowd.held.is_empty() && crowd.queues.is_empty() {
            self.crowd = None;
        }
    }
}

pub struct Named {
    buckets: Box<[SpinLock<Bucket>; LOCK_BUCKETS]>,
    /// Odd and secret, so that nobody can choose keys that fill one bucket.
    spread: u64,
}

impl Named {
    pub fn new() -> Self {
        let buckets: Box<[_]> = (0..LOCK_BUCKETS).map(|_| SpinLock::default()).collect();
        let Ok(buckets) = buckets.try_into() else { unreachable!("that many were made") };
        Self { buckets, spread: runtime().random_u64() | 1 }
    }

    #[inline(always)]
    fn bucket(&self, lock: LockId) -> &SpinLock<Bucket> {
        &self.buckets[(lock.0.wrapping_mul(self.spread) >> (64 - LOCK_BUCKETS.ilog2())) as usize]
    }

    #[inline]
    pub fn warm(&self, lock: LockId) {
        pavo_api::warm(self.bucket(lock), 0, 1);
    }

    #[inline(always)]
    pub fn try_acquire(&self, lock: LockId, mode: Mode) -> bool {
        self.bucket(lock).lock().try_take(lock, mode)
    }

    #[inline(always)]
    pub fn acquire(&self, lock: LockId, mode: Mode, patience: Patience) -> bool {
        self.try_acquire(lock, mode) || self.wait(lock, mode, patience)
    }

    #[cold]
    fn wait(&self, lock: LockId, mode: Mode, patience: Patience) -> bool {
        let waiter = Waiter::new(mode, patience);
        let mut bucket = self.bucket(lock).lock();
        if bucket.try_take(lock, mode) {
            return true;
        } else if patience.has_run_out() {
            return false;
        }
        bucket.crowd.get_or_insert_default().queues.entry(lock).or_default().push_back(waiter.clone());
        drop(bucket);
        waiter.wait().is_some()
    }

    #[inline(always)]
    pub fn release(&self, lock: LockId, mode: Mode) {
        let mut bucket = self.bucket(lock).lock();
        if bucket.crowd.is_none() {
            debug_assert_eq!(bucket.first.lock, lock);
            bucket.first.holders -= mode as u32;
        } else {
            bucket.hand_over(lock, mode as u32);
        }
    }

    pub fn refuse_waiters(&self) {
        for bucket in self.buckets.iter() {
            let mut bucket = bucket.lock();
            let Some(crowd) = &mut bucket.crowd else { continue };
            crowd.queues.values_mut().for_each(refuse_impatient);
            // A reader may have waited only behind a writer that is now gone.
            for lock in crowd.queues.keys().copied().collect::<Vec<_>>() {
                bucket.hand_over(lock, 0);
            }
        }
    }
}
