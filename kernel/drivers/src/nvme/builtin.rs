//! The built-in driver: a polled I/O queue for each core, and one doorbell write for a batch. Sections are those of NVMe 1.4.

use super::controller::{Controller, Entry, Identify, IoQueue, Status};
use super::doorbells::{Doorbells, is_qemus};
use super::limits::{ADMIN_TIMEOUT, SHUTDOWN_TIMEOUT};
use super::queue::Queue;
use crate::disk::{RETRIES_MAX, StartError, spin_until};
use crate::dma::Dma;
use crate::mmio::Registers;
use crate::pci::Function;
use crate::platform::PAGE_BYTES;
use alloc::vec::Vec;
use core::task::{Poll, ready};
use core::time::Duration;
use pavo_api::{DeviceError, cores};
use pavo_cache::limits::TAGS_MAX;

// Registers (3.1).
const CAP: usize = 0x00;
const CC: usize = 0x14;
const CSTS: usize = 0x1c;
const AQA: usize = 0x24;
const ASQ: usize = 0x28;
const ACQ: usize = 0x30;
const CC_EN: u32 = 1;
const CC_SHN_NORMAL: u32 = 1 << 14;
const CC_ENTRY_SIZES: u32 = 6 << 16 | 4 << 20;
const CSTS_RDY: u32 = 1;
const CSTS_CFS: u32 = 2;
const CSTS_SHST: u32 = 3 << 2;
const CSTS_SHST_COMPLETE: u32 = 2 << 2;

// Admin commands (5).
const DELETE_SQ: u8 = 0x00;
const CREATE_SQ: u8 = 0x01;
const DELETE_CQ: u8 = 0x04;
const CREATE_CQ: u8 = 0x05;
const IDENTIFY: u8 = 0x06;
const SET_FEATURES: u8 = 0x09;
const NUMBER_OF_QUEUES: u32 = 0x07;

/// CAP.MQES is only for I/O queues, but some controllers hold the admin queue to it too.
const ADMIN_ENTRIES_MAX: u16 = 32;
const IO_ENTRIES_MAX: u16 = 1024;

pub struct Builtin {
    function: Function,
    io_queues: u32,
    ready_timeout: Duration,
    registers: Registers,
    admin: Queue,
    /// The id of the last admin command. The completion of an earlier one, which nobody waited for, is passed over.
    admin_id: u16,
    is_admin_busy: bool,
    admin_retries: u8,
    /// How many of the admin commands of a restart have succeeded.
    restart_steps: u32,
    interrupts: bool,
    page: Dma,
}

fn ready_if(is_ready: bool) -> Poll<()> {
    if is_ready { Poll::Ready(()) } else { Poll::Pending }
}

fn admin(opcode: u8, data: u64, dword10: u32, dword11: u32) -> Entry {
    Entry { opcode, prp: [data, 0], dwords: [dword10, dword11, 0, 0, 0, 0], ..Entry::default() }
}

impl Builtin {
    /// Resets the controller and gives it its I/O queues (7.6.1).
    pub fn start(function: Function) -> Result<(Self, Vec<Queue>), StartError> {
        let registers = function.map_bar(0)?;
        function.enable();
        let capabilities = u64::from(registers.read::<u32>(CAP)) | u64::from(registers.read::<u32>(CAP + 4)) << 32;
        let doorbells = |id| Doorbells::new(&function, registers, id).ok_or(StartError::Unsupported("lacks doorbells"));
        if capabilities >> 48 & 15 != 0 || capabilities >> 37 & 1 == 0 {
            return Err(StartError::Unsupported("lacks 4 KiB pages or the NVM command set"));
        }
        let entries = (capabilities as u16).clamp(1, IO_ENTRIES_MAX - 1) + 1;
        let can_serve =
            |&core: &usize| doorbells(core + 1).is_ok() && function.wake_core_on_msix(core as u16, core).is_ok();
        let vectors = (0..cores::count()).take_while(can_serve).count() as u32;
        let mut controller = Self {
            function,
            io_queues: vectors.max(1),
            ready_timeout: Duration::from_millis(500 * (1 + (capabilities >> 24 & 0xff))),
            registers,
            admin: Queue::new(doorbells(0)?, entries.min(ADMIN_ENTRIES_MAX))?,
            admin_id: 0,
            is_admin_busy: false,
            admin_retries: 0,
            restart_steps: 0,
            interrupts: vectors > 0 || function.wake_on_msi().is_ok(),
            page: Dma::new(PAGE_BYTES)?,
        };
        controller.stop();
        spin_until(controller.ready_timeout, || ready_if(controller.has_stopped()))?;
        controller.restart();
        spin_until(controller.ready_timeout, || ready_if(controller.is_ready()))?;
        controller.run(controller.request_queues())?;
        let granted = controller.admin.last_result();
        controller.io_queues = controller.io_queues.min((granted >> 16).min(granted & 0xffff) + 1);
        let mut queues = Vec::new();
        for index in 0..controller.io_queues {
            let mut queue = Queue::new(doorbells(index as usize + 1)?, entries)?;
            // A doorbell is a cheap posted write to hardware, and an exit from the guest to QEMU.
            if is_qemus(&function) {
                queue.slack = (entries - 1).saturating_sub(TAGS_MAX as u16);
            }
            controller.create_io_queue(index, &queue).into_iter().try_for_each(|entry| controller.run(entry))?;
            queues.push(queue);
        }
        Ok((controller, queues))
    }

    /// While this holds, the controller may reach memory. One that was removed reads as all ones.
    fn is_ready(&self) -> bool {
        self.registers.read::<u32>(CSTS) & CSTS_RDY != 0
    }

