//! A virtio disk of either kind as the cache's device. Each core has a queue, as far as those go.
//!
//! No request times out: the hypervisor may hold one for as long as its own storage is away, and only a reset that waits
//! for it could take the frames back. A device that has given up is stopped, and then every command fails.

use super::lane::{Lane, PARAMETERS_BYTES, RESPONSE_MAX_BYTES, Request};
use super::transport::{F_INDIRECT_DESC, Transport};
use crate::disk::{Disk, RETRIES_MAX, TICK};
use crate::loss::Channel;
use crate::start::StartError;
use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::task::{Poll, ready};
use core::time::Duration;
use pavo_api::cores::Padded;
use pavo_api::sync::SpinLock;
use pavo_api::{DeviceError, Instant, log, runtime};
use pavo_cache::limits::TAGS_MAX;
use pavo_cache::{Command, Completion, Device, DeviceInfo, QueueFull, Tag};

/// How long a device may take to describe itself.
const QUESTION_TIMEOUT: Duration = Duration::from_secs(30);
/// A queue that has completed nothing for so many ticks has its device looked at, and for so many is reported.
const CHECK_TICKS: u32 = 100;
const COMPLAINT_TICKS: u32 = 3000;

pub struct Failure {
    pub error: DeviceError,
    pub is_transient: bool,
}

/// What has been fetched.
pub type Answer = Result<[u8; PARAMETERS_BYTES], DeviceError>;

/// A disk of a device.
#[derive(Clone, Default)]
pub struct Unit {
    pub id: u32,
    pub name: String,
    pub pages: u64,
    /// The log2 of the blocks in a page, in the unit that requests count.
    pub block_shift: u32,
    pub transfer_max_pages: usize,
    pub deallocate_max_pages: u64,
    /// Without a write cache, a write that has completed is durable.
    pub has_cache: bool,
}

/// What differs between the kinds of disk.
pub trait Protocol: Sized + 'static {
    const DRIVER: &'static str;

    /// Shows `push` the command as a request.
    fn encode<T>(unit: &Unit, command: Command<'_>, push: impl FnOnce(&Request<'_>) -> T) -> T;

    fn outcome(response: &[u8; RESPONSE_MAX_BYTES], is_transfer: bool) -> Result<(), Failure>;

    fn units(disk: &mut VirtioDisk<Self>) -> Vec<u32>;

    fn describe(disk: &mut VirtioDisk<Self>, id: u32) -> Result<Unit, StartError>;

    fn poll_pages(disk: &mut VirtioDisk<Self>) -> Poll<Option<u64>>;
}

struct Queue {
    lane: Lane,
    /// What is still to be reported.
    finished: Vec<Completion>,
    /// The driver's own request, of which there is one at a time.
    question: Option<Poll<Answer>>,
    next_tick: Instant,
    idle_ticks: u32,
    has_paused: bool,
    transient_errors: u64,
}

struct Hardware {
    transport: Transport,
    queues: Box<[Padded<SpinLock<Queue>>]>,
    /// Set once the device can no longer reach memory.
    is_gone: AtomicBool,
}

pub struct VirtioDisk<P> {
    hardware: Arc<Hardware>,
    queue: usize,
    pub unit: Unit,
    protocol: core::marker::PhantomData<fn(P)>,
}

impl Hardware {
    fn stop(&self) {
        self.transport.stop();
        self.is_gone.store(true, Release);
    }
}

impl Queue {
    #[inline]
    fn take<P: Protocol>(&mut self) -> Option<Completion> {
        loop {
            // Asking for an interrupt only when the queue is empty gives one for each batch.
            let Some(index) = self.lane.take() else {
                if self.lane.queue.arm() {
                    return None;
                }
                continue;
            };
            let (slot, outcome) =
                (self.lane.slots[index], P::outcome(self.lane.response(index), self.lane.slots[index].tag.is_some()));
            self.idle_ticks = 0;
            match outcome {
                // A host that failed to flush may have dropped what it could not write, and would succeed next time.
                Err(Failure { error, is_transient })
                    if (is_transient || slot.tag.is_some() && !slot.is_flush) && slot.retries < RETRIES_MAX =>
                {
                    self.retry_later::<P>(index, error);
                }
                outcome => {
                    self.lane.release(index);
                    if let Some(completion) = self.settle(index, outcome.map_err(|failure| failure.error)) {
                        return Some(completion);
                    }
                }
            }
        }
    }

