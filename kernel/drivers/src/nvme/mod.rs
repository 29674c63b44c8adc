//! NVMe namespaces as the cache's device, over either driver. Commands, timeouts and resets are the same for both.
//!
//! Each core has a queue pair, whose interrupt wakes that core, and takes only that pair's lock for its I/O.

mod builtin;
pub mod controller;
pub mod doorbells;
mod identify;
mod lane;
pub mod limits;
mod queue;
mod reset;

use crate::disk::{DEALLOCATE_MAX_PAGES, Disk, StartError, block_shift, namespace_name};
use crate::platform::PAGE_BYTES;
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
pub use builtin::Builtin;
use controller::{Controller, Identify, IoQueue};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::task::{Poll, ready};
use core::time::Duration;
use identify::Identifier;
use lane::{Lane, Namespace, State};
use limits::{NAMESPACES_MAX, TIMEOUT_STEPS};
use pavo_api::cores::Padded;
use pavo_api::sync::{SpinGuard, SpinLock};
use pavo_api::{log, runtime};
use pavo_cache::limits::TRANSFER_MAX_PAGES;
use pavo_cache::{Command, Completion, Device, DeviceInfo, QueueFull, Tag};
use reset::Hardware;

/// A controller, as the user of one of its queues sees it.
pub struct Nvme<C: Controller> {
    hardware: Arc<Hardware<C>>,
    lane: usize,
    timeout_step: Duration,
    serial: [u8; 20],
    transfer_max_pages: usize,
    can_deallocate: bool,
    highest_namespace: u32,
    namespace: Namespace,
    pages: u64,
}

fn field<const BYTES: usize>(page: &[u8], at: usize) -> [u8; BYTES] {
    *page[at..].first_chunk().expect("the field is inside the page")
}

/// A namespace's block shift and its size in pages.
fn geometry(identity: &[u8; PAGE_BYTES]) -> Result<(u32, u64), StartError> {
    let index = usize::from(identity[26] & 15 | identity[26] >> 1 & 0x30);
    let [metadata_low, metadata_high, data_log2, _] = field(identity, 128 + 4 * index);
    let shift = block_shift(1 << data_log2.min(63), u16::from_le_bytes([metadata_low, metadata_high]))?;
    Ok((shift, u64::from_le_bytes(field(identity, 0)) >> shift))
}

impl<C: Controller> Nvme<C> {
    /// Takes a started controller and its queues, and uses the first.
    pub fn new((controller, queues): (C, Vec<C::Queue>), timeout: Duration) -> Result<Self, StartError> {
        let lane = |queue| Lane::new(queue).map(|lane| Padded(SpinLock::new(lane)));
        let lanes = queues.into_iter().map(lane).collect::<Result<_, _>>()?;
        let mut admin = Identifier::new(controller);
        let identity = admin.wait_for(Identify::Controller, 0)?;
        Ok(Self {
            serial: field(identity, 4),
            transfer_max_pages: if let mdts @ 1..16 = identity[77] { 1 << mdts } else { TRANSFER_MAX_PAGES },
            highest_namespace: u32::from_le_bytes(field(identity, 516)),
            can_deallocate: identity[520] & 1 << 2 != 0,
            hardware: Arc::new(Hardware { admin: SpinLock::new(admin), lanes, resets: AtomicU64::new(0) }),
            lane: 0,
            timeout_step: timeout / TIMEOUT_STEPS.into(),
            namespace: Namespace::default(),
            pages: 0,
        })
    }

