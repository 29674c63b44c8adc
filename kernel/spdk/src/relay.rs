//! SPDK's doorbells. It sees a controller's real registers, but memory in place of the doorbells, and Pavo passes on
//! what it writes there.
//!
//! SPDK has no call that rings a doorbell again, and where a controller has shadow doorbells it rings only when asked.
//! So a notification that it lost would stop the queue. The relay can repeat one, and rings once for a batch.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::fence;
use pavo_api::cores;
use pavo_api::sync::SpinLock;
use pavo_drivers::disk::StartError;
use pavo_drivers::dma::Dma;
use pavo_drivers::mmio::Registers;
use pavo_drivers::nvme::doorbells::{self, DOORBELLS, Doorbells};
use pavo_drivers::pci::Function;
use pavo_drivers::platform::PAGE_BYTES;

/// No doorbell has this value, since a queue has at most 65,536 entries.
const UNWRITTEN: u32 = u32::MAX;

const _: () = assert!(DOORBELLS == PAGE_BYTES);

/// The admin queues of the controllers that SPDK has. It waits for some of its commands in loops of its own.
static ADMIN_QUEUES: SpinLock<Vec<(Function, Relay)>> = SpinLock::new(Vec::new());

/// A controller as SPDK is shown it: `struct pavo_function`. It lasts for good.
pub struct View {
    pub function: Function,
    /// What SPDK takes for BAR 0.
    pub start: NonNull<u8>,
    registers: Registers,
    written: &'static Dma,
}

impl View {
    /// Has room for an I/O queue for each core, and starts relaying the admin queue.
    pub fn open(function: Function) -> Result<&'static Self, StartError> {
        let (registers, (first, _)) = (function.map_bar(0)?, function.bar_range(0)?);
        let written = Box::leak(Box::new(Dma::new(2 * (cores::count() + 1) * doorbells::stride(registers))?));
        // SAFETY: the page is the function's, which SPDK drives.
        let start = unsafe { pavo_x86::memory::splice(first, written) }?;
        let view = Box::leak(Box::new(Self { function, start, registers, written }));
        let admin = view.relay(0).ok_or(StartError::Unsupported("lacks doorbells"))?;
        ADMIN_QUEUES.lock().push((function, admin));
        Ok(view)
    }

    /// Call before SPDK submits anything to that queue.
    pub fn relay(&self, id: usize) -> Option<Relay> {
        let stride = doorbells::stride(self.registers);
        // SAFETY: the place is aligned and never freed, and SPDK writes it only within calls by the queue's user.
        let written = [2 * id, 2 * id + 1].map(|index| unsafe { self.written.at(index * stride).as_ref() });
        let mut relay = Relay { written, doorbells: Doorbells::new(&self.function, self.registers, id)? };
        relay.forget();
        Some(relay)
    }
}

/// One queue pair's.
pub struct Relay {
    /// The submission queue's tail and the completion queue's head.
    written: [&'static AtomicU32; 2],
    pub doorbells: Doorbells,
}

#[inline]
fn take(written: &AtomicU32) -> Option<u32> {
    Some(written.load(Relaxed)).filter(|&value| value != UNWRITTEN).inspect(|_| written.store(UNWRITTEN, Relaxed))
}

impl Relay {
    /// Rings each doorbell that SPDK has written since the last call.
    #[inline]
    pub fn pass_on(&mut self) {
        fence(Release);
        if let Some(head) = take(self.written[1]) {
            self.doorbells.set_completion_head(head);
        }
        if let Some(tail) = take(self.written[0]) {
            self.doorbells.set_submission_tail(tail);
        }
    }

    /// Call when the controller has been reset.
    pub fn forget(&mut self) {
        self.written.iter().for_each(|written| written.store(UNWRITTEN, Relaxed));
        self.doorbells.forget();
    }
}

pub fn forget_admin_queue(function: Function) {
    ADMIN_QUEUES.lock().iter_mut().filter(|queue| queue.0 == function).for_each(|queue| queue.1.forget());
}

pub fn close_admin_queue(function: Function) {
    ADMIN_QUEUES.lock().retain(|queue| queue.0 != function);
}

#[unsafe(no_mangle)]
extern "C" fn pavo_spdk_relay_admin_queues() {
    for (_, relay) in ADMIN_QUEUES.lock().iter_mut() {
        relay.pass_on();
        relay.doorbells.remind_each_tick();
    }
}
