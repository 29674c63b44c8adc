//! Notifications that are lost on purpose, for tests: the boot setting `lose=`.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicU64};

/// What can be lost: the doorbells of one kind of ring, or every device's interrupts.
#[derive(Clone, Copy)]
pub enum Channel {
    NetRx,
    NetTx,
    NvmeAdmin,
    NvmeIo,
    VirtioDisk,
    Interrupts,
}

/// In the order of [`Channel`].
const NAMES: [&str; 6] = ["net-rx", "net-tx", "nvme-admin", "nvme-io", "virtio-disk", "interrupts"];

static LOSSY: AtomicU8 = AtomicU8::new(0);
static LOST_DOORBELLS: AtomicU64 = AtomicU64::new(0);

/// A set of channels.
#[derive(Clone, Copy)]
pub struct Losses(u8);

impl Losses {
    pub const EXPECTED: &str = "a list of net-rx, net-tx, nvme-admin, nvme-io, virtio-disk or interrupts";

    pub fn parse(list: &str) -> Option<Self> {
        let add = |set: u8, name: &str| Some(set | 1 << NAMES.iter().position(|&known| known == name)?);
        list.split(',').try_fold(0, add).map(Self)
    }

    /// Applies to the devices that are started afterwards.
    pub fn start(self) {
        LOSSY.store(self.0, Relaxed);
    }
}

impl Channel {
    pub(crate) fn is_lossy(self) -> bool {
        LOSSY.load(Relaxed) >> self as u8 & 1 != 0
    }
}

pub(crate) fn count_lost_doorbell() {
    LOST_DOORBELLS.fetch_add(1, Relaxed);
}

pub fn lost_doorbells() -> u64 {
    LOST_DOORBELLS.load(Relaxed)
}
