//! What belongs to the fiber that a core is running: its turn, and its tab for memory. This is for schedulers.

use core::cell::Cell;

/// See [`crate::memory::metered`].
#[derive(Clone, Copy)]
pub(crate) struct Tab {
    pub credit: isize,
    pub meter: *const (),
    pub is_refused: bool,
}

impl Tab {
    pub const NONE: Self = Self { credit: isize::MAX / 2, meter: core::ptr::null(), is_refused: false };
}

pub(crate) struct Running {
    pub turn_left: Cell<isize>,
    pub credit: Cell<isize>,
    meter: Cell<*const ()>,
    pub is_refused: Cell<bool>,
}

impl Running {
    const fn new() -> Self {
        let Tab { credit, meter, is_refused } = Tab::NONE;
        Self {
            turn_left: Cell::new(isize::MAX),
            credit: Cell::new(credit),
            meter: Cell::new(meter),
            is_refused: Cell::new(is_refused),
        }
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

#[inline(always)]
pub(crate) fn replace_tab(tab: Tab) -> Tab {
    with(|fiber| Tab {
        credit: fiber.credit.replace(tab.credit),
        meter: fiber.meter.replace(tab.meter),
        is_refused: fiber.is_refused.replace(tab.is_refused),
    })
}

/// Gives a turn to the fiber that `resume` switches to, until it switches back.
#[inline(always)]
pub fn run<R>(resume: impl FnOnce() -> R) -> R {
    with(|fiber| fiber.turn_left.set(crate::turn::TURN_WORK as isize));
    let result = resume();
    with(|fiber| fiber.turn_left.set(isize::MAX));
    result
}

/// Every switch from a fiber must be inside this, which keeps its tab from all other code.
#[inline(always)]
pub fn leave<R>(switch: impl FnOnce() -> R) -> R {
    crate::memory::unmetered(switch)
}
