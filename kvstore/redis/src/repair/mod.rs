//! Gives up what damage has cost, and no more, so that every key can be read again.
//!
//! Between the store's two parts of a repair, it makes `keyspace.rs`'s invariants true of what can be read. Reads of the
//! rest fail until the store's last part, so a repair that is cut short shows nobody a partial value.

mod databases;
mod keys;
mod orphans;
mod report;
mod stranded;

pub use report::RepairReport;
pub use stranded::Judge;

use crate::call::unlocked;
use crate::client::Client;
use crate::layout::Spaces;
use crate::locks::{LockId, Mode};
use crate::prelude::*;
use crate::replication::{Identity, require_whole};
use crate::server::{Server, Shared};
use alloc::sync::Arc;
use core::sync::atomic::Ordering::SeqCst;
use pavo_api::{log, memory, runtime};
use pavo_store::{GivenUp, LogLoss, Lsn, Progress};

/// A device that goes on failing is not worth more.
const ATTEMPTS: usize = 3;

struct Repair<'a> {
    server: &'a Arc<Shared>,
    report: RepairReport,
    judge: Judge,
    /// Whether anything is lost, so that collections must be searched for it.
    is_lossy: bool,
}

impl Repair<'_> {
    fn batch(&mut self, db: usize, body: impl FnOnce(&mut Self, &mut Call) -> Result) -> Result {
        let server = self.server;
        let mut client = Client { db, follows_primary: true, is_repairing: true, ..Client::internal(server) };
        let mut out = Reply::new(client.peer.clone());
        runtime().yield_now();
        if server.is_stopping() {
            return Err(pavo_store::Error::Closed.into());
        }
        unlocked(&mut Env { server, client: &mut client, out: &mut out }, Mode::Alone, |c| body(self, c))
    }

    fn attempt(&mut self, progress: Progress) -> Result {
        let (server, store) = (self.server, &self.server.store);
        let found = store.isolate_damage(progress)?;
        self.is_lossy = !found.gaps.is_empty() || found.lost_bodies > 0 || store.needs_repair();
        if self.is_lossy {
            // The data is no longer what the replication stream made, so no sync may be partial. A mark that it is not
            // whole stands in the same place, and stays.
            self.batch(0, |_, c| require_whole(&mut c.txn).map_or(Ok(()), |()| Identity::forget(&mut c.txn)))?;
            server.rollbacks.fetch_add(1, SeqCst);
        }
        self.settle_databases()?;
        for db in 0..limits::DATABASES {
            self.mend_database(db)?;
        }
        self.sweep_orphans()?;
        let report = &mut self.report;
        Ok(store.give_up_damage(&found, &mut |given_up| match given_up {
            GivenUp::Key(key) => report.stored_key(server, key, "lost"),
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
            self.server.reload()?;
            self.server.replication.break_link();
        }
        result.map(|()| self.report)
    }
}

/// Other clients' commands on data wait until it is done.
pub fn run(server: &Arc<Shared>, progress: Progress) -> Result<RepairReport> {
    let _locks = (server.locks.hold_gate(), server.locks.hold(LockId::UPKEEP, Mode::Alone));
    let repair = Repair { server, report: RepairReport::new(server), judge: Judge::default(), is_lossy: false };
    memory::unmetered(|| repair.run(progress))
}

/// Does the repair that a salvaged log needs, or a lost list of databases if that is `allowed`. Call before
/// [`Shared::reload`], and before anything else runs.
pub fn at_start(server: &Arc<Shared>, salvage: Option<(LogLoss, Judge)>, is_allowed: bool) -> Result {
    let has_lost_databases = Spaces::are_lost(&mut server.store.begin());
    if has_lost_databases && !is_allowed {
        let remedy = "run `pavo repair`, or boot once with log-damage=repair";
        return Err(format!("ERR the list of its databases is damaged; {remedy}").into());
    } else if !has_lost_databases && !server.store.needs_repair() {
        return Ok(());
    }
    let mut repair = Repair { server, report: RepairReport::new(server), judge: Judge::default(), is_lossy: false };
    let spaces = if has_lost_databases { repair.infer_databases()? } else { Spaces::load(&mut server.store.begin())? };
    server.set_spaces(&spaces, Lsn(0));
    if let Some((loss, judge)) = salvage {
        repair.report.log_loss(loss);
        judge.set_back_keys().for_each(|key| repair.report.stored_key(server, key, stranded::SET_BACK));
        repair.judge = judge;
    }
    let report = if server.store.stats().read_only.is_some() {
        repair.report
    } else {
        log!("repairing the volume");
        repair.batch(0, |_, c| spaces.save(&mut c.txn))?;
        repair.run(&mut |_, _| {})?
    };
    *server.boot_repair.lock() = Some(report);
    Ok(())
}

impl Server {
    /// What a repair has given up at the start, if there was one. A volume that takes no writes is repaired in memory.
    pub fn take_boot_repair(&self) -> Option<RepairReport> {
        self.0.boot_repair.lock().take()
    }

    pub fn repair(&self, progress: Progress) -> core::result::Result<RepairReport, String> {
        run(&self.0, progress).map_err(|error| error.cause())
    }
}
