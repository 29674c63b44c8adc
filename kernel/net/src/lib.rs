//! TCP over one Ethernet interface, as [`pavo_api::net`] asks for it.
//!
//! smoltcp looks at every socket of a set for each packet. So each connection has a set of its own, and a hash table
//! finds it: a request costs the same however many connections are idle. smoltcp sees only TCP's packets: neighbours,
//! routes and addresses are kept here, once for all cores.
//!
//! Fibers only move bytes in and out of socket buffers. Frames move in [`Stack::poll`], which the scheduler calls
//! after each round of fibers, so that a round's replies leave with one notification to the device.
//!
//! Each core has an engine, with its own connections and lock. Each also has a pair of the device's queues,
//! as far as those go. Core 0 passes on the frames that come to the wrong one, and lends its own to cores with none.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod assignment;
mod backlog;
mod batch;
mod card;
mod connection;
mod control;
mod dhcp;
mod dispatch;
mod dns;
mod engine;
mod exchange;
mod frame;
mod host;
mod inbox;
pub mod limits;
mod link;
mod neighbours;
pub mod nic;
mod outbox;
mod path;
mod routing;
pub mod settings;
mod shared;
mod slaac;
mod sntp;
mod socket;
mod stack;
mod steering;
mod table;

pub use nic::Nic;
pub use settings::Settings;
pub use stack::Stack;