    fn submit(&mut self, entry: Entry) {
        // No command may have the id with all bits set.
        (self.admin_id, self.is_admin_busy) = ((self.admin_id + 1) % u16::MAX, true);
        self.admin.push(&Entry { id: self.admin_id, ..entry });
        self.admin.ring();
    }

    fn poll_admin(&mut self) -> Poll<Status> {
        while let Some((id, status)) = self.admin.pop() {
            self.admin.acknowledge();
            if id == self.admin_id {
                self.is_admin_busy = false;
                return Poll::Ready(status);
            }
        }
        self.admin.doorbells.remind_each_tick();
        Poll::Pending
    }

    /// Submits a command unless it is in flight, and again after a transient error.
    fn poll_run(&mut self, entry: Entry) -> Poll<Result<(), DeviceError>> {
        if !self.is_admin_busy {
            self.submit(entry);
        }
        let status = ready!(self.poll_admin());
        if status.is_transient() && self.admin_retries < RETRIES_MAX {
            self.admin_retries += 1;
            return Poll::Pending;
        }
        self.admin_retries = 0;
        Poll::Ready(status.result())
    }

    /// Spins, so it is only for the boot and the shutdown.
    fn run(&mut self, entry: Entry) -> Result<(), DeviceError> {
        self.submit(entry);
        spin_until(ADMIN_TIMEOUT, || self.poll_run(entry))?
    }

    /// Its result says how many queue pairs the controller grants (5.21.1.7).
    fn request_queues(&self) -> Entry {
        admin(SET_FEATURES, 0, NUMBER_OF_QUEUES, (self.io_queues - 1) * 0x1_0001)
    }

    fn create_io_queue(&self, index: u32, queue: &Queue) -> [Entry; 2] {
        const CONTIGUOUS: u32 = 1;
        let size_and_id = u32::from(queue.entries - 1) << 16 | (index + 1);
        let [submissions, completions] = [&queue.submissions, &queue.completions].map(|queue| queue.physical(0).0);
        [
            admin(CREATE_CQ, completions, size_and_id, index << 16 | u32::from(self.interrupts) << 1 | CONTIGUOUS),
            admin(CREATE_SQ, submissions, size_and_id, (index + 1) << 16 | CONTIGUOUS),
        ]
    }
}

impl Controller for Builtin {
    const DRIVER: &'static str = "builtin";
    type Queue = Queue;

    fn function(&self) -> Function {
        self.function
    }

    /// A restart ends with two admin commands for each queue.
    fn ready_timeout(&self) -> Duration {
        self.ready_timeout + ADMIN_TIMEOUT
    }

    fn has_stopped(&mut self) -> bool {
        !self.is_ready()
    }

    fn poll_restart<'a>(&mut self, mut queues: impl Iterator<Item = &'a mut Queue>) -> Poll<Result<(), DeviceError>> {
        if !self.is_ready() {
            return Poll::Pending;
        }
        let entry = match self.restart_steps.checked_sub(1) {
            None => self.request_queues(),
            Some(step) => {
                let Some(queue) = queues.nth(step as usize / 2) else { return Poll::Ready(Ok(())) };
                if !self.is_admin_busy {
                    queue.clear();
                }
                self.create_io_queue(step / 2, queue)[step as usize % 2]
            }
        };
        ready!(self.poll_run(entry))?;
        self.restart_steps += 1;
        Poll::Pending
    }

    fn has_failed(&self) -> bool {
        self.registers.read::<u32>(CSTS) & CSTS_CFS != 0
    }

    fn stop(&mut self) {
        self.registers.write(CC, CC_ENTRY_SIZES);
    }

    fn restart(&mut self) {
        self.admin.clear();
        (self.is_admin_busy, self.admin_retries, self.restart_steps) = (false, 0, 0);
        self.registers.write(AQA, u32::from(self.admin.entries - 1) * 0x1_0001);
        for (register, queue) in [(ASQ, &self.admin.submissions), (ACQ, &self.admin.completions)] {
            self.registers.write(register, queue.physical(0).0 as u32);
            self.registers.write(register + 4, (queue.physical(0).0 >> 32) as u32);
        }
        self.registers.write(CC, CC_ENTRY_SIZES | CC_EN);
    }

    fn begin_identify(&mut self, what: Identify, namespace: u32) {
        self.submit(Entry { namespace, ..admin(IDENTIFY, self.page.physical(0).0, what as u32, 0) });
    }

    fn poll_identify(&mut self) -> Poll<Status> {
        self.poll_admin()
    }

    fn identity(&self) -> &[u8; PAGE_BYTES] {
        assert!(!self.is_admin_busy);
        // SAFETY: the command has completed, and no other starts while the page is borrowed.
        unsafe { self.page.at(0).as_ref() }
    }

    /// 7.6.2.
    fn shut_down(&mut self) -> Result<(), DeviceError> {
        let mut deletions = (1..=self.io_queues).flat_map(|id| [DELETE_SQ, DELETE_CQ].map(|it| admin(it, 0, id, 0)));
        let deleted = deletions.try_for_each(|entry| self.run(entry));
        self.registers.write(CC, CC_ENTRY_SIZES | CC_EN | CC_SHN_NORMAL);
        let complete = || ready_if(self.registers.read::<u32>(CSTS) & CSTS_SHST == CSTS_SHST_COMPLETE);
        spin_until(SHUTDOWN_TIMEOUT, complete).and(deleted)
    }
}

impl Drop for Builtin {
    fn drop(&mut self) {
        self.function.stop_dma();
    }
}
