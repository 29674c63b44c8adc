//! The local APIC: the one interrupt that ends a halt, the timer that raises it, and signals to other cores.

use crate::cpu;
use crate::memory::paging::{self, Access};
use core::arch::asm;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use pavo_drivers::platform::InterruptMessage;
use x86_64::instructions::port::Port;
use x86_64::registers::model_specific::Msr;

const WAKE_VECTOR: u32 = 0x40;
const SPURIOUS_VECTOR: u32 = 0xff;

const BASE_MSR: u32 = 0x1b;
const X2APIC_MODE: u64 = 1 << 10;
const GLOBAL_ENABLE: u64 = 1 << 11;

const ID: usize = 0x20;
const TASK_PRIORITY: usize = 0x80;
const END_OF_INTERRUPT: usize = 0xb0;
const SPURIOUS: usize = 0xf0;
const COMMAND: usize = 0x300;
const DESTINATION: usize = 0x310;
const LVT_TIMER: usize = 0x320;
const LVT_LINT0: usize = 0x350;
const TIMER_INITIAL: usize = 0x380;
const TIMER_CURRENT: usize = 0x390;
const TIMER_DIVIDE: usize = 0x3e0;

/// The registers' address, or 0 if the firmware chose x2APIC mode, where they are MSRs.
static BASE: AtomicUsize = AtomicUsize::new(0);

fn read(register: usize) -> u32 {
    // SAFETY: these are the APIC's registers, in the mode that it is in.
    unsafe {
        match BASE.load(Relaxed) {
            0 => Msr::new(0x800 + register as u32 / 16).read() as u32,
            base => ((base + register) as *const u32).read_volatile(),
        }
    }
}

fn write(register: usize, value: u32) {
    // SAFETY: as in `read`.
    unsafe {
        match BASE.load(Relaxed) {
            0 => Msr::new(0x800 + register as u32 / 16).write(value.into()),
            base => ((base + register) as *mut u32).write_volatile(value),
        }
    }
}

pub fn start() {
    // SAFETY: this masks both legacy interrupt controllers, and reads where the APIC is.
    let base = unsafe {
        Port::new(0x21).write(0xffu8);
        Port::new(0xa1).write(0xffu8);
        Msr::new(BASE_MSR).read()
    };
    if base & X2APIC_MODE == 0 {
        let address = base & !0xfff;
        paging::map_physical(address..address + 4096, Access::Registers).expect("there is memory to map the APIC");
        BASE.store(address as usize, Relaxed);
    }
    start_core();
}

/// Enables the calling core's APIC, in the first core's mode.
pub fn start_core() {
    // SAFETY: every core has its APIC at the same address, and x2APIC mode is entered from the enabled state.
    unsafe {
        let base = Msr::new(BASE_MSR).read() | GLOBAL_ENABLE;
        Msr::new(BASE_MSR).write(base);
        if BASE.load(Relaxed) == 0 {
            Msr::new(BASE_MSR).write(base | X2APIC_MODE);
        }
    }
    write(SPURIOUS, 1 << 8 | SPURIOUS_VECTOR);
    write(TASK_PRIORITY, 0);
    write(LVT_LINT0, 1 << 16);
    // Divides by 16.
    write(TIMER_DIVIDE, 3);
    write(LVT_TIMER, WAKE_VECTOR);
}

pub fn id() -> u32 {
    if BASE.load(Relaxed) == 0 { read(ID) } else { read(ID) >> 24 }
}

pub fn wake_message(apic_id: u32) -> InterruptMessage {
    InterruptMessage { address: 0xfee0_0000 | u64::from(apic_id & 0xff) << 12, data: WAKE_VECTOR }
}

#[derive(Clone, Copy)]
pub enum Signal {
    Wake,
    Nmi,
    /// Leaves the core waiting to be started.
    Reset,
    /// Starts the core in real mode, at this page.
    Start(u8),
}

/// Sends an interprocessor interrupt (Intel SDM, volume 3, 11.6.1).
pub fn send(apic_id: u32, signal: Signal) {
    const PENDING: u32 = 1 << 12;
    const ASSERT: u32 = 1 << 14;
    let command = ASSERT
        | match signal {
            Signal::Wake => WAKE_VECTOR,
            Signal::Nmi => 4 << 8,
            Signal::Reset => 5 << 8,
            Signal::Start(page) => 6 << 8 | u32::from(page),
        };
    // SAFETY: these are the APIC's registers, in the mode that it is in.
    unsafe {
        match BASE.load(Relaxed) {
            0 => {
                // This MSR's write does not wait for earlier stores.
                asm!("mfence", "lfence", options(nostack, preserves_flags));
                Msr::new(0x800 + COMMAND as u32 / 16).write(u64::from(apic_id) << 32 | u64::from(command));
            }
            base => {
                while !cpu::is_virtual() && read(COMMAND) & PENDING != 0 {}
                // A stack that grew between the two writes could send a signal of its own.
                asm!(
                    "mov [{base} + {DESTINATION}], {id:e}",
                    "mov [{base} + {COMMAND}], {command:e}",
                    base = in(reg) base,
                    id = in(reg) apic_id << 24,
                    command = in(reg) command,
                    DESTINATION = const DESTINATION,
                    COMMAND = const COMMAND,
                    options(nostack, preserves_flags),
                );
            }
        }
    }
}

/// Raises the wake-up interrupt once, after this many of the timer's ticks.
pub fn set_timer(ticks: u32) {
    write(TIMER_INITIAL, ticks);
}

pub fn timer_ticks_left() -> u32 {
    read(TIMER_CURRENT)
}

unsafe extern "C" {
    safe fn pavo_halt();
}

/// Returns after an interrupt, at once if one has come since the last halt.
pub fn halt() {
    // Until the last interrupt is acknowledged the APIC keeps new ones from the CPU. That matters under emulation,
    // where a pending one makes the CPU take QEMU's global lock again and again.
    acknowledge();
    halt_unacknowledged();
}

pub fn acknowledge() {
    write(END_OF_INTERRUPT, 0);
}

/// As [`halt`], without touching the APIC. The last interrupt must have been acknowledged.
pub fn halt_unacknowledged() {
    pavo_halt();
}
