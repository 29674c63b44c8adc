//! Lists of parked fibers, in a fixed array so that waiting never allocates.
//!
//! A waiter is in one list until it is woken, and its fiber frees it afterwards.

use alloc::boxed::Box;
use core::mem;
use pavo_api::{FiberId, runtime};

const NONE: u32 = u32::MAX;

/// Woken newest first. Fibers that must wait again thereby swap places, so none is always last.
#[derive(Clone, Copy)]
pub struct WaitList(u32);

impl WaitList {
    pub const EMPTY: Self = Self(NONE);

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == NONE
    }
}

#[derive(Clone, Copy)]
pub struct Waiter(u32);

struct Entry {
    fiber: FiberId,
    /// For a sync, how many puts came before it.
    puts: u64,
    next: u32,
    woken: bool,
}

pub struct Waiters {
    entries: Box<[Entry]>,
    free: WaitList,
}

impl Waiters {
    pub fn new(count: usize) -> Self {
        let entry = |index: u32| Entry { fiber: FiberId(0), puts: 0, next: index.wrapping_sub(1), woken: false };
        Self { entries: (0..count as u32).map(entry).collect(), free: WaitList(count as u32 - 1) }
    }

    #[inline]
    fn pop(entries: &[Entry], list: &mut WaitList) -> Option<Waiter> {
        let next = entries.get(list.0 as usize)?.next;
        Some(Waiter(mem::replace(&mut list.0, next)))
    }

    #[inline]
    pub fn take(&mut self, fiber: FiberId, puts: u64) -> Option<Waiter> {
        let waiter = Self::pop(&self.entries, &mut self.free)?;
        self.entries[waiter.0 as usize] = Entry { fiber, puts, next: NONE, woken: false };
        Some(waiter)
    }

    #[inline]
    pub fn free(&mut self, waiter: Waiter) {
        self.entries[waiter.0 as usize].next = mem::replace(&mut self.free.0, waiter.0);
    }

    #[inline]
    pub fn push(&mut self, list: &mut WaitList, waiter: Waiter) {
        self.entries[waiter.0 as usize].next = mem::replace(&mut list.0, waiter.0);
    }

    #[inline]
    pub fn is_woken(&self, waiter: Waiter) -> bool {
        self.entries[waiter.0 as usize].woken
    }

    #[inline(always)]
    pub fn wake_all(&mut self, list: &mut WaitList) {
        while let Some(waiter) = Self::pop(&self.entries, list) {
            let entry = &mut self.entries[waiter.0 as usize];
            entry.woken = true;
            runtime().unpark(entry.fiber);
        }
    }

    /// Moves from one list to another the syncs that came after no more than `puts` puts.
    pub fn move_up_to(&mut self, puts: u64, from: &mut WaitList, to: &mut WaitList) {
        let mut all = mem::replace(from, WaitList::EMPTY);
        while let Some(waiter) = Self::pop(&self.entries, &mut all) {
            self.push(if self.entries[waiter.0 as usize].puts <= puts { &mut *to } else { &mut *from }, waiter);
        }
    }
}
