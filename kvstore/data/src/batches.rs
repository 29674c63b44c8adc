//! Whole batches, for a caller that has nobody to tell of them, and the steps that finish a large removal.

use crate::db::{Scratch, Unfinished};
use crate::prelude::*;
use crate::types::upkeep::continue_removal;
use alloc::sync::Arc;
use pavo_api::{log, turn};
use pavo_store::Txn;

impl Dataset {
    /// Runs `body` as one batch, and commits it unless it fails. It does not wait until that is durable.
    pub fn write<T>(
        self: &Arc<Self>,
        database: usize,
        role: Role,
        body: impl FnOnce(&mut Db) -> Result<T>,
    ) -> Result<T> {
        let mut db = Db::begin(self, database, role, Scratch::default());
        let value = body(&mut db);
        conclude(db, value.is_ok()).and(value)
    }

    /// Runs `body` as one batch, and drops what it writes.
    pub fn read<T>(
        self: &Arc<Self>,
        database: usize,
        role: Role,
        body: impl FnOnce(&mut Db) -> Result<T>,
    ) -> Result<T> {
        body(&mut Db::begin(self, database, role, Scratch::default()))
    }
}

#[inline(never)]
fn conclude(mut db: Db, commits: bool) -> Result {
    let ended = db.end(commits.then_some(|txn: &mut Txn| Ok(txn.commit_then(&mut |_| {})?)));
    drop(db);
    ended.unfinished.into_iter().for_each(Unfinished::finish);
    ended.result
}

impl Unfinished {
    /// The removal counts as done whatever happens here. If a step fails, it is left over.
    #[cold]
    pub fn finish(self) {
        if let Err(error) = self.run_steps() {
            if !self.dataset.is_stopping() {
                log!("a large removal could not be finished, which will be tried again: {}", error.message());
            }
            self.set_left_over(true);
        }
    }

    /// For one that was left over.
    pub fn try_again(self) {
        if self.run_steps().is_ok() {
            self.set_left_over(false);
        }
    }

    fn run_steps(&self) -> Result {
        loop {
            self.dataset.require_running()?;
            let has_more = self.dataset.write(0, Role::User, |db| self.step(db))?;
            turn::prefer_to_end();
            if !has_more {
                return Ok(());
            }
        }
    }

    /// Says whether another step is needed.
    fn step(&self, db: &mut Db) -> Result<bool> {
        // If the key has been renamed, whoever did that finishes it.
        let found = db.key_of_unfinished(self.id)?.filter(|(_, key)| *key == self.key);
        let Some((keyspace, _)) = found else { return Ok(false) };
        // The key may also have been flushed, deleted, replaced or finished.
        if let Some(database) = (0..limits::DATABASES).find(|&database| self.dataset.keyspace(database) == keyspace) {
            db.select(database);
            if continue_removal(db, &self.key, self.id)? {
                return Ok(true);
            }
        }
        db.forget_unfinished(self.id).map(|()| false)
    }
}
