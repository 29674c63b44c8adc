//! The runtime that simulated fibers see.

use crate::preemption;
use crate::world::world;
use pavo_api::memory::Budget;
use pavo_api::runtime::{FiberBody, MachineStats, OutOfMemory};
use pavo_api::sync::{SpinLock, WaitQueue};
use pavo_api::{FiberId, Instant, Runtime, cores};
use std::fmt;
use std::sync::Arc;

/// Reading the clock takes time, so that a loop which only watches it ends.
const CLOCK_READ_NANOS: u64 = 20;

pub struct SimRuntime;

fn start(core: usize, name: &'static str, body: impl FnOnce() + 'static) -> Result<FiberId, OutOfMemory> {
    let body = move || {
        preemption::allow();
        body();
    };
    let fiber = pavo_fibers::spawn_on(core, name, Box::new(body));
    pavo_api::preemption::point();
    fiber
}

impl Runtime for SimRuntime {
    fn spawn(&self, name: &'static str, body: FiberBody) -> Result<FiberId, OutOfMemory> {
        start(cores::current(), name, body)
    }

    fn spawn_on(&self, core: usize, name: &'static str, body: FiberBody) -> Result<FiberId, OutOfMemory> {
        assert!(core < self.cores(), "there is no core {core}");
        start(core, name, body)
    }

    fn cores(&self) -> usize {
        world(|world| world.config.cores)
    }

    fn current(&self) -> FiberId {
        pavo_fibers::current()
    }

    fn park(&self, deadline: Option<Instant>) {
        if world(|world| world.chance(world.config.spurious_wake_chance)) {
            pavo_fibers::yield_now();
        } else {
            pavo_fibers::park(deadline);
        }
    }

    fn unpark(&self, fiber: FiberId) {
        pavo_api::preemption::point();
        pavo_fibers::unpark(fiber);
        pavo_api::preemption::point();
    }

    fn yield_now(&self) {
        pavo_fibers::yield_now();
    }

    fn now(&self) -> Instant {
        world(|world| {
            world.now.0 += CLOCK_READ_NANOS;
            world.now
        })
    }

    fn unix_micros(&self) -> u64 {
        self.now().0 / 1000 + world(|world| world.boot_unix_micros)
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        world(|world| world.rng.fill(bytes));
    }

    fn log(&self, line: fmt::Arguments<'_>) {
        let line = line.to_string();
        world(|world| world.log.push(line));
    }

    fn stats(&self) -> MachineStats {
        let memory_bytes = world(|world| world.config.memory_bytes);
        let (cores, fibers) = (self.cores() as u32, pavo_fibers::count() as u64);
        MachineStats { cores, memory_bytes, heap_available_bytes: memory_bytes, fibers, ..MachineStats::default() }
    }

    fn budget(&self) -> Arc<Budget> {
        world(|world| world.budget.clone())
    }
}

/// A fiber whose result can be waited for.
pub struct Task<T>(Arc<(SpinLock<Option<T>>, WaitQueue)>);

impl<T> Task<T> {
    pub fn join(self) -> T {
        self.0.1.wait(|| self.0.0.lock().take())
    }
}

/// Starts a fiber on the next core in turn. It stays on this thread, so it may share an `Rc` with others.
pub fn spawn<T: 'static>(name: &'static str, body: impl FnOnce() -> T + 'static) -> Task<T> {
    let core = world(|world| {
        world.spawned += 1;
        world.spawned % world.config.cores
    });
    let task = Task(Arc::new((SpinLock::new(None), WaitQueue::new())));
    let shared = task.0.clone();
    let body = move || {
        let result = body();
        *shared.0.lock() = Some(result);
        shared.1.wake_all();
    };
    start(core, name, body).expect("there is memory for a stack");
    task
}
