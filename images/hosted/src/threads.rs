//! A machine of several cores, each a thread with its own fibers. It has no sockets.
//!
//! A fiber's id names its core. Only that core's thread touches the fiber, and the others send it mail.

use crate::runtime::{HostRuntime, enter, run_ready};
use pavo_api::cores::{self, CORES_MAX};
use pavo_api::memory::{self, Budget};
use pavo_api::runtime::{FiberBody, MachineStats, OutOfMemory};
use pavo_api::{FiberId, Instant, Runtime};
use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

const CORE_SHIFT: u32 = 56;

enum Mail {
    Unpark(FiberId),
    Spawn { name: &'static str, body: FiberBody, reply: Sender<Result<FiberId, OutOfMemory>>, waiter: FiberId },
    Stop,
}

thread_local!(static MAILBOXES: RefCell<Vec<Sender<Mail>>> = const { RefCell::new(Vec::new()) });

/// A core that has stopped needs no mail.
fn send(core: usize, mail: Mail) {
    memory::unmetered(|| MAILBOXES.with_borrow(|mailboxes| _ = mailboxes[core].send(mail)));
}

/// When one core ends, by a panic too, all do.
struct StopAll;

impl Drop for StopAll {
    fn drop(&mut self) {
        (0..cores::count()).for_each(|core| send(core, Mail::Stop));
    }
}

/// As [`crate::run`], with `main` on the first of so many cores.
pub fn run_on_cores<T>(count: usize, memory_bytes: u64, main: impl FnOnce() -> T) -> T {
    assert!((1..=CORES_MAX).contains(&count), "a machine cannot have {count} cores");
    let budget = Arc::new(Budget::new(memory_bytes));
    let (mailboxes, mut inboxes): (Vec<_>, Vec<_>) = (0..count).map(|_| mpsc::channel()).unzip();
    let become_core = |core| {
        enter(&ThreadRuntime, memory_bytes, budget.clone());
        MAILBOXES.set(mailboxes.clone());
        cores::set_current(core);
        StopAll
    };
    let own_inbox = inboxes.remove(0);
    let result = std::thread::scope(|scope| {
        for (core, inbox) in (1..).zip(inboxes) {
            scope.spawn(move || {
                let _stop = become_core(core);
                pavo_fibers::scope(|| (), |_| schedule(&inbox, &|| false));
            });
        }
        let _stop = become_core(0);
        pavo_fibers::scope(main, |done| schedule(&own_inbox, done))
    });
    result.expect("only a panic stops a core before `main` returns")
}

fn schedule(inbox: &Receiver<Mail>, done: &dyn Fn() -> bool) {
    loop {
        let rest = run_ready();
        if done() {
            return;
        }
        for mail in inbox.recv_timeout(rest.unwrap_or(Duration::MAX)).into_iter().chain(inbox.try_iter()) {
            match mail {
                Mail::Unpark(fiber) => ThreadRuntime.unpark(fiber),
                Mail::Spawn { name, body, reply, waiter } => {
                    _ = reply.send(ThreadRuntime.spawn(name, body));
                    ThreadRuntime.unpark(waiter);
                }
                Mail::Stop => return,
            }
        }
    }
}

struct ThreadRuntime;

fn with_core(fiber: FiberId) -> FiberId {
    assert!(fiber.0 >> CORE_SHIFT == 0, "a slot has had too many fibers");
    FiberId(fiber.0 | (cores::current() as u64) << CORE_SHIFT)
}

impl Runtime for ThreadRuntime {
    fn spawn(&self, name: &'static str, body: FiberBody) -> Result<FiberId, OutOfMemory> {
        pavo_fibers::spawn(name, body).map(with_core)
    }

    fn spawn_on(&self, core: usize, name: &'static str, body: FiberBody) -> Result<FiberId, OutOfMemory> {
        let (reply, replies) = mpsc::channel();
        send(core, Mail::Spawn { name, body, reply, waiter: self.current() });
        loop {
            self.park(None);
            if let Ok(spawned) = replies.try_recv() {
                return spawned;
            }
        }
    }

    fn cores(&self) -> usize {
        MAILBOXES.with_borrow(Vec::len)
    }

    fn current(&self) -> FiberId {
        with_core(pavo_fibers::current())
    }

    fn park(&self, deadline: Option<Instant>) {
        pavo_fibers::park(deadline);
    }

    fn unpark(&self, fiber: FiberId) {
        match (fiber.0 >> CORE_SHIFT) as usize {
            core if core == cores::current() => pavo_fibers::unpark(FiberId(fiber.0 % (1 << CORE_SHIFT))),
            core => send(core, Mail::Unpark(fiber)),
        }
    }

    fn yield_now(&self) {
        pavo_fibers::yield_now();
    }

    fn now(&self) -> Instant {
        HostRuntime.now()
    }

    fn unix_micros(&self) -> u64 {
        HostRuntime.unix_micros()
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        HostRuntime.fill_random(bytes);
    }

    fn log(&self, line: fmt::Arguments<'_>) {
        HostRuntime.log(line);
    }

    /// The fibers and the busy time are the calling core's.
    fn stats(&self) -> MachineStats {
        MachineStats { cores: self.cores() as u32, ..HostRuntime.stats() }
    }

    fn budget(&self) -> Arc<Budget> {
        HostRuntime.budget()
    }
}
