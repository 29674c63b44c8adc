//! `core`, with loom's atomics in place of the real ones.
//!
//! The tests import this crate under the name `core`, and so compile the product's source files as they are.

mod atomic;

pub use atomic::stock_up;
pub use core::{cell, hint, iter, marker, mem, ops, ptr, time};

pub mod sync {
    pub mod atomic {
        pub use crate::atomic::{AtomicU8, AtomicU32, AtomicU64};
        pub use loom::sync::atomic::{Ordering, fence};
    }
}
