//! Who watches which keys. A watcher joins under the key's lock, so a writer that holds it sees every watcher.

use crate::clients::{Client, Peer};
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Bound;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use pavo_api::sync::SpinLock;
use pavo_api::turn;
use pavo_data::limits::DATABASES;

type ByKey<T> = BTreeMap<Vec<u8>, Vec<Arc<T>>>;

/// Those interested in each key of each database, in the order they came.
pub struct KeyLists<T> {
    count: AtomicUsize,
    lists: SpinLock<[ByKey<T>; DATABASES]>,
}

impl<T> Default for KeyLists<T> {
    fn default() -> Self {
        Self { count: AtomicUsize::new(0), lists: SpinLock::default() }
    }
}

fn pace(key: &[u8]) {
    turn::spend(turn::STEP_WORK + key.len());
}

impl<T> KeyLists<T> {
    #[inline]
    pub fn any(&self) -> bool {
        self.count.load(Relaxed) != 0
    }

    pub fn has(&self, db: usize, key: &[u8]) -> bool {
        self.lists.lock()[db].contains_key(key)
    }

    /// Takes the lock for each key.
    pub fn keys(&self, db: usize) -> impl Iterator<Item = Vec<u8>> {
        let first_in = move |from: Bound<&[u8]>| {
            let key = self.lists.lock()[db].range::<[u8], _>((from, Bound::Unbounded)).next()?.0.clone();
            pace(&key);
            Some(key)
        };
        core::iter::successors(first_in(Bound::Unbounded), move |last| first_in(Bound::Excluded(last)))
    }

    pub fn of(&self, db: usize, key: &[u8]) -> Vec<Arc<T>> {
        self.lists.lock()[db].get(key).cloned().unwrap_or_default()
    }

    /// Says whether `member` is new to this key.
    pub fn join(&self, db: usize, key: &[u8], member: &Arc<T>) -> bool {
        pace(key);
        let mut lists = self.lists.lock();
        let list = lists[db].entry(key.into()).or_default();
        let is_new = !list.iter().any(|other| Arc::ptr_eq(other, member));
        if is_new {
            list.push(member.clone());
            self.count.fetch_add(1, Relaxed);
        }
        is_new
    }

    pub fn leave(&self, db: usize, key: &[u8], member: &Arc<T>) {
        pace(key);
        let mut lists = self.lists.lock();
        let Some(list) = lists[db].get_mut(key) else { return };
        if let Some(index) = list.iter().position(|other| Arc::ptr_eq(other, member)) {
            list.remove(index);
            self.count.fetch_sub(1, Relaxed);
        }
        if list.is_empty() {
            lists[db].remove(key);
        }
    }
}

pub type Watchers = KeyLists<Peer>;

impl Watchers {
    pub fn touch(&self, db: usize, key: &[u8]) {
        pace(key);
        // Under the lock, so that a client which has left cannot be marked after it has cleared its mark.
        self.lists.lock()[db].get(key).into_iter().flatten().for_each(|peer| peer.is_dirty.store(true, SeqCst));
    }

    pub fn touch_all(&self) {
        (0..DATABASES).for_each(|db| self.keys(db).for_each(|key| self.touch(db, &key)));
    }

    pub fn forget(&self, client: &mut Client) {
        for watched in core::mem::take(&mut client.watched) {
            self.leave(watched.db, &watched.key, &client.peer);
        }
        client.peer.is_dirty.store(false, SeqCst);
    }
}
