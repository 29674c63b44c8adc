//! Commands to the device and their completions.
//!
//! - Reads and write-backs wait in their lists until a poll, which merges neighbours and rings the doorbell once.
//! - A page is verified when its read completes, before it is mapped.
//! - A sync's flush is submitted only after every write put before that sync has completed. The sync first waits for
//!   those of other shards.
//! - After a write or flush has failed, no shard that has heard of it submits another.

use crate::cache::Cache;
use crate::device::{Command, Completion, Device, QueueFull, Tag};
use crate::limits::{COMMANDS_MAX, FLUSHES_MAX, TRANSFER_MAX_PAGES, WRITES_MAX};
use crate::memory::{Frame, Memory};
use crate::table::{Failure, List, State};
use crate::waiters::WaitList;
use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::block::{self, BLOCK_BYTES};
use pavo_api::{DeviceError, PageNo};

#[derive(Clone, Copy)]
enum Purpose {
    Read,
    /// Holds the number of the oldest put in it.
    WriteBack(u64),
    Flush,
    /// A fiber submitted it, waits for the result, and frees the tag.
    Direct {
        writes: bool,
        result: Option<Result<(), DeviceError>>,
    },
}

#[derive(Clone, Copy)]
struct Pending {
    purpose: Purpose,
    frames: List,
    waiters: WaitList,
}

pub struct Commands {
    pending: Box<[Pending]>,
    free_tags: Vec<Tag>,
    /// The oldest put in each write-back in flight, in ascending order.
    write_backs: Vec<u64>,
    flushes: u32,
    in_flight: u32,
    unrung: bool,
    /// The frames of the command being made.
    run: [Frame; TRANSFER_MAX_PAGES],
    pub transfer_max_pages: usize,
    /// Fibers that wait for room in the device's queue.
    pub blocked: WaitList,
    /// How many have yet to try again. Polls leave the room to them.
    pub blocked_count: u32,
}

impl Commands {
    pub fn new(transfer_max_pages: usize) -> Self {
        let idle = Pending { purpose: Purpose::Flush, frames: List::EMPTY, waiters: WaitList::EMPTY };
        Self {
            pending: vec![idle; COMMANDS_MAX].into(),
            free_tags: (0..COMMANDS_MAX as u16).rev().map(Tag).collect(),
            write_backs: Vec::with_capacity(WRITES_MAX),
            flushes: 0,
            in_flight: 0,
            unrung: false,
            run: [Frame(0); _],
            transfer_max_pages: transfer_max_pages.clamp(1, TRANSFER_MAX_PAGES),
            blocked: WaitList::EMPTY,
            blocked_count: 0,
        }
    }

    pub fn in_flight(&self) -> u32 {
        self.in_flight
    }

    pub fn waiters(&mut self, tag: Tag) -> &mut WaitList {
        &mut self.pending[usize::from(tag.0)].waiters
    }

    /// The result of a direct command that has completed. Taking it frees the tag.
    pub fn take_result(&mut self, tag: Tag) -> Option<Result<(), DeviceError>> {
        let Purpose::Direct { result: Some(result), .. } = self.pending[usize::from(tag.0)].purpose else {
            return None;
        };
        self.free_tags.push(tag);
        Some(result)
    }

    #[inline]
    fn next_tag(&self) -> Result<Tag, QueueFull> {
        self.free_tags.last().copied().ok_or(QueueFull)
    }
}

impl<D: Device, M: Memory> Cache<D, M> {
    #[inline]
    pub fn has_io(&self) -> bool {
        let reads = self.arriving_pages > 0;
        let writes = self.has_syncs() || !self.dirty.is_empty() && self.check_writable().is_ok();
        self.commands.in_flight > 0 || self.commands.blocked_count > 0 || reads || writes
    }

    #[inline]
    fn has_syncs(&self) -> bool {
        !(self.syncs.is_empty() && self.foreign_syncs.is_empty())
    }

