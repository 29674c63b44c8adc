//! One batch of work on the data, and what all batches share.

mod batch;
mod dataset;
mod debris;
mod events;
mod eviction;
mod expiry;
pub mod identity;
mod keys;
pub mod libraries;
mod listing;
mod priorities;
mod recency;
mod reclaiming;
mod removals;
mod staging;
pub mod undo;
mod waits;

pub(crate) use batch::Effect;
pub use batch::{Db, Ended, Interrupt, Mark, Role, Scratch, pace_comparison, unix_millis};
pub use dataset::{Dataset, Setting};
pub use debris::Reclaimer;
pub use events::{Event, Interest, What};
pub use eviction::{Hand, Order, Policy, Victim};
pub use expiry::{Deadlines, Due};
pub use keys::check_key;
pub use listing::KeyRange;
pub use priorities::PrefixRules;
pub use recency::Recency;
pub use reclaiming::Sweeper;
pub use removals::{Removals, Unfinished};
pub use staging::{Staged, StagedId, Upload, chunk_key};
pub use waits::Fingerprint;
