//! Stalls a core at a preemption point, so that other cores act between two steps of a fiber.

use crate::world::world;
use std::cell::Cell;

/// Most stalls last one turn of the scheduler. This share last up to as many as a hypervisor might take.
const LONG_STALL_CHANCE: f32 = 0.1;
const LONG_STALL_MAX_TURNS: u32 = 16;

// Points are so many that they are counted off, and not each drawn for.
thread_local!(static POINTS_LEFT: Cell<u32> = const { Cell::new(0) });

/// Call at the start of a fiber.
pub fn allow() {
    if world(|world| world.config.cores > 1 && world.config.preemption_chance > 0.0) {
        pavo_api::preemption::replace_hook(Some(at_point));
    }
}

/// Call at the start of a boot.
pub fn reset() {
    POINTS_LEFT.set(0);
}

fn at_point() {
    match POINTS_LEFT.get() {
        0 => stall(),
        left => POINTS_LEFT.set(left - 1),
    }
}

#[cold]
fn stall() {
    if std::thread::panicking() {
        return;
    }
    let turns = world(|world| {
        POINTS_LEFT.set(world.rng.u32(..(2.0 / world.config.preemption_chance) as u32 - 1));
        if world.chance(LONG_STALL_CHANCE) { world.rng.u32(2..=LONG_STALL_MAX_TURNS) } else { 1 }
    });
    (0..turns).for_each(|_| pavo_fibers::stall());
}
