//! What is kept between scripts, and which scripts are running.

pub mod cache;
mod libraries;
mod pool;
mod roster;

use crate::prelude::{BY_FUNCTION_NAME, BY_SHA, Row};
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

impl Scripts {
    /// Whether the script or function of an `EVAL`, `EVALSHA` or `FCALL` is known to have the flag `no-writes`.
    #[cold]
    pub fn declares_no_writes(&self, row: &Row, script: &[u8]) -> bool {
        if row.has(BY_SHA) {
            let sha = cache::Sha::try_from(script).map(|sha| sha.map(|digit| digit.to_ascii_lowercase()));
            sha.ok().and_then(|sha| self.cache.lock().get(&sha)).is_some_and(|it| it.declares_writes == Some(false))
        } else if row.has(BY_FUNCTION_NAME) {
            let set = self.libraries.lock().clone();
            set.as_ref()
                .and_then(|set| set.find(script))
                .is_some_and(|(_, it)| it.flags.iter().any(|flag| flag == "no-writes"))
        } else {
            let lists = split_shebang(script)
                .into_iter()
                .flat_map(|(words, _)| words)
                .filter_map(|word| word.strip_prefix(b"flags="));
            lists.flat_map(|list| list.split(|&byte| byte == b',')).any(|flag| flag == b"no-writes")
        }
    }
}
