//! NVMe namespaces as the cache's device, over either driver. Commands, timeouts and resets are the same for both.
//!
//! - A command's id is its tag, and a copy of it is kept until it completes.
//! - When a command is overdue the controller is reset, a step at each poll, so other work goes on meanwhile. Then
//!   the commands are submitted again, but for those that have timed out too often: a read once, any other twice,
//!   because a failed write or flush leaves the store read-only.
//! - A controller that reports a fatal error may have lost its write cache, so the next flush fails.
//! - A controller that does not come back loses its access to memory, and every command fails from then on.

mod builtin;
pub mod controller;
mod queue;

use crate::disk::{Disk, DiskError, frame_address, namespace_name};
use crate::dma::Dma;
use crate::pci::Function;
use crate::platform::PAGE_BYTES;
use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
pub use builtin::Builtin;
use controller::{Controller, Entry, Identify};
use core::task::Poll;
use core::time::Duration;
use pavo_api::{DeviceError, Instant, PageNo, log, runtime};
use pavo_cache::limits::{COMMANDS_MAX, TRANSFER_MAX_PAGES};
use pavo_cache::{Command, Completion, Device, DeviceInfo, Frame, QueueFull, Tag};

// NVM commands (NVMe 1.4, 6).
const FLUSH: u8 = 0x00;
const WRITE: u8 = 0x01;
const READ: u8 = 0x02;
const DATASET_MANAGEMENT: u8 = 0x09;
const DEALLOCATE: u32 = 1 << 2;

/// Each tag's room for a list of pages or a range to deallocate.
const LIST_BYTES: usize = TRANSFER_MAX_PAGES * 8;
const DEALLOCATE_MAX_PAGES: u64 = 1 << 18;
const NAMESPACES_MAX: u32 = 1024;
/// Commands' ages are counted in this many steps of the timeout, so that submitting one reads no clock.
const TIMEOUT_STEPS: u8 = 8;

pub fn is_controller(function: &Function) -> bool {
    (function.class, function.subclass, function.interface) == (1, 8, 2)
}

/// The log2 of the blocks in a page, if Pavo can use blocks of this format.
fn block_shift(data: u64, metadata: u16) -> Result<u32, DiskError> {
    let usable = matches!(data, 512 | 1024 | 2048 | 4096) && metadata == 0;
    usable.then(|| (PAGE_BYTES as u64 / data).ilog2()).ok_or(DiskError::BlockFormat { data, metadata })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Running,
    /// Each step of a reset has a deadline.
    Stopping(Instant),
    Restarting(Instant),
    Gone,
}

#[derive(Clone, Copy, Default)]
struct Pending {
    entry: Entry,
    /// `None` unless it is in flight.
    age: Option<u8>,
    /// How many more timeouts fail it.
    lives: u8,
}

pub struct Nvme<C> {
    controller: C,
    state: State,
    pending: Box<[Pending]>,
    in_flight: u16,
    /// Commands that have failed without the controller, and are still to be reported.
    failed: Vec<Tag>,
    lists: Dma,
    timeout_step: Duration,
    next_ageing: Instant,
    cache_lost: bool,
    resets: u64,
    serial: [u8; 20],
    transfer_max_pages: usize,
    can_deallocate: bool,
    highest_namespace: u32,
    namespace: u32,
    block_shift: u32,
    pages: u64,
}

fn field<const BYTES: usize>(page: &[u8], at: usize) -> [u8; BYTES] {
    *page[at..].first_chunk().expect("the field is inside the page")
}

impl<C: Controller> Nvme<C> {
    pub fn new(mut controller: C, timeout: Duration) -> Result<Self, DiskError> {
        let identity = controller.identify(Identify::Controller, 0)?;
        Ok(Self {
            serial: field(identity, 4),
            transfer_max_pages: if let mdts @ 1..16 = identity[77] { 1 << mdts } else { TRANSFER_MAX_PAGES },
            highest_namespace: u32::from_le_bytes(field(identity, 516)),
            can_deallocate: identity[520] & 1 << 2 != 0,
            lists: Dma::new(COMMANDS_MAX * LIST_BYTES)?,
            controller,
            state: State::Running,
            pending: vec![Pending::default(); COMMANDS_MAX].into(),
            in_flight: 0,
            failed: Vec::with_capacity(COMMANDS_MAX),
            timeout_step: timeout / TIMEOUT_STEPS.into(),
            next_ageing: Instant(0),
            cache_lost: false,
            resets: 0,
            namespace: 0,
            block_shift: 0,
            pages: 0,
        })
    }

