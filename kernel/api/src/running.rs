//! What belongs to the fiber that a core is running. Only schedulers use this directly.

use core::cell::Cell;

pub(crate) struct Running {
    pub turn_left: Cell<isize>,
}

impl Running {
    const fn new() -> Self {
        Self { turn_left: Cell::new(isize::MAX) }
    }
}

#[cfg(pavo_kernel)]
#[inline(always)]
pub(crate) fn with<R>(act: impl FnOnce(&Running) -> R) -> R {
    use crate::cores::{self, CORES_MAX, Padded};
    struct ByCore([Padded<Running>; CORES_MAX]);
    // SAFETY: a core touches only its own element.
    unsafe impl Sync for ByCore {}
    static BY_CORE: ByCore = ByCore([const { Padded(Running::new()) }; _]);
    act(&BY_CORE.0[cores::current() % CORES_MAX])
}

#[cfg(not(pavo_kernel))]
#[inline(always)]
pub(crate) fn with<R>(act: impl FnOnce(&Running) -> R) -> R {
    std::thread_local!(static RUNNING: Running = const { Running::new() });
    RUNNING.with(act)
}

/// Gives a turn to the fiber that `resume` switches to, until it switches back.
#[inline(always)]
pub fn run<R>(resume: impl FnOnce() -> R) -> R {
    with(|fiber| fiber.turn_left.set(crate::turn::TURN_WORK as isize));
    let result = resume();
    with(|fiber| fiber.turn_left.set(isize::MAX));
    result
}
