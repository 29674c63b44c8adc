//! One controller that SPDK drives. SPDK has state that all controllers share, so only one is used at a time.

use crate::host::STARTING;
use alloc::boxed::Box;
use core::ffi::c_int;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;
use core::task::Poll;
use core::time::Duration;
use pavo_api::{DeviceError, runtime};
use pavo_cache::limits::COMMANDS_MAX;
use pavo_drivers::disk::DiskError;
use pavo_drivers::nvme::controller::{ADMIN_TIMEOUT, Controller, Entry, Identify, result_of};
use pavo_drivers::pci::Function;
use pavo_drivers::platform::PAGE_BYTES;

/// SPDK gives the first I/O queue this MSI-X entry.
const IO_QUEUE_INTERRUPT: u16 = 1;

/// The start of `struct pavo_controller`.
#[repr(C)]
struct Glue {
    done: *const u32,
    done_count: u32,
}

/// A controller that has started and has not been shut down.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Started(NonNull<Glue>);

unsafe extern "C" {
    #[expect(improper_ctypes, reason = "C only passes the function back")]
    safe fn pavo_controller_start(
        function: &'static Function,
        segment: u32,
        bus: u8,
        device: u8,
        number: u8,
        commands: u32,
        interrupts: bool,
    ) -> Option<Started>;
    safe fn pavo_controller_submit(controller: Started, entry: &Entry);
    safe fn pavo_controller_poll(controller: Started);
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
    pub fn start(function: Function) -> Result<Self, DiskError> {
        pavo_x86::enable_wide_vectors();
        pavo_x86::run_constructors();
        function.enable();
        let (interrupts, address) = (function.wake_on_msix(IO_QUEUE_INTERRUPT).is_ok(), function.address);
        STARTING.store(true, Relaxed);
        let started = pavo_controller_start(
            Box::leak(Box::new(function)),
            address.segment().into(),
            address.bus(),
            address.device(),
            address.function(),
            COMMANDS_MAX as u32,
            interrupts,
        );
        STARTING.store(false, Relaxed);
        if started.is_none() {
            function.stop_dma();
            return Err(DiskError::Unsupported("was refused by SPDK; try nvme-driver=builtin"));
        }
        Ok(Self { function, started, page: Box::leak(Box::new([0; _])) })
    }

    #[inline]
    fn started(&self) -> Started {
        self.started.expect("the controller has been shut down")
    }
}

impl Controller for Spdk {
    const DRIVER: &'static str = "spdk";

    fn function(&self) -> Function {
        self.function
    }

    /// SPDK holds back what a shorter queue has no room for.
    fn capacity(&self) -> u16 {
        COMMANDS_MAX as u16
    }

    /// SPDK's restart is a few dozen admin commands.
    fn ready_timeout(&self) -> Duration {
        Duration::from_millis(pavo_controller_ready_timeout_ms(self.started()).into()) + ADMIN_TIMEOUT
    }

    #[inline]
    fn push(&mut self, entry: &Entry) {
        assert!(usize::from(entry.id) < COMMANDS_MAX);
        pavo_controller_submit(self.started(), entry);
    }

    /// SPDK does not batch doorbells on a queue that raises interrupts, so it has rung already.
    fn ring(&mut self) {}

    #[inline]
    fn pop(&mut self) -> Option<(u16, Result<(), DeviceError>)> {
        let glue = self.started().0.as_ptr();
        // SAFETY: the glue is not running, and keeps that many completions in its list.
        unsafe {
            if (*glue).done_count == 0 {
                pavo_controller_poll(self.started());
            }
            (*glue).done_count = (*glue).done_count.checked_sub(1)?;
            let done = (*glue).done.add((*glue).done_count as usize).read();
            Some((done as u16, result_of((done >> 16) as u16)))
        }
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

    fn poll_restart(&mut self) -> Poll<Result<(), DeviceError>> {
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