    #[inline(always)]
    fn lane(&self) -> SpinGuard<'_, Lane<C::Queue>> {
        self.hardware.lanes[self.lane].lock()
    }

    /// For a lane that has no more completions. Tending the controller may give it some.
    #[inline(never)]
    fn end_batch(&self, mut lane: SpinGuard<'_, Lane<C::Queue>>) -> Option<Completion> {
        if !self.needs_tending(&mut lane) {
            return None;
        }
        drop(lane);
        self.hardware.lock_whole().tend();
        self.lane().take_completion()
    }

    /// Runs the lane's timers, and says whether the controller needs looking at.
    #[inline]
    fn needs_tending(&self, lane: &mut Lane<C::Queue>) -> bool {
        match lane.state {
            State::Running if lane.in_flight > 0 => {
                let now = runtime().now();
                lane.tick_if_due(now);
                now >= lane.next_ageing && {
                    lane.next_ageing = now + self.timeout_step;
                    lane.age();
                    lane.oldest() > Some(1)
                }
            }
            State::Stopping(_) | State::Restarting(_) => true,
            State::Running | State::Gone => false,
        }
    }
}

impl<C: Controller> Device for Nvme<C> {
    fn info(&self) -> DeviceInfo {
        DeviceInfo {
            driver: C::DRIVER,
            serial: namespace_name(&self.serial, self.namespace.id),
            transfer_max_pages: self.transfer_max_pages.min(TRANSFER_MAX_PAGES),
            deallocate_max_pages: if self.can_deallocate { DEALLOCATE_MAX_PAGES } else { 0 },
        }
    }

    fn pages(&mut self) -> u64 {
        self.pages
    }

    fn poll_size(&mut self) -> Poll<()> {
        let mut admin = self.hardware.admin.lock();
        let is_running = self.lane().state == State::Running;
        if is_running
            && ready!(admin.poll(Identify::Namespace, self.namespace.id)).is_ok()
            && let Ok((shift, pages)) = geometry(admin.controller.identity())
            && shift == self.namespace.block_shift
        {
            self.pages = pages;
        }
        Poll::Ready(())
    }

    fn submit(&mut self, tag: Tag, command: Command<'_>) -> Result<(), QueueFull> {
        self.lane().submit(self.namespace, tag, command)
    }

    fn ring(&mut self) {
        let mut lane = self.lane();
        if lane.state == State::Running {
            lane.queue.ring();
        }
    }

    fn complete(&mut self) -> Option<Completion> {
        let mut lane = self.lane();
        lane.take_completion().or_else(|| self.end_batch(lane))
    }

    fn resets(&self) -> u64 {
        self.hardware.resets.load(Relaxed)
    }
}

impl<C: Controller> Disk for Nvme<C> {
    fn namespaces(&mut self) -> Result<Vec<u32>, StartError> {
        let mut admin = self.hardware.admin.lock();
        if let Ok(list) = admin.wait_for(Identify::ActiveNamespaces, 0) {
            return Ok(list.as_chunks().0.iter().map(|id| u32::from_le_bytes(*id)).take_while(|&id| id != 0).collect());
        }
        // NVMe 1.0 has no such list.
        let has_blocks = |identity: &[u8; PAGE_BYTES]| field(identity, 0) != [0; 8];
        let ids = 1..=self.highest_namespace.min(NAMESPACES_MAX);
        Ok(ids.filter(|&id| admin.wait_for(Identify::Namespace, id).is_ok_and(has_blocks)).collect())
    }

    fn select(&mut self, namespace: u32) -> Result<(), StartError> {
        self.namespace.id = namespace;
        let mut admin = self.hardware.admin.lock();
        (self.namespace.block_shift, self.pages) = geometry(admin.wait_for(Identify::Namespace, namespace)?)?;
        Ok(())
    }

    fn queues(&self) -> Vec<Box<dyn Disk>> {
        let queue = |lane| Box::new(Self { hardware: self.hardware.clone(), lane, ..*self }) as _;
        (0..self.hardware.lanes.len()).map(queue).collect()
    }

    fn shut_down(&mut self) {
        let mut whole = self.hardware.lock_whole();
        if whole.is_running()
            && let Err(error) = whole.admin.controller.shut_down()
        {
            log!("nvme: the shutdown did not complete: {error}");
        }
        whole.give_up();
    }
}
