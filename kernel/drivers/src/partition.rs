//! The volume's partition on a disk that also holds the image.
//!
//! If it is the disk's last, it grows with the disk. The table on the disk says so first, or another system could take
//! the same space for free.

use crate::disk::Disk;
use crate::dma::Dma;
use crate::platform::PAGE_BYTES;
use crate::start::StartError;
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Range;
use core::task::{Poll, ready};
use pavo_api::partition::Table;
use pavo_api::{PageNo, log};
use pavo_cache::limits::{SPARE_TAG, TAGS_MAX};
use pavo_cache::{Command, Completion, Device, DeviceInfo, Frame, QueueFull, Tag};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Read,
    Write,
    Flush,
}

/// A change of the table that is under way.
struct Growth {
    step: Step,
    /// `None` until the disk has taken the step's command.
    command: Option<Poll<bool>>,
    pages: u64,
}

pub struct Partition {
    disk: Box<dyn Disk>,
    first: u64,
    pages: u64,
    /// The disk's size when the table was last looked at.
    disk_pages: u64,
    growth: Option<Growth>,
    /// Completions that were taken while the table was waited for.
    finished: Vec<Completion>,
    page: Dma,
}

impl Partition {
    /// The table must be on the disk already. At the first look for its size, it grows into any space that follows it.
    pub fn new(disk: Box<dyn Disk>, pages: Range<u64>) -> Result<Self, StartError> {
        let (finished, page) = (Vec::with_capacity(TAGS_MAX), Dma::new(PAGE_BYTES)?);
        Ok(Self {
            disk,
            first: pages.start,
            pages: pages.end - pages.start,
            disk_pages: 0,
            growth: None,
            finished,
            page,
        })
    }

    #[inline]
    fn take(&mut self) -> Option<Completion> {
        loop {
            match (self.disk.complete()?, &mut self.growth) {
                (Completion { tag: SPARE_TAG, result }, Some(growth)) => {
                    growth.command = Some(Poll::Ready(result.is_ok()))
                }
                (completion, _) => return Some(completion),
            }
        }
    }

    /// Runs the step's command, and says whether it succeeded.
    fn poll_step(&mut self) -> Poll<bool> {
        let (first, frames) = (PageNo(0), &[Frame((self.page.physical(0).0 / PAGE_BYTES as u64) as u32)]);
        if let Some(Growth { step, command: command @ None, .. }) = &mut self.growth {
            let next = match step {
                Step::Read => Command::Read { first, frames },
                Step::Write => Command::Write { first, frames },
                Step::Flush => Command::Flush,
            };
            *command = self.disk.submit(SPARE_TAG, next).ok().map(|()| Poll::Pending);
            self.disk.ring();
        }
        while let Some(completion) = self.take() {
            self.finished.push(completion);
        }
        self.growth.as_mut().and_then(|growth| growth.command.take_if(|it| it.is_ready())).unwrap_or(Poll::Pending)
    }

    fn poll_growth(&mut self) -> Poll<()> {
        while self.growth.is_some() {
            let is_done = ready!(self.poll_step());
            let Some(Growth { step, pages, .. }) = self.growth.take() else { break };
            let next = |step, pages| Some(Growth { step, command: None, pages });
            match step {
                _ if !is_done => log!("the partition table could not be changed, so the volume keeps its size"),
                Step::Read => {
                    // SAFETY: the read has completed.
                    let table = Table::of(unsafe { self.page.at::<[u8; 512]>(0).as_mut() });
                    let grown = table.and_then(|mut table| table.extend_volume(self.disk_pages));
                    let grown = grown.filter(|grown| grown.start == self.first && grown.end > self.first + self.pages);
                    self.growth = grown.and_then(|grown| next(Step::Write, grown.end - grown.start));
                }
                Step::Write => self.growth = next(Step::Flush, pages),
                Step::Flush => self.pages = pages,
            }
        }
        Poll::Ready(())
    }
}

impl Device for Partition {
    fn info(&self) -> DeviceInfo {
        self.disk.info()
    }

    fn pages(&mut self) -> u64 {
        self.pages
    }

    fn poll_size(&mut self) -> Poll<()> {
        if self.growth.is_none() {
            ready!(self.disk.poll_size());
            if core::mem::replace(&mut self.disk_pages, self.disk.pages()) != self.disk_pages {
                self.growth = Some(Growth { step: Step::Read, command: None, pages: 0 });
            }
        }
        self.poll_growth()
    }

    fn submit(&mut self, tag: Tag, mut command: Command<'_>) -> Result<(), QueueFull> {
        if let Command::Read { first, .. } | Command::Write { first, .. } | Command::Deallocate { first, .. } =
            &mut command
        {
            first.0 += self.first;
        }
        self.disk.submit(tag, command)
    }

    fn ring(&mut self) {
        self.disk.ring();
    }

    fn complete(&mut self) -> Option<Completion> {
        self.finished.pop().or_else(|| self.take())
    }

    fn resets(&self) -> u64 {
        self.disk.resets()
    }
}

impl Disk for Partition {
    fn namespaces(&mut self) -> Result<Vec<u32>, StartError> {
        Ok(Vec::new())
    }

    fn select(&mut self, _: u32) -> Result<(), StartError> {
        Err(StartError::Unsupported("is a partition, which has no namespaces"))
    }

    fn queues(&self) -> Vec<Box<dyn Disk>> {
        let part = |queue| Self::new(queue, self.first..self.first + self.pages).expect("there is memory at boot");
        self.disk.queues().into_iter().map(|queue| Box::new(part(queue)) as _).collect()
    }

    fn shut_down(&mut self) {
        self.disk.shut_down();
    }
}
