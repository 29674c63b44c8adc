//! The scripts that are running.

use crate::prelude::OwnedArgs;
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};
use pavo_api::Instant;
use pavo_api::sync::SpinLock;
use pavo_lua::Passing;

pub struct Running {
    pub passing: Passing,
    pub started: Instant,
    /// Once it is known: the function's name, and the start of the command that called it.
    pub function: spin::Once<(String, OwnedArgs)>,
    pub is_busy: AtomicBool,
    pub has_written: AtomicBool,
    /// It changes libraries. That makes the server busy only after a while, and is not killed before.
    pub is_change: AtomicBool,
    pub is_killed: AtomicBool,
}

#[derive(Default)]
pub struct Roster {
    /// By their clients' ids.
    pub running: SpinLock<BTreeMap<u64, Arc<Running>>>,
    /// How many of them are not waiting for memory.
    pub active: AtomicUsize,
    pub shared_bytes: AtomicUsize,
    /// How many are busy. The server's alert changes under this lock.
    pub busy: SpinLock<usize>,
}

impl Roster {
    /// The busy scripts, or else the one that began first.
    pub fn slowest(&self) -> Vec<Arc<Running>> {
        let running = self.running.lock();
        let mut slowest: Vec<_> = running.values().filter(|script| script.is_busy.load(Relaxed)).cloned().collect();
        if slowest.is_empty() {
            let scripts = running.values().filter(|script| !script.is_change.load(Relaxed));
            slowest.extend(scripts.min_by_key(|script| script.started).cloned());
        }
        slowest
    }
}
