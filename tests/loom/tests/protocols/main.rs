//! The product's locks and lock-free protocols, under every interleaving and memory order that loom can reach.
//!
//! The modules with a `path` are the real source files. This crate stands in for `core`'s atomics, and for the rest of
//! the crates that those files belong to.

#![allow(dead_code, reason = "the source files have more in them than their protocols")]

extern crate alloc;
extern crate pavo_loom as core;
extern crate self as pavo_api;

#[path = "../../../../kvstore/redis/src/locks/mod.rs"]
mod locks;
#[path = "../../../../kernel/api/src/mapping.rs"]
mod mapping;
#[path = "../../../../kernel/api/src/read_mostly.rs"]
mod read_mostly;
#[path = "../../../../kernel/api/src/sync.rs"]
mod sync;
#[path = "../../../../kvstore/redis/src/stats/tally.rs"]
mod tally;

mod global;
mod holds;
mod machine;
mod spinning;
mod stand_ins;
mod totals;

use machine::{FiberId, Instant, runtime};
use stand_ins::*;
