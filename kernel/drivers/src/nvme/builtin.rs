//! The built-in driver: a polled I/O queue for each core, and one doorbell write for a batch. Sections are those of NVMe 1.4.

use super::controller::{ADMIN_TIMEOUT, Controller, Entry, Identify, IoQueue};
use super::queue::Queue;
use crate::disk::DiskError;
use crate::dma::Dma;
use crate::mmio::Registers;
use crate::pci::Function;
use crate::platform::PAGE_BYTES;
use alloc::vec::Vec;
use core::task::Poll;
use core::time::Duration;
use pavo_api::{DeviceError, cores, runtime};
use pavo_cache::limits::COMMANDS_MAX;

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

const ADMIN_ENTRIES: u16 = 32;
const IO_ENTRIES_MAX: u16 = 1024;
const QEMU_VENDOR: u16 = 0x1b36;
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Builtin {
    function: Function,
    io_queues: u32,
    ready_timeout: Duration,
    registers: Registers,
    admin: Queue,
    /// An admin command has timed out, so that queue is of no use until a reset.
    admin_stuck: bool,
    interrupts: bool,
    page: Dma,
}

fn spin_until<T>(timeout: Duration, mut done: impl FnMut() -> Option<T>) -> Result<T, DeviceError> {
    let deadline = runtime().now() + timeout;
    loop {
        let late = runtime().now() > deadline;
        if let Some(value) = done() {
            return Ok(value);
        } else if late {
            return Err(DeviceError::Timeout);
        }
        core::hint::spin_loop();
    }
}

impl Builtin {
    /// Resets the controller and gives it its I/O queues (7.6.1).
    pub fn start(function: Function) -> Result<(Self, Vec<Queue>), DiskError> {
        let registers = function.map_bar(0)?;
        function.enable();
        let capabilities = u64::from(registers.read::<u32>(CAP)) | u64::from(registers.read::<u32>(CAP + 4)) << 32;
        let stride = 4 << (capabilities >> 32 & 15);
        if capabilities >> 48 & 15 != 0 || capabilities >> 37 & 1 == 0 || !Queue::has_doorbells(registers, 1, stride) {
            return Err(DiskError::Unsupported("lacks 4 KiB pages or the NVM command set"));
        }
        let entries = (capabilities as u16).clamp(1, IO_ENTRIES_MAX - 1) + 1;
        let can_serve = |&core: &usize| {
            Queue::has_doorbells(registers, core + 1, stride) && function.wake_core_on_msix(core as u16, core).is_ok()
        };
        let vectors = (0..cores::count()).take_while(can_serve).count() as u32;
        let mut controller = Self {
            function,
            io_queues: vectors.max(1),
            ready_timeout: Duration::from_millis(500 * (1 + (capabilities >> 24 & 0xff))),
            registers,
            admin: Queue::new(registers, 0, stride, ADMIN_ENTRIES)?,
            admin_stuck: false,
            interrupts: vectors > 0 || function.wake_on_msi().is_ok(),
            page: Dma::new(PAGE_BYTES)?,
        };
        controller.stop();
        spin_until(controller.ready_timeout, || controller.has_stopped().then_some(()))?;
        controller.restart();
        spin_until(controller.ready_timeout, || controller.is_ready().then_some(()))?;
        controller.io_queues = controller.io_queues.min(controller.request_queues()?);
        let mut queues = Vec::new();
        for index in 0..controller.io_queues {
            let mut queue = Queue::new(registers, index as usize + 1, stride, entries)?;
            // A doorbell is a cheap posted write to hardware, and an exit from the guest to QEMU.
            if function.vendor == QEMU_VENDOR {
                queue.slack = (entries - 1).saturating_sub(COMMANDS_MAX as u16);
            }
            controller.create_io_queue(index, &mut queue)?;
            queues.push(queue);
        }
        Ok((controller, queues))
    }

    /// While this holds, the controller may reach memory. One that was removed reads as all ones.
    fn is_ready(&self) -> bool {
        self.registers.read::<u32>(CSTS) & CSTS_RDY != 0
    }

