//! How the data lies in the store, and the listpack, whose sizes decide where a stream's runs end.

pub mod atom;
pub(crate) mod fields;
mod head;
mod keys;
pub mod listpack;
mod slot;

pub use head::{Entry, HAS_DEBRIS, HAS_DUE, Head, Kind, Listing, NEED_SHIFT, Need, UNFINISHED};
pub use keys::*;
pub use slot::{hash_tag, slot_of};
