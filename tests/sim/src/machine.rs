//! One machine over many boots, and its scheduler.

use crate::config::{Config, Cut, Faults};
use crate::disk::Disk;
use crate::runtime::SimRuntime;
use crate::volume::SimVolume;
use crate::world::{Progress, WORLD, World, set_cut, world};
use crate::{heap, preemption};
use fastrand::Rng;
use pavo_api::memory::Budget;
use pavo_api::{Instant, cores};
use rustix::time::{ClockId, clock_gettime};
use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Duration;

const STEP_NANOS: u64 = 1000;
const FIRST_BOOT_UNIX_MICROS: u64 = 1_800_000_000_000_000;
const CORE_MIN_FRAMES: u32 = 16;
const LOG_LINES_SHOWN: usize = 20;

pub struct Sim {
    pub config: Config,
    pub disk: Disk,
    pub rng: Rng,
    /// The wall clock at the next boot.
    pub unix_micros: u64,
    /// How far the last boot came.
    pub progress: Progress,
    /// What the last boot logged.
    pub log: Vec<String>,
    seed: u64,
    boots: u64,
}

impl Sim {
    pub fn new(seed: u64, config: Config) -> Self {
        Self {
            disk: Disk::new(config.volume_pages),
            config,
            rng: Rng::with_seed(seed),
            unix_micros: FIRST_BOOT_UNIX_MICROS,
            progress: Progress::default(),
            log: Vec::new(),
            seed,
            boots: 0,
        }
    }

    /// Runs `main` as the first fiber. The power goes when it returns, or at the cut, which gives `None`.
    ///
    /// # Panics
    /// If a fiber does, if the fibers are stuck, or if anything still holds the volume once they have been unwound.
    pub fn boot<T>(&mut self, cut: Cut, main: impl FnOnce(Arc<SimVolume>) -> T) -> Option<T> {
        self.boots += 1;
        pavo_api::runtime::install(&SimRuntime);
        WORLD.set(Some(World {
            config: self.config.clone(),
            budget: Arc::new(Budget::new(self.config.memory_bytes)),
            rng: self.rng.fork(),
            disk: std::mem::take(&mut self.disk),
            faults: Faults::default(),
            in_flight: Vec::new(),
            now: Instant(0),
            boot_unix_micros: self.unix_micros,
            progress: Progress::default(),
            cut_at: Progress::default(),
            fiber_faults: BTreeMap::new(),
            spawned: 0,
            log: Vec::new(),
        }));
        set_cut(cut);
        preemption::reset();
        heap::allow_mishaps(false);
        let frames = self.config.cache_frames.max(CORE_MIN_FRAMES * self.config.cores as u32);
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            let volume = Arc::new(SimVolume::new(frames));
            let first = || {
                preemption::allow();
                main(volume.clone())
            };
            let result = pavo_fibers::scope(first, |done| schedule(&volume, done));
            assert!(Arc::strong_count(&volume) == 1, "the volume outlives its boot, in a cycle or in a result");
            result
        }));
        self.power_off(WORLD.take().expect("the boot's world is still there"));
        outcome.unwrap_or_else(|panic| {
            self.log.iter().rev().take(LOG_LINES_SHOWN).rev().for_each(|line| eprintln!("log: {line}"));
            eprintln!("simulation failed: seed {}, boot {}, step {}", self.seed, self.boots, self.progress.steps);
            panic::resume_unwind(panic)
        })
    }

    fn power_off(&mut self, mut world: World) {
        world.abandon_commands();
        if !self.config.device_stays_powered {
            world.disk.lose_power(&mut world.rng);
        }
        self.unix_micros += world.now.0 / 1000 + 1;
        (self.disk, self.progress, self.log) = (world.disk, world.progress, world.log);
    }
}

fn schedule(volume: &SimVolume, done: &dyn Fn() -> bool) {
    let turn_max = world(|world| world.config.turn_max);
    while !done() && !world(|world| world.is_cut()) {
        // Skipping some polls lets commands pile up and merge, as they do in a round of the kernel's scheduler.
        if pavo_fibers::ready_count() == 0 {
            poll_all(volume);
        } else if let Some(core) = world(|world| world.chance(0.5).then(|| world.some_core())) {
            poll(volume, core);
        }
        pavo_fibers::wake_due(world(|world| world.now));
        match (world(advance), turn_max) {
            (Some(place), Some(turn_max)) => run_watched(place, turn_max),
            (Some(place), None) => _ = pavo_fibers::run(place),
            (None, _) => {}
        }
    }
}

/// The thread's own clock stands still while the host runs something else.
fn run_watched(place: usize, turn_max: Duration) {
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).expect("the clock is not negative");
    let start = used();
    let name = pavo_fibers::run(place);
    let turn = used() - start;
    assert!(turn <= turn_max, "fiber {name} ran for {turn:?} without yielding");
}

/// A core polls only between fibers.
fn poll(volume: &SimVolume, core: usize) -> bool {
    cores::set_current(core);
    !pavo_fibers::is_stalled(core) && volume.poll()
}

/// One core's poll may leave work for a core that was polled before it.
fn poll_all(volume: &SimVolume) {
    let round = || (0..cores::count()).filter(|&core| poll(volume, core)).count();
    while round() > 0 && pavo_fibers::ready_count() == 0 && !world(|world| world.is_cut()) {}
}

/// Moves the clock on, and chooses a ready fiber if there is one.
fn advance(world: &mut World) -> Option<usize> {
    if world.is_cut() {
        return None;
    }
    let stuck = world.progress.steps > world.config.steps_max || world.now > Instant(0) + world.config.time_max;
    assert!(!stuck, "no end in sight at {:?}; the fibers are {:?}", world.now, pavo_fibers::names());
    let ready = pavo_fibers::ready_count();
    if ready > 0 {
        world.progress.steps += 1;
        world.now.0 += STEP_NANOS;
        return Some(world.rng.usize(..ready));
    }
    let next = world.next_completion().into_iter().chain(pavo_fibers::next_deadline()).min();
    world.now = world.now.max(next.unwrap_or_else(|| panic!("deadlock among {:?}", pavo_fibers::names())));
    None
}
