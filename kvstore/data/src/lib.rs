//! Redis's data types in the store. It knows no client, reply or command.
//!
//! A [`Dataset`] is all the databases of a volume, and a [`Db`] is one batch of work on them. The functions in [`types`]
//! take a `Db`, keys and values, and return values. There are no locks here: the caller sees to it that nobody else
//! changes a batch's keys while it runs.
//!
//! Each of these uses only those below it:
//!
//! - `open.rs`: from a volume to a dataset that is ready for use.
//! - `rdb/`: dumps and `DUMP` payloads, in and out.
//! - `repair/`: gives up what damage has cost.
//! - `reclaimer.rs`: deletes the debris of large removals.
//! - `batches.rs`: runs a batch to its end, with the removals that it leaves unfinished.
//! - `types/`: a module for each type, and what the collections share.
//! - `prelude.rs`: what those need.
//! - `db/`: keys, deadlines, the staging of large values, and reclaiming.
//! - `codec/`: how keys, heads and fields lie in the store.
//! - `number.rs`: floating-point numbers as text.
//! - `error.rs`, `limits.rs`: why work is refused.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod batches;
pub mod codec;
pub mod db;
mod error;
pub mod limits;
pub mod number;
mod open;
mod prelude;
pub mod rdb;
mod reclaimer;
pub mod repair;
pub mod types;

pub use codec::FEATURES;
pub use db::{Dataset, Db, Role, Setting};
pub use error::{Error, NO_SUCH_KEY, NOT_FLOAT, NOT_INTEGER, Result, WRONG_TYPE, lossy};
pub use open::Opened;
