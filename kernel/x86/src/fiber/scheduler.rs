//! A core's main loop: poll the devices, run the fibers that are ready, and halt when neither has anything to do.

use super::table::{NEVER, State};
use super::{COUNT, SCHEDULER, stack_of, switch, table};
use crate::limits::{RELAX_US, RESERVE_FRAMES, ROUND_MAX_FIBERS, STACK_BASE_FRAMES, STACK_SPARE_DIVISOR, TICK_MS, TURN_REPORTED_MS};
use crate::memory::{self, PAGE_BYTES, frames, heap, stacks, tlb, window};
use crate::{apic, clock, cpu, smp};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use pavo_api::cores::{self, CORES_MAX, Padded};
use pavo_api::no_yield::NoYield;
use pavo_api::processor::{Processor, processor};
use pavo_api::{Instant, running};
use spin::Once;

/// Ticks between two returns of the heap's spare memory.
const TIDY_TICKS: u64 = 20;

/// Something with a device to watch. Every core calls its methods, on the scheduler's stack, in a no-yield section.
pub trait Poller: Sync {
    /// Says whether it did anything.
    fn poll(&self, now: Instant) -> bool;

    /// Makes sure that new work raises an interrupt, and says when to poll again without one.
    fn prepare_halt(&self, now: Instant) -> Option<Instant>;
}

static POLLERS: [Once<&'static dyn Poller>; 4] = [const { Once::new() }; _];
/// For each core, how long it had worked when it last halted or ticked.
static BUSY_NANOS: [Padded<AtomicU64>; CORES_MAX] = [const { Padded(AtomicU64::new(0)) }; _];

pub fn add_poller(poller: &'static dyn Poller) {
    POLLERS.iter().find(|place| !place.is_completed()).expect("there is room for a poller").call_once(|| poller);
}

fn pollers() -> impl Iterator<Item = &'static dyn Poller> {
    POLLERS.iter().map_while(|place| place.get().copied())
}

pub fn busy() -> Duration {
    count_work();
    Duration::from_nanos(BUSY_NANOS[..smp::count()].iter().map(|nanos| nanos.load(Relaxed)).sum())
}

/// The time that the current fiber has run.
pub fn clock() -> Instant {
    let fibers = &cpu::this().fibers;
    let turn_nanos = clock::now().0.saturating_sub(fibers.turn_start.get().0);
    Instant(fibers.worked_nanos.get() + turn_nanos)
}

fn count_work() {
    let now = clock::now();
    let since = cpu::this().fibers.counted_until.replace(now);
    BUSY_NANOS[cores::current()].fetch_add(now.0.saturating_sub(since.0), Relaxed);
}

/// `scheduling` is the no-yield section that the scheduler is in whenever no fiber runs.
pub fn run(mut scheduling: NoYield) -> ! {
    let (mut ticks, mut next_tick) = (0, Instant(0));
    loop {
        let now = clock::now();
        if now >= next_tick {
            (ticks, next_tick) = (ticks + 1, now + Duration::from_millis(TICK_MS));
            tick(ticks);
        }
        let progress = pollers().fold(false, |progress, poller| poller.poll(now) | progress);
        let ready = {
            let mut table = table();
            table.wake_due(now);
            let light = table.ready.len().min(ROUND_MAX_FIBERS as usize);
            let heavy = table.heavy.pop_front().inspect(|&slot| table.ready.insert(light, slot));
            light + usize::from(heavy.is_some())
        };
        cpu::this().fibers.turn_start.set(if progress && ready > 0 { clock::now() } else { now });
        for _ in 0..ready {
            scheduling = run_next(scheduling);
        }
        if ready == 0 && !progress {
            idle(next_tick);
        }
    }
}

#[cold]
fn report_turn(nanos: u64) {
    pavo_api::log!("{} kept core {} for {} ms", cpu::this().fibers.name.get(), cores::current(), nanos / 1_000_000);
}

