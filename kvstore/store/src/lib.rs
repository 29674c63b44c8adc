//! An ordered, transactional key-value store on a mapped volume.
//!
//! A batch goes to the log and to L0, a table in memory. One background fiber spills L0 into levels of copy-on-write
//! B-trees, commits them, and collects garbage. `docs/format.md` has the layout, and `docs/durability.md` the reasons
//! why it survives a power cut.
//!
//! The store has no key locks. Its caller sees to it that two open transactions never write the same key.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod address;
mod admission;
mod batch;
mod blob;
mod body;
mod check;
pub mod class;
mod codec;
mod cursor;
mod engine;
mod error;
mod findings;
mod insist;
pub mod limits;
mod local;
mod log;
mod lookup;
mod manifest;
mod memtable;
mod open;
mod options;
mod pairs;
mod raw;
mod space;
mod stats;
mod store;
mod superblock;
mod tree;
mod txn;
mod value;
mod write;

pub use address::Lsn;
pub use admission::Growth;
pub use batch::{Floor, Savepoint};
pub use body::Held;
pub use check::{Progress, Report, check};
pub use cursor::{Cursor, Direction};
pub use engine::{GivenUp, Isolated, ScrubStatus, has_tentative_change};
pub use error::{Error, OpenError};
pub use log::{Salvage, Stranded};
pub use open::{LogLoss, read_note};
pub use options::Options;
pub use stats::{LevelStats, SnapshotInfo, StoreStats};
pub use store::Store;
pub use superblock::{Contents, FORMAT_VERSION, format, probe, probe_device};
pub use tree::Gap;
pub use txn::Txn;
pub use value::Record;
