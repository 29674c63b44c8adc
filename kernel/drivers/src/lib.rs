//! Device drivers. They reach the machine only through [`platform::Platform`].
//!
//! Every driver is polled. An interrupt does nothing but end a halt, so no driver code runs in one, and one
//! that is lost costs only the wait for the timer.

#![no_std]

extern crate alloc;

pub mod disk;
pub mod dma;
mod doorbell;
pub mod loss;
pub mod mmio;
pub mod nic;
pub mod nvdimm;
pub mod nvme;
pub mod pci;
pub mod platform;
pub mod serial;