    /// Says whether anything completed or was submitted.
    #[inline]
    pub fn poll(&mut self) -> bool {
        let mut completed = false;
        if self.commands.in_flight > 0 {
            while let Some(completion) = self.device.complete() {
                self.complete(completion);
                completed = true;
            }
        }
        if completed {
            self.wake_starved();
        }
        let released = self.has_syncs() && self.release_syncs();
        if self.commands.blocked_count == 0 {
            // What a full queue refuses stays in its list for the next poll.
            let _ = self.submit_queued();
        } else if completed || self.commands.in_flight == 0 {
            self.waiters.wake_all(&mut self.commands.blocked);
        }
        let submitted = core::mem::take(&mut self.commands.unrung);
        self.common.gauges[self.table.shard()].in_flight.store(self.commands.in_flight, Relaxed);
        if submitted {
            // Other cores keep writing their gauges. At a new peak, some shard has more than an equal share of the old.
            if u64::from(self.commands.in_flight * self.common.shards()) > self.stats.queue_depth_peak {
                let in_flight: u32 = self.common.gauges.iter().map(|gauges| gauges.in_flight.load(Relaxed)).sum();
                self.stats.queue_depth_peak = self.stats.queue_depth_peak.max(in_flight.into());
            }
            self.device.ring();
        }
        completed || released || submitted
    }

    /// Wakes the syncs that have no more to wait for here, and says whether there were any.
    #[inline(never)]
    fn release_syncs(&mut self) -> bool {
        let mut ready = WaitList::EMPTY;
        if self.check_writable().is_ok() {
            self.waiters.move_up_to(self.written_puts(), &mut self.foreign_syncs, &mut ready);
        } else {
            self.waiters.move_up_to(u64::MAX, &mut self.foreign_syncs, &mut ready);
            self.waiters.move_up_to(u64::MAX, &mut self.syncs, &mut ready);
        }
        let any = !ready.is_empty();
        self.waiters.wake_all(&mut ready);
        any
    }

    #[inline]
    fn submit_queued(&mut self) -> Result<(), QueueFull> {
        if self.check_writable().is_ok() {
            if !self.syncs.is_empty() && self.commands.flushes < FLUSHES_MAX {
                self.submit_flush()?;
            }
            while let Some(oldest) = self.dirty.first().filter(|_| self.should_write_back()) {
                self.submit_write_back(oldest)?;
            }
        }
        while let Some(frame) = self.urgent_reads.first() {
            match self.table[frame].state {
                State::Queued { merge: false, .. } => self.submit_lone_read(frame)?,
                _ => self.submit_merged_read(frame)?,
            }
        }
        while let Some(frame) = self.prefetches.first() {
            self.submit_merged_read(frame)?;
        }
        Ok(())
    }

    /// An idle device gets what there is. A busy one gets whole commands, unless a fiber is waiting.
    fn should_write_back(&self) -> bool {
        let in_flight = self.commands.write_backs.len();
        let whole = self.dirty.len() as usize >= self.commands.transfer_max_pages;
        in_flight < WRITES_MAX && (in_flight == 0 || whole || self.has_syncs() || !self.starved.is_empty())
    }

    #[inline(always)]
    fn accepted(&mut self, tag: Tag, purpose: Purpose, frames: List, waiters: WaitList) {
        let commands = &mut self.commands;
        commands.free_tags.pop();
        commands.pending[usize::from(tag.0)] = Pending { purpose, frames, waiters };
        commands.in_flight += 1;
        commands.unrung = true;
    }

