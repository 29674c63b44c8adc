//! One I/O queue and the commands in flight on it. A command's id is its tag, and a copy of it is kept until it
//! completes, so that it can be submitted again after a reset or a transient error.

use super::controller::{Entry, IoQueue};
use crate::disk::{RETRIES_MAX, TICK, frame_address};
use crate::dma::Dma;
use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use pavo_api::runtime::OutOfMemory;
use pavo_api::{DeviceError, Instant, PageNo, log};
use pavo_cache::limits::{TAGS_MAX, TRANSFER_MAX_PAGES};
use pavo_cache::{Command, Completion, Frame, QueueFull, Tag};

// NVM commands (NVMe 1.4, 6).
const FLUSH: u8 = 0x00;
const WRITE: u8 = 0x01;
const READ: u8 = 0x02;
const DATASET_MANAGEMENT: u8 = 0x09;
const DEALLOCATE: u32 = 1 << 2;

/// Each tag's room for a list of pages or a range to deallocate.
const LIST_BYTES: usize = TRANSFER_MAX_PAGES * 8;

/// The controller's, copied to each lane.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Running,
    /// Each step of a reset has a deadline.
    Stopping(Instant),
    Restarting(Instant),
    Gone,
}

#[derive(Clone, Copy, Default)]
pub struct Namespace {
    pub id: u32,
    /// The log2 of the blocks in a page.
    pub block_shift: u32,
}

#[derive(Clone, Copy, Default)]
struct Pending {
    entry: Entry,
    /// `None` unless it is in flight.
    age: Option<u8>,
    /// How many more timeouts fail it.
    lives: u8,
    /// How many transient errors it has had.
    retries: u8,
    /// Unless this is 0, the controller does not have the command, and gets it again after this many ticks.
    pause_ticks: u8,
}

impl Pending {
    #[inline]
    fn is_submitted(&self) -> bool {
        self.age.is_some() && self.pause_ticks == 0
    }
}

pub struct Lane<Q> {
    pub queue: Q,
    pub state: State,
    pub in_flight: u16,
    pub next_ageing: Instant,
    pub cache_lost: bool,
    next_tick: Instant,
    /// Whether a command may be waiting to be retried.
    has_paused: bool,
    transient_errors: u64,
    pending: Box<[Pending]>,
    /// Commands that have failed without the controller, and are still to be reported.
    failed: Vec<Tag>,
    lists: Dma,
}

impl<Q: IoQueue> Lane<Q> {
    pub fn new(queue: Q) -> Result<Self, OutOfMemory> {
        Ok(Self {
            queue,
            state: State::Running,
            in_flight: 0,
            next_ageing: Instant(0),
            cache_lost: false,
            next_tick: Instant(0),
            has_paused: false,
            transient_errors: 0,
            pending: vec![Pending::default(); TAGS_MAX].into(),
            failed: Vec::with_capacity(TAGS_MAX),
            lists: Dma::new(TAGS_MAX * LIST_BYTES)?,
        })
    }

    #[inline(always)]
    fn transfer(&self, entry: &mut Entry, shift: u32, first: PageNo, frames: &[Frame]) {
        let (block, list) = (first.0 << shift, usize::from(entry.id) * LIST_BYTES);
        entry.dwords = [block as u32, (block >> 32) as u32, ((frames.len() as u32) << shift) - 1, 0, 0, 0];
        entry.prp[0] = frame_address(frames[0]).0;
        entry.prp[1] = match frames[1..] {
            [] => 0,
            [second] => frame_address(second).0,
            ref rest => {
                // SAFETY: the list is this tag's, which is not in flight.
                let places = unsafe { self.lists.at::<[u64; TRANSFER_MAX_PAGES]>(list).as_mut() };
                places[..rest.len()].iter_mut().zip(rest).for_each(|(place, &frame)| *place = frame_address(frame).0);
                self.lists.physical(list).0
            }
        };
    }

    fn deallocation(&self, entry: &mut Entry, shift: u32, first: PageNo, pages: u64) {
        let list = usize::from(entry.id) * LIST_BYTES;
        // SAFETY: as in `transfer`.
        unsafe { self.lists.at(list).write([pages << shift << 32, first.0 << shift]) };
        entry.prp[0] = self.lists.physical(list).0;
        entry.dwords[1] = DEALLOCATE;
    }

