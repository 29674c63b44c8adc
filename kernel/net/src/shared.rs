//! What all engines have in common. It changes only when a connection opens or closes.

use crate::backlog::Backlogs;
use crate::steering::Steering;
use core::sync::atomic::{AtomicU64, AtomicUsize};
use pavo_api::cores::Padded;
use pavo_api::runtime;
use pavo_api::sync::SpinLock;

pub struct Shared {
    pub cores: usize,
    pub memory_bytes: u64,
    pub steering: Padded<Steering>,
    pub backlogs: SpinLock<Backlogs>,
    /// The memory that all connections hold.
    pub held_bytes: AtomicU64,
    /// Handshakes in progress on all cores.
    pub half_open: AtomicUsize,
}

impl Shared {
    pub fn new(cores: usize, memory_bytes: u64) -> Self {
        Self {
            cores,
            memory_bytes,
            steering: Padded(Steering::new(cores, runtime().random_u64())),
            backlogs: SpinLock::default(),
            held_bytes: AtomicU64::new(0),
            half_open: AtomicUsize::new(0),
        }
    }
}
