//! Device drivers. They reach the machine only through [`platform::Platform`].
//!
//! Every driver is polled. An interrupt does nothing but end a halt, so no driver code runs in one, and one
//! that is lost costs only the wait for the timer.
//!
//! Its layers, highest first:
//!
//! - `nic/`: network cards.
//! - `nvme/`: NVMe namespaces, over the built-in driver or SPDK.
//! - `nvdimm.rs`: persistent memory.
//! - `serial.rs`: the serial port.
//! - `disk.rs`: what the image needs of a storage device.
//! - `pci.rs`: functions, their BARs and their interrupts.
//! - `doorbell.rs`: tells a device that a ring has changed.
//! - `loss.rs`: notifications that are lost on purpose, for tests.
//! - `dma.rs`: memory that is shared with a device.
//! - `mmio.rs`: a device's registers.
//! - `platform.rs`: what a driver may ask of the machine.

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
