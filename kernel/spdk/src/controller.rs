//! One controller that SPDK drives. SPDK has state that all controllers share, so only one is used at a time.

use crate::host::STARTING;
use crate::relay::{self, Relay, View};
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ffi::{c_int, c_void};
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;
use core::task::Poll;
use core::time::Duration;
use pavo_api::{DeviceError, cores};
use pavo_cache::limits::TAGS_MAX;
use pavo_drivers::disk::StartError;
use pavo_drivers::nvme::controller::{Controller, Entry, Identify, IoQueue, Status};
use pavo_drivers::nvme::limits::ADMIN_TIMEOUT;
use pavo_drivers::pci::Function;
use pavo_drivers::platform::PAGE_BYTES;

/// SPDK gives the first I/O queue this MSI-X entry, and each further one the next.
const FIRST_QUEUE_INTERRUPT: u16 = 1;

/// The start of `struct pavo_queue`.
#[repr(C)]
struct Glue {
    done: *const u32,
    done_count: u32,
    id: u32,
}

/// A controller that has started and has not been shut down.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Started(NonNull<c_void>);

/// It is not used once its controller has been shut down.
pub struct Queue {
    glue: NonNull<Glue>,
    relay: Relay,
}

// SAFETY: SPDK lets a queue move between threads while one at a time uses it.
unsafe impl Send for Queue {}

unsafe extern "C" {
    #[expect(improper_ctypes, reason = "C only passes the view back")]
    safe fn pavo_controller_start(
        view: &'static View,
        segment: u32,
        bus: u8,
        device: u8,
        number: u8,
        queues: u32,
        commands: u32,
        interrupts: bool,
    ) -> Option<Started>;
    safe fn pavo_controller_add_queue(controller: Started, commands: u32) -> Option<NonNull<Glue>>;
    fn pavo_queue_submit(queue: NonNull<Glue>, entry: &Entry);
    fn pavo_queue_poll(queue: NonNull<Glue>);
    fn pavo_controller_begin_identify(controller: Started, what: u32, namespace: u32, page: *mut u8);
    safe fn pavo_controller_poll_identify(controller: Started) -> c_int;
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
    page: NonNull<[u8; PAGE_BYTES]>,
    is_identifying: bool,
}

// SAFETY: SPDK lets a controller move between threads while one at a time uses it.
unsafe impl Send for Spdk {}

impl Spdk {
    /// Call only if [`crate::missing_extension`] finds none.
    pub fn start(function: Function) -> Result<(Self, Vec<Queue>), StartError> {
        pavo_x86::enable_wide_vectors();
        pavo_x86::run_constructors();
        function.enable();
        let can_wake = |&core: &usize| function.wake_core_on_msix(FIRST_QUEUE_INTERRUPT + core as u16, core).is_ok();
        let (vectors, address) = ((0..cores::count()).take_while(can_wake).count() as u32, function.address);
        let view = View::open(function)?;
        STARTING.store(true, Relaxed);
        let started = pavo_controller_start(
            view,
            address.segment().into(),
            address.bus(),
            address.device(),
            address.function(),
            vectors.max(1),
            TAGS_MAX as u32,
            vectors > 0,
        );
        let add_queue = |_| {
            let glue = pavo_controller_add_queue(started?, TAGS_MAX as u32)?;
            // SAFETY: the glue has just made the queue, and is not running.
            Some(Queue { glue, relay: view.relay(unsafe { glue.as_ref() }.id as usize)? })
        };
        let queues: Vec<_> = (0..vectors.max(1)).map_while(add_queue).collect();
        STARTING.store(false, Relaxed);
        let page = NonNull::from(Box::leak(Box::new([0; _])));
        let mut controller = Self { function, started, page, is_identifying: false };
        if queues.is_empty() {
            let _ = controller.shut_down();
            function.stop_dma();
            return Err(StartError::Unsupported("was refused by SPDK; try nvme-driver=builtin"));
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
        TAGS_MAX as u16
    }

    #[inline]
    fn push(&mut self, entry: &Entry) {
        assert!(usize::from(entry.id) < TAGS_MAX);
        // SAFETY: the queue has a tag for that id.
        unsafe { pavo_queue_submit(self.glue, entry) };
    }

    #[inline]
    fn ring(&mut self) {
        self.relay.pass_on();
    }

    fn remind(&mut self) {
        self.relay.doorbells.remind();
    }

    #[inline]
    fn pop(&mut self) -> Option<(u16, Status)> {
        let glue = self.glue.as_ptr();
        // SAFETY: the glue is not running, and keeps that many completions in its list.
        unsafe {
            if (*glue).done_count == 0 {
                pavo_queue_poll(self.glue);
                self.relay.pass_on();
            }
            (*glue).done_count = (*glue).done_count.checked_sub(1)?;
            let done = (*glue).done.add((*glue).done_count as usize).read();
            Some((done as u16, Status((done >> 16) as u16)))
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

    fn begin_identify(&mut self, what: Identify, namespace: u32) {
        self.is_identifying = true;
        // SAFETY: the page has the length of what Identify returns, lasts for good, and is not borrowed.
        unsafe { pavo_controller_begin_identify(self.started(), what as u32, namespace, self.page.as_ptr().cast()) };
    }

    fn poll_identify(&mut self) -> Poll<Status> {
        let Ok(status) = pavo_controller_poll_identify(self.started()).try_into() else { return Poll::Pending };
        self.is_identifying = false;
        Poll::Ready(Status(status))
    }

    fn identity(&self) -> &[u8; PAGE_BYTES] {
        assert!(!self.is_identifying);
        // SAFETY: the command has completed, and no other starts while the page is borrowed.
        unsafe { self.page.as_ref() }
    }

    fn has_failed(&self) -> bool {
        pavo_controller_has_failed(self.started())
    }

    fn stop(&mut self) {
        pavo_controller_stop(self.started());
        relay::forget_admin_queue(self.function);
    }

    fn has_stopped(&mut self) -> bool {
        pavo_controller_has_stopped(self.started())
    }

    fn restart(&mut self) {
        relay::forget_admin_queue(self.function);
        self.is_identifying = false;
        pavo_controller_restart(self.started());
    }

    fn poll_restart<'a>(&mut self, queues: impl Iterator<Item = &'a mut Queue>) -> Poll<Result<(), DeviceError>> {
        match pavo_controller_poll_restart(self.started()) {
            0 => {
                queues.for_each(|queue| queue.relay.forget());
                Poll::Ready(Ok(()))
            }
            1.. => Poll::Pending,
            _ => Poll::Ready(Err(DeviceError::Timeout)),
        }
    }

    fn shut_down(&mut self) -> Result<(), DeviceError> {
        // SAFETY: the handle is taken, so it is not used again.
        let error = self.started.take().map_or(0, |started| unsafe { pavo_controller_shut_down(started) });
        relay::close_admin_queue(self.function);
        if error == 0 { Ok(()) } else { Err(DeviceError::Timeout) }
    }
}
