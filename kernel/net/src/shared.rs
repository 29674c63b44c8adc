//! What all engines have in common. It changes only when a connection opens or closes.

use crate::backlog::Backlogs;
use crate::steering::Steering;
use alloc::sync::Arc;
use core::sync::atomic::{AtomicU64, AtomicUsize};
use pavo_api::cores::Padded;
use pavo_api::memory::Budget;
use pavo_api::runtime;
use pavo_api::sync::SpinLock;

pub struct Shared {
    pub cores: usize,
    pub budget: Arc<Budget>,
    pub steering: Padded<Steering>,
    pub backlogs: SpinLock<Backlogs>,
    /// The memory that all connections hold.
    pub held_bytes: AtomicU64,
    /// Handshakes in progress on all cores.
    pub half_open: AtomicUsize,
}

impl Shared {
    pub fn new(cores: usize, budget: Arc<Budget>) -> Self {
        Self {
            cores,
            budget,
            steering: Padded(Steering::new(cores, runtime().random_u64())),
            backlogs: SpinLock::default(),
            held_bytes: AtomicU64::new(0),
            half_open: AtomicUsize::new(0),
        }
    }
}
