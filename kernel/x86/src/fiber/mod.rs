//! Cooperative fibers. Each leaves its core by switching to the core's scheduler.
//!
//! Each core has a table of its own. Another core locks it only to start or unpark a fiber there.

mod scheduler;
mod table;

use crate::limits::FIBERS_MAX;
use crate::memory::{self, stacks};
use crate::{cpu, smp};
use core::arch::naked_asm;
use core::cell::Cell;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::cores::{self, CORES_MAX, Padded};
use pavo_api::no_yield::assert_may_yield;
use pavo_api::runtime::{FiberBody, OutOfMemory};
use pavo_api::sync::{SpinGuard, SpinLock};
use pavo_api::{FiberId, Instant, running};
pub use scheduler::{Poller, add_poller};
pub(crate) use scheduler::{busy, clock, relax, run};
use table::{FiberTable, core_of, slot_of};

/// No fiber has this id.
const SCHEDULER: FiberId = FiberId(0);

static COUNT: AtomicU32 = AtomicU32::new(0);
static SLOTS_PER_CORE: AtomicU32 = AtomicU32::new(0);
static TABLES: [Padded<SpinLock<FiberTable>>; CORES_MAX] = [const { Padded(SpinLock::new(FiberTable::EMPTY)) }; _];

pub struct CoreFibers {
    current: Cell<FiberId>,
    name: Cell<&'static str>,
    faults: Cell<u64>,
    /// How many pages the current fiber's stack has.
    pub stack_pages: Cell<u32>,
    /// The stack pointer of whichever is not running, the scheduler or the current fiber.
    other_stack: Cell<usize>,
    ended: Cell<bool>,
    alarm: Cell<scheduler::Alarm>,
    /// The core's work before this moment is in its count of busy time.
    counted_until: Cell<Instant>,
    turn_start: Cell<Instant>,
    /// How long the current fiber ran before this turn.
    worked_nanos: Cell<u64>,
}

impl CoreFibers {
    pub const fn new() -> Self {
        Self {
            current: Cell::new(SCHEDULER),
            name: Cell::new(""),
            faults: Cell::new(0),
            stack_pages: Cell::new(0),
            other_stack: Cell::new(0),
            ended: Cell::new(false),
            alarm: Cell::new(scheduler::Alarm::SPENT),
            counted_until: Cell::new(Instant(0)),
            turn_start: Cell::new(Instant(0)),
            worked_nanos: Cell::new(0),
        }
    }
}

#[inline(always)]
fn table_of(core: usize) -> SpinGuard<'static, FiberTable> {
    TABLES[core % CORES_MAX].lock()
}

#[inline(always)]
fn table() -> SpinGuard<'static, FiberTable> {
    table_of(cores::current())
}

/// Stacks are numbered across all cores.
fn stack_of(core: usize, slot: u32) -> u32 {
    core as u32 * SLOTS_PER_CORE.load(Relaxed) + slot
}

pub fn start(cores: usize) {
    let slots = FIBERS_MAX.min((memory::total_bytes() >> 14) as usize) / cores;
    SLOTS_PER_CORE.store(slots as u32, Relaxed);
    for (core, table) in TABLES[..cores].iter().enumerate() {
        let made = FiberTable::new(core, slots);
        *table.lock() = made;
    }
}

/// Exchanges the stack pointer with the one at `other`, and with it the registers that a call preserves.
///
/// # Safety
/// That stack must have been left by this function, or made by [`spawn`].
#[unsafe(naked)]
unsafe extern "C" fn switch(other: *mut usize) {
    naked_asm!(
        "push rbp; push rbx; push r12; push r13; push r14; push r15",
        "mov rax, [rdi]; mov [rdi], rsp; mov rsp, rax",
        "pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp",
        "ret",
    )
}

#[inline(always)]
fn leave() {
    // SAFETY: while a fiber runs, the other stack is the scheduler's, which switched to it.
    running::leave(|| unsafe { switch(cpu::this().fibers.other_stack.as_ptr()) });
}

/// A new fiber's first switch returns here, with its body on top of its stack.
#[unsafe(naked)]
extern "C" fn enter() {
    naked_asm!("mov rdi, rsp", "call {}", "ud2", sym run_body)
}

extern "C" fn run_body(body: *mut FiberBody) {
    // SAFETY: `spawn` moved the body there, and it is read once.
    let body = unsafe { body.read() };
    body();
    assert_may_yield("the end of a fiber");
    cpu::this().fibers.ended.set(true);
    leave();
}

pub fn spawn(core: usize, name: &'static str, body: FiberBody) -> Result<FiberId, OutOfMemory> {
    #[repr(C)]
    struct Start {
        registers: [usize; 6],
        entry: extern "C" fn(),
        body: FiberBody,
    }
    let slot = table_of(core).reserve().ok_or(OutOfMemory)?;
    stacks::prepare(stack_of(core, slot)).inspect_err(|_| table_of(core).release(slot))?;
    let stack_pointer = stacks::top(stack_of(core, slot)) - size_of::<Start>();
    // SAFETY: the stack's top page is mapped, and no fiber has the slot.
    unsafe { (stack_pointer as *mut Start).write(Start { registers: [0; _], entry: enter, body }) };
    COUNT.fetch_add(1, Relaxed);
    let id = table_of(core).start(slot, name, stack_pointer);
    smp::wake(core);
    Ok(id)
}

#[inline]
pub fn current() -> FiberId {
    cpu::this().fibers.current.get()
}

#[inline]
pub fn current_stack() -> Option<u32> {
    (current() != SCHEDULER).then(|| stack_of(cores::current(), slot_of(current())))
}

pub fn current_name() -> &'static str {
    if current() == SCHEDULER { "the scheduler" } else { cpu::this().fibers.name.get() }
}

#[inline(never)]
pub fn park(deadline: Option<Instant>) {
    assert_may_yield("a park");
    if table().park(slot_of(current()), deadline) {
        leave();
    }
}

#[inline(never)]
pub fn unpark(fiber: FiberId) {
    let core = core_of(fiber);
    let is_ready = table_of(core).unpark(fiber);
    if is_ready && core != cores::current() {
        smp::wake(core);
    }
}

#[inline]
pub fn yield_now() {
    assert_may_yield("a yield");
    table().ready.push_back(slot_of(current()));
    leave();
}

pub fn give_way() {
    assert_may_yield("a yield");
    table().heavy.push_back(slot_of(current()));
    leave();
}

pub fn count() -> u32 {
    COUNT.load(Relaxed)
}

#[inline]
pub fn count_fault() {
    cpu::this().fibers.faults.update(|faults| faults + 1);
}

#[inline]
pub fn faults() -> u64 {
    cpu::this().fibers.faults.get()
}
