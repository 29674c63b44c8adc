//! What waits to be sent on one link of the bus.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use pavo_api::memory::{Account, Purpose};
use pavo_api::sync::SpinLock;
use pavo_api::{FiberId, runtime};

pub struct Outbox {
    messages: SpinLock<(VecDeque<Arc<[u8]>>, usize)>,
    /// Pays for those and for what the link has read. It is closed with the link.
    pub account: Account,
    fiber: AtomicU64,
}

impl AsRef<Account> for Outbox {
    fn as_ref(&self) -> &Account {
        &self.account
    }
}

impl Outbox {
    pub fn new() -> Arc<Self> {
        let account = Account::new(runtime().budget());
        Arc::new(Self { messages: SpinLock::default(), account, fiber: AtomicU64::new(0) })
    }

    /// Makes the calling fiber the one that is woken.
    pub fn adopt_fiber(&self) {
        self.fiber.store(runtime().current().0, SeqCst);
    }

    fn wake(&self) {
        if let fiber @ 1.. = self.fiber.load(Relaxed) {
            runtime().unpark(FiberId(fiber));
        }
    }

    pub fn close(&self) {
        self.account.close();
        self.wake();
    }

    pub fn bytes(&self) -> usize {
        self.messages.lock().1
    }

    /// Says whether there was memory for it, within `max_bytes`.
    pub fn post(&self, message: Arc<[u8]>, max_bytes: usize) -> bool {
        let fits = self.bytes() + message.len() <= max_bytes && self.account.take(message.len(), Purpose::Delivery);
        if fits {
            let mut messages = self.messages.lock();
            messages.1 += message.len();
            messages.0.push_back(message);
            drop(messages);
            self.wake();
        }
        fits
    }

    pub fn front(&self) -> Option<Arc<[u8]>> {
        self.messages.lock().0.front().cloned()
    }

    pub fn pop_front(&self) {
        let mut messages = self.messages.lock();
        let sent = messages.0.pop_front();
        let len = sent.as_ref().map_or(0, |message| message.len());
        messages.1 -= len;
        drop(messages);
        self.account.give_back(len);
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        self.account.give_back_all();
    }
}
