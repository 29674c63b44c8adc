//! What all engines have in common. It changes only when a connection opens or closes, or the network does.

use crate::assignment::Assignment;
use crate::backlog::Backlogs;
use crate::exchange::Exchanges;
use crate::neighbours::Neighbours;
use crate::steering::Steering;
use alloc::sync::Arc;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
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
    pub neighbours: SpinLock<Neighbours>,
    pub exchanges: SpinLock<Exchanges>,
    assignment: SpinLock<Arc<Assignment>>,
    /// Goes up when the assignment changes, or a neighbour that is in use does. It is never 0.
    edition: Padded<AtomicU64>,
}

impl Shared {
    pub fn new(cores: usize, budget: Arc<Budget>, assignment: Assignment) -> Self {
        Self {
            cores,
            budget,
            steering: Padded(Steering::new(cores, runtime().random_u64())),
            backlogs: SpinLock::default(),
            held_bytes: AtomicU64::new(0),
            half_open: AtomicUsize::new(0),
            neighbours: SpinLock::new(Neighbours::new(runtime().random_u64())),
            exchanges: SpinLock::default(),
            assignment: SpinLock::new(Arc::new(assignment)),
            edition: Padded(AtomicU64::new(1)),
        }
    }

    pub fn assignment(&self) -> Arc<Assignment> {
        self.assignment.lock().clone()
    }

    pub fn assign(&self, assignment: Assignment) {
        let assignment = Arc::new(assignment);
        let _old = core::mem::replace(&mut *self.assignment.lock(), assignment);
        self.note_change();
    }

    #[inline]
    pub fn edition(&self) -> u64 {
        self.edition.load(Ordering::Acquire)
    }

    pub fn note_change(&self) {
        self.edition.fetch_add(1, Ordering::Release);
    }
}
