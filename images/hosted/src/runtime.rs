//! The scheduler, and the clocks and entropy of the host.

use crate::{heap, reactor};
use pavo_api::memory::Budget;
use pavo_api::runtime::{FiberBody, MachineStats, OutOfMemory};
use pavo_api::{FiberId, Instant, Runtime};
use std::cell::{Cell, RefCell};
use std::fmt;
use std::io::Write;
use std::sync::{Arc, LazyLock};
use std::time::{self, Duration};

static START: LazyLock<time::Instant> = LazyLock::new(time::Instant::now);

thread_local! {
    static IS_QUIET: Cell<bool> = const { Cell::new(false) };
    static MEMORY_BYTES: Cell<u64> = const { Cell::new(0) };
    static BUDGET: RefCell<Option<Arc<Budget>>> = const { RefCell::new(None) };
    static BUSY: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// Runs `main` as a fiber on this thread, on what looks like a machine with `memory_bytes`. When it returns, the
/// fibers that are left are unwound.
pub fn run<T>(memory_bytes: u64, main: impl FnOnce() -> T) -> T {
    enter(&HostRuntime, memory_bytes, Arc::new(Budget::new(memory_bytes)));
    pavo_fibers::scope(main, schedule).expect("the scheduler runs until `main` returns")
}

/// As [`run`], without the log. For a tool that reports its own errors.
pub fn run_quietly<T>(memory_bytes: u64, main: impl FnOnce() -> T) -> T {
    let was_quiet = IS_QUIET.replace(true);
    let result = run(memory_bytes, main);
    IS_QUIET.set(was_quiet);
    result
}

/// Makes this thread a core of a machine.
pub(crate) fn enter(runtime: &'static dyn Runtime, memory_bytes: u64, budget: Arc<Budget>) {
    MEMORY_BYTES.set(memory_bytes);
    BUDGET.set(Some(budget));
    pavo_api::runtime::install(runtime);
}

/// Gives each ready fiber a turn, and says how long the thread may then rest.
pub(crate) fn run_ready() -> Option<Duration> {
    let start = HostRuntime.now();
    pavo_fibers::wake_due(start);
    (0..pavo_fibers::ready_count()).for_each(|_| _ = pavo_fibers::run(0));
    let now = HostRuntime.now();
    BUSY.set(BUSY.get() + now.since(start));
    match pavo_fibers::ready_count() {
        0 => pavo_fibers::next_deadline().map(|deadline| deadline.since(now)),
        _ => Some(Duration::ZERO),
    }
}

fn schedule(done: &dyn Fn() -> bool) {
    loop {
        let rest = run_ready();
        if done() {
            return;
        }
        reactor::poll(rest);
    }
}

pub(crate) struct HostRuntime;

impl Runtime for HostRuntime {
    fn spawn(&self, name: &'static str, body: FiberBody) -> Result<FiberId, OutOfMemory> {
        pavo_fibers::spawn(name, body)
    }

    fn current(&self) -> FiberId {
        pavo_fibers::current()
    }

    fn park(&self, deadline: Option<Instant>) {
        pavo_fibers::park(deadline);
    }

    fn unpark(&self, fiber: FiberId) {
        pavo_fibers::unpark(fiber);
    }

    fn yield_now(&self) {
        pavo_fibers::yield_now();
    }

    fn now(&self) -> Instant {
        Instant(0) + START.elapsed()
    }

    fn unix_micros(&self) -> u64 {
        time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64)
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        getrandom::fill(bytes).expect("the host has entropy");
    }

    fn log(&self, line: fmt::Arguments<'_>) {
        if !IS_QUIET.get() {
            // A closed log must not stop the server.
            let _ = writeln!(std::io::stderr(), "pavo: {line}");
        }
    }

    fn stats(&self) -> MachineStats {
        let (memory_bytes, heap_used_bytes) = (MEMORY_BYTES.get(), heap::used_bytes());
        MachineStats {
            cores: 1,
            memory_bytes,
            heap_used_bytes,
            heap_available_bytes: memory_bytes.saturating_sub(heap_used_bytes),
            fibers: pavo_fibers::count() as u64,
            busy: BUSY.get(),
        }
    }

    fn budget(&self) -> Arc<Budget> {
        BUDGET.with_borrow(Option::clone).expect("`run` makes a budget")
    }
}