    /// Collects the run of adjacent pages around `frame` whose states are `alike`.
    fn gather(&mut self, frame: Frame, alike: impl Fn(State) -> bool) -> (PageNo, usize) {
        let table = &self.table;
        let neighbour = |page: u64| table.find(PageNo(page)).filter(|&frame| alike(table[frame].state));
        let (page, most) = (table[frame].page.0, self.commands.transfer_max_pages);
        let below = (0..page).rev().take(most - 1).map_while(neighbour).count();
        let first = page - below as u64;
        let mut len = 0;
        for (place, frame) in self.commands.run[..most].iter_mut().zip((first..).map_while(neighbour)) {
            *place = frame;
            len += 1;
        }
        (PageNo(first), len)
    }

    /// Moves the run's frames from their lists to the device.
    #[inline]
    fn hand_over(&mut self, len: usize, state: State) -> List {
        let mut frames = List::EMPTY;
        for index in 0..len {
            let frame = self.commands.run[index];
            self.leave_list(frame);
            self.table[frame].state = state;
            frames.push(&mut self.table, frame);
        }
        frames
    }

    /// For the first of the urgent reads.
    #[inline(always)]
    fn submit_lone_read(&mut self, frame: Frame) -> Result<(), QueueFull> {
        let (tag, mut frames) = (self.commands.next_tag()?, List::EMPTY);
        self.device.submit(tag, Command::Read { first: self.table[frame].page, frames: &[frame] })?;
        self.urgent_reads.pop(&mut self.table);
        self.table[frame].state = State::Reading;
        frames.push(&mut self.table, frame);
        self.accepted(tag, Purpose::Read, frames, WaitList::EMPTY);
        self.stats.reads += 1;
        self.stats.read_bytes += BLOCK_BYTES as u64;
        Ok(())
    }

    #[inline(never)]
    fn submit_merged_read(&mut self, frame: Frame) -> Result<(), QueueFull> {
        let tag = self.commands.next_tag()?;
        let (first, len) = self.gather(frame, |state| matches!(state, State::Queued { merge: true, .. }));
        self.device.submit(tag, Command::Read { first, frames: &self.commands.run[..len] })?;
        let frames = self.hand_over(len, State::Reading);
        self.accepted(tag, Purpose::Read, frames, WaitList::EMPTY);
        self.stats.reads += 1;
        self.stats.read_bytes += (len * BLOCK_BYTES) as u64;
        Ok(())
    }

    /// The number of the oldest put that has not been submitted, or of the next put.
    fn oldest_dirty_put(&self) -> u64 {
        match self.dirty.first().map(|frame| self.table[frame].state) {
            Some(State::Dirty(low)) => self.puts - u64::from((self.puts as u32).wrapping_sub(low)),
            _ => self.puts,
        }
    }

    #[inline(never)]
    fn submit_write_back(&mut self, oldest: Frame) -> Result<(), QueueFull> {
        let (tag, put) = (self.commands.next_tag()?, self.oldest_dirty_put());
        let (first, len) = self.gather(oldest, |state| matches!(state, State::Dirty(_)));
        self.device.submit(tag, Command::Write { first, frames: &self.commands.run[..len] })?;
        let frames = self.hand_over(len, State::Writing);
        self.accepted(tag, Purpose::WriteBack(put), frames, WaitList::EMPTY);
        self.commands.write_backs.push(put);
        self.stats.writes += 1;
        self.stats.written_bytes += (len * BLOCK_BYTES) as u64;
        Ok(())
    }

    /// Write-backs start oldest first, so every put below this number has completed or been discarded.
    pub fn written_puts(&self) -> u64 {
        self.commands.write_backs.first().copied().unwrap_or_else(|| self.oldest_dirty_put())
    }

    #[inline(never)]
    fn submit_flush(&mut self) -> Result<(), QueueFull> {
        let written = self.written_puts();
        let (tag, mut ready) = (self.commands.next_tag()?, WaitList::EMPTY);
        self.waiters.move_up_to(written, &mut self.syncs, &mut ready);
        if ready.is_empty() {
            return Ok(());
        }
        if let Err(full) = self.device.submit(tag, Command::Flush) {
            self.waiters.move_up_to(written, &mut ready, &mut self.syncs);
            return Err(full);
        }
        self.accepted(tag, Purpose::Flush, List::EMPTY, ready);
        self.commands.flushes += 1;
        self.stats.flushes += 1;
        Ok(())
    }

