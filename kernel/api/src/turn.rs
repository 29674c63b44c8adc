//! How long a fiber may keep its core.
//!
//! A turn is measured in work rather than time, which costs a subtraction and is the same on every run. A unit is
//! about what handling one byte costs. Code whose amount of work a client chooses reports it through [`spend`].

use crate::no_yield::may_yield;
use crate::running;
use crate::runtime::runtime;

/// A fraction of a millisecond.
pub const TURN_WORK: usize = 256 << 10;
/// One step that is more than a few instructions: a lookup, an element, a client.
pub const STEP_WORK: usize = 512;

/// Counts work, and lets other fibers run once the turn is used up. In a no-yield section it only counts.
#[inline]
pub fn spend(work: usize) {
    let left = running::with(|fiber| {
        fiber.turn_left.set(fiber.turn_left.get().saturating_sub_unsigned(work));
        fiber.turn_left.get()
    });
    if left < 0 {
        end();
    }
}

/// Counts one step.
#[inline]
pub fn step() {
    spend(STEP_WORK);
}

/// Ends a turn that is half used, and says whether it was. It belongs where the caller holds no locks, so that few
/// turns end where it does.
#[inline]
pub fn prefer_to_end() -> bool {
    let is_half_used = running::with(|fiber| fiber.turn_left.get()) < TURN_WORK as isize / 2;
    if is_half_used {
        end();
    }
    is_half_used
}

#[cold]
fn end() {
    if may_yield() {
        runtime().give_way();
    }
}
