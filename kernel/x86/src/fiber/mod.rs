//! Cooperative fibers. Each leaves its core by switching to the core's scheduler.

mod scheduler;
mod table;

use crate::cpu;
use crate::limits::FIBERS_MAX;
use crate::memory::{self, stacks};
use core::arch::naked_asm;
use core::cell::{Cell, OnceCell};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::no_yield::assert_may_yield;
use pavo_api::runtime::{FiberBody, OutOfMemory};
use pavo_api::sync::{SpinGuard, SpinLock};
use pavo_api::{FiberId, Instant};
pub use scheduler::{Poller, add_poller};
pub(crate) use scheduler::{busy, run};
use table::{Table, slot_of};

/// No fiber has this id.
const SCHEDULER: FiberId = FiberId(0);

static COUNT: AtomicU32 = AtomicU32::new(0);

pub struct CoreFibers {
    current: Cell<FiberId>,
    name: Cell<&'static str>,
    faults: Cell<u64>,
    /// The stack pointer of whichever is not running, the scheduler or the current fiber.
    other_stack: Cell<usize>,
    ended: Cell<bool>,
    table: OnceCell<SpinLock<Table>>,
}

impl CoreFibers {
    pub const fn new() -> Self {
        Self {
            current: Cell::new(SCHEDULER),
            name: Cell::new(""),
            faults: Cell::new(0),
            other_stack: Cell::new(0),
            ended: Cell::new(false),
            table: OnceCell::new(),
        }
    }
}

#[inline(always)]
fn table() -> SpinGuard<'static, Table> {
    cpu::this().fibers.table.get().expect("fibers start at boot").lock()
}

pub fn start() {
    let slots = FIBERS_MAX.min((memory::total_bytes() >> 14) as usize);
    cpu::this().fibers.table.get_or_init(|| SpinLock::new(Table::new(slots)));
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
    unsafe { switch(cpu::this().fibers.other_stack.as_ptr()) }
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

pub fn spawn(name: &'static str, body: FiberBody) -> Result<FiberId, OutOfMemory> {
    #[repr(C)]
    struct Start {
        registers: [usize; 6],
        entry: extern "C" fn(),
        body: FiberBody,
    }
    let slot = table().reserve().ok_or(OutOfMemory)?;
    stacks::prepare(slot).inspect_err(|_| table().release(slot))?;
    let stack_pointer = stacks::top(slot) - size_of::<Start>();
    // SAFETY: the stack's top page is mapped, and no fiber has the slot.
    unsafe { (stack_pointer as *mut Start).write(Start { registers: [0; _], entry: enter, body }) };
    COUNT.fetch_add(1, Relaxed);
    Ok(table().start(slot, name, stack_pointer))
}

#[inline]
pub fn current() -> FiberId {
    cpu::this().fibers.current.get()
}

#[inline]
pub fn current_slot() -> Option<u32> {
    (current() != SCHEDULER).then(|| slot_of(current()))
}

pub fn current_name() -> &'static str {
    if current() == SCHEDULER { "the scheduler" } else { cpu::this().fibers.name.get() }
}

#[inline]
pub fn park(deadline: Option<Instant>) {
    assert_may_yield("a park");
    if table().park(slot_of(current()), deadline) {
        leave();
    }
}

#[inline]
pub fn unpark(fiber: FiberId) {
    table().unpark(fiber);
}

#[inline]
pub fn yield_now() {
    assert_may_yield("a yield");
    table().ready.push_back(slot_of(current()));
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
