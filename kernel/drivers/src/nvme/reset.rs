//! What concerns the whole controller, and so holds up every queue: resets.
//!
//! - When a command is overdue the controller is reset, a step at each poll by any core, so other work goes on
//!   meanwhile. Then the commands are submitted again, but for those that have timed out too often: a read once, any
//!   other twice, because a failed write or flush leaves the store read-only.
//! - A controller that reports a fatal error may have lost its write cache, so the next flush fails.
//! - A controller that does not come back loses its access to memory, and every command fails from then on.

use super::controller::Controller;
use super::identify::Identifier;
use super::lane::{Lane, State};
use super::limits::TIMEOUT_STEPS;
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::task::Poll;
use pavo_api::cores::Padded;
use pavo_api::sync::{SpinGuard, SpinLock};
use pavo_api::{log, runtime};

type LaneLock<Q> = Padded<SpinLock<Lane<Q>>>;

pub struct Hardware<C: Controller> {
    /// It is taken before any lane's lock. The lanes' state changes only under it.
    pub admin: SpinLock<Identifier<C>>,
    pub lanes: Box<[LaneLock<C::Queue>]>,
    pub resets: AtomicU64,
}

pub struct Whole<'a, C: Controller> {
    pub admin: SpinGuard<'a, Identifier<C>>,
    lanes: Vec<SpinGuard<'a, Lane<C::Queue>>>,
    resets: &'a AtomicU64,
}

impl<C: Controller> Hardware<C> {
    /// The caller holds no lane.
    #[cold]
    pub fn lock_whole(&self) -> Whole<'_, C> {
        let mut lanes = Vec::with_capacity(self.lanes.len());
        let admin = self.admin.lock();
        lanes.extend(self.lanes.iter().map(|lane| lane.lock()));
        Whole { admin, lanes, resets: &self.resets }
    }
}

impl<C: Controller> Whole<'_, C> {
    pub fn is_running(&self) -> bool {
        self.lanes[0].state == State::Running
    }

    fn set_state(&mut self, state: State) {
        self.lanes.iter_mut().for_each(|lane| lane.state = state);
    }

    fn oldest(&self) -> u8 {
        self.lanes.iter().filter_map(|lane| lane.oldest()).max().unwrap_or(0)
    }

    pub fn give_up(&mut self) {
        self.admin.controller.function().stop_dma();
        self.set_state(State::Gone);
        self.lanes.iter_mut().for_each(|lane| lane.blame(0, u8::MAX));
    }

    /// Begins a reset if one is due, or takes the next step of one.
    pub fn tend(&mut self) {
        let now = runtime().now();
        match self.lanes[0].state {
            State::Running => self.reset_if_stuck(),
            State::Stopping(_) if self.admin.controller.has_stopped() => {
                // Blaming the oldest, overdue or not, keeps a controller that always crashes from being reset for ever.
                let oldest = self.oldest();
                self.lanes.iter_mut().for_each(|lane| lane.blame(oldest, 1));
                self.admin.forget();
                self.admin.controller.restart();
                self.set_state(State::Restarting(now + self.admin.controller.ready_timeout()));
            }
            State::Stopping(deadline) if now < deadline => {}
            State::Stopping(_) => self.fail_reset(),
            State::Restarting(deadline) => {
                match self.admin.controller.poll_restart(self.lanes.iter_mut().map(|lane| &mut lane.queue)) {
                    Poll::Ready(Ok(())) => {
                        self.set_state(State::Running);
                        self.lanes.iter_mut().for_each(|lane| lane.submit_again());
                    }
                    Poll::Pending if now < deadline => {}
                    Poll::Pending | Poll::Ready(Err(_)) => self.fail_reset(),
                }
            }
            State::Gone => {}
        }
    }

    fn reset_if_stuck(&mut self) {
        let failed = self.admin.controller.has_failed();
        if self.oldest() > TIMEOUT_STEPS || failed {
            log!("nvme: {}; resetting the controller", if failed { "fatal error" } else { "a command timed out" });
            self.lanes.iter_mut().for_each(|lane| lane.cache_lost |= failed);
            self.resets.fetch_add(1, Relaxed);
            self.admin.controller.stop();
            self.set_state(State::Stopping(runtime().now() + self.admin.controller.ready_timeout()));
        }
    }

    fn fail_reset(&mut self) {
        log!("nvme: the controller did not come back from its reset");
        self.give_up();
    }
}
