//! The data types. docs/data-layout.md draws each.
//!
//! A function here opens its keys, works on them and saves them. Nothing of a value stays in memory between batches.

pub mod ahead;
pub mod collection;
pub mod combine;
pub mod dictionary;
pub mod geo;
pub mod hash;
pub mod keys;
pub mod list;
pub(crate) mod salvage;
pub mod sample;
pub mod set;
pub mod sort;
pub mod sorted_set;
pub mod stream;
pub mod string;
pub(crate) mod upkeep;

use crate::codec::{ELEMENT_PREFIX_BYTES, Head, Kind};
use alloc::vec::Vec;

/// Takes the items of a result that may be too large to return: each is some bytes, and what goes with them.
pub trait Sink<With = ()> {
    /// Comes first, with the number of items unless the function says that it is not known. An edit that outgrows its
    /// batch starts again, and the items so far are then void.
    fn start(&mut self, count: u64);

    fn put(&mut self, bytes: &[u8], with: With);
}

impl<With> Sink<With> for Vec<(Vec<u8>, With)> {
    fn start(&mut self, _: u64) {
        self.clear();
    }

    fn put(&mut self, bytes: &[u8], with: With) {
        self.push((bytes.into(), with));
    }
}

/// Whether a record's body is users' bytes. A collection's own record and its nodes are read and written by most of its
/// commands, which compression would slow.
pub fn is_compressible(key: &[u8], head: &[u8]) -> bool {
    match key {
        [b'k', ..] => Head::decode(head).is_ok_and(|head| head.kind == Kind::String),
        [b'e', ..] => key.get(ELEMENT_PREFIX_BYTES) != Some(&(collection::space::Tag::Node as u8)),
        _ => false,
    }
}
