//! The global lock: shared by commands, and held alone by work whose keys are not known.
//!
//! Each core has a part. Sharing the global lock takes only the caller's own.
//!
//! One who wants it alone closes it and waits for those inside, but not for long, since newcomers wait too. If some are
//! still inside then, it opens the global lock again, waits for just those, and starts another round. So one slow command never
//! makes it hold up the rest. Slow commands that overlap could starve it, so after [`OPEN_ROUNDS`] it lets in only brief
//! ones between rounds, and each round is twice as long as the last.

use super::waiter::{Patience, Queue, Waiter, refuse_impatient};
use crate::limits::GLOBAL_FIRST_WAIT_MS;
use core::time::Duration;
use pavo_api::cores::PerCore;
use pavo_api::sync::SpinLock;
use pavo_api::{FiberId, Instant, runtime};

const OPEN_ROUNDS: u32 = 2;
const DOUBLINGS_MAX: u32 = 16;

/// Which of a part's two counts a sharer is in. It tells those that came before a round from those that came after.
#[derive(Clone, Copy, Default)]
pub struct Side(u8);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Admits {
    #[default]
    All,
    Brief,
    Nobody,
}

#[derive(Default)]
struct Part {
    admits: Admits,
    /// The side that newcomers join.
    side: Side,
    inside: [u32; 2],
    /// Each says whether it is brief.
    queue: Queue<bool>,
    /// Woken when a side becomes empty.
    closer: Option<FiberId>,
}

impl Part {
    #[inline(always)]
    fn try_enter(&mut self, is_brief: bool) -> Option<Side> {
        (self.admits == Admits::All || self.admits == Admits::Brief && is_brief).then(|| {
            self.inside[usize::from(self.side.0 & 1)] += 1;
            self.side
        })
    }

    fn admit(&mut self, admits: Admits) {
        self.admits = admits;
        let mut queue = core::mem::take(&mut self.queue);
        queue.retain(|waiter| self.try_enter(waiter.request).inspect(|side| waiter.grant(side.0)).is_none());
        if !queue.is_empty() {
            self.queue = queue;
        }
    }
}

/// Only one fiber at a time may be between [`Self::close`] and [`Self::open`].
#[derive(Default)]
pub struct GlobalLock(PerCore<SpinLock<Part>>);

impl GlobalLock {
    /// The server's own work counts as brief, since others may wait for it.
    #[inline(always)]
    pub fn share(&self, is_brief: bool, patience: Patience) -> Option<Side> {
        let is_brief = is_brief | patience.is_endless();
        let side = self.0.local().lock().try_enter(is_brief);
        side.or_else(|| self.wait_to_share(is_brief, patience))
    }

    #[cold]
    fn wait_to_share(&self, is_brief: bool, patience: Patience) -> Option<Side> {
        let waiter = Waiter::new(is_brief, patience);
        let mut part = self.0.local().lock();
        let side = part.try_enter(is_brief);
        if side.is_some() || patience.has_run_out() {
            return side;
        }
        part.queue.push_back(waiter.clone());
        drop(part);
        waiter.wait().map(Side)
    }

    #[inline(always)]
    pub fn leave(&self, side: Side) {
        let part = &mut *self.0.local().lock();
        let inside = &mut part.inside[usize::from(side.0 & 1)];
        *inside -= 1;
        if let (0, Some(closer)) = (*inside, part.closer) {
            runtime().unpark(closer);
        }
    }

    fn each(&self, mut change: impl FnMut(&mut Part)) {
        self.0.iter().for_each(|part| change(&mut part.lock()));
    }

    /// Says whether `is_done` came to hold for every part. Once it holds for a part, it must go on holding.
    fn wait_for(&self, is_done: fn(&Part) -> bool, deadline: Option<Instant>, patience: Patience) -> bool {
        while !self.0.iter().all(|part| is_done(&part.lock())) {
            if patience.has_run_out() || deadline.is_some_and(|deadline| runtime().now() >= deadline) {
                return false;
            }
            runtime().park(deadline);
        }
        true
    }

    /// Says whether the caller is alone, or was refused. Either way it must call [`Self::open`].
    pub fn close(&self, patience: Patience) -> bool {
        let (closer, mut round) = (Some(runtime().current()), 0);
        loop {
            self.each(|part| (part.admits, part.closer) = (Admits::Nobody, closer));
            let deadline = runtime().now() + Duration::from_millis(GLOBAL_FIRST_WAIT_MS << round);
            if self.wait_for(|part| part.inside == [0, 0], Some(deadline), patience) {
                return true;
            }
            self.each(|part| {
                part.side.0 ^= 1;
                part.admit(if round < OPEN_ROUNDS { Admits::All } else { Admits::Brief });
            });
            if !self.wait_for(|part| part.inside[usize::from(part.side.0 ^ 1)] == 0, None, patience) {
                return false;
            }
            round = DOUBLINGS_MAX.min(round + 1);
        }
    }

    /// Those that waited are inside when it returns, so the next to close the global lock does not overtake them.
    pub fn open(&self) {
        self.each(|part| {
            part.closer = None;
            part.admit(Admits::All);
        });
    }

    pub fn refuse_waiters(&self) {
        self.each(|part| {
            refuse_impatient(&mut part.queue);
            part.closer.inspect(|&closer| runtime().unpark(closer));
        });
    }
}
