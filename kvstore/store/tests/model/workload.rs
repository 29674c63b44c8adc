//! What the simulated clients do, each step checked against the model as it happens.

use crate::history::{Contents, History, Value, Writes};
use crate::pick;
use pavo_api::runtime;
use pavo_sim::{Rng, random};
use pavo_store::{Direction, Error, Lsn, Record, Store, Txn};
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

/// Keys come in groups, and a client locks a whole group, as the Redis layer locks a collection.
const GROUPS: u8 = 6;

#[derive(Clone, Copy)]
pub struct Shape {
    keys_per_group: u32,
    key_padding_max: usize,
    /// In every hundred keys, and likewise for writes.
    long_keys: u32,
    deletes: u8,
    edits: u8,
    body_max: usize,
    takes_snapshots: bool,
}

impl Shape {
    pub fn varied(rng: &mut Rng) -> Self {
        Self {
            keys_per_group: pick(rng, &[4, 30, 100, 300]),
            key_padding_max: pick(rng, &[1, 20, 300, 955]),
            long_keys: pick(rng, &[0, 0, 2, 20]),
            deletes: pick(rng, &[5, 20, 50]),
            edits: pick(rng, &[0, 50, 90]),
            body_max: pick(rng, &[100, 400, 3000, 14_000]),
            takes_snapshots: rng.u8(..3) == 0,
        }
    }

    fn key(&self, group: u8, rng: &mut Rng) -> Vec<u8> {
        let number = rng.u32(..self.keys_per_group);
        let rng = &mut Rng::with_seed(u64::from(number) << 8 | u64::from(group));
        let mut key = vec![group];
        if rng.u32(..100) < self.long_keys {
            // They differ only around or beyond the part that a node holds.
            key.resize(pick(rng, &[955, 956, 957, 1200, 4078, 9000]), b'L');
            key.extend(number.to_be_bytes());
        } else {
            key.extend(number.to_be_bytes());
            key.resize(5 + rng.usize(..self.key_padding_max), 0);
        }
        key
    }

    fn value(&self, rng: &mut Rng) -> Value {
        let limit = pick(rng, &[130, self.body_max, self.body_max]);
        let (mut head, mut body) = (vec![0; pick(rng, &[0, 9, 63])], vec![0; rng.usize(..=limit)]);
        rng.fill(&mut head);
        rng.fill(&mut body);
        Rc::new((head, body))
    }
}

/// A value much like an old one.
fn edited(old: &Value, rng: &mut Rng) -> Value {
    let (mut head, mut body) = (old.0.clone(), old.1.clone());
    rng.fill(&mut head);
    for _ in 0..rng.u8(..3) {
        let at = rng.usize(..=body.len());
        body.splice(at..body.len().min(at + rng.usize(..20)), (0..rng.u8(..20)).map(|_| rng.u8(..)));
    }
    Rc::new((head, body))
}

fn value_of(txn: &Txn<'_>, record: &Record) -> Result<Value, Error> {
    let mut body = Vec::new();
    txn.read(record, 0..record.body_len(), &mut body)?;
    Ok(Rc::new((record.head().to_vec(), body)))
}

pub fn contents(txn: &mut Txn<'_>) -> Result<Contents, Error> {
    let mut found = Contents { count: txn.counter(0), ..Contents::default() };
    let mut cursor = txn.cursor(b"", None, pick(&mut random(), &[Direction::Forward, Direction::Backward]));
    while let Some(record) = txn.next(&mut cursor)? {
        assert!(found.pairs.insert(cursor.key().to_vec(), value_of(txn, &record)?).is_none());
    }
    Ok(found)
}

pub struct World {
    pub store: Arc<Store>,
    history: Rc<RefCell<History>>,
    shape: Shape,
    locked: RefCell<BTreeSet<u8>>,
    pub reads_may_fail: Cell<bool>,
    pub writes_may_fail: Cell<bool>,
}

impl World {
    pub fn new(store: Arc<Store>, history: Rc<RefCell<History>>, shape: Shape) -> Self {
        let (reads_may_fail, writes_may_fail, locked) = Default::default();
        Self { store, history, shape, locked, reads_may_fail, writes_may_fail }
    }

    fn is_sound(&self) -> bool {
        self.store.stats().read_only.is_none()
    }

