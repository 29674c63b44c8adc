//! The sessions that clients can resume. The oldest go first.

use crate::limits::SESSIONS_MEMORY_DIVISOR;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::fmt;
use core::time::Duration;
use pavo_api::sync::SpinLock;
use pavo_api::{Instant, memory, runtime};
use rustls::server::StoresServerSessions;

/// An entry's two copies of its id, and its places in the map and the queue.
const ENTRY_BYTES: usize = 256;

#[derive(Clone, Copy)]
pub struct SessionLimits {
    pub count: usize,
    pub lifetime: Duration,
}

#[derive(Default)]
struct Kept {
    by_id: BTreeMap<Vec<u8>, (Instant, Vec<u8>)>,
    /// Each id with its bytes, which count until it leaves here.
    by_age: VecDeque<(Vec<u8>, usize)>,
    bytes: usize,
}

pub struct Sessions {
    limits: SessionLimits,
    max_bytes: usize,
    kept: SpinLock<Kept>,
}

impl Sessions {
    pub fn new(limits: SessionLimits) -> Self {
        let max_bytes = (runtime().stats().memory_bytes / SESSIONS_MEMORY_DIVISOR) as usize;
        Self { limits, max_bytes, kept: SpinLock::default() }
    }

    fn if_fresh(&self, (made, session): (Instant, Vec<u8>)) -> Option<Vec<u8>> {
        (runtime().now().since(made) < self.limits.lifetime).then_some(session)
    }
}

impl StoresServerSessions for Sessions {
    fn put(&self, id: Vec<u8>, session: Vec<u8>) -> bool {
        memory::unmetered(|| {
            let (mut kept, bytes) = (self.kept.lock(), ENTRY_BYTES + session.capacity());
            kept.bytes += bytes;
            kept.by_age.push_back((id.clone(), bytes));
            kept.by_id.insert(id, (runtime().now(), session));
            while (kept.bytes > self.max_bytes || kept.by_age.len() > self.limits.count)
                && let Some((oldest, bytes)) = kept.by_age.pop_front()
            {
                kept.bytes -= bytes;
                kept.by_id.remove(&oldest);
            }
            true
        })
    }

    fn get(&self, id: &[u8]) -> Option<Vec<u8>> {
        self.if_fresh(self.kept.lock().by_id.get(id)?.clone())
    }

    fn take(&self, id: &[u8]) -> Option<Vec<u8>> {
        self.if_fresh(self.kept.lock().by_id.remove(id)?)
    }

    fn can_cache(&self) -> bool {
        true
    }
}

impl fmt::Debug for Sessions {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Sessions")
    }
}
