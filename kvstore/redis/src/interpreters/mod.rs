//! What is kept between scripts, and which scripts are running.

pub mod cache;
mod libraries;
mod pool;
mod roster;

use alloc::sync::Arc;
use core::sync::atomic::AtomicU64;
pub use libraries::{Libraries, Library, handle_prefix, name_of, split_shebang};
use pavo_api::runtime;
use pavo_api::sync::SpinLock;
pub use pool::{Interpreter, Kept};
pub use roster::{Roster, Running};

pub struct Scripts {
    memory_bytes: usize,
    pub cache: SpinLock<cache::Cache>,
    /// `None` until the first use after a start.
    pub libraries: SpinLock<Option<Arc<Libraries>>>,
    pub loads: AtomicU64,
    pub kept: SpinLock<Kept>,
    pub roster: Roster,
}

impl Default for Scripts {
    fn default() -> Self {
        Self {
            memory_bytes: runtime().stats().memory_bytes as usize,
            cache: SpinLock::default(),
            libraries: SpinLock::default(),
            loads: AtomicU64::new(0),
            kept: SpinLock::default(),
            roster: Default::default(),
        }
    }
}

impl Scripts {
    /// A share of the machine's memory, in bytes.
    pub fn part(&self, divisor: usize) -> usize {
        self.memory_bytes / divisor
    }
}