    fn excuse(&self, result: Result<(), Error>) {
        match result {
            Ok(()) | Err(Error::Full) => {}
            Err(Error::Read(_)) if self.reads_may_fail.get() => {}
            Err(Error::ReadOnly(_)) if self.writes_may_fail.get() => {}
            Err(error) => panic!("{error}"),
        }
    }

    pub fn step(&self) {
        let rng = &mut random();
        // The group after the last stands for the snapshots' names.
        let group = if self.shape.takes_snapshots && rng.u8(..40) == 0 { GROUPS } else { rng.u8(..GROUPS) };
        if !self.locked.borrow_mut().insert(group) {
            return runtime().yield_now();
        }
        let told = if group == GROUPS { self.snapshot_step(rng).map(|()| None) } else { self.transaction(group, rng) };
        self.locked.borrow_mut().remove(&group);
        self.excuse(told.and_then(|told| {
            if let Some((awaited, witnessed)) = told.filter(|_| rng.u8(..3) == 0) {
                self.store.wait_durable(awaited)?;
                let mut history = self.history.borrow_mut();
                history.acknowledged = history.acknowledged.max(witnessed);
            }
            Ok(())
        }));
    }

    fn expected(&self, own: &Writes, key: &[u8]) -> Option<Value> {
        own.get(key).cloned().unwrap_or_else(|| self.history.borrow().current.pairs.get(key).cloned())
    }

    /// Gives the LSN that the store says to wait for, and the one that the model says the client has witnessed.
    fn transaction(&self, group: u8, rng: &mut Rng) -> Result<Option<(Lsn, Lsn)>, Error> {
        let (mut txn, mut own, mut witnessed) = (self.store.begin(), Writes::new(), Lsn(0));
        let (mut saved, mut held) = (None, None);
        for _ in 0..pick(rng, &[1, 2, 5, 14]) {
            let key = self.shape.key(group, rng);
            match rng.u8(..20) {
                0..3 => {
                    self.store.prefetch(&[&key], rng.bool());
                    let record = txn.get(&key)?;
                    let found = record.as_ref().map(|record| value_of(&txn, record)).transpose()?;
                    assert!(found == self.expected(&own, &key) || !self.is_sound(), "wrong value");
                    if self.is_sound() {
                        witnessed = witnessed.max(self.history.borrow().writer_of(&key));
                    }
                    held = record.map(|record| txn.hold(&record)).zip(found);
                }
                3 => self.scan(&mut txn, &own, group, rng)?,
                4 => saved = Some((txn.savepoint(), own.clone())),
                5 => saved.take().into_iter().for_each(|(savepoint, writes)| {
                    txn.restore(savepoint);
                    own = writes;
                }),
                // Leaves time for a spill or the collector between a lookup and its commit.
                6 => runtime().sleep(std::time::Duration::from_micros(rng.u64(..3000))),
                _ => self.write(&mut txn, &mut own, key, rng)?,
            }
        }
        let (id, before) = (self.store.unique_id(), self.history.borrow().highest_id);
        assert!(id > before, "id {id} was given out before");
        own.retain(|key, value| value.is_some() || self.history.borrow().current.pairs.contains_key(key));
        // The model must take batches in the store's order, and before any other core can see them.
        let awaited = txn.commit_then(&mut |lsn| {
            self.history.borrow_mut().commit(lsn, std::mem::take(&mut own), id);
            witnessed = lsn;
        })?;
        assert!(own.is_empty(), "a batch was not applied");
        if let Some((held, value)) = held {
            runtime().sleep(std::time::Duration::from_micros(rng.u64(..5000)));
            let (mut part, start) = (Vec::new(), rng.usize(..=held.len()));
            held.read(start..held.len(), &mut part)?;
            assert!(part == value.1[start..], "a held body has changed");
        }
        Ok(Some((awaited, witnessed)))
    }

    fn write(&self, txn: &mut Txn<'_>, own: &mut Writes, key: Vec<u8>, rng: &mut Rng) -> Result<(), Error> {
        let old = self.expected(own, &key);
        let was_there = old.is_some();
        let value = (rng.u8(..100) >= self.shape.deletes).then(|| match old {
            Some(old) if rng.u8(..100) < self.shape.edits => edited(&old, rng),
            _ => self.shape.value(rng),
        });
        let is_there = match &value {
            Some(value) if rng.bool() => txn.put(&key, &value.0, &value.1).map(|()| was_there)?,
            Some(value) => txn.get(&key).and_then(|old| txn.put(&key, &value.0, &value.1).map(|()| old.is_some()))?,
            None => txn.delete(&key)?,
        };
        assert!(is_there == was_there || !self.is_sound());
        txn.add(0, i64::from(value.is_some()) - i64::from(was_there));
        own.insert(key, value);
        Ok(())
    }

