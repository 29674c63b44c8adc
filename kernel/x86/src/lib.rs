//! The machine under Pavo: boot, memory, faults, fibers and clocks on x86-64.
//!
//! The image defines `pavo_main`, which runs as the first fiber. Without `--cfg pavo_kernel` only the parts that need
//! no privilege are compiled, for their tests.

#![no_std]

extern crate alloc;
#[cfg(test)]
extern crate std;

pub mod calendar;
pub mod limits;
pub mod ring;
pub mod timers;

pub mod boot {
    pub mod info;
    #[cfg(pavo_kernel)]
    pub(crate) mod start;
}

mod libc {
    mod bytes;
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
    pub mod log;
    mod machine;
    pub mod memory;
    pub mod power;
    pub mod profile;
    pub mod screen;
    mod smp;

    pub use cpu::enable_wide_vectors;
    pub use fiber::{Poller, add_poller};
    pub use libc::shims::run_constructors;
    pub use machine::pci_functions;
    pub use smp::release as release_cores;
}
