//! TCP over one Ethernet interface, as [`pavo_api::net`] asks for it.
//!
//! smoltcp looks at every socket of a set for each packet. So each connection has a set of its own, and a hash table
//! finds it: a request costs the same however many connections are idle.
//!
//! Fibers only move bytes in and out of socket buffers. Frames move in [`Stack::poll`], which the scheduler calls
//! after each round of fibers, so that a round's replies leave with one notification to the device.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod address;
mod connection;
mod engine;
mod frame;
pub mod limits;
mod link;
pub mod nic;
mod socket;
mod table;

pub use address::{AddressError, Addressing};
pub use nic::Nic;
pub use socket::Stack;