    fn scan(&self, txn: &mut Txn<'_>, own: &Writes, group: u8, rng: &mut Rng) -> Result<(), Error> {
        let mut bounds =
            [self.shape.key(group, rng), if rng.bool() { vec![group + 1] } else { self.shape.key(group, rng) }];
        bounds.sort();
        let [lower, upper] = bounds;
        let stored: Vec<_> =
            self.history.borrow().current.pairs.range(lower.clone()..upper.clone()).map(|(k, _)| k.clone()).collect();
        let keys: BTreeSet<_> =
            stored.into_iter().chain(own.range(lower.clone()..upper.clone()).map(|(k, _)| k.clone())).collect();
        let mut expected: Vec<_> = keys.into_iter().filter_map(|key| Some((self.expected(own, &key)?, key))).collect();
        let direction = pick(rng, &[Direction::Forward, Direction::Backward]);
        if direction == Direction::Backward {
            expected.reverse();
        }
        expected.truncate(12);
        let (mut cursor, mut found) = (txn.cursor(&lower, Some(&upper), direction), Vec::new());
        while found.len() < 12 {
            let Some(record) = txn.next(&mut cursor)? else { break };
            found.push((value_of(txn, &record)?, cursor.key().to_vec()));
        }
        assert!(found == expected || !self.is_sound(), "a scan gave {} keys for {}", found.len(), expected.len());
        Ok(())
    }

    fn snapshot_step(&self, rng: &mut Rng) -> Result<(), Error> {
        let name = vec![rng.u8(b'a'..b'c')];
        if !self.history.borrow().doubtful_names.is_empty() {
            return Ok(());
        }
        let known = self.history.borrow().snapshots.get(&name).cloned();
        if let Some(expected) = known.as_ref().filter(|_| rng.u8(..3) == 0) {
            assert!(contents(&mut self.store.begin_snapshot(&name)?)? == *expected, "a snapshot has changed");
            return Ok(());
        }
        self.history.borrow_mut().doubtful_names.push(name.clone());
        let result = if known.is_some() { self.store.drop_snapshot(&name) } else { self.store.create_snapshot(&name) };
        let snapshots = self.store.snapshots();
        let mut history = self.history.borrow_mut();
        if !matches!(result, Err(Error::ReadOnly(_))) {
            history.doubtful_names.clear();
        }
        result?;
        match snapshots.into_iter().find(|snapshot| snapshot.name == name) {
            Some(created) => {
                let contents = history.at(created.lsn);
                history.acknowledged = history.acknowledged.max(created.lsn);
                history.snapshots.insert(name, contents)
            }
            None => history.snapshots.remove(&name),
        };
        Ok(())
    }

    /// Call while no client runs.
    pub fn roll_back(&self) {
        let snapshot = random().choice(self.history.borrow().snapshots.clone());
        let Some((name, contents)) = snapshot.filter(|_| self.is_sound()) else { return };
        self.history.borrow_mut().doubtful_rollback = Some(contents.clone());
        let result = self.store.rollback(&name);
        let mut history = self.history.borrow_mut();
        if !matches!(result, Err(Error::ReadOnly(_))) {
            history.doubtful_rollback = None;
        }
        self.excuse(result.map(|()| history.restart_from(contents)));
    }

    /// After a failed write, reads give exactly the durable batches, and need no flush.
    pub fn expect_only_durable_batches(&self) {
        let mut txn = self.store.begin();
        let (found, history) = (contents(&mut txn).unwrap(), self.history.borrow());
        assert!(found == history.at(self.store.durable_lsn()) || Some(found) == history.doubtful_rollback);
        assert_eq!(self.store.wait_durable(txn.seen()), Ok(()));
        assert!(matches!(txn.put(b"k", b"", b"").and_then(|()| txn.commit()), Err(Error::ReadOnly(_))));
    }
}