    #[inline]
    fn settle(&mut self, index: usize, result: Result<(), DeviceError>) -> Option<Completion> {
        let tag = self.lane.slots[index].tag;
        if tag.is_none() {
            self.question = Some(Poll::Ready(result.map(|()| self.lane.parameters(index))));
        }
        Some(Completion { tag: tag?, result })
    }

    #[cold]
    fn retry_later<P: Protocol>(&mut self, index: usize, error: DeviceError) {
        let slot = &mut self.lane.slots[index];
        (slot.pause_ticks, slot.retries, self.has_paused) = (1 << slot.retries, slot.retries + 1, true);
        self.transient_errors += u64::from(slot.tag.is_some());
        // A device that keeps failing must not fill the log.
        if slot.tag.is_some() && self.transient_errors.is_power_of_two() {
            log!("{}: {error}; trying again (retry {} on this queue)", P::DRIVER, self.transient_errors);
        }
    }

    /// Call while requests are in flight.
    #[inline(never)]
    fn tend(&mut self, hardware: &Hardware, driver: &str) {
        let now = runtime().now();
        if now >= self.next_tick {
            (self.next_tick, self.idle_ticks) = (now + TICK, self.idle_ticks + 1);
            self.tick(hardware, driver);
        }
        if hardware.is_gone.load(Acquire) {
            for index in 0..self.lane.slots.len() {
                if self.lane.slots[index].is_busy {
                    self.lane.release(index);
                    let failed = self.settle(index, Err(DeviceError::Timeout));
                    self.finished.extend(failed);
                }
            }
        }
    }

    #[cold]
    fn tick(&mut self, hardware: &Hardware, driver: &str) {
        for index in (0..self.lane.slots.len()).take(if core::mem::take(&mut self.has_paused) { usize::MAX } else { 0 })
        {
            match &mut self.lane.slots[index].pause_ticks {
                0 => {}
                ticks @ 1 => {
                    *ticks = 0;
                    self.lane.offer(index);
                    self.lane.queue.publish();
                }
                ticks => (*ticks, self.has_paused) = (*ticks - 1, true),
            }
        }
        if self.idle_ticks > 1 {
            self.lane.queue.notify();
        }
        if self.idle_ticks.is_multiple_of(CHECK_TICKS) && hardware.transport.has_failed() {
            log!("{driver}: the device has failed");
            hardware.stop();
        } else if self.idle_ticks == COMPLAINT_TICKS {
            log!("{driver}: the device has not answered for {} s; still waiting", (TICK * COMPLAINT_TICKS).as_secs());
        }
    }
}

impl<P: Protocol> VirtioDisk<P> {
    /// The device has that many request queues from `first` on, and takes that many segments in a request.
    pub fn start(
        transport: Transport,
        first: u16,
        offered: u16,
        segments: Option<u32>,
    ) -> Result<Box<dyn Disk>, StartError> {
        let queue = |core: u16| {
            let ring = transport.queue(first + core, core, Channel::VirtioDisk)?;
            let mut lane = Lane::new(ring, transport.has(F_INDIRECT_DESC), segments.map_or(1, |it| it as usize))?;
            if lane.slots.len() < 2 {
                return Err(StartError::Unsupported("has too short a queue"));
            }
            lane.queue.arm();
            let (finished, next_tick) = (Vec::with_capacity(TAGS_MAX), Instant(0));
            let queue = Queue {
                lane,
                finished,
                question: None,
                next_tick,
                idle_ticks: 0,
                has_paused: false,
                transient_errors: 0,
            };
            Ok(Padded(SpinLock::new(queue)))
        };
        let queues = (0..transport.route_vectors(offered)).map(queue).collect::<Result<_, _>>()?;
        transport.go_live();
        let hardware = Arc::new(Hardware { transport, queues, is_gone: AtomicBool::new(false) });
        Ok(Box::new(Self { hardware, queue: 0, unit: Unit::default(), protocol: core::marker::PhantomData }))
    }

