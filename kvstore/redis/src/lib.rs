//! Redis's commands and data types on Pavo's store.
//!
//! A request goes from `connection` through `dispatch`, which finds its row in `table`, to a handler in `commands`.
//! A handler of data runs inside a `call`: under its keys' locks, on one transaction of the store.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod access;
mod acl;
mod args;
mod attempts;
mod background;
mod blob;
mod blocking;
mod call;
mod client;
mod collections;
mod commands;
mod connection;
mod dispatch;
mod draft;
mod effects;
mod error;
mod glob;
mod keyspace;
mod layout;
pub mod limits;
mod locks;
mod number;
mod output;
mod peer;
mod priority;
mod pubsub;
mod rdb;
mod repair;
mod replication;
mod scan;
mod scripting;
mod server;
mod session;
pub mod settings;
mod start;
mod stats;
mod table;
mod tally;
mod tracking;
mod transfer;
mod watch;
mod wire;

pub use layout::FEATURES;
pub use pavo_resp::Value;
pub use priority::Rule;
pub use repair::RepairReport;
pub use server::Server;
pub use session::Session;
pub use settings::{SettingError, Settings};
pub use start::{StartError, start, start_with};
pub use stats::Latency;
pub use table::reference as command_reference;
pub use transfer::verify_dump;

/// What a module of commands needs.
mod prelude {
    pub(crate) use crate::args::{Args, OwnedArgs};
    pub(crate) use crate::call::{Call, Env};
    pub(crate) use crate::effects::event;
    pub(crate) use crate::error::{Error, NO_SUCH_KEY, NOT_FLOAT, NOT_INTEGER, Result, SYNTAX, WRONG_TYPE, lossy};
    pub(crate) use crate::layout::{Entry, Head, Kind, element_key, prefix_end};
    pub(crate) use crate::number::reply_double;
    pub(crate) use crate::scan::Scan;
    pub(crate) use crate::settings::Id;
    pub(crate) use crate::table::flag::*;
    pub(crate) use crate::table::{Command, Keys};
    pub(crate) use crate::{blob, glob, limits, number};
    pub(crate) use alloc::string::{String, ToString};
    pub(crate) use alloc::vec::Vec;
    pub(crate) use alloc::{format, vec};
    pub(crate) use pavo_resp::{Digits, Reply, parse_integer};
    pub(crate) use pavo_store::{Direction, Record};
}
