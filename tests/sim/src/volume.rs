//! The real pager, with a chance of a fiber switch wherever the API allows one.

use crate::device::SimDevice;
use crate::memory::{Arena, SimMemory};
use crate::world::world;
use pavo_api::block::Payload;
use pavo_api::no_yield::assert_may_yield;
use pavo_api::volume::{CacheAdvice, Holding, Priority, VolumeStats};
use pavo_api::{Class, DeviceError, Mapping, PageNo, ReadError, Volume, Window};
use pavo_cache::{Memory, Pager};
use std::ops::Range;
use std::sync::Arc;

pub struct SimVolume(Pager<SimDevice, SimMemory>, SimMemory);

impl SimVolume {
    pub(crate) fn new(frames: u32) -> Self {
        let arena = Arc::new(Arena::new(frames));
        // Some devices have fewer queues than the machine has cores.
        let cores = pavo_api::cores::count();
        let queues = if cores > 1 && world(|world| world.chance(0.2)) { cores / 2 } else { cores };
        let memory = SimMemory::new(arena.clone());
        let queues = (0..queues).map(|queue| SimDevice { arena: arena.clone(), queue }).collect();
        Self(Pager::new(queues, || memory.clone()), memory)
    }

    pub(crate) fn poll(&self) -> bool {
        self.0.poll()
    }

    /// What the kernel's fault handler would do. A failure leaves zeros mapped until [`Volume::settle`].
    pub fn fault(&self, page: PageNo) {
        self.0.fault(page);
    }

    /// What the kernel's heap would do to get frames.
    pub fn reclaim(&self, frames: u32) -> u32 {
        self.0.reclaim(frames)
    }

    /// What it would do to get contiguous ones. The range is cut to the frames that there are.
    pub fn vacate(&self, frames: Range<u32>) {
        self.0.vacate(frames.start..frames.end.min(self.1.frames()));
    }

    /// Runs `act` while this core holds a page, as the kernel's readers do. For a machine with one core.
    pub fn while_holding(self: &Arc<Self>, page: PageNo, act: impl FnOnce()) -> Result<(), ReadError> {
        assert_eq!(pavo_api::cores::count(), 1, "another core could unmap the page before it is held");
        self.touch(page)?;
        // SAFETY: the page was just mapped, and no other fiber runs before it is read.
        unsafe { self.1.let_next_window_hold() };
        Mapping::new(self.clone()).read(page, |_| act())
    }

    /// How many times a page has been mapped, since the boot.
    pub fn pages_mapped(&self) -> u64 {
        self.1.pages_mapped()
    }

    /// Some switches last as long as a read and use up an unpark, as a real fault does.
    fn after_switch(&self) -> &impl Volume {
        assert_may_yield("an access to the volume");
        let switch = world(|world| {
            world.chance(world.config.switch_chance).then(|| world.chance(0.1).then(|| world.after_latency()))
        });
        match switch {
            Some(Some(until)) => pavo_fibers::park(Some(until)),
            Some(None) => pavo_fibers::yield_now(),
            None => {}
        }
        &self.0
    }
}

impl Volume for SimVolume {
    fn pages(&self) -> u64 {
        self.0.pages()
    }

    fn refresh_size(&self) {
        self.after_switch().refresh_size();
    }

    fn window(&self) -> Window {
        self.0.window()
    }

    fn touch(&self, page: PageNo) -> Result<(), ReadError> {
        self.after_switch().touch(page)?;
        self.1.note_access(page);
        Ok(())
    }

    fn settle(&self) -> Result<(), ReadError> {
        self.0.settle()
    }

    fn is_resident(&self, page: PageNo) -> bool {
        self.0.is_resident(page)
    }

    fn prefetch(&self, first: PageNo, count: u64) {
        self.0.prefetch(first, count);
    }

    fn fiber_faults(&self) -> u64 {
        self.0.fiber_faults()
    }

    fn put(&self, page: PageNo, class: Class, payload: &Payload) -> Result<(), DeviceError> {
        self.after_switch().put(page, class, payload)
    }

    fn sync(&self) -> Result<(), DeviceError> {
        self.after_switch().sync()
    }

    fn release(&self, page: PageNo) {
        self.0.release(page);
    }

    fn discard(&self, first: PageNo, count: u64) -> Result<(), DeviceError> {
        self.after_switch().discard(first, count)
    }

    fn read_raw(&self, first: PageNo, blocks: &mut [u8]) -> Result<(), DeviceError> {
        self.after_switch().read_raw(first, blocks)
    }

    fn write_raw(&self, first: PageNo, blocks: &[u8]) -> Result<(), DeviceError> {
        self.after_switch().write_raw(first, blocks)
    }

    fn set_priority(&self, class: Class, priority: Priority) {
        self.0.set_priority(class, priority);
    }

    fn advise(&self, page: PageNo, advice: CacheAdvice) {
        self.0.advise(page, advice);
    }

    fn revise_advice(&self, revise: &dyn Fn(CacheAdvice) -> Option<CacheAdvice>) {
        self.0.revise_advice(revise);
    }

    fn set_cache_size(&self, bytes: u64) -> u64 {
        self.0.set_cache_size(bytes)
    }

    fn holdings(&self) -> Vec<Holding> {
        self.0.holdings()
    }

    fn stats(&self) -> VolumeStats {
        self.0.stats()
    }
}
