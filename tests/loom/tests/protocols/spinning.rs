//! The spin locks and the wait queue.

use crate::machine::{Data, explore};
use crate::sync::{ReadMostly, SpinLock, WaitQueue, is_held_here};
use loom::sync::atomic::AtomicBool;
use loom::sync::atomic::Ordering::Relaxed;

#[test]
fn a_spin_lock_orders_its_holders_and_knows_their_cores() {
    fn increment(lock: &SpinLock<Data>) {
        assert!(!is_held_here(lock));
        let data = lock.lock();
        assert!(is_held_here(lock));
        data.increment();
    }
    explore(5, SpinLock::default, [increment, increment], |lock| assert_eq!(lock.lock().get(), 2));
}

#[test]
fn a_read_mostly_lock_orders_a_writer_with_readers_on_every_core() {
    fn write_then_read(lock: &ReadMostly<Data>) {
        lock.lock().increment();
        assert!(lock.read().get() > 0);
    }
    explore(4, ReadMostly::default, [write_then_read; 2], |lock| assert_eq!(lock.read().get(), 2));
}

#[test]
fn a_wait_queue_loses_no_wake_even_for_a_relaxed_condition() {
    type Shared = (WaitQueue, AtomicBool);
    fn wait((queue, is_set): &Shared) {
        queue.wait(|| is_set.load(Relaxed).then_some(()));
    }
    fn wake((queue, is_set): &Shared) {
        is_set.store(true, Relaxed);
        queue.wake_all();
    }
    explore(5, Shared::default, [wait, wake], wait);
}
