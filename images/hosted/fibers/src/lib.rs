//! The calling thread's fibers. Whoever schedules them owns the clock and chooses which ready fiber runs.
//!
//! No borrow of the table lasts over a switch, or while a fiber's own values are dropped.

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use pavo_api::no_yield::assert_may_yield;
use pavo_api::runtime::OutOfMemory;
use pavo_api::{FiberId, Instant, cores, memory, preemption, running};
use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::{mem, ptr};

const STACK_BYTES: usize = 1 << 20;
const SPARE_STACKS_MAX: usize = 256;
/// Switches that destructors may attempt while one fiber is unwound, before they count as waiting for ever.
const UNWINDING_SWITCHES_MAX: u32 = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Free,
    /// Ready or running.
    Awake,
    Parked(Option<Instant>),
}

struct Slot {
    /// The low half is the slot's index, and the high half counts the fibers that have had it.
    id: FiberId,
    name: &'static str,
    core: usize,
    state: State,
    unparked: bool,
    /// Absent while the fiber runs.
    coroutine: Option<Coroutine<(), (), ()>>,
}

#[derive(Default)]
struct FiberTable {
    slots: Vec<Slot>,
    free: Vec<u32>,
    ready: VecDeque<u32>,
    deadlines: BTreeSet<(Instant, u32)>,
    /// Each core that is stopped in the middle of a fiber, and that fiber, which is among the ready ones.
    stalled: Vec<(usize, u32)>,
    stacks: Vec<DefaultStack>,
}

impl FiberTable {
    fn wake(&mut self, index: u32) {
        let slot = &mut self.slots[index as usize];
        if let State::Parked(Some(deadline)) = mem::replace(&mut slot.state, State::Awake) {
            self.deadlines.remove(&(deadline, index));
        }
        self.ready.push_back(index);
    }

    fn recycle(&mut self, coroutine: Coroutine<(), (), ()>) {
        if self.stacks.len() < SPARE_STACKS_MAX {
            self.stacks.push(coroutine.into_stack());
        }
    }
}

thread_local! {
    static TABLE: RefCell<FiberTable> = RefCell::default();
    static CURRENT: Cell<FiberId> = const { Cell::new(FiberId(u64::MAX)) };
    static YIELDER: Cell<*const Yielder<(), ()>> = const { Cell::new(ptr::null()) };
    static UNWINDING_SWITCHES: Cell<Option<u32>> = const { Cell::new(None) };
}

/// What the table allocates is charged to nobody, since a charge may switch fibers.
fn change<R>(act: impl FnOnce(&mut FiberTable) -> R) -> R {
    memory::unmetered(|| TABLE.with_borrow_mut(act))
}

pub fn spawn(name: &'static str, body: Box<dyn FnOnce()>) -> Result<FiberId, OutOfMemory> {
    spawn_on(cores::current(), name, body)
}

/// This thread stands in for `core` whenever the fiber runs.
pub fn spawn_on(core: usize, name: &'static str, body: Box<dyn FnOnce()>) -> Result<FiberId, OutOfMemory> {
    let spare = change(|table| table.stacks.pop());
    let stack = spare.map_or_else(|| DefaultStack::new(STACK_BYTES), Ok).map_err(|_| OutOfMemory)?;
    let coroutine = Some(Coroutine::with_stack(stack, |yielder: &Yielder<(), ()>, ()| {
        YIELDER.set(yielder);
        body();
    }));
    change(|table| {
        let mut slot =
            Slot { id: FiberId(table.slots.len() as u64), name, core, state: State::Awake, unparked: false, coroutine };
        let index = table.free.pop().unwrap_or(slot.id.0 as u32);
        match table.slots.get_mut(index as usize) {
            Some(old) => {
                slot.id = FiberId(old.id.0 + (1 << 32));
                *old = slot;
            }
            None => table.slots.push(slot),
        }
        table.ready.push_back(index);
        Ok(table.slots[index as usize].id)
    })
}

pub fn current() -> FiberId {
    CURRENT.get()
}

/// Whether [`scope`] is unwinding the fibers that are left. Parks and yields then return at once.
pub fn is_unwinding() -> bool {
    UNWINDING_SWITCHES.get().is_some()
}

fn switch(prepare: impl FnOnce(&mut FiberTable, u32) -> bool) {
    if let Some(switches) = UNWINDING_SWITCHES.get() {
        assert!(switches < UNWINDING_SWITCHES_MAX, "a destructor waits for fibers that will never run again");
        return UNWINDING_SWITCHES.set(Some(switches + 1));
    }
    assert_may_yield("a fiber switch");
    let yielder = YIELDER.get();
    assert!(!yielder.is_null(), "only a fiber can park or yield");
    running::leave(|| {
        if change(|table| prepare(table, current().0 as u32)) {
            let hook = preemption::replace_hook(None);
            // SAFETY: the pointer is null but while a fiber runs, and then it is to the yielder on that fiber's stack.
            unsafe { &*yielder }.suspend(());
            YIELDER.set(yielder);
            preemption::replace_hook(hook);
        }
    });
}

