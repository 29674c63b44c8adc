//! The Redis wire protocol, with no I/O in it.
//!
//! [`Requests`] is a connection's input buffer and parser. [`Reply`] is its output buffer, in RESP2 or RESP3.
//! Both ask an [`Allowance`] before they grow.

#![no_std]

extern crate alloc;

mod inline;
mod reader;
mod reply;
mod request;
mod value;

pub use reply::{Aggregate, Protocol, Reply};
pub use request::{LINE_MAX_BYTES, Limits, ProtocolError, Request, Requests, Span, Stop};
pub use value::{Token, Value};

/// Why a buffer wants to grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Reply,
    Request,
    /// It can do without, and must not wait.
    Speed,
}

/// Decides how much memory a connection's buffers may have. What is not given back lapses with the allowance.
pub trait Allowance: Send + Sync {
    /// Asks for `bytes` more. It may wait.
    fn take_for(&self, need: Need, bytes: usize) -> bool;

    fn take(&self, bytes: usize) -> bool {
        self.take_for(Need::Reply, bytes)
    }

    fn give_back(&self, bytes: usize);

    /// A reply has lost some of its bytes, so whoever is producing it may as well stop.
    fn note_overflow(&self) {}
}

/// An allowance that refuses nothing.
pub struct Unlimited;

impl Allowance for Unlimited {
    fn take_for(&self, _: Need, _: usize) -> bool {
        true
    }

    fn give_back(&self, _: usize) {}
}

/// Makes room for `more` items, if the allowance and the heap both agree.
#[inline]
pub fn reserve<T>(items: &mut alloc::vec::Vec<T>, more: usize, need: Need, allowance: &dyn Allowance) -> bool {
    items.capacity() - items.len() >= more || grow(items, more, need, allowance)
}

#[cold]
fn grow<T>(items: &mut alloc::vec::Vec<T>, more: usize, need: Need, allowance: &dyn Allowance) -> bool {
    let old = items.capacity();
    // Large buffers grow in smaller steps, so that little of an allowance goes unused.
    let step = if old * size_of::<T>() < 256 << 10 { old.max(256 / size_of::<T>()) } else { old / 4 };
    let new = items.len().saturating_add(more).max(old + step);
    let bytes = (new - old).saturating_mul(size_of::<T>());
    if !allowance.take_for(need, bytes) {
        return false;
    }
    let grown = items.try_reserve_exact(new - items.len()).is_ok();
    if !grown {
        allowance.give_back(bytes);
    }
    grown
}

/// Gives up capacity beyond `keep` items and those in use.
#[inline]
pub fn shrink<T>(items: &mut alloc::vec::Vec<T>, keep: usize, allowance: &dyn Allowance) {
    let old = items.capacity();
    if old > keep {
        items.shrink_to(keep);
        allowance.give_back((old - items.capacity()) * size_of::<T>());
    }
}