    /// A namespace's block shift and its size in pages.
    fn geometry(&mut self, namespace: u32) -> Result<(u32, u64), DiskError> {
        let identity = self.controller.identify(Identify::Namespace, namespace)?;
        let index = usize::from(identity[26] & 15 | identity[26] >> 1 & 0x30);
        let [metadata_low, metadata_high, data_log2, _] = field(identity, 128 + 4 * index);
        let shift = block_shift(1 << data_log2.min(63), u16::from_le_bytes([metadata_low, metadata_high]))?;
        Ok((shift, u64::from_le_bytes(field(identity, 0)) >> shift))
    }

    #[inline]
    fn transfer(&self, entry: &mut Entry, first: PageNo, frames: &[Frame]) {
        let (block, list) = (first.0 << self.block_shift, usize::from(entry.id) * LIST_BYTES);
        let blocks = (frames.len() as u32) << self.block_shift;
        entry.dwords = [block as u32, (block >> 32) as u32, blocks - 1, 0, 0, 0];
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

    fn deallocation(&self, entry: &mut Entry, first: PageNo, pages: u64) {
        let list = usize::from(entry.id) * LIST_BYTES;
        // SAFETY: as in `transfer`.
        unsafe { self.lists.at(list).write([pages << self.block_shift << 32, first.0 << self.block_shift]) };
        entry.prp[0] = self.lists.physical(list).0;
        entry.dwords[1] = DEALLOCATE;
    }

    fn fail_where(&mut self, doomed: impl Fn(&Pending) -> bool) {
        for pending in self.pending.iter_mut().filter(|pending| pending.age.is_some() && doomed(pending)) {
            pending.age = None;
            self.in_flight -= 1;
            self.failed.push(Tag(pending.entry.id));
        }
    }

    fn give_up(&mut self) {
        self.controller.function().stop_dma();
        self.state = State::Gone;
        self.fail_where(|_| true);
    }

    #[cold]
    fn age_commands(&mut self, now: Instant) {
        self.next_ageing = now + self.timeout_step;
        self.pending.iter_mut().filter_map(|pending| pending.age.as_mut()).for_each(|age| *age += 1);
        let oldest = self.pending.iter().filter_map(|pending| pending.age).max().unwrap_or(0);
        let failed = oldest > 1 && self.controller.has_failed();
        if oldest > TIMEOUT_STEPS || failed {
            log!("nvme: {}; resetting the controller", if failed { "fatal error" } else { "a command timed out" });
            self.cache_lost |= failed;
            self.resets += 1;
            self.controller.stop();
            self.state = State::Stopping(runtime().now() + self.controller.ready_timeout());
        }
    }

    #[cold]
    fn continue_reset(&mut self, now: Instant) {
        let (step, deadline) = match self.state {
            State::Stopping(deadline) if self.controller.has_stopped() => (Poll::Ready(Ok(())), deadline),
            State::Stopping(deadline) => (Poll::Pending, deadline),
            State::Restarting(deadline) => (self.controller.poll_restart(), deadline),
            State::Running | State::Gone => return,
        };
        match step {
            Poll::Ready(Ok(())) if matches!(self.state, State::Stopping(_)) => {
                // Blaming the oldest, overdue or not, keeps a controller that always crashes from being reset for ever.
                let oldest = self.pending.iter().map(|pending| pending.age).max().flatten();
                for pending in self.pending.iter_mut().filter(|pending| pending.age.is_some() && pending.age == oldest)
                {
                    pending.lives -= 1;
                }
                self.fail_where(|pending| pending.lives == 0);
                self.controller.restart();
                self.state = State::Restarting(now + self.controller.ready_timeout());
            }
            Poll::Ready(Ok(())) => {
                for pending in self.pending.iter_mut().filter(|pending| pending.age.is_some()) {
                    pending.age = Some(0);
                    self.controller.push(&pending.entry);
                }
                self.state = State::Running;
                self.ring();
            }
            Poll::Pending if now < deadline => {}
            Poll::Pending | Poll::Ready(Err(_)) => {
                log!("nvme: the controller did not come back from its reset");
                self.give_up();
            }
        }
    }

    #[inline]
    fn take_completion(&mut self) -> Option<Completion> {
        while let Some((id, mut result)) = self.controller.pop() {
            let Some(pending) = self.pending.get_mut(usize::from(id)).filter(|it| it.age.is_some()) else { continue };
            pending.age = None;
            self.in_flight -= 1;
            if self.cache_lost && pending.entry.opcode == FLUSH {
                result = Err(DeviceError::Timeout);
            }
            return Some(Completion { tag: Tag(id), result });
        }
        None
    }
}

impl<C: Controller> Device for Nvme<C> {
    fn info(&self) -> DeviceInfo {
        DeviceInfo {
            driver: C::DRIVER,
            serial: namespace_name(&self.serial, self.namespace),
            transfer_max_pages: self.transfer_max_pages.min(TRANSFER_MAX_PAGES),
            deallocate_max_pages: if self.can_deallocate { DEALLOCATE_MAX_PAGES } else { 0 },
        }
    }