    fn run(&mut self, opcode: u8, namespace: u32, data: u64, dword10: u32, dword11: u32) -> Result<(), DeviceError> {
        if self.admin_stuck {
            return Err(DeviceError::Timeout);
        }
        let dwords = [dword10, dword11, 0, 0, 0, 0];
        self.admin.push(&Entry { opcode, namespace, prp: [data, 0], dwords, ..Entry::default() });
        self.admin.ring();
        let (_, result) = spin_until(ADMIN_TIMEOUT, || self.admin.pop()).inspect_err(|_| self.admin_stuck = true)?;
        self.admin.acknowledge();
        result
    }

    /// Gives how many queue pairs the controller grants (5.21.1.7).
    fn request_queues(&mut self) -> Result<u32, DeviceError> {
        self.run(SET_FEATURES, 0, 0, NUMBER_OF_QUEUES, (self.io_queues - 1) * 0x1_0001)?;
        let granted = self.admin.last_result();
        Ok((granted >> 16).min(granted & 0xffff) + 1)
    }

    fn create_io_queue(&mut self, index: u32, queue: &mut Queue) -> Result<(), DeviceError> {
        const CONTIGUOUS: u32 = 1;
        queue.clear();
        let size_and_id = u32::from(queue.entries - 1) << 16 | (index + 1);
        let [submissions, completions] = [&queue.submissions, &queue.completions].map(|queue| queue.physical(0).0);
        self.run(CREATE_CQ, 0, completions, size_and_id, index << 16 | u32::from(self.interrupts) << 1 | CONTIGUOUS)?;
        self.run(CREATE_SQ, 0, submissions, size_and_id, (index + 1) << 16 | CONTIGUOUS)
    }
}

impl Controller for Builtin {
    const DRIVER: &'static str = "builtin";
    type Queue = Queue;

    fn function(&self) -> Function {
        self.function
    }

    fn ready_timeout(&self) -> Duration {
        self.ready_timeout
    }

    fn has_stopped(&mut self) -> bool {
        !self.is_ready()
    }

    fn poll_restart<'a>(&mut self, queues: impl Iterator<Item = &'a mut Queue>) -> Poll<Result<(), DeviceError>> {
        if !self.is_ready() {
            return Poll::Pending;
        }
        self.request_queues()?;
        Poll::Ready((0..).zip(queues).try_for_each(|(index, queue)| self.create_io_queue(index, queue)))
    }

    fn has_failed(&self) -> bool {
        self.registers.read::<u32>(CSTS) & CSTS_CFS != 0
    }

    fn stop(&mut self) {
        self.registers.write(CC, CC_ENTRY_SIZES);
    }

    fn restart(&mut self) {
        self.admin.clear();
        self.admin_stuck = false;
        self.registers.write(AQA, u32::from(ADMIN_ENTRIES - 1) * 0x1_0001);
        for (register, queue) in [(ASQ, &self.admin.submissions), (ACQ, &self.admin.completions)] {
            self.registers.write(register, queue.physical(0).0 as u32);
            self.registers.write(register + 4, (queue.physical(0).0 >> 32) as u32);
        }
        self.registers.write(CC, CC_ENTRY_SIZES | CC_EN);
    }

    fn identify(&mut self, what: Identify, namespace: u32) -> Result<&[u8; PAGE_BYTES], DeviceError> {
        self.run(IDENTIFY, namespace, self.page.physical(0).0, what as u32, 0)?;
        // SAFETY: the command has completed, and no other starts while the page is borrowed.
        Ok(unsafe { self.page.at(0).as_ref() })
    }

    /// 7.6.2.
    fn shut_down(&mut self) -> Result<(), DeviceError> {
        let deleted = (1..=self.io_queues)
            .try_for_each(|id| self.run(DELETE_SQ, 0, 0, id, 0).and_then(|()| self.run(DELETE_CQ, 0, 0, id, 0)));
        self.registers.write(CC, CC_ENTRY_SIZES | CC_EN | CC_SHN_NORMAL);
        let complete = || (self.registers.read::<u32>(CSTS) & CSTS_SHST == CSTS_SHST_COMPLETE).then_some(());
        spin_until(SHUTDOWN_TIMEOUT, complete).and(deleted)
    }
}

impl Drop for Builtin {
    fn drop(&mut self) {
        self.function.stop_dma();
    }
}