#[inline]
fn run_next(scheduling: NoYield) -> NoYield {
    let core = cpu::this();
    if frames::free() < RESERVE_FRAMES * 3 / 4 || !core.stash.is_full() {
        frames::make_room(0, 0);
        core.stash.refill();
    }
    let fibers = &core.fibers;
    let slot = {
        let mut table = table();
        let slot = table.ready.pop_front().expect("a fiber is ready");
        let fiber = &table.fibers[slot as usize];
        fibers.current.set(fiber.id);
        fibers.name.set(fiber.name);
        fibers.faults.set(fiber.faults);
        fibers.worked_nanos.set(fiber.worked_nanos);
        fibers.stack_pages.set(fiber.stack_pages);
        fibers.other_stack.set(fiber.stack_pointer);
        slot
    };
    drop(scheduling);
    // SAFETY: a ready fiber's stack was made by `spawn` or left by `switch`.
    running::run(|| unsafe { switch(fibers.other_stack.as_ptr()) });
    let scheduling = NoYield::enter();
    fibers.current.set(SCHEDULER);
    let now = clock::now();
    let turn_nanos = now.0.saturating_sub(fibers.turn_start.replace(now).0);
    if turn_nanos > TURN_REPORTED_MS * 1_000_000 {
        report_turn(turn_nanos);
    }
    let (stack, pointer, mut pages) = (stack_of(cores::current(), slot), fibers.other_stack.get(), fibers.stack_pages.get());
    if fibers.ended.take() {
        stacks::trim(stack, stacks::top(stack), pages);
        table().release(slot);
        COUNT.fetch_sub(1, Relaxed);
    } else {
        if pages > STACK_BASE_FRAMES && stacks::extra_pages() > spare_stack_pages() {
            pages = stacks::trim(stack, pointer, pages);
        }
        let fiber = &mut table().fibers[slot as usize];
        (fiber.stack_pointer, fiber.stack_pages, fiber.faults) = (pointer, pages, fibers.faults.get());
        fiber.worked_nanos += turn_nanos;
    }
    scheduling
}

#[inline]
fn spare_stack_pages() -> u32 {
    (memory::total_bytes() / STACK_SPARE_DIVISOR / PAGE_BYTES as u64) as u32
}

/// Setting the timer is slow in a virtual machine, so one that will go off early enough is left alone.
#[derive(Clone, Copy)]
pub struct Alarm {
    due: Instant,
    /// The timer and the TSC are different clocks, so it may have gone off from this moment on.
    spent: Instant,
}

impl Alarm {
    pub const SPENT: Self = Self { due: Instant(0), spent: Instant(0) };
}

#[inline(never)]
fn idle(next_tick: Instant) {
    let now = clock::now();
    let due = pollers().filter_map(|poller| poller.prepare_halt(now)).fold(next_tick, Instant::min);
    let due = {
        let table = table();
        if table.ready.is_empty() { due.min(table.timers.next().unwrap_or(NEVER)) } else { now }
    };
    if due <= now {
        return;
    }
    let fibers = &cpu::this().fibers;
    if fibers.alarm.get().spent <= now || due < fibers.alarm.get().due {
        clock::set_alarm(due.since(now));
        fibers.alarm.set(Alarm { due, spent: Instant(due.0 - (due.0 - now.0) / 16) });
    }
    BUSY_NANOS[cores::current()].fetch_add(now.0.saturating_sub(fibers.counted_until.get().0), Relaxed);
    smp::halt_unless_woken();
    fibers.counted_until.set(clock::now());
}

#[cold]
pub fn relax() {
    if cpu::is_virtual() {
        clock::set_alarm(Duration::from_micros(RELAX_US));
        tlb::while_away(apic::halt);
        // That used up the scheduler's alarm, and maybe a device's interrupt.
        cpu::this().fibers.alarm.set(Alarm::SPENT);
        smp::wake(cores::current());
    }
}

#[cold]
fn tick(ticks: u64) {
    // QEMU's emulator sizes its TLB only when all of it is flushed, and otherwise keeps one far too small.
    if processor() == Processor::Emulated {
        tlb::flush();
    }
    // Free frames go to the heap with no word to the cache, yet they count in the share of its page tables.
    window::reclaim(0);
    count_work();
    if !ticks.is_multiple_of(TIDY_TICKS) {
        return;
    }
    heap::tidy();
    // Otherwise idle stacks would keep the spare pages, and busy ones be trimmed at every switch.
    if stacks::extra_pages() > spare_stack_pages() * 3 / 4 || frames::available() < RESERVE_FRAMES {
        let slots = table().fibers.len();
        for slot in 0..slots {
            let fiber = table().fibers[slot];
            if fiber.state != State::Free && fiber.stack_pages > STACK_BASE_FRAMES {
                let stack = stack_of(cores::current(), slot as u32);
                let pages = stacks::trim(stack, fiber.stack_pointer, fiber.stack_pages);
                table().fibers[slot].stack_pages = pages;
            }
        }
    }
}
