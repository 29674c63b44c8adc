//! Gives up what damage has cost, and no more, so that every key can be read again.
//!
//! Between the store's two parts of a repair, it makes `db/keys.rs`'s invariants true of what can be read. Reads of the
//! rest fail until the store's last part, so a repair that is cut short shows nobody a partial value.

mod databases;
mod keys;
mod orphans;
mod report;
mod stranded;

use crate::codec::Spaces;
use crate::db::identity::{Identity, require_whole};
use crate::prelude::*;
use alloc::sync::Arc;
use pavo_api::{log, memory, runtime};
use pavo_store::{GivenUp, LogLoss, Lsn, Progress};
pub use report::RepairReport;
pub(crate) use stranded::Judge;

/// A device that goes on failing is not worth more.
const ATTEMPTS: usize = 3;

struct Repair<'a> {
    dataset: &'a Arc<Dataset>,
    report: RepairReport,
    judge: Judge,
    /// Whether anything is lost, so that collections must be searched for it.
    is_lossy: bool,
}

impl Repair<'_> {
    fn batch(&mut self, database: usize, body: impl FnOnce(&mut Self, &mut Db) -> Result) -> Result {
        let dataset = self.dataset;
        runtime().yield_now();
        dataset.require_running()?;
        dataset.write(database, Role::Repair, |db| body(self, db))
    }

    fn attempt(&mut self, progress: Progress) -> Result {
        let (dataset, store) = (self.dataset, &self.dataset.store);
        let found = store.isolate_damage(progress)?;
        self.is_lossy = !found.gaps.is_empty() || found.lost_bodies > 0 || store.needs_repair();
        if self.is_lossy {
            // The data is no longer what the replication stream made, so no sync may be partial. A mark that it is not
            // whole stands in the same place, and stays.
            self.batch(0, |_, db| require_whole(&mut db.txn).map_or(Ok(()), |()| Identity::forget(&mut db.txn)))?;
            dataset.note_rollback();
        }
        self.settle_databases()?;
        for database in 0..limits::DATABASES {
            self.mend_database(database)?;
        }
        self.sweep_orphans()?;
        let report = &mut self.report;
        Ok(store.give_up_damage(&found, &mut |given_up| match given_up {
            GivenUp::Key(key) => report.stored_key(dataset, key, "lost"),
            GivenUp::PartOfSnapshot(name) => report.snapshot(name),
        })?)
    }

    /// Nothing else may write.
    fn run(mut self, progress: Progress) -> Result<RepairReport> {
        let mut attempts = 1;
        let result = loop {
            match self.attempt(progress) {
                Err(Error::Store(pavo_store::Error::MoreDamage)) if attempts < ATTEMPTS => attempts += 1,
                result => break result,
            }
        };
        self.report.log();
        if self.is_lossy {
            self.dataset.reload()?;
        }
        result.map(|()| self.report)
    }
}

/// Nothing else may use the dataset meanwhile. If anything was lost, that counts as a rollback.
pub fn run(dataset: &Arc<Dataset>, progress: Progress) -> Result<RepairReport> {
    let repair = Repair { dataset, report: RepairReport::new(dataset), judge: Judge::default(), is_lossy: false };
    memory::unmetered(|| repair.run(progress))
}

/// Does the repair that a salvaged log needs, or a lost list of databases if that is allowed.
pub(crate) fn at_start(
    dataset: &Arc<Dataset>,
    salvage: Option<(LogLoss, Judge)>,
    is_allowed: bool,
) -> Result<Option<RepairReport>> {
    let has_lost_databases = Spaces::are_lost(&mut dataset.store.begin());
    if has_lost_databases && !is_allowed {
        let remedy = "run `pavo repair`, or boot once with log-damage=repair";
        return Err(format!("ERR the list of its databases is damaged; {remedy}").into());
    } else if !has_lost_databases && !dataset.store.needs_repair() {
        return Ok(None);
    }
    let mut repair = Repair { dataset, report: RepairReport::new(dataset), judge: Judge::default(), is_lossy: false };
    let spaces = if has_lost_databases { repair.infer_databases()? } else { Spaces::load(&mut dataset.store.begin())? };
    dataset.set_spaces(&spaces, Lsn(0));
    if let Some((loss, judge)) = salvage {
        repair.report.log_loss(loss);
        judge.set_back_keys().for_each(|key| repair.report.stored_key(dataset, key, stranded::SET_BACK));
        repair.judge = judge;
    }
    let report = if dataset.store.stats().read_only.is_some() {
        repair.report
    } else {
        log!("repairing the volume");
        repair.batch(0, |_, db| spaces.save(&mut db.txn))?;
        repair.run(&mut |_, _| {})?
    };
    Ok(Some(report))
}
