//! Fibers, clocks, entropy and the machine. One [`Runtime`] is installed, and [`runtime`] returns it anywhere.

use crate::memory::Budget;
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::fmt;
use core::ops::Add;
use core::time::Duration;

/// Names a fiber. An id is never given to a second fiber, so waking one that has ended does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FiberId(pub u64);

/// Nanoseconds since boot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(pub u64);

impl Instant {
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("out of memory")]
pub struct OutOfMemory;

#[derive(Clone, Copy, Debug, Default)]
pub struct MachineStats {
    pub cores: u32,
    pub memory_bytes: u64,
    pub heap_used_bytes: u64,
    /// What the heap could still grow by, if the page cache shrank to its minimum.
    pub heap_available_bytes: u64,
    pub fibers: u64,
    /// Time spent working rather than halted, over all cores.
    pub busy: Duration,
}

pub type FiberBody = Box<dyn FnOnce() + Send>;

/// Fibers may run in parallel on several cores. On one core they switch only when they park, yield or fault.
pub trait Runtime: Sync {
    /// Starts a fiber on the calling core.
    fn spawn(&self, name: &'static str, body: FiberBody) -> Result<FiberId, OutOfMemory>;

    /// Starts a fiber on a core below [`Self::cores`].
    fn spawn_on(&self, _core: usize, name: &'static str, body: FiberBody) -> Result<FiberId, OutOfMemory> {
        self.spawn(name, body)
    }

    fn cores(&self) -> usize {
        1
    }

    /// Called by a core that has spun for long, since a hypervisor may be keeping the core that it waits for from
    /// running. Never switches fibers.
    fn relax(&self) {}

    /// Ends that core's halt, or its next one. Never switches fibers.
    fn wake_core(&self, _core: usize) {}

    fn current(&self) -> FiberId;

    /// Suspends this fiber until it is unparked or the deadline passes. An unpark that came since the last park ends
    /// it at once. It may also end for no reason, and a fault may use up an unpark, so check the condition in a loop,
    /// after the last access to the volume.
    fn park(&self, deadline: Option<Instant>);

    /// Never switches fibers, so it may be called under a spin lock.
    fn unpark(&self, fiber: FiberId);

    /// Lets every other ready fiber, and the devices, have a turn.
    fn yield_now(&self);

    /// As [`Self::yield_now`], for a fiber that has used a whole turn. Those with less to do may overtake it.
    fn give_way(&self) {
        self.yield_now();
    }

    fn now(&self) -> Instant;

    /// A clock that runs only while the calling fiber does, if the system keeps one.
    fn fiber_clock(&self) -> Option<Instant> {
        None
    }

    /// Microseconds since 1970, UTC.
    fn unix_micros(&self) -> u64;

    /// Fills `bytes` with values fit for secrets.
    fn fill_random(&self, bytes: &mut [u8]);

    /// Whether those rest on a source that was made for it, and so are fit for TLS.
    fn has_good_randomness(&self) -> bool {
        true
    }

    /// Adds a line to the system's log.
    fn log(&self, line: fmt::Arguments<'_>);

    /// Shows a line to whoever is at the machine, and keeps it out of the log where the two differ.
    fn show_secret(&self, line: fmt::Arguments<'_>) {
        self.log(line);
    }

    fn stats(&self) -> MachineStats;

    /// The machine's one budget.
    fn budget(&self) -> Arc<Budget>;

    fn sleep(&self, span: Duration) {
        let deadline = self.now() + span;
        while self.now() < deadline {
            self.park(Some(deadline));
        }
    }

    fn random_u64(&self) -> u64 {
        let mut bytes = [0; 8];
        self.fill_random(&mut bytes);
        u64::from_le_bytes(bytes)
    }
}

#[cfg(pavo_kernel)]
unsafe extern "Rust" {
    /// The kernel defines it as a constant, so that linking turns each call through it into a direct one.
    safe static PAVO_RUNTIME: &'static dyn Runtime;
}

#[cfg(not(pavo_kernel))]
std::thread_local!(static INSTALLED: core::cell::Cell<Option<&'static dyn Runtime>> = const { core::cell::Cell::new(None) });

/// Installs the runtime for the calling thread.
#[cfg(not(pavo_kernel))]
pub fn install(runtime: &'static dyn Runtime) {
    INSTALLED.set(Some(runtime));
}

#[inline]
pub fn runtime() -> &'static dyn Runtime {
    #[cfg(pavo_kernel)]
    return PAVO_RUNTIME;
    #[cfg(not(pavo_kernel))]
    INSTALLED.get().expect("no runtime is installed")
}

/// Adds a formatted line to the system's log.
#[macro_export]
macro_rules! log {
    ($($line:tt)*) => { $crate::runtime().log(format_args!($($line)*)) };
}
