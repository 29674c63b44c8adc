//! What each core keeps for itself, so that a read writes to no memory that another core's reads use.
//!
//! A core's view is set and cleared only under [`Store::state`], and all are cleared whenever the version or the epoch
//! changes. So a view that is present is the newest, and an idle core keeps nothing old alive.

use crate::batch::Batch;
use crate::packing::Packer;
use crate::places::Places;
use crate::space::Epoch;
use crate::store::{State, Store};
use crate::version::Version;
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::sync::SpinLock;

/// A version, and the epoch that keeps its segments from being reused. Its count of holders has a line to itself.
#[repr(align(128))]
pub(crate) struct View {
    pub epoch: Arc<Epoch>,
    pub version: Version,
}

pub(crate) struct Local {
    view: SpinLock<Option<Arc<View>>>,
    /// Counts down with each lookup that needs no device, and is wound up by one that does.
    pub coldness: AtomicU32,
    /// Of the runs, since boot. It wraps.
    pub searches: AtomicU32,
    /// Empty buffers, so that a small batch allocates nothing.
    pub spare_batch: SpinLock<Batch>,
    pub spare_packer: SpinLock<Option<Box<Packer>>>,
    pub places: Places,
}

impl Local {
    pub fn new(l0_bytes: usize) -> Self {
        Self {
            view: SpinLock::new(None),
            coldness: AtomicU32::new(1),
            searches: AtomicU32::new(0),
            spare_batch: SpinLock::default(),
            spare_packer: SpinLock::new(None),
            places: Places::new(l0_bytes),
        }
    }

    #[inline]
    pub fn count_searches(&self, count: u32) {
        self.searches.store(self.searches.load(Relaxed).wrapping_add(count), Relaxed);
    }
}

impl Store {
    #[inline(always)]
    pub(crate) fn view(&self) -> Arc<View> {
        let cached = self.cores.local().view.lock().clone();
        cached.unwrap_or_else(|| self.renew_view())
    }

    #[cold]
    fn renew_view(&self) -> Arc<View> {
        let state = self.state.lock();
        let view = Arc::new(View { epoch: state.space.epoch.clone(), version: Version::clone(&state.version) });
        *self.cores.local().view.lock() = Some(view.clone());
        view
    }

    /// A view with every batch so far and no table that still changes, and the size of the table that it has. There is
    /// none while L0 cannot be spilled.
    pub(crate) fn fixed_view(&self) -> Option<(Arc<View>, usize)> {
        let last = self.last_lsn();
        self.room.wait(|| {
            let mut state = self.state.lock();
            if state.ended.is_some() || state.spill_error.is_some() || !state.is_accepting || state.is_tight() {
                return Some(None);
            }
            if state.frozen.is_none() && state.active.batches > 0 {
                self.freeze(&mut state);
            }
            let is_whole = state.active.batches == 0 || state.frozen.as_ref().is_some_and(|it| it.end.lsn >= last);
            is_whole.then(|| {
                let version = Version { active: Arc::default(), ..Version::clone(&state.version) };
                let table_bytes = state.frozen.as_ref().map_or(0, |frozen| frozen.size.bytes);
                Some((Arc::new(View { epoch: state.space.epoch.clone(), version }), table_bytes))
            })
        })
    }

    /// The state is asked for as proof that its lock is held.
    pub(crate) fn forget_views(&self, _: &State) {
        self.cores.iter().for_each(|core| *core.view.lock() = None);
    }
}
