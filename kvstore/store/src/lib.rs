//! An ordered, transactional key-value store on a mapped volume.
//!
//! A batch goes to the log and to L0, a table in memory. One background fiber spills L0 into runs, which are
//! copy-on-write B-trees, compacts and commits them, and collects garbage. `docs/format.md` has the layout, and `docs/durability.md`
//! the reasons why it survives a power cut.
//!
//! The store has no key locks. Its caller sees to it that two open transactions never write the same key.
//!
//! Its layers, highest first:
//!
//! - `open.rs`: starts the store on a volume.
//! - `stats.rs`: figures for `INFO` and the console.
//! - `sampling.rs`: keys at random.
//! - `warming.rs`: fills the processor's cache for several lookups at once.
//! - `txn.rs`, `cursor.rs`: transactions, and their ordered view of the keys.
//! - `store.rs`, `engine/`, `write.rs`, `admission.rs`, `flusher.rs`, `lookup.rs`, `body.rs`, `local.rs`,
//!   `patching.rs`, `findings.rs`: the running store. Readers, writers, the flusher and the background fiber share one
//!   state.
//! - `check.rs`: verifies a volume.
//! - `recovery.rs`: finds the segments in use, and how far the log is whole.
//! - `manifest.rs`: all that a commit makes durable.
//! - `superblock.rs`: what leads to the manifest.
//! - `version.rs`: L0 and the levels at one time.
//! - `recent.rs`: which runs a lookup can skip.
//! - `places.rs`: where keys were lately found.
//! - `draft.rs`: a body that notes how it is edited.
//! - `batch.rs`: writes that are not yet committed.
//! - `log/`: every batch in order, and the bodies too large for a leaf.
//! - `packing.rs`: compresses bodies.
//! - `memtable/`: L0.
//! - `tree/`: one run.
//! - `space/`: what each segment is used for, and how much of it is live.
//! - `blob.rs`: metadata that is written twice.
//! - `raw.rs`: reads past the cache.
//! - `insist.rs`: tells damage from a read that failed in passing.
//! - `value.rs`: what the index holds for a key.
//! - `hunks.rs`: how one body differs from another.
//! - `address.rs`: segments, links and LSNs.
//! - `error.rs`: what can go wrong.
//! - `options.rs`: what the caller chooses.
//! - `class.rs`: the kinds of block.
//! - `direction.rs`: forward and backward.
//! - `pairs.rs`: a list of keys, each with some bytes.
//! - `codec.rs`: integers and byte strings on the volume.
//! - `limits.rs`: every limit.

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
mod direction;
mod draft;
mod engine;
mod error;
mod findings;
mod flusher;
mod hunks;
mod insist;
pub mod limits;
mod local;
mod log;
mod lookup;
mod manifest;
mod memtable;
mod open;
mod options;
mod packing;
mod pairs;
mod patching;
mod places;
mod raw;
mod recent;
mod recovery;
mod sampling;
mod space;
mod stats;
mod store;
mod superblock;
mod tree;
mod txn;
mod value;
mod version;
mod warming;
mod write;

pub use address::Lsn;
pub use admission::Growth;
pub use batch::{Floor, Savepoint};
pub use body::Held;
pub use check::{Progress, Report, check};
pub use cursor::Cursor;
pub use direction::Direction;
pub use draft::Draft;
pub use engine::{GivenUp, Isolated, ScrubStatus, has_tentative_change};
pub use error::{Error, OpenError};
pub use log::{Salvage, Stranded};
pub use options::Options;
pub use recovery::{LogLoss, read_note};
pub use stats::{Fill, LevelStats, SnapshotInfo, StoreStats};
pub use store::Store;
pub use superblock::{Contents, format, probe, probe_device};
pub use tree::Gap;
pub use txn::Txn;
pub use value::Record;