    fn pages(&mut self) -> u64 {
        if self.state == State::Running
            && let Ok((shift, pages)) = self.geometry(self.namespace)
            && shift == self.block_shift
        {
            self.pages = pages;
        }
        self.pages
    }

    fn submit(&mut self, tag: Tag, command: Command<'_>) -> Result<(), QueueFull> {
        if self.state == State::Gone {
            self.failed.push(tag);
            return Ok(());
        } else if self.in_flight == self.controller.capacity() {
            return Err(QueueFull);
        }
        let mut entry = Entry { id: tag.0, namespace: self.namespace, ..Entry::default() };
        entry.opcode = match command {
            Command::Read { .. } => READ,
            Command::Write { .. } => WRITE,
            Command::Flush => FLUSH,
            Command::Deallocate { .. } => DATASET_MANAGEMENT,
        };
        match command {
            Command::Read { first, frames } | Command::Write { first, frames } => {
                self.transfer(&mut entry, first, frames)
            }
            Command::Deallocate { first, pages } => self.deallocation(&mut entry, first, pages),
            Command::Flush => {}
        }
        self.pending[usize::from(tag.0)] =
            Pending { entry, age: Some(0), lives: if entry.opcode == READ { 1 } else { 2 } };
        self.in_flight += 1;
        if self.state == State::Running {
            self.controller.push(&entry);
        }
        Ok(())
    }

    fn ring(&mut self) {
        if self.state == State::Running {
            self.controller.ring();
        }
    }

    fn complete(&mut self) -> Option<Completion> {
        match self.state {
            State::Running => {
                if let Some(completion) = self.take_completion() {
                    return Some(completion);
                }
                if self.in_flight > 0
                    && let now = runtime().now()
                    && now >= self.next_ageing
                {
                    self.age_commands(now);
                }
            }
            State::Stopping(_) | State::Restarting(_) => self.continue_reset(runtime().now()),
            State::Gone => {}
        }
        // An idle device is not polled, so failures wait for the end of the reset, which they keep going.
        let settled = matches!(self.state, State::Running | State::Gone);
        self.failed.pop_if(|_| settled).map(|tag| Completion { tag, result: Err(DeviceError::Timeout) })
    }

    fn resets(&self) -> u64 {
        self.resets
    }
}

impl<C: Controller> Disk for Nvme<C> {
    fn namespaces(&mut self) -> Result<Vec<u32>, DiskError> {
        if let Ok(list) = self.controller.identify(Identify::ActiveNamespaces, 0) {
            return Ok(list.as_chunks().0.iter().map(|id| u32::from_le_bytes(*id)).take_while(|&id| id != 0).collect());
        }
        // NVMe 1.0 has no such list.
        let has_blocks = |identity: &[u8; PAGE_BYTES]| field(identity, 0) != [0; 8];
        let ids = 1..=self.highest_namespace.min(NAMESPACES_MAX);
        Ok(ids.filter(|&id| self.controller.identify(Identify::Namespace, id).is_ok_and(has_blocks)).collect())
    }

    fn select(&mut self, namespace: u32) -> Result<(), DiskError> {
        self.namespace = namespace;
        (self.block_shift, self.pages) = self.geometry(namespace)?;
        Ok(())
    }

    fn shut_down(&mut self) {
        if self.state == State::Running
            && let Err(error) = self.controller.shut_down()
        {
            log!("nvme: the shutdown did not complete: {error}");
        }
        self.give_up();
    }
}
