//! The built-in driver: one polled I/O queue, and one doorbell write for a batch. Sections are those of NVMe 1.4.

use super::controller::{ADMIN_TIMEOUT, Controller, Entry, Identify};
use super::queue::Queue;
use crate::disk::DiskError;
use crate::dma::Dma;
use crate::mmio::Registers;
use crate::pci::Function;
use crate::platform::PAGE_BYTES;
use core::task::Poll;
use core::time::Duration;
use pavo_api::{DeviceError, runtime};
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

const IO_QUEUE: u32 = 1;
const ADMIN_ENTRIES: u16 = 32;
const IO_ENTRIES_MAX: u16 = 1024;
const QEMU_VENDOR: u16 = 0x1b36;
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Builtin {
    function: Function,
    io: Queue,
    /// How many completions may go unacknowledged.
    slack: u16,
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
    /// Resets the controller and gives it one I/O queue (7.6.1).
    pub fn start(function: Function) -> Result<Self, DiskError> {
        let registers = function.map_bar(0)?;
        function.enable();
        let capabilities = u64::from(registers.read::<u32>(CAP)) | u64::from(registers.read::<u32>(CAP + 4)) << 32;
        let stride = 4 << (capabilities >> 32 & 15);
        if capabilities >> 48 & 15 != 0 || capabilities >> 37 & 1 == 0 || registers.part(0x1000, 4 * stride).is_none() {
            return Err(DiskError::Unsupported("lacks 4 KiB pages or the NVM command set"));
        }
        let entries = (capabilities as u16).clamp(1, IO_ENTRIES_MAX - 1) + 1;
        let mut controller = Self {
            function,
            io: Queue::new(registers, IO_QUEUE as usize, stride, entries)?,
            // A doorbell is a cheap posted write to hardware, and an exit from the guest to QEMU.
            slack: if function.vendor == QEMU_VENDOR { (entries - 1).saturating_sub(COMMANDS_MAX as u16) } else { 0 },
            ready_timeout: Duration::from_millis(500 * (1 + (capabilities >> 24 & 0xff))),
            registers,
            admin: Queue::new(registers, 0, stride, ADMIN_ENTRIES)?,
            admin_stuck: false,
            interrupts: function.wake_on_msix(0).or_else(|_| function.wake_on_msi()).is_ok(),
            page: Dma::new(PAGE_BYTES)?,
        };
        controller.stop();
        spin_until(controller.ready_timeout, || controller.has_stopped().then_some(()))?;
        controller.restart();
        spin_until(controller.ready_timeout, || controller.is_ready().then_some(()))?;
        controller.create_io_queue()?;
        Ok(controller)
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

    fn create_io_queue(&mut self) -> Result<(), DeviceError> {
        const CONTIGUOUS: u32 = 1;
        let size_and_id = u32::from(self.io.entries - 1) << 16 | IO_QUEUE;
        let [submissions, completions] = [&self.io.submissions, &self.io.completions].map(|queue| queue.physical(0).0);
        self.run(SET_FEATURES, 0, 0, NUMBER_OF_QUEUES, 0)?;
        self.run(CREATE_CQ, 0, completions, size_and_id, u32::from(self.interrupts) << 1 | CONTIGUOUS)?;
        self.run(CREATE_SQ, 0, submissions, size_and_id, IO_QUEUE << 16 | CONTIGUOUS)
    }
}

impl Controller for Builtin {
    const DRIVER: &'static str = "builtin";

    fn function(&self) -> Function {
        self.function
    }

    #[inline]
    fn capacity(&self) -> u16 {
        self.io.entries - 1
    }

    fn ready_timeout(&self) -> Duration {
        self.ready_timeout
    }

    #[inline]
    fn push(&mut self, entry: &Entry) {
        self.io.push(entry);
    }

    #[inline]
    fn ring(&mut self) {
        self.io.ring();
    }

    #[inline]
    fn pop(&mut self) -> Option<(u16, Result<(), DeviceError>)> {
        let completion = self.io.pop();
        if completion.is_none() && self.io.unacknowledged > self.slack {
            self.io.acknowledge();
        }
        completion
    }

    fn has_stopped(&mut self) -> bool {
        !self.is_ready()
    }

    fn poll_restart(&mut self) -> Poll<Result<(), DeviceError>> {
        if self.is_ready() { Poll::Ready(self.create_io_queue()) } else { Poll::Pending }
    }

    fn has_failed(&self) -> bool {
        self.registers.read::<u32>(CSTS) & CSTS_CFS != 0
    }

    fn stop(&mut self) {
        self.registers.write(CC, CC_ENTRY_SIZES);
    }

    fn restart(&mut self) {
        self.admin.clear();
        self.io.clear();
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
        let deleted = self.run(DELETE_SQ, 0, 0, IO_QUEUE, 0).and_then(|()| self.run(DELETE_CQ, 0, 0, IO_QUEUE, 0));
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
