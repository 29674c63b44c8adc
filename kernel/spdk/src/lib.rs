//! SPDK's NVMe driver as a [`pavo_drivers::nvme::controller::Controller`].
//!
//! This crate holds none of SPDK. It is empty unless the kernel is built with `SPDK_DIR` naming an installed one.

#![no_std]
#![cfg(pavo_spdk)]

extern crate alloc;

mod controller;
mod cpu;
mod host;
mod relay;

pub use controller::Spdk;
pub use cpu::missing_extension;
