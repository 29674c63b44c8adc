//! Remembers that a write found no room on the volume, until room has been made.
//!
//! The store calls itself full only while it refuses every write. A large value is refused long before that.

use pavo_api::sync::SpinLock;
use pavo_store::Store;

/// Room has been made once this share of the data has been deleted, or as much has been written after all.
const RELIEF_DIVISOR: u64 = 16;
const RELIEF_MAX_BYTES: u64 = 16 << 20;

struct Space {
    volume_bytes: u64,
    data_bytes: u64,
    written_bytes: u64,
    snapshots: u64,
}

impl Space {
    fn of(store: &Store) -> Self {
        let (stats, data_bytes) = (store.stats(), store.fill().data_bytes);
        let (volume_bytes, written_bytes) = (stats.volume_size_bytes, stats.user_bytes);
        Self { volume_bytes, data_bytes, written_bytes, snapshots: stats.snapshots }
    }

    fn has_eased_since(&self, then: &Self) -> bool {
        let relief_bytes = (then.data_bytes / RELIEF_DIVISOR).min(RELIEF_MAX_BYTES);
        self.volume_bytes > then.volume_bytes
            || self.snapshots < then.snapshots
            || self.data_bytes + relief_bytes <= then.data_bytes
            || self.written_bytes >= then.written_bytes + relief_bytes
    }
}

/// The space at the latest refusal.
#[derive(Default)]
pub struct Shortage(SpinLock<Option<Space>>);

impl Shortage {
    pub fn note(&self, store: &Store) {
        let now = Space::of(store);
        *self.0.lock() = Some(now);
    }

    pub fn lasts(&self, store: &Store) -> bool {
        let now = Space::of(store);
        let mut refused = self.0.lock();
        refused.take_if(|then| now.has_eased_since(then));
        refused.is_some()
    }
}
