//! The machine under Pavo: boot, memory, faults, fibers and clocks on x86-64.
//!
//! The image defines `pavo_main`, which runs as the first fiber. Without `--cfg pavo_kernel` only the parts that need
//! no privilege are compiled, for their tests.
//!
//! Its layers, highest first:
//!
//! - `boot/`: from the loader's jump to the first fiber, on each core.
//! - `machine.rs`: the machine as applications and drivers see it.
//! - `tuning.rs`: what suits only an emulator, or only a real processor.
//! - `libc/`: what C libraries need.
//! - `exception.rs`: exceptions and interrupts.
//! - `power.rs`: the ways in which the machine ends.
//! - `last_words.rs`: what a panic leaves for the next boot.
//! - `profile.rs`: a sampling profiler.
//! - `entropy.rs`: random bytes.
//! - `log.rs`: the log.
//! - `screen.rs`: a status line, and the log's newest lines.
//! - `fiber/`, `memory/`, `cpu.rs`, `smp.rs`, `apic.rs`, `clock.rs`, `firmware.rs`: fibers have stacks, the heap makes
//!   fibers wait, an unmapping signals the other cores, and the APIC and ACPI's tables are mapped.
//! - `kvmclock.rs`: KVM's clock.
//! - `boot_info.rs`: what the loader hands over.
//! - `frame_map.rs`: which frames are free.
//! - `timers.rs`: when to look at each fiber again.
//! - `ring.rs`: the log's lines in memory.
//! - `calendar.rs`: dates.
//! - `limits.rs`: every limit.

#![no_std]

extern crate alloc;
#[cfg(test)]
extern crate std;

#[cfg(pavo_kernel)]
mod boot;
pub mod boot_info;
pub mod calendar;
pub mod frame_map;
pub mod kvmclock;
pub mod limits;
pub mod ring;
pub mod timers;

mod libc {
    pub mod bytes;
    #[cfg(pavo_kernel)]
    pub mod shims;
}

macro_rules! kernel_only {
    ($($item:item)*) => { $(#[cfg(pavo_kernel)] $item)* };
}

kernel_only! {
    mod apic;
    pub mod clock;
    mod cpu;
    mod entropy;
    mod exception;
    mod fiber;
    pub mod firmware;
    mod last_words;
    pub mod log;
    mod machine;
    pub mod memory;
    pub mod power;
    pub mod profile;
    pub mod screen;
    mod smp;
    mod tuning;

    pub use cpu::enable_wide_vectors;
    pub use fiber::{Poller, add_poller};
    pub use libc::shims::run_constructors;
    pub use machine::pci_functions;
    pub use smp::release as release_cores;
}