    pub fn transport(&self) -> &Transport {
        &self.hardware.transport
    }

    /// Makes a request of the driver's own, unless one is in flight, and gives the answer once that has come.
    pub fn poll_question(&mut self, request: &Request<'_>) -> Poll<Answer> {
        let queue = &mut *self.hardware.queues[self.queue].lock();
        if queue.question.is_none() && queue.lane.push(request).is_some() {
            queue.question = Some(Poll::Pending);
            queue.lane.queue.publish();
        }
        while let Some(completion) = queue.take::<P>() {
            queue.finished.push(completion);
        }
        queue.tend(&self.hardware, P::DRIVER);
        queue.question.take_if(|question| question.is_ready()).unwrap_or(Poll::Pending)
    }

    /// Holds the core, so it is only for the boot.
    pub fn ask(&mut self, request: &Request<'_>) -> Answer {
        crate::disk::spin_until(QUESTION_TIMEOUT, || self.poll_question(request))
            .inspect_err(|_| self.hardware.stop())?
    }
}

impl<P: Protocol> Device for VirtioDisk<P> {
    fn info(&self) -> DeviceInfo {
        let Unit { ref name, transfer_max_pages, deallocate_max_pages, .. } = self.unit;
        DeviceInfo { driver: P::DRIVER, serial: name.clone(), transfer_max_pages, deallocate_max_pages }
    }

    fn pages(&mut self) -> u64 {
        self.unit.pages
    }

    fn poll_size(&mut self) -> Poll<()> {
        if !self.hardware.is_gone.load(Acquire) {
            self.unit.pages = ready!(P::poll_pages(self)).unwrap_or(self.unit.pages);
        }
        Poll::Ready(())
    }

    fn submit(&mut self, tag: Tag, command: Command<'_>) -> Result<(), QueueFull> {
        let (queue, is_flush) = (&mut *self.hardware.queues[self.queue].lock(), matches!(command, Command::Flush));
        if self.hardware.is_gone.load(Acquire) {
            queue.finished.push(Completion { tag, result: Err(DeviceError::Timeout) });
        } else if is_flush && !self.unit.has_cache {
            queue.finished.push(Completion { tag, result: Ok(()) });
        } else {
            let index = P::encode(&self.unit, command, |request| queue.lane.push(request)).ok_or(QueueFull)?;
            (queue.lane.slots[index].tag, queue.lane.slots[index].is_flush) = (Some(tag), is_flush);
        }
        Ok(())
    }

    fn ring(&mut self) {
        self.hardware.queues[self.queue].lock().lane.queue.publish();
    }

    fn complete(&mut self) -> Option<Completion> {
        let queue = &mut *self.hardware.queues[self.queue].lock();
        queue.take::<P>().or_else(|| {
            if queue.lane.in_flight() > 0 {
                queue.tend(&self.hardware, P::DRIVER);
            }
            queue.finished.pop()
        })
    }
}

impl<P: Protocol> Disk for VirtioDisk<P> {
    fn namespaces(&mut self) -> Result<Vec<u32>, StartError> {
        let units = P::units(self);
        if self.hardware.is_gone.load(Acquire) { Err(DeviceError::Timeout.into()) } else { Ok(units) }
    }

    fn select(&mut self, namespace: u32) -> Result<(), StartError> {
        self.unit = P::describe(self, namespace)?;
        let most = self.hardware.queues[self.queue].lock().lane.transfer_max_pages;
        self.unit.transfer_max_pages = self.unit.transfer_max_pages.min(most);
        if self.unit.transfer_max_pages == 0 {
            Err(StartError::Unsupported("cannot transfer 4 KiB at once"))
        } else {
            Ok(())
        }
    }

    fn queues(&self) -> Vec<Box<dyn Disk>> {
        let queue =
            |queue| Box::new(Self { hardware: self.hardware.clone(), queue, unit: self.unit.clone(), ..*self }) as _;
        (0..self.hardware.queues.len()).map(queue).collect()
    }

    fn shut_down(&mut self) {
        self.hardware.stop();
    }
}