    /// Submits a command that bypasses the cache.
    pub fn submit_direct(&mut self, command: Command<'_>) -> Result<Tag, QueueFull> {
        let tag = self.commands.next_tag()?;
        self.device.submit(tag, command)?;
        let writes = matches!(command, Command::Write { .. });
        self.accepted(tag, Purpose::Direct { writes, result: None }, List::EMPTY, WaitList::EMPTY);
        match command {
            Command::Read { frames, .. } => {
                self.stats.reads += 1;
                self.stats.read_bytes += (frames.len() * BLOCK_BYTES) as u64;
            }
            Command::Write { frames, .. } => {
                self.stats.writes += 1;
                self.stats.written_bytes += (frames.len() * BLOCK_BYTES) as u64;
            }
            Command::Deallocate { pages, .. } => self.stats.deallocated_bytes += pages * BLOCK_BYTES as u64,
            Command::Flush => self.stats.flushes += 1,
        }
        Ok(tag)
    }

    #[inline]
    fn complete(&mut self, Completion { tag, result }: Completion) {
        let pending = &mut self.commands.pending[usize::from(tag.0)];
        let (purpose, mut frames) = (pending.purpose, pending.frames);
        self.waiters.wake_all(&mut pending.waiters);
        self.commands.in_flight -= 1;
        match purpose {
            Purpose::Read => {
                let merged = frames.len() > 1;
                self.stats.read_errors += u64::from(result.is_err());
                while let Some(frame) = frames.pop(&mut self.table) {
                    self.complete_read(frame, result, merged);
                }
            }
            Purpose::WriteBack(put) => {
                self.commands.write_backs.retain(|&other| other != put);
                while result.is_ok()
                    && let Some(frame) = frames.pop(&mut self.table)
                {
                    self.unwritten_pages -= 1;
                    self.enter_rank(frame);
                }
                self.note_write(result);
            }
            Purpose::Flush => {
                self.commands.flushes -= 1;
                self.note_write(result);
            }
            Purpose::Direct { writes, .. } => {
                pending.purpose = Purpose::Direct { writes, result: Some(result) };
                if writes {
                    self.note_write(result);
                }
                return;
            }
        }
        self.commands.free_tags.push(tag);
    }

    fn note_write(&mut self, result: Result<(), DeviceError>) {
        if let Err(error) = result {
            self.stats.write_errors += 1;
            self.common.failure.call_once(|| error);
        }
    }

    #[inline]
    fn complete_read(&mut self, frame: Frame, result: Result<(), DeviceError>, merged: bool) {
        self.arriving_pages -= 1;
        let slot = &mut self.table[frame];
        if slot.state == State::Abandoned {
            return self.retire(frame, None);
        }
        self.waiters.wake_all(&mut slot.waiters);
        let page = slot.page;
        // SAFETY: the frame is the cache's, and the device has finished with it.
        let bytes = unsafe { self.memory.bytes(frame).as_ref() };
        let failure = match result.map(|()| block::verify(bytes, page)) {
            Ok(Some(class)) => {
                slot.class = class;
                // Mapping now saves a prefetched page its fault. If this fails, the fault makes room.
                let _ = self.map(frame);
                self.table.place(frame).note_readable();
                return self.enter_arrivals(frame);
            }
            Ok(None) => {
                // Reading ahead runs into blocks that were never written, and that is not damage.
                self.stats.checksum_errors += u64::from(slot.pins > 0);
                Some(Failure::Checksum)
            }
            // The bad sector may be a neighbour's, so a waiter reads its own page again.
            Err(_) if merged => None,
            Err(error) => Some(Failure::Device(error)),
        };
        self.table.remove(frame);
        self.retire(frame, failure);
    }
}
