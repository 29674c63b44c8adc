//! The machine as applications and drivers see it.

use crate::memory::paging::{self, Access};
use crate::memory::{self, frames, heap};
use crate::{apic, clock, entropy, fiber, firmware, log, smp};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::ptr::NonNull;
use pavo_api::memory::Budget;
use pavo_api::no_yield::NoYield;
use spin::Once;
use pavo_api::runtime::{FiberBody, MachineStats, OutOfMemory};
use pavo_api::sync::SpinLock;
use pavo_api::{FiberId, Instant, Runtime, cores};
use pavo_drivers::pci::{self, Function, PciAddress};
use pavo_drivers::platform::{InterruptMessage, PAGE_BYTES, PhysAddr, Platform};
use x86_64::instructions::port::Port;

struct Machine;

#[unsafe(no_mangle)]
static PAVO_RUNTIME: &dyn Runtime = &Machine;

pub(crate) fn install() {
    for segment in &firmware::get().pci_segments {
        let bus = |number: u8| segment.base + (u64::from(number) << 20);
        let range = bus(*segment.buses.start())..bus(*segment.buses.end()) + (1 << 20);
        paging::map_physical(range, Access::Registers).expect("there is memory to map PCI's configuration space");
    }
    pavo_drivers::platform::install(&Machine);
}

pub fn pci_functions() -> Vec<Function> {
    match &firmware::get().pci_segments[..] {
        [] => pci::scan(0, 0..=255),
        segments => segments.iter().flat_map(|segment| pci::scan(segment.number, segment.buses.clone())).collect(),
    }
}

impl Runtime for Machine {
    fn spawn(&self, name: &'static str, body: FiberBody) -> Result<FiberId, OutOfMemory> {
        fiber::spawn(cores::current(), name, body)
    }

    fn spawn_on(&self, core: usize, name: &'static str, body: FiberBody) -> Result<FiberId, OutOfMemory> {
        assert!(core < smp::count(), "there is no core {core}");
        fiber::spawn(core, name, body)
    }

    fn cores(&self) -> usize {
        smp::count()
    }

    fn wake_core(&self, core: usize) {
        smp::wake(core);
    }

    fn relax(&self) {
        fiber::relax();
    }

    fn current(&self) -> FiberId {
        fiber::current()
    }

    fn park(&self, deadline: Option<Instant>) {
        fiber::park(deadline);
    }

    fn unpark(&self, fiber: FiberId) {
        fiber::unpark(fiber);
    }

    fn yield_now(&self) {
        fiber::yield_now();
    }

    fn give_way(&self) {
        fiber::give_way();
    }

    fn now(&self) -> Instant {
        clock::now()
    }

    fn fiber_clock(&self) -> Option<Instant> {
        Some(fiber::clock())
    }

    fn unix_micros(&self) -> u64 {
        clock::unix_micros()
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        entropy::fill(bytes);
    }

    fn has_good_randomness(&self) -> bool {
        entropy::is_good()
    }

    fn log(&self, line: fmt::Arguments<'_>) {
        log::line(line);
    }

    fn show_secret(&self, line: fmt::Arguments<'_>) {
        log::show_secret(line);
    }

    fn stats(&self) -> MachineStats {
        MachineStats {
            cores: smp::count() as u32,
            memory_bytes: memory::total_bytes(),
            heap_used_bytes: heap::used_bytes(),
            heap_available_bytes: heap::available_bytes(),
            fibers: fiber::count().into(),
            busy: fiber::busy(),
        }
    }

    fn budget(&self) -> Arc<Budget> {
        static BUDGET: Once<Arc<Budget>> = Once::new();
        let _no_yield = NoYield::enter();
        BUDGET.call_once(|| Arc::new(Budget::new(memory::total_bytes()))).clone()
    }
}

fn mapped_config(function: PciAddress, offset: u16) -> Option<*mut u32> {
    let mut segments = firmware::get().pci_segments.iter();
    let segment = segments.find(|it| it.number == function.segment() && it.buses.contains(&function.bus()))?;
    Some((segment.base + (u64::from(routing_id(function)) << 12) + u64::from(offset & 0xffc)) as *mut u32)
}

fn routing_id(function: PciAddress) -> u32 {
    u32::from(function.bus()) << 8 | u32::from(function.device()) << 3 | u32::from(function.function())
}

/// Reaches the first 256 bytes of a function's configuration on a machine without PCIe.
fn with_config_port<T>(function: PciAddress, offset: u16, access: impl FnOnce(Port<u32>) -> T) -> Option<T> {
    static PORTS: SpinLock<()> = SpinLock::new(());
    (function.segment() == 0 && offset < 256).then(|| {
        let _ports = PORTS.lock();
        // SAFETY: this only selects a register.
        unsafe { Port::new(0xcf8).write(1 << 31 | routing_id(function) << 8 | u32::from(offset & 0xfc)) };
        access(Port::new(0xcfc))
    })
}

// SAFETY: memory and registers are mapped at their physical addresses, and the page tables give any other's.
unsafe impl Platform for Machine {
    fn allocate_dma(&self, pages: usize) -> Option<(NonNull<u8>, PhysAddr)> {
        let start = frames::take_run(pages.try_into().ok()?)?;
        let bytes = NonNull::new(start as *mut u8)?;
        // SAFETY: the run is mapped, and was just taken.
        unsafe { bytes.write_bytes(0, pages * PAGE_BYTES) };
        Some((bytes, PhysAddr(start as u64)))
    }

    unsafe fn free_dma(&self, start: PhysAddr, pages: usize) {
        frames::give_run(start.0 as usize, pages);
    }

    fn physical_address(&self, byte: *const u8) -> Option<PhysAddr> {
        paging::translate(byte as usize).map(|address| PhysAddr(address as u64))
    }

    fn map_registers(&self, start: PhysAddr, bytes: usize) -> Option<NonNull<u8>> {
        paging::map_physical(start.0..start.0.checked_add(bytes as u64)?, Access::Registers).ok()?;
        NonNull::new(start.0 as *mut u8)
    }

    fn read_config(&self, function: PciAddress, offset: u16) -> u32 {
        // SAFETY: reading configuration space changes nothing.
        unsafe {
            match mapped_config(function, offset) {
                Some(place) => place.read_volatile(),
                None => with_config_port(function, offset, |mut port| port.read()).unwrap_or(u32::MAX),
            }
        }
    }

    unsafe fn write_config(&self, function: PciAddress, offset: u16, value: u32) {
        // SAFETY: the place is the register that the caller named, and it answers for the value.
        unsafe {
            match mapped_config(function, offset) {
                Some(place) => place.write_volatile(value),
                None => with_config_port(function, offset, |mut port| port.write(value)).unwrap_or(()),
            }
        }
    }

    fn wake_message(&self, core: usize) -> InterruptMessage {
        apic::wake_message(smp::apic_id(core))
    }
}
