//! One controller that SPDK drives. SPDK has state that all controllers share, so only one is used at a time.

use crate::host::STARTING;
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ffi::{c_int, c_void};
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;
use core::task::Poll;
use core::time::Duration;
use pavo_api::{DeviceError, cores, runtime};
use pavo_cache::limits::COMMANDS_MAX;
use pavo_drivers::disk::DiskError;
use pavo_drivers::nvme::controller::{ADMIN_TIMEOUT, Controller, Entry, Identify, IoQueue, result_of};
use pavo_drivers::pci::Function;
use pavo_drivers::platform::PAGE_BYTES;

/// SPDK gives the first I/O queue this MSI-X entry, and each further one the next.
const FIRST_QUEUE_INTERRUPT: u16 = 1;

/// The start of `struct pavo_queue`.
#[repr(C)]
struct Glue {
    done: *const u32,
    done_count: u32,
}

/// A controller that has started and has not been shut down.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Started(NonNull<c_void>);

/// It is not used once its controller has been shut down.
#[repr(transparent)]
pub struct Queue(NonNull<Glue>);

// SAFETY: SPDK lets a queue move between threads while one at a time uses it.
unsafe impl Send for Queue {}

unsafe extern "C" {
    #[expect(improper_ctypes, reason = "C only passes the function back")]
    safe fn pavo_controller_start(
        function: &'static Function,
        segment: u32,
        bus: u8,
        device: u8,
        number: u8,
        queues: u32,
        commands: u32,
        interrupts: bool,
    ) -> Option<Started>;
    safe fn pavo_controller_add_queue(controller: Started, commands: u32) -> Option<Queue>;
    fn pavo_queue_submit(queue: NonNull<Glue>, entry: &Entry);
    fn pavo_queue_poll(queue: NonNull<Glue>);
    fn pavo_controller_identify(controller: Started, what: u32, namespace: u32, page: *mut u8, deadline: u64) -> c_int;
    safe fn pavo_controller_ready_timeout_ms(controller: Started) -> u32;
    safe fn pavo_controller_has_failed(controller: Started) -> bool;
    safe fn pavo_controller_stop(controller: Started);
    safe fn pavo_controller_has_stopped(controller: Started) -> bool;
    safe fn pavo_controller_restart(controller: Started);
    safe fn pavo_controller_poll_restart(controller: Started) -> c_int;
    fn pavo_controller_shut_down(controller: Started) -> c_int;
}

pub struct Spdk {
    function: Function,
    started: Option<Started>,
    /// Never freed, since an Identify that timed out may still fill it.
    page: &'static mut [u8; PAGE_BYTES],
}

// SAFETY: SPDK lets a controller move between threads while one at a time uses it.
unsafe impl Send for Spdk {}

impl Spdk {
    /// Call only if [`crate::missing_extension`] finds none.
    pub fn start(function: Function) -> Result<(Self, Vec<Queue>), DiskError> {
        pavo_x86::enable_wide_vectors();
        pavo_x86::run_constructors();
        function.enable();
        let can_wake = |&core: &usize| function.wake_core_on_msix(FIRST_QUEUE_INTERRUPT + core as u16, core).is_ok();
        let (vectors, address) = ((0..cores::count()).take_while(can_wake).count() as u32, function.address);
        STARTING.store(true, Relaxed);
        let started = pavo_controller_start(
            Box::leak(Box::new(function)),
            address.segment().into(),
            address.bus(),
            address.device(),
            address.function(),
            vectors.max(1),
            COMMANDS_MAX as u32,
            vectors > 0,
        );
        let queues: Vec<_> =
            (0..vectors.max(1)).map_while(|_| pavo_controller_add_queue(started?, COMMANDS_MAX as u32)).collect();
        STARTING.store(false, Relaxed);
        let mut controller = Self { function, started, page: Box::leak(Box::new([0; _])) };
        if queues.is_empty() {
            let _ = controller.shut_down();
            function.stop_dma();
            return Err(DiskError::Unsupported("was refused by SPDK; try nvme-driver=builtin"));
        }
        Ok((controller, queues))
    }

    #[inline]
    fn started(&self) -> Started {
        self.started.expect("the controller has been shut down")
    }
}

impl IoQueue for Queue {
    /// SPDK holds back what a shorter queue has no room for.
    fn capacity(&self) -> u16 {
        COMMANDS_MAX as u16
    }

    #[inline]
    fn push(&mut self, entry: &Entry) {
        assert!(usize::from(entry.id) < COMMANDS_MAX);
        // SAFETY: the queue has a tag for that id.
        unsafe { pavo_queue_submit(self.0, entry) };
    }

    /// SPDK does not batch doorbells on a queue that raises interrupts, so it has rung already.
    fn ring(&mut self) {}

    #[inline]
    fn pop(&mut self) -> Option<(u16, Result<(), DeviceError>)> {
        let glue = self.0.as_ptr();
        // SAFETY: the glue is not running, and keeps that many completions in its list.
        unsafe {
            if (*glue).done_count == 0 {
                pavo_queue_poll(self.0);
            }
            (*glue).done_count = (*glue).done_count.checked_sub(1)?;
            let done = (*glue).done.add((*glue).done_count as usize).read();
            Some((done as u16, result_of((done >> 16) as u16)))
        }
    }
}

impl Controller for Spdk {
    const DRIVER: &'static str = "spdk";
    type Queue = Queue;

    fn function(&self) -> Function {
        self.function
    }

    /// SPDK's restart is a few dozen admin commands.
    fn ready_timeout(&self) -> Duration {
        Duration::from_millis(pavo_controller_ready_timeout_ms(self.started()).into()) + ADMIN_TIMEOUT
    }

    fn identify(&mut self, what: Identify, namespace: u32) -> Result<&[u8; PAGE_BYTES], DeviceError> {
        let (page, deadline) = (self.page.as_mut_ptr(), runtime().now() + ADMIN_TIMEOUT);
        // SAFETY: the page has the length of what Identify returns, and lasts for good.
        let status = unsafe { pavo_controller_identify(self.started(), what as u32, namespace, page, deadline.0) };
        result_of(status.try_into().map_err(|_| DeviceError::Timeout)?).map(|()| &*self.page)
    }

    fn has_failed(&self) -> bool {
        pavo_controller_has_failed(self.started())
    }

    fn stop(&mut self) {
        pavo_controller_stop(self.started());
    }

    fn has_stopped(&mut self) -> bool {
        pavo_controller_has_stopped(self.started())
    }

    fn restart(&mut self) {
        pavo_controller_restart(self.started());
    }

    fn poll_restart<'a>(&mut self, _: impl Iterator<Item = &'a mut Queue>) -> Poll<Result<(), DeviceError>> {
        match pavo_controller_poll_restart(self.started()) {
            0 => Poll::Ready(Ok(())),
            1.. => Poll::Pending,
            _ => Poll::Ready(Err(DeviceError::Timeout)),
        }
    }

    fn shut_down(&mut self) -> Result<(), DeviceError> {
        // SAFETY: the handle is taken, so it is not used again.
        let error = self.started.take().map_or(0, |started| unsafe { pavo_controller_shut_down(started) });
        if error == 0 { Ok(()) } else { Err(DeviceError::Timeout) }
    }
}