pub fn park(deadline: Option<Instant>) {
    switch(|table, index| {
        let slot = &mut table.slots[index as usize];
        if mem::take(&mut slot.unparked) {
            return false;
        }
        slot.state = State::Parked(deadline);
        table.deadlines.extend(deadline.map(|deadline| (deadline, index)));
        true
    });
}

pub fn yield_now() {
    switch(|table, index| {
        table.ready.push_back(index);
        true
    });
}

/// Lets other cores run. This core's next turn goes to the caller, and an unpark is kept for its next park.
pub fn stall() {
    switch(|table, index| {
        table.stalled.push((cores::current(), index));
        table.ready.push_back(index);
        true
    });
}

pub fn is_stalled(core: usize) -> bool {
    TABLE.with_borrow(|table| table.stalled.iter().any(|&(stalled, _)| stalled == core))
}

pub fn unpark(fiber: FiberId) {
    change(|table| {
        let index = fiber.0 as u32;
        match table.slots.get_mut(index as usize).filter(|slot| slot.id == fiber) {
            Some(Slot { state: State::Parked(_), .. }) => table.wake(index),
            Some(slot) => slot.unparked = true,
            None => {}
        }
    });
}

pub fn ready_count() -> usize {
    TABLE.with_borrow(|table| table.ready.len())
}

pub fn count() -> usize {
    TABLE.with_borrow(|table| table.slots.len() - table.free.len())
}

pub fn names() -> Vec<&'static str> {
    TABLE.with_borrow(|table| table.slots.iter().filter(|slot| slot.state != State::Free).map(|it| it.name).collect())
}

pub fn next_deadline() -> Option<Instant> {
    TABLE.with_borrow(|table| table.deadlines.first().map(|&(deadline, _)| deadline))
}

pub fn wake_due(now: Instant) {
    change(|table| {
        while let Some(&(_, index)) = table.deadlines.first().filter(|&&(deadline, _)| deadline <= now) {
            table.wake(index);
        }
    });
}

/// Runs a ready fiber until it switches or ends. Place 0 is the one that has waited longest. Its panic comes out here.
///
/// If that fiber's core is stalled, the fiber that stalled runs instead. Gives the name of the one that ran.
pub fn run(mut place: usize) -> &'static str {
    let (index, mut coroutine) = change(|table| {
        let core = table.slots[table.ready[place] as usize].core;
        if let Some(entry) = table.stalled.iter().position(|&(stalled, _)| stalled == core) {
            let (_, stalled) = table.stalled.swap_remove(entry);
            place = table.ready.iter().rposition(|&index| index == stalled).expect("a stalled fiber is ready");
        }
        let index = table.ready.swap_remove_front(place).expect("that many fibers are ready");
        let slot = &mut table.slots[index as usize];
        CURRENT.set(slot.id);
        cores::set_current(slot.core);
        (index, slot.coroutine.take().expect("a ready fiber is not running"))
    });
    let result = running::run(|| coroutine.resume(()));
    YIELDER.set(ptr::null());
    preemption::replace_hook(None);
    change(|table| match result {
        CoroutineResult::Yield(()) => table.slots[index as usize].coroutine = Some(coroutine),
        CoroutineResult::Return(()) => {
            table.slots[index as usize].state = State::Free;
            table.free.push(index);
            table.recycle(coroutine);
        }
    });
    TABLE.with_borrow(|table| table.slots[index as usize].name)
}

/// Ends every fiber where it stands, running its destructors, and starts the ids afresh.
fn unwind_all() {
    YIELDER.set(ptr::null());
    preemption::replace_hook(None);
    let take = |slot: &mut Slot| Some((slot.id, slot.core, slot.coroutine.take()?));
    while let Some((id, core, mut coroutine)) = change(|table| table.slots.iter_mut().rev().find_map(take)) {
        CURRENT.set(id);
        cores::set_current(core);
        UNWINDING_SWITCHES.set(Some(0));
        coroutine.force_unwind();
        change(|table| table.recycle(coroutine));
    }
    UNWINDING_SWITCHES.set(None);
    cores::set_current(0);
    change(|table| *table = FiberTable { stacks: mem::take(&mut table.stacks), ..FiberTable::default() });
}

/// Runs `main` as a fiber while `schedule` drives them all, then unwinds those that are left, also after a panic.
///
/// `schedule` is given a test of whether `main` has returned. If it stops sooner, the result is `None`.
pub fn scope<T>(main: impl FnOnce() -> T, schedule: impl FnOnce(&dyn Fn() -> bool)) -> Option<T> {
    assert_eq!(count(), 0, "this thread already runs fibers");
    let result = RefCell::new(None);
    let body: Box<dyn FnOnce() + '_> = Box::new(|| drop(result.replace(Some(main()))));
    // SAFETY: every way out of this function passes `unwind_all`, so the fiber ends before what it borrows does.
    let body = unsafe { mem::transmute::<Box<dyn FnOnce() + '_>, Box<dyn FnOnce()>>(body) };
    spawn("main", body).expect("there is memory for one stack");
    let done = || result.borrow().is_some();
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| schedule(&done)));
    unwind_all();
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    result.into_inner()
}
