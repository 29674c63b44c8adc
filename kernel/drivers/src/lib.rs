//! Device drivers. They reach the machine only through [`platform::Platform`].
//!
//! Every driver is polled. An interrupt does nothing but end a halt, so no driver code runs in one, and one
//! that is lost costs only the wait for the timer.
//!
//! Its layers, highest first:
//!
//! - `catalog.rs`: which driver a function has.
//! - `intel/`: Intel's network cards.
//! - `virtio/`: a hypervisor's cards and disks.
//! - `nvme/`: NVMe namespaces, over the built-in driver or SPDK.
//! - `nvdimm.rs`: persistent memory.
//! - `serial.rs`: the serial port.
//! - `partition.rs`: a part of a disk.
//! - `disk.rs`: what the image needs of a storage device.
//! - `arena.rs`: memory for frames on their way out.
//! - `start.rs`: what can go wrong at the start.
//! - `pci.rs`: functions, their BARs and their interrupts.
//! - `doorbell.rs`: tells a device that a ring has changed.
//! - `loss.rs`: notifications that are lost on purpose, for tests.
//! - `dma.rs`: memory that is shared with a device.
//! - `mmio.rs`: a device's registers.
//! - `platform.rs`: what a driver may ask of the machine.

#![no_std]

extern crate alloc;

mod arena;
pub mod catalog;
pub mod disk;
pub mod dma;
mod doorbell;
mod intel;
pub mod loss;
pub mod mmio;
pub mod nvdimm;
pub mod nvme;
pub mod partition;
pub mod pci;
pub mod platform;
pub mod serial;
mod start;
mod virtio;
