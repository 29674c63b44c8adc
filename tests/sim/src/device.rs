//! The simulated controller. A command takes effect when it completes, after a random time.

use crate::config::Deallocation;
use crate::disk::Contents;
use crate::memory::Arena;
use crate::world::{World, world};
use pavo_api::block::BLOCK_BYTES;
use pavo_api::{DeviceError, Instant, PageNo};
use pavo_cache::{Command, Completion, Device, DeviceInfo, Frame, QueueFull, Tag};
use std::sync::Arc;

/// NVMe's statuses for an unrecovered read error and a write fault.
const READ_ERROR: DeviceError = DeviceError::Status(0x281);
const WRITE_ERROR: DeviceError = DeviceError::Status(0x280);
const DEALLOCATE_MAX_PAGES: u64 = 48;

enum Work {
    Read {
        first: PageNo,
        frames: Vec<Frame>,
    },
    /// A write, or with no frames a deallocation.
    Change {
        first: PageNo,
        frames: Vec<Frame>,
        blocks: Vec<Contents>,
    },
    Flush {
        changes: u64,
    },
}

pub struct InFlight {
    queue: usize,
    tag: Tag,
    work: Work,
    /// Unknown until the doorbell rings.
    due: Option<Instant>,
}

impl World {
    pub fn next_completion(&self) -> Option<Instant> {
        self.in_flight.iter().filter_map(|command| command.due).min()
    }

    /// Commands in flight when a boot ends may or may not have reached the device's cache.
    pub fn abandon_commands(&mut self) {
        for command in std::mem::take(&mut self.in_flight) {
            if let Work::Change { first, blocks, .. } = command.work {
                self.change_partly(first, blocks);
            }
        }
    }

    fn change_partly(&mut self, first: PageNo, blocks: Vec<Contents>) {
        for (page, contents) in (first.0..).map(PageNo).zip(blocks) {
            match self.rng.u8(..6) {
                0 => {}
                1 => self.disk.write_torn(page, &contents, &mut self.rng),
                _ => self.disk.write(page, contents),
            }
        }
    }

    fn perform(&mut self, work: Work, arena: &Arena) -> Result<(), DeviceError> {
        self.progress.events += u64::from(!matches!(work, Work::Read { .. }));
        match work {
            Work::Read { first, frames } => {
                if self.chance(self.faults.read_error) || !self.disk.is_readable(first, frames.len() as u64) {
                    return Err(READ_ERROR);
                }
                let flipped = self.chance(self.faults.read_flip).then(|| self.rng.usize(..frames.len()));
                for (index, &frame) in frames.iter().enumerate() {
                    // SAFETY: the frame is the device's until this completion.
                    let block = unsafe { arena.frame(frame).as_mut() };
                    *block = *self.disk.block(first.plus(index as u64));
                    if flipped == Some(index) {
                        block[self.rng.usize(..BLOCK_BYTES)] ^= 1 << self.rng.u8(..8);
                    }
                }
            }
            Work::Change { first, frames, blocks } => {
                for (&frame, block) in frames.iter().zip(&blocks) {
                    // SAFETY: as above.
                    let now = unsafe { arena.frame(frame).as_ref() };
                    assert!(block.as_deref() == Some(now), "{frame:?} changed while it was being written");
                }
                if self.chance(if frames.is_empty() { self.faults.deallocate_error } else { self.faults.write_error }) {
                    self.change_partly(first, blocks);
                    return Err(WRITE_ERROR);
                }
                (first.0..).zip(blocks).for_each(|(page, contents)| self.disk.write(PageNo(page), contents));
            }
            Work::Flush { .. } if self.chance(self.faults.flush_error) => return Err(WRITE_ERROR),
            Work::Flush { changes } => self.disk.flush(changes),
        }
        Ok(())
    }
}

pub struct SimDevice {
    pub arena: Arc<Arena>,
    pub queue: usize,
}

impl Device for SimDevice {
    fn info(&self) -> DeviceInfo {
        world(|world| DeviceInfo {
            driver: "simulated",
            serial: "sim".into(),
            transfer_max_pages: world.config.transfer_max_pages,
            deallocate_max_pages: match world.config.deallocation {
                Deallocation::Unsupported => 0,
                _ => DEALLOCATE_MAX_PAGES,
            },
        })
    }

    fn pages(&mut self) -> u64 {
        world(|world| world.disk.pages())
    }

    fn submit(&mut self, tag: Tag, command: Command<'_>) -> Result<(), QueueFull> {
        world(|world| {
            let queued = || world.in_flight.iter().filter(|command| command.queue == self.queue);
            if queued().count() >= world.config.queue_depth || world.is_cut() {
                return Err(QueueFull);
            }
            assert!(queued().all(|other| other.tag != tag), "{tag:?} is already in flight");
            if let Command::Read { frames, .. } | Command::Write { frames, .. } = command {
                assert!((1..=world.config.transfer_max_pages).contains(&frames.len()), "{command:?} has a bad length");
            }
            let work = match command {
                Command::Read { first, frames } => Work::Read { first, frames: frames.into() },
                Command::Write { first, frames } => {
                    // SAFETY: the frames are the device's from now on.
                    let blocks = frames.iter().map(|&frame| Some(Arc::new(unsafe { self.arena.frame(frame).read() })));
                    Work::Change { first, frames: frames.into(), blocks: blocks.collect() }
                }
                Command::Deallocate { first, pages } => {
                    let zeroed = if world.config.deallocation == Deallocation::Zeroes { pages } else { 0 };
                    Work::Change { first, frames: Vec::new(), blocks: vec![None; zeroed as usize] }
                }
                Command::Flush => Work::Flush { changes: world.disk.changes() },
            };
            world.progress.events += u64::from(!matches!(work, Work::Read { .. }));
            world.in_flight.push(InFlight { queue: self.queue, tag, work, due: None });
            Ok(())
        })
    }

    fn ring(&mut self) {
        world(|world| {
            for index in 0..world.in_flight.len() {
                if world.in_flight[index].queue == self.queue && world.in_flight[index].due.is_none() {
                    world.in_flight[index].due = Some(world.after_latency());
                }
            }
        });
    }

    fn complete(&mut self) -> Option<Completion> {
        world(|world| {
            let own = world.in_flight.iter().enumerate().filter(|(_, command)| command.queue == self.queue);
            let earliest = own.filter_map(|(index, command)| Some((command.due?, index))).min();
            let (_, index) = earliest.filter(|&(due, _)| due <= world.now && !world.is_cut())?;
            let InFlight { tag, work, .. } = world.in_flight.swap_remove(index);
            Some(Completion { tag, result: world.perform(work, &self.arena) })
        })
    }
}
