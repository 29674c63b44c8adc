//! TCP over one Ethernet interface, as [`pavo_api::net`] asks for it.
//!
//! smoltcp looks at every socket of a set for each packet. So each connection has a set of its own, and a hash table
//! finds it: a request costs the same however many connections are idle.
//!
//! Fibers only move bytes in and out of socket buffers. Frames move in [`Stack::poll`], which the scheduler calls
//! after each round of fibers, so that a round's replies leave with one notification to the device.
//!
//! Each core has an engine, with its own interface, connections and lock. Each also has a pair of the device's queues,
//! as far as those go. Core 0 passes on the frames that come to the wrong one, and lends its own to cores with none.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod address;
mod backlog;
mod batch;
mod card;
mod connection;
mod dispatch;
mod engine;
mod frame;
mod host;
mod inbox;
pub mod limits;
mod link;
pub mod nic;
mod outbox;
mod shared;
mod socket;
mod stack;
mod steering;
mod table;

pub use address::{AddressError, Addressing};
pub use nic::Nic;
pub use stack::Stack;
