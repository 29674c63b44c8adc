//! A core's fibers: which are ready, and when the parked ones are due. Nothing here allocates after boot.

use crate::timers::Timers;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use pavo_api::cores::CORES_MAX;
use pavo_api::{FiberId, Instant};

const SLOT_BITS: u32 = 20;
const ONE_GENERATION: u64 = (CORES_MAX as u64) << SLOT_BITS;
pub const NEVER: Instant = Instant(u64::MAX);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Free,
    /// Ready or running.
    Awake,
    /// Awake, and its next park ends at once.
    Notified,
    Parked,
}

#[derive(Clone, Copy)]
pub struct Fiber {
    /// Its slot, above that its core, and above that how many fibers have had the slot.
    pub id: FiberId,
    pub state: State,
    pub deadline: Instant,
    pub stack_pointer: usize,
    pub stack_pages: u32,
    pub faults: u64,
    pub worked_nanos: u64,
    pub name: &'static str,
}

pub struct FiberTable {
    pub fibers: Vec<Fiber>,
    pub ready: VecDeque<u32>,
    /// Ready too, but they used the whole of their last turn. A round has room for one of them.
    pub heavy: VecDeque<u32>,
    pub timers: Timers,
    free: Vec<u32>,
}

#[inline]
pub fn slot_of(id: FiberId) -> u32 {
    (id.0 % (1 << SLOT_BITS)) as u32
}

#[inline]
pub fn core_of(id: FiberId) -> usize {
    (id.0 >> SLOT_BITS) as usize % CORES_MAX
}

impl FiberTable {
    pub const EMPTY: Self =
        Self { fibers: Vec::new(), ready: VecDeque::new(), heavy: VecDeque::new(), timers: Timers::EMPTY, free: Vec::new() };

    pub fn new(core: usize, slots: usize) -> Self {
        let unused = |slot| {
            let id = FiberId((core << SLOT_BITS | slot) as u64);
            Fiber { id, state: State::Free, deadline: NEVER, stack_pointer: 0, stack_pages: 0, faults: 0, worked_nanos: 0, name: "" }
        };
        Self {
            fibers: (0..slots).map(unused).collect(),
            ready: VecDeque::with_capacity(slots),
            heavy: VecDeque::with_capacity(slots),
            timers: Timers::new(slots),
            free: (0..slots as u32).rev().collect(),
        }
    }

    pub fn reserve(&mut self) -> Option<u32> {
        self.free.pop()
    }

    pub fn release(&mut self, slot: u32) {
        self.fibers[slot as usize].state = State::Free;
        self.free.push(slot);
    }

    pub fn start(&mut self, slot: u32, name: &'static str, stack_pointer: usize) -> FiberId {
        let fiber = &mut self.fibers[slot as usize];
        let id = FiberId(fiber.id.0 + ONE_GENERATION);
        *fiber = Fiber { id, state: State::Awake, deadline: NEVER, stack_pointer, stack_pages: 1, faults: 0, worked_nanos: 0, name };
        self.ready.push_back(slot);
        id
    }

    /// Says whether the fiber must now leave its core.
    #[inline]
    pub fn park(&mut self, slot: u32, deadline: Option<Instant>) -> bool {
        let fiber = &mut self.fibers[slot as usize];
        if fiber.state == State::Notified {
            fiber.state = State::Awake;
            return false;
        }
        (fiber.state, fiber.deadline) = (State::Parked, deadline.unwrap_or(NEVER));
        if let Some(deadline) = deadline {
            self.timers.set(slot, deadline);
        }
        true
    }

    /// Says whether the fiber became ready.
    #[inline]
    pub fn unpark(&mut self, id: FiberId) -> bool {
        let Some(fiber) = self.fibers.get_mut(slot_of(id) as usize).filter(|fiber| fiber.id == id) else {
            return false;
        };
        let was_parked = fiber.state == State::Parked;
        match fiber.state {
            State::Parked => {
                fiber.state = State::Awake;
                // Saying so spares this function the registers that growing would need.
                assert!(self.ready.len() < self.ready.capacity(), "there is room for every fiber");
                self.ready.push_back(slot_of(id));
            }
            State::Awake => fiber.state = State::Notified,
            State::Notified | State::Free => {}
        }
        was_parked
    }

    #[inline]
    pub fn wake_due(&mut self, now: Instant) {
        while let Some(slot) = self.timers.take_due(now) {
            match self.fibers[slot as usize] {
                Fiber { state: State::Parked, deadline, id, .. } if deadline <= now => _ = self.unpark(id),
                Fiber { state: State::Parked, deadline, .. } if deadline != NEVER => self.timers.set(slot, deadline),
                _ => {}
            }
        }
    }
}
