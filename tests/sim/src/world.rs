//! The state of the boot that this thread is running, and the controls that its fibers have over it.

use crate::config::{Config, Cut, Faults};
use crate::device::InFlight;
use crate::disk::Disk;
use fastrand::Rng;
use pavo_api::memory::{self, Budget};
use pavo_api::{FiberId, Instant};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

/// How far a boot has come, in the units of [`Cut`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub steps: u64,
    pub events: u64,
}

pub struct World {
    pub config: Config,
    pub budget: Arc<Budget>,
    pub rng: Rng,
    pub disk: Disk,
    pub faults: Faults,
    pub in_flight: Vec<InFlight>,
    pub now: Instant,
    pub boot_unix_micros: u64,
    pub progress: Progress,
    pub cut_at: Progress,
    pub fiber_faults: BTreeMap<FiberId, u64>,
    /// How many fibers [`crate::spawn`] has started.
    pub spawned: usize,
    pub log: Vec<String>,
}

impl World {
    pub fn chance(&mut self, chance: f32) -> bool {
        chance > 0.0 && self.rng.f32() < chance
    }

    pub fn some_core(&mut self) -> usize {
        if self.config.cores == 1 { 0 } else { self.rng.usize(..self.config.cores) }
    }

    /// When something that starts now, and takes as long as a command, will end.
    pub fn after_latency(&mut self) -> Instant {
        let most = self.config.latency.as_nanos() as u64 * if self.chance(0.03) { 20 } else { 1 };
        Instant(self.now.0 + self.rng.u64(..=most))
    }

    pub fn is_cut(&self) -> bool {
        self.progress.steps >= self.cut_at.steps || self.progress.events >= self.cut_at.events
    }
}

thread_local!(pub static WORLD: RefCell<Option<World>> = const { RefCell::new(None) });

pub fn world<R>(act: impl FnOnce(&mut World) -> R) -> R {
    // A charge may switch fibers.
    memory::unmetered(|| {
        WORLD.with_borrow_mut(|world| act(world.as_mut().expect("no simulated machine is running on this thread")))
    })
}

/// Replaces the moment of the power cut.
pub fn set_cut(cut: Cut) {
    world(|world| {
        world.cut_at = Progress { steps: u64::MAX, events: u64::MAX };
        match cut {
            Cut::Never => {}
            Cut::AfterSteps(steps) => world.cut_at.steps = world.progress.steps.saturating_add(steps),
            Cut::AfterEvents(events) => world.cut_at.events = world.progress.events.saturating_add(events),
        }
    });
}

pub fn cut_power() -> ! {
    set_cut(Cut::AfterSteps(0));
    loop {
        pavo_fibers::park(None);
    }
}

/// Lasts until it is replaced or the boot ends.
pub fn set_faults(faults: Faults) {
    world(|world| world.faults = faults);
    crate::heap::allow_mishaps(faults.allocation_refusal + faults.allocation_delay > 0.0);
}

/// `act` must not call the runtime or the volume.
pub fn with_disk<R>(act: impl FnOnce(&mut Disk) -> R) -> R {
    world(|world| act(&mut world.disk))
}

pub fn progress() -> Progress {
    world(|world| world.progress)
}

/// A new generator, seeded from the machine's.
pub fn random() -> Rng {
    world(|world| world.rng.fork())
}