    #[inline]
    pub fn submit(&mut self, namespace: Namespace, tag: Tag, command: Command<'_>) -> Result<(), QueueFull> {
        if self.state == State::Gone {
            self.failed.push(tag);
            return Ok(());
        } else if self.in_flight == self.queue.capacity() {
            return Err(QueueFull);
        }
        let mut entry = Entry { id: tag.0, namespace: namespace.id, ..Entry::default() };
        entry.opcode = match command {
            Command::Read { .. } => READ,
            Command::Write { .. } => WRITE,
            Command::Flush => FLUSH,
            Command::Deallocate { .. } => DATASET_MANAGEMENT,
        };
        match command {
            Command::Read { first, frames } | Command::Write { first, frames } => {
                self.transfer(&mut entry, namespace.block_shift, first, frames)
            }
            Command::Deallocate { first, pages } => self.deallocation(&mut entry, namespace.block_shift, first, pages),
            Command::Flush => {}
        }
        let pending = &mut self.pending[usize::from(tag.0)];
        *pending =
            Pending { entry, age: Some(0), lives: if entry.opcode == READ { 1 } else { 2 }, ..Pending::default() };
        self.in_flight += 1;
        if self.state == State::Running {
            self.queue.push(&pending.entry);
        }
        Ok(())
    }

    /// An idle queue is not polled, so failures wait for the end of a reset, which they keep going.
    #[inline(always)]
    pub fn take_completion(&mut self) -> Option<Completion> {
        while self.state == State::Running
            && let Some((id, status)) = self.queue.pop()
        {
            let Some(pending) = self.pending.get_mut(usize::from(id)).filter(|it| it.is_submitted()) else { continue };
            let mut result = status.result();
            if let Err(error) = result
                && status.is_transient()
                && pending.retries < RETRIES_MAX
            {
                self.retry_later(id, error);
                continue;
            }
            pending.age = None;
            self.in_flight -= 1;
            if self.cache_lost && pending.entry.opcode == FLUSH {
                result = Err(DeviceError::Timeout);
            }
            return Some(Completion { tag: Tag(id), result });
        }
        let settled = matches!(self.state, State::Running | State::Gone);
        self.failed.pop_if(|_| settled).map(|tag| Completion { tag, result: Err(DeviceError::Timeout) })
    }

    #[cold]
    fn retry_later(&mut self, id: u16, error: DeviceError) {
        let pending = &mut self.pending[usize::from(id)];
        (pending.age, pending.pause_ticks) = (Some(0), 1 << pending.retries);
        pending.retries += 1;
        self.has_paused = true;
        self.transient_errors += 1;
        // A device that keeps failing must not fill the log.
        if self.transient_errors.is_power_of_two() {
            log!("nvme: {error}; trying again (retry {} on this queue)", self.transient_errors);
        }
    }

    /// At each tick, repeats the doorbells and retries the commands whose pause is over. Call while it is running.
    #[inline]
    pub fn tick_if_due(&mut self, now: Instant) {
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.queue.remind();
            if self.has_paused {
                self.shorten_pauses();
            }
        }
    }

    #[cold]
    fn shorten_pauses(&mut self) {
        let mut is_unrung = false;
        self.has_paused = false;
        for pending in self.pending.iter_mut().filter(|pending| pending.age.is_some() && pending.pause_ticks > 0) {
            pending.pause_ticks -= 1;
            if pending.pause_ticks == 0 {
                self.queue.push(&pending.entry);
                is_unrung = true;
            } else {
                self.has_paused = true;
            }
        }
        if is_unrung {
            self.queue.ring();
        }
    }

    pub fn age(&mut self) {
        let submitted = self.pending.iter_mut().filter(|pending| pending.is_submitted());
        submitted.filter_map(|pending| pending.age.as_mut()).for_each(|age| *age += 1);
    }

    pub fn oldest(&self) -> Option<u8> {
        self.pending.iter().filter_map(|pending| pending.age).max()
    }

    /// Takes `lives` from each command of that age or more, and fails those that have none left.
    pub fn blame(&mut self, age: u8, lives: u8) {
        for pending in self.pending.iter_mut().filter(|pending| pending.age >= Some(age)) {
            pending.lives = pending.lives.saturating_sub(lives);
            if pending.lives == 0 {
                pending.age = None;
                self.in_flight -= 1;
                self.failed.push(Tag(pending.entry.id));
            }
        }
    }

    pub fn submit_again(&mut self) {
        for pending in self.pending.iter_mut().filter(|pending| pending.age.is_some()) {
            (pending.age, pending.pause_ticks) = (Some(0), 0);
            self.queue.push(&pending.entry);
        }
        if self.in_flight > 0 {
            self.queue.ring();
        }
    }
}
