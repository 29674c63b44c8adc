//! The model: a map, and the batches that a power cut might yet take away.

use pavo_store::{Lsn, SnapshotInfo};
use std::collections::BTreeMap;
use std::rc::Rc;

/// A head and a body.
pub type Value = Rc<(Vec<u8>, Vec<u8>)>;
pub type Writes = BTreeMap<Vec<u8>, Option<Value>>;

#[derive(Clone, Default, PartialEq)]
pub struct Contents {
    pub pairs: BTreeMap<Vec<u8>, Value>,
    /// Counter 0, which every batch keeps equal to the number of keys.
    pub count: i64,
}

impl Contents {
    fn apply(&mut self, writes: &Writes) {
        for (key, value) in writes {
            match value {
                Some(value) => self.pairs.insert(key.clone(), value.clone()),
                None => self.pairs.remove(key),
            };
        }
        self.count = self.pairs.len() as i64;
    }
}

#[derive(Default)]
pub struct History {
    base: Contents,
    batches: Vec<(Lsn, Writes)>,
    pub current: Contents,
    /// Somebody has been told of this batch, or of what it wrote.
    pub acknowledged: Lsn,
    pub snapshots: BTreeMap<Vec<u8>, Contents>,
    /// Names whose creation or removal began and was not seen to end.
    pub doubtful_names: Vec<Vec<u8>>,
    /// What a rollback that was not seen to end would have left.
    pub doubtful_rollback: Option<Contents>,
    pub highest_id: u64,
    ids: Vec<(Lsn, u64)>,
    pub was_opened_this_boot: bool,
}

impl History {
    pub fn commit(&mut self, lsn: Lsn, writes: Writes, id: u64) {
        assert!(self.batches.last().is_none_or(|(last, _)| *last < lsn) && lsn > self.acknowledged);
        self.current.apply(&writes);
        self.batches.push((lsn, writes));
        self.ids.push((lsn, id));
    }

    /// The batch that last wrote the key, if a power cut could still take it.
    pub fn writer_of(&self, key: &[u8]) -> Lsn {
        self.batches.iter().rev().find(|(_, writes)| writes.contains_key(key)).map_or(Lsn(0), |(lsn, _)| *lsn)
    }

    pub fn at(&self, lsn: Lsn) -> Contents {
        let mut contents = self.base.clone();
        self.batches.iter().take_while(|(other, _)| *other <= lsn).for_each(|(_, writes)| contents.apply(writes));
        contents
    }

    pub fn restart_from(&mut self, contents: Contents) {
        (self.base, self.current, self.batches) = (contents.clone(), contents, Vec::new());
    }

    pub fn recovered(&mut self, last: Lsn, snapshots: &[SnapshotInfo]) {
        assert!(last >= self.acknowledged, "{:?} was acknowledged, and recovery ended at {last:?}", self.acknowledged);
        for name in std::mem::take(&mut self.doubtful_names) {
            match snapshots.iter().find(|snapshot| snapshot.name == name) {
                Some(found) if !self.snapshots.contains_key(&name) => {
                    drop(self.snapshots.insert(name, self.at(found.lsn)))
                }
                Some(_) => {}
                None => drop(self.snapshots.remove(&name)),
            }
        }
        let mut names: Vec<_> = snapshots.iter().map(|snapshot| &snapshot.name).collect();
        names.sort();
        assert!(names.into_iter().eq(self.snapshots.keys()), "a snapshot has come or gone");
        self.highest_id =
            self.ids.drain(..).filter(|(lsn, _)| *lsn <= last).map(|(_, id)| id).fold(self.highest_id, u64::max);
        self.restart_from(self.at(last));
        (self.acknowledged, self.was_opened_this_boot) = (last, true);
    }

    pub fn expect_contents(&mut self, found: Contents) {
        if self.doubtful_rollback.take().is_some_and(|contents| contents == found) {
            return self.restart_from(found);
        }
        let keys = self.current.pairs.keys().chain(found.pairs.keys());
        let wrong: Vec<_> = keys.filter(|key| self.current.pairs.get(*key) != found.pairs.get(*key)).collect();
        assert!(wrong.is_empty(), "{} keys are wrong, the first {}", wrong.len(), wrong[0].escape_ascii());
        assert_eq!(found.count, self.current.count);
    }
}
